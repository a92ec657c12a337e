//! Going round the hosts of a tree's unfinished submissions: deal, exchange, fetch, tidy up.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use labq_core::UserError;
use labq_core::assign::{Assignment, HostLoad, assign};
use labq_core::remote::{HostSetup, SharedFs};
use labq_core::run::{EventKind, LedgerRef};
use labq_core::text::printable;
use labq_store::{Result, Store, durable, files, left_on_host};

use super::exchange::{ExchangeOptions, exchange};
use super::fetch::{self, FetchOutcome};
use super::link::Links;
use super::remote_submission::RemoteSubmission;
use super::{left_files, openssh};
use crate::{PollReport, Unreachable};

/// For each round's fetching, so that a large result holds up no other work.
const FETCH_FOR: Duration = Duration::from_secs(1);
const LOCK_PATIENCE: Duration = Duration::from_secs(10);
/// Asking for free cards costs the host a call of `nvidia-smi`.
const LOOK_FOR_IDLE_EVERY: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, Default)]
pub struct SyncOptions {
    /// Queued runs may be moved to idle hosts. Only a command that stays can see that through.
    pub moves_runs: bool,
    /// Hosts that owe nothing are called too, for what they may have finished late.
    pub calls_everyone: bool,
}

#[derive(Debug, Default)]
pub struct RemoteSync {
    pub links: Links,
    pub watches: BTreeMap<u32, RemoteSubmission>,
    /// By host name: why its last exchange failed.
    troubles: BTreeMap<String, UserError>,
    warnings: Vec<String>,
    looked_for_idle: Option<Instant>,
    locked_out_since: Option<Instant>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct SyncOutcome {
    pub has_changed: bool,
    /// More can be fetched at once.
    pub has_more: bool,
}

type SyncItem<'a> = (&'a RemoteSubmission, &'a HostSetup);

impl RemoteSync {
    pub fn sync_once(&mut self, store: &Store, purpose: SyncOptions) -> Result<SyncOutcome> {
        self.links.all().for_each(super::link::Link::revive);
        let mut round = SyncOutcome { has_changed: self.refresh()?, has_more: false };
        let is_due = self.looked_for_idle.is_none_or(|at| at.elapsed() > LOOK_FOR_IDLE_EVERY);
        let looks_for_idle = purpose.moves_runs && is_due;
        if looks_for_idle {
            self.looked_for_idle = Some(Instant::now());
        }

        self.complete_inputs();
        self.decide(false)?;
        self.exchange_all(purpose, looks_for_idle);
        round.has_changed |= self.refresh()?;
        round.has_more = self.fetch_all(store)?;
        round.has_changed |= self.refresh()?;
        // A move takes two more exchanges: the host gives the runs up, and another is given them.
        for recalls in [looks_for_idle, false] {
            if self.decide(recalls)? {
                self.exchange_all(purpose, false);
                round.has_changed |= self.refresh()?;
            }
        }
        self.close_finished()?;
        Ok(round)
    }

    fn complete_inputs(&mut self) {
        let was_early = |watch: &&RemoteSubmission| !watch.settled.is_empty() && watch.is_pending();
        for watch in self.watches.values().filter(was_early) {
            let completed = left_files::complete_inputs(&mut self.links, watch);
            self.warnings
                .extend(completed.err().map(|e| format!("cannot fetch {}", e.in_one_line())));
        }
    }

    pub fn refresh(&mut self) -> Result<bool> {
        self.watches.values_mut().try_fold(false, |any, watch| Ok(watch.refresh()? || any))
    }

