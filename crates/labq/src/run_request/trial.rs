//! Checks that the trial of a search reports the metric that the search goes by.

use labq_core::inventory::RunRef;
use labq_core::job::TRIAL_PREFIX;
use labq_core::run::State;
use labq_core::search::Observation;
use labq_core::text::printable;
use labq_engine::client::Fetch;
use labq_store::metrics::Extent;

use crate::failure::{Outcome, Result};
use crate::follow::Tracked;
use crate::metrics_cache::MetricsCache;
use crate::submit::RequestedJob;
use crate::ui;
use crate::workspace::Workspace;

/// Reports each search whose trial has finished without its metric.
pub(super) fn check_metrics(
    workspace: &Workspace,
    jobs: &[RequestedJob],
    tracked: &[Tracked],
) -> Result<Outcome> {
    let mut outcome = Outcome::Success;
    for job in jobs.iter().map(|requested| &requested.sweep.job) {
        let is_own = |run: &&Tracked| {
            run.id.job.strip_prefix(TRIAL_PREFIX) == Some(&job.name) && run.state() == State::Done
        };
        let Some((search, run)) = job.search.as_ref().zip(tracked.iter().find(is_own)) else {
            continue;
        };
        let project_state = workspace.complete_project_state(Fetch::Quick)?;
        let runs: Vec<RunRef<'_>> = project_state.inventory.get(&run.id).into_iter().collect();
        let studies = MetricsCache::new(Vec::new(), Extent::Last).studies(
            workspace,
            &project_state,
            &runs,
        )?;
        for run in studies.iter().flat_map(|study| study.runs()) {
            let observation = search.observe(&Observation::default(), &run.curves);
            if observation.length == 0 {
                let (name, metric) = (&job.name, printable(&search.metric));
                ui::error(
                    format_args!("the trial has reported no `{metric}`, which {name} searches by"),
                    search.advice_on_metric(&[&observation]),
                );
                outcome = Outcome::Unsuccessful;
            }
        }
    }
    Ok(outcome)
}
