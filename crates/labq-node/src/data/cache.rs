//! Copies of data sets on a machine's fast disk.
//!
//! The disk is local, so locks work. A run holds a shared lock on each copy that it reads, and a
//! copy gets its final name only when it is complete.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fs_err as fs;
use labq_core::host::HostSettings;
use labq_core::rewrite::{PathMoves, rewrite};
use labq_core::text::count;
use labq_core::units::Size;
use labq_store::files::modes;
use labq_store::transfer::{Contents, Node, first_private};
use labq_store::{Result, dataset, files, format};

use crate::environment::Environment;
use crate::{machine, sys};

/// The file in each copy that marks it as labq's, and holds its size.
const SIZE_FILE: &str = "labq-copy";
/// The file in each copy that holds the [`signature`] that the copy had when it was made.
const SIGNATURE_FILE: &str = "labq-signature";
/// The name of the copy that is being made or deleted, and of the lock that guards it.
const DRAFT: &str = "labq-draft";
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(200);
const BYTES_AT_ONCE: u64 = 64 << 20;

/// One user's cache of data sets on this machine's fast disk.
#[derive(Debug)]
pub struct Cache {
    folder: PathBuf,
    limit: Option<Size>,
}

/// A data set that is to be copied.
pub struct Original<'a> {
    pub name: &'a str,
    pub path: &'a Path,
    pub manifests: &'a [PathBuf],
    pub origins: &'a [PathBuf],
}

/// The outcome of staging a data set.
pub enum Staged {
    /// The copy's path, and the lock that keeps it from being evicted.
    Copy(PathBuf, File),
    /// No copy can be used, for this reason.
    Unavailable(String),
    /// The run was told to stop.
    Stopped,
}

/// Whether a copy was written to its end.
enum CopyOutcome {
    Complete,
    Stopped,
}

/// A callback that waits for the given time, and returns whether to go on.
pub type Pause<'a> = &'a mut dyn FnMut(Duration) -> bool;

/// A complete copy in the cache.
struct CachedCopy {
    path: PathBuf,
    bytes: u64,
    last_used: Option<SystemTime>,
}

