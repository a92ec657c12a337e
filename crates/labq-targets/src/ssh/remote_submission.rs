//! A submission to other machines, as this one knows it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Mutex;

use jiff::{SignedDuration, Timestamp};
use labq_core::fetch_filter::FetchFilter;
use labq_core::job::Job;
use labq_core::remote::{HostSetup, Remote, SharedFs};
use labq_core::run::{EventKind, LedgerRef, RunProgress, State};
use labq_core::submission::Submission;
use labq_node::relay::wire::{HostStatus, SubmissionRef};
use labq_store::ledger::{self, RunList};
use labq_store::{Result, Store, client_log, cluster, files, journal};
use serde::{Deserialize, Serialize};

const NOTE_CONTACT_EVERY: SignedDuration = SignedDuration::from_secs(5);

/// `hosts/<host>.json` in a ledger entry.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HostRecord {
    pub heard: Option<Timestamp>,
    /// The user said so. It is then not called unasked.
    pub is_gone: bool,
    /// Nothing more is to be had from it, or to be tidied on it.
    pub is_closed: bool,
}

#[derive(Debug, Default)]
pub struct HostSyncState {
    pub contact: HostRecord,
    /// From the latest exchange, if that went through.
    pub standing: Option<HostStatus>,
    /// How many amendments it is known to have.
    pub decisions: Option<u32>,
    /// Runs that it is to be asked to give up.
    pub recalls: Vec<u32>,
}

#[derive(Debug)]
pub struct RemoteSubmission {
    pub store: Store,
    pub number: u32,
    pub submission: Submission,
    pub remote: Remote,
    pub runs: RunList,
    pub progress: Vec<RunProgress>,
    /// What the hosts say of runs that were given up.
    pub late: BTreeMap<u32, RunProgress>,
    /// The runs that it comes after, as they were when it was opened. That stands for those whose
    /// submission was closed by then.
    pub settled: BTreeMap<LedgerRef, RunProgress>,
    /// By host name.
    pub members: BTreeMap<String, HostSyncState>,
    pub cancelling: BTreeSet<u32>,
    /// By the name of each job that has `fetch`.
    pub wanted: BTreeMap<String, FetchFilter>,
    /// Runs whose files this command has failed to bring home.
    pub unfetchable: BTreeSet<u32>,
    /// This command has just made it, and has sent the code.
    pub is_fresh: bool,
    /// False where this tree may be a copy, which must leave the original its results.
    pub may_delete: bool,
    /// Whether a host has put it on the drive. Only one may, or hosts that do not share the drive
    /// after all would each run everything.
    pub is_on_drive: Mutex<bool>,
    reader: journal::Reader,
}

fn contact_file(store: &Store, number: u32, host: &str) -> PathBuf {
    ledger::entry_folder(store, number).join(format!("hosts/{host}.json"))
}

fn awaited_progress(
    store: &Store,
    submission: &Submission,
) -> Result<BTreeMap<LedgerRef, RunProgress>> {
    let mut found = BTreeMap::new();
    for number in submission.awaited() {
        let all = journal::read_progress(store, number)?;
        found.extend((0..).map(|index| LedgerRef { submission: number, index }).zip(all));
    }
    Ok(found)
}

/// With a pattern that only a later release can read, everything comes.
fn wanted(job: &Job) -> Option<(String, FetchFilter)> {
    Some((job.name.clone(), FetchFilter::new(job.fetch.as_ref()?).ok()?))
}

