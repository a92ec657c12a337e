//! Works out the paths in a job's programs and scripts, and what the job does with them.

mod acts;
mod alterations;
mod definitions;
mod existence_check;
mod fetches;
mod format_string;
mod libraries;
mod parameters;
mod path_values;
mod programs;
mod reads;
mod reused;
mod scripts;
mod settings;
mod shell_variables;
mod started;
mod switches;
mod template;
mod writes;

use std::collections::BTreeSet;

use super::outline::Outline;
pub use alterations::{Alterations, Evidence};
use path_values::PathValues;
use programs::Programs;
pub use reused::Reused;
use settings::Settings;

/// The most characters of a statement that are kept for messages.
const LONGEST_QUOTE: usize = 120;

/// What a job does with a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The job makes this file only if it is missing.
    MadeFile,
    /// The same, and the path may also be a folder.
    MadeFileOrFolder,
    /// The job fetches it if it is missing.
    Download,
    /// The job uses it if it is there, and goes on without it.
    OptionalInput,
    /// The job writes it anew.
    Overwritten,
    WorkingFolder,
    /// Python looks for modules there, before it looks beside the script.
    FirstImportFolder,
    LaterImportFolder,
}

impl Role {
    pub fn is_made(self) -> bool {
        matches!(self, Self::MadeFile | Self::MadeFileOrFolder)
    }
}

/// One use of a path.
#[derive(Debug, Clone)]
pub struct PathUse {
    pub role: Role,
    /// The path, in which `*` stands for what only a run can know.
    pub template: String,
    /// Whether the text gives only this one path, and all of it.
    pub is_fixed: bool,
    /// The job's parameters that may decide which path it is.
    pub keys: BTreeSet<String>,
    /// The job's parameters that go into what the job makes there.
    pub ingredients: BTreeSet<String>,
    /// The start of the statement that shows this use.
    pub statement: String,
}

impl PathUse {
    /// Returns a use for each template that one expression may stand for.
    fn of_each(templates: &[String], role: Role, statement: &str) -> Vec<Self> {
        let characters = statement.split_whitespace().flat_map(|word| word.chars().chain([' ']));
        let statement = String::from_iter(characters.take(LONGEST_QUOTE)).trim_end().to_owned();
        let one = |template: &String| Self {
            role,
            template: template.clone(),
            is_fixed: templates.len() == 1 && !template.contains(template::UNKNOWN),
            keys: BTreeSet::new(),
            ingredients: BTreeSet::new(),
            statement: statement.clone(),
        };
        templates.iter().map(one).collect()
    }
}

/// Reads a job's programs, and its `texts`: its shell scripts, settings files and command.
pub(super) fn find(outline: &Outline, texts: &[&str]) -> Vec<PathUse> {
    let settings = Settings::read(texts);
    let values = PathValues::new(outline, &settings);
    let mut uses = Programs::new(&values).path_uses();
    uses.extend(libraries::path_uses(&values));
    uses.extend(scripts::path_uses(texts, &settings.variables));
    uses.retain(|it| !it.template.contains(template::OUT));
    uses
}

/// Returns the paths that the job may write over or delete.
pub(super) fn alterations(outline: &Outline, texts: &[&str]) -> Alterations {
    Alterations::find(&PathValues::new(outline, &Settings::read(texts)), texts)
}

/// Returns the paths that all of the job's runs read.
pub(super) fn reads(outline: &Outline, texts: &[&str]) -> BTreeSet<String> {
    reads::find(&PathValues::new(outline, &Settings::read(texts)), texts)
}

#[cfg(test)]
mod tests;
