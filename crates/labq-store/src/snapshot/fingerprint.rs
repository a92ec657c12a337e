//! Which changes to a project make its results stale.
//!
//! Widening a grid or writing up notes must not, or every result would soon be called stale.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fs_err as fs;

use super::listing::{Kind, Listing};
use crate::Result;

/// A job's command is compared on its own, so `labq.toml` need not be.
const IDLE_NAMES: [&str; 5] = ["labq.toml", ".gitignore", ".labqignore", ".DS_Store", "LICENSE"];
const IDLE_EXTENSIONS: [&str; 4] = ["md", "log", "out", "swp"];

impl Listing {
    pub(super) fn fingerprint_at(&self, root: &Path, hashes: &[blake3::Hash]) -> Result<String> {
        let mut all = Vec::new();
        for ((path, kind), hash) in self.items.iter().zip(hashes) {
            let name = path.file_name().unwrap_or_default();
            let is_idle = IDLE_NAMES.iter().any(|idle| name == *idle)
                || path
                    .extension()
                    .is_some_and(|found| IDLE_EXTENSIONS.iter().any(|e| found == *e));
            let hash = match kind {
                Kind::Folder => continue,
                _ if is_idle => continue,
                Kind::File { .. } if name == "params.py" => {
                    blake3::hash(&without_grid(&fs::read(root.join(path))?))
                }
                _ => *hash,
            };
            all.extend([path.as_os_str().as_bytes(), &[0], hash.as_bytes()].concat());
        }
        Ok(labq_core::short_hash(all))
    }
}

/// A Ludwig `params.py` without its `param2…` statements, whose values a run records itself.
fn without_grid(source: &[u8]) -> Vec<u8> {
    let mut in_grid = false;
    let mut kept = Vec::new();
    for line in source.split_inclusive(|&byte| byte == b'\n') {
        if matches!(line.trim_ascii().first(), None | Some(b'#')) {
            continue;
        }
        if !line.first().is_some_and(|first| b" \t)]}".contains(first)) {
            in_grid = line.starts_with(b"param2");
        }
        if !in_grid {
            kept.extend(line);
        }
    }
    kept
}
