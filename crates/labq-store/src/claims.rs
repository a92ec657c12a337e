//! How hosts on one drive agree on who takes a run.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use crate::ports::Commit;
use crate::{Store, ledger};

fn folder(store: &Store, submission: u32) -> PathBuf {
    ledger::entry_folder(store, submission).join("claims")
}

/// Returns the name of the claim for a run's turn. A retry is claimed anew, in a later turn.
fn name(run: u32, turn: u32) -> String {
    if turn == 1 { run.to_string() } else { format!("{run}.{turn}") }
}

/// Claims a run's turn for `host`, and returns the host that has it, which is another if that came first.
///
/// A claim is a folder that is renamed into place with its owner's name inside, so there is never
/// one without an owner.
pub fn claim(
    store: &Store,
    submission: u32,
    run: u32,
    turn: u32,
    host: &str,
) -> io::Result<String> {
    let (fs, claims) = (store.fs(), folder(store, submission));
    let draft = fs.scratch_name_in(&claims);
    fs.create_dir_all(&draft.path().join(host))?;
    fs.sync(draft.path())?;
    let place = claims.join(name(run, turn));
    match fs.commit_once(draft.path(), &place, || fs.exists(&place.join(host)))? {
        Commit::Won => fs.sync(&claims).map(|()| host.to_owned()),
        Commit::Lost => fs.text_names(&place)?.pop().ok_or_else(|| {
            io::Error::other(format!("the claim `{}` does not show its owner", place.display()))
        }),
    }
}

/// Returns the runs that a host has claimed, among `turns`. Each is a run with a turn.
pub fn held_by(
    store: &Store,
    submission: u32,
    host: &str,
    turns: impl Iterator<Item = (u32, u32)>,
) -> io::Result<BTreeSet<u32>> {
    let (fs, claims) = (store.fs(), folder(store, submission));
    // One listing spares the drive a question for each run that nobody has claimed.
    let claimed: BTreeSet<String> = fs.text_names(&claims)?.into_iter().collect();
    let is_own = |name: String| claimed.contains(&name) && fs.exists(&claims.join(name).join(host));
    Ok(turns.filter(|&(run, turn)| is_own(name(run, turn))).map(|(run, _)| run).collect())
}
