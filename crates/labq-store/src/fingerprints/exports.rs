//! The tables, plots and reports that labq has written into the project.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use super::{append_lines, folder, read_lines};
use crate::Store;

const FILE: &str = "exports";

/// Returns the paths of the exports, relative to the project.
pub fn read(store: &Store) -> HashSet<String> {
    read_lines(&folder(store, FILE)).lines().map(str::to_owned).collect()
}

/// Records a file as an export, unless it is outside the project or the project has no runs.
pub fn note(store: &Store, file: &Path) -> io::Result<()> {
    let file = file.canonicalize()?;
    let Ok(inside) = file.strip_prefix(store.root()) else { return Ok(()) };
    let inside = inside.to_string_lossy().into_owned();
    if !store.state().exists() || read(store).contains(&inside) {
        return Ok(());
    }
    append_lines(&folder(store, FILE), [inside])
}
