//! Prints what a plan starts, and what it leaves.

use std::collections::BTreeSet;
use std::io;

use labq_core::data::DatasetSpecs;
use labq_core::host::LOCAL_TARGET;
use labq_core::job::Job;
use labq_core::launch::preview;
use labq_core::run::State;
use labq_core::text::{count, first_few, printable, thousands};
use labq_ssh::Preview;
use labq_store::project_state::ProjectState;
use serde::Serialize;
use serde_json::json;

use super::packing;
use super::plan::{Hold, PlannedJob, SubmitPlan};
use super::resuming::Resuming;
use crate::{bad_inputs, ui};

const PREVIEWS: usize = 10;

/// How many of the runs that are asked of a job are in each state.
#[derive(Debug, Serialize)]
struct Counts<'a> {
    job: &'a str,
    done: usize,
    /// The runs that a search has stopped.
    stopped: usize,
    /// The failed runs that a search counts as bad, and does not try again.
    bad: usize,
    /// The stale runs among those that are done or stopped.
    stale: usize,
    live: usize,
    missing: usize,
    /// The failed runs, including cancelled, blocked and lost ones.
    failed: usize,
    redo: usize,
}

impl<'a> Counts<'a> {
    fn of(project_state: &ProjectState, planned: &'a PlannedJob) -> Self {
        let plan = &planned.plan;
        let existing =
            |state| planned.existing(project_state).filter(|it| it.run.state() == state).count();
        let [done, stopped, bad] = [State::Done, State::Stopped, State::Failed].map(existing);
        let earlier = plan.start.iter().filter_map(|run| project_state.inventory.get(&run.id));
        let failed = earlier.filter(|found| found.run.state().is_unsuccessful()).count();
        Self {
            job: &planned.job.name,
            done,
            stopped,
            bad,
            stale: planned.stale.values().sum(),
            live: plan.existing.len() - done - stopped - bad,
            missing: plan.start.len() - failed - plan.redo.len(),
            failed,
            redo: plan.redo.len(),
        }
    }
}

/// Formats counts as in `2 done, 1 missing`, without those that are zero.
fn nonzero(parts: &[(usize, &str)]) -> String {
    let parts = parts.iter().filter(|&&(number, _)| number > 0);
    let words = parts.map(|&(number, what)| format!("{} {what}", thousands(number as u128)));
    words.collect::<Vec<_>>().join(", ")
}

/// Prints how many runs of each job start.
pub fn starting(project_state: &ProjectState, submit_plan: &SubmitPlan, how_to_redo: &str) {
    for planned in submit_plan.jobs.iter().filter(|it| it.hold.is_none() && !it.is_idle) {
        planned.winners.iter().filter(|_| !planned.plan.start.is_empty()).for_each(ui::say);
        let Counts { job, done, stopped, bad, live, failed, .. } =
            Counts::of(project_state, planned);
        let rest = nonzero(&[
            (failed, "to try again"),
            (done, "done already"),
            (stopped, "stopped"),
            (bad, "failed"),
            (live, "under way already"),
        ]);
        let job = ui::paint(ui::BOLD, job);
        ui::say(match (planned.plan.start.len(), rest.is_empty()) {
            (0, true) => continue,
            (0, false) => format!("{job}: {rest}"),
            (start, true) => format!("{job}: starting {}", count(start, "run")),
            (start, false) => format!("{job}: starting {} ({rest})", count(start, "run")),
        });
    }
    mention_stale(submit_plan, how_to_redo);
}

/// Prints what a real run would prepare before it queues anything.
pub fn preparation(submit_plan: &SubmitPlan, is_remote: bool) {
    let jobs = submit_plan.starting();
    let mut steps = Vec::new();
    let sets: BTreeSet<&String> = jobs.iter().flat_map(|job| &job.data).collect();
    if is_remote && !sets.is_empty() {
        steps.push(format!("bring {} up to date", first_few(sets, 5)));
    }
    if jobs.iter().any(|job| job.env.needs_provisioning()) {
        steps.push("check or build the environment".to_owned());
    }
    for setup in jobs.iter().flat_map(|job| &job.setup) {
        steps.push(format!("run `{}` unless it has run", printable(&setup.words().join(" "))));
    }
    if !steps.is_empty() {
        ui::say(format_args!("It would first {}.", steps.join("; ")));
    }
}

