//! Which of a project's files are its code.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use fs_err as fs;
use ignore::gitignore::Gitignore;
use ignore::{WalkBuilder, WalkState};
use labq_core::UserError;
use labq_core::text::{count, first_few, thousands};
use labq_core::units::Size;

use super::git::{self, Git};
use super::ignore_files::{self, LABQ_IGNORE as IGNORE_FILE, is_ruled_out};
use crate::dataset::Pattern;
use crate::environments::is_environment;
use crate::{Error, Result, files};

pub const DEFAULT_LIMIT: Size = Size(500 << 20);
const MAX_FILES: usize = 50_000;
/// Where the walk stops. This far past the limit, the largest parts are clear enough.
const MAX_WALKED: usize = 4 * MAX_FILES;

const NEVER_CODE: [&str; 8] = [
    ".git",
    ".hg",
    ".labq",
    "__pycache__",
    ".ipynb_checkpoints",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
];

/// What a snapshot leaves out, and how large it may be. Paths are relative to the project.
#[derive(Debug, Clone)]
pub struct SnapshotRules {
    /// The paths that are left out, besides `runs/`.
    pub excluded: Vec<PathBuf>,
    /// The paths that are left out, and linked into each copy if they exist.
    pub linked: Vec<PathBuf>,
    /// The patterns of input files, which are left out too.
    pub inputs: Vec<Pattern>,
    pub limit: Size,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Kind {
    Folder,
    File { size: u64, executable: bool },
    Link(PathBuf),
}

impl Kind {
    pub(super) fn letter(&self) -> u8 {
        match self {
            Self::Folder => b'd',
            Self::File { executable: true, .. } => b'x',
            Self::File { .. } => b'f',
            Self::Link(_) => b'l',
        }
    }
}

/// The files, folders and links that make up a project's code.
#[derive(Debug)]
pub struct CodeListing {
    pub(super) root: PathBuf,
    /// The items by path. They are sorted, so a folder comes before what is in it.
    pub(super) items: BTreeMap<PathBuf, Kind>,
    /// What must be linked into each copy.
    pub links: Vec<String>,
    pub git_commit: Option<String>,
    pub(super) is_repository: bool,
}

impl CodeListing {
    /// Lists the code by names and sizes alone, and refuses a project that is over the limits.
    pub fn of(root: &Path, rules: &SnapshotRules) -> Result<Self> {
        ignore_files::check_limits(root)?;
        let git = Git::ask(root);
        let mut listing = Self {
            root: root.to_owned(),
            items: BTreeMap::new(),
            links: Vec::new(),
            git_commit: git.commit.clone(),
            is_repository: git.is_repository,
        };
        let left_out = rules.excluded.iter().chain(&rules.linked).map(PathBuf::as_path);
        let left_out: Arc<[PathBuf]> =
            left_out.chain([Path::new("runs")]).map(|path| root.join(path)).collect();
        let environments = listing.walk(&left_out, &rules.inputs, git.is_nested)?;
        // A walk that was cut short must not come under the limit.
        if listing.items.len() < MAX_WALKED {
            for patterns in
                ignore_files::unread_patterns(root, listing.items.keys(), git.is_nested)?
            {
                listing.drop_ignored(&patterns);
            }
        }
        listing.add_forced(&git.forced, &left_out)?;
        listing.add_nested_repositories(&left_out)?;
        listing.drop_inputs(&rules.inputs);
        listing.check_limits(rules.limit)?;
        listing.redirect_links();
        listing.choose_links(rules, environments)?;
        Ok(listing)
    }

    /// Lists all that a stored snapshot holds.
    pub fn of_snapshot(root: &Path) -> io::Result<Self> {
        let mut listing = Self {
            root: root.to_owned(),
            items: BTreeMap::new(),
            links: Vec::new(),
            git_commit: None,
            is_repository: false,
        };
        let mut folders = vec![root.to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                listing.add(&entry.path())?;
                if entry.file_type()?.is_dir() {
                    folders.push(entry.path());
                }
            }
        }
        Ok(listing)
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.items.contains_key(path)
    }

    pub fn has_extension(&self, extension: &str) -> bool {
        self.items.keys().any(|path| path.extension().is_some_and(|found| found == extension))
    }

