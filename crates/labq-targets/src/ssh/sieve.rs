//! A host's disk as a transfer sees it under a job's `fetch`: with only a part of each run.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use labq_core::wanted::Wanted;
use labq_store::Result;
use labq_store::transfer::{AnyPath, Contents, Disk, Node, Piece, Step, Volume};

use super::link::Link;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// What is wanted of `saves/`, and all that lies beside it.
    Wanted,
    Rest,
}

pub struct Sieve<'a> {
    pub link: &'a mut Link,
    pub part: Part,
    /// By a run's folder on the host. Other folders are shown whole.
    pub rules: HashMap<PathBuf, &'a Wanted>,
    /// For each of those that has been listed: how much of it is not wanted.
    pub rests: HashMap<PathBuf, Volume>,
}

impl Disk for Sieve<'_> {
    fn list(&mut self, paths: Vec<AnyPath>) -> Result<Vec<Contents>> {
        let mut listed = self.link.list(paths.clone())?;
        for (AnyPath(folder), contents) in paths.into_iter().zip(&mut listed) {
            if let Some(wanted) = self.rules.get(&folder) {
                self.rests.insert(folder, sift(contents, wanted, self.part));
            }
        }
        Ok(listed)
    }

    fn read(&mut self, pieces: Vec<Piece>) -> Result<Vec<u8>> {
        self.link.read(pieces)
    }

    fn write(&mut self, steps: Vec<Step>, bytes: &[u8]) -> Result<()> {
        self.link.write(steps, bytes)
    }
}

/// Keeps one part of a run's folder, and gives the size of the rest.
fn sift(contents: &mut Contents, wanted: &Wanted, part: Part) -> Volume {
    let is_rest = |(AnyPath(path), node): &(AnyPath, Node)| {
        let inside = path.strip_prefix("saves").ok().filter(|path| path.file_name().is_some());
        inside.is_some_and(|path| !wanted.has(path, *node == Node::Folder))
    };
    let mut rest = Volume::default();
    for (_, node) in contents.iter().filter(|entry| entry.1 != Node::Folder && is_rest(entry)) {
        rest += Volume { files: 1, bytes: node.stamp().map_or(0, |stamp| stamp.size) };
    }
    // Empty folders are not worth leaving behind.
    if part == Part::Rest || rest.files > 0 {
        let own = contents.iter().filter(|entry| is_rest(entry) == (part == Part::Rest));
        let kept: HashSet<PathBuf> =
            own.flat_map(|(path, _)| path.0.ancestors()).map(Path::to_owned).collect();
        contents.retain(|(path, _)| kept.contains(&path.0));
    }
    rest
}
