//! Applying the edits of findings, and finding the way back from the result.

use std::ops::Range;

use crate::finding::{Edit, Finding};

/// In order and without overlaps, each with the place where its text ends in the result.
pub struct Edits(Vec<(Edit, usize)>);

impl Edits {
    /// Of two that overlap, the later is left for another round.
    pub fn of(findings: &[Finding]) -> Self {
        let mut all: Vec<&Edit> = findings.iter().flat_map(|finding| &finding.edits).collect();
        all.sort_by_key(|edit| (edit.span.start, edit.span.end));
        let (mut kept, mut taken, mut length) = (Vec::new(), 0, 0);
        for edit in all {
            if let Some(gap) = edit.span.start.checked_sub(taken) {
                length += gap + edit.text.len();
                taken = edit.span.end;
                kept.push((edit.clone(), length));
            }
        }
        Self(kept)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn apply(&self, bytes: &[u8]) -> Vec<u8> {
        let (mut result, mut taken) = (Vec::with_capacity(bytes.len()), 0);
        for (Edit { span, text }, _) in &self.0 {
            result.extend(&bytes[taken..span.start]);
            result.extend(text.as_bytes());
            taken = span.end;
        }
        result.extend(&bytes[taken..]);
        result
    }

    /// Moves a finding about the result to the text before the edits.
    pub fn placed_before(&self, mut finding: Finding) -> Finding {
        let spans = finding.edits.iter_mut().map(|edit| &mut edit.span);
        for Range { start, end } in spans.chain(&mut finding.span) {
            (*start, *end) = (self.before(*start), self.before(*end));
        }
        finding
    }

    fn before(&self, at: usize) -> usize {
        let (passed, ahead) = self.0.split_at(self.0.partition_point(|&(_, end)| end <= at));
        let moved = passed.last().map_or(at, |(edit, end)| edit.span.end + (at - end));
        ahead.first().map_or(moved, |(edit, _)| moved.min(edit.span.start))
    }
}
