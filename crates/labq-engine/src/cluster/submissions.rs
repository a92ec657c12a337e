//! Several submissions in one store, since a run may come after those of an earlier one.

use std::collections::{BTreeMap, BTreeSet};

use labq_core::revision::Revision;
use labq_core::run::{EventKind, State};
use labq_core::slurm::Delay;
use labq_core::slurm::listing::JobListing;
use labq_core::slurm::scaling::Upstream;
use labq_store::{Result, Store, cluster, ledger};

use super::submission::ClusterSubmission;
use crate::ports::Ports;

/// Submissions on the cluster, by number.
#[derive(Debug)]
pub struct ClusterSubmissions(pub BTreeMap<u32, ClusterSubmission>);

impl ClusterSubmissions {
    /// Opens some submissions, and those that they wait for as far as those have reached the cluster.
    pub fn open(ports: Ports, store: &Store, numbers: &[u32]) -> Result<Self> {
        let mut all = BTreeMap::new();
        for &number in numbers {
            all.insert(number, ClusterSubmission::open(ports, store, number)?);
        }
        let awaited = all.values().flat_map(|it| it.on_host.submission.awaited());
        for number in awaited.collect::<BTreeSet<_>>() {
            if !all.contains_key(&number)
                && ports.fs().exists_now(&cluster::folder(store, number))
                && ledger::is_whole(store, number)
            {
                all.insert(number, ClusterSubmission::open(ports, store, number)?);
            }
        }
        Ok(Self(all))
    }

    /// Where the runs that a group of `later` comes after leave it, and which of its runs have
    /// parents that failed.
    pub fn upstream(
        &self,
        later: &ClusterSubmission,
        group: usize,
        listing: &JobListing,
    ) -> (Upstream, Vec<(u32, EventKind)>) {
        let (number, group) = (later.number(), &later.plan.groups[group]);
        Upstream::of(&later.on_host.submission, number, group, |other| {
            let earlier = if other == number { later } else { self.0.get(&other)? };
            let groups = 0..earlier.plan.groups.len();
            Some(groups.map(|group| earlier.group_state(group, listing)).collect())
        })
    }

    /// Why a submission's queued runs wait.
    pub fn delays(&self, submission: &ClusterSubmission, listing: &JobListing) -> Vec<Delay> {
        let of_group = |group| {
            if submission.is_search_pausing(group) {
                let reason = "not yet submitted: its search waits for the runs that need more \
                              memory or time";
                let runs = submission.plan.groups[group].runs.clone();
                let own = submission.members(group, runs, State::Queued);
                let delay = |runs| Delay { runs, reason: reason.to_owned(), ..Delay::default() };
                return Revision::ranges(own).into_iter().map(delay).collect();
            }
            submission
                .group_state(group, listing)
                .delays(&self.upstream(submission, group, listing).0)
        };
        (0..submission.plan.groups.len()).flat_map(of_group).collect()
    }
}
