//! Syncing with the hosts of a store's unfinished submissions: assign, exchange, fetch, tidy up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use labq_core::UserError;
use labq_core::assign::{Assignment, HostLoad, assign};
use labq_core::job::Job;
use labq_core::remote::{HostSetup, TargetKind};
use labq_core::run::{EventKind, LedgerRef, RunProgress};
use labq_core::text::printable;
use labq_store::ports::Deadline;
use labq_store::{Result, Store};

use super::abandon::abandon_purged;
use super::closing::close_finished;
use super::exchange::{ExchangeOptions, exchange};
use super::fetch::{self, FetchOutcome};
use super::left_files;
use super::poll_report::{PollReport, Unreachable};
use super::remote_submission::RemoteSubmission;
use crate::link::SharedLinks;
use crate::ports::Ports;

/// How long each sync fetches, so that a large result holds up no other work.
const FETCH_FOR: Duration = Duration::from_secs(1);
const LOCK_PATIENCE: Duration = Duration::from_secs(10);
/// Asking for free GPUs costs the host a call of `nvidia-smi`.
const LOOK_FOR_IDLE_EVERY: Duration = Duration::from_secs(2);
/// Each command checks the inputs on a cluster once, and one that stays does so this often.
const CHECK_INPUTS_EVERY: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, Default)]
pub struct SyncOptions {
    /// Queued runs may be moved to idle hosts. Only a command that stays can see that through.
    pub moves_runs: bool,
    /// Hosts that owe nothing are called too, for what they may have finished late.
    pub calls_everyone: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct SyncOutcome {
    pub has_changed: bool,
    /// More can be fetched at once.
    pub has_more: bool,
}

/// Whether a step also looks for idle hosts, and moves queued runs to them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Balance {
    Keep,
    MoveToIdle,
}

/// The loaded submissions, and what this command knows of their hosts.
#[derive(Debug)]
pub struct RemoteSync {
    ports: Ports,
    store: Store,
    links: SharedLinks,
    pub submissions: BTreeMap<u32, RemoteSubmission>,
    /// Why the last exchange with a host failed, by its name.
    errors: BTreeMap<String, UserError>,
    warnings: Vec<String>,
    next_balance: Deadline,
    /// When to stop waiting for another command that is fetching.
    lock_deadline: Option<Deadline>,
}

/// One submission on one of its hosts.
type SyncItem<'a> = (&'a RemoteSubmission, &'a HostSetup);

impl RemoteSync {
    pub fn new(ports: Ports, store: Store, links: SharedLinks) -> Self {
        Self {
            ports,
            store,
            links,
            submissions: BTreeMap::new(),
            errors: BTreeMap::new(),
            warnings: Vec::new(),
            next_balance: ports.deadline(Duration::ZERO),
            lock_deadline: None,
        }
    }

    /// Goes round all the hosts once.
    pub fn sync_once(&mut self, options: SyncOptions) -> Result<SyncOutcome> {
        for link in self.links.lock().all().filter(|link| link.is_down()) {
            link.channel.connect_early();
        }
        let mut changes = self.refresh()?;
        let mut balance = Balance::Keep;
        if options.moves_runs && self.next_balance.has_passed() {
            balance = Balance::MoveToIdle;
            self.next_balance = self.ports.deadline(LOOK_FOR_IDLE_EVERY);
        }
        self.complete_inputs();
        self.decide(Balance::Keep)?;
        self.exchange_all(options, balance);
        if self.submissions.values().any(RemoteSubmission::has_observations_to_pass_on) {
            self.refresh()?;
            self.exchange_all(options, Balance::Keep);
        }
        changes += self.refresh()?;
        let has_more = self.fetch_all()?.has_more;
        changes += self.refresh()?;
        // A move takes two more exchanges: the host hands the runs back, and another is given them.
        for balance in [balance, Balance::Keep] {
            if self.decide(balance)? > 0 {
                self.exchange_all(options, Balance::Keep);
                changes += self.refresh()?;
            }
        }
        close_finished(self.ports, &self.links, &mut self.submissions)?;
        Ok(SyncOutcome { has_changed: changes > 0, has_more })
    }

    /// Downloads the rest of the results that later runs elsewhere are about to read.
    fn complete_inputs(&mut self) {
        for submission in self.submissions.values() {
            if !submission.awaited.is_empty()
                && submission.is_pending()
                && let Err(error) = left_files::complete_inputs(self.ports, &self.links, submission)
            {
                self.warnings.push(format!("cannot fetch {}", error.in_one_line()));
            }
        }
    }

    /// Reads the journals again, and returns how many events changed a run.
    pub fn refresh(&mut self) -> Result<usize> {
        self.submissions.values_mut().map(RemoteSubmission::refresh).sum()
    }

