//! A host's disk as a transfer of runs sees it: without what a job's `fetch` leaves out, and
//! without what cannot be read.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use labq_core::fetch_filter::FetchFilter;
use labq_core::text::{first_few, printable};
use labq_store::transfer::{AnyPath, Contents, Disk, FileChunk, Node, Readable, Volume, WriteOp};
use labq_store::{Result, files};

use crate::link::Link;
use crate::wire::{ListReadable, protocol_error};

/// Which part of a run's folder a transfer takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FetchPart<'a> {
    /// What is wanted of `saves/`, and all that lies beside it.
    Wanted,
    /// What is not filter, and these paths, which could not be read at the first try.
    Rest(&'a [AnyPath]),
}

/// What is not downloaded with the wanted part of a run.
#[derive(Debug, Clone, Default)]
pub struct LeftOut {
    pub volume: Volume,
    /// The paths among those that cannot be read.
    pub unreadable: Vec<AnyPath>,
}

/// A host's disk that shows only one part of each run's folder.
pub struct FilteredDisk<'a> {
    pub link: &'a mut Link,
    pub part: FetchPart<'a>,
    /// By a run's folder on the host. Of other folders, all is filter.
    pub filters: BTreeMap<PathBuf, &'a FetchFilter>,
    /// What was left out of each folder that has been listed.
    pub left_out: BTreeMap<PathBuf, LeftOut>,
    /// The permissions of the folders that have been listed.
    modes: BTreeMap<PathBuf, u32>,
}

impl<'a> FilteredDisk<'a> {
    pub fn new(
        link: &'a mut Link,
        part: FetchPart<'a>,
        filters: BTreeMap<PathBuf, &'a FetchFilter>,
    ) -> Self {
        Self { link, part, filters, left_out: BTreeMap::new(), modes: BTreeMap::new() }
    }
}

impl LeftOut {
    /// Names the paths that cannot be read, for a message.
    pub fn unreadable_names(&self) -> String {
        printable(&first_few(self.unreadable.iter().map(|path| path.0.display()), 3))
    }
}

impl Disk for FilteredDisk<'_> {
    fn list(&mut self, paths: Vec<AnyPath>) -> Result<Vec<Contents>> {
        let listed = self.link.ask(&ListReadable(paths.clone()))?;
        if listed.len() != paths.len() {
            return Err(protocol_error("a short listing"));
        }
        let mut all = Vec::new();
        for (AnyPath(folder), Readable { mut contents, unreadable, folder_modes }) in
            paths.into_iter().zip(listed)
        {
            let mut volume =
                keep_part(&mut contents, self.filters.get(&folder).copied(), self.part);
            volume.files += unreadable.len() as u64;
            let in_full = |(path, mode): (AnyPath, u32)| (files::under(&folder, &path.0), mode);
            self.modes.extend(folder_modes.into_iter().map(in_full));
            self.left_out.insert(folder, LeftOut { volume, unreadable });
            all.push(contents);
        }
        Ok(all)
    }

    fn modes(&mut self, paths: Vec<AnyPath>) -> Result<Vec<Option<u32>>> {
        Ok(paths.iter().map(|path| self.modes.get(&path.0).copied()).collect())
    }

    fn read(&mut self, chunks: Vec<FileChunk>) -> Result<Vec<u8>> {
        self.link.read(chunks)
    }

    fn write(&mut self, steps: Vec<WriteOp>, bytes: &[u8]) -> Result<()> {
        self.link.write(steps, bytes)
    }
}

/// Keeps one part of a run's folder, and gives the size of the rest.
fn keep_part(contents: &mut Contents, filter: Option<&FetchFilter>, part: FetchPart<'_>) -> Volume {
    let was_unreadable = match part {
        FetchPart::Wanted => &[],
        FetchPart::Rest(paths) => paths,
    };
    let is_rest = |(AnyPath(path), node): &(AnyPath, Node)| {
        let inside = path.strip_prefix("saves").ok().filter(|path| path.file_name().is_some());
        inside
            .zip(filter)
            .is_some_and(|(path, filter)| !filter.includes(path, *node == Node::Folder))
            || was_unreadable.iter().any(|above| path.starts_with(&above.0))
    };
    let mut rest = Volume::default();
    for entry @ (path, node) in contents.iter() {
        if is_rest(entry) && (*node != Node::Folder || was_unreadable.contains(path)) {
            rest += Volume { files: 1, bytes: node.stamp().map_or(0, |stamp| stamp.size) };
        }
    }
    // Empty folders are not worth leaving behind.
    let takes_rest = part != FetchPart::Wanted;
    if takes_rest || rest.files > 0 {
        let own = contents.iter().filter(|entry| is_rest(entry) == takes_rest);
        let kept: BTreeSet<PathBuf> =
            own.flat_map(|(path, _)| path.0.ancestors()).map(Path::to_owned).collect();
        contents.retain(|(path, _)| kept.contains(&path.0));
    }
    rest
}
