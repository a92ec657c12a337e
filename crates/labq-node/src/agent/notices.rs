//! When the agent gives notice of a submission.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use labq_core::notice::{Facts, Topic, Url};
use labq_core::queue::{BatchId, Item};
use labq_core::remote::Role;
use labq_core::run::Progress;
use labq_store::ledger::RunList;
use labq_store::notices;

use super::batch::Batch;
use super::scheduler::Scheduler;
use crate::environment::Environment;
use crate::herald::{Errand, Message};

/// How long a notice waits for the client that brings the webhook's URL. Runs never do.
const URL_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Notices {
    pub url: Option<Url>,
    /// One of this host's runs has failed.
    pub has_failure: bool,
    told: Option<Topic>,
    since: Instant,
}

impl Notices {
    pub fn new(has_failure: bool) -> Self {
        Self { url: None, has_failure, told: None, since: Instant::now() }
    }
}

impl Batch {
    pub fn lacks_webhook(&self) -> bool {
        self.submission.webhook().is_some() && self.notices.url.is_none()
    }

    pub fn owes_end(&self) -> bool {
        let due =
            self.submission.notify.as_ref().and_then(|n| n.due(true, self.notices.has_failure));
        due.is_some() && due != self.notices.told
    }

    fn awaits_webhook(&self) -> bool {
        self.lacks_webhook() && self.notices.since.elapsed() < URL_PATIENCE
    }
}

impl Scheduler {
    /// An agent that takes over tries again, and the receipts keep each notice to one.
    pub(super) fn give_notices(&mut self) {
        let due = |(&id, batch): (&BatchId, &Batch)| {
            let notify = batch.submission.notify.as_ref().filter(|_| !batch.awaits_webhook())?;
            let has_ended = self.queue.live(id) == 0 && self.unsettled(id) == 0;
            let topic = notify.due(has_ended, batch.notices.has_failure)?;
            (batch.notices.told != Some(topic)).then_some((id, topic))
        };
        for (id, topic) in self.batches.iter().filter_map(due).collect::<Vec<_>>() {
            let batch = &self.batches[&id];
            let mut environment: Environment = batch.secrets.iter().cloned().collect();
            environment.extend(&batch.entry.env);
            let herald = self.errand(id, topic).and_then(|errand| errand.send(&environment));
            self.leaving.extend(herald);
            self.batches.entry(id).and_modify(|batch| batch.notices.told = Some(topic));
        }
    }

    /// `None` on a host that has had no run.
    fn errand(&self, id: BatchId, topic: Topic) -> Option<Errand> {
        let Batch { tree, entry, submission, role, notices, .. } = self.batches.get(&id)?;
        let with_progress = |run| Some((run, self.queue.progress(Item { batch: id, run })?));
        let mut runs: Vec<(u32, &Progress)> =
            (0..submission.run_count()).filter_map(with_progress).collect();
        runs.retain(|(_, progress)| role.follows(progress));
        let list = RunList::open(tree, entry.number).ok();
        let planned = |run| list.as_ref()?.get(run).ok();
        let mut facts = Facts::gather(topic, submission, &runs, planned, Timestamp::now());
        if let Role::Dealt(host) = role
            && facts.runs() < facts.total
        {
            facts.share_of = Some(host.clone());
        }
        // A host that is dealt more runs after its share has ended tells of the larger share too.
        let part = (facts.share_of.is_some() && topic == Topic::End).then(|| facts.runs());
        let message = Message {
            notify: submission.notify.clone().filter(|_| !runs.is_empty())?,
            facts,
            url: notices.url.clone(),
            folder: submission.root.clone(),
            secrets: submission.secret_names(),
            carriers: None,
        };
        let receipt = notices::path(tree, entry.number, topic, part);
        Some(Errand { message, receipt, is_claimed: false })
    }
}
