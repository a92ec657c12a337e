//! A script's commands and comments, as far as advice needs them.
//!
//! This never fails and never recurses: the scripts that need checking are often not valid shell,
//! and a full parser would have nothing to say about them.

use std::collections::HashMap;
use std::ops::Range;

use super::directives::Word;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Terminator {
    Plain,
    And,
    Or,
    Pipe,
    Background,
}

#[derive(Debug, Clone)]
pub struct Command {
    /// Never empty. Variables and substitutions stand in them as written.
    pub words: Vec<Word>,
    pub span: Range<usize>,
    pub ending: Terminator,
    /// Within a branch, a loop, a group or a function.
    pub is_nested: bool,
    pub is_in_function: bool,
    /// An `if` or a `while` looks at how it went.
    pub is_tested: bool,
    /// It may be what the job is for.
    pub is_work: bool,
}

#[derive(Debug, Default)]
pub struct Shell {
    pub commands: Vec<Command>,
    /// From the `#` to the end of the line. Not those in strings and here-documents.
    pub comments: Vec<Range<usize>>,
}

/// Commands that do none of a job's work.
const CHORES: &str = ": . [ [[ alias break case cat cd chmod continue cp date deactivate declare \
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

    /// The names and values that stand before its program, or after `export`.
    pub fn assignments(&self) -> impl Iterator<Item = (&str, &str)> {
        let is_export = self.texts().next() == Some("export");
        self.texts().skip(is_export.into()).map_while(assignment)
    }

    /// Its program and that one's arguments.
    pub fn call(&self) -> &[Word] {
        let is_prefix = |text: &str| {
            assignment(text).is_some() || ["time", "nohup", "exec", "command"].contains(&text)
        };
        &self.words[self.texts().take_while(|text| is_prefix(text)).count()..]
    }

    /// Without its folder.
    pub fn program(&self) -> &str {
        self.call().first().and_then(|word| word.text.rsplit('/').next()).unwrap_or_default()
    }

    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        self.call().iter().skip(1).map(|word| word.text.as_str())
    }

    pub fn argument(&self) -> &str {
        self.arguments().next().unwrap_or_default()
    }

    pub fn is_conda(&self) -> bool {
        ["conda", "mamba", "micromamba"].contains(&self.program())
    }

    pub fn installs(&self) -> bool {
        let has = |word| self.arguments().take(4).any(|argument| argument == word);
        let is_pip = self.program().starts_with("pip") || has("pip");
        (is_pip && has("install")) || (self.is_conda() && (has("install") || has("create")))
    }

    fn is_chore(&self) -> bool {
        let program = self.program();
        CHORES.split(' ').any(|chore| chore == program)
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
        let is_idle = reader.is_idle.get(command.program()) == Some(&true);
        command.is_work = !command.is_in_function && !is_idle && !command.is_chore();
    }
    reader.shell
}

/// What a word is in the middle of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Within {
    Single,
    /// `$'…'`, where a backslash escapes.
    Ansi,
    Double,
    Backticks,
    Braces,
    Parentheses,
    Arithmetic,
}

#[derive(Default)]
struct Reader<'a> {
    text: &'a str,
    at: usize,
    within: Vec<Within>,
    word: Option<Word>,
    words: Vec<Word>,
    /// For each open block, whether it is in a function.
    blocks: Vec<bool>,
    subshells: usize,
    function_follows: bool,
    /// The function that is being defined, or was last.
    function: String,
    /// For each function, whether it only does chores.
    is_idle: HashMap<String, bool>,
    is_tested: bool,
    /// The delimiters of here-documents that start on the next line.
    documents: Vec<&'a str>,
    shell: Shell,
}

