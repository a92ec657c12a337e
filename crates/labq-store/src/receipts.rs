//! What a host remembers of the data files that it has compared with the user's, or was sent.
//!
//! A receipt says that one version of a file here and one on the user's machine have the same
//! content. While neither version changes, neither file is read again. Receipts also tell labq's
//! own copies from what a run wrote. Without them, every file counts as a run's.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use fs_err as fs;
use serde::{Deserialize, Serialize};

use crate::files::under;
use crate::transfer::{AnyPath, Contents, Disk, Node, OwnDisk, Stamp, is_part};
use crate::{Result, Store, dataset, files};

/// A record that one version of a host's file has the same content as the user's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// The [`Node::version`] on the user's machine.
    pub here: u64,
    /// The version on the host, or `None` while the file is being sent.
    pub there: Option<u64>,
    /// Whether labq sent the file. If not, it was found to be the same, and so may be a run's.
    pub was_sent: bool,
}

/// A request to a host for what it has of some data.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HoldingsQuery {
    /// The root of the store that has the receipts.
    pub keeper: PathBuf,
    pub root: AnyPath,
    /// The parts of `root` to look at. `""` is all of it.
    pub parts: Vec<AnyPath>,
    pub view: View,
}

/// How a host lists the files of some data.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum View {
    /// Links are not followed, so that nothing is written through one.
    ForSending,
    /// Links are not followed, and the sizes are current, since runs may just have written there.
    ForDownloading,
    /// Links are followed as in [`dataset::list`], for data that labq never writes to.
    AsRunsSeeIt,
}

/// What a host has of some data. Paths are relative to the query's root.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Holdings {
    pub contents: Contents,
    /// The receipts, including those of files that are gone.
    pub receipts: Vec<(AnyPath, Receipt)>,
}

impl HoldingsQuery {
    /// Lists the requested parts on this machine, with their receipts.
    pub fn answer(&self) -> Result<Holdings> {
        let root = &self.root.0;
        let parts: Vec<PathBuf> = self.parts.iter().map(|part| part.0.clone()).collect();
        let mut contents = list_parts(root, &parts, |path| match self.view {
            View::ForSending => OwnDisk::real().contents(path),
            View::ForDownloading => Ok(OwnDisk::real().list_current(path)?),
            View::AsRunsSeeIt => Ok(dataset::list(path)?),
        })?;
        // If a part is a single file, its unfinished transfer lies beside it.
        for folder in folders_above(&parts).into_iter().filter(|above| root.join(above).is_dir()) {
            for entry in files::entries(&root.join(folder))? {
                if is_part(&entry.file_name()) && entry.file_type()?.is_file() {
                    let node = Node::File(Stamp::of(&entry.metadata()?));
                    contents.push((AnyPath(folder.join(entry.file_name())), node));
                }
            }
        }
        let asked: HashSet<&Path> = parts.iter().map(PathBuf::as_path).collect();
        let above = folders_above(&parts);
        let mut receipts = Vec::new();
        for (path, receipt) in read(&self.keeper)? {
            if let Ok(path) = path.strip_prefix(root)
                && (above.contains(path) || path.ancestors().any(|part| asked.contains(part)))
            {
                receipts.push((AnyPath(path.to_owned()), receipt));
            }
        }
        Ok(Holdings { contents, receipts })
    }
}

/// A file or a link that this host has a receipt for.
#[derive(Debug)]
pub struct SentFile {
    pub path: PathBuf,
    version: u64,
}

impl SentFile {
    /// A link always counts as unchanged, since its target has a receipt of its own.
    pub fn is_as_sent(&self) -> bool {
        let found = self.path.symlink_metadata();
        found.is_ok_and(|it| it.is_symlink() || Stamp::of(&it).version == self.version)
    }
}

/// Returns the files that were sent to `root`. There are none for data that labq has not sent.
pub fn sent_files(root: &Path) -> io::Result<Vec<SentFile>> {
    let receipts = store_of(root).map(read).transpose()?.unwrap_or_default();
    let sent = |(path, receipt): (PathBuf, Receipt)| {
        let version = receipt.there.filter(|it| *it != Node::Folder.version())?;
        path.starts_with(root).then_some(SentFile { path, version })
    };
    Ok(receipts.into_iter().filter_map(sent).collect())
}

/// Returns the files that were sent to `root` and are gone, relative to it.
pub fn lost_files(root: &Path) -> io::Result<Vec<PathBuf>> {
    let sent = sent_files(root)?;
    let mut expected: BTreeMap<&Path, Vec<&Path>> = BTreeMap::new();
    for SentFile { path, .. } in &sent {
        expected.entry(files::parent(path)).or_default().push(path);
    }
    // On a cluster's file system, listing a folder costs much less than asking for each file.
    let mut lost = Vec::new();
    for (folder, paths) in expected {
        let present: HashSet<PathBuf> = files::entries(folder)?.iter().map(|e| e.path()).collect();
        let gone = paths.into_iter().filter(|path| !present.contains(*path));
        let gone = gone.filter(|path| !files::real_fs().exists_now(path));
        lost.extend(gone.filter_map(|path| path.strip_prefix(root).ok()).map(Path::to_owned));
    }
    Ok(lost)
}

/// Whether any store above a path has receipts. A purge can take them along with the data.
pub fn exist_for(path: &Path) -> bool {
    store_of(path).is_some()
}

/// Returns the root of the store that has the receipts for a path.
fn store_of(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).find(|above| receipts_file(above).exists())
}

/// Makes one listing of several parts of a folder, none of which lies in another.
pub fn list_parts(
    root: &Path,
    parts: &[PathBuf],
    mut list: impl FnMut(&Path) -> Result<Contents>,
) -> Result<Contents> {
    let above = folders_above(parts).into_iter().filter(|folder| root.join(folder).is_dir());
    let mut contents: Contents =
        above.map(|folder| (AnyPath(folder.to_owned()), Node::Folder)).collect();
    for part in parts {
        let listed = list(&under(root, part))?.into_iter();
        contents.extend(listed.map(|(path, node)| (AnyPath(under(part, &path.0)), node)));
    }
    Ok(contents)
}

/// Returns the folders above the parts, each before those that are in it.
fn folders_above(parts: &[PathBuf]) -> BTreeSet<&Path> {
    parts.iter().flat_map(|part| part.ancestors().skip(1)).collect()
}

fn receipts_file(store_root: &Path) -> PathBuf {
    Store::unchecked_at(store_root).state().join("receipts.json")
}

/// Reads the receipts, by the files' full paths. A damaged file counts as empty.
pub(crate) fn read(store_root: &Path) -> io::Result<BTreeMap<PathBuf, Receipt>> {
    let json = files::optional(fs::read(receipts_file(store_root)))?.unwrap_or_default();
    let stored: Vec<(AnyPath, Receipt)> = serde_json::from_slice(&json).unwrap_or_default();
    Ok(stored.into_iter().map(|(path, receipt)| (path.0, receipt)).collect())
}

/// Sets the receipts of some full paths, and removes those that are `None`.
pub fn amend(store_root: &Path, changes: Vec<(AnyPath, Option<Receipt>)>) -> io::Result<()> {
    let mut receipts = read(store_root)?;
    for (AnyPath(path), change) in changes {
        match change {
            Some(receipt) => receipts.insert(path, receipt),
            None => receipts.remove(&path),
        };
    }
    let stored: Vec<_> = receipts.into_iter().map(|(path, kept)| (AnyPath(path), kept)).collect();
    fs::create_dir_all(files::parent(&receipts_file(store_root)))?;
    files::real_fs().replace_json(&receipts_file(store_root), &stored)
}
