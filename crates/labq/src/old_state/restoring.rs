//! Brings the files of restored runs back from the trash, or deletes them with it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use labq_core::run::RunId;
use labq_core::text::{count, first_few, printable};
use labq_store::Store;
use labq_store::old_state::{Move, Note};
use labq_store::project_state::ProjectState;
use labq_store::trash::Trashed;

use super::clearing::{Candidate, Clearing, Treatment};
use super::history::{self, PastRun, key};
use super::places::StateLocations;
use super::replacing::identity;
use crate::failure::{Result, refuse};
use crate::ui;
use crate::workspace::Workspace;

fn keys(runs: &[Trashed<'_>]) -> HashSet<String> {
    runs.iter().map(|trashed| key(&trashed.run.id, &trashed.run.name)).collect()
}

fn checkpoint(old: &PastRun<'_>) -> Option<PathBuf> {
    StateLocations::of(old.submission).checkpoint(old.job, &old.run, &old.submission.code)
}

/// Refuses runs whose checkpoint has become that of another run.
pub fn check_restorable(project_state: &ProjectState, runs: &[Trashed<'_>]) -> Result<()> {
    let past = history::read(project_state)?;
    let keys = keys(runs);
    let ids: HashSet<&RunId> = runs.iter().map(|trashed| &trashed.run.id).collect();
    let restored = past.iter().filter(|old| keys.contains(&key(&old.run.id, &old.run.name)));
    let wanted: HashMap<_, _> = restored.filter_map(|old| Some((checkpoint(old)?, old))).collect();
    for other in past.iter().filter(|old| old.state.is_some() && !ids.contains(&old.run.id)) {
        if let Some(old) = checkpoint(other).and_then(|path| wanted.get(&path))
            && old.number < other.number
        {
            let (id, other) = (&old.run.id, &other.run.id);
            return refuse(
                format!("the checkpoint of {id} has become that of {other}"),
                format!("make room with `labq rm {other}`, then restore"),
            );
        }
    }
    Ok(())
}

/// Swaps the files of these runs for those of the removed runs that had taken their places.
pub fn restore(
    workspace: &Workspace,
    project_state: &ProjectState,
    runs: &[Trashed<'_>],
) -> Result<()> {
    let past = history::read(project_state)?;
    let keys = keys(runs);
    let is_restored = |old: &PastRun<'_>| keys.contains(&key(&old.run.id, &old.run.name));
    let restored = || past.iter().filter(|old| is_restored(old));
    let identities: HashSet<_> = restored().map(|old| identity(old.job, &old.run)).collect();
    let checkpoints: HashSet<_> = restored().filter_map(checkpoint).collect();
    let is_displaced = |old: &PastRun<'_>| {
        let conflicts = identities.contains(&identity(old.job, &old.run))
            || checkpoint(old).is_some_and(|path| checkpoints.contains(&path));
        conflicts && old.state.is_none() && !is_restored(old)
    };
    let treatment =
        |old| if is_displaced(old) { Treatment::ClearWhatIsSure } else { Treatment::Keep };
    let candidates: Vec<_> = past.iter().map(|old| Candidate::old(old, treatment(old))).collect();
    let mut searched = BTreeSet::new();
    for old in past.iter().rev().filter(|old| is_displaced(old)) {
        if searched.insert((&old.submission.owner.target, &old.job.name)) {
            Clearing::find(workspace, &candidates, old.submission)?.move_to_trash(workspace)?;
        }
    }

    for note in Note::read_all(&workspace.store)? {
        let own = note.moves.iter().filter(|(runs, _)| runs.iter().any(|run| keys.contains(run)));
        move_back(workspace, &note, own.map(|(_, file_move)| file_move.reversed()).collect())?;
    }
    Ok(())
}

/// Returns the notes of the caches in the trash, newest first, each with the runs that made them.
pub fn trashed_caches(store: &Store) -> Result<Vec<(Note, BTreeSet<String>)>> {
    let with_runs = |note: Note| {
        let keys = note.moves.iter().flat_map(|(keys, _)| keys);
        let ids = keys.filter_map(|key| key.split('/').next()).map(str::to_owned).collect();
        (note, ids)
    };
    Ok(Note::read_all(store)?.into_iter().filter(|note| note.is_of_caches).map(with_runs).collect())
}

/// Brings back the caches of the runs, configurations or jobs with these names. Returns whether the
/// trash had any.
pub fn restore_caches(workspace: &Workspace, names: &[String]) -> Result<bool> {
    let is_named =
        |id: &String| names.iter().any(|name| format!("{id}.").starts_with(&format!("{name}.")));
    let mut notes = trashed_caches(&workspace.store)?;
    notes.retain(|(_, ids)| ids.iter().any(is_named));
    for (note, _) in &notes {
        if move_back(workspace, note, note.moves.iter().map(|(_, it)| it.reversed()).collect())? {
            note.delete(&workspace.store)?;
        }
    }
    Ok(!notes.is_empty())
}

/// Makes moves out of the trash, and returns whether every file had room.
fn move_back(workspace: &Workspace, note: &Note, moves: Vec<Move>) -> Result<bool> {
    if moves.is_empty() {
        return Ok(true);
    }
    let moved = workspace.ssh.move_state(note.host.as_ref(), &note.bin, moves)?;
    let place = note.host.as_ref().map(|host| format!(" on {}", host.name())).unwrap_or_default();
    if moved.count > 0 {
        let files = count(moved.count, "saved file");
        ui::say(format_args!("Brought {files} back from the trash{place}."));
    }
    if !moved.taken.is_empty() {
        let taken = printable(&first_few(moved.taken.iter().map(|path| path.0.display()), 3));
        let bin = note.bin.display();
        ui::warn(format_args!("kept the newer {taken}{place}; the older stay in {bin}"));
    }
    Ok(moved.taken.is_empty())
}

/// Deletes the part of the trash that lies on hosts.
pub fn delete_on_hosts(workspace: &Workspace) -> Result<()> {
    for Note { host, bin, .. } in Note::read_all(&workspace.store)? {
        if let Some(host) = host
            && let Err(error) = workspace.ssh.delete_state(&host, &bin)
        {
            let (path, host) = (bin.display(), host.name());
            ui::warn(format_args!("cannot delete {path} on {host}: {error}; delete it yourself"));
        }
    }
    Ok(())
}
