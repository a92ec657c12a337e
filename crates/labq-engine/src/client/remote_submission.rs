//! A submission to other machines, as this one knows it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Mutex;

use jiff::{SignedDuration, Timestamp};
use labq_core::fetch_filter::FetchFilter;
use labq_core::job::Job;
use labq_core::remote::{HostSetup, Remote, TargetKind};
use labq_core::run::{EventKind, LedgerRef, RunId, RunProgress, State};
use labq_core::submission::Submission;
use labq_store::ledger::RunList;
use labq_store::ports::{Commit, Deadline};
use labq_store::{Result, Store, client_log, cluster, files, journal, ledger};
use serde::{Deserialize, Serialize};

use crate::wire::{HostStatus, SubmissionRef};

const NOTE_CONTACT_EVERY: SignedDuration = SignedDuration::from_secs(5);

/// What is stored about a host, in `hosts/<host>.json` in the ledger entry.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HostRecord {
    /// When it last answered.
    pub heard: Option<Timestamp>,
    /// The user has declared it gone. It is then not called unasked.
    pub is_gone: bool,
    /// Nothing more is to be had from it, or to be tidied on it.
    pub is_closed: bool,
}

/// What this command knows of one host.
#[derive(Debug, Default)]
pub struct HostSyncState {
    pub record: HostRecord,
    /// Its answer in the latest exchange, if that went through.
    pub status: Option<HostStatus>,
    /// How many decisions it is known to have, once it has been called.
    pub decisions: Option<u32>,
    /// The runs that it is to be asked to hand back.
    pub revocations: Vec<u32>,
}

/// A submission to other machines, with the state of its runs and its hosts.
#[derive(Debug)]
pub struct RemoteSubmission {
    pub store: Store,
    pub number: u32,
    pub submission: Submission,
    pub remote: Remote,
    pub runs: RunList,
    pub progress: Vec<RunProgress>,
    /// What the hosts say of runs that were abandoned.
    pub late: BTreeMap<u32, RunProgress>,
    /// The runs that it comes after, as they were when it was opened. That stands for those whose
    /// submission was closed by then.
    pub awaited: BTreeMap<LedgerRef, RunProgress>,
    /// The parents of its runs.
    parents: BTreeSet<RunId>,
    /// Its hosts, by name.
    pub hosts: BTreeMap<String, HostSyncState>,
    /// The runs whose cancel no journal shows yet.
    pub cancelling: BTreeSet<u32>,
    /// The filter of each job that has `fetch`, by the job's name.
    pub filters: BTreeMap<String, FetchFilter>,
    /// The runs whose files this command has failed to download.
    pub unfetchable: BTreeSet<u32>,
    /// When a cluster is next asked about purged inputs, unless that is at once.
    pub next_input_check: Option<Deadline>,
    /// When a cluster is next asked to compact it, unless that is at once.
    pub next_compaction: Option<Deadline>,
    /// This command has just made it, and has sent the code.
    pub is_fresh: bool,
    /// It is false where this store may be a copy, which must leave the original its results.
    pub may_delete: bool,
    /// Whether a host has put it on the drive. Only one may, or hosts that do not share the drive
    /// after all would each run everything.
    pub is_on_drive: Mutex<bool>,
    reader: journal::Reader,
}

fn record_file(store: &Store, number: u32, host: &str) -> PathBuf {
    ledger::entry_folder(store, number).join(format!("hosts/{host}.json"))
}

fn read_hosts(store: &Store, number: u32, remote: &Remote) -> BTreeMap<String, HostSyncState> {
    let read = |host_setup: &HostSetup| {
        let name = host_setup.name();
        let record = store.fs().read_json(&record_file(store, number, name)).unwrap_or_default();
        (name.to_owned(), HostSyncState { record, ..HostSyncState::default() })
    };
    remote.host_setups.iter().map(read).collect()
}

/// A job's `fetch`. With a pattern that only a later release can read, everything is downloaded.
fn filter_of(job: &Job) -> Option<(String, FetchFilter)> {
    Some((job.name.clone(), FetchFilter::new(job.fetch.as_ref()?).ok()?))
}

impl RemoteSubmission {
    /// Opens a submission, unless there is nothing more to do for it on any other machine.
    pub fn open(store: &Store, number: u32, submission: Submission) -> Result<Option<Self>> {
        let Some(remote) = &submission.remote else { return Ok(None) };
        if Self::is_closed_everywhere(store, number, remote) {
            return Ok(None);
        }
        Self::open_even_if_closed(store, number, submission)
    }

    pub(super) fn is_closed_everywhere(store: &Store, number: u32, remote: &Remote) -> bool {
        read_hosts(store, number, remote).values().all(|host| host.record.is_closed)
    }

