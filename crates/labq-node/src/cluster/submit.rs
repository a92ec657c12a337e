//! Submitting a crew's workers, whatever `sbatch` answers.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use labq_core::slurm::listing::ListedJob;
use labq_core::slurm::scaling::JobArray;
use labq_core::slurm::script;
use labq_store::Result;

use super::commands::{SbatchError, Slurm, one_line};
use super::reconcile::QueueSnapshot;
use super::submission::ClusterSubmission;
use crate::environment;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SubmitOutcome {
    Yes,
    /// The look says why, if the user should know.
    No,
    /// Somebody else was quicker, so this array is spare.
    Twice(String),
}

/// For the length of one upkeep.
#[derive(Debug)]
pub struct ArraySubmitter<'a> {
    slurm: &'a Slurm,
    last_call: Option<Instant>,
    /// Many sites refuse every job from a compute node. The login node tries again.
    is_barred: bool,
}

/// Finds a hire that Slurm took though nobody has heard so.
pub fn adopt(post: &mut ClusterSubmission, group: usize, look: &QueueSnapshot) -> Result<bool> {
    let (token, listing) = (post.token(group), &look.listing);
    let Some(found) = listing.0.iter().find(|job| job.comment == token) else { return Ok(false) };
    let (array, number) = (found.array().to_owned(), post.arrays.next_number(group));
    let workers = listing.of_array(&array).count() as u32;
    let is_ours = post.arrays.register(JobArray {
        group,
        number,
        id: array,
        workers,
        ..JobArray::default()
    })?;
    post.arrays.refresh_flags()?;
    Ok(is_ours)
}

impl<'a> ArraySubmitter<'a> {
    pub fn new(slurm: &'a Slurm) -> Self {
        Self { slurm, last_call: None, is_barred: false }
    }

    /// Hires fewer if a cap that labq did not know of calls for that.
    pub fn hire(
        &mut self,
        post: &mut ClusterSubmission,
        group: usize,
        wanted: u32,
        after: &[String],
        look: &mut QueueSnapshot,
    ) -> Result<SubmitOutcome> {
        let submission = post.host_submission.number;
        if self.is_barred
            || look.refusals.contains_key(&submission)
            || look.warnings.contains_key(&submission)
        {
            return Ok(SubmitOutcome::No);
        }
        let secrets = &post.host_submission.submission.secrets;
        if let Some(name) = secrets.iter().find(|name| !self.slurm.has(name)) {
            look.warnings.insert(submission, environment::ask_for(name));
            return Ok(SubmitOutcome::No);
        }
        let mut workers = wanted.min(look.room.map_or(u32::MAX, |room| room.saturating_mul(2)));
        let array = loop {
            match self.submit(post, group, workers, after)? {
                Ok(array) => break array,
                Err(SbatchError::TooManyJobs(_)) if workers > 1 => {
                    workers /= 2;
                    look.room = Some(workers);
                }
                Err(rebuff) => return self.take(rebuff, post, group, look),
            }
        };
        look.last_submitted = Timestamp::now();
        look.room = look.room.map(|_| workers).filter(|_| workers < wanted);
        let (number, id) = (post.arrays.next_number(group), array.clone());
        if !post.arrays.register(JobArray {
            group,
            number,
            id: array,
            workers,
            ..JobArray::default()
        })? {
            return Ok(SubmitOutcome::Twice(id));
        }
        let waiting = |index| ListedJob {
            id: format!("{id}_{index}"),
            state: "PENDING".into(),
            ..ListedJob::default()
        };
        look.listing.0.extend((0..workers).map(waiting));
        Ok(SubmitOutcome::Yes)
    }

    fn submit(
        &mut self,
        post: &ClusterSubmission,
        group: usize,
        workers: u32,
        after: &[String],
    ) -> Result<Result<String, SbatchError>> {
        let (own, pause) = (&post.plan.groups[group], post.plan.submit_pause.duration());
        let (path, token) = (post.script(own.job)?, post.token(group));
        let arguments =
            script::arguments(own, &post.plan.worker_specs[own.job], workers, after, Some(&token));
        std::thread::sleep(
            self.last_call.map_or(Duration::ZERO, |at| pause.saturating_sub(at.elapsed())),
        );
        let answer = self.slurm.submit(
            &arguments,
            &path,
            &[group.to_string(), post.arrays.next_number(group).to_string()],
        );
        self.last_call = Some(Instant::now());
        Ok(answer)
    }

    fn take(
        &mut self,
        rebuff: SbatchError,
        post: &mut ClusterSubmission,
        group: usize,
        look: &mut QueueSnapshot,
    ) -> Result<SubmitOutcome> {
        let (submission, again) =
            (post.host_submission.number, "labq tries again whenever it looks");
        match rebuff {
            SbatchError::TooManyJobs(words) => {
                let warning = format!(
                    "Slurm takes no more of your jobs for now: {}; {again}",
                    one_line(&words)
                );
                look.warnings.insert(submission, warning);
            }
            SbatchError::NoAnswer(words) => {
                let (token, found) =
                    (post.token(group), self.slurm.listing().unwrap_or_default().0);
                look.listing.0.extend(found.into_iter().filter(|job| job.comment == token));
                if adopt(post, group, look)? {
                    return Ok(SubmitOutcome::Yes);
                }
                look.warnings.insert(
                    submission,
                    format!("sbatch gave no job id ({}); {again}", one_line(&words)),
                );
            }
            SbatchError::Refused(_) if self.slurm.is_in_job => self.is_barred = true,
            SbatchError::Refused(words) => {
                let (name, words) = (&post.plan.groups[group].name, one_line(&words));
                let help = "put that right, or cancel the runs and submit them with other options";
                look.refusals
                    .insert(submission, format!("Slurm refuses {name}: {words}; {help}; {again}"));
            }
        }
        Ok(SubmitOutcome::No)
    }
}