impl RemoteSubmission {
    /// `None` if there is nothing more to do for it, and no open submission comes after it.
    pub fn open(
        store: &Store,
        number: u32,
        submission: Submission,
        is_awaited: bool,
    ) -> Result<Option<Self>> {
        let Some(remote) = submission.remote.clone() else { return Ok(None) };
        let member = |host_setup: &HostSetup| {
            let contact = files::read_json(&contact_file(store, number, host_setup.name()))
                .unwrap_or_default();
            (host_setup.name().to_owned(), HostSyncState { contact, ..HostSyncState::default() })
        };
        let members: BTreeMap<String, HostSyncState> =
            remote.host_setups.iter().map(member).collect();
        if !is_awaited && members.values().all(|member| member.contact.is_closed) {
            return Ok(None);
        }
        let was_heard = members.values().any(|member| member.contact.heard.is_some());
        Ok(Some(Self {
            store: store.clone(),
            number,
            runs: RunList::open(store, number)?,
            progress: vec![RunProgress::default(); submission.run_count() as usize],
            late: BTreeMap::new(),
            settled: awaited_progress(store, &submission)?,
            members,
            cancelling: BTreeSet::new(),
            wanted: submission.jobs.iter().filter_map(|submitted| wanted(&submitted.job)).collect(),
            unfetchable: BTreeSet::new(),
            is_fresh: false,
            may_delete: false,
            is_on_drive: Mutex::new(was_heard || remote.shared_fs == SharedFs::HostsAndClient),
            reader: journal::Reader::new(store, number),
            submission,
            remote,
        }))
    }

    /// Takes in what the journals have gained, and says whether that was anything.
    pub fn refresh(&mut self) -> Result<bool> {
        let mut has_changed = false;
        for event in self.reader.read_new()? {
            let Some(progress) = self.progress.get_mut(event.run as usize) else { continue };
            if matches!(event.kind, EventKind::Abandoned { .. }) {
                self.late.entry(event.run).or_insert_with(|| progress.clone());
            } else if let Some(late) = self.late.get_mut(&event.run) {
                late.apply(&event);
            }
            let before = progress.clone();
            progress.apply(&event);
            has_changed |= *progress != before;
        }
        let is_unheeded =
            |progress: &RunProgress| progress.state.is_live() && !progress.cancel_requested;
        self.cancelling.retain(|&run| self.progress.get(run as usize).is_some_and(is_unheeded));
        Ok(has_changed)
    }

    pub fn decision_count(&self) -> u32 {
        self.reader.decisions()
    }

    /// False if another command has amended it since the last refresh.
    pub fn amend(&mut self, changes: Vec<(u32, EventKind)>) -> Result<bool> {
        let is_made = changes.is_empty()
            || client_log::commit(
                &self.store,
                self.number,
                self.decision_count(),
                &client_log::lines(changes)?,
            )?;
        self.refresh()?;
        Ok(is_made)
    }

    pub fn share(&self, host_setup: &HostSetup) -> SubmissionRef {
        SubmissionRef {
            host_setup: host_setup.clone(),
            number: self.number,
            token: self.submission.token.clone(),
        }
    }

    /// Each run as its host has it, whether or not it was given up.
    pub fn as_on_hosts(&self) -> impl Iterator<Item = (u32, &RunProgress)> {
        (0..)
            .zip(&self.progress)
            .map(|(run, progress)| (run, self.late.get(&run).unwrap_or(progress)))
    }

    /// On a cluster: the unfinished runs, each with the first of its steps that is not here.
    pub fn next_steps(&self) -> Vec<(Range<u32>, u32)> {
        let mut steps: Vec<(Range<u32>, u32)> = Vec::new();
        let live =
            self.as_on_hosts().filter(|(_, p)| self.remote.cluster.is_some() && p.state.is_live());
        for (run, step) in live.map(|(run, progress)| (run, cluster::next_step(progress))) {
            match steps.last_mut() {
                Some((runs, same)) if runs.end == run && *same == step => runs.end += 1,
                _ => steps.push((run..run + 1, step)),
            }
        }
        steps
    }

    /// Whether a cluster has more to submit right away.
    pub fn is_submitting(&self) -> bool {
        self.is_pending()
            && self.members.values().flat_map(|member| &member.standing).any(|s| s.is_submitting)
    }

    /// Whether a run is yet to end, or its files are yet to come home.
    fn is_owed(&self, progress: &RunProgress) -> bool {
        self.remote.owes(progress, |host| self.is_gone(host))
    }