impl Cache {
    /// Returns this user's cache, or `None` if there is no fast disk.
    pub fn find(settings: &HostSettings, is_under_slurm: bool) -> Option<Self> {
        let slurm_disk = is_under_slurm.then_some("$SLURM_TMPDIR");
        let environment = Environment::own();
        let home = machine::expand("~");
        let disks = settings.fast.as_deref().into_iter().chain(slurm_disk);
        let mut disks = disks.filter_map(|disk| machine::expand_in(disk, &home, &environment).ok());
        let user_folder =
            disks.find(|disk| disk.is_dir())?.join(format!("labq-{}", sys::user_name()));
        Some(Self {
            folder: user_folder.join(format!("cache-{}", sys::host_name())),
            limit: settings.cache_size,
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Opens the lock file with this name, without locking it.
    fn lock_file(&self, name: &OsStr) -> io::Result<File> {
        // Other people use this disk too.
        modes::make_private(files::parent(&self.folder))?;
        let locks = self.folder.join("locks");
        fs::create_dir_all(&locks)?;
        Ok(fs::OpenOptions::new()
            .read(true)
            .append(true)
            .create(true)
            .open(locks.join(name))?
            .into())
    }

    /// Returns an intact copy of a data set on the fast disk, and makes one if there is none.
    pub fn stage(
        &self,
        original: &Original<'_>,
        say: &dyn Fn(&str),
        pause: Pause<'_>,
    ) -> Result<Staged> {
        let Original { name, path, manifests, origins } = *original;
        format::check_folder(files::real_fs(), &self.folder)?;
        let contents = dataset::list(path)?;
        let version = signature(&contents);
        let key = labq_core::short_hash(format!("{path:?} {manifests:?} {origins:?} {version}"));
        let inner = Path::new("data").join(path.file_name().unwrap_or_default());
        let copy = self.folder.join(&key);
        let copy_lock = self.lock_file(key.as_ref())?;
        let user_folder = files::parent(&self.folder);
        if modes::is_open(user_folder) && first_private(path, &contents).is_some() {
            let reason =
                format!("it is private, and {} is open to other users", user_folder.display());
            return Ok(Staged::Unavailable(reason));
        }
        copy_lock.lock_shared()?;
        copy_lock.set_modified(SystemTime::now())?;
        // Many systems delete old files from such a disk, one by one, and a run can force a write.
        let is_intact = || {
            let recorded = fs::read_to_string(copy.join(SIGNATURE_FILE)).ok();
            dataset::list(&copy.join(&inner)).is_ok_and(|now| recorded == Some(signature(&now)))
        };
        if copy.exists() && !is_intact() {
            if copy_lock.try_lock().is_err() {
                return Ok(Staged::Unavailable(
                    "its copy has lost files, or was changed".to_owned(),
                ));
            }
            files::remove_by_force(&copy)?;
            copy_lock.lock_shared()?;
        }
        let draft_lock = self.lock_file(DRAFT.as_ref())?;
        let mut has_announced = false;
        while !copy.exists() && draft_lock.try_lock().is_err() {
            if !has_announced {
                has_announced = true;
                say("waiting while another run copies data to the fast disk");
            }
            if !pause(LOCK_POLL_INTERVAL) {
                return Ok(Staged::Stopped);
            }
        }
        if !copy.exists() {
            let draft = self.folder.join(DRAFT);
            let size = Size(dataset::bytes_in(&contents));
            files::remove_by_force(&draft)?;
            if let Some(reason) = self.evict_to_fit(size)? {
                return Ok(Staged::Unavailable(reason));
            }
            let file_count = contents.iter().filter_map(|(_, node)| node.stamp()).count();
            say(&format!(
                "copying {name} ({}, {size}) to {}",
                count(file_count, "file"),
                self.folder.display()
            ));
            let from = origins.iter().cloned().chain([path.to_owned()]);
            let moves: PathMoves = from.map(|from| (from, copy.join(&inner))).collect();
            let outcome = copy_dataset(&draft.join(&inner), original, &contents, &moves, pause);
            if !matches!(outcome, Ok(CopyOutcome::Complete)) {
                files::remove_by_force(&draft)?;
                return outcome.map(|_| Staged::Stopped);
            }
            if signature(&dataset::list(path)?) != version {
                files::remove_by_force(&draft)?;
                return Ok(Staged::Unavailable("it changed while it was being copied".to_owned()));
            }
            format::mark(files::real_fs(), &self.folder)?;
            fs::write(draft.join(SIGNATURE_FILE), signature(&dataset::list(&draft.join(&inner))?))?;
            fs::write(draft.join(SIZE_FILE), size.0.to_string())?;
            sys::sync_folder(&draft)?;
            fs::rename(draft, &copy)?;
        }
        Ok(Staged::Copy(copy.join(inner), copy_lock))
    }

    /// Lists the copies, least recently used first.
    fn copies(&self) -> io::Result<Vec<CachedCopy>> {
        let read_copy = |entry: &fs::DirEntry| {
            let bytes = fs::read_to_string(entry.path().join(SIZE_FILE)).ok()?.parse().ok()?;
            let lock = self.folder.join("locks").join(entry.file_name());
            Some(CachedCopy {
                path: entry.path(),
                bytes,
                last_used: lock.metadata().and_then(|m| m.modified()).ok(),
            })
        };
        let mut copies: Vec<CachedCopy> =
            files::entries(&self.folder)?.iter().filter_map(read_copy).collect();
        copies.sort_by_key(|copy| copy.last_used);
        Ok(copies)
    }

    /// Takes the lock that keeps runs from a copy, or returns `None` if a run is using the copy.
    fn try_lock_copy(&self, copy: &CachedCopy) -> Option<File> {
        let lock = self.lock_file(copy.path.file_name()?).ok()?;
        lock.try_lock().is_ok().then_some(lock)
    }

    fn evict(&self, copy: &CachedCopy) -> io::Result<()> {
        fs::rename(&copy.path, self.folder.join(DRAFT))?;
        files::remove_by_force(&self.folder.join(DRAFT))
    }

    /// Evicts unused copies until `size` fits. If it cannot fit, this evicts nothing and returns
    /// why.
    fn evict_to_fit(&self, size: Size) -> io::Result<Option<String>> {
        let copies = self.copies()?;
        let disk = files::space(&self.folder);
        let disk_size = disk.map_or(u64::MAX, |disk| disk.used.0.saturating_add(disk.free.0));
        let limit = self.limit.unwrap_or(Size(disk_size / 2));
        // Other people write to this disk too.
        let free = disk.map_or(u64::MAX, |disk| disk.free.0 - disk.free.0 / 20);
        let used: u64 = copies.iter().map(|copy| copy.bytes).sum();
        let mut excess = (used + size.0).saturating_sub(limit.0).max(size.0.saturating_sub(free));
        let mut evictable = Vec::new();
        for copy in &copies {
            if excess > 0
                && let Some(lock) = self.try_lock_copy(copy)
            {
                excess = excess.saturating_sub(copy.bytes);
                evictable.push((copy, lock));
            }
        }
        if excess > 0 {
            let reason = if size > limit {
                format!(
                    "its {size} are over the cache's limit of {limit}, which is the \
                     target's `cache_size`"
                )
            } else if size.0 > free + used {
                format!(
                    "its {size} do not fit into the {} that are free on the fast disk",
                    Size(free)
                )
            } else {
                format!("its {size} do not fit beside the copies that other runs are using")
            };
            return Ok(Some(reason));
        }
        for (copy, _lock) in &evictable {
            self.evict(copy)?;
        }
        Ok(None)
    }

    /// Counts the bytes in copies that no run uses, and deletes those copies if `deletes` is set.
    pub fn measure_or_delete_unused(&self, deletes: bool) -> Result<u64> {
        format::check_folder(files::real_fs(), &self.folder)?;
        if !self.folder.exists() {
            return Ok(0);
        }
        let draft_lock = self.lock_file(DRAFT.as_ref())?;
        let draft = self.folder.join(DRAFT);
        if draft_lock.try_lock().is_err() {
            return Ok(0);
        }
        let mut bytes = files::real_fs().size(&draft);
        if deletes {
            files::remove_by_force(&draft)?;
        }
        for copy in self.copies()?.iter().filter(|copy| copy.path != draft) {
            let Some(_lock) = self.try_lock_copy(copy) else { continue };
            bytes += files::real_fs().size(&copy.path);
            if deletes {
                self.evict(copy)?;
            }
        }
        Ok(bytes)
    }
}

/// Returns a hash that changes with the name or the version of any file in a listing.
fn signature(contents: &Contents) -> String {
    let mut all = Vec::new();
    for (path, node) in contents {
        all.extend(path.0.as_os_str().as_encoded_bytes());
        all.push(0);
        all.extend(node.version().to_le_bytes());
    }
    labq_core::short_hash(all)
}

/// Copies a data set to `root`. The copy is read-only, since what is written there would be lost.
fn copy_dataset(
    root: &Path,
    original: &Original<'_>,
    contents: &Contents,
    moves: &PathMoves,
    pause: Pause<'_>,
) -> Result<CopyOutcome> {
    fs::create_dir_all(files::parent(root))?;
    for (relative, node) in contents {
        let [from, to] = [original.path, root].map(|root| files::under(root, &relative.0));
        match node {
            Node::Folder => fs::create_dir(&to)?,
            Node::Link(target) => fs::os::unix::fs::symlink(&target.0, &to)?,
            Node::File(_) if original.manifests.contains(&relative.0) => {
                fs::write(&to, rewrite(&from, &fs::read(&from)?, moves)?.0)?;
            }
            Node::File(_) => {
                let mut source = File::from(fs::File::open(&from)?);
                let mut copy = File::from(fs::File::create(&to)?);
                while io::copy(&mut source.by_ref().take(BYTES_AT_ONCE), &mut copy)? > 0 {
                    if !pause(Duration::ZERO) {
                        return Ok(CopyOutcome::Stopped);
                    }
                }
                copy.set_modified(source.metadata()?.modified()?)?;
            }
        }
    }
    for (relative, node) in contents.iter().filter(|(_, node)| !matches!(node, Node::Link(_))) {
        let mode = if node.stamp().is_none_or(|stamp| stamp.executable) { 0o500 } else { 0o400 };
        fs::set_permissions(files::under(root, &relative.0), PermissionsExt::from_mode(mode))?;
    }
    Ok(CopyOutcome::Complete)
}
