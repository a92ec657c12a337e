//! Finds the caches that no run has made, and that a job would go on using after a change.
//!
//! People try their program by hand before they submit it. Such a file is theirs, so labq only asks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use jiff::SignedDuration;
use labq_core::authorship::Period;
use labq_core::data::Locations;
use labq_core::data_fingerprint::{DataKind, DataSource};
use labq_core::host::Host;
use labq_core::provenance::{ExternalKind, Write, entry_text};
use labq_core::run::EventKind;
use labq_core::submission::{Submission, SubmittedJob};
use labq_core::text::printable;
use labq_node::cache_search::CacheSearch;
use labq_store::environments::is_environment;
use labq_store::fingerprints::data::DataListing;
use labq_store::fingerprints::outputs::MANY_SAMPLES;
use labq_store::own_files::{self, OwnFile};
use labq_store::project_state::ProjectState;
use labq_store::{files, journal};

use super::changed_job::ChangedJob;
use super::clearing::{Clearing, named_files};
use super::history;
use super::kinds::is_named_cache;
use super::replacing::Starting;
use super::reusable::{is_likely_cache, may_reuse};
use crate::failure::{Result, refuse};
use crate::provenance::CurrentInputs;
use crate::submit::HERE;
use crate::workspace::Workspace;

/// How long before its run's recorded start a file may seem to have been written.
const CLOCK_TICK: SignedDuration = SignedDuration::from_millis(10);

/// The most characters of a statement that a message quotes.
const LONGEST_QUOTE: usize = 120;

/// Refuses to start a job that has changed, while it has a cache from before the change that is not
/// `going` to the trash.
pub fn refuse_old_caches(
    workspace: &Workspace,
    project_state: &ProjectState,
    current: &CurrentInputs<'_>,
    starting: &Starting<'_>,
    submission: &Submission,
    going: &Clearing,
) -> Result<()> {
    let going = going.files();
    let starts = |it: &&SubmittedJob| {
        it.job.scale_trial.is_none() && starting.runs.iter().any(|(job, _)| job.name == it.job.name)
    };
    for submitted in submission.jobs.iter().filter(starts) {
        let Some(job) = ChangedJob::find(project_state, current, submission, submitted) else {
            continue;
        };
        let outside_on = |host: Option<&Host>, data: &Locations| -> Result<Vec<OwnFile>> {
            let mut found = workspace.ssh.find_caches(host, &job.search(submission, data)?)?;
            found.retain(|file| !job.is_of_other_data_set(file));
            Ok(found)
        };
        let refuse_if_any = |mut caches: Vec<OwnFile>, machine: &str| {
            caches.retain(|file| !going.contains(&(machine, file.path())));
            job.refuse_if_any(caches, machine)
        };
        let mut here = job.files_in_data();
        if submission.remote.is_none() {
            here.extend(outside_on(None, &submission.data)?);
        }
        refuse_if_any(job.old_caches_of_no_run(here)?, HERE)?;
        refuse_if_any(job.old_caches_in_project(submission), HERE)?;
        for host_setup in submission.remote.iter().flat_map(|remote| &remote.host_setups) {
            let there = outside_on(Some(&host_setup.host), &host_setup.data)?;
            refuse_if_any(job.old_caches_of_no_run(there)?, host_setup.name())?;
        }
    }
    Ok(())
}