    /// Deals what no host has. True if there is now something to tell a host.
    fn decide(&mut self, recalls: bool) -> Result<bool> {
        let mut has_news = false;
        for number in self.watches.keys().copied().collect::<Vec<_>>() {
            let Some(watch) = self.watches.get(&number) else { continue };
            // A cluster starts runs whether or not they were placed, so only it can cancel them.
            let is_assigned =
                watch.remote.shared_fs == SharedFs::None && watch.remote.cluster.is_none();
            let is_unplaced =
                |run: &&u32| is_assigned && watch.progress[**run as usize].host.is_none();
            let cancelled: Vec<_> = watch
                .cancelling
                .iter()
                .filter(is_unplaced)
                .map(|&run| (run, EventKind::Cancelled))
                .collect();
            let mut assigned = self.assign_for(watch);
            if !cancelled.is_empty() {
                assigned.changes = cancelled;
            }
            let Some(watch) = self.watches.get_mut(&number) else { continue };
            has_news |= !assigned.changes.is_empty();
            // If another command was quicker, its deal is as good.
            watch.amend(assigned.changes)?;
            for (host, runs) in assigned.recalls.into_iter().filter(|_| recalls) {
                has_news = true;
                watch.members.entry(host).or_default().recalls = runs;
            }
        }
        Ok(has_news)
    }

    fn assign_for(&self, watch: &RemoteSubmission) -> Assignment {
        if let Some(login) =
            watch.remote.host_setups.first().filter(|_| watch.remote.cluster.is_some())
        {
            return Assignment::all_to(login.name(), &watch.progress);
        }
        if watch.remote.shared_fs != SharedFs::None {
            return Assignment::pin_resumed(&watch.submission, &watch.progress);
        }
        let seat = |host_setup| -> Option<HostLoad<'_>> {
            let host_setup: &HostSetup = host_setup;
            let member = watch.members.get(host_setup.name())?;
            let unheard = HostLoad {
                host_setup,
                room: &host_setup.room,
                is_halted: false,
                running: 0,
                queued: 0,
            };
            match &member.standing {
                Some(standing) => Some(HostLoad {
                    room: &standing.free,
                    is_halted: standing.report.halt.is_some(),
                    running: standing.running,
                    queued: standing.queued,
                    ..unheard
                }),
                // It has just answered, and waiting for a second answer would delay the first run.
                None => (watch.is_fresh && !self.troubles.contains_key(host_setup.name()))
                    .then_some(unheard),
            }
        };
        let seats: Vec<HostLoad<'_>> = watch.remote.host_setups.iter().filter_map(seat).collect();
        let earlier = |ledger_ref: LedgerRef| match self.watches.get(&ledger_ref.submission) {
            Some(other) => other.progress.get(ledger_ref.index as usize),
            None => watch.settled.get(&ledger_ref),
        };
        let is_awaited = |job: &labq_core::job::Job| {
            let mut later = self.watches.range(watch.number + 1..).map(|(_, other)| other);
            later.any(|other| other.comes_after(&job.name) && other.is_pending())
        };
        assign(&watch.submission, &watch.progress, earlier, &seats, is_awaited)
    }

