//! Copies of data sets on a machine's fast disk.
//!
//! The disk is local, so locks work. A run holds a shared lock on each copy that it reads, and a
//! copy gets its name only when it is whole.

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
use labq_store::transfer::{Contents, Node};
use labq_store::{Result, dataset, files, format};

use crate::environment::Environment;
use crate::{machine, sys};

/// In each copy that labq has made: its size.
const LABEL: &str = "labq-copy";
/// In each copy: the [`signature`] that it had when it was made.
const SIGNATURE: &str = "labq-signature";
const DRAFT: &str = "labq-draft";
const ASK_EVERY: Duration = Duration::from_millis(200);
const BYTES_AT_ONCE: u64 = 64 << 20;

#[derive(Debug)]
pub struct Cache {
    folder: PathBuf,
    limit: Option<Size>,
}

/// What is to be copied.
pub struct Original<'a> {
    pub name: &'a str,
    pub path: &'a Path,
    pub manifests: &'a [PathBuf],
    pub origins: &'a [PathBuf],
}

pub enum Staged {
    /// Its path, and the lock that keeps it there.
    Copy(PathBuf, File),
    /// With the reason.
    NoRoom(String),
    Stopped,
}

/// Waits for so long, and says whether to go on.
pub type Pause<'a> = &'a mut dyn FnMut(Duration) -> bool;

struct Stored {
    path: PathBuf,
    bytes: u64,
    used: Option<SystemTime>,
}

