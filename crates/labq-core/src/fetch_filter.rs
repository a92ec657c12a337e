//! A job's `fetch`: which of the files in `saves/` come home unasked.

use std::path::Path;

use globset::GlobSet;

use crate::UserError;
use crate::text::printable;

#[derive(Debug, Clone)]
pub struct FetchFilter(Vec<Rule>);

#[derive(Debug, Clone)]
struct Rule {
    matcher: GlobSet,
    excludes: bool,
    is_for_folders: bool,
}

impl FetchFilter {
    pub fn new(patterns: &[impl AsRef<str>]) -> Result<Self, UserError> {
        let rules = patterns.iter().map(|pattern| Rule::new(pattern.as_ref()));
        rules.collect::<Result<_, _>>().map(Self)
    }

    /// The last pattern that matches the path, or a folder above it, decides. A list that starts
    /// with an exception can only mean all the rest.
    pub fn has(&self, in_saves: &Path, is_folder: bool) -> bool {
        match self.0.iter().rfind(|rule| rule.covers(in_saves, is_folder)) {
            Some(rule) => !rule.excludes,
            None => self.0.first().is_some_and(|rule| rule.excludes),
        }
    }
}

impl Rule {
    fn new(written: &str) -> Result<Self, UserError> {
        let text = written.strip_prefix('!').unwrap_or(written);
        let glob = text.trim_end_matches('/');
        let first = glob.split('/').next().unwrap_or_default();
        if ["", "~", "saves", "{out}"].contains(&first)
            || glob == "."
            || glob.split('/').any(|part| part == "..")
        {
            return Err(UserError::new(
                format!("`{}` is no pattern inside saves/", printable(written)),
                "start from what is in {out}, like \"*.json\" or \"plots/\"",
            ));
        }
        let anchored = match glob.strip_prefix("./") {
            Some(rest) => rest.to_owned(),
            None if glob.contains('/') => glob.to_owned(),
            None => format!("**/{glob}"),
        };
        Ok(Self {
            matcher: crate::inputs::glob::compile(&anchored, written)?,
            excludes: written.starts_with('!'),
            is_for_folders: text.ends_with('/'),
        })
    }

    fn covers(&self, path: &Path, is_folder: bool) -> bool {
        let candidates = path.ancestors().skip((self.is_for_folders && !is_folder).into());
        candidates.filter(|path| path.file_name().is_some()).any(|path| self.matcher.is_match(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(patterns: &[&str]) -> Vec<&'static str> {
        let wanted = FetchFilter::new(patterns).unwrap();
        let files = ["a.json", "plots", "ckpt/best.pt", "ckpt/last.pt", "x/a.json", "x/plots/p"];
        files.into_iter().filter(|file| wanted.has(Path::new(file), false)).collect()
    }

    #[test]
    fn a_name_matches_at_any_depth_and_a_path_from_the_top() {
        assert_eq!(chosen(&["*.json"]), ["a.json", "x/a.json"]);
        assert_eq!(chosen(&["./*.json"]), ["a.json"]);
        assert_eq!(chosen(&["plots"]), ["plots", "x/plots/p"]);
        assert_eq!(chosen(&["plots/", "ckpt/b*"]), ["ckpt/best.pt", "x/plots/p"]);
        assert!(chosen(&[]).is_empty());
    }

    #[test]
    fn the_last_match_decides() {
        assert_eq!(chosen(&["!ckpt/", "!x", "best.pt"]), ["a.json", "plots", "ckpt/best.pt"]);
        assert_eq!(chosen(&["ckpt", "!last.*"]), ["ckpt/best.pt"]);
    }

    #[test]
    fn what_could_match_nothing_is_refused() {
        for pattern in ["", "!", ".", "/a", "~/a", "../a", "saves/a", "{out}/a", "a[", "{a"] {
            assert!(FetchFilter::new(&[pattern]).is_err(), "{pattern}");
        }
    }
}
