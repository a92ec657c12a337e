//! One error in a log: its whole message, its rule, and the part of it that is shown.

use labq_core::text::printable;

use super::lines::{Kind, Line};
use super::rules::{self, Rule};

const QUOTED_CHARS: usize = 300;
/// How many lines may continue an error's message, and how many of its traceback are looked at.
pub(super) const CONTINUING_LINES: usize = 4;
const TRACEBACK_LINES: usize = 24;

/// Parts of the errors with which a program ends because it has lost a peer.
const LOST_PEER: [&str; 8] = [
    "Connection closed",
    "Connection reset",
    "Connection refused",
    "Broken pipe",
    "remote process exited",
    "ncclRemoteError",
    "DistNetworkError",
    "RendezvousConnectionError",
];

/// An error in a log.
#[derive(Debug)]
pub struct LogError {
    /// Its line, and the lines that continue it.
    pub message: String,
    /// The part of the message to show.
    pub quote: String,
    /// Whether it is of a kind that ends a program.
    pub(super) is_fatal: bool,
    /// Whether it only says that another process has failed or has gone.
    pub(super) is_follow_on: bool,
    pub(super) rule: Option<&'static Rule>,
}

impl LogError {
    /// Reads the error on one of the lines, with the given rule or else its own.
    pub(super) fn at(lines: &[Line], at: usize, rule: Option<&'static Rule>) -> Option<Self> {
        let (before, [line, after @ ..]) = lines.split_at_checked(at)? else { return None };
        let parts = message_parts(line, after);
        let message = parts.join(" ");
        let traceback = &before[at.saturating_sub(TRACEBACK_LINES)..];
        let rule = rule
            .or_else(|| rules::rule_for(line.text.trim(), traceback))
            .or_else(|| rules::rule_for(&message, traceback));
        Some(Self {
            quote: quote(&parts, rule),
            is_fatal: line.kind == Kind::Fatal,
            is_follow_on: line.kind == Kind::FollowOn && rule.is_none(),
            message,
            rule,
        })
    }

    pub fn code(&self) -> Option<&'static str> {
        self.rule.map(|rule| rule.code.as_str())
    }

    /// Whether it only says that another process of the run has gone.
    pub fn has_lost_peer(&self) -> bool {
        match self.code() {
            Some(code) => code == "collective-timeout",
            None => LOST_PEER.iter().any(|words| self.quote.contains(words)),
        }
    }
}

/// Returns an error's line, and those of the lines after it that continue its message.
fn message_parts<'a>(line: &'a Line, after: &'a [Line]) -> Vec<&'a str> {
    let is_heading = line.text.ends_with(':');
    let is_indented = |next: &Line| next.text.starts_with([' ', '\t']);
    let is_footer = |next: &Line| {
        next.kind == Kind::Noise && !is_indented(next) && !next.text.contains("Traceback")
    };
    let continues = |next: &&Line| match next.kind {
        Kind::Output => true,
        Kind::Error => is_heading || (line.kind != Kind::FollowOn && !is_of_a_command(&next.text)),
        // R gives the reason for an error in a warning after it.
        Kind::Warning => next.text.starts_with("In addition"),
        Kind::Noise => is_indented(next) && !next.text.contains("File \""),
        Kind::Progress => is_heading,
        _ => false,
    };
    let rest = after.iter().take(2 * CONTINUING_LINES).filter(|next| !is_footer(next));
    let rest = rest.take(CONTINUING_LINES).take_while(continues);
    [line].into_iter().chain(rest).map(|part| part.text.trim()).collect()
}

/// Returns the fewest parts of a message that say more than a heading, and have what its rule matches.
fn quote(parts: &[&str], rule: Option<&Rule>) -> String {
    let is_heading = |first: &&str| first.ends_with(':') || first.starts_with("terminate called");
    let fewest = if parts.first().is_some_and(is_heading) { parts.len().min(2) } else { 1 };
    let mut texts = (fewest..=parts.len()).map(|count| parts[..count].join(" "));
    let matching = texts.find_map(|text| Some((rule?.find(&text)?.start, text)));
    let (evidence, text) = matching.unwrap_or_else(|| (0, parts[..fewest].join(" ")));
    shortened(&text, evidence)
}

/// Whether a line starts with the name of a command, as `rm: cannot remove` does.
pub(super) fn is_of_a_command(line: &str) -> bool {
    let is_of_a_name = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "./_-".contains(c);
    line.split_once(": ").is_some_and(|(name, _)| name.chars().all(is_of_a_name))
}

/// Cuts a long text down to its start and to what follows the byte at `kept`.
pub(super) fn shortened(text: &str, kept: usize) -> String {
    let start = |text: &str, length: usize| text.chars().take(length).collect::<String>();
    printable(&match text.get(kept..) {
        Some(rest) if kept > QUOTED_CHARS * 2 / 3 && text.len() > QUOTED_CHARS => {
            format!("{}…{}", start(text, QUOTED_CHARS / 2), start(rest, QUOTED_CHARS / 2))
        }
        _ if text.chars().nth(QUOTED_CHARS).is_some() => start(text, QUOTED_CHARS) + "…",
        _ => text.to_owned(),
    })
}
