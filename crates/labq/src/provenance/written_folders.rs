//! Gives every run the parts of a folder outside the project that some runs have written to.
//!
//! A run records a folder's parts only if it changes the folder. Another run has the same parts if
//! it had the folder as that run found it or left it.

use std::collections::HashMap;
use std::path::Path;

use labq_core::provenance::{ExternalHashes, ExternalInput, ExternalInputs};

/// A folder, by its host and its path.
type Folder<'a> = (&'a str, &'a Path);

/// The runs that have written to each folder.
#[derive(Default)]
pub struct WrittenFolders<'a> {
    /// For each state of a folder, the inputs of a run that found it or left it so.
    writers: HashMap<(Folder<'a>, &'a ExternalHashes), &'a ExternalInputs>,
    /// How the run that ended last left each folder.
    latest: HashMap<Folder<'a>, &'a ExternalHashes>,
}

impl<'a> WrittenFolders<'a> {
    /// Adds the inputs of a run. Runs must come in the order in which they ended.
    pub fn add(&mut self, inputs: &'a ExternalInputs) {
        for input in inputs.values() {
            let Some(after) = &input.hashes_after else { continue };
            let states = input.hashes.iter().chain([after]);
            self.writers.extend(states.map(|state| ((folder_of(input), state), inputs)));
            self.latest.insert(folder_of(input), after);
        }
    }

    pub fn has(&self, input: &ExternalInput) -> bool {
        input.group.is_none() && self.latest.contains_key(&folder_of(input))
    }

    /// Whether no run has recorded the parts of such a folder in this state.
    pub fn lacks_parts_of(&self, input: &ExternalInput) -> bool {
        let is_known = |state| self.writers.contains_key(&(folder_of(input), state));
        self.has(input) && !input.hashes.as_ref().is_some_and(is_known)
    }

    /// Returns what stands for such a folder in a run: its parts, and the whole if no other run's
    /// writes have come since. If no run has recorded its parts in that state, only the whole does.
    pub fn inputs_for(&self, name: &str, input: &ExternalInput, is_stable: bool) -> ExternalInputs {
        let state = input.hashes_after.as_ref().or(input.hashes.as_ref());
        let mut inputs = ExternalInputs::new();
        let mut counts_whole = is_stable && state == self.latest.get(&folder_of(input)).copied();
        if input.hashes_after.is_none() {
            let writer = state.and_then(|state| self.writers.get(&(folder_of(input), state)));
            let is_part = |part: &ExternalInput| {
                part.path.starts_with(&input.path) && part.write.is_none() && !self.has(part)
            };
            let parts = writer.into_iter().copied().flatten().filter(|(_, part)| is_part(part));
            inputs.extend(parts.map(|(name, part)| (name.clone(), part.clone())));
            counts_whole |= writer.is_none();
        }
        if counts_whole {
            let whole =
                ExternalInput { hashes: state.cloned(), hashes_after: None, ..input.clone() };
            inputs.insert(name.to_owned(), whole);
        }
        inputs
    }
}

fn folder_of(input: &ExternalInput) -> Folder<'_> {
    (&input.host, &input.path)
}
