//! The events of each run on a cluster, as numbered steps that only one writer can take.
//!
//! An odd step says what became of a queued run: it was claimed, cancelled or blocked. An even one
//! says how that attempt ended. So of a worker that records a success and somebody who declares it
//! lost, one wins, however late the file system shows either to the other.
//!
//! Once the steps are [folded](super::fold), no step can be taken.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use labq_core::run::{Event, EventKind, RunProgress, State};

use super::{commit_file, folded};
use crate::ports::{Commit, OpenMode, System};
use crate::{Error, Result, Store, files, journal};

pub(super) const STEPS: &str = "steps";
pub(super) const CANCELS: &str = "cancels";
const EVENT_FILE: &str = "event.json";
/// The file that marks a run as done and not partial, so that its steps need not be read.
const DONE: &str = "done";
const RECOVERY: &str = "ruling";
const TRUSTED: &str = "trusted";

/// Returns the number of the step that a run's next event takes.
pub fn next_step(progress: &RunProgress) -> u32 {
    progress.attempts.saturating_mul(2).saturating_add(u32::from(progress.placement.is_none()))
}

/// What becomes of the attempt of a worker that died before it recorded the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recovery {
    /// The exit in the attempt's own record counts, and a success is published.
    TrustRecord,
    /// It ended as the scheduler says, whatever its record turns out to hold.
    IgnoreRecord,
}

/// The steps of all of a submission's runs.
#[derive(Debug)]
pub struct RunLog {
    system: System,
    folder: PathBuf,
    /// The progress of each run. For a run that is done, only the state is sure to be right.
    progress: Vec<RunProgress>,
    /// The last step of each run, as of the latest listing.
    last_steps: BTreeMap<u32, u32>,
    /// The events of each run, once the steps are folded.
    folded: Option<BTreeMap<u32, Vec<Event>>>,
}

impl RunLog {
    pub fn read(store: &Store, submission: u32, runs: u32) -> Result<Self> {
        let mut log = Self {
            system: store.system(),
            folder: super::folder(store, submission),
            progress: vec![RunProgress::default(); runs as usize],
            last_steps: BTreeMap::new(),
            folded: None,
        };
        log.refresh()?;
        Ok(log)
    }

    /// Returns the progress of some runs, or nothing if there are no such runs.
    pub fn progress(&self, runs: Range<u32>) -> &[RunProgress] {
        self.progress.get(runs.start as usize..runs.end as usize).unwrap_or_default()
    }

    pub fn get(&self, run: u32) -> Option<&RunProgress> {
        self.progress.get(run as usize)
    }

    pub fn with_state(&self, runs: Range<u32>, state: State) -> impl Iterator<Item = u32> {
        runs.filter(move |&run| self.get(run).is_some_and(|progress| progress.state == state))
    }

    fn path(&self, run: u32, step: impl std::fmt::Display) -> PathBuf {
        self.folder.join(STEPS).join(format!("{run}.{step}"))
    }

    /// Returns the step that a run takes next, or `None` if the run has ended.
    fn open_step(&self, run: u32) -> Option<u32> {
        self.get(run).filter(|progress| progress.state.is_live()).map(next_step)
    }

    /// Reads the steps that others have taken.
    pub fn refresh(&mut self) -> Result<()> {
        if self.folded.is_some() {
            return Ok(());
        }
        let outcome = self.read_steps();
        // This comes last, since steps may have been deleted while they were read.
        if self.finds_folded()? { Ok(()) } else { outcome }
    }

    /// Whether the steps are folded by now. If so, it goes by that from here on.
    fn finds_folded(&mut self) -> Result<bool> {
        if self.folded.is_none() {
            let runs = self.progress.len() as u32;
            let Some(all) = folded::read(self.system, &self.folder, runs)? else {
                return Ok(false);
            };
            self.progress = journal::replay(runs, &all);
            let by_run = self.folded.insert(BTreeMap::new());
            all.into_iter().for_each(|event| by_run.entry(event.run).or_default().push(event));
        }
        Ok(true)
    }

    /// Takes a place among the steps. A place that is free only because of folding is not taken.
    fn take_place(&mut self, place: &Path, name: &str, content: &[u8]) -> Result<Commit> {
        let fs = self.system.fs;
        let commit = commit_file(fs, place, name, content);
        if self.finds_folded()? {
            fs.remove(place)?;
            return Ok(Commit::Lost);
        }
        Ok(commit?)
    }

    fn read_steps(&mut self) -> Result<()> {
        let mut done = BTreeSet::new();
        for name in self.system.fs.text_names(&self.folder.join(STEPS))? {
            match name.split_once('.').map(|(run, step)| (run.parse(), step.parse(), step)) {
                Some((Ok(run), _, DONE)) => {
                    done.insert(run);
                }
                Some((Ok(run), Ok(step), _)) => self.note_step(run, step),
                _ => {}
            }
        }
        for (run, last_step) in self.last_steps.clone() {
            let Some(progress) = self.progress.get_mut(run as usize) else { continue };
            if done.contains(&run) {
                progress.state = State::Done;
                progress.placement = None;
            } else if progress.state.is_live() && next_step(progress) <= last_step {
                self.catch_up(run)?;
            }
        }
        Ok(())
    }