    /// Adds all that is not ignored, and returns the virtual environments that it skipped.
    fn walk(
        &mut self,
        left_out: &Arc<[PathBuf]>,
        inputs: &[Pattern],
        is_nested: bool,
    ) -> Result<Vec<PathBuf>> {
        let (environment_sender, environments) = mpsc::channel();
        let (error_sender, errors) = mpsc::channel();
        let left_out = Arc::clone(left_out);
        let inputs = inputs.to_vec();
        let root = self.root.clone();
        let mut walk = WalkBuilder::new(&self.root);
        if let Some(file) = git::global_ignore_file(&self.root) {
            // Most users have none, and git too passes over a pattern that it cannot read.
            walk.current_dir(&self.root).add_ignore(file);
        }
        let walk = walk
            .standard_filters(false)
            .git_ignore(true)
            .git_exclude(true)
            .require_git(false)
            .parents(is_nested)
            .add_custom_ignore_filename(IGNORE_FILE)
            .filter_entry(move |entry| {
                let path = entry.path();
                let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
                let relative = path.strip_prefix(&root).unwrap_or(path);
                if is_folder && is_environment(path) {
                    let _ = environment_sender.send(path.to_owned());
                    return false;
                }
                let is_code = !NEVER_CODE.iter().any(|name| entry.file_name() == *name)
                    && !left_out.iter().any(|out| out == path)
                    && !inputs.iter().any(|pattern| pattern.matches(relative, is_folder));
                if is_code
                    && is_folder
                    && let Err(error) = ignore_files::check_limits(path)
                {
                    let _ = error_sender.send(error);
                    return false;
                }
                is_code
            })
            // Unlike the serial walk, this opens no ignore file of a folder that is left out.
            .threads(1)
            .build_parallel();
        let entries = Mutex::new(Vec::new());
        walk.run(|| {
            Box::new(|entry| {
                let mut entries = entries.lock().unwrap_or_else(PoisonError::into_inner);
                entries.push(entry);
                if entries.len() > MAX_WALKED { WalkState::Quit } else { WalkState::Continue }
            })
        });
        if let Ok(error) = errors.try_recv() {
            return Err(error.into());
        }
        let entries = entries.into_inner().unwrap_or_else(PoisonError::into_inner);
        for entry in entries.into_iter().skip(1) {
            match entry {
                Ok(entry) => self.add(entry.path())?,
                Err(error)
                    if error.io_error().is_some_and(|e| e.kind() == io::ErrorKind::NotFound) => {}
                Err(error) => {
                    let help = format!("make it readable, or name it in {IGNORE_FILE}");
                    let message = format!("cannot take a snapshot of the code: {error}");
                    return Err(UserError::new(message, help).into());
                }
            }
        }
        Ok(environments.try_iter().collect())
    }

    fn add(&mut self, path: &Path) -> io::Result<()> {
        let Some(metadata) = files::optional(fs::symlink_metadata(path))? else { return Ok(()) };
        let kind = if metadata.is_dir() {
            Kind::Folder
        } else if let Some(target) = files::links::target(path, &metadata)? {
            Kind::Link(target)
        } else if metadata.is_file() {
            Kind::File {
                size: metadata.len(),
                executable: metadata.permissions().mode() & 0o100 != 0,
            }
        } else {
            return Ok(());
        };
        self.items.insert(path.strip_prefix(&self.root).unwrap_or(path).to_owned(), kind);
        Ok(())
    }

    /// Adds tracked files, which count as code even where `.gitignore` matches them.
    fn add_forced(&mut self, forced: &[PathBuf], left_out: &[PathBuf]) -> io::Result<()> {
        for relative in forced {
            let path = self.root.join(relative);
            if self.contains(relative)
                || !files::exists(&path)
                || left_out.iter().any(|out| path.starts_with(out))
                || is_ruled_out(&self.root, relative)
            {
                continue;
            }
            for part in relative.ancestors().filter(|part| *part != Path::new("")) {
                self.add(&self.root.join(part))?;
            }
        }
        Ok(())
    }

    /// Adds what a submodule or another repository in the project tracks.
    fn add_nested_repositories(&mut self, left_out: &[PathBuf]) -> io::Result<()> {
        let mut asked = HashSet::new();
        loop {
            let mut tracked = Vec::new();
            for (path, kind) in &self.items {
                let folder = self.root.join(path);
                if *kind == Kind::Folder
                    && asked.insert(path.clone())
                    && files::exists(&folder.join(".git"))
                {
                    let own = git::paths(&folder, &["ls-files", "-z"]);
                    tracked.extend(own.iter().map(|file| path.join(file)));
                }
            }
            if tracked.is_empty() {
                return Ok(());
            }
            // These files may bring in a further submodule.
            self.add_forced(&tracked, left_out)?;
        }
    }

    /// Whether a file that is not listed would be code, had the user not deleted it.
    pub(super) fn was_deleted(&self, relative: &Path) -> bool {
        let nearest = relative.ancestors().find(|part| files::exists(&self.root.join(part)));
        let lies_in_code = nearest.is_some_and(|part| {
            part == Path::new("") || self.items.get(part) == Some(&Kind::Folder)
        });
        lies_in_code && !is_ruled_out(&self.root, relative)
    }

