//! Several submissions in one tree, since a run may come after those of an earlier one.

use std::collections::{BTreeMap, BTreeSet};

use labq_core::slurm::Delay;
use labq_core::slurm::listing::Listing;
use labq_core::slurm::staffing::Upstream;
use labq_store::{Result, Tree, cluster, files};

use super::post::Post;
use crate::supervisor::Assignment;

#[derive(Debug)]
pub struct Desk {
    pub posts: BTreeMap<u32, Post>,
}

impl Desk {
    /// With those that they wait for, as far as those have reached the cluster.
    pub fn open(tree: &Tree, numbers: impl IntoIterator<Item = u32>) -> Result<Self> {
        let mut posts = BTreeMap::new();
        for number in numbers {
            posts.insert(number, Post::open(tree, number)?);
        }
        let jobs = posts.values().flat_map(|post| &post.assignment.submission.jobs);
        let tickets = jobs.flat_map(|submitted| submitted.waits_for.values().flatten());
        for number in tickets.map(|ticket| ticket.submission).collect::<BTreeSet<_>>() {
            if !posts.contains_key(&number) && files::exists_now(&cluster::folder(tree, number)) {
                posts.insert(number, Post::open(tree, number)?);
            }
        }
        Ok(Self { posts })
    }

    pub fn upstream(&self, post: &Post, crew: usize, listing: &Listing) -> Upstream {
        let Assignment { number, submission, .. } = &post.assignment;
        Upstream::of(submission, *number, post.cluster.crews[crew].job, |other| {
            let holder = if other == *number { post } else { self.posts.get(&other)? };
            Some((0..holder.cluster.crews.len()).map(|crew| holder.staff(crew, listing)).collect())
        })
    }

    pub fn delays(&self, post: &Post, listing: &Listing) -> Vec<Delay> {
        let of_crew = |crew| post.staff(crew, listing).delays(&self.upstream(post, crew, listing));
        (0..post.cluster.crews.len()).flat_map(of_crew).collect()
    }
}
