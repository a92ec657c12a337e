//! The statements of a job's programs, with their blocks as the indentation shows them.

use std::ops::Range;

use super::expression::{split, without_comment};
use super::file_uses::{identifiers, logical_lines};

/// The keywords of the statements that may have their block on the same line.
const BLOCK_KEYWORDS: [&str; 8] = ["def", "elif", "else", "except", "for", "if", "try", "with"];

/// A line of more bytes is data, and is left out.
const LONGEST_LINE: usize = 4_000;

/// The most branches that are looked at after one `if`.
const MOST_BRANCHES: usize = 20;

/// One statement, or the start of a file, which is the outermost block and has no text.
#[derive(Debug)]
pub(super) struct Statement {
    pub text: String,
    /// The statement in whose block this one lies. The start of a file lies in its own.
    pub parent: usize,
    /// The function or the start of the file whose variables it has.
    pub scope: usize,
    /// The first statement after its block.
    end: usize,
}

impl Statement {
    pub fn first_word(&self) -> &str {
        identifiers(&self.text).next().unwrap_or_default()
    }

    /// Returns the names of the functions that it calls, from left to right.
    pub fn called_names(&self) -> impl Iterator<Item = &str> {
        let code = self.text.split(['"', '\'']).step_by(2);
        let heads =
            code.flat_map(|it| it.split_inclusive('(')).filter_map(|it| it.strip_suffix('('));
        heads.filter_map(|head| identifiers(head).last().filter(|name| head.ends_with(name)))
    }

    /// Returns the name of the function that it defines.
    pub fn function_name(&self) -> Option<&str> {
        let is_definition = matches!(self.first_word(), "def" | "function");
        self.called_names().next().filter(|_| is_definition)
    }

    /// Whether it ends the program, a function or one round of a loop.
    fn leaves(&self) -> bool {
        matches!(self.first_word(), "return" | "continue" | "next") || self.has_any(&["exit("])
    }

    pub fn has_any(&self, markers: &[&str]) -> bool {
        markers.iter().any(|marker| self.text.contains(marker))
    }
}

/// The statements of some programs, one program after another. Each is known by its index.
#[derive(Debug, Default)]
pub(super) struct Outline(Vec<Statement>);

impl std::ops::Deref for Outline {
    type Target = [Statement];

    fn deref(&self) -> &[Statement] {
        &self.0
    }
}

impl Outline {
    pub fn add_program(&mut self, text: &str) {
        let start = self.0.len();
        self.0.push(Statement { text: String::new(), parent: start, scope: start, end: start + 1 });
        // The blocks that are open, each with its indentation.
        let mut open: Vec<(usize, usize)> = Vec::new();
        let code = Vec::from_iter(text.lines().map(without_comment)).join("\n");
        for line in
            logical_lines(&code.replace("\\\n", " ")).iter().filter(|it| it.len() <= LONGEST_LINE)
        {
            for (indent, text) in indented_statements(line) {
                let index = self.0.len();
                open.retain(|(outer, _)| *outer < indent);
                let parent = open.last().map_or(start, |(_, it)| *it);
                let outer = &self.0[parent];
                let scope = if outer.function_name().is_some() { parent } else { outer.scope };
                self.0.push(Statement { text: text.to_owned(), parent, scope, end: index + 1 });
                for outer in open.iter().map(|(_, it)| *it).chain([start]) {
                    self.0[outer].end = index + 1;
                }
                open.push((indent, index));
            }
        }
    }

    /// Returns the statements in the block of this one.
    pub fn block(&self, head: usize) -> Range<usize> {
        head + 1..self[head].end
    }

    /// Returns the statements that run instead of the block of an `if` or a `try`.
    pub fn otherwise(&self, head: usize) -> Range<usize> {
        let Statement { parent, end, .. } = self[head];
        let (rest, block) = (end..self[parent].end, self.block(head));
        let is_branch = |it: &usize| {
            rest.contains(it) && matches!(self[*it].first_word(), "else" | "elif" | "except")
        };
        let branches = std::iter::successors(Some(end).filter(is_branch), |it| {
            Some(self[*it].end).filter(is_branch)
        });
        match branches.take(MOST_BRANCHES).last() {
            Some(last) => end + 1..self[last].end,
            None if self[block].last().is_some_and(Statement::leaves) => rest,
            None => end..end,
        }
    }

    /// Returns a statement, and those in whose blocks it lies.
    pub fn around(&self, index: usize) -> impl Iterator<Item = &Statement> {
        let outer = |&inner: &usize| Some(self[inner].parent).filter(|parent| *parent != inner);
        std::iter::successors(Some(index), outer).map(|it| &self[it])
    }

    /// Whether a statement lies under an `if`, apart from the one that starts a script.
    pub fn is_conditional(&self, index: usize) -> bool {
        self.around(index).any(|it| {
            matches!(it.first_word(), "if" | "elif" | "else") && !it.has_any(&["__main__"])
        })
    }
}

/// Returns the statements of one line with their indentation. In `if a: b`, `b` lies deeper.
fn indented_statements(line: &str) -> Vec<(usize, &str)> {
    let text = line.trim_start();
    let mut indent = line.len() - text.len();
    let mut found = Vec::new();
    let mut rest = text.trim_start_matches("async ");
    if let Some((head, block)) = head_and_block(text) {
        found.push((indent, head));
        (indent, rest) = (indent + 1, block);
    }
    let parts = split(rest, ";").into_iter();
    let is_code = |it: &&str| !it.is_empty() && !it.starts_with('%');
    found.extend(parts.filter(is_code).map(|it| (indent, it)));
    found
}

/// Splits a line such as Python's `if a: b` or R's `if (a) b`.
fn head_and_block(line: &str) -> Option<(&str, &str)> {
    let keyword = identifiers(line).next().filter(|it| BLOCK_KEYWORDS.contains(it))?;
    let head = match split(line, ": ")[..] {
        [head, _, ..] => head,
        _ if keyword == "if" && !line.trim_end().ends_with([':', '{']) => {
            let condition = split(line.strip_prefix("if")?.trim_start(), " ")[0];
            let end =
                line.find(condition).filter(|_| condition.starts_with('('))? + condition.len();
            &line[..end]
        }
        _ => return None,
    };
    Some((head, line.strip_prefix(head)?.trim_matches([':', ' ', '{', '}'])))
}
