//! Finds the inputs in a folder outside the project that has changed under a run.
//!
//! Runs often write into the folder that they read from, and people add to it while runs are going.
//! So each part of such a folder is judged by itself.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

use labq_core::provenance::{
    ExternalInput, FileGroup, Series, Write, is_log, is_model, is_named_output,
};
use labq_store::fingerprints::external::ExternalListing;
use labq_store::fingerprints::outputs::MANY_SAMPLES;
use labq_store::{Store, files};

use super::write_signs::{WriteSigns, past_hashes};

/// The most entries of one folder that a run's record has.
const MOST_ENTRIES: usize = 32;
/// The same for groups, each of which takes a search of the folder.
const MOST_GROUPS: usize = 8;

/// A folder before and after a run. All paths start at the folder.
pub struct ChangedFolder<'a> {
    before: &'a ExternalListing,
    after: &'a ExternalListing,
    signs: &'a WriteSigns<'a>,
    store: &'a Store,
    /// The files that it had before.
    old_files: Vec<&'a Path>,
    /// The changed files that someone else seems to have added, edited or removed.
    samples: Vec<&'a Path>,
    /// The other changed files.
    outputs: Vec<&'a Path>,
}

impl<'a> ChangedFolder<'a> {
    pub fn new(
        (before, after): (&'a ExternalListing, &'a ExternalListing),
        signs: &'a WriteSigns<'a>,
        store: &'a Store,
    ) -> Self {
        let old_files: Vec<&Path> = before.files().into_keys().collect();
        let (samples, outputs) =
            samples_and_outputs(after.changes_since(before), &old_files, signs);
        Self { before, after, signs, store, old_files, samples, outputs }
    }

    /// Returns the sign that the run has written into the folder as a whole.
    pub fn write(&self) -> Option<Write> {
        if self.samples.is_empty() || !self.outputs.is_empty() {
            return Some(Write::Changed);
        }
        let mut series = Series::default();
        self.old_files.iter().for_each(|file| series.add(file));
        let has_only_grown = self.samples.iter().all(|file| series.is_continued_by(file));
        if has_only_grown { None } else { Some(Write::Unexplained) }
    }

    /// Returns the parts as inputs of their own, each with its path or its pattern.
    pub fn parts(&self, whole: &ExternalInput) -> Vec<(String, ExternalInput)> {
        let mut paths = Vec::from_iter(self.entries().map(|it| (it, self.path_input(it, whole))));
        let is_in_input = |file: &Path| {
            paths.iter().any(|(entry, input)| input.write.is_none() && file.starts_with(entry))
        };
        let uncovered =
            Vec::from_iter(self.old_files.iter().copied().filter(|it| !is_in_input(it)));
        paths.extend(self.named_among(&uncovered).map(|it| (it, self.path_input(it, whole))));
        let paths = paths.into_iter().map(|(path, input)| (path.display().to_string(), input));
        paths.chain(self.group_inputs(&uncovered, whole)).collect()
    }

