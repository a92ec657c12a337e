//! Tells from a job's text and a file's path whether the job may take that file for its cache.
//!
//! `inside` is always the file's path from the folder that was searched.

use std::collections::BTreeSet;
use std::path::Path;

use labq_core::authorship::words;
use labq_core::provenance::{FileUses, JobText, is_archive};
use labq_core::submission::PlannedRun;

use super::kinds::{has_harmless_name, is_named_cache};

/// Whether the job may take a file for its cache.
pub fn may_reuse(text: &JobText, inside: &Path, path: &Path) -> bool {
    let (mentioned, reused) = (text.mentioned(), text.reused());
    if !is_named_cache(inside) && !reused.may_make(inside, path) {
        return false;
    }
    let (is_named, uses) = (mentioned.has_name_of(path), || text.uses_of(path));
    if reused.makes_by_name(path) {
        // Some libraries save their models as archives.
        let may_be_model = is_archive(path) && !reused.downloads(path);
        return may_be_model || !has_harmless_name(inside, path);
    }
    let has_other_use = if reused.makes_folder_of(inside, path) {
        is_named && uses().appends
    } else if is_named_cache(inside) {
        let is_plain = |it: FileUses| {
            !reused.may_make(inside, path) && (it.only_reads() || it.only_overwrites())
        };
        is_named && (uses().appends || is_plain(uses()))
    } else {
        // Only a name that is put together fits it.
        is_named || (mentioned.finds(path) && !reused.makes(inside, path))
    };
    !(has_other_use || has_harmless_name(inside, path) || reused.downloads(path))
}

/// Whether more than its type speaks for a file being a cache.
pub fn is_likely_cache(text: &JobText, inside: &Path, path: &Path) -> bool {
    text.reused().makes(inside, path) || is_named_cache(inside)
}

/// Whether a path has some run's value for one of the `keys`, the parameters that the job puts into it.
/// Returns `None` if the runs have no such parameter.
pub fn has_value_of_a_run(
    path: &Path,
    keys: &BTreeSet<String>,
    runs: &[&PlannedRun],
) -> Option<bool> {
    let end = Vec::from_iter(path.iter().rev().take(4).map(|it| it.to_string_lossy())).join("/");
    let numbers = end.split(|it: char| !it.is_ascii_digit() && !".e-".contains(it));
    let numbers = numbers.filter_map(|it| it.trim_matches(['.', 'e', '-']).parse::<f64>().ok());
    let numbers = Vec::from_iter(numbers);
    let is_in_path = |value: String| match value.parse::<f64>() {
        Ok(number) => numbers.contains(&number.abs()),
        Err(_) => words(&value).iter().any(|word| end.to_lowercase().contains(word)),
    };
    let mut values =
        runs.iter().flat_map(|run| keys.iter().filter_map(|key| run.params.get(key))).peekable();
    values.peek()?;
    Some(values.any(|value| is_in_path(value.to_string())))
}
