//! Finds the first real error in the log of a program that has failed.
//!
//! The search goes backwards. It passes over launchers, footers and follow-on errors to the last
//! real error, and from there to an earlier one that brought it about. It stops where the program
//! was still at work, since it has got over whatever came before that.

use labq_core::text::printable;

use super::lines::{self, Kind, Line};
use super::rules::{self, RULES, Rule};

/// How much of a log's start and of its end is searched.
pub const SEARCHED_START: u64 = 64 << 10;
pub const SEARCHED_END: u64 = 4 << 20;
/// Most errors are found in this much of the end.
const NEAR_END: usize = 64 << 10;

const QUOTED_CHARS: usize = 300;
/// How many lines may continue an error's message, and how many of its traceback are looked at.
const CONTINUING_LINES: usize = 4;
const TRACEBACK_LINES: usize = 24;
/// A progress bar may be drawn a few more times as a program ends.
const LAST_PROGRESS_LINES: usize = 3;
/// An error of no known kind counts only with this few lines of output after it.
const LAST_MESSAGES: usize = 5;

/// The codes of messages that many programs print, and then do without what they miss.
const OFTEN_HARMLESS: [&str; 4] = ["missing-program", "missing-file", "no-gpu", "bad-arguments"];

/// Exceptions that programs provoke to test for something, and then handle.
const OFTEN_HANDLED: [&str; 8] = [
    "KeyError",
    "AttributeError",
    "ImportError",
    "ModuleNotFoundError",
    "FileNotFoundError",
    "FileExistsError",
    "StopIteration",
    "cannot open shared object",
];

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
    pub is_fatal: bool,
    /// Whether it only says that another process has failed or has gone.
    pub is_follow_on: bool,
    pub(super) rule: Option<&'static Rule>,
}

impl LogError {
    pub fn code(&self) -> Option<&'static str> {
        self.rule.map(|rule| rule.code.as_str())
    }

    /// Whether it only says that another process of the run has gone.
    pub fn has_lost_peer(&self) -> bool {
        (self.rule.is_none() && LOST_PEER.iter().any(|words| self.quote.contains(words)))
            || self.code() == Some("collective-timeout")
    }
}

/// Returns the error that ended a program, if its log shows one.
pub fn first_error(log: &str) -> Option<LogError> {
    let near_end = Log::read(end_of(log, NEAR_END));
    let error = match near_end.search() {
        Some(error) if !error.is_follow_on && !near_end.is_parallel => Some(error),
        _ if log.len() > NEAR_END => Log::read(log).search(),
        error => error,
    };
    let code = error.as_ref().and_then(LogError::code).unwrap_or("failed");
    explanation_of(code, log).or(error)
}

/// Returns the last line that a program printed, apart from footers and stack frames.
pub fn last_message(log: &str) -> Option<String> {
    let lines = lines::read(end_of(log, NEAR_END));
    let last = lines.iter().rfind(|line| line.kind != Kind::Noise).or(lines.last())?;
    Some(shortened(last.text.trim(), 0))
}

/// Returns the log up to the end of the line with an error's quote, for a short excerpt.
pub fn up_to_error(log: &str) -> &str {
    let start = |error: LogError| log.rfind(&error.quote.chars().take(40).collect::<String>());
    let Some(start) = first_error(log).and_then(start) else { return log };
    let lines = log[start..].split_inclusive('\n').take(1 + CONTINUING_LINES / 2);
    &log[..start + lines.map(str::len).sum::<usize>()]
}

fn end_of(log: &str, bytes: usize) -> &str {
    let start = log.len().saturating_sub(bytes);
    (start..log.len()).find_map(|start| log.get(start..)).unwrap_or_default()
}

/// Returns a line anywhere in the log that is known to bring about errors with this code.
fn explanation_of(code: &str, log: &str) -> Option<LogError> {
    let mut explaining = RULES.iter().filter(|rule| rule.explains.iter().any(|it| it == code));
    explaining.find_map(|rule| {
        let found = rule.find(log)?;
        let start = log.get(..found.start)?.rfind(['\n', '\r']).map_or(0, |at| at + 1);
        let length: usize =
            log[start..].split_inclusive('\n').take(1 + CONTINUING_LINES).map(str::len).sum();
        let lines = Log::read(&log[start..start + length]);
        let is_recovered = lines.is_recovered(0);
        if is_recovered { None } else { lines.error_at(0, Some(rule)) }
    })
}

