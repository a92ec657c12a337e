//! Finds the caches and checkpoints that no run has made, and that a job would go on from.
//!
//! People try their program by hand before they submit it. Such a file is theirs, so labq only asks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use jiff::SignedDuration;
use labq_core::authorship::Period;
use labq_core::data::Locations;
use labq_core::data_fingerprint::{DataKind, DataSource};
use labq_core::provenance::{ExternalKind, Write, entry_text, is_named_result};
use labq_core::run::EventKind;
use labq_core::submission::Submission;
use labq_core::text::printable;
use labq_node::cache_search::CacheSearch;
use labq_store::fingerprints::data::DataListing;
use labq_store::fingerprints::outputs::MANY_SAMPLES;
use labq_store::own_files::{self, OwnFile};
use labq_store::project_state::ProjectState;
use labq_store::{files, journal};

use super::clearing::{Clearing, named_files};
use super::history;
use super::job_change::JobChange;
use super::kinds::is_named_cache;
use super::reusable::{has_value_of_a_run, is_likely_cache, may_reuse};
use crate::failure::{Result, refuse};
use crate::provenance::{CurrentInputs, JobCode};
use crate::submit::HERE;
use crate::workspace::Workspace;

/// How long before its run's recorded start a file may seem to have been written.
const CLOCK_TICK: SignedDuration = SignedDuration::from_millis(10);

/// Refuses to start a job while it has such a file that is not `going` to the trash.
pub fn refuse_old_caches(
    workspace: &Workspace,
    project_state: &ProjectState,
    current: &CurrentInputs<'_>,
    submission: &Submission,
    code: &JobCode<'_>,
    going: &Clearing,
) -> Result<()> {
    let change = JobChange::find(project_state, current, code);
    let asks_about_results = may_go_on_from_result(code) && {
        // The files of a run that is still going, or that works in place, cannot be told from the user's.
        let mut runs = project_state.inventory.runs_of(&code.submitted.job.name);
        change.previous.is_none()
            || (submission.code.snapshot.is_some() && !runs.any(|it| it.run.state().is_live()))
    };
    if !change.is_any() && !asks_about_results {
        return Ok(());
    }
    let job = Job { project_state, submission, code, change, asks_about_results };
    let going = going.files();
    let refuse_if_any = |mut caches: Vec<OwnFile>, machine: &str| {
        caches.retain(|file| !going.contains(&(machine, file.path())));
        job.refuse_if_any(caches, machine)
    };
    let search = job.search()?;
    let mut here = job.files_in_data();
    if submission.remote.is_none() {
        here.extend(from_their_sets(
            job.with_sets(&search, &submission.data).run(),
            &submission.data,
        ));
    }
    refuse_if_any(job.outdated_and_of_no_run(here)?, HERE)?;
    refuse_if_any(job.outdated_in_project(), HERE)?;
    for host_setup in submission.remote.iter().flat_map(|remote| &remote.host_setups) {
        let there = workspace
            .ssh
            .find_caches(&host_setup.host, &job.with_sets(&search, &host_setup.data))?;
        let there = from_their_sets(there, &host_setup.data);
        refuse_if_any(job.outdated_and_of_no_run(there)?, host_setup.name())?;
    }
    Ok(())
}

/// Starts the path of each file in a data set at that set, which is an input whatever its name.
fn from_their_sets(mut files: Vec<OwnFile>, data: &Locations) -> Vec<OwnFile> {
    for file in &mut files {
        let path = file.path();
        if let Some((set, inside)) =
            data.values().find_map(|set| Some((set, path.strip_prefix(set).ok()?)))
        {
            (file.root, file.relative.0) = (set.clone(), inside.to_owned());
        }
    }
    files
}

fn may_go_on_from_result(code: &JobCode<'_>) -> bool {
    code.text
        .path_uses()
        .iter()
        .any(|it| it.role.is_made() && is_named_result(it.template.as_ref()))
}

/// A job that is about to start.
struct Job<'a> {
    project_state: &'a ProjectState,
    submission: &'a Submission,
    code: &'a JobCode<'a>,
    change: JobChange,
    /// Whether a new checkpoint or result counts even if nothing has changed since.
    asks_about_results: bool,
}

