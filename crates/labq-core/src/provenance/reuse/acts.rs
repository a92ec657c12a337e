//! Tells from its calls what one statement of a program does with files.

use crate::provenance::file_uses::{WRITE_MARKERS, calls_reader};
use crate::provenance::outline::Statement;

/// The calls that put a file in its place.
const MOVING_CALLS: [&str; 3] = ["os.replace(", ".rename(", "shutil.move("];
/// The calls that delete a path.
const DELETING_CALLS: [&str; 4] = ["os.remove(", "file.remove(", "unlink(", "rmtree("];
/// The calls that only report or note something, or make an empty folder.
const NO_WORK_CALLS: &str = "
    add append cat create debug disp echo eprint fprintf info log makedirs message mkdir mkpath print
    printf println sleep touch warn warning";
/// The signs that a statement fetches, unpacks or copies what exists elsewhere.
const FETCHING_MARKERS: &str = "
    download Download url URL requests.get wget curl http fetch .retrieve( git+clone extractall .extract( unzip
    untar ZipFile tarfile unpack_archive shutil.copy symlink";
/// The parts of the names of calls that save what the program has worked out.
const SAVING_CALLS: [&str; 3] = ["dump", "save", "to_"];
/// The signs that a statement starts another program.
const STARTING_MARKERS: [&str; 7] =
    ["subprocess.", "system(", "system2(", "runpy.", "check_call(", "include(", "source("];

pub(super) fn does_no_work(statement: &Statement) -> bool {
    let is_idle = |call: &str| NO_WORK_CALLS.split_whitespace().any(|it| it == call);
    statement.calls().next().is_some_and(is_idle)
        || statement.has_any(&["stdout.", "stderr.", "tqdm.write"])
        || matches!(statement.text.as_str(), "pass" | "}" | "end")
}

pub(super) fn writes(statement: &Statement) -> bool {
    let is_mode = |marker: &str| marker.starts_with(['"', '\'']) && statement.text.contains(marker);
    let is_called = |marker: &str| statement.calls().any(|call| call.contains(marker));
    let has_marker = WRITE_MARKERS.iter().any(|marker| is_mode(marker) || is_called(marker));
    (has_marker || statement.has_any(&MOVING_CALLS) || statement.text.starts_with("write."))
        && !is_called("load")
        && !does_no_work(statement)
        && !matches!(statement.first_word(), "def" | "if" | "elif")
}

/// Whether a statement adds rows to a table.
pub(super) fn appends(statement: &Statement) -> bool {
    statement.has_any(&[", 'a'", ", \"a\"", ",'a'", ",\"a\"", "='a'", "=\"a\""])
        || (statement.has_any(&["concat("]) && calls_reader(&statement.text))
}

pub(super) fn fetches(statement: &Statement) -> bool {
    FETCHING_MARKERS.split_whitespace().any(|it| statement.text.contains(&it.replace('+', " ")))
        && !does_no_work(statement)
        && !raises(statement)
}

pub(super) fn saves_work(statement: &Statement) -> bool {
    statement.calls().any(|call| SAVING_CALLS.iter().any(|it| call.contains(it)))
        && !fetches(statement)
}

pub(super) fn starts_program(statement: &Statement) -> bool {
    statement.has_any(&STARTING_MARKERS)
}

/// Whether a statement calls something, and is no condition and no way out.
pub(super) fn works(statement: &Statement) -> bool {
    let is_control = matches!(statement.first_word(), "if" | "elif" | "raise" | "return");
    let calls = statement.calls().next().is_some() || statement.first_word() == "import";
    calls && !is_control && !exits(statement) && !does_no_work(statement)
}

/// Whether a statement leaves a loop's round, a function or the program, with nothing in hand.
pub(super) fn skips(statement: &Statement) -> bool {
    let bare = ["continue", "next", "return", "return 0", "return None", "return True"];
    bare.contains(&statement.text.as_str()) || exits(statement)
}

pub(super) fn raises(statement: &Statement) -> bool {
    statement.first_word() == "raise" || statement.text.starts_with("assert False")
}

pub(super) fn exits(statement: &Statement) -> bool {
    statement.calls().any(|call| matches!(call, "exit" | "quit" | "stop" | "error"))
}

pub(super) fn deletes(statement: &Statement) -> bool {
    statement.has_any(&DELETING_CALLS)
}
