//! Finds the first real error in the log of a program that has failed.
//!
//! The search goes backwards. It passes over launchers, footers and follow-on errors to the last
//! real error, and from there to an earlier one that brought it about. It stops where the program
//! was still at work, since it has got over whatever came before that.

use super::lines::{self, Kind, Line};
use super::log_error::{CONTINUING_LINES, LogError, is_of_a_command, shortened};
use super::rules::RULES;

/// How much of a log's start and of its end is searched.
pub const SEARCHED_START: u64 = 64 << 10;
pub const SEARCHED_END: u64 = 4 << 20;
/// Most errors are found in this much of the end.
const NEAR_END: usize = 64 << 10;

/// How many errors are weighed. The ranks of a large run print a few each.
const MOST_ERRORS: usize = 5_000;
/// A progress bar may be drawn a few more times as a program ends.
const LAST_PROGRESS_LINES: usize = 3;
/// An error of no known kind counts only with this few lines of output after it.
const LAST_MESSAGES: usize = 5;

/// The codes of messages that many programs print, and then do without what they miss.
const OFTEN_HARMLESS: [&str; 4] = ["missing-program", "missing-file", "no-gpu", "bad-arguments"];

/// Commands that only look at files or tidy up, so that nothing later misses their work.
const IDLE_COMMANDS: [&str; 9] =
    ["ls:", "du:", "df:", "stat:", "which:", "find:", "wc:", "rm:", "rmdir:"];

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
        let excerpt = Log::read(&log[start..start + length]);
        if excerpt.is_recovered(0) { None } else { LogError::at(&excerpt.lines, 0, Some(rule)) }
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
    /// The lines of output that have a number, as those do in which a program counts its work.
    counted: usize,
    /// The lines that report a result, which only a program that has gone on can do.
    results: usize,
    /// Whether any line is more than an error's aftermath.
    has_gone_on: bool,
    /// What `output` was at the nearest report of a launcher.
    output_at_report: Option<usize>,
    /// How the next exception is chained to this one.
    chain: Option<Kind>,
}

impl Gap {
    fn lines(&self) -> usize {
        self.output + self.progress
    }

    /// Whether the program was at work in between.
    fn has_work(&self) -> bool {
        self.progress > LAST_PROGRESS_LINES
    }

    fn add(&mut self, line: &Line) {
        self.counted +=
            usize::from(line.kind == Kind::Output && line.text.contains(char::is_numeric));
        self.has_gone_on |= line.is_going_on();
        self.results += usize::from(line.is_result());
        match line.kind {
            Kind::Progress => self.progress += 1,
            Kind::Output | Kind::Recovery => self.output += 1,
            Kind::RaisedFrom | Kind::RaisedDuring => self.chain = Some(line.kind),
            _ => {}
        }
    }
}

impl Log {
    fn read(text: &str) -> Self {
        let lines = lines::read(text);
        let is_parallel = lines.iter().any(|line| line.has_rank || line.kind == Kind::FollowOn);
        Self { lines, is_parallel }
    }

    /// Returns the first real error, or else the first follow-on error.
    fn search(&self) -> Option<LogError> {
        let (mut found, mut follow_on): (Option<LogError>, Option<LogError>) = (None, None);
        let mut gap = Gap::default();
        let mut weighed = 0;
        for (at, line) in self.lines.iter().enumerate().rev() {
            if (gap.has_work() && (found.is_some() || !self.is_parallel)) || weighed == MOST_ERRORS
            {
                break;
            }
            if !matches!(line.kind, Kind::FollowOn | Kind::Fatal | Kind::Error) {
                gap.add(line);
                continue;
            }
            weighed += 1;
            let error = LogError::at(&self.lines, at, None)?;
            if error.is_follow_on {
                gap.output_at_report = Some(gap.output);
                if !gap.has_work() && found.is_none() {
                    follow_on = Some(self.with_last_words(at, error));
                }
                continue;
            }
            let counts = match &found {
                Some(later) => self.has_caused(line, &error, later, &gap),
                None => has_ended(&error, &gap, self.is_parallel),
            };
            if self.is_recovered(at) {
                gap.output += 1;
            } else if counts {
                (found, gap) = (Some(error), Gap::default());
            } else if gap.chain.is_some() {
                // The note on the chain was about this exception, and not about one before it.
                gap = Gap::default();
            } else if error.is_fatal && found.is_some() {
                break;
            }
        }
        found.or(follow_on)
    }

