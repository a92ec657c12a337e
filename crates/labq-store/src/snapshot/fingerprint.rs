//! The fingerprints of a project's code.
//!
//! Widening a grid must change none of them, or every result would soon be called stale.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fs_err as fs;
use labq_core::provenance::is_document;

use super::listing::{CodeListing, Kind};
use crate::Result;
use crate::fingerprints::code::CodeFiles;

/// The files that no run reads. A job's command is compared on its own, so `labq.toml` need not be.
const NEVER_READ: [&str; 4] = ["labq.toml", ".gitignore", ".labqignore", ".DS_Store"];
/// The extensions that the rough fingerprint leaves out. Stored results have that fingerprint, so
/// this list cannot change.
const NOTE_EXTENSIONS: [&str; 7] = ["md", "log", "out", "swp", "png", "pdf", "svg"];
const GRID_NAMES: [&str; 4] = ["param2default", "param2requests", "param2debug", "param2earlier"];

impl CodeListing {
    /// Computes the rough fingerprint, for comparing code whose list of files is gone.
    pub(super) fn fingerprint_at(&self, root: &Path, hashes: &[blake3::Hash]) -> Result<String> {
        let mut all = Vec::new();
        for (path, kind, hash) in self.relevant_hashes(root, hashes)? {
            let is_note = path.ends_with("LICENSE")
                || path.extension().is_some_and(|end| NOTE_EXTENSIONS.iter().any(|e| end == *e));
            if !is_note || !is_plain_file(kind) {
                all.extend([path.as_os_str().as_bytes(), &[0], hash.as_bytes()].concat());
            }
        }
        Ok(labq_core::short_hash(all))
    }

    /// Lists the files with their hashes, which reads every file. What labq itself has saved, its
    /// `exports`, counts among the documents.
    pub fn code_files(&self, exports: &HashSet<String>) -> Result<CodeFiles> {
        let hashes = self.hashes()?;
        let id = self.id(&hashes);
        let fingerprint = self.fingerprint_at(&self.root, &hashes)?;
        let mut list = CodeFiles { id, fingerprint, ..CodeFiles::default() };
        for (path, kind, hash) in self.relevant_hashes(&self.root, &hashes)? {
            let name = path.to_string_lossy().into_owned();
            let hash = hash.to_hex()[..16].to_owned();
            if matches!(kind, Kind::Link(target) if target.is_absolute()) {
                list.outward_links.push(name);
            } else if is_plain_file(kind) && (is_document(path) || exports.contains(&name)) {
                list.documents.insert(name, hash);
            } else {
                list.programs.insert(name, hash);
            }
        }
        Ok(list)
    }

    /// Returns the files and links, each with the hash of the part that can affect a result.
    fn relevant_hashes(
        &self,
        root: &Path,
        hashes: &[blake3::Hash],
    ) -> Result<Vec<(&Path, &Kind, blake3::Hash)>> {
        let mut relevant = Vec::new();
        for ((path, kind), hash) in self.items.iter().zip(hashes) {
            let name = path.file_name().unwrap_or_default();
            let hash = match kind {
                Kind::Folder => continue,
                _ if is_plain_file(kind) && NEVER_READ.iter().any(|unread| name == *unread) => {
                    continue;
                }
                Kind::File { .. }
                    if name == "params.py" && self.contains(&path.with_file_name("job.py")) =>
                {
                    blake3::hash(&without_grid(&fs::read(root.join(path))?))
                }
                _ => *hash,
            };
            relevant.push((path.as_path(), kind, hash));
        }
        Ok(relevant)
    }
}

/// Whether this is a file that is not executable: `a.out` is a program, and `slurm-1.out` a log.
fn is_plain_file(kind: &Kind) -> bool {
    matches!(kind, Kind::File { executable: false, .. })
}

/// Removes the `param2…` statements from a Ludwig `params.py`. A run records their values itself.
fn without_grid(source: &[u8]) -> Vec<u8> {
    let mut in_grid = false;
    let mut kept = Vec::new();
    for line in source.split_inclusive(|&byte| byte == b'\n') {
        if matches!(line.trim_ascii().first(), None | Some(b'#')) {
            continue;
        }
        if !line.first().is_some_and(|first| b" \t)]}".contains(first)) {
            in_grid = GRID_NAMES.iter().any(|name| line.starts_with(name.as_bytes()));
        }
        if !in_grid {
            kept.extend(line);
        }
    }
    kept
}
