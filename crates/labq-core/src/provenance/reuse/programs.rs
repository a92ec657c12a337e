//! Finds the paths that programs make only if they are missing.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::Path;

use super::existence_check::ExistenceCheck;
use super::path_values::PathValues;
use super::template::Ending;
use super::{Made, Sign, acts, libraries};
use crate::authorship::words;
use crate::provenance::file_uses::calls_reader;
use crate::provenance::outline::Statement;
use crate::provenance::{expression, is_document, is_model, is_named_output};

/// The words with which programs speak of the checkpoints that they go on from.
const CHECKPOINT_WORDS: [&str; 7] =
    ["checkpoint", "checkpoints", "ckpt", "ckpts", "latest", "restore", "resume"];
/// The most statements of one called function that are looked at.
const LONGEST_FUNCTION: usize = 200;

pub(super) fn signs(values: &PathValues<'_>) -> Vec<Sign> {
    let programs = Programs { values, writes: OnceCell::new() };
    let checks = (0..values.outline.len()).filter_map(|index| ExistenceCheck::at(values, index));
    let checks =
        checks.filter(|it| !it.spares_no_work(values.outline) && !it.is_switched_off(values));
    let mut signs = Vec::new();
    for check in checks {
        for path in check.paths.iter().filter_map(|it| Ending::of(it)) {
            let Some(made) = programs.how_made(&check, &path) else { continue };
            signs.push(Sign::new(made, path, &values.outline[check.index].text));
        }
    }
    signs
}

struct Programs<'a> {
    values: &'a PathValues<'a>,
    writes: OnceCell<Writes>,
}

/// Where the programs write.
#[derive(Default)]
struct Writes {
    /// Each path with the statement that writes or appends to it, by its name up to the first dot.
    files: HashMap<String, Vec<(Ending, usize)>>,
    /// The names of the folders that they write in, or have a library write in.
    folders: HashSet<String>,
}

