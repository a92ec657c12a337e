//! Finds the files that a job makes only if they are missing, judged by its text.
//!
//! `inside` is always a file's path from the folder that was searched.

mod acts;
mod definitions;
mod existence_check;
mod format_string;
mod libraries;
mod path_values;
mod programs;
mod scripts;
mod settings;
mod shell_variables;
mod template;

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::outline::Outline;
use path_values::PathValues;
use settings::Settings;
use template::{Ending, Endings};

/// The paths that a job makes only if they are missing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reused {
    files: Endings,
    folders: Endings,
    /// The files that it fetches, and does not compute.
    downloads: Endings,
    #[serde(skip)]
    signs: Vec<Sign>,
}

/// A statement that shows a path to be made only if it is missing.
#[derive(Debug, Clone)]
struct Sign {
    made: Made,
    path: Ending,
    statement: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Made {
    File,
    FileOrFolder,
    Download,
}

impl Sign {
    fn new(made: Made, path: Ending, statement: &str) -> Self {
        Self { made, path, statement: statement.to_owned() }
    }
}

impl Reused {
    /// Reads a job's programs, and its `texts`: its shell scripts, settings files and command.
    pub(super) fn find(outline: &Outline, texts: &[&str]) -> Self {
        let settings = Settings::read(texts);
        let values = PathValues::new(outline, &settings);
        let mut signs = programs::signs(&values);
        signs.extend(libraries::signs(&values));
        signs.extend(scripts::signs(texts, &settings.variables));
        let paths = |kinds: &[Made]| {
            signs.iter().filter(|it| kinds.contains(&it.made)).map(|it| it.path.clone()).collect()
        };
        Self {
            files: paths(&[Made::File, Made::FileOrFolder]),
            folders: paths(&[Made::FileOrFolder]),
            downloads: paths(&[Made::Download]),
            signs,
        }
    }

    /// Whether the job may make this file, or a folder above it.
    pub fn has(&self, inside: &Path, path: &Path) -> bool {
        self.endings_of(inside, path).next().is_some()
    }

    /// Whether more than its type shows that the job makes a file.
    pub fn surely_has(&self, inside: &Path, path: &Path) -> bool {
        self.endings_of(inside, path).any(|it| !it.is_vague())
    }

    /// Whether the job makes a file of exactly this name.
    pub fn has_name_of(&self, path: &Path) -> bool {
        self.files.matching(path).any(|it| !it.name.contains('*'))
    }

    /// Whether the job fetches this file if it is missing.
    pub fn downloads(&self, path: &Path) -> bool {
        self.downloads.has(path)
    }

    /// Returns a statement that shows the job to make this file.
    pub fn statement_on(&self, inside: &Path, path: &Path) -> Option<&str> {
        let ending = self.endings_of(inside, path).min_by_key(|it| (it.is_vague(), *it))?;
        let sign = self.signs.iter().find(|it| it.made != Made::Download && it.path == *ending);
        sign.map(|it| it.statement.as_str())
    }

    /// Whether the job fills a folder above this file.
    pub fn has_folder_of(&self, inside: &Path, path: &Path) -> bool {
        self.folders_of(inside, path).next().is_some()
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

#[cfg(test)]
mod tests;
