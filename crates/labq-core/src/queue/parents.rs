//! The runs that each wait for their own parent.

use jiff::Timestamp;

use super::{Queue, RunKey, SubmissionKey, can_start};
use crate::after::Dependency;
use crate::remote::Role;
use crate::run::{EventKind, RunId};

/// The parent that one run waits for.
#[derive(Debug, Clone)]
pub struct ParentLink {
    /// The index of the run that waits.
    pub child: u32,
    pub id: RunId,
    /// The parent, or `None` if it has ended without a result and is not in the queue.
    pub key: Option<RunKey>,
}

impl Queue {
    /// Makes runs of a submission wait for their parents.
    pub(super) fn link_parents(&mut self, id: SubmissionKey, links: Vec<ParentLink>) {
        let Some(submission) = self.submissions.get_mut(&id) else { return };
        for link in links {
            let child = RunKey { submission: id, run: link.child };
            self.children.extend(link.key.map(|parent| (parent, child)));
            self.to_review.push_back(child);
            if let Some(queue) = submission.job_of(link.child) {
                queue.parents.insert(link.child, link);
            }
        }
        for queue in &mut submission.jobs {
            queue.queued.retain(|run| !queue.parents.contains_key(run));
        }
    }

    /// Notes that something has happened to a run, which may matter to itself and to its children.
    pub(super) fn review_family(&mut self, key: RunKey) {
        let first = RunKey { submission: 0, run: 0 };
        let own = self.children.range((key, first)..).take_while(|(parent, _)| *parent == key);
        self.to_review.extend(own.map(|&(_, child)| child).chain([key]));
    }

    /// Settles the links to the runs of a submission that is about to leave the queue.
    pub(super) fn unlink_parents(&mut self, id: SubmissionKey) {
        let is_involved =
            |(parent, child): &(RunKey, RunKey)| parent.submission == id || child.submission == id;
        let links: Vec<_> = self.children.iter().copied().filter(is_involved).collect();
        for (parent, child) in links {
            self.children.remove(&(parent, child));
            if child.submission == id {
                continue;
            }
            let is_met = self.parent_dependency(child) == Some(Dependency::Met);
            let Some(submission) = self.submissions.get_mut(&child.submission) else { continue };
            let can_start = submission
                .progress
                .get(child.run as usize)
                .is_some_and(|it| can_start(&submission.role, it));
            let Some(queue) = submission.job_of(child.run) else { continue };
            if is_met {
                queue.parents.remove(&child.run);
                if can_start {
                    submission.enqueue(child.run);
                }
            } else if let Some(link) = queue.parents.get_mut(&child.run) {
                link.key = None;
                self.to_review.push_back(child);
            }
        }
    }

    /// Returns what a run's parent means for it, if it still waits for one.
    fn parent_dependency(&self, child: RunKey) -> Option<Dependency> {
        let queue = self.jobs(child.submission).find(|queue| queue.runs.contains(&child.run))?;
        let link = queue.parents.get(&child.run)?;
        let known =
            |key: RunKey| Some((&self.submissions.get(&key.submission)?.role, self.progress(key)?));
        Some(match link.key.and_then(known) {
            None => Dependency::Failed,
            // The client assigns a run only when a parent on another host is done.
            Some((role @ Role::Assigned(_), parent))
                if parent.state.is_live() && parent.host.is_some() && !role.holds(parent) =>
            {
                Dependency::Met
            }
            Some((_, parent)) => Dependency::on(parent, queue.allows_partial),
        })
    }

    /// Queues the reviewed runs whose parents are done, and blocks those whose parents have failed.
    pub(super) fn settle_children(&mut self, now: Timestamp) {
        while let Some(child) = self.to_review.pop_front() {
            let Some(dependency) = self.parent_dependency(child) else { continue };
            let Some(submission) = self.submissions.get_mut(&child.submission) else { continue };
            let Some(progress) = submission.progress.get(child.run as usize) else { continue };
            let (has_ended, can_start) =
                (!progress.state.is_live(), can_start(&submission.role, progress));
            let Some(queue) = submission.job_of(child.run) else { continue };
            if !has_ended && (!can_start || dependency == Dependency::Pending) {
                continue;
            }
            let Some(link) = queue.parents.remove(&child.run).filter(|_| !has_ended) else {
                continue;
            };
            match dependency {
                Dependency::Met => submission.enqueue(child.run),
                _ => self.record(child, EventKind::Blocked { by: link.id.to_string() }, now),
            }
        }
    }
}
