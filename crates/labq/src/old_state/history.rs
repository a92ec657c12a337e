//! Reads every run in the ledger that could keep state, also those that were removed, and when it
//! ran.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use jiff::Timestamp;
use labq_core::authorship::Period;
use labq_core::job::{Job, TRIAL_PREFIX};
use labq_core::provenance::Write;
use labq_core::run::{Event, EventKind, Exit, RunId, State};
use labq_core::submission::{PlannedRun, Submission};
use labq_store::attempt::{AttemptName, RunFolder};
use labq_store::fingerprints::code::CodeFiles;
use labq_store::project_state::ProjectState;
use labq_store::{Result, Store, journal, ledger, trash};

use super::places::keeps_state;

/// A run under one of its submissions.
#[derive(Debug)]
pub struct PastRun<'a> {
    pub number: u32,
    pub submission: &'a Submission,
    pub job: &'a Job,
    pub run: PlannedRun,
    /// The run's state, or `None` if it has been removed, by labq or by hand.
    pub state: Option<State>,
    pub host: Option<String>,
    /// When each of its attempts ran.
    pub periods: Vec<Period>,
    /// The paths outside the project that its job names, and that changed while it ran.
    pub outside: BTreeMap<PathBuf, Write>,
}

/// Returns a key that tells a run from an earlier or later one with its id.
pub fn key(id: &RunId, name: &str) -> String {
    format!("{id}/{name}")
}

/// Returns the name of a job in `labq.toml`. A trial's own name differs from it.
pub fn config_name(job: &Job) -> &str {
    job.name.strip_prefix(TRIAL_PREFIX).unwrap_or(&job.name)
}

/// Lists the code of a job, as it was in a submission.
pub fn code_of(store: &Store, submission: &Submission, job: &Job) -> Option<CodeFiles> {
    let submitted = submission.jobs.iter().find(|it| it.job.name == job.name)?;
    CodeFiles::load(store, submission.provenance(submitted).code_files()?)
}

/// Returns the past runs, oldest first. Runs that never began and never will are left out.
pub fn read(project_state: &ProjectState) -> Result<Vec<PastRun<'_>>> {
    let store = &project_state.store;
    let in_trash: HashMap<String, PathBuf> = trash::contents(project_state)
        .iter()
        .map(|trashed| (key(&trashed.run.id, &trashed.run.name), trashed.folder(store)))
        .collect();
    let mut past = Vec::new();
    for (&number, submission) in &project_state.submissions {
        let jobs = submission.jobs.iter().map(|submitted| &submitted.job);
        let stateful: Vec<&Job> = jobs.filter(|job| keeps_state(job, submission)).collect();
        let all_events = journal::Reader::new(store, number).read_new()?;
        let progress = journal::replay(submission.run_count(), &all_events);
        let has_ended = !progress.iter().any(|it| it.state.is_live());
        if stateful.is_empty() && has_ended && written_outside(exits(&all_events)).is_empty() {
            continue;
        }
        let mut events: HashMap<u32, Vec<Event>> = HashMap::new();
        for event in all_events {
            events.entry(event.run).or_default().push(event);
        }
        let runs = ledger::read_runs(store, number)?.into_iter().zip(progress);
        for (index, (run, progress)) in (0..).zip(runs) {
            let events = events.remove(&index).unwrap_or_default();
            let present =
                project_state.inventory.get(&run.id).filter(|found| found.run.name == run.name);
            let state = present.map(|found| found.run.state());
            // A result appears a moment before the journal tells of it.
            let late = if progress.state.is_live() && state == Some(State::Done) {
                RunFolder::on_disk(store.destination(&run))
                    .read_record()
                    .ok()
                    .and_then(|it| it.exit)
            } else {
                None
            };
            let outside = written_outside(exits(&events).chain(&late));
            let has_state =
                |job: &&Job| !outside.is_empty() || stateful.iter().any(|it| it.name == job.name);
            let Some(job) = submission.job_of(index).filter(has_state) else { continue };
            let is_live = progress.state.is_live() && state.is_some_and(State::is_live);
            let result = in_trash.get(&key(&run.id, &run.name)).cloned();
            let result = RunFolder::on_disk(result.unwrap_or_else(|| store.destination(&run)));

            let mut periods = Vec::new();
            for (attempt, period) in attempt_periods(events, is_live) {
                let name = AttemptName { id: run.id.clone(), submission: number, attempt };
                let overall = run.earlier_attempts.saturating_add(attempt);
                let exact = [&name.folder(store), &result].into_iter().find_map(|folder| {
                    let record =
                        folder.read_record().ok().filter(|record| record.attempt == overall)?;
                    Some(record.started..=record.ended?)
                });
                periods.push(exact.unwrap_or(period));
            }
            if is_live && state == Some(State::Unknown) {
                periods.push(submission.at..=Timestamp::MAX);
            }
            if is_live || !periods.is_empty() {
                let host = progress.host;
                past.push(PastRun { number, submission, job, run, state, host, periods, outside });
            }
        }
    }
    Ok(past)
}

fn exits(events: &[Event]) -> impl Iterator<Item = &Exit> {
    events.iter().filter_map(|event| match &event.kind {
        EventKind::Ended { exit, .. } => Some(exit),
        _ => None,
    })
}

/// Returns the outermost paths outside the project that changed under these attempts, each with
/// what happened to it first.
fn written_outside<'a>(exits: impl Iterator<Item = &'a Exit>) -> BTreeMap<PathBuf, Write> {
    let mut written = BTreeMap::new();
    for exit in exits {
        let whole = || exit.external.values().filter(|it| it.group.is_none());
        let writes = || whole().filter_map(|it| Some((&it.path, it.write?)));
        for (path, write) in writes() {
            if !writes().any(|(outer, _)| outer != path && path.starts_with(outer)) {
                written.entry(path.clone()).or_insert(write);
            }
        }
    }
    written
}

/// Returns when each attempt ran, by the journal. Its times lie a little outside those of the
/// record.
fn attempt_periods(events: Vec<Event>, is_live: bool) -> BTreeMap<u32, Period> {
    let last_heard = events.iter().map(|event| event.at).max().unwrap_or_default();
    let (mut starts, mut ends) = (BTreeMap::new(), HashMap::new());
    for Event { at, kind, .. } in events {
        match kind {
            EventKind::Started { attempt, .. } => {
                starts.insert(attempt, at);
            }
            EventKind::Ended { attempt, .. } => {
                ends.insert(attempt, at);
            }
            _ => {}
        }
    }
    let open_end = if is_live { Timestamp::MAX } else { last_heard };
    let period = |(attempt, start)| (attempt, start..=*ends.get(&attempt).unwrap_or(&open_end));
    starts.into_iter().map(period).collect()
}
