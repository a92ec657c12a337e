//! One submission as it lies on the cluster. Follows `cluster/post.rs` and `cluster/desk.rs`.

use std::collections::BTreeMap;
use std::rc::Rc;

use labq_core::run::{EventKind, Exit, ExitKind, State};
use labq_core::slurm::exit::{classify_exit, infer_exit};
use labq_core::slurm::listing::{JobListing, JobState};
use labq_core::slurm::scaling::{GroupState, Upstream};
use labq_core::slurm::{Allocation, ClusterPlan};

use super::board::Board;
use super::roster::Roster;
use crate::catalogue::Seen;
use crate::node::attempt::Attempt;
use crate::world::Process;
use crate::world::files::{Entry, Path};

pub struct Post {
    p: Process,
    pub number: u32,
    pub entry: Rc<Entry>,
    pub board: Board,
    pub roster: Roster,
}

impl Post {
    pub async fn open(p: &Process, number: u32, entry: &Rc<Entry>) -> Self {
        let board = Board::read(p, number, entry.runs.len()).await;
        let groups = entry.submission.cluster().map_or(0, |cluster| cluster.groups.len());
        let roster = Roster::read(p, number, groups);
        Self { p: p.clone(), number, entry: entry.clone(), board, roster }
    }

    pub fn cluster(&self) -> &ClusterPlan {
        self.entry.submission.cluster().expect("a submission to a cluster")
    }

    pub fn is_finished(&self) -> bool {
        self.board.progress.iter().all(|progress| !progress.state.is_live())
    }

    pub fn staff<'a>(&'a self, group: usize, listing: &'a JobListing) -> GroupState<'a> {
        let (cluster, hires) = (self.cluster(), &self.roster.hires[group]);
        let group = &cluster.groups[group];
        let progress = &self.board.progress[group.runs.start as usize..group.runs.end as usize];
        GroupState {
            cluster,
            group,
            spec: &cluster.worker_specs[group.job],
            progress,
            arrays: hires,
            listing,
        }
    }

    pub fn staffs<'a>(&'a self, listing: &'a JobListing) -> Vec<GroupState<'a>> {
        (0..self.cluster().groups.len()).map(|group| self.staff(group, listing)).collect()
    }

    pub fn token(&self, group: usize) -> String {
        format!("labq-{}-{group}-{}", self.entry.token, self.roster.next_number(group))
    }

    pub fn claims(&self) -> Vec<(u32, Allocation)> {
        let running = (0..).zip(&self.board.progress).filter(|(_, p)| p.state == State::Running);
        running.filter_map(|(run, p)| Some((run, p.allocation.as_deref()?.clone()))).collect()
    }

    pub fn runs_of(&self, group: usize, state: State) -> Vec<u32> {
        self.board.with_state(self.cluster().groups[group].runs.clone(), state)
    }

    /// The run's latest.
    pub fn attempt(&self, run: u32) -> Attempt {
        Attempt::new(&self.entry, self.number, run, self.board.progress[run as usize].attempts)
    }

    /// False if another has moved one meanwhile.
    pub async fn end_queued(&mut self, group: usize, change: &EventKind) -> bool {
        for run in self.runs_of(group, State::Queued) {
            if !self.board.commit(run, change.clone()).await {
                return false;
            }
        }
        true
    }

    pub async fn conclude(&mut self, run: u32, exit: Exit, was_first: bool) -> bool {
        let (progress, exit) =
            (&self.board.progress[run as usize], classify_exit(exit, || None, was_first));
        let again = progress.goes_on_after(exit.kind, self.p.scenario().retries)
            && !self.board.is_cancelled(run);
        self.board.commit(run, EventKind::Ended { attempt: progress.attempts, exit, again }).await
    }

    /// False if the attempt turns out to be concluded already.
    pub async fn take_over(&mut self, run: u32, holder: &Allocation, fate: &JobState) -> bool {
        let (p, attempt, presumed) = (self.p.clone(), self.attempt(run), infer_exit(holder, fate));
        p.store().exists_now(attempt.destination());
        let has_exit = attempt.record(&p).is_some_and(|(_, exit)| exit.is_some());
        let exit = match attempt.final_exit(&p) {
            Some(exit) if exit.kind != ExitKind::Interrupted => exit,
            Some(_) => presumed,
            None if self.board.rule_on(run, attempt.number, has_exit).await => {
                p.store().exists_now(attempt.path());
                // Opening a file asks the server for its content.
                p.store().folder(attempt.path()).map(|id| p.store().exists_now(Path::Record(id)));
                let exit = attempt.recover(&p, presumed.clone()).await;
                p.store().exists_now(attempt.destination());
                attempt.final_exit(&p).or(exit).unwrap_or(presumed)
            }
            None => presumed,
        };
        if !self.conclude(run, exit.clone(), false).await {
            return false;
        }
        p.count(Seen::TakenOver);
        p.count_if(*fate == JobState::Ended(None), Seen::JobForgotten);
        if !exit.is_success() {
            attempt.close(&p, &exit).await;
        }
        true
    }
}

/// Several submissions, since a run may come after those of an earlier one.
pub struct Desk(pub BTreeMap<u32, Post>);

impl Desk {
    pub async fn open(p: &Process, entries: &[(u32, Rc<Entry>)]) -> Self {
        let mut posts = BTreeMap::new();
        for (number, entry) in entries {
            posts.insert(*number, Post::open(p, *number, entry).await);
        }
        let jobs = entries.iter().flat_map(|(_, entry)| &entry.submission.jobs);
        for ledger_ref in jobs.flat_map(|submitted| submitted.waits_for.values().flatten()) {
            let number = ledger_ref.submission;
            if !posts.contains_key(&number)
                && p.store().exists_now(Path::Opened(number))
                && p.store().exists_now(Path::Entry(number))
                && let Some(entry) = p.store().entry(number)
            {
                posts.insert(number, Post::open(p, number, &entry).await);
            }
        }
        Self(posts)
    }

    pub fn upstream(&self, post: &Post, group: usize, listing: &JobListing) -> Upstream {
        let job = post.cluster().groups[group].job;
        Upstream::of(&post.entry.submission, post.number, job, |other| {
            Some(if other == post.number { post } else { self.0.get(&other)? }.staffs(listing))
        })
    }
}
