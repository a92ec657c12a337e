//! The difference between what a sweep asks for and what exists.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use crate::UserError;
use crate::grid::MAX_RUNS;
use crate::inputs::Batches;
use crate::inventory::{Configuration, Inventory, JobRuns, Run, RunRef};
use crate::job::{Job, LUDWIG_JOB, Sweep};
use crate::pipeline::SourceRuns;
use crate::provenance::Provenance;
use crate::run::{RunId, State, config_folder, run_name};
use crate::submission::PlannedRun;
use crate::text::{count, printable};
use crate::value::{Params, Value};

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

/// Returns the seed of a run that exists.
pub fn seed_of(found: &RunRef<'_>) -> u32 {
    found.run.origin.seed.unwrap_or_else(|| run_seed(found.job, &found.config.params, found.rep))
}

/// Returns the seed of a configuration's replication.
pub(crate) fn run_seed(job: &str, params: &Params, rep: u32) -> u32 {
    seed(seed_base(job, params), rep)
}

fn seed_base(job: &str, params: &Params) -> u32 {
    let hash = blake3::hash(format!("{job}\0{}", params.identity()).as_bytes());
    let [a, b, c, d, ..] = *hash.as_bytes();
    u32::from_le_bytes([a, b, c, d])
}

/// Returns a replication's seed. It is below 2³¹, which every library accepts. The step is odd, so
/// that each replication gets its own seed.
fn seed(base: u32, rep: u32) -> u32 {
    base.wrapping_add(rep.wrapping_mul(0x9E37_79B1)) & 0x7FFF_FFFF
}

/// Returns a warning if a value differs from the stored one only in its type.
fn type_change(stored: &Configuration, params: &Params) -> Option<String> {
    params.iter().find_map(|(name, value)| {
        let old = stored.params.get(name).filter(|old| !old.same_types(value))?;
        Some(format!("{name}={value} counts as the stored {name}={old}: they differ only in type"))
    })
}

/// Refuses an earlier value for a name that labq itself filled in for the finished runs, as it
/// does `{seed}`. Each of them had a value of its own.
fn check_earlier(sweep: &Sweep, known: &JobRuns, name: &str) -> Result<(), UserError> {
    let job = &sweep.job;
    let placeholder = format!("{{{name}}}");
    let command = job.command_id();
    let variable = format!("LABQ_{}", name.to_uppercase());
    let has_used = |provenance: &Arc<Provenance>| {
        provenance.text.contains(&placeholder)
            || provenance.text.contains(&variable)
            || (provenance.command.as_ref() == Some(&command) && job.mentions(name))
    };
    let older = known.configs.values().filter(|config| config.params.get(name).is_none());
    let mut done = older.flat_map(|config| config.runs.values());
    if !done.any(|run| run.state() == State::Done && run.origin.provenance.iter().any(has_used)) {
        return Ok(());
    }
    Err(UserError::new(
        format!(
            "the older runs of {} had no parameter `{name}`, but labq's own {placeholder}, so no \
             earlier value is true of them",
            job.name
        ),
        format!("drop `{name}` from the earlier values; each run.json has what its run really got"),
    ))
}

/// Finds results that would count but for parameters that were added since.
struct Orphans<'a> {
    sweep: &'a Sweep,
    /// The parameters that the newest such configuration lacks.
    added: Vec<&'a str>,
    /// The number of finished runs, by the identity of their configuration.
    finished: HashMap<String, usize>,
    found: usize,
    example: Option<Params>,
}

impl<'a> Orphans<'a> {
    fn new(sweep: &'a Sweep, known: &JobRuns, earlier: &Params) -> Self {
        let mut orphans =
            Self { sweep, added: Vec::new(), finished: HashMap::new(), found: 0, example: None };
        let names = sweep.grid.names();
        for config in known.configs.values().rev() {
            let lacks = |name: &&str| config.params.get(name).or(earlier.get(name)).is_none();
            let added: Vec<&str> = names.iter().copied().filter(lacks).collect();
            let done = config.runs.values().filter(|run| run.state() == State::Done).count();
            if done > 0 && !added.is_empty() && (orphans.added.is_empty() || added == orphans.added)
            {
                let mut params = config.params.clone();
                params.fill_from(earlier);
                orphans.finished.insert(params.identity(), done);
                orphans.added = added;
            }
        }
        // Programs also get labq's seed through a variable, which no command shows.
        let is_labqs_own =
            |name: &&str| *name == "seed" || check_earlier(sweep, known, name).is_err();
        if orphans.added.iter().any(is_labqs_own) {
            orphans.finished.clear();
        }
        orphans
    }

    fn look_for(&mut self, params: &Params) {
        if self.finished.is_empty() {
            return;
        }
        let mut older = params.clone();
        older.retain(|name| !self.added.contains(&name));
        if let Some(done) = self.finished.remove(&older.identity()) {
            self.found += done;
            self.example.get_or_insert_with(|| params.clone());
        }
    }

