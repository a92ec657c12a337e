//! A job's `fetch`: which of the files in `saves/` are downloaded without being asked for.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::UserError;
use crate::inputs::glob;
use crate::text::printable;

/// Patterns as in `.gitignore`, but for the files to take.
///
/// Each has a matcher of its own, since the last pattern decides here even if it names a folder
/// and an earlier one names the file.
#[derive(Debug, Clone)]
pub struct FetchFilter(Vec<Gitignore>);

impl FetchFilter {
    pub fn new(patterns: &[impl AsRef<str>]) -> Result<Self, UserError> {
        patterns.iter().map(|pattern| compile(pattern.as_ref())).collect::<Result<_, _>>().map(Self)
    }

    /// Whether a path in `saves/` is downloaded. A list that starts with an exception can only
    /// mean all the rest.
    pub fn includes(&self, in_saves: &Path, is_folder: bool) -> bool {
        for pattern in self.0.iter().rev() {
            let found = pattern.matched_path_or_any_parents(in_saves, is_folder);
            if !found.is_none() {
                return !found.is_whitelist();
            }
        }
        self.0.first().is_some_and(|first| first.num_whitelists() > 0)
    }
}

fn compile(written: &str) -> Result<Gitignore, UserError> {
    let (negation, pattern) = written.split_at(usize::from(written.starts_with('!')));
    let first = pattern.split('/').next().unwrap_or_default();
    if ["", "~", "saves", "{out}"].contains(&first)
        || pattern.trim_end_matches('/') == "."
        || pattern.split('/').any(|part| part == "..")
    {
        return Err(UserError::new(
            format!("`{}` is no pattern inside saves/", printable(written)),
            "start from what is in {out}, like \"*.json\" or \"plots/\"",
        ));
    }
    glob::check_length(written)?;
    let line = match pattern.strip_prefix("./") {
        Some(rest) => format!("{negation}/{rest}"),
        None if written.starts_with('#') => format!("\\{written}"),
        None => written.to_owned(),
    };
    let mut builder = GitignoreBuilder::new(".");
    let added = builder.allow_unclosed_class(false).add_line(None, &line);
    added.and_then(|builder| builder.build()).map_err(|error| match error {
        ignore::Error::Glob { err, .. } => glob::invalid(written, &err),
        other => glob::invalid(written, &other.to_string()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(patterns: &[&str]) -> Vec<&'static str> {
        let wanted = FetchFilter::new(patterns).unwrap();
        let files = ["a.json", "plots", "ckpt/best.pt", "ckpt/last.pt", "x/a.json", "x/plots/p"];
        files.into_iter().filter(|file| wanted.includes(Path::new(file), false)).collect()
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