impl Programs<'_> {
    fn how_made(&self, check: &ExistenceCheck, path: &Ending) -> Option<Made> {
        let outline = self.values.outline;
        let work = Vec::from_iter(self.with_callees(check.if_missing.clone()));
        let does = |act: fn(&Statement) -> bool| work.iter().any(|it| act(&outline[*it]));
        let writers = self.writers_of(path);
        if does(acts::fetches) && !does(acts::saves_work) {
            Some(Made::Download)
        } else if writers.iter().any(|it| self.leaves_nothing_to_reuse(*it, check, path)) {
            None
        } else if self.is_built_if_missing(check, path) || self.is_own_checkpoint(check, path) {
            Some(Made::FileOrFolder)
        } else {
            (!writers.is_empty() && !check.is_listing).then_some(Made::File)
        }
    }

    /// Whether a statement adds to a tally, or writes the file on the way to the check.
    fn leaves_nothing_to_reuse(
        &self,
        writer: usize,
        check: &ExistenceCheck,
        path: &Ending,
    ) -> bool {
        let outline = self.values.outline;
        let has_same_scope = outline[writer].scope == outline[check.index].scope;
        let (if_there, if_missing) =
            (&outline[check.if_there.clone()], &outline[check.if_missing.clone()]);
        // A program that reads its rows before it adds to them leaves out those that it has.
        let reads_first = if_there.iter().any(|it| calls_reader(&it.text) && !acts::appends(it));
        (acts::appends(&outline[writer]) && !reads_first)
            || (is_document(path.name.as_ref()) && check.if_there.contains(&writer))
            || (has_same_scope && writer < check.index && if_missing.iter().all(acts::does_no_work))
    }

    /// Whether the work that is done for want of a path must be there to make it.
    fn is_built_if_missing(&self, check: &ExistenceCheck, path: &Ending) -> bool {
        let outline = self.values.outline;
        let if_missing = &outline[check.if_missing.clone()];
        // A new folder for results often gets a copy of the settings.
        let makes_folder = if_missing.iter().any(|it| it.has_any(&["mkdir", "makedirs"]));
        if makes_folder && check.if_there.is_empty() && is_named_output(path.name.as_ref()) {
            return false;
        }
        let mut work = self.with_callees(check.if_missing.clone()).map(|it| &outline[it]);
        if work.any(|it| acts::saves_work(it) || acts::starts_program(it)) {
            return true;
        }
        let is_for_path = |index: usize| {
            self.paths_in(index).iter().any(|it| it.is_like(path) || it.folder == path.name)
        };
        let gives_up = if_missing.last().is_some_and(acts::skips);
        let may_write =
            |it: &usize| acts::works(&outline[*it]) && !calls_reader(&outline[*it].text);
        let mut calls = check.if_missing.clone().filter(may_write);
        check.only_spares_work(outline) || (!gives_up && calls.any(is_for_path))
    }

    /// Whether the check looks for a checkpoint in a folder that the job saves to.
    fn is_own_checkpoint(&self, check: &ExistenceCheck, path: &Ending) -> bool {
        let speaks_of_one =
            |text: &str| words(text).iter().any(|it| CHECKPOINT_WORDS.contains(&it.as_str()));
        let name = Path::new(&path.name);
        let folders = &self.writes().folders;
        let is_folder = name.extension().is_none() && !path.name.contains('*');
        let mut around = self.values.outline.around(check.index);
        (is_model(name)
            || speaks_of_one(&path.name)
            || around.any(|it| speaks_of_one(it.function_name().unwrap_or(&it.text))))
            && folders.contains(if is_folder { &path.name } else { &path.folder })
            && !is_document(name)
    }

    fn writers_of(&self, path: &Ending) -> Vec<usize> {
        let all = self.writes().files.get(first_part(&path.name)).into_iter().flatten();
        all.filter(|(written, _)| written.is_like(path)).map(|(_, index)| *index).collect()
    }

    fn writes(&self) -> &Writes {
        self.writes.get_or_init(|| {
            let outline = self.values.outline;
            let mut writes = Writes::default();
            let is_writer =
                |it: &usize| acts::writes(&outline[*it]) || acts::appends(&outline[*it]);
            for index in (0..outline.len()).filter(is_writer) {
                for path in self.paths_in(index) {
                    writes.folders.extend([path.folder.clone(), path.name.clone()]);
                    let same_name = writes.files.entry(first_part(&path.name).to_owned());
                    same_name.or_default().push((path, index));
                }
            }
            writes.folders.extend(libraries::checkpoint_folders(self.values).map(|it| it.name));
            writes.folders.retain(|name| name.contains(char::is_alphabetic));
            writes
        })
    }

    /// Returns the paths that a statement gives to its calls, or calls a method of.
    fn paths_in(&self, index: usize) -> Vec<Ending> {
        let mut calls = expression::calls(&self.values.outline[index].text);
        calls.retain(|call| !matches!(call.name, "join" | "Path" | "format"));
        let mut texts = Vec::from_iter(calls.iter().map(|it| it.receiver));
        texts.extend(calls.iter().flat_map(|it| it.arguments()).map(|it| it.value));
        let templates = texts.into_iter().flat_map(|it| self.values.templates(it, index));
        templates.filter_map(|it| Ending::of(&it)).collect()
    }

    /// Returns some statements, and those of the functions that they call.
    fn with_callees(&self, block: Range<usize>) -> impl Iterator<Item = usize> {
        let PathValues { outline, definitions, .. } = self.values;
        let called =
            HashSet::<&str>::from_iter(outline[block.clone()].iter().flat_map(Statement::calls));
        // Of several functions with one name, it is not known which one is meant.
        let blocks = called.into_iter().map(|name| definitions.blocks_of(outline, name));
        let blocks = blocks.filter(|all| all.len() <= 2).flatten();
        blocks.flat_map(|it| it.take(LONGEST_FUNCTION)).chain(block)
    }
}

fn first_part(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}
