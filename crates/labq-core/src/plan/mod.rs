//! The difference between what a sweep asks for and what exists.

mod earlier;
mod seeds;

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};

use crate::UserError;
use crate::grid::MAX_RUNS;
use crate::inputs::Batches;
use crate::inventory::{Configuration, Inventory, JobRuns, Run};
use crate::job::{Job, Sweep};
use crate::pipeline::SourceRuns;
use crate::run::{RunId, State, config_folder, run_name};
use crate::submission::PlannedRun;
use crate::text::count;
use crate::value::Params;
use earlier::{Orphans, check_earlier};
pub(crate) use seeds::run_seed;
pub use seeds::seed_of;
use seeds::{seed, seed_base};

/// What a sweep's `reps` counts.
#[derive(Clone, Copy)]
pub enum Reps<'a> {
    /// The total that each configuration should have.
    Total,
    /// Like `Total`, but the finished runs that this function picks are done again.
    Redoing(&'a dyn Fn(&Configuration, &Run) -> bool),
    /// Like `Total`, but these runs, which went to the trash in order to be done again, start too.
    Replacing(&'a BTreeSet<RunId>),
    /// The number of runs to add, however many exist.
    Additional,
}

/// What must be done so that a job has all the runs that its sweep asks for.
#[derive(Debug, Default)]
pub struct Plan {
    /// The requested runs that are done or live.
    pub existing: Vec<RunId>,
    /// The other runs of a search, if only some are asked for by name. New draws learn from them too.
    pub unselected: Vec<RunId>,
    /// The finished runs that must go to the trash, since `start` has them again.
    pub redo: Vec<RunId>,
    /// The runs that must go to the trash because `start` has their input files in other batches.
    pub rebatched: Vec<RunId>,
    /// The runs to submit: missing ones, and unsuccessful ones under their old names.
    pub start: Vec<PlannedRun>,
    pub warnings: Vec<String>,
}

impl Plan {
    pub fn to_trash(&self) -> impl Iterator<Item = &RunId> {
        self.redo.iter().chain(&self.rebatched)
    }

    /// Returns the new configuration numbers that its runs pass over.
    pub fn skipped(&self, known: Option<&JobRuns>) -> BTreeSet<u32> {
        let highest = known.map_or(0, |known| known.highest);
        let taken: BTreeSet<u32> = self.start.iter().map(|run| run.id.config).collect();
        let new = highest.saturating_add(1)..taken.last().copied().unwrap_or(0);
        new.filter(|number| !taken.contains(number)).collect()
    }

    /// Returns the runs to start, for checks on their values. Those that have yet to be drawn come
    /// as examples, which between them have every choice of the space.
    pub fn possible_runs(&self, job: &Job) -> Cow<'_, [PlannedRun]> {
        let undrawn = self.start.iter().find(|run| run.is_undrawn);
        let Some((search, undrawn)) = job.search.as_ref().zip(undrawn) else {
            return Cow::Borrowed(&self.start);
        };
        let examples = (0..search.space.example_count()).map(|it| undrawn.with_example(job, it));
        self.start.iter().filter(|run| !run.is_undrawn).cloned().chain(examples).collect()
    }
}

