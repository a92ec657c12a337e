//! Cuts a log into lines, and says what kind each is. The patterns are data, in `lines.toml`.

use std::sync::LazyLock;

use anstream::adapter::strip_str;
use regex::bytes::{Regex, RegexSet};
use serde::Deserialize;

use super::rules::{self, pattern, pattern_set};

/// How many lines at the end of a log are looked at, and how much of each.
const MOST_LINES: usize = 120_000;
const LONGEST_LINE: usize = 2_000;

/// What a line says about a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// An error that ends a program, such as the last line of a traceback.
    Fatal,
    /// An error that a program may or may not get over.
    Error,
    /// A report on another process, or on the loss of a peer.
    FollowOn,
    /// Python's note that the next exception was raised from the one before.
    RaisedFrom,
    /// Python's note that the next exception came while the one before was handled.
    RaisedDuring,
    /// A note that a fault has been got over.
    Recovery,
    Warning,
    /// A stack frame, a banner or a footer.
    Noise,
    Progress,
    Output,
}

/// One line of a log that is not blank.
#[derive(Debug)]
pub struct Line {
    /// The line without colours, and without a launcher's label.
    pub text: String,
    pub kind: Kind,
    /// Whether a label says which of several processes printed it.
    pub has_rank: bool,
}

impl Line {
    /// Whether it reports how the work has turned out.
    pub fn is_result(&self) -> bool {
        self.is_going_on() && self.matches(PATTERNS.result.as_ref())
    }

    /// Whether it is a program's own output, and no part of an error's aftermath.
    pub fn is_going_on(&self) -> bool {
        matches!(self.kind, Kind::Output | Kind::Progress)
            && !self.matches(PATTERNS.aftermath.as_ref())
    }

    fn matches(&self, pattern: Option<&Regex>) -> bool {
        pattern.is_some_and(|it| it.is_match(self.text.as_bytes()))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct LineFile {
    label: String,
    margin: String,
    result: String,
    aftermath: String,
    follow_on: Vec<String>,
    noise: Vec<String>,
    recovery: Vec<String>,
    warning: Vec<String>,
    fatal: Vec<String>,
    error: Vec<String>,
    progress: Vec<String>,
}

struct Patterns {
    label: Option<Regex>,
    margin: Option<Regex>,
    result: Option<Regex>,
    aftermath: Option<Regex>,
    set: RegexSet,
    /// The kind of each pattern in the set.
    kinds: Vec<Kind>,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let file: LineFile = toml::from_str(include_str!("lines.toml")).unwrap_or_default();
    let lists = [
        (Kind::FollowOn, file.follow_on),
        (Kind::Noise, file.noise),
        (Kind::Recovery, file.recovery),
        (Kind::Warning, file.warning),
        (Kind::Fatal, file.fatal),
        (Kind::Error, file.error),
        (Kind::Progress, file.progress),
    ];
    let all = lists.iter().flat_map(|(kind, sources)| sources.iter().map(|source| (*kind, source)));
    let (kinds, sources): (Vec<Kind>, Vec<&String>) = all.unzip();
    Patterns {
        label: pattern(&file.label),
        margin: pattern(&file.margin),
        result: pattern(&file.result),
        aftermath: pattern(&file.aftermath),
        set: pattern_set(sources),
        kinds,
    }
});

/// What is known of the Python tracebacks that have begun, and not yet named their exception.
#[derive(Default)]
struct Tracebacks {
    /// How many there are. Those of several processes can be interleaved.
    open: usize,
    /// Whether the latest one is harmless, and whether the next one has been announced as such.
    is_harmless: bool,
    is_announced: bool,
    /// Whether the latest line was part of a stack frame.
    is_in_frame: bool,
}

/// Returns the lines of a log. Each state of a progress bar counts as one.
pub fn read(log: &str) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    let mut tracebacks = Tracebacks::default();
    let start = log.rmatch_indices(['\n', '\r']).nth(MOST_LINES).map_or(0, |(at, _)| at);
    for raw in log[start..].split(['\n', '\r']) {
        let raw = raw.char_indices().nth(LONGEST_LINE).map_or(raw, |(end, _)| &raw[..end]);
        let plain = strip_str(raw).to_string();
        let plain = plain.trim_end();
        let (label, rest) = split_start(plain, PATTERNS.label.as_ref());
        let (_, text) = split_start(rest, PATTERNS.margin.as_ref());
        let is_bar = label.contains("/s") || label.contains("s/");
        let text = if is_bar && text.is_empty() { label } else { text };
        if !text.is_empty() {
            let kind = tracebacks.kind_of(text, lines.last().map(|previous| previous.kind));
            // Programs number their own lines too, so a bare number counts only before an error.
            let is_named = label.starts_with(['[', '(']) || kind == Kind::Fatal;
            let has_rank = !label.is_empty() && !is_bar && is_named;
            lines.push(Line { text: text.to_owned(), kind, has_rank });
        }
    }
    lines
}

