//! Several submissions in one tree, since a run may come after those of an earlier one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use labq_core::run::Progress;
use labq_core::slurm::Delay;
use labq_core::slurm::listing::Listing;
use labq_core::slurm::staffing::Upstream;
use labq_store::{Result, Tree, cluster, files};

use super::post::Post;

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
        let jobs = &post.assignment.submission.jobs;
        let waiting = &jobs[post.cluster.crews[crew].job];
        let own = jobs.iter().filter(|other| waiting.job.after.contains(&other.job.name));
        let own = own.map(|other| (&other.job.name, Some(post), other.runs.clone()));
        let earlier = waiting.waits_for.iter().flat_map(|(job, tickets)| {
            tickets.iter().map(move |t| (job, self.posts.get(&t.submission), t.index..t.index + 1))
        });

        let (mut busy, mut is_unstaffed) = (BTreeMap::new(), false);
        for (job, holder, runs) in own.chain(earlier) {
            let Some(holder) = holder else {
                is_unstaffed = true;
                continue;
            };
            let has = |runs: Range<u32>, is_so: &dyn Fn(&Progress) -> bool| {
                holder.board.progress(runs).iter().any(is_so)
            };
            if has(runs.clone(), &|progress| progress.blocks(waiting.job.allow_partial)) {
                return Upstream::Failed(job.clone());
            }
            for (position, crew) in holder.cluster.crews.iter().enumerate() {
                let shared = crew.runs.start.max(runs.start)..crew.runs.end.min(runs.end);
                if has(shared, &|progress| progress.state.is_live()) {
                    busy.insert((holder.assignment.number, position), holder);
                }
            }
        }
        let mut arrays = Vec::new();
        for ((_, crew), holder) in busy {
            let theirs = holder.staff(crew, listing).arrays();
            is_unstaffed |= theirs.is_empty();
            arrays.extend(theirs);
        }
        match (is_unstaffed, arrays.is_empty()) {
            (true, _) => Upstream::Unstaffed,
            (false, true) => Upstream::Done,
            (false, false) => Upstream::InHand(arrays),
        }
    }

    pub fn delays(&self, post: &Post, listing: &Listing) -> Vec<Delay> {
        let of_crew = |crew| post.staff(crew, listing).delays(&self.upstream(post, crew, listing));
        (0..post.cluster.crews.len()).flat_map(of_crew).collect()
    }
}
