//! Bringing a journal up to what its attempts have left on disk, after a power cut.

use std::collections::BTreeSet;

use labq_core::recovery::{self, AttemptsOnDisk};
use labq_core::remote::Role;
use labq_core::run::{Event, Exit, RunProgress};
use labq_store::{Result, claims};

use super::active_submission::ActiveSubmission;
use crate::attempt::HostSubmission;

/// The folders of one run.
struct RunFolders<'a> {
    submission: &'a HostSubmission,
    run: u32,
}

impl AttemptsOnDisk for RunFolders<'_> {
    fn is_published(&self) -> bool {
        self.submission.attempt(self.run, 1).is_ok_and(|attempt| attempt.is_published())
    }

    fn has_folder(&self, attempt: u32) -> bool {
        let attempt = self.submission.attempt(self.run, attempt);
        attempt.is_ok_and(|attempt| self.submission.store.fs().exists(attempt.folder.path()))
    }

    fn recorded_exit(&self, attempt: u32) -> Option<Exit> {
        self.submission.attempt(self.run, attempt).ok()?.folder.read_record().ok()?.exit
    }
}

/// Adds the claims, starts and ends that the journal has lost.
pub fn catch_up(active: &mut ActiveSubmission, progress: &mut [RunProgress]) -> Result<()> {
    let boot = active.ports.processes.boot();
    // On a host, the spool entry may itself have been lost and written anew.
    if active.role == Role::Alone && active.entry.writer.boot == boot {
        return Ok(());
    }
    let (submission, at) = (active.host_submission()?, active.ports.now());
    let unplaced = (0..).zip(&*progress).filter(|(_, progress)| progress.host.is_none());
    let turns = unplaced.map(|(run, progress)| (run, progress.turn + 1));
    let claimed = match &active.role {
        Role::Claiming(me) => claims::held_by(&active.store, active.entry.number, me, turns)?,
        Role::Alone | Role::Assigned(_) => BTreeSet::new(),
    };
    for (run, progress) in (0..).zip(progress).filter(|(_, progress)| progress.state.is_live()) {
        let mut record = |progress: &mut RunProgress, kind| {
            let event = Event { run, at, kind };
            progress.apply(&event);
            active.unrecorded.push(event);
        };
        if claimed.contains(&run) {
            record(progress, progress.placed_on(active.entry.host.clone()));
        }
        if active.role.holds(progress) {
            let folders = RunFolders { submission: &submission, run };
            for kind in recovery::unrecorded_events(progress, &boot, &folders) {
                record(progress, kind);
            }
        }
    }
    Ok(())
}
