//! Deciding what a push does to a host's copy. Only what labq sent itself is ever deleted.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use labq_store::dataset::is_hidden;
use labq_store::files::modes;
use labq_store::transfer::{AnyPath, Node, is_part};

use super::by_path;
use super::matching::HostCopy;
use super::source::Source;

/// What makes a host's copy the same as its source. Paths are relative to the source.
#[derive(Debug, Default)]
pub(super) struct PushPlan {
    /// What is to be sent.
    pub due: BTreeSet<PathBuf>,
    /// Files and links that labq sent, and that are gone here.
    pub deleted: Vec<PathBuf>,
    /// What is in the way or gone here, and may be the only copy.
    pub set_aside: Vec<PathBuf>,
    /// Folders that are gone here, and that hold nothing after the above. Inner ones come first.
    pub emptied: Vec<PathBuf>,
    /// What has a receipt, and is gone on both sides.
    pub forgotten: Vec<PathBuf>,
    /// Files whose content is right, each with the mode that it has here.
    pub modes: Vec<(PathBuf, u32)>,
}

/// How a push would alter what a run sees at one path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Alteration {
    Added,
    /// It gets other content, or goes away.
    Changed,
}

impl PushPlan {
    pub fn new(source: &Source, copy: &HostCopy) -> Self {
        let mut plan = Self::default();
        plan.clear_the_way(source, copy);

        let (here, there) = (by_path(&source.contents), by_path(&copy.contents));
        for (path, receipt) in &copy.receipts {
            let is_gone = !here.contains_key(&**path) && !there.contains_key(&**path);
            if is_gone && receipt.there.is_some() && !source.is_skipped(path) {
                plan.forgotten.push(path.clone());
            }
        }
        for (AnyPath(path), ours) in &source.contents {
            if source.is_skipped(path) {
                continue;
            }
            let is_taken = |above: &Path| {
                source.is_hosts_own(above)
                    && there.get(above).is_some_and(|node| **node != Node::Folder || above == path)
            };
            if copy.same.contains(path) {
                let mode = |node: &Node| node.stamp()?.mode;
                if let Some((own, other)) = mode(ours).zip(there.get(&**path).and_then(|n| mode(n)))
                    && modes::narrowed(other, own) != other
                {
                    plan.modes.push((path.clone(), own));
                }
            } else if !path.ancestors().any(is_taken) {
                plan.due.insert(path.clone());
            }
        }
        plan
    }

    /// Goes by the host's listing, which follows no link, from the inside out.
    fn clear_the_way(&mut self, source: &Source, copy: &HostCopy) {
        let (here, filled_here) = (by_path(&source.contents), with_files(&source.contents));
        // An empty folder or a dangling link is what a disk looks like that is not mounted.
        let is_unmounted = |path: &Path| {
            let nearest = path.ancestors().skip(1).find(|above| here.contains_key(above));
            nearest.is_some_and(|above| !filled_here.contains(above))
        };
        let mut filled: HashSet<&Path> = HashSet::new();
        for (AnyPath(path), theirs) in copy.contents.iter().rev() {
            if path.iter().any(is_part) {
                continue;
            }
            let ours = here.get(&**path);
            let is_left_alone = source.is_hosts_own(path) || source.is_skipped(path);
            // With nothing here and no receipt, it is a run's.
            let is_a_runs = ours.is_none() && !copy.receipts.contains_key(path);
            if is_left_alone || is_a_runs || copy.same.contains(path) {
                filled.extend(path.ancestors().skip(1));
            } else if *theirs == Node::Folder {
                if !filled.contains(&**path) {
                    self.emptied.push(path.clone());
                } else if ours.is_some() {
                    self.set_aside.push(path.clone());
                }
            } else if !copy.is_as_sent(path, theirs) || (ours.is_none() && is_unmounted(path)) {
                self.set_aside.push(path.clone());
            } else if ours.is_none() {
                self.deleted.push(path.clone());
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        let Self { due, deleted, set_aside, emptied, forgotten, modes } = self;
        due.is_empty()
            && modes.is_empty()
            && [deleted, set_aside, emptied, forgotten].iter().all(|paths| paths.is_empty())
    }

    /// Leaves some files as the host has them.
    pub fn leave(&mut self, paths: &BTreeSet<PathBuf>) {
        self.due.retain(|path| !paths.contains(path));
        self.set_aside.retain(|path| !paths.contains(path));
    }

    /// What runs on the host could notice. Putting back a file that the host has lost is not among
    /// that, nor is filling a writable set.
    pub fn alterations(&self, source: &Source, copy: &HostCopy) -> Vec<(&Path, Alteration)> {
        let (here, there) = (by_path(&source.contents), by_path(&copy.contents));
        let mut all = Vec::new();
        for path in &self.due {
            let Some(&ours) = here.get(&**path) else { continue };
            if there.contains_key(&**path) {
                all.push((&**path, Alteration::Changed));
            } else if *ours != Node::Folder
                && !source.is_hosts_own(path)
                && !copy.has_had(path, ours)
            {
                all.push((&**path, Alteration::Added));
            }
        }
        let gone = self.deleted.iter().chain(&self.set_aside).filter(|p| !self.due.contains(*p));
        let gone = gone.chain(self.forgotten.iter().filter(|path| !source.is_hosts_own(path)));
        all.extend(gone.map(|path| (&**path, Alteration::Changed)));
        all
    }
}

/// The paths that are files or have files below them. Hidden ones, such as `.gitkeep`, do not count
/// for their folders.
pub(super) fn with_files<'a>(
    contents: impl IntoIterator<Item = &'a (AnyPath, Node)>,
) -> HashSet<&'a Path> {
    let mut found = HashSet::new();
    for (AnyPath(path), _) in contents.into_iter().filter(|(_, node)| node.stamp().is_some()) {
        for above in path.ancestors() {
            if !found.insert(above) || above.file_name().is_some_and(is_hidden) {
                break;
            }
        }
    }
    found
}