    fn note_step(&mut self, run: u32, step: u32) {
        let last = self.last_steps.entry(run).or_default();
        *last = step.max(*last);
    }

    fn event(&self, run: u32, step: u32) -> Result<Option<Event>> {
        self.system.fs.read_optional_json(&self.path(run, step).join(EVENT_FILE))
    }

    /// Applies the steps of one run that have not been read yet.
    fn catch_up(&mut self, run: u32) -> Result<()> {
        while let Some(step) = self.open_step(run)
            && let Some(event) = self.event(run, step)?
        {
            self.progress[run as usize].apply(&event);
            if self.open_step(run) == Some(step) {
                return Err(Error::damaged(&self.path(run, step), "it does not fit its run"));
            }
        }
        Ok(())
    }

    /// Whether somebody else has taken the run's next step.
    pub fn has_unread_step(&self, run: u32) -> bool {
        let next = self.get(run).map(|progress| self.path(run, next_step(progress)));
        next.is_some_and(|path| self.system.fs.exists(&path))
    }

    /// Returns the last step of a run that has a folder, or zero.
    pub fn last_step(&self, run: u32) -> u32 {
        self.last_steps.get(&run).copied().unwrap_or(0)
    }

    /// Whether a live run has a step that cannot be read, as when a purge has left only its folder.
    pub fn has_gap(&self, run: u32) -> bool {
        self.open_step(run).is_some_and(|step| step <= self.last_step(run))
    }

    /// Goes by a run's steps again, if it is marked as done and lacks any from `first` on.
    pub fn doubt_done(&mut self, run: u32, first: u32) -> Result<()> {
        let fs = self.system.fs;
        let has = |step| fs.exists_now(&self.path(run, step).join(EVENT_FILE));
        let is_done = self.get(run).is_some_and(|progress| progress.state == State::Done);
        if is_done && self.folded.is_none() && !(first..=self.last_step(run).max(first)).all(has) {
            fs.remove(&self.path(run, DONE))?;
            self.progress[run as usize] = RunProgress::default();
            self.catch_up(run)?;
        }
        Ok(())
    }

    /// Reads the steps of a run that is known only to be done.
    pub fn read_in_full(&mut self, run: u32) -> Result<()> {
        let lacks_end = |it: &RunProgress| it.exit.as_ref().is_none_or(|exit| !exit.is_success());
        if self.get(run).is_some_and(|it| it.state == State::Done && lacks_end(it)) {
            let mut progress = RunProgress::default();
            self.events(run, 1)?.iter().for_each(|event| progress.apply(event));
            if progress.state == State::Done {
                self.progress[run as usize] = progress;
            }
        }
        Ok(())
    }

    /// Reads a run's events from the step `first` on, or all of them once they are folded.
    pub fn events(&self, run: u32, first: u32) -> Result<Vec<Event>> {
        if let Some(folded) = &self.folded {
            return Ok(folded.get(&run).cloned().unwrap_or_default());
        }
        let steps = first..=self.last_step(run);
        steps.map_while(|step| self.event(run, step).transpose()).collect()
    }

    /// Takes the run's next step. Returns `Lost` if another writer took it, or if the run has
    /// ended.
    pub fn commit(&mut self, run: u32, kind: EventKind, at: Timestamp) -> Result<Commit> {
        if self.open_step(run).is_some() && self.has_unread_step(run) {
            self.catch_up(run)?;
            return Ok(Commit::Lost);
        }
        self.take_step(run, kind, at)
    }

    /// Commits a step in the place of one that is gone, and reads on from there. A rename replaces
    /// only an empty folder, so this loses if the step is there after all.
    pub fn refill(&mut self, run: u32, kind: EventKind, at: Timestamp) -> Result<Commit> {
        let commit = self.take_step(run, kind, at)?;
        self.catch_up(run)?;
        Ok(commit)
    }

    fn take_step(&mut self, run: u32, kind: EventKind, at: Timestamp) -> Result<Commit> {
        let Some(step) = self.open_step(run) else { return Ok(Commit::Lost) };
        let fs = self.system.fs;
        let place = self.path(run, step);
        let event = Event { run, at, kind };
        let json = serde_json::to_vec(&event).map_err(io::Error::from)?;
        if self.take_place(&place, EVENT_FILE, &json)? == Commit::Lost {
            self.catch_up(run)?;
            return Ok(Commit::Lost);
        }
        self.note_step(run, step);
        let progress = &mut self.progress[run as usize];
        progress.apply(&event);
        if progress.state == State::Done && !progress.is_partial() {
            // Without the file the steps are read, and say the same.
            let _ = fs.create_once(&self.path(run, DONE));
        }
        Ok(Commit::Won)
    }

