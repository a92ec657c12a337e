//! How hosts on one drive agree on who takes a run.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use crate::ports::Commit;
use crate::{Store, ledger};

fn folder(store: &Store, submission: u32) -> PathBuf {
    ledger::entry_folder(store, submission).join("claims")
}

/// Claims a run for `host`, and returns the host that has it, which is another if that came first.
///
/// A claim is a folder that is renamed into place with its owner's name inside, so there is never
/// one without an owner.
pub fn claim(store: &Store, submission: u32, run: u32, host: &str) -> io::Result<String> {
    let (fs, claims) = (store.fs(), folder(store, submission));
    let draft = fs.scratch_name_in(&claims);
    fs.create_dir_all(&draft.path().join(host))?;
    fs.sync(draft.path())?;
    let place = claims.join(run.to_string());
    match fs.commit_once(draft.path(), &place, || fs.exists(&place.join(host)))? {
        Commit::Won => fs.sync(&claims).map(|()| host.to_owned()),
        Commit::Lost => fs.text_names(&place)?.pop().ok_or_else(|| {
            io::Error::other(format!("the claim `{}` does not show its owner", place.display()))
        }),
    }
}

/// Returns the runs that a host has claimed, among those that `is_asked` selects.
pub fn held_by(
    store: &Store,
    submission: u32,
    host: &str,
    is_asked: impl Fn(u32) -> bool,
) -> io::Result<BTreeSet<u32>> {
    let (fs, claims) = (store.fs(), folder(store, submission));
    // One listing spares the drive a question for each run that nobody has claimed.
    let claimed = fs.text_names(&claims)?.into_iter().filter_map(|name| name.parse().ok());
    let is_own = |run: u32| fs.exists(&claims.join(run.to_string()).join(host));
    Ok(claimed.filter(|&run| is_asked(run) && is_own(run)).collect())
}
