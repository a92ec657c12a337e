//! Bringing Slurm's queue in line with the records. Follows `cluster/upkeep.rs` and
//! `cluster/hiring.rs`.

use labq_core::run::{EventKind, Exit, ExitKind};
use labq_core::slurm::listing::{JobListing, JobState, ListedJob, array_of};
use labq_core::slurm::scaling::{ScaleAction, Upstream};

use super::controller::{self, Batch};
use super::post::{Desk, Post};
use super::worker::Request;
use crate::catalogue::{Bug, Seen, Step};
use crate::world::Process;
use crate::world::files::{Content, Mark, Path};

struct Upkeep<'a> {
    p: &'a Process,
    desk: Desk,
    listing: JobListing,
    is_unsettled: bool,
    spare: Vec<String>,
}

/// True if a worker is just ending, or its last records are yet to show.
pub async fn run(p: &Process) -> bool {
    let store = p.store();
    let mut open = store.entries();
    open.retain(|&(number, _)| {
        store.exists(Path::Opened(number)) && !store.exists(Path::Closed(number))
    });
    let early = if p.has(Bug::ListBeforeReading) { controller::squeue(p).await } else { None };
    let mut desk = Desk::open(p, &open).await;
    let Some(mut listing) = early.or(controller::squeue(p).await) else { return true };
    p.step(Step::ReadBoard).await;
    desk.0.values_mut().for_each(|post| post.roster.refresh_marks());
    consult_accounting(p, &desk, &mut listing);

    let mut upkeep = Upkeep { p, desk, listing, is_unsettled: false, spare: Vec::new() };
    for (number, _) in open {
        let Some(mut post) = upkeep.desk.0.remove(&number) else { continue };
        let is_settled = upkeep.settle(&mut post).await;
        upkeep.is_unsettled |= !is_settled;
        if is_settled && post.is_finished() {
            store.take_place(Step::Mark, Path::Closed(number), Content::Plain).await;
        }
        upkeep.desk.0.insert(number, post);
    }
    controller::cancel_waiting(p, &upkeep.spare).await;
    upkeep.is_unsettled
}

fn consult_accounting(p: &Process, desk: &Desk, listing: &mut JobListing) {
    let mut arrays = Vec::new();
    for post in desk.0.values() {
        let holders = post.claims().into_iter().map(|(_, holder)| holder);
        let forgotten = holders.filter(|holder| listing.state_of(holder) == JobState::Ended(None));
        arrays.extend(forgotten.map(|holder| array_of(&holder.id).to_owned()));
        for staff in post.staffs(listing) {
            let is_deserted = staff.has_live_runs() && staff.live_array_ids().is_empty();
            arrays.extend(staff.arrays.last().filter(|_| is_deserted).map(|hire| hire.id.clone()));
        }
    }
    if !arrays.is_empty() {
        listing.explain_by(controller::sacct(p, &arrays));
    }
}

impl Upkeep<'_> {
    /// False as soon as the records turn out to be newer than the listing.
    async fn settle(&mut self, post: &mut Post) -> bool {
        for (run, holder) in post.claims() {
            match self.listing.state_of(&holder) {
                JobState::Running => {}
                JobState::Ending => self.is_unsettled = true,
                fate if post.take_over(run, &holder, &fate).await => {}
                _ => return false,
            }
        }
        for run in 0..post.entry.runs.len() as u32 {
            if post.board.is_cancelled(run) && post.board.progress[run as usize].placement.is_none()
            {
                post.board.cancel(run).await;
            }
        }
        for group in 0..post.cluster().groups.len() {
            if !self.staff(post, group).await {
                return false;
            }
        }
        true
    }

    async fn staff(&mut self, post: &mut Post, group: usize) -> bool {
        self.adopt(post, group).await;
        let upstream = self.desk.upstream(post, group, &self.listing);
        if let Upstream::Failed(by) = &upstream
            && !post.end_queued(group, &EventKind::Blocked { by: by.clone() }).await
        {
            return false;
        }
        let ahead =
            post.cluster().groups[group].follows.map(|ahead| post.staff(ahead, &self.listing));
        let upstream = upstream.behind(ahead.as_ref());
        let ending = match post.staff(group, &self.listing).decide(&upstream) {
            None => return true,
            Some(ScaleAction::Submit { workers, after }) => {
                return self.hire(post, group, workers, after).await;
            }
            Some(ScaleAction::CancelPending(hires)) => {
                self.p.count(Seen::SparesDismissed);
                for hire in hires {
                    post.roster.mark(group, hire.number, Mark::Dismissed).await;
                    self.listing.0.retain(|job| job.array() != hire.id || !job.is_waiting());
                    self.spare.push(hire.id);
                }
                return true;
            }
            Some(ScaleAction::Cancelled(_)) => ExitKind::Cancelled,
            Some(ScaleAction::FailedToStart(_)) => {
                self.p.count(Seen::Stillborn);
                ExitKind::Error
            }
        };
        post.end_queued(group, &EventKind::Dropped { exit: Exit::because(ending, "no worker") })
            .await
    }

    /// Finds a hire that Slurm took though nobody has heard so.
    async fn adopt(&self, post: &mut Post, group: usize) {
        let token = post.token(group);
        let Some(found) = self.listing.0.iter().find(|job| job.comment == token) else { return };
        let workers = self.listing.of_array(found.array()).count() as u32;
        let (array, number) =
            (found.array().parse().expect("a number"), post.roster.next_number(group));
        self.p
            .count_if(post.roster.register(group, number, array, workers).await, Seen::HireAdopted);
        post.roster.refresh_marks();
    }

    /// False if somebody else was quicker.
    async fn hire(
        &mut self,
        post: &mut Post,
        group: usize,
        workers: u32,
        after: Vec<String>,
    ) -> bool {
        let (p, hire, comment) = (self.p, post.roster.next_number(group), post.token(group));
        p.count_if(hire > 1, Seen::Rehired);
        let request = Request { number: post.number, group, hire, workers };
        let at_once = post.cluster().groups[group].at_once;
        let batch = Batch { request, comment: comment.clone(), after, at_once };
        let Some(array) = controller::sbatch(p, batch).await else {
            let found = controller::squeue(p).await.unwrap_or_default().0;
            self.listing.0.extend(found.into_iter().filter(|job| job.comment == comment));
            self.adopt(post, group).await;
            return true;
        };
        if !post.roster.register(group, hire, array, workers).await {
            p.count(Seen::HiredTwice);
            self.spare.push(array.to_string());
            return false;
        }
        let waiting = |index| ListedJob {
            id: format!("{array}_{index}"),
            state: "PENDING".into(),
            ..ListedJob::default()
        };
        self.listing.0.extend((0..workers).map(waiting));
        true
    }
}
