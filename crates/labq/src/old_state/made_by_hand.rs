//! Finds the caches that no run has made, and that a job would go on using after a change.
//!
//! People try their program by hand before they submit it. Such a file is theirs, so labq only asks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use labq_core::authorship::Period;
use labq_core::data::Locations;
use labq_core::data_fingerprint::{DataKind, DataSource};
use labq_core::host::Host;
use labq_core::provenance::{ExternalKind, JobText, Write, entry_text};
use labq_core::run::EventKind;
use labq_core::submission::{Submission, SubmittedJob};
use labq_core::text::printable;
use labq_store::environments::is_environment;
use labq_store::fingerprints::code::CodeFiles;
use labq_store::fingerprints::data::DataListing;
use labq_store::fingerprints::outputs::MANY_SAMPLES;
use labq_store::own_files::{self, OwnFile};
use labq_store::project_state::ProjectState;
use labq_store::{files, journal};

use super::clearing::{Clearing, named_files};
use super::history::{self, config_name};
use super::kinds::{has_harmless_name, is_named_cache};
use super::places::writable_sets;
use super::replacing::Starting;
use super::reusable::{is_in_reused_folder, is_likely_cache, may_reuse};
use crate::failure::{Result, refuse};
use crate::provenance::{CurrentInputs, Staleness, Subject};
use crate::submit::HERE;
use crate::ui;
use crate::workspace::Workspace;

/// How long before its run's recorded start a file may seem to have been written.
const CLOCK_TICK: SignedDuration = SignedDuration::from_millis(10);

/// How far apart the times of files may be that were copied or checked out together.
const COPYING_TIME: SignedDuration = SignedDuration::from_secs(1);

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
        let job = if project_state.submissions.is_empty() {
            ChangedJob::at_first_submission(project_state, submission, submitted)
        } else {
            ChangedJob::since_last_submission(project_state, current, submission, submitted)
        };
        let Some(job) = job else { continue };
        let outside = job.outside_paths()?;
        let files_on = |host: Option<&Host>, data: &Locations| -> Result<Vec<OwnFile>> {
            let sets = writable_sets(&submitted.job, &submission.datasets);
            let paths = outside.iter().chain(sets.filter_map(|set| data.get(set)));
            Ok(workspace.ssh.own_files(host, paths.cloned().collect())?)
        };
        let refuse_if_any = |mut caches: Vec<OwnFile>, machine: &str| {
            caches.retain(|file| !going.contains(&(machine, file.path())));
            job.refuse_if_any(caches, machine)
        };
        let mut here = job.files_in_data();
        if submission.remote.is_none() {
            here.extend(files_on(None, &submission.data)?);
        }
        refuse_if_any(job.old_caches_of_no_run(here)?, HERE)?;
        refuse_if_any(job.old_caches_in_project(submission), HERE)?;
        for host_setup in submission.remote.iter().flat_map(|remote| &remote.host_setups) {
            let there = files_on(Some(&host_setup.host), &host_setup.data)?;
            refuse_if_any(job.old_caches_of_no_run(there)?, host_setup.name())?;
        }
    }
    Ok(())
}

/// A job that differs from its last submission. A new job is compared with the last of any name.
struct ChangedJob<'a> {
    project_state: &'a ProjectState,
    submitted: &'a SubmittedJob,
    /// The number of that submission, unless this is the project's first.
    previous: Option<u32>,
    code: CodeFiles,
    text: JobText,
    /// The files of these times are from before the change.
    before_change: Range<Timestamp>,
    /// The name of the file that was changed last, or else of the job.
    changed: String,
}

impl<'a> ChangedJob<'a> {
    /// Takes the last edit of a script for the change. What is older than the project's folder was
    /// brought along as an input.
    fn at_first_submission(
        project_state: &'a ProjectState,
        submission: &Submission,
        submitted: &'a SubmittedJob,
    ) -> Option<Self> {
        let (store, job) = (&project_state.store, &submitted.job);
        let code = history::code_of(store, submission, job)?;
        let text = code.text_of(store, entry_text(job));
        let scripts = text.scripts().filter_map(|it| OwnFile::at(store.root(), it));
        let latest = scripts.max_by_key(|file| file.modified)?;
        let begun = store.root().metadata().and_then(|folder| folder.created()).ok();
        let begun = begun.and_then(|time| time.try_into().ok()).unwrap_or(Timestamp::MIN);
        let before_change = begun..latest.modified.checked_sub(COPYING_TIME).ok()?;
        let changed = ui::path(&latest.path());
        let job =
            Self { project_state, submitted, previous: None, code, text, before_change, changed };
        Some(job).filter(|job| !job.before_change.is_empty())
    }

