//! Regular expressions that are compiled on first use, since a script needs few of them.

use std::sync::OnceLock;

use regex::Regex;

/// Returns a `&'static Pattern` for a literal regular expression.
macro_rules! pattern {
    ($source:literal) => {{
        static PATTERN: $crate::sbatch::pattern::Pattern =
            $crate::sbatch::pattern::Pattern::new($source);
        &PATTERN
    }};
}

/// A regular expression that is compiled on first use.
pub struct Pattern {
    source: &'static str,
    compiled: OnceLock<Option<Regex>>,
}

impl Pattern {
    pub const fn new(source: &'static str) -> Self {
        Self { source, compiled: OnceLock::new() }
    }

    fn regex(&self) -> Option<&Regex> {
        let regex = self.compiled.get_or_init(|| Regex::new(self.source).ok());
        debug_assert!(regex.is_some(), "{} does not compile", self.source);
        regex.as_ref()
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex().is_some_and(|regex| regex.is_match(text))
    }

    /// Returns the capture groups of the first match. A group that took no part is empty.
    pub fn groups<'a, const N: usize>(&self, text: &'a str) -> Option<[&'a str; N]> {
        let found = self.regex()?.captures(text)?;
        Some(std::array::from_fn(|at| found.get(at + 1).map_or("", |group| group.as_str())))
    }

    pub fn matches<'a>(&self, text: &'a str) -> impl Iterator<Item = regex::Match<'a>> {
        self.regex().into_iter().flat_map(|regex| regex.find_iter(text))
    }
}
