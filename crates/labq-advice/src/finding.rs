//! The findings that checks report.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// How serious a finding is, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Note,
    Warning,
    Error,
}

/// One problem or remark that a check reports.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    /// The finding's identifier. People name it in scripts and comments, so it never changes.
    pub code: &'static str,
    pub severity: Severity,
    pub message: String,
    /// The change to make. It is empty for a note that asks for none.
    pub fix: String,
    /// The bytes that the finding is about, if it is about a file.
    pub span: Option<Range<usize>>,
    /// The edits that `--fix` makes. There are none unless the change is safe.
    pub edits: Vec<Edit>,
}

/// A replacement of the bytes in `span` by `text`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Edit {
    pub span: Range<usize>,
    pub text: String,
}

impl Finding {
    pub fn new(
        severity: Severity,
        code: &'static str,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        let message = message.into();
        let fix = fix.into();
        Self { code, severity, message, fix, span: None, edits: Vec::new() }
    }

    pub fn error(code: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Severity::Error, code, message, fix)
    }

    pub fn warning(code: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Severity::Warning, code, message, fix)
    }

    pub fn note(code: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Severity::Note, code, message, fix)
    }

    /// Points the finding at `span`.
    pub fn at(self, span: Range<usize>) -> Self {
        Self { span: Some(span), ..self }
    }

    /// Adds an edit that replaces `span` with `text`.
    pub fn replacing(mut self, span: Range<usize>, text: &str) -> Self {
        self.edits.push(Edit { span, text: text.to_owned() });
        self
    }
}