    /// Assigns the runs that no host has, and returns how many things hosts must now be told.
    fn decide(&mut self, balance: Balance) -> Result<usize> {
        let mut news = 0;
        for number in self.submissions.keys().copied().collect::<Vec<_>>() {
            let Assignment { mut changes, revocations, mut evictions } =
                self.assign(&self.submissions[&number]);
            let Some(submission) = self.submissions.get_mut(&number) else { continue };
            // Elsewhere a run can start without being placed, so only its target can cancel it.
            if submission.kind() == TargetKind::Hosts {
                let is_unplaced = |run: &&u32| submission.progress[**run as usize].host.is_none();
                let unplaced = submission.cancelling.iter().filter(is_unplaced);
                let cancels: Vec<_> = unplaced.map(|&run| (run, EventKind::Cancelled)).collect();
                if !cancels.is_empty() {
                    changes = cancels;
                }
            }
            news += changes.len();
            // If another command was quicker, its decision is as good.
            let _ = submission.decide(changes)?;
            if balance == Balance::MoveToIdle {
                for (host, runs) in revocations {
                    evictions.entry(host).or_default().extend(runs);
                }
            }
            news += evictions.len();
            for (host, runs) in evictions {
                submission.hosts.entry(host).or_default().revocations = runs;
            }
        }
        Ok(news)
    }

    fn assign(&self, own: &RemoteSubmission) -> Assignment {
        let host_setups = &own.remote.host_setups;
        if own.kind().has_drive() {
            return Assignment::pin_resumed(&own.submission, &own.progress);
        }
        if let (TargetKind::Cluster, Some(login)) = (own.kind(), host_setups.first()) {
            return Assignment::all_to(login.name(), &own.progress);
        }
        let loads: Vec<_> = host_setups.iter().filter_map(|it| self.load_of(own, it)).collect();
        let earlier = |run: LedgerRef| match self.submissions.get(&run.submission) {
            Some(other) => other.progress.get(run.index as usize),
            None => own.awaited.get(&run),
        };
        let is_awaited = |job: &Job| {
            let mut later = self.submissions.range(own.number + 1..).map(|(_, later)| later);
            later.any(|later| later.comes_after(&job.name) && later.is_pending())
        };
        assign(&own.submission, &own.progress, earlier, &loads, is_awaited, own.store.clock().now())
    }

