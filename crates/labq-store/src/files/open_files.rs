//! Renaming and deleting on a network drive, while other programs have files open there.
//!
//! Samba renames no folder that has an open file in it, and replaces no open file. An open file
//! that is deleted keeps its name until it is closed, on NFS as `.nfs…`, so its folder cannot go
//! either. But the open file itself can be renamed, unless Windows holds it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use fs_err as fs;

use super::{entries, exists, is_folder, is_taken, optional, parent, real_fs, unique_token};

/// The pauses between tries of a rename, in milliseconds. They outlast labq's own readers, and the
/// second for which Linux keeps a closed file open on the server.
const PAUSES: [u64; 6] = [10, 30, 100, 300, 600, 1000];

/// The protocol of a network drive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Protocol {
    Smb,
    Nfs,
}

#[cfg(target_os = "linux")]
fn protocol(folder: &Path) -> Option<Protocol> {
    // The type of the field differs between architectures.
    match rustix::fs::statfs(folder).ok()?.f_type as u32 {
        0xFF53_4D42 | 0xFE53_4D42 => Some(Protocol::Smb),
        0x6969 => Some(Protocol::Nfs),
        _ => None,
    }
}

#[cfg(not(target_os = "linux"))]
fn protocol(folder: &Path) -> Option<Protocol> {
    let name = rustix::fs::statfs(folder).ok()?.f_fstypename.map(|letter| letter as u8);
    match name.split(|&letter| letter == 0).next()? {
        b"smbfs" => Some(Protocol::Smb),
        b"nfs" => Some(Protocol::Nfs),
        _ => None,
    }
}

/// Renames a path. On Samba, it waits a moment for open files that are in the way. If the place is
/// taken, this machine then sees what has taken it.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    for pause in PAUSES {
        match fs::rename(from, to) {
            Err(error) if are_in_the_way(&error, from, to) || hides_winner(&error, to) => {
                std::thread::sleep(Duration::from_millis(pause));
            }
            other => return other,
        }
    }
    fs::rename(from, to)
}

/// Whether a rename has lost a race, and this machine still believes that the name is free. An NFS
/// client learns better by looking again, and an SMB client by trying the rename again.
fn hides_winner(error: &io::Error, to: &Path) -> bool {
    is_taken(error) && protocol(parent(to)).is_some() && !real_fs().exists_now(to)
}

/// Whether open files explain why a rename has failed.
pub(super) fn are_in_the_way(error: &io::Error, from: &Path, to: &Path) -> bool {
    use ErrorKind::{NotFound, PermissionDenied, ResourceBusy};

    matches!(error.kind(), PermissionDenied | ResourceBusy | NotFound)
        && protocol(parent(to)) == Some(Protocol::Smb)
        && exists(from)
        && !is_folder(to)
}

/// On Samba, deletes a file that is about to be replaced. A rename onto it would fail if it is open.
pub fn make_way(file: &Path) -> io::Result<()> {
    if protocol(parent(file)) == Some(Protocol::Smb) && exists(file) {
        return remove_by_moving(file);
    }
    Ok(())
}

/// Deletes a path with `delete`, or in a way that open files do not hinder.
pub(super) fn remove(path: &Path, delete: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let protocol = protocol(parent(path));
    if protocol == Some(Protocol::Smb) {
        // Once an open file has been deleted, it can no longer be moved.
        return remove_by_moving(path);
    }
    match delete() {
        Err(error)
            if protocol == Some(Protocol::Nfs)
                && matches!(
                    error.kind(),
                    ErrorKind::DirectoryNotEmpty | ErrorKind::ResourceBusy
                ) =>
        {
            remove_by_moving(path)
        }
        other => other,
    }
}

/// Moves a path to where leftovers do no harm, and deletes it there. If any part cannot be moved,
/// all stays as it was.
fn remove_by_moving(path: &Path) -> io::Result<()> {
    let mut moves = Vec::new();
    if let Err(error) = move_away(path, &leftovers_folder(path), &mut moves) {
        for (place, aside) in moves.iter().rev() {
            fs::rename(aside, place)?;
        }
        return Err(error);
    }
    for (_, aside) in moves {
        // An open file goes when it is closed, and `labq gc` deletes whatever else stays.
        let _ = if is_folder(&aside) { fs::remove_dir_all(aside) } else { fs::remove_file(aside) };
    }
    Ok(())
}

/// Renames a path into `folder`. If that is refused, its content goes first, piece by piece. Each
/// move is added to `moves`.
fn move_away(path: &Path, folder: &Path, moves: &mut Vec<(PathBuf, PathBuf)>) -> io::Result<()> {
    let aside = folder.join(format!(".labq-{}", unique_token()));
    let mut renamed = fs::rename(path, &aside);
    if renamed.is_err() && is_folder(path) {
        for entry in entries(path)? {
            move_away(&entry.path(), folder, moves)?;
        }
        renamed = fs::rename(path, &aside);
    }
    match optional(renamed) {
        Ok(Some(())) => moves.push((path.to_owned(), aside)),
        // Somebody else has deleted it.
        Ok(None) => {}
        Err(error) if error.kind() == ErrorKind::ResourceBusy => {
            let message = format!("another program has {} open", path.display());
            return Err(io::Error::new(error.kind(), message));
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

/// Returns the folder for drafts of the store that a path lies in, or else the path's own parent.
fn leftovers_folder(path: &Path) -> PathBuf {
    use std::os::unix::fs::MetadataExt;

    let device = |folder: &Path| folder.metadata().ok().map(|found| found.dev());
    let own = device(parent(path));
    let stores = path.ancestors().skip(1).map(crate::Store::unchecked_at);
    let mut folders = stores.map(|store| store.scratch());
    let found = folders.find(|folder| !folder.starts_with(path) && device(folder) == own);
    found.unwrap_or_else(|| parent(path).to_owned())
}
