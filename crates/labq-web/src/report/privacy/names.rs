//! Hides the names of users and hosts, wherever they stand as whole words.

use std::collections::BTreeMap;

use labq_view::words::is_among;

/// Accounts and hosts of these names tell nothing of anybody, and metrics have the same words.
const IMPERSONAL: &str = "
    root admin user guest ubuntu local localhost login node host server gpu cpu cluster
    train test dev val eval data model run runner";

/// What stands in for each name, by the name in lower case.
#[derive(Debug, Default)]
pub struct Names(BTreeMap<String, &'static str>);

impl Names {
    pub fn add(&mut self, name: &str, stand_in: &'static str) {
        let name = name.trim().to_ascii_lowercase();
        let is_telling = name.len() > 1 && name.contains(char::is_alphabetic);
        if is_telling && !is_among(&name, IMPERSONAL) {
            self.0.entry(name).or_insert(stand_in);
        }
    }

    pub fn hide(&self, text: &str) -> String {
        let (mut shown, mut at) = (String::new(), 0);
        let lower = text.to_ascii_lowercase();
        // The longest first, so that `lab1.example.org` goes whole.
        let present: Vec<_> =
            self.0.iter().rev().filter(|(name, _)| lower.contains(*name)).collect();
        while let Some(letter) = text[at..].chars().next() {
            let stands_here = |name: &str| {
                lower[at..].starts_with(name)
                    && !text[..at].ends_with(char::is_alphabetic)
                    && !text[at + name.len()..].starts_with(char::is_lowercase)
            };
            if let Some((name, stand_in)) = present.iter().find(|(name, _)| stands_here(name)) {
                shown.push_str(stand_in);
                at += name.len();
            } else {
                shown.push(letter);
                at += letter.len_utf8();
            }
        }
        shown
    }
}
