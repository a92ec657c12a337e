//! Reading a data set: what it holds, which of its files match a pattern, and their hashes.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use fs_err as fs;
use globset::GlobSet;
use labq_core::UserError;

use crate::environments::is_environment;
use crate::files::under;
use crate::transfer::{AnyPath, Contents, Node, Stamp, is_part};
use crate::{Result, files};

/// What a listing does with the links that stay inside a data set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InnerLinks {
    Keep,
    /// They are listed as what they lead to, for a disk that has no links.
    Follow,
}

/// Lists what a copy of the data set must hold. A link that leaves the data set is followed, since
/// it would lead nowhere from another place.
pub fn list(root: &Path) -> io::Result<Contents> {
    list_with_version(root, InnerLinks::Keep).map(|(contents, _)| contents)
}

/// Like [`list`], but also returns the latest ctime of any file. Unlike the time of modification,
/// no tool can set that back.
pub fn list_with_version(root: &Path, links: InnerLinks) -> io::Result<(Contents, (i64, i64))> {
    let mut found = Found::default();
    if root.exists() {
        visit(root, links, PathBuf::new(), 0, &mut Vec::new(), &mut found)?;
    }
    Ok((found.contents, found.changed))
}

#[derive(Default)]
struct Found {
    contents: Contents,
    changed: (i64, i64),
}

/// Adds a path and all below it to `found`. `depth` counts the folders since the last link that was
/// followed.
fn visit(
    root: &Path,
    links: InnerLinks,
    relative: PathBuf,
    mut depth: usize,
    above: &mut Vec<(u64, u64)>,
    found: &mut Found,
) -> io::Result<()> {
    let path = under(root, &relative);
    let Some(mut metadata) = files::optional(fs::symlink_metadata(&path))? else { return Ok(()) };
    if metadata.is_symlink() {
        let target = fs::read_link(&path)?;
        let ups = target.components().filter(|part| *part == Component::ParentDir).count();
        let is_kept = links == InnerLinks::Keep && target.is_relative() && ups < depth;
        match path.metadata() {
            Ok(real) if !is_kept && !above.contains(&(real.dev(), real.ino())) => {
                (metadata, depth) = (real, 0);
            }
            _ => {
                found.contents.push((AnyPath(relative), Node::Link(AnyPath(target))));
                return Ok(());
            }
        }
    }
    if metadata.is_file() {
        found.changed = found.changed.max((metadata.ctime(), metadata.ctime_nsec()));
        found.contents.push((AnyPath(relative), Node::File(Stamp::of(&metadata))));
    } else if metadata.is_dir() {
        found.contents.push((AnyPath(relative.clone()), Node::Folder));
        above.push((metadata.dev(), metadata.ino()));
        let mut names: Vec<_> = files::entries(&path)?.iter().map(|e| e.file_name()).collect();
        names.sort();
        for name in names.iter().filter(|name| !is_part(name)) {
            visit(root, links, relative.join(name), depth + 1, above, found)?;
        }
        above.pop();
    }
    Ok(())
}

pub fn bytes_in(contents: &Contents) -> u64 {
    contents.iter().filter_map(|(_, node)| Some(node.stamp()?.size)).sum()
}

/// Returns the hash of a file's content, or `None` if the file is not there.
pub fn hash(path: &Path) -> io::Result<Option<String>> {
    let Some(file) = files::optional(fs::File::open(path))? else { return Ok(None) };
    Ok(Some(blake3::Hasher::new().update_reader(file)?.finalize().to_string()))
}

pub fn hash_of(content: &[u8]) -> String {
    blake3::hash(content).to_string()
}

/// Makes a folder that holds nothing but a link to each file, under the file's own name. If two
/// files have the same name, every name gets its position as a prefix.
pub fn link_flat(folder: &Path, paths: &[String]) -> io::Result<()> {
    files::remove_by_force(folder)?;
    fs::create_dir_all(folder)?;
    let name = |path: &String| path.rsplit('/').next().unwrap_or_default().to_owned();
    let has_duplicate_names = paths.iter().map(name).collect::<HashSet<_>>().len() < paths.len();
    for (position, path) in paths.iter().enumerate() {
        let link =
            if has_duplicate_names { format!("{position}-{}", name(path)) } else { name(path) };
        fs::os::unix::fs::symlink(path, folder.join(link))?;
    }
    Ok(())
}

/// The glob pattern in a job's `each`, which follows the rules of a shell.
#[derive(Debug, Clone)]
pub struct Pattern {
    matcher: GlobSet,
    /// The folders before the first wildcard.
    pub base: PathBuf,
    /// How many levels below those it can match.
    depth: usize,
    wants_folders: bool,
    wants_hidden: bool,
}