    fn drop_ignored(&mut self, patterns: &Gitignore) {
        self.items.retain(|relative, kind| {
            let path = self.root.join(relative);
            let Ok(inside) = path.strip_prefix(patterns.path()) else { return true };
            !patterns.matched_path_or_any_parents(inside, *kind == Kind::Folder).is_ignore()
        });
    }

    /// Removes the input files, since those that git tracks have been added again.
    fn drop_inputs(&mut self, inputs: &[Pattern]) {
        for pattern in inputs {
            self.items.retain(|path, kind| {
                let is_in_one = path.ancestors().skip(1).any(|above| pattern.matches(above, true));
                !is_in_one && !pattern.matches(path, *kind == Kind::Folder)
            });
        }
    }

    fn check_limits(&self, limit: Size) -> Result<()> {
        let mut parts: HashMap<&Path, (u64, usize)> = HashMap::new();
        for (path, kind) in &self.items {
            let part =
                parts.entry(path.iter().next().map_or(path.as_path(), Path::new)).or_default();
            part.0 += if let Kind::File { size, .. } = kind { *size } else { 0 };
            part.1 += 1;
        }
        let mut parts: Vec<_> = parts.into_iter().collect();
        let total = Size(parts.iter().map(|(_, (size, _))| size).sum());
        let (excess, raise) = if total > limit {
            parts.sort_by_key(|&(path, (size, _))| (std::cmp::Reverse(size), path));
            (format!("{total}, over the limit of {limit}"), ", or raise [snapshot] max_size")
        } else if self.items.len() > MAX_FILES {
            parts.sort_by_key(|&(path, (_, number))| (std::cmp::Reverse(number), path));
            (format!("over the limit of {} files", thousands(MAX_FILES as u128)), "")
        } else {
            return Ok(());
        };
        let describe = |&(path, (size, number)): &(&Path, (u64, usize))| match number {
            1 => format!("{} ({})", path.display(), Size(size)),
            _ => format!("{}/ ({}, {})", path.display(), Size(size), count(number - 1, "file")),
        };
        Err(Error::Refused(UserError::new(
            format!(
                "the snapshot of the code would be {excess}; its largest parts are {}",
                first_few(parts.iter().take(5).map(describe), 5)
            ),
            format!(
                "name what runs do not need in {IGNORE_FILE}, and what they only read in the \
                 job's `link` or under [data.NAME] in labq.toml{raise}"
            ),
        )))
    }

    /// Rewrites links, so that one to code reaches the copy's, and any other what it reaches now.
    fn redirect_links(&mut self) {
        let mut redirected = Vec::new();
        for (path, kind) in &self.items {
            let Kind::Link(target) = kind else { continue };
            let Ok(real) = self.root.join(path).canonicalize() else { continue };
            let target = match real.strip_prefix(&self.root) {
                Ok(inside) if self.items.contains_key(inside) => {
                    path.iter().skip(1).map(|_| Path::new("..")).chain([inside]).collect()
                }
                // The link stays unresolved, since `python -> .venv/bin/python` must not skip the
                // environment.
                _ => self.root.join(files::parent(path)).join(target),
            };
            redirected.push((path.clone(), Kind::Link(target)));
        }
        self.items.extend(redirected);
    }

    fn choose_links(&mut self, rules: &SnapshotRules, mut links: Vec<PathBuf>) -> io::Result<()> {
        // Pixi would point a linked environment at the copy, so each copy gets one of its own.
        links.retain(|environment| !environment.iter().any(|part| part == ".pixi"));
        links.extend(rules.linked.iter().map(|path| self.root.join(path)));
        // The walk never meets what is ignored, and an environment mostly is.
        let top = files::entries(&self.root)?.into_iter().map(|entry| entry.path());
        links.extend(top.filter(|path| is_environment(path)));
        links.extend(self.ignored_data()?);
        let relative =
            |path: &PathBuf| Some(path.strip_prefix(&self.root).ok()?.to_str()?.to_owned());
        self.links = links.iter().filter(|path| files::exists(path)).filter_map(relative).collect();
        self.links.sort();
        self.links.dedup();
        Ok(())
    }

    /// Returns `data/` if it is ignored, or else what is ignored in it, such as `data/*` beside a
    /// README.
    fn ignored_data(&self) -> io::Result<Vec<PathBuf>> {
        let mut ignored = Vec::new();
        let mut pending = vec![PathBuf::from("data")];
        while let Some(path) = pending.pop() {
            match self.items.get(&path) {
                Some(Kind::Folder) => {
                    let inside = files::entries(&self.root.join(&path))?;
                    pending.extend(inside.iter().map(|entry| path.join(entry.file_name())));
                }
                None if !path.ends_with("__pycache__") => ignored.push(self.root.join(path)),
                _ => {}
            }
        }
        Ok(ignored)
    }
}

pub fn is_script(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["py", "sh", "bash", "R", "r", "jl", "m", "pl"].iter().any(|known| extension == *known)
}
