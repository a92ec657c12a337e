//! Bringing a journal up to what its attempts have left, after a power cut.

use jiff::Timestamp;
use labq_core::recovery::{self, AttemptsOnDisk};
use labq_core::remote::Role;
use labq_core::run::{Event, EventKind, Exit, RunProgress};
use labq_store::{Result, claims, files};

use super::active_submission::ActiveSubmission;
use crate::supervisor::HostSubmission;
use crate::sys;

struct Run<'a>(&'a HostSubmission, u32);

impl AttemptsOnDisk for Run<'_> {
    fn is_published(&self) -> bool {
        self.0.attempt(self.1, 1).is_ok_and(|attempt| attempt.is_published())
    }

    fn has_folder(&self, attempt: u32) -> bool {
        self.0.attempt(self.1, attempt).is_ok_and(|attempt| files::exists(attempt.folder.path()))
    }

    fn recorded_exit(&self, attempt: u32) -> Option<Exit> {
        self.0.attempt(self.1, attempt).ok()?.folder.read_record().ok()?.exit
    }
}

pub fn catch_up(batch: &mut ActiveSubmission, progress: &mut [RunProgress]) -> Result<()> {
    // On a host, the file in the queue may itself have been lost and written anew.
    if batch.role == Role::Alone && batch.entry.writer.boot == sys::boot() {
        return Ok(());
    }
    let (host_submission, at) = (batch.host_submission()?, Timestamp::now());
    let is_unplaced = |run: u32| progress.get(run as usize).is_some_and(|p| p.host.is_none());
    let claimed = match &batch.role {
        Role::Claiming(me) => claims::held_by(&batch.store, batch.entry.number, me, is_unplaced)?,
        _ => Default::default(),
    };
    for (run, progress) in (0..).zip(progress).filter(|(_, progress)| progress.state.is_live()) {
        let mut record = |progress: &mut RunProgress, change| {
            progress.change(&change, at);
            batch.unrecorded.push(Event { run, at, kind: change });
        };
        if claimed.contains(&run) {
            record(progress, EventKind::Placed { turn: 1, host: batch.entry.host_setup.clone() });
        }
        if batch.role.holds(progress) {
            for change in recovery::unrecorded(progress, sys::boot(), &Run(&host_submission, run)) {
                record(progress, change);
            }
        }
    }
    Ok(())
}
