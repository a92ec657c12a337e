//! Merging a folder into a shared store on this machine, as `ludwig -e` does.

use std::collections::{HashMap, HashSet};
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use fs_err as fs;

use super::{AnyPath, Contents, Disk, Node, OwnDisk, SkipRule, Stamp, Transfer, modes};
use crate::dataset::InnerLinks;
use crate::files::under;
use crate::receipts::{self, Receipt};
use crate::{Result, Store, dataset, files};

/// Files that were in the way of a merge, and may be the only copies.
#[derive(Debug)]
pub struct SetAside {
    pub paths: Vec<PathBuf>,
    /// Where they are now.
    pub folder: PathBuf,
}

/// Copies what differs from `source` to the folder `name` in the store. It deletes nothing, and
/// overwrites only its own earlier copies.
pub fn merge(source: &Path, store: &Store, name: &Path) -> Result<Option<SetAside>> {
    store.create()?;
    let copy = store.root().join(name);
    let has_links = files::links::are_supported(&store.scratch());
    let links = if has_links { InnerLinks::Keep } else { InnerLinks::Follow };
    let (contents, _) = dataset::list_with_version(source, links)?;
    let mut present = OwnDisk::real().contents(&copy)?;
    let there: HashMap<&Path, &Node> = present.iter().map(|(path, n)| (&*path.0, n)).collect();
    // These receipts go by paths within the store, which each machine mounts in another place.
    let known = receipts::read(store.root())?;
    let mut to_copy = Contents::new();
    let mut in_the_way = Vec::new();
    let mut changes = Vec::new();
    for entry @ (AnyPath(path), ours) in &contents {
        let Some(&theirs) = there.get(&**path).filter(|theirs| **theirs != ours) else {
            to_copy.push(entry.clone());
            continue;
        };
        let receipt = known.get(&under(name, path));
        let receipt = receipt.filter(|receipt| receipt.there == Some(theirs.version()));
        let was_sent = receipt.is_some_and(|receipt| receipt.was_sent);
        if receipt.is_some_and(|receipt| receipt.here == ours.version()) {
            continue;
        }
        let (original, old) = (under(source, path), under(&copy, path));
        if let Some((own, other)) = ours.stamp().zip(theirs.stamp())
            && own.size == other.size
            && dataset::hash(&original)? == dataset::hash(&old)?
        {
            modes::narrow(&old, own.mode());
            changes.push((path, ours, was_sent));
            continue;
        }
        if !was_sent || ours.stamp().is_none() {
            in_the_way.push(path.clone());
        }
        to_copy.push(entry.clone());
    }

    let set_aside = set_aside(store, name, &in_the_way)?;
    let cleared: HashSet<&Path> = in_the_way.iter().map(PathBuf::as_path).collect();
    present.retain(|(path, _)| !path.0.ancestors().any(|above| cleared.contains(above)));
    for folder in to_copy.iter().filter(|(_, node)| *node == Node::Folder) {
        let path = &folder.0.0;
        if !under(&copy, path).is_dir() {
            make_shared_folder(&under(source, path), &under(&copy, path))?;
            present.push(folder.clone());
        }
    }
    Transfer {
        from: &mut OwnDisk::real(),
        to: &mut OwnDisk::real(),
        skip: SkipRule::Never,
        deadline: None,
    }
    .copy_listed(&(source.to_owned(), copy.clone()), &to_copy, &present, &|_| ())?;

    let sent = to_copy.iter().filter(|(_, node)| node.stamp().is_some());
    changes.extend(sent.map(|(path, node)| (&path.0, node, true)));
    let mut new_receipts = Vec::new();
    for (path, ours, was_sent) in changes {
        let there = Some(Stamp::of(&fs::metadata(under(&copy, path))?).version);
        let receipt = Receipt { here: ours.version(), there, was_sent };
        new_receipts.push((AnyPath(under(name, path)), Some(receipt)));
    }
    if !new_receipts.is_empty() {
        receipts::amend(store.root(), new_receipts)?;
    }
    Ok(set_aside)
}

/// Makes a folder in which whoever may enter the original may also write, if the umask allows.
fn make_shared_folder(original: &Path, copy: &Path) -> io::Result<()> {
    let mode = fs::metadata(original)?.mode() & 0o777;
    let writers = (mode & 0o011) << 1;
    let made = DirBuilder::new().mode(mode | writers | modes::OWNER).recursive(true).create(copy);
    made.map_err(|error| {
        io::Error::new(error.kind(), format!("cannot create {}: {error}", copy.display()))
    })
}

fn set_aside(store: &Store, name: &Path, paths: &[PathBuf]) -> Result<Option<SetAside>> {
    if paths.is_empty() {
        return Ok(None);
    }
    let folder = store.replaced_data().join(files::unique_token());
    fs::create_dir_all(store.replaced_data())?;
    // The files may have been private only by their folders.
    modes::make_private(&folder)?;
    let paths: Vec<PathBuf> = paths.iter().map(|path| under(name, path)).collect();
    for path in &paths {
        files::move_beside(&store.root().join(path), &folder.join(path))?;
    }
    Ok(Some(SetAside { paths, folder }))
}
