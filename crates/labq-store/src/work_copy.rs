//! A private copy of a snapshot, in which runs work one after another.
//!
//! Copying costs more than looking, so after each run only what it changed is taken out and put
//! right. The files are real copies: through a hard link, a run could write into the snapshot.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::submission::Code;

use crate::attempt::RunFolder;
use crate::files::Relocation;
use crate::{Tree, files, snapshot};

/// Where in `saves/` the files go that a run wrote above its copy, as to `../results`.
const OUTSIDE: &str = "outside-project";
const PARENT: &str = "labq-parent";

#[derive(Debug)]
pub struct WorkCopy {
    root: PathBuf,
    content: Folder,
}

type Folder = HashMap<OsString, Node>;

#[derive(Debug)]
enum Node {
    Folder(Folder),
    File { source: PathBuf, stamp: Stamp },
    Link(PathBuf),
}

/// A copy keeps its original's old time of modification, so that any write shows.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Stamp {
    size: u64,
    modified: (i64, i64),
    /// Unknown for a copy that another process made.
    changed: Option<(i64, i64)>,
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        let changed = Some((metadata.ctime(), metadata.ctime_nsec()));
        Self { size: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()), changed }
    }
}

impl WorkCopy {
    /// Two folders down, so that `..` and `../..` are the run's own too, and under the project's
    /// name, which programs take from their working folder.
    pub fn root_in(workplace: &Path, project: &Path) -> PathBuf {
        workplace.join(PARENT).join(project.file_name().unwrap_or("project".as_ref()))
    }

    /// Describes the copy at `root` without touching it. `None` for code that has no snapshot.
    pub fn plan(tree: &Tree, code: &Code, project: &Path, root: &Path) -> io::Result<Option<Self>> {
        let Some(id) = &code.snapshot else { return Ok(None) };
        let mut content = describe(&snapshot::folder(tree, id))?;
        for link in &code.links {
            add_link(&mut content, Path::new(link), project.join(link));
        }
        Ok(Some(Self { root: root.to_owned(), content }))
    }

    /// Describes a folder of links to all that `original` holds.
    pub fn mirror(original: &Path, root: &Path) -> io::Result<Self> {
        Ok(Self { root: root.to_owned(), content: links_to(original)? })
    }

    /// Puts a copy of `source` in the place of one file. A linked folder on the way to it becomes a
    /// folder of links, so that the original stays as it is.
    pub fn substitute(&mut self, path: &Path, source: &Path) -> io::Result<()> {
        let (mut folder, mut place) = (&mut self.content, self.root.clone());
        for name in files::parent(path) {
            place.push(name);
            let node = folder.entry(name.to_owned()).or_insert_with(|| Node::Folder(Folder::new()));
            if let Node::Link(target) = node {
                *node = Node::Folder(links_to(&files::parent(&place).join(target))?);
                if place.is_symlink() {
                    fs::remove_file(&place)?;
                    create(node, &place)?;
                }
            }
            fs::create_dir_all(&place)?;
            let Node::Folder(inner) = node else { return Err(io::ErrorKind::NotADirectory.into()) };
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
        self.content.iter_mut().try_for_each(|(name, node)| create(node, &self.root.join(name)))
    }

    /// Moves what a run added or changed into `saves`. The copy is then as good as new.
    pub fn collect(&mut self, saves: &Path, relocation: &mut Relocation) -> io::Result<()> {
        collect(&mut self.content, &self.root, saves, true, relocation)?;
        self.collect_outside(saves, relocation)?;
        relocation.mend_links(Some(&self.root))
    }

    /// Like [`Self::collect`], for a copy that nobody will use again.
    pub fn salvage(mut self, saves: &Path, relocation: &mut Relocation) -> io::Result<()> {
        collect(&mut self.content, &self.root, saves, false, relocation)?;
        self.collect_outside(saves, relocation)?;
        relocation.mend_links(Some(&self.root))?;
        files::remove_by_force(&self.root)
    }

    /// Like [`Self::salvage`], for files that will return to a new copy in the same place. Their
    /// links stay as they are.
    pub fn take_out(mut self, aside: &Path) -> io::Result<()> {
        let relocation = &mut Relocation::into_attempt(&RunFolder(aside.to_owned()));
        collect(&mut self.content, &self.root, aside, false, relocation)?;
        files::remove_by_force(&self.root)
    }

    fn collect_outside(&self, saves: &Path, relocation: &mut Relocation) -> io::Result<()> {
        let private_levels = if files::parent(&self.root).ends_with(PARENT) { 2 } else { 0 };
        for own in self.root.ancestors().take(private_levels) {
            for entry in files::entries(files::parent(own))? {
                if entry.path() != own {
                    files::open_folder(files::parent(own))?;
                    relocation
                        .move_beside(&entry.path(), &saves.join(OUTSIDE).join(entry.file_name()))?;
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
            Node::Folder(describe(&path)?)
        } else if metadata.is_symlink() {
            Node::Link(fs::read_link(&path)?)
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
    } else if let Node::Folder(inner) =
        folder.entry(name.to_owned()).or_insert_with(|| Node::Folder(Folder::new()))
    {
        add_link(inner, parts.as_path(), target);
    }
}

fn create(node: &mut Node, path: &Path) -> io::Result<()> {
    match node {
        Node::Folder(content) => {
            fs::create_dir(path)?;
            content.iter_mut().try_for_each(|(name, node)| create(node, &path.join(name)))
        }
        Node::File { source, stamp } => {
            files::copy_file(source, path)?;
            *stamp = Stamp::of(&fs::symlink_metadata(path)?);
            Ok(())
        }
        Node::Link(target) => fs::os::unix::fs::symlink(target, path),
    }
}

fn collect(
    content: &mut Folder,
    folder: &Path,
    saves: &Path,
    mend: bool,
    relocation: &mut Relocation,
) -> io::Result<()> {
    files::optional(files::open_folder(folder))?;
    let mut intact = 0;
    for entry in files::entries(folder)? {
        let name = entry.file_name();
        let is_intact = match content.get_mut(&name) {
            Some(Node::Folder(inner)) if entry.file_type()?.is_dir() => {
                collect(inner, &entry.path(), &saves.join(&name), mend, relocation)?;
                true
            }
            Some(Node::File { stamp, .. }) => {
                let now = Stamp::of(&entry.metadata()?);
                let is_written = (now.size, now.modified) != (stamp.size, stamp.modified);
                let is_touched = stamp.changed.is_some() && now.changed != stamp.changed;
                !is_written && !is_touched
            }
            Some(Node::Link(target)) => entry.path().read_link().is_ok_and(|now| now == *target),
            None if name == "__pycache__" => continue,
            _ => false,
        };
        if is_intact {
            intact += 1;
        } else {
            relocation.move_beside(&entry.path(), &saves.join(&name))?;
        }
    }
    if mend && intact < content.len() {
        fs::create_dir_all(folder)?;
        // Bytecode of a changed file could pass for that of the original.
        files::remove_by_force(&folder.join("__pycache__"))?;
        for (name, node) in
            content.iter_mut().filter(|(name, _)| !files::exists(&folder.join(name)))
        {
            create(node, &folder.join(name))?;
        }
    }
    Ok(())
}
