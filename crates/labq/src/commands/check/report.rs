//! Shows findings as a compiler would, or as JSON.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use labq_advice::finding::{Finding, Severity};
use labq_core::text::{count, printable};
use serde_json::json;

use crate::failure::{Outcome, Result, within};
use crate::ui;

/// The findings of one check.
#[derive(Debug, Default)]
pub struct Checked {
    /// The file that their spans are in.
    pub source: Option<Source>,
    pub findings: Vec<Finding>,
}

/// A file that was checked.
#[derive(Debug)]
pub struct Source {
    pub path: String,
    pub text: String,
}

impl From<Vec<Finding>> for Checked {
    fn from(findings: Vec<Finding>) -> Self {
        Self { source: None, findings }
    }
}

/// Prints all findings. The outcome is unsuccessful if one of them is an error.
pub fn show(all: &[Checked], as_json: bool) -> Result<Outcome> {
    let each = || all.iter().flat_map(|c| c.findings.iter().map(|f| (c.source.as_ref(), f)));
    let of = |severity| each().filter(|(_, finding)| finding.severity == severity).count();
    let errors = of(Severity::Error);
    let warnings = of(Severity::Warning);
    if as_json {
        ui::json(&json!({"findings": each().map(as_value).collect::<Vec<_>>()}))?;
    } else {
        each().map(rendered).try_for_each(ui::result)?;
        ui::say(match (errors, warnings) {
            (0, 0) => "No mistakes found.".to_owned(),
            _ => format!("{}, {}.", count(errors, "error"), count(warnings, "warning")),
        });
    }
    Ok(if errors > 0 { Outcome::Unsuccessful } else { Outcome::Success })
}

fn as_value((source, finding): (Option<&Source>, &Finding)) -> serde_json::Value {
    let line =
        source.zip(finding.span.clone()).map(|(source, span)| Excerpt::of(source, span).number);
    json!({
        "code": finding.code,
        "severity": finding.severity,
        "file": source.map(|source| &source.path),
        "line": line,
        "message": finding.message,
        "fix": finding.fix,
        "fixable": !finding.edits.is_empty(),
    })
}

fn rendered((source, finding): (Option<&Source>, &Finding)) -> String {
    let level = match finding.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Note => Level::NOTE,
    };
    let mut group = Group::with_title(level.primary_title(&finding.message).id(finding.code));
    let place = source.zip(finding.span.clone());
    let excerpt = place.map(|(source, span)| Excerpt::of(source, span));
    if let Some(Excerpt { path, number, line, span }) = &excerpt {
        let snippet = Snippet::source(line).path(path).line_start(*number).fold(false);
        group = group.element(snippet.annotation(AnnotationKind::Primary.span(span.clone())));
    }
    if !finding.fix.is_empty() {
        let offer = if finding.edits.is_empty() { "" } else { " (--fix does this)" };
        group = group.element(Level::HELP.message(format!("{}{offer}", finding.fix)));
    }
    format!("{}\n", Renderer::styled().render(&[group]))
}

/// The line where a finding starts, cut to a length and a content that suit a terminal.
struct Excerpt {
    path: String,
    number: usize,
    line: String,
    span: Range<usize>,
}

impl Excerpt {
    /// The most characters that are shown before the span, of it, and after it.
    const MOST: usize = 100;

    fn of(Source { path, text }: &Source, span: Range<usize>) -> Self {
        let span = within(text, span);
        let start = text[..span.start].rfind('\n').map_or(0, |at| at + 1);
        let rest = text[span.start..].lines().next().unwrap_or_default();
        let (marked, after) = rest.split_at(span.len().min(rest.len()));
        let before = &text[start..span.start];
        let skipped = before.chars().count().saturating_sub(Self::MOST);
        let mut line: String = before.chars().skip(skipped).map(harmless).collect();
        let cut = |part: &str| part.chars().take(Self::MOST).map(harmless).collect::<String>();
        let marked = cut(marked);
        let span = line.len()..line.len() + marked.len();
        line.extend([marked, cut(after)]);
        Self { path: printable(path), number: text[..start].matches('\n').count() + 1, line, span }
    }
}

fn harmless(character: char) -> char {
    if character.is_control() && character != '\t' {
        char::REPLACEMENT_CHARACTER
    } else {
        character
    }
}