    fn is_gone(&self, host: &str) -> bool {
        self.members.get(host).is_none_or(|member| member.contact.is_gone)
    }

    /// A closed one is only watched for the sake of a later one.
    pub fn is_open(&self) -> bool {
        self.members.values().any(|member| !member.contact.is_closed)
    }

    pub fn is_open_on(&self, host: &str) -> bool {
        self.members.get(host).is_some_and(|member| !member.contact.is_closed)
    }

    pub fn is_pending(&self) -> bool {
        self.progress.iter().any(|progress| self.is_owed(progress))
    }

    /// Whether this host has something of the submission, or could be given something.
    pub fn concerns(&self, host: &str) -> bool {
        let involves = |p: &RunProgress| self.remote.involves(host, p, |host| self.is_gone(host));
        self.progress.iter().any(|progress| involves(progress) && self.is_owed(progress))
    }

    /// Whether a host may lack some of what was decided here.
    pub fn has_news_for(&self, host: &str) -> bool {
        let known = self.members.get(host).map(|member| member.decisions.unwrap_or(0));
        known.is_some_and(|known| known < self.decision_count())
    }

    pub fn is_given_up(&self) -> bool {
        self.late.len() == self.progress.len()
    }

    pub fn has_work_for(&self, host: &str) -> bool {
        self.submission.role(Some(host)).has_work(&self.progress)
    }

    /// The hosts that a run would fit, and that are not gone.
    pub fn hosts_for(&self, run: u32) -> impl Iterator<Item = (&String, &HostSyncState)> {
        let job = self.submission.job_of(run);
        let fitting = self.remote.host_setups.iter().filter(move |s| {
            self.remote.cluster.is_some() || job.is_some_and(|job| s.capacity.fits(job))
        });
        fitting
            .filter_map(|host_setup| self.members.get_key_value(host_setup.name()))
            .filter(|(_, member)| !member.contact.is_gone)
    }

    /// Whether only the user can get it any further.
    pub fn is_stuck(&self) -> bool {
        let is_halted = |member: &HostSyncState| {
            member.standing.as_ref().is_some_and(|s| s.report.halt.is_some())
        };
        let is_at_rest = |(run, progress): (u32, &RunProgress)| match progress.state {
            State::Queued => self.hosts_for(run).all(|(_, member)| is_halted(member)),
            State::Running => false,
            _ => !self.is_owed(progress) || self.unfetchable.contains(&run),
        };
        (0..).zip(&self.progress).all(is_at_rest)
    }

    pub fn comes_after(&self, job: &str) -> bool {
        self.submission
            .jobs
            .iter()
            .any(|submitted| submitted.job.after.iter().any(|name| name == job))
    }

    /// The links of `{after.JOB}`, each with its target relative to the tree.
    pub fn outputs(&self) -> Result<Vec<(PathBuf, PathBuf)>> {
        let relative = |(link, target): (PathBuf, PathBuf)| {
            Some((link, target.strip_prefix(&self.submission.owner.store).ok()?.to_owned()))
        };
        Ok(ledger::read_outputs(&self.store, self.number)?
            .into_iter()
            .filter_map(relative)
            .collect())
    }

    pub fn note_heard(&mut self, host: &str) {
        let now = Timestamp::now();
        self.note(host, |contact| {
            let is_recent =
                contact.heard.is_some_and(|at| at.duration_until(now).abs() < NOTE_CONTACT_EVERY);
            contact.heard = contact.heard.filter(|_| is_recent).or(Some(now));
            contact.is_gone = false;
        });
    }

    pub fn note(&mut self, host: &str, change: impl FnOnce(&mut HostRecord)) {
        let Some(HostSyncState { contact, .. }) = self.members.get_mut(host) else { return };
        let before = contact.clone();
        change(contact);
        if *contact != before {
            let path = contact_file(&self.store, self.number, host);
            // Without it, the next command merely asks a host that it need not.
            let _ = std::fs::create_dir_all(files::parent(&path))
                .and_then(|()| files::replace_json(&path, contact));
        }
    }
}
