//! The rules that give an error its code. They are data, in `rules.toml`.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Regex, RegexBuilder, RegexSet, RegexSetBuilder};
use serde::Deserialize;

use super::lines::Line;

/// One way in which a log shows a cause. `rules.toml` explains the keys.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub code: String,
    pattern: String,
    near: Option<String>,
    #[serde(default)]
    pub explains: Vec<String>,
    #[cfg_attr(not(test), expect(dead_code, reason = "only the tests read it"))]
    pub sample: String,
    pub advice: String,
    #[serde(skip)]
    compiled: OnceLock<Option<Regex>>,
    #[serde(skip)]
    compiled_near: OnceLock<Option<Regex>>,
}

#[derive(Debug, Default, Deserialize)]
struct RuleFile {
    rule: Vec<Rule>,
}

/// All rules. A test checks that the file and its patterns are valid.
pub static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    toml::from_str::<RuleFile>(include_str!("rules.toml")).unwrap_or_default().rule
});

static PATTERNS: LazyLock<RegexSet> =
    LazyLock::new(|| pattern_set(RULES.iter().map(|rule| &rule.pattern)));

/// Compiles a pattern for ASCII, which is many times quicker than for Unicode.
pub fn pattern(source: &str) -> Option<Regex> {
    RegexBuilder::new(source).unicode(false).build().ok()
}

pub fn pattern_set(sources: impl IntoIterator<Item = impl AsRef<str>>) -> RegexSet {
    RegexSetBuilder::new(sources).unicode(false).build().unwrap_or_default()
}

/// Whether the pattern of any rule matches a line.
pub fn is_known(line: &str) -> bool {
    PATTERNS.is_match(line.as_bytes())
}

/// Returns the first rule for an error, which these lines lead up to.
pub fn rule_for(error: &str, before: &[Line]) -> Option<&'static Rule> {
    let matching = PATTERNS.matches(error.as_bytes()).into_iter().filter_map(|at| RULES.get(at));
    matching.into_iter().find(|rule| {
        let near = rule.compiled_near.get_or_init(|| pattern(rule.near.as_ref()?));
        let mut texts = before.iter().map(|line| line.text.as_str()).chain([error]);
        near.as_ref().is_none_or(|near| texts.any(|text| near.is_match(text.as_bytes())))
    })
}

/// Returns the first rule with a code.
pub fn with_code(code: &str) -> Option<&'static Rule> {
    RULES.iter().find(|rule| rule.code == code)
}

impl Rule {
    fn regex(&self) -> Option<&Regex> {
        self.compiled.get_or_init(|| pattern(&self.pattern)).as_ref()
    }

    /// Returns the bytes of a text that the pattern matches.
    pub fn find(&self, text: &str) -> Option<Range<usize>> {
        Some(self.regex()?.find(text.as_bytes())?.range())
    }

    /// Returns what the pattern's first matching group holds.
    pub fn name_in(&self, text: &str) -> Option<String> {
        let name = self.regex()?.captures(text.as_bytes())?.iter().skip(1).flatten().next()?;
        Some(String::from_utf8_lossy(name.as_bytes()).into_owned())
    }
}

#[test]
fn every_pattern_compiles() {
    toml::from_str::<RuleFile>(include_str!("rules.toml")).unwrap();
    for source in RULES.iter().flat_map(|rule| rule.near.iter().chain([&rule.pattern])) {
        assert!(pattern(source).is_some(), "{source}");
    }
    assert_eq!(PATTERNS.len(), RULES.len());
}
