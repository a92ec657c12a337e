//! Finding the runs that the user names.

use std::collections::BTreeSet;
use std::path::Path;

use labq_core::Refusal;
use labq_core::inventory::Located;
use labq_core::job::TRIAL_PREFIX;
use labq_core::run::{RunId, State};
use labq_core::select::Selector;
use labq_core::text::{printable, suggest};
use labq_store::survey::Survey;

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

    pub fn apply<'a>(&self, survey: &'a Survey) -> Result<Vec<Located<'a>>, Refusal> {
        let mut runs = named(survey, &self.names)?;
        runs.retain(|found| self.states.is_empty() || self.states.contains(&found.run.state()));
        Ok(runs)
    }
}

pub fn is_trial(job: &str) -> bool {
    job.starts_with(TRIAL_PREFIX)
}

/// In the order of their ids. No name at all means every run.
pub fn named<'a>(survey: &'a Survey, names: &[String]) -> Result<Vec<Located<'a>>, Refusal> {
    let all: Vec<Located<'a>> = survey.inventory.runs().collect();
    let ids: Vec<RunId> = all.iter().map(Located::id).collect();
    let mut chosen = BTreeSet::new();
    for name in names {
        let found = by_id(name, &ids, "`labq status` lists the runs").or_else(|refusal| {
            Some(by_path(survey, &all, name)).filter(|found| !found.is_empty()).ok_or(refusal)
        })?;
        chosen.extend(found);
    }
    Ok(if names.is_empty() { all } else { chosen.into_iter().map(|at| all[at]).collect() })
}

/// The positions of the ids that a name stands for. Where there is one job, `3.0` will do.
pub fn by_id(name: &str, ids: &[RunId], listing_help: &str) -> Result<Vec<usize>, Refusal> {
    let jobs: BTreeSet<&str> = ids.iter().map(|id| id.job.as_str()).collect();
    let mut real_jobs = jobs.iter().filter(|job| !is_trial(job));
    let whole = match (real_jobs.next(), real_jobs.next()) {
        (Some(job), None) if name.starts_with(|c: char| c.is_ascii_digit()) => {
            format!("{job}.{name}")
        }
        _ => name.to_owned(),
    };
    let selector = Selector::parse(&whole);
    let matches = |&at: &usize| selector.as_ref().is_some_and(|s| s.matches(&ids[at]));
    let found: Vec<usize> = (0..ids.len()).filter(matches).collect();
    if !found.is_empty() {
        return Ok(found);
    }
    let help = match selector {
        Some(selector) if !jobs.is_empty() && !jobs.contains(selector.job.as_str()) => {
            format!("a name starts with its job; {}", suggest(&selector.job, jobs))
        }
        _ => listing_help.to_owned(),
    };
    Err(Refusal::new(format!("`{}` names no run", printable(name)), help))
}

fn by_path(survey: &Survey, all: &[Located<'_>], name: &str) -> Vec<usize> {
    let Ok(path) = Path::new(name).canonicalize() else { return Vec::new() };
    // `runs/` may be a link to a larger disk.
    let runs = survey.tree.runs();
    let inside = runs.canonicalize().ok().and_then(|real| path.strip_prefix(real).ok());
    // Anything above a job's folder would select far more than was meant.
    let Some(path) = inside.filter(|rest| !rest.as_os_str().is_empty()).map(|rest| runs.join(rest))
    else {
        return Vec::new();
    };
    let is_under = |&at: &usize| {
        let Located { job, config, run, .. } = all[at];
        survey.tree.run_folder(job, &config.folder, &run.name).starts_with(&path)
    };
    (0..all.len()).filter(is_under).collect()
}
