//! The permissions of copies, and of private folders.
//!
//! A copy is never more open than its original, nor than the receiver's umask allows.

use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use fs_err as fs;

/// The owner may list a folder, enter it and write to it.
pub const OWNER: u32 = 0o700;
/// What the group and others may do.
const OTHERS: u32 = 0o077;
/// The setuid, setgid and sticky bits. Setgid hands a folder's group down to its content.
const SPECIAL: u32 = 0o7000;

/// Returns the mode for a copy that has `current`: the owner's part of `original`, and for all
/// others only what both allow.
pub fn narrowed(current: u32, original: u32) -> u32 {
    (current & SPECIAL) | (original & OWNER) | (current & original & OTHERS)
}

/// Gives a path the [`narrowed`] mode. A Samba share may refuse, and the content is what counts.
pub(crate) fn narrow(path: &Path, original: u32) {
    if let Ok(metadata) = path.symlink_metadata()
        && !metadata.is_symlink()
    {
        let mode = narrowed(metadata.mode(), original);
        if mode != metadata.mode() & 0o7777 {
            let _ = std::fs::set_permissions(path, PermissionsExt::from_mode(mode));
        }
    }
}

/// Makes a folder if its parent is there, and closes it to everybody but its owner.
pub fn make_private(folder: &Path) -> io::Result<()> {
    use std::os::unix::fs::DirBuilderExt;

    match std::fs::DirBuilder::new().mode(OWNER).create(folder) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => close(folder),
        Err(error) => {
            let message = format!("cannot create {}: {error}", folder.display());
            Err(io::Error::new(error.kind(), message))
        }
        Ok(()) => Ok(()),
    }
}

/// Takes away what the group and others may do with a folder, where its disk allows that.
pub fn close(folder: &Path) -> io::Result<()> {
    let mode = fs::metadata(folder)?.mode();
    if mode & OTHERS != 0 {
        let _ = std::fs::set_permissions(folder, PermissionsExt::from_mode(mode & !OTHERS));
    }
    Ok(())
}

/// Whether a path exists, and the group or others may do anything with it.
pub fn is_open(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.mode() & OTHERS != 0)
}

/// Whether this user can read a file or a folder, after giving its owner that right if need be.
pub(crate) fn make_readable(path: &Path, is_folder: bool, mode: u32) -> bool {
    use rustix::fs::Access;

    let (access, bits) = if is_folder {
        (Access::READ_OK | Access::EXEC_OK, 0o500)
    } else {
        (Access::READ_OK, 0o400)
    };
    if mode & bits != bits {
        let _ = std::fs::set_permissions(path, PermissionsExt::from_mode(mode | bits));
    }
    rustix::fs::access(path, access).is_ok()
}