    /// Proposes how a dead worker's attempt is recovered, and returns what was decided, or `None`
    /// if that does not show here yet.
    ///
    /// The first proposal decides for all. Otherwise one could publish a success while another,
    /// who does not see its record yet, records a failure.
    pub fn decide_recovery(
        &mut self,
        run: u32,
        attempt: u32,
        proposal: Recovery,
    ) -> Result<Option<Recovery>> {
        let fs = self.system.fs;
        let place = self.path(run, format_args!("{RECOVERY}-{attempt}"));
        let word = if proposal == Recovery::TrustRecord { TRUSTED } else { "distrusted" };
        if self.take_place(&place, RECOVERY, word.as_bytes())? == Commit::Won {
            return Ok(Some(proposal));
        }
        let decided = files::optional(fs.read_to_string(&place.join(RECOVERY)))?;
        Ok(decided.map(|word| match word.as_str() {
            TRUSTED => Recovery::TrustRecord,
            _ => Recovery::IgnoreRecord,
        }))
    }

    fn cancel_file(&self, run: u32) -> PathBuf {
        self.folder.join(CANCELS).join(run.to_string())
    }

    /// Ends a queued run, and asks the worker of a running one to end it.
    pub fn cancel(&mut self, run: u32) -> Result<()> {
        if self.get(run).is_some_and(|progress| progress.state == State::Queued) {
            // If a worker has claimed it first, it is still live below.
            let _ = self.commit(run, EventKind::Cancelled, self.system.clock.now())?;
        }
        if self.open_step(run).is_some() {
            self.system.fs.open(&self.cancel_file(run), OpenMode::Truncate)?;
        }
        Ok(())
    }

    /// Returns how long ago a running run was cancelled, if it was.
    pub fn time_since_cancel(&self, run: u32) -> Option<Duration> {
        let at = self.system.fs.metadata(&self.cancel_file(run)).ok()?.modified_at();
        self.system.clock.now().duration_since(at.try_into().ok()?).try_into().ok()
    }

    /// Returns the runs that were asked to stop. Some may have ended or been queued again since.
    pub fn cancel_requests(&self) -> io::Result<BTreeSet<u32>> {
        let names = self.system.fs.text_names(&self.folder.join(CANCELS))?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }
}

#[cfg(test)]
mod tests {
    use labq_core::run::{Exit, ExitKind, Placement, ProcessId};

    use super::*;

    fn start(pid: i32) -> EventKind {
        let supervisor = ProcessId { boot: String::new(), pid, start: 0 };
        let placement = Placement::under(supervisor);
        EventKind::Started { attempt: 1, placement }
    }

    #[test]
    fn of_two_who_have_not_seen_each_other_one_takes_a_step() {
        let folder = tempfile::tempdir().unwrap();
        let (store, now) = (Store::open(folder.path()).unwrap(), Timestamp::now());
        fs_err::create_dir_all(crate::ledger::entry_folder(&store, 1)).unwrap();
        super::super::create_folders(&store, 1).unwrap();
        let [mut one, mut other, mut late] = [(); 3].map(|()| RunLog::read(&store, 1, 1).unwrap());
        assert_eq!(one.commit(0, start(1), now).unwrap(), Commit::Won);
        assert_eq!(other.commit(0, start(2), now).unwrap(), Commit::Lost);
        let trust = Recovery::TrustRecord;
        assert_eq!(one.decide_recovery(0, 1, trust).unwrap(), Some(trust));
        assert_eq!(other.decide_recovery(0, 1, Recovery::IgnoreRecord).unwrap(), Some(trust));

        let end = |exit| EventKind::Ended { attempt: 1, exit, again: false };
        assert_eq!(one.commit(0, end(Exit::SUCCESS), now).unwrap(), Commit::Won);
        let lost = end(Exit::because(ExitKind::Lost, ""));
        assert_eq!(other.commit(0, lost, now).unwrap(), Commit::Lost);
        assert_eq!(other.get(0).unwrap().state, State::Done);
        assert_eq!(RunLog::read(&store, 1, 1).unwrap().events(0, 1).unwrap().len(), 2);

        let mut lines = Vec::new();
        crate::events::write_lines(&mut lines, &one.events(0, 1).unwrap()).unwrap();
        let fold = |lines| folded::fold(&store, 1, 1, lines).unwrap();
        assert!(!fold(&lines[..lines.len() - 5]) && fold(&lines));
        for step in ["1", "2", DONE] {
            files::remove(&one.path(0, step)).unwrap();
        }
        assert_eq!(late.commit(0, start(3), now).unwrap(), Commit::Lost);
        assert_eq!(late.get(0).unwrap().state, State::Done);
    }
}
