//! Finds ignore files whose patterns the walk passes over without a word.

use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::Refusal;

use crate::files;

pub const OWN: &str = ".labqignore";
const GITS: &str = ".gitignore";
const HELP: &str = "save it as UTF-8, with LF or CRLF at the ends of its lines";

/// Refuses a folder whose ignore files are huge, or would keep the walk waiting.
pub fn check_limits(folder: &Path) -> Result<(), Refusal> {
    let check = |name| files::check_limited(&folder.join(name), files::limits::SETTINGS);
    [OWN, GITS].into_iter().try_for_each(check)
}

/// Refuses labq's own, and only warns of git's, which may be somebody else's to mend.
pub fn check<'a>(
    root: &Path,
    listed: impl Iterator<Item = &'a PathBuf>,
    is_nested: bool,
) -> Result<Vec<String>, Refusal> {
    // The root's may ignore themselves.
    let mut paths: Vec<PathBuf> = [OWN, GITS, ".git/info/exclude"].map(PathBuf::from).into();
    let is_inner = |path: &&PathBuf| {
        path.iter().nth(1).is_some() && (path.ends_with(OWN) || path.ends_with(GITS))
    };
    paths.extend(listed.filter(is_inner).cloned());
    for above in root.ancestors().skip(1).filter(|_| is_nested) {
        paths.extend([GITS, ".git/info/exclude"].map(|name| above.join(name)));
    }

    let mut warnings = Vec::new();
    for path in paths {
        let Some(cause) = unread(&fs::read(root.join(&path)).unwrap_or_default()) else { continue };
        let fault = format!("{} {cause}", path.display());
        if path.ends_with(OWN) {
            return Err(Refusal::new(fault, HELP));
        }
        warnings.push(format!(
            "{fault}, so runs may get files that it names; {HELP}, or name them in {OWN}"
        ));
    }
    Ok(warnings)
}

/// The walk stops reading at the first line that it cannot decode.
fn unread(content: &[u8]) -> Option<&'static str> {
    let lines = content.split(|&byte| byte == b'\n');
    let mut rest = lines.skip_while(|line| std::str::from_utf8(line).is_ok());
    if rest.any(|line| !line.trim_ascii().is_empty() && !line.starts_with(b"#")) {
        return Some("is not UTF-8");
    }
    let has_bare_returns = content.trim_ascii_end().contains(&b'\r') && !content.contains(&b'\n');
    has_bare_returns.then_some("has lines that end in CR alone")
}
