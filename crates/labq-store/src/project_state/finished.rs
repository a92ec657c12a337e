//! Reads the small submissions that have ended, of which an old project has thousands.
//!
//! To open their files takes much longer than to read their few runs. So a [`Memo`] has copies of
//! those files, and what many entries have in common is parsed once.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use labq_core::submission::{Entry, PlannedRun, Submission};
use serde::Deserialize;

use super::Unrecorded;
use super::listed::{ListedRun, Listing};
use crate::cache::{Memo, PartId, Sources};
use crate::ledger::{self, ENTRY_FILE, RUNS_FILE};
use crate::{Store, client_log, events, journal, lines, parallel};

/// With more bytes of runs and events than this, opening the files hardly counts.
const MOST_BYTES: u64 = 8 << 10;
/// What follows the token and the time in an entry's file.
const AFTER_HEAD: &str = r#","labq_version":"#;

/// The fields that differ between any two submissions.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Head {
    token: String,
    at: Timestamp,
}

impl Head {
    /// Parses the start of an entry's file.
    fn parse(start: &[u8]) -> Option<Self> {
        serde_json::from_slice(&[start.strip_prefix(br#"{"submit":"#)?, b"}"].concat()).ok()
    }
}

type Finished = (Box<Submission>, Vec<ListedRun>);

/// Returns those of the entries that it can, in their order. The others are left to the caller.
pub(super) fn read(
    store: &Store,
    numbers: &[u32],
    unrecorded: &Unrecorded,
) -> Vec<Option<Finished>> {
    if !Memo::is_worthwhile(store, numbers.len()) {
        return Vec::new();
    }
    let folders = ledger::entry_folders(store, numbers);
    let memo = Memo::read_through(store, "finished", &folders, |position, sources| {
        copy(store, numbers[position], sources)
    });
    let parts_of = |position| <[PartId; 4]>::try_from(memo.parts_of(position)?).ok();
    let positions = Vec::from_iter(0..numbers.len());

    let heads: BTreeMap<PartId, PartId> = positions
        .iter()
        .filter_map(|&at| parts_of(at))
        .map(|[head, rest, ..]| (rest, head))
        .collect();
    let models = parallel::map(&Vec::from_iter(heads), |&(rest, head)| {
        let model = parse_submission(&[memo.bytes(head), memo.bytes(rest)].concat())?;
        let provenances = Vec::from_iter(model.jobs.iter().map(|job| model.provenance(job)));
        Some((rest, (model, provenances)))
    });
    let models: HashMap<PartId, _> = models.into_iter().flatten().collect();

    parallel::map(&positions, |&position| {
        let (number, [head, rest, runs, events]) = (numbers[position], parts_of(position)?);
        if unrecorded.get(&number).is_some_and(|events| !events.is_empty()) {
            return None;
        }
        let Head { token, at } = Head::parse(memo.bytes(head))?;
        let (model, provenances) = models.get(&rest)?;
        let mut submission = model.clone();
        (submission.token, submission.at) = (token, at);
        Some(
            list(number, submission, memo.bytes(runs), memo.bytes(events))?
                .finish(Some(provenances)),
        )
    })
}

/// Copies a small submission that has ended: the head of its entry, the rest of that, its runs and
/// its events. A live one is always opened, since a network drive may give old times for a file.
fn copy(store: &Store, number: u32, sources: &mut Sources<'_>) -> Option<Vec<Vec<u8>>> {
    let (fs, folder) = (store.fs(), ledger::entry_folder(store, number));
    sources.note("");
    let mut size = 0;
    for name in fs.text_names(&folder).ok()? {
        if name == RUNS_FILE || journal::is_journal(&name) {
            size += sources.note(name)?;
        } else if name == ENTRY_FILE || name == client_log::FOLDER {
            sources.note(name);
        }
    }
    if size > MOST_BYTES {
        return None;
    }
    let entry = fs.read_to_string(&folder.join(ENTRY_FILE)).ok()?;
    let submission = parse_submission(entry.as_bytes())?;
    let (head, rest) = entry.split_at(entry.find(AFTER_HEAD)?);
    let runs = fs.read(&folder.join(RUNS_FILE)).ok()?;
    let mut events = Vec::new();
    events::write_lines(&mut events, &journal::Reader::new(store, number).read_new().ok()?).ok()?;
    if list(number, submission, &runs, &events)?.has_live_run() {
        return None;
    }
    Some(vec![head.into(), rest.into(), runs, events])
}

fn parse_submission(entry: &[u8]) -> Option<Box<Submission>> {
    match serde_json::from_slice(entry) {
        Ok(Entry::Submit(submission)) => Some(submission),
        _ => None,
    }
}

/// Returns `None` if a run is damaged, or has its parameters in a search log.
fn list(number: u32, submission: Box<Submission>, runs: &[u8], events: &[u8]) -> Option<Listing> {
    let mut listing = Listing::new(number, submission);
    for (index, line) in (0..).zip(lines::split(runs)) {
        let run: PlannedRun = serde_json::from_slice(line).ok()?;
        if run.is_undrawn {
            return None;
        }
        listing.add_run(index, run);
    }
    events::parse(events).for_each(|event| listing.add_event(event));
    Some(listing)
}
