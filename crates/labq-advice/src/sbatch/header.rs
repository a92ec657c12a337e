//! Reads a script's directives as one release of sbatch does.

use std::collections::HashMap;

use labq_core::slurm::options::write_time;
use labq_core::text::suggest;
use labq_core::units::{Seconds, Size};

use super::directives::Directives;
use super::getopt::{self, Form, Given};
use super::release::Release;
use super::request::SbatchRequest;
use super::{conflicts, pbs_lsf, shown, values};
use crate::finding::{Finding, Severity};

/// The options whose values are whatever the user likes.
const FREE_TEXT: [&str; 8] =
    ["job-name", "output", "error", "input", "chdir", "comment", "mail-user", "export"];

/// The requests in a script's directives, and the mistakes in them.
#[derive(Debug)]
pub struct Header {
    /// The request of each component of the job.
    pub requests: Vec<SbatchRequest>,
    pub findings: Vec<Finding>,
}

pub fn read(text: &str, directives: &Directives, release: Release) -> Header {
    let mut findings = directives.findings.clone();
    let parse =
        |words: &Vec<_>| SbatchRequest { given: getopt::parse(words, release, &mut findings) };
    let mut requests: Vec<SbatchRequest> = directives.components.iter().map(parse).collect();
    if let Some(first) = requests.first_mut().filter(|first| !first.has("ignore-pbs")) {
        first.given.extend(pbs_lsf::parse(text, &mut findings));
    }
    for request in &requests {
        // With any of these options, sbatch does not even look at --hint.
        let layout = ["extra-node-info", "threads-per-core", "ntasks-per-core"];
        let is_hint_ignored = layout.iter().any(|name| request.has(name));
        let mut later: HashMap<&str, &Given> = HashMap::new();
        for given in request.given.iter().rev() {
            let winner = later.insert(given.name, given);
            let is_checked = (winner.is_none() || !values::only_last_counts(given.name))
                && !(given.name == "hint" && is_hint_ignored);
            let expected = match &given.value {
                Some(value) if is_checked => values::expected_instead(given.name, value, release),
                _ => None,
            };
            let finding = match expected {
                Some(expected) => Some(refused(given, text, expected)),
                None => misread(given, text).or_else(|| overridden(given, winner?, release)),
            };
            findings.extend(finding.map(|finding| finding.at(given.span.clone())));
        }
    }
    findings.extend(conflicts::find(&requests, release));
    Header { requests, findings }
}

/// Reports a value that sbatch refuses, by its likeliest cause.
fn refused(given: &Given, text: &str, expected: &str) -> Finding {
    let (name, value) = (given.name, given.text());
    match given.form {
        Form::Swallowing => swallowing(given, "missing-value"),
        Form::LetterAndEquals => letter_and_equals(given, text, Severity::Error),
        Form::OneDash(meant) => one_dash(given, meant, "invalid-value"),
        _ if value.contains('$') => unexpanded(given, Severity::Error),
        _ => {
            let fix = match respelled(name, value) {
                Some(meant) => format!("write --{name}={meant}"),
                None => format!("it takes {expected}"),
            };
            let message = format!("sbatch refuses {} for --{name}", shown(value));
            Finding::error("invalid-value", message, fix)
        }
    }
}

/// Rewrites a time or a size, as people write it elsewhere, in Slurm's spelling.
fn respelled(name: &str, value: &str) -> Option<String> {
    if name.starts_with("time") {
        return value.parse::<Seconds>().ok().map(write_time);
    }
    if !name.starts_with("mem") && name != "tmp" {
        return None;
    }
    let size = value.parse::<Size>().ok()?;
    Some(match size.0.div_ceil(1 << 20) {
        megabytes if megabytes.is_multiple_of(1024) => format!("{}G", megabytes / 1024),
        megabytes => format!("{megabytes}M"),
    })
}

