//! How the user names runs: `train`, `train.3` or `train.3.0`.

use std::collections::BTreeSet;
use std::fmt;

use crate::grid::{Axis, Grid};
use crate::inventory::Inventory;
use crate::job::Sweep;
use crate::plan::{Plan, Reps, plan};
use crate::run::RunId;
use crate::{UserError, search};

/// A run id or a prefix of one, which selects a job, a configuration or a single run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selector {
    pub job: String,
    pub config: Option<u32>,
    pub rep: Option<u32>,
}

impl Selector {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, '.');
        let job = parts.next()?.to_owned();
        let mut number = || parts.next().map(str::parse).transpose().ok();
        Some(Self { job, config: number()?, rep: number()? })
    }

    /// Returns the lowest id that the selector can match.
    pub fn first(&self) -> RunId {
        RunId {
            job: self.job.clone(),
            config: self.config.unwrap_or(0),
            rep: self.rep.unwrap_or(0),
        }
    }

    pub fn matches(&self, id: &RunId) -> bool {
        self.job == id.job
            && self.config.is_none_or(|config| config == id.config)
            && self.rep.is_none_or(|rep| rep == id.rep)
    }

    /// Plans the selected runs of a sweep. A run that exists may lie outside today's grid and `reps`.
    fn plan(
        &self,
        sweep: &Sweep,
        reps: Reps<'_>,
        inventory: &Inventory,
        time: &str,
    ) -> Result<Plan, UserError> {
        let stored = || inventory.jobs.get(&self.job)?.configs.get(&self.config?);
        let mut sweep = sweep.clone();
        if let Some((config, rep)) = stored().zip(self.rep)
            && config.runs.contains_key(&rep)
            && sweep.job.search.is_none()
        {
            sweep.reps = rep.saturating_add(config.runs.len() as u32);
        }
        let select = |sweep: &Sweep| {
            let mut plan = match &sweep.job.search {
                // A search would leave a failed run alone, but this one is asked for by name.
                Some(search) => search::plan(sweep, search, reps, inventory, time, &|_, _| true)?,
                None => plan(sweep, reps, inventory, time)?,
            };
            if sweep.job.search.is_some() {
                plan.unselected = plan.existing.iter().chain(&plan.redo).cloned().collect();
            }
            plan.start.retain(|run| self.matches(&run.id));
            plan.existing.retain(|id| self.matches(id));
            plan.redo.retain(|id| self.matches(id));
            if plan.start.is_empty() {
                plan.rebatched.clear();
            }
            Ok((!plan.start.is_empty() || !plan.existing.is_empty()).then_some(plan))
        };
        let mut selected = select(&sweep)?;
        let is_plain_grid =
            sweep.job.each.is_none() && sweep.job.from.is_none() && sweep.job.search.is_none();
        if let Some(config) = stored().filter(|_| selected.is_none() && is_plain_grid) {
            let axes = vec![Axis::Rows(vec![config.params.clone()])];
            sweep.grid = Grid { axes, ..Grid::default() };
            selected = select(&sweep)?;
        }
        selected.ok_or_else(|| {
            let help = "`labq status` lists the runs, and `labq run --dry-run` those to come";
            UserError::new(format!("`{self}` names no run"), help)
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.job)?;
        self.config.iter().chain(&self.rep).try_for_each(|number| write!(f, ".{number}"))
    }
}

/// Plans those runs of a sweep that any of the selectors matches, or all if there are none.
pub fn plan_selected(
    sweep: &Sweep,
    selectors: &[Selector],
    reps: Reps<'_>,
    inventory: &Inventory,
    time: &str,
) -> Result<Plan, UserError> {
    let Some((first, others)) = selectors.split_first() else {
        return plan(sweep, reps, inventory, time);
    };
    let mut all = first.plan(sweep, reps, inventory, time)?;
    for selector in others {
        let more = selector.plan(sweep, reps, inventory, time)?;
        let started = all.start.iter().map(|run| &run.id);
        let known: BTreeSet<RunId> = started.chain(&all.existing).cloned().collect();
        all.start.extend(more.start.into_iter().filter(|run| !known.contains(&run.id)));
        all.existing.extend(more.existing.into_iter().filter(|id| !known.contains(id)));
        all.redo.extend(more.redo.into_iter().filter(|id| !known.contains(id)));
        if all.rebatched.is_empty() {
            all.rebatched = more.rebatched;
        }
    }
    all.unselected.retain(|id| !selectors.iter().any(|selector| selector.matches(id)));
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_of_an_id_selects_it() {
        let id = RunId { job: "train".into(), config: 3, rep: 0 };
        let matches = |text| Selector::parse(text).is_some_and(|selector| selector.matches(&id));
        assert!(matches("train") && matches("train.3") && matches("train.003.0"));
        assert!(!matches("tra") && !matches("train.30") && !matches("train.3.0.1"));
    }
}
