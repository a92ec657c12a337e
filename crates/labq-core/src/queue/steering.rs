//! What revisions, priorities and failures mean for which of a job's runs this machine takes next.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Action, JobQueue, Queue, QueuedSubmission, RunKey, can_start};
use crate::health::{Health, Standing, is_recent};
use crate::job::Job;
use crate::notification::is_failure;
use crate::remote::Role;
use crate::run::{EventKind, Exit, ExitKind, RunProgress, State};
use crate::submission::{Submission, SubmittedJob};

/// What a job's queue knows beyond the order of its runs.
#[derive(Debug)]
pub(super) struct Steering {
    /// Where the job fits, by the number of each of its revisions.
    fits: BTreeMap<u32, Fit>,
    /// The job's position in its submission.
    position: usize,
    /// How many of its runs are known to have failed for good.
    failed: usize,
    /// How its runs go on all hosts. That is followed only from an error here to the next success.
    health: Option<Health>,
    is_health_stale: bool,
}

#[derive(Debug)]
struct Fit {
    here: bool,
    /// The other hosts that can run the job.
    peers: Vec<String>,
}

impl Fit {
    /// A host is provisioned only for a job that fits it as submitted, so both must fit.
    fn of(submission: &Submission, role: &Role, jobs: [&Job; 2]) -> Self {
        let hosts = submission.remote.iter().flat_map(|remote| &remote.host_setups);
        let peers = hosts
            .filter(|host| jobs.iter().all(|job| host.capacity.fits(job)))
            .map(|host| host.name().to_owned())
            .filter(|name| role.host() != Some(name) && !submission.amendments.gone.contains(name));
        Self { here: jobs.iter().all(|job| submission.capacity.fits(job)), peers: peers.collect() }
    }
}

impl Steering {
    pub fn new(
        submission: &Submission,
        submitted: &SubmittedJob,
        role: &Role,
        progress: &[RunProgress],
    ) -> Self {
        let runs = || submitted.runs.clone().filter_map(|run| progress.get(run as usize));
        let has_error = role.host().is_some_and(|me| runs().any(|run| run.error_on(me).is_some()));
        Self {
            fits: BTreeMap::new(),
            position: submission.jobs.partition_point(|it| it.runs.start < submitted.runs.start),
            failed: runs().filter(|run| is_failure(run)).count(),
            health: (has_error || !submitted.avoided.is_empty()).then(Health::default),
            is_health_stale: true,
        }
    }

    pub fn has_peers(&self) -> bool {
        self.fits.values().any(|fit| !fit.peers.is_empty())
    }

    /// Notes that one of the job's runs has changed, and whether it has now failed for good.
    pub fn note_change(&mut self, has_failed: bool) {
        self.failed += usize::from(has_failed);
        self.is_health_stale = true;
    }
}

fn priority(submission: &Submission, run: u32) -> i32 {
    submission.revised_job(run, submission.latest_revision(run)).map_or(0, |job| job.priority)
}

impl JobQueue {
    /// Puts a run in line behind those of its priority, or with `is_next` ahead of them.
    pub(super) fn enqueue(&mut self, submission: &Submission, run: u32, is_next: bool) {
        let own = priority(submission, run);
        let place = self.queued.partition_point(|&other| {
            let other = priority(submission, other);
            other > own || (other == own && !is_next)
        });
        self.queued.insert(place, run);
    }
}

impl QueuedSubmission {
    /// Puts a run in line behind those of its job and priority.
    pub(super) fn enqueue(&mut self, run: u32) {
        if let Some(queue) = self.jobs.iter_mut().find(|queue| queue.runs.contains(&run)) {
            queue.enqueue(&self.submission, run, false);
        }
    }

    /// Takes in an event that concerns the whole submission, if it is one.
    pub(super) fn amend(&mut self, event: &EventKind) {
        if self.submission.amend(event) {
            self.follow_revisions();
        }
    }

    /// Works out anew where each job fits, and the order of its runs.
    pub(super) fn follow_revisions(&mut self) {
        let submission = &self.submission;
        for (queue, SubmittedJob { job, .. }) in self.jobs.iter_mut().zip(&submission.jobs) {
            let revised = submission.amendments.revisions.iter();
            let own =
                revised.filter(|(_, it)| it.name == job.name).map(|(it, job)| (it.number, job));
            let fit = |(number, revised)| (number, Fit::of(submission, &self.role, [job, revised]));
            queue.steering.fits = own.chain([(0, job)]).map(fit).collect();
            queue.queued.make_contiguous().sort_by_key(|&run| Reverse(priority(submission, run)));
        }
    }

