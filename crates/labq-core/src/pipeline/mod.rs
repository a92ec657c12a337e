//! Pipelines: each run of a job with `from` has its own earlier run, which is its *parent*.

mod lineage;

use serde::{Deserialize, Serialize};

use crate::UserError;
use crate::grid::MAX_RUNS;
use crate::inputs::INPUTS;
use crate::inventory::{Inventory, RunRef};
use crate::job::{Sweep, TRIAL_PREFIX};
use crate::plan::{Plan, seed_of};
use crate::run::RunId;
use crate::submission::PlannedRun;
use crate::text::{count, thousands};
use crate::value::Params;
pub use lineage::Lineages;

/// The placeholder for the files of a run's parent.
pub const FROM: &str = "from";

/// The folder with the links to a submission's parents, beside those for `{after.JOB}`. No job can
/// have this name.
pub const PARENT_LINKS: &str = "from.runs";

/// The result that a run comes from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    pub id: RunId,
    /// Its configuration's folder.
    pub folder: String,
    /// Its own folder in there, which is new whenever the run is done again.
    pub name: String,
}

impl From<&RunRef<'_>> for Parent {
    fn from(found: &RunRef<'_>) -> Self {
        Self { id: found.id(), folder: found.config.folder.clone(), name: found.run.name.clone() }
    }
}

impl From<&PlannedRun> for Parent {
    fn from(run: &PlannedRun) -> Self {
        Self { id: run.id.clone(), folder: run.folder.clone(), name: run.name.clone() }
    }
}

impl Parent {
    /// Returns the path of its link, relative to the folder that `{after.JOB}` lies in.
    pub fn link(&self) -> std::path::PathBuf {
        std::path::Path::new(PARENT_LINKS).join(self.id.to_string())
    }
}

/// A parent that was unfinished when its child was submitted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AwaitedParent {
    pub id: RunId,
    /// The number of its submission, or `None` for that of the child itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub submission: Option<u32>,
    pub index: u32,
}

/// The `best` of a job's `from`: it takes only the winners of the earlier job.
#[derive(Debug, Clone, PartialEq)]
pub struct Best {
    pub count: u32,
    /// The metric that decides, if the description settles that.
    pub metric: Option<String>,
}

/// A configuration of the earlier job, for which the later one gets configurations of its own.
#[derive(Debug, Clone, PartialEq)]
pub struct Source {
    pub params: Params,
    pub runs: SourceRuns,
}

/// How the runs of a [`Source`] lead to later runs.
#[derive(Debug, Clone, PartialEq)]
pub enum SourceRuns {
    /// Each has one later run, with its replication number and this seed. They are in the order
    /// of those numbers.
    Each(Vec<(Parent, u32)>),
    /// The later job has its own replications and seeds. All of them come from this run, if any.
    Shared(Option<Parent>),
}

impl SourceRuns {
    fn own(&self, rep: u32) -> Option<&(Parent, u32)> {
        let Self::Each(runs) = self else { return None };
        runs.get(runs.binary_search_by_key(&rep, |(parent, _)| parent.id.rep).ok()?)
    }

    /// Whether a later run with this replication number has a place.
    pub fn has(&self, rep: u32) -> bool {
        matches!(self, Self::Shared(_)) || self.own(rep).is_some()
    }

    pub fn parent_of(&self, rep: u32) -> Option<&Parent> {
        match self {
            Self::Each(_) => self.own(rep).map(|(parent, _)| parent),
            Self::Shared(parent) => parent.as_ref(),
        }
    }

    /// Returns the seed of a later run, unless it gets a fresh one.
    pub fn seed_of(&self, rep: u32) -> Option<u32> {
        self.own(rep).map(|&(_, seed)| seed)
    }
}