impl<'a> Reader<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn line(&self) -> &'a str {
        self.rest().split('\n').next().unwrap_or_default()
    }

    /// Adds the next bytes to the word as written, and to its text if they are `kept`.
    fn take(&mut self, length: usize, kept: bool) {
        let taken = &self.rest()[..length];
        let word = self.word.get_or_insert(Word { text: String::new(), span: self.at..self.at });
        self.at += length;
        word.span.end = self.at;
        word.text.extend(kept.then_some(taken));
    }

    fn open(&mut self, within: Within, length: usize) {
        let is_quote = matches!(within, Within::Single | Within::Double);
        self.take(length, !is_quote || !self.within.is_empty());
        self.within.push(within);
    }

    fn close(&mut self) {
        let is_quote = matches!(self.within.pop(), Some(Within::Single | Within::Double));
        self.take(1, !is_quote || !self.within.is_empty());
    }

    fn step(&mut self, character: char) {
        use Within::*;
        let (rest, within) = (self.rest(), self.within.last().copied());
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
            (_, Some(Single)) => self.take(character.len_utf8(), true),
            ('\\', _) if rest.starts_with("\\\n") => self.at += 2,
            ('\\', _) => self.take(rest.chars().take(2).map(char::len_utf8).sum(), true),
            (_, Some(Ansi | Backticks)) => self.take(character.len_utf8(), true),
            ('$', _) if rest.starts_with("$((") => self.open(Arithmetic, 2),
            ('$', _) if rest.starts_with("$(") => self.open(Parentheses, 2),
            ('$', _) if rest.starts_with("${") => self.open(Braces, 2),
            ('$', _) if rest.starts_with("$'") && is_code => self.open(Ansi, 2),
            ('`', _) => self.open(Backticks, 1),
            ('"', _) => self.open(Double, 1),
            ('\'', _) if is_code => self.open(Single, 1),
            ('(', Some(Arithmetic)) => self.open(Arithmetic, 1),
            _ if !is_code => self.take(character.len_utf8(), true),
            ('#', _) if starts_word => {
                let end = self.at + self.line().len();
                self.shell.comments.push(self.at..end);
                self.at = end;
            }
            ('<', _) if rest.starts_with("<<") => self.announce_document(),
            ('(', _) if rest.starts_with("((") => self.open(Arithmetic, 1),
            ('(', _) if self.word.is_some() || !self.words.is_empty() || rest.starts_with("()") => {
                self.open(Parentheses, 1)
            }
            ('\n', Some(_)) => {
                self.take(1, true);
                self.skip_documents();
            }
            (_, Some(_)) => self.take(character.len_utf8(), true),
            (_, None) => self.between_words(character),
        }
    }

    fn between_words(&mut self, character: char) {
        let rest = self.rest();
        let redirects = rest.starts_with("&>") || self.text[..self.at].ends_with(['>', '<']);
        let (ending, length) = match character {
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
            _ => return self.take(character.len_utf8(), true),
        };
        self.end_command(ending);
        self.at += length;
        match character {
            '\n' => self.skip_documents(),
            '(' => {
                self.open_block();
                self.subshells += 1;
            }
            // With no `(` of its own it ends a pattern of `case`, which is no command.
            ')' if self.subshells == 0 => drop(self.shell.commands.pop()),
            ')' => {
                self.blocks.pop();
                self.subshells -= 1;
            }
            _ => {}
        }
    }

    fn announce_document(&mut self) {
        let opening = pattern!(r#"^<<-?[ \t]*["'\\]?([-\w.!]+)"#).groups(self.rest());
        self.documents.extend(opening.map(|[delimiter]| delimiter));
        self.take(self.rest().bytes().take_while(|&byte| byte == b'<').count(), true);
    }

    fn skip_documents(&mut self) {
        for delimiter in std::mem::take(&mut self.documents) {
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
        // As in `function name () {`.
        if self.function_follows && written == "()" {
            return;
        }
        let follows_function = matches!(&self.words[..], [first] if first.text == "function");
        if self.words.len() < 2
            && (written.ends_with("()") && !written.contains('=') || follows_function)
        {
            let name = self.words.pop().filter(|_| !follows_function).unwrap_or(word).text;
            self.function = name.trim_end_matches("()").to_owned();
            self.function_follows = true;
            return;
        }
        match if self.words.is_empty() { written } else { "" } {
            "if" | "while" | "until" => {
                self.open_block();
                self.is_tested = true;
            }
            "elif" => self.is_tested = true,
            "then" | "do" | "else" => self.is_tested = false,
            "{" => self.open_block(),
            "fi" | "done" | "esac" | "}" => drop(self.blocks.pop()),
            "!" => {}
            "for" | "case" => {
                self.open_block();
                self.words.push(word);
            }
            _ => self.words.push(word),
        }
    }

    fn end_command(&mut self, ending: Terminator) {
        self.end_word();
        let words = std::mem::take(&mut self.words);
        let Some((first, last)) = words.first().zip(words.last()) else {
            // As in `done &`, where the ending belongs to a whole block.
            let block = self.shell.commands.last_mut().filter(|_| ending != Terminator::Plain);
            block.into_iter().for_each(|last| last.ending = ending);
            return;
        };
        let command = Command {
            span: first.span.start..last.span.end,
            words,
            ending,
            is_nested: !self.blocks.is_empty(),
            is_in_function: self.blocks.last() == Some(&true),
            is_tested: self.is_tested,
            is_work: false,
        };
        if command.is_in_function {
            let is_idle =
                command.is_chore() && !["exit", "return", "eval"].contains(&command.program());
            *self.is_idle.entry(self.function.clone()).or_insert(true) &= is_idle;
        }
        self.shell.commands.push(command);
    }
}
