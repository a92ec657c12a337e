//! Tells from its name what kind of file a path is.

use std::path::{Path, PathBuf};

use crate::authorship::words;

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

/// The extensions of those models that are never data.
const WEIGHTS_EXTENSIONS: [&str; 4] = ["ckpt", "keras", "pth", "safetensors"];

/// The words with which people and libraries name what a run puts out. Each may end in an `s`.
const OUTPUT_WORDS: &str = "
    out output outdir outfile result pred predict prediction log logdir save saved artifact figure
    fig plot report metric hparam checkpoint ckpt model weight epoch experiment exp runs version
    mlruns tensorboard wandb";

/// The further words with which people name what a tool works out.
const WORK_WORDS: [&str; 8] =
    ["score", "scores", "scratch", "summary", "temp", "tmp", "work", "workdir"];

/// Whether a path or an option is named like an output, as `--save-dir` and `version_3/` are.
pub fn is_named_output(path: &Path) -> bool {
    let is_listed = |word: &String| {
        OUTPUT_WORDS.split_whitespace().any(|it| it == word || Some(it) == word.strip_suffix('s'))
    };
    is_log(path)
        || has_extension(path, &WEIGHTS_EXTENSIONS)
        || words(&path.to_string_lossy()).iter().any(is_listed)
}

/// Whether a path or a statement has a word with which programs speak of what they go on from.
pub fn is_named_checkpoint(text: &str) -> bool {
    let known =
        ["checkpoint", "checkpoints", "ckpt", "ckpts", "last", "latest", "restore", "resume"];
    words(text).iter().any(|word| known.contains(&word.as_str()))
}

/// Whether the end of a path is named like what a training gives, which depends on its parameters.
pub fn is_named_result(path: &Path) -> bool {
    let end = last_parts(path, 3);
    let text = end.to_string_lossy();
    is_named_output(&end)
        || is_named_checkpoint(&text)
        || words(&text).iter().any(|it| it == "best")
}

/// Whether the end of a path is named like what runs write, and not like their data.
pub fn is_named_work(path: &Path) -> bool {
    let end = last_parts(path, 2);
    is_named_output(&end)
        || words(&end.to_string_lossy()).iter().any(|it| WORK_WORDS.contains(&it.as_str()))
}

fn last_parts(path: &Path, count: usize) -> PathBuf {
    path.iter().skip(path.iter().count().saturating_sub(count)).collect()
}

/// Whether a path has a word with which programs name what they can work out again, as in
/// `labels.cache` or `cache-3f1a.arrow`.
pub fn is_cache(path: &Path) -> bool {
    let text = path.to_string_lossy().to_lowercase();
    text.split(|c: char| !c.is_alphabetic())
        .any(|word| ["cache", "cached", "caches"].contains(&word))
}

/// Whether a file is a log, in text or as TensorBoard's events.
pub fn is_log(path: &Path) -> bool {
    has_extension(path, &["err", "log", "out"]) || path.to_string_lossy().contains(".tfevents.")
}

pub fn is_script(path: &Path) -> bool {
    has_extension(path, &["jl", "py", "r", "sh"])
}

pub fn is_model(path: &Path) -> bool {
    has_extension(path, &MODEL_EXTENSIONS) || path.to_string_lossy().ends_with(".pth.tar")
}

pub fn is_archive(path: &Path) -> bool {
    has_extension(path, &ARCHIVE_EXTENSIONS) && !is_model(&path.with_extension(""))
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|it| own.eq_ignore_ascii_case(it)))
}
