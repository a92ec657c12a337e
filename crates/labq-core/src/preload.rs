//! `preload`: which runs can be forked from an interpreter that has done their imports.

use serde::Serialize;

use crate::UserError;
use crate::text::printable;
use crate::variables::{DEADLINE_VARIABLE, OWN_PORT_VARIABLE, PORT_VARIABLES};

/// The variables that differ from run to run. The imports must not depend on them.
pub const PER_RUN_VARIABLES: [&str; 9] = [
    "LABQ_RUN",
    "LABQ_OUT",
    "LABQ_METRICS",
    "LABQ_SEED",
    "LABQ_ATTEMPT",
    DEADLINE_VARIABLE,
    OWN_PORT_VARIABLE,
    PORT_VARIABLES[0],
    PORT_VARIABLES[1],
];

/// Python's options that take no value and do not change what it starts.
const PLAIN_FLAGS: &str = "bBdEIOPqRsSuv";

/// Returns the trimmed name, or fails if it cannot name a Python module.
pub fn check_module(name: &str) -> Result<String, UserError> {
    let is_identifier = |part: &str| {
        part.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && part.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    if name.trim().split('.').all(is_identifier) {
        return Ok(name.trim().to_owned());
    }
    Err(UserError::new(
        format!("`{}` is not the name of a Python module", printable(name)),
        "name each as `import` does: preload = [\"sklearn\", \"scipy.stats\"]",
    ))
}

/// What an interpreter is to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Script,
    Module,
    Code,
}

/// A command line that starts Python, in its parts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Invocation<'a> {
    /// The interpreter, with its own options.
    pub interpreter: &'a [String],
    pub kind: Kind,
    /// The script, module or code to run.
    pub main: &'a str,
    pub arguments: &'a [String],
}

impl<'a> Invocation<'a> {
    /// Splits a command line that starts Python. The error is text that completes "… because".
    pub fn parse(argv: &'a [String]) -> Result<Self, String> {
        let program = argv.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        let version = program.strip_prefix("python");
        if !version.is_some_and(|rest| rest.chars().all(|c| c.is_ascii_digit() || c == '.')) {
            return Err(match program {
                "sh" | "bash" => {
                    "its command needs a shell; write it as a list that starts with python".into()
                }
                _ => format!("its command starts `{}`, and not python", printable(program)),
            });
        }
        let mut at = 1;
        while let Some(word) = argv.get(at) {
            let (kind, main) = match word.strip_prefix('-') {
                None => (Kind::Script, at),
                Some("m") => (Kind::Module, at + 1),
                Some("c") => (Kind::Code, at + 1),
                Some(option) => {
                    let is_plain = option.chars().all(|flag| PLAIN_FLAGS.contains(flag));
                    at += match option {
                        "W" | "X" => 2,
                        _ if option.starts_with(['W', 'X']) || (is_plain && !option.is_empty()) => {
                            1
                        }
                        _ => return Err(format!("python has the option {}", printable(word))),
                    };
                    continue;
                }
            };
            let Some((main, arguments)) = argv[main..].split_first() else { break };
            return Ok(Self { interpreter: &argv[..at], kind, main, arguments });
        }
        Err("its command gives python nothing to run".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(line: &str) -> Result<(usize, Kind, String, usize), String> {
        let argv: Vec<String> = line.split(' ').map(str::to_owned).collect();
        let found = Invocation::parse(&argv)?;
        Ok((found.interpreter.len(), found.kind, found.main.to_owned(), found.arguments.len()))
    }

    #[test]
    fn options_belong_to_python_only_up_to_what_it_runs() {
        assert_eq!(parts("python a.py -m b"), Ok((1, Kind::Script, "a.py".into(), 2)));
        assert_eq!(parts("v/python3.9 -uB -W error -m a"), Ok((4, Kind::Module, "a".into(), 0)));
        assert_eq!(parts("python -Xdev -c pass -i"), Ok((2, Kind::Code, "pass".into(), 1)));
    }

    #[test]
    fn whatever_else_is_left_to_a_fresh_interpreter() {
        for line in ["python", "python -m", "python -W", "python -", "python -i a", "python-x a"] {
            assert!(parts(line).is_err(), "{line}");
        }
    }
}
