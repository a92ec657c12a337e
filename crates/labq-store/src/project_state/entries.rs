//! Reads the entries of a ledger: all of them, or those that can concern a [`Focus`].

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use jiff::Timestamp;
use labq_core::run::LedgerRef;
use labq_core::submission::{Entry, Removed, Submission};

use super::listed::{ListedRun, Listing};
use super::{Focus, Unrecorded, finished};
use crate::cache::{Memo, Sources};
use crate::ledger::{self, ENTRY_FILE, RUNS_FILE, run_lines};
use crate::{Result, Store, journal};

/// An entry with all that belongs to it.
pub(super) enum Change {
    Submit(Box<Submission>, Vec<ListedRun>),
    Remove(Timestamp, Vec<Removed>),
    Restore(Vec<LedgerRef>),
}

/// The lowest and the highest configuration that an entry has of each job.
pub(super) type Outline = BTreeMap<String, (u32, u32)>;

/// Reads these entries one after another, so that only one large entry is held at a time.
pub(super) fn read<'a>(
    store: &'a Store,
    numbers: Vec<u32>,
    unrecorded: &'a Unrecorded,
    focus: Option<&'a Focus>,
) -> impl Iterator<Item = (u32, Result<Change>)> + 'a {
    let (numbers, known) = match focus {
        Some(focus) => (concerning(store, numbers, focus), Vec::new()),
        None => {
            let known = finished::read(store, &numbers, unrecorded);
            (numbers, known)
        }
    };
    let mut known = known.into_iter();
    numbers.into_iter().map(move |number| match known.next().flatten() {
        Some((submission, runs)) => (number, Ok(Change::Submit(submission, runs))),
        None => (number, read_one(store, number, unrecorded, focus)),
    })
}

fn read_one(
    store: &Store,
    number: u32,
    unrecorded: &Unrecorded,
    focus: Option<&Focus>,
) -> Result<Change> {
    let submission = match ledger::read_entry(store, number)? {
        Entry::Submit(submission) => submission,
        Entry::Remove { at, mut runs } => {
            runs.retain(|removed| focus.is_none_or(|focus| focus.has(&removed.id)));
            return Ok(Change::Remove(at, runs));
        }
        Entry::Restore { ledger_refs } => return Ok(Change::Restore(ledger_refs)),
    };
    let jobs: Vec<String> = submission.jobs.iter().map(|it| it.job.name.clone()).collect();
    let mut listing = Listing::new(number, submission);
    let mut journal = journal::Reader::new(store, number);
    if let Some(focus) = focus {
        let is_wanted = |configs: RangeInclusive<u32>| {
            jobs.iter().any(|job| focus.has_any(job, configs.clone()))
        };
        run_lines::read_some(store, number, is_wanted, |index, run| {
            if focus.has(&run.id) {
                listing.add_run(index, run);
            }
        })?;
        journal.limit_to(listing.indexes());
    } else {
        run_lines::read_all(store, number, |index, run| listing.add_run(index, run))?;
    }
    journal.for_each_new(|event| listing.add_event(event))?;
    for event in unrecorded.get(&number).into_iter().flatten() {
        listing.add_event(event.clone());
    }
    let (submission, runs) = listing.finish(None);
    Ok(Change::Submit(submission, runs))
}

/// Leaves out the entries that are known to have nothing of the focus.
fn concerning(store: &Store, numbers: Vec<u32>, focus: &Focus) -> Vec<u32> {
    if !Memo::is_worthwhile(store, numbers.len()) {
        return numbers;
    }
    let may_concern = |outline: &Outline| {
        outline.iter().any(|(job, &(lowest, highest))| focus.has_any(job, lowest..=highest))
    };
    let outlined = outlines(store, &numbers).into_iter().zip(numbers);
    outlined
        .filter(|(outline, _)| outline.as_ref().is_none_or(may_concern))
        .map(|it| it.1)
        .collect()
}

/// Returns the [`outline`] of each of these entries.
pub(super) fn outlines(store: &Store, numbers: &[u32]) -> Vec<Option<Outline>> {
    let folders = ledger::entry_folders(store, numbers);
    let memo = Memo::read_through(store, "outlines", &folders, |position, sources| {
        Some(vec![serde_json::to_vec(&outline(store, numbers[position], sources)?).ok()?])
    });
    let parse = |at| serde_json::from_slice(memo.bytes(*memo.parts_of(at)?.first()?)).ok();
    (0..numbers.len()).map(parse).collect()
}

/// Returns `None` for an entry that has to be read in any case: a restore, or a damaged one.
fn outline(store: &Store, number: u32, sources: &mut Sources<'_>) -> Option<Outline> {
    sources.note(ENTRY_FILE);
    match ledger::read_entry(store, number).ok()? {
        Entry::Submit(submission) => {
            sources.note(RUNS_FILE);
            let span = run_lines::span_of_configs(store, number).ok()?;
            Some(submission.jobs.iter().map(|it| (it.job.name.clone(), span)).collect())
        }
        Entry::Remove { runs, .. } => {
            let mut outline = Outline::new();
            for Removed { id, .. } in runs {
                let (lowest, highest) = outline.entry(id.job).or_insert((id.config, id.config));
                (*lowest, *highest) = (id.config.min(*lowest), id.config.max(*highest));
            }
            Some(outline)
        }
        Entry::Restore { .. } => None,
    }
}
