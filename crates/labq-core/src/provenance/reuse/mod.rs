//! Finds the files that a job makes only if they are missing, judged by its text.

mod acts;
mod existence_check;
mod path_values;

use std::collections::{BTreeSet, HashMap};

use super::file_uses::words;
use super::outline::{Outline, Statement};
use super::{Mentions, is_named_output};
use existence_check::ExistenceCheck;
use path_values::{Operand, PathValues};

/// The tests with which a shell asks whether a path is there.
const ASKING_TESTS: [&str; 4] = ["-e", "-f", "-r", "-s"];

/// The paths that a job makes only if they are missing.
#[derive(Debug)]
pub struct Reused {
    pub files: Mentions,
    /// The folders that it fills only if they are missing.
    pub folders: Mentions,
    /// The files that it fetches, and does not compute.
    pub downloads: Mentions,
}

impl Reused {
    /// Reads a job's programs, and its `settings`: its command, shell scripts and settings files.
    pub(super) fn find(outline: &Outline, settings: &[&str]) -> Self {
        let mut reused = Self {
            files: Mentions::of_writes(),
            folders: Mentions::of_writes(),
            downloads: Mentions::of_writes(),
        };
        let programs = Programs::read(outline, settings);
        for check in (0..outline.len()).filter_map(|index| ExistenceCheck::at(outline, index)) {
            programs.add_paths_of(&check, &mut reused);
        }
        for text in settings {
            add_from_shell(&mut reused.files, text);
        }
        reused
    }
}

/// The programs of a job, and the paths that they write to.
struct Programs<'a> {
    outline: &'a Outline,
    values: PathValues<'a>,
    /// The statements that write or append to each path.
    writers: HashMap<Operand<'a>, Vec<usize>>,
}

impl<'a> Programs<'a> {
    fn read(outline: &'a Outline, settings: &[&'a str]) -> Self {
        let values = PathValues::new(outline, settings);
        let mut writers: HashMap<_, Vec<usize>> = HashMap::new();
        let writes = |it: &usize| acts::writes(&outline[*it]) || acts::appends(&outline[*it]);
        for index in (0..outline.len()).filter(writes) {
            for used in values.uses_in(index).into_iter().filter(|it| !it.is_prefix) {
                for spelling in spellings(&values, used.operand) {
                    writers.entry(spelling).or_default().push(index);
                }
            }
        }
        Self { outline, values, writers }
    }

    fn add_paths_of(&self, check: &ExistenceCheck, reused: &mut Reused) {
        let uses = self.values.uses_in(check.index);
        let is_out_of_reach =
            |operand| self.values.is_in_out(operand) || self.values.is_flag_left_off(operand);
        let has_alternative = self.outline[check.index].has_any(&[" or ", "not "]);
        if check.spares_no_work(self.outline)
            || (!has_alternative && uses.iter().any(|it| is_out_of_reach(it.operand)))
        {
            return;
        }
        let work = Vec::from_iter(check.if_missing.clone().flat_map(|it| self.with_callees(it)));
        let is_download = work.iter().any(|it| acts::downloads(it))
            && !work.iter().any(|it| acts::saves_work(it));
        let paths = uses.iter().filter(|it| !it.is_prefix).map(|it| it.operand);
        for path in paths.filter(|path| !self.values.is_in_out(*path)) {
            let writers = self.writers_of(path);
            if writers.iter().any(|writer| self.leaves_nothing_to_reuse(*writer, check)) {
                continue;
            }
            let is_made = check.if_missing.clone().any(|it| self.may_write_at(it, path));
            for text in self.values.texts_of(path) {
                if is_download {
                    reused.downloads.add_command(text);
                } else if is_made || !writers.is_empty() {
                    reused.files.add_command(text);
                }
                // A new folder for results often gets a copy of the settings.
                if is_made && !is_download && !is_named_output(text.as_ref()) {
                    reused.folders.add_command(text);
                }
            }
        }
    }

    fn writers_of(&self, path: Operand<'a>) -> Vec<usize> {
        let spellings = spellings(&self.values, path);
        spellings.iter().filter_map(|it| self.writers.get(it)).flatten().copied().collect()
    }

    /// Whether a statement adds to a tally, or writes the file on the way to the check.
    fn leaves_nothing_to_reuse(&self, writer: usize, check: &ExistenceCheck) -> bool {
        let has_same_scope = self.outline[writer].scope == self.outline[check.index].scope;
        acts::appends(&self.outline[writer])
            || (has_same_scope && writer < check.index && check.if_missing.is_empty())
    }

    /// Whether a statement writes to a path or below it, or hands it to a function that writes.
    fn may_write_at(&self, index: usize, path: Operand<'a>) -> bool {
        self.values.uses_in(index).iter().any(|it| it.operand == path)
            && self.with_callees(index).any(acts::writes)
    }

    /// Returns a statement, and those of the functions that it calls.
    fn with_callees(&self, index: usize) -> impl Iterator<Item = &Statement> {
        let called = self.values.blocks_called_by(index).flat_map(|block| &self.outline[block]);
        called.chain([&self.outline[index]])
    }
}

/// Returns an operand and, for a variable, the whole path that it is set to.
fn spellings<'a>(values: &PathValues<'a>, operand: Operand<'a>) -> Vec<Operand<'a>> {
    let set_to = match operand {
        Operand::Variable(assignment) => values.uses_in(assignment).pop().map(|it| it.operand),
        _ => None,
    };
    let is_whole_path = |it: &Operand<'_>| matches!(it, Operand::Text(text) if text.contains('/'));
    set_to.filter(is_whole_path).into_iter().chain([operand]).collect()
}

fn add_from_shell(mentions: &mut Mentions, text: &str) {
    let plain = text.replace(['"', '\''], "").replace(';', " ");
    let all = Vec::from_iter(plain.split_whitespace());
    let asked = all.windows(2).filter(|pair| ASKING_TESTS.contains(&pair[0])).map(|pair| pair[1]);
    let written = plain.split('>').skip(1).filter_map(|rest| rest.split_whitespace().next());
    for path in BTreeSet::from_iter(asked).intersection(&written.collect()) {
        let variable = path.strip_prefix('$').map(|name| name.trim_matches(['{', '}']));
        match variable.filter(|name| words(name).eq([*name])) {
            Some(name) => {
                let set = all.iter().filter_map(|word| word.split_once('='));
                set.filter(|(own, _)| *own == name).for_each(|(_, it)| mentions.add_command(it));
            }
            None => mentions.add_command(path),
        }
    }
}

#[cfg(test)]
mod tests;
