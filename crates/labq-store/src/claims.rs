//! How hosts on one drive agree on who takes a run.

use std::collections::HashSet;
use std::io;

use fs_err as fs;

use crate::files::{self, Scratch};
use crate::{Store, ledger};

/// Gives the host that has the run, which is `host` unless another came first.
///
/// A claim is a folder that is renamed into place with its owner's name inside, so there is never
/// one without an owner.
pub fn claim(store: &Store, submission: u32, run: u32, host: &str) -> io::Result<String> {
    let claims = ledger::entry_folder(store, submission).join("claims");
    let draft = Scratch::name_in(&claims);
    fs::create_dir_all(draft.path().join(host))?;
    files::sync(draft.path())?;
    let place = claims.join(run.to_string());
    match fs::rename(draft.path(), &place) {
        Ok(()) => files::sync(&claims).map(|()| host.to_owned()),
        // NFS can report a rename as failed that went through, and Samba as forbidden one whose
        // place is taken. What is there settles it.
        Err(error) => {
            let owner = files::entries(&place)?.pop().ok_or(error)?;
            Ok(owner.file_name().to_string_lossy().into_owned())
        }
    }
}

/// Those of these runs that a host has claimed. One listing spares the drive a question for each.
pub fn held_by(
    store: &Store,
    submission: u32,
    host: &str,
    is_asked: impl Fn(u32) -> bool,
) -> io::Result<HashSet<u32>> {
    let claims = files::entries(&ledger::entry_folder(store, submission).join("claims"))?;
    let own = |claim: &fs::DirEntry| {
        let run = claim.file_name().to_str()?.parse().ok()?;
        (is_asked(run) && files::exists(&claim.path().join(host))).then_some(run)
    };
    Ok(claims.iter().filter_map(own).collect())
}
