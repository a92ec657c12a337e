//! A supervisor's part in a search: drawing a run's parameters, and judging what the run reports.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use labq_core::UserError;
use labq_core::curve::Curves;
use labq_core::run::{Exit, ExitKind};
use labq_core::search::{Observation, Outcome, Search};
use labq_core::text::printable;
use labq_store::Result;
use labq_store::ports::Commit;
use labq_store::search_log::{SearchLog, Update};

use super::Attempt;

/// Takes part in one job's search, for one attempt after another. Any thread may report to it.
#[derive(Debug, Clone)]
pub struct Searcher(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    search: Search,
    /// The search log of this submission comes last, behind those of earlier ones.
    logs: Vec<FollowedLog>,
    own_log: SearchLog,
    /// The observation of each configuration, as far as it has been read.
    known: BTreeMap<u32, Observation>,
    /// What the attempt's earlier ones have left, if it resumes.
    earlier: Observation,
    own: Observation,
    /// The latest update that the attempt has written.
    update: Update,
    /// The attempt's exit, once it is to be stopped.
    stop: Option<Exit>,
}

/// A search log, with the runs in it that belong to the search.
#[derive(Debug)]
struct FollowedLog {
    log: SearchLog,
    runs: BTreeSet<u32>,
    read: BTreeSet<Update>,
}