impl ChangedJob<'_> {
    /// Describes the search on a machine that has the data sets at `data`.
    fn search(&self, submission: &Submission, data: &Locations) -> Result<CacheSearch> {
        let job = &self.submitted.job;
        let is_unlisted = |name: &&String| {
            let set = submission.datasets.get(*name);
            set.is_some_and(|set| set.writable || set.target_path.is_some())
        };
        let sets = job.data.iter().filter(is_unlisted).filter_map(|name| data.get(name));
        let mut references = self.text.references();
        references.add_command(&entry_text(job));
        Ok(CacheSearch {
            paths: self.paths_of_last_runs()?.into_iter().chain(sets.cloned()).collect(),
            references,
            reused: self.text.reused().clone(),
            includes_datasets: self.may_mislead_datasets(),
            project: submission.root.clone(),
        })
    }

    /// Returns the paths outside the project that the runs of the last submission had. They include
    /// those that only a run's own variables and parameters name.
    fn paths_of_last_runs(&self) -> Result<BTreeSet<PathBuf>> {
        let mut paths = BTreeSet::new();
        let Some(previous) = self.previous else { return Ok(paths) };
        for event in journal::Reader::new(&self.project_state.store, previous).read_new()? {
            let EventKind::Ended { exit, .. } = event.kind else { continue };
            let inputs = exit.external.into_values().filter(|input| {
                matches!(input.kind, ExternalKind::Path | ExternalKind::Dataset)
                    && input.write != Some(Write::Possible)
            });
            paths.extend(inputs.map(|input| input.path));
        }
        Ok(paths)
    }

    /// Whether `datasets` has computed a file from a data set that the job does not name. It keeps
    /// such a file in `OWNER___NAME/CONFIG/VERSION/HASH/`.
    fn is_of_other_data_set(&self, file: &OwnFile) -> bool {
        let is_computed = file.relative.0.to_string_lossy().starts_with("cache-");
        let folder = file.root.ancestors().nth(3).and_then(Path::file_name).unwrap_or_default();
        let folder = folder.to_string_lossy();
        is_computed && !self.text.has_word_like(folder.rsplit("___").next().unwrap_or_default())
    }

    /// Returns those files in the job's data on this machine that may be caches.
    fn files_in_data(&self) -> Vec<OwnFile> {
        let mut found = Vec::new();
        let data = self.submitted.fingerprints.data.values();
        for listing in data.filter_map(|it| DataListing::load(&self.project_state.store, it)) {
            let DataSource { path: source, kind, .. } = &listing.source;
            // A linked folder may be called a cache. A data set is meant as an input, whatever its name.
            let root = if *kind == DataKind::Link { files::parent(source) } else { source };
            for path in listing.files.iter().map(|file| listing.path_of(file)) {
                let relative =
                    path.strip_prefix(root).ok().filter(|it| may_reuse(&self.text, it, &path));
                found.extend(relative.and_then(|relative| OwnFile::at(root, relative)));
            }
        }
        found
    }

    /// Leaves out the files that were written while a run was going, which are judged with that run.
    fn old_caches_of_no_run(&self, mut files: Vec<OwnFile>) -> Result<Vec<OwnFile>> {
        files.retain(|file| self.is_old_cache(file));
        if !files.is_empty() {
            let past = history::read(self.project_state)?;
            let periods: Vec<&Period> = past.iter().flat_map(|run| &run.periods).collect();
            files.retain(|file| {
                let latest = file.modified.checked_add(CLOCK_TICK).unwrap_or(file.modified);
                !periods.iter().any(|it| *it.start() <= latest && file.modified <= *it.end())
            });
        }
        Ok(files)
    }

    /// Returns the old caches that runs get with their code.
    fn old_caches_in_project(&self, submission: &Submission) -> Vec<OwnFile> {
        let (store, reused) = (&self.project_state.store, self.text.reused());
        let all = self.code.programs.keys().chain(self.code.documents.keys()).map(Path::new);
        // A source file may have any name, such as `cache.cpp`.
        let may_be_cache = |path: &&Path| {
            reused.has(path, path)
                || (is_named_cache(path) && self.code.read(store, path).is_none())
        };
        let in_code = all.filter(may_be_cache).filter_map(|path| OwnFile::at(store.root(), path));
        let mut files = Vec::from_iter(in_code);
        // A run in place also finds what git ignores.
        if submission.code.snapshot.is_none() {
            let entries = store.root().read_dir().into_iter().flatten().flatten();
            let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
            paths.retain(|it| ![store.state(), store.runs()].contains(it) && !is_environment(it));
            files.extend(own_files::nearest(paths, |inside, path| reused.has(inside, path)));
        }
        files.retain(|file| self.is_old_cache(file));
        files
    }

    /// Whether a file is from before the change, and may be a cache. A read-only one is none.
    fn is_old_cache(&self, file: &OwnFile) -> bool {
        file.modified < self.changed_at
            && !file.is_read_only
            && may_reuse(&self.text, &file.relative.0, &file.path())
    }

    /// Many files of one type that only a pattern has matched are samples, and stop nothing.
    fn refuse_if_any(&self, caches: Vec<OwnFile>, machine: &str) -> Result<()> {
        let caches = BTreeMap::from_iter(caches.into_iter().map(|it| (it.path(), it.relative.0)));
        let mut of_type: HashMap<_, usize> = HashMap::new();
        caches.keys().for_each(|path| *of_type.entry(path.extension()).or_default() += 1);
        let is_sure = |(path, inside): &(&PathBuf, &PathBuf)| {
            is_likely_cache(&self.text, inside, path)
                || of_type.get(&path.extension()).is_some_and(|count| *count < MANY_SAMPLES)
        };
        let sure = Vec::from_iter(caches.iter().filter(is_sure));
        let Some((first, inside)) = sure.first() else { return Ok(()) };
        let sign = self.text.reused().statement_on(inside, first).map(quoted_sign);
        let paths = Vec::from_iter(sure.iter().map(|(path, _)| (*path).clone()));
        let (paths, job) = (named_files(&paths, machine), &self.submitted.job.name);
        let (changed, sign) = (printable(&self.changed), sign.unwrap_or_default());
        refuse(
            format!(
                "{paths} came before a change to {changed}, and may serve {job} as a cache{sign}"
            ),
            "move each cache out of the project and its data, or add --keep-data if the change does \
             not affect it; use `chmod a-w` on a file that is an input, and labq no longer asks",
        )
    }
}

fn quoted_sign(statement: &str) -> String {
    let words = Vec::from_iter(statement.split_whitespace()).join(" ");
    let start = String::from_iter(words.chars().take(LONGEST_QUOTE));
    format!(", going by `{}`", printable(&start))
}
