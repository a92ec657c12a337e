//! One exchange with one host about one submission. Follows `ssh/exchange.rs`.

use std::rc::Rc;

use labq_core::remote::SharedFs;
use labq_core::run::Event;
use labq_store::cluster::next_step;

use super::watch::Watch;
use crate::catalogue::{Bug, Seen, Step};
use crate::node::agent::Report;
use crate::node::relay::{self, Sync, Synced};
use crate::world::files::{Path, brief};
use crate::world::{Machine, NAMES};

impl Watch {
    /// `None` if it fails.
    pub async fn exchange(&mut self, host: Machine, is_awaited: bool) -> Option<Report> {
        let (p, count) = (self.p.clone(), self.reader.decisions);
        let mut known = self.members[&host].decisions.unwrap_or(count);
        if self.is_fresh && self.members[&host].decisions.is_none() {
            self.admit(host).await?;
            known = 0;
        }
        for _ in 0..4 {
            if known < count {
                self.flush(Step::SyncAmendment).await;
            }
            let sync = self.sync(host, known);
            let journals = sync.journals.clone();
            match p.ask(host, |relay| relay::sync(relay, sync)).await? {
                Synced::NotAdmitted if !self.is_pending() => {
                    if !(is_awaited && (self.is_given_up() || self.has_entry(host).await?)) {
                        return Some(Report::default());
                    }
                    self.flush(Step::SyncEntry).await;
                    let (number, entry) = (self.number, Some(self.entry.clone()));
                    p.ask(host, move |relay| relay::admit(relay, number, entry)).await?;
                }
                Synced::NotAdmitted if self.members[&host].contact.was_heard => {
                    if !self.has_entry(host).await? || p.has(Bug::NeverReadmit) {
                        return None;
                    }
                    p.count(Seen::Readmitted);
                    self.admit(host).await?;
                }
                Synced::NotAdmitted => self.admit(host).await?,
                Synced::Behind(has) => {
                    p.count(Seen::HostBehind);
                    known = has;
                }
                Synced::Current(report, excerpts) => {
                    self.store(host, &journals, &excerpts).await;
                    if p.has_bad_line(Seen::ReplyRepeated) {
                        p.sleep(1 + p.random(100)).await;
                        self.check_repetition(&excerpts);
                        self.store(host, &journals, &excerpts).await;
                    }
                    return Some(report);
                }
            }
        }
        None
    }

    async fn has_entry(&self, host: Machine) -> Option<bool> {
        let entry = Path::Entry(self.number);
        self.p.ask(host, async move |relay| relay.store().exists_now(entry)).await
    }

    /// What another command has committed, before a host is sent it.
    async fn flush(&self, step: Step) {
        if !self.p.has(Bug::SendUnflushed) {
            self.p.store().sync(step, &[]).await;
        }
    }

    fn sync(&self, host: Machine, known: usize) -> Sync {
        let (store, count) = (self.p.store(), self.reader.decisions);
        let (role, remote) = (self.entry.submission.role(Some(NAMES[host])), self.remote());
        let is_cluster = remote.cluster.is_some();
        let is_wanted = |&other: &Machine| {
            remote.shared_fs == SharedFs::Hosts || (other == host && !is_cluster)
        };
        let length = |of| store.events(Path::Journal(self.number, of)).map_or(0, |all| all.len());
        let may_cancel = |&run: &u32| role.may_take(&self.progress[run as usize]);
        let unfinished = self.as_on_hosts().filter(|(_, p)| is_cluster && p.state.is_live());
        Sync {
            number: self.number,
            decisions: store.decisions(self.number).into_iter().take(count).skip(known).collect(),
            decision_count: count,
            journals: self
                .members
                .keys()
                .copied()
                .filter(is_wanted)
                .map(|h| (h, length(h)))
                .collect(),
            has_work: self.has_work_for(host),
            cancel: self.cancelling.iter().copied().filter(may_cancel).collect(),
            give_up: self.members[&host].recalls.clone(),
            steps: unfinished.map(|(run, progress)| (run, next_step(progress))).collect(),
        }
    }

    /// A cluster's events are stored as often as they come.
    fn check_repetition(&self, excerpts: &[Vec<Rc<Event>>]) {
        let mut all = self.p.store().progress(self.number, &self.entry);
        for event in excerpts.iter().flatten().filter(|_| self.remote().cluster.is_some()) {
            let progress = &mut all[event.run as usize];
            let before = (progress.state, progress.attempts);
            progress.apply(event);
            if (progress.state, progress.attempts) != before {
                self.p.world().truth.accuse(2, format!("`{}` counts twice", brief(event)));
            }
        }
    }

    /// A cluster's events are appended, and a host's lines are written where it has them.
    async fn store(&self, host: Machine, journals: &[(Machine, usize)], all: &[Vec<Rc<Event>>]) {
        for (position, lines) in all.iter().enumerate().filter(|(_, lines)| !lines.is_empty()) {
            let (of, at) = journals.get(position).map_or((host, None), |&(of, at)| (of, Some(at)));
            let (store, path) = (self.p.store(), Path::Journal(self.number, of));
            store.write_lines(Step::CopyJournal, path, at, lines).await;
            store.sync(Step::SyncJournal, &[path]).await;
        }
    }

    async fn admit(&mut self, host: Machine) -> Option<()> {
        if !self.is_fresh {
            self.flush(Step::SyncEntry).await;
        }
        let is_needed = self.remote().shared_fs == SharedFs::None || !self.is_on_drive;
        let (number, entry) = (self.number, is_needed.then(|| self.entry.clone()));
        let is_seen = self.p.ask(host, move |relay| relay::admit(relay, number, entry)).await?;
        self.is_on_drive |= is_seen;
        is_seen.then_some(())
    }
}
