//! The paths that a job's programs write to.

use std::collections::{HashMap, HashSet};

use super::path_values::PathValues;
use super::switches::is_switched_off;
use super::template::Ending;
use super::{PathUse, Role, acts, libraries, parameters};
use crate::provenance::expression::{self, Call};
use crate::provenance::file_uses::WRITE_MARKERS;

/// The most statements that are kept as writers of one name.
const MOST_WRITERS: usize = 30;

#[derive(Default)]
pub(super) struct Writes {
    /// Each path with the statement that writes or appends to it, by its name up to the first dot.
    files: HashMap<String, Vec<(Ending, usize)>>,
    /// The names of the folders that they write in, or have a library write in.
    folders: HashSet<String>,
    pub overwritten: Vec<PathUse>,
}

impl Writes {
    pub fn find(values: &PathValues<'_>) -> Self {
        let mut writes = Self::default();
        for (index, statement) in values.outline.iter().enumerate() {
            if !statement.text.contains('(') {
                continue;
            }
            let appends = acts::appends(statement);
            if !appends && !acts::writes(statement) {
                continue;
            }
            for path in values.paths_in(index) {
                writes.folders.extend([path.folder.clone(), path.name.clone()]);
                let same_name = writes.files.entry(first_part(&path.name).to_owned()).or_default();
                if same_name.len() < MOST_WRITERS {
                    same_name.push((path, index));
                }
            }
            let calls = if appends { Vec::new() } else { expression::calls(&statement.text) };
            for target in calls.iter().flat_map(targets_of) {
                let templates = values.templates(target, index);
                let mut uses = PathUse::of_each(&templates, Role::Overwritten, &statement.text);
                if let Some(used) =
                    uses.pop().filter(|it| it.is_fixed && !is_switched_off(values, index))
                {
                    let keys = parameters::behind_expression(values, target, index);
                    writes.overwritten.push(PathUse { keys, ..used });
                }
            }
        }
        let of_libraries = libraries::checkpoint_folders(values);
        writes
            .folders
            .extend(of_libraries.iter().flatten().filter_map(|it| Some(Ending::of(it)?.name)));
        writes.folders.retain(|name| name.contains(char::is_alphabetic));
        writes
    }

    /// Returns the statements that write or append to a path.
    pub fn writers_of(&self, path: &Ending) -> Vec<usize> {
        let all = self.files.get(first_part(&path.name)).into_iter().flatten();
        all.filter(|(written, _)| written.is_like(path)).map(|(_, index)| *index).collect()
    }

    /// Whether the programs write in the folder that a path is, or else in the one that holds it.
    pub fn has_folder_of(&self, path: &Ending) -> bool {
        let is_folder = !path.name.contains(['.', '*']);
        self.folders.contains(if is_folder { &path.name } else { &path.folder })
    }
}

/// Returns the expressions that may be the file which a call writes.
fn targets_of<'a>(call: &Call<'a>) -> Vec<&'a str> {
    let values = Vec::from_iter(call.arguments().iter().map(|it| it.value));
    let has_mode = values.iter().any(|it| WRITE_MARKERS.contains(it));
    match call.name {
        "write_text" | "write_bytes" => vec![call.receiver],
        "open" if has_mode => vec![call.receiver, values[0]],
        "write" => Vec::new(),
        name if WRITE_MARKERS.iter().any(|it| name.contains(it)) => values,
        _ => Vec::new(),
    }
}

fn first_part(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}
