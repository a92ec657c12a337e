//! Slurm batch scripts: what sbatch would refuse or skip in one, and what its author did not mean.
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
#[cfg(test)]
mod tests;
mod values;

use std::cmp::Reverse;

use labq_core::config::SiteProfile;
use labq_core::text::{self, printable};

use crate::finding::Finding;
use edits::Edits;
pub use release::Release;
use request::SbatchRequest;
use shell::{Command, Shell};

/// slurmctld takes no larger script, unless its `max_script_size` is raised.
pub const MAX_BYTES: u64 = 4 << 20;
const MOST_FINDINGS: usize = 100;
/// One repair can uncover another, as a restored `#SBATCH` does its dashes.
const MOST_ROUNDS: usize = 8;

/// What is known of the place where a script will run.
#[derive(Clone, Copy)]
pub struct ScriptContext<'a> {
    /// Without one, only what all releases refuse is an error.
    pub release: Option<Release>,
    pub site: Option<&'a SiteProfile>,
    /// Is given paths as the script writes them.
    pub is_folder: &'a dyn Fn(&str) -> bool,
}

impl ScriptContext<'_> {
    fn releases(&self) -> &[Release] {
        self.release.as_ref().map_or(&release::KNOWN, std::slice::from_ref)
    }

    fn newest(&self) -> Release {
        self.release.unwrap_or(release::NEWEST)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Script {
    bytes: Vec<u8>,
    /// The same, with a `?` for each byte that is not UTF-8, so that offsets hold for both.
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

    /// What the spans of findings refer to.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// In the order of the script. Of very many, only the gravest.
    pub fn check(&self, setting: ScriptContext<'_>) -> Vec<Finding> {
        let mut findings = self.all_findings(setting, MOST_ROUNDS);
        let start = |finding: &Finding| finding.span.as_ref().map(|span| span.start);
        findings.sort_by_key(|finding| (Reverse(finding.severity), start(finding)));
        let has_more = findings.len() > MOST_FINDINGS;
        findings.truncate(MOST_FINDINGS);
        findings.sort_by_key(start);
        findings.extend(has_more.then(|| {
            let message = format!("only the gravest {MOST_FINDINGS} findings are shown");
            Finding::note("more-findings", message, "")
        }));
        findings
    }

    /// With every safe change made, and the findings that those answered.
    pub fn fixed(&self, setting: ScriptContext<'_>) -> (Self, Vec<Finding>) {
        let (mut script, mut answered) = (self.clone(), Vec::new());
        for _ in 0..MOST_ROUNDS {
            let mut findings = script.all_findings(setting, MOST_ROUNDS);
            findings.retain(|finding| !finding.edits.is_empty());
            if findings.is_empty() {
                break;
            }
            script = script.with(&Edits::of(&findings));
            answered.extend(findings);
        }
        (script, answered)
    }

    fn with(&self, edits: &Edits) -> Self {
        Self::new(edits.apply(&self.bytes))
    }

    fn all_findings(&self, setting: ScriptContext<'_>, rounds: usize) -> Vec<Finding> {
        if let Some(finding) = encoding::of_no_script(&self.text) {
            return vec![finding];
        }
        let silence = suppress::read(&self.text);
        let mut findings = encoding::find(self, setting.newest());
        findings.retain(|finding| !silence.covers(finding));
        let repairs = Edits::of(&findings);
        if repairs.is_empty() || rounds == 0 {
            let others = Reading::of(&self.text, setting).findings();
            findings.extend(others.into_iter().filter(|finding| !silence.covers(finding)));
            findings.extend(silence.findings);
            return findings;
        }
        // Damage that cannot be repaired is found again in the copy.
        findings.retain(|finding| !finding.edits.is_empty());
        let later = self.with(&repairs).all_findings(setting, rounds - 1);
        findings.extend(later.into_iter().map(|finding| repairs.placed_before(finding)));
        findings
    }
}

/// A script, taken apart for the rules.
struct Reading<'a> {
    text: &'a str,
    setting: ScriptContext<'a>,
    directives: directives::Directives,
    /// Never empty.
    requests: Vec<SbatchRequest>,
    shell: Shell,
    /// The comments that show how to submit it.
    usage: String,
}

impl<'a> Reading<'a> {
    fn of(text: &'a str, setting: ScriptContext<'a>) -> Self {
        let directives = directives::read(text);
        let requests = header::read(text, &directives, setting.newest()).requests;
        let mut shell = shell::read(text);
        if !is_for_a_shell(text) {
            shell.commands.clear();
        }
        let comments = shell.comments.iter().map(|comment| &text[comment.clone()]);
        let usage = comments.filter(|comment| comment.contains("sbatch ")).collect::<Vec<_>>();
        Self { text, setting, directives, requests, usage: usage.join(" "), shell }
    }

    fn findings(&self) -> Vec<Finding> {
        let mut findings = release::across(self.setting.releases(), |release| {
            header::read(self.text, &self.directives, release).findings
        });
        findings.extend(skipped::find(self));
        // The advice of later rules would rest on a request that sbatch never gets to see.
        let is_refused = findings.iter().any(codes::is_refusal);
        findings.extend(suspicious::find(self, is_refused));
        findings.extend(logs::find(self));
        findings.extend(body::find(self));
        findings.extend(status::hidden_failure(self));
        findings.extend(self.setting.site.into_iter().flat_map(|site| site::find(self, site)));
        findings
    }

    /// That of the first component, where the script itself runs.
    fn request(&self) -> &SbatchRequest {
        static NONE: SbatchRequest = SbatchRequest { given: Vec::new() };
        self.requests.first().unwrap_or(&NONE)
    }

    fn work(&self) -> impl DoubleEndedIterator<Item = &Command> {
        self.shell.commands.iter().filter(|command| command.is_work)
    }

    fn calls(&self, program: &'static str) -> impl Iterator<Item = &Command> {
        self.shell.commands.iter().filter(move |command| command.program() == program)
    }

    /// Whether a command has the text, and not just a comment.
    fn mentions(&self, text: &str) -> bool {
        self.shell.commands.iter().any(|command| self.text[command.span.clone()].contains(text))
    }

    /// Whether a comment shows one of these options on sbatch's command line.
    fn is_left_to_caller(&self, options: &[&str]) -> bool {
        let is_one = |word: &str| options.iter().any(|option| word.starts_with(option));
        self.usage.split([' ', '[']).any(is_one)
    }
}

fn shebang(text: &str) -> &str {
    text.lines().next().and_then(|line| line.strip_prefix("#!")).unwrap_or_default().trim()
}

fn is_for_a_shell(text: &str) -> bool {
    shebang(text).is_empty() || pattern!(r"\b(ba|da|k|z)?sh\b").is_match(shebang(text))
}

/// A piece of the script, fit for a message.
fn shown(text: &str) -> String {
    let end = text.char_indices().nth(60).map_or(text.len(), |(at, _)| at);
    match &text[..end] {
        "" => "an empty value".to_owned(),
        head => format!("`{}{}`", printable(head), if end < text.len() { "…" } else { "" }),
    }
}
