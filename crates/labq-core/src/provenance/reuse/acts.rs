//! Tells from its calls what one statement of a program does with files.

use crate::provenance::file_uses::{WRITE_MARKERS, calls_reader};
use crate::provenance::outline::Statement;

/// The calls that put a file in its place.
const MOVING_CALLS: [&str; 3] = ["os.replace(", ".rename(", "shutil.move("];
/// The calls that delete a path.
const DELETING_CALLS: [&str; 3] = ["os.remove(", ".unlink(", "rmtree("];
/// The calls that only report something, or make an empty folder.
const NO_WORK_CALLS: [&str; 8] =
    ["mkdir", "makedirs", "create", "print", "debug", "info", "warn", "warning"];
/// The signs that a statement fetches something.
const DOWNLOAD_MARKERS: [&str; 6] = ["download", "url", "URL", "requests.get", "wget", "http"];
/// The parts of the names of calls that save what the program has worked out.
const SAVING_CALLS: [&str; 3] = ["dump", "save", "to_"];

pub(super) fn does_no_work(statement: &Statement) -> bool {
    statement.calls().next().is_some_and(|call| NO_WORK_CALLS.contains(&call))
}

pub(super) fn writes(statement: &Statement) -> bool {
    let is_mode = |marker: &str| marker.starts_with(['"', '\'']) && statement.text.contains(marker);
    let is_called = |marker: &str| statement.calls().any(|call| call.contains(marker));
    let has_marker = WRITE_MARKERS.iter().any(|marker| is_mode(marker) || is_called(marker));
    (has_marker || statement.has_any(&MOVING_CALLS))
        && !is_called("load")
        && !does_no_work(statement)
        && !matches!(statement.first_word(), "def" | "if" | "elif")
}

/// Whether a statement adds rows to a table.
pub(super) fn appends(statement: &Statement) -> bool {
    statement.has_any(&[", 'a'", ", \"a\"", "='a'", "=\"a\""])
        || (statement.has_any(&["concat("]) && calls_reader(&statement.text))
}

pub(super) fn downloads(statement: &Statement) -> bool {
    statement.has_any(&DOWNLOAD_MARKERS) && !does_no_work(statement)
}

pub(super) fn saves_work(statement: &Statement) -> bool {
    statement.calls().any(|call| SAVING_CALLS.iter().any(|it| call.contains(it)))
        && !downloads(statement)
}

pub(super) fn raises(statement: &Statement) -> bool {
    statement.first_word() == "raise"
}

pub(super) fn exits(statement: &Statement) -> bool {
    statement.calls().any(|call| matches!(call, "exit" | "quit" | "stop" | "error"))
}

pub(super) fn deletes(statement: &Statement) -> bool {
    statement.has_any(&DELETING_CALLS)
}
