//! Reads the ignore files where the walk does not, or would silently skip their patterns.

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use labq_core::UserError;
use labq_core::encoding::decode;

use crate::environments::is_environment;
use crate::files;

pub const LABQ_IGNORE: &str = ".labqignore";
const GIT_IGNORE: &str = ".gitignore";
const HELP: &str = "save it as UTF-8, with LF or CRLF at the ends of its lines";

/// Whether `.labqignore` names a path of a project, or it lies behind a link or in an environment.
pub fn is_ruled_out(root: &Path, relative: &Path) -> bool {
    let path = root.join(relative);
    relative.ancestors().skip(1).any(|above| {
        let folder = root.join(above);
        let (ignored, _) = Gitignore::new(folder.join(LABQ_IGNORE));
        let is_inner = above != Path::new("");
        (is_inner && (folder.is_symlink() || is_environment(&folder)))
            || ignored.matched_path_or_any_parents(&path, path.is_dir()).is_ignore()
    })
}

/// Refuses a folder whose ignore files are huge, or would keep the walk waiting.
pub fn check_limits(folder: &Path) -> Result<(), UserError> {
    let check = |name| files::check_limited(&folder.join(name), files::limits::SETTINGS);
    [LABQ_IGNORE, GIT_IGNORE].into_iter().try_for_each(check)
}

/// Returns the patterns of git's ignore files that the walk could not read.
///
/// Such a `.labqignore` is refused. Git's may be somebody else's to fix, so they are decoded here.
pub fn unread_patterns<'a>(
    root: &Path,
    listed: impl Iterator<Item = &'a PathBuf>,
    is_nested: bool,
) -> Result<Vec<Gitignore>, UserError> {
    // The ignore files in the root may ignore themselves, so they need not be listed.
    let mut paths: Vec<PathBuf> =
        [LABQ_IGNORE, GIT_IGNORE, ".git/info/exclude"].map(PathBuf::from).into();
    let is_inner = |path: &&PathBuf| {
        path.iter().nth(1).is_some() && (path.ends_with(LABQ_IGNORE) || path.ends_with(GIT_IGNORE))
    };
    paths.extend(listed.filter(is_inner).cloned());
    if is_nested {
        for above in root.ancestors().skip(1) {
            paths.extend([GIT_IGNORE, ".git/info/exclude"].map(|name| above.join(name)));
        }
    }

    let mut missed = Vec::new();
    for path in paths {
        let file = root.join(&path);
        let content = files::read_limited(&file, files::limits::SETTINGS).unwrap_or_default();
        let Some(cause) = why_unreadable(&content) else { continue };
        if path.ends_with(LABQ_IGNORE) {
            return Err(UserError::new(format!("{} {cause}", path.display()), HELP));
        }
        let depth = if path.ends_with(GIT_IGNORE) { 1 } else { 3 };
        let mut patterns = GitignoreBuilder::new(file.ancestors().nth(depth).unwrap_or(root));
        for line in decode(&content).text.split(['\r', '\n']) {
            // Git too passes over a pattern that it cannot read.
            let _ = patterns.add_line(None, line);
        }
        missed.extend(patterns.build());
    }
    Ok(missed)
}

/// Returns why the walk would miss some of a file's patterns, if it would. The walk stops reading
/// at the first line that it cannot decode.
fn why_unreadable(content: &[u8]) -> Option<&'static str> {
    let lines = content.split(|&byte| byte == b'\n');
    let mut rest = lines.skip_while(|line| std::str::from_utf8(line).is_ok());
    if rest.any(|line| !line.trim_ascii().is_empty() && !line.starts_with(b"#")) {
        return Some("is not UTF-8");
    }
    let has_bare_returns = content.trim_ascii_end().contains(&b'\r') && !content.contains(&b'\n');
    has_bare_returns.then_some("has lines that end in CR alone")
}
