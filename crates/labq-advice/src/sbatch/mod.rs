//! Checks Slurm batch scripts for what sbatch would refuse or skip, and for likely mistakes.
//!
//! Damage from pasting is named first and then repaired in a copy. All other rules read that copy,
//! so that one lost `#` does not come back as ten findings.

#[macro_use]
mod pattern;

mod body;
mod codes;
mod conflicts;
mod directives;
mod edits;
mod encoding;
mod getopt;
mod header;
pub mod import;
mod logs;
mod options;
mod pbs_lsf;
mod release;
mod request;
mod shell;
mod site;
mod skipped;
mod status;
mod suppress;
mod suspicious;
mod syntax;
mod tasks;
#[cfg(test)]
mod tests;
mod values;

use std::cmp::Reverse;

use labq_core::config::SiteProfile;
use labq_core::encoding::decode;
use labq_core::text::printable;

use crate::finding::Finding;
use edits::Edits;
pub use release::Release;
use request::SbatchRequest;
use shell::{Command, Expansion, Shell};

/// The size of the largest script that slurmctld takes, unless its `max_script_size` is raised.
pub const MAX_BYTES: u64 = 4 << 20;
const MOST_FINDINGS: usize = 100;
/// The limit on rounds of repair. One repair can uncover another: a restored `#SBATCH` line may
/// turn out to have typographic dashes.
const MOST_ROUNDS: usize = 8;

/// What is known of the place where a script will run.
#[derive(Clone, Copy)]
pub struct ScriptContext<'a> {
    /// The Slurm release. If it is unknown, only what all releases refuse is an error.
    pub release: Option<Release>,
    pub site: Option<&'a SiteProfile>,
    /// Tells whether a folder exists. It is given paths as the script writes them.
    pub is_folder: &'a dyn Fn(&str) -> bool,
    /// Returns what `bash -n` says of a script, which is nothing if the script is sound.
    pub ask_bash: &'a dyn Fn(&str) -> String,
}

impl Default for ScriptContext<'_> {
    fn default() -> Self {
        Self { release: None, site: None, is_folder: &|_| true, ask_bash: &|_| String::new() }
    }
}

impl ScriptContext<'_> {
    /// Returns the releases to check against: the named one, or else all that labq knows.
    fn releases(&self) -> &[Release] {
        self.release.as_ref().map_or(&release::KNOWN, std::slice::from_ref)
    }

    fn newest(&self) -> Release {
        self.release.unwrap_or(release::NEWEST)
    }
}

/// The contents of a batch script.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Script {
    bytes: Vec<u8>,
    /// The bytes as text, with a `?` for each byte that is not UTF-8, so that offsets hold for
    /// both.
    text: String,
    was_utf16: bool,
}

impl Script {
    pub fn new(bytes: Vec<u8>) -> Self {
        let file = decode(&bytes);
        let was_utf16 = file.is_utf16();
        let bytes = if was_utf16 { file.text.into_owned().into_bytes() } else { bytes };
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().map(|_| '?'));
        }
        Self { bytes, text, was_utf16 }
    }

    /// Returns the text that the spans of findings refer to.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Returns the findings in the order of the script. Of very many, only the gravest are kept.
    pub fn check(&self, context: ScriptContext<'_>) -> Vec<Finding> {
        let mut findings = self.all_findings(context, MOST_ROUNDS);
        let start = |finding: &Finding| finding.span.as_ref().map(|span| span.start);
        findings.sort_by_key(|finding| (Reverse(finding.severity), start(finding)));
        let has_more = findings.len() > MOST_FINDINGS;
        findings.truncate(MOST_FINDINGS);
        findings.sort_by_key(start);
        if has_more {
            let message = format!("only the gravest {MOST_FINDINGS} findings are shown");
            findings.push(Finding::note("more-findings", message, ""));
        }
        findings
    }

    /// Returns the script with every safe edit made, and the findings that those edits resolved.
    pub fn fixed(&self, context: ScriptContext<'_>) -> (Self, Vec<Finding>) {
        let mut script = self.clone();
        let mut resolved = Vec::new();
        for _ in 0..MOST_ROUNDS {
            let mut findings = script.all_findings(context, MOST_ROUNDS);
            findings.retain(|finding| !finding.edits.is_empty());
            if findings.is_empty() {
                break;
            }
            script = script.with_edits(&Edits::of(&findings));
            resolved.extend(findings);
        }
        (script, resolved)
    }

    fn with_edits(&self, edits: &Edits) -> Self {
        Self::new(edits.apply(&self.bytes))
    }

    /// Returns every finding that is not suppressed, after up to `rounds` rounds of repair.
    fn all_findings(&self, context: ScriptContext<'_>, rounds: usize) -> Vec<Finding> {
        if let Some(finding) = encoding::not_a_script(&self.text) {
            return vec![finding];
        }
        let suppressions = suppress::read(&self.text);
        let mut findings = encoding::find(self, context.newest());
        findings.retain(|finding| !suppressions.covers(finding));
        let repairs = Edits::of(&findings);
        if repairs.is_empty() || rounds == 0 {
            let others = ParsedScript::of(&self.text, context).findings();
            findings.extend(others.into_iter().filter(|finding| !suppressions.covers(finding)));
            findings.extend(suppressions.findings);
            return findings;
        }
        // Damage that cannot be repaired is found again in the copy.
        findings.retain(|finding| !finding.edits.is_empty());
        let later = self.with_edits(&repairs).all_findings(context, rounds - 1);
        findings.extend(later.into_iter().map(|finding| repairs.map_to_original(finding)));
        findings
    }
}

