//! Copying files between two machines, sending only what is missing.
//!
//! A file is written under a name that depends on its stamp, and renamed when it is whole.
//! So a transfer that was cut off goes on where it was, and no half file has its real name.

mod disk;
mod merge;
mod own_disk;

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

pub use disk::{AnyPath, Contents, Disk, FileChunk, Node, Stamp, WriteOp, version_of};
pub use merge::{SetAside, merge};
pub use own_disk::{OwnDisk, Readable};

use labq_core::UserError;

use crate::files::{modes, under};
use crate::ports::{Deadline, real_fs};
use crate::{Error, Result};

const GROUP_BYTES: u64 = 2 << 20;
const GROUP_STEPS: usize = 1000;
const QUICK_LISTING: Duration = Duration::from_millis(50);
pub const PART_PREFIX: &str = ".labq-part-";

/// Whether the name is that of something that has yet to arrive whole.
pub fn is_part(name: &std::ffi::OsStr) -> bool {
    name.as_encoded_bytes().starts_with(PART_PREFIX.as_bytes())
}

/// When a file that is there already need not be sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SkipRule {
    /// Skips a file of the same size. This is for what never changes once it has its name.
    Size,
    /// Skips no file. This is for a listing of only what has to be sent.
    Never,
}

/// How far the copy of one source has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TransferOutcome {
    Whole,
    /// The deadline came first.
    Unfinished,
    NoSource,
}

/// How much was sent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Volume {
    pub files: u64,
    pub bytes: u64,
}

impl std::ops::AddAssign for Volume {
    fn add_assign(&mut self, other: Self) {
        self.files += other.files;
        self.bytes += other.bytes;
    }
}

/// A copy from one disk to another.
pub struct Transfer<'a> {
    pub from: &'a mut dyn Disk,
    pub to: &'a mut dyn Disk,
    pub skip: SkipRule,
    /// When to stop. One group of steps is sent even after it, so that every call makes progress.
    pub deadline: Option<Deadline>,
}

