//! Which jobs of a command are submitted together, and what each such stage waits for.
//!
//! Targets cannot wait for each other or pick winners, so the command does that between stages.

use std::collections::{BTreeSet, HashMap};

use labq_core::job::Sweep;
use labq_core::run::{RunId, State};

use crate::follow::Tracked;
use crate::submit::{ParentFilter, RequestedJob};

/// Jobs that go to one target in one submission.
#[derive(Debug)]
pub struct Stage {
    pub jobs: Vec<RequestedJob>,
    /// The jobs of earlier stages that it builds on, however indirectly. They ask for no runs.
    pub earlier: Vec<RequestedJob>,
    /// Whether its runs come from runs on another target, and so are submitted as those end.
    pub is_piecemeal: bool,
    /// The runs of earlier stages whose children have been submitted.
    pub served: BTreeSet<RunId>,
    /// Whether it has parents left that the command does not follow, and so cannot wait for.
    pub is_stranded: bool,
}

/// What the jobs of a stage have in common.
#[derive(Clone, Copy, PartialEq)]
struct Kind<'a> {
    /// How often winners must be picked, or a search must end, before it can start.
    round: u32,
    place: &'a str,
    is_piecemeal: bool,
}

/// Divides jobs into stages, each behind those that it builds on. `place` gives a job's target.
pub fn divide<'a>(
    jobs: &'a [RequestedJob],
    place: impl Fn(&'a Sweep) -> &'a str,
    is_trial: bool,
) -> Vec<Stage> {
    let mut kinds: HashMap<&String, Kind<'_>> = HashMap::new();
    for RequestedJob { sweep, only, .. } in jobs {
        let (job, place) = (&sweep.job, place(sweep));
        let from = job.from.as_ref().and_then(|name| kinds.get(name)).filter(|_| !is_trial);
        let must_end = |name: &String| {
            let has_winners = sweep.best.is_some() && job.from.as_ref() == Some(name);
            !is_trial && (has_winners || find(jobs, name).is_some_and(|it| it.job.search.is_some()))
        };
        let round = |name| Some(kinds.get(name)?.round + u32::from(must_end(name)));
        let round = job.earlier_jobs().filter_map(round).max();
        let is_piecemeal = only.is_empty()
            && !job.earlier_jobs().any(must_end)
            && from.is_some_and(|from| from.is_piecemeal || from.place != place)
            && job.after.iter().filter_map(|name| kinds.get(name)).all(|it| !it.is_piecemeal);
        kinds.insert(&job.name, Kind { round: round.unwrap_or(0), place, is_piecemeal });
    }
    let kind = |job: &RequestedJob| kinds[&job.sweep.job.name];
    let mut ordered = jobs.to_vec();
    ordered.sort_by_key(|job| kind(job).round);
    let stage = |own: &[RequestedJob]| Stage {
        jobs: own.to_vec(),
        earlier: earlier_jobs(&ordered, own),
        is_piecemeal: kind(&own[0]).is_piecemeal,
        served: BTreeSet::new(),
        is_stranded: false,
    };
    ordered.chunk_by(|a, b| kind(a) == kind(b)).map(stage).collect()
}

/// Returns the others among `all` that these jobs build on, each asking for no runs.
fn earlier_jobs(all: &[RequestedJob], own: &[RequestedJob]) -> Vec<RequestedJob> {
    let mut earlier: Vec<RequestedJob> = Vec::new();
    for RequestedJob { sweep, .. } in all.iter().rev() {
        let name = &sweep.job.name;
        let is_needed = own.iter().chain(&earlier).any(|job| job.sweep.job.builds_on(name));
        if is_needed && find(own, name).is_none() {
            let idle = RequestedJob::named(Sweep { reps: 0, ..sweep.clone() });
            earlier.insert(0, RequestedJob { is_named: false, ..idle });
        }
    }
    earlier
}

fn find<'a>(jobs: &'a [RequestedJob], name: &str) -> Option<&'a Sweep> {
    jobs.iter().map(|job| &job.sweep).find(|sweep| sweep.job.name == name)
}

impl Stage {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.jobs.iter().map(|job| &job.sweep.job.name)
    }

    /// Whether this is a job of an earlier stage that it builds on.
    pub fn builds_on(&self, job: &str) -> bool {
        find(&self.earlier, job).is_some()
    }

    /// Whether it needs every run of a job of an earlier stage: one of its jobs comes after that
    /// job, or after that job's descendants.
    pub fn needs_all_of(&self, job: &str) -> bool {
        let sweep = |name: &String| find(&self.jobs, name).or(find(&self.earlier, name));
        let parent = |it: &&Sweep| sweep(it.job.from.as_ref().filter(|_| it.best.is_none())?);
        let after = self.jobs.iter().chain(&self.earlier).flat_map(|it| &it.sweep.job.after);
        let mut needed = after.flat_map(|name| std::iter::successors(sweep(name), parent));
        self.builds_on(job) && needed.any(|it| it.job.name == job)
    }

    /// Whether a run of an earlier stage keeps it from starting, once that run gets no further. A
    /// failure leaves out only its own descendants, but winners of a cancelled job are not wanted.
    pub fn is_stopped_by(&self, run: &Tracked) -> bool {
        let job = &run.id.job;
        let picks_from = |it: &RequestedJob| it.sweep.best.is_some() && it.sweep.job.builds_on(job);
        let is_search = find(&self.earlier, job).is_some_and(|it| it.job.search.is_some());
        match run.progress.state {
            State::Cancelled if is_search || self.jobs.iter().any(picks_from) => true,
            State::Failed if is_search => false,
            State::Blocked if is_search => true,
            state => state.is_unsuccessful() && self.needs_all_of(job),
        }
    }

    /// Whether a run is a parent that has just become ready for its children in this stage.
    pub fn can_serve(&self, run: &Tracked) -> bool {
        self.is_piecemeal
            && run.progress.state == State::Done
            && !run.awaits_download()
            && self.jobs.iter().any(|job| job.sweep.job.from.as_ref() == Some(&run.id.job))
            && self.builds_on(&run.id.job)
            && !self.served.contains(&run.id)
    }

    /// Returns the jobs to plan. Those of the stage leave out the parents that have been served.
    pub fn parts(&self, settled: Option<BTreeSet<RunId>>) -> Vec<RequestedJob> {
        let parents = ParentFilter { served: self.served.clone(), settled };
        let own = |job: &RequestedJob| RequestedJob { parents: parents.clone(), ..job.clone() };
        self.earlier.iter().cloned().chain(self.jobs.iter().map(own)).collect()
    }
}
