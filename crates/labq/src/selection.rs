//! Finds the runs that the user names.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::inventory::RunRef;
use labq_core::job::TRIAL_PREFIX;
use labq_core::run::{RunId, State};
use labq_core::select::Selector;
use labq_core::text::{printable, suggest};
use labq_store::Store;
use labq_store::project_state::{Focus, ProjectState, only_job};

#[derive(Debug, Default, clap::Args)]
pub struct Selection {
    /// A run (train.3.0), a configuration (train.3), a job (train), or a folder in runs/
    #[arg(value_name = "RUN")]
    pub names: Vec<String>,
    /// Only runs in these states, such as failed,lost
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',')]
    pub states: Vec<State>,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.names.is_empty() && self.states.is_empty()
    }

    /// Returns the selected runs, in the order of their ids.
    pub fn apply<'a>(&self, project_state: &'a ProjectState) -> Result<Vec<RunRef<'a>>, UserError> {
        let mut runs = named(project_state, &self.names)?;
        runs.retain(|found| self.states.is_empty() || self.states.contains(&found.run.state()));
        Ok(runs)
    }
}

pub fn is_trial(job: &str) -> bool {
    job.starts_with(TRIAL_PREFIX)
}

/// Returns the part of a project that has the named runs, if that can be told without reading it.
pub fn focus(store: &Store, names: &[String]) -> Option<Focus> {
    let only_job = LazyCell::new(|| only_job(store));
    let selector = |name: &String| match name {
        _ if name.contains('/') => None,
        _ if lacks_job(name) => Selector::parse(&format!("{}.{name}", only_job.as_ref()?)),
        _ => Selector::parse(name),
    };
    if names.is_empty() { None } else { names.iter().map(selector).collect() }
}

/// Returns whether a name is like `3.0`.
fn lacks_job(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_digit())
}

/// Returns the named runs in the order of their ids. No name at all means every run.
pub fn named<'a>(
    project_state: &'a ProjectState,
    names: &[String],
) -> Result<Vec<RunRef<'a>>, UserError> {
    let all: Vec<RunRef<'a>> = project_state.inventory.runs().collect();
    if names.is_empty() {
        return Ok(all);
    }
    let ids = Ids::new(all.iter().map(RunRef::id), "`labq status` lists the runs");
    let folders: LazyCell<BTreeMap<PathBuf, usize>, _> = LazyCell::new(|| {
        let folder = |found: &RunRef<'_>| {
            project_state.store.run_folder(found.job, &found.config.folder, &found.run.name)
        };
        all.iter().map(folder).zip(0..).collect()
    });
    let mut chosen: BTreeSet<usize> = BTreeSet::new();
    for name in names {
        match ids.find(name) {
            Ok(positions) => chosen.extend(positions),
            Err(error) => {
                // The name may be that of a folder in `runs/`.
                let Some(path) = path_in_runs(project_state, name) else { return Err(error) };
                let inside = folders
                    .range(path.clone()..)
                    .take_while(|(folder, _)| folder.starts_with(&path));
                let positions: Vec<usize> = inside.map(|(_, &position)| position).collect();
                if positions.is_empty() {
                    return Err(error);
                }
                chosen.extend(positions);
            }
        }
    }
    Ok(chosen.into_iter().map(|position| all[position]).collect())
}

/// An index from run ids to their positions in some list.
#[derive(Debug)]
pub struct Ids {
    sorted: BTreeSet<(RunId, usize)>,
    jobs: BTreeSet<String>,
    listing_help: &'static str,
}

impl Ids {
    pub fn new(ids: impl Iterator<Item = RunId>, listing_help: &'static str) -> Self {
        let sorted: BTreeSet<(RunId, usize)> = ids.zip(0..).collect();
        let jobs: BTreeSet<&String> = sorted.iter().map(|(id, _)| &id.job).collect();
        Self { jobs: jobs.into_iter().cloned().collect(), sorted, listing_help }
    }

    /// Returns the positions that a name stands for. Where there is one job, `3.0` will do.
    pub fn find(&self, name: &str) -> Result<Vec<usize>, UserError> {
        let mut real_jobs = self.jobs.iter().filter(|job| !is_trial(job));
        let selector = Selector::parse(&match (real_jobs.next(), real_jobs.next()) {
            (Some(job), None) if lacks_job(name) => {
                format!("{job}.{name}")
            }
            _ => name.to_owned(),
        });
        let matching = |selector: &Selector| -> Vec<usize> {
            let from_first = self.sorted.range((selector.first(), 0)..);
            from_first
                .take_while(|(id, _)| selector.matches(id))
                .map(|&(_, position)| position)
                .collect()
        };
        selector.as_ref().map(matching).filter(|found| !found.is_empty()).ok_or_else(|| {
            let help = match &selector {
                Some(Selector { job, .. }) if !self.jobs.is_empty() && !self.jobs.contains(job) => {
                    let jobs = self.jobs.iter().map(String::as_str);
                    format!("a name starts with its job; {}", suggest(job, jobs))
                }
                _ => self.listing_help.to_owned(),
            };
            UserError::new(format!("`{}` names no run", printable(name)), help)
        })
    }
}

/// Returns the path that a name stands for, if it is below `runs/`, which may be a link to a larger
/// disk.
fn path_in_runs(project_state: &ProjectState, name: &str) -> Option<PathBuf> {
    let path = Path::new(name).canonicalize().ok()?;
    let runs = project_state.store.runs();
    let inside = path.strip_prefix(runs.canonicalize().ok()?).ok()?;
    // `runs` itself would select far more than was meant.
    if inside.file_name().is_some() { Some(runs.join(inside)) } else { None }
}