impl Transfer<'_> {
    /// Copies each source, a file or a folder, to its destination. A folder is merged.
    pub fn copy(&mut self, pairs: &[(PathBuf, PathBuf)]) -> Result<(Vec<TransferOutcome>, Volume)> {
        let mut outcomes = vec![TransferOutcome::Unfinished; pairs.len()];
        let mut volume = Volume::default();
        if pairs.is_empty() {
            return Ok((outcomes, volume));
        }
        let timed = self.deadline.map(|deadline| (deadline, deadline.clock().instant()));
        let sources =
            self.from.list(pairs.iter().map(|(from, _)| AnyPath(from.clone())).collect())?;
        let present = self.to.list(pairs.iter().map(|(_, to)| AnyPath(to.clone())).collect())?;
        let listed: Vec<_> = pairs.iter().zip(&sources).collect();
        let folders = self.folder_modes(&listed)?;
        // A slow listing extends the deadline. Otherwise a large folder would be listed over and
        // over, and little of it sent.
        let deadline = timed.map(|(deadline, began)| {
            deadline.extended(5 * deadline.clock().elapsed(began).saturating_sub(QUICK_LISTING))
        });
        let mut group = TransferGroup::default();
        for (position, (pair, (source, present))) in
            pairs.iter().zip(sources.iter().zip(&present)).enumerate()
        {
            if source.is_empty() {
                outcomes[position] = TransferOutcome::NoSource;
                continue;
            }
            let steps = steps(pair, source, present, self.skip, &folders)?;
            for (read, step) in steps.chain(closing_steps(pair, source, &folders)) {
                if group.is_full() {
                    self.send(&mut group, &mut outcomes, &mut volume)?;
                    if deadline.is_some_and(|deadline| deadline.has_passed()) {
                        return Ok((outcomes, volume));
                    }
                }
                group.add(read, step);
            }
            if has_case_collision(source) {
                self.send(&mut group, &mut outcomes, &mut volume)?;
                self.check_case_collisions(&pair.1, source)?;
            }
            group.completes.push(position);
        }
        self.send(&mut group, &mut outcomes, &mut volume)?;
        Ok((outcomes, volume))
    }

    /// Copies what `source` lists and `present` lacks, and tells `progress` of the bytes so far.
    /// Folders that are there keep their modes, and new ones stay writable for later transfers.
    pub fn copy_listed(
        &mut self,
        pair: &(PathBuf, PathBuf),
        source: &Contents,
        present: &Contents,
        progress: &dyn Fn(u64),
    ) -> Result<Volume> {
        let mut group = TransferGroup::default();
        let mut volume = Volume::default();
        let there: HashSet<&Path> = folders_in(present).collect();
        let new = source.iter().filter(|(path, _)| !there.contains(&*path.0)).cloned().collect();
        let folders = self.folder_modes(&[(pair, &new)])?;
        for (read, step) in steps(pair, source, present, self.skip, &folders)? {
            if group.is_full() {
                self.send(&mut group, &mut [], &mut volume)?;
                progress(volume.bytes);
            }
            group.add(read, step);
        }
        self.send(&mut group, &mut [], &mut volume)?;
        if has_case_collision(source) {
            self.check_case_collisions(&pair.1, source)?;
        }
        Ok(volume)
    }

    fn folder_modes(&mut self, listed: &[(&(PathBuf, PathBuf), &Contents)]) -> Result<FolderModes> {
        let mut paths = Vec::new();
        for ((from, _), source) in listed {
            paths.extend(folders_in(source).map(|folder| AnyPath(under(from, folder))));
        }
        if paths.is_empty() {
            return Ok(FolderModes::new());
        }
        let modes = self.from.modes(paths.clone())?;
        Ok(paths.into_iter().zip(modes).filter_map(|(path, mode)| Some((path.0, mode?))).collect())
    }

    /// Fails if a name did not arrive, because the disk takes `A` and `a` for one, as a Mac's does.
    fn check_case_collisions(&mut self, to: &Path, source: &Contents) -> Result<()> {
        let arrived = self.to.contents(to)?;
        let arrived: HashSet<&Path> = arrived.iter().map(|(path, _)| &*path.0).collect();
        match source.iter().find(|(path, _)| !arrived.contains(&*path.0)) {
            None => Ok(()),
            Some((path, _)) => {
                let message = format!(
                    "{} and another name differ only in case, which this disk cannot tell apart",
                    path.0.display()
                );
                Err(Error::Unavailable(UserError::new(
                    message,
                    "rename one of them where they are",
                )))
            }
        }
    }

    fn send(
        &mut self,
        group: &mut TransferGroup,
        outcomes: &mut [TransferOutcome],
        volume: &mut Volume,
    ) -> Result<()> {
        let TransferGroup { chunks, steps, bytes, completes, .. } = std::mem::take(group);
        volume.files +=
            steps.iter().filter(|step| matches!(step, WriteOp::Finish { .. })).count() as u64;
        volume.bytes += bytes;
        if !steps.is_empty() {
            let content = if chunks.is_empty() { Vec::new() } else { self.from.read(chunks)? };
            self.to.write(steps, &content)?;
        }
        for position in completes {
            outcomes[position] = TransferOutcome::Whole;
        }
        Ok(())
    }
}

/// Returns the first file or folder in a listing of `root` that not every user may read.
pub fn first_private<'a>(root: &Path, contents: &'a Contents) -> Option<&'a Path> {
    let is_private = |path: &Path, node: &Node| match node {
        Node::File(stamp) => stamp.mode() & 0o004 == 0,
        Node::Folder => {
            real_fs().metadata(&under(root, path)).is_ok_and(|found| found.mode & 0o001 == 0)
        }
        Node::Link(_) => false,
    };
    contents.iter().find(|(path, node)| is_private(&path.0, node)).map(|(path, _)| &*path.0)
}

/// The permissions of folders, by their paths at the source.
type FolderModes = HashMap<PathBuf, u32>;

fn folders_in(contents: &Contents) -> impl DoubleEndedIterator<Item = &Path> {
    contents.iter().filter(|(_, node)| *node == Node::Folder).map(|(path, _)| &*path.0)
}

fn has_case_collision(contents: &Contents) -> bool {
    let mut seen = HashSet::new();
    contents.iter().any(|(path, _)| !seen.insert(path.0.to_string_lossy().to_lowercase()))
}

