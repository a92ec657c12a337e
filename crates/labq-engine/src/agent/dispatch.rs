//! Carries out what the queue decides, and tells it what happened.

use labq_core::job::Job;
use labq_core::notification;
use labq_core::queue::{Action, RunKey, Start, SubmissionKey};
use labq_core::remote::Role;
use labq_core::run::{Exit, ExitKind};
use labq_store::{Error, claims};

use super::active_submission::ActiveSubmission;
use super::orphan::Orphan;
use super::{Agent, Child};
use crate::messages::{StartRun, SupervisorEvent};
use crate::ports::{GpuRequest, Gpus, Lease, Ports};
use crate::supervisor_handle::SupervisorHandle;

const MAX_FALSE_STARTS: u32 = 5;

/// Whether a run has what it needs beyond this queue's own budget.
enum Readiness {
    Wait,
    /// It may start, with a lease if it takes GPUs.
    Start(Option<Lease>),
}

impl Agent<'_> {
    /// Takes in what the supervisors have said, and notices those that have died.
    pub fn handle_supervisor_events(&mut self) {
        self.follow_projects();
        for position in (0..self.children.len()).rev() {
            let child = &mut self.children[position];
            let Some(events) = child.handle.receive() else {
                let child = self.children.remove(position);
                self.orphan_attempts_of(&child);
                continue;
            };
            if child.has_lease && !events.is_empty() {
                child.handle.dismiss();
            }
            let submission = child.submission;
            for event in events {
                let run = RunKey { submission, run: event.run() };
                self.leases.remove(&run);
                match event {
                    SupervisorEvent::Released { .. } => self.queue.release(run),
                    SupervisorEvent::Ended { exit, .. } => self.end(run, Some(exit)),
                }
            }
        }
    }

    /// Makes orphans of the attempts of a supervisor that is gone.
    pub(super) fn orphan_attempts_of(&mut self, child: &Child) {
        let submission = child.submission;
        let attempt = |&run| Some((run, self.queue.progress(RunKey { submission, run })?.attempts));
        let attempts: Vec<_> = child.handle.unsettled().iter().filter_map(attempt).collect();
        if !attempts.is_empty() {
            self.orphans.push(Orphan::new(submission, child.handle.id().clone(), attempts));
        }
    }

    pub(super) fn record_ended_orphans(&mut self) {
        let mut ended = Vec::new();
        for orphan in &mut self.orphans {
            let submission = orphan.submission;
            let Some(active) = self.submissions.get_mut(&submission) else { continue };
            for (run, exit) in orphan.take_ended(active) {
                ended.push((RunKey { submission, run }, exit));
            }
        }
        self.orphans.retain(|orphan| !orphan.attempts.is_empty());
        for (run, exit) in ended {
            self.end(run, exit);
        }
    }

    /// Tells the queue how a run's attempt ended. Without an exit, it never began.
    fn end(&mut self, run: RunKey, exit: Option<Exit>) {
        self.leases.remove(&run);
        let is_out_of_space = exit.as_ref().is_some_and(|exit| exit.kind == ExitKind::NoSpace);
        let Some(active) = self.submissions.get_mut(&run.submission) else { return };
        active.false_starts = if exit.is_none() { active.false_starts + 1 } else { 0 };
        if active.false_starts >= MAX_FALSE_STARTS {
            let log = self.home.log();
            active.halt(format!("supervisors end before they start a run; read {}", log.display()));
        }
        self.queue.end(run, exit, self.ports.now());
        if self.queue.progress(run).is_some_and(notification::is_failure) {
            active.notifications.has_failure = true;
        }
        if is_out_of_space {
            self.submissions.values_mut().for_each(ActiveSubmission::probe_disk);
        }
    }

    /// Claims a run on a drive if it is nobody's, and says whether the run is this host's.
    pub(super) fn claim(&mut self, run: RunKey) -> bool {
        if let Some(active) = self.submissions.get_mut(&run.submission)
            && let Role::Claiming(me) = &active.role
            && let Some(progress) = self.queue.progress(run).filter(|it| it.host.is_none())
        {
            match claims::claim(&active.store, active.entry.number, run.run, progress.turn + 1, me)
            {
                Ok(host) => self.queue.record_claim(run, host, self.ports.now()),
                Err(error) => active.halt(Error::from(error).in_one_line()),
            }
        }
        self.queue.held(run).is_some()
    }

    /// Starts all the runs that there is room for.
    pub(super) fn start_runs(&mut self) {
        self.carry_out_actions();
        for active in self.submissions.values_mut() {
            active.waiting = None;
        }
        self.queue.release_held_back(self.ports.now());
        for (run, exit) in self.queue.ruled_out() {
            // Only a claim keeps another host from starting a run.
            if self.claim(run) {
                self.queue.drop_run(run, exit, self.ports.now());
            }
        }
        self.carry_out_actions();
        loop {
            self.queue.review(self.ports.now());
            let mut lease = None;
            let start = self.queue.next_start(|run, job| {
                let active = self.submissions.get_mut(&run.submission)?;
                match try_reserve(self.ports, &mut *self.gpus, active, run, job) {
                    Readiness::Wait => return None,
                    Readiness::Start(granted) => lease = granted,
                }
                Some(lease.as_ref().map(Lease::indexes).unwrap_or_default())
            });
            let Some(start) = start else { break };
            if self.claim(start.key) {
                // The claim must be in the journal before the start.
                self.carry_out_actions();
                self.start(&start, lease);
            }
            self.carry_out_actions();
        }
        self.gpus.forget_silent_jobs();
    }

    /// Writes the queue's events to the journals, and then stops the runs that it wants stopped.
    fn carry_out_actions(&mut self) {
        let mut stops = Vec::new();
        for action in self.queue.take_actions() {
            match action {
                Action::Record(key, event) => {
                    self.submissions.entry(key).and_modify(|active| active.unrecorded.push(event));
                }
                Action::Stop(run) => stops.push(run),
                Action::Flush(key) => {
                    self.submissions.entry(key).and_modify(ActiveSubmission::flush_events);
                }
            }
        }
        for (&key, active) in &mut self.submissions {
            active.write_events();
            self.queue.set_paused(key, !active.may_start());
        }
        for RunKey { submission, run } in stops {
            for child in self.children.iter().filter(|child| child.submission == submission) {
                child.handle.cancel(run);
            }
            for orphan in self.orphans.iter().filter(|orphan| orphan.submission == submission) {
                orphan.cancel(self.ports, run);
            }
        }
    }

    /// Records the start of an attempt, and then hands it to a supervisor.
    fn start(&mut self, start: &Start, lease: Option<Lease>) {
        let (run, now) = (start.key, self.ports.now());
        let Some(active) = self.submissions.get_mut(&run.submission) else { return };
        // A supervisor that preloads must last, so it is lent each lease instead of born with it.
        let preloads = active.submission.job_of(run.run).is_some_and(|job| !job.preload.is_empty());
        let (lent, inborn) = if preloads { (lease.as_ref(), None) } else { (None, lease.as_ref()) };
        let has_lease = inborn.is_some();
        let is_free = |child: &Child| {
            child.submission == run.submission
                && child.handle.is_free()
                && child.has_lease == has_lease
        };
        if !self.children.iter().any(is_free) {
            match self.supervisors.spawn(active.launch(inborn)) {
                Ok(process) => self.children.push(Child {
                    handle: SupervisorHandle::new(process),
                    submission: run.submission,
                    has_lease,
                    gpus: Vec::new(),
                }),
                Err(error) => active.halt(format!("cannot start a supervisor: {error}")),
            }
        }
        let gpus = lease.as_ref().map(|lease| lease.gpus.clone()).unwrap_or_default();
        // What a supervisor has preloaded serves only runs on the same GPUs.
        let free = self.children.iter_mut().filter(|child| is_free(child));
        let Some(child) = free.min_by_key(|child| child.gpus != gpus) else { return };
        child.gpus.clone_from(&gpus);
        let (attempt, cores) = (start.attempt, start.cores.clone());
        let settings = start.settings.clone();
        let command = StartRun { run: run.run, attempt, cores, gpus, slurm_share: None, settings };

        active.unrecorded.push(self.queue.start(start, child.handle.id().clone(), now));
        active.write_events();
        if !active.unrecorded.is_empty() {
            child.handle.dismiss();
            return self.queue.end(run, None, now);
        }
        child.handle.start(command, lent);
        if let Some(lease) = lease {
            self.leases.insert(run, lease);
        }
    }

    /// Dismisses the supervisors that have nothing left to do, and drops finished submissions.
    pub(super) fn drop_idle_and_finished(&mut self) {
        for child in &mut self.children {
            if child.handle.is_free() && !self.queue.has_queued(child.submission) {
                child.handle.dismiss();
            }
        }
        let finished = self.submissions.keys().copied().filter(|&key| self.is_finished(key));
        for key in finished.collect::<Vec<_>>() {
            let Some(active) = self.submissions.remove(&key) else { continue };
            active.sync_journal();
            // A supervisor that was killed between two runs has left its working copy.
            if let Err(error) = self.ports.fs().remove(&active.work) {
                log::warn!("{error}");
            }
            self.spool.remove(&active.entry.token);
            self.queue.remove(key, self.ports.now());
        }
    }

    fn is_finished(&self, key: SubmissionKey) -> bool {
        let active = &self.submissions[&key];
        self.queue.live(key) == 0
            && self.unsettled(key) == 0
            && active.unrecorded.is_empty()
            && !active.owes_last_notification()
            && self.children.iter().all(|child| child.submission != key)
    }
}

