//! A submission to other machines, as this one knows it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Mutex;

use jiff::{SignedDuration, Timestamp};
use labq_core::job::Job;
use labq_core::remote::{Remote, Sharing, Station};
use labq_core::run::{Change, Progress, State, Ticket};
use labq_core::submission::Submission;
use labq_core::wanted::Wanted;
use labq_node::relay::wire::{Share, Standing};
use labq_store::ledger::{self, RunList};
use labq_store::{Result, Tree, amendments, cluster, files, journal};
use serde::{Deserialize, Serialize};

const NOTE_CONTACT_EVERY: SignedDuration = SignedDuration::from_secs(5);

/// `hosts/<host>.json` in a ledger entry.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Contact {
    pub heard: Option<Timestamp>,
    /// The user said so. It is then not called unasked.
    pub is_gone: bool,
    /// Nothing more is to be had from it, or to be tidied on it.
    pub is_closed: bool,
}

#[derive(Debug, Default)]
pub struct Member {
    pub contact: Contact,
    /// From the latest exchange, if that went through.
    pub standing: Option<Standing>,
    /// How many amendments it is known to have.
    pub amendments: Option<u32>,
    /// Runs that it is to be asked to give up.
    pub recalls: Vec<u32>,
}

#[derive(Debug)]
pub struct Watch {
    pub tree: Tree,
    pub number: u32,
    pub submission: Submission,
    pub remote: Remote,
    pub runs: RunList,
    pub progress: Vec<Progress>,
    /// What the hosts say of runs that were given up.
    pub late: BTreeMap<u32, Progress>,
    /// The runs that it comes after, as they were when it was opened. That stands for those whose
    /// submission was closed by then.
    pub settled: BTreeMap<Ticket, Progress>,
    /// By host name.
    pub members: BTreeMap<String, Member>,
    pub cancelling: BTreeSet<u32>,
    /// By the name of each job that has `fetch`.
    pub wanted: BTreeMap<String, Wanted>,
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

fn contact_file(tree: &Tree, number: u32, host: &str) -> PathBuf {
    ledger::entry_folder(tree, number).join(format!("hosts/{host}.json"))
}

fn awaited_progress(tree: &Tree, submission: &Submission) -> Result<BTreeMap<Ticket, Progress>> {
    let mut found = BTreeMap::new();
    for number in submission.awaited() {
        let all = journal::read_progress(tree, number)?;
        found.extend((0..).map(|index| Ticket { submission: number, index }).zip(all));
    }
    Ok(found)
}

/// With a pattern that only a later release can read, everything comes.
fn wanted(job: &Job) -> Option<(String, Wanted)> {
    Some((job.name.clone(), Wanted::new(job.fetch.as_ref()?).ok()?))
}

impl Watch {
    /// `None` if there is nothing more to do for it, and no open submission comes after it.
    pub fn open(
        tree: &Tree,
        number: u32,
        submission: Submission,
        is_awaited: bool,
    ) -> Result<Option<Self>> {
        let Some(remote) = submission.remote.clone() else { return Ok(None) };
        let member = |station: &Station| {
            let contact =
                files::read_json(&contact_file(tree, number, station.name())).unwrap_or_default();
            (station.name().to_owned(), Member { contact, ..Member::default() })
        };
        let members: BTreeMap<String, Member> = remote.stations.iter().map(member).collect();
        if !is_awaited && members.values().all(|member| member.contact.is_closed) {
            return Ok(None);
        }
        let was_heard = members.values().any(|member| member.contact.heard.is_some());
        Ok(Some(Self {
            tree: tree.clone(),
            number,
            runs: RunList::open(tree, number)?,
            progress: vec![Progress::default(); submission.run_count() as usize],
            late: BTreeMap::new(),
            settled: awaited_progress(tree, &submission)?,
            members,
            cancelling: BTreeSet::new(),
            wanted: submission.jobs.iter().filter_map(|submitted| wanted(&submitted.job)).collect(),
            unfetchable: BTreeSet::new(),
            is_fresh: false,
            may_delete: false,
            is_on_drive: Mutex::new(was_heard || remote.sharing == Sharing::Tree),
            reader: journal::Reader::new(tree, number),
            submission,
            remote,
        }))
    }

