//! The list of a built environment's files.
//!
//! A site's purge takes the files that no run has read for a while, so an environment may start and
//! still lack half of a package.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use labq_store::files;

const LIST_FILE: &str = ".labq-files";

/// Lists the files and links in an environment, without those that Python makes again by itself.
fn list(venv: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let (mut found, mut pending) = (BTreeSet::new(), vec![PathBuf::new()]);
    while let Some(folder) = pending.pop() {
        for entry in files::entries(&venv.join(&folder))? {
            let path = folder.join(entry.file_name());
            if !entry.file_type()?.is_dir() {
                found.insert(path);
            } else if entry.file_name() != "__pycache__" {
                pending.push(path);
            }
        }
    }
    Ok(found)
}

/// Notes which files an environment has now.
pub fn take(venv: &Path) -> io::Result<()> {
    let paths = list(venv)?;
    let names: Vec<&[u8]> = paths.iter().map(|path| path.as_os_str().as_bytes()).collect();
    files::real_fs().replace(&venv.join(LIST_FILE), &names.join(&0))
}

/// Whether an environment has all the files that were noted. One without a list gets it now, unless
/// it shows the traces of a purge.
pub fn is_complete(venv: &Path) -> io::Result<bool> {
    let present = list(venv)?;
    if let Some(noted) = files::optional(fs_err::read(venv.join(LIST_FILE)))? {
        let mut paths =
            noted.split(|&byte| byte == 0).map(|name| Path::new(OsStr::from_bytes(name)));
        return Ok(paths.all(|path| present.contains(path)));
    }
    // These are among the oldest files, and a purge that took the list has taken one of them.
    let is_intact =
        ["pyvenv.cfg", "bin/activate.csh"].iter().all(|it| present.contains(Path::new(it)));
    if is_intact {
        take(venv)?;
    }
    Ok(is_intact)
}