/// Returns a warning if an earlier job had one of this job's writable data sets on another target.
pub fn writable_elsewhere(
    project_state: &ProjectState,
    job: &Job,
    datasets: &DatasetSpecs,
    target: &str,
) -> Option<String> {
    let earlier = job.earlier_jobs().flat_map(|name| project_state.inventory.runs_of(name).last());
    earlier
        .filter_map(|found| {
            Some((project_state.submission_of(found.run)?, found.run.ledger_ref()?))
        })
        .find_map(|(submission, ledger_ref)| {
            let other = submission.job_of(ledger_ref.index)?;
            let there = &submission.owner.target;
            if there == target || there == LOCAL_TARGET {
                return None;
            }
            let is_shared = |name: &&String| {
                other.data.contains(name) && datasets.get(*name).is_some_and(|set| set.writable)
            };
            let name = job.data.iter().find(is_shared)?;
            Some(format!(
                "{} wrote to the {name} of {there}, and {} gets that of {target}; \
                 `labq data pull {name} --on {there}` downloads those files",
                other.name, job.name
            ))
        })
}

/// Returns a warning if finished runs start again because their folders were taken away.
pub fn vanished(project_state: &ProjectState, submit_plan: &SubmitPlan) -> Option<String> {
    let mut ids =
        submit_plan.runs().map(|run| &run.id).filter(|id| project_state.vanished.contains_key(id));
    let first = ids.next()?;
    Some(format!(
        "{} had finished, but something other than labq has taken the results out of runs/, so \
         they count as missing",
        first_few([first].into_iter().chain(ids), 5)
    ))
}

/// Names the jobs that are held back, and returns whether bad files are the cause for any.
pub fn held(submit_plan: &SubmitPlan) -> bool {
    let mut is_any_held = false;
    for planned in submit_plan.jobs.iter().filter(|planned| !planned.is_idle) {
        let job = &planned.job.name;
        let (what, by) = match (&planned.hold, &planned.job.from) {
            (Some(Hold::Winners(of)), _) => {
                let job = ui::paint(ui::BOLD, job);
                ui::say(format_args!(
                    "{job}: waits for the winners of {of}; `labq run` starts it once {of} has ended"
                ));
                continue;
            }
            (Some(Hold::BadFiles(by)), _) => (format!("{job} does not start"), by),
            (None, Some(by)) if planned.parents.are_partial => {
                (format!("runs of {job} do not start"), by)
            }
            (None, _) => continue,
        };
        ui::error(
            format_args!("{what}, since {by} has left bad files out"),
            bad_inputs::HOW_TO_GO_ON,
        );
        is_any_held = true;
    }
    is_any_held
}

/// Prints which runs resume, if any do.
pub fn resuming(resuming: &Resuming<'_>) {
    let names = resuming.names();
    if !names.is_empty() {
        ui::say(format_args!("Resuming {names}; --afresh would have started over."));
    }
}

/// Prints why no run starts, and how to run more. `names_runs` says that only some runs were asked for.
pub fn nothing_to_start(
    project_state: &ProjectState,
    submit_plan: &SubmitPlan,
    names_runs: bool,
    how_to_add: &str,
    how_to_redo: &str,
) {
    if submit_plan.jobs.iter().any(|planned| planned.hold.is_some() || planned.parents.are_partial)
    {
        return;
    }
    let describe = |planned| {
        let Counts { job, done, stopped, bad, live, .. } = Counts::of(project_state, planned);
        match nonzero(&[(done, "done"), (stopped, "stopped"), (bad, "failed"), (live, "under way")])
        {
            runs if runs.is_empty() => format!("{job} has no runs"),
            runs => format!("{job} has {runs}"),
        }
    };
    let jobs: Vec<String> = submit_plan.jobs.iter().map(describe).collect();
    ui::say(format_args!("Nothing to start: {}, which is all that is asked for.", jobs.join("; ")));
    let is_search = submit_plan.jobs.iter().all(|planned| planned.job.search.is_some());
    let existing = || submit_plan.jobs.iter().flat_map(|planned| planned.existing(project_state));
    let advice = match existing().find(|found| found.run.state() == State::Stopped) {
        Some(found) if names_runs => format!(
            "The search has stopped {} early. To run it to its end, set `stop_early = false`, and \
             add `--rerun all`.",
            found.id()
        ),
        _ if names_runs => "To do finished runs again, add `--rerun all`.".to_owned(),
        _ if is_search => "To run more, raise the search's `budget`.".to_owned(),
        _ => format!("To run more, {how_to_add}."),
    };
    // For stale runs, the warning below has the cheaper advice.
    if submit_plan.jobs.iter().all(|planned| planned.stale.is_empty()) {
        ui::say(advice);
    }
    if existing().any(|found| found.run.state() == State::Queued) {
        ui::say("To send queued runs elsewhere, first `labq cancel --state queued`.");
    }
    mention_stale(submit_plan, how_to_redo);
}

