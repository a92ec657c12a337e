//! What is known of the external inputs of a project's runs, and of their state today.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use labq_core::provenance::{ExternalHashes, ExternalInput, ExternalInputs, FileGroup, Write};
use labq_store::fingerprints::external::ExternalListing;
use labq_store::project_state::ProjectState;

/// The files that an input stands for.
type Place<'a> = (&'a Path, Option<&'a FileGroup>);
type OwnedPlace = (PathBuf, Option<FileGroup>);

/// The external inputs of all runs.
pub struct KnownInputs<'a> {
    project_state: &'a ProjectState,
    /// The places that any run has created, or that have changed under most of the runs.
    outputs: HashSet<Place<'a>>,
    /// The hashes that the latest run found, by host and place.
    latest: HashMap<(&'a str, Place<'a>), &'a ExternalHashes>,
    /// Today's hashes on this machine.
    here: RefCell<HashMap<OwnedPlace, Option<ExternalHashes>>>,
}

impl<'a> KnownInputs<'a> {
    pub fn new(project_state: &'a ProjectState) -> Self {
        let runs = project_state.inventory.runs().map(|found| &found.run.progress);
        let mut inputs: Vec<_> = runs
            .filter_map(|progress| Some((progress.started, &progress.exit.as_ref()?.external)))
            .filter(|(_, inputs)| !inputs.is_empty())
            .collect();
        inputs.sort_by_key(|(started, _)| *started);
        let (mut outputs, mut latest) = (HashSet::new(), HashMap::new());
        // For each place, this counts the runs under which it changed, less the others.
        let mut balance: HashMap<Place<'_>, i64> = HashMap::new();
        let all = inputs.into_iter().flat_map(|(_, inputs)| inputs.values());
        for input in all.filter(|input| input.write != Some(Write::Possible)) {
            let place = place_of(input);
            latest.extend(input.hashes.as_ref().map(|it| ((input.host.as_str(), place), it)));
            *balance.entry(place).or_default() += if input.write.is_some() { 1 } else { -1 };
            if input.write == Some(Write::Created) {
                outputs.insert(place);
            }
        }
        outputs.extend(balance.into_iter().filter(|(_, it)| *it > 0).map(|(place, _)| place));
        Self { project_state, outputs, latest, here: RefCell::default() }
    }

    /// Returns the hashes of an input, unless runs write to it.
    pub fn hashes<'i>(&self, input: &'i ExternalInput) -> Option<&'i ExternalHashes> {
        input.hashes.as_ref().filter(|_| !self.outputs.contains(&place_of(input)))
    }

    /// Returns a run's inputs as they are today. Another machine is not asked: its latest run tells.
    pub fn today(&self, then: &ExternalInputs) -> ExternalInputs {
        let mut today = then.clone();
        today.retain(|_, input| self.hashes(input).is_some());
        for input in today.values_mut() {
            if input.host == labq_node::sys::host_name() {
                let store = &self.project_state.store;
                let take = || match &input.group {
                    Some(group) => ExternalListing::of_group(&input.path, group).hashes(store),
                    None => ExternalListing::take(&input.path, input.kind).hashes(store),
                };
                let mut here = self.here.borrow_mut();
                let place = (input.path.clone(), input.group.clone());
                let hashes = here.entry(place).or_insert_with(take);
                // What is gone, as on a disk that is not mounted, makes no result wrong.
                input.hashes = hashes.clone().or(input.hashes.take());
            } else if let Some(latest) = self.latest.get(&(&input.host, place_of(input))) {
                input.hashes = Some((*latest).clone());
            }
        }
        today
    }

    /// Whether an input has changed on its host.
    pub fn has_changed(&self, then: &ExternalInput, now: &ExternalInput) -> bool {
        then.host == now.host
            && self.hashes(then).zip(self.hashes(now)).is_some_and(|(a, b)| a != b)
    }
}

fn place_of(input: &ExternalInput) -> Place<'_> {
    (&input.path, input.group.as_ref())
}