    fn fit<'a>(&self, queue: &'a JobQueue, run: u32) -> Option<&'a Fit> {
        queue.steering.fits.get(&self.submission.latest_revision(run))
    }

    /// Returns whether this machine may start a queued run now, as far as steering goes.
    pub(super) fn takes(&self, queue: &JobQueue, run: u32, now: Timestamp) -> bool {
        can_start(&self.role, &self.progress[run as usize])
            && self.fit(queue, run).is_some_and(|fit| {
                fit.here && (fit.peers.is_empty() || !self.leaves_to(&fit.peers, queue, run, now))
            })
    }

    /// Returns whether this host leaves a run to others for now, because of failures here.
    fn leaves_to(&self, peers: &[String], queue: &JobQueue, run: u32, now: Timestamp) -> bool {
        let Some(me) = self.role.host() else { return false };
        let (progress, health) = (&self.progress[run as usize], queue.steering.health.as_ref());
        let submitted = &self.submission.jobs[queue.steering.position];
        let is_claiming = matches!(self.role, Role::Claiming(_));
        let can_go_elsewhere = if is_claiming {
            progress.host.is_none()
        } else {
            progress.is_movable() || progress.is_movable_retry(&submitted.job)
        };
        if !can_go_elsewhere {
            return false;
        }
        if let Some(health) = health {
            let is_pausing = health.has_just_begun_failing(me, now)
                && peers.iter().any(|peer| !health.is_failing(peer));
            // Without a drive, only the client knows how the other hosts fare.
            let is_barred = match health.standing(me, now, |host| peers.iter().any(|it| it == host))
            {
                Standing::Trusted => false,
                Standing::OnTrial => health.is_busy(me),
                Standing::Doubted | Standing::SetAside => true,
            };
            if is_pausing || (is_claiming && is_barred) {
                return true;
            }
        }
        let is_avoided = is_claiming && submitted.avoided.get(&run).is_some_and(|host| host == me);
        let Some(failed) = progress.error_on(me).or(is_avoided.then_some(self.submission.at))
        else {
            return false;
        };
        let is_spare_attempt = progress.errors().count() > self.retries(run);
        let mut untried = peers.iter().filter(|peer| progress.error_on(peer).is_none());
        (is_recent(failed, now) && untried.next().is_some())
            || (is_spare_attempt && self.awaits_peer(queue, run))
    }

    fn retries(&self, run: u32) -> usize {
        let job = self.submission.revised_job(run, self.submission.latest_revision(run));
        job.map_or(0, |job| job.retries as usize)
    }

    /// Returns whether a run deserves an attempt elsewhere on the drive. It has failed only on this
    /// host, which has yet to succeed, and another is busy with its job.
    fn awaits_peer(&self, queue: &JobQueue, run: u32) -> bool {
        let (Role::Claiming(me), Some(health)) = (&self.role, &queue.steering.health) else {
            return false;
        };
        let progress = &self.progress[run as usize];
        let mut peers = self.fit(queue, run).into_iter().flat_map(|fit| &fit.peers);
        progress.error_on(me).is_some()
            && progress.errors().all(|(host, _)| host == me)
            && !health.has_succeeded(me)
            && peers.any(|peer| health.is_busy(peer))
    }

    /// Returns whether a run gets one attempt beyond its retries if its running one ends in this
    /// way. A host that retries a run rather than stand idle must not cost it its chance elsewhere.
    pub(super) fn gets_spare_attempt(&self, run: u32, exit: &Exit) -> bool {
        let Some(queue) = self.jobs.iter().find(|it| it.runs.contains(&run)) else { return false };
        let job = &self.submission.jobs[queue.steering.position].job;
        exit.kind == ExitKind::Error
            && !exit.is_out_of_memory
            && job.has_movable_retries()
            && self.progress[run as usize].errors().count() == self.retries(run)
            && self.awaits_peer(queue, run)
    }

    /// Returns the queued runs of a job that must never start, each with how it ends.
    fn ruled_out(&self, queue: &JobQueue) -> Vec<(u32, Exit)> {
        let job = self.submission.latest_job(&self.submission.jobs[queue.steering.position].job);
        let queued = queue.queued.iter().copied();
        let queued = queued.filter(|&run| can_start(&self.role, &self.progress[run as usize]));
        if let Some(exit) = job.too_many_failures(queue.steering.failed) {
            return queued.map(|run| (run, exit.clone())).collect();
        } else if !queue.fits_here || queue.steering.fits.values().all(|fit| fit.here) {
            return Vec::new();
        }
        let is_stranded = |&run: &u32| {
            let progress = &self.progress[run as usize];
            let is_bound = progress.attempts > 0 || matches!(self.role, Role::Claiming(_));
            self.role.holds(progress) && is_bound && self.fit(queue, run).is_some_and(|it| !it.here)
        };
        let cause = "its new resources do not fit its host; `labq run` starts it again";
        queued.filter(is_stranded).map(|run| (run, Exit::because(ExitKind::Error, cause))).collect()
    }
}

