//! The files that a job makes only if they are missing.
//!
//! `inside` is always a file's path from the folder that was searched.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::template::{Ending, Endings};
use super::{PathUse, Role};

/// The paths that a job makes or fetches only if they are missing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reused {
    files: Endings,
    folders: Endings,
    downloads: Endings,
}

impl Reused {
    pub fn among(uses: &[PathUse]) -> Self {
        let endings = |roles: &[Role]| {
            let wanted = uses.iter().filter(|it| roles.contains(&it.role));
            wanted.filter_map(|it| Ending::of(&it.template)).collect()
        };
        Self {
            files: endings(&[Role::MadeFile, Role::MadeFileOrFolder]),
            folders: endings(&[Role::MadeFileOrFolder]),
            downloads: endings(&[Role::Download]),
        }
    }

    /// Whether the job may make this file, or a folder above it.
    pub fn may_make(&self, inside: &Path, path: &Path) -> bool {
        self.endings_of(inside, path).next().is_some()
    }

    /// Whether more than its type shows that the job makes a file.
    pub fn makes(&self, inside: &Path, path: &Path) -> bool {
        self.endings_of(inside, path).any(|it| !it.is_vague())
    }

    /// Whether the job makes a file of exactly this name.
    pub fn makes_by_name(&self, path: &Path) -> bool {
        self.files.matching(path).any(|it| !it.name.contains('*'))
    }

    pub fn makes_folder_of(&self, inside: &Path, path: &Path) -> bool {
        self.folders_of(inside, path).next().is_some()
    }

    pub fn downloads(&self, path: &Path) -> bool {
        self.downloads.has(path)
    }

    fn endings_of(&self, inside: &Path, path: &Path) -> impl Iterator<Item = &Ending> {
        self.files.matching(path).chain(self.folders_of(inside, path))
    }

    /// Looks at the folders above a file, up to the one that was searched.
    fn folders_of(&self, inside: &Path, path: &Path) -> impl Iterator<Item = &Ending> {
        let folders = path.ancestors().skip(1).take(inside.components().count());
        folders.flat_map(|it| self.folders.matching(it))
    }
}
