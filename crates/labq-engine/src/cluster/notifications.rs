//! Notifications about a submission on a cluster. Whoever first sees that one is due sends it.

use labq_core::notification::{self, Notification};
use labq_core::run::RunProgress;
use labq_store::notifications;
use labq_store::ports::Commit;

use super::submission::ClusterSubmission;
use crate::attempt::HostSubmission;
use crate::notification::{MailJobs, Message, NotifyRequest, url_in};
use crate::ports::{Ports, Scheduler};

/// Whether the sender's own Slurm job is about to end, so that it can carry a mail at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    Staying,
    Leaving,
}

/// Starts a notifier if a notification is due. A Slurm job must outlast that.
pub fn send_if_due(
    ports: Ports,
    on_cluster: &ClusterSubmission,
    scheduler: &dyn Scheduler,
    sender: Sender,
) {
    let HostSubmission { store, number, submission, .. } = &on_cluster.on_host;
    let (Some(notify), Some(spec)) = (&submission.notify, on_cluster.plan.worker_specs.first())
    else {
        return;
    };
    let all = on_cluster.run_log.progress(on_cluster.all_runs());
    let has_failure = all.iter().any(notification::is_failure);
    let Some(topic) = notify.due(on_cluster.is_finished(), has_failure) else { return };
    let receipt = notifications::path(store, *number, topic, None);
    // If the file cannot be made, each reconciling would send the notification again.
    if !matches!(ports.fs().create_once(&receipt), Ok(Commit::Won)) {
        return;
    }
    let runs: Vec<(u32, &RunProgress)> = (0..).zip(all).collect();
    let planned = |run| Some(on_cluster.on_host.attempt(run, 1).ok()?.run);
    let message = Message {
        notify: notify.clone(),
        notification: Notification::gather(topic, submission, &runs, planned, ports.now()),
        url: url_in(scheduler.variables(), notify),
        folder: submission.root.clone(),
        secrets: submission.secret_names(),
        mail_jobs: Some(MailJobs {
            options: spec.options.arguments(),
            cluster: on_cluster.plan.cluster.clone().filter(|_| scheduler.own_job().is_none()),
            own_job: scheduler.own_job().map(|job| job.allocation.id.clone()),
            is_leaving: sender == Sender::Leaving,
        }),
    };
    let request = NotifyRequest { message, receipt, is_claimed: true };
    ports.processes.spawn_notifier(&request, scheduler.variables().clone());
}
