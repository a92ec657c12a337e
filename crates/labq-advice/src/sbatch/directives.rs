//! Finds a script's directives, and splits them into words as sbatch does, which is not as a shell
//! would.

use std::ops::Range;

use super::shown;
use crate::finding::Finding;

/// Reading stops after this many mistakes, since nobody would look at more.
pub const MOST_MISTAKES: usize = 300;

/// One word of a directive or a command.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Word {
    /// The word without its quotes.
    pub text: String,
    pub span: Range<usize>,
}

/// The `#SBATCH` lines that sbatch reads.
#[derive(Debug, Default)]
pub struct Directives {
    /// The words of each component of a heterogeneous job. Most scripts have one.
    pub components: Vec<Vec<Word>>,
    /// The span of each directive, without its comment.
    pub lines: Vec<Range<usize>>,
    /// The offset where sbatch stops reading.
    pub end: usize,
    pub findings: Vec<Finding>,
}

/// Returns each line with its offset, and without its line feed.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split_inclusive('\n').scan(0, |next, line| {
        let start = std::mem::replace(next, *next + line.len());
        Some((start, line.trim_end_matches('\n')))
    })
}

/// Does the same as C's `isspace`, which knows nothing beyond ASCII.
pub fn is_space(character: char) -> bool {
    character.is_ascii_whitespace() || character == '\x0b'
}

pub fn read(text: &str) -> Directives {
    let mut directives =
        Directives { components: vec![Vec::new()], end: text.len(), ..Default::default() };
    for (start, line) in lines(text) {
        let Some(rest) = ["#SBATCH", "#SLURM"].iter().find_map(|mark| line.strip_prefix(mark))
        else {
            if line.trim_start_matches(is_space).starts_with(|first| first != '#') {
                directives.end = start;
                break;
            }
            continue;
        };
        let after_mark = start + line.len() - rest.len();
        let mut words = words(rest, after_mark, &mut directives.findings);
        directives.lines.push(start..words.last().map_or(after_mark, |word| word.span.end));
        let separator = words.iter().position(|word| {
            ["hetjob", "packjob"].iter().any(|name| word.text.eq_ignore_ascii_case(name))
        });
        if let Some(skipped) = separator.and_then(|at| words.get(at + 1)) {
            let message = "sbatch skips the rest of a line after `hetjob`";
            let finding = Finding::error("ignored-directive", message, "give it a line of its own");
            directives.findings.push(finding.at(skipped.span.clone()));
        }
        words.truncate(separator.unwrap_or(usize::MAX));
        if let Some(component) = directives.components.last_mut() {
            component.append(&mut words);
        }
        if separator.is_some() {
            directives.components.push(Vec::new());
        }
    }
    directives
}

/// Splits a directive into words. `line` is what follows `#SBATCH` or its like, and lies at
/// `offset` in the script.
pub fn words(line: &str, offset: usize, findings: &mut Vec<Finding>) -> Vec<Word> {
    let mut words = Vec::new();
    let mut rest = line.trim_start_matches(is_space);
    while rest.starts_with(|first| first != '#') && findings.len() < MOST_MISTAKES {
        let start = offset + line.len() - rest.len();
        let (text, length, open_quote) = first_word(rest);
        let word = Word { text, span: start..start + length };
        if rest.starts_with(':') {
            let message = "sbatch takes no `:` here";
            let fix = "part the words with a space alone";
            findings.push(Finding::error("stray-word", message, fix).at(start..start + 1));
            rest = rest[1..].trim_start_matches(is_space);
            continue;
        }
        rest = rest[length..].trim_start_matches(is_space);
        if let Some(quote) = open_quote {
            let message = format!("this {quote} is never closed");
            let fix = "close it on the same line, or put a backslash before it";
            findings.push(Finding::error("unmatched-quote", message, fix).at(word.span.clone()));
        } else if word.text.is_empty() {
            if rest.starts_with(|first| first != '#') {
                let message = format!("this empty word hides {} from sbatch", shown(rest));
                let finding = Finding::error("ignored-directive", message, "remove it");
                findings.push(finding.at(word.span));
            }
            break;
        }
        words.push(word);
    }
    words
}

/// Returns the first word's text, its length as written, and any quote that it leaves open.
fn first_word(line: &str) -> (String, usize, Option<char>) {
    let mut text = String::new();
    let mut quote = None;
    let mut is_escaped = false;
    for (at, character) in line.char_indices() {
        match character {
            // Not even a backslash keeps a space.
            _ if quote.is_none() && is_space(character) => return (text, at, None),
            _ if std::mem::take(&mut is_escaped) => text.push(character),
            '\\' => is_escaped = true,
            _ if quote == Some(character) => quote = None,
            '"' | '\'' if quote.is_none() => quote = Some(character),
            '#' if quote.is_none() => return (text, at, None),
            _ => text.push(character),
        }
    }
    (text, line.len(), quote)
}
