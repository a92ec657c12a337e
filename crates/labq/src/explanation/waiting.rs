//! What a run that has not started waits for, and who holds it.

use std::collections::HashMap;

use labq_advice::why::{Cause, waiting};
use labq_core::inventory::{RunRef, UnknownReason};
use labq_core::run::{RunId, State};
use labq_core::slurm::Delay;
use labq_core::submission::Submission;
use labq_core::text::{count, first_few, printable};
use labq_engine::client::{PollReport, SubmissionOnHost};
use labq_store::project_state::ProjectState;

use crate::ui;
use crate::workspace::Workspace;

/// Finds out what queued runs wait for.
pub struct Queue<'a> {
    workspace: &'a Workspace,
    project_state: &'a ProjectState,
    poll_report: &'a PollReport,
    /// The causes by submission, host, job and Slurm's reason. Runs that share these wait alike.
    cache: HashMap<(SubmissionOnHost, String, Option<String>), Vec<Cause>>,
}

impl<'a> Queue<'a> {
    pub fn new(
        workspace: &'a Workspace,
        project_state: &'a ProjectState,
        poll_report: &'a PollReport,
    ) -> Self {
        Self { workspace, project_state, poll_report, cache: HashMap::new() }
    }

    /// Returns the reasons why a queued run has not started.
    pub fn causes(&mut self, found: &RunRef<'_>) -> Vec<Cause> {
        let Some((ledger_ref, submission)) =
            found.run.ledger_ref().zip(self.project_state.submission_of(found.run))
        else {
            return Vec::new();
        };
        let place = (ledger_ref.submission, found.run.progress.host.clone());
        let delay = self.poll_report.slurm_delay_of(ledger_ref);
        if let Some(parent) =
            parent_of(self.project_state, found).filter(|it| it.run.state().is_live())
        {
            let evidence = format!("it comes from {}, which must end first", parent.id());
            let advice = format!("see `labq why {}`", parent.id());
            return vec![Cause::new("waiting-for-job", evidence, advice)];
        }
        let key = (place.clone(), found.job.to_owned(), delay.map(|delay| delay.reason.clone()));
        if !self.cache.contains_key(&key) {
            self.cache.insert(key.clone(), self.find(found, submission, &place, delay));
        }
        self.cache.get(&key).cloned().unwrap_or_default()
    }

    fn find(
        &self,
        found: &RunRef<'_>,
        submission: &Submission,
        place: &SubmissionOnHost,
        delay: Option<&Delay>,
    ) -> Vec<Cause> {
        // A run that is not yet assigned to a host waits for any of them.
        let concerns =
            |other: &SubmissionOnHost| other.0 == place.0 && (place.1.is_none() || other == place);
        let earlier = upstream(self.project_state, found, State::is_live);
        if !earlier.is_empty() {
            let evidence =
                format!("it comes after {}, which must end first", first_few(&earlier, 4));
            return vec![Cause::new(
                "waiting-for-job",
                evidence,
                format!("see `labq why {}`", earlier[0].job),
            )];
        }
        let held_back = self.poll_report.held_back.iter().filter(|(other, _)| concerns(other));
        let advice = "it starts by itself once that is put right";
        let mut causes: Vec<Cause> =
            held_back.map(|halt| Cause::new("held-back", ui::at_place(halt), advice)).collect();
        for wait in self.poll_report.resource_waits.iter().filter(|(other, _)| concerns(other)) {
            let (code, advice) = if wait.1.contains("GPU") {
                (
                    "waiting-for-gpu",
                    "`labq hosts` shows each GPU's holder; whoever holds the fewest goes next",
                )
            } else {
                ("waiting-for-memory", "lower the job's `memory`, or choose another host")
            };
            causes.push(Cause::new(code, ui::at_place(wait), advice));
        }
        if submission.cluster().is_some() {
            causes.extend(delay.map(|delay| self.in_slurm(submission, delay)));
        }
        if causes.is_empty() {
            causes.push(self.in_own_queue(submission, place.0, concerns));
        }
        causes
    }

    fn in_slurm(&self, submission: &Submission, delay: &Delay) -> Cause {
        let mut evidence = printable(&delay.to_string());
        let Some((job, reason)) = &delay.pending else {
            let advice =
                "it is submitted when there is room, by a job that ends or by any labq command";
            return Cause::new("not-submitted", evidence, advice);
        };
        let known =
            if delay.is_hopeless { Some(waiting::HOPELESS) } else { waiting::slurm(reason) };
        let (meaning, advice) = known.unzip();
        evidence.extend(meaning.map(|meaning| format!("; {meaning}")));
        let login = submission.remote.as_ref().and_then(|remote| remote.host_setups.first());
        if waiting::waits_for_other_jobs(reason)
            && let Some(login) = login
        {
            let cluster = submission.cluster().and_then(|plan| plan.cluster.as_deref());
            let holders = match self.workspace.ssh.holders(&login.host, cluster, job) {
                Ok(holders) if holders.is_empty() => "the site shows no other job".to_owned(),
                Ok(holders) => {
                    let each = holders.iter().map(|holder| {
                        let cores = count(holder.cores, "core");
                        let jobs = count(holder.jobs, "job");
                        format!("{} holds {cores} in {jobs}", printable(&holder.user))
                    });
                    format!("in its partition, {}", first_few(each, 3))
                }
                Err(error) => format!("who holds the nodes is unknown: {error}"),
            };
            evidence = format!("{evidence}; {holders}");
        }
        let usual = || format!("`scontrol show job {}` there says more", printable(job));
        Cause::new("waiting-for-slurm", evidence, advice.map_or_else(usual, str::to_owned))
    }

