//! Parses `#PBS` and `#BSUB` lines, which sbatch reads too, unless it is given `--ignore-pbs`.

use super::directives::{self, Word};
use super::getopt::{Form, Given};
use super::shown;
use crate::finding::Finding;

/// sbatch looks for these lines until it has passed this many that do not start with `#`. For its
/// own directives, it stops at the first command.
const MOST_OTHER_LINES: usize = 100;

/// The directives of another scheduler.
struct Dialect {
    mark: &'static str,
    /// The option letters that take no value.
    flags: &'static str,
    /// The option letters that take a value.
    with_value: &'static str,
    /// The Slurm option that each letter stands for.
    meanings: &'static [(char, &'static str)],
}

const BSUB: Dialect = Dialect {
    mark: "#BSUB",
    flags: "x",
    with_value: "ceJmMnoqW",
    meanings: &[
        ('c', "chdir"),
        ('e', "error"),
        ('J', "job-name"),
        ('M', "mem-per-cpu"),
        ('n', "ntasks"),
        ('o', "output"),
        ('q', "partition"),
        ('W', "time"),
    ],
};

const PBS: Dialect = Dialect {
    mark: "#PBS",
    flags: "hIVz",
    with_value: "aAcCejJklmMNopqrStuvW",
    meanings: &[
        ('a', "begin"),
        ('A', "account"),
        ('e', "error"),
        ('J', "array"),
        ('M', "mail-user"),
        ('N', "job-name"),
        ('o', "output"),
        ('q', "partition"),
        ('t', "array"),
    ],
};

/// Returns the Slurm options that these lines stand for, as far as labq's rules need them.
pub fn parse(text: &str, findings: &mut Vec<Finding>) -> Vec<Given> {
    let mut given = Vec::new();
    for dialect in [BSUB, PBS] {
        let words = dialect.words(text, findings);
        let is_present = !words.is_empty();
        let mut words = words.iter();
        while let Some(word) = words.next() {
            if let Err(message) = dialect.parse_option(word, &mut words, &mut given) {
                let fix = "remove the line, or add `#SBATCH --ignore-pbs`";
                let message = format!("sbatch reads {} lines too, and {message}", dialect.mark);
                findings
                    .push(Finding::error("foreign-directive", message, fix).at(word.span.clone()));
                // The bad option's values would only repeat the finding.
                while words.as_slice().first().is_some_and(|word| !word.text.starts_with('-')) {
                    words.next();
                }
            }
        }
        // sbatch takes only one of the two dialects.
        if is_present {
            break;
        }
    }
    given
}

impl Dialect {
    fn words(&self, text: &str, findings: &mut Vec<Finding>) -> Vec<Word> {
        let mut words = Vec::new();
        let mut other_lines = 0;
        for (start, line) in directives::lines(text) {
            other_lines += usize::from(!line.starts_with('#'));
            if other_lines > MOST_OTHER_LINES {
                break;
            }
            if let Some(rest) = line.strip_prefix(self.mark) {
                words.extend(directives::words(rest, start + self.mark.len(), findings));
            }
        }
        words
    }

    /// Parses the option in `word`, taking its value from `rest` if need be, and adds it to
    /// `given`.
    fn parse_option<'a>(
        &self,
        word: &Word,
        rest: &mut impl Iterator<Item = &'a Word>,
        given: &mut Vec<Given>,
    ) -> Result<(), String> {
        let unknown = || format!("does not know {} in one", shown(&word.text));
        let written = if word.text == "-cwd" { "-c" } else { &word.text };
        let letters = written.strip_prefix('-').ok_or_else(unknown)?;
        let mut letters = letters.trim_start_matches(|flag| self.flags.contains(flag)).chars();
        let Some(letter) = letters.next() else { return Ok(()) };
        if !self.with_value.contains(letter) {
            return Err(unknown());
        }
        let (value, end) = match letters.as_str() {
            "" => rest.next().map(|next| (next.text.as_str(), next.span.end)),
            joined => Some((joined, word.span.end)),
        }
        .ok_or_else(|| format!("-{letter} needs a value"))?;
        let mut add = |name, value: &str| {
            let value = Some(value.to_owned());
            let span = word.span.start..end;
            given.push(Given { name, value, span, form: Form::Foreign });
        };
        match self.meanings.iter().find(|&&(known, _)| known == letter) {
            // LSF gives the least and the most tasks, and the most counts.
            Some((_, "ntasks")) => add("ntasks", value.rsplit(',').next().unwrap_or(value)),
            Some(&(_, name)) => add(name, value),
            None if letter == 'l' => {
                for resource in value.split(',').filter_map(|item| item.split_once('=')) {
                    match resource {
                        ("walltime", time) => add("time", time),
                        ("mem", size) => add("mem", size),
                        _ => {}
                    }
                }
            }
            None => {}
        }
        Ok(())
    }
}
