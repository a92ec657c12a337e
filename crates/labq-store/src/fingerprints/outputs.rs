//! Telling what runs wrote into their data from a change of that data.
//!
//! Programs download into `data/`, and leave caches and rows of results there. If that counted,
//! each run would make the ones before it stale.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use labq_core::data_fingerprint::DataKind;
use labq_core::provenance::is_cache;

use super::data::{DataFile, DataListing, Difference, Stamp};
use super::{Hashes, append_lines, folder, read_lines};
use crate::{Store, files};

/// A new file among this many of its type in one folder is one more sample, and not an output.
pub const MANY_SAMPLES: usize = 5;

/// What the text of a job says about the files in its data.
pub trait JobFiles {
    /// Whether it appends to this file.
    fn appends_to(&self, file: &Path) -> bool;

    /// Whether it makes this file anew, and has no use for what it held.
    fn remakes(&self, file: &Path) -> bool;

    /// Whether it visibly reads this file.
    fn reads(&self, file: &Path) -> bool;

    /// Whether it has the file's very name.
    fn names(&self, file: &Path) -> bool;

    /// Whether it has the file's name, or puts that name together.
    fn spells_out(&self, file: &Path) -> bool;

    /// Whether it has a pattern that finds the file.
    fn finds(&self, file: &Path) -> bool;
}

/// The text of a job that could have written any file.
pub struct AnyJob;

impl JobFiles for AnyJob {
    fn appends_to(&self, _: &Path) -> bool {
        true
    }

    fn remakes(&self, _: &Path) -> bool {
        false
    }

    fn reads(&self, _: &Path) -> bool {
        false
    }

    fn names(&self, _: &Path) -> bool {
        false
    }

    fn spells_out(&self, _: &Path) -> bool {
        true
    }

    fn finds(&self, _: &Path) -> bool {
        false
    }
}

/// The states in which the runs of some jobs have left data files.
#[derive(Debug, Default)]
pub struct Outputs(HashSet<Stamp>);

fn outputs_path(store: &Store, job: &str) -> PathBuf {
    folder(store, "outputs").join(job)
}

impl Outputs {
    pub fn read<'a>(store: &Store, jobs: impl IntoIterator<Item = &'a str>) -> Self {
        let text: String =
            jobs.into_iter().map(|job| read_lines(&outputs_path(store, job))).collect();
        Self(text.lines().filter_map(|line| line.parse().ok()).collect())
    }

    /// Whether a file is as a run has left it.
    pub fn has(&self, file: &Path) -> bool {
        file.metadata().is_ok_and(|found| self.0.contains(&Stamp::of(&found)))
    }

    /// Whether a run is known to have made this difference.
    pub fn explain(&self, difference: &Difference<'_>) -> bool {
        difference.now.or(difference.then).is_some_and(|file| self.0.contains(&file.stamp))
    }

    /// Returns those files of a listing that no run has written.
    pub fn others_in<'l>(&self, listing: &'l DataListing) -> impl Iterator<Item = &'l DataFile> {
        listing.files.iter().filter(|file| !self.0.contains(&file.stamp))
    }

    /// Returns a test of whether a difference looks like a run's output, given that it came about
    /// while a run was going.
    pub fn test<'a>(
        &'a self,
        submitted: &'a DataListing,
        text: &'a dyn JobFiles,
    ) -> impl Fn(&Difference<'_>, &Hashes) -> bool + use<'a> {
        let extensions: HashSet<Option<&OsStr>> =
            self.others_in(submitted).map(|file| file.path.extension()).collect();
        let mut samples: HashMap<_, usize> = HashMap::new();
        for file in self.others_in(submitted) {
            *samples.entry((file.path.parent(), file.path.extension())).or_default() += 1;
        }
        move |difference, hashes| {
            let original = submitted.get(difference.path);
            match (original, &submitted.source.kind) {
                (Some(original), _) if self.0.contains(&original.stamp) => true,
                (Some(original), DataKind::Link) if text.remakes(&submitted.path_of(original)) => {
                    true
                }
                (Some(original), DataKind::Link) => {
                    difference.now.is_some_and(|now| now.size > original.size)
                        && hashes.is_continued(original, &submitted.path_of(original))
                        && text.appends_to(&submitted.path_of(original))
                }
                (Some(_), _) => false,
                (None, DataKind::Each(_)) => true,
                (None, _) if is_cache(difference.path) || text.names(difference.path) => true,
                (None, DataKind::Link) => {
                    let kind = (difference.path.parent(), difference.path.extension());
                    let path = files::under(&submitted.source.path, difference.path);
                    match samples.get(&kind) {
                        Some(MANY_SAMPLES..) => false,
                        _ if text.spells_out(&path) => true,
                        // A file of a new type is a download, unless the job looks for such files.
                        Some(_) => path.extension().is_none(),
                        None => !text.finds(&path),
                    }
                }
                // An index or a cache is of another type than the data, and new samples are not.
                (None, DataKind::Set) => !extensions.contains(&difference.path.extension()),
            }
        }
    }
}

/// Judges what changed while a run of `job` was going, and notes the run's own work.
///
/// If anything else changed, the run may have read those files in either state. The returned
/// listing then says that their content is unknown.
pub fn judge_run(
    store: &Store,
    job: &str,
    submitted: &DataListing,
    (before, after): (&DataListing, &DataListing),
    text: &dyn JobFiles,
) -> io::Result<Option<DataListing>> {
    let outputs = Outputs::read(store, [job]);
    let mut hashes = Hashes::open(store);
    let looks_like_output = outputs.test(submitted, text);
    let mut written = Vec::new();
    let mut mixed = None;
    for difference in before.differences(after) {
        let Difference { path, then, now } = difference;
        let is_same =
            then.zip(now).is_some_and(|(then, now)| hashes.are_equal((before, then), (after, now)));
        if looks_like_output(&difference, &hashes) {
            written.extend(now.or(then).map(|file| file.stamp.to_string()));
        } else if !is_same && let Some(position) = before.position(path) {
            // Two runs that read a changing file have not had the same data.
            let stamp = if text.reads(path) { Stamp::unlike_any() } else { Stamp::UNKNOWN };
            mixed.get_or_insert_with(|| before.clone()).files[position].stamp = stamp;
        }
    }
    append_lines(&outputs_path(store, job), written)?;
    Ok(mixed)
}
