//! Removing runs, and bringing them back.
//!
//! Each removal is a ledger entry with a folder of the same number in `.labq/trash/`. The entry
//! is committed before anything moves, so a crash in between leaves the run where it was.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use fs_err as fs;
use jiff::Timestamp;
use labq_core::UserError;
use labq_core::inventory::RunRef;
use labq_core::run::{RunId, State};
use labq_core::submission::{Entry, Removed};

use crate::ledger::Draft;
use crate::ports::Commit;
use crate::project_state::ProjectState;
use crate::store::CONFIG_FILE;
use crate::{Result, Store, attempt, dataset, files};

/// A run in the trash.
#[derive(Debug, Clone, Copy)]
pub struct Trashed<'a> {
    pub entry: u32,
    pub at: Timestamp,
    pub run: &'a Removed,
}

impl Trashed<'_> {
    /// Returns where the run's result lies in the trash.
    pub fn folder(&self, store: &Store) -> PathBuf {
        config_bin(store, self.entry, self.run).join(&self.run.name)
    }
}

/// Returns a new folder for the user's data files that a run or `labq data pull` has replaced.
pub fn for_data(store: &Store, name: &str) -> PathBuf {
    store.trash().join("data").join(format!("{name}-{}", Timestamp::now().as_millisecond()))
}

/// Returns the folders of [`for_data`] that are in the trash, each with the paths of its files.
pub fn data_bins(store: &Store) -> Result<Vec<(PathBuf, Vec<PathBuf>)>> {
    let mut bins = Vec::new();
    for bin in files::entries(&store.trash().join("data"))?.iter().map(|it| it.path()) {
        let contents = dataset::list(&bin)?.into_iter().filter(|(_, node)| node.stamp().is_some());
        bins.push((bin, contents.map(|(path, _)| path.0).collect()));
    }
    bins.sort();
    Ok(bins)
}

fn bin(store: &Store, entry: u32) -> PathBuf {
    store.trash().join(entry.to_string())
}

fn config_bin(store: &Store, entry: u32, run: &Removed) -> PathBuf {
    bin(store, entry).join("runs").join(&run.id.job).join(&run.folder)
}

fn config_folder(store: &Store, run: &Removed) -> PathBuf {
    store.job_folder(&run.id.job).join(&run.folder)
}

/// Moves runs that are not live to the trash. Returns `Lost` if the ledger has changed meanwhile.
pub fn remove(project_state: &ProjectState, runs: &[RunRef<'_>]) -> Result<Commit> {
    let (store, entry) = (&project_state.store, project_state.next_entry);
    check_no_dependents(project_state, runs)?;
    if let Some(on_host) = runs.iter().find(|found| found.run.awaits_download) {
        let message = format!(
            "the result of {} has not been downloaded, so it cannot go to the trash",
            on_host.id()
        );
        return Err(UserError::new(message, "download it with `labq fetch` first").into());
    }
    let describe = |found: &RunRef<'_>| Removed {
        id: found.id(),
        folder: found.config.folder.clone(),
        name: found.run.name.clone(),
        params: found.config.params.clone(),
        done: found.run.state() == State::Done,
        ledger_refs: found.run.ledger_refs.clone(),
    };
    let removed: Vec<Removed> = runs.iter().map(describe).collect();
    let removal = Entry::Remove { at: Timestamp::now(), runs: removed.clone() };
    if Draft::new(store, &removal)?.commit(entry)? == Commit::Lost {
        return Ok(Commit::Lost);
    }

    fs::create_dir_all(bin(store, entry))?;
    move_attempts(&store.attempts(), &bin(store, entry).join("attempts"), &removed)?;
    let removed_ids: HashSet<&RunId> = removed.iter().map(|run| &run.id).collect();
    let mut seen = BTreeSet::new();
    for (run, found) in removed.iter().zip(runs).filter(|(run, _)| run.done) {
        let (folder, bin) = (config_folder(store, run), config_bin(store, entry, run));
        if seen.insert(folder.clone()) {
            fs::create_dir_all(files::parent(&bin))?;
            let is_removed = |&rep| removed_ids.contains(&RunId { rep, ..run.id.clone() });
            // Ludwig's readers trip over a configuration without a run.
            if found.config.runs.keys().all(is_removed) {
                files::move_whole(&folder, &bin, files::parent(&bin))?;
            } else {
                copy_config(&folder, &bin)?;
            }
        }
        if files::exists(&folder.join(&run.name)) {
            files::move_whole(&folder.join(&run.name), &bin.join(&run.name), &bin)?;
        }
    }
    Ok(Commit::Won)
}

