//! Sifts the files that have appeared on one machine, and keeps those that runs may have written.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use labq_core::authorship::{Author, Writer};
use labq_core::provenance::{Write, is_script};
use labq_core::run::State;
use labq_store::old_state::Found;
use labq_store::{Store, files};

use super::caches::{Caches, OutsideRoot, Owner};
use super::clearing::{Candidate, Treatment, authors_of};
use super::kinds::Harmless;
use super::places::StateLocations;

/// The most forms of name that are kept for one folder.
const MOST_FRAMES: usize = 100;

/// What is known of the runs that may have written on one machine.
pub struct Sieve<'a> {
    store: &'a Store,
    candidates: &'a [Candidate<'a>],
    locations: StateLocations<'a>,
    /// The runs that have a checkpoint, and whose files are to go.
    resumers: Vec<Writer>,
    /// The paths outside the project that have changed, each with the strongest sign of a write.
    outside: BTreeMap<&'a Path, Write>,
    /// By folder, the texts before and after a run's value in the names of its files.
    frames: HashMap<PathBuf, BTreeSet<(String, String)>>,
    /// By folder, the names and sizes of the scripts that have appeared in it.
    scripts: HashMap<PathBuf, Vec<(PathBuf, u64)>>,
    harmless: Harmless,
    caches: OnceCell<Caches>,
}

impl<'a> Sieve<'a> {
    pub fn new(
        store: &'a Store,
        candidates: &'a [Candidate<'a>],
        locations: StateLocations<'a>,
        found: &[Found],
    ) -> Self {
        let going = candidates.iter().filter(|candidate| candidate.treatment != Treatment::Keep);
        let writers = going.map(|candidate| candidate.writer(locations));
        let resumers = writers.filter(|writer| writer.checkpoint.is_some()).collect();
        let mut outside: BTreeMap<&Path, Write> = BTreeMap::new();
        for (root, write) in candidates.iter().filter_map(|it| it.past).flat_map(|it| &it.outside) {
            outside.entry(root).and_modify(|it| *it = (*it).max(*write)).or_insert(*write);
        }
        let mut frames: HashMap<PathBuf, BTreeSet<_>> = HashMap::new();
        let mut scripts: HashMap<PathBuf, Vec<(PathBuf, u64)>> = HashMap::new();
        for file in found {
            let path = file.path();
            if is_script(&path) {
                let names = scripts.entry(files::parent(&path).to_owned()).or_default();
                names.extend(path.file_name().map(|name| (name.into(), file.size)));
            }
            let of_folder = frames.entry(files::parent(&path).to_owned()).or_default();
            if of_folder.len() < MOST_FRAMES {
                of_folder.extend(frames_of(file, candidates));
            }
        }
        let (harmless, caches) = (Harmless::among(found), OnceCell::new());
        Self { store, candidates, locations, resumers, outside, frames, scripts, harmless, caches }
    }

    fn caches(&self) -> &Caches {
        let going = self.candidates.iter().filter(|it| it.treatment != Treatment::Keep);
        self.caches.get_or_init(|| Caches::of(self.store, going.filter_map(|it| it.past)))
    }

    /// Drops the user's files and the downloads, in the data and outside the project.
    pub fn sift(&self, found: &mut Vec<Found>) {
        found.retain_mut(|file| match (self.owner_of(file), &file.author) {
            (None, _) => true,
            // Runs append their rows to tables, and no program starts from those.
            (Some(Owner::Other), _) | (_, Author::Changed(_)) => false,
            (Some(Owner::RunOrUser), Author::Trashed(writers)) => {
                file.author = Author::Appeared(writers.first().copied().unwrap_or_default());
                true
            }
            _ => true,
        });
    }

    /// Whether a file cannot carry the work of one run over to the next.
    pub fn is_harmless(&self, file: &Found) -> bool {
        let path = file.path();
        let in_data = self.locations.in_data(&path, self.store.root());
        self.harmless.includes(file, &authors_of(file, self.candidates))
            && !in_data.is_some_and(|it| self.caches().is_made_from_sample(&it))
    }

    /// Returns whose a file is, or `None` where its time alone decides.
    fn owner_of(&self, file: &Found) -> Option<Owner> {
        let (path, StateLocations { data, datasets, .. }) = (file.path(), self.locations);
        let is_writable = |(name, set): (&String, &PathBuf)| {
            path.starts_with(set) && datasets.get(name).is_some_and(|set| set.writable)
        };
        if data.iter().any(is_writable)
            || self.resumers.iter().any(|writer| writer.is_near_checkpoint(&path))
        {
            return None;
        }
        let in_data = self.locations.in_data(&path, self.store.root());
        if in_data.as_ref().is_some_and(|it| self.caches().is_sample(it)) {
            return Some(Owner::Other);
        }
        // What a run has written into its data is noted only when it ends.
        let authors = authors_of(file, self.candidates);
        if authors.iter().any(|author| author.state.is_some_and(State::is_live)) {
            return None;
        }
        if let Some(in_data) = &in_data {
            return Some(self.caches().owner_in_data(in_data, self.is_harmless(file)));
        }
        let (root, &write) =
            path.ancestors().find_map(|above| self.outside.get_key_value(above))?;
        let root = OutsideRoot { path: root, write };
        match self.caches().owner_outside(&path, root, self.is_harmless(file)) {
            Owner::Run if self.has_other_value(file) => Some(Owner::RunOrUser),
            Owner::RunOrUser if self.is_in_backup(&path) => Some(Owner::Other),
            owner => Some(owner),
        }
    }

    /// Whether a file is part of a copy of the job's code.
    fn is_in_backup(&self, file: &Path) -> bool {
        let is_copy =
            |(name, size): &(PathBuf, u64)| self.caches().has_script(self.store, name, *size);
        file.ancestors().any(|folder| {
            file.strip_prefix(folder).is_ok_and(|inside| self.caches().is_in_code(inside))
                && self.scripts.get(folder).is_some_and(|scripts| scripts.iter().any(is_copy))
        })
    }

    /// Whether a file is named as a run's own are, but with another value. Someone may have run the
    /// program by hand meanwhile.
    fn has_other_value(&self, file: &Found) -> bool {
        let path = file.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mut frames = self.frames.get(files::parent(&path)).into_iter().flatten();
        frames.any(|(start, end)| name.starts_with(start) && name.ends_with(end))
            && frames_of(file, self.candidates).is_empty()
            && !self.caches().has_name_of(&path)
    }
}

/// Returns the texts around each value of a file's authors that is in its name.
fn frames_of(file: &Found, candidates: &[Candidate<'_>]) -> Vec<(String, String)> {
    let path = file.path();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let authors = authors_of(file, candidates);
    let values = authors.iter().flat_map(|it| it.run.params.iter()).map(|(_, it)| it.to_string());
    let frame = |value: String| name.split_once(&value).map(|(a, b)| (a.to_owned(), b.to_owned()));
    values.filter_map(frame).filter(|(start, _)| !start.is_empty()).collect()
}
