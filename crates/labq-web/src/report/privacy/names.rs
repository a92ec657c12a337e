//! Hides the names of users and hosts, wherever they stand as whole words.

use std::collections::BTreeMap;

use labq_view::words::is_among;

/// The names of accounts and hosts that identify nobody. Metrics use the same words, so they are
/// not hidden.
const IMPERSONAL: &str = "
    root admin user guest ubuntu local localhost login node host server gpu cpu cluster
    train test dev val eval data model run runner";

/// The replacement for each name, keyed by the name in lower case.
#[derive(Debug, Default)]
pub struct Names(BTreeMap<String, &'static str>);

impl Names {
    /// Adds a name to hide, unless it could identify nobody.
    pub fn add(&mut self, name: &str, replacement: &'static str) {
        let name = name.trim().to_ascii_lowercase();
        let could_identify = name.len() > 1 && name.contains(char::is_alphabetic);
        if could_identify && !is_among(&name, IMPERSONAL) {
            self.0.entry(name).or_insert(replacement);
        }
    }

    /// Returns `text` with each known name replaced.
    pub fn hide(&self, text: &str) -> String {
        let mut shown = String::new();
        let mut at = 0;
        let lower = text.to_ascii_lowercase();
        // Longer names come before their prefixes, so that `lab1.example.org` is hidden whole.
        let present: Vec<_> =
            self.0.iter().rev().filter(|(name, _)| lower.contains(*name)).collect();
        while let Some(letter) = text[at..].chars().next() {
            let is_word_here = |name: &str| {
                lower[at..].starts_with(name)
                    && !text[..at].ends_with(char::is_alphabetic)
                    && !text[at + name.len()..].starts_with(char::is_lowercase)
            };
            if let Some((name, replacement)) = present.iter().find(|(name, _)| is_word_here(name)) {
                shown.push_str(replacement);
                at += name.len();
            } else {
                shown.push(letter);
                at += letter.len_utf8();
            }
        }
        shown
    }
}
