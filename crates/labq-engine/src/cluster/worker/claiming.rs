//! Claiming: which run a worker takes next, whether it has the time, and how it takes it.

use std::time::Duration;

use labq_core::run::{EventKind, Placement, State};
use labq_core::units::Seconds;
use labq_store::Result;
use labq_store::cluster::ArrayFlag;
use labq_store::ports::Commit;

use super::{Slot, Verdict, Worker};
use crate::attempt::HostSubmission;
use crate::messages::{SlurmShare, StartRun};
use crate::ports::SupervisorLaunch;
use crate::supervisor_handle::SupervisorHandle;

impl Worker<'_> {
    /// The first queued run from the cursor on, going round. Those that have failed on this node
    /// come last, so that another may take them.
    pub(super) fn next_run(&self) -> Option<u32> {
        let (all, submission) = (&self.group.runs, &self.submission);
        let cursor = self.cursor.clamp(all.start, all.end);
        let queued = || {
            let among = |runs| submission.members(self.array.group, runs, State::Queued);
            let all = among(cursor..all.end).chain(among(all.start..cursor));
            all.filter(|run| !self.passed_over.contains(run))
        };
        let has_failed_here = |run| submission.run_log.get(run)?.error_on(&self.me().node);
        queued().find(|&run| has_failed_here(run).is_none()).or_else(|| queued().next())
    }

    fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.time_left())
    }

    /// What is left of a run's own `time`.
    fn limit(&self, run: u32) -> Option<Seconds> {
        let time = self.submission.job(self.array.group).resources.time?;
        Some(Seconds((time.0 - self.submission.run_log.get(run)?.seconds_used).max(0.0)))
    }

    /// Whether a run is likely to fit into the time left. A slot's first run is exempt, as long as
    /// no run of this worker has ended.
    pub(super) fn has_time_for(&self, run: u32, slot: &Slot) -> bool {
        let mut need = self.limit(run).map_or(2 * self.longest, Seconds::duration);
        if self.spec.segments > 1
            && let Some(segment) = self.spec.segment
        {
            need = need.min(segment.duration() / 2);
        }
        let is_opening = slot.started.is_none() && self.longest.is_zero();
        is_opening || self.time_left().is_none_or(|left| left > need)
    }

    /// Claims a run for a slot that is free, if there is one.
    pub(super) fn fill(&mut self, position: usize) -> Result<()> {
        if self.slots[position].busy_with().is_none() {
            self.review()?;
        }
        while self.slots[position].busy_with().is_none()
            && self.verdict == Verdict::Go
            && !self.is_shutting_down()
            && let Some(run) = self.next_run()
            && self.has_time_for(run, &self.slots[position])
        {
            if self.claim_and_start(position, run)? == Commit::Won {
                self.cursor = run + 1;
                continue;
            }
            // Another worker took this run. A jump to a random queued run keeps the two from
            // competing for each following one.
            self.submission.run_log.refresh()?;
            let queued: Vec<u32> = self.runs(State::Queued).collect();
            let token = self.node.ports.fs().unique_token();
            let random = usize::from_str_radix(&token[..7], 16).unwrap_or(0);
            self.cursor = random.checked_rem(queued.len()).map_or(run, |at| queued[at]);
            // The run cannot be claimed, and the file system does not yet show why.
            if queued.contains(&run) {
                self.passed_over.insert(run);
            }
        }
        Ok(())
    }

    /// Claims a run, and starts it on the slot's supervisor, which is spawned first if need be. A
    /// run that was cancelled during an earlier attempt is ended instead, and counts as `Lost`.
    fn claim_and_start(&mut self, position: usize, run: u32) -> Result<Commit> {
        let attempt = self.submission.run_log.get(run).map_or(1, |progress| progress.attempts + 1);
        if attempt > 1 && self.submission.run_log.cancel_requests()?.contains(&run) {
            self.submission.run_log.cancel(run)?;
            return Ok(Commit::Lost);
        }
        let (ports, me) = (self.node.ports, self.me().clone());
        let share = SlurmShare {
            node: me.node.clone(),
            slurm_job: me.id.clone(),
            cpus: self.spec.cpus,
            limit: self.limit(run),
            segment: self.time_left().map(|left| Seconds(left.as_secs_f64())),
        };
        let tier = self.submission.tiers[self.array.group].0;
        let settings = self.submission.on_host.submission.settings_at(run, tier);
        let slot = &mut self.slots[position];
        let supervisor = match &mut slot.supervisor {
            Some(supervisor) => supervisor,
            None => {
                let launch = launch(&self.submission.on_host, slot);
                slot.supervisor.insert(SupervisorHandle::new(self.node.supervisors.spawn(launch)?))
            }
        };
        let (cores, gpus) = (slot.resources.cores.clone(), slot.resources.gpus.clone());
        let placement = Placement {
            supervisor: supervisor.id().clone(),
            cores: cores.clone(),
            allocation: Some(me),
            revision: (tier.revision > 0).then_some(tier.revision),
        };
        let started = EventKind::Started { attempt, placement };
        if self.submission.run_log.commit(run, started, ports.now())? == Commit::Lost {
            return Ok(Commit::Lost);
        }
        self.starts.insert(run, ports.clock().instant());
        supervisor.start(
            StartRun { run, attempt, cores, gpus, slurm_share: Some(share), settings },
            None,
        );
        if slot.started.replace(ports.clock().instant()).is_none() {
            slot.first_run = Some(run);
            let _ = self.set_flag(ArrayFlag::Begun)?;
            log::info!("starting {}", self.submission.on_host.attempt(run, attempt)?.run.id);
        }
        Ok(Commit::Won)
    }
}

fn launch<'a>(submission: &'a HostSubmission, slot: &Slot) -> SupervisorLaunch<'a> {
    SupervisorLaunch {
        store: submission.store.root(),
        number: submission.number,
        token: &submission.submission.token,
        host: submission.host_setup.as_ref().map(|host_setup| host_setup.name()),
        submitter: None,
        variables: slot.resources.variables.clone(),
        lease: None,
    }
}
