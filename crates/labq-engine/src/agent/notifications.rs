//! When the agent sends a notification about a submission.

use labq_core::notification::Notification;
use labq_core::notify_settings::Topic;
use labq_core::queue::{RunKey, SubmissionKey};
use labq_core::remote::Role;
use labq_core::run::RunProgress;
use labq_store::ledger::RunList;
use labq_store::notifications;

use super::Agent;
use super::active_submission::ActiveSubmission;
use crate::notification::{Message, NotifyRequest};

impl Agent<'_> {
    /// Sends the notifications that are due. An agent that takes over sends them again, and the
    /// notifier keeps each to one.
    pub(super) fn send_notifications(&mut self) {
        for key in self.submissions.keys().copied().collect::<Vec<_>>() {
            let Some(topic) = self.due_topic(key) else { continue };
            let request = self.notify_request(key, topic);
            let Some(active) = self.submissions.get_mut(&key) else { continue };
            if let Some(request) = request {
                let variables = active.secrets.with_plain(&active.entry.submitter);
                self.ports.processes.spawn_notifier(&request, variables);
            }
            active.notifications.sent = Some(topic);
        }
    }

    fn due_topic(&self, key: SubmissionKey) -> Option<Topic> {
        let active = self.submissions.get(&key)?;
        let (notify, state) = (active.submission.notify.as_ref()?, &active.notifications);
        if active.lacks_webhook() && !state.url_deadline.has_passed() {
            return None;
        }
        let has_ended = self.queue.live(key) == 0 && self.unsettled(key) == 0;
        notify.due(has_ended, state.has_failure).filter(|&topic| state.sent != Some(topic))
    }

    /// What to tell the user. A host that has had no run has nothing to tell.
    fn notify_request(&self, key: SubmissionKey, topic: Topic) -> Option<NotifyRequest> {
        let ActiveSubmission { store, entry, submission, role, notifications, .. } =
            self.submissions.get(&key)?;
        let with_progress =
            |run| Some((run, self.queue.progress(RunKey { submission: key, run })?));
        let mut runs: Vec<(u32, &RunProgress)> =
            (0..submission.run_count()).filter_map(with_progress).collect();
        runs.retain(|(_, progress)| role.follows(progress));
        if runs.is_empty() {
            return None;
        }
        let list = RunList::open(store, entry.number).ok();
        let planned = |run| list.as_ref()?.get(run).ok();
        let now = self.ports.now();
        let mut notification = Notification::gather(topic, submission, &runs, planned, now);
        let mut part = None;
        if let Role::Assigned(host) = role
            && notification.runs() < notification.total
        {
            notification.share_of = Some(host.clone());
            // A host that gets more runs after its share has ended tells of the larger share too.
            if topic == Topic::End {
                part = Some(notification.runs());
            }
        }
        let message = Message {
            notify: submission.notify.clone()?,
            notification,
            url: notifications.url.clone(),
            folder: submission.root.clone(),
            secrets: submission.secret_names(),
            mail_jobs: None,
        };
        let receipt = notifications::path(store, entry.number, topic, part);
        Some(NotifyRequest { message, receipt, is_claimed: false })
    }
}
