//! Copying, moving and deleting this machine's files, whatever modes a run has given them.

mod limited;
pub mod links;
pub mod modes;
mod open_files;
mod relocation;
mod sparse;

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use fs_err as fs;
use labq_core::budget::DiskSpace;
use labq_core::units::Size;

pub use crate::error::{is_taken, optional};
pub use crate::ports::{Scratch, real_fs};
pub use limited::{check_limited, limits, open_at_once, read_limited, read_optional, read_script};
pub use open_files::{make_way, rename};
pub use relocation::Relocation;

/// The size from which a file is hard-linked in place of being copied, where that can be done.
/// Smaller ones are copied, since Samba lets a machine open only one name of a file at a time.
const LINK_FROM: u64 = 256 << 20;

/// Returns sixteen hex digits that no other call, process or machine is likely to produce.
pub fn unique_token() -> String {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let call = CALLS.fetch_add(1, Ordering::Relaxed);
    let now = jiff::Timestamp::now().as_nanosecond();
    let system = rustix::system::uname();
    labq_core::short_hash(format!("{now} {} {call} {:?}", std::process::id(), system.nodename()))
}

/// Whether anything is at a path, even a dangling link.
pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Whether a path is a folder, and not a link to one.
fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

/// Resolves each `..` in a path, without regard to links.
fn normalized(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}

/// Lists the entries of a folder. A folder that does not exist has none.
pub fn entries(folder: &Path) -> io::Result<Vec<fs::DirEntry>> {
    optional(fs::read_dir(folder))?.into_iter().flatten().collect()
}

/// Returns the parent of a path, or the path itself if it has none.
pub fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Joins two paths. Unlike `join`, it leaves a root that is a file without a slash at its end.
pub fn under(root: &Path, relative: &Path) -> PathBuf {
    root.iter().chain(relative).collect()
}

/// Deletes a file or a whole folder, if it exists. Links are not followed.
pub fn remove(path: &Path) -> io::Result<()> {
    match optional(fs::symlink_metadata(path))? {
        Some(found) if found.is_dir() => open_files::remove(path, || fs::remove_dir_all(path)),
        Some(_) => open_files::remove(path, || fs::remove_file(path)),
        None => Ok(()),
    }
}

/// Like [`remove`], but also works where a run has made its folders read-only.
pub fn remove_by_force(path: &Path) -> io::Result<()> {
    remove(path).or_else(|_| make_accessible(path).and_then(|()| remove(path)))
}

/// Whether a path's mode had to be changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ModeChange {
    Widened,
    Unchanged,
}

/// Lets the owner list and change a folder.
pub fn open_folder(folder: &Path) -> io::Result<ModeChange> {
    add_permissions(folder, &fs::symlink_metadata(folder)?, 0o700)
}

/// Lets the owner change every folder and read every file under a path.
fn make_accessible(path: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_dir() {
        add_permissions(path, &metadata, 0o700)?;
        for entry in entries(path)? {
            make_accessible(&entry.path())?;
        }
    } else if metadata.is_file() {
        add_permissions(path, &metadata, 0o400)?;
    }
    Ok(())
}

/// Adds permission bits to a path's mode.
fn add_permissions(path: &Path, metadata: &std::fs::Metadata, bits: u32) -> io::Result<ModeChange> {
    let mode = metadata.permissions().mode();
    if mode & bits == bits {
        return Ok(ModeChange::Unchanged);
    }
    fs::set_permissions(path, PermissionsExt::from_mode(mode | bits))?;
    Ok(ModeChange::Widened)
}

/// Flushes one file or folder to its disk.
pub fn sync(path: &Path) -> io::Result<()> {
    match fs::File::open(path).and_then(|file| file.sync_all()) {
        // Some network file systems cannot sync a folder, and a run may leave a file unreadable.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::InvalidInput | ErrorKind::Unsupported | ErrorKind::PermissionDenied
            ) =>
        {
            Ok(())
        }
        other => other,
    }
}

/// Copies a file with its permissions and its time of modification.
pub fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    let mut source = fs::File::open(from)?;
    let metadata = source.metadata()?;
    let mut copy = fs::File::create(to)?;
    sparse::copy(source.file_mut(), &metadata, copy.file_mut()).map_err(|error| {
        io::Error::new(error.kind(), format!("failed to write `{}`: {error}", to.display()))
    })?;
    // A Samba share may refuse both, and the content is what counts.
    let _ = copy.set_permissions(metadata.permissions());
    let _ = copy.file().set_modified(metadata.modified()?);
    Ok(())
}

/// Copies a file, a link or a folder. A folder is merged into one that exists.
pub fn copy_all(from: &Path, to: &Path) -> io::Result<()> {
    copy_with(from, to, copy_file)
}

