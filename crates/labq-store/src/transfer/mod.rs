//! Copying files between two machines, sending only what is missing.
//!
//! A file is written under a name that depends on its size and time, and renamed when it is whole.
//! So a transfer that was cut off goes on where it was, and no half file has its real name.

mod disk;

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

pub use disk::{AnyPath, Contents, Disk, Node, OwnDisk, Piece, Stamp, Step};

use labq_core::Refusal;

use crate::{Error, Result};

const BATCH_BYTES: u64 = 2 << 20;
const BATCH_STEPS: usize = 1000;
const QUICK_LISTING: Duration = Duration::from_millis(50);
pub const PART_PREFIX: &str = ".labq-part-";

/// Whether the name is that of something that has yet to arrive whole.
pub fn is_part(name: &std::ffi::OsStr) -> bool {
    name.as_encoded_bytes().starts_with(PART_PREFIX.as_bytes())
}

/// When a file that is there already need not be sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Same {
    /// For what never changes once it has its name.
    Size,
    SizeAndTime,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Whole,
    /// The deadline came first.
    Unfinished,
    NoSource,
}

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

pub struct Transfer<'a> {
    pub from: &'a mut dyn Disk,
    pub to: &'a mut dyn Disk,
    pub same: Same,
    /// One batch is sent even after it, so that every call makes progress.
    pub deadline: Option<Instant>,
}

impl Transfer<'_> {
    /// Copies each source, a file or a folder, to its destination. A folder is merged.
    pub fn copy(&mut self, pairs: &[(PathBuf, PathBuf)]) -> Result<(Vec<Fate>, Volume)> {
        let (mut fates, mut volume) = (vec![Fate::Unfinished; pairs.len()], Volume::default());
        if pairs.is_empty() {
            return Ok((fates, volume));
        }
        let began = Instant::now();
        let sources =
            self.from.list(pairs.iter().map(|(from, _)| AnyPath(from.clone())).collect())?;
        let present = self.to.list(pairs.iter().map(|(_, to)| AnyPath(to.clone())).collect())?;
        // Or a large folder would be listed over and over, and little of it sent.
        let deadline = self
            .deadline
            .map(|deadline| deadline + 5 * began.elapsed().saturating_sub(QUICK_LISTING));
        let mut batch = Batch::default();
        for (position, (pair, (source, present))) in
            pairs.iter().zip(sources.iter().zip(&present)).enumerate()
        {
            if source.is_empty() {
                fates[position] = Fate::NoSource;
                continue;
            }
            for (read, step) in steps(pair, source, present, self.same)? {
                if batch.is_full() {
                    self.send(&mut batch, &mut fates, &mut volume)?;
                    if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                        return Ok((fates, volume));
                    }
                }
                batch.add(read, step);
            }
            if has_twins(source) {
                self.send(&mut batch, &mut fates, &mut volume)?;
                self.check_twins(&pair.1, source)?;
            }
            batch.completes.push(position);
        }
        self.send(&mut batch, &mut fates, &mut volume)?;
        Ok((fates, volume))
    }

    /// Copies what `source` lists and `present` lacks, and tells `progress` of the bytes so far.
    pub fn copy_listed(
        &mut self,
        pair: &(PathBuf, PathBuf),
        source: &Contents,
        present: &Contents,
        progress: &dyn Fn(u64),
    ) -> Result<Volume> {
        let (mut batch, mut volume) = (Batch::default(), Volume::default());
        for (read, step) in steps(pair, source, present, self.same)? {
            if batch.is_full() {
                self.send(&mut batch, &mut [], &mut volume)?;
                progress(volume.bytes);
            }
            batch.add(read, step);
        }
        self.send(&mut batch, &mut [], &mut volume)?;
        if has_twins(source) {
            self.check_twins(&pair.1, source)?;
        }
        Ok(volume)
    }

    /// A Mac's disk takes `A` and `a` for one name.
    fn check_twins(&mut self, to: &Path, source: &Contents) -> Result<()> {
        let arrived = self.to.contents(to)?;
        let arrived: HashSet<&Path> = arrived.iter().map(|(path, _)| &*path.0).collect();
        match source.iter().find(|(path, _)| !arrived.contains(&*path.0)) {
            None => Ok(()),
            Some((path, _)) => {
                let message = format!(
                    "{} and another name differ only in case, which this disk cannot tell apart",
                    path.0.display()
                );
                Err(Error::Unavailable(Refusal::new(message, "rename one of them where they are")))
            }
        }
    }

    fn send(&mut self, batch: &mut Batch, fates: &mut [Fate], volume: &mut Volume) -> Result<()> {
        let Batch { pieces, steps, bytes, completes } = std::mem::take(batch);
        volume.files +=
            steps.iter().filter(|step| matches!(step, Step::Finish { .. })).count() as u64;
        volume.bytes += bytes;
        if !steps.is_empty() {
            let content = if pieces.is_empty() { Vec::new() } else { self.from.read(pieces)? };
            self.to.write(steps, &content)?;
        }
        completes.into_iter().for_each(|position| fates[position] = Fate::Whole);
        Ok(())
    }
}

fn has_twins(contents: &Contents) -> bool {
    let mut seen = HashSet::new();
    contents.iter().any(|(path, _)| !seen.insert(path.0.to_string_lossy().to_lowercase()))
}