impl Pattern {
    pub fn new(glob: &str) -> Result<Self, UserError> {
        let text = glob.trim_end_matches('/');
        let is_plain = |part: &&OsStr| !part.to_string_lossy().contains(['*', '?', '[', '{', '\\']);
        let base: PathBuf = files::parent(Path::new(text)).iter().take_while(is_plain).collect();
        let rest = Path::new(text).iter().skip(base.iter().count());
        Ok(Self {
            matcher: labq_core::inputs::glob::compile(text, glob)?,
            depth: if text.contains("**") { usize::MAX } else { rest.clone().count() },
            wants_hidden: rest.clone().any(is_hidden),
            wants_folders: glob.ends_with('/'),
            base,
        })
    }

    pub fn matches(&self, relative: &Path, is_folder: bool) -> bool {
        is_folder == self.wants_folders && self.matcher.is_match(relative)
    }

    /// Returns the matching paths, sorted, and relative to `root` unless the pattern is absolute.
    pub fn find(&self, root: &Path) -> Result<Vec<String>> {
        let mut found = Vec::new();
        let results = root.join("runs");
        let is_project = root.join("labq.toml").exists();
        let mut pending = vec![(self.base.clone(), Vec::new())];
        while let Some((folder, mut above)) = pending.pop() {
            let place = root.join(&folder);
            let Some(metadata) = place.metadata().ok().filter(|m| m.is_dir()) else { continue };
            let is_foreign = is_project && (place == results || is_environment(&place));
            if above.contains(&(metadata.dev(), metadata.ino()))
                || (is_foreign && folder != self.base)
            {
                continue;
            }
            above.push((metadata.dev(), metadata.ino()));
            for entry in files::entries(&place)? {
                let (name, kind) = (entry.file_name(), entry.file_type()?);
                if is_part(&name) || (is_hidden(&name) && !self.wants_hidden) {
                    continue;
                }
                let is_folder = kind.is_dir() || (kind.is_symlink() && entry.path().is_dir());
                let relative = folder.join(name);
                if self.matches(&relative, is_folder) {
                    found.push(as_text(relative)?);
                } else if is_folder && above.len() < self.depth {
                    pending.push((relative, above.clone()));
                }
            }
        }
        found.sort();
        Ok(found)
    }
}

pub fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

fn as_text(path: PathBuf) -> Result<String, UserError> {
    path.into_os_string().into_string().map_err(|name| {
        let message = format!("the name {name:?} is not UTF-8, which labq's records need");
        UserError::new(message, "rename it, or narrow `each` so that it does not match")
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn folder_with(names: &[&str]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        for name in names {
            let path = folder.path().join(name);
            fs::create_dir_all(files::parent(&path)).unwrap();
            fs::write(path, name).unwrap();
        }
        folder
    }

    #[test]
    fn patterns_match_as_in_a_shell() {
        let folder = folder_with(&["a.x", "._a.x", "d/b.x", "d/e/c.x", "d/f.y", "s.x/g"]);
        symlink("..", folder.path().join("d/loop")).unwrap();
        let find = |glob: &str| Pattern::new(glob).unwrap().find(folder.path()).unwrap();

        assert_eq!(find("*.x"), ["a.x"]);
        assert_eq!(find("**/*.x"), ["a.x", "d/b.x", "d/e/c.x"]);
        assert_eq!(find("d/*.{x,y}"), ["d/b.x", "d/f.y"]);
        assert_eq!(find("*.x/"), ["s.x"]);
        assert_eq!(find(".*"), ["._a.x"]);
        assert_eq!(find("d/b.x"), ["d/b.x"]);
        assert!(find("none/*").is_empty());
        let absolute = format!("{}/d/e/c.x", folder.path().display());
        assert_eq!(find(&absolute.replace("c.x", "*")), [absolute]);
    }

    #[test]
    fn only_links_that_leave_a_set_are_followed() {
        let folder = folder_with(&["set/d/a", "other/b"]);
        let set = folder.path().join("set");
        for (target, link) in [("d/a", "near"), ("../other", "far"), ("../set", "round")] {
            symlink(target, set.join(link)).unwrap();
        }
        let describe = |(path, node): &(AnyPath, Node)| {
            let sign = match node {
                Node::Folder => "/",
                Node::File(_) => "",
                Node::Link(_) => "@",
            };
            format!("{}{sign}", path.0.display())
        };
        let listed: Vec<String> = list(&set).unwrap().iter().map(describe).collect();
        assert_eq!(listed, ["/", "d/", "d/a", "far/", "far/b", "near@", "round@"]);
    }
}
