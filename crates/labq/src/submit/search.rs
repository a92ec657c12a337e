//! Checks a search, and gives it what the earlier runs of its job have shown.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use labq_core::health::SetAside;
use labq_core::inventory::{Run, RunRef};
use labq_core::job::Job;
use labq_core::run::{ExitKind, State};
use labq_core::search::{History, Observation, Outcome, Search};
use labq_store::metrics::Extent;
use labq_store::project_state::ProjectState;
use labq_store::search_log::{SearchLog, Update};
use labq_view::samples::{Sample, can_be_pooled};

use super::SubmitRequest;
use super::plan::{PlannedJob, SubmitPlan};
use super::resuming::Resuming;
use crate::failure::{Result, refuse};
use crate::metrics_cache::MetricsCache;

impl SubmitRequest<'_> {
    /// Limits how many runs of each search go at once, unless the user has said so.
    pub(super) fn pace_searches(&self, submit_plan: &mut SubmitPlan) {
        let hosts = self.target.as_ref().map_or(1, |target| target.hosts.len().max(1) as u32);
        for search in submit_plan.jobs.iter_mut().flat_map(|planned| &mut planned.job.search) {
            let in_all = search.most_at_once().filter(|_| self.slots.is_none());
            search.at_once = in_all.map(|runs| runs.div_ceil(hosts));
        }
    }

    /// Returns a job's search as it is submitted. It refuses one whose metric has never appeared.
    pub(super) fn submitted_search(
        &self,
        project_state: &ProjectState,
        planned: &PlannedJob,
        resuming: &Resuming<'_>,
    ) -> Result<Option<Search>> {
        let Some(search) = &planned.job.search else { return Ok(None) };
        let resumed = planned.plan.start.iter().filter(|run| resuming.host_of(&run.id).is_some());
        let resumed: BTreeSet<_> = resumed.map(|run| &run.id).collect();
        let staying = || planned.plan.existing.iter().chain(&planned.plan.unselected);
        let current = staying().filter(|id| !planned.outdated.contains(id));
        let ids: BTreeSet<_> = current.chain(resumed.iter().copied()).collect();
        let runs: Vec<RunRef<'_>> =
            ids.into_iter().filter_map(|id| project_state.inventory.get(id)).collect();

        let counted: BTreeSet<u32> = staying().map(|id| id.config).collect();
        let mut history = History { spent: counted.len() as u32, ..History::default() };
        let (mut logs, mut unlogged) = (LatestUpdates::new(), Vec::new());
        for found in runs {
            let observation = logged(project_state, &planned.job, &found, &mut logs)?;
            let is_live = found.run.state().is_live();
            if is_live && observes_alike(project_state, &planned.job, &found) {
                history.under_way.extend(found.run.ledger_ref());
            }
            let goes_on = is_live || resumed.contains(&found.id());
            match observation {
                Some(mut observation) if goes_on || observation.outcome != Outcome::Running => {
                    if !is_live && goes_on {
                        observation.outcome = Outcome::Running;
                    }
                    history.observations.insert(found.number, observation);
                }
                _ if !goes_on && !found.config.is_undrawn => unlogged.push(found),
                _ => {}
            }
        }
        history.observations.extend(self.observe(project_state, search, &unlogged)?);
        search.check_metric(&planned.job.name, &Vec::from_iter(history.observations.values()))?;
        Ok(Some(Search { history, ..search.clone() }))
    }

    /// Returns the observations of ended runs from their metrics, by configuration.
    fn observe(
        &self,
        project_state: &ProjectState,
        search: &Search,
        runs: &[RunRef<'_>],
    ) -> Result<BTreeMap<u32, Observation>> {
        let mut observations = BTreeMap::new();
        if runs.is_empty() {
            return Ok(observations);
        }
        let studies = MetricsCache::new(Vec::new(), Extent::Whole).studies(
            self.workspace,
            project_state,
            runs,
        )?;
        for configuration in studies.iter().flat_map(|study| &study.configurations) {
            let Some(run) = configuration.runs.first() else { continue };
            let new = Observation::new(configuration.number, configuration.params.clone());
            let outcome = match run.state {
                State::Done => Outcome::Finished,
                State::Stopped => Outcome::Stopped,
                _ => Outcome::Failed,
            };
            observations
                .insert(new.config, Observation { outcome, ..search.observe(&new, &run.curves) });
        }
        Ok(observations)
    }
}

/// The reasons not to hold a run's failure against its configuration.
pub(super) struct Excuses<'a> {
    project_state: &'a ProjectState,
    job: &'a Job,
    bad_hosts: Vec<SetAside>,
}

impl<'a> Excuses<'a> {
    pub fn of(project_state: &'a ProjectState, job: &'a Job) -> Self {
        Self {
            project_state,
            job,
            bad_hosts: SetAside::for_job(&project_state.inventory, &job.name),
        }
    }

    /// Whether a run failed only on a bad host, or ran out of what the job now has more of.
    pub fn cover(&self, run: &Run) -> bool {
        let on_bad_hosts = self.bad_hosts.iter().filter_map(|it| run.progress.error_on(&it.host));
        let then = self.project_state.job_of(run);
        let lacked_resources = run.progress.exit.as_ref().zip(then).is_some_and(|(exit, then)| {
            let has_changed = |key| self.job.changes_since(then).iter().any(|it| it.key == key);
            (exit.kind == ExitKind::Timeout && has_changed("time"))
                || (exit.is_out_of_memory && has_changed("memory"))
        });
        lacked_resources || (1..=on_bad_hosts.count()).contains(&run.progress.errors().count())
    }
}

/// Refuses a space that draws a seed or a fold, since each configuration would get a different one.
pub(super) fn check_space(job: &Job) -> Result<()> {
    for (name, distribution) in job.search.iter().flat_map(|search| search.space.iter()) {
        if Sample::named(name).is_some() && can_be_pooled(&distribution.value_at(0.5)) {
            return refuse(
                format!("{} searches over `{name}`, so its runs could not be compared", job.name),
                format!(
                    "give `{name}` one value in `defaults`, and vary it in a job with \
                     from = {{ job = \"{}\", best = 3 }}",
                    job.name
                ),
            );
        }
    }
    Ok(())
}

/// The latest update of each run, by submission.
type LatestUpdates = BTreeMap<u32, BTreeMap<u32, Update>>;

/// Whether a run belongs to a search whose observations mean the same as this one's.
fn observes_alike(project_state: &ProjectState, job: &Job, found: &RunRef<'_>) -> bool {
    let then = project_state.job_of(found.run).filter(|it| it.metric_files == job.metric_files);
    let searches = then.and_then(|then| then.search.as_ref()).zip(job.search.as_ref());
    searches.is_some_and(|(then, now)| then.observes_like(now))
}

/// Returns what the search log has of a run. Unlike its metrics, that does not depend on how
/// quickly the run was stopped.
fn logged(
    project_state: &ProjectState,
    job: &Job,
    found: &RunRef<'_>,
    logs: &mut LatestUpdates,
) -> Result<Option<Observation>> {
    let Some(place) = found.run.ledger_ref() else { return Ok(None) };
    if !observes_alike(project_state, job, found) {
        return Ok(None);
    }
    let log = SearchLog::of(&project_state.store, place.submission);
    if let Entry::Vacant(free) = logs.entry(place.submission) {
        free.insert(log.latest()?);
    }
    match logs.get(&place.submission).and_then(|latest| latest.get(&place.index)) {
        Some(&update) => Ok(log.read(update)?),
        None => Ok(None),
    }
}