    /// Opens a submission that an open one comes after, unless it is local.
    pub fn open_even_if_closed(
        store: &Store,
        number: u32,
        submission: Submission,
    ) -> Result<Option<Self>> {
        let Some(remote) = submission.remote.clone() else { return Ok(None) };
        let hosts = read_hosts(store, number, &remote);
        let was_heard = hosts.values().any(|host| host.record.heard.is_some());
        let mut awaited = BTreeMap::new();
        for earlier in submission.awaited() {
            let refs = (0..).map(|index| LedgerRef { submission: earlier, index });
            awaited.extend(refs.zip(journal::read_progress(store, earlier)?));
        }
        let runs = RunList::open(store, number)?;
        let mut parents = BTreeSet::new();
        for later in submission.jobs.iter().filter(|it| it.job.from.is_some()) {
            for run in later.runs.clone() {
                parents.extend(runs.get(run)?.parent.map(|parent| parent.id));
            }
        }
        Ok(Some(Self {
            store: store.clone(),
            number,
            runs,
            parents,
            progress: vec![RunProgress::default(); submission.run_count() as usize],
            late: BTreeMap::new(),
            awaited,
            hosts,
            cancelling: BTreeSet::new(),
            filters: submission.jobs.iter().filter_map(|it| filter_of(&it.job)).collect(),
            unfetchable: BTreeSet::new(),
            next_input_check: None,
            next_compaction: None,
            is_fresh: false,
            may_delete: false,
            is_on_drive: Mutex::new(was_heard || remote.kind() == TargetKind::SharedStore),
            reader: journal::Reader::new(store, number),
            submission,
            remote,
        }))
    }

    pub fn kind(&self) -> TargetKind {
        self.remote.kind()
    }

    /// A host's store, for working out its paths.
    pub fn store_on(&self, host_setup: &HostSetup) -> Store {
        Store::unchecked(self.store.system(), &host_setup.store)
    }

    /// Takes in what the journals have gained, and returns how many events changed a run.
    pub fn refresh(&mut self) -> Result<usize> {
        let mut changes = 0;
        for event in self.reader.read_new()? {
            if self.submission.amend(&event.kind)
                && let Some(remote) = &self.submission.remote
            {
                self.remote.clone_from(remote);
            }
            let Some(progress) = self.progress.get_mut(event.run as usize) else { continue };
            if matches!(event.kind, EventKind::Abandoned { .. }) {
                self.late.entry(event.run).or_insert_with(|| progress.clone());
            } else if let Some(late) = self.late.get_mut(&event.run) {
                late.apply(&event);
            }
            let before = progress.clone();
            progress.apply(&event);
            changes += usize::from(*progress != before);
        }
        let is_unheeded = |run: &RunProgress| run.state.is_live() && !run.cancel_requested;
        self.cancelling.retain(|&run| self.progress.get(run as usize).is_some_and(is_unheeded));
        Ok(changes)
    }

    /// How many attempts have been downloaded of each of these runs that has had any.
    pub fn fetched_attempts(&self, runs: &[u32]) -> BTreeMap<u32, u32> {
        let fetched = |&run: &u32| Some((run, self.progress.get(run as usize)?.fetched));
        runs.iter().filter_map(fetched).filter(|&(_, attempts)| attempts > 0).collect()
    }

    pub fn decision_count(&self) -> u32 {
        self.reader.decisions()
    }

    /// Adds a decision to the client log. It loses if another command has added one since the last
    /// refresh.
    pub fn decide(&mut self, changes: Vec<(u32, EventKind)>) -> Result<Commit> {
        let mut commit = Commit::Won;
        if !changes.is_empty() {
            let decision = client_log::decision(changes, self.store.clock().now())?;
            commit =
                client_log::commit(&self.store, self.number, self.decision_count(), &decision)?;
        }
        self.refresh()?;
        Ok(commit)
    }

    /// How a host is told which submission is meant.
    pub fn reference(&self, host_setup: &HostSetup) -> SubmissionRef {
        let token = self.submission.token.clone();
        SubmissionRef { host_setup: host_setup.clone(), number: self.number, token }
    }

    /// Each run as its host has it, whether or not it was abandoned.
    pub fn as_on_hosts(&self) -> impl Iterator<Item = (u32, &RunProgress)> {
        (0..).zip(&self.progress).map(|(run, own)| (run, self.late.get(&run).unwrap_or(own)))
    }

    /// On a cluster: the unfinished runs, each with the first of its steps that is not here.
    pub fn next_steps(&self) -> Vec<(Range<u32>, u32)> {
        let mut steps: Vec<(Range<u32>, u32)> = Vec::new();
        if self.kind() != TargetKind::Cluster {
            return steps;
        }
        for (run, progress) in self.as_on_hosts().filter(|(_, progress)| progress.state.is_live()) {
            let step = cluster::next_step(progress);
            match steps.last_mut() {
                Some((runs, same)) if runs.end == run && *same == step => runs.end += 1,
                _ => steps.push((run..run + 1, step)),
            }
        }
        steps
    }

    /// Whether a cluster has more to submit right away.
    pub fn is_submitting(&self) -> bool {
        let mut statuses = self.hosts.values().flat_map(|host| &host.status);
        self.is_pending() && statuses.any(|status| status.is_submitting)
    }

    /// Whether a host has just sent news of a search that other hosts can only get from here.
    pub fn has_observations_to_pass_on(&self) -> bool {
        let mut statuses = self.hosts.values().flat_map(|host| &host.status);
        self.kind() == TargetKind::Hosts
            && self.hosts.len() > 1
            && statuses.any(|status| !status.observations.is_empty())
    }