/// Like [`copy_all`], where the copy may share large files with the original.
fn copy_for_move(from: &Path, to: &Path) -> io::Result<()> {
    copy_with(from, to, |from, to| {
        if fs::metadata(from)?.len() >= LINK_FROM && std::fs::hard_link(from, to).is_ok() {
            return Ok(());
        }
        copy_file(from, to)
    })
}

fn copy_with(from: &Path, to: &Path, copy: fn(&Path, &Path) -> io::Result<()>) -> io::Result<()> {
    let metadata = fs::symlink_metadata(from)?;
    if metadata.is_dir() {
        fs::create_dir_all(to)?;
        let mut names = HashSet::new();
        for entry in entries(from)? {
            let place = to.join(entry.file_name());
            // Samba and a Mac take names that differ only in case for one.
            let is_distinct = names.insert(entry.file_name().to_string_lossy().to_lowercase());
            copy_with(&entry.path(), &if is_distinct { place } else { free_name(&place) }, copy)?;
        }
    } else if let Some(target) = links::target(from, &metadata)? {
        optional(fs::remove_file(to))?;
        links::store(&target, to)?;
    } else if metadata.is_file() {
        copy(from, to)?;
    }
    Ok(())
}

/// Renames a file or a folder. From another file system, or if open files forbid the rename, it
/// copies into `staging` first, so that `to` still appears whole. FIFOs and sockets hold nothing,
/// and are not copied.
pub fn move_whole(from: &Path, to: &Path, staging: &Path) -> io::Result<()> {
    match rename_by_force(from, to) {
        Err(error)
            if error.kind() == ErrorKind::CrossesDevices
                || open_files::are_in_the_way(&error, from, to) =>
        {
            let holder = real_fs().scratch_folder_in(staging)?;
            let copy = holder.path().join("incoming");
            make_accessible(from)?;
            copy_for_move(from, &copy)?;
            if exists(&copy) {
                real_fs().sync_all(holder.path())?;
                rename_by_force(&copy, to)?;
            }
            remove(from)
        }
        other => other,
    }
}

/// Renames a path, even a read-only folder. That is made writable briefly, as its `..` changes.
fn rename_by_force(from: &Path, to: &Path) -> io::Result<()> {
    let error = match rename(from, to) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => error,
        other => return other,
    };
    match from.symlink_metadata() {
        Ok(folder) if folder.is_dir() && matches!(open_folder(from), Ok(ModeChange::Widened)) => {
            let renamed = fs::rename(from, to);
            fs::set_permissions(if renamed.is_ok() { to } else { from }, folder.permissions())?;
            renamed
        }
        _ => Err(error),
    }
}

/// Moves without replacing anything: folders are merged, and a file whose name is taken gets a
/// number added.
pub fn move_beside(from: &Path, to: &Path) -> io::Result<()> {
    move_and_record(from, to, &mut Vec::new())
}

/// Does [`move_beside`], and adds to `moves` where each file or folder went.
fn move_and_record(from: &Path, to: &Path, moves: &mut Vec<(PathBuf, PathBuf)>) -> io::Result<()> {
    if is_folder(from) && is_folder(to) {
        open_folder(from)?;
        open_folder(to)?;
        for entry in entries(from)? {
            move_and_record(&entry.path(), &to.join(entry.file_name()), moves)?;
        }
        moves.push((from.to_owned(), to.to_owned()));
        return fs::remove_dir(from);
    }
    let free = free_name(to);
    fs::create_dir_all(parent(to))?;
    move_whole(from, &free, parent(to))?;
    moves.push((from.to_owned(), free));
    Ok(())
}

/// Returns the path itself if nothing is there, and otherwise the path with a number added.
fn free_name(path: &Path) -> PathBuf {
    let mut free = path.to_owned();
    for number in 1.. {
        if !exists(&free) {
            break;
        }
        let mut name = path.as_os_str().to_owned();
        name.push(format!(".{number}"));
        free = name.into();
    }
    free
}

/// Returns the space on the disk that a path is on, or would be on.
pub fn space(path: &Path) -> Option<DiskSpace> {
    let disk = path.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok())?;
    let bytes = |blocks: u64| Size(blocks.saturating_mul(disk.f_frsize));
    let used = bytes(disk.f_blocks.saturating_sub(disk.f_bfree));
    // Some network file systems report no size at all.
    (disk.f_blocks > 0).then(|| DiskSpace { used, free: bytes(disk.f_bavail) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moving_beside_merges_folders_and_replaces_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let (from, to) = (folder.path().join("from"), folder.path().join("to"));
        for (side, text) in [(&from, "new"), (&to, "old")] {
            fs::create_dir_all(side.join("sub")).unwrap();
            fs::write(side.join("sub/model"), text).unwrap();
        }

        move_beside(&from, &to).unwrap();

        assert_eq!(fs::read_to_string(to.join("sub/model")).unwrap(), "old");
        assert_eq!(fs::read_to_string(to.join("sub/model.1")).unwrap(), "new");
        assert!(!exists(&from));
    }
}