#[derive(Default)]
struct Batch {
    pieces: Vec<Piece>,
    steps: Vec<Step>,
    bytes: u64,
    /// The pairs whose last steps are in it.
    completes: Vec<usize>,
}

impl Batch {
    fn add(&mut self, read: Option<Piece>, step: Step) {
        self.bytes += read.as_ref().map_or(0, |piece| piece.length);
        self.pieces.extend(read);
        self.steps.push(step);
    }

    fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES || self.steps.len() >= BATCH_STEPS
    }
}

/// What makes the destination whole, each step with the piece of the source that it needs.
fn steps<'a>(
    (from, to): &'a (PathBuf, PathBuf),
    source: &'a Contents,
    present: &'a Contents,
    same: Same,
) -> Result<impl Iterator<Item = (Option<Piece>, Step)> + 'a> {
    check(from, source)?;
    let present: HashMap<&Path, &Node> =
        present.iter().map(|(path, node)| (&*path.0, node)).collect();
    let under = |root: &Path, relative: &Path| AnyPath(crate::dataset::under(root, relative));
    Ok(source.iter().flat_map(move |(AnyPath(relative), node)| {
        let (source, path) = (under(from, relative), under(to, relative));
        let (mut offsets, mut part) = (0..0, path.clone());
        let last = match (node, present.get(relative.as_path())) {
            (_, Some(&there)) if there == node => None,
            (Node::File(new), Some(Node::File(old)))
                if same == Same::Size && old.size == new.size =>
            {
                None
            }
            (Node::Folder, _) => Some(Step::Folder(path)),
            (Node::Link(target), _) => Some(Step::Link { path, target: target.clone() }),
            (&Node::File(stamp), _) => {
                let name = format!(
                    "{PART_PREFIX}{}",
                    labq_core::short_hash(format!("{:?} {stamp:?}", path.0.file_name()))
                );
                let start = match present.get(relative.with_file_name(&name).as_path()) {
                    Some(Node::File(begun)) if begun.size <= stamp.size => begun.size,
                    _ => 0,
                };
                // An empty file needs its one empty piece.
                (offsets, part) = (start..stamp.size.max(1), AnyPath(path.0.with_file_name(name)));
                Some(Step::Finish { part: part.clone(), path, stamp })
            }
        };
        let size = node.stamp().map_or(0, |stamp| stamp.size);
        let writes = offsets.step_by(BATCH_BYTES as usize).map(move |offset| {
            let length = (size - offset).min(BATCH_BYTES);
            let read = Piece { path: source.clone(), offset, length };
            (Some(read), Step::Write(Piece { path: part.clone(), offset, length }))
        });
        writes.chain(last.map(|step| (None, step)))
    }))
}

/// A listing may come from another machine. Nothing in it may lead out of the destination, be it
/// by `..` or through a link.
fn check(from: &Path, source: &Contents) -> Result<()> {
    let (mut folders, mut seen) = (HashSet::new(), HashSet::new());
    for (AnyPath(path), node) in source {
        let is_inside = path.components().all(|part| matches!(part, Component::Normal(_)))
            && path
                .parent()
                .map_or(!matches!(node, Node::Link(_)), |parent| folders.contains(parent));
        if !is_inside || !seen.insert(path) {
            return Err(Error::damaged(from, format!("its listing has {}", path.display())));
        }
        folders.extend(matches!(node, Node::Folder).then_some(path.as_path()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use fs_err as fs;

    use super::*;

    fn copy(pair: &(PathBuf, PathBuf), deadline: Option<Instant>) -> (Fate, Volume) {
        let mut transfer =
            Transfer { from: &mut OwnDisk, to: &mut OwnDisk, same: Same::SizeAndTime, deadline };
        let (fates, volume) = transfer.copy(std::slice::from_ref(pair)).unwrap();
        (fates[0], volume)
    }

    #[test]
    fn a_cut_off_transfer_goes_on_where_it_was() {
        let folder = tempfile::tempdir().unwrap();
        let pair = (folder.path().join("from"), folder.path().join("to"));
        assert_eq!(copy(&pair, None).0, Fate::NoSource);
        let large: Vec<u8> = (0..2 * BATCH_BYTES + 5).map(|n| (n % 251) as u8).collect();
        fs::create_dir_all(pair.0.join("sub")).unwrap();
        fs::write(pair.0.join("sub/large"), &large).unwrap();
        fs::write(pair.0.join("empty"), "").unwrap();
        fs::os::unix::fs::symlink("sub/large", pair.0.join("link")).unwrap();

        let (fate, first) = copy(&pair, Some(Instant::now()));
        assert_eq!((fate, first.bytes), (Fate::Unfinished, BATCH_BYTES));
        assert!(!pair.1.join("sub/large").exists());
        let (fate, rest) = copy(&pair, None);
        assert_eq!((fate, rest.bytes), (Fate::Whole, BATCH_BYTES + 5));
        assert!(fs::read(pair.1.join("link")).unwrap() == large && pair.1.join("empty").is_file());
        assert_eq!(copy(&pair, None), (Fate::Whole, Volume::default()));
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
            check(Path::new("from"), &[&[node("", Node::Folder)], rest].concat()).is_ok()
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
