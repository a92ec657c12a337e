//! Finds the files that a job makes only if they are missing, judged by its text.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::Mentions;
use super::file_uses::{ASKING_CALLS, WRITE_MARKERS, calls_reader, words};
use super::outline::{Outline, Statement};
use super::path_values::{Operand, PathValues};

/// The tests with which a shell asks whether a path is there.
const ASKING_TESTS: [&str; 4] = ["-e", "-f", "-r", "-s"];
/// The calls that ask whether a folder is there.
const FOLDER_QUESTIONS: [&str; 2] = ["is_dir", "isdir"];
/// The calls that put a file in its place.
const MOVING_CALLS: [&str; 3] = ["os.replace(", ".rename(", "shutil.move("];
/// The signs that a statement fetches something.
const DOWNLOAD_MARKERS: [&str; 6] =
    ["download", "urlopen", "urlretrieve", "requests.get", "wget", "curl "];
/// The signs that a statement saves what the program has worked out.
const SAVE_MARKERS: [&str; 3] = ["dump", "save", ".to_"];
/// The signs that a statement leaves no file to go on from.
const IDLE_MARKERS: [&str; 6] =
    ["mkdir", "makedirs", "print(", ".info(", ".warning(", "dir.create"];
/// The calls that delete a path.
const DELETING_CALLS: [&str; 3] = ["os.remove(", ".unlink(", "rmtree("];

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
    /// Reads a job's programs, and its command, shell scripts and settings files.
    pub(super) fn find(outline: &Outline, unquoted: &[&str]) -> Self {
        let none = Mentions::of_writes;
        let mut reused = Self { files: none(), folders: none(), downloads: none() };
        let programs = Programs::read(outline, unquoted);
        for question in (0..outline.len()).filter_map(|index| Question::at(outline, index)) {
            programs.add_paths_of(&question, &mut reused);
        }
        for text in unquoted {
            add_from_shell(&mut reused.files, text);
        }
        reused
    }
}

/// A statement that finds out whether a path is there, and what the program does in either case.
struct Question {
    index: usize,
    if_there: Range<usize>,
    if_missing: Range<usize>,
}

impl Question {
    fn at(outline: &Outline, index: usize) -> Option<Self> {
        let statement = &outline[index];
        let is_tried = outline[statement.parent].first_word() == "try"
            && statement.parent + 1 == index
            && calls_reader(&statement.text);
        let mut calls = ASKING_CALLS.iter().chain(&FOLDER_QUESTIONS);
        let (head, is_negated) = match calls.find_map(|it| statement.text.split_once(it)) {
            _ if statement.first_word() == "assert" => return None,
            Some((before, _)) => {
                let clause = before.rsplit(" and ").next()?.rsplit(" or ").next()?;
                (index, clause.contains("not ") || clause.contains('!'))
            }
            None if is_tried => (statement.parent, false),
            None => return None,
        };
        let (block, otherwise) = (outline.block(head), outline.otherwise(head));
        let (if_there, if_missing) =
            if is_negated { (otherwise, block) } else { (block, otherwise) };
        Some(Self { index, if_there, if_missing })
    }

    /// Whether the answer decides about no work. The program only checks an input, makes a folder
    /// or clears the way.
    fn is_only_a_check(&self, outline: &Outline) -> bool {
        let (if_there, if_missing) =
            (&outline[self.if_there.clone()], &outline[self.if_missing.clone()]);
        let raises = |it: &Statement| it.first_word() == "raise";
        let is_idle = |it: &Statement| it.has_any(&IDLE_MARKERS);
        let gives_up = |it: &Statement| raises(it) || it.has_any(&["exit(", "stop("]);
        let clears = |it: &Statement| raises(it) || it.has_any(&DELETING_CALLS);
        first_act(if_there).is_some_and(clears)
            || first_act(if_missing).is_some_and(gives_up)
            || (if_there.is_empty() && !if_missing.is_empty() && if_missing.iter().all(is_idle))
    }
}

fn first_act(block: &[Statement]) -> Option<&Statement> {
    block.iter().find(|it| !it.has_any(&IDLE_MARKERS))
}

fn writes(statement: &Statement) -> bool {
    (statement.has_any(&WRITE_MARKERS) || statement.has_any(&MOVING_CALLS))
        && !statement.has_any(&["load("])
        && !matches!(statement.first_word(), "def" | "if" | "elif")
}

/// The programs of a job, and the paths that they write to.
struct Programs<'a> {
    outline: &'a Outline,
    values: PathValues<'a>,
    /// The statements that write to each path, in their order.
    writers: HashMap<Operand<'a>, Vec<usize>>,
}

impl<'a> Programs<'a> {
    fn read(outline: &'a Outline, unquoted: &[&'a str]) -> Self {
        let values = PathValues::new(outline, unquoted);
        let mut writers: HashMap<_, Vec<usize>> = HashMap::new();
        for index in (0..outline.len()).filter(|it| writes(&outline[*it])) {
            for used in values.uses_in(index).into_iter().filter(|it| !it.is_start) {
                for spelling in spellings(&values, used.operand) {
                    writers.entry(spelling).or_default().push(index);
                }
            }
        }
        Self { outline, values, writers }
    }

    fn add_paths_of(&self, question: &Question, reused: &mut Reused) {
        if question.is_only_a_check(self.outline) {
            return;
        }
        let if_missing = &self.outline[question.if_missing.clone()];
        let has_any = |markers: &[&str]| if_missing.iter().any(|it| it.has_any(markers));
        let is_download = has_any(&DOWNLOAD_MARKERS) && !has_any(&SAVE_MARKERS);
        for used in self.values.uses_in(question.index).into_iter().filter(|it| !it.is_start) {
            let add_to = |mentions: &mut Mentions| {
                self.values.texts_of(used.operand).iter().for_each(|it| mentions.add_command(it));
            };
            if is_download {
                add_to(&mut reused.downloads);
                continue;
            }
            if self.is_written_only_after(used.operand, question.index) {
                add_to(&mut reused.files);
            }
            if self.is_filled_in(question.if_missing.clone(), used.operand) {
                add_to(&mut reused.folders);
            }
        }
    }

    /// Whether the programs write to a path, but not on their way to this statement.
    fn is_written_only_after(&self, path: Operand<'a>, index: usize) -> bool {
        let spellings = spellings(&self.values, path);
        let mut writers =
            spellings.iter().filter_map(|it| self.writers.get(it)).flatten().peekable();
        let comes_first = |&writer: &usize| {
            writer < index
                && self.outline[writer].scope == self.outline[index].scope
                && !self.outline.is_conditional(writer)
        };
        writers.peek().is_some() && !writers.any(comes_first)
    }

    /// Whether a block writes to a path or below it.
    fn is_filled_in(&self, block: Range<usize>, path: Operand<'a>) -> bool {
        let mut writers = block.filter(|it| writes(&self.outline[*it]));
        writers.any(|writer| self.values.uses_in(writer).iter().any(|it| it.operand == path))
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
