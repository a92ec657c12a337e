//! A private copy of a snapshot, in which runs work one after another.
//!
//! Copying costs more than looking, so after each run only what it changed is taken out and
//! restored. The files are real copies: through a hard link, a run could write into the snapshot.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::code::Code;

use crate::attempt::RunFolder;
use crate::environments::is_environment;
use crate::files::Relocation;
use crate::git_folder::{self, GitCopy, GitFolder};
use crate::snapshot::{self, Checked};
use crate::{Result, Store, environments, files};

/// Where in `saves/` the files go that a run wrote above its copy, as to `../results`.
const OUTSIDE: &str = "outside-project";
const PARENT: &str = "labq-parent";

/// A working copy, with the state that each of its files should have.
#[derive(Debug)]
pub struct WorkCopy {
    root: PathBuf,
    content: Folder,
    git: Option<GitFolder>,
    /// The stored code that it is made from, which is checked again before anything is restored.
    stored: Option<Checked>,
}

type Folder = HashMap<OsString, Node>;

#[derive(Debug)]
enum Node {
    Folder { content: Folder, mode: u32 },
    File { source: PathBuf, stamp: Stamp },
    Link(PathBuf),
}

impl Node {
    fn folder(content: Folder) -> Self {
        Self::Folder { content, mode: 0o777 }
    }
}

/// A file's size and times. A copy keeps its original's old time of modification, so that any write
/// shows.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Stamp {
    size: u64,
    modified: (i64, i64),
    /// The ctime, which is unknown for a copy that another process made.
    changed: Option<(i64, i64)>,
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        let changed = Some((metadata.ctime(), metadata.ctime_nsec()));
        Self { size: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()), changed }
    }
}

impl WorkCopy {
    /// Returns the root of a copy in `work_dir`. It lies two folders down, so that `..` and `../..`
    /// are the run's own too. It has the project's name, which programs take from their working
    /// folder.
    pub fn root_in(work_dir: &Path, project: &Path) -> PathBuf {
        work_dir.join(PARENT).join(project.file_name().unwrap_or("project".as_ref()))
    }

    /// Checks and repairs the stored code, and describes its copy at `root` without touching that.
    /// Returns `None` for code that has no snapshot.
    pub fn plan(store: &Store, code: &Code, project: &Path, root: &Path) -> Result<Option<Self>> {
        let stored = Some(Checked::new(store, code, project)?);
        Ok(Self::plan_unchecked(store, code, project, root)?.map(|copy| Self { stored, ..copy }))
    }

    /// Like [`Self::plan`] without the check, for a copy in which nothing will run any more.
    pub(crate) fn plan_unchecked(
        store: &Store,
        code: &Code,
        project: &Path,
        root: &Path,
    ) -> io::Result<Option<Self>> {
        let Some(id) = &code.snapshot else { return Ok(None) };
        let mut content = describe(&snapshot::folder(store, id))?;
        for link in &code.links {
            add_link(&mut content, Path::new(link), project.join(link));
        }
        for (package, folder) in &code.renamed_packages {
            let link = Path::new(Code::PACKAGE_LINKS).join(package);
            add_link(&mut content, &link, Path::new("..").join(folder));
        }
        let git = code.git.as_ref().map(|id| GitFolder::new(snapshot::folder(store, id)));
        Ok(Some(Self { root: root.to_owned(), content, git, stored: None }))
    }

    /// Describes a folder of links to all that `original` holds.
    pub fn mirror(original: &Path, root: &Path) -> io::Result<Self> {
        Ok(Self { root: root.to_owned(), content: links_to(original)?, git: None, stored: None })
    }

