//! Finds the programs on a run's `PATH` that are the user's own, and so part of the run's code.

use std::collections::BTreeSet;
use std::path::PathBuf;

use labq_store::environments::is_environment;

use crate::environment::Environment;
use crate::scratch::is_shared;

/// The programs that only start others, and compute no result themselves.
const LAUNCHERS: [&str; 14] = [
    "accelerate",
    "conda",
    "jupyter",
    "labq",
    "mamba",
    "micromamba",
    "nvidia-smi",
    "pip",
    "pixi",
    "poetry",
    "python",
    "torchrun",
    "uv",
    "uvx",
];

/// Leaves out the system's programs, and those of an environment, whose packages are noted.
pub fn find<'a>(names: &'a BTreeSet<String>, environment: &Environment) -> Vec<(&'a str, PathBuf)> {
    let find = |name: &'a String| {
        let path = which::which_in_global(name, environment.get("PATH")).ok()?.next()?;
        let is_own = path.is_absolute()
            && !is_shared(path.to_str()?)
            && !path.ancestors().any(is_environment);
        is_own.then_some((name.as_str(), path))
    };
    names.iter().filter(|name| !is_launcher(name)).filter_map(find).collect()
}

/// A launcher's name may end in a version, as `python3.11` does.
fn is_launcher(name: &str) -> bool {
    LAUNCHERS.contains(&name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.'))
}
