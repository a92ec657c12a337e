//! Reads a script one character at a time.

use std::collections::HashMap;

use super::{Command, Expansion, Shell, Terminator};
use crate::sbatch::directives::Word;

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

/// A group, a loop, an `if` or a `case` that is being read.
#[derive(Clone, Copy, Default)]
struct Block {
    is_in_function: bool,
    branch: usize,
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
    is_quoted_in_backticks: bool,
    /// The blocks that are open, the innermost last.
    blocks: Vec<Block>,
    subshells: usize,
    function_follows: bool,
    /// The name of the function that is being defined, or was defined last.
    function: String,
    /// For each function, whether it does none of the job's real work.
    does_no_work: HashMap<String, bool>,
    is_tested: bool,
    /// The delimiter of each here-document that starts on the next line, and whether the shell
    /// fills in its variables.
    heredocs: Vec<(&'a str, bool)>,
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
            ('\'', Some(Backticks)) => self.is_quoted_in_backticks ^= true,
            ('`', _) => self.is_quoted_in_backticks = false,
            ('$', Some(Single | Ansi)) => {}
            ('$', _) if !self.is_quoted_in_backticks => self.note_expansion(self.at),
            _ => {}
        }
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

    /// Notes the variable that the `$` at this offset fills in, if any.
    fn note_expansion(&mut self, at: usize) {
        let expansion = pattern!(
            r"^\$(?:([A-Za-z_][A-Za-z0-9_]*|[0-9@*\#])|(\{[\#!]?)([A-Za-z0-9_]+|[@*])(:?[-=+])?)"
        );
        let Some([bare, brace, braced, fallback]) = expansion.groups(&self.text[at..]) else {
            return;
        };
        // In `$$1`, the second `$` belongs to the first.
        if !self.text[..at].ends_with('$') {
            let start = at + 1 + brace.len();
            self.shell.expansions.push(Expansion {
                name: start..start + bare.len() + braced.len(),
                has_fallback: !fallback.is_empty(),
                is_in_function: self.block().is_in_function,
            });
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
                self.next_branch();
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
        let opening = pattern!(r#"^<<-?[ \t]*(["'\\]?)([-\w.!]+)"#).groups(self.rest());
        if let Some([quote, delimiter]) = opening {
            self.heredocs.push((delimiter, quote.is_empty()));
        }
        self.take(self.rest().bytes().take_while(|&byte| byte == b'<').count());
    }

    fn skip_heredocs(&mut self) {
        for (delimiter, is_expanded) in std::mem::take(&mut self.heredocs) {
            while !self.rest().is_empty() {
                let line = self.line();
                for (at, _) in line.match_indices('$') {
                    if is_expanded && !line[..at].ends_with('\\') {
                        self.note_expansion(self.at + at);
                    }
                }
                self.at = (self.at + line.len() + 1).min(self.text.len());
                if line.trim() == delimiter {
                    break;
                }
            }
        }
    }

    fn block(&self) -> Block {
        self.blocks.last().copied().unwrap_or_default()
    }

    fn open_block(&mut self) {
        let outer = self.block();
        let is_in_function = std::mem::take(&mut self.function_follows) || outer.is_in_function;
        self.shell.parents.push(outer.branch);
        self.blocks.push(Block { is_in_function, branch: self.shell.parents.len() });
    }

    /// Starts another branch of the innermost block.
    fn next_branch(&mut self) {
        if let Some(block) = self.blocks.pop() {
            self.function_follows = block.is_in_function;
            self.open_block();
        }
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
            "elif" | "then" | "do" | "else" => {
                self.is_tested = keyword == "elif";
                self.next_branch();
            }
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
            is_in_function: self.block().is_in_function,
            branch: self.block().branch,
            is_conditional: self.shell.commands.last().is_some_and(|previous| {
                matches!(previous.terminator, Terminator::And | Terminator::Or)
            }),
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
