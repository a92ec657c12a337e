//! Says what a proposal starts, and what it leaves.

use std::collections::BTreeSet;
use std::io;

use labq_core::data::DatasetSpecs;
use labq_core::host::LOCAL_TARGET;
use labq_core::job::Job;
use labq_core::launch::preview;
use labq_core::run::State;
use labq_core::text::{count, first_few, printable, thousands};
use labq_store::project_state::ProjectState;
use serde::Serialize;
use serde_json::json;

use super::packing;
use super::plan::{PlannedJob, SubmitPlan};
use super::resuming::Resuming;
use crate::{bad_inputs, ui};
use labq_ssh::Preview;

const PREVIEWS: usize = 10;

/// How the runs that are asked of a job stand.
#[derive(Debug, Serialize)]
struct Counts<'a> {
    job: &'a str,
    done: usize,
    /// Of those that are done.
    stale: usize,
    live: usize,
    missing: usize,
    /// Cancelled, blocked and lost ones too.
    failed: usize,
    redo: usize,
}

impl<'a> Counts<'a> {
    fn of(project_state: &ProjectState, planned: &'a PlannedJob) -> Self {
        let plan = &planned.plan;
        let done = planned.existing(project_state).filter(|l| l.run.state() == State::Done).count();
        let earlier = plan.start.iter().filter_map(|run| project_state.inventory.get(&run.id));
        let failed = earlier.filter(|found| found.run.state().is_unsuccessful()).count();
        Self {
            job: &planned.job.name,
            done,
            stale: planned.stale.values().sum(),
            live: plan.existing.len() - done,
            missing: plan.start.len() - failed - plan.redo.len(),
            failed,
            redo: plan.redo.len(),
        }
    }
}

/// `2 done, 1 missing`, without the parts that are zero.
fn nonzero(parts: &[(usize, &str)]) -> String {
    let parts = parts.iter().filter(|&&(number, _)| number > 0);
    let words = parts.map(|&(number, what)| format!("{} {what}", thousands(number as u128)));
    words.collect::<Vec<_>>().join(", ")
}

pub fn starting(project_state: &ProjectState, proposal: &SubmitPlan) {
    for planned in proposal.jobs.iter().filter(|planned| planned.held_by.is_none()) {
        let Counts { job, done, live, failed, .. } = Counts::of(project_state, planned);
        let rest = nonzero(&[
            (failed, "to try again"),
            (done, "done already"),
            (live, "under way already"),
        ]);
        let job = ui::paint(ui::BOLD, job);
        ui::say(match (planned.plan.start.len(), rest.is_empty()) {
            (0, _) => format!("{job}: {rest}"),
            (start, true) => format!("{job}: starting {}", count(start, "run")),
            (start, false) => format!("{job}: starting {} ({rest})", count(start, "run")),
        });
    }
    mention_stale(proposal);
}

/// What a real run would see to before it queues anything.
pub fn groundwork(proposal: &SubmitPlan, is_remote: bool) {
    let (jobs, mut steps) = (proposal.starting(), Vec::new());
    let sets: BTreeSet<&String> =
        jobs.iter().flat_map(|job| &job.data).filter(|_| is_remote).collect();
    steps.extend((!sets.is_empty()).then(|| format!("bring {} up to date", first_few(sets, 5))));
    steps.extend(
        jobs.iter()
            .any(|job| job.env.needs_provisioning())
            .then(|| "check or build the environment".to_owned()),
    );
    let setups = jobs.iter().flat_map(|job| &job.setup);
    steps.extend(
        setups.map(|setup| {
            format!("run `{}` unless it has run", printable(&setup.words().join(" ")))
        }),
    );
    if !steps.is_empty() {
        ui::say(format_args!("It would first {}.", steps.join("; ")));
    }
}

/// Warns of a writable set that an earlier job had on another target.
pub fn writable_elsewhere(
    project_state: &ProjectState,
    job: &Job,
    datasets: &DatasetSpecs,
    target: &str,
) -> Option<String> {
    let earlier = job.after.iter().flat_map(|name| project_state.inventory.runs_of(name).last());
    earlier
        .filter_map(|found| {
            Some((project_state.submission_of(found.run)?, found.run.ledger_ref()?))
        })
        .find_map(|(submission, ledger_ref)| {
            let (other, there) = (submission.job_of(ledger_ref.index)?, &submission.owner.target);
            let is_shared = |name: &&String| {
                other.data.contains(name) && datasets.get(*name).is_some_and(|set| set.writable)
            };
            let name = job
                .data
                .iter()
                .find(is_shared)
                .filter(|_| there != target && there != LOCAL_TARGET)?;
            Some(format!(
                "{} wrote to the {name} of {there}, and {} gets that of {target}; \
                 `labq data pull {name} --on {there}` brings those files along",
                other.name, job.name
            ))
        })
}

