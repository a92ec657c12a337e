//! When the agent gives notice of a submission.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use labq_core::notification::{Notification, Topic, Url};
use labq_core::queue::{RunKey, SubmissionKey};
use labq_core::remote::Role;
use labq_core::run::RunProgress;
use labq_store::ledger::RunList;
use labq_store::notifications;

use super::active_submission::ActiveSubmission;
use super::scheduler::Dispatcher;
use crate::environment::Environment;
use crate::notifier::{Message, NotifyRequest};

/// How long a notice waits for the client that brings the webhook's URL. Runs never do.
const URL_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Notifications {
    pub url: Option<Url>,
    /// One of this host's runs has failed.
    pub has_failure: bool,
    told: Option<Topic>,
    since: Instant,
}

impl Notifications {
    pub fn new(has_failure: bool) -> Self {
        Self { url: None, has_failure, told: None, since: Instant::now() }
    }
}

impl ActiveSubmission {
    pub fn lacks_webhook(&self) -> bool {
        self.submission.webhook().is_some() && self.notifications.url.is_none()
    }

    pub fn owes_end(&self) -> bool {
        let due = self
            .submission
            .notify
            .as_ref()
            .and_then(|n| n.due(true, self.notifications.has_failure));
        due.is_some() && due != self.notifications.told
    }

    fn awaits_webhook(&self) -> bool {
        self.lacks_webhook() && self.notifications.since.elapsed() < URL_PATIENCE
    }
}

impl Dispatcher {
    /// An agent that takes over tries again, and the receipts keep each notice to one.
    pub(super) fn give_notifications(&mut self) {
        let due = |(&id, batch): (&SubmissionKey, &ActiveSubmission)| {
            let notify = batch.submission.notify.as_ref().filter(|_| !batch.awaits_webhook())?;
            let has_ended = self.queue.live(id) == 0 && self.unsettled(id) == 0;
            let topic = notify.due(has_ended, batch.notifications.has_failure)?;
            (batch.notifications.told != Some(topic)).then_some((id, topic))
        };
        for (id, topic) in self.batches.iter().filter_map(due).collect::<Vec<_>>() {
            let batch = &self.batches[&id];
            let mut environment: Environment = batch.secrets.iter().cloned().collect();
            environment.extend(&batch.entry.env);
            let notifier = self.request(id, topic).and_then(|request| request.send(&environment));
            self.leaving.extend(notifier);
            self.batches.entry(id).and_modify(|batch| batch.notifications.told = Some(topic));
        }
    }

    /// `None` on a host that has had no run.
    fn request(&self, id: SubmissionKey, topic: Topic) -> Option<NotifyRequest> {
        let ActiveSubmission { store, entry, submission, role, notifications, .. } =
            self.batches.get(&id)?;
        let with_progress = |run| Some((run, self.queue.progress(RunKey { submission: id, run })?));
        let mut runs: Vec<(u32, &RunProgress)> =
            (0..submission.run_count()).filter_map(with_progress).collect();
        runs.retain(|(_, progress)| role.follows(progress));
        let list = RunList::open(store, entry.number).ok();
        let planned = |run| list.as_ref()?.get(run).ok();
        let mut facts = Notification::gather(topic, submission, &runs, planned, Timestamp::now());
        if let Role::Assigned(host) = role
            && facts.runs() < facts.total
        {
            facts.share_of = Some(host.clone());
        }
        // A host that is dealt more runs after its share has ended tells of the larger share too.
        let part = (facts.share_of.is_some() && topic == Topic::End).then(|| facts.runs());
        let message = Message {
            notify: submission.notify.clone().filter(|_| !runs.is_empty())?,
            facts,
            url: notifications.url.clone(),
            folder: submission.root.clone(),
            secrets: submission.secret_names(),
            carriers: None,
        };
        let receipt = notifications::path(store, entry.number, topic, part);
        Some(NotifyRequest { message, receipt, is_claimed: false })
    }
}
