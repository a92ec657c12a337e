//! Decides what a push does to a host's copy. Only what labq sent itself is ever deleted.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use labq_store::dataset::is_hidden;
use labq_store::files::modes;
use labq_store::transfer::{AnyPath, Node, is_part};

use super::by_path;
use super::matching::HostCopy;
use super::source::Source;

/// The changes that make a host's copy the same as its source. Paths are relative to the source.
#[derive(Debug, Default)]
pub(super) struct PushPlan {
    /// The paths that are to be sent.
    pub due: BTreeSet<PathBuf>,
    /// Files and links that labq sent, and that are gone here.
    pub deleted: Vec<PathBuf>,
    /// Paths to move aside, since they are in the way or gone here, but may be the only copy.
    pub set_aside: Vec<PathBuf>,
    /// Folders that are gone here, and that hold nothing after the above. Inner ones come first.
    pub emptied: Vec<PathBuf>,
    /// Paths that have a receipt, but are gone on both sides.
    pub forgotten: Vec<PathBuf>,
    /// Files whose content is right, each with the mode that it has here.
    pub modes: Vec<(PathBuf, u32)>,
}

/// How a push would alter what a run sees at one path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Alteration {
    Added,
    /// The path gets other content, or goes away.
    Changed,
}

impl PushPlan {
    pub fn new(source: &Source, copy: &HostCopy) -> Self {
        let mut plan = Self::default();
        plan.plan_removals(source, copy);

        let here = by_path(&source.contents);
        let there = by_path(&copy.contents);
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

    /// Decides what to delete or set aside. It walks the host's listing, which follows no link,
    /// from the inside out.
    fn plan_removals(&mut self, source: &Source, copy: &HostCopy) {
        let here = by_path(&source.contents);
        let filled_here = paths_with_files(&source.contents);
        // A disk that is not mounted looks like an empty folder or a dangling link.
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
            // A path that has no local counterpart and no receipt was written by a run.
            let belongs_to_a_run = ours.is_none() && !copy.receipts.contains_key(path);
            if is_left_alone || belongs_to_a_run || copy.same.contains(path) {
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
    pub fn leave_alone(&mut self, paths: &BTreeSet<PathBuf>) {
        self.due.retain(|path| !paths.contains(path));
        self.set_aside.retain(|path| !paths.contains(path));
    }

    /// Returns the changes that runs on the host could notice. Restoring a file that the host has
    /// lost does not count, nor does filling a writable data set.
    pub fn alterations(&self, source: &Source, copy: &HostCopy) -> Vec<(&Path, Alteration)> {
        let here = by_path(&source.contents);
        let there = by_path(&copy.contents);
        let mut alterations = Vec::new();
        for path in &self.due {
            let Some(&ours) = here.get(&**path) else { continue };
            if there.contains_key(&**path) {
                alterations.push((&**path, Alteration::Changed));
            } else if *ours != Node::Folder
                && !source.is_hosts_own(path)
                && !copy.has_had(path, ours)
            {
                alterations.push((&**path, Alteration::Added));
            }
        }
        let gone = self.deleted.iter().chain(&self.set_aside).filter(|p| !self.due.contains(*p));
        let gone = gone.chain(self.forgotten.iter().filter(|path| !source.is_hosts_own(path)));
        alterations.extend(gone.map(|path| (&**path, Alteration::Changed)));
        alterations
    }
}

/// Returns the paths that are files or have files below them. Hidden files, such as `.gitkeep`, do
/// not count for their folders.
pub(super) fn paths_with_files<'a>(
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