/// Reports an option that sbatch accepts, but not as it was meant.
fn misread(given: &Given, text: &str) -> Option<Finding> {
    let (name, value) = (given.name, given.text());
    let after = text.get(given.span.end..).unwrap_or_default();
    let is_cut =
        after.strip_prefix('#').is_some_and(|rest| rest.starts_with(char::is_alphanumeric));
    let is_path = ["output", "error", "input", "chdir"].contains(&name);
    let has_variable = pattern!(r"\$[\w{(]|`").is_match(value) && name != "wrap";
    match given.form {
        Form::Swallowing => Some(swallowing(given, "swallowed-option")),
        Form::LetterAndEquals => Some(letter_and_equals(given, text, Severity::Warning)),
        Form::OneDash(meant) => Some(one_dash(given, meant, "ignored-value")),
        Form::Foreign => None,
        Form::Plain if has_variable || (is_path && value.starts_with('~')) => {
            Some(unexpanded(given, Severity::Warning))
        }
        Form::Plain if is_cut && FREE_TEXT.contains(&name) => Some(Finding::error(
            "ignored-value",
            format!("a # starts a comment even within a word, so --{name} is {}", shown(value)),
            "put the value in quotes",
        )),
        Form::Plain if name == "mail-type" => {
            let unknown = |word: &&str| !word.is_empty() && !values::is_mail_type(word);
            let word = value.split(',').find(unknown)?;
            let message = format!("sbatch skips the unknown mail type {}", shown(word));
            let start: String = word.chars().take(20).collect();
            Some(Finding::error("ignored-value", message, suggest(&start, values::MAIL_TYPES)))
        }
        Form::Plain if name == "nice" && !value.is_empty() && value.parse::<i64>().is_err() => {
            let message = format!("sbatch reads only the leading digits of {}", shown(value));
            Some(Finding::error("ignored-value", message, "write a whole number"))
        }
        Form::Plain => None,
    }
}

fn one_dash(given: &Given, meant: &str, code: &'static str) -> Finding {
    let (name, value) = (given.name, shown(given.text()));
    let message = format!("sbatch reads this as --{name} with the value {value}");
    Finding::error(code, message, format!("write two dashes: --{meant}"))
}

fn swallowing(given: &Given, code: &'static str) -> Finding {
    let (name, next) = (given.name, shown(given.text()));
    let message =
        format!("--{name} has no value, so sbatch takes the next option, {next}, for one");
    Finding::error(code, message, format!("write --{name}=VALUE, or remove it"))
}

fn letter_and_equals(given: &Given, text: &str, severity: Severity) -> Finding {
    let message = format!("after a letter, = is part of the value: {}", shown(given.text()));
    let finding = Finding::new(severity, "letter-and-equals", message, "write a space for the =");
    let written = text.get(given.span.clone()).unwrap_or_default();
    // With no value, or an optional one, a space would change how the next word is read.
    let is_safe = given.text().len() > 1 && given.name != "no-kill" && written.starts_with('-');
    if is_safe && let Some(offset) = written.find('=') {
        let at = given.span.start + offset;
        finding.replacing(at..at + 1, " ")
    } else {
        finding
    }
}

/// Reports a shell variable or `~` in a directive, where nothing expands it.
fn unexpanded(given: &Given, severity: Severity) -> Finding {
    let message = format!("no shell reads a directive, so {} stays as it is", shown(given.text()));
    let fix = match given.name {
        "output" | "error" => {
            "write the path out; Slurm fills in %j (job id), %x (name), %u (user) and %A_%a (array)"
                .to_owned()
        }
        name => format!("write the value out, or give --{name} on sbatch's command line"),
    };
    Finding::new(severity, "shell-variable", message, fix)
}

/// Reports an option that a later repeat, `winner`, replaces.
fn overridden(given: &Given, winner: &Given, release: Release) -> Option<Finding> {
    let name = given.name;
    let adds_up = name == "verbose" || (name == "mail-type" && release < Release(25, 5));
    if adds_up || winner.form == Form::Foreign {
        return None;
    }
    if given.value == winner.value {
        let message = format!("--{name} is given again");
        return Some(Finding::note("repeated-option", message, "remove one"));
    }
    let message = format!("a later --{name} replaces this with {}", shown(winner.text()));
    let fix = match name {
        "mail-type" | "gres" | "export" => "join the values with a comma",
        _ => "remove one, or turn it off with ##SBATCH",
    };
    Some(Finding::warning("repeated-option", message, fix))
}
