//! What is known of the external inputs of a project's runs, and of their state today.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use labq_core::provenance::{ExternalHashes, ExternalInput, ExternalInputs, FileGroup, Write};
use labq_store::fingerprints::external::ExternalListing;
use labq_store::project_state::ProjectState;

/// The files that an input stands for.
type Place<'a> = (&'a Path, Option<&'a FileGroup>);
type OwnedPlace = (PathBuf, Option<FileGroup>);

/// What the runs say about whether they write to a place.
#[derive(Default)]
struct Evidence {
    /// The number of runs under which it changed, less the others.
    balance: i64,
    strongest: Option<Write>,
    /// When the first of those runs ended.
    first_end: Option<Timestamp>,
    /// Whether it has changed again since. No single edit can then account for all changes.
    has_recurred: bool,
}

impl Evidence {
    /// Adds a run. Runs must come in the order in which they began.
    fn add(
        &mut self,
        write: Option<Write>,
        (began, ended): (Option<Timestamp>, Option<Timestamp>),
    ) {
        self.balance += if write.is_some() { 1 } else { -1 };
        self.strongest = self.strongest.max(write);
        if write.is_some() {
            self.has_recurred |= self.first_end.is_some() && began >= self.first_end;
            self.first_end = self.first_end.into_iter().chain(ended).min();
        }
    }

    fn shows_output(&self) -> bool {
        match self.strongest {
            Some(Write::Created) => true,
            Some(Write::Changed) => self.balance > 0,
            _ => self.balance > 0 && self.has_recurred,
        }
    }
}

/// The external inputs of all runs.
pub struct KnownInputs<'a> {
    project_state: &'a ProjectState,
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
            .filter_map(|it| Some(((it.started, it.ended), &it.exit.as_ref()?.external)))
            .filter(|(_, inputs)| !inputs.is_empty())
            .collect();
        inputs.sort_by_key(|(period, _)| *period);
        let (mut evidence, mut latest) = (HashMap::<Place<'_>, Evidence>::new(), HashMap::new());
        for (period, inputs) in inputs {
            for input in inputs.values().filter(|input| input.write != Some(Write::Possible)) {
                let place = place_of(input);
                latest.extend(input.hashes.as_ref().map(|it| ((input.host.as_str(), place), it)));
                evidence.entry(place).or_default().add(input.write, period);
            }
        }
        let outputs = evidence.into_iter().filter(|(_, it)| it.shows_output());
        let outputs = outputs.map(|(place, _)| place).collect();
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
