//! Removing runs, and bringing them back.
//!
//! Each removal is a ledger entry with a folder of the same number in `.labq/trash/`. The entry
//! is committed before anything moves, so a crash in between leaves the run where it was.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use fs_err as fs;
use jiff::Timestamp;
use labq_core::Refusal;
use labq_core::inventory::Located;
use labq_core::run::{RunId, State};
use labq_core::submission::{Entry, Removed};

use crate::ledger::Draft;
use crate::survey::Survey;
use crate::tree::CONFIG_FILE;
use crate::{Result, Tree, attempt, files};

/// A run in the trash.
#[derive(Debug, Clone, Copy)]
pub struct Trashed<'a> {
    pub entry: u32,
    pub at: Timestamp,
    pub run: &'a Removed,
}

impl Trashed<'_> {
    /// Where its result lies now.
    pub fn folder(&self, tree: &Tree) -> PathBuf {
        config_bin(tree, self.entry, self.run).join(&self.run.name)
    }
}

/// A new folder for files that `labq data pull` replaces.
pub fn for_data(tree: &Tree, name: &str) -> PathBuf {
    tree.trash().join("data").join(format!("{name}-{}", Timestamp::now().as_millisecond()))
}

fn bin(tree: &Tree, entry: u32) -> PathBuf {
    tree.trash().join(entry.to_string())
}

fn config_bin(tree: &Tree, entry: u32, run: &Removed) -> PathBuf {
    bin(tree, entry).join("runs").join(&run.id.job).join(&run.folder)
}

fn config_home(tree: &Tree, run: &Removed) -> PathBuf {
    tree.job_folder(&run.id.job).join(&run.folder)
}

/// Moves runs that are not live to the trash. False if the ledger has changed since the survey.
pub fn remove(survey: &Survey, runs: &[Located<'_>]) -> Result<bool> {
    let (tree, entry) = (&survey.tree, survey.next_entry);
    check_unread(survey, runs)?;
    if let Some(away) = runs.iter().find(|found| found.run.is_away) {
        let message =
            format!("the result of {} has not come home, so it cannot go to the trash", away.id());
        return Err(Refusal::new(message, "bring it with `labq fetch` first").into());
    }
    let describe = |located: &Located<'_>| Removed {
        id: located.id(),
        folder: located.config.folder.clone(),
        name: located.run.name.clone(),
        params: located.config.params.clone(),
        done: located.run.state() == State::Done,
        tickets: located.run.tickets.clone(),
    };
    let removed: Vec<Removed> = runs.iter().map(describe).collect();
    let removal = Entry::Remove { at: Timestamp::now(), runs: removed.clone() };
    if !Draft::new(tree, &removal)?.commit(entry)? {
        return Ok(false);
    }

    fs::create_dir_all(bin(tree, entry))?;
    move_attempts(&tree.attempts(), &bin(tree, entry).join("attempts"), &removed)?;
    let going: HashSet<&RunId> = removed.iter().map(|run| &run.id).collect();
    let mut seen = BTreeSet::new();
    for (run, located) in removed.iter().zip(runs).filter(|(run, _)| run.done) {
        let (home, bin) = (config_home(tree, run), config_bin(tree, entry, run));
        if seen.insert(home.clone()) {
            fs::create_dir_all(files::parent(&bin))?;
            let goes = |&rep| going.contains(&RunId { rep, ..run.id.clone() });
            // Ludwig's readers trip over a configuration without a run.
            if located.config.runs.keys().all(goes) {
                files::move_whole(&home, &bin, files::parent(&bin))?;
            } else {
                copy_config(&home, &bin)?;
            }
        }
        if files::exists(&home.join(&run.name)) {
            files::move_whole(&home.join(&run.name), &bin.join(&run.name), &bin)?;
        }
    }
    Ok(true)
}

