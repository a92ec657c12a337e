//! The port for files, over the simulated disks.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use labq_core::budget::DiskSpace;
use labq_core::units::Size;
use labq_store::ports::{File, FileKind, FileSystem, Metadata, OpenMode};

use super::Fake;
use super::file::OpenFile;
use crate::coverage::Counter;
use crate::world::disk::{self, Inode, Node, Viewer};
use crate::world::{self, World, is_on_drive, step};

/// Takes a step, and then does the operation.
fn call<T>(
    operation: &'static str,
    path: &Path,
    work: impl FnOnce(&mut World) -> io::Result<T>,
) -> io::Result<T> {
    step(operation, path)?;
    world::with(work)
}

fn kind_of(node: &Node) -> FileKind {
    match node {
        Node::Folder { .. } => FileKind::Folder,
        Node::File(_) => FileKind::File,
        Node::Link(_) => FileKind::Link,
    }
}

impl World {
    /// How long one change on the drive takes to show on another machine.
    pub(super) fn lag(&mut self) -> Duration {
        if self.is_calm { Duration::ZERO } else { self.up_to(self.scenario.lag) }
    }

    fn viewer(&self, path: &Path) -> Viewer {
        is_on_drive(path).then(|| (self.me().machine, self.now))
    }

    /// Finds a path as the current machine sees it.
    fn find(&mut self, path: &Path) -> io::Result<Inode> {
        let viewer = self.viewer(path);
        let found = self.disk(path).find(path, viewer);
        if std::mem::take(&mut self.drive.was_stale) {
            self.coverage.count(Counter::StaleName);
        }
        found
    }

    /// The folder and the name of a path that is to be changed, and what is really there.
    fn place<'a>(&mut self, path: &'a Path) -> io::Result<(Inode, &'a str, Option<Inode>)> {
        let (machine, name) =
            (self.me().machine, disk::parts(path).next_back().unwrap_or_default());
        let disk = self.disk(path);
        let folder = disk.find_now(path.parent().ok_or(ErrorKind::AlreadyExists)?, machine)?;
        disk.reveal(folder, Some(name), machine);
        Ok((folder, name, disk.child(folder, name, None)))
    }

    fn change(&mut self, path: &Path, changes: &[(Inode, &str, Option<Inode>)]) {
        let (now, machine) = (self.now, self.me().machine);
        let is_late = |other| other != machine && is_on_drive(path);
        let shows_at =
            std::array::from_fn(|other| if is_late(other) { now + self.lag() } else { now });
        self.disk(path).change(changes, now, shows_at);
    }

    fn create(&mut self, path: &Path, node: Node) -> io::Result<Inode> {
        let (folder, name, None) = self.place(path)? else {
            return Err(ErrorKind::AlreadyExists.into());
        };
        let node = self.disk(path).add(node);
        self.change(path, &[(folder, name, Some(node))]);
        Ok(node)
    }

    fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let (old_folder, old_name, node) = self.place(from)?;
        let node = node.ok_or(ErrorKind::NotFound)?;
        let (folder, name, taken) = self.place(to)?;
        if let Some(taken) = taken
            && matches!(&self.disk(to).nodes[taken], Node::Folder { names, .. } if !names.is_empty())
        {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        self.change(to, &[(old_folder, old_name, None), (folder, name, Some(node))]);
        self.observe_rename(to);
        Ok(())
    }

    fn stat(&mut self, path: &Path) -> io::Result<Metadata> {
        let node = self.find(path)?;
        let found = &self.disk(path).nodes[node];
        let kind = kind_of(found);
        let (mut size, mut modified) = (0, (0, 0));
        if let Node::File(file) = found {
            modified = file.modified;
            let open = OpenFile { path: path.to_owned(), node, position: 0, appends: false };
            size = self.visible_content(&open).len() as u64;
        }
        let inode = node as u64;
        Ok(Metadata {
            kind,
            size,
            mode: 0o755,
            device: 0,
            inode,
            modified,
            changed: modified,
            created: None,
        })
    }

    fn list(&mut self, folder: &Path) -> io::Result<Vec<(OsString, FileKind)>> {
        let (node, viewer) = (self.find(folder)?, self.viewer(folder));
        let is_backwards = self.scenario.lists_backwards;
        let disk = self.disk(folder);
        let mut names = disk.list(node, viewer)?;
        if is_backwards {
            names.reverse();
        }
        Ok(names
            .into_iter()
            .map(|(name, node)| (name.into(), kind_of(&disk.nodes[node])))
            .collect())
    }

    fn open(&mut self, path: &Path, mode: OpenMode) -> io::Result<OpenFile> {
        let new = || Node::File(disk::File::default());
        let node = match mode {
            OpenMode::Read | OpenMode::Update => self.find(path)?,
            OpenMode::CreateNew => self.create(path, new())?,
            _ => match self.place(path)? {
                (_, _, Some(node)) => node,
                _ => self.create(path, new())?,
            },
        };
        if kind_of(&self.disk(path).nodes[node]) != FileKind::File {
            return Err(ErrorKind::IsADirectory.into());
        }
        let open = OpenFile {
            path: path.to_owned(),
            node,
            position: 0,
            appends: mode == OpenMode::Append,
        };
        if mode == OpenMode::Truncate {
            self.edit(&open, Vec::clear);
        }
        Ok(open)
    }
}

