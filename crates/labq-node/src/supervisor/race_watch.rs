//! Notices that a file which all runs of a job read has changed while several were going.
//!
//! The job's text need not show who writes it, as when a tool gets a fixed `--outdir`. Any of those
//! runs may then have read what another one wrote.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use labq_core::provenance::{is_cache, is_log, is_named_work};
use labq_core::shared_reads::{SharedRead, Start};
use labq_core::text::{first_few, printable};
use labq_core::usage::is_network_file_system;
use labq_engine::attempt::{Attempt, HostSubmission};
use labq_store::fingerprints::Hashes;
use labq_store::fingerprints::data::DataFile;
use labq_store::rivals::Rivals;
use labq_store::{Result, files};

use super::job_context::JobContext;
use crate::{machine, scratch, sys};

/// The most files that are looked at for one pattern or folder.
const MOST_FILES: usize = 1_000;

/// The shared files of one run, as they were when it began.
pub struct RaceWatch<'a> {
    attempt: &'a Attempt<'a>,
    work: PathBuf,
    places: Vec<Place<'a>>,
    on_this_host: Rivals,
    on_all_hosts: Rivals,
}

struct Place<'a> {
    read: &'a SharedRead,
    pattern: PathBuf,
    files: BTreeMap<PathBuf, DataFile>,
}

impl<'a> RaceWatch<'a> {
    /// Returns `None` if the job reads nothing that its runs share.
    pub fn start(attempt: &'a Attempt<'a>, context: &JobContext, host: &str) -> Option<Self> {
        let place = |read| {
            let pattern = locate(read, context)?;
            Some(Place { read, files: files_at(&pattern), pattern })
        };
        let places = Vec::from_iter(attempt.shared_reads.iter().filter_map(place));
        let HostSubmission { store, number, .. } = attempt.host_submission;
        let rivals = |host| Rivals::of(store, *number, &attempt.run.id, host);
        (!places.is_empty()).then(|| Self {
            attempt,
            work: context.work.clone(),
            places,
            on_this_host: rivals(Some(host)),
            on_all_hosts: rivals(None),
        })
    }

    /// Names the files of which the run may have read another run's content.
    pub fn finish(self) -> Result<BTreeSet<String>> {
        let (on_network, on_own_disk): (Vec<_>, Vec<_>) =
            self.changed_files().into_iter().partition(|file| is_on_network(file));
        let mut raced = Vec::new();
        for (files, rivals) in [(on_network, &self.on_all_hosts), (on_own_disk, &self.on_this_host)]
        {
            if !files.is_empty() && rivals.meet()? {
                raced.extend(files);
            }
        }
        let name = |file: &PathBuf| file.strip_prefix(&self.work).unwrap_or(file).to_owned();
        Ok(raced.iter().map(|file| name(file).to_string_lossy().into_owned()).collect())
    }

    /// Leaves out a file that is only touched or added to, and one that may be a download.
    fn changed_files(&self) -> Vec<PathBuf> {
        let mut hashes = None;
        let mut has_kept_content = |before: &DataFile| {
            let open = || Hashes::open(&self.attempt.host_submission.local_dir);
            before.size > 0 && hashes.get_or_insert_with(open).is_continued(before, &before.path)
        };
        let mut changed = Vec::new();
        for Place { read, pattern, files } in &self.places {
            let mut is_changed = |now: &DataFile| match files.get(&now.path) {
                Some(before) => before.stamp != now.stamp && !has_kept_content(before),
                None => !read.may_be_download,
            };
            changed.extend(files_at(pattern).into_values().find(&mut is_changed).map(|it| it.path));
        }
        changed
    }
}

pub fn warning(raced: &BTreeSet<String>) -> String {
    format!(
        "{} changed while several runs that read it were going, so they are stale; if the runs write \
         it, give each a path of its own, such as {{out}}, or use -j 1",
        printable(&first_few(raced, 3))
    )
}

fn locate(read: &SharedRead, context: &JobContext) -> Option<PathBuf> {
    let start = match &read.start {
        Start::Project => context.work.clone(),
        Start::Absolute if scratch::is_shared(&read.path) => return None,
        Start::Absolute => return Some(machine::expand(&read.path)),
        Start::DataSet(name) => context.resolved_data.locations.get(name)?.clone(),
        Start::Variable(name) => context.job_env.environment.get(name)?.into(),
    };
    start.is_absolute().then(|| files::under(&start, read.path.as_ref()))
}

/// Lists the files that match. A folder for work stands for the files in it.
fn files_at(pattern: &Path) -> BTreeMap<PathBuf, DataFile> {
    let expand = |path: PathBuf| {
        if path.is_dir() && is_named_work(&path) {
            Vec::from_iter(path.read_dir().into_iter().flatten().flatten().map(|it| it.path()))
        } else {
            vec![path]
        }
    };
    let is_work = |path: &PathBuf| {
        path == pattern || !path.file_name().is_some_and(|it| is_cache(it.as_ref()) || is_log(path))
    };
    let paths = scratch::matches(pattern).into_iter().flat_map(expand).filter(is_work);
    let mut paths = Vec::from_iter(paths);
    paths.sort();
    let states = paths.into_iter().take(MOST_FILES).filter_map(DataFile::at);
    states.map(|file| (file.path.clone(), file)).collect()
}

fn is_on_network(file: &Path) -> bool {
    let file = file.canonicalize().unwrap_or_else(|_| file.to_owned());
    let above = sys::mounts().into_iter().filter(|(mount, _)| file.starts_with(mount));
    let nearest = above.max_by_key(|(mount, _)| mount.components().count());
    nearest.is_some_and(|(_, kind)| is_network_file_system(&kind))
}
