//! The rule for a job's `after` and for a run's parent, which every kind of target applies.

use std::ops::Range;

use crate::pipeline::AwaitedParent;
use crate::run::RunProgress;
use crate::submission::{Submission, SubmittedJob};

/// What one earlier run means for the runs that come after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dependency {
    /// They may start, as far as this run goes.
    Met,
    /// They wait.
    Pending,
    /// They are blocked.
    Failed,
}

impl Dependency {
    /// `allow_partial` is that of the later job.
    pub fn on(earlier: &RunProgress, allow_partial: bool) -> Self {
        if earlier.state.is_unsuccessful() || (earlier.is_partial() && !allow_partial) {
            Self::Failed
        } else if earlier.state.is_live() {
            Self::Pending
        } else {
            Self::Met
        }
    }
}

/// Consecutive runs that a job comes after.
#[derive(Debug, Clone)]
pub struct AwaitedRuns<'a> {
    /// The name of their job.
    pub job: &'a str,
    /// The number of their submission, or `None` for that of the later job itself.
    pub submission: Option<u32>,
    pub runs: Range<u32>,
}

impl AwaitedParent {
    /// Returns the parent as the runs that its child comes after.
    pub fn as_awaited(&self) -> AwaitedRuns<'_> {
        let runs = self.index..self.index.saturating_add(1);
        AwaitedRuns { job: &self.id.job, submission: self.submission, runs }
    }
}

/// All the runs that a job of a submission comes after, and that were unfinished when it was made.
pub fn awaited_runs<'a>(
    submission: &'a Submission,
    later: &'a SubmittedJob,
) -> Vec<AwaitedRuns<'a>> {
    let mut awaited = Vec::new();
    for SubmittedJob { job, runs, .. } in &submission.jobs {
        if later.job.after.contains(&job.name) {
            awaited.push(AwaitedRuns { job: &job.name, submission: None, runs: runs.clone() });
        }
    }
    for (job, ledger_refs) in &later.waits_for {
        for earlier in ledger_refs {
            let runs = earlier.index..earlier.index + 1;
            awaited.push(AwaitedRuns { job, submission: Some(earlier.submission), runs });
        }
    }
    awaited
}
