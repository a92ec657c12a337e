//! `hide_cores`: makes programs that count the machine's cores count their own.

// The build script compiles this module alone. It is here to be linted and tested.
#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod library;

use std::path::{Path, PathBuf};

use labq_core::env::Vars;
use labq_store::{Result, Store, files};

use crate::home;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cores.so"));

/// Stores the library where runs can load it, and returns its path.
pub fn library(local_dir: &Store) -> Result<PathBuf> {
    let kept = local_dir.keep_tool("cores.so", LIBRARY)?;
    // LD_PRELOAD has no way to quote a space or a colon.
    if !kept.to_string_lossy().contains([' ', ':']) {
        return Ok(kept);
    }
    let copy = home::runtime_folder()?.join(format!("{}.so", labq_core::short_hash(LIBRARY)));
    if !files::exists(&copy) {
        files::real_fs().replace(&copy, LIBRARY)?;
    }
    Ok(copy)
}

/// Adds the library to `LD_PRELOAD`, after any others, since sanitizers insist on coming first.
pub fn preload(library: &Path, cores: u32, env: &mut Vars) {
    let others = env.remove("LD_PRELOAD").filter(|others| !others.is_empty());
    let all: Vec<String> = others.into_iter().chain([library.display().to_string()]).collect();
    env.insert("LD_PRELOAD".to_owned(), all.join(":"));
    env.insert("LABQ_CORES".to_owned(), cores.to_string());
}
