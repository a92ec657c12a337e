//! Finds the caches that no run has made, and that a job would go on using after a change.
//!
//! People try their program by hand before they submit it. Such a file is theirs, so labq only asks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use labq_core::authorship::Period;
use labq_core::data::Locations;
use labq_core::data_fingerprint::{DataKind, DataSource};
use labq_core::host::Host;
use labq_core::provenance::{ExternalKind, JobText, Write, entry_text};
use labq_core::run::EventKind;
use labq_core::submission::{Submission, SubmittedJob};
use labq_store::environments::is_environment;
use labq_store::fingerprints::code::CodeFiles;
use labq_store::fingerprints::data::DataListing;
use labq_store::fingerprints::outputs::MANY_SAMPLES;
use labq_store::own_files::{self, OwnFile};
use labq_store::project_state::ProjectState;
use labq_store::{files, journal};

use super::clearing::{ADVICE_ON_DOUBT, named_files};
use super::history::{self, config_name};
use super::kinds::{has_harmless_name, is_named_cache};
use super::places::writable_sets;
use super::replacing::Starting;
use crate::failure::{Result, refuse};
use crate::provenance::{CurrentInputs, Staleness, Subject};
use crate::submit::HERE;
use crate::workspace::Workspace;

/// How long before its run's recorded start a file may seem to have been written.
const CLOCK_TICK: SignedDuration = SignedDuration::from_millis(10);

/// Refuses to start a job that has changed, while it has a cache from before the change.
pub fn refuse_old_caches(
    workspace: &Workspace,
    project_state: &ProjectState,
    current: &CurrentInputs<'_>,
    starting: &Starting<'_>,
    submission: &Submission,
) -> Result<()> {
    let starts = |it: &&SubmittedJob| {
        it.job.scale_trial.is_none() && starting.runs.iter().any(|(job, _)| job.name == it.job.name)
    };
    for submitted in submission.jobs.iter().filter(starts) {
        let Some(job) = ChangedJob::find(project_state, current, submission, submitted) else {
            continue;
        };
        let outside = job.outside_paths()?;
        let files_on = |host: Option<&Host>, data: &Locations| -> Result<Vec<OwnFile>> {
            let sets = writable_sets(&submitted.job, &submission.datasets);
            let paths = outside.iter().chain(sets.filter_map(|set| data.get(set)));
            Ok(workspace.ssh.own_files(host, paths.cloned().collect())?)
        };
        let mut here = job.files_in_data();
        if submission.remote.is_none() {
            here.extend(files_on(None, &submission.data)?);
        }
        job.refuse_if_any(job.old_caches_of_no_run(here)?, HERE)?;
        job.refuse_if_any(job.old_caches_in_project(submission), HERE)?;
        for host_setup in submission.remote.iter().flat_map(|remote| &remote.host_setups) {
            let there = files_on(Some(&host_setup.host), &host_setup.data)?;
            job.refuse_if_any(job.old_caches_of_no_run(there)?, host_setup.name())?;
        }
    }
    Ok(())
}

/// A job that differs from its last submission.
struct ChangedJob<'a> {
    project_state: &'a ProjectState,
    submitted: &'a SubmittedJob,
    /// The number of that submission.
    previous: u32,
    code: CodeFiles,
    text: JobText,
    /// The change came at this time or later.
    changed_at: Timestamp,
}

impl<'a> ChangedJob<'a> {
    fn find(
        project_state: &'a ProjectState,
        current: &CurrentInputs<'_>,
        submission: &Submission,
        submitted: &'a SubmittedJob,
    ) -> Option<Self> {
        let (store, job) = (&project_state.store, &submitted.job);
        let mut earlier = project_state.submissions.iter().rev();
        let (&previous, then, job_then) = earlier.find_map(|(number, then)| {
            let same = then.jobs.iter().find(|it| config_name(&it.job) == config_name(job))?;
            Some((number, then, &same.job))
        })?;
        let code = history::code_of(store, submission, job)?;
        let text = code.text_of(store, entry_text(job));

        let code_then = history::code_of(store, then, job_then).unwrap_or_default();
        let is_edited = |script: &&Path| {
            let script = &*script.to_string_lossy();
            code.programs.get(script) != code_then.programs.get(script)
        };
        let edits = text.scripts().filter(is_edited).filter_map(|it| OwnFile::at(store.root(), it));
        let edited_at = edits.map(|script| script.modified).max();
        let is_stale = || {
            let runs = project_state.inventory.runs_of(&job.name);
            runs.max_by_key(|found| found.run.ledger_ref()).is_some_and(|latest| {
                let staleness = Staleness::against_config(current, project_state, &job.name);
                staleness.reason(Subject::from(&latest)).is_some()
            })
        };
        let changed_at = edited_at.unwrap_or(then.at).max(then.at);
        (edited_at.is_some() || job.command_id() != job_then.command_id() || is_stale())
            .then_some(Self { project_state, submitted, previous, code, text, changed_at })
    }

