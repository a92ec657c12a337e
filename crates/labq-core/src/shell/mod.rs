//! Placeholders in shell commands.
//!
//! A value never enters the script. It travels in an environment variable, and the script gets a
//! reference to that variable, quoted to suit the place where the placeholder stood. So a value
//! becomes code only where the script itself evaluates text, as with `eval`.

mod calls;
mod idioms;
mod lexer;
mod path_tests;
mod steps;
mod syntax;
#[cfg(test)]
mod tests;

use crate::UserError;
use crate::template::{self, Token};
pub use calls::{Call, calls};
use lexer::Lexer;
pub use path_tests::{PathTest, path_tests};
pub use steps::{FailedStep, REPORT_VARIABLE, check_steps};

/// A shell script whose placeholders have been replaced by references to variables.
#[derive(Default)]
pub struct Script {
    pub text: String,
    /// The variables that the text refers to.
    pub variables: Vec<(String, String)>,
    /// Each of those variables, with the placeholder that it stands for.
    placeholders: Vec<(String, String)>,
}

/// Replaces the placeholders of a shell command by references to variables. A placeholder with
/// several values gives a word for each, as `"$@"` does.
pub fn compile(
    command: &str,
    lookup: impl Fn(&str) -> Option<Vec<String>>,
) -> Result<Script, UserError> {
    let mut script = Script::default();
    let mut lexer = Lexer::default();
    for token in template::split(command, |name| lookup(name).is_some()) {
        match token {
            Token::Text(text) => script.add_text(text, &mut lexer),
            Token::Placeholder(name) => {
                for (position, value) in lookup(name).into_iter().flatten().enumerate() {
                    if position > 0 {
                        script.add_text(lexer.word_break(), &mut lexer);
                    }
                    let variable = variable_for(name, position, script.variables.len());
                    let Some(reference) = lexer.feed_reference(&variable, &value) else {
                        return Err(value_as_code_error(name));
                    };
                    if could_be_evaluated(&value, command) {
                        return Err(value_as_code_error(name));
                    }
                    script.text.push_str(&reference);
                    script.placeholders.push((variable.clone(), name.to_owned()));
                    script.variables.push((variable, value));
                }
            }
        }
    }
    Ok(script)
}

impl Script {
    /// Returns the text with a check after each step. Steps are named with their placeholders
    /// restored.
    pub fn with_checked_steps(&self) -> String {
        check_steps(&self.text, |step| {
            let restore = |step: String, (variable, name): &(String, String)| {
                let reference = format!("${{{variable}}}");
                let placeholder = format!("{{{name}}}");
                let step = step.replace(&format!("\"{reference}\""), &placeholder);
                step.replace(&reference, &placeholder)
            };
            self.placeholders.iter().fold(step.to_owned(), restore)
        })
    }

    fn add_text(&mut self, text: &str, lexer: &mut Lexer) {
        for character in text.chars() {
            lexer.feed(character);
        }
        self.text.push_str(text);
    }
}

fn value_as_code_error(name: &str) -> UserError {
    UserError::new(
        format!("`{{{name}}}` stands where the shell would take its value for code"),
        "arithmetic takes only whole numbers, and a quoted here-document only plain words; pass \
         the value as an argument instead",
    )
}

/// Names the variable for a value: by its placeholder if possible, and otherwise by its position.
fn variable_for(name: &str, value_index: usize, position: usize) -> String {
    if value_index == 0 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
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

/// Whether bash might run a part of `value`. It runs the `$(…)` in `a[$(…)]` wherever it wants a
/// number, even out of a variable.
fn could_be_evaluated(value: &str, command: &str) -> bool {
    let has_subscript = value.split_once('[').is_some_and(|(_, rest)| rest.contains(['$', '`']));
    has_subscript
        && ["[", "${", "((", "let ", "declare ", "local "].iter().any(|code| command.contains(code))
}

/// Returns the words of a command that needs no shell, because a shell would only split it.
pub fn plain_words(command: &str, known: impl Fn(&str) -> bool) -> Option<Vec<&str>> {
    let words: Vec<&str> = command.trim().split(' ').filter(|word| !word.is_empty()).collect();
    // A bare name could be a builtin or a keyword, so only paths and Python qualify.
    let program = words.first().filter(|word| word.contains('/') || word.starts_with("python"))?;
    let is_plain = |token: &Token<'_>| match token {
        Token::Text(text) => text.chars().all(|c| c == ' ' || is_plain_char(c)),
        Token::Placeholder(_) => true,
    };
    (!program.contains('=') && template::split(command.trim(), known).iter().all(is_plain))
        .then_some(words)
}

fn is_plain_char(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_-+=.,:/@%".contains(character)
}
