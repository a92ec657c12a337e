//! Parses the words of all directives as one command line, as `getopt_long` does.

use std::ops::Range;
use std::slice::Iter;

use labq_core::text::{closest, first_few};

use super::directives::{MOST_MISTAKES, Word};
use super::options::{self, Spec, Takes};
use super::release::Release;
use super::shown;
use crate::finding::Finding;

/// An option as a script gives it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Given {
    pub name: &'static str,
    pub value: Option<String>,
    /// The span of the option and its value, or of the option alone if it swallowed the next one.
    pub span: Range<usize>,
    pub form: Form,
}

/// How an option was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Plain,
    /// The option is written like `-c=4`, where the `=` becomes part of the value.
    LetterAndEquals,
    /// The option is written like `-time=5`, which is `-t` with the value `ime=5`. The field is the
    /// name that was meant.
    OneDash(&'static str),
    /// The option has no value of its own, and took the next option for one.
    Swallowing,
    /// The option comes from a `#PBS` or `#BSUB` line.
    Foreign,
}

impl Given {
    /// Returns the value, or an empty string.
    pub fn text(&self) -> &str {
        self.value.as_deref().unwrap_or_default()
    }
}

/// Parses the options, and adds their mistakes to `findings`. Unlike sbatch, it goes on after a
/// mistake.
pub fn parse(words: &[Word], release: Release, findings: &mut Vec<Finding>) -> Vec<Given> {
    let mut parser = Parser { words: words.iter(), release, given: Vec::new() };
    let mut has_ended = false;
    while let Some(word) = parser.words.next() {
        if findings.len() >= MOST_MISTAKES {
            break;
        }
        // After `--`, no word is an option.
        let after_dash = if has_ended { None } else { word.text.strip_prefix('-') };
        let parsed = match after_dash {
            Some("-") => {
                has_ended = true;
                continue;
            }
            None | Some("") => Err(parser.stray_word(word)),
            Some(rest) => match rest.strip_prefix('-') {
                Some(long) => parser.parse_long(long, word),
                None => parser.parse_short(rest, word),
            },
        };
        if let Err(finding) = parsed {
            findings.push(finding.at(word.span.clone()));
            // The bad word's value, or the rest of its sentence, would only repeat the finding.
            while parser.words.as_slice().first().is_some_and(is_plain_word) {
                parser.words.next();
            }
        }
    }
    parser.given
}

fn is_plain_word(word: &Word) -> bool {
    word.text.starts_with(|first: char| first != '-' && first.is_ascii())
}

struct Parser<'a> {
    words: Iter<'a, Word>,
    release: Release,
    given: Vec<Given>,
}

type Parsed = Result<(), Finding>;

impl Parser<'_> {
    fn parse_long(&mut self, long: &str, word: &Word) -> Parsed {
        let (name, value) = long.split_once('=').map_or((long, None), |(n, v)| (n, Some(v)));
        match options::matching(name, self.release)[..] {
            [] => Err(self.unknown_option(name)),
            [spec] if spec.takes == Takes::Nothing && value.is_some() => {
                let message = format!("--{} takes no value", spec.name);
                let fix = format!("write --{} alone", spec.name);
                Err(Finding::error("invalid-value", message, fix))
            }
            [spec] => self.add_option(spec, value, word, Form::Plain),
            ref several => {
                let names = first_few(several.iter().map(|spec| format!("--{}", spec.name)), 8);
                let message = format!("{} starts several options", shown(&format!("--{name}")));
                Err(Finding::error("ambiguous-option", message, format!("write one of {names}")))
            }
        }
    }

    fn parse_short(&mut self, letters: &str, word: &Word) -> Parsed {
        for (at, letter) in letters.char_indices() {
            let Some(spec) = options::of(self.release).find(|spec| spec.letter == Some(letter))
            else {
                let message = format!("sbatch has no option {}", shown(&format!("-{letter}")));
                let fix = "see `man sbatch`; a long name needs two dashes";
                return Err(Finding::error("unknown-option", message, fix));
            };
            let rest = &letters[at + letter.len_utf8()..];
            if spec.takes != Takes::Nothing {
                let typed = letters.split_once('=').map(|(name, _)| name);
                let form = match options::of(self.release).find(|long| Some(long.name) == typed) {
                    Some(long) => Form::OneDash(long.name),
                    None if rest.starts_with('=') => Form::LetterAndEquals,
                    None => Form::Plain,
                };
                return self.add_option(
                    spec,
                    Some(rest).filter(|rest| !rest.is_empty()),
                    word,
                    form,
                );
            }
            self.add_option(spec, None, word, Form::Plain)?;
        }
        Ok(())
    }

    /// Adds an option. If it needs a value and none is `joined` to it, it takes the next word.
    fn add_option(&mut self, spec: &Spec, joined: Option<&str>, word: &Word, form: Form) -> Parsed {
        let name = spec.canonical_name();
        let span = word.span.clone();
        let mut given = Given { name, value: joined.map(str::to_owned), span, form };
        if joined.is_none() && spec.takes == Takes::Value {
            let next = self.words.next().ok_or_else(|| {
                let fix = format!("write --{name}=VALUE, or remove it");
                Finding::error("missing-value", format!("--{name} needs a value"), fix)
            })?;
            if pattern!(r"^--?[A-Za-z]").is_match(&next.text) {
                given.form = Form::Swallowing;
            } else {
                given.span.end = next.span.end;
            }
            given.value = Some(next.text.clone());
        }
        self.given.push(given);
        Ok(())
    }

    fn unknown_option(&self, name: &str) -> Finding {
        let names = options::of(self.release).map(|spec| spec.name);
        let meant = match name {
            "workdir" => Some("chdir"),
            "memory" => Some("mem"),
            "walltime" => Some("time"),
            "queue" => Some("partition"),
            "name" => Some("job-name"),
            _ if name.len() > 40 => None,
            _ => closest(name, names),
        };
        let fix = match (options::ALL.iter().find(|spec| spec.name == name), meant) {
            (Some(spec), _) if spec.first > self.release => {
                format!("it came with Slurm {}, so remove it", spec.first)
            }
            (Some(spec), _) => format!("it went after Slurm {}, so remove it", spec.last),
            (None, Some(meant)) => format!("did you mean `--{meant}`?"),
            (None, None) => "see `man sbatch`; if a plugin of your site adds it, write \
                             `# labq: allow unknown-option` after it"
                .to_owned(),
        };
        let message = format!("sbatch has no option {}", shown(&format!("--{name}")));
        Finding::error("unknown-option", message, fix)
    }

    fn stray_word(&self, word: &Word) -> Finding {
        let name = word.text.split('=').next().unwrap_or_default();
        let fix = match self.given.last() {
            _ if options::of(self.release).any(|spec| spec.name == name) => {
                format!("if it is an option, write --{name}")
            }
            Some(last) if matches!(last.value.as_deref(), None | Some("" | "=")) => {
                format!("if it is a value, join it with no spaces: --{}=VALUE", last.name)
            }
            _ => "put quotes around a value with spaces, and # before a comment".to_owned(),
        };
        let message = format!("{} is neither an option nor the value of one", shown(&word.text));
        Finding::error("stray-word", message, fix)
    }
}
