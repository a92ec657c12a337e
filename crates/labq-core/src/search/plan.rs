//! The difference between a search's budget and the configurations that exist.

use super::Search;
use crate::UserError;
use crate::inventory::{Configuration, Inventory, JobRuns, Run};
use crate::job::Sweep;
use crate::plan::{Plan, Reps, run_seed};
use crate::run::{ExitKind, RunId, State, config_folder, run_name};
use crate::submission::PlannedRun;
use crate::text::count;
use crate::value::Params;

/// Plans a job that searches. New runs get `time` in their names.
///
/// A configuration counts towards the budget if it lies in the space, and its run is under way, has
/// ended well, or has failed by its own fault. A failed run is tried again only if it `is_excused`, or
/// if no run has ever got anywhere.
pub fn plan(
    sweep: &Sweep,
    search: &Search,
    reps: Reps<'_>,
    inventory: &Inventory,
    time: &str,
    is_excused: &dyn Fn(&Configuration, &Run) -> bool,
) -> Result<Plan, UserError> {
    let job = &sweep.job.name;
    if sweep.reps > 1 {
        return Err(UserError::new(
            format!("{job} searches, and so runs each configuration once"),
            format!(
                "repeat the best ones in another job, with from = {{ job = \"{job}\", best = 3 }}"
            ),
        ));
    }
    let no_runs = JobRuns::default();
    let known = inventory.jobs.get(job).unwrap_or(&no_runs);
    let mut planner = Planner { sweep, search, reps, time, known, plan: Plan::default(), spent: 0 };
    let members: Vec<_> = known.configs.iter().filter(|(_, it)| planner.is_member(it)).collect();
    let mut runs = members.iter().flat_map(|(_, config)| config.runs.values());
    // With `max_failures`, trying the first failures again would cancel the rest each time.
    let may_blame_values =
        sweep.job.max_failures.is_some() || runs.any(|run| !run.state().is_unsuccessful());
    let is_settled = |config: &Configuration, run: &Run| {
        may_blame_values && is_own_failure(sweep, config, run) && !is_excused(config, run)
    };
    let mut unfinished = Vec::new();
    for &(&number, config) in &members {
        if !planner.keep(number, config, is_settled) && !config.is_undrawn {
            unfinished.extend(config.runs.iter().next().map(|(&rep, run)| (number, rep, &**run)));
        }
    }
    // A number that no draw has used is given out again, unless its host may yet make one.
    for (&number, config) in known.configs.iter().filter(|(_, config)| config.is_undrawn) {
        let is_free = |run: &&Run| run.state().is_unsuccessful() && !run.progress.is_abandoned;
        unfinished.extend(config.run(0).filter(is_free).map(|run| (number, 0, run)));
    }

    let budget = planner.budget();
    let is_waiting = |config: &Configuration| {
        config.is_undrawn && config.runs.values().any(|run| run.state() == State::Queued)
    };
    if planner.spent > budget && members.iter().any(|(_, config)| is_waiting(config)) {
        planner.plan.warnings.push(format!(
            "{job} has more runs than its budget; `labq cancel {job} --state queued` drops those \
             that have not started"
        ));
    }
    let missing = budget.saturating_sub(planner.spent) as usize;
    let fresh = missing.saturating_sub(unfinished.len());
    for (number, rep, run) in unfinished.into_iter().take(missing) {
        planner.start(number, rep, Some(run));
    }
    for offset in 1..=fresh as u32 {
        let number = known.highest.checked_add(offset).ok_or_else(|| {
            let message = format!("{job} has a folder named param_{}", known.highest);
            UserError::new(message, "rename it, so that there is a higher number to give out")
        })?;
        planner.start(number, 0, None);
    }
    Ok(planner.plan)
}

/// Whether a run has failed in a way that speaks against its configuration.
fn is_own_failure(sweep: &Sweep, config: &Configuration, run: &Run) -> bool {
    let is_own_fault = run.progress.exit.as_ref().is_some_and(|exit| match exit.kind {
        // Without an exit code, it is labq or the machine that has failed.
        ExitKind::Error => exit.code.is_some() || exit.is_out_of_memory,
        ExitKind::Timeout => sweep.job.resume.is_none(),
        _ => false,
    });
    run.state() == State::Failed && is_own_fault && !config.is_undrawn
}

