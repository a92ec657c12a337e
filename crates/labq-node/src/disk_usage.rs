//! The space that labq takes for a project on this machine, and what of it can be made again.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use labq_core::host::HostSettings;
use labq_store::resume_dir::ResumeDir;
use labq_store::{Result, Store, dataset, files, snapshot};
use serde::{Deserialize, Serialize};

use crate::data::cache::Cache;

const DRAFT_LIFE: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SpaceKind {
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
pub struct SpaceUsed {
    pub kind: SpaceKind,
    pub bytes: u64,
    /// Of those, what `gc` removes.
    pub spare: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct DiskUsageRequest {
    #[serde(rename = "depot")]
    pub local_dir: PathBuf,
    /// `None` if another host has counted it.
    #[serde(rename = "tree")]
    pub store: Option<PathBuf>,
    /// Whether the depot is the project itself, whose other files are not labq's.
    pub is_project: bool,
    /// `None` on a login node.
    pub settings: Option<HostSettings>,
    /// It has unfinished runs, which may need any of it.
    pub is_busy: bool,
    /// Environments and images.
    pub kept: Vec<PathBuf>,
    pub kept_snapshots: Vec<String>,
    pub deletes: bool,
}

impl DiskUsageRequest {
    /// Gives the figures from before anything is deleted.
    pub fn take(&self) -> Result<Vec<SpaceUsed>> {
        let (local_dir, store) =
            (Store::open(&self.local_dir)?, self.store.as_deref().map(Store::elsewhere));
        let of_store = |parts: &[&str]| -> Vec<PathBuf> {
            store
                .iter()
                .flat_map(|store| parts.iter().map(|part| store.root().join(part)))
                .collect()
        };
        let own = |name: &str| local_dir.state().join(name);
        let mut data = of_store(&[".labq/data"]);
        data.push(local_dir.data());
        if !self.is_project {
            data.extend(
                entries(local_dir.root())?
                    .into_iter()
                    .filter(|path| *path != local_dir.runs() && *path != local_dir.state()),
            );
        }
        // Another command may be fetching.
        let is_old = |path: &PathBuf| {
            path.metadata().ok().and_then(|m| m.modified().ok()?.elapsed().ok()) > Some(DRAFT_LIFE)
        };
        let drafts = entries(&local_dir.scratch())?.into_iter().filter(is_old);
        let stock = [
            (SpaceKind::Results, of_store(&["runs/", ".labq/trials"]), Vec::new()),
            (
                SpaceKind::Attempts,
                [
                    of_store(&[".labq/attempts"]),
                    vec![ResumeDir::root(&local_dir), own("work"), own("shells")],
                ]
                .concat(),
                Vec::new(),
            ),
            (SpaceKind::Trash, of_store(&[".labq/trash"]), Vec::new()),
            (SpaceKind::Data, data, Vec::new()),
            (
                SpaceKind::Environments,
                vec![local_dir.environments()],
                self.unkept(&local_dir.environments())?,
            ),
            (SpaceKind::Images, vec![local_dir.images()], self.unkept(&local_dir.images())?),
            (SpaceKind::Code, vec![own("snapshots")], self.spare_snapshots(&local_dir)?),
            (
                SpaceKind::Temporary,
                vec![local_dir.scratch(), local_dir.views()],
                drafts.chain(entries(&local_dir.views())?).collect(),
            ),
        ];
        let mut usages = Vec::new();
        for (kind, all, mut spare) in stock {
            spare.retain(|_| !self.is_busy);
            let bytes = bytes_under(&all, &[]);
            let left = if spare.is_empty() { bytes } else { bytes_under(&all, &spare) };
            usages.push(SpaceUsed { kind, bytes, spare: bytes.saturating_sub(left) });
            spare
                .iter()
                .filter(|_| self.deletes)
                .try_for_each(|path| files::remove_by_force(path))?;
        }
        if let Some(cache) =
            self.settings.as_ref().and_then(|settings| Cache::find(settings, false))
        {
            let bytes = files::real_fs().size(cache.folder());
            usages.push(SpaceUsed {
                kind: SpaceKind::Staged,
                bytes,
                spare: cache.spare(self.deletes)?,
            });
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
    fn spare_snapshots(&self, local_dir: &Store) -> Result<Vec<PathBuf>> {
        let resume_dir = ResumeDir::snapshots_in_use(local_dir)?;
        let ids: Vec<&String> = self.kept_snapshots.iter().chain(&resume_dir).collect();
        let kept: Vec<PathBuf> = ids.iter().map(|id| snapshot::folder(local_dir, id)).collect();
        let backups = snapshot::backup::folder(local_dir);
        let (pool, mut linked) = (snapshot::pool(local_dir), HashSet::new());
        walk(&kept, &[], |metadata| linked.extend([metadata.ino()]));
        let mut spare = entries(&local_dir.state().join("snapshots"))?;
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
        spare.extend(snapshot::backup::unneeded(local_dir, &ids)?);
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
