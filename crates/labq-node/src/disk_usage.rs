//! Measures the disk space that labq takes for a project on this machine, and deletes what can be
//! made again.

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

/// The age at which a temporary file may be deleted.
const DRAFT_LIFE: Duration = Duration::from_secs(3600);

/// A category of disk usage.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SpaceKind {
    Results,
    /// Unfinished and failed attempts, and what resuming runs have saved.
    Attempts,
    Trash,
    Data,
    Staged,
    Environments,
    Images,
    Code,
    Temporary,
}

/// The disk usage of one category.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct SpaceUsed {
    pub kind: SpaceKind,
    pub bytes: u64,
    /// How many of those bytes `gc` removes.
    pub spare: u64,
}

/// What `labq du` or `labq gc` asks of one machine.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct DiskUsageRequest {
    #[serde(rename = "depot")]
    pub local_dir: PathBuf,
    /// The store, or `None` if another host has counted it.
    #[serde(rename = "tree")]
    pub store: Option<PathBuf>,
    /// Whether the local folder is the project itself, whose other files are not labq's.
    pub is_project: bool,
    /// The host's settings, or `None` on a login node.
    pub settings: Option<HostSettings>,
    /// Whether the project has unfinished runs, which may need any of the files.
    pub is_busy: bool,
    /// The environments and images to keep.
    pub kept: Vec<PathBuf>,
    pub kept_snapshots: Vec<String>,
    /// Whether to delete what can be made again, or only to count it.
    pub deletes: bool,
}

impl DiskUsageRequest {
    /// Measures the usage, and deletes what is spare if `deletes` is set. The figures are from
    /// before anything is deleted.
    pub fn take(&self) -> Result<Vec<SpaceUsed>> {
        let local_dir = Store::open(&self.local_dir)?;
        let store = self.store.as_deref().map(Store::unchecked_at);
        let in_store = |parts: &[&str]| -> Vec<PathBuf> {
            store
                .iter()
                .flat_map(|store| parts.iter().map(|part| store.root().join(part)))
                .collect()
        };
        let in_state = |name: &str| local_dir.state().join(name);
        let mut data = in_store(&[".labq/data"]);
        data.push(local_dir.data());
        if !self.is_project {
            data.extend(
                entries(local_dir.root())?
                    .into_iter()
                    .filter(|path| *path != local_dir.runs() && *path != local_dir.state()),
            );
        }
        // Newer temporary files stay, since another command may be fetching into them.
        let is_old = |path: &PathBuf| {
            path.metadata().ok().and_then(|m| m.modified().ok()?.elapsed().ok()) > Some(DRAFT_LIFE)
        };
        let drafts = entries(&local_dir.scratch())?.into_iter().filter(is_old);
        let categories = [
            (SpaceKind::Results, in_store(&["runs/", ".labq/trials"]), Vec::new()),
            (
                SpaceKind::Attempts,
                [
                    in_store(&[".labq/attempts"]),
                    vec![ResumeDir::root(&local_dir), in_state("work"), in_state("shells")],
                ]
                .concat(),
                Vec::new(),
            ),
            (SpaceKind::Trash, in_store(&[".labq/trash"]), Vec::new()),
            (SpaceKind::Data, data, Vec::new()),
            (
                SpaceKind::Environments,
                vec![local_dir.environments()],
                self.unused_entries(&local_dir.environments())?,
            ),
            (
                SpaceKind::Images,
                vec![local_dir.images()],
                self.unused_entries(&local_dir.images())?,
            ),
            (SpaceKind::Code, vec![in_state("snapshots")], self.unused_snapshots(&local_dir)?),
            (
                SpaceKind::Temporary,
                vec![local_dir.scratch(), local_dir.views()],
                drafts.chain(entries(&local_dir.views())?).collect(),
            ),
        ];
        let mut usages = Vec::new();
        for (kind, all, mut spare) in categories {
            if self.is_busy {
                spare.clear();
            }
            let bytes = bytes_under(&all, &[]);
            let left = if spare.is_empty() { bytes } else { bytes_under(&all, &spare) };
            usages.push(SpaceUsed { kind, bytes, spare: bytes.saturating_sub(left) });
            if self.deletes {
                for path in &spare {
                    files::remove_by_force(path)?;
                }
            }
        }
        if let Some(cache) =
            self.settings.as_ref().and_then(|settings| Cache::find(settings, false))
        {
            let bytes = files::real_fs().size(cache.folder());
            usages.push(SpaceUsed {
                kind: SpaceKind::Staged,
                bytes,
                spare: cache.measure_or_delete_unused(self.deletes)?,
            });
        }
        usages.sort_by_key(|usage| usage.kind);
        Ok(usages)
    }