/// Splits a text after what a pattern matches at its start.
fn split_start<'a>(text: &'a str, start: Option<&Regex>) -> (&'a str, &'a str) {
    let end = start.and_then(|start| start.find(text.as_bytes())).map_or(0, |found| found.end());
    text.split_at_checked(end).unwrap_or(("", text))
}

impl Tracebacks {
    fn kind_of(&mut self, text: &str, previous: Option<Kind>) -> Kind {
        let inner = text.trim_start();
        // Stack frames and the source lines in them are indented.
        let is_indented = text.starts_with("  ") || text.starts_with('\t');
        let follows_frame = self.is_in_frame;
        self.is_in_frame = inner.starts_with("File \"") || (follows_frame && is_indented);
        if inner.starts_with("During handling of") {
            return Kind::RaisedDuring;
        } else if inner.starts_with("The above exception") {
            return Kind::RaisedFrom;
        } else if text.contains("Traceback (most recent call last)") {
            self.open += 1;
            let is_chained = matches!(previous, Some(Kind::RaisedDuring | Kind::RaisedFrom));
            self.is_harmless =
                std::mem::take(&mut self.is_announced) || (is_chained && self.is_harmless);
            return Kind::Noise;
        } else if inner.starts_with("Exception ignored") || inner == "--- Logging error ---" {
            // Python prints these for an exception in a destructor or a logger, and goes on.
            self.is_announced = true;
            return Kind::Warning;
        } else if inner.starts_with("File \"") {
            self.open = self.open.max(1);
            return Kind::Noise;
        }

        let listed = PATTERNS.set.matches(inner.as_bytes()).into_iter().next();
        let listed = listed.and_then(|at| PATTERNS.kinds.get(at)).copied();
        if self.open > 0 && is_exception(text, follows_frame) {
            self.open -= 1;
            return match listed {
                _ if self.is_harmless => Kind::Warning,
                Some(kind @ (Kind::FollowOn | Kind::Noise)) => kind,
                _ => Kind::Fatal,
            };
        }
        let is_message = ["Error", "ERROR", "Fatal"].iter().any(|word| inner.starts_with(word));
        match listed {
            _ if is_indented && !is_message => Kind::Noise,
            None | Some(Kind::Progress) if rules::is_known(inner) => Kind::Error,
            listed => listed.unwrap_or(Kind::Output),
        }
    }
}

/// Whether a line starts with the name of an exception, as `KeyError: 1` and `queue.Empty` do. Right
/// after a frame, any name in camel case is one.
fn is_exception(line: &str, follows_frame: bool) -> bool {
    let name = line.split([':', '(']).next().unwrap_or(line);
    let endings = ["Error", "Exception", "Interrupt", "Exit", "Iteration", "Warning"];
    let is_class = name.starts_with(char::is_uppercase) && name.contains(char::is_lowercase);
    name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._<>".contains(c))
        && (endings.iter().any(|ending| name.ends_with(ending))
            || is_class_in_module(name)
            || (follows_frame && is_class))
}

/// Whether a name is like `socket.timeout` or `pkg.NotFound`, and unlike `train.py` or `WARNING`.
fn is_class_in_module(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, class)| class.len() > 4)
}

#[test]
fn every_pattern_compiles() {
    toml::from_str::<LineFile>(include_str!("lines.toml")).unwrap();
    assert!(
        [&PATTERNS.label, &PATTERNS.margin, &PATTERNS.result, &PATTERNS.aftermath]
            .iter()
            .all(|it| it.is_some())
            && PATTERNS.set.len() == PATTERNS.kinds.len()
    );
}