/// Refuses to remove results that unfinished runs come after. Those runs find them by their place
/// in the results tree.
fn check_no_dependents(project_state: &ProjectState, runs: &[RunRef<'_>]) -> Result<(), UserError> {
    let results = runs.iter().filter(|found| found.run.state() == State::Done);
    let ids: HashSet<RunId> = results.clone().map(RunRef::id).collect();
    let jobs: HashSet<&str> = results.map(|found| found.job).collect();
    for live in project_state.inventory.runs().filter(|found| found.run.state().is_live()) {
        if let Some(parent) = live.run.origin.parent.as_ref().filter(|it| ids.contains(&it.id)) {
            return Err(UserError::new(
                format!("{} is unfinished, and comes from {}", live.id(), parent.id),
                format!("wait for it, or stop it with `labq cancel {}`", live.id()),
            ));
        }
        let job = || project_state.submission_of(live.run)?.job_of(live.run.ledger_ref()?.index);
        if let Some(read) =
            job().and_then(|job| job.after.iter().find(|j| jobs.contains(j.as_str())))
        {
            return Err(UserError::new(
                format!("{} is unfinished, and comes after the results of {read}", live.id()),
                format!("wait for it, or stop it with `labq cancel {}`", live.job),
            ));
        }
    }
    Ok(())
}

/// Lists what the trash holds, oldest first.
pub fn contents(project_state: &ProjectState) -> Vec<Trashed<'_>> {
    let mut listed = HashSet::new();
    let mut contents = Vec::new();
    // The newest come first, since a failed run that was removed twice is in its latest removal
    // alone.
    for (&entry, (at, runs)) in project_state.removals.iter().rev() {
        if !files::exists(&bin(&project_state.store, entry)) {
            continue;
        }
        for run in runs.iter().rev() {
            let trashed = Trashed { entry, at: *at, run };
            let is_there = match run.ledger_refs.last() {
                Some(ledger_ref) if !run.done => {
                    project_state.removed.contains_key(ledger_ref) && listed.insert(ledger_ref)
                }
                _ => files::exists(&trashed.folder(&project_state.store)),
            };
            if is_there {
                contents.push(trashed);
            }
        }
    }
    contents.reverse();
    contents
}

/// Brings runs back to places that are free. Returns `Lost` if the ledger has changed meanwhile.
pub fn restore(project_state: &ProjectState, runs: &[Trashed<'_>]) -> Result<Commit> {
    let store = &project_state.store;
    let ledger_refs =
        runs.iter().filter_map(|trashed| trashed.run.ledger_refs.last().copied()).collect();
    if Draft::new(store, &Entry::Restore { ledger_refs })?.commit(project_state.next_entry)?
        == Commit::Lost
    {
        return Ok(Commit::Lost);
    }
    for entry in runs.iter().map(|trashed| trashed.entry).collect::<BTreeSet<_>>() {
        let own = runs.iter().filter(|trashed| trashed.entry == entry).map(|trashed| trashed.run);
        move_attempts(&bin(store, entry).join("attempts"), &store.attempts(), own)?;
    }
    let mut configs = BTreeSet::new();
    for trashed in runs.iter().filter(|trashed| trashed.run.done) {
        let folder = config_folder(store, trashed.run);
        let bin = config_bin(store, trashed.entry, trashed.run);
        copy_config(&bin, &folder)?;
        let place = folder.join(&trashed.run.name);
        files::move_whole(&trashed.folder(store), &place, files::parent(&folder))?;
        configs.insert((bin, folder));
    }
    // What the user kept in a configuration's folder went with it.
    for (bin, folder) in configs {
        for entry in files::entries(&bin)? {
            let name = entry.file_name();
            let is_run = entry.path().is_dir()
                && name.to_str().and_then(labq_core::run::run_index).is_some();
            if !is_run && !files::exists(&folder.join(&name)) {
                files::move_beside(&entry.path(), &folder.join(name))?;
            }
        }
    }
    Ok(Commit::Won)
}

pub fn size(store: &Store) -> u64 {
    files::real_fs().size(&store.trash())
}

/// Deletes all that is in the trash, for good.
pub fn empty(store: &Store) -> Result<()> {
    Ok(files::remove_by_force(&store.trash())?)
}

/// Gives a folder the YAML of another, unless it has one.
fn copy_config(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    let (source, copy) = (from.join(CONFIG_FILE), to.join(CONFIG_FILE));
    if files::exists(&source) && !files::exists(&copy) {
        files::real_fs().replace(&copy, &fs::read(source)?)?;
    }
    Ok(())
}

fn move_attempts<'a>(
    from: &Path,
    to: &Path,
    runs: impl IntoIterator<Item = &'a Removed>,
) -> Result<()> {
    let ledger_refs = |run: &'a Removed| {
        run.ledger_refs.iter().map(|ledger_ref| (&run.id, ledger_ref.submission))
    };
    let wanted: HashSet<(&RunId, u32)> = runs.into_iter().flat_map(ledger_refs).collect();
    for (name, path) in attempt::list(files::real_fs(), from)? {
        if wanted.contains(&(&name.id, name.submission)) {
            files::move_beside(&path, &to.join(path.file_name().unwrap_or_default()))?;
        }
    }
    Ok(())
}