/// The steps that are sent together in one call.
#[derive(Default)]
struct TransferGroup {
    chunks: Vec<FileChunk>,
    steps: Vec<WriteOp>,
    bytes: u64,
    /// How many of the steps bring the copy forward. Those for modes are repeated at each try.
    new_steps: usize,
    /// The pairs whose last steps are in it.
    completes: Vec<usize>,
}

impl TransferGroup {
    fn add(&mut self, read: Option<FileChunk>, step: WriteOp) {
        self.bytes += read.as_ref().map_or(0, |chunk| chunk.length);
        self.chunks.extend(read);
        if !matches!(step, WriteOp::Mode { .. } | WriteOp::Begin { .. }) {
            self.new_steps += 1;
        }
        self.steps.push(step);
    }

    fn is_full(&self) -> bool {
        self.bytes >= GROUP_BYTES || self.new_steps >= GROUP_STEPS
    }
}

/// Returns the steps that make the destination whole, each with the source chunk that it needs.
fn steps<'a>(
    (from, to): &'a (PathBuf, PathBuf),
    source: &'a Contents,
    present: &'a Contents,
    skip: SkipRule,
    folders: &'a FolderModes,
) -> Result<impl Iterator<Item = (Option<FileChunk>, WriteOp)> + 'a> {
    check_listing(from, source)?;
    let present: HashMap<&Path, &Node> =
        present.iter().map(|(path, node)| (&*path.0, node)).collect();
    Ok(source.iter().flat_map(move |(AnyPath(relative), node)| {
        let source = AnyPath(under(from, relative));
        let path = AnyPath(under(to, relative));
        let mut offsets = 0..0;
        let mut part = path.clone();
        let (first, last) = match (node, present.get(relative.as_path())) {
            (Node::Folder, there) => {
                let mode =
                    |mode| WriteOp::Mode { path: path.clone(), original: mode | modes::OWNER };
                let mode = folders.get(&source.0).map(mode);
                if there == Some(&node) {
                    (None, mode)
                } else {
                    (Some(WriteOp::Folder(path)), mode)
                }
            }
            (Node::Link(_), Some(&there)) if there == node => (None, None),
            (Node::Link(target), _) => (None, Some(WriteOp::Link { path, target: target.clone() })),
            (Node::File(new), Some(Node::File(old)))
                if skip == SkipRule::Size && old.size == new.size =>
            {
                (None, None)
            }
            (&Node::File(stamp), _) => {
                let name = part_name(&path.0, stamp, skip);
                let start = match present.get(relative.with_file_name(&name).as_path()) {
                    Some(Node::File(begun)) if begun.size <= stamp.size => begun.size,
                    _ => 0,
                };
                offsets = start..stamp.size;
                part = AnyPath(path.0.with_file_name(name));
                let begin = WriteOp::Begin { part: part.clone(), stamp };
                (Some(begin), Some(WriteOp::Finish { part: part.clone(), path, stamp }))
            }
        };
        let size = offsets.end;
        let writes = offsets.step_by(GROUP_BYTES as usize).map(move |offset| {
            let length = (size - offset).min(GROUP_BYTES);
            let read = FileChunk { path: source.clone(), offset, length };
            (Some(read), WriteOp::Write(FileChunk { path: part.clone(), offset, length }))
        });
        let plain = |step: Option<WriteOp>| step.map(|step| (None, step)).into_iter();
        plain(first).chain(writes).chain(plain(last))
    }))
}

/// Returns the name of a file until it is whole. The name depends on the file's version, since half
/// of one version must never be completed with the rest of another.
fn part_name(path: &Path, stamp: Stamp, skip: SkipRule) -> String {
    let content = match skip {
        SkipRule::Size => format!("{} {}", stamp.size, stamp.modified),
        SkipRule::Never => stamp.version.to_string(),
    };
    format!("{PART_PREFIX}{}", labq_core::short_hash(format!("{:?} {content}", path.file_name())))
}

