//! The part of a repository's history that runs get: `HEAD`, and what `git describe` needs.

use std::collections::BTreeSet;
use std::path::Path;

use super::git;

/// How many commits back to go at most. A tag that lies further back is left out.
const MAX_COMMITS: usize = 1000;

/// The commits and tags that a copy's repository gets.
#[derive(Debug, Default)]
pub struct History {
    pub commits: BTreeSet<String>,
    /// The commits whose parents are left out.
    pub shallow: BTreeSet<String>,
    /// The tags on these commits, each with its object and then its full name.
    pub tags: Vec<(String, String)>,
}

impl History {
    /// Collects the history back to the nearest tag, if there is one.
    pub fn of(root: &Path, head: &str) -> Self {
        let alone = BTreeSet::from([head.to_owned()]);
        let mut history = Self { commits: alone.clone(), shallow: alone, tags: Vec::new() };
        let format = "--format=%(objectname) %(refname) %(*objectname)";
        let Some(tags) = git::line(root, &["for-each-ref", format, "refs/tags"]) else {
            return history;
        };
        // Plain `git describe` passes over lightweight tags.
        let annotated: &[&str] = &["describe", "--abbrev=0", head];
        let any: &[&str] = &["describe", "--abbrev=0", "--tags", head];
        let back_to_nearest = |arguments| {
            let tag = format!("refs/tags/{}^{{commit}}", git::line(root, arguments)?);
            Self::back_to(root, head, git::line(root, &["rev-parse", &tag])?)
        };
        if let Some(longer) = back_to_nearest(annotated).or_else(|| back_to_nearest(any)) {
            history = longer;
        }
        for line in tags.lines() {
            let words: Vec<&str> = line.split_whitespace().collect();
            let [object, name, peeled @ ..] = words.as_slice() else { continue };
            if history.commits.contains(*peeled.first().unwrap_or(object)) {
                history.tags.push((object.to_string(), name.to_string()));
            }
        }
        history
    }

    /// Collects the history back to `base`, or returns `None` if that is too long.
    ///
    /// It goes further back where a merged branch began earlier. Otherwise git would count that
    /// branch's start among the commits since the tag.
    fn back_to(root: &Path, head: &str, base: String) -> Option<Self> {
        let limit = format!("--max-count={MAX_COMMITS}");
        let stop = format!("^{base}");
        let listed = git::line(root, &["rev-list", "--parents", "--boundary", &limit, head, &stop]);
        let mut history = Self::default();
        let mut ends = BTreeSet::from([base.clone()]);
        for line in listed.iter().flat_map(|text| text.lines()) {
            let (commit, parents) = line.split_once(' ').unwrap_or((line, ""));
            if let Some(end) = commit.strip_prefix('-') {
                ends.insert(end.to_owned());
                continue;
            }
            history.commits.insert(commit.to_owned());
            // The project may itself be a shallow clone.
            if parents.is_empty() {
                history.shallow.insert(commit.to_owned());
            }
        }
        if history.commits.len() >= MAX_COMMITS {
            return None;
        }
        if ends.len() > 1 {
            let mut arguments = vec!["merge-base", "--octopus"];
            arguments.extend(ends.iter().map(String::as_str));
            let earlier = git::line(root, &arguments).filter(|earlier| *earlier != base);
            if let Some(longer) = earlier.and_then(|earlier| Self::back_to(root, head, earlier)) {
                return Some(longer);
            }
        }
        history.commits.extend(ends.iter().cloned());
        history.shallow.extend(ends);
        Some(history)
    }
}
