//! A disk that forgets what was not flushed, and that as a drive shows changes late.
//!
//! As on ext4 and XFS, changes to folders reach the disk in order, and any flush takes them all
//! along. The content of a file is safe only once that file is flushed.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;

use crate::scenario::{MachineId, NAMES};

/// An index into a disk's nodes.
pub type Inode = usize;
const ROOT: Inode = 0;

/// When a change shows on each machine.
pub type ShowsAt = [Duration; NAMES.len()];

pub enum Node {
    Folder {
        names: BTreeMap<String, Inode>,
        /// The machines that have looked into it, and may have cached its names.
        cached_by: [bool; NAMES.len()],
    },
    File(File),
    Link(PathBuf),
}

impl Node {
    pub fn folder() -> Self {
        Self::Folder { names: BTreeMap::new(), cached_by: Default::default() }
    }
}

#[derive(Default)]
pub struct File {
    pub content: Vec<u8>,
    /// In seconds and nanoseconds since 1970.
    pub modified: (i64, i64),
    pub unflushed: Option<Unflushed>,
}

/// A write that is only in one machine's memory.
pub struct Unflushed {
    pub before: Vec<u8>,
    pub writer: MachineId,
    /// When another machine that reads the file gets the new content.
    pub shows_at: Duration,
}

/// A change of one name in a folder.
struct Change {
    folder: Inode,
    name: String,
    before: Option<Inode>,
    /// The two halves of a rename have the same.
    sequence: u64,
    shows_at: ShowsAt,
}

/// Who looks at a disk, and when. Without one, a lookup gives what is really there.
pub type Viewer = Option<(MachineId, Duration)>;

pub struct Disk {
    pub nodes: Vec<Node>,
    sequence: u64,
    /// The changes that a power cut may take back, oldest first.
    unflushed: Vec<Change>,
    /// The changes that some machine does not see yet, oldest first.
    unseen: Vec<Change>,
    /// A lookup has given an answer that is out of date.
    pub was_stale: bool,
}

impl Default for Disk {
    fn default() -> Self {
        let (unflushed, unseen) = Default::default();
        Self { nodes: vec![Node::folder()], sequence: 0, unflushed, unseen, was_stale: false }
    }
}

/// The names along a path.
pub fn parts(path: &Path) -> impl DoubleEndedIterator<Item = &str> {
    path.to_str().expect("a path that is text").split('/').filter(|part| !part.is_empty())
}

