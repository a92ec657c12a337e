//! Bringing Slurm's queue in line with the records, for all of a tree's submissions at once.
//!
//! It concludes the attempts of workers that are gone, blocks what comes after a failure, cancels
//! spare workers and submits missing ones. Anybody may do it at any time, also together.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Child;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use labq_core::run::{EventKind, Exit, ExitKind};
use labq_core::slurm::listing::{JobListing, JobState, array_of};
use labq_core::slurm::scaling::{ScaleAction, Upstream};
use labq_core::units::Seconds;
use labq_store::cluster::{self, ArrayFlag};
use labq_store::{Result, Store, files, ledger};
use serde::{Deserialize, Serialize};

use super::commands::{Slurm, one_line};
use super::notifications;
use super::submission::ClusterSubmission;
use super::submissions::ClusterSubmissions;
use super::submit::{self, ArraySubmitter, SubmitOutcome};

/// A client that waits for the answer gives up after a while.
const TIME_ALLOWED: Duration = Duration::from_secs(10);
const CANCEL_PATIENCE: Duration = Duration::from_secs(45);
const SHORTEST_POLL: f64 = 2.0;

/// In a submission's folder: it has been seen to once, and it needs nothing more.
pub const SEEN: &str = "seen";
pub const CLOSED: &str = "closed";

/// What the latest upkeep found. It spares Slurm a question from each command.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct QueueSnapshot {
    at: Timestamp,
    /// When something was last submitted.
    #[serde(rename = "hired")]
    pub(super) last_submitted: Timestamp,
    /// How many jobs last fitted under a cap that Slurm does not name.
    pub(super) room: Option<u32>,
    pub listing: JobListing,
    /// By submission: why Slurm takes none of its jobs, and what may pass by itself.
    pub refusals: BTreeMap<u32, String>,
    pub warnings: BTreeMap<u32, String>,
    /// Time ran out with more to do.
    pub is_cut_short: bool,
    /// A worker is just ending, or its last records are yet to show.
    pub is_unsettled: bool,
    /// A Slurm job must outlast them.
    #[serde(skip)]
    pub(super) notifiers: Vec<Child>,
}

impl QueueSnapshot {
    fn path(store: &Store) -> std::path::PathBuf {
        store.state().join("slurm-look.json")
    }

    pub fn latest(store: &Store) -> Self {
        files::read_json(&Self::path(store)).unwrap_or_default()
    }

    /// Slurm is asked often just after a submission, and ever less often, down to `poll`.
    pub fn is_old(&self, poll: Seconds) -> bool {
        let age = |at: Timestamp| at.duration_until(Timestamp::now()).as_secs_f64().abs();
        self.is_cut_short
            || age(self.at) >= (age(self.last_submitted) / 2.0).max(SHORTEST_POLL).min(poll.0)
    }
}

pub fn run(store: &Store, slurm: &Slurm) -> Result<QueueSnapshot> {
    let is_open = |&number: &u32| {
        let folder = cluster::folder(store, number);
        files::exists(&folder) && !files::exists(&folder.join(CLOSED))
    };
    let open: Vec<u32> = ledger::numbers(store)?.into_iter().filter(is_open).collect();
    // The records first: a claim that is newer than the listing could pass for a dead worker's.
    let mut desk = ClusterSubmissions::open(store, open.clone())?;
    let QueueSnapshot { last_submitted: hired, room, .. } = QueueSnapshot::latest(store);
    let mut look = QueueSnapshot {
        at: Timestamp::now(),
        last_submitted: hired,
        room,
        ..QueueSnapshot::default()
    };
    match slurm.listing() {
        Ok(listing) => {
            look.listing = listing;
            desk.posts.values_mut().try_for_each(|post| post.arrays.refresh_flags())?;
            consult_accounting(&desk, slurm, &mut look.listing);
            let (hirer, deadline) = (ArraySubmitter::new(slurm), Instant::now() + TIME_ALLOWED);
            let mut upkeep = Reconciler {
                desk,
                slurm,
                hirer,
                look,
                deadline,
                has_acted: false,
                spare: Vec::new(),
                deaf: BTreeSet::new(),
            };
            let outcome = open.iter().try_for_each(|&number| upkeep.see_to(number));
            slurm.cancel_waiting(&upkeep.spare);
            slurm.cancel(&[], &Vec::from_iter(upkeep.deaf));
            outcome?;
            look = upkeep.look;
            // Or those who repeat it until it is through would never stop.
            look.is_cut_short &= upkeep.has_acted;
        }
        Err(error) => {
            let warning =
                format!("Slurm does not answer ({error}); runs go on, and labq asks again");
            look.warnings.extend(open.iter().map(|&number| (number, warning.clone())));
        }
    }
    // Without it, the next command asks Slurm itself.
    let _ = files::replace_json(&QueueSnapshot::path(store), &look);
    Ok(look)
}

