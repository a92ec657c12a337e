//! Splits a script into commands and comments, as far as the rules need them.
//!
//! This never fails and never recurses: the scripts that need checking are often not valid shell,
//! and a full parser would have nothing to say about them.

use std::collections::HashMap;
use std::ops::Range;

use super::directives::Word;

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
}

/// The programs that do none of a job's real work.
const HOUSEKEEPING: &str = ": . [ [[ alias break case cat cd chmod continue cp date deactivate declare \
    df du echo env eval exit export false for free function grep head hostname id kill ln local ls \
    lscpu mkdir ml module mv nproc nvcc nvidia-smi popd printenv printf pushd pwd read readonly \
    return rm rmdir rsync sacct scontrol seff set setenv shift shopt sleep source sstat sync tail \
    tar tee test touch trap true ulimit umask uname unset unzip virtualenv wait wc which whoami";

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

    fn is_housekeeping(&self) -> bool {
        let program = self.program();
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

pub fn read(text: &str) -> Shell {
    let mut reader = Reader { text, ..Reader::default() };
    while let Some(character) = reader.rest().chars().next() {
        reader.step(character);
    }
    reader.end_command(Terminator::Plain);
    for command in &mut reader.shell.commands {
        let does_no_work = reader.does_no_work.get(command.program()) == Some(&true);
        command.is_work = !command.is_in_function && !does_no_work && !command.is_housekeeping();
    }
    reader.shell
}

/// A kind of quote or bracket that is open within a word.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Within {
    Single,
    /// The quote `$'…'`, in which a backslash escapes.
    Ansi,
    Double,
    Backticks,
    Braces,
    Parentheses,
    Arithmetic,
}

/// The state of the parser, which reads one character at a time.
#[derive(Default)]
struct Reader<'a> {
    text: &'a str,
    at: usize,
    /// The quotes and brackets that are open, the innermost last.
    within: Vec<Within>,
    word: Option<Word>,
    words: Vec<Word>,
    /// For each open block, whether it is in a function.
    blocks: Vec<bool>,
    subshells: usize,
    function_follows: bool,
    /// The name of the function that is being defined, or was defined last.
    function: String,
    /// For each function, whether it does none of the job's real work.
    does_no_work: HashMap<String, bool>,
    is_tested: bool,
    /// The delimiters of here-documents that start on the next line.
    heredocs: Vec<&'a str>,
    shell: Shell,
}

