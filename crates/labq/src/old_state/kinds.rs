//! Tells from a file's name and time what kind of file a run has left.
//!
//! A library chooses the paths of its caches by itself, so the job's text need not name them. Any
//! file may therefore be a cache, unless it is of a kind that is listed here as harmless.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use jiff::SignedDuration;
use labq_core::authorship::words;
use labq_core::provenance::{has_extension, is_archive, is_cache, is_document, is_log};
use labq_store::files;
use labq_store::old_state::Found;

use super::history::PastRun;

/// The extensions of code, settings, locks and logs.
const UNCOMPUTED_EXTENSIONS: [&str; 7] = ["lock", "py", "pyc", "sh", "toml", "yaml", "yml"];

/// The extensions of text in which programs keep both their reports and what they have worked out.
const TEXT_EXTENSIONS: [&str; 5] = ["csv", "json", "jsonl", "tsv", "txt"];

/// The words in the names of logs and of their folders. Results are not among them, since many
/// programs skip the work for which they find one.
const LOG_WORDS: [&str; 7] = ["log", "logs", "notes", "progress", "readme", "stdout", "trainer"];

/// The words in the names of the settings that libraries save beside their models.
const SETTINGS_WORDS: [&str; 10] = [
    "args",
    "debug",
    "fingerprint",
    "hparams",
    "info",
    "metadata",
    "options",
    "params",
    "plans",
    "settings",
];

/// The folders in which libraries keep what they have downloaded.
const DOWNLOAD_FOLDERS: [&str; 4] = ["download", "downloads", "hub", "raw"];

/// The names of the records that tools keep, and from which no run goes on.
const RECORDS: [&str; 4] = [".git", ".gitignore", "mlruns", "wandb"];

/// The starts of such folders' names, as Hugging Face spells them.
const DOWNLOAD_PREFIXES: [&str; 2] = ["datasets--", "models--"];

/// How far the clocks of a file server and of a run's machine may differ.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(10);

/// Knows the files that cannot carry the work of one run over to the next.
pub struct Harmless {
    /// The folder of each archive that has appeared, with the first word of its name.
    archives: HashSet<(PathBuf, String)>,
}

impl Harmless {
    pub fn among(found: &[Found]) -> Self {
        let paths = found.iter().map(Found::path).filter(|path| is_archive(path));
        Self { archives: paths.filter_map(|path| folder_and_first_word(&path)).collect() }
    }

    /// Whether a file is a document, code, a log or a download. It appeared under these `authors`.
    pub fn includes(&self, file: &Found, authors: &[&PastRun<'_>]) -> bool {
        let path = file.path();
        let began = authors.iter().flat_map(|it| &it.periods).map(|period| *period.start()).min();
        // Unpacking and copying keep a file's old time, and no run has computed such a file.
        let is_older = began.is_some_and(|it| it.duration_since(file.modified) > CLOCK_SKEW);
        is_older || has_harmless_name(&file.relative.0, &path) || self.is_unpacked(&path)
    }

    fn is_unpacked(&self, path: &Path) -> bool {
        let is_like_archive = |above: &Path| {
            folder_and_first_word(above).is_some_and(|place| self.archives.contains(&place))
        };
        let is_processed = path.iter().any(|part| part.to_string_lossy().contains("processed"));
        !is_processed && path.ancestors().any(is_like_archive)
    }
}

/// Whether its name shows a file to be a document, code, a log or a download. `inside` is its path
/// from the folder that was searched.
pub fn has_harmless_name(inside: &Path, path: &Path) -> bool {
    (is_document(path) && !may_hold_data(inside, path))
        || has_extension(path, &UNCOMPUTED_EXTENSIONS)
        || is_log(path)
        || path.iter().any(|part| RECORDS.iter().any(|name| part == *name))
        || is_archive(path)
        || is_among_downloads(inside)
}

/// Whether a file is text that a program may load again, as it does a `vocab.json`. `inside` is its
/// path from the folder that was searched.
fn may_hold_data(inside: &Path, path: &Path) -> bool {
    let named = inside.join(path.file_name().unwrap_or_default()).to_string_lossy().to_lowercase();
    let is_harmless = |word: &String| LOG_WORDS.iter().chain(&SETTINGS_WORDS).any(|it| it == word);
    has_extension(path, &TEXT_EXTENSIONS) && !words(&named).iter().any(is_harmless)
}

/// Whether a file or a folder above it is called a cache. The path starts at the folder that was
/// searched.
pub fn is_named_cache(path: &Path) -> bool {
    is_cache(path) && !is_among_downloads(path)
}

fn is_among_downloads(path: &Path) -> bool {
    let is_for_downloads = |name: &str| {
        DOWNLOAD_FOLDERS.contains(&name) || DOWNLOAD_PREFIXES.iter().any(|it| name.starts_with(it))
    };
    let is_called_cache = path.file_name().is_some_and(|name| is_cache(name.as_ref()));
    !is_called_cache && files::parent(path).iter().filter_map(OsStr::to_str).any(is_for_downloads)
}

fn folder_and_first_word(path: &Path) -> Option<(PathBuf, String)> {
    let word = words(&path.file_name()?.to_string_lossy()).into_iter().next()?;
    Some((path.parent()?.to_owned(), word))
}
