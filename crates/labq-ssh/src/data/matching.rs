//! Finds out which files on a host are the same as on this machine.
//!
//! Size and time prove nothing. Two files are the same if a receipt says so, or if both were read.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use labq_core::remote::SharedFs;
use labq_engine::link::Link;
use labq_engine::wire::protocol_error;
use labq_node::relay::requests::{AmendReceipts, Hash, ListHoldings};
use labq_store::files::under;
use labq_store::receipts::{Holdings, HoldingsQuery, Receipt, View};
use labq_store::transfer::{AnyPath, Contents, Node};
use labq_store::{Result, files};

use super::source::Source;
use super::{DataSync, by_path, place};

const HASHED_AT_ONCE: usize = 256;

/// A host's copy of a source.
pub(super) struct HostCopy {
    pub contents: Contents,
    pub receipts: HashMap<PathBuf, Receipt>,
    /// The paths that are known to hold the same content as on this machine.
    pub same: HashSet<PathBuf>,
}

impl HostCopy {
    /// Returns whether labq sent this file, and nothing has touched it since.
    pub fn is_as_sent(&self, path: &Path, node: &Node) -> bool {
        let receipt = self.receipts.get(path);
        receipt.is_some_and(|receipt| receipt.was_sent && receipt.there == Some(node.version()))
    }

    /// Returns whether the host has once had this version of a local file.
    pub fn has_had(&self, path: &Path, ours: &Node) -> bool {
        let receipt = self.receipts.get(path);
        receipt.is_some_and(|receipt| receipt.here == ours.version() && receipt.there.is_some())
    }
}

