//! Notices that a file which all runs of a job read has changed while several were going.
//!
//! The job's text need not show who writes it, as when a tool gets a fixed `--outdir`. Any of those
//! runs may then have read what another one wrote.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use labq_core::provenance::{is_cache, is_named_work};
use labq_core::shared_reads::{PathBase, SharedRead};
use labq_core::text::{first_few, printable};
use labq_core::usage::is_network_file_system;
use labq_core::value::Value;
use labq_engine::attempt::{Attempt, HostSubmission};
use labq_store::files;
use labq_store::fingerprints::Hashes;
use labq_store::fingerprints::data::DataFile;
use labq_store::fingerprints::outputs::JobFiles;
use labq_store::rivals::{Mark, Rivals};

use super::job_context::JobContext;
use super::programs::Programs;
use crate::{machine, scratch, sys};

/// The most files that are looked at for one pattern or folder.
const MOST_FILES: usize = 1_000;

/// The shared files of one run, as they were when it began.
pub struct RaceWatch<'a> {
    attempt: &'a Attempt<'a>,
    host: &'a str,
    work: PathBuf,
    places: Vec<Place<'a>>,
}

struct Place<'a> {
    read: &'a SharedRead,
    pattern: PathBuf,
    files: BTreeMap<PathBuf, DataFile>,
    mark_of_host: Mark,
    mark_of_network: Mark,
}

impl<'a> RaceWatch<'a> {
    pub fn start(attempt: &'a Attempt<'a>, context: &JobContext, host: &'a str) -> Self {
        let place = |read: &'a SharedRead| {
            let pattern = locate(read, context)?;
            let mark = |of| Mark::read(&attempt.host_submission.store, &format!("{read:?} {of}"));
            let (mark_of_host, mark_of_network) = (mark(host), mark(""));
            Some(Place { read, files: files_at(&pattern), pattern, mark_of_host, mark_of_network })
        };
        let places = attempt.shared_reads.iter().filter_map(place).collect();
        Self { attempt, host, work: context.work.clone(), places }
    }

    /// Names the files of which the run may have read another run's content.
    pub fn finish(self, programs: &Programs) -> BTreeSet<String> {
        let mut raced = BTreeSet::new();
        for place in &self.places {
            if let Some(file) = self.changed_file(place, programs)
                && self.exchange_with_rivals(place, &file)
            {
                raced.insert(file.strip_prefix(&self.work).unwrap_or(&file).display().to_string());
            }
        }
        raced
    }

    /// Returns a file that all runs may have written anew while this one was going.
    fn changed_file(&self, place: &Place<'_>, programs: &Programs) -> Option<PathBuf> {
        let Place { pattern, files, .. } = place;
        let mut changed = Vec::from_iter(files_at(pattern).into_values());
        changed.retain(|now| files.get(&now.path).is_none_or(|before| before.stamp != now.stamp));
        // In a folder, each run may have a file of its own, with its values or a number in the name.
        if changed.iter().any(|file| file.path != *pattern) {
            if changed.iter().any(|file| self.has_own_value(file)) {
                return None;
            }
            changed.retain(|file| !name_of(file).contains(char::is_numeric));
        }
        if changed.is_empty() {
            return None;
        }
        let hashes = Hashes::open(&self.attempt.host_submission.local_dir);
        changed.into_iter().map(|file| file.path).find(|path| {
            !files.get(path).is_some_and(|before| is_touched_or_longer(before, &hashes))
                && !programs.appends_to(path)
        })
    }

    fn has_own_value(&self, file: &DataFile) -> bool {
        self.attempt.run.params.iter().any(|(_, value)| {
            matches!(value, Value::Str(_) | Value::Bool(_))
                && name_of(file).contains(&value.to_string().to_lowercase())
        })
    }

    /// Returns whether the run has had a rival, and leaves a mark for those that are still going.
    fn exchange_with_rivals(&self, place: &Place<'_>, file: &Path) -> bool {
        let HostSubmission { store, number, submission, .. } = self.attempt.host_submission;
        let (host, mark) = if is_on_network(file) {
            (None, &place.mark_of_network)
        } else {
            (Some(self.host), &place.mark_of_host)
        };
        let readers = submission.jobs.iter().filter(|it| it.shared_reads.contains(place.read));
        let jobs = readers.map(|it| it.job.name.as_str()).collect();
        let rivals = Rivals { store, submission: *number, run: &self.attempt.run.id, jobs, host };
        // A rival leaves its mark before it records its end, so the mark is read last.
        let has_rival =
            rivals.is_any_going().map_err(crate::log).unwrap_or(true) || mark.has_changed();
        let _ = mark.renew().map_err(crate::log);
        has_rival
    }
}

pub fn warning(raced: &BTreeSet<String>) -> String {
    format!(
        "{} changed while several runs were reading it. If they write it, their results may be mixed \
         up: delete it, give each run its own path or use -j 1, and then `labq run --rerun stale`",
        printable(&first_few(raced, 3))
    )
}

/// Whether a file still begins with all that it held. A result with the same bytes has been written
/// anew all the same, by a run with the values of an earlier trial, since nobody touches a result.
fn is_touched_or_longer(before: &DataFile, hashes: &Hashes) -> bool {
    let has_same_size = before.path.metadata().is_ok_and(|now| now.len() == before.size);
    before.size > 0
        && !(has_same_size && is_named_work(&before.path))
        && hashes.is_continued(before, &before.path)
}

fn locate(read: &SharedRead, context: &JobContext) -> Option<PathBuf> {
    let base = match &read.base {
        PathBase::Code => context.work.clone(),
        PathBase::Absolute if scratch::is_shared(&read.path) => return None,
        PathBase::Absolute => return Some(machine::expand(&read.path)),
        PathBase::DataSet(name) => context.resolved_data.locations.get(name)?.clone(),
        PathBase::Variable(name) => match context.job_env.environment.get(name) {
            Some(value) => value.into(),
            None if name == "TMPDIR" => "/tmp".into(),
            None => return None,
        },
    };
    base.is_absolute().then(|| files::under(&base, read.path.as_ref()))
}

/// Lists the files that match, apart from caches. A folder for work stands for the files in it.
fn files_at(pattern: &Path) -> BTreeMap<PathBuf, DataFile> {
    let has_wildcard = pattern.to_string_lossy().contains('*');
    let mut paths = Vec::new();
    for path in if has_wildcard { scratch::matches(pattern) } else { vec![pattern.to_owned()] } {
        match path.read_dir() {
            Ok(entries) if is_named_work(&path) => {
                paths.extend(entries.flatten().map(|it| it.path()))
            }
            _ => paths.push(path),
        }
    }
    paths.sort();
    let states = paths.into_iter().take(MOST_FILES).filter_map(DataFile::at);
    let is_cache_or_log = |name: &str| is_cache(name.as_ref()) || name.ends_with(".log");
    states.filter(|it| !is_cache_or_log(&name_of(it))).map(|it| (it.path.clone(), it)).collect()
}

fn name_of(file: &DataFile) -> String {
    file.path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn is_on_network(file: &Path) -> bool {
    let file = file.canonicalize().unwrap_or_else(|_| file.to_owned());
    sys::mount_of(&sys::mounts(), &file).is_some_and(|(_, kind)| is_network_file_system(kind))
}