    fn since_last_submission(
        project_state: &'a ProjectState,
        current: &CurrentInputs<'_>,
        submission: &Submission,
        submitted: &'a SubmittedJob,
    ) -> Option<Self> {
        let (store, job) = (&project_state.store, &submitted.job);
        let is_same = |other: &SubmittedJob| config_name(&other.job) == config_name(job);
        let earlier = project_state.submissions.iter();
        let (&previous, old_submission, old) = earlier
            .flat_map(|(number, it)| it.jobs.iter().map(move |job| (number, it, job)))
            .max_by_key(|(number, _, job)| (is_same(job), **number))?;
        let code = history::code_of(store, submission, job)?;
        let text = code.text_of(store, entry_text(job));

        let old_code = history::code_of(store, old_submission, &old.job).unwrap_or_default();
        let is_edited = |script: &&Path| {
            let script = &*script.to_string_lossy();
            let old_hash = old_code.programs.get(script);
            code.programs.get(script) != old_hash && (old_hash.is_some() || is_same(old))
        };
        let edited = text.scripts().filter(is_edited);
        let mut changes = Vec::from_iter(edited.filter_map(|it| OwnFile::at(store.root(), it)));
        let is_stale = || {
            let runs = project_state.inventory.runs_of(&job.name);
            runs.max_by_key(|found| found.run.ledger_ref()).is_some_and(|latest| {
                let staleness = Staleness::against_config(current, project_state, &job.name);
                staleness.reason(Subject::from(&latest)).is_some()
            })
        };
        let has_other_command = is_same(old) && job.command_id() != old.job.command_id();
        if changes.is_empty() && !has_other_command && !is_stale() {
            return None;
        }
        let (before_change, changed) = (Timestamp::MIN..old_submission.at, job.name.clone());
        let previous = Some(previous);
        let mut job =
            Self { project_state, submitted, previous, code, text, before_change, changed };
        changes.extend(job.data_changed_since(old));
        let latest = changes.into_iter().max_by_key(|file| file.modified);
        if let Some(file) = latest.filter(|file| file.modified > old_submission.at) {
            (job.before_change.end, job.changed) = (file.modified, ui::path(&file.path()));
        }
        Some(job)
    }

    /// Returns the inputs in the job's data that are new or have been written to.
    fn data_changed_since(&self, old: &SubmittedJob) -> Vec<OwnFile> {
        let load = |it| DataListing::load(&self.project_state.store, it);
        let mut found = Vec::new();
        for (name, now) in &self.submitted.fingerprints.data {
            let old = old.fingerprints.data.get(name).filter(|old| old.listing != now.listing);
            let Some((old, now)) = old.and_then(|old| load(old).zip(load(now))) else { continue };
            for file in old.differences(&now).filter_map(|difference| difference.now) {
                let path = now.path_of(file);
                if !may_reuse(&self.text, &file.path, &path)
                    && !has_harmless_name(&file.path, &path)
                {
                    found.extend(OwnFile::at(&now.source.path, &file.path));
                }
            }
        }
        found
    }

    /// Returns the paths outside the project that the runs of the last submission had.
    fn outside_paths(&self) -> Result<BTreeSet<PathBuf>> {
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
        let is_made = |path: &Path| {
            reused.files.spells_out(path) || is_in_reused_folder(&self.text, path, path)
        };
        let all = self.code.programs.keys().chain(self.code.documents.keys()).map(Path::new);
        // A source file may have any name, such as `cache.cpp`.
        let may_be_cache = |path: &&Path| {
            is_made(path) || (is_named_cache(path) && self.code.read(store, path).is_none())
        };
        let in_code = all.filter(may_be_cache).filter_map(|path| OwnFile::at(store.root(), path));
        let mut files = Vec::from_iter(in_code);
        // A run in place also finds what git ignores.
        if submission.code.snapshot.is_none() {
            let entries = store.root().read_dir().into_iter().flatten().flatten();
            let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
            paths.retain(|it| ![store.state(), store.runs()].contains(it) && !is_environment(it));
            let near = own_files::nearest(&paths).into_iter();
            files.extend(
                near.filter(|file| file.path().strip_prefix(store.root()).is_ok_and(is_made)),
            );
        }
        files.retain(|file| self.is_old_cache(file));
        files
    }

    /// Whether a file is from before the change, and may be a cache. A read-only one is none.
    fn is_old_cache(&self, file: &OwnFile) -> bool {
        self.before_change.contains(&file.modified)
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
        let paths = Vec::from_iter(caches.iter().filter(is_sure).map(|(path, _)| path.clone()));
        if paths.is_empty() {
            return Ok(());
        }
        let (paths, job) = (named_files(&paths, machine), &self.submitted.job.name);
        let changed = printable(&self.changed);
        refuse(
            format!("{paths} came before a change to {changed}, and may serve {job} as a cache"),
            "move each cache out of the project and its data, or add --keep-data if the change does \
             not affect it; use `chmod a-w` on a file that is an input, and labq no longer asks",
        )
    }
}
