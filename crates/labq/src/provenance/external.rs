//! What is known of the external inputs of a project's runs, and of their state today.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use labq_core::provenance::{
    ExternalHashes, ExternalInput, ExternalInputs, FileGroup, Stale, Write,
};
use labq_store::fingerprints::external::ExternalListing;
use labq_store::project_state::ProjectState;

use super::written_folders::WrittenFolders;

/// The files that an input stands for.
type Place<'a> = (&'a Path, Option<&'a FileGroup>);
type OwnedPlace = (PathBuf, Option<FileGroup>);

/// What the runs say about whether they write to a place.
#[derive(Clone, Copy, Default)]
struct Evidence<'a> {
    /// The number of runs under which it changed, less the others.
    balance: i64,
    strongest: Option<Write>,
    /// When the first of those runs ended.
    first_end: Option<Timestamp>,
    /// How the first of them found it.
    first_state: Option<&'a ExternalHashes>,
    /// Whether no single edit can account for all changes.
    has_recurred: bool,
}

impl<'a> Evidence<'a> {
    /// Adds a run. Runs must come in the order in which they began.
    fn add(
        &mut self,
        input: &'a ExternalInput,
        (began, ended): (Option<Timestamp>, Option<Timestamp>),
    ) {
        let write = input.write;
        self.balance += if write.is_some() { 1 } else { -1 };
        self.strongest = self.strongest.max(write);
        if write.is_some() {
            self.has_recurred |= self.first_end.is_some() && began >= self.first_end;
            if let Some(state) = &input.hashes {
                self.has_recurred |= *self.first_state.get_or_insert(state) != state;
            }
            self.first_end = self.first_end.into_iter().chain(ended).min();
        }
    }

    fn shows_output(self) -> bool {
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
    evidence: HashMap<Place<'a>, Evidence<'a>>,
    written_folders: WrittenFolders<'a>,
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
        let (mut evidence, mut latest) =
            (HashMap::<Place<'_>, Evidence<'_>>::new(), HashMap::new());
        for &(period, inputs) in &inputs {
            for input in inputs.values().filter(|input| input.write != Some(Write::Possible)) {
                let place = place_of(input);
                let state = input.hashes_after.as_ref().or(input.hashes.as_ref());
                latest.extend(state.map(|it| ((input.host.as_str(), place), it)));
                evidence.entry(place).or_default().add(input, period);
            }
        }
        inputs.sort_by_key(|((_, ended), _)| *ended);
        let mut written_folders = WrittenFolders::default();
        inputs.into_iter().for_each(|(_, inputs)| written_folders.add(inputs));
        Self { project_state, evidence, written_folders, latest, here: RefCell::default() }
    }

    /// Returns the inputs that count among the paths in a run's record. Each has its hashes.
    pub fn inputs_of(&self, recorded: &ExternalInputs) -> ExternalInputs {
        let evidence = |input: &ExternalInput| self.evidence.get(&place_of(input)).copied();
        let is_output = |input: &ExternalInput| evidence(input).is_some_and(Evidence::shows_output);
        let mut inputs = ExternalInputs::new();
        for (name, input) in recorded {
            let is_created = evidence(input).is_some_and(|it| it.strongest == Some(Write::Created));
            if self.written_folders.has(input) && !is_created {
                let found = self.written_folders.inputs_for(name, input, !is_output(input));
                inputs.extend(found.into_iter().filter(|(own, it)| own == name || !is_output(it)));
            } else if !is_output(input) {
                inputs.insert(name.clone(), input.clone());
            }
        }
        inputs.retain(|_, input| input.hashes.is_some());
        inputs
    }

    /// Names the inputs of one part that differ between two records, on the same host.
    pub fn changed(&self, then: &ExternalInputs, now: &ExternalInputs, part: Stale) -> Vec<String> {
        let counted = self.inputs_of(now);
        let has_changed = |(name, old): &(String, ExternalInput)| {
            // A folder that no writer has had in that state can only be compared as a whole.
            let whole = now.get(name).filter(|_| self.written_folders.lacks_parts_of(old));
            let new = counted.get(name).or(whole);
            new.is_some_and(|new| new.host == old.host && new.hashes != old.hashes)
        };
        let of_part = self.inputs_of(then).into_iter().filter(|(_, it)| it.kind.part() == part);
        of_part.filter(has_changed).map(|(name, _)| name).collect()
    }

    /// Returns a run's inputs as they are today. Another machine is not asked: its latest run tells.
    pub fn today(&self, recorded: &ExternalInputs) -> ExternalInputs {
        let mut today = self.inputs_of(recorded);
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
}

fn place_of(input: &ExternalInput) -> Place<'_> {
    (&input.path, input.group.as_ref())
}
