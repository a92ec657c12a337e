//! `#PBS` and `#BSUB` lines, which sbatch reads too, unless it is given `--ignore-pbs`.

use super::directives::{self, Word};
use super::getopt::{Form, Given};
use super::shown;
use crate::finding::Finding;

/// Unlike its own directives, sbatch looks for these until it has passed this many other lines.
const REACH: usize = 100;

struct Dialect {
    mark: &'static str,
    flags: &'static str,
    with_value: &'static str,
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

/// The options of Slurm that they stand for, as far as labq's rules need them.
pub fn parse(text: &str, findings: &mut Vec<Finding>) -> Vec<Given> {
    let mut given = Vec::new();
    for dialect in [BSUB, PBS] {
        let words = dialect.words(text, findings);
        let is_present = !words.is_empty();
        let mut words = words.iter();
        while let Some(word) = words.next() {
            if let Err(message) = dialect.option(word, &mut words, &mut given) {
                let fix = "remove the line, or add `#SBATCH --ignore-pbs`";
                let message = format!("sbatch reads {} lines too, and {message}", dialect.mark);
                findings
                    .push(Finding::error("foreign-directive", message, fix).at(word.span.clone()));
                let values = words.clone().take_while(|word| !word.text.starts_with('-')).count();
                words.by_ref().take(values).for_each(drop);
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
        let (mut words, mut others) = (Vec::new(), 0);
        for (start, line) in directives::lines(text) {
            others += usize::from(!line.starts_with('#'));
            if others > REACH {
                break;
            }
            if let Some(rest) = line.strip_prefix(self.mark) {
                words.extend(directives::words(rest, start + self.mark.len(), findings));
            }
        }
        words
    }

    fn option<'a>(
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
            let (value, span) = (Some(value.to_owned()), word.span.start..end);
            given.push(Given { name, value, span, form: Form::Foreign });
        };
        match self.meanings.iter().find(|&&(known, _)| known == letter) {
            // LSF's least and most.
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