    fn in_own_queue(
        &self,
        submission: &Submission,
        number: u32,
        concerns: impl Fn(&SubmissionOnHost) -> bool,
    ) -> Cause {
        let is_beside = |other: &RunRef<'_>| {
            other.run.state() == State::Running
                && other.run.origin.target.as_deref() == Some(&submission.owner.target)
                && concerns(&(number, other.run.progress.host.clone()))
        };
        let running: Vec<RunRef<'_>> =
            self.project_state.inventory.runs().filter(is_beside).collect();
        let is_own =
            |other: &&RunRef<'_>| other.run.ledger_ref().is_some_and(|it| it.submission == number);
        let own = running.iter().filter(is_own).count();
        let on_host = self.poll_report.other_running.iter().filter(|(other, _)| concerns(other));
        let on_host: usize = on_host.map(|(_, &runs)| runs as usize).sum();
        let of_other_projects = on_host.saturating_sub(running.len() - own);

        let mut holders = Vec::new();
        if !running.is_empty() {
            holders.push(first_few(running.iter().map(RunRef::id), 4));
        }
        if of_other_projects > 0 {
            holders.push(format!("{} of your other projects", count(of_other_projects, "run")));
        }
        let holders = holders.join(", and ");
        let searches = submission.jobs.iter().filter_map(|it| it.job.search.as_ref()?.at_once);
        if let Some(most) = searches.min().filter(|&most| own >= most as usize) {
            return Cause::new(
                "waiting-for-turn",
                format!(
                    "its search does {} at once, so that later ones learn from them",
                    count(most, "run")
                ),
                "to do more at once, cancel the queued runs, and submit them with -j",
            );
        }
        match submission.slots.filter(|&slots| own >= slots as usize) {
            _ if holders.is_empty() => {
                Cause::new("waiting-for-turn", "it is about to be started", "ask again in a moment")
            }
            Some(slots) => Cause::new(
                "waiting-for-turn",
                format!("it was submitted with -j {slots}, and those places are held by {holders}"),
                "repeat its `labq run` with a higher -j",
            ),
            None => Cause::new(
                "waiting-for-turn",
                format!("the cores, memory or GPUs that it needs are held by {holders}"),
                "wait, ask for less, or run it on another target with --on",
            ),
        }
    }
}

/// Returns the runs that this one comes after, and whose state meets `has_state`.
fn upstream(
    project_state: &ProjectState,
    found: &RunRef<'_>,
    has_state: fn(State) -> bool,
) -> Vec<RunId> {
    let earlier = project_state.job_of(found.run).into_iter().flat_map(|job| &job.after);
    let runs = earlier.flat_map(|name| project_state.inventory.runs_of(name));
    runs.filter(|other| has_state(other.run.state())).map(|other| other.id()).collect()
}

fn parent_of<'a>(project_state: &'a ProjectState, found: &RunRef<'_>) -> Option<RunRef<'a>> {
    project_state.inventory.get(&found.run.origin.parent.as_ref()?.id)
}

/// Explains why a run is blocked.
pub fn blocked(project_state: &ProjectState, found: &RunRef<'_>) -> Cause {
    let cause = found.run.progress.exit.as_ref().and_then(|exit| exit.cause.as_deref());
    // The first failure may lie several jobs back. Edited records could form a ring.
    let ancestors =
        std::iter::successors(parent_of(project_state, found), |it| parent_of(project_state, it));
    let ancestors = ancestors.take(project_state.inventory.jobs.len());
    let first =
        ancestors.take_while(|it| it.run.state().is_unsuccessful()).last().map(|it| it.id());
    let advice = match first
        .or(upstream(project_state, found, State::is_unsuccessful).first().cloned())
    {
        Some(id) => format!("see `labq why {id}`; `labq run` then starts both"),
        None if found.config.is_undrawn && found.run.progress.attempts > 0 => {
            "`labq run` goes on with the search once that is put right".to_owned()
        }
        None => "`labq status` shows what that job left out, and `labq run` tries again".to_owned(),
    };
    Cause::new("blocked", printable(cause.unwrap_or_default()), advice)
}

/// Explains why the state of a run is unknown.
pub fn unknown(
    project_state: &ProjectState,
    poll_report: &PollReport,
    found: &RunRef<'_>,
) -> Cause {
    let host = found.run.progress.host.as_ref();
    let unreachable =
        poll_report.unreachable.iter().find(|(name, _)| host.is_none_or(|host| host == *name));
    match (&found.run.unknown_reason, project_state.submission_of(found.run), unreachable) {
        (Some(UnknownReason::Unreachable { .. }), _, Some((host, unreachable))) => Cause::new(
            "unreachable",
            format!("{host} cannot be asked: {}", unreachable.cause),
            &unreachable.cause.help,
        ),
        (_, submission, _) => {
            let whose = submission.map(|s| format!("that of {} on {}", s.user, s.owner.host));
            let evidence = format!("it is in another queue, {}", whose.unwrap_or_default());
            Cause::new("unreachable", printable(&evidence), "ask there")
        }
    }
}
