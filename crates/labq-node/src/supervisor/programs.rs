//! The text of a job, which a supervisor reads only when it has a file to judge.

use std::cell::OnceCell;
use std::path::Path;

use labq_core::provenance::{JobText, entry_text};
use labq_engine::attempt::{Attempt, HostSubmission};
use labq_store::Store;
use labq_store::fingerprints::code::CodeFiles;
use labq_store::fingerprints::outputs::JobFiles;

/// A job's command, and the programs that it leads to.
#[derive(Debug)]
pub struct Programs {
    store: Store,
    command: String,
    /// The id of the list of the code's files.
    code: Option<String>,
    text: OnceCell<JobText>,
}

impl Programs {
    pub fn of(attempt: &Attempt<'_>) -> Self {
        let HostSubmission { store, local_dir, submission, .. } = attempt.host_submission;
        Self {
            store: if submission.remote.is_some() { local_dir.clone() } else { store.clone() },
            command: entry_text(attempt.job),
            code: attempt.fingerprints.code.as_ref().map(|code| code.files.clone()),
            text: OnceCell::new(),
        }
    }

    /// Returns the same programs under a command, unless they have that one already.
    pub fn with_other_command(&self, command: &str) -> Option<Self> {
        (command != self.command).then(|| Self {
            store: self.store.clone(),
            command: command.to_owned(),
            code: self.code.clone(),
            text: OnceCell::new(),
        })
    }

    pub fn text(&self) -> &JobText {
        self.text.get_or_init(|| {
            let code = self.code.as_ref().and_then(|id| CodeFiles::load(&self.store, id));
            code.unwrap_or_default().text_of(&self.store, self.command.clone())
        })
    }
}

impl JobFiles for Programs {
    fn appends_to(&self, file: &Path) -> bool {
        self.text().uses_of(file).appends
    }

    fn remakes(&self, file: &Path) -> bool {
        self.text().remakes(file)
    }

    fn reads(&self, file: &Path) -> bool {
        self.text().uses_of(file).reads
    }

    fn names(&self, file: &Path) -> bool {
        self.text().mentioned().has_name_of(file)
    }

    fn spells_out(&self, file: &Path) -> bool {
        self.text().mentioned().spells_out(file)
    }

    fn finds(&self, file: &Path) -> bool {
        self.text().mentioned().finds(file)
    }
}
