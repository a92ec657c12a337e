//! Writes to the user. Results go to standard output, and all else to standard error.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use anstyle::{AnsiColor, Style};
use jiff::Timestamp;
use labq_advice::why::Cause;
use labq_core::run::{RunId, State};
use labq_core::text::{printable, thousands};
use labq_core::units::Seconds;
use labq_engine::client::{SubmissionOnHost, Unreachable};

const LINE_CHARS: usize = 500;

pub const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const RED: Style = AnsiColor::Red.on_default().bold();
pub const YELLOW: Style = AnsiColor::Yellow.on_default().bold();
const GREEN: Style = AnsiColor::Green.on_default();
const CYAN: Style = AnsiColor::Cyan.on_default();

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

pub fn dim(text: impl Display) -> String {
    paint(DIM, text)
}

pub fn state_style(state: State) -> Style {
    match state {
        State::Done => GREEN,
        State::Running => CYAN,
        State::Queued => Style::new(),
        State::Stopped => DIM,
        State::Failed | State::Lost => RED,
        State::Cancelled | State::Blocked | State::Unknown => YELLOW,
    }
}

/// Prints a line to standard output.
pub fn result(text: impl Display) -> io::Result<()> {
    anstream::stdout().write_all(format!("{text}\n").as_bytes())
}

/// Prints a value to standard output as JSON.
pub fn json(value: &impl serde::Serialize) -> io::Result<()> {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut stdout, value)?;
    stdout.write_all(b"\n")?;
    stdout.flush()
}

/// Prints a line to standard error.
pub fn say(text: impl Display) {
    // A closed standard error is no reason to stop working.
    let _ = anstream::stderr().write_all(format!("{text}\n").as_bytes());
}

pub fn warn(text: impl Display) {
    say(format_args!("{}: {text}", paint(YELLOW, "warning")));
}

pub fn error(message: impl Display, help: impl Display) {
    say(format_args!("{}: {message}\n{}: {help}", paint(RED, "error"), paint(BOLD, "help")));
}

/// Prints the first of a run's causes, and where to read more.
pub fn hint(id: &RunId, causes: &[Cause]) {
    if let Some(Cause { evidence, .. }) = causes.first() {
        let label = paint(CYAN, "hint");
        say(format_args!("{label}: in {id}, {evidence}. `labq why {id}` says what to change."));
    }
}

/// Returns the lines of a program's output without escape sequences. Of a progress bar, only the
/// last state is kept.
pub fn plain_lines(output: &[u8]) -> Vec<String> {
    let text = anstream::adapter::strip_bytes(output).into_vec();
    let plain = |line: &str| {
        let line = line.rsplit('\r').find(|state| !state.is_empty()).unwrap_or_default();
        printable(&line.replace('\t', "    ").chars().take(LINE_CHARS).collect::<String>())
    };
    String::from_utf8_lossy(&text).lines().map(plain).collect()
}

/// Formats columns without borders. Cells may be painted.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.set_header(header.iter().map(|title| paint(BOLD, title))).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Counts the states, and formats them as in `10 done, 2 failed`.
pub fn tally(states: impl IntoIterator<Item = State>) -> String {
    let mut counts = BTreeMap::new();
    for state in states {
        *counts.entry(state).or_default() += 1;
    }
    format_counts(&counts)
}

/// Formats counts of states as in `10 done, 2 failed`.
pub fn format_counts(counts: &BTreeMap<State, u32>) -> String {
    let part = |(&state, &number): (&State, &u32)| {
        paint(state_style(state), format_args!("{} {state}", thousands(number.into())))
    };
    counts.iter().filter(|&(_, &number)| number > 0).map(part).collect::<Vec<_>>().join(", ")
}

/// Returns how long ago `then` was.
pub fn age(then: Timestamp) -> Seconds {
    Seconds(then.duration_until(Timestamp::now()).as_secs().max(0) as f64)
}

/// Returns the warning for a host that cannot be reached.
pub fn unreachable_warning(host: &str, Unreachable { cause, .. }: &Unreachable) -> String {
    format!("cannot reach {host}: {cause}; {}", cause.help)
}

/// Formats the reason for a halt or a wait, with its host if it has one.
pub fn at_place(((_, host), text): (&SubmissionOnHost, &String)) -> String {
    host.as_ref().map_or_else(|| text.clone(), |host| format!("on {host}, {text}"))
}

/// Starts a spinner, which is drawn only on a terminal.
pub fn spinner(message: &'static str) -> indicatif::ProgressBar {
    let spinner = indicatif::ProgressBar::new_spinner().with_message(message);
    spinner.enable_steady_tick(std::time::Duration::from_millis(120));
    spinner
}

/// Formats a path, relative to the working folder if it lies in there.
pub fn path(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let inside = path.strip_prefix(here).ok().filter(|rest| !rest.as_os_str().is_empty());
    inside.unwrap_or(path).display().to_string()
}