    /// Whether a run is yet to end, or its files are yet to be downloaded.
    fn is_live_or_unfetched(&self, progress: &RunProgress) -> bool {
        self.remote.owes(progress, |host| self.is_gone(host))
    }

    pub(super) fn is_gone(&self, host: &str) -> bool {
        self.hosts.get(host).is_none_or(|host| host.record.is_gone)
    }

    /// Whether the latest exchange with a host went through.
    pub fn answers(&self, host: &str) -> bool {
        self.hosts.get(host).is_some_and(|host| host.status.is_some())
    }

    /// Whether any host is not closed. A closed submission is loaded only for a later one's sake.
    pub fn is_open(&self) -> bool {
        self.hosts.values().any(|host| !host.record.is_closed)
    }

    pub fn is_open_on(&self, host: &str) -> bool {
        self.hosts.get(host).is_some_and(|host| !host.record.is_closed)
    }

    /// Whether any run is yet to end or to be downloaded.
    pub fn is_pending(&self) -> bool {
        self.progress.iter().any(|progress| self.is_live_or_unfetched(progress))
    }

    /// Whether a host has something of the submission, or could be given something.
    pub fn concerns(&self, host: &str) -> bool {
        let involves = |run: &RunProgress| self.remote.involves(host, run, |it| self.is_gone(it));
        self.progress
            .iter()
            .any(|progress| involves(progress) && self.is_live_or_unfetched(progress))
    }

    /// Whether a host may lack some of what was decided here.
    pub fn has_news_for(&self, host: &str) -> bool {
        let known = self.hosts.get(host).map(|host| host.decisions.unwrap_or(0));
        known.is_some_and(|known| known < self.decision_count())
    }

    /// Whether all of its runs were abandoned.
    pub fn is_abandoned(&self) -> bool {
        self.late.len() == self.progress.len()
    }

    pub fn has_work_for(&self, host: &str) -> bool {
        self.submission.role(Some(host)).has_work(&self.progress)
    }

    /// The hosts that a run would fit, and that are not gone.
    pub fn hosts_for(&self, run: u32) -> impl Iterator<Item = (&String, &HostSyncState)> {
        let job = self.submission.revised_job(run, self.submission.latest_revision(run));
        let fits = move |host_setup: &&HostSetup| {
            self.kind() == TargetKind::Cluster
                || job.is_some_and(|job| host_setup.capacity.fits(job))
        };
        let fitting = self.remote.host_setups.iter().filter(fits);
        let named = fitting.filter_map(|host_setup| self.hosts.get_key_value(host_setup.name()));
        named.filter(|(_, host)| !host.record.is_gone)
    }

    /// Whether only the user can get it any further.
    pub fn is_stuck(&self) -> bool {
        let is_halted =
            |host: &HostSyncState| host.status.as_ref().is_some_and(|it| it.report.halt.is_some());
        let is_at_rest = |(run, progress): (u32, &RunProgress)| match progress.state {
            State::Queued => self.hosts_for(run).all(|(_, host)| is_halted(host)),
            State::Running => false,
            _ => !self.is_live_or_unfetched(progress) || self.unfetchable.contains(&run),
        };
        (0..).zip(&self.progress).all(is_at_rest)
    }

    /// Whether one of its jobs comes after the job with this name, or from it.
    pub fn comes_after(&self, job: &str) -> bool {
        self.submission.jobs.iter().any(|later| later.job.builds_on(job))
    }

    /// Whether one of its runs may read this run's result.
    pub fn reads(&self, id: &RunId) -> bool {
        self.parents.contains(id)
            || self.submission.jobs.iter().any(|later| later.job.after.contains(&id.job))
    }

    /// The links of `{after.JOB}`, each with its target relative to the store.
    pub fn outputs(&self) -> Result<Vec<(PathBuf, PathBuf)>> {
        let relative = |(link, target): (PathBuf, PathBuf)| {
            Some((link, target.strip_prefix(&self.submission.owner.store).ok()?.to_owned()))
        };
        Ok(ledger::read_outputs(&self.store, self.number)?
            .into_iter()
            .filter_map(relative)
            .collect())
    }

    /// Records that a host has just answered.
    pub fn note_heard(&mut self, host: &str) {
        let now = self.store.clock().now();
        self.update_record(host, |record| {
            if record.heard.is_none_or(|at| at.duration_until(now).abs() >= NOTE_CONTACT_EVERY) {
                record.heard = Some(now);
            }
            record.is_gone = false;
        });
    }

    /// Changes what is stored about a host.
    pub fn update_record(&mut self, host: &str, change: impl FnOnce(&mut HostRecord)) {
        let Some(HostSyncState { record, .. }) = self.hosts.get_mut(host) else { return };
        let before = record.clone();
        change(record);
        if *record != before {
            let (fs, path) = (self.store.fs(), record_file(&self.store, self.number, host));
            // Without the file, the next command merely asks a host that it need not.
            let _ = fs
                .create_dir_all(files::parent(&path))
                .and_then(|()| fs.replace_json(&path, record));
        }
    }
}
