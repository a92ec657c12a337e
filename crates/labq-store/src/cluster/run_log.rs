//! The events of each run, as numbered steps that only one writer can take.
//!
//! An odd step says what became of a queued run: it was claimed, cancelled or blocked. An even one
//! says how that attempt ended. So of a worker that records a success and somebody who declares it
//! lost, one wins, however late the file system shows either to the other.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use fs_err as fs;
use jiff::Timestamp;
use labq_core::run::{Event, EventKind, RunProgress, State};

use super::{create_once, names, settle};
use crate::{Error, Result, Store, files};

pub(super) const STEPS: &str = "steps";
pub(super) const CANCELS: &str = "cancels";
const EVENT_FILE: &str = "event.json";
/// Beside the steps of a run that is done and not partial, so that none has to be read.
const DONE: &str = "done";
const RULING: &str = "ruling";
const TRUSTED: &str = "trusted";

pub fn next_step(progress: &RunProgress) -> u32 {
    progress.attempts.saturating_mul(2).saturating_add(u32::from(progress.placement.is_none()))
}

#[derive(Debug)]
pub struct RunLog {
    folder: PathBuf,
    /// Of a run that is done, only the state is sure to be right.
    progress: Vec<RunProgress>,
    /// The last step of each run, as of the latest listing.
    heights: HashMap<u32, u32>,
}

impl RunLog {
    pub fn read(store: &Store, submission: u32, runs: u32) -> Result<Self> {
        let folder = super::folder(store, submission);
        let progress = vec![RunProgress::default(); runs as usize];
        let mut board = Self { folder, progress, heights: HashMap::new() };
        board.refresh()?;
        Ok(board)
    }

    /// Empty for runs that there are not.
    pub fn progress(&self, runs: Range<u32>) -> &[RunProgress] {
        self.progress.get(runs.start as usize..runs.end as usize).unwrap_or_default()
    }

    pub fn get(&self, run: u32) -> Option<&RunProgress> {
        self.progress.get(run as usize)
    }

    pub fn with_state(&self, runs: Range<u32>, state: State) -> impl Iterator<Item = u32> {
        runs.filter(move |&run| self.get(run).is_some_and(|progress| progress.state == state))
    }

    fn step(&self, run: u32, step: impl std::fmt::Display) -> PathBuf {
        self.folder.join(STEPS).join(format!("{run}.{step}"))
    }

    pub fn refresh(&mut self) -> Result<()> {
        let mut done = HashSet::new();
        for name in names(&self.folder.join(STEPS))? {
            match name.split_once('.').map(|(run, step)| (run.parse(), step.parse(), step)) {
                Some((Ok(run), _, DONE)) => drop(done.insert(run)),
                Some((Ok(run), Ok(step), _)) => self.note_height(run, step),
                _ => {}
            }
        }
        for (run, height) in self.heights.clone() {
            let Some(progress) = self.progress.get_mut(run as usize) else { continue };
            if done.contains(&run) {
                (progress.state, progress.placement) = (State::Done, None);
            } else if progress.state.is_live() && next_step(progress) <= height {
                self.catch_up(run)?;
            }
        }
        Ok(())
    }

    fn note_height(&mut self, run: u32, step: u32) {
        let height = self.heights.entry(run).or_default();
        *height = step.max(*height);
    }

    fn event(&self, run: u32, step: u32) -> Result<Option<Event>> {
        files::read_optional_json(&self.step(run, step).join(EVENT_FILE))
    }

    fn catch_up(&mut self, run: u32) -> Result<()> {
        while let Some(step) = self.get(run).filter(|p| p.state.is_live()).map(next_step)
            && let Some(event) = self.event(run, step)?
        {
            let progress = &mut self.progress[run as usize];
            progress.apply(&event);
            if progress.state.is_live() && next_step(progress) == step {
                return Err(Error::damaged(&self.step(run, step), "it does not fit its run"));
            }
        }
        Ok(())
    }

    /// Whether somebody has taken the run's next step.
    pub fn has_moved_on(&self, run: u32) -> bool {
        self.get(run).is_some_and(|progress| files::exists(&self.step(run, next_step(progress))))
    }

    /// A run's events from a step on.
    pub fn events(&self, run: u32, first: u32) -> Result<Vec<Event>> {
        let steps = first..=self.heights.get(&run).copied().unwrap_or(0);
        steps.map_while(|step| self.event(run, step).transpose()).collect()
    }

