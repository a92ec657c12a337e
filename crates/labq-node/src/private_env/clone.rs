//! Makes a copy of a virtual environment that takes next to no disk space.
//!
//! Installers replace a package's files and never write into them, so those are links. The few
//! files that they do write into, or that hold the environment's path, are real copies.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::text::single_quoted;
use labq_store::files;

/// The size of the largest script. A larger file is a program or a library.
const LARGEST_TEXT: u64 = 4 << 20;

/// The length of the longest `#!` line. Old kernels cut a longer one short.
const LONGEST_SHEBANG: usize = 127;

/// Clones a virtual environment to `to`. `real` is the original's path with its links resolved, and
/// `named` is that path as the user spells it.
pub fn make(real: &Path, named: &Path, to: &Path) -> io::Result<()> {
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        fs::create_dir_all(to.join(&folder))?;
        let is_written_into = folder == Path::new("")
            || folder == Path::new("bin")
            || folder.ends_with("site-packages")
            || folder.extension().is_some_and(|end| end == "dist-info" || end == "egg-info");
        for entry in files::entries(&real.join(&folder))? {
            let path = folder.join(entry.file_name());
            let kind = entry.file_type()?;
            let from = entry.path();
            let copy = to.join(&path);
            if kind.is_dir() {
                pending.push(path);
            } else if kind.is_symlink() {
                let target = fs::read_link(&from)?;
                let inside = target.strip_prefix(real).map(|inside| to.join(inside));
                fs::os::unix::fs::symlink(inside.unwrap_or_else(|_| target.clone()), copy)?;
            } else if kind.is_file() && is_written_into && entry.metadata()?.len() <= LARGEST_TEXT {
                copy_with_new_path(&from, &copy, [real, named], to)?;
            } else if std::fs::hard_link(&from, &copy).is_err() {
                fs::os::unix::fs::symlink(from, copy)?;
            }
        }
    }
    Ok(())
}

/// Copies a file, and replaces the environment's `old` path in it with `new` if it is text.
fn copy_with_new_path(from: &Path, copy: &Path, old: [&Path; 2], new: &Path) -> io::Result<()> {
    let Ok(mut text) = String::from_utf8(fs::read(from)?) else {
        return files::copy_file(from, copy);
    };
    let old = old.map(Path::to_string_lossy);
    if let Some(old) = old.iter().filter(|old| text.contains(&***old)).max_by_key(|old| old.len()) {
        text = text.replace(&**old, &new.to_string_lossy());
    }
    // The original may have been moved since its scripts were written.
    if let Some((first, rest)) = text.split_once('\n')
        && first.starts_with("#!/")
        && first.contains("/bin/python")
        && files::parent(copy).ends_with("bin")
    {
        text = format!("{}\n{rest}", shebang(&new.join("bin/python").to_string_lossy()));
    }
    fs::write(copy, text)?;
    fs::set_permissions(copy, fs::metadata(from)?.permissions())
}

/// Returns the lines that make a script run with this Python. If the kernel would not take the
/// path, `sh` starts Python, which reads the shell's lines as a string.
fn shebang(python: &str) -> String {
    if python.len() + 2 <= LONGEST_SHEBANG && !python.contains(char::is_whitespace) {
        return format!("#!{python}");
    }
    format!("#!/bin/sh\n'''exec' {} \"$0\" \"$@\"\n' '''", single_quoted(python))
}

/// Whether the copy exists, and has the same packages and versions as the original.
pub fn has_same_packages(original: &Path, copy: &Path) -> bool {
    copy.join("pyvenv.cfg").exists() && packages(original) == packages(copy)
}

fn packages(venv: &Path) -> BTreeSet<OsString> {
    let entries = |folder: PathBuf| files::entries(&folder).unwrap_or_default();
    let pythons = entries(venv.join("lib")).into_iter();
    let installed = pythons.flat_map(|python| entries(python.path().join("site-packages")));
    installed.map(|entry| entry.file_name()).filter(|name| name != "__pycache__").collect()
}
