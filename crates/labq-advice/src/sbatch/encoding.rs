//! Finds the damage that editors, mail and web pages do to a script on its way to the cluster.

use std::ops::Range;

use labq_core::text::count;

use super::directives;
use super::release::Release;
use super::shell::{self, Command, Shell};
use super::{Script, codes, header, is_for_a_shell};
use crate::finding::{Finding, Severity};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// Reports a file that is empty or binary. No other finding is then worth making.
pub fn not_a_script(text: &str) -> Option<Finding> {
    let (message, at) = match text.find('\0') {
        Some(at) => ("sbatch takes no file with a NUL byte", at..at + 1),
        None if text.trim().is_empty() => ("the file is empty", 0..0),
        None => return None,
    };
    Some(Finding::error("not-a-script", message, "name a batch script, in plain text").at(at))
}

/// Returns all damage to the script, with edits where a repair is safe.
pub fn find(script: &Script, release: Release) -> Vec<Finding> {
    let text = script.text();
    let start = text.len() - text.trim_start_matches(BYTE_ORDER_MARK).len();
    let mut findings = Vec::new();
    if script.was_utf16 {
        let finding = Finding::error("utf-16", "the file is in UTF-16", "save it as UTF-8");
        findings.push(finding.at(0..0).replacing(0..0, ""));
    }
    if start > 0 {
        let message = "the file starts with an invisible byte-order mark, which hides its #!";
        let finding = Finding::error("byte-order-mark", message, "save it as UTF-8 without BOM");
        findings.push(finding.at(0..start).replacing(0..start, ""));
    }
    let shell = shell::read(text);
    findings.extend(line_ends(text));
    findings.extend(first_line(text, start));
    findings.extend(lost_hashes(text, &shell));
    findings.extend(in_directives(text, start, release));
    findings.extend(in_commands(text, &shell));
    findings
}

/// Reports line ends that are not Unix's.
fn line_ends(text: &str) -> Option<Finding> {
    // The classic Mac's lone CR makes a script one long comment.
    let is_lone = !text.trim_end().contains('\n');
    let ends = if is_lone { pattern!(r"\r\n?") } else { pattern!(r"\r+\n") };
    let ends: Vec<Range<usize>> = ends.matches(text).map(|end| end.range()).collect();
    let kind = if is_lone { "a carriage return" } else { "Windows' CRLF" };
    let message = format!("the file has {kind} at the end of {}", count(ends.len(), "line"));
    let first = ends.first()?.start;
    let finding = Finding::error("crlf", message, "save it with Unix line ends").at(first..first);
    Some(ends.into_iter().fold(finding, |finding, end| finding.replacing(end, "\n")))
}

/// Reports a missing or mangled `#!`. `start` is the offset after any byte-order mark.
fn first_line(text: &str, start: usize) -> Option<Finding> {
    let text = &text[start..];
    let rest = text.trim_start();
    let at = start + text.len() - rest.len();
    let line = at..at + rest.find(['\r', '\n']).unwrap_or(rest.len());
    let finding = |message, fix| Finding::error("no-shebang", message, fix).at(line.clone());
    Some(match pattern!(r"^(#!|! ?/|# +!/|#/(?:usr/)?bin/)").groups(rest) {
        Some(["#!"]) if at == start => return None,
        Some(["#!"]) => finding("sbatch wants #! as the very first two characters", "move it up")
            .replacing(start..at, ""),
        Some([mangled]) => {
            let message = if mangled.starts_with('!') {
                "the first line has lost the # of its #!"
            } else {
                "the first line must start with #! exactly"
            };
            let path = at + mangled.find('/').unwrap_or_default();
            finding(message, "start it with #!").replacing(start..path, "#!")
        }
        None => finding("the first line names no interpreter", "start with #!/bin/bash"),
    })
}

/// Reports directives without their `#`. Markdown and chat programs take it for a heading, and drop
/// it.
fn lost_hashes(text: &str, shell: &Shell) -> Option<Finding> {
    let has_lost_hash = |command: &&Command| {
        let written = &text[command.span.clone()];
        pattern!(r"^SBATCH\s+[-\u{2010}-\u{2015}\u{2212}]").is_match(written)
    };
    let starts: Vec<usize> =
        shell.commands.iter().filter(has_lost_hash).map(|c| c.span.start).collect();
    let message = format!(
        "the # was lost from {}, as happens in pasting; sbatch reads none of them",
        count(starts.len(), "directive")
    );
    let first = *starts.first()?;
    let finding = Finding::error("lost-hash", message, "start each line with #SBATCH");
    Some(starts.into_iter().fold(finding.at(first..first + "SBATCH".len()), |finding, at| {
        finding.replacing(text[..at].trim_end_matches([' ', '\t']).len()..at, "#")
    }))
}

/// Reports typographic characters in directives. They are errors where sbatch refuses the line.
/// Elsewhere a dash may well be meant.
fn in_directives(text: &str, start: usize, release: Release) -> Vec<Finding> {
    let unmarked = &text[start..];
    let directives = directives::read(unmarked);
    let header_findings = header::read(unmarked, &directives, release).findings;
    let spans =
        header_findings.into_iter().filter(codes::is_refusal).filter_map(|finding| finding.span);
    let mut refused: Vec<Range<usize>> = spans.collect();
    refused.sort_unstable_by_key(|span| span.start);
    let typography = |span: &Range<usize>, severity| Typography {
        text,
        span: start + span.start..start + span.end,
        severity,
    };
    let mut findings = Vec::new();
    for line in &directives.lines {
        let next = refused.get(refused.partition_point(|span| span.start < line.start));
        let is_refused = next.is_some_and(|span| line.contains(&span.start));
        let severity = if is_refused { Severity::Error } else { Severity::Warning };
        let typography = typography(line, severity);
        findings.extend(typography.spaces());
        findings.extend(typography.quotes());
    }
    refused.dedup();
    for span in &refused {
        findings.extend(typography(span, Severity::Error).dashes(LineKind::Directive));
    }
    findings
}

