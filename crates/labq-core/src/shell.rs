//! Placeholders in shell commands.
//!
//! A value never enters the script. It travels in an environment variable, and the script gets a
//! reference to that variable, quoted to suit the place where the placeholder stood. So a value
//! becomes code only where the script itself evaluates text, as with `eval`.

use std::collections::VecDeque;

use crate::Refusal;
use crate::template::{self, Piece};
use crate::text::single_quoted;

pub struct Script {
    pub text: String,
    /// The variables that the text refers to.
    pub variables: Vec<(String, String)>,
}

/// A placeholder with several values gives a word for each, as `"$@"` does.
pub fn compile(
    command: &str,
    lookup: impl Fn(&str) -> Option<Vec<String>>,
) -> Result<Script, Refusal> {
    let mut script = Script { text: String::new(), variables: Vec::new() };
    let mut lexer = Lexer::default();
    for piece in template::split(command, |name| lookup(name).is_some()) {
        match piece {
            Piece::Text(text) => script.add_text(text, &mut lexer),
            Piece::Placeholder(name) => {
                for (position, value) in lookup(name).into_iter().flatten().enumerate() {
                    if position > 0 {
                        script.add_text(lexer.word_break(), &mut lexer);
                    }
                    let variable = variable_for(name, position, script.variables.len());
                    let reference = lexer
                        .refer(&variable, &value)
                        .filter(|_| !could_be_evaluated(&value, command));
                    script.text.push_str(&reference.ok_or_else(|| taken_for_code(name))?);
                    script.variables.push((variable, value));
                }
            }
        }
    }
    Ok(script)
}

impl Script {
    fn add_text(&mut self, text: &str, lexer: &mut Lexer) {
        text.chars().for_each(|character| lexer.feed(character));
        self.text.push_str(text);
    }
}

fn taken_for_code(name: &str) -> Refusal {
    Refusal::new(
        format!("`{{{name}}}` stands where the shell would take its value for code"),
        "arithmetic takes only whole numbers, and a quoted here-document only plain words; pass \
         the value as an argument instead",
    )
}

fn variable_for(name: &str, among_values: usize, position: usize) -> String {
    if among_values == 0 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        format!("LABQ_VALUE_{name}")
    } else {
        format!("LABQ_VALUE_{position}")
    }
}

/// Whether the next word is a script, as after `bash -c` or `env sh -e -c`.
pub fn script_follows(words: &[impl AsRef<str>]) -> bool {
    let is_shell = |word: &str| {
        matches!(word.rsplit('/').next(), Some("sh" | "bash" | "dash" | "zsh" | "ksh"))
    };
    let Some((last, mut before)) = words.split_last() else { return false };
    let last = last.as_ref();
    while let [rest @ .., word] = before {
        let takes_a_name = |flag: &str| flag.starts_with(['-', '+']) && flag.ends_with(['o', 'O']);
        let word = word.as_ref();
        if !word.starts_with(['-', '+']) && !rest.last().is_some_and(|w| takes_a_name(w.as_ref())) {
            return is_shell(word)
                && last.starts_with('-')
                && !last.starts_with("--")
                && last.contains('c');
        }
        before = rest;
    }
    false
}

/// Bash runs the `$(…)` in `a[$(…)]` wherever it wants a number, even out of a variable.
fn could_be_evaluated(value: &str, command: &str) -> bool {
    let has_subscript = value.split_once('[').is_some_and(|(_, rest)| rest.contains(['$', '`']));
    has_subscript
        && ["[", "${", "((", "let ", "declare ", "local "].iter().any(|use_| command.contains(use_))
}

/// The words of a command that a shell would do nothing with but split, and so needs no shell.
pub fn plain_words(command: &str, known: impl Fn(&str) -> bool) -> Option<Vec<&str>> {
    let words: Vec<&str> = command.trim().split(' ').filter(|word| !word.is_empty()).collect();
    // A bare name could be a builtin or a keyword, so only paths and Python qualify.
    let program = words.first().filter(|word| word.contains('/') || word.starts_with("python"))?;
    let is_plain = |piece: &Piece<'_>| match piece {
        Piece::Text(text) => text.chars().all(|c| c == ' ' || is_plain_char(c)),
        Piece::Placeholder(_) => true,
    };
    (!program.contains('=') && template::split(command.trim(), known).iter().all(is_plain))
        .then_some(words)
}