    /// Returns the paths outside the project that the runs of the last submission had.
    fn outside_paths(&self) -> Result<BTreeSet<PathBuf>> {
        let mut paths = BTreeSet::new();
        for event in journal::Reader::new(&self.project_state.store, self.previous).read_new()? {
            let EventKind::Ended { exit, .. } = event.kind else { continue };
            let inputs = exit.external.into_values().filter(|input| {
                matches!(input.kind, ExternalKind::Path | ExternalKind::Dataset)
                    && input.write != Some(Write::Possible)
            });
            paths.extend(inputs.map(|input| input.path));
        }
        Ok(paths)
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
                let relative = path.strip_prefix(root).ok().filter(|it| self.may_reuse(it, &path));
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
            reused.spells_out(path)
                || (is_named_cache(path) && self.code.read(store, path).is_none())
        };
        let in_code = all.filter(may_be_cache).filter_map(|path| OwnFile::at(store.root(), path));
        let mut files = Vec::from_iter(in_code);
        // A run in place also finds what git ignores.
        if submission.code.snapshot.is_none() {
            let entries = store.root().read_dir().into_iter().flatten().flatten();
            let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
            paths.retain(|it| ![store.state(), store.runs()].contains(it) && !is_environment(it));
            let near = own_files::nearest(&paths).into_iter();
            files.extend(near.filter(|file| reused.spells_out(&file.path())));
        }
        files.retain(|file| self.is_old_cache(file));
        files
    }

    /// Whether a file is from before the change, and may be a cache. One that the user has touched
    /// since a submission had it is none.
    fn is_old_cache(&self, file: &OwnFile) -> bool {
        let until_touched = file.created.unwrap_or(file.modified)..file.modified;
        let mut submissions = self.project_state.submissions.values();
        file.modified < self.changed_at
            && self.may_reuse(&file.relative.0, &file.path())
            && !submissions.any(|submission| until_touched.contains(&submission.at))
    }

    /// Whether the job may take a file for its cache. `inside` is its path from the folder that was
    /// searched.
    fn may_reuse(&self, inside: &Path, path: &Path) -> bool {
        let (mentioned, reused) = (self.text.mentioned(), self.text.reused());
        let may_be_cache = reused.has_name_of(path)
            || is_named_cache(inside)
            || (reused.spells_out(path) && !mentioned.finds(path) && !mentioned.has_name_of(path));
        let has_other_use = || {
            let uses = self.text.uses_of(path);
            uses.appends
                || (!reused.spells_out(path) && (uses.only_reads() || uses.only_overwrites()))
        };
        may_be_cache
            && !has_harmless_name(inside, path)
            && !(mentioned.has_name_of(path) && has_other_use())
    }

    /// Many files of one type that only a pattern has matched are samples, and stop nothing.
    fn refuse_if_any(&self, caches: Vec<OwnFile>, machine: &str) -> Result<()> {
        let caches = BTreeMap::from_iter(caches.into_iter().map(|it| (it.path(), it.relative.0)));
        let mut of_type: HashMap<_, usize> = HashMap::new();
        caches.keys().for_each(|path| *of_type.entry(path.extension()).or_default() += 1);
        let is_sure = |(path, inside): &(&PathBuf, &PathBuf)| {
            is_named_cache(inside)
                || self.text.reused().has_name_of(path)
                || of_type.get(&path.extension()).is_some_and(|count| *count < MANY_SAMPLES)
        };
        let paths = Vec::from_iter(caches.iter().filter(is_sure).map(|(path, _)| path.clone()));
        if paths.is_empty() {
            return Ok(());
        }
        let (paths, job) = (named_files(&paths, machine), &self.submitted.job.name);
        refuse(
            format!("{paths} came before a change to {job}, which may use it as a cache"),
            format!("{ADVICE_ON_DOUBT}; or add --keep-data if all of it still holds"),
        )
    }
}