impl DataSync<'_> {
    /// Returns the store with the receipts for a path on the host. Those for a drive are on it.
    pub(super) fn receipt_store(&self, there: &Path) -> PathBuf {
        let is_on_drive =
            self.request.shared_fs() != SharedFs::None && there.starts_with(&self.host_setup.store);
        if is_on_drive { self.host_setup.store.clone() } else { self.host_setup.local_dir.clone() }
    }

    /// Lists the host's copy with its receipts, and reads no file's content.
    pub(super) fn list_host_copy(&mut self, source: &Source, view: View) -> Result<HostCopy> {
        let query = HoldingsQuery {
            keeper: self.receipt_store(&source.there),
            root: AnyPath(source.there.clone()),
            parts: source.parts.iter().cloned().map(AnyPath).collect(),
            view,
        };
        let Holdings { contents, receipts } = match self.due_dirs.take() {
            None => self.link.ask(&ListHoldings(query))?,
            Some(dirs) => {
                let (has_rsync, (holdings, _)) = self.link.ask_both(&dirs, &ListHoldings(query))?;
                self.has_rsync = Some(has_rsync);
                holdings
            }
        };
        let mut receipts: HashMap<PathBuf, Receipt> =
            receipts.into_iter().map(|(path, receipt)| (path.0, receipt)).collect();
        for part in &source.parts {
            let sent: Vec<AnyPath> = files::real_fs()
                .read_json(&self.legacy_sent_list(source, part))
                .unwrap_or_default();
            for AnyPath(path) in sent {
                let unchecked = Receipt { here: 0, there: None, was_sent: true };
                receipts.entry(under(part, &path)).or_insert(unchecked);
            }
        }
        Ok(HostCopy { contents, receipts, same: HashSet::new() })
    }

    /// Returns the file in which releases without receipts recorded the paths that they had sent.
    pub(super) fn legacy_sent_list(&self, source: &Source, part: &Path) -> PathBuf {
        let key = format!("{} {}", self.link.host.name(), under(&source.there, part).display());
        self.store.state().join("sent").join(labq_core::short_hash(key))
    }

    /// Fills in `copy.same`, for the paths that `matters` is true of. It reads only the files of
    /// equal size that have no receipt, and gives them one.
    pub(super) fn match_identical_files(
        &mut self,
        source: &Source,
        copy: &mut HostCopy,
        matters: impl Fn(&Path) -> bool,
    ) -> Result<()> {
        let there = by_path(&copy.contents);
        let mut to_hash = Vec::new();
        let mut confirmed = Vec::new();
        for (AnyPath(path), ours) in source.contents.iter().filter(|(path, _)| matters(&path.0)) {
            let Some(&theirs) = there.get(&**path) else { continue };
            let versions = (ours.version(), Some(theirs.version()));
            if copy.receipts.get(path).is_some_and(|kept| (kept.here, kept.there) == versions) {
                copy.same.insert(path.clone());
                continue;
            }
            match (ours, theirs) {
                // It is one and the same file, on a disk that both machines have.
                (Node::File(_), _) if ours == theirs => {
                    copy.same.insert(path.clone());
                }
                (Node::File(own), Node::File(other)) if own.size == other.size => {
                    to_hash.push((&**path, ours, theirs))
                }
                _ if ours == theirs => confirmed.push((&**path, ours, theirs)),
                _ => {}
            }
        }
        let to_read: Vec<_> = to_hash.iter().map(|&(path, ours, _)| (path, ours)).collect();
        let are_same = self.compare_hashes(source, &to_read)?;
        for (file, is_same) in to_hash.into_iter().zip(are_same) {
            if is_same {
                confirmed.push(file);
            }
        }

        let mut changes = Vec::new();
        for (path, ours, theirs) in confirmed {
            let here = ours.version();
            let there = Some(theirs.version());
            // If both sides have changed to the same content, that may be a run's work.
            let was_sent = copy.receipts.get(path).is_some_and(|old| {
                old.was_sent && (old.here == here || old.there == there || old.there.is_none())
            });
            let receipt = Receipt { here, there, was_sent };
            copy.receipts.insert(path.to_owned(), receipt);
            copy.same.insert(path.to_owned());
            changes.push((path, Some(receipt)));
        }
        self.amend_receipts(source, changes)
    }

    /// Hashes these files here and on the host, and returns for each whether the two are the same.
    pub(super) fn compare_hashes(
        &mut self,
        source: &Source,
        files: &[(&Path, &Node)],
    ) -> Result<Vec<bool>> {
        let bytes_in = |files: &[(&Path, &Node)]| -> u64 {
            files.iter().filter_map(|(_, node)| node.stamp()).map(|stamp| stamp.size).sum()
        };
        let task = format!("Reading {} here and on {}", source.title(), place(self.host_setup));
        let total = bytes_in(files);
        let mut done = 0;
        let mut are_same = Vec::new();
        for chunk in files.chunks(HASHED_AT_ONCE) {
            let paths = chunk.iter().map(|(path, _)| AnyPath(under(&source.there, path))).collect();
            let hash_ours = || chunk.iter().map(|(path, _)| source.hash(path)).collect();
            let (theirs, ours): (_, io::Result<Vec<_>>) = std::thread::scope(|scope| {
                let ours = scope.spawn(hash_ours);
                let theirs = hashes_on(self.link, paths);
                let cut_short = |_| Err(io::Error::other("reading was cut short"));
                (theirs, ours.join().unwrap_or_else(cut_short))
            });
            let pairs = ours?.into_iter().zip(theirs?);
            are_same.extend(pairs.map(|(ours, theirs)| ours.is_some() && ours == theirs));
            done += bytes_in(chunk);
            self.request.progress_sink.progress(&task, done, total);
        }
        Ok(are_same)
    }

    /// Changes the host's receipts for some of a source's paths.
    pub(super) fn amend_receipts(
        &mut self,
        source: &Source,
        changes: Vec<(&Path, Option<Receipt>)>,
    ) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        self.make_private()?;
        let in_full = |(path, receipt)| (AnyPath(under(&source.there, path)), receipt);
        let changes = changes.into_iter().map(in_full).collect();
        self.link.ask(&AmendReceipts { keeper: self.receipt_store(&source.there), changes })
    }
}

/// Asks a host for the hash of each file. A file that it cannot read has none.
fn hashes_on(link: &mut Link, paths: Vec<AnyPath>) -> Result<Vec<Option<String>>> {
    let asked = paths.len();
    let hashes = link.ask(&Hash(paths))?;
    if hashes.len() == asked { Ok(hashes) } else { Err(protocol_error("too few hashes")) }
}
