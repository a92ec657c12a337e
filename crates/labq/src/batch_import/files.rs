//! Looks up the paths that a batch script names in its project.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use labq_advice::sbatch::import::ProjectFiles;
use labq_core::UserError;
use labq_core::text::{count, printable};
use labq_core::units::Size;
use labq_store::files;
use labq_store::snapshot::{CodeListing, SnapshotRules, is_script};

/// The most ignored entries of a folder that are linked one by one.
const MOST_LINKS: usize = 20;
const MOST_MATCHES: usize = 100_000;
const LARGEST_PROGRAM: Size = Size(1 << 20);
/// What labq and other tools keep in a project, and no run needs.
const NEVER_LINKED: [&str; 5] = [".git", ".labq", "__pycache__", ".ipynb_checkpoints", ".DS_Store"];

/// The files of the project that has this root.
pub struct FilesAt<'a>(pub &'a Path);

impl ProjectFiles for FilesAt<'_> {
    fn text(&self, path: &str) -> Option<String> {
        let bytes = files::read_limited(&self.0.join(path), LARGEST_PROGRAM).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn missing_from_copy(&self, paths: &BTreeSet<String>) -> Result<Vec<String>, UserError> {
        let mut pending: Vec<PathBuf> = paths.iter().flat_map(|path| self.matches(path)).collect();
        if pending.is_empty() {
            return Ok(Vec::new());
        }
        let limit = Size(u64::MAX);
        let rules = SnapshotRules { excluded: vec![], linked: vec![], inputs: vec![], limit };
        let listing = CodeListing::of(self.0, &rules).map_err(|error| {
            UserError::new(error.to_string(), "name those that runs need in the job's `link`")
        })?;
        let mut missing = BTreeSet::new();
        let mut seen = BTreeSet::new();
        while let Some(path) = pending.pop() {
            let is_linked = listing.links.iter().any(|link| path.starts_with(link));
            if is_linked || !seen.insert(path.clone()) || is_never_linked(&path) {
                continue;
            }
            let parts = path.ancestors().filter(|part| part.parent().is_some());
            match parts.filter(|part| !listing.contains(part)).last() {
                // A symbolic link in the code leads to the same files from every copy.
                Some(outermost) if self.0.join(files::parent(outermost)).is_symlink() => {}
                Some(outermost) => missing.extend([outermost.to_owned()]),
                None if self.0.join(&path).is_symlink() => {}
                None => pending.extend(self.entries(&path)),
            }
        }
        self.by_folder(missing)
    }
}

impl FilesAt<'_> {
    fn entries(&self, folder: &Path) -> Vec<PathBuf> {
        let entries = files::entries(&self.0.join(folder)).unwrap_or_default();
        entries.iter().map(|entry| folder.join(entry.file_name())).collect()
    }

    /// Returns the existing paths that match a pattern. If only its first parts exist, as with a
    /// file that a run is to write, it returns the folders that those name.
    fn matches(&self, pattern: &str) -> Vec<PathBuf> {
        let first = pattern.split('/').next().unwrap_or_default();
        if first.contains('*') && !first.contains(char::is_alphanumeric) {
            return Vec::new();
        }
        let mut found = vec![PathBuf::new()];
        for part in pattern.split('/') {
            let mut inside: Vec<PathBuf> = if part.contains('*') {
                let entries = found.iter().flat_map(|folder| self.entries(folder));
                let name = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
                entries.filter(|path| fits(&name(path), part)).take(MOST_MATCHES).collect()
            } else {
                found.iter().map(|folder| folder.join(part)).collect()
            };
            inside.retain(|path| files::exists(&self.0.join(path)));
            if inside.is_empty() {
                break;
            }
            found = inside;
        }
        found.retain(|path| path.parent().is_some());
        found
    }

    /// Returns the paths, with a folder in place of its entries where those are many.
    fn by_folder(&self, paths: BTreeSet<PathBuf>) -> Result<Vec<String>, UserError> {
        let folders: BTreeSet<&Path> = paths.iter().filter_map(|path| path.parent()).collect();
        let mut links: Vec<&Path> = Vec::new();
        for folder in folders {
            if links.iter().any(|link| folder.starts_with(link)) {
                continue;
            }
            let inside = paths.iter().filter(|path| path.parent() == Some(folder));
            let inside: Vec<&Path> = inside.map(PathBuf::as_path).collect();
            // Code must be copied, or a run would see later edits.
            let has_code =
                || folder.parent().is_none() || self.entries(folder).iter().any(|it| is_script(it));
            if inside.len() > MOST_LINKS && !has_code() {
                links.push(folder);
            } else if inside.len() <= MOST_LINKS * MOST_LINKS {
                links.extend(inside);
            } else {
                let first = printable(&inside[0].to_string_lossy());
                return Err(UserError::new(
                    format!("the script names {}, such as {first}", count(inside.len(), "file")),
                    "move them to a folder of their own, and name that in the job's `link`",
                ));
            }
        }
        links.sort_unstable();
        Ok(links.iter().filter_map(|path| Some(path.to_str()?.to_owned())).collect())
    }
}

fn is_never_linked(path: &Path) -> bool {
    path.starts_with("runs")
        || path.iter().any(|part| NEVER_LINKED.iter().any(|name| part == *name))
}

/// Returns whether a name matches a pattern in which `*` stands for any text, as in a shell.
fn fits(name: &str, pattern: &str) -> bool {
    let (start, rest) = pattern.split_once('*').unwrap_or((pattern, ""));
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
    let after = |text, part| Some(str::split_once(text, part)?.1);
    (!name.starts_with('.') || start.starts_with('.'))
        && between.and_then(|text| middle.split('*').try_fold(text, after)).is_some()
}
