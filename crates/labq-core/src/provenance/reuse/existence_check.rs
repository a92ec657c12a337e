//! A statement that finds out whether a path is there, and what the program does in either case.

use std::ops::Range;

use super::acts;
use crate::provenance::file_uses::{ASKING_CALLS, calls_reader};
use crate::provenance::outline::{Outline, Statement};

/// The calls that ask whether a folder is there.
const FOLDER_CHECKS: [&str; 2] = ["is_dir", "isdir"];

pub(super) struct ExistenceCheck {
    pub index: usize,
    if_there: Range<usize>,
    pub if_missing: Range<usize>,
}

impl ExistenceCheck {
    /// Returns the check that a statement makes, by asking or by trying to read.
    pub fn at(outline: &Outline, index: usize) -> Option<Self> {
        let statement = &outline[index];
        // A loop looks for a name that is still free.
        if matches!(statement.first_word(), "assert" | "while" | "def") {
            return None;
        }
        let asks =
            |call: &&str| ASKING_CALLS.iter().chain(&FOLDER_CHECKS).any(|it| call.ends_with(it));
        let (head, is_negated) = if let Some(call) = statement.calls().find(asks) {
            let (before, after) = statement.text.split_once(call)?;
            let clause = before.rsplit(" and ").next()?.rsplit(" or ").next()?;
            (index, clause.contains("not ") || clause.contains('!') || after.contains(" False"))
        } else if outline[statement.parent].first_word() == "try" && calls_reader(&statement.text) {
            (statement.parent, false)
        } else {
            return None;
        };
        let (block, otherwise) = (outline.block(head), outline.otherwise(head));
        let (if_there, if_missing) =
            if is_negated { (otherwise, block) } else { (block, otherwise) };
        Some(Self { index, if_there, if_missing })
    }

    /// Whether the answer spares no work. The program only checks an input, makes a folder or
    /// clears the way.
    pub fn spares_no_work(&self, outline: &Outline) -> bool {
        let if_there = &outline[self.if_there.clone()];
        let if_missing = &outline[self.if_missing.clone()];
        let only_prepares = if_there.is_empty() && !if_missing.is_empty();
        first_work(if_there).is_some_and(|it| acts::raises(it) || acts::deletes(it))
            || first_work(if_missing)
                .map_or(only_prepares, |it| acts::raises(it) || acts::exits(it))
    }
}

fn first_work(block: &[Statement]) -> Option<&Statement> {
    block.iter().find(|it| !acts::does_no_work(it))
}