/// Returns the sources that an earlier job's plan leaves, once it is carried out. `earlier` has
/// that job's earlier values, and `takes` says whether a run that exists can be built on.
pub fn sources(
    inventory: &Inventory,
    plan: &Plan,
    earlier: &Params,
    takes: impl Fn(&RunRef<'_>) -> bool,
) -> Vec<Source> {
    let has_result = |found: &RunRef<'_>| found.run.state().has_result_in_sight() && takes(found);
    let existing = plan.existing.iter().filter_map(|id| inventory.get(id)).filter(has_result);
    let existing =
        existing.map(|found| (Parent::from(&found), seed_of(&found), &found.config.params));
    let starting = plan.start.iter().map(|run| (Parent::from(run), run.seed, &run.params));
    let mut runs: Vec<_> = existing.chain(starting).collect();
    runs.sort_by(|a, b| a.0.id.cmp(&b.0.id));
    let source = |runs: &[(Parent, u32, &Params)]| {
        let mut params = runs[0].2.clone();
        params.fill_from(earlier);
        let runs = runs.iter().map(|(parent, seed, _)| (parent.clone(), *seed));
        Source { params, runs: SourceRuns::Each(runs.collect()) }
    };
    runs.chunk_by(|a, b| a.0.id.config == b.0.id.config).map(source).collect()
}

/// Returns the name under which a later job keeps a parameter of `job` that it sets anew.
fn shadowed_name(job: &str, name: &str) -> String {
    format!("{job}.{name}")
}

impl Sweep {
    /// Takes over what the job needs to know of the one that it comes from.
    pub fn inherit(&mut self, earlier: &Self) {
        let job = &earlier.job.name;
        self.inherited = earlier.parameter_names().into_iter().map(str::to_owned).collect();
        let own = self.grid.names();
        let replaced = self.inherited.iter().filter(|name| own.contains(&name.as_str()));
        let replaced =
            replaced.map(String::as_str).chain(earlier.job.each.as_ref().map(|_| INPUTS));
        let shadowed: Vec<String> = replaced.map(|name| shadowed_name(job, name)).collect();
        for (name, spellings) in &earlier.job.spellings {
            let name =
                if own.contains(&name.as_str()) { shadowed_name(job, name) } else { name.clone() };
            self.job.spellings.insert(name, spellings.clone());
        }
        self.job.shadowed = [&earlier.job.shadowed[..], &shadowed].concat();
        self.inherited.extend(shadowed);
    }

    /// Returns the parameters of an earlier configuration with one point of the job's own grid on
    /// top. A value that the point replaces stays under a name like `pretrain.lr`, so that the
    /// children of different parents never count as one configuration.
    pub fn combine(&self, inherited: &Params, point: &Params) -> Params {
        let job = self.job.from.as_deref().unwrap_or_default();
        let rename = |name: &str| {
            let shadowed = shadowed_name(job.strip_prefix(TRIAL_PREFIX).unwrap_or(job), name);
            let is_batch = name == INPUTS && self.job.shadowed.contains(&shadowed);
            if is_batch || point.get(name).is_some() { shadowed } else { name.to_owned() }
        };
        let mut params: Params =
            inherited.iter().map(|(name, value)| (rename(name), value.clone())).collect();
        params.overlay(point);
        params
    }

    /// Whether there is anything for the job's grid to be combined with.
    pub fn has_sources(&self) -> bool {
        self.job.from.is_none() || !self.sources.is_empty()
    }

    /// Returns a configuration for each source and each of these points, with its parents.
    pub(crate) fn on_sources(
        &self,
        points: impl Iterator<Item = Params>,
    ) -> Result<Vec<(Params, &SourceRuns)>, UserError> {
        let points: Vec<Params> = points.collect();
        let reps = |source: &Source| match &source.runs {
            SourceRuns::Each(runs) => runs.len() as u128,
            SourceRuns::Shared(_) => self.reps.into(),
        };
        let runs = self.sources.iter().map(reps).sum::<u128>() * points.len() as u128;
        if runs > MAX_RUNS {
            return Err(UserError::new(
                format!(
                    "{} has {}, over the limit of {}",
                    self.job.name,
                    count(runs, "run"),
                    thousands(MAX_RUNS)
                ),
                "shorten its grid, or that of a job that it comes from",
            ));
        }
        let mut all = Vec::new();
        for source in &self.sources {
            let combined = points.iter().map(|point| self.combine(&source.params, point));
            all.extend(combined.filter(|it| !self.grid.excludes(it)).map(|it| (it, &source.runs)));
        }
        Ok(all)
    }

    /// Takes over the earlier values of the job that it comes from.
    pub fn inherit_earlier_values(&mut self, earlier: &Params) {
        let job = self.job.from.as_deref().unwrap_or_default();
        for (name, value) in earlier.iter() {
            let is_own = self.grid.names().contains(&name);
            let name = if is_own { shadowed_name(job, name) } else { name.to_owned() };
            if self.earlier.get(&name).is_none() {
                self.earlier.set(&name, value.clone());
            }
        }
    }

    /// Keeps only what a trial needs: the first run of the first source that is not excluded.
    pub fn keep_first_source(&mut self) {
        let points: Vec<Params> = self.grid.configurations(1).into_iter().flatten().collect();
        let is_used = |source: &&Source| {
            points.iter().any(|point| !self.grid.excludes(&self.combine(&source.params, point)))
        };
        let first = self.sources.iter().find(is_used).cloned().map(|mut source| {
            if let SourceRuns::Each(runs) = source.runs {
                source.runs = SourceRuns::Shared(runs.into_iter().next().map(|(parent, _)| parent));
            }
            source
        });
        self.sources = first.into_iter().collect();
    }
}

/// Returns the configurations that `labq.toml` asks of a job. It returns `None` if only results can
/// tell, or if there are too many.
pub fn described_configurations(sweep: &Sweep, all: &[Sweep]) -> Option<Vec<Params>> {
    let points: Vec<Params> = sweep.grid.configurations(1).ok()?.collect();
    let Some(from) = &sweep.job.from else { return Some(points) };
    let earlier = all.iter().find(|other| other.job.name == *from)?;
    if sweep.best.is_some() || earlier.job.each.is_some() || earlier.job.search.is_some() {
        return None;
    }
    let inherited = described_configurations(earlier, all)?;
    if inherited.len() as u128 * points.len() as u128 > MAX_RUNS {
        return None;
    }
    let combined =
        inherited.iter().flat_map(|it| points.iter().map(|point| sweep.combine(it, point)));
    Some(combined.filter(|params| !sweep.grid.excludes(params)).collect())
}