/// Unfinished runs find what they come after by its place in the tree.
fn check_unread(survey: &Survey, runs: &[Located<'_>]) -> Result<(), Refusal> {
    let results = runs.iter().filter(|found| found.run.state() == State::Done);
    let jobs: HashSet<&str> = results.map(|found| found.job).collect();
    for live in survey.inventory.runs().filter(|found| found.run.state().is_live()) {
        let job = || survey.submission_of(live.run)?.job_of(live.run.ticket()?.index);
        if let Some(read) =
            job().and_then(|job| job.after.iter().find(|j| jobs.contains(j.as_str())))
        {
            return Err(Refusal::new(
                format!("{} is unfinished, and comes after the results of {read}", live.id()),
                format!("wait for it, or stop it with `labq cancel {}`", live.job),
            ));
        }
    }
    Ok(())
}

/// What the trash holds, oldest first.
pub fn contents(survey: &Survey) -> Vec<Trashed<'_>> {
    let mut listed = HashSet::new();
    let mut contents = Vec::new();
    // Newest first, since a failed run that was removed twice is in its latest removal alone.
    for (&entry, (at, runs)) in survey.removals.iter().rev() {
        let has_bin = files::exists(&bin(&survey.tree, entry));
        for run in runs.iter().rev().filter(|_| has_bin) {
            let trashed = Trashed { entry, at: *at, run };
            let is_there = match run.tickets.last() {
                Some(ticket) if !run.done => {
                    survey.removed.contains_key(ticket) && listed.insert(ticket)
                }
                _ => files::exists(&trashed.folder(&survey.tree)),
            };
            contents.extend(is_there.then_some(trashed));
        }
    }
    contents.reverse();
    contents
}

/// Brings runs back to places that are free. False if the ledger has changed since the survey.
pub fn restore(survey: &Survey, runs: &[Trashed<'_>]) -> Result<bool> {
    let tree = &survey.tree;
    let tickets = runs.iter().filter_map(|trashed| trashed.run.tickets.last().copied()).collect();
    if !Draft::new(tree, &Entry::Restore { tickets })?.commit(survey.next_entry)? {
        return Ok(false);
    }
    for entry in runs.iter().map(|trashed| trashed.entry).collect::<BTreeSet<_>>() {
        let own = runs.iter().filter(|trashed| trashed.entry == entry).map(|trashed| trashed.run);
        move_attempts(&bin(tree, entry).join("attempts"), &tree.attempts(), own)?;
    }
    let mut configs = BTreeSet::new();
    for trashed in runs.iter().filter(|trashed| trashed.run.done) {
        let (home, bin) =
            (config_home(tree, trashed.run), config_bin(tree, trashed.entry, trashed.run));
        copy_config(&bin, &home)?;
        let place = home.join(&trashed.run.name);
        files::move_whole(&trashed.folder(tree), &place, files::parent(&home))?;
        configs.insert((bin, home));
    }
    // What the user kept in a configuration's folder went with it.
    for (bin, home) in configs {
        for entry in files::entries(&bin)? {
            let name = entry.file_name();
            let is_run = entry.path().is_dir()
                && name.to_str().and_then(labq_core::run::run_index).is_some();
            if !is_run && !files::exists(&home.join(&name)) {
                files::move_beside(&entry.path(), &home.join(name))?;
            }
        }
    }
    Ok(true)
}

pub fn size(tree: &Tree) -> u64 {
    files::size(&tree.trash())
}

/// Deletes all that is in the trash, for good.
pub fn empty(tree: &Tree) -> Result<()> {
    Ok(files::remove_by_force(&tree.trash())?)
}

/// Gives a folder the YAML of another, unless it has one.
fn copy_config(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    let (source, copy) = (from.join(CONFIG_FILE), to.join(CONFIG_FILE));
    if files::exists(&source) && !files::exists(&copy) {
        files::replace(&copy, &fs::read(source)?)?;
    }
    Ok(())
}

fn move_attempts<'a>(
    from: &Path,
    to: &Path,
    runs: impl IntoIterator<Item = &'a Removed>,
) -> Result<()> {
    let tickets = |run: &'a Removed| run.tickets.iter().map(|ticket| (&run.id, ticket.submission));
    let wanted: HashSet<(&RunId, u32)> = runs.into_iter().flat_map(tickets).collect();
    for (name, path) in attempt::list(from)? {
        if wanted.contains(&(&name.id, name.submission)) {
            files::move_beside(&path, &to.join(path.file_name().unwrap_or_default()))?;
        }
    }
    Ok(())
}
