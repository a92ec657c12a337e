//! Tells from a job's text and a file's path whether the job may take that file for its cache.
//!
//! `inside` is always the file's path from the folder that was searched.

use std::path::Path;

use labq_core::provenance::{FileUses, JobText, is_archive};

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
