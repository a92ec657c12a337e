//! Whether the results that a run descends from are still the project's.

use std::collections::BTreeMap;

use crate::inventory::{Inventory, Run};
use crate::run::RunId;
use crate::short_hash;
use crate::submission::PlannedRun;

/// The most ancestors that are followed, since edited records could form a ring.
const MAX_DEPTH: usize = 100;

/// The ancestors of a project's runs as they are today, or will be once some runs are submitted.
#[derive(Debug, Clone)]
pub struct Lineages<'a> {
    inventory: &'a Inventory,
    /// The names of the runs that are about to start.
    starting: BTreeMap<RunId, String>,
}

impl<'a> Lineages<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        Self { inventory, starting: BTreeMap::new() }
    }

    /// Counts these runs as submitted.
    pub fn count_as_submitted<'r>(&mut self, runs: impl Iterator<Item = &'r PlannedRun>) {
        self.starting.extend(runs.map(|run| (run.id.clone(), run.name.clone())));
    }

    fn name_of(&self, id: &RunId) -> Option<&str> {
        let known = || Some(self.inventory.get(id)?.run.name.as_str());
        self.starting.get(id).map(String::as_str).or_else(known)
    }

    /// Returns the run, its parent, and so on, as far as they exist and stay.
    fn line<'r>(&self, run: &'r Run) -> impl Iterator<Item = &'r Run>
    where
        'a: 'r,
    {
        let parent_of = |run: &&'r Run| {
            let id = &run.origin.parent.as_ref()?.id;
            Some(self.inventory.get(id).filter(|_| !self.starting.contains_key(id))?.run)
        };
        std::iter::successors(Some(run), parent_of).take(MAX_DEPTH)
    }

    /// Returns a hash of the results that stand in the places of a run's ancestors.
    pub fn fingerprint(&self, run: &Run) -> Option<String> {
        let parents = self.line(run).filter_map(|run| run.origin.parent.as_ref());
        let names: Vec<_> = parents.map(|parent| (&parent.id, self.name_of(&parent.id))).collect();
        (!names.is_empty()).then(|| short_hash(serde_json::json!(names).to_string()))
    }

    /// Returns the nearest ancestor that has been removed or done again since its child was made,
    /// unless the user has accepted that.
    pub fn replaced_ancestor<'r>(&self, run: &'r Run) -> Option<&'r RunId>
    where
        'a: 'r,
    {
        let is_accepted = |run: &Run| {
            let accepted = &run.origin.accepted_lineage;
            accepted.is_some() && *accepted == self.fingerprint(run)
        };
        let unaccepted = self.line(run).take_while(|run| !is_accepted(run));
        let mut parents = unaccepted.filter_map(|run| run.origin.parent.as_ref());
        parents.find(|parent| self.name_of(&parent.id) != Some(&parent.name)).map(|it| &it.id)
    }
}
