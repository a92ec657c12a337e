//! Which changes to a project make its results stale.
//!
//! Widening a grid, plotting or writing up notes must not, or every result would soon be called stale.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fs_err as fs;

use super::listing::{Kind, Listing};
use crate::Result;

/// A job's command is compared on its own, so `labq.toml` need not be.
const IDLE_NAMES: [&str; 5] = ["labq.toml", ".gitignore", ".labqignore", ".DS_Store", "LICENSE"];
const IDLE_EXTENSIONS: [&str; 7] = ["md", "log", "out", "swp", "png", "pdf", "svg"];
const GRID_NAMES: [&str; 4] = ["param2default", "param2requests", "param2debug", "param2earlier"];

impl Listing {
    pub(super) fn fingerprint_at(&self, root: &Path, hashes: &[blake3::Hash]) -> Result<String> {
        let mut all = Vec::new();
        for (path, hash) in self.telling_hashes(root, hashes)? {
            all.extend([path.as_os_str().as_bytes(), &[0], hash.as_bytes()].concat());
        }
        Ok(labq_core::short_hash(all))
    }

    /// The paths that make the fingerprint differ from that of a stored snapshot.
    pub fn changes_since(&self, snapshot: &Path) -> Result<Vec<PathBuf>> {
        let stored = Self::of_snapshot(snapshot)?;
        let then = stored.telling_hashes(snapshot, &stored.hashes()?)?;
        let now = self.telling_hashes(&self.root, &self.hashes()?)?;
        let all: BTreeSet<&Path> = then.keys().chain(now.keys()).copied().collect();
        Ok(all.into_iter().filter(|path| then.get(path) != now.get(path)).map(Into::into).collect())
    }

    fn telling_hashes(
        &self,
        root: &Path,
        hashes: &[blake3::Hash],
    ) -> Result<BTreeMap<&Path, blake3::Hash>> {
        let mut telling = BTreeMap::new();
        for ((path, kind), hash) in self.items.iter().zip(hashes) {
            let name = path.file_name().unwrap_or_default();
            let is_idle = IDLE_NAMES.iter().any(|idle| name == *idle)
                || path
                    .extension()
                    .is_some_and(|found| IDLE_EXTENSIONS.iter().any(|e| found == *e));
            let hash = match kind {
                Kind::Folder => continue,
                // `a.out` is a program, and `slurm-1.out` a log.
                Kind::File { executable: false, .. } if is_idle => continue,
                Kind::File { .. }
                    if name == "params.py" && self.contains(&path.with_file_name("job.py")) =>
                {
                    blake3::hash(&without_grid(&fs::read(root.join(path))?))
                }
                _ => *hash,
            };
            telling.insert(path.as_path(), hash);
        }
        Ok(telling)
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
            in_grid = GRID_NAMES.iter().any(|name| line.starts_with(name.as_bytes()));
        }
        if !in_grid {
            kept.extend(line);
        }
    }
    kept
}