impl Cache {
    /// `None` without a fast disk.
    pub fn find(settings: &HostSettings, is_under_slurm: bool) -> Option<Self> {
        let of_job = is_under_slurm.then_some("$SLURM_TMPDIR");
        let (environment, home) = (Environment::own(), machine::expand("~"));
        let disks = settings.fast.as_deref().into_iter().chain(of_job);
        let mut disks = disks.filter_map(|disk| machine::expand_in(disk, &home, &environment).ok());
        let own = disks.find(|disk| disk.is_dir())?.join(format!("labq-{}", sys::user_name()));
        Some(Self {
            folder: own.join(format!("cache-{}", sys::host_name())),
            limit: settings.cache_size,
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn lock_file(&self, name: &std::ffi::OsStr) -> io::Result<File> {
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
        let (copy, hold) = (self.folder.join(&key), self.lock_file(key.as_ref())?);
        let own = files::parent(&self.folder);
        if modes::is_open(own) && labq_store::transfer::first_private(path, &contents).is_some() {
            let reason = format!("it is private, and {} is open to other users", own.display());
            return Ok(Staged::NoRoom(reason));
        }
        hold.lock_shared()?;
        hold.set_modified(SystemTime::now())?;
        // Many systems delete old files from such a disk, one by one, and a run can force a write.
        let is_intact = || {
            let signed = fs::read_to_string(copy.join(SIGNATURE)).ok();
            dataset::list(&copy.join(&inner)).is_ok_and(|now| signed == Some(signature(&now)))
        };
        if copy.exists() && !is_intact() {
            if hold.try_lock().is_err() {
                return Ok(Staged::NoRoom("its copy has lost files, or was changed".to_owned()));
            }
            files::remove_by_force(&copy)?;
            hold.lock_shared()?;
        }
        let (turn, mut has_said) = (self.lock_file(DRAFT.as_ref())?, false);
        while !copy.exists() && turn.try_lock().is_err() {
            if !std::mem::replace(&mut has_said, true) {
                say("waiting while another run copies data to the fast disk");
            }
            if !pause(ASK_EVERY) {
                return Ok(Staged::Stopped);
            }
        }
        if !copy.exists() {
            let (draft, size) = (self.folder.join(DRAFT), Size(dataset::bytes_in(&contents)));
            files::remove_by_force(&draft)?;
            if let Some(reason) = self.make_room(size)? {
                return Ok(Staged::NoRoom(reason));
            }
            let number = contents.iter().filter_map(|(_, node)| node.stamp()).count();
            say(&format!(
                "copying {name} ({}, {size}) to {}",
                count(number, "file"),
                self.folder.display()
            ));
            let from = origins.iter().cloned().chain([path.to_owned()]);
            let moves: PathMoves = from.map(|from| (from, copy.join(&inner))).collect();
            let made = fill(&draft.join(&inner), original, &contents, &moves, pause);
            if !matches!(made, Ok(true)) {
                files::remove_by_force(&draft)?;
                return made.map(|_| Staged::Stopped);
            }
            if signature(&dataset::list(path)?) != version {
                files::remove_by_force(&draft)?;
                return Ok(Staged::NoRoom("it changed while it was being copied".to_owned()));
            }
            format::mark(files::real_fs(), &self.folder)?;
            fs::write(draft.join(SIGNATURE), signature(&dataset::list(&draft.join(&inner))?))?;
            fs::write(draft.join(LABEL), size.0.to_string())?;
            sys::sync_folder(&draft)?;
            fs::rename(draft, &copy)?;
        }
        Ok(Staged::Copy(copy.join(inner), hold))
    }

    /// Those that were used longest ago come first.
    fn copies(&self) -> io::Result<Vec<Stored>> {
        let stored = |entry: &fs::DirEntry| {
            let bytes = fs::read_to_string(entry.path().join(LABEL)).ok()?.parse().ok()?;
            let lock = self.folder.join("locks").join(entry.file_name());
            Some(Stored {
                path: entry.path(),
                bytes,
                used: lock.metadata().and_then(|m| m.modified()).ok(),
            })
        };
        let mut copies: Vec<Stored> =
            files::entries(&self.folder)?.iter().filter_map(stored).collect();
        copies.sort_by_key(|copy| copy.used);
        Ok(copies)
    }

    /// The lock that keeps runs from a copy, unless one has it.
    fn seize(&self, copy: &Stored) -> Option<File> {
        let lock = self.lock_file(copy.path.file_name()?).ok()?;
        lock.try_lock().is_ok().then_some(lock)
    }

    fn evict(&self, copy: &Stored) -> io::Result<()> {
        fs::rename(&copy.path, self.folder.join(DRAFT))?;
        files::remove_by_force(&self.folder.join(DRAFT))
    }

    /// Says why, if it cannot. It then evicts nothing.
    fn make_room(&self, size: Size) -> io::Result<Option<String>> {
        let (copies, disk) = (self.copies()?, files::space(&self.folder));
        let whole = disk.map_or(u64::MAX, |disk| disk.used.0.saturating_add(disk.free.0));
        let limit = self.limit.unwrap_or(Size(whole / 2));
        // Other people write to this disk too.
        let free = disk.map_or(u64::MAX, |disk| disk.free.0 - disk.free.0 / 20);
        let used: u64 = copies.iter().map(|copy| copy.bytes).sum();
        let mut excess = (used + size.0).saturating_sub(limit.0).max(size.0.saturating_sub(free));
        let mut spare = Vec::new();
        for copy in &copies {
            if let Some(lock) = (excess > 0).then(|| self.seize(copy)).flatten() {
                excess = excess.saturating_sub(copy.bytes);
                spare.push((copy, lock));
            }
        }
        if excess > 0 {
            return Ok(Some(match size {
                _ if size > limit => format!(
                    "its {size} are over the cache's limit of {limit}, which is the \
                     target's `cache_size`"
                ),
                _ if size.0 > free + used => format!(
                    "its {size} do not fit into the {} that are free on the fast disk",
                    Size(free)
                ),
                _ => format!("its {size} do not fit beside the copies that other runs are using"),
            }));
        }
        spare.iter().try_for_each(|(copy, _)| self.evict(copy)).map(|()| None)
    }

    /// The bytes in copies that no run uses, which it deletes if `deletes`.
    pub fn spare(&self, deletes: bool) -> Result<u64> {
        format::check_folder(files::real_fs(), &self.folder)?;
        if !self.folder.exists() {
            return Ok(0);
        }
        let (turn, draft) = (self.lock_file(DRAFT.as_ref())?, self.folder.join(DRAFT));
        if turn.try_lock().is_err() {
            return Ok(0);
        }
        let mut bytes = files::real_fs().size(&draft);
        deletes.then(|| files::remove_by_force(&draft)).transpose()?;
        for copy in self.copies()?.iter().filter(|copy| copy.path != draft) {
            let Some(_lock) = self.seize(copy) else { continue };
            bytes += files::real_fs().size(&copy.path);
            deletes.then(|| self.evict(copy)).transpose()?;
        }
        Ok(bytes)
    }
}

/// A name that changes with the name or the version of any file in a listing.
fn signature(contents: &Contents) -> String {
    let mut all = Vec::new();
    for (path, node) in contents {
        all.extend(path.0.as_os_str().as_encoded_bytes());
        all.push(0);
        all.extend(node.version().to_le_bytes());
    }
    labq_core::short_hash(all)
}

/// False if it was told to stop. The copy is read-only, since what is written there would be lost.
fn fill(
    root: &Path,
    original: &Original<'_>,
    contents: &Contents,
    moves: &PathMoves,
    pause: Pause<'_>,
) -> Result<bool> {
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
                let (mut source, mut copy) =
                    (File::from(fs::File::open(&from)?), File::from(fs::File::create(&to)?));
                while io::copy(&mut source.by_ref().take(BYTES_AT_ONCE), &mut copy)? > 0 {
                    if !pause(Duration::ZERO) {
                        return Ok(false);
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
    Ok(true)
}