/// Warns of the runs that were made from something other than today's.
pub fn mention_stale(submit_plan: &SubmitPlan, how_to_redo: &str) {
    let asked = || submit_plan.jobs.iter().filter(|planned| !planned.is_idle);
    for PlannedJob { job, stale, outdated_live, .. } in asked() {
        for (reason, &number) in stale {
            ui::warn(format_args!(
                "{} has {} made with {}; {how_to_redo}",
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
    if let Some(changes) = asked().find_map(|planned| planned.changes.as_ref()) {
        ui::say(changes);
    }
}

/// Prints the runs that would start, and on a cluster their Slurm jobs.
pub fn dry_run(
    project_state: &ProjectState,
    submit_plan: &SubmitPlan,
    on_cluster: Option<&Preview>,
    as_json: bool,
    how_to_redo: &str,
) -> io::Result<()> {
    let counts: Vec<_> =
        submit_plan.jobs.iter().map(|planned| Counts::of(project_state, planned)).collect();
    if as_json {
        let start = submit_plan.jobs.iter().flat_map(|PlannedJob { job, plan, .. }| {
            plan.start.iter().map(move |run| {
                let (params, command) = (run.params.to_plain_json(), preview(job, run));
                json!({"id": run.id, "job": job.name, "params": params, "rep": run.id.rep,
                       "command": command, "from": run.parent_id()})
            })
        });
        let slurm = on_cluster.map(|preview| packing::of(preview, &submit_plan.starting()));
        return ui::json(
            &json!({"jobs": counts, "start": start.collect::<Vec<_>>(), "slurm": slurm}),
        );
    }
    for (PlannedJob { job, plan, hold, winners, .. }, counts) in submit_plan.jobs.iter().zip(counts)
    {
        if matches!(hold, Some(Hold::Winners(_))) {
            continue;
        }
        winners.iter().for_each(ui::say);
        let Counts { done, stopped, bad, missing, failed, live, redo, .. } = counts;
        let [done, missing, failed] = [done, missing, failed].map(|n| thousands(n as u128));
        let mut line = format!("{done} done, {missing} missing, {failed} failed");
        let more =
            [(stopped, "stopped"), (bad, "counted as bad"), (live, "under way"), (redo, "to redo")];
        if more.iter().any(|&(number, _)| number > 0) {
            line = format!("{line}, {}", nonzero(&more));
        }
        ui::result(format_args!("{}: {line}", ui::paint(ui::BOLD, &job.name)))?;
        if plan.start.iter().any(|run| run.is_undrawn) {
            ui::result("  Each run's values are drawn when it starts. These are examples.")?;
        }
        for (number, run) in (0..).zip(&plan.start).take(PREVIEWS) {
            let run = &run.with_example(job, number);
            let from = run.parent_id().map(|id| format!("  (from {id})")).unwrap_or_default();
            ui::result(format_args!("  {}  {}{from}", run.id, printable(&preview(job, run))))?;
        }
        if let more @ 1.. = plan.start.len().saturating_sub(PREVIEWS) {
            ui::result(format_args!("  and {} more", thousands(more as u128)))?;
        }
    }
    if let Some(preview) = on_cluster {
        packing::show(preview, &submit_plan.starting())?;
    }
    mention_stale(submit_plan, how_to_redo);
    held(submit_plan);
    ui::say(format_args!("A real run would start {}.", count(submit_plan.runs().count(), "run")));
    Ok(())
}