impl Job<'_> {
    /// Describes the search outside the project, as far as it is the same on every machine.
    fn search(&self) -> Result<CacheSearch> {
        let JobCode { submitted, text, .. } = self.code;
        let (command, mut references) = (entry_text(&submitted.job), text.references());
        references.add_command(&command);
        // Hugging Face's `datasets` notices changes only in the script that was started.
        let may_be_misled =
            references.uses_package("datasets") && self.change.includes_import(&command);
        Ok(CacheSearch {
            paths: self.paths_of_last_runs()?.into_iter().collect(),
            references,
            reused: text.reused().clone(),
            data_set_names: if may_be_misled { text.data_set_names() } else { BTreeSet::new() },
            project: self.submission.root.clone(),
        })
    }

    /// Adds the data sets that labq has no listing of, for a machine that has them at `data`.
    fn with_sets(&self, search: &CacheSearch, data: &Locations) -> CacheSearch {
        let is_unlisted = |name: &&String| {
            let set = self.submission.datasets.get(*name);
            set.is_some_and(|set| set.writable || set.target_path.is_some())
        };
        let sets = self.code.submitted.job.data.iter().filter(is_unlisted);
        let mut search = search.clone();
        search.paths.extend(sets.filter_map(|name| data.get(name)).cloned());
        search
    }

    /// Returns the paths outside the project that the runs of the last submission had. They include
    /// those that only a run's own variables and parameters name.
    fn paths_of_last_runs(&self) -> Result<BTreeSet<PathBuf>> {
        let mut paths = BTreeSet::new();
        let Some((previous, _)) = self.change.previous else { return Ok(paths) };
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
        let data = self.code.submitted.fingerprints.data.values();
        for listing in data.filter_map(|it| DataListing::load(&self.project_state.store, it)) {
            let DataSource { path: source, kind, .. } = &listing.source;
            // A linked folder may be called a cache. A data set is meant as an input, whatever its name.
            let root = if *kind == DataKind::Link { files::parent(source) } else { source };
            for path in listing.files.iter().map(|file| listing.path_of(file)) {
                let relative =
                    path.strip_prefix(root).ok().filter(|it| may_reuse(&self.code.text, it, &path));
                found.extend(relative.and_then(|relative| OwnFile::at(root, relative)));
            }
        }
        found
    }

    /// Leaves out the files that were written while a run was going, which are judged with that run.
    fn outdated_and_of_no_run(&self, mut files: Vec<OwnFile>) -> Result<Vec<OwnFile>> {
        files.retain(|file| self.is_outdated(file));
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

    /// Returns the outdated files that runs get with their code.
    fn outdated_in_project(&self) -> Vec<OwnFile> {
        let (store, reused) = (&self.project_state.store, self.code.text.reused());
        // A source file may have any name, such as `cache.cpp`.
        let may_be_cache = |path: &&Path| {
            reused.may_make(path, path)
                || (is_named_cache(path) && self.code.files.read(store, path).is_none())
        };
        let in_code = self.code.files.paths().filter(may_be_cache);
        let mut files = Vec::from_iter(in_code.filter_map(|path| OwnFile::at(store.root(), path)));
        // A run in place also finds what git ignores.
        if self.submission.code.snapshot.is_none() {
            let entries = store.root().read_dir().into_iter().flatten().flatten();
            let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
            paths.retain(|it| ![store.state(), store.runs()].contains(it));
            files.extend(own_files::nearest(paths, |inside, path| reused.may_make(inside, path)));
        }
        files.retain(|file| self.is_outdated(file));
        files
    }

    /// Whether the job may go on from a file that does not fit it. A read-only file is an input.
    fn is_outdated(&self, file: &OwnFile) -> bool {
        let (text, inside, path) = (&self.code.text, &file.relative.0, file.path());
        if file.is_read_only || !may_reuse(text, inside, &path) {
            return false;
        }
        let is_from_before = self.change.since(file).is_some();
        if !is_named_result(inside) || !text.reused().makes(inside, &path) {
            return is_from_before;
        }
        let keys = text.use_that_makes(inside, &path).map(|it| &it.keys);
        match keys.and_then(|keys| has_value_of_a_run(&path, keys, self.code.runs)) {
            Some(has_value) => has_value && (is_from_before || self.asks_about_results),
            None => {
                is_from_before || (self.asks_about_results && self.change.is_new(file.modified))
            }
        }
    }

    /// Many files of one type that only a pattern has matched are samples, and stop nothing.
    fn refuse_if_any(&self, caches: Vec<OwnFile>, machine: &str) -> Result<()> {
        let mut caches = BTreeMap::from_iter(caches.into_iter().map(|it| (it.path(), it)));
        let mut of_type: HashMap<_, usize> = HashMap::new();
        for path in caches.keys() {
            *of_type.entry(path.extension().map(ToOwned::to_owned)).or_default() += 1;
        }
        caches.retain(|path, file| {
            is_likely_cache(&self.code.text, &file.relative.0, path)
                || of_type[&path.extension().map(ToOwned::to_owned)] < MANY_SAMPLES
        });
        let Some((path, first)) = caches.first_key_value() else { return Ok(()) };
        let statement =
            self.code.text.use_that_makes(&first.relative.0, path).map(|it| &it.statement);
        let sign = statement.map(|it| format!(", going by `{it}`")).unwrap_or_default();
        let paths = named_files(&Vec::from_iter(caches.keys().cloned()), machine);
        let job = &self.code.submitted.job.name;
        let (message, when_to_keep) = match self.change.since(first) {
            Some(changed) => (
                format!(
                    "{paths} came before a change to {changed}, and may serve {job} as a cache"
                ),
                "if the change does not affect it",
            ),
            None => (
                format!("{paths} came from no run, and the runs of {job} may go on from there"),
                "if that does no harm",
            ),
        };
        refuse(
            printable(&(message + &sign)),
            format!(
                "move each such file out of the project and its data, or add --keep-data {when_to_keep}; \
                 use `chmod a-w` on a file that is an input, and labq no longer asks"
            ),
        )
    }
}