    /// How busy a host is, if it can be given runs now.
    fn load_of<'a>(
        &self,
        own: &'a RemoteSubmission,
        host_setup: &'a HostSetup,
    ) -> Option<HostLoad<'a>> {
        let name = host_setup.name();
        let as_prepared = HostLoad {
            host_setup,
            free: &host_setup.room,
            is_halted: false,
            running: 0,
            queued: 0,
        };
        match &own.hosts.get(name)?.status {
            Some(status) => Some(HostLoad {
                free: &status.free,
                is_halted: status.report.halt.is_some(),
                running: status.running,
                queued: status.queued,
                ..as_prepared
            }),
            // It has just answered, and waiting for a second answer would delay the first run.
            None if own.is_fresh && !self.errors.contains_key(name) => Some(as_prepared),
            None => None,
        }
    }

    fn exchange_all(&mut self, options: SyncOptions, balance: Balance) {
        let (ports, all, mut links) = (self.ports, &self.submissions, self.links.lock());
        let is_due = |(submission, host_setup): &SyncItem<'_>| {
            let host = host_setup.name();
            let is_at_hand = options.calls_everyone || links.is_open(&host_setup.host);
            submission.concerns(host)
                || (submission.is_open_on(host) && is_at_hand)
                || (submission.has_news_for(host) && is_awaited_on(all, submission.number, host))
        };
        let items: Vec<SyncItem<'_>> = sync_items(all).filter(is_due).collect();
        let answers = links.on_each(
            &items,
            |(_, host_setup)| &host_setup.host,
            |link, (submission, host_setup)| {
                let host = host_setup.name();
                let is_elsewhere = |run: &RunProgress| run.is_movable() && !run.is_on(host);
                let wants_gpus = balance == Balance::MoveToIdle
                    && !submission.kind().has_drive()
                    && !host_setup.capacity.gpus.is_empty()
                    && submission.progress.iter().any(is_elsewhere);
                let is_awaited = is_awaited_on(all, submission.number, host);
                let checks_inputs = submission.next_input_check.is_none_or(|it| it.has_passed());
                let options = ExchangeOptions { wants_gpus, is_awaited, checks_inputs };
                exchange(ports, link, submission, host_setup, options)
            },
        );
        let places: Vec<(u32, String)> = items
            .iter()
            .map(|(submission, host)| (submission.number, host.name().into()))
            .collect();
        self.errors.retain(|host, _| places.iter().all(|(_, called)| called != host));
        for ((number, host), answer) in places.into_iter().zip(answers) {
            let Some(submission) = self.submissions.get_mut(&number) else { continue };
            let count = submission.decision_count();
            let state = submission.hosts.entry(host.clone()).or_default();
            state.revocations.clear();
            match answer {
                Ok(mut status) => {
                    // The GPUs were not asked about, so what was known of them stands.
                    if balance == Balance::Keep
                        && let Some(before) = state.status.take()
                    {
                        status.free.gpus = before.free.gpus;
                    }
                    (state.status, state.decisions) = (Some(status), Some(count));
                    submission.note_heard(&host);
                    if submission.next_input_check.is_none_or(|it| it.has_passed()) {
                        submission.next_input_check = Some(ports.deadline(CHECK_INPUTS_EVERY));
                    }
                }
                Err(error) => {
                    state.status = None;
                    state.decisions.get_or_insert(0);
                    self.errors.insert(host, UserError::new(error.to_string(), error.help()));
                }
            }
        }
    }

    /// Downloads ended attempts from all hosts, for about a second.
    fn fetch_all(&mut self) -> Result<FetchOutcome> {
        let mut tasks = Vec::new();
        for submission in self.submissions.values() {
            let host_setups = submission.remote.host_setups.iter();
            for (position, host) in
                host_setups.filter(|it| submission.answers(it.name())).enumerate()
            {
                // On a drive, the first host that answers stands in for those that do not.
                let stands_in = position == 0 && submission.kind().has_drive();
                let items =
                    fetch::due(submission, host, |other| stands_in && !submission.answers(other))?;
                if !items.is_empty() {
                    tasks.push((submission, host, items));
                }
            }
        }
        let mut total = FetchOutcome::default();
        if tasks.is_empty() {
            return Ok(total);
        }
        // Only one command at a time writes other machines' files into a store.
        let Some(_lock) = self.ports.machine.try_lock(&self.store, "fetch")? else {
            if self.lock_deadline.get_or_insert(self.ports.deadline(LOCK_PATIENCE)).has_passed() {
                let warning = "another labq command is fetching, or was suspended while it did";
                self.warnings.push(warning.to_owned());
            } else {
                self.ports.clock().sleep(Duration::from_millis(50));
                total.has_more = true;
            }
            return Ok(total);
        };
        self.lock_deadline = None;
        let deadline = self.ports.deadline(FETCH_FOR);
        let open: Vec<_> = self.submissions.values().filter(|it| it.is_open()).collect();
        let outcomes = self.links.lock().on_each(
            &tasks,
            |(_, host_setup, _)| &host_setup.host,
            |link, (submission, host_setup, items)| {
                (
                    submission.number,
                    fetch::fetch(link, submission, host_setup, items, deadline, &open),
                )
            },
        );
        for (number, outcome) in outcomes {
            total.has_more |= outcome.has_more;
            self.warnings.extend(outcome.warnings);
            let Some(submission) = self.submissions.get_mut(&number) else { continue };
            submission.unfetchable.extend(outcome.failed);
            if !outcome.purged.is_empty() {
                abandon_purged(submission, &outcome.purged)?;
            }
        }
        Ok(total)
    }

    /// Reports what the latest exchanges have shown, and hands over the warnings.
    pub fn poll_report(&mut self) -> PollReport {
        let mut report =
            PollReport { warnings: std::mem::take(&mut self.warnings), ..Default::default() };
        for (submission, host_setup) in sync_items(&self.submissions) {
            let host = host_setup.name();
            let Some(state) = submission.hosts.get(host) else { continue };
            let Some(status) = &state.status else {
                if !state.record.is_closed
                    && let Some(cause) = self.errors.get(host)
                {
                    let new =
                        Unreachable { cause: cause.clone(), heard: None, about: BTreeSet::new() };
                    let unreachable = report.unreachable.entry(host.to_owned()).or_insert(new);
                    unreachable.about.insert(submission.submission.token.clone());
                    unreachable.heard = unreachable.heard.max(state.record.heard);
                }
                continue;
            };
            if !submission.is_pending() {
                continue;
            }
            let (own, place) = (&status.report, (submission.number, Some(host.to_owned())));
            if let Some(warning) = &status.warning {
                report.warnings.push(format!("on {host}, {}", printable(warning)));
            }
            if !status.delays.is_empty() {
                report.slurm_delays.insert(submission.number, status.delays.clone());
            }
            report.other_running.insert(place.clone(), status.running.saturating_sub(own.running));
            report
                .held_back
                .extend(own.halt.as_deref().map(|halt| (place.clone(), printable(halt))));
            report
                .resource_waits
                .extend(own.waiting.as_deref().map(|wait| (place, printable(wait))));
        }
        report
    }
}

/// Whether a host has runs that come after a submission. If it missed that one's last news, it
/// would wait for ever.
fn is_awaited_on(all: &BTreeMap<u32, RemoteSubmission>, number: u32, host: &str) -> bool {
    all.range(number + 1..).any(|(_, later)| {
        later.submission.awaited().contains(&number)
            && later.concerns(host)
            && later.has_work_for(host)
    })
}

fn sync_items(all: &BTreeMap<u32, RemoteSubmission>) -> impl Iterator<Item = SyncItem<'_>> {
    all.values().flat_map(|it| it.remote.host_setups.iter().map(move |host_setup| (it, host_setup)))
}
