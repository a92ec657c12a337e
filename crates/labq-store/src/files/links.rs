//! Symbolic links on a disk that has none, such as most Samba shares.
//!
//! There, a link is stored as a *link file*: a text file of a fixed size that names the target.
//! labq reads it as a link, and makes it a real one again on a disk that can hold it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fs_err as fs;

use super::{copy_for_move, entries, normalized, parent, real_fs};
use crate::ports::{self, FileKind, Fs, OpenMode};

const HEADING: &[u8] = b"labq: this disk has no symbolic links. This one led to:\n";
/// The size of every link file, which spares reading other files. The longest path fits.
const SIZE: usize = 4321;

/// Whether links can be made in a folder. It counts as having them unless it refuses one.
pub fn are_supported(folder: &Path) -> bool {
    let probe = real_fs().scratch_name_in(folder);
    !fs::os::unix::fs::symlink("probe", probe.path()).is_err_and(|error| is_refusal(&error))
}

/// Samba says that links are not supported, and FAT that they are not permitted.
fn is_refusal(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::PermissionDenied)
}

impl Fs {
    /// Makes a symbolic link, or else a link file.
    pub fn store_link(self, target: &Path, link: &Path) -> io::Result<()> {
        match self.symlink(target, link) {
            Err(error) if is_refusal(&error) => {
                let mut text = [HEADING, target.as_os_str().as_bytes()].concat();
                text.resize(SIZE, b'\n');
                self.open(link, OpenMode::Truncate)?.write_all(&text)
            }
            other => other,
        }
    }

    /// Returns the target of a symbolic link or a link file, and `None` for anything else.
    pub fn stored_link(self, path: &Path, found: &ports::Metadata) -> io::Result<Option<PathBuf>> {
        match found.kind {
            FileKind::Link => self.read_link(path).map(Some),
            FileKind::File if found.size == SIZE as u64 => {
                Ok(self.read(path).ok().and_then(|text| target_in(&text)))
            }
            _ => Ok(None),
        }
    }
}

fn target_in(text: &[u8]) -> Option<PathBuf> {
    let padded = text.strip_prefix(HEADING)?;
    let end = padded.iter().rposition(|&byte| byte != b'\n')?;
    Some(OsStr::from_bytes(&padded[..=end]).into())
}

/// Does [`Fs::store_link`] on this machine.
pub fn store(target: &Path, link: &Path) -> io::Result<()> {
    real_fs().store_link(target, link)
}

/// Does [`Fs::stored_link`] on this machine.
pub fn target(path: &Path, metadata: &Metadata) -> io::Result<Option<PathBuf>> {
    real_fs().stored_link(path, &metadata.into())
}

/// Adds the links and link files under a folder to `links`, each with its target. It skips what
/// cannot be read.
pub(super) fn find(folder: &Path, links: &mut Vec<(PathBuf, PathBuf)>) {
    for entry in entries(folder).unwrap_or_default() {
        let Ok(metadata) = entry.metadata() else { continue };
        if metadata.is_dir() {
            find(&entry.path(), links);
        } else if let Ok(Some(target)) = target(&entry.path(), &metadata) {
            links.push((entry.path(), target));
        }
    }
}

/// Replaces each link file in a run's folder with a copy of its target, if that lies in the folder
/// too. Other programs can then read `best.pt`, say, as they would through the link.
pub fn replace_with_copies(run_folder: &Path) -> io::Result<()> {
    let mut found = Vec::new();
    find(run_folder, &mut found);
    let mut originals = BTreeMap::new();
    for (link, target) in found.into_iter().filter(|(link, _)| !link.is_symlink()) {
        let original = normalized(&parent(&link).join(target));
        if original.starts_with(run_folder) && !link.starts_with(&original) {
            originals.insert(link, original);
        }
    }
    while let Some((link, original)) = next_to_copy(run_folder, &originals) {
        let draft = real_fs().scratch_name_in(parent(&link));
        copy_for_move(&original, draft.path())?;
        super::remove(&link)?;
        super::rename(draft.path(), &link)?;
        originals.remove(&link);
    }
    Ok(())
}

/// Picks a link file whose original can be copied now. Links to files come first, so that a folder
/// is complete when it is copied.
fn next_to_copy(
    run_folder: &Path,
    originals: &BTreeMap<PathBuf, PathBuf>,
) -> Option<(PathBuf, PathBuf)> {
    // A real link on the way may lead out of the run's folder.
    let is_inside = |path: &Path| match (path.canonicalize(), run_folder.canonicalize()) {
        (Ok(real), Ok(top)) => real.starts_with(top),
        _ => false,
    };
    let mut ready = originals
        .iter()
        .filter(|(_, original)| !originals.contains_key(*original) && is_inside(original));
    let file = ready.clone().find(|(_, original)| original.is_file());
    file.or_else(|| ready.next()).map(|(link, original)| (link.clone(), original.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_files_become_copies_unless_they_lead_out_or_in_a_circle() {
        let folder = tempfile::tempdir().unwrap();
        let run = folder.path().join("run");
        fs::create_dir_all(run.join("step9")).unwrap();
        fs::write(run.join("step9/model"), "weights").unwrap();
        fs::write(folder.path().join("private"), "secret").unwrap();
        let kept = [("out", "../private"), ("step9/up", ".."), ("a", "b"), ("b", "a"), ("c", "no")];
        let copied = [("latest", "step9"), ("best", "step9/alias"), ("step9/alias", "model")];
        for (link, target) in kept.iter().chain(&copied) {
            let mut text = [HEADING, target.as_bytes()].concat();
            text.resize(SIZE, b'\n');
            fs::write(run.join(link), text).unwrap();
        }

        replace_with_copies(&run).unwrap();

        for path in ["best", "latest/model", "latest/alias"] {
            assert_eq!(fs::read_to_string(run.join(path)).unwrap(), "weights");
        }
        for (link, expected) in kept {
            let link = run.join(link);
            assert_eq!(target(&link, &link.metadata().unwrap()).unwrap(), Some(expected.into()));
        }
    }
}