    /// Returns the entries that the job names or loads. In a small folder that is not for outputs, all count.
    fn entries(&self) -> impl Iterator<Item = &'a Path> {
        let mut all: BTreeSet<&Path> =
            self.before.top_entries().chain(self.after.top_entries()).collect();
        if all.len() > MOST_ENTRIES || self.signs.is_for_outputs() {
            let is_named =
                |entry: &Path| self.signs.text.mentioned().has_part(&entry.to_string_lossy());
            let loads_model = all.len() <= MOST_ENTRIES && self.signs.is_loaded("".as_ref());
            all.retain(|entry| is_named(entry) || (loads_model && is_model(entry)));
        }
        all.into_iter().filter(|entry| !is_log(entry)).take(MOST_ENTRIES)
    }

    /// Returns those of some files that lie deeper, and that the job names but does not write.
    fn named_among(&self, files: &[&'a Path]) -> impl Iterator<Item = &'a Path> {
        let mut by_name: BTreeMap<_, Vec<&Path>> = BTreeMap::new();
        for file in files.iter().filter(|it| self.signs.text.mentioned().has_name_of(it)) {
            by_name.entry(file.file_name()).or_default().push(file);
        }
        // Every run's folder has a `metrics.csv`, and only a few splits have a `labels.csv`.
        let rare = by_name.into_values().filter(|files| files.len() < MANY_SAMPLES).flatten();
        let deeper = rare.filter(|file| file.iter().count() > 1);
        let may_be_read = |file: &&Path| {
            self.signs.is_loaded(file) || !(self.signs.is_for_outputs() || is_log(file))
        };
        deeper.filter(may_be_read).filter(|file| !self.signs.is_written(file)).take(MOST_ENTRIES)
    }

    fn path_input(&self, path: &Path, whole: &ExternalInput) -> ExternalInput {
        let (before, after) = (self.before.below(path), self.after.below(path));
        let write = self.signs.write_between(path, (&before, &after), self.store);
        let hashes = match write {
            None if before.id() == after.id() => after.hashes(self.store),
            None | Some(Write::Unexplained) => Some(past_hashes(&before, self.store)),
            _ => None,
        };
        ExternalInput { path: whole.path.join(path), hashes, write, ..whole.clone() }
    }

    /// Judges the groups that have many files. The `uncovered` files are those in no other input.
    fn group_inputs(
        &self,
        uncovered: &[&Path],
        whole: &ExternalInput,
    ) -> Vec<(String, ExternalInput)> {
        let written: BTreeSet<FileGroup> =
            self.outputs.iter().map(|it| FileGroup::of(it)).collect();
        let grown: BTreeSet<FileGroup> = self.samples.iter().map(|it| FileGroup::of(it)).collect();
        let mut members: BTreeMap<FileGroup, Vec<&Path>> = BTreeMap::new();
        for file in uncovered.iter().filter(|file| !is_log(file)) {
            members.entry(FileGroup::of(file)).or_default().push(file);
        }
        let is_globbed = |files: &[&Path]| files.iter().any(|file| self.signs.is_globbed(file));
        members.retain(|_, files| files.len() >= MANY_SAMPLES || is_globbed(files));
        // If most files are like those that the run has written, the rest are outputs too.
        let unwritten = members.iter().filter(|(group, _)| !written.contains(group));
        let holds_data = !self.signs.is_for_outputs()
            && 2 * unwritten.map(|(_, files)| files.len()).sum::<usize>() > uncovered.len();
        members.retain(|group, files| holds_data || written.contains(group) || is_globbed(files));

        let mut groups = Vec::from_iter(grown.iter().filter(|it| !members.contains_key(it)));
        groups.extend(members.keys());
        groups.sort_by_key(|group| written.contains(group));
        let input = |group: &FileGroup| {
            let (hashes, write) = if written.contains(group) {
                (None, Some(Write::Changed))
            } else if grown.contains(group) {
                (Some(past_hashes(&self.before.only(group), self.store)), None)
            } else {
                (ExternalListing::of_group(&whole.path, group).hashes(self.store), None)
            };
            let input =
                ExternalInput { group: Some(group.clone()), hashes, write, ..whole.clone() };
            (group.to_string(), input)
        };
        groups.into_iter().take(MOST_GROUPS).map(input).collect()
    }
}

/// Sorts the files that have changed into samples, which the run has not written, and outputs.
fn samples_and_outputs<'a>(
    changed: BTreeSet<&'a Path>,
    old_files: &[&Path],
    signs: &WriteSigns<'_>,
) -> (Vec<&'a Path>, Vec<&'a Path>) {
    let (mut in_folder, mut in_group) = (HashMap::new(), HashMap::new());
    for file in old_files {
        *in_folder.entry((files::parent(file), file.extension())).or_insert(0) += 1;
        *in_group.entry(FileGroup::of(file)).or_insert(0) += 1;
    }
    let old_folders: HashSet<&Path> = in_folder.keys().map(|(folder, _)| *folder).collect();
    let is_among_many = |file: &Path| {
        let folder = files::parent(file);
        let alike = match old_folders.contains(folder) {
            true => in_folder.get(&(folder, file.extension())),
            false => in_group.get(&FileGroup::of(file)),
        };
        alike >= Some(&MANY_SAMPLES)
    };
    let is_for_outputs = signs.is_for_outputs();
    let seems_output = |file: &Path| {
        is_for_outputs
            || is_named_output(file)
            || signs.text.mentioned().spells_out(&signs.root.join(file))
    };
    let (mut samples, mut outputs): (Vec<_>, Vec<_>) = changed.into_iter().partition(|file| {
        let is_data = signs.is_globbed(file) || (is_among_many(file) && !seems_output(file));
        is_data && !is_log(file) && !signs.is_written(file)
    });
    // A new folder that has an output is the run's own.
    let own: HashSet<&Path> = outputs.iter().map(|it| files::parent(it)).collect();
    let is_in_own = |file: &mut &Path| {
        own.contains(files::parent(file)) && !old_folders.contains(files::parent(file))
    };
    outputs.extend(samples.extract_if(.., is_in_own));
    (samples, outputs)
}
