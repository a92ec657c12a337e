//! Finds the runs or the winners that a job with `from` builds on.

use std::collections::BTreeSet;

use labq_core::UserError;
use labq_core::inventory::RunRef;
use labq_core::job::Sweep;
use labq_core::pipeline::{self, Best, FROM, Parent, Source, SourceRuns};
use labq_core::run::{RunId, State};
use labq_core::text::{count, first_few, printable};
use labq_store::metrics::Extent;
use labq_store::project_state::ProjectState;
use labq_view::winners::{Winner, Winners};

use super::RequestedJob;
use super::plan::PlannedJob;
use crate::failure::Result;
use crate::metrics_cache::MetricsCache;
use crate::workspace::Workspace;

/// How often a run may have ended badly and still be waited for. Otherwise a run that always fails
/// would keep `labq run --detach` from ever getting to the winners.
const MOST_SETBACKS: usize = 1;

/// Which runs of an earlier stage a request may take as parents. By default it takes all.
#[derive(Debug, Clone, Default)]
pub struct ParentFilter {
    /// Those whose children the command has submitted already.
    pub served: BTreeSet<RunId>,
    /// The only ones to take now, if the command may yet replace the others.
    pub settled: Option<BTreeSet<RunId>>,
}

/// What a job builds on.
#[derive(Debug, Default)]
pub struct Sources {
    pub sources: Vec<Source>,
    /// A sentence that names the winners.
    pub note: Option<String>,
    pub warnings: Vec<String>,
    pub parents: Parents,
}

/// Which runs of the earlier job are taken as parents, and why others are not.
#[derive(Debug, Default)]
pub struct Parents {
    /// The runs of an earlier stage that are taken.
    pub taken: Vec<RunId>,
    /// Whether some have left bad files out.
    pub are_partial: bool,
    /// Whether some are unfinished on another target.
    pub are_elsewhere: bool,
}

impl Sources {
    /// Returns the runs of the earlier job that are done, under way or about to start, and on which
    /// runs on `target` can be built now.
    pub fn of_runs(
        project_state: &ProjectState,
        RequestedJob { sweep, parents: ParentFilter { served, settled }, .. }: &RequestedJob,
        earlier: &PlannedJob,
        target: &str,
    ) -> Self {
        let (mut parents, mut skipped) = (Parents::default(), served.clone());
        let is_new = |found: &RunRef<'_>| sweep.reps > 0 && !served.contains(&found.id());
        for found in earlier.existing(project_state).filter(is_new) {
            let run = found.run;
            let is_elsewhere = run.awaits_download
                || settled.as_ref().is_some_and(|settled| !settled.contains(&found.id()))
                || run.state() == State::Unknown
                || (run.state().is_live() && run.origin.target.as_deref() != Some(target));
            if run.progress.is_partial() && !sweep.job.allow_partial {
                parents.are_partial = true;
                skipped.insert(found.id());
            } else if earlier.is_idle && is_elsewhere {
                parents.are_elsewhere = true;
                skipped.insert(found.id());
            } else if earlier.is_idle {
                parents.taken.push(found.id());
            }
        }
        let (inventory, values) = (&project_state.inventory, &earlier.earlier_values);
        let takes = |found: &RunRef<'_>| !skipped.contains(&found.id());
        let sources = pipeline::sources(inventory, &earlier.plan, values, takes);
        Self { sources, parents, ..Self::default() }
    }

    /// Returns the winners among the configurations that the earlier job describes now.
    pub fn of_winners(
        workspace: &Workspace,
        project_state: &ProjectState,
        sweep: &Sweep,
        earlier: &PlannedJob,
        best: &Best,
    ) -> Result<Self> {
        let (job, from) = (&sweep.job, sweep.job.from.as_deref().unwrap_or_default());
        let cannot = |error: UserError| {
            UserError::new(
                format!("{} has no winners to take: {}", job.name, error.message),
                error.help,
            )
        };
        let described =
            earlier.plan.existing.iter().chain(earlier.plan.start.iter().map(|it| &it.id));
        let described: BTreeSet<u32> = described.map(|id| id.config).collect();
        let runs = project_state.inventory.runs_of(from);
        let runs: Vec<RunRef<'_>> =
            runs.filter(|found| described.contains(&found.number)).collect();
        if let Some(found) = runs.iter().find(|found| found.run.awaits_download) {
            let message = format!("the result of {} is still on its host", found.id());
            return Err(cannot(UserError::new(message, "download it with `labq fetch`")).into());
        } else if runs.iter().all(|found| found.run.state() != State::Done) {
            let message = format!("no run of {from} is done");
            return Err(cannot(UserError::new(message, format!("see `labq why {from}`"))).into());
        }
        let studies =
            MetricsCache::new(Vec::new(), Extent::Last).studies(workspace, project_state, &runs)?;
        let study = studies.into_iter().next().unwrap_or_default();
        let Winners { metric, goal, rows, seeds } =
            Winners::of(&study, best.metric.as_deref(), best.count).map_err(cannot)?;

        let mut warnings = Vec::new();
        if rows.len() < best.count as usize {
            let (name, only) = (&job.name, count(rows.len(), "configuration"));
            warnings.push(format!(
                "{name} asks for the best {}, and {from} has {only} to rank",
                best.count
            ));
        }
        let has_own = |name: &&String| sweep.grid.names().contains(&name.as_str());
        if let Some(seed) =
            seeds.iter().find(|name| !has_own(name)).filter(|_| !job.mentions("seed"))
        {
            warnings.push(format!(
                "{} gets fresh seeds in place of the `{}` of {from}, but its command has no {{seed}}",
                job.name,
                printable(seed)
            ));
        }
        let names = rows.iter().flatten().map(|it| format!("{from}.{}", it.run.config));
        let note = format!(
            "The best of {from} by {} ({}): {}",
            printable(&metric),
            goal.phrase(),
            first_few(names, 10)
        );
        // A run that does not read the winner's files is not made from them.
        let source = |Winner { params, run }| {
            let found = project_state.inventory.get(&run).filter(|_| job.mentions(FROM));
            Source { params, runs: SourceRuns::Shared(found.as_ref().map(Parent::from)) }
        };
        let sources = rows.into_iter().flatten().map(source).collect();
        Ok(Self { sources, note: Some(note), warnings, parents: Parents::default() })
    }
}

/// Whether a job has runs to come that could change its winners.
pub fn is_undecided(project_state: &ProjectState, earlier: &PlannedJob) -> bool {
    let inventory = &project_state.inventory;
    let submissions = |found: RunRef<'_>| found.run.ledger_refs.len();
    let mut live = inventory.runs_of(&earlier.job.name).filter(|found| found.run.state().is_live());
    let is_retried_again = |found: RunRef<'_>| {
        found.run.state().is_unsuccessful() && submissions(found) > MOST_SETBACKS
    };
    live.any(|found| submissions(found) <= MOST_SETBACKS + 1)
        || !earlier
            .plan
            .start
            .iter()
            .all(|run| inventory.get(&run.id).is_some_and(is_retried_again))
}
