//! Going round the hosts: deal, exchange, fetch, tidy up. Follows `ssh/tour.rs` and `ssh/mod.rs`.

use std::collections::{BTreeMap, BTreeSet};

use labq_core::assign::{Assignment, HostLoad, assign};
use labq_core::job::Job;
use labq_core::remote::SharedFs;
use labq_core::run::{EventKind, Exit, ExitKind, LedgerRef, RunProgress};

use super::watch::{Member, Watch};
use crate::catalogue::{Bug, Seen, Step};
use crate::world::files::Path;
use crate::world::{Machine, NAMES, Process};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Look,
    /// Queued runs may be moved to idle hosts.
    Follow,
    CallEveryone,
}

pub struct RemoteSync {
    p: Process,
    watches: BTreeMap<u32, Watch>,
    /// The last ledger entry that has been looked at, and the one that this command has made.
    seen: u32,
    pub fresh: Option<u32>,
    /// Hosts whose last exchange failed, and those to which a connection is open.
    troubles: BTreeSet<Machine>,
    links: BTreeSet<Machine>,
}

impl RemoteSync {
    pub fn new(p: &Process) -> Self {
        let (watches, seen, fresh, troubles, links) = Default::default();
        Self { p: p.clone(), watches, seen, fresh, troubles, links }
    }

    pub fn open_new(&mut self) {
        let (p, fresh) = (&self.p, self.fresh);
        let open = |number, is_awaited| Watch::open(p, number, fresh == Some(number), is_awaited);
        for (number, _) in p.store().entries().into_iter().skip(self.seen as usize) {
            self.seen = number;
            let Some(watch) = open(number, false) else { continue };
            for earlier in watch.entry.submission.awaited() {
                if !self.watches.contains_key(&earlier) {
                    self.watches.extend(open(earlier, true).map(|watch| (earlier, watch)));
                }
            }
            self.watches.insert(number, watch);
        }
    }

    pub fn is_pending(&self) -> bool {
        self.watches.values().any(Watch::is_pending)
    }

    /// Whether a live run is in doubt. `host` is the one that has it.
    pub fn is_silent_about(&self, number: u32, host: Option<&str>) -> bool {
        let Some(watch) = self.watches.get(&number) else { return false };
        let is_silent = |(host, member): (&Machine, &Member)| {
            self.troubles.contains(host) && member.standing.is_none() && !member.contact.is_closed
        };
        match host {
            Some(name) => watch.members.iter().filter(|(h, _)| NAMES[**h] == name).any(is_silent),
            None => {
                watch.remote().shared_fs != SharedFs::None && watch.members.iter().all(is_silent)
            }
        }
    }

    /// True if more can be fetched at once.
    pub async fn round(&mut self, purpose: Purpose) -> bool {
        self.refresh();
        self.decide(false).await;
        self.exchange_all(purpose).await;
        let has_more = self.fetch_all().await;
        self.refresh();
        for recalls in [purpose == Purpose::Follow, false] {
            if self.decide(recalls).await {
                self.exchange_all(purpose).await;
            }
        }
        self.close_finished().await;
        has_more
    }

    fn refresh(&mut self) {
        self.watches.values_mut().for_each(Watch::refresh);
    }

    /// True if there is now something to tell a host.
    async fn decide(&mut self, recalls: bool) -> bool {
        let mut has_news = false;
        for number in self.watches.keys().copied().collect::<Vec<_>>() {
            let mut assigned = self.assign_for(&self.watches[&number]);
            let Some(watch) = self.watches.get_mut(&number) else { continue };
            let is_assigned =
                watch.remote().shared_fs == SharedFs::None && watch.remote().cluster.is_none();
            let is_unplaced =
                |run: &&u32| is_assigned && watch.progress[**run as usize].host.is_none();
            let cancelled = watch.cancelling.iter().filter(is_unplaced);
            let cancelled: Vec<_> = cancelled.map(|&run| (run, EventKind::Cancelled)).collect();
            if !cancelled.is_empty() {
                assigned.changes = cancelled;
            }
            has_news |= !assigned.changes.is_empty() || (recalls && !assigned.recalls.is_empty());
            watch.amend(assigned.changes).await;
            for (&host, member) in watch.members.iter_mut().filter(|_| recalls) {
                member.recalls = assigned.recalls.remove(NAMES[host]).unwrap_or_default();
            }
        }
        has_news
    }

    fn assign_for(&self, watch: &Watch) -> Assignment {
        let (remote, submission) = (watch.remote(), &watch.entry.submission);
        if remote.cluster.is_some() {
            return Assignment::all_to(remote.host_setups[0].name(), &watch.progress);
        }
        if remote.shared_fs != SharedFs::None {
            return Assignment::pin_resumed(submission, &watch.progress);
        }
        let mut seats = Vec::new();
        for (host_setup, (host, member)) in remote.host_setups.iter().zip(&watch.members) {
            if member.standing.is_some() || (watch.is_fresh && !self.troubles.contains(host)) {
                let report = member.standing.unwrap_or_default();
                let (running, queued) = (report.running, report.queued);
                seats.push(HostLoad {
                    host_setup,
                    room: &host_setup.room,
                    is_halted: false,
                    running,
                    queued,
                });
            }
        }
        let earlier = |ledger_ref: LedgerRef| match self.watches.get(&ledger_ref.submission) {
            Some(other) => other.progress.get(ledger_ref.index as usize),
            None => watch.settled.get(&ledger_ref),
        };
        let is_awaited = |job: &Job| {
            let comes_after = |other: &Watch| {
                other.entry.submission.jobs.iter().any(|later| later.job.after.contains(&job.name))
            };
            self.watches.range(watch.number + 1..).any(|(_, w)| comes_after(w) && w.is_pending())
        };
        assign(submission, &watch.progress, earlier, &seats, is_awaited)
    }

