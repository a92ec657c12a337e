//! One submission as it lies on the cluster. Follows `cluster/post.rs` and `cluster/desk.rs`.

use std::collections::BTreeMap;
use std::rc::Rc;

use labq_core::run::{Change, Ending, Exit, State};
use labq_core::slurm::conclusion::{presume, weigh};
use labq_core::slurm::listing::{Fate, Listing};
use labq_core::slurm::staffing::{Staff, Upstream};
use labq_core::slurm::{Allocation, Cluster};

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
        let crews = entry.submission.cluster().map_or(0, |cluster| cluster.crews.len());
        let roster = Roster::read(p, number, crews);
        Self { p: p.clone(), number, entry: entry.clone(), board, roster }
    }

    pub fn cluster(&self) -> &Cluster {
        self.entry.submission.cluster().expect("a submission to a cluster")
    }

    pub fn is_finished(&self) -> bool {
        self.board.progress.iter().all(|progress| !progress.state.is_live())
    }

    pub fn staff<'a>(&'a self, crew: usize, listing: &'a Listing) -> Staff<'a> {
        let (cluster, hires) = (self.cluster(), &self.roster.hires[crew]);
        let crew = &cluster.crews[crew];
        let progress = &self.board.progress[crew.runs.start as usize..crew.runs.end as usize];
        Staff { cluster, crew, shape: &cluster.shapes[crew.job], progress, hires, listing }
    }

    pub fn staffs<'a>(&'a self, listing: &'a Listing) -> Vec<Staff<'a>> {
        (0..self.cluster().crews.len()).map(|crew| self.staff(crew, listing)).collect()
    }

    pub fn token(&self, crew: usize) -> String {
        format!("labq-{}-{crew}-{}", self.entry.token, self.roster.next_number(crew))
    }

    pub fn claims(&self) -> Vec<(u32, Allocation)> {
        let running = (0..).zip(&self.board.progress).filter(|(_, p)| p.state == State::Running);
        running.filter_map(|(run, p)| Some((run, p.allocation.as_deref()?.clone()))).collect()
    }

    pub fn runs_of(&self, crew: usize, state: State) -> Vec<u32> {
        self.board.with_state(self.cluster().crews[crew].runs.clone(), state)
    }

    /// The run's latest.
    pub fn attempt(&self, run: u32) -> Attempt {
        Attempt::new(&self.entry, self.number, run, self.board.progress[run as usize].attempts)
    }

    /// False if another has moved one meanwhile.
    pub async fn end_queued(&mut self, crew: usize, change: &Change) -> bool {
        for run in self.runs_of(crew, State::Queued) {
            if !self.board.commit(run, change.clone()).await {
                return false;
            }
        }
        true
    }

    pub async fn conclude(&mut self, run: u32, exit: Exit, was_first: bool) -> bool {
        let (progress, exit) =
            (&self.board.progress[run as usize], weigh(exit, || None, was_first));
        let again = progress.goes_on_after(exit.ending, self.p.scenario().retries)
            && !self.board.is_cancelled(run);
        self.board.commit(run, Change::Ended { attempt: progress.attempts, exit, again }).await
    }

    /// False if the attempt turns out to be concluded already.
    pub async fn take_over(&mut self, run: u32, holder: &Allocation, fate: &Fate) -> bool {
        let (p, attempt, presumed) = (self.p.clone(), self.attempt(run), presume(holder, fate));
        p.tree().exists_now(attempt.destination());
        let has_exit = attempt.record(&p).is_some_and(|(_, exit)| exit.is_some());
        let exit = match attempt.final_exit(&p) {
            Some(exit) if exit.ending != Ending::Interrupted => exit,
            Some(_) => presumed,
            None if self.board.rule_on(run, attempt.number, has_exit).await => {
                p.tree().exists_now(attempt.path());
                // Opening a file asks the server for its content.
                p.tree().folder(attempt.path()).map(|id| p.tree().exists_now(Path::Record(id)));
                let exit = attempt.recover(&p, presumed.clone()).await;
                p.tree().exists_now(attempt.destination());
                attempt.final_exit(&p).or(exit).unwrap_or(presumed)
            }
            None => presumed,
        };
        if !self.conclude(run, exit.clone(), false).await {
            return false;
        }
        p.count(Seen::TakenOver);
        p.count_if(*fate == Fate::Ended(None), Seen::JobForgotten);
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
        for ticket in jobs.flat_map(|submitted| submitted.waits_for.values().flatten()) {
            let number = ticket.submission;
            if !posts.contains_key(&number)
                && p.tree().exists_now(Path::Opened(number))
                && p.tree().exists_now(Path::Entry(number))
                && let Some(entry) = p.tree().entry(number)
            {
                posts.insert(number, Post::open(p, number, &entry).await);
            }
        }
        Self(posts)
    }

    pub fn upstream(&self, post: &Post, crew: usize, listing: &Listing) -> Upstream {
        let job = post.cluster().crews[crew].job;
        Upstream::of(&post.entry.submission, post.number, job, |other| {
            Some(if other == post.number { post } else { self.0.get(&other)? }.staffs(listing))
        })
    }
}