    /// Puts a copy of `source` in the place of one file. A linked folder on the way to it becomes a
    /// folder of links, so that the original stays as it is.
    pub fn substitute(&mut self, path: &Path, source: &Path) -> io::Result<()> {
        let mut folder = &mut self.content;
        let mut place = self.root.clone();
        for name in files::parent(path) {
            place.push(name);
            let node = folder.entry(name.to_owned()).or_insert_with(|| Node::folder(Folder::new()));
            if let Node::Link(target) = node {
                *node = Node::folder(links_to(&files::parent(&place).join(target))?);
                if place.is_symlink() {
                    fs::remove_file(&place)?;
                    create(node, &place)?;
                }
            }
            fs::create_dir_all(&place)?;
            let Node::Folder { content: inner, .. } = node else {
                return Err(io::ErrorKind::NotADirectory.into());
            };
            folder = inner;
        }
        let name = path.file_name().unwrap_or_default();
        let mut node =
            Node::File { source: source.to_owned(), stamp: Stamp::of(&fs::metadata(source)?) };
        files::optional(fs::remove_file(place.join(name)))?;
        create(&mut node, &place.join(name))?;
        folder.insert(name.to_owned(), node);
        Ok(())
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Makes the whole copy, in a place that is free.
    pub fn create(&mut self) -> io::Result<()> {
        fs::create_dir_all(&self.root)?;
        for (name, node) in &mut self.content {
            create(node, &self.root.join(name))?;
        }
        self.create_git()
    }

    fn create_git(&mut self) -> io::Result<()> {
        match &mut self.git {
            Some(git) => git.create(&self.root.join(git_folder::NAME)),
            None => Ok(()),
        }
    }

    /// Moves what a run added or changed into `saves`. The inner result says whether the copy is
    /// as good as new, which is no concern of that run.
    pub fn collect(&mut self, saves: &Path, relocation: &mut Relocation) -> Result<Result<()>> {
        let has_git = self.delete_git_if_changed()? == GitCopy::Intact;
        let remainder = collect(&self.content, &self.root, saves, has_git, relocation)?;
        self.collect_outside(saves, relocation)?;
        let lacks_git = self.git.is_some() && !has_git;
        let is_whole = remainder != Completeness::Incomplete && !lacks_git;
        let refill = if is_whole { Ok(()) } else { self.refill(lacks_git) };
        relocation.repair_links(Some(&self.root))?;
        Ok(refill)
    }

    fn refill(&mut self, lacks_git: bool) -> Result<()> {
        if let Some(stored) = &mut self.stored {
            stored.check_again()?;
        }
        create_missing(&mut self.content, &self.root)?;
        if lacks_git {
            self.create_git()?;
        }
        Ok(())
    }

    /// Like [`Self::collect`], for a copy that nobody will use again.
    pub fn salvage(self, saves: &Path, relocation: &mut Relocation) -> io::Result<()> {
        collect(&self.content, &self.root, saves, self.git.is_some(), relocation)?;
        self.collect_outside(saves, relocation)?;
        relocation.repair_links(Some(&self.root))?;
        files::remove_by_force(&self.root)
    }

    /// Like [`Self::salvage`], for files that will return to a new copy in the same place. Their
    /// links stay as they are.
    pub fn move_changes_aside(self, aside: &Path) -> io::Result<()> {
        let relocation = &mut Relocation::into_attempt(&RunFolder::on_disk(aside.to_owned()));
        collect(&self.content, &self.root, aside, self.git.is_some(), relocation)?;
        files::remove_by_force(&self.root)
    }

    /// Deletes labq's `.git` if a run has changed it.
    fn delete_git_if_changed(&self) -> io::Result<GitCopy> {
        let Some(git) = &self.git else { return Ok(GitCopy::Absent) };
        files::optional(files::open_folder(&self.root))?;
        git.delete_if_changed(&self.root.join(git_folder::NAME))
    }

    fn collect_outside(&self, saves: &Path, relocation: &mut Relocation) -> io::Result<()> {
        let private_levels = if files::parent(&self.root).ends_with(PARENT) { 2 } else { 0 };
        for own in self.root.ancestors().take(private_levels) {
            for entry in files::entries(files::parent(own))? {
                if entry.path() != own {
                    files::open_folder(files::parent(own))?;
                    save(&entry, &saves.join(OUTSIDE), relocation)?;
                }
            }
        }
        Ok(())
    }
}

fn describe(source: &Path) -> io::Result<Folder> {
    let mut folder = Folder::new();
    for entry in fs::read_dir(source)? {
        let entry = entry?;
        let (path, metadata) = (entry.path(), entry.metadata()?);
        let node = if metadata.is_dir() {
            Node::Folder { content: describe(&path)?, mode: metadata.mode() & 0o777 | 0o700 }
        } else if let Some(target) = files::links::target(&path, &metadata)? {
            Node::Link(target)
        } else {
            Node::File { source: path, stamp: Stamp { changed: None, ..Stamp::of(&metadata) } }
        };
        folder.insert(entry.file_name(), node);
    }
    Ok(folder)
}

fn links_to(folder: &Path) -> io::Result<Folder> {
    let link = |entry: &fs::DirEntry| (entry.file_name(), Node::Link(entry.path()));
    Ok(files::entries(folder)?.iter().map(link).collect())
}

fn add_link(folder: &mut Folder, place: &Path, target: PathBuf) {
    let mut parts = place.iter();
    let Some(name) = parts.next() else { return };
    if parts.as_path().as_os_str().is_empty() {
        folder.insert(name.to_owned(), Node::Link(target));
    } else if let Node::Folder { content: inner, .. } =
        folder.entry(name.to_owned()).or_insert_with(|| Node::folder(Folder::new()))
    {
        add_link(inner, parts.as_path(), target);
    }
}

fn create(node: &mut Node, path: &Path) -> io::Result<()> {
    match node {
        Node::Folder { content, mode } => {
            std::fs::DirBuilder::new().mode(*mode).create(path).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot create {}: {error}", path.display()))
            })?;
            for (name, child) in content {
                create(child, &path.join(name))?;
            }
            Ok(())
        }
        Node::File { source, stamp } => {
            files::copy_file(source, path)?;
            *stamp = Stamp::of(&fs::symlink_metadata(path)?);
            Ok(())
        }
        Node::Link(target) => fs::os::unix::fs::symlink(target, path),
    }
}

