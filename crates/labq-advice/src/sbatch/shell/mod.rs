//! Splits a script into commands and comments, as far as the rules need them.
//!
//! This never fails and never recurses: the scripts that need checking are often not valid shell,
//! and a full parser would have nothing to say about them.

mod reader;

use std::collections::HashSet;
use std::ops::Range;

use super::directives::Word;
pub use reader::read;

/// The operator that ends a command.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Terminator {
    /// A line end, a `;` or a parenthesis.
    Plain,
    And,
    Or,
    Pipe,
    Background,
}

/// One simple command of a script.
#[derive(Debug, Clone)]
pub struct Command {
    /// The words, of which there is at least one. Variables and substitutions stay as written.
    pub words: Vec<Word>,
    pub span: Range<usize>,
    pub terminator: Terminator,
    /// Whether the command is within a branch, a loop, a group or a function.
    pub is_nested: bool,
    pub is_in_function: bool,
    /// Whether it follows `&&` or `||`.
    pub is_conditional: bool,
    /// The number of the branch that it is in. The script itself is branch 0.
    pub branch: usize,
    /// Whether an `if` or a `while` tests the command's exit status.
    pub is_tested: bool,
    /// Whether the command may do the job's real work.
    pub is_work: bool,
}

/// The commands and comments of a script.
#[derive(Debug, Default)]
pub struct Shell {
    pub commands: Vec<Command>,
    /// The span of each comment, from the `#` to the end of the line. Text in strings and
    /// here-documents does not count.
    pub comments: Vec<Range<usize>>,
    pub expansions: Vec<Expansion>,
    /// For each branch but the script itself, the branch that it is in. A branch is a list of
    /// commands that run one after another, such as a loop's body or what follows `else`.
    parents: Vec<usize>,
}

/// A place where the shell fills in a variable or an argument.
#[derive(Debug, Clone)]
pub struct Expansion {
    /// The span of the name, which may also be a digit, `@`, `*` or `#`.
    pub name: Range<usize>,
    /// Whether it says what to do without a value, as `${A:-1}` does.
    pub has_fallback: bool,
    pub is_in_function: bool,
}

impl Shell {
    /// Returns the branch of `command`, and all that enclose it.
    pub fn branches_around(&self, command: &Command) -> HashSet<usize> {
        let parent = |&branch: &usize| self.parents.get(branch.checked_sub(1)?).copied();
        std::iter::successors(Some(command.branch), parent).collect()
    }

    /// Returns the expansions that lie in `span`.
    pub fn expansions_in(&self, span: &Range<usize>) -> &[Expansion] {
        let before = |at: usize| self.expansions.partition_point(|found| found.name.start < at);
        &self.expansions[before(span.start)..before(span.end)]
    }
}

/// The programs that do none of a job's real work.
const HOUSEKEEPING: &str = ": . [ [[ alias break case cat cd chmod continue cp date deactivate declare \
    df du echo env exit export false for free function grep head hostname id kill ln local ls \
    lscpu mkdir ml module mv nproc nvcc nvidia-smi popd printenv printf pushd pwd read readonly \
    return rm rmdir rsync sacct scontrol seff set setenv shift shopt sleep source sstat sync tail \
    tar tee test touch trap true ulimit umask uname unset unzip virtualenv wait wc which whoami \
    basename cut dirname find getopts let mail mktemp realpath sed seq sinfo squeue stat tr type \
    typeset uniq uptime";

impl Command {
    /// Returns the span of the command's first line in `script`. Findings point there, so that a
    /// comment can suppress them.
    pub fn first_line(&self, script: &str) -> Range<usize> {
        let line = script[self.span.clone()].lines().next().unwrap_or_default();
        let length = line.trim_end_matches(['\\', ' ']).len();
        self.span.start..self.span.start + length
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.words.iter().map(|word| word.text.as_str())
    }

    /// Returns the names and values that are assigned before the program, or after `export`.
    pub fn assignments(&self) -> impl Iterator<Item = (&str, &str)> {
        let is_export = self.texts().next() == Some("export");
        self.texts().skip(is_export.into()).map_while(assignment)
    }

    /// Returns the program and its arguments, without assignments and prefixes such as `time`.
    pub fn call(&self) -> &[Word] {
        let is_prefix = |text: &str| {
            assignment(text).is_some() || ["time", "nohup", "exec", "command"].contains(&text)
        };
        &self.words[self.texts().take_while(|text| is_prefix(text)).count()..]
    }

    /// Returns the program's name without its folder.
    pub fn program(&self) -> &str {
        self.call().first().and_then(|word| word.text.rsplit('/').next()).unwrap_or_default()
    }

    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        self.call().iter().skip(1).map(|word| word.text.as_str())
    }

    /// Returns the first argument, or an empty string.
    pub fn argument(&self) -> &str {
        self.arguments().next().unwrap_or_default()
    }

    pub fn is_conda(&self) -> bool {
        ["conda", "mamba", "micromamba"].contains(&self.program())
    }

    /// Returns whether the command installs packages with pip or conda.
    pub fn installs(&self) -> bool {
        let has = |word| self.arguments().take(4).any(|argument| argument == word);
        let is_pip = self.program().starts_with("pip") || has("pip");
        (is_pip && has("install")) || (self.is_conda() && (has("install") || has("create")))
    }

    pub fn is_source(&self) -> bool {
        ["source", "."].contains(&self.program())
    }

    pub fn is_module(&self) -> bool {
        ["module", "ml"].contains(&self.program())
    }

    fn is_housekeeping(&self) -> bool {
        let program = self.program();
        // `eval $CMD` runs a command that was put together, and `eval "$(…)"` sets something up.
        if program == "eval" {
            return self.argument().starts_with('`') || self.argument().starts_with("$(");
        }
        HOUSEKEEPING.split(' ').any(|known| known == program)
            || !program.starts_with(|first: char| first.is_alphabetic() || "$_".contains(first))
            || (self.is_conda() && self.argument() != "run")
            || (program.starts_with("pip") && program.len() <= 4)
            || self.arguments().take(2).any(|word| ["--version", "venv", "pip"].contains(&word))
    }
}

fn assignment(word: &str) -> Option<(&str, &str)> {
    let is_name = |name: &str| {
        name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    word.split_once('=').filter(|(name, _)| is_name(name.trim_end_matches('+')))
}
