//! Shows findings as a compiler would, or as JSON.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use labq_advice::finding::{Finding, Severity};
use labq_core::text::count;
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

pub fn show(all: &[Checked], as_json: bool) -> Result<Outcome> {
    let each = || all.iter().flat_map(|c| c.findings.iter().map(|f| (c.source.as_ref(), f)));
    let of = |severity| each().filter(|(_, finding)| finding.severity == severity).count();
    let (errors, warnings) = (of(Severity::Error), of(Severity::Warning));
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
    let line = source.zip(finding.span.clone()).map(|(Source { text, .. }, span)| {
        text[..within(text, span).start].matches('\n').count() + 1
    });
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
    if let Some((Source { path, text }, span)) = source.zip(finding.span.clone()) {
        let place = AnnotationKind::Primary.span(within(text, span));
        group = group.element(Snippet::source(text).path(path).annotation(place));
    }
    if !finding.fix.is_empty() {
        group = group.element(Level::HELP.message(&finding.fix));
    }
    format!("{}\n", Renderer::styled().render(&[group]))
}