/// The lines of a log, as they are searched.
struct Log {
    lines: Vec<Line>,
    /// Whether several processes wrote it. One may then go on after another has failed.
    is_parallel: bool,
}

/// What lies between a line and the error or the end that follows it.
#[derive(Default)]
struct Gap {
    output: usize,
    progress: usize,
    /// What `output` was at the nearest report of a launcher.
    output_at_report: Option<usize>,
    /// How the next exception is chained to this one.
    chain: Option<Kind>,
}

impl Log {
    fn read(text: &str) -> Self {
        let lines = lines::read(text);
        let is_parallel = lines.iter().any(|line| line.has_rank || line.kind == Kind::FollowOn);
        Self { lines, is_parallel }
    }

    fn search(&self) -> Option<LogError> {
        let (mut found, mut follow_on): (Option<LogError>, Option<LogError>) = (None, None);
        let mut gap = Gap::default();
        for (at, line) in self.lines.iter().enumerate().rev() {
            match line.kind {
                Kind::Progress => gap.progress += 1,
                Kind::Output | Kind::Recovery => gap.output += 1,
                Kind::RaisedFrom | Kind::RaisedDuring => gap.chain = Some(line.kind),
                Kind::Warning | Kind::Noise => {}
                Kind::FollowOn | Kind::Fatal | Kind::Error => {
                    let Some(error) = self.error_at(at, None) else { continue };
                    let is_near = gap.progress <= LAST_PROGRESS_LINES;
                    if error.is_follow_on {
                        gap.output_at_report = Some(gap.output);
                        if is_near && found.is_none() {
                            follow_on = Some(self.last_words_before(at, error));
                        }
                    } else if self.is_recovered(at) {
                        gap.output += 1;
                    } else if match &found {
                        Some(later) => self.has_caused(line, &error, later, &gap),
                        None => self.has_ended(line, &error, &gap),
                    } {
                        (found, gap) = (Some(error), Gap::default());
                    } else if line.kind == Kind::Fatal && gap.chain.is_none() && found.is_some() {
                        break;
                    }
                }
            }
            if gap.progress > LAST_PROGRESS_LINES && (found.is_some() || !self.is_parallel) {
                break;
            }
        }
        found.or(follow_on)
    }

    /// Lets a launcher's report of an exit quote what the process said last, if that is plain output.
    fn last_words_before(&self, at: usize, report: LogError) -> LogError {
        let is_said =
            |line: &&Line| !matches!(line.kind, Kind::Noise | Kind::Warning | Kind::FollowOn);
        match self.lines[..at].iter().rfind(is_said) {
            Some(last) if last.kind == Kind::Output && !report.has_lost_peer() => {
                LogError { quote: shortened(last.text.trim(), 0), ..report }
            }
            _ => report,
        }
    }

    /// Whether the last real error in the log is why the program failed.
    fn has_ended(&self, line: &Line, error: &LogError, gap: &Gap) -> bool {
        if gap.progress > LAST_PROGRESS_LINES {
            return error.is_fatal && (line.has_rank || self.is_parallel);
        }
        let distance = gap.output + gap.progress;
        match error.code() {
            _ if error.is_fatal => true,
            Some(code) if OFTEN_HARMLESS.contains(&code) && !error.message.contains("Error") => {
                distance <= LAST_MESSAGES / 2
            }
            Some(_) if gap.progress == 0 => true,
            _ => distance <= LAST_MESSAGES,
        }
    }

    /// Whether the error on a line has brought about a later one.
    fn has_caused(&self, line: &Line, error: &LogError, later: &LogError, gap: &Gap) -> bool {
        let distance = gap.output + gap.progress;
        if gap.chain == Some(Kind::RaisedDuring)
            && OFTEN_HANDLED.iter().any(|it| error.message.contains(it))
        {
            return error.rule.is_some()
                && later.rule.is_none()
                && later.message.contains("install");
        } else if gap.chain.is_some() {
            return error.rule.is_some() || later.rule.is_none();
        } else if line.text.ends_with(':') && later.rule.is_some() && !later.is_fatal {
            // It is only the heading of the later one.
            return false;
        }
        // A fault is often reported several times, but programs look for many files in vain.
        let is_repeated = error.code().is_some_and(|code| {
            Some(code) == later.code()
                && (distance == 0 || !code.starts_with("missing-") || code == "missing-login")
        });
        // A launcher may meet trouble of its own while it cleans up.
        let is_reported = gap.output_at_report == Some(gap.output)
            && error.rule.is_some()
            && later.rule.is_none();
        // Waiting in vain is what the other ranks do after one has failed.
        let is_awaited = later.code() == Some("collective-timeout")
            && error.code().is_some_and(|code| !OFTEN_HARMLESS.contains(&code) && distance == 0);
        // A script goes on after a step has failed, and misses that step's files.
        let is_missed = later.code() == Some("missing-file")
            && is_of_a_command(&later.message)
            && error.code().is_some_and(|code| code != "missing-file")
            && distance <= LAST_MESSAGES / 2;
        is_repeated
            || is_missed
            || is_awaited
            || is_reported
            || match (error.is_fatal, later.is_fatal) {
                (true, true) => {
                    self.is_parallel || (distance == 0 && later.code() == Some("segfault"))
                }
                (true, false) => self.is_parallel || distance <= LAST_MESSAGES,
                (false, true) => false,
                (false, false) => distance == 0 && later.rule.is_none(),
            }
    }