impl Queue {
    /// Brings the hosts' standing up to date. Call it before [`Self::next_start`].
    pub fn review(&mut self, now: Timestamp) {
        self.now = now;
        for QueuedSubmission { jobs, progress, .. } in self.submissions.values_mut() {
            for JobQueue { steering, runs, .. } in jobs {
                if steering.health.is_some() && std::mem::take(&mut steering.is_health_stale) {
                    let runs = runs.clone().filter_map(|run| progress.get(run as usize));
                    steering.health = Some(Health::of(runs));
                }
            }
        }
    }

    /// Returns the queued runs that must never start, each with how it ends. The caller claims
    /// them, and then passes them to [`Self::drop_run`].
    pub fn ruled_out(&self) -> Vec<(RunKey, Exit)> {
        let mut all = Vec::new();
        for (&submission, own) in self.submissions.iter().filter(|(_, own)| !own.paused) {
            let runs = own.jobs.iter().flat_map(|queue| own.ruled_out(queue));
            all.extend(runs.map(|(run, exit)| (RunKey { submission, run }, exit)));
        }
        all
    }

    /// Ends a queued run of this machine's without another attempt.
    pub fn drop_run(&mut self, item: RunKey, exit: Exit, now: Timestamp) {
        if self.held(item).is_some_and(|progress| progress.state == State::Queued) {
            self.record(item, EventKind::Dropped { exit }, now);
            self.block_doomed(now);
        }
    }

    /// Follows up the end of an attempt here. On a drive, a retry is put up for any host to claim.
    pub(super) fn note_end(&mut self, item: RunKey, now: Timestamp) {
        let Some(own) = self.submissions.get_mut(&item.submission) else { return };
        let Some(queue) = own.jobs.iter_mut().find(|it| it.runs.contains(&item.run)) else {
            return;
        };
        let (progress, steering) = (&own.progress[item.run as usize], &mut queue.steering);
        let has_error = own.role.host().is_some_and(|me| progress.error_on(me).is_some());
        if matches!(progress.state, State::Done | State::Stopped) {
            steering.health = None;
        } else if has_error && steering.has_peers() {
            steering.health.get_or_insert_default();
            if matches!(own.role, Role::Claiming(_))
                && progress.is_movable_retry(&own.submission.jobs[steering.position].job)
            {
                self.put_up(item, now);
            }
        }
    }

    /// Puts up the queued runs that this host has claimed on a drive and cannot start, as when a
    /// reboot has taken their secrets.
    pub fn release_held_back(&mut self, now: Timestamp) {
        let mut held = Vec::new();
        for (&submission, own) in &self.submissions {
            if !own.paused || !matches!(own.role, Role::Claiming(_)) {
                continue;
            }
            for (queue, SubmittedJob { job, .. }) in own.jobs.iter().zip(&own.submission.jobs) {
                let is_held = |&&run: &&u32| {
                    let progress = &own.progress[run as usize];
                    own.role.holds(progress) && progress.state == State::Queued
                };
                if job.has_movable_retries() && queue.steering.has_peers() {
                    let runs = queue.queued.iter().filter(is_held);
                    held.extend(runs.map(|&run| RunKey { submission, run }));
                }
            }
        }
        for item in held {
            self.put_up(item, now);
        }
    }

    /// Gives up this host's claim on a queued run, so that any host can take it.
    fn put_up(&mut self, item: RunKey, now: Timestamp) {
        let Some(released) = self.held(item).map(|it| it.placed_on(None)) else { return };
        self.actions.push(Action::Flush(item.submission));
        self.record(item, released, now);
        self.actions.push(Action::Flush(item.submission));
    }
}