/// Whether a folder of a working copy has all the files that it was made with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Completeness {
    Whole,
    Incomplete,
}

/// Takes out of `folder` all that is not as it was made, and says whether what remains is whole.
fn collect(
    content: &Folder,
    folder: &Path,
    saves: &Path,
    has_git: bool,
    relocation: &mut Relocation,
) -> io::Result<Completeness> {
    files::optional(files::open_folder(folder))?;
    let mut intact = 0;
    let mut is_whole = true;
    for entry in files::entries(folder)? {
        let name = entry.file_name();
        let is_intact = match content.get(&name) {
            Some(Node::Folder { content: inner, .. }) if entry.file_type()?.is_dir() => {
                let below = collect(inner, &entry.path(), &saves.join(&name), false, relocation)?;
                is_whole &= below == Completeness::Whole;
                true
            }
            Some(Node::File { stamp, .. }) => {
                let now = Stamp::of(&entry.metadata()?);
                let is_written = (now.size, now.modified) != (stamp.size, stamp.modified);
                let is_touched = stamp.changed.is_some() && now.changed != stamp.changed;
                !is_written && !is_touched
            }
            Some(Node::Link(target)) => match entry.path().read_link() {
                Ok(now) if now == *target => true,
                // The link leads to the run's private copy of that environment.
                Ok(_) if is_environment(target) => {
                    fs::remove_file(entry.path())?;
                    continue;
                }
                _ => false,
            },
            None if name == "__pycache__" || (has_git && name == git_folder::NAME) => continue,
            _ => false,
        };
        if is_intact {
            intact += 1;
        } else {
            save(&entry, saves, relocation)?;
        }
    }
    is_whole &= intact == content.len();
    Ok(if is_whole { Completeness::Whole } else { Completeness::Incomplete })
}

/// Moves something that a run wrote into `saves`, without the Python environments in it.
fn save(entry: &fs::DirEntry, saves: &Path, relocation: &mut Relocation) -> io::Result<()> {
    if entry.file_type()?.is_dir()
        && environments::discard_in(&entry.path()) == environments::Discarded::WholeFolder
    {
        return Ok(());
    }
    relocation.move_beside(&entry.path(), &saves.join(entry.file_name()))
}

/// Makes what is missing in `folder`.
fn create_missing(content: &mut Folder, folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for (name, node) in content {
        let path = folder.join(name);
        if !files::exists(&path) {
            // Bytecode of a changed file could pass for that of the original.
            files::remove_by_force(&folder.join("__pycache__"))?;
            create(node, &path)?;
        } else if let Node::Folder { content, .. } = node {
            create_missing(content, &path)?;
        }
    }
    Ok(())
}
