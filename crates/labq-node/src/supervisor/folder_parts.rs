//! Finds the inputs in a folder outside the project that has changed under a run.
//!
//! Runs often write into the folder that they read from, and people add to it while runs are going.
//! So each part of such a folder is judged by itself.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use labq_core::provenance::{
    ExternalHashes, ExternalInput, FileGroup, JobText, Series, Write, is_log, is_model,
};
use labq_store::Store;
use labq_store::fingerprints::external::ExternalListing;
use labq_store::fingerprints::outputs::MANY_SAMPLES;

/// The most entries, and the most groups, that a run's record has for one folder.
const MOST_PARTS: usize = 32;

/// A folder before and after a run.
pub struct ChangedFolder<'a> {
    pub input: &'a ExternalInput,
    pub before: &'a ExternalListing,
    pub after: &'a ExternalListing,
    pub text: &'a JobText,
    pub store: &'a Store,
}

impl ChangedFolder<'_> {
    /// Returns the parts as inputs of their own, each with its path or pattern in the folder.
    pub fn parts(&self) -> Vec<(String, ExternalInput)> {
        let entries = Vec::from_iter(self.entries().map(|entry| (entry, self.entry_input(entry))));
        let unchanged = entries.iter().filter(|(_, input)| input.write.is_none());
        let unchanged: Vec<&Path> = unchanged.map(|(entry, _)| *entry).collect();
        let mut unsettled: Vec<&Path> = self.before.files().into_keys().collect();
        unsettled.retain(|file| !unchanged.iter().any(|entry| file.starts_with(entry)));

        let named = self.named_files(&unsettled).map(|file| (file, self.entry_input(file)));
        let paths = entries.into_iter().chain(named);
        let paths = paths.map(|(path, input)| (path.display().to_string(), input));
        paths.chain(self.groups(&unsettled)).collect()
    }

    /// Returns all entries if they are few, and otherwise those that the job names.
    fn entries(&self) -> impl Iterator<Item = &Path> {
        let mut all: BTreeSet<&Path> =
            self.before.top_entries().chain(self.after.top_entries()).collect();
        if all.len() > MOST_PARTS {
            all.retain(|entry| self.text.mentioned().has_part(&entry.to_string_lossy()));
        }
        all.into_iter().take(MOST_PARTS)
    }

    /// Returns those of some files that lie deeper, and that the job visibly only reads.
    fn named_files<'p>(&self, files: &[&'p Path]) -> impl Iterator<Item = &'p Path> {
        let deeper = files.iter().copied().filter(|file| file.iter().count() > 1);
        let named = deeper.filter(|file| self.text.mentioned().has_name_of(file)).take(MOST_PARTS);
        named.filter(|file| self.text.uses_of(file).only_reads())
    }

    fn entry_input(&self, entry: &Path) -> ExternalInput {
        let (before, after) = (self.before.below(entry), self.after.below(entry));
        let path = self.input.path.join(entry);
        let (hashes, write) = match write_between(&before, &after, self.store) {
            None => (after.hashes(self.store), None),
            Some(Write::Changed) if is_only_read(&path, self.text) => {
                (Some(unread_hashes(&before)), None)
            }
            write => (None, write),
        };
        ExternalInput { path, hashes, write, ..self.input.clone() }
    }

    /// Whether the only change is that series of samples have gone on, so that the run wrote nothing.
    pub fn has_only_grown(&self) -> bool {
        let mut series = Series::default();
        self.before.files().into_keys().for_each(|file| series.add(file));
        let (samples, outputs) = self.changes();
        !samples.is_empty()
            && outputs.is_empty()
            && samples.iter().all(|file| series.is_continued_by(file))
    }

    /// Judges each group that has many files. Only the `unsettled` files lie in no entry that counts.
    fn groups(&self, unsettled: &[&Path]) -> Vec<(String, ExternalInput)> {
        let (samples, outputs) = self.changes();
        let written: BTreeSet<FileGroup> = outputs.into_iter().map(FileGroup::of).collect();
        let grown: BTreeSet<FileGroup> = samples.into_iter().map(FileGroup::of).collect();
        let mut members: BTreeMap<FileGroup, Vec<&Path>> = BTreeMap::new();
        for file in unsettled.iter().filter(|file| !is_log(file)) {
            members.entry(FileGroup::of(file)).or_default().push(file);
        }
        members.retain(|group, files| files.len() >= MANY_SAMPLES && !written.contains(group));
        // If most files are like those that the run has written, the rest are outputs too.
        let holds_data = 2 * members.values().map(Vec::len).sum::<usize>() > unsettled.len();
        members.retain(|_, files| holds_data || files.iter().any(|file| self.is_found(file)));

        let input = |group: &FileGroup| {
            let (hashes, write) = if written.contains(group) {
                (None, Some(Write::Changed))
            } else if grown.contains(group) {
                (Some(unread_hashes(&self.before.only(group))), None)
            } else {
                (ExternalListing::of_group(&self.input.path, group).hashes(self.store), None)
            };
            let input =
                ExternalInput { group: Some(group.clone()), hashes, write, ..self.input.clone() };
            (group.to_string(), input)
        };
        let had_many = |group: &&FileGroup| self.before.only(group).files().len() >= MANY_SAMPLES;
        let groups =
            members.keys().chain(&grown).chain(written.iter().take(MOST_PARTS).filter(had_many));
        groups.take(MOST_PARTS).map(input).collect()
    }

    /// Sorts the files that have changed into samples, which the run has not written, and outputs.
    fn changes(&self) -> (Vec<&Path>, Vec<&Path>) {
        let mut alike: HashMap<_, usize> = HashMap::new();
        for file in self.before.files().into_keys() {
            *alike.entry((file.parent(), file.extension())).or_default() += 1;
        }
        self.after.changes_since(self.before).into_iter().partition(|file| {
            let path = self.input.path.join(file);
            let is_among_many =
                alike.get(&(file.parent(), file.extension())) >= Some(&MANY_SAMPLES);
            let may_be_output = is_model(file) || self.text.mentioned().spells_out(&path);
            !is_log(file)
                && !self.text.written().spells_out(&path)
                && (self.is_found(file) || (is_among_many && !may_be_output))
        })
    }

    fn is_found(&self, file: &Path) -> bool {
        self.text.mentioned().finds(&self.input.path.join(file))
    }
}

/// Whether a job reads a file, and nothing suggests that it writes it. A library may save a model
/// that the job then loads.
pub fn is_only_read(file: &Path, text: &JobText) -> bool {
    file.is_file() && !is_model(file) && !is_log(file) && text.uses_of(file).only_reads()
}

/// Returns what has been written between two listings of a path. A touch is no write.
pub fn write_between(
    before: &ExternalListing,
    after: &ExternalListing,
    store: &Store,
) -> Option<Write> {
    if before.id() == after.id() {
        None
    } else if before.is_empty() {
        Some(Write::Created)
    } else {
        let is_same = before.known_hashes(store).is_some_and(|it| Some(it) == after.hashes(store));
        if is_same { None } else { Some(Write::Changed) }
    }
}

/// Returns hashes for a state whose files can no longer be read. No later state has them.
fn unread_hashes(listing: &ExternalListing) -> ExternalHashes {
    ExternalHashes { content: listing.id(), times: listing.id() }
}
