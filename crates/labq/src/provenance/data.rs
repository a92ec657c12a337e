//! Finds the changes to the data that a run could have seen.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use labq_core::data_fingerprint::{DataFingerprint, DataFingerprints, DataKind, EACH};
use labq_core::inputs;
use labq_core::run::State;
use labq_core::value::Params;
use labq_store::dataset::Pattern;
use labq_store::files;
use labq_store::fingerprints::Hashes;
use labq_store::fingerprints::data::{DataListing, Difference, known_content, note_content};
use labq_store::fingerprints::outputs::{AnyJob, Outputs};
use labq_store::project_state::ProjectState;

/// The listings of today's data, by their ids. They are not stored.
pub type Listings = RefCell<HashMap<String, Rc<DataListing>>>;

/// Compares data fingerprints, and caches the results.
pub struct DataComparer<'a> {
    project_state: &'a ProjectState,
    today: Option<&'a Listings>,
    /// The most changed files to look for. Looking for more could mean reading much data for
    /// nothing.
    max_changes: usize,
    /// The changed paths, by the job and the two listings.
    changes: RefCell<HashMap<[String; 3], Rc<BTreeSet<PathBuf>>>>,
    /// The listings in which altered files have been looked up, by their ids.
    sent: RefCell<HashMap<String, Option<Rc<DataListing>>>>,
    hashes: RefCell<Option<Hashes>>,
}

impl<'a> DataComparer<'a> {
    pub fn new(
        project_state: &'a ProjectState,
        today: Option<&'a Listings>,
        max_changes: usize,
    ) -> Self {
        Self {
            project_state,
            today,
            max_changes,
            changes: RefCell::default(),
            sent: RefCell::default(),
            hashes: RefCell::default(),
        }
    }

    /// Returns the changed files that count for a run of `job` with these parameters.
    pub fn changed(
        &self,
        job: &str,
        (then, now): (&DataFingerprints, &DataFingerprints),
        params: &Params,
    ) -> Vec<String> {
        let mut changed = Vec::new();
        for (name, old) in then {
            let Some(new) = now.get(name) else { continue };
            let shown = |path: &Path| files::under(name.as_ref(), path).display().to_string();
            let altered = BTreeSet::from_iter(old.altered.keys().chain(new.altered.keys()));
            let differs = |path: &&String| self.hash_in(old, path) != self.hash_in(new, path);
            changed.extend(altered.into_iter().filter(differs).map(|path| shown(path.as_ref())));
            if new.listing == old.listing {
                continue;
            }
            let key = [job, &old.listing, &new.listing].map(str::to_owned);
            let compare = || Rc::new(self.compare(job, (old, new), then.get(EACH)));
            let paths = Rc::clone(self.changes.borrow_mut().entry(key).or_insert_with(compare));
            if name == EACH {
                let has_change = |input: &&str| {
                    let mut from_there = paths.range(PathBuf::from(input)..);
                    from_there.next().is_some_and(|path| path.starts_with(input))
                };
                changed.extend(
                    inputs::batch_files(params).into_iter().filter(has_change).map(Into::into),
                );
            } else {
                changed.extend(paths.iter().map(|path| shown(path)));
            }
        }
        BTreeSet::from_iter(changed).into_iter().collect()
    }

    /// Returns the hash of one file as a run had it. A file that the user did not have then is a
    /// run's output, and has none.
    fn hash_in(&self, data: &DataFingerprint, path: &str) -> Option<String> {
        let mut sent = self.sent.borrow_mut();
        let listing =
            sent.entry(data.listing.clone()).or_insert_with(|| self.listing(data)).as_ref()?;
        let file = listing.get(path.as_ref())?;
        if let Some(hash) = data.altered.get(path) {
            return hash.clone();
        }
        let mut hashes = self.hashes.borrow_mut();
        let hashes = hashes.get_or_insert_with(|| Hashes::open(&self.project_state.store));
        hashes.of(listing, file).map(Hashes::text)
    }

    fn listing(&self, fingerprint: &DataFingerprint) -> Option<Rc<DataListing>> {
        let today = self.today.and_then(|all| all.borrow().get(&fingerprint.listing).cloned());
        today.or_else(|| DataListing::load(&self.project_state.store, fingerprint).map(Rc::new))
    }

