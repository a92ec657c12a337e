//! Tells from a job's text and a file's path whether the job may take that file for its cache.
//!
//! `inside` is always the file's path from the folder that was searched.

use std::path::Path;

use labq_core::provenance::{JobText, Reused};

use super::kinds::{has_harmless_name, is_named_cache};

/// Whether the job may take a file for its cache.
pub fn may_reuse(text: &JobText, inside: &Path, path: &Path) -> bool {
    let (mentioned, Reused { files, downloads, .. }) = (text.mentioned(), text.reused());
    let is_named_input = mentioned.finds(path) || mentioned.has_name_of(path);
    let fits_a_made_name = files.spells_out(path) && !is_named_input;
    if !is_likely_cache(text, inside, path) && !fits_a_made_name {
        return false;
    }
    let has_other_use = || {
        let uses = text.uses_of(path);
        let is_made = files.spells_out(path) || is_in_reused_folder(text, inside, path);
        uses.appends || (!is_made && (uses.only_reads() || uses.only_overwrites()))
    };
    !(has_harmless_name(inside, path)
        || downloads.has_name_of(path)
        || (mentioned.has_name_of(path) && has_other_use()))
}

/// Whether more than a pattern speaks for a file being a cache.
pub fn is_likely_cache(text: &JobText, inside: &Path, path: &Path) -> bool {
    text.reused().files.has_name_of(path)
        || is_named_cache(inside)
        || is_in_reused_folder(text, inside, path)
}

/// Looks at the folders above a file, up to the one that was searched.
pub fn is_in_reused_folder(text: &JobText, inside: &Path, path: &Path) -> bool {
    let mut folders = path.ancestors().skip(1).take(inside.components().count());
    folders.any(|folder| text.reused().folders.spells_out(folder))
}
