//! Reports the bad input files that runs have left out.

use labq_core::run::{RunId, RunProgress};
use labq_core::text::{count, printable};

use crate::ui;

const MOST_SHOWN: usize = 10;

/// The help that goes with an error about bad input files.
pub const HOW_TO_GO_ON: &str = "repair or remove them, then `labq run --rerun partial`; a later \
                                job with allow_partial = true goes on without them";

/// Prints the bad input files of these runs, and returns whether there are any.
pub fn report<'a>(runs: impl Iterator<Item = (RunId, &'a RunProgress)>) -> bool {
    let all = runs
        .flat_map(|(id, progress)| progress.bad_inputs().iter().map(move |bad| (id.clone(), bad)));
    let mut all: Vec<_> = all.collect();
    all.sort_by_key(|(_, bad)| &bad.path);
    // Each point of a grid finds the same bad files.
    all.dedup_by_key(|(_, bad)| bad.path.clone());
    if all.is_empty() {
        return false;
    }
    let mut text = format!("the result is partial: it lacks {}", count(all.len(), "bad file"));
    for (id, bad) in all.iter().take(MOST_SHOWN) {
        let cause = bad.cause.split(": ").next().unwrap_or_default();
        text += &format!("\n  {} ({id}, {})", printable(&ui::path(&bad.path)), printable(cause));
        for line in &bad.lines {
            text += &format!("\n    {} {}", ui::dim("|"), printable(line));
        }
    }
    if all.len() > MOST_SHOWN {
        text +=
            &format!("\n  and {} more; `labq status --json` lists them", all.len() - MOST_SHOWN);
    }
    ui::error(text, HOW_TO_GO_ON);
    true
}