/// Returns the steps that make folders read-only where they are so at the source. The top folder is
/// left out, since it has yet to be renamed.
fn closing_steps<'a>(
    (from, to): &'a (PathBuf, PathBuf),
    source: &'a Contents,
    folders: &'a FolderModes,
) -> impl Iterator<Item = (Option<FileChunk>, WriteOp)> + 'a {
    folders_in(source).rev().filter(|folder| folder.file_name().is_some()).filter_map(|folder| {
        let original = *folders.get(&under(from, folder))?;
        let step = WriteOp::Mode { path: AnyPath(under(to, folder)), original };
        (original & modes::OWNER != modes::OWNER).then_some((None, step))
    })
}

/// Refuses a listing that leads out of the destination, by `..` or through a link. A listing may
/// come from another machine.
fn check_listing(from: &Path, source: &Contents) -> Result<()> {
    let (mut folders, mut seen) = (HashSet::new(), HashSet::new());
    for (AnyPath(path), node) in source {
        let is_inside = path.components().all(|part| matches!(part, Component::Normal(_)))
            && path
                .parent()
                .map_or(!matches!(node, Node::Link(_)), |parent| folders.contains(parent));
        if !is_inside || !seen.insert(path) {
            return Err(Error::damaged(from, format!("its listing has {}", path.display())));
        }
        if matches!(node, Node::Folder) {
            folders.insert(path.as_path());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use fs_err as fs;

    use super::*;

    fn copy(pair: &(PathBuf, PathBuf), deadline: Option<Deadline>) -> (TransferOutcome, Volume) {
        let mut transfer = Transfer {
            from: &mut OwnDisk::real(),
            to: &mut OwnDisk::real(),
            skip: SkipRule::Size,
            deadline,
        };
        let (outcomes, volume) = transfer.copy(std::slice::from_ref(pair)).unwrap();
        (outcomes[0], volume)
    }

    #[test]
    fn a_cut_off_transfer_goes_on_where_it_was() {
        let folder = tempfile::tempdir().unwrap();
        let pair = (folder.path().join("from"), folder.path().join("to"));
        assert_eq!(copy(&pair, None).0, TransferOutcome::NoSource);
        let large: Vec<u8> = (0..2 * GROUP_BYTES + 5).map(|n| (n % 251) as u8).collect();
        fs::create_dir_all(pair.0.join("sub")).unwrap();
        fs::write(pair.0.join("sub/large"), &large).unwrap();
        fs::write(pair.0.join("empty"), "").unwrap();
        fs::os::unix::fs::symlink("sub/large", pair.0.join("link")).unwrap();

        let (outcome, first) =
            copy(&pair, Some(Deadline::after(crate::ports::System::real().clock, Duration::ZERO)));
        assert_eq!((outcome, first.bytes), (TransferOutcome::Unfinished, GROUP_BYTES));
        assert!(!pair.1.join("sub/large").exists());
        let (outcome, rest) = copy(&pair, None);
        assert_eq!((outcome, rest.bytes), (TransferOutcome::Whole, GROUP_BYTES + 5));
        assert!(fs::read(pair.1.join("link")).unwrap() == large && pair.1.join("empty").is_file());
        assert_eq!(copy(&pair, None), (TransferOutcome::Whole, Volume::default()));
    }

    #[test]
    fn a_name_need_not_be_text() {
        let path = AnyPath(OsStr::from_bytes(b"caf\xe9").into());
        assert_eq!(serde_json::from_value::<AnyPath>(serde_json::json!(path)).unwrap(), path);
    }

    #[test]
    fn a_listing_cannot_lead_out_of_its_folder() {
        let node = |path: &str, node| (AnyPath(path.into()), node);
        let link = || Node::Link(AnyPath("/elsewhere".into()));
        let is_taken = |rest: &[(AnyPath, Node)]| {
            check_listing(Path::new("from"), &[&[node("", Node::Folder)], rest].concat()).is_ok()
        };
        assert!(is_taken(&[node("a", Node::Folder), node("a/b", link())]));
        assert!(!is_taken(&[node("../a", Node::Folder)]) && !is_taken(&[node("/a", Node::Folder)]));
        assert!(!is_taken(&[node("a", link()), node("a/b", Node::Folder)]));
        assert!(!is_taken(&[
            node("a", Node::Folder),
            node("a", link()),
            node("a/b", Node::Folder)
        ]));
    }
}
