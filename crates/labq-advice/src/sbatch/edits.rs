//! Applies the edits of findings, and maps positions in the result back to the original.

use std::ops::Range;

use crate::finding::{Edit, Finding};

/// Edits in order and without overlaps, each with the offset where its text ends in the result.
pub struct Edits(Vec<(Edit, usize)>);

impl Edits {
    /// Collects the edits of `findings`. Of two that overlap, the later is left for another round.
    pub fn of(findings: &[Finding]) -> Self {
        let mut all: Vec<&Edit> = findings.iter().flat_map(|finding| &finding.edits).collect();
        all.sort_by_key(|edit| (edit.span.start, edit.span.end));
        let mut kept = Vec::new();
        // These are where the last kept edit ends, in the original and in the result.
        let (mut original_end, mut result_end) = (0, 0);
        for edit in all {
            if let Some(gap) = edit.span.start.checked_sub(original_end) {
                result_end += gap + edit.text.len();
                original_end = edit.span.end;
                kept.push((edit.clone(), result_end));
            }
        }
        Self(kept)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn apply(&self, bytes: &[u8]) -> Vec<u8> {
        let mut result = Vec::with_capacity(bytes.len());
        let mut original_end = 0;
        for (Edit { span, text }, _) in &self.0 {
            result.extend(&bytes[original_end..span.start]);
            result.extend(text.as_bytes());
            original_end = span.end;
        }
        result.extend(&bytes[original_end..]);
        result
    }

    /// Moves the spans of a finding about the result to the text before the edits.
    pub fn map_to_original(&self, mut finding: Finding) -> Finding {
        let spans = finding.edits.iter_mut().map(|edit| &mut edit.span);
        for Range { start, end } in spans.chain(&mut finding.span) {
            (*start, *end) = (self.original_offset(*start), self.original_offset(*end));
        }
        finding
    }

    /// Returns the offset in the original that corresponds to `at` in the result.
    fn original_offset(&self, at: usize) -> usize {
        let (passed, ahead) = self.0.split_at(self.0.partition_point(|&(_, end)| end <= at));
        let moved = passed.last().map_or(at, |(edit, end)| edit.span.end + (at - end));
        ahead.first().map_or(moved, |(edit, _)| moved.min(edit.span.start))
    }
}
