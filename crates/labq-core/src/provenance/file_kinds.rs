//! Tells from its name what kind of file a path is.

use std::ffi::OsStr;
use std::path::Path;

/// The extensions of saved models, from which libraries go on by themselves.
const MODEL_EXTENSIONS: [&str; 12] = [
    "bin",
    "ckpt",
    "h5",
    "hdf5",
    "joblib",
    "keras",
    "msgpack",
    "pkl",
    "pt",
    "pth",
    "rds",
    "safetensors",
];

/// The extensions under which data sets are downloaded.
const ARCHIVE_EXTENSIONS: [&str; 7] = ["bz2", "gz", "tar", "tgz", "xz", "zip", "zst"];

/// Whether a path has a word with which programs name what they can work out again, as in
/// `labels.cache` or `cache-3f1a.arrow`.
pub fn is_cache(path: &Path) -> bool {
    let text = path.to_string_lossy().to_lowercase();
    text.split(|c: char| !c.is_alphabetic()).any(|word| ["cache", "cached"].contains(&word))
}

/// Whether a file is a log, in text or as TensorBoard's events.
pub fn is_log(path: &Path) -> bool {
    has_extension(path, &["err", "log", "out"]) || path.to_string_lossy().contains(".tfevents.")
}

pub fn is_model(path: &Path) -> bool {
    has_extension(path, &MODEL_EXTENSIONS) || path.to_string_lossy().ends_with(".pth.tar")
}

pub fn is_archive(path: &Path) -> bool {
    has_extension(path, &ARCHIVE_EXTENSIONS) && !is_model(&path.with_extension(""))
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().and_then(OsStr::to_str).is_some_and(|it| extensions.contains(&it))
}
