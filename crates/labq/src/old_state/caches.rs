//! Tells the caches that runs have left in `data/` from the user's files and from downloads.
//!
//! Times alone are no guide there, since people add to their data while runs are going.

use std::path::Path;

use labq_core::provenance::{Mentions, entry_text, is_cache};
use labq_store::fingerprints::code::CodeFiles;
use labq_store::fingerprints::outputs::Outputs;
use labq_store::{Store, files};

use super::history::{PastRun, config_name};
use crate::provenance::DATA_FOLDER;

/// Whose a file is that appeared in `data/` while a run was going.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// The run has written it, and the next could read it.
    Run,
    /// The job names it, and nothing says whether it writes it or only reads it.
    RunOrUser,
    /// It is the user's, or a library's download.
    Other,
}

/// What is known of the files that some runs may have written.
pub struct Caches<'a> {
    store: &'a Store,
    outputs: Outputs,
    /// For each version of each job, the paths that it mentions and those that it writes to.
    jobs: Vec<(Mentions, Mentions)>,
}

impl<'a> Caches<'a> {
    pub fn of<'r>(store: &'a Store, runs: impl Iterator<Item = &'r PastRun<'r>>) -> Self {
        let mut runs: Vec<&PastRun<'_>> = runs.collect();
        runs.dedup_by_key(|past| (past.number, &past.job.name));
        let mentions = |past: &&PastRun<'_>| {
            let submitted = past.submission.jobs.iter().find(|it| it.job.name == past.job.name)?;
            let code = CodeFiles::load(store, past.submission.provenance(submitted).code_files()?)?;
            let text = code.text_of(store, entry_text(past.job));
            Some((text.mentions(), text.written()))
        };
        let outputs = Outputs::read(store, runs.iter().map(|past| config_name(past.job)));
        Self { store, outputs, jobs: runs.iter().filter_map(mentions).collect() }
    }

    /// Judges a file by its path in the `data/` of any machine.
    pub fn owner_of(&self, inside: &Path) -> Owner {
        let path = Path::new(DATA_FOLDER).join(inside);
        let here = self.store.root().join(&path);
        let names = |mentions: &Mentions| {
            let folder = files::parent(&path);
            mentions.spells_out(&path)
                && (folder == Path::new(DATA_FOLDER) || mentions.reaches_into(folder))
        };
        // Libraries keep their downloads deep in a folder that they call a cache.
        let last_parts: Vec<_> = inside.iter().rev().take(2).collect();
        if here.exists() && !self.outputs.has(&here) {
            Owner::Other
        } else if last_parts.iter().any(|part| is_cache(part.as_ref()))
            || self.jobs.iter().any(|(_, written)| names(written))
        {
            Owner::Run
        } else if !self.jobs.iter().any(|(mentioned, _)| names(mentioned)) {
            Owner::Other
        } else if here.exists() {
            Owner::RunOrUser
        } else {
            Owner::Run
        }
    }
}
