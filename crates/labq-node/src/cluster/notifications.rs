//! When a submission on a cluster gives notice. Whoever first sees that one is due gives it.

use std::process::Child;

use jiff::Timestamp;
use labq_core::notification::{self, Notification};
use labq_core::run::RunProgress;
use labq_store::notifications;

use super::commands::Slurm;
use super::submission::ClusterSubmission;
use crate::notifier::{self, MailJobs, Message, NotifyRequest};

/// A Slurm job must outlast the herald that this gives. `is_leaving` says that it is about to end.
pub fn give(post: &ClusterSubmission, slurm: &Slurm, is_leaving: bool) -> Option<Child> {
    let (host_submission, all) = (&post.host_submission, post.run_log.progress(post.all_runs()));
    let notify = host_submission.submission.notify.as_ref()?;
    let topic = notify.due(post.is_finished(), all.iter().any(notification::is_failure))?;
    let receipt = notifications::path(&host_submission.store, host_submission.number, topic, None);
    // Without a receipt, each upkeep would give it again.
    if !notifications::claim(&receipt).unwrap_or(false) {
        return None;
    }
    let runs: Vec<(u32, &RunProgress)> = (0..).zip(all).collect();
    let planned = |run| Some(host_submission.attempt(run, 1).ok()?.run);
    let carriers = MailJobs {
        options: post.plan.worker_specs.first()?.options.arguments(),
        own_job: std::env::var("SLURM_JOB_ID").ok().filter(|_| slurm.is_in_job).map(element),
        is_leaving,
    };
    let message = Message {
        notify: notify.clone(),
        facts: Notification::gather(
            topic,
            &host_submission.submission,
            &runs,
            planned,
            Timestamp::now(),
        ),
        url: notifier::url_in(slurm.environment(), notify),
        folder: host_submission.submission.root.clone(),
        secrets: host_submission.submission.secret_names(),
        carriers: Some(carriers),
    };
    NotifyRequest { message, receipt, is_claimed: true }.send(slurm.environment())
}

/// One element of each array has the array's own id, which `scontrol` would take for all of them.
fn element(id: String) -> String {
    let [array, index] = ["SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"].map(std::env::var);
    array.ok().zip(index.ok()).map_or(id, |(array, index)| format!("{array}_{index}"))
}
