//! Tells from its calls what one statement of a program does.

use super::scripts::is_among;
use crate::authorship;
use crate::provenance::file_uses::{WRITE_MARKERS, calls_reader};
use crate::provenance::outline::Statement;

/// The calls that only report or note something.
const IDLE_CALLS: &str = "
    add append cat critical debug disp echo eprint exception fprintf info log message print print_help
    printf println sleep touch warn warning";
/// The signs of a statement that only reports something, or makes an empty folder.
const IDLE_MARKERS: [&str; 10] = [
    "stdout.",
    "stderr.",
    "tqdm.write",
    "logger.",
    "logging.",
    "mkdir",
    "makedirs",
    "mkpath",
    "ensure_dir",
    "dir.create",
];
/// The statements that leave a round of a loop or a function, with nothing in hand.
const SKIPPING_STATEMENTS: [&str; 6] =
    ["continue", "next", "return", "return 0", "return None", "return True"];
const DELETING_MARKERS: [&str; 4] = ["os.remove(", "file.remove(", "unlink(", "rmtree("];
/// The words of a statement that fetches, unpacks or copies what exists elsewhere.
const FETCHING_WORDS: &str = "
    clone copyfile copytree curl download downloader extractall fetch gdown http https requests retrieve
    symlink tarfile untar unzip url urllib urlopen urlretrieve urls wget zipfile";
const FETCHING_MARKERS: [&str; 5] =
    [".extract(", "unpack_archive", "shutil.copy", "Download", "'mv "];
const STARTING_MARKERS: [&str; 7] =
    ["subprocess.", "system(", "system2(", "runpy.", "check_call(", "include(", "source("];
/// The calls that put a file in its place.
const MOVING_MARKERS: [&str; 3] = ["os.replace(", ".rename(", "shutil.move("];

/// What a statement mainly does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Act {
    Idles,
    /// It leaves a round of a loop or a function, with nothing in hand.
    Skips,
    /// It ends the program, and says nothing of a failure.
    Exits,
    Fails,
    Deletes,
    Fetches,
    /// It saves what the program has worked out, or starts another program.
    Builds,
    /// It calls something else.
    Works,
    /// It is a condition, returns a value, or only gives a name to something.
    Other,
}

impl Act {
    pub fn of(statement: &Statement) -> Self {
        let (text, first_call) = (statement.text.as_str(), statement.called_names().next());
        let is_report = statement.has_any(&IDLE_MARKERS) && !statement.has_any(&["&&"]);
        let fetches = || {
            let text = text.replace("clone()", "");
            authorship::words(&text).iter().any(|it| is_among(FETCHING_WORDS, it))
                || statement.has_any(&FETCHING_MARKERS)
        };
        let saves = |call: &str| WRITE_MARKERS.iter().any(|it| *it != "write" && call.contains(it));
        match (statement.first_word(), first_call) {
            _ if SKIPPING_STATEMENTS.contains(&text) => Self::Skips,
            _ if matches!(text, "pass" | "}" | "end") => Self::Idles,
            ("raise", _) => Self::Fails,
            ("assert", _) if text.starts_with("assert False") => Self::Fails,
            ("def" | "if" | "elif", _) => Self::Other,
            (_, Some("exit" | "quit")) if text.ends_with("()") || text.ends_with("(0)") => {
                Self::Exits
            }
            (_, Some(call)) if is_report || is_among(IDLE_CALLS, call) => Self::Idles,
            (_, Some("exit" | "quit" | "stop" | "error" | "throw")) => Self::Fails,
            _ if statement.has_any(&DELETING_MARKERS) => Self::Deletes,
            _ if fetches() => Self::Fetches,
            _ if statement.called_names().any(saves) || statement.has_any(&STARTING_MARKERS) => {
                Self::Builds
            }
            ("return", _) => Self::Other,
            ("import", _) | (_, Some(_)) => Self::Works,
            _ => Self::Other,
        }
    }

    pub fn leaves(self) -> bool {
        matches!(self, Self::Skips | Self::Exits)
    }
}

pub(super) fn writes(statement: &Statement) -> bool {
    let is_mode = |marker: &str| marker.starts_with(['"', '\'']) && statement.text.contains(marker);
    let calls = Vec::from_iter(statement.called_names());
    let is_called = |marker: &str| calls.iter().any(|call| call.contains(marker));
    let has_marker = WRITE_MARKERS.iter().any(|marker| is_mode(marker) || is_called(marker));
    (has_marker || statement.has_any(&MOVING_MARKERS) || statement.text.starts_with("write."))
        && !is_called("load")
        && Act::of(statement) != Act::Idles
        && !matches!(statement.first_word(), "def" | "if" | "elif")
}

/// Whether a statement chooses to append to a file if it is there, as in `"a" if exists(path) else "w"`.
pub(super) fn chooses_mode(statement: &Statement) -> bool {
    statement.has_any(&["'a' if ", "\"a\" if ", "else 'a'", "else \"a\""])
}

/// Whether a statement adds rows to a table.
pub(super) fn appends(statement: &Statement) -> bool {
    statement.has_any(&[", 'a'", ", \"a\"", ",'a'", ",\"a\"", "='a'", "=\"a\""])
        || (statement.has_any(&["concat("]) && calls_reader(&statement.text))
}
