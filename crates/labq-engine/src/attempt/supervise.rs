//! A supervisor's part of the protocol: it runs the attempts of one submission, one after another.

use std::collections::BTreeMap;

use labq_core::run::{Exit, ExitKind};
use labq_store::Result;
use labq_store::ports::Commit;

use super::{Attempt, HostSubmission, Searcher, fault};
use crate::messages::{StartRun, SupervisorEvent};

/// The port through which a supervisor gets its commands and runs programs.
pub trait Runner {
    /// Waits for the next attempt to start. Returns `None` when no more will come.
    fn next_start(&mut self) -> Option<StartRun>;

    /// Runs an attempt whose folder has just been made. It writes the record, runs the program,
    /// calls [`Attempt::collect`], and writes the record again with the exit. If the attempt has a
    /// [`Searcher`], it reports to that, and cancels the program when told to.
    fn run(&mut self, attempt: &Attempt<'_>, start: StartRun) -> Result<Exit>;

    /// Lets go of all that came with the latest start, whether or not that was run.
    fn release(&mut self);
}

/// The searcher of each job, which keeps what it has read from one attempt to the next.
type Searchers = BTreeMap<String, Option<Searcher>>;

/// Serves until no more starts come.
///
/// Each success goes to `succeeded`, which must [`super::publish`] it and then report its end. It
/// may do so beside the next run.
pub fn supervise<'a>(
    submission: &'a HostSubmission,
    runner: &mut dyn Runner,
    report: &dyn Fn(SupervisorEvent),
    succeeded: &dyn Fn(Attempt<'a>),
) {
    let mut searchers = Searchers::new();
    while let Some(start) = runner.next_start() {
        let run = start.run;
        let attempt = submission.attempt(run, start.attempt);
        let ended = attempt.and_then(|mut attempt| {
            Ok((run_once(&mut attempt, start, runner, &mut searchers)?, attempt))
        });
        runner.release();
        match ended {
            Ok((exit, attempt)) if exit.is_success() => {
                report(SupervisorEvent::Released { run });
                succeeded(Attempt { known_success: Some(exit), ..attempt });
            }
            Ok((exit, _)) => report(SupervisorEvent::Ended { run, exit }),
            Err(error) => report(SupervisorEvent::Ended { run, exit: fault(&error) }),
        }
    }
}

/// Runs an attempt, unless it was begun before. A power cut can take a journal's last lines, and
/// leave the folders that they stood for.
fn run_once(
    attempt: &mut Attempt<'_>,
    start: StartRun,
    runner: &mut dyn Runner,
    searchers: &mut Searchers,
) -> Result<Exit> {
    if attempt.is_published() {
        return Ok(attempt.success());
    }
    match attempt.folder.create()? {
        Commit::Won => {
            let job = attempt.job.name.clone();
            if let Some(searcher) = searchers.entry(job).or_insert_with(|| Searcher::of(attempt))
                && let Some(exit) = searcher.begin(attempt)?
            {
                return Ok(exit);
            }
            let revised = start.settings.clone().map(|settings| settings.applied_to(attempt.job));
            match &revised {
                Some(job) => runner.run(&Attempt { job, ..attempt.clone() }, start),
                None => runner.run(attempt, start),
            }
        }
        Commit::Lost => {
            let cut_off = Exit::because(ExitKind::Interrupted, "the machine stopped while it ran");
            Ok(attempt.recover(cut_off.clone())?.unwrap_or(cut_off))
        }
    }
}