    fn warning(self) -> Option<String> {
        let example = self.example?;
        let guess = |&name| Some((name, self.sweep.grid.defaults.get(name).or(example.get(name))?));
        let guesses = self.added.iter().filter_map(guess);
        let declaration = if self.sweep.job.name == LUDWIG_JOB {
            let items = guesses.map(|(name, value)| format!("'{name}': {}", python_literal(value)));
            format!("param2earlier = {{{}}} in params.py", items.collect::<Vec<_>>().join(", "))
        } else {
            let options = guesses.map(|(name, value)| format!("--earlier {name}={value}"));
            options.collect::<Vec<_>>().join(" ")
        };
        Some(format!(
            "{} has {} made before `{}` existed, and so not counted; to keep them, declare \
             the value they had, for example with {}",
            self.sweep.job.name,
            count(self.found, "finished run"),
            self.added.join("`, `"),
            printable(&declaration),
        ))
    }
}

/// Writes a plain value as Python, and any other as `...`, since the user knows best how to write
/// those.
fn python_literal(value: &Value) -> String {
    match value {
        Value::Bool(flag) => if *flag { "True" } else { "False" }.to_owned(),
        Value::Str(text) => format!("{text:?}"),
        Value::None | Value::Int(_) | Value::BigInt(_) | Value::Float(_) => value.to_string(),
        _ => "...".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Program;
    use crate::run::RunProgress;
    use crate::value::Value;

    fn sweep(reps: u32, options: &[&str]) -> Sweep {
        let mut sweep = Sweep { reps, ..Sweep::new(Job::new("j", Program::Shell("x".into()))) };
        for option in options {
            sweep.apply(&option.parse().unwrap()).unwrap();
        }
        sweep
    }

    /// Returns an inventory with one configuration, `a=1`, stored as `param_7`.
    fn inventory(runs: &[(u32, State)]) -> Inventory {
        let run = |&(rep, state)| {
            let progress = RunProgress { state, ..RunProgress::default() };
            (rep, Run { name: run_name("old", rep), progress, attempts: 2, ..Run::default() })
        };
        let config = Configuration {
            folder: "param_7".into(),
            params: Params::from_iter([("a", Value::Int(1))]),
            unreadable: false,
            is_undrawn: false,
            runs: runs.iter().map(run).map(|(rep, run)| (rep, Box::new(run))).collect(),
        };
        let job = JobRuns { configs: [(7, config)].into(), highest: 9, ..JobRuns::default() };
        Inventory { jobs: [("j".to_owned(), job)].into() }
    }

    fn started(plan: &Plan) -> Vec<String> {
        plan.start.iter().map(|run| format!("{}/{}", run.folder, run.name)).collect()
    }

    #[test]
    fn only_what_is_missing_or_unsuccessful_starts() {
        let known = inventory(&[(0, State::Done), (1, State::Failed), (3, State::Unknown)]);
        let plan = plan(&sweep(4, &["a=1"]), Reps::Total, &known, "new").unwrap();
        assert_eq!(started(&plan), ["param_7/old_num1", "param_7/new_num2"]);
        assert_eq!(plan.start[0].earlier_attempts, 2);
        assert_eq!(plan.existing.len(), 2);
    }

    #[test]
    fn new_numbers_exceed_every_one_ever_taken() {
        let plan = plan(&sweep(1, &["a=2,3"]), Reps::Total, &inventory(&[]), "new").unwrap();
        assert_eq!(started(&plan), ["param_010/new_num0", "param_011/new_num0"]);
    }

    #[test]
    fn additional_runs_continue_the_index() {
        let known = inventory(&[(0, State::Done), (1, State::Failed)]);
        let plan = plan(&sweep(1, &["a=1"]), Reps::Additional, &known, "new").unwrap();
        assert_eq!(started(&plan), ["param_7/new_num2"]);
    }

    #[test]
    fn an_earlier_value_adopts_old_runs_and_keeps_their_seeds() {
        let known = inventory(&[(0, State::Done)]);
        let before = plan(&sweep(2, &["a=1"]), Reps::Total, &known, "new").unwrap();

        let mut wider = sweep(2, &["a=1", "b=5"]);
        let orphaned = plan(&wider, Reps::Total, &known, "new").unwrap();
        assert_eq!(orphaned.start.len(), 2);
        assert!(orphaned.warnings[0].contains("--earlier b=5"), "{:?}", orphaned.warnings);

        wider.earlier.set("b", Value::Int(5));
        let adopted = plan(&wider, Reps::Total, &known, "new").unwrap();
        assert_eq!(started(&adopted), ["param_7/new_num1"]);
        assert_eq!(adopted.start[0].seed, before.start[0].seed);
        assert!(adopted.warnings.is_empty());
    }

    #[test]
    fn a_match_across_types_is_warned_of() {
        let known = inventory(&[(0, State::Done)]);
        let plan = plan(&sweep(1, &["a=1.0"]), Reps::Total, &known, "new").unwrap();
        assert!(plan.start.is_empty());
        assert!(plan.warnings[0].contains("differ only in type"));
    }
}
