//! A statement that finds out whether a path is there, and what the program does in either case.

use std::ops::Range;

use super::definitions::assignment;
use super::path_values::PathValues;
use super::switches::is_switched_off;
use crate::provenance::expression::{self, Call};
use crate::provenance::file_uses::{calls_reader, identifiers};

/// The ends of the names of calls that ask whether a path is there.
const ASKING_CALLS: [&str; 9] =
    ["access", "exist", "exists", "Exists", "is_dir", "is_file", "isdir", "isfile", "ispath"];
/// The calls that list a folder, or find the latest checkpoint in it.
const LISTING_CALLS: [&str; 11] = [
    "get_checkpoint_state",
    "get_last_checkpoint",
    "glob",
    "iglob",
    "iterdir",
    "latest_checkpoint",
    "listdir",
    "readdir",
    "rglob",
    "scandir",
    "walk",
];
/// What follows an answer to turn it around.
const NEGATING_ENDS: [&str; 6] = ["==False", "isFalse", "==FALSE", "==0", "isNone", "==[]"];
/// How many statements after a check the `if` that uses its answer may stand.
const FARTHEST_IF: usize = 20;
/// The most statements of a branch that are looked at.
const LONGEST_BRANCH: usize = 200;

/// The most calls and the most paths of one check.
const MOST_CALLS: usize = 6;
const MOST_PATHS: usize = 36;

pub(super) struct ExistenceCheck {
    pub index: usize,
    /// The templates of the paths that it asks about.
    pub paths: Vec<String>,
    /// Whether it lists a folder, as programs also do to find their samples.
    pub is_listing: bool,
    pub if_there: Range<usize>,
    pub if_missing: Range<usize>,
}

impl ExistenceCheck {
    /// Returns the check that a statement makes, by asking, by listing or by trying to read.
    pub fn at(values: &PathValues<'_>, index: usize) -> Option<Self> {
        let (outline, statement) = (values.outline, &values.outline[index]);
        let is_attempt = outline[statement.parent].first_word() == "try";
        // A loop looks for a name that is still free.
        if matches!(statement.first_word(), "assert" | "while" | "def")
            || !(is_attempt
                || statement.called_names().any(|it| asks(it) || LISTING_CALLS.contains(&it)))
            || is_switched_off(values, index)
        {
            return None;
        }
        let calls = expression::calls(&statement.text);
        let those = |wanted: &dyn Fn(&Call<'_>) -> bool| {
            Some(Vec::from_iter(calls.iter().filter(|it| wanted(it)).take(MOST_CALLS)))
                .filter(|it| !it.is_empty())
        };
        let (asking, listing) =
            (those(&|it| asks(it.name)), those(&|it| LISTING_CALLS.contains(&it.name)));
        let is_listing = asking.is_none() && listing.is_some();
        let (checking, decision) = match asking.or(listing) {
            Some(found) => {
                let decision = deciding_if(values, index, found[0].text);
                (found, decision)
            }
            None => (those(&|it| calls_reader(it.text))?, Some((statement.parent, false))),
        };
        let (mut if_there, mut if_missing) = (index..index, index..index);
        if let Some((head, is_negated)) = decision {
            [if_there, if_missing] = [outline.block(head), outline.otherwise(head)]
                .map(|it| it.start..it.end.min(it.start + LONGEST_BRANCH));
            if is_negated {
                std::mem::swap(&mut if_there, &mut if_missing);
            }
        }
        let mut paths =
            Vec::from_iter(checking.iter().flat_map(|it| paths_asked(values, it, index)));
        if decision.is_some_and(|(head, _)| head == statement.parent) {
            paths.extend(checking.iter().flat_map(|it| paths_read_by(values, it.name)));
        }
        paths.dedup();
        paths.truncate(MOST_PATHS);
        Some(Self { index, paths, is_listing, if_there, if_missing })
    }
}

fn asks(call: &str) -> bool {
    ASKING_CALLS.iter().any(|it| call.ends_with(it))
}

/// Returns the `if` that uses the answer of a call, and whether its block is for a missing path. The
/// answer may reach it in a variable, or as the result of a function.
fn deciding_if(values: &PathValues<'_>, index: usize, call: &str) -> Option<(usize, bool)> {
    let (outline, statement) = (values.outline, &values.outline[index]);
    let is_if = |it: &usize| matches!(outline[*it].first_word(), "if" | "elif" | "elseif");
    let is_negated = negates(&statement.text, call);
    if is_if(&index) {
        return Some((index, is_negated));
    }
    let (head, name) = if statement.first_word() == "return" {
        let name = outline[statement.scope].function_name()?;
        (values.definitions.callers_of(name).iter().copied().find(is_if)?, name)
    } else {
        let name = identifiers(assignment(&statement.text)?.0).last()?;
        let following = (index + 1..outline.block(statement.scope).end).take(FARTHEST_IF);
        (
            following
                .filter(is_if)
                .find(|it| identifiers(&outline[*it].text).any(|it| it == name))?,
            name,
        )
    };
    Some((head, is_negated != negates(&outline[head].text, name)))
}

/// Whether the clause of a statement that holds an answer turns it around.
fn negates(statement: &str, answer: &str) -> bool {
    let Some((before, after)) = statement.split_once(answer) else { return false };
    let joints = [" and ", " or ", "&&", "||"];
    let before = joints.iter().fold(before, |text, it| text.rsplit(it).next().unwrap_or(text));
    let after = joints.iter().fold(after, |text, it| text.split(it).next().unwrap_or(text));
    let after = after.replace(' ', "");
    let is_negated_before =
        identifiers(before).any(|it| it == "not") || before.contains(['!', '~']);
    is_negated_before != NEGATING_ENDS.iter().any(|it| after.contains(it))
}

fn paths_asked<'a>(values: &PathValues<'a>, call: &Call<'a>, index: usize) -> Vec<String> {
    let of = |text| values.templates(text, index);
    let is_method = !matches!(call.receiver, "" | "glob" | "tf.io.gfile" | "gfile" | "Sys");
    match call.first_value() {
        Some(pattern) if call.name.ends_with("glob") && is_method => {
            let name = of(pattern).swap_remove(0);
            of(call.receiver).iter().map(|folder| format!("{folder}/{name}")).collect()
        }
        Some(path) => of(path),
        None => of(call.receiver),
    }
}

/// Returns the paths that one of the programs' own functions reads.
fn paths_read_by(values: &PathValues<'_>, function: &str) -> Vec<String> {
    let blocks = values.definitions.blocks_of(values.outline, function);
    let mut paths = Vec::new();
    for index in blocks.into_iter().flatten().take(FARTHEST_IF) {
        let calls = expression::calls(&values.outline[index].text);
        let readers = calls.iter().filter(|it| calls_reader(it.text));
        paths.extend(readers.flat_map(|it| paths_asked(values, it, index)));
    }
    paths
}