    /// One host after the other, where the real one has a thread for each.
    async fn exchange_all(&mut self, purpose: Purpose) {
        let mut hosts: Vec<Machine> = self.p.scenario().target.hosts().collect();
        if self.p.random(2) == 0 {
            hosts.reverse();
        }
        for host in hosts {
            let is_at_hand = purpose == Purpose::CallEveryone || self.links.contains(&host);
            let waiting = self
                .watches
                .values()
                .filter(|watch| watch.concerns(host) && watch.has_work_for(host));
            let awaited: BTreeSet<u32> = waiting
                .flat_map(|watch| watch.entry.submission.awaited())
                .filter(|_| !self.p.has(Bug::ForgetAwaited))
                .collect();
            let is_due = |watch: &&mut Watch| {
                watch.concerns(host)
                    || (is_at_hand && !watch.members[&host].contact.is_closed)
                    || (watch.has_news_for(host) && awaited.contains(&watch.number))
            };
            for (position, watch) in self.watches.values_mut().filter(is_due).enumerate() {
                if position == 0 {
                    self.troubles.remove(&host);
                }
                let standing = watch.exchange(host, awaited.contains(&watch.number)).await;
                let count = watch.reader.decisions;
                let member = watch.member(host);
                let known = if standing.is_some() { count } else { member.decisions.unwrap_or(0) };
                (member.standing, member.decisions) = (standing, Some(known));
                member.recalls.clear();
                if standing.is_some() {
                    self.links.insert(host);
                    watch.note(host, |c| (c.was_heard, c.is_gone) = (true, false)).await;
                } else {
                    self.links.remove(&host);
                    self.troubles.insert(host);
                }
            }
        }
        self.refresh();
    }

    async fn fetch_all(&mut self) -> bool {
        let mut errands = Vec::new();
        for watch in self.watches.values() {
            let answering = watch.members.iter().filter(|(_, member)| member.standing.is_some());
            for (position, (&host, _)) in answering.enumerate() {
                let is_stand_in = position == 0 && watch.remote().shared_fs != SharedFs::None;
                let parcels = watch.parcels(host, is_stand_in);
                errands.extend((!parcels.is_empty()).then_some((watch.number, host, parcels)));
            }
        }
        let (p, holder) = (&self.p, self.p.world().fetcher);
        if errands.is_empty() || holder.is_some_and(|holder| p.is_alive(holder)) {
            return false;
        }
        p.world().fetcher = Some(p.pid);
        let mut has_more = false;
        for (number, host, parcels) in errands {
            if let Some(watch) = self.watches.get_mut(&number) {
                has_more |= watch.fetch(host, parcels).await;
            }
        }
        p.world().fetcher = None;
        has_more
    }

    async fn close_finished(&mut self) {
        for watch in self.watches.values_mut().filter(|watch| !watch.is_pending()) {
            for host in self.p.scenario().target.hosts() {
                let answers = watch.members[&host].standing.is_some();
                if !watch.as_on_hosts().any(|(_, progress)| progress.ties_up(NAMES[host], answers))
                {
                    if !watch.members[&host].contact.is_closed {
                        self.p
                            .store()
                            .sync(Step::SyncJournal, &[Path::Journal(watch.number, host)])
                            .await;
                    }
                    watch.note(host, |contact| contact.is_closed = true).await;
                }
            }
        }
    }

    pub async fn cancel(&mut self, tickets: &[LedgerRef]) {
        self.open_new();
        for ledger_ref in tickets {
            let watch = self.watches.entry(ledger_ref.submission);
            watch.and_modify(|watch| watch.cancelling.extend([ledger_ref.index]));
        }
        self.round(Purpose::Look).await;
    }

    pub async fn declare_gone(&mut self, host: Machine) {
        let is_silent = |watch: &Watch| watch.members[&host].standing.is_none();
        if !self.watches.values().any(|watch| watch.is_pending() && is_silent(watch)) {
            return;
        }
        self.p.count(Seen::DeclaredGone);
        let exit = Exit::because(ExitKind::Lost, "its host was declared gone");
        for watch in self.watches.values_mut().filter(|watch| is_silent(watch)) {
            let is_last =
                watch.members.iter().all(|(&other, m)| other == host || m.contact.is_gone);
            let loses_results = watch.remote().loses_results(is_last);
            let is_lost = |p: &RunProgress| {
                (is_last || p.is_on(NAMES[host]))
                    && (p.state.is_live() || (p.is_away() && loses_results))
            };
            loop {
                let lost = (0..).zip(&watch.progress).filter(|(_, progress)| is_lost(progress));
                let changes =
                    lost.map(|(run, _)| (run, EventKind::Abandoned { exit: exit.clone() }));
                if watch.amend(changes.collect()).await {
                    break;
                }
            }
            watch.note(host, |contact| contact.is_gone = true).await;
        }
        self.round(Purpose::Look).await;
    }
}
