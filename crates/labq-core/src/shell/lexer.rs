//! Tracks how a script is quoted at a placeholder, and so how to refer to a variable there.

use std::collections::VecDeque;

use super::{is_plain_char, script_follows};
use crate::text::single_quoted;

/// A construct that is open at the current position.
#[derive(Debug, Clone, PartialEq)]
enum Context {
    /// Inside `(…)` or `$(…)`.
    Parentheses,
    Backticks,
    /// Between `case … in` and `esac`, where a `)` ends a pattern.
    Case,
    Arithmetic,
    SingleQuotes,
    /// Inside `$'…'`.
    AnsiQuotes,
    DoubleQuotes,
    Comment,
    HereDocument(HereDocument),
}

#[derive(Debug, Clone, PartialEq, Default)]
struct HereDocument {
    delimiter: String,
    quoted: bool,
    line: String,
}

/// Follows a script just far enough to know how its current position is quoted.
#[derive(Default)]
pub struct Lexer {
    contexts: Vec<Context>,
    escaped: bool,
    previous: char,
    command: Command,
    /// The commands that continue after the parentheses or backticks that are open.
    outer_commands: Vec<Command>,
    /// Whether the next word is the delimiter of a here-document.
    delimiter_follows: bool,
    /// The here-documents that begin after the current line.
    pending_documents: VecDeque<HereDocument>,
}

/// The command that is being read.
#[derive(Default)]
struct Command {
    word: String,
    word_is_quoted: bool,
    words: Vec<String>,
    /// A lexer for the current word, if that is the script of another shell.
    inner: Option<Box<Lexer>>,
}

impl Lexer {
    /// Advances over one character of the script.
    pub fn feed(&mut self, character: char) {
        let previous = std::mem::replace(&mut self.previous, character);
        if std::mem::take(&mut self.escaped) {
            self.previous = '\0';
            if self.contexts.last() == Some(&Context::DoubleQuotes)
                && !"$`\"\\\n".contains(character)
            {
                self.extend_word('\\');
            }
            if character != '\n' {
                self.command.word_is_quoted = true;
                self.extend_word(character);
            }
            return;
        }
        match (self.contexts.last_mut(), character) {
            (Some(Context::HereDocument(document)), '\n') => {
                if std::mem::take(&mut document.line).trim_start() == document.delimiter {
                    self.contexts.pop();
                    self.end_line();
                }
            }
            (Some(Context::HereDocument(document)), _) => {
                document.line.push(character);
                match character {
                    _ if document.quoted => {}
                    '\\' => self.escaped = true,
                    '`' => self.open(Context::Backticks),
                    '(' if previous == '$' => self.open(Context::Parentheses),
                    _ => {}
                }
            }
            (Some(Context::Comment), '\n') => {
                self.contexts.pop();
                self.end_line();
            }
            (Some(Context::Comment), _) => {}
            (Some(Context::SingleQuotes | Context::AnsiQuotes), '\'')
            | (Some(Context::DoubleQuotes), '"')
            | (Some(Context::Arithmetic), ')') => {
                self.contexts.pop();
            }
            (Some(Context::Backticks), '`') | (Some(Context::Parentheses), ')') => self.close(),
            (Some(Context::Case), ')' | '`') if self.command.word == "esac" => {
                self.contexts.pop();
                self.command.word.clear();
                self.feed(character);
            }
            (Some(Context::SingleQuotes), _) => self.extend_word(character),
            (_, '\\') => self.escaped = true,
            (Some(Context::AnsiQuotes), _) => self.extend_word(character),
            (Some(Context::Arithmetic), '(') => self.contexts.push(Context::Arithmetic),
            (Some(Context::Arithmetic), _) => {}
            (_, '`') => self.open(Context::Backticks),
            (Some(Context::DoubleQuotes), '(') if previous == '$' => {
                self.open(Context::Parentheses)
            }
            (Some(Context::DoubleQuotes), _) => self.extend_word(character),
            _ => self.feed_unquoted(previous, character),
        }
    }