fn is_plain_char(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_-+=.,:/@%".contains(character)
}

#[derive(Debug, Clone, PartialEq)]
enum Context {
    /// Inside `(…)` or `$(…)`.
    Parentheses,
    Backticks,
    Arithmetic,
    Single,
    /// Inside `$'…'`.
    Ansi,
    Double,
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
struct Lexer {
    contexts: Vec<Context>,
    escaped: bool,
    previous: char,
    word: String,
    word_is_quoted: bool,
    words: Vec<String>,
    delimiter_follows: bool,
    announced: VecDeque<HereDocument>,
    /// Follows the current word, where that is the script of another shell.
    inner: Option<Box<Lexer>>,
}

impl Lexer {
    fn feed(&mut self, character: char) {
        let previous = std::mem::replace(&mut self.previous, character);
        if std::mem::take(&mut self.escaped) {
            self.previous = '\0';
            if self.contexts.last() == Some(&Context::Double) && !"$`\"\\\n".contains(character) {
                self.extend_word('\\');
            }
            if character != '\n' {
                self.word_is_quoted = true;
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
            (Some(Context::HereDocument(document)), _) => document.line.push(character),
            (Some(Context::Comment), '\n') => {
                self.contexts.pop();
                self.end_line();
            }
            (Some(Context::Comment), _) => {}
            (Some(Context::Single | Context::Ansi), '\'')
            | (Some(Context::Double), '"')
            | (Some(Context::Backticks), '`')
            | (Some(Context::Parentheses | Context::Arithmetic), ')') => {
                self.contexts.pop();
            }
            (Some(Context::Single), _) => self.extend_word(character),
            (_, '\\') => self.escaped = true,
            (Some(Context::Ansi), _) => self.extend_word(character),
            (Some(Context::Arithmetic), '(') => self.contexts.push(Context::Arithmetic),
            (Some(Context::Arithmetic), _) => {}
            (_, '`') => self.contexts.push(Context::Backticks),
            (Some(Context::Double), '(') if previous == '$' => {
                self.end_word();
                self.contexts.push(Context::Parentheses);
            }
            (Some(Context::Double), _) => self.extend_word(character),
            _ => self.feed_unquoted(previous, character),
        }
    }

    fn feed_unquoted(&mut self, previous: char, character: char) {
        match character {
            '\'' | '"' => {
                self.word_is_quoted = true;
                self.contexts.push(match character {
                    '"' => Context::Double,
                    _ if previous == '$' => Context::Ansi,
                    _ => Context::Single,
                });
            }
            '(' if previous == '(' => self.contexts.push(Context::Arithmetic),
            '(' => {
                self.end_word();
                self.contexts.push(Context::Parentheses);
            }
            '#' if self.word.is_empty() && !self.word_is_quoted => {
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

    fn inner(&mut self) -> Option<&mut Lexer> {
        if self.inner.is_none() && script_follows(&self.words) {
            self.inner = Some(Box::default());
        }
        self.inner.as_deref_mut()
    }

    fn extend_word(&mut self, character: char) {
        self.word.push(character);
        if let Some(inner) = self.inner() {
            inner.feed(character);
        }
    }

    fn end_word(&mut self) {
        let quoted = std::mem::take(&mut self.word_is_quoted);
        if self.word.is_empty() && !quoted {
            return;
        }
        let word = std::mem::take(&mut self.word);
        if std::mem::take(&mut self.delimiter_follows) {
            self.announced.push_back(HereDocument { delimiter: word, quoted, line: String::new() });
        } else {
            self.words.push(word);
        }
        self.inner = None;
    }

    fn end_line(&mut self) {
        self.words.clear();
        self.contexts.extend(self.announced.pop_front().map(Context::HereDocument));
    }

    /// The text that ends a word at this position, and begins the next with the same quoting.
    fn word_break(&self) -> &'static str {
        match (self.contexts.last(), &self.inner) {
            (Some(Context::Double), None) => "\" \"",
            (Some(Context::Single), None) => "' '",
            (Some(Context::Single), Some(inner)) if inner.word_break() == "\" \"" => "\" \"",
            _ => " ",
        }
    }

    /// The text that yields `variable` at this position, as one word's worth of data.
    fn refer(&mut self, variable: &str, value: &str) -> Option<String> {
        // A backslash just before the placeholder would escape our quote; a second one pairs up.
        let backslash = if std::mem::take(&mut self.escaped) { "\\" } else { "" };
        self.previous = '\0';
        self.word.push('_');
        let for_inner_shell = match self.inner() {
            Some(inner) => Some(inner.refer(variable, value)?),
            None => None,
        };
        let bare = match for_inner_shell {
            Some(text) => single_quoted(&text),
            None => format!("\"${{{variable}}}\""),
        };
        let reference = match self.contexts.last_mut() {
            Some(Context::Single) => format!("'{bare}'"),
            Some(Context::Ansi) => format!("'{bare}$'"),
            Some(Context::Double) if self.inner.is_some() => format!("\"{bare}\""),
            Some(Context::Double) => format!("${{{variable}}}"),
            // Bash evaluates a variable's content here, command substitutions included.
            Some(Context::Arithmetic) => value.parse::<i64>().ok()?.to_string(),
            Some(Context::HereDocument(document)) => {
                document.line.push('_');
                if document.quoted {
                    value.chars().all(is_plain_char).then(|| value.to_owned())?
                } else {
                    format!("${{{variable}}}")
                }
            }
            _ => bare,
        };
        Some(format!("{backslash}{reference}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn output(shell: &str, command: &str, value: &str) -> String {
        let script =
            compile(command, |name| (name == "v").then(|| vec![value.to_owned()])).unwrap();
        let mut process = std::process::Command::new(shell);
        let output = process.arg("-c").arg(&script.text).envs(script.variables).output().unwrap();
        assert!(output.status.success(), "{}: {output:?}", script.text);
        String::from_utf8(output.stdout).unwrap()
    }

    const COMMANDS: [&str; 12] = [
        "printf %s \\<{v}\\>",
        "printf %s '<{v}>'",
        "printf %s \"<{v}>\"",
        "printf %s \"$(printf %s \\<{v}\\>)\"",
        "printf %s \"$(printf %s \"<{v}>\")\"",
        "printf %s \"`printf %s '<{v}>'`\"",
        "# it's a comment\nprintf %s '<'{v}'>'",
        "cat <<-END >/dev/null\nit's\n\tEND\nprintf %s '<'{v}'>'",
        "printf %s \"$(cat <<END\n<{v}>\nEND\n)\"",
        "sh -c 'printf %s \\<{v}\\>'",
        "bash -e -c \"printf %s '<{v}>'\"",
        "sh -c 'sh -c \"printf %s \\\"<{v}>\\\"\"'",
    ];

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(24))]

        #[test]
        fn a_real_shell_gets_the_value_byte_for_byte(value in r#"(\$\(exit 1\)|[ -~\n\té'"`$\\*]){0,16}"#) {
            for command in COMMANDS {
                for shell in ["sh", "bash"] {
                    prop_assert_eq!(output(shell, command, &value), format!("<{value}>"), "{}", command);
                }
            }
        }
    }

    #[test]
    fn a_value_never_joins_the_syntax_next_to_it() {
        assert_eq!(output("bash", "echo {v}>&1", "2"), "2\n");
        assert_eq!(output("bash", "x=a; echo $x{v} $'\\t{v}' \\{v}", "b c"), "ab c \tb c \\b c\n");
    }

    #[test]
    fn places_that_cannot_quote_take_only_harmless_values() {
        assert_eq!(output("bash", "echo $(( ({v} + 1) * 2 )) {v}", "3"), "8 3\n");
        assert_eq!(output("sh", "cat <<'END'\n{v} $x\nEND", "0.1"), "0.1 $x\n");
        for command in ["echo $(({v}))", "cat <<'END'\n{v}\nEND"] {
            assert!(compile(command, |_| Some(vec!["a[$(id)]".into()])).is_err(), "{command}");
        }
    }

    #[test]
    fn only_plain_commands_skip_the_shell() {
        let words = |command| plain_words(command, |name| name == "lr");
        assert_eq!(words("python  a.py --lr={lr}"), Some(vec!["python", "a.py", "--lr={lr}"]));
        for command in ["exit 1", "A=/b ./c", "./a > b", "./a *", "./a {x,y}", "./a\n./b", "./a ~"]
        {
            assert_eq!(words(command), None, "{command}");
        }
    }
}