struct Planner<'a> {
    sweep: &'a Sweep,
    search: &'a Search,
    reps: Reps<'a>,
    time: &'a str,
    known: &'a JobRuns,
    plan: Plan,
    /// How many configurations count towards the budget.
    spent: u32,
}

impl Planner<'_> {
    fn id(&self, config: u32, rep: u32) -> RunId {
        RunId { job: self.sweep.job.name.clone(), config, rep }
    }

    /// Returns a configuration's parameters, with the earlier values filled in.
    fn params_of(&self, config: &Configuration) -> Params {
        let mut params = config.params.clone();
        params.fill_from(&self.sweep.earlier);
        params.fill_from(&self.known.earlier);
        params
    }

    /// Whether a configuration has the job's fixed values, and lies in the space or will.
    fn is_member(&self, config: &Configuration) -> bool {
        let space = &self.search.space;
        let fixed_part = |mut params: Params| {
            params.fill_from(&self.sweep.earlier);
            params.fill_from(&self.known.earlier);
            params.retain(|name| space.get(name).is_none());
            params.identity()
        };
        !config.unreadable
            && fixed_part(config.params.clone()) == fixed_part(self.sweep.grid.defaults.clone())
            && (config.is_undrawn || space.locate(&self.params_of(config)).is_some())
    }

    /// Returns how many configurations are asked for, and warns if the space has too few.
    fn budget(&mut self) -> u32 {
        let (job, budget) = (&self.sweep.job.name, self.search.budget * self.sweep.reps);
        match self.search.space.size().filter(|&size| size < u128::from(budget)) {
            Some(size) => {
                let size_text = count(size, "configuration");
                self.plan.warnings.push(format!("the space of {job} has only {size_text}"));
                size as u32
            }
            None => budget,
        }
    }

    /// Keeps or redoes those runs of a configuration that count, and returns whether there are any.
    fn keep(
        &mut self,
        number: u32,
        config: &Configuration,
        is_settled: impl Fn(&Configuration, &Run) -> bool,
    ) -> bool {
        let before = self.plan.existing.len() + self.plan.start.len();
        for (&rep, run) in &config.runs {
            let is_picked = matches!(self.reps, Reps::Redoing(picks) if picks(config, run));
            if is_picked && matches!(run.state(), State::Done | State::Stopped) {
                self.plan.redo.push(self.id(number, rep));
                self.start(number, rep, None);
            } else if !run.state().is_unsuccessful() || (is_settled(config, run) && !is_picked) {
                self.plan.existing.push(self.id(number, rep));
            }
        }
        if let Reps::Replacing(trashed) = self.reps {
            let own = trashed.range(self.id(number, 0)..=self.id(number, u32::MAX));
            for id in own.filter(|id| !config.runs.contains_key(&id.rep)) {
                self.start(number, id.rep, None);
            }
        }
        let counts = self.plan.existing.len() + self.plan.start.len() > before;
        self.spent += u32::from(counts);
        counts
    }

    /// Plans a run, which keeps its configuration's values if those have been drawn.
    fn start(&mut self, number: u32, rep: u32, previous: Option<&Run>) {
        let stored = self.known.configs.get(&number);
        let drawn = stored.filter(|config| !config.is_undrawn);
        let mut fixed = self.sweep.grid.defaults.clone();
        fixed.retain(|name| self.search.space.get(name).is_none());
        self.plan.start.push(PlannedRun {
            id: self.id(number, rep),
            folder: stored.map_or_else(|| config_folder(number), |config| config.folder.clone()),
            name: match previous {
                Some(run) if !run.needs_new_name => run.name.clone(),
                _ => run_name(self.time, rep),
            },
            seed: drawn.map_or(0, |config| run_seed(&self.sweep.job.name, &config.params, rep)),
            earlier_attempts: previous.map_or(0, |run| run.attempts),
            params: drawn.map_or(fixed, |config| self.params_of(config)),
            parent: None,
            is_undrawn: drawn.is_none(),
        });
    }
}
