//! Several submissions in one tree, since a run may come after those of an earlier one.

use std::collections::{BTreeMap, BTreeSet};

use labq_core::slurm::Delay;
use labq_core::slurm::listing::JobListing;
use labq_core::slurm::scaling::Upstream;
use labq_store::{Result, Store, cluster, files};

use super::submission::ClusterSubmission;
use crate::supervisor::HostSubmission;

#[derive(Debug)]
pub struct ClusterSubmissions {
    pub posts: BTreeMap<u32, ClusterSubmission>,
}

impl ClusterSubmissions {
    /// With those that they wait for, as far as those have reached the cluster.
    pub fn open(store: &Store, numbers: impl IntoIterator<Item = u32>) -> Result<Self> {
        let mut posts = BTreeMap::new();
        for number in numbers {
            posts.insert(number, ClusterSubmission::open(store, number)?);
        }
        let jobs = posts.values().flat_map(|post| &post.host_submission.submission.jobs);
        let ledger_refs = jobs.flat_map(|submitted| submitted.waits_for.values().flatten());
        for number in ledger_refs.map(|ledger_ref| ledger_ref.submission).collect::<BTreeSet<_>>() {
            if !posts.contains_key(&number) && files::exists_now(&cluster::folder(store, number)) {
                posts.insert(number, ClusterSubmission::open(store, number)?);
            }
        }
        Ok(Self { posts })
    }

    pub fn upstream(
        &self,
        post: &ClusterSubmission,
        group: usize,
        listing: &JobListing,
    ) -> Upstream {
        let HostSubmission { number, submission, .. } = &post.host_submission;
        Upstream::of(submission, *number, post.plan.groups[group].job, |other| {
            let holder = if other == *number { post } else { self.posts.get(&other)? };
            Some(
                (0..holder.plan.groups.len())
                    .map(|group| holder.group_state(group, listing))
                    .collect(),
            )
        })
    }

    pub fn delays(&self, post: &ClusterSubmission, listing: &JobListing) -> Vec<Delay> {
        let of_group =
            |group| post.group_state(group, listing).delays(&self.upstream(post, group, listing));
        (0..post.plan.groups.len()).flat_map(of_group).collect()
    }
}
