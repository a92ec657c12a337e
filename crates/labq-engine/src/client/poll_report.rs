//! What targets know beyond the ledger and the results tree.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use labq_core::UserError;
use labq_core::run::LedgerRef;
use labq_core::slurm::Delay;
use labq_core::submission::Submission;
use labq_store::project_state::Unrecorded;

/// What a poll has learnt from agents, hosts and schedulers.
#[derive(Debug, Default)]
pub struct PollReport {
    pub unrecorded: Unrecorded,
    /// Why queued runs do not start until somebody steps in, and what to do.
    pub held_back: BTreeMap<SubmissionOnHost, String>,
    /// What queued runs wait for, where that is other people.
    pub resource_waits: BTreeMap<SubmissionOnHost, String>,
    /// Why Slurm has not started a submission's queued runs, by its number.
    pub slurm_delays: BTreeMap<u32, Vec<Delay>>,
    /// How many runs this user has going on a machine besides those of the submission.
    pub other_running: BTreeMap<SubmissionOnHost, u32>,
    /// The hosts that cannot be asked, by name.
    pub unreachable: BTreeMap<String, Unreachable>,
    pub warnings: Vec<String>,
    /// After a wait: the submissions can get no further.
    pub is_final: bool,
}

/// A submission's number, and one of its hosts if it has any.
pub type SubmissionOnHost = (u32, Option<String>);

/// A host that cannot be asked.
#[derive(Debug, Clone)]
pub struct Unreachable {
    pub cause: UserError,
    /// When it last answered.
    pub heard: Option<Timestamp>,
    /// The tokens of the submissions that it is silent about. It may have lost only one of them.
    pub about: BTreeSet<String>,
}

impl PollReport {
    pub(super) fn merge(&mut self, other: Self) {
        self.unrecorded.extend(other.unrecorded);
        self.held_back.extend(other.held_back);
        self.resource_waits.extend(other.resource_waits);
        self.other_running.extend(other.other_running);
        self.slurm_delays.extend(other.slurm_delays);
        self.unreachable.extend(other.unreachable);
        self.warnings.extend(other.warnings);
    }

    pub fn slurm_delay_of(&self, run: LedgerRef) -> Option<&Delay> {
        self.slurm_delays.get(&run.submission)?.iter().find(|delay| delay.runs.contains(&run.index))
    }

    /// The silence that leaves a live run in doubt. `host` is the one that has the run.
    pub(super) fn unreachable_for(
        &self,
        submission: &Submission,
        host: Option<&str>,
    ) -> Option<&Unreachable> {
        let remote = submission.remote.as_ref()?;
        let of =
            |host| self.unreachable.get(host).filter(|it| it.about.contains(&submission.token));
        match host {
            Some(host) => of(host),
            // Any host that answers can tell what has been claimed on the drive.
            None if remote.kind().has_drive() => {
                let all = remote.host_setups.iter().map(|host_setup| of(host_setup.name()));
                all.collect::<Option<Vec<_>>>()?.into_iter().max_by_key(|it| it.heard)
            }
            None => None,
        }
    }
}