    /// Whether the program says, right after an error, that it goes on.
    fn is_recovered(&self, at: usize) -> bool {
        let mut later = self.lines.iter().skip(at + 1).filter(|line| line.kind != Kind::Noise);
        later.next().is_some_and(|next| next.kind == Kind::Recovery)
    }

    /// Returns the error on a line, with the given rule or else its own.
    fn error_at(&self, at: usize, rule: Option<&'static Rule>) -> Option<LogError> {
        let line = self.lines.get(at)?;
        let first = line.text.trim();
        let continues = |next: &&Line| match next.kind {
            Kind::Output => true,
            Kind::Error => first.ends_with(':') || !is_of_a_command(&next.text),
            // R gives the reason for an error in a warning after it.
            Kind::Warning => next.text.starts_with("In addition"),
            Kind::Noise => next.text.starts_with([' ', '\t']) && !next.text.contains("File \""),
            Kind::Progress => first.ends_with(':'),
            _ => false,
        };
        let is_footer = |next: &Line| {
            next.kind == Kind::Noise
                && !next.text.starts_with([' ', '\t'])
                && !next.text.contains("Traceback")
        };
        let rest =
            self.lines[at + 1..].iter().take(2 * CONTINUING_LINES).filter(|next| !is_footer(next));
        let rest = rest.take(CONTINUING_LINES).take_while(continues);
        let parts: Vec<&str> =
            [first].into_iter().chain(rest.map(|next| next.text.trim())).collect();
        let message = parts.join(" ");

        let before = &self.lines[at.saturating_sub(TRACEBACK_LINES)..at];
        let before: Vec<&str> = before.iter().map(|line| line.text.as_str()).collect();
        let before = before.join("\n");
        let rule = rule
            .or_else(|| rules::rule_for(first, &before))
            .or_else(|| rules::rule_for(&message, &before));
        let needed = rule.and_then(|rule| rule.find(first).or_else(|| rule.find(&message)));
        let is_heading = first.ends_with(':') || first.starts_with("terminate called");
        let needed =
            needed.map_or(0, |range| range.end).max(first.len() + 2 * usize::from(is_heading));
        let ends = parts.iter().scan(0, |start, part| {
            *start += part.len() + 1;
            Some(*start - 1)
        });
        let end = ends.into_iter().find(|end| *end >= needed).unwrap_or(message.len());
        let evidence = rule.and_then(|rule| rule.find(&message[..end])).map_or(0, |it| it.start);
        Some(LogError {
            quote: shortened(&message[..end], evidence),
            is_fatal: line.kind == Kind::Fatal,
            is_follow_on: line.kind == Kind::FollowOn && rule.is_none(),
            message,
            rule,
        })
    }
}

/// Whether a line starts with the name of a command, as `rm: cannot remove` does.
fn is_of_a_command(line: &str) -> bool {
    let is_name =
        |name: &str| name.chars().all(|c| c.is_ascii_lowercase() || "0123456789./_-".contains(c));
    line.split_once(": ").is_some_and(|(name, _)| is_name(name))
}

/// Cuts a long text down to its start and to what follows the byte at `kept`.
fn shortened(text: &str, kept: usize) -> String {
    let start = |text: &str, length: usize| text.chars().take(length).collect::<String>();
    printable(&match text.get(kept..) {
        Some(rest) if kept > QUOTED_CHARS * 2 / 3 && text.len() > QUOTED_CHARS => {
            format!("{}…{}", start(text, QUOTED_CHARS / 2), start(rest, QUOTED_CHARS / 2))
        }
        _ => start(text, QUOTED_CHARS),
    })
}