/// Plans one job. New runs get `time` in their names.
pub fn plan(
    sweep: &Sweep,
    reps: Reps<'_>,
    inventory: &Inventory,
    time: &str,
) -> Result<Plan, UserError> {
    if let Some(search) = &sweep.job.search {
        return crate::search::plan(sweep, search, reps, inventory, time, &|_, _| false);
    }
    let no_runs = JobRuns::default();
    let known = inventory.jobs.get(&sweep.job.name).unwrap_or(&no_runs);
    let mut earlier = known.earlier.clone();
    earlier.overlay(&sweep.earlier);
    for name in sweep.earlier.names() {
        check_earlier(sweep, known, name)?;
    }

    // A configuration that lacks a declared parameter, whether it is stored or requested, has that
    // parameter's earlier value.
    let identity = |params: &Params| {
        let mut filled = params.clone();
        filled.fill_from(&earlier);
        filled.identity()
    };

    // Several folders can hold one configuration: the original Ludwig raced, and a declared
    // earlier value can join two.
    let mut folders: HashMap<String, Vec<(u32, &Configuration)>> = HashMap::new();
    for (&number, config) in &known.configs {
        folders.entry(identity(&config.params)).or_default().push((number, config));
    }

    let skipped = known.skipped.iter().copied().filter(|it| !known.configs.contains_key(it));
    let mut planner = Planner {
        sweep,
        reps,
        time,
        skipped: skipped.collect(),
        highest: known.highest,
        plan: Plan::default(),
    };
    let mut orphans = Orphans::new(sweep, known, &earlier);
    let mut requested = HashSet::new();
    let mut warnings = BTreeSet::new();
    let points = sweep.grid.configurations(sweep.reps)?;
    let alone = |params| (params, &SourceRuns::Shared(None));
    let configurations: Box<dyn Iterator<Item = (Params, &SourceRuns)>> = match &sweep.job.each {
        Some(each) => {
            let batches = Batches::new(&sweep.files, each.batch, known, &earlier);
            Box::new(planner.in_batches(points, &batches)?.into_iter().map(alone))
        }
        None if sweep.job.from.is_some() => Box::new(sweep.on_sources(points)?.into_iter()),
        None => Box::new(points.map(alone)),
    };
    for (params, parents) in configurations {
        let identity = identity(&params);
        let matching = folders.get(&identity).map_or(&[][..], Vec::as_slice);
        if !requested.insert(identity) {
            continue;
        }
        match matching.first() {
            Some((_, config)) => warnings.extend(type_change(config, &params)),
            None => orphans.look_for(&params),
        }
        if let [(_, one), (_, other), ..] = matching {
            let (one, other) = (&one.folder, &other.folder);
            warnings
                .insert(format!("{one} and {other} hold one configuration, and count together"));
        }
        planner.add(params, parents, matching)?;
    }
    if requested.is_empty() && sweep.job.each.is_none() && sweep.has_sources() {
        let message = format!("`exclude` leaves no configuration of {}", sweep.job.name);
        return Err(UserError::new(message, "ask for other values, or shorten `exclude`"));
    }
    let mut plan = planner.plan;
    // A cluster can then give the children of one parent the same workers.
    plan.start.sort_by(|a, b| a.parent_id().cmp(&b.parent_id()));
    plan.warnings.extend(warnings.into_iter().take(3));
    plan.warnings.extend(orphans.warning());
    Ok(plan)
}

struct Planner<'a> {
    sweep: &'a Sweep,
    reps: Reps<'a>,
    time: &'a str,
    skipped: BTreeSet<u32>,
    highest: u32,
    plan: Plan,
}