/// A script that has been parsed for the rules.
struct ParsedScript<'a> {
    text: &'a str,
    context: ScriptContext<'a>,
    directives: directives::Directives,
    /// The request of each component of the job. There is always at least one.
    requests: Vec<SbatchRequest>,
    shell: Shell,
    /// The comments that show how to submit the script.
    usage: String,
}

impl<'a> ParsedScript<'a> {
    fn of(text: &'a str, context: ScriptContext<'a>) -> Self {
        let directives = directives::read(text);
        let requests = header::read(text, &directives, context.newest()).requests;
        let mut shell = shell::read(text);
        if !is_for_a_shell(text) {
            shell.commands.clear();
            shell.expansions.clear();
        }
        let comments = shell.comments.iter().map(|comment| &text[comment.clone()]);
        let usage = comments.filter(|comment| comment.contains("sbatch ")).collect::<Vec<_>>();
        Self { text, context, directives, requests, usage: usage.join(" "), shell }
    }

    fn findings(&self) -> Vec<Finding> {
        let mut findings = release::across(self.context.releases(), |release| {
            header::read(self.text, &self.directives, release).findings
        });
        findings.extend(skipped::find(self));
        // In a header that sbatch refuses, an option that seems to be missing may only be
        // misspelled, so no advice is based on its absence.
        let is_refused = findings.iter().any(codes::is_refusal);
        findings.extend(suspicious::bad_values(self));
        if !is_refused {
            findings.extend(suspicious::missing_options(self));
            findings.extend(tasks::find(self));
        }
        findings.extend(suspicious::placeholders(self));
        findings.extend(logs::find(self));
        findings.extend(body::find(self));
        findings.extend(syntax::find(self));
        findings.extend(status::hidden_failure(self));
        findings.extend(status::no_wait(self));
        if let Some(profile) = self.context.site {
            findings.extend(site::find(self, profile));
        }
        findings
    }

    /// Returns the request of the first component, where the script itself runs.
    fn request(&self) -> &SbatchRequest {
        static NONE: SbatchRequest = SbatchRequest { given: Vec::new() };
        self.requests.first().unwrap_or(&NONE)
    }

    /// Returns the commands that may do the job's real work.
    fn work(&self) -> impl DoubleEndedIterator<Item = &Command> {
        self.shell.commands.iter().filter(|command| command.is_work)
    }

    /// Returns the commands that run `program`.
    fn calls(&self, program: &'static str) -> impl Iterator<Item = &Command> {
        self.shell.commands.iter().filter(move |command| command.program() == program)
    }

    fn written(&self, command: &Command) -> &'a str {
        &self.text[command.span.clone()]
    }

    /// Returns each place where the shell fills in a variable, with the variable's name.
    fn expansions(&self) -> impl Iterator<Item = (&'a str, &Expansion)> {
        self.shell.expansions.iter().map(|found| (&self.text[found.name.clone()], found))
    }

    /// Returns whether a command contains `text`. Comments do not count.
    fn mentions(&self, text: &str) -> bool {
        self.shell.commands.iter().any(|command| self.text[command.span.clone()].contains(text))
    }

    /// Returns whether a comment shows one of these options on sbatch's command line.
    fn is_left_to_caller(&self, options: &[&str]) -> bool {
        let is_one = |word: &str| options.iter().any(|option| word.starts_with(option));
        self.usage.split([' ', '[']).any(is_one)
    }
}

/// Returns what follows `#!` on the first line, or an empty string.
fn shebang(text: &str) -> &str {
    text.lines().next().and_then(|line| line.strip_prefix("#!")).unwrap_or_default().trim()
}

fn is_for_a_shell(text: &str) -> bool {
    shebang(text).is_empty() || pattern!(r"\b(ba|da|k|z)?sh\b").is_match(shebang(text))
}

fn is_for_bash(text: &str) -> bool {
    shebang(text).is_empty() || pattern!(r"\b(ba|da)?sh\b").is_match(shebang(text))
}

/// Quotes and shortens a part of the script for a message.
fn shown(text: &str) -> String {
    let end = text.char_indices().nth(60).map_or(text.len(), |(at, _)| at);
    match &text[..end] {
        "" => "an empty value".to_owned(),
        head => format!("`{}{}`", printable(head), if end < text.len() { "…" } else { "" }),
    }
}