impl Disk {
    pub fn add(&mut self, node: Node) -> Inode {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub fn child(&mut self, folder: Inode, name: &str, viewer: Viewer) -> Option<Inode> {
        let Node::Folder { names, cached_by } = &mut self.nodes[folder] else { return None };
        if let Some((machine, now)) = viewer {
            cached_by[machine] = true;
            let is_unseen =
                |it: &&Change| it.folder == folder && it.shows_at[machine] > now && it.name == name;
            if let Some(change) = self.unseen.iter().find(is_unseen) {
                self.was_stale = true;
                return change.before;
            }
        }
        names.get(name).copied()
    }

    pub fn find(&mut self, path: &Path, viewer: Viewer) -> io::Result<Inode> {
        let found = parts(path).try_fold(ROOT, |folder, name| self.child(folder, name, viewer));
        found.ok_or(ErrorKind::NotFound.into())
    }

    /// Finds a path by asking the server, which also corrects the machine's cache along it.
    pub fn find_now(&mut self, path: &Path, machine: MachineId) -> io::Result<Inode> {
        let mut node = ROOT;
        for name in parts(path) {
            self.reveal(node, Some(name), machine);
            node = self.child(node, name, None).ok_or(ErrorKind::NotFound)?;
        }
        Ok(node)
    }

    /// Lets a machine see all changes in a folder, or those of one name.
    pub fn reveal(&mut self, folder: Inode, name: Option<&str>, machine: MachineId) {
        for change in &mut self.unseen {
            if change.folder == folder && name.is_none_or(|name| name == change.name) {
                change.shows_at[machine] = Duration::ZERO;
            }
        }
    }

    /// The names in a folder, in order.
    pub fn list(&mut self, folder: Inode, viewer: Viewer) -> io::Result<Vec<(String, Inode)>> {
        let Node::Folder { names, cached_by } = &mut self.nodes[folder] else {
            return Err(ErrorKind::NotADirectory.into());
        };
        let mut names = names.clone();
        if let Some((machine, now)) = viewer {
            cached_by[machine] = true;
            let unseen =
                self.unseen.iter().filter(|it| it.folder == folder && it.shows_at[machine] > now);
            for change in unseen.rev() {
                self.was_stale = true;
                match change.before {
                    Some(before) => names.insert(change.name.clone(), before),
                    None => names.remove(&change.name),
                };
            }
        }
        Ok(names.into_iter().collect())
    }

    /// Gives names to nodes or takes them away, as one change.
    pub fn change(
        &mut self,
        changes: &[(Inode, &str, Option<Inode>)],
        now: Duration,
        late: ShowsAt,
    ) {
        self.sequence += 1;
        self.unseen.retain(|change| change.shows_at.iter().any(|&at| at > now));
        for &(folder, name, node) in changes {
            let Node::Folder { names, cached_by } = &mut self.nodes[folder] else { continue };
            let before = match node {
                Some(node) => names.insert(name.to_owned(), node),
                None => names.remove(name),
            };
            let shows_at = std::array::from_fn(|it| if cached_by[it] { late[it] } else { now });
            let change = || Change {
                folder,
                name: name.to_owned(),
                before,
                sequence: self.sequence,
                shows_at,
            };
            if shows_at.iter().any(|&at| at > now) {
                self.unseen.push(change());
            }
            self.unflushed.push(change());
        }
    }

    /// Flushes a node, and with it all changes to folders.
    pub fn flush(&mut self, node: Inode, machine: MachineId) {
        self.unflushed.clear();
        if let Node::File(file) = &mut self.nodes[node] {
            file.unflushed.take_if(|write| write.writer == machine);
        }
    }

    /// Flushes all that a machine has written.
    pub fn flush_all(&mut self, machine: MachineId) {
        for node in 0..self.nodes.len() {
            self.flush(node, machine);
        }
    }

    /// Takes back the changes to folders from some point on, and returns how many those were.
    pub fn lose_names(&mut self, rng: &mut Rng) -> usize {
        let Some(oldest) = self.unflushed.first().map(|change| change.sequence) else { return 0 };
        let first_lost = if rng.bool() { oldest } else { rng.u64(oldest..=self.sequence + 1) };
        let mut lost = std::mem::take(&mut self.unflushed);
        lost.retain(|change| change.sequence >= first_lost);
        for Change { folder, name, before, .. } in lost.iter().rev() {
            if let Node::Folder { names, .. } = &mut self.nodes[*folder] {
                match before {
                    Some(before) => names.insert(name.clone(), *before),
                    None => names.remove(name),
                };
            }
        }
        lost.len()
    }

    /// Takes back some of a machine's unflushed writes, and returns how many files that hit. A file
    /// that has only grown may keep a part of the new bytes.
    pub fn lose_contents(&mut self, machine: MachineId, rng: &mut Rng) -> usize {
        let mut hit = 0;
        for node in &mut self.nodes {
            let Node::File(file) = node else { continue };
            let Some(write) = file.unflushed.take_if(|write| write.writer == machine) else {
                continue;
            };
            match rng.u32(..3) {
                0 => continue,
                1 if file.content.starts_with(&write.before) => {
                    file.content.truncate(rng.usize(write.before.len()..=file.content.len()));
                }
                _ => file.content = write.before,
            }
            hit += 1;
        }
        hit
    }

    /// The real content of a file, if there is one at the path.
    pub fn content(&mut self, path: &Path) -> Option<&[u8]> {
        let node = self.find(path, None).ok()?;
        match &self.nodes[node] {
            Node::File(file) => Some(&file.content),
            _ => None,
        }
    }

    /// Calls `visit` with the folders above each file, its name and its real content.
    pub fn visit_files<'a>(&'a self, visit: &mut impl FnMut(&[&'a str], &'a str, &'a [u8])) {
        self.visit_below(ROOT, &mut Vec::new(), visit);
    }

    fn visit_below<'a>(
        &'a self,
        folder: Inode,
        above: &mut Vec<&'a str>,
        visit: &mut impl FnMut(&[&'a str], &'a str, &'a [u8]),
    ) {
        let Node::Folder { names, .. } = &self.nodes[folder] else { return };
        for (name, &node) in names {
            if let Node::File(file) = &self.nodes[node] {
                visit(above, name, &file.content);
            } else if name != "ledger" {
                above.push(name);
                self.visit_below(node, above, visit);
                above.pop();
            }
        }
    }
}
