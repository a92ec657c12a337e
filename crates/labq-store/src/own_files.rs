//! Lists the user's own files at some paths, with their times.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::environments::is_environment;
use crate::files;
use crate::transfer::AnyPath;

/// The most entries that one search looks at, nearest to the top first.
const MOST_ENTRIES: usize = 200_000;
/// The most files of one type that a search returns from one folder.
const MOST_ALIKE: usize = 100;

const TOOL_FOLDERS: [&str; 7] =
    [".git", ".labq", ".dvc", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".snapshot"];

/// A file that belongs to the user.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OwnFile {
    /// The folder that was searched.
    pub root: PathBuf,
    pub relative: AnyPath,
    pub modified: Timestamp,
    pub is_read_only: bool,
}

impl OwnFile {
    /// Returns `None` if no file of the user's is at that path.
    pub fn at(root: &Path, relative: &Path) -> Option<Self> {
        let is_own = |owner: u32| owner == rustix::process::geteuid().as_raw();
        let found = files::under(root, relative).metadata().ok();
        let found = found.filter(|found| found.is_file() && is_own(found.uid()))?;
        Some(Self {
            root: root.to_owned(),
            relative: AnyPath(relative.to_owned()),
            modified: found.modified().ok()?.try_into().ok()?,
            is_read_only: found.permissions().readonly(),
        })
    }

    pub fn path(&self) -> PathBuf {
        files::under(&self.root, &self.relative.0)
    }
}

/// Returns the wanted files at these paths, and the nearest ones below them. `is_wanted` gets a
/// file's path from above the path that was searched, and its whole path.
pub fn nearest(paths: Vec<PathBuf>, is_wanted: impl Fn(&Path, &Path) -> bool) -> Vec<OwnFile> {
    let paths = BTreeSet::from_iter(paths);
    let (mut found, mut pending) = (Vec::new(), VecDeque::new());
    for path in paths.iter().filter(|it| !is_environment(it)) {
        let (root, name) = (files::parent(path), Path::new(path.file_name().unwrap_or_default()));
        found.extend(OwnFile::at(root, name).filter(|_| is_wanted(name, path)));
        pending.push_back((root, name.to_owned()));
    }
    let mut room = MOST_ENTRIES;
    while room > 0
        && let Some((root, folder)) = pending.pop_front()
    {
        let listed = files::under(root, &folder).read_dir().into_iter().flatten().flatten();
        let mut of_type: HashMap<_, usize> = HashMap::new();
        for entry in listed.take(room) {
            room -= 1;
            let relative = folder.join(entry.file_name());
            if entry.file_type().is_ok_and(|it| it.is_dir()) {
                if !is_of_its_own(&entry.path()) {
                    pending.push_back((root, relative));
                }
            } else if is_wanted(&relative, &entry.path()) {
                let count = of_type.entry(relative.extension().map(ToOwned::to_owned)).or_default();
                *count += 1;
                if *count <= MOST_ALIKE {
                    found.extend(OwnFile::at(root, &relative));
                }
            }
        }
    }
    found
}

/// Whether a folder holds a tool's own files, an environment or another project.
fn is_of_its_own(folder: &Path) -> bool {
    TOOL_FOLDERS.iter().any(|it| folder.ends_with(it))
        || is_environment(folder)
        || [".git", ".labq"].iter().any(|it| files::exists(&folder.join(it)))
}