/// Asks about the arrays that still matter, and that the controller has forgotten.
fn consult_accounting(desk: &ClusterSubmissions, slurm: &Slurm, listing: &mut JobListing) {
    let mut arrays = BTreeSet::new();
    for post in desk.posts.values() {
        let forgotten = post
            .claims()
            .into_iter()
            .filter(|(_, holder)| listing.state_of(holder) == JobState::Ended(None));
        arrays.extend(forgotten.map(|(_, holder)| array_of(&holder.id).to_owned()));
        for staff in (0..post.plan.groups.len()).map(|group| post.group_state(group, listing)) {
            let is_deserted = staff.has_live_runs() && staff.live_array_ids().is_empty();
            arrays.extend(staff.arrays.last().filter(|_| is_deserted).map(|hire| hire.id.clone()));
        }
    }
    if !arrays.is_empty() {
        listing
            .explain_by(slurm.accounting(&arrays.iter().map(String::as_str).collect::<Vec<_>>()));
    }
}

struct Reconciler<'a> {
    desk: ClusterSubmissions,
    slurm: &'a Slurm,
    hirer: ArraySubmitter<'a>,
    look: QueueSnapshot,
    deadline: Instant,
    has_acted: bool,
    /// Arrays whose waiting workers are to be cancelled.
    spare: Vec<String>,
    /// Workers that are to be cancelled.
    deaf: BTreeSet<String>,
}