impl<'a> Reader<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn line(&self) -> &'a str {
        self.rest().split('\n').next().unwrap_or_default()
    }

    /// Adds the next `length` bytes to the current word's span and text.
    fn take(&mut self, length: usize) {
        let taken = &self.rest()[..length];
        self.extend_span(length).text.push_str(taken);
    }

    /// Adds the next `length` bytes to the current word's span but not its text, and returns the
    /// word. Starts a word if there is none.
    fn extend_span(&mut self, length: usize) -> &mut Word {
        let word = self.word.get_or_insert(Word { text: String::new(), span: self.at..self.at });
        self.at += length;
        word.span.end = self.at;
        word
    }

    fn open(&mut self, within: Within, length: usize) {
        let is_quote = matches!(within, Within::Single | Within::Double);
        // The outermost quotes are not part of a word's text.
        if is_quote && self.within.is_empty() {
            self.extend_span(length);
        } else {
            self.take(length);
        }
        self.within.push(within);
    }

    fn close(&mut self) {
        let is_quote = matches!(self.within.pop(), Some(Within::Single | Within::Double));
        if is_quote && self.within.is_empty() {
            self.extend_span(1);
        } else {
            self.take(1);
        }
    }

    /// Consumes `character`, along with any token that it starts.
    fn step(&mut self, character: char) {
        use Within::*;
        let rest = self.rest();
        let within = self.within.last().copied();
        let is_code = matches!(within, None | Some(Parentheses));
        let starts_word = match within {
            None => self.word.is_none(),
            Some(_) => self.text[..self.at].ends_with(char::is_whitespace),
        };
        match (character, within) {
            ('\'', Some(Single | Ansi))
            | ('"', Some(Double))
            | ('`', Some(Backticks))
            | ('}', Some(Braces))
            | (')', Some(Parentheses | Arithmetic)) => self.close(),
            (_, Some(Single)) => self.take(character.len_utf8()),
            ('\\', _) if rest.starts_with("\\\n") => self.at += 2,
            ('\\', _) => self.take(rest.chars().take(2).map(char::len_utf8).sum()),
            (_, Some(Ansi | Backticks)) => self.take(character.len_utf8()),
            ('$', _) if rest.starts_with("$((") => self.open(Arithmetic, 2),
            ('$', _) if rest.starts_with("$(") => self.open(Parentheses, 2),
            ('$', _) if rest.starts_with("${") => self.open(Braces, 2),
            ('$', _) if rest.starts_with("$'") && is_code => self.open(Ansi, 2),
            ('`', _) => self.open(Backticks, 1),
            ('"', _) => self.open(Double, 1),
            ('\'', _) if is_code => self.open(Single, 1),
            ('(', Some(Arithmetic)) => self.open(Arithmetic, 1),
            _ if !is_code => self.take(character.len_utf8()),
            ('#', _) if starts_word => {
                let end = self.at + self.line().len();
                self.shell.comments.push(self.at..end);
                self.at = end;
            }
            ('<', _) if rest.starts_with("<<") => self.announce_heredoc(),
            ('(', _) if rest.starts_with("((") => self.open(Arithmetic, 1),
            ('(', _) if self.word.is_some() || !self.words.is_empty() || rest.starts_with("()") => {
                self.open(Parentheses, 1)
            }
            ('\n', Some(_)) => {
                self.take(1);
                self.skip_heredocs();
            }
            (_, Some(_)) => self.take(character.len_utf8()),
            (_, None) => self.between_words(character),
        }
    }

    /// Consumes a character outside all quotes and brackets, where it may end a word or a command.
    fn between_words(&mut self, character: char) {
        let rest = self.rest();
        let redirects = rest.starts_with("&>") || self.text[..self.at].ends_with(['>', '<']);
        let (terminator, length) = match character {
            ' ' | '\t' | '\r' => {
                self.end_word();
                self.at += 1;
                return;
            }
            '&' if rest.starts_with("&&") => (Terminator::And, 2),
            '&' if !redirects => (Terminator::Background, 1),
            '|' if rest.starts_with("||") => (Terminator::Or, 2),
            '|' => (Terminator::Pipe, if rest.starts_with("|&") { 2 } else { 1 }),
            ';' | '\n' | '(' | ')' => (Terminator::Plain, 1),
            _ => return self.take(character.len_utf8()),
        };
        self.end_command(terminator);
        self.at += length;
        match character {
            '\n' => self.skip_heredocs(),
            '(' => {
                self.open_block();
                self.subshells += 1;
            }
            // A `)` without a `(` ends a pattern of `case`, which is not a command.
            ')' if self.subshells == 0 => {
                self.shell.commands.pop();
            }
            ')' => {
                self.blocks.pop();
                self.subshells -= 1;
            }
            _ => {}
        }
    }

    /// Consumes `<<`, and notes the delimiter of the here-document that it announces.
    fn announce_heredoc(&mut self) {
        let opening = pattern!(r#"^<<-?[ \t]*["'\\]?([-\w.!]+)"#).groups(self.rest());
        if let Some([delimiter]) = opening {
            self.heredocs.push(delimiter);
        }
        self.take(self.rest().bytes().take_while(|&byte| byte == b'<').count());
    }

    fn skip_heredocs(&mut self) {
        for delimiter in std::mem::take(&mut self.heredocs) {
            while !self.rest().is_empty() {
                let line = self.line();
                self.at = (self.at + line.len() + 1).min(self.text.len());
                if line.trim() == delimiter {
                    break;
                }
            }
        }
    }

    fn open_block(&mut self) {
        let is_function = std::mem::take(&mut self.function_follows);
        self.blocks.push(is_function || self.blocks.last() == Some(&true));
    }

    fn end_word(&mut self) {
        let Some(word) = self.word.take() else { return };
        let written = &self.text[word.span.clone()];
        // The parentheses in `function name () {` are not a word.
        if self.function_follows && written == "()" {
            return;
        }
        let follows_function = matches!(&self.words[..], [first] if first.text == "function");
        if self.words.len() < 2
            && (written.ends_with("()") && !written.contains('=') || follows_function)
        {
            // The name comes first in `name ()`, but is this word in `name()` and `function name`.
            let name = match self.words.pop() {
                Some(previous) if !follows_function => previous.text,
                _ => word.text,
            };
            self.function = name.trim_end_matches("()").to_owned();
            self.function_follows = true;
            return;
        }
        // Only the first word of a command can be a keyword.
        let keyword = if self.words.is_empty() { written } else { "" };
        match keyword {
            "if" | "while" | "until" => {
                self.open_block();
                self.is_tested = true;
            }
            "elif" => self.is_tested = true,
            "then" | "do" | "else" => self.is_tested = false,
            "{" => self.open_block(),
            "fi" | "done" | "esac" | "}" => {
                self.blocks.pop();
            }
            "!" => {}
            "for" | "case" => {
                self.open_block();
                self.words.push(word);
            }
            _ => self.words.push(word),
        }
    }

    fn end_command(&mut self, terminator: Terminator) {
        self.end_word();
        let words = std::mem::take(&mut self.words);
        let Some((first, last)) = words.first().zip(words.last()) else {
            // The terminator belongs to a whole block, as in `done &`.
            if terminator != Terminator::Plain
                && let Some(last) = self.shell.commands.last_mut()
            {
                last.terminator = terminator;
            }
            return;
        };
        let command = Command {
            span: first.span.start..last.span.end,
            words,
            terminator,
            is_nested: !self.blocks.is_empty(),
            is_in_function: self.blocks.last() == Some(&true),
            is_tested: self.is_tested,
            is_work: false,
        };
        if command.is_in_function {
            let does_no_work = command.is_housekeeping()
                && !["exit", "return", "eval"].contains(&command.program());
            *self.does_no_work.entry(self.function.clone()).or_insert(true) &= does_no_work;
        }
        self.shell.commands.push(command);
    }
}
