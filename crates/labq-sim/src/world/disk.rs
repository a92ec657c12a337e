//! A disk that forgets what was not flushed, and a drive that shows changes late.
//!
//! As on ext4 and XFS, changes to folders reach a disk in order, and any flush takes them all
//! along. The content of a file is safe only once that file is flushed. A drive's server never
//! fails, so there a machine can only lose content that it has written and nobody has read.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::files::{Content, Path};
use super::{MACHINES, Machine};

struct Version {
    /// `None` for a removal.
    content: Option<Content>,
    writer: Machine,
    /// The two halves of a rename have the same.
    sequence: u64,
    is_flushed: bool,
    shows_at: [u64; MACHINES],
}

#[derive(Default)]
pub struct Disk {
    pub is_shared: bool,
    /// Oldest first.
    files: BTreeMap<Path, Vec<Version>>,
    sequence: u64,
    /// Changes to folders are safe up to here.
    committed: u64,
}

#[derive(Default)]
pub struct Loss {
    pub names: Vec<Path>,
    pub contents: Vec<Path>,
}

impl Disk {
    /// What is really there, as an exclusive create finds it.
    pub fn latest(&self, path: Path) -> Option<&Content> {
        self.files.get(&path)?.last()?.content.as_ref()
    }

    pub fn all(&self) -> impl Iterator<Item = (Path, &Content)> {
        self.files.iter().filter_map(|(&path, all)| Some((path, all.last()?.content.as_ref()?)))
    }

    /// What a machine sees, and whether that is out of date.
    pub fn read(&mut self, path: Path, reader: Machine, now: u64) -> (Option<Content>, bool) {
        let Some(versions) = self.files.get_mut(&path) else { return (None, false) };
        let Some(seen) = versions.iter().rposition(|version| version.shows_at[reader] <= now)
        else {
            return (None, !versions.is_empty());
        };
        let is_stale = seen + 1 < versions.len();
        let version = &mut versions[seen];
        version.is_flushed |= version.writer != reader;
        (version.content.clone(), is_stale)
    }

    /// Makes a machine's cache ask the server.
    pub fn reveal(&mut self, path: Path, reader: Machine) {
        if let Some(version) = self.files.get_mut(&path).and_then(|all| all.last_mut()) {
            version.shows_at[reader] = 0;
        }
    }

    /// Makes several changes as one.
    pub fn write(
        &mut self,
        changes: impl IntoIterator<Item = (Path, Option<Content>)>,
        writer: Machine,
        shows_at: [u64; MACHINES],
    ) {
        self.sequence += 1;
        for (path, content) in changes {
            let sequence = self.sequence;
            let version = Version { content, writer, sequence, is_flushed: false, shows_at };
            self.files.entry(path).or_default().push(version);
        }
    }

    pub fn sync(&mut self, paths: &[Path], machine: Machine) {
        self.committed = self.sequence;
        for path in paths {
            let versions = self.files.get_mut(path).into_iter().flatten();
            versions.for_each(|version| version.is_flushed |= version.writer == machine);
        }
    }

    /// Flushes all that a machine has written.
    pub fn write_back(&mut self, machine: Machine) {
        let versions = self.files.values_mut().flatten();
        versions.for_each(|version| version.is_flushed |= version.writer == machine);
    }

    /// Drops some of what this machine has written and not flushed.
    pub fn cut_power(&mut self, machine: Machine, rng: &mut Rng) -> Loss {
        let kept = match (self.is_shared, rng.bool()) {
            (true, _) => self.sequence,
            (false, true) => self.committed,
            (false, false) => rng.u64(self.committed..=self.sequence),
        };
        let mut loss = Loss::default();
        for (&path, versions) in &mut self.files {
            let before = versions.len();
            versions.retain(|version| version.sequence <= kept);
            if path.is_written_in_place() {
                let is_safe = |version: &Version| version.is_flushed || version.writer != machine;
                let safe = versions.iter().rposition(is_safe).map_or(0, |last| last + 1);
                versions.truncate(rng.u32(safe as u32..=versions.len() as u32) as usize);
                versions.iter_mut().for_each(|v| v.is_flushed |= v.writer == machine);
                loss.contents.extend((versions.len() < before).then_some(path));
            } else {
                loss.names.extend((versions.len() < before).then_some(path));
            }
        }
        self.committed = self.sequence;
        loss
    }
}