impl FileSystem for Fake {
    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        match self.symlink_metadata(path)? {
            link if link.kind == FileKind::Link => self.metadata(&self.read_link(path)?),
            other => Ok(other),
        }
    }

    fn symlink_metadata(&self, path: &Path) -> io::Result<Metadata> {
        call("read", path, |world| world.stat(path))
    }

    fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        call("read", path, |world| {
            let node = world.find(path)?;
            match &world.disk(path).nodes[node] {
                Node::Link(target) => Ok(target.clone()),
                _ => Err(ErrorKind::InvalidInput.into()),
            }
        })
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        call("read", path, |world| {
            let open = world.open(path, OpenMode::Read)?;
            Ok(world.visible_content(&open).to_vec())
        })
    }

    fn read_limited(&self, path: &Path, _: Size) -> labq_store::Result<Vec<u8>> {
        Ok(self.read(path)?)
    }

    fn read_names(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        Ok(self.read_kinds(folder)?.into_iter().map(|(name, _)| name).collect())
    }

    fn read_kinds(&self, folder: &Path) -> io::Result<Vec<(OsString, FileKind)>> {
        call("read", folder, |world| world.list(folder))
    }

    fn drop_cached_names(&self, folder: &Path) {
        let _ = call("read", folder, |world| {
            let (node, machine) = (world.find(folder)?, world.me().machine);
            world.disk(folder).reveal(node, None, machine);
            Ok(())
        });
    }

    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn File>> {
        let operation = if mode == OpenMode::Read { "read" } else { "create" };
        Ok(Box::new(call(operation, path, |world| world.open(path, mode))?))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        call("create", path, |world| world.create(path, Node::folder()).map(drop))
    }

    fn create_dir_all(&self, path: &Path) -> io::Result<()> {
        if self.symlink_metadata(path).is_ok() {
            return Ok(());
        }
        self.create_dir_all(path.parent().ok_or(ErrorKind::NotFound)?)?;
        match self.create_dir(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            other => other,
        }
    }

    fn symlink(&self, target: &Path, link: &Path) -> io::Result<()> {
        call("create", link, |world| world.create(link, Node::Link(target.to_owned())).map(drop))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        call("rename", to, |world| {
            let is_folder = world.stat(from).is_ok_and(|found| found.is_folder());
            let renamed = world.rename(from, to);
            if !is_folder
                || !is_on_drive(to)
                || !world.strikes(world.scenario.bad_line, Counter::RenameMisreported)
            {
                return renamed;
            }
            // NFS repeats a rename whose reply was lost, and Samba forbids one whose place is taken.
            Err(if renamed.is_ok() { ErrorKind::NotFound } else { ErrorKind::PermissionDenied }
                .into())
        })
    }

    fn move_whole(&self, from: &Path, to: &Path, _: &Path) -> io::Result<()> {
        if is_on_drive(from) == is_on_drive(to) {
            return call("rename", to, |world| world.rename(from, to));
        }
        // Only single files go from one disk to another here.
        let fs = labq_store::ports::Fs(&Fake);
        fs.replace(to, &self.read(from)?)?;
        self.remove(from)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        // Most calls are for a draft that has been renamed.
        if !world::with(|world| matches!(world.place(path), Ok((_, _, Some(_))))) {
            return Ok(());
        }
        call("remove", path, |world| {
            if let Ok((folder, name, Some(_))) = world.place(path) {
                world.change(path, &[(folder, name, None)]);
                world.observe_removal(path);
            }
            Ok(())
        })
    }

    fn remove_empty_folder(&self, path: &Path) -> io::Result<()> {
        call("remove", path, |world| {
            let (folder, name, node) = world.place(path)?;
            if !world.disk(path).list(node.ok_or(ErrorKind::NotFound)?, None)?.is_empty() {
                return Err(ErrorKind::DirectoryNotEmpty.into());
            }
            world.change(path, &[(folder, name, None)]);
            world.count(Counter::ConfigSwept);
            Ok(())
        })
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        call("sync", path, |world| {
            let (node, machine) = (world.find(path)?, world.me().machine);
            world.disk(path).flush(node, machine);
            Ok(())
        })
    }

    fn sync_disk(&self, path: &Path) -> bool {
        let flush = |world: &mut World| {
            let machine = world.me().machine;
            world.disk(path).flush_all(machine);
            Ok(())
        };
        call("sync", path, flush).is_ok()
    }

    fn sync_during(&self, files: &[Box<dyn File>], work: &mut dyn FnMut()) -> io::Result<()> {
        work();
        files.iter().try_for_each(|file| file.sync_all())
    }

    fn narrow_mode(&self, _: &Path, _: u32) {}

    fn make_readable(&self, _: &Path, _: &Metadata) -> bool {
        true
    }

    fn space(&self, _: &Path) -> Option<DiskSpace> {
        None
    }

    fn unique_token(&self) -> String {
        format!("{:016x}", world::with(|world| world.rng.u64(..)))
    }
}