    fn exchange_all(&mut self, purpose: SyncOptions, looks_for_idle: bool) {
        let watches = &self.watches;
        let is_due = |(watch, host_setup): &SyncItem<'_>| {
            let host = host_setup.name();
            let is_at_hand = purpose.calls_everyone || self.links.is_open(&host_setup.host);
            watch.concerns(host)
                || (watch.is_open_on(host) && is_at_hand)
                || (watch.has_news_for(host) && is_awaited_on(watches, watch.number, host))
        };
        let visits: Vec<SyncItem<'_>> = all_visits(watches).filter(is_due).collect();
        let answers = self.links.on_each(
            &visits,
            |(_, host_setup)| &host_setup.host,
            |link, (watch, host_setup)| {
                let may_get_runs = watch.remote.shared_fs == SharedFs::None
                    && !host_setup.capacity.gpus.is_empty()
                    && watch
                        .progress
                        .iter()
                        .any(|p| p.is_movable() && p.host.as_deref() != Some(host_setup.name()));
                let wants_gpus = looks_for_idle && may_get_runs;
                let is_awaited = is_awaited_on(watches, watch.number, host_setup.name());
                exchange(link, watch, host_setup, ExchangeOptions { wants_gpus, is_awaited })
            },
        );
        let places: Vec<(u32, String)> =
            visits.iter().map(|(w, s)| (w.number, s.name().to_owned())).collect();
        places.iter().for_each(|(_, host)| drop(self.troubles.remove(host)));
        for ((number, host), answer) in places.into_iter().zip(answers) {
            let Some(watch) = self.watches.get_mut(&number) else { continue };
            let count = watch.decision_count();
            let member = watch.members.entry(host.clone()).or_default();
            member.recalls.clear();
            match answer {
                Ok(mut standing) => {
                    // The cards were not asked about, so what was known of them stands.
                    if let Some(before) = member.standing.take().filter(|_| !looks_for_idle) {
                        standing.free.gpus = before.free.gpus;
                    }
                    (member.standing, member.decisions) = (Some(standing), Some(count));
                    watch.note_heard(&host);
                }
                Err(error) => {
                    (member.standing, member.decisions) =
                        (None, Some(member.decisions.unwrap_or(0)));
                    self.troubles.insert(host, UserError::new(error.to_string(), error.help()));
                }
            }
        }
    }

    /// The lock that a command holds while it writes other machines' files into a tree.
    fn fetch_lock(store: &Store) -> Result<Option<File>> {
        let lock = File::create(openssh::runtime_file(&store.root().to_string_lossy(), "fetch")?)?;
        Ok(lock.try_lock().is_ok().then_some(lock))
    }

    /// True if there is more.
    fn fetch_all(&mut self, store: &Store) -> Result<bool> {
        let mut errands = Vec::new();
        for watch in self.watches.values() {
            let answers =
                |host: &str| watch.members.get(host).is_some_and(|m| m.standing.is_some());
            let host_setups =
                watch.remote.host_setups.iter().filter(|host_setup| answers(host_setup.name()));
            for (position, host_setup) in host_setups.enumerate() {
                let is_stand_in = position == 0 && watch.remote.shared_fs != SharedFs::None;
                let parcels =
                    fetch::parcels(watch, host_setup, |host| is_stand_in && !answers(host))?;
                errands.extend((!parcels.is_empty()).then_some((watch, host_setup, parcels)));
            }
        }
        if errands.is_empty() {
            return Ok(false);
        }
        let Some(_lock) = Self::fetch_lock(store)? else {
            if self.locked_out_since.get_or_insert_with(Instant::now).elapsed() > LOCK_PATIENCE {
                self.warnings.push(
                    "another labq command is fetching, or was suspended while it did".to_owned(),
                );
                return Ok(false);
            }
            std::thread::sleep(Duration::from_millis(50));
            return Ok(true);
        };
        self.locked_out_since = None;
        let deadline = Instant::now() + FETCH_FOR;
        let others: Vec<&RemoteSubmission> =
            self.watches.values().filter(|watch| watch.is_open()).collect();
        let hauls = self.links.on_each(
            &errands,
            |(_, host_setup, _)| &host_setup.host,
            |link, (watch, host_setup, parcels)| {
                fetch::fetch(link, watch, host_setup, parcels, deadline, &others).unwrap_or_else(
                    |error| FetchOutcome {
                        has_more: false,
                        // A host that has dropped out is asked again when it is back.
                        failed: parcels
                            .iter()
                            .map(|parcel| parcel.index)
                            .filter(|_| !link.is_down())
                            .collect(),
                        warnings: vec![format!(
                            "cannot fetch from {}: {}",
                            host_setup.name(),
                            error.in_one_line()
                        )],
                    },
                )
            },
        );
        let numbers: Vec<u32> = errands.iter().map(|(watch, ..)| watch.number).collect();
        let mut has_more = false;
        for (number, haul) in numbers.into_iter().zip(hauls) {
            has_more |= haul.has_more;
            self.warnings.extend(haul.warnings);
            self.watches.entry(number).and_modify(|watch| watch.unfetchable.extend(haul.failed));
        }
        Ok(has_more)
    }

    /// Deletes the inputs that finished submissions had on the hosts, and stops calling those.
    fn close_finished(&mut self) -> Result<()> {
        let has_later_jobs = |watch: &RemoteSubmission| {
            watch.submission.jobs.iter().any(|s| !s.job.after.is_empty())
        };
        let are_inputs_in_use =
            self.watches.values().any(|watch| has_later_jobs(watch) && watch.is_pending());
        for watch in
            self.watches.values_mut().filter(|watch| watch.is_open() && !watch.is_pending())
        {
            let inputs: BTreeSet<_> = watch
                .outputs()?
                .into_iter()
                .map(|(_, saves)| files::parent(&saves).to_owned())
                .collect();
            for host_setup in watch.remote.host_setups.clone() {
                let name = host_setup.name();
                let answers =
                    watch.members.get(name).is_some_and(|member| member.standing.is_some());
                let is_owed = watch.as_on_hosts().any(|(_, p)| p.ties_up(name, answers));
                // Only what is at home too, with all its files.
                let is_home =
                    |input: &&PathBuf| left_on_host::is_whole(&watch.store.root().join(input));
                let spare = inputs.iter().filter(is_home);
                let spare: Vec<_> = spare.map(|input| host_setup.store.join(input)).collect();
                let is_tidy = spare.is_empty()
                    || watch.remote.shared_fs == SharedFs::HostsAndClient
                    || !watch.may_delete
                    || (answers
                        && !are_inputs_in_use
                        && self
                            .links
                            .on_one(&host_setup.host, |link| link.remove(spare.clone()))
                            .is_ok());
                if watch.is_open_on(name) && is_tidy && !is_owed {
                    durable::journal_copy(&watch.store, watch.number, name)?;
                    watch.note(name, |contact| contact.is_closed = true);
                }
            }
        }
        Ok(())
    }

    pub fn poll_report(&mut self) -> PollReport {
        let mut poll_report =
            PollReport { warnings: std::mem::take(&mut self.warnings), ..PollReport::default() };
        for (watch, host_setup) in all_visits(&self.watches) {
            let (host, Some(member)) = (host_setup.name(), watch.members.get(host_setup.name()))
            else {
                continue;
            };
            let heard = member.contact.heard;
            if let Some(cause) = self
                .troubles
                .get(host)
                .filter(|_| member.standing.is_none() && !member.contact.is_closed)
            {
                let silence = poll_report
                    .unreachable
                    .entry(host.to_owned())
                    .or_insert(Unreachable { cause: cause.clone(), heard, about: BTreeSet::new() });
                silence.about.insert(watch.submission.token.clone());
                silence.heard = silence.heard.max(heard);
            }
            let Some(standing) = member.standing.as_ref().filter(|_| watch.is_pending()) else {
                continue;
            };
            let report = &standing.report;
            poll_report
                .warnings
                .extend(standing.warning.iter().map(|w| format!("on {host}, {}", printable(w))));
            poll_report.delays.extend(
                (!standing.delays.is_empty()).then(|| (watch.number, standing.delays.clone())),
            );
            let place = (watch.number, Some(host.to_owned()));
            poll_report
                .other_running
                .insert(place.clone(), standing.running.saturating_sub(report.running));
            poll_report
                .halts
                .extend(report.halt.as_deref().map(|halt| (place.clone(), printable(halt))));
            poll_report
                .waits
                .extend(report.waiting.as_deref().map(|wait| (place, printable(wait))));
        }
        poll_report
    }
}

/// A host that missed the last news of such a submission would wait for its runs for ever.
fn is_awaited_on(watches: &BTreeMap<u32, RemoteSubmission>, number: u32, host: &str) -> bool {
    let mut later = watches.range(number + 1..).map(|(_, watch)| watch);
    later.any(|watch| {
        watch.submission.awaited().contains(&number)
            && watch.concerns(host)
            && watch.has_work_for(host)
    })
}

fn all_visits(watches: &BTreeMap<u32, RemoteSubmission>) -> impl Iterator<Item = SyncItem<'_>> {
    watches.values().flat_map(|watch| {
        watch.remote.host_setups.iter().map(move |host_setup| (watch, host_setup))
    })
}
