//! The space that labq takes for a project on this machine, and what of it can be made again.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use labq_core::description::Machine;
use labq_store::carried::Carried;
use labq_store::{Result, Tree, dataset, files, snapshot};
use serde::{Deserialize, Serialize};

use crate::data::cache::Cache;

const DRAFT_LIFE: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Results,
    /// Unfinished and failed ones, and what resuming runs have saved.
    Attempts,
    Trash,
    Data,
    Staged,
    Environments,
    Images,
    Code,
    Temporary,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Usage {
    pub kind: Kind,
    pub bytes: u64,
    /// Of those, what `gc` removes.
    pub spare: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Stocktaking {
    pub depot: PathBuf,
    /// `None` if another host has counted it.
    pub tree: Option<PathBuf>,
    /// Whether the depot is the project itself, whose other files are not labq's.
    pub is_project: bool,
    /// `None` on a login node.
    pub settings: Option<Machine>,
    /// It has unfinished runs, which may need any of it.
    pub is_busy: bool,
    /// Environments and images.
    pub kept: Vec<PathBuf>,
    pub kept_snapshots: Vec<String>,
    pub deletes: bool,
}

impl Stocktaking {
    /// Gives the figures from before anything is deleted.
    pub fn take(&self) -> Result<Vec<Usage>> {
        let (depot, tree) = (Tree::open(&self.depot)?, self.tree.as_deref().map(Tree::elsewhere));
        let of_tree = |parts: &[&str]| -> Vec<PathBuf> {
            tree.iter().flat_map(|tree| parts.iter().map(|part| tree.root().join(part))).collect()
        };
        let own = |name: &str| depot.state().join(name);
        let mut data = of_tree(&[".labq/data"]);
        data.push(depot.data());
        if !self.is_project {
            data.extend(
                entries(depot.root())?
                    .into_iter()
                    .filter(|path| *path != depot.runs() && *path != depot.state()),
            );
        }
        // Another command may be fetching.
        let is_old = |path: &PathBuf| {
            path.metadata().ok().and_then(|m| m.modified().ok()?.elapsed().ok()) > Some(DRAFT_LIFE)
        };
        let drafts = entries(&depot.scratch())?.into_iter().filter(is_old);
        let stock = [
            (Kind::Results, of_tree(&["runs/", ".labq/trials"]), Vec::new()),
            (
                Kind::Attempts,
                [
                    of_tree(&[".labq/attempts"]),
                    vec![Carried::root(&depot), own("work"), own("shells")],
                ]
                .concat(),
                Vec::new(),
            ),
            (Kind::Trash, of_tree(&[".labq/trash"]), Vec::new()),
            (Kind::Data, data, Vec::new()),
            (Kind::Environments, vec![depot.environments()], self.unkept(&depot.environments())?),
            (Kind::Images, vec![depot.images()], self.unkept(&depot.images())?),
            (Kind::Code, vec![own("snapshots")], self.spare_snapshots(&depot)?),
            (
                Kind::Temporary,
                vec![depot.scratch(), depot.views()],
                drafts.chain(entries(&depot.views())?).collect(),
            ),
        ];
        let mut usages = Vec::new();
        for (kind, all, mut spare) in stock {
            spare.retain(|_| !self.is_busy);
            let bytes = bytes_under(&all, &[]);
            let left = if spare.is_empty() { bytes } else { bytes_under(&all, &spare) };
            usages.push(Usage { kind, bytes, spare: bytes.saturating_sub(left) });
            spare
                .iter()
                .filter(|_| self.deletes)
                .try_for_each(|path| files::remove_by_force(path))?;
        }
        if let Some(cache) =
            self.settings.as_ref().and_then(|settings| Cache::find(settings, false))
        {
            let bytes = files::size(cache.folder());
            usages.push(Usage { kind: Kind::Staged, bytes, spare: cache.spare(self.deletes)? });
        }
        usages.sort_by_key(|usage| usage.kind);
        Ok(usages)
    }

    /// The small files that describe what is kept stay with it. They are checked before each use.
    fn unkept(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let describes = |path: &Path| {
            path.is_file()
                && path.extension().is_none_or(|end| end == "json")
                && !path.file_name().is_some_and(dataset::is_hidden)
        };
        let mut spare = entries(folder)?;
        spare.retain(|path| !self.kept.contains(path) && !describes(path));
        // So that an environment that is half deleted cannot pass for whole.
        let pythons =
            spare.iter().map(|path| path.join("bin/python")).filter(|path| files::exists(path));
        Ok(pythons.collect::<Vec<_>>().into_iter().chain(spare).collect())
    }

    /// With the pooled files and the backups that no other snapshot needs.
    fn spare_snapshots(&self, depot: &Tree) -> Result<Vec<PathBuf>> {
        let carried = Carried::snapshots_in_use(depot)?;
        let ids: Vec<&String> = self.kept_snapshots.iter().chain(&carried).collect();
        let kept: Vec<PathBuf> = ids.iter().map(|id| snapshot::folder(depot, id)).collect();
        let backups = snapshot::backup::folder(depot);
        let (pool, mut linked) = (snapshot::pool(depot), HashSet::new());
        walk(&kept, &[], |metadata| linked.extend([metadata.ino()]));
        let mut spare = entries(&depot.state().join("snapshots"))?;
        spare.retain(|path| *path != pool && *path != backups && !kept.contains(path));
        if self.deletes && !self.is_busy {
            // Half a snapshot must not keep its name.
            for path in &mut spare {
                let aside = path.with_file_name(format!(".{}", files::unique_token()));
                fs_err::rename(&*path, &aside)?;
                *path = aside;
            }
        }
        let is_spare = |file: &PathBuf| {
            file.metadata().is_ok_and(|metadata| !linked.contains(&metadata.ino()))
        };
        spare.extend(entries(&pool)?.into_iter().filter(is_spare));
        spare.extend(snapshot::backup::unneeded(depot, &ids)?);
        Ok(spare)
    }
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    Ok(files::entries(folder)?.iter().map(fs_err::DirEntry::path).collect())
}

/// Visits the files. What cannot be read counts as empty.
fn walk(paths: &[PathBuf], skipped: &[PathBuf], mut visit: impl FnMut(std::fs::Metadata)) {
    let (mut pending, skipped) = (paths.to_vec(), skipped.iter().collect::<HashSet<_>>());
    while let Some(path) = pending.pop() {
        match path.symlink_metadata().ok().filter(|_| !skipped.contains(&path)) {
            Some(metadata) if metadata.is_dir() => {
                pending.extend(entries(&path).unwrap_or_default())
            }
            Some(metadata) if metadata.is_file() => visit(metadata),
            _ => {}
        }
    }
}

/// A file with several names counts once.
fn bytes_under(paths: &[PathBuf], skipped: &[PathBuf]) -> u64 {
    let (mut seen, mut bytes) = (HashSet::new(), 0);
    walk(paths, skipped, |file| {
        bytes += if seen.insert((file.dev(), file.ino())) { file.len() } else { 0 }
    });
    bytes
}