    /// Returns the paths that differ. The empty path stands for the whole source.
    fn compare(
        &self,
        job: &str,
        (old, new): (&DataFingerprint, &DataFingerprint),
        each: Option<&DataFingerprint>,
    ) -> BTreeSet<PathBuf> {
        let store = &self.project_state.store;
        let content =
            |of: &DataFingerprint| of.content.clone().or_else(|| known_content(store, &of.listing));
        let (old_content, new_content) = (content(old), content(new));
        if old_content.is_some() && old_content == new_content {
            return BTreeSet::new();
        }
        let Some((then, now)) = self.listing(old).zip(self.listing(new)) else {
            // A run from another clone has only its record here.
            let differs = old_content.is_some() && new_content.is_some() && each.is_none();
            return if differs { [PathBuf::new()].into() } else { BTreeSet::new() };
        };

        let writers = self.writers(job);
        let outputs = Outputs::read(store, writers.iter().copied());
        let is_under_way = writers.iter().any(|job| self.is_running_here(job));
        let looks_like_output = outputs.test(&then, &AnyJob);
        let batches = each.map(|each| Batches::new(each, self.listing(each)));
        let mut hashes = Hashes::open(store);
        let mut changed = BTreeSet::new();
        let mut is_same = true;
        for difference in then.differences(&now) {
            let is_ignored = outputs.explain(&difference)
                || batches.as_ref().is_some_and(|batches| batches.is_harmless(&now, &difference))
                || (is_under_way && looks_like_output(&difference, &hashes));
            let files = difference.then.zip(difference.now);
            if is_ignored {
                is_same = false;
            } else if !files.is_some_and(|(a, b)| hashes.are_equal((&then, a), (&now, b))) {
                is_same = false;
                changed.insert(difference.path.to_owned());
            }
            if changed.len() >= self.max_changes && !matches!(old.source.kind, DataKind::Each(_)) {
                break;
            }
        }
        if is_same && let Some(content) = old_content {
            // This only spares the next command the comparison.
            let _ = note_content(store, &new.listing, &content);
        }
        changed
    }

    /// Returns the job and all that come after it. What those write cannot be an input of the job.
    fn writers<'j>(&self, job: &'j str) -> BTreeSet<&'j str>
    where
        'a: 'j,
    {
        let submitted =
            self.project_state.submissions.values().flat_map(|submission| &submission.jobs);
        let mut others: Vec<_> = submitted.map(|submitted| &submitted.job).collect();
        let mut writers = BTreeSet::from([job]);
        while let Some(next) = others.iter().position(|other| {
            other.earlier_jobs().any(|earlier| writers.contains(earlier.as_str()))
        }) {
            writers.insert(&others.swap_remove(next).name);
        }
        writers
    }

    /// Returns whether the job has a run on this machine, which has yet to note what it writes.
    fn is_running_here(&self, job: &str) -> bool {
        let mut runs = self.project_state.inventory.runs_of(job).map(|found| found.run);
        runs.any(|run| run.state() == State::Running && run.progress.host.is_none())
    }
}

/// The files of a job's `each`. New ones add new runs, and a result outlasts its inputs.
struct Batches {
    root: PathBuf,
    /// The folder in which the pattern's wildcards begin.
    base: PathBuf,
    are_folders: bool,
    inputs: Option<Rc<DataListing>>,
}

impl Batches {
    fn new(each: &DataFingerprint, inputs: Option<Rc<DataListing>>) -> Self {
        let glob = if let DataKind::Each(glob) = &each.source.kind { glob } else { "" };
        let root = each.source.path.clone();
        let base = root.join(Pattern::new(glob).map(|pattern| pattern.base).unwrap_or_default());
        Self { root, base, are_folders: glob.ends_with('/'), inputs }
    }

    /// Returns whether a difference leaves the finished batches valid.
    fn is_harmless(&self, listing: &DataListing, difference: &Difference<'_>) -> bool {
        let path = files::under(&listing.source.path, difference.path);
        if matches!(listing.source.kind, DataKind::Each(_)) {
            let is_in_a_batch = self.are_folders && path.parent().is_some_and(Path::exists);
            return difference.now.is_none() && !is_in_a_batch;
        }
        // Each batch is judged by its own files, so here only the files beside them count.
        let is_input = |inputs: &Rc<DataListing>| {
            let relative = path.strip_prefix(&self.root).unwrap_or(&path);
            inputs.get(relative).or(inputs.get(&path)).is_some()
        };
        let is_modified = difference.then.is_some() && difference.now.is_some();
        path.starts_with(&self.base) && (!is_modified || self.inputs.as_ref().is_some_and(is_input))
    }
}