/// Reports typographic characters in commands.
fn in_commands(text: &str, shell: &Shell) -> Vec<Finding> {
    if !is_for_a_shell(text) {
        return Vec::new();
    }
    let mut findings = Vec::new();
    let is_code = |command: &&Command| {
        !["echo", "printf", "SBATCH"].contains(&command.program())
            && !text[command.span.clone()].starts_with(BYTE_ORDER_MARK)
    };
    for command in shell.commands.iter().filter(is_code) {
        // Substitutions and here-documents nest quotes, which `Typography` does not follow.
        let words = command.words.iter().take_while(|word| !word.text.contains("$("));
        let span = command.span.start..words.last().map_or(command.span.start, |w| w.span.end);
        let typography = Typography { text, span, severity: Severity::Warning };
        findings.extend(typography.spaces());
        findings.extend(typography.quotes());
        findings.extend(typography.dashes(LineKind::Command));
    }
    findings
}

/// Whether a line is read by sbatch or by the shell.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LineKind {
    Directive,
    Command,
}

/// Looks for a word processor's characters in one directive or command.
struct Typography<'a> {
    text: &'a str,
    span: Range<usize>,
    severity: Severity,
}

impl Typography<'_> {
    /// Returns the wanted characters that are outside plain quotes. Inside quotes, they are likely
    /// meant.
    fn unquoted(&self, is_wanted: fn(char) -> bool) -> Vec<(Range<usize>, char)> {
        let mut quote = None;
        let is_unquoted = |&(_, character): &(usize, char)| {
            match character {
                '"' | '\'' if quote.is_none() => quote = Some(character),
                _ if quote == Some(character) => quote = None,
                _ => {}
            }
            quote.is_none() && is_wanted(character)
        };
        let with_span = |(at, character): (usize, char)| {
            let at = self.span.start + at;
            (at..at + character.len_utf8(), character)
        };
        self.text[self.span.clone()].char_indices().filter(is_unquoted).map(with_span).collect()
    }

    fn spaces(&self) -> Option<Finding> {
        let found = self.unquoted(|c| !c.is_ascii() && (c.is_whitespace() || c == '\u{200b}'));
        let message = "this is a no-break space or its like, which parts no words";
        let finding = Finding::new(self.severity, "no-break-space", message, "type a plain space");
        let finding = finding.at(found.first()?.0.clone());
        Some(found.into_iter().fold(finding, |finding, (span, space)| {
            finding.replacing(span, if space.is_whitespace() { " " } else { "" })
        }))
    }

    /// Reports typographic quotes. Only a pair around a word or a value is repaired, since an
    /// apostrophe is not a quote.
    fn quotes(&self) -> Option<Finding> {
        let found = self.unquoted(|character| ('‘'..='‟').contains(&character));
        let (first, _) = found.first()?;
        let opens = |(span, _): &(Range<usize>, char)| {
            self.text[..span.start]
                .ends_with(|before: char| before.is_whitespace() || before == '=')
        };
        let (pairs, odd) = found.as_chunks();
        let are_pairs = odd.is_empty() && pairs.iter().all(|[open, _]| opens(open));
        let message = "this is a typographic quote, which quotes nothing and stays in the value";
        let finding = Finding::new(self.severity, "typographic-quote", message, "type \" or '");
        let finding = finding.at(first.clone());
        if !are_pairs {
            return found.first().is_some_and(opens).then_some(finding);
        }
        Some(pairs.iter().fold(finding, |finding, [(open, kind), (close, _)]| {
            let plain = if *kind < '“' { "'" } else { "\"" };
            finding.replacing(open.clone(), plain).replacing(close.clone(), plain)
        }))
    }

    /// Reports typographic dashes. In a command, only those that start a word count, since a file's
    /// name may contain one.
    fn dashes(&self, line: LineKind) -> Option<Finding> {
        let is_directive = line == LineKind::Directive;
        let message = "this is a typographic dash, not a hyphen";
        let mut finding = Finding::new(self.severity, "typographic-dash", message, "type - or --");
        let is_dash = |c| ('\u{2010}'..='\u{2015}').contains(&c) || c == '\u{2212}';
        for (span, dash) in self.unquoted(is_dash) {
            let before = &self.text[..span.start];
            let after = &self.text[span.end..self.span.end];
            let starts_word = before.ends_with(char::is_whitespace) || before.ends_with("SBATCH");
            let starts_option = starts_word && after.starts_with(|c: char| !c.is_whitespace());
            if !is_directive && !starts_option {
                continue;
            }
            finding.span.get_or_insert(span.clone());
            // One long dash stands for two hyphens as often as for one.
            let is_long = starts_word && pattern!(r"^[a-z][-a-z_]").is_match(after);
            let could_be_letters = pattern!(r"^[a-z]{2,4}(\s|$)").is_match(after) && dash != '—';
            if is_directive || !could_be_letters {
                finding = finding.replacing(span, if is_long { "--" } else { "-" });
            }
        }
        finding.span.is_some().then_some(finding)
    }
}