impl Planner<'_> {
    /// Splits each grid point into one configuration for each batch of input files.
    fn in_batches(
        &mut self,
        points: impl Iterator<Item = Params>,
        batches: &Batches<'_>,
    ) -> Result<Vec<Params>, UserError> {
        let job = &self.sweep.job.name;
        let mut all = Vec::new();
        for point in points {
            let split = batches.split(&point, |config, run| self.should_redo(config, run));
            let id = |(config, rep)| RunId { job: job.clone(), config, rep };
            self.plan.rebatched.extend(split.dissolved.into_iter().map(id));
            all.extend(split.configurations);
            if all.len() as u128 * u128::from(self.sweep.reps) > MAX_RUNS {
                let message = format!("{job} has over {}", count(MAX_RUNS, "run"));
                return Err(UserError::new(message, "raise its `batch`"));
            }
        }
        Ok(all)
    }

    fn should_redo(&self, config: &Configuration, run: &Run) -> bool {
        let is_picked = matches!(self.reps, Reps::Redoing(picks) if picks(config, run));
        is_picked && run.state() == State::Done && !config.unreadable
    }

    /// Gives out the number of a new configuration.
    fn next_number(&mut self) -> Result<u32, UserError> {
        if let Some(number) = self.skipped.pop_first() {
            return Ok(number);
        }
        self.highest = self.highest.checked_add(1).ok_or_else(|| {
            let job = &self.sweep.job.name;
            let message = format!("{job} has a folder named param_{}", self.highest);
            UserError::new(message, "rename it, so that there is a higher number to give out")
        })?;
        Ok(self.highest)
    }

    /// Plans the runs of one configuration. `matching` has the stored folders that hold it.
    fn add(
        &mut self,
        params: Params,
        parents: &SourceRuns,
        matching: &[(u32, &Configuration)],
    ) -> Result<(), UserError> {
        let job = &self.sweep.job.name;
        let id = |config, rep| RunId { job: job.clone(), config, rep };
        let parent_of = |rep| parents.parent_of(rep).cloned().map(Box::new);
        let seed_for = |base, rep| parents.seed_of(rep).unwrap_or_else(|| seed(base, rep));

        let is_additional = matches!(self.reps, Reps::Additional);
        let mut taken = HashSet::new();
        let mut have = 0;
        for &(number, config) in matching {
            for (&rep, run) in config.runs.iter().filter(|(rep, _)| parents.has(**rep)) {
                let counts = !is_additional && run.state().has_result_in_sight();
                if counts && self.should_redo(config, run) {
                    self.plan.redo.push(id(number, rep));
                    self.plan.start.push(PlannedRun {
                        id: id(number, rep),
                        folder: config.folder.clone(),
                        name: run_name(self.time, rep),
                        seed: seed_for(seed_base(job, &config.params), rep),
                        parent: parent_of(rep),
                        earlier_attempts: 0,
                        params: params.clone(),
                        is_undrawn: false,
                    });
                } else if counts {
                    self.plan.existing.push(id(number, rep));
                }
                have += u32::from(counts);
                if counts || is_additional {
                    taken.insert(rep);
                }
            }
        }

        let stored = matching.iter().find(|(_, config)| !config.unreadable);
        let mut missing = self.sweep.reps.saturating_sub(have) as usize;
        if let (Reps::Replacing(trashed), Some(&(number, _))) = (self.reps, stored) {
            let own = trashed.range(id(number, 0)..=id(number, u32::MAX));
            missing = missing.max(own.filter(|id| !taken.contains(&id.rep)).count());
        }
        let is_free = |rep: &u32| !taken.contains(rep);
        let reps: Vec<u32> = match parents {
            SourceRuns::Shared(_) => (0..).filter(is_free).take(missing).collect(),
            SourceRuns::Each(_) if self.sweep.reps == 0 => Vec::new(),
            SourceRuns::Each(runs) => {
                runs.iter().map(|(it, _)| it.id.rep).filter(is_free).collect()
            }
        };
        if reps.is_empty() {
            return Ok(());
        }
        let (number, folder) = match stored {
            Some(&(number, config)) => (number, config.folder.clone()),
            None => {
                let number = self.next_number()?;
                (number, config_folder(number))
            }
        };
        // Seeds come from the stored values, so that declaring an earlier value changes no seed.
        let base = seed_base(job, stored.map_or(&params, |(_, config)| &config.params));
        for rep in reps {
            let previous: Option<&Run> = stored.and_then(|(_, config)| config.run(rep));
            self.plan.start.push(PlannedRun {
                id: id(number, rep),
                folder: folder.clone(),
                name: match previous {
                    Some(run) if !run.needs_new_name => run.name.clone(),
                    _ => run_name(self.time, rep),
                },
                seed: seed_for(base, rep),
                parent: parent_of(rep),
                earlier_attempts: previous.map_or(0, |run| run.attempts),
                params: params.clone(),
                is_undrawn: false,
            });
        }
        Ok(())
    }
}

/// Returns a warning if a value differs from the stored one only in its type.
fn type_change(stored: &Configuration, params: &Params) -> Option<String> {
    params.iter().find_map(|(name, value)| {
        let old = stored.params.get(name).filter(|old| !old.same_types(value))?;
        Some(format!("{name}={value} counts as the stored {name}={old}: they differ only in type"))
    })
}

#[cfg(test)]
mod tests;