impl Searcher {
    /// Returns the searcher for an attempt's job, if that searches.
    pub(super) fn of(attempt: &Attempt<'_>) -> Option<Self> {
        let (on_host, mut search) = (attempt.host_submission, attempt.job.search.clone()?);
        let history = std::mem::take(&mut search.history.observations);
        let mut runs: BTreeMap<u32, BTreeSet<u32>> = BTreeMap::new();
        for earlier in &search.history.under_way {
            runs.entry(earlier.submission).or_default().insert(earlier.index);
        }
        let own = on_host.submission.submitted_job_of(attempt.index)?.runs.clone();
        runs.insert(on_host.number, own.collect());
        let follow = |(number, runs)| FollowedLog {
            log: SearchLog::of(&on_host.store, number),
            runs,
            read: BTreeSet::new(),
        };
        Some(Self(Arc::new(Mutex::new(State {
            search,
            logs: runs.into_iter().map(follow).collect(),
            own_log: SearchLog::of(&on_host.store, on_host.number),
            known: history,
            earlier: Observation::default(),
            own: Observation::default(),
            update: Update { run: 0, attempt: 0, number: 0 },
            stop: None,
        }))))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives an attempt its parameters, which are drawn if this is the run's first start. Returns
    /// the attempt's exit instead if the search is at an end.
    pub(super) fn begin(&self, attempt: &mut Attempt<'_>) -> Result<Option<Exit>> {
        let (state, config) = (&mut *self.lock(), attempt.run.id.config);
        state.catch_up()?;
        let mut params = attempt.run.params.clone();
        if attempt.run.is_undrawn {
            let (job, others) = (&attempt.job.name, others(&state.known, config));
            if let Err(UserError { message, help }) = state.search.check_metric(job, &others) {
                let cause = format!("the search has ended early, since {message}; {help}");
                attempt.fs().write(&attempt.folder.log(), format!("labq: {cause}\n").as_bytes())?;
                return Ok(Some(Exit::because(ExitKind::Blocked, cause)));
            }
            let submitted = attempt.host_submission.submission.submitted_job_of(attempt.index);
            let offset = attempt.index - submitted.map_or(0, |it| it.runs.start);
            let position = state.search.history.spent.saturating_add(offset);
            // If the log takes nothing, the commit below says so.
            let claim = |values: &_| {
                state.search.space.size().is_none()
                    || !matches!(state.own_log.claim(job, values), Ok(Commit::Lost))
            };
            params.overlay(&state.search.draw(position, &others, claim));
        }
        let params = state.own_log.commit_draw(attempt.index, config, params)?;
        if attempt.run.is_undrawn {
            attempt.run.set_drawn(params.clone());
        }

        let resumes = attempt.job.resume.is_some() && !attempt.starts_afresh();
        let history = attempt.job.search.iter().flat_map(|it| it.history.observations.get(&config));
        let has_values = |it: &&Observation| resumes && it.length > 0;
        state.earlier = match state.known.get(&config).into_iter().chain(history).find(has_values) {
            Some(earlier) => Observation { outcome: Outcome::Running, ..earlier.clone() },
            None => Observation::new(config, params),
        };
        state.own = state.earlier.clone();
        state.update = Update { run: attempt.index, attempt: attempt.overall, number: 0 };
        state.stop = None;
        attempt.searcher = Some(self.clone());
        Ok(None)
    }

    /// Takes the running attempt's curves so far, and returns whether it must be stopped.
    pub fn report(&self, curves: &Curves) -> bool {
        let state = &mut *self.lock();
        let progress = |it: &Observation| (it.length > 0, it.rungs.len(), it.passed, it.outcome);
        let before = progress(&state.own);
        state.observe(curves);
        if progress(&state.own) != before {
            state.write();
        }
        state.stop.is_some()
    }

    /// Takes the curves of an attempt whose processes have ended, and corrects its exit if it was
    /// cancelled for the search's sake.
    pub fn finish(&self, curves: &Curves, exit: &mut Exit) {
        let state = &mut *self.lock();
        if let Some(stop) = state.stop.as_ref().filter(|_| exit.kind == ExitKind::Cancelled) {
            (exit.kind, exit.cause) = (stop.kind, stop.cause.clone());
        }
        state.observe(curves);
        state.own.outcome = match exit.kind {
            _ if state.stop.is_some() => Outcome::Stopped,
            ExitKind::Success => Outcome::Finished,
            ExitKind::Error | ExitKind::Timeout => Outcome::Failed,
            _ => Outcome::Running,
        };
        let metric = printable(&state.search.metric);
        if exit.is_success() && state.own.length == 0 {
            let advice = state.search.advice_on_metric(&[&state.own]);
            exit.warning.get_or_insert(format!("a run has reported no `{metric}`; {advice}"));
        } else if exit.is_success() && state.own.last.is_none() {
            let cause = format!("it diverged, with `{metric}` NaN or infinite, and counts as bad");
            exit.cause.get_or_insert(cause);
        }
        state.write();
    }
}

fn others(known: &BTreeMap<u32, Observation>, config: u32) -> Vec<&Observation> {
    known.values().filter(|it| it.config != config).collect()
}

impl State {
    /// Reads the updates that are new.
    fn catch_up(&mut self) -> Result<()> {
        for FollowedLog { log, runs, read } in &mut self.logs {
            let mut latest = log.latest()?;
            latest.retain(|run, update| runs.contains(run) && !read.contains(update));
            for (update, observation) in log.read_all(latest.into_values())? {
                read.insert(update);
                self.known.insert(observation.config, observation);
            }
        }
        Ok(())
    }

    /// Brings the attempt's own observation up to date, and judges it at each new rung.
    fn observe(&mut self, curves: &Curves) {
        if self.stop.is_some() {
            return;
        }
        let passed = self.own.passed;
        self.own = Observation { passed, ..self.search.observe(&self.earlier, curves) };
        if self.own.rungs.len() > passed {
            if self.search.stop_early
                && let Err(error) = self.catch_up()
            {
                log::warn!("{error}");
            }
            let others = others(&self.known, self.own.config);
            self.stop = self.search.judge(&mut self.own, &others);
        }
    }

    /// Tells the other runs. The attempt's own result does not depend on that.
    fn write(&mut self) {
        self.update.number += 1;
        if let Err(error) = self.own_log.add(self.update, &self.own) {
            log::warn!("{error}");
        }
    }
}