    /// Takes in what the journals have gained, and says whether that was anything.
    pub fn refresh(&mut self) -> Result<bool> {
        let mut has_changed = false;
        for event in self.reader.read_new()? {
            let Some(progress) = self.progress.get_mut(event.run as usize) else { continue };
            if matches!(event.change, Change::Abandoned { .. }) {
                self.late.entry(event.run).or_insert_with(|| progress.clone());
            } else if let Some(late) = self.late.get_mut(&event.run) {
                late.apply(&event);
            }
            let before = progress.clone();
            progress.apply(&event);
            has_changed |= *progress != before;
        }
        let is_unheeded =
            |progress: &Progress| progress.state.is_live() && !progress.cancel_requested;
        self.cancelling.retain(|&run| self.progress.get(run as usize).is_some_and(is_unheeded));
        Ok(has_changed)
    }

    pub fn amendment_count(&self) -> u32 {
        self.reader.amendments()
    }

    /// False if another command has amended it since the last refresh.
    pub fn amend(&mut self, changes: Vec<(u32, Change)>) -> Result<bool> {
        let is_made = changes.is_empty()
            || amendments::commit(
                &self.tree,
                self.number,
                self.amendment_count(),
                &amendments::lines(changes)?,
            )?;
        self.refresh()?;
        Ok(is_made)
    }

    pub fn share(&self, station: &Station) -> Share {
        Share {
            station: station.clone(),
            number: self.number,
            token: self.submission.token.clone(),
        }
    }

    /// Each run as its host has it, whether or not it was given up.
    pub fn as_on_hosts(&self) -> impl Iterator<Item = (u32, &Progress)> {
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
    fn is_owed(&self, progress: &Progress) -> bool {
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
        let involves = |p: &Progress| self.remote.involves(host, p, |host| self.is_gone(host));
        self.progress.iter().any(|progress| involves(progress) && self.is_owed(progress))
    }

    /// Whether a host may lack some of what was decided here.
    pub fn has_news_for(&self, host: &str) -> bool {
        let known = self.members.get(host).map(|member| member.amendments.unwrap_or(0));
        known.is_some_and(|known| known < self.amendment_count())
    }

    pub fn is_given_up(&self) -> bool {
        self.late.len() == self.progress.len()
    }

    pub fn has_work_for(&self, host: &str) -> bool {
        self.submission.role(Some(host)).has_work(&self.progress)
    }

    /// The hosts that a run would fit, and that are not gone.
    pub fn hosts_for(&self, run: u32) -> impl Iterator<Item = (&String, &Member)> {
        let job = self.submission.job_of(run);
        let fitting = self.remote.stations.iter().filter(move |s| {
            self.remote.cluster.is_some() || job.is_some_and(|job| s.capacity.fits(job))
        });
        fitting
            .filter_map(|station| self.members.get_key_value(station.name()))
            .filter(|(_, member)| !member.contact.is_gone)
    }

    /// Whether only the user can get it any further.
    pub fn is_stuck(&self) -> bool {
        let is_halted =
            |member: &Member| member.standing.as_ref().is_some_and(|s| s.report.halt.is_some());
        let is_at_rest = |(run, progress): (u32, &Progress)| match progress.state {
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
            Some((link, target.strip_prefix(&self.submission.owner.tree).ok()?.to_owned()))
        };
        Ok(ledger::read_outputs(&self.tree, self.number)?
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

    pub fn note(&mut self, host: &str, change: impl FnOnce(&mut Contact)) {
        let Some(Member { contact, .. }) = self.members.get_mut(host) else { return };
        let before = contact.clone();
        change(contact);
        if *contact != before {
            let path = contact_file(&self.tree, self.number, host);
            // Without it, the next command merely asks a host that it need not.
            let _ = std::fs::create_dir_all(files::parent(&path))
                .and_then(|()| files::replace_json(&path, contact));
        }
    }
}
