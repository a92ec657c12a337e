//! Tells the caches that runs have left in `data/` from the user's files and from downloads.
//!
//! Times alone are no guide there, since people add to their data while runs are going.

use std::path::Path;

use labq_core::authorship::Author;
use labq_core::provenance::{Mentions, is_cache};
use labq_store::fingerprints::outputs::Outputs;
use labq_store::{Store, snapshot};

use super::history::{PastRun, config_name};
use crate::provenance::DATA_FOLDER;

/// What is known of the files that some runs may have written.
pub struct Caches<'a> {
    store: &'a Store,
    outputs: Outputs,
    /// The paths in the commands and the code of those runs.
    mentions: Mentions,
}

impl<'a> Caches<'a> {
    pub fn of<'r>(store: &'a Store, runs: impl Iterator<Item = &'r PastRun<'r>>) -> Self {
        let mut runs: Vec<&PastRun<'_>> = runs.collect();
        runs.dedup_by_key(|past| (past.number, &past.job.name));
        let mut mentions = Mentions::default();
        for past in &runs {
            past.job.templates().for_each(|text| mentions.add_command(text));
            let code = past.submission.code.snapshot.as_ref().map(|id| snapshot::folder(store, id));
            snapshot::add_mentions(code.as_deref().unwrap_or(store.root()), &mut mentions);
        }
        let outputs = Outputs::read(store, runs.iter().map(|past| config_name(past.job)));
        Self { store, outputs, mentions }
    }

    /// Whether a file in any machine's `data/` is one that a new run must not find.
    pub fn has(&self, inside: &Path, author: &Author) -> bool {
        let path = Path::new(DATA_FOLDER).join(inside);
        let here = self.store.root().join(&path);
        let is_users_own = here.exists() && !self.outputs.has(&here);
        // Runs append their rows to tables, and no program starts from those.
        let is_table = matches!(author, Author::Changed(_));
        !is_users_own && !is_table && (is_cache(&path) || self.mentions.spells_out(&path))
    }
}
