//! Handing a group's workers to the scheduler, whatever it answers.

use std::ffi::OsStr;

use labq_core::slurm::listing::ListedJob;
use labq_core::slurm::scaling::JobArray;
use labq_core::slurm::slots::ArrayOrder;
use labq_core::slurm::{WorkerGroup, priority};
use labq_core::text::one_line;
use labq_store::Result;
use labq_store::ports::{Commit, Deadline};

use super::queue_snapshot::QueueSnapshot;
use super::submission::ClusterSubmission;
use crate::ports::{ArrayRequest, Scheduler, SubmitError};
use crate::submitter;

const AGAIN: &str = "labq tries again whenever it looks";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SubmitOutcome {
    Submitted,
    /// The queue snapshot says why, if the user should know.
    NotSubmitted,
    /// Somebody else was quicker, so the array with this id is spare.
    Duplicate(String),
}

/// Submits job arrays for the length of one reconciling.
pub struct ArraySubmitter<'a> {
    scheduler: &'a dyn Scheduler,
    /// Sites ask for a pause between two submissions.
    next_call: Option<Deadline>,
    /// Many sites refuse every job from a compute node. The login node tries again.
    is_barred: bool,
}

fn has_token(job: &ListedJob, token: &str) -> bool {
    priority::read_comment(&job.comment).is_some_and(|(own, _)| own == token)
}

/// Registers an array that the scheduler took though nobody has heard so, if the listing has one.
pub fn adopt(
    submission: &mut ClusterSubmission,
    group: usize,
    snapshot: &QueueSnapshot,
) -> Result<SubmitOutcome> {
    let (token, listing) = (submission.next_token(group), &snapshot.listing);
    let Some(found) = listing.0.iter().find(|job| has_token(job, &token)) else {
        return Ok(SubmitOutcome::NotSubmitted);
    };
    let (id, number) = (found.array().to_owned(), submission.arrays.next_number(group));
    let workers = listing.of_array(&id).count() as u32;
    let array = JobArray { group, number, id, workers, ..JobArray::default() };
    let commit = submission.arrays.register(array)?;
    submission.arrays.refresh_flags()?;
    Ok(match commit {
        Commit::Won => SubmitOutcome::Submitted,
        Commit::Lost => SubmitOutcome::NotSubmitted,
    })
}

impl<'a> ArraySubmitter<'a> {
    pub fn new(scheduler: &'a dyn Scheduler) -> Self {
        Self { scheduler, next_call: None, is_barred: false }
    }

    /// Submits an array for a group, with as many of its workers as a cap on jobs allows.
    pub fn submit(
        &mut self,
        submission: &mut ClusterSubmission,
        group: usize,
        order: &ArrayOrder,
        snapshot: &mut QueueSnapshot,
    ) -> Result<SubmitOutcome> {
        let (number, wanted) = (submission.number(), order.workers);
        if self.is_barred
            || snapshot.refusals.contains_key(&number)
            || snapshot.warnings.contains_key(&number)
        {
            return Ok(SubmitOutcome::NotSubmitted);
        }
        let is_missing =
            |name: &&String| !self.scheduler.variables().contains_key(OsStr::new(name));
        if let Some(name) = submission.on_host.submission.secrets.iter().find(is_missing) {
            snapshot.warnings.insert(number, submitter::missing_secret_advice(name));
            return Ok(SubmitOutcome::NotSubmitted);
        }
        let mut workers = wanted.min(snapshot.room.map_or(u32::MAX, |room| room.saturating_mul(2)));
        let comment =
            priority::comment(&submission.next_token(group), submission.job(group).priority);
        let id = loop {
            match self.call_scheduler(
                submission,
                group,
                &ArrayOrder { workers, ..order.clone() },
                &comment,
            )? {
                Ok(id) => break id,
                Err(SubmitError::TooManyJobs(_)) if workers > 1 => {
                    workers /= 2;
                    snapshot.room = Some(workers);
                }
                Err(error) => return self.handle_submit_error(error, submission, group, snapshot),
            }
        };
        snapshot.last_submitted = submission.store().clock().now();
        snapshot.room = (snapshot.room.is_some() && workers < wanted).then_some(workers);
        let array_number = submission.arrays.next_number(group);
        let array = JobArray {
            group,
            number: array_number,
            id: id.clone(),
            workers,
            ..JobArray::default()
        };
        if submission.arrays.register(array)? == Commit::Lost {
            return Ok(SubmitOutcome::Duplicate(id));
        }
        let cap = submission.spec(group).job_cap.as_ref();
        let pending = |index| ListedJob {
            route: cap.map(|cap| cap.route.clone()).unwrap_or_default(),
            id: format!("{id}_{index}"),
            state: "PENDING".into(),
            comment: comment.clone(),
            ..ListedJob::default()
        };
        snapshot.listing.0.extend((0..workers).map(pending));
        Ok(SubmitOutcome::Submitted)
    }

    fn call_scheduler(
        &mut self,
        submission: &mut ClusterSubmission,
        position: usize,
        order: &ArrayOrder,
        comment: &str,
    ) -> Result<Result<String, SubmitError>> {
        let excluded = &submission.excluded_nodes(position)?.unwrap_or_default();
        let (group, clock) = (&submission.plan.groups[position], submission.store().clock());
        let request = ArrayRequest {
            script: &submission.write_script(self.scheduler, position)?,
            arguments: &[position.to_string(), submission.arrays.next_number(position).to_string()],
            group: &WorkerGroup { at_once: order.at_once, ..group.clone() },
            spec: submission.spec(position),
            workers: order.workers,
            after: &order.after,
            comment,
            excluded,
        };
        if let Some(next_call) = self.next_call {
            clock.sleep(next_call.time_left());
        }
        let answer = self.scheduler.submit(&request);
        self.next_call = Some(Deadline::after(clock, submission.plan.submit_pause.duration()));
        Ok(answer)
    }

    /// Adopts the array if only the answer was lost. A refusal on a compute node bars further
    /// submitting from there. Any other error is noted for the user.
    fn handle_submit_error(
        &mut self,
        error: SubmitError,
        submission: &mut ClusterSubmission,
        group: usize,
        snapshot: &mut QueueSnapshot,
    ) -> Result<SubmitOutcome> {
        let number = submission.number();
        match error {
            SubmitError::TooManyJobs(words) => {
                let words = one_line(&words);
                let warning = format!("Slurm takes no more of your jobs for now: {words}; {AGAIN}");
                snapshot.warnings.insert(number, warning);
            }
            SubmitError::NoAnswer(words) => {
                let token = submission.next_token(group);
                let listed = self.scheduler.list_jobs().unwrap_or_default().0;
                snapshot.listing.0.extend(listed.into_iter().filter(|job| has_token(job, &token)));
                if adopt(submission, group, snapshot)? == SubmitOutcome::Submitted {
                    return Ok(SubmitOutcome::Submitted);
                }
                let warning = format!("sbatch gave no job id ({}); {AGAIN}", one_line(&words));
                snapshot.warnings.insert(number, warning);
            }
            SubmitError::Refused(_) if self.scheduler.own_job().is_some() => self.is_barred = true,
            SubmitError::Refused(words) => {
                let (name, words) = (&submission.plan.groups[group].name, one_line(&words));
                let help = "put that right, or cancel the runs and submit them with other options";
                let refusal = format!("Slurm refuses {name}: {words}; {help}; {AGAIN}");
                snapshot.refusals.insert(number, refusal);
            }
        }
        Ok(SubmitOutcome::NotSubmitted)
    }
}