impl Reconciler<'_> {
    fn see_to(&mut self, number: u32) -> Result<()> {
        // Out of the desk while it changes. It never waits for itself through the desk.
        let Some(mut post) = self.desk.posts.remove(&number) else { return Ok(()) };
        let is_settled = self.settle(&mut post)?;
        self.look.is_unsettled |= !is_settled;
        self.look.is_cut_short |= Instant::now() > self.deadline;
        if is_settled && !self.look.is_cut_short {
            cluster::create_once(&post.path(SEEN))?;
        }
        self.look.notifiers.extend(notifications::give(&post, self.slurm, false));
        if is_settled && post.is_finished() {
            cluster::create_once(&post.path(CLOSED))?;
        }
        self.desk.posts.insert(number, post);
        Ok(())
    }

    /// False as soon as the records turn out to be newer than the listing, or time is up.
    fn settle(&mut self, post: &mut ClusterSubmission) -> Result<bool> {
        for (run, holder) in post.claims() {
            match self.look.listing.state_of(&holder) {
                JobState::Running => {}
                JobState::Ending => self.look.is_unsettled = true,
                fate if post.take_over(run, &holder, &fate)? => self.has_acted = true,
                _ => return Ok(false),
            }
        }
        self.enforce_cancels(post)?;
        for group in 0..post.plan.groups.len() {
            if Instant::now() > self.deadline || !self.staff(post, group)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A worker that does not heed them is ended through Slurm, unless it has other runs too.
    fn enforce_cancels(&mut self, post: &mut ClusterSubmission) -> Result<()> {
        let is_overdue = |post: &ClusterSubmission, run| {
            post.run_log.cancelled_since(run) > Some(CANCEL_PATIENCE)
        };
        let claims = post.claims();
        for run in post.run_log.cancels()? {
            let Some((_, holder)) = claims.iter().find(|(claimed, _)| *claimed == run) else {
                post.run_log.cancel(run)?;
                continue;
            };
            let mut held = claims.iter().filter(|(_, other)| other == holder);
            if self.look.listing.state_of(holder) == JobState::Running
                && held.all(|&(run, _)| is_overdue(post, run))
            {
                post.arrays.mark_leaving(&holder.id)?;
                self.deaf.insert(holder.id.clone());
            }
        }
        Ok(())
    }

    fn staff(&mut self, post: &mut ClusterSubmission, group: usize) -> Result<bool> {
        submit::adopt(post, group, &self.look)?;
        let upstream = self.desk.upstream(post, group, &self.look.listing);
        if let Upstream::Failed(by) = &upstream
            && !self.end_queued(post, group, &EventKind::Blocked { by: by.clone() })?
        {
            return Ok(false);
        }
        let ahead = post.plan.groups[group]
            .follows
            .map(|ahead| post.group_state(ahead, &self.look.listing));
        let upstream = upstream.behind(ahead.as_ref());
        let exit = match post.group_state(group, &self.look.listing).decide(&upstream) {
            None => return Ok(true),
            Some(ScaleAction::Submit { workers, after }) => {
                match self.hirer.hire(post, group, workers, &after, &mut self.look)? {
                    SubmitOutcome::Yes => self.has_acted = true,
                    SubmitOutcome::No => {}
                    SubmitOutcome::Twice(array) => {
                        self.spare.push(array);
                        return Ok(false);
                    }
                }
                return Ok(true);
            }
            Some(ScaleAction::CancelPending(hires)) => {
                for hire in hires {
                    post.arrays.set_flag(group, hire.number, ArrayFlag::CancelledByLabq)?;
                    self.look.listing.0.retain(|job| job.array() != hire.id || !job.is_waiting());
                    self.spare.push(hire.id);
                }
                return Ok(true);
            }
            Some(ScaleAction::Cancelled(array)) => {
                Exit::because(ExitKind::Cancelled, format!("its Slurm job {array} was cancelled"))
            }
            Some(ScaleAction::FailedToStart(array)) => {
                Exit::because(ExitKind::Error, self.stillbirth(post, &array))
            }
        };
        self.end_queued(post, group, &EventKind::Dropped { exit })
    }

    fn end_queued(
        &mut self,
        post: &mut ClusterSubmission,
        group: usize,
        change: &EventKind,
    ) -> Result<bool> {
        post.end_queued(group, change, || {
            self.has_acted = true;
            Instant::now() < self.deadline
        })
    }

    fn stillbirth(&self, post: &ClusterSubmission, array: &str) -> String {
        let state =
            self.look.listing.of_array(array).next().map(|job| format!(" as {}", job.state));
        let (logs, what) =
            (post.logs(), format!("its Slurm job {array} ended{}", state.unwrap_or_default()));
        let is_its = |entry: &fs_err::DirEntry| {
            entry.file_name().to_string_lossy().starts_with(&format!("{array}_"))
        };
        let log = files::entries(&logs)
            .unwrap_or_default()
            .into_iter()
            .find(is_its)
            .map(|entry| entry.path());
        match log.and_then(|path| Some((fs_err::read(&path).ok()?, path))) {
            Some((text, path)) => {
                let words = one_line(&String::from_utf8_lossy(&text));
                format!("{what} before labq started: {words}; see {}", path.display())
            }
            None => format!(
                "{what} and left no log, as when a node cannot write to {} or to the folder of an \
                 --output of yours; name a folder that jobs can write to in the target's `work`",
                logs.display()
            ),
        }
    }
}