    /// Takes the run's next step. False if somebody else has: look again, and decide again.
    pub fn commit(&mut self, run: u32, change: EventKind, at: Timestamp) -> Result<bool> {
        let Some(step) = self.get(run).filter(|p| p.state.is_live()).map(next_step) else {
            return Ok(false);
        };
        let (event, place) = (Event { run, at, kind: change }, self.step(run, step));
        let json = serde_json::to_vec(&event).map_err(io::Error::from)?;
        if files::exists(&place) || !settle(&place, EVENT_FILE, &json)? {
            return self.catch_up(run).map(|()| false);
        }
        self.note_height(run, step);
        self.progress[run as usize].apply(&event);
        if self
            .get(run)
            .is_some_and(|progress| progress.state == State::Done && !progress.is_partial())
        {
            // Without it the steps are read, and say the same.
            let _ = create_once(&self.step(run, DONE));
        }
        Ok(true)
    }

    /// Whether the success that a dead worker left unpublished counts. The first to say decides for
    /// all, or one could publish it while another records a failure. `None` if that is yet to show.
    pub fn decide_recovery(
        &self,
        run: u32,
        attempt: u32,
        trusts: bool,
    ) -> io::Result<Option<bool>> {
        let place = self.step(run, format_args!("{RULING}-{attempt}"));
        if settle(&place, RULING, if trusts { TRUSTED.as_bytes() } else { b"distrusted" })? {
            return Ok(Some(trusts));
        }
        files::exists_now(&place);
        Ok(files::optional(fs::read_to_string(place.join(RULING)))?.map(|word| word == TRUSTED))
    }

    /// Ends a queued run, and asks the worker of a running one to.
    pub fn cancel(&mut self, run: u32) -> Result<()> {
        let state = |board: &Self| board.get(run).map(|progress| progress.state);
        if state(self) == Some(State::Queued) {
            self.commit(run, EventKind::Cancelled, Timestamp::now())?;
        }
        if state(self).is_some_and(State::is_live) {
            fs::File::create(self.folder.join(CANCELS).join(run.to_string()))?;
        }
        Ok(())
    }

    /// How long ago a running run was cancelled, if it was.
    pub fn cancelled_since(&self, run: u32) -> Option<Duration> {
        let mark = self.folder.join(CANCELS).join(run.to_string());
        mark.metadata().and_then(|mark| mark.modified()).ok()?.elapsed().ok()
    }

    /// The runs that were running when they were cancelled.
    pub fn cancels(&self) -> io::Result<BTreeSet<u32>> {
        Ok(names(&self.folder.join(CANCELS))?.iter().filter_map(|name| name.parse().ok()).collect())
    }
}

#[cfg(test)]
mod tests {
    use labq_core::run::{Exit, ExitKind, Placement, ProcessId};

    use super::*;

    fn start(pid: i32) -> EventKind {
        let supervisor = ProcessId { boot: String::new(), pid, start: 0 };
        let placement = Placement { supervisor, cores: Vec::new(), allocation: None };
        EventKind::Started { attempt: 1, placement }
    }

    #[test]
    fn of_two_who_have_not_seen_each_other_one_takes_a_step() {
        let folder = tempfile::tempdir().unwrap();
        let (store, now) = (Store::open(folder.path()).unwrap(), Timestamp::now());
        fs::create_dir_all(crate::ledger::entry_folder(&store, 1)).unwrap();
        super::super::create_folders(&store, 1).unwrap();
        let [mut one, mut other] = [(); 2].map(|()| RunLog::read(&store, 1, 1).unwrap());
        assert!(one.commit(0, start(1), now).unwrap());
        assert!(!other.commit(0, start(2), now).unwrap());
        assert_eq!(one.decide_recovery(0, 1, true).unwrap(), Some(true));
        assert_eq!(other.decide_recovery(0, 1, false).unwrap(), Some(true));

        let end = |exit| EventKind::Ended { attempt: 1, exit, again: false };
        assert!(one.commit(0, end(Exit::SUCCESS), now).unwrap());
        assert!(!other.commit(0, end(Exit::because(ExitKind::Lost, "")), now).unwrap());
        assert_eq!(other.get(0).unwrap().state, State::Done);
        assert_eq!(RunLog::read(&store, 1, 1).unwrap().events(0, 1).unwrap().len(), 2);
    }
}
