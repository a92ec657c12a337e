//! Whether finished runs were made with what the project holds now.

use std::cell::RefCell;
use std::collections::HashMap;

use labq_core::inventory::{Current, Run, Stale};
use labq_core::text::{first_few, printable};
use labq_store::snapshot;
use labq_store::survey::Survey;

use super::CodeSource;

#[derive(Debug)]
pub struct Staleness<'a> {
    source: &'a CodeSource<'a>,
    /// By the paths that were linked, since those are no part of a run's code.
    fingerprints: RefCell<HashMap<Vec<String>, Option<String>>>,
}

impl<'a> Staleness<'a> {
    pub fn new(source: &'a CodeSource<'a>) -> Self {
        Self { source, fingerprints: RefCell::default() }
    }

    /// `current` gives the job's command and inputs; the code is looked at here.
    pub fn of(&self, survey: &Survey, run: &Run, current: &Current) -> Option<Stale> {
        if run.state().is_unsuccessful() {
            return None;
        }
        let submission = survey.submission_of(run);
        // A tree on a shared drive holds no code to compare with.
        let is_code_elsewhere = self.source.project.root == survey.tree.root()
            && submission.is_some_and(|s| s.root != s.owner.tree);
        let code = match &run.origin.code {
            Some(_) if !is_code_elsewhere => {
                self.fingerprint(submission.map_or(&[], |s| &s.code.links))
            }
            _ => None,
        };
        run.staleness(&Current { code, ..current.clone() })
    }

    /// Names the files that differ from the code of the latest of these runs.
    pub fn changes<'r>(
        &self,
        survey: &Survey,
        stale: impl IntoIterator<Item = (&'r Run, Stale)>,
    ) -> Option<String> {
        let by_code = stale.into_iter().filter(|&(_, why)| why == Stale::Code).map(|(run, _)| run);
        let code = &survey.submission_of(by_code.max_by_key(|run| run.ticket())?)?.code;
        let then = snapshot::folder(&survey.tree, code.snapshot.as_ref()?);
        let changed = self.source.list(&code.links).ok()?.changes_since(&then).ok()?;
        let names = first_few(changed.iter().map(|path| printable(&path.to_string_lossy())), 5);
        Some(format!("Changed since: {names}. Name what is not code in .labqignore."))
            .filter(|_| !changed.is_empty())
    }

    fn fingerprint(&self, links: &[String]) -> Option<String> {
        let take = || self.source.list(links).and_then(|listing| listing.fingerprint()).ok();
        self.fingerprints.borrow_mut().entry(links.to_vec()).or_insert_with(take).clone()
    }
}