/// Checks the disk and the memory for a run, and leases its GPUs.
fn try_reserve(
    ports: Ports,
    gpus: &mut dyn Gpus,
    active: &mut ActiveSubmission,
    run: RunKey,
    job: &Job,
) -> Readiness {
    if let Some(obstacle) = active.disk_obstacle() {
        active.halt(obstacle);
        return Readiness::Wait;
    }
    let submission = &active.submission;
    // On a shared host the budget is not all there is to know. On one's own, the user knows best.
    if active.entry.host.is_some()
        && let Some(memory) = job.resources.memory.filter(|it| *it <= submission.capacity.memory)
        && ports.machine.free_memory().is_some_and(|free| free < memory)
    {
        active.waiting = Some(format!("waiting for {memory} of memory to be free"));
        return Readiness::Wait;
    }
    let count = job.gpu.count_on(&submission.capacity.gpus);
    if count == 0 {
        return Readiness::Start(None);
    }
    let wanted: Vec<_> = submission.capacity.gpus_for(job).collect();
    let request = GpuRequest {
        person: &submission.user,
        priority: job.priority,
        count,
        share: job.gpu.share,
        wanted: &wanted,
    };
    match gpus.acquire(&(run.submission, job.name.clone()), request) {
        Ok(lease) => Readiness::Start(Some(lease)),
        Err(reason) => {
            active.waiting = Some(reason);
            Readiness::Wait
        }
    }
}
