//! The code of each job in a submission, read once for all checks of its text.

use labq_core::provenance::{JobText, entry_text};
use labq_core::submission::{Submission, SubmittedJob};
use labq_store::Store;
use labq_store::fingerprints::code::CodeFiles;

pub struct JobCode<'a> {
    pub submitted: &'a SubmittedJob,
    pub files: CodeFiles,
    pub text: JobText,
}

impl<'a> JobCode<'a> {
    /// Leaves out the jobs whose list of files is gone.
    pub fn read_all(store: &Store, submission: &'a Submission) -> Vec<Self> {
        let read = |submitted: &'a SubmittedJob| {
            let files = CodeFiles::load(store, submission.provenance(submitted).code_files()?)?;
            let text = files.text_of(store, entry_text(&submitted.job));
            Some(Self { submitted, files, text })
        };
        submission.jobs.iter().filter_map(read).collect()
    }
}