    /// Lists the environments or images in a folder that are not to be kept. The small files that
    /// describe them stay, since they are checked before each use.
    fn unused_entries(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let is_description = |path: &Path| {
            path.is_file()
                && path.extension().is_none_or(|end| end == "json")
                && !path.file_name().is_some_and(dataset::is_hidden)
        };
        let mut spare = entries(folder)?;
        spare.retain(|path| !self.kept.contains(path) && !is_description(path));
        // Each `bin/python` goes first, so that a half-deleted environment cannot pass for whole.
        let pythons =
            spare.iter().map(|path| path.join("bin/python")).filter(|path| files::exists(path));
        Ok(pythons.collect::<Vec<_>>().into_iter().chain(spare).collect())
    }

    /// Lists the snapshots that are not to be kept, with the pooled files and the backups that no
    /// other snapshot needs. If they are about to be deleted, it first renames the snapshots.
    fn unused_snapshots(&self, local_dir: &Store) -> Result<Vec<PathBuf>> {
        let resumed_snapshots = ResumeDir::snapshots_in_use(local_dir)?;
        let ids: Vec<&String> = self.kept_snapshots.iter().chain(&resumed_snapshots).collect();
        let kept: Vec<PathBuf> = ids.iter().map(|id| snapshot::folder(local_dir, id)).collect();
        let backups = snapshot::backup::folder(local_dir);
        let pool = snapshot::pool(local_dir);
        let mut kept_inodes = HashSet::new();
        walk(&kept, &[], |metadata| {
            kept_inodes.insert(metadata.ino());
        });
        let mut spare = entries(&local_dir.state().join("snapshots"))?;
        spare.retain(|path| *path != pool && *path != backups && !kept.contains(path));
        if self.deletes && !self.is_busy {
            // A half-deleted snapshot must not keep its name.
            for path in &mut spare {
                let aside = path.with_file_name(format!(".{}", files::unique_token()));
                files::move_whole(path, &aside, files::parent(path))?;
                *path = aside;
            }
        }
        let is_spare = |file: &PathBuf| {
            file.metadata().is_ok_and(|metadata| !kept_inodes.contains(&metadata.ino()))
        };
        spare.extend(entries(&pool)?.into_iter().filter(is_spare));
        spare.extend(snapshot::backup::unneeded(local_dir, &ids)?);
        Ok(spare)
    }
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    Ok(files::entries(folder)?.iter().map(fs_err::DirEntry::path).collect())
}

/// Visits the files under `paths`, except those under `skipped`. What cannot be read counts as
/// empty.
fn walk(paths: &[PathBuf], skipped: &[PathBuf], mut visit: impl FnMut(std::fs::Metadata)) {
    let mut pending = paths.to_vec();
    let skipped: HashSet<&PathBuf> = skipped.iter().collect();
    while let Some(path) = pending.pop() {
        if skipped.contains(&path) {
            continue;
        }
        match path.symlink_metadata().ok() {
            Some(metadata) if metadata.is_dir() => {
                pending.extend(entries(&path).unwrap_or_default())
            }
            Some(metadata) if metadata.is_file() => visit(metadata),
            _ => {}
        }
    }
}

/// Sums the sizes of the files under `paths`. A file with several names counts once.
fn bytes_under(paths: &[PathBuf], skipped: &[PathBuf]) -> u64 {
    let mut seen = HashSet::new();
    let mut bytes = 0;
    walk(paths, skipped, |file| {
        if seen.insert((file.dev(), file.ino())) {
            bytes += file.len();
        }
    });
    bytes
}