    fn feed_unquoted(&mut self, previous: char, character: char) {
        match character {
            '\'' | '"' => {
                self.command.word_is_quoted = true;
                self.contexts.push(match character {
                    '"' => Context::DoubleQuotes,
                    _ if previous == '$' => Context::AnsiQuotes,
                    _ => Context::SingleQuotes,
                });
            }
            '(' if previous == '(' => self.contexts.push(Context::Arithmetic),
            '(' => self.open(Context::Parentheses),
            '#' if self.command.word.is_empty() && !self.command.word_is_quoted => {
                self.contexts.push(Context::Comment);
            }
            // A third `<` makes it a here-string.
            '<' if previous == '<' => self.delimiter_follows = !self.delimiter_follows,
            '-' if previous == '<' && self.delimiter_follows => {}
            ' ' | '\t' | '<' | '>' | ';' | '|' | '&' | ')' => self.end_word(),
            '\n' => {
                self.end_word();
                self.end_line();
            }
            _ => self.extend_word(character),
        }
    }

    fn open(&mut self, context: Context) {
        self.outer_commands.push(std::mem::take(&mut self.command));
        self.contexts.push(context);
    }

    fn close(&mut self) {
        // The word may announce a here-document.
        if self.delimiter_follows {
            self.end_word();
        }
        self.contexts.pop();
        self.command = self.outer_commands.pop().unwrap_or_default();
        // The underscore stands for whatever the inner command prints.
        self.extend_word('_');
    }

    /// Returns the lexer for the current word if that is a script, and creates it on first use.
    fn inner_lexer(&mut self) -> Option<&mut Lexer> {
        if self.command.inner.is_none() && script_follows(&self.command.words) {
            self.command.inner = Some(Box::default());
        }
        self.command.inner.as_deref_mut()
    }

    fn extend_word(&mut self, character: char) {
        self.command.word.push(character);
        if let Some(inner) = self.inner_lexer() {
            inner.feed(character);
        }
    }

    fn end_word(&mut self) {
        let quoted = std::mem::take(&mut self.command.word_is_quoted);
        if self.command.word.is_empty() && !quoted {
            return;
        }
        let word = std::mem::take(&mut self.command.word);
        if std::mem::take(&mut self.delimiter_follows) {
            self.pending_documents.push_back(HereDocument {
                delimiter: word,
                quoted,
                line: String::new(),
            });
        } else {
            match (word.as_str(), &self.command.words[..]) {
                ("in", [.., keyword, _]) if keyword == "case" => self.contexts.push(Context::Case),
                ("esac", _) if self.contexts.last() == Some(&Context::Case) => {
                    self.contexts.pop();
                }
                _ => {}
            }
            self.command.words.push(word);
        }
        self.command.inner = None;
    }

    fn end_line(&mut self) {
        self.command = Command::default();
        if let Some(document) = self.pending_documents.pop_front() {
            self.contexts.push(Context::HereDocument(document));
        }
    }

    /// Returns the text that ends a word at this position, and begins the next with the same
    /// quoting.
    pub fn word_break(&self) -> &'static str {
        match (self.contexts.last(), &self.command.inner) {
            (Some(Context::DoubleQuotes), None) => "\" \"",
            (Some(Context::SingleQuotes), None) => "' '",
            (Some(Context::SingleQuotes), Some(inner)) if inner.word_break() == "\" \"" => "\" \"",
            _ => " ",
        }
    }

    /// Returns the text that expands to `variable` here without being split, and advances over it.
    /// Returns `None` if `value` cannot be passed safely at this position.
    pub fn feed_reference(&mut self, variable: &str, value: &str) -> Option<String> {
        // A backslash just before the placeholder would escape our quote; a second one pairs up.
        let backslash = if std::mem::take(&mut self.escaped) { "\\" } else { "" };
        self.previous = '\0';
        self.command.word.push('_');
        let for_inner_shell = match self.inner_lexer() {
            Some(inner) => Some(inner.feed_reference(variable, value)?),
            None => None,
        };
        let bare = match for_inner_shell {
            Some(text) => single_quoted(&text),
            None => format!("\"${{{variable}}}\""),
        };
        let reference = match self.contexts.last_mut() {
            Some(Context::SingleQuotes) => format!("'{bare}'"),
            Some(Context::AnsiQuotes) => format!("'{bare}$'"),
            Some(Context::DoubleQuotes) if self.command.inner.is_some() => format!("\"{bare}\""),
            Some(Context::DoubleQuotes) => format!("${{{variable}}}"),
            // Bash evaluates a variable's content here, command substitutions included.
            Some(Context::Arithmetic) => value.parse::<i64>().ok()?.to_string(),
            Some(Context::HereDocument(document)) => {
                document.line.push('_');
                if !document.quoted {
                    format!("${{{variable}}}")
                } else if value.chars().all(is_plain_char) {
                    value.to_owned()
                } else {
                    return None;
                }
            }
            _ => bare,
        };
        Some(format!("{backslash}{reference}"))
    }
}