/// Warns of finished runs that start again because their folders were taken away.
pub fn vanished(project_state: &ProjectState, proposal: &SubmitPlan) -> Option<String> {
    let mut ids =
        proposal.runs().map(|run| &run.id).filter(|id| project_state.vanished.contains_key(id));
    let first = ids.next()?;
    Some(format!(
        "{} had finished, but something other than labq has taken the results out of runs/, so \
         they count as missing",
        first_few([first].into_iter().chain(ids), 5)
    ))
}

/// False if no job is held.
pub fn held(proposal: &SubmitPlan) -> bool {
    let held = proposal
        .jobs
        .iter()
        .filter_map(|planned| Some((&planned.job.name, planned.held_by.as_ref()?)));
    let tell = |(job, by): (&String, &String)| {
        ui::error(
            format_args!("{job} does not start, since {by} has left bad files out"),
            bad_inputs::HOW_TO_GO_ON,
        )
    };
    held.map(tell).count() > 0
}

pub fn resuming(resuming: &Resuming<'_>) {
    if let Some(names) = Some(resuming.names()).filter(|names| !names.is_empty()) {
        ui::say(format_args!("Resuming {names}; --afresh would have started over."));
    }
}

pub fn nothing_to_start(project_state: &ProjectState, proposal: &SubmitPlan, how_to_add: &str) {
    if proposal.jobs.iter().any(|planned| planned.held_by.is_some()) {
        return;
    }
    let describe = |planned| {
        let Counts { job, done, live, .. } = Counts::of(project_state, planned);
        format!("{job} has {}", nonzero(&[(done, "done"), (live, "under way")]))
    };
    let jobs: Vec<String> = proposal.jobs.iter().map(describe).collect();
    ui::say(format_args!("Nothing to start: {}, which is all that is asked for.", jobs.join("; ")));
    ui::say(format_args!("To run more, {how_to_add}."));
    let mut existing = proposal.jobs.iter().flat_map(|planned| planned.existing(project_state));
    if existing.any(|found| found.run.state() == State::Queued) {
        ui::say("To send queued runs elsewhere, first `labq cancel --state queued`.");
    }
    mention_stale(proposal);
}

fn mention_stale(proposal: &SubmitPlan) {
    for PlannedJob { job, stale, outdated_live, .. } in &proposal.jobs {
        for (reason, &number) in stale {
            ui::warn(format_args!(
                "{} has {} made with {}; `--rerun stale` does those again, or `labq accept` \
                 keeps them",
                job.name,
                count(number, "finished run"),
                reason.phrase()
            ));
        }
        if *outdated_live > 0 {
            ui::warn(format_args!(
                "{0} has {1} from before the latest changes; to start over with those, first \
                 `labq cancel {0}`",
                job.name,
                count(*outdated_live, "unfinished run"),
            ));
        }
    }
    proposal.jobs.iter().filter_map(|planned| planned.changes.as_ref()).take(1).for_each(ui::say);
}

pub fn dry_run(
    project_state: &ProjectState,
    proposal: &SubmitPlan,
    on_cluster: Option<&Preview>,
    as_json: bool,
) -> io::Result<()> {
    let counts: Vec<_> =
        proposal.jobs.iter().map(|planned| Counts::of(project_state, planned)).collect();
    if as_json {
        let start = proposal.jobs.iter().flat_map(|PlannedJob { job, plan, .. }| {
            plan.start.iter().map(move |run| {
                let (params, command) = (run.params.to_plain_json(), preview(job, run));
                json!({"id": run.id, "job": job.name, "params": params, "rep": run.id.rep,
                       "command": command})
            })
        });
        let slurm = on_cluster.map(|preview| packing::of(preview, &proposal.starting()));
        return ui::json(
            &json!({"jobs": counts, "start": start.collect::<Vec<_>>(), "slurm": slurm}),
        );
    }
    for (PlannedJob { job, plan, .. }, counts) in proposal.jobs.iter().zip(counts) {
        let Counts { done, missing, failed, live, redo, .. } = counts;
        let [done, missing, failed] = [done, missing, failed].map(|n| thousands(n as u128));
        let mut line = format!("{done} done, {missing} missing, {failed} failed");
        if live + redo > 0 {
            line = format!("{line}, {}", nonzero(&[(live, "under way"), (redo, "to redo")]));
        }
        ui::result(format_args!("{}: {line}", ui::paint(ui::BOLD, &job.name)))?;
        for run in plan.start.iter().take(PREVIEWS) {
            ui::result(format_args!("  {}  {}", run.id, printable(&preview(job, run))))?;
        }
        if let more @ 1.. = plan.start.len().saturating_sub(PREVIEWS) {
            ui::result(format_args!("  and {} more", thousands(more as u128)))?;
        }
    }
    on_cluster.map(|preview| packing::show(preview, &proposal.starting())).transpose()?;
    mention_stale(proposal);
    held(proposal);
    ui::say(format_args!("A real run would start {}.", count(proposal.runs().count(), "run")));
    Ok(())
}