    /// Lets a launcher's report of an exit quote what the process said last, if that is plain output.
    /// `srun` hears of output and of exits on different connections, so its report may come first.
    fn with_last_words(&self, at: usize, report: LogError) -> LogError {
        let is_said =
            |line: &&Line| !matches!(line.kind, Kind::Noise | Kind::Warning | Kind::FollowOn);
        let (before, after) = self.lines.split_at(at);
        let late = if after[0].text.starts_with("srun:") { after } else { &[] };
        match before.iter().rfind(is_said).or_else(|| late.iter().find(is_said)) {
            Some(last) if last.kind == Kind::Output && !report.has_lost_peer() => {
                LogError { quote: shortened(last.text.trim(), 0), ..report }
            }
            _ => report,
        }
    }

    /// Whether the error on a line has brought about a later one.
    fn has_caused(&self, line: &Line, error: &LogError, later: &LogError, gap: &Gap) -> bool {
        if let Some(chain) = gap.chain {
            return is_root_of_chain(error, later, chain);
        }
        let is_heading = line.text.ends_with(':') && later.rule.is_some() && !later.is_fatal;
        if is_heading {
            return false;
        }
        is_known_consequence(error, later, gap)
            || match (error.is_fatal, later.is_fatal) {
                (true, true) => {
                    self.is_parallel || (gap.lines() == 0 && later.code() == Some("segfault"))
                }
                (true, false) => self.is_parallel || gap.lines() <= LAST_MESSAGES,
                (false, true) => false,
                (false, false) => gap.lines() == 0 && later.rule.is_none(),
            }
    }

    /// Whether the program says, right after an error, that it goes on.
    fn is_recovered(&self, at: usize) -> bool {
        let mut later = self.lines.iter().skip(at + 1).filter(|line| line.kind != Kind::Noise);
        later.next().is_some_and(|next| next.kind == Kind::Recovery)
    }
}

/// Whether the last real error in a log is why the program failed.
fn has_ended(error: &LogError, gap: &Gap, is_parallel: bool) -> bool {
    let is_provoked = OFTEN_HANDLED.iter().any(|name| error.message.starts_with(name));
    match error.code() {
        // Programs print such a traceback, and go on without what they miss.
        _ if is_provoked && !is_parallel && gap.counted > LAST_MESSAGES => false,
        _ if error.is_fatal => true,
        _ if gap.has_work() || (gap.results > 0 && !is_parallel) => false,
        _ if IDLE_COMMANDS.iter().any(|name| error.message.starts_with(name))
            && gap.has_gone_on =>
        {
            false
        }
        Some(code) if OFTEN_HARMLESS.contains(&code) && !error.message.contains("Error") => {
            gap.lines() <= LAST_MESSAGES / 2
        }
        Some(_) if gap.progress == 0 => true,
        _ => gap.lines() <= LAST_MESSAGES,
    }
}

/// Whether an exception says more than the one that Python has chained to it.
fn is_root_of_chain(error: &LogError, later: &LogError, chain: Kind) -> bool {
    let is_provoked = OFTEN_HANDLED.iter().any(|name| error.message.contains(name));
    if chain == Kind::RaisedDuring && is_provoked {
        error.rule.is_some() && later.rule.is_none() && later.message.contains("install")
    } else {
        // What is raised from a failed look-up explains it.
        error.rule.is_some() || (later.rule.is_none() && !is_provoked)
    }
}

/// Whether the codes of two errors show that the later one follows from the other.
fn is_known_consequence(error: &LogError, later: &LogError, gap: &Gap) -> bool {
    let Some(code) = error.code() else { return false };
    match later.code() {
        // A fault is often reported several times, but programs look for many files in vain.
        Some(same) if same == code => {
            gap.lines() == 0 || !code.starts_with("missing-") || code == "missing-login"
        }
        // Waiting in vain is what the other ranks do after one has failed.
        Some("collective-timeout") => gap.lines() == 0 && !OFTEN_HARMLESS.contains(&code),
        // A script goes on after a step has failed, and misses that step's files.
        Some("missing-file") => is_of_a_command(&later.message) && gap.lines() <= LAST_MESSAGES / 2,
        Some(_) => false,
        // A launcher may meet trouble of its own while it cleans up.
        None => gap.output_at_report == Some(gap.output),
    }
}
