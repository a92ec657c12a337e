//! Turns the paths in a run's record into those of its replay.

use std::collections::BTreeMap;
use std::path::Path;

/// The starts of paths, each with what takes its place.
#[derive(Debug, Default)]
pub struct PathMap(BTreeMap<String, String>);

impl PathMap {
    /// Maps `from` to `to`. A start that has been given before keeps its first replacement.
    pub fn add(&mut self, from: &Path, to: &Path) {
        let text = |path: &Path| path.components().as_path().to_string_lossy().into_owned();
        if from.is_absolute() && from.parent().is_some() {
            self.0.entry(text(from)).or_insert_with(|| text(to));
        }
    }

    /// Replaces in one pass, and takes the longest start that fits.
    pub fn apply(&self, text: &str) -> String {
        let (mut result, mut at) = (String::new(), 0);
        while let Some(character) = text[at..].chars().next() {
            // Of two that fit, one starts with the other, and so sorts after it.
            let fitting = self.0.iter().rev().find(|(from, _)| is_path_at(text, at, from));
            match fitting {
                Some((from, to)) => {
                    result.push_str(to);
                    at += from.len();
                }
                None => {
                    result.push(character);
                    at += character.len_utf8();
                }
            }
        }
        result
    }
}

/// Whether a path starts here with all of the folders of `start`.
fn is_path_at(text: &str, at: usize, start: &str) -> bool {
    let is_in_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
    let Some(rest) = text[at..].strip_prefix(start) else { return false };
    let before = &text[..at];
    // A short option may have its value attached, as in `-o/out`.
    let option = before.rsplit(char::is_whitespace).next().unwrap_or_default();
    let is_option = option.len() == 2 && option.starts_with('-');
    !rest.starts_with(is_in_name) && (is_option || !before.ends_with(is_in_name))
}

#[test]
fn only_whole_folders_are_replaced_and_only_once() {
    let mut map = PathMap::default();
    map.add("/p".as_ref(), "/p/again/code".as_ref());
    map.add("/p/models".as_ref(), "/p/again/data".as_ref());
    assert_eq!(
        map.apply("a=/p/models/x:/p/models2 -o/p /p2 /q/p"),
        "a=/p/again/data/x:/p/again/code/models2 -o/p/again/code /p2 /q/p"
    );
}
