//! `labq run`, with the core's planner and the engine's client.

use std::collections::BTreeMap;
use std::path::PathBuf;

use labq_core::budget::{Capacity, FreeResources};
use labq_core::goal::Goal;
use labq_core::grid::ParamOption;
use labq_core::host::{Host, LOCAL_TARGET};
use labq_core::inventory::Inventory;
use labq_core::job::{Job, Program, Sweep};
use labq_core::pipeline::sources;
use labq_core::plan::{Plan, Reps, plan};
use labq_core::remote::{HostSetup, Remote, SharedFs, TargetKind};
use labq_core::resume::Resume;
use labq_core::revision::{QueueSettings, Revision};
use labq_core::run::{LedgerRef, RunId, State};
use labq_core::search::{Distribution, Search, Space};
use labq_core::slurm::{ClusterConfig, ClusterInfo, ClusterPlan, ClusterPlanner, RunsToPlace};
use labq_core::submission::{PlannedRun, Submission, SubmittedJob};
use labq_core::units::{Seconds, Size};
use labq_engine::client::{
    Client, Fetch, Side, avoided_hosts, awaited_parents, folder_identity, parent_results, waits_for,
};
use labq_store::ports::Commit;
use labq_store::project_state::ProjectState;
use labq_store::{Result, Store, ledger};

use crate::checker::{LARGE, METRIC};
use crate::coverage::Counter;
use crate::ports::{USER, ports};
use crate::scenario::{JOBS, MachineId, NAMES, Scenario};
use crate::world;

const HOUR: f64 = 3600.0;
pub const FIRST_MEMORY: Size = Size(1 << 20);
const LARGER_MEMORY: Size = Size(2 << 20);

/// Submits what the first few jobs lack to one side, and says how many runs that was.
pub fn submit(client: &Client, jobs: usize, side: Side) -> Result<usize> {
    let scenario = world::with(|world| world.scenario);
    let target = if side == Side::Local { LOCAL_TARGET } else { "remote" };
    loop {
        let (mut state, _) = client.project_state(Fetch::Everything)?;
        if let Some(damage) = state.damage.take() {
            return Err(damage);
        }
        let (submitted, runs) = plan_jobs(&scenario, &state, jobs, target)?;
        if runs.is_empty() {
            return Ok(0);
        }
        state.store.create()?;
        let mut submission = describe(&scenario, client, submitted, target);
        if side == Side::Remote {
            submission.remote = Some(remote(&scenario, &state.store, &submission, &runs));
        }
        let draft = client.draft(&state, &submission, &Vec::from_iter(&runs))?;
        let mut inputs = parent_results(&state.store, &Vec::from_iter(&runs));
        for job in submission.jobs.iter().flat_map(|it| &it.job.after) {
            let outputs = results_of(job, &state, &runs);
            draft.link_outputs(job, &outputs)?;
            inputs.extend(outputs);
        }
        let folders: Vec<PathBuf> = inputs.into_iter().map(|(_, folder)| folder).collect();
        client.remote.ensure_inputs_readable(&folders, &submission, || ())?;
        if client.commit(draft, state.next_entry, &submission)? == Commit::Won {
            if runs.iter().any(|run| run.earlier_attempts > 0) {
                world::with(|world| world.count(Counter::Resubmitted));
            }
            client.poll(side, Fetch::Quick)?;
            return Ok(runs.len());
        }
        world::with(|world| world.count(Counter::NumberTaken));
    }
}

/// Gives some live runs of one job another priority, by which the checker knows the revision.
pub fn revise(client: &Client) -> Result<()> {
    let (state, _) = client.project_state(Fetch::Quick)?;
    let live = state
        .inventory
        .runs()
        .filter(|it| matches!(it.run.state(), State::Queued | State::Running));
    let mut chosen: Vec<LedgerRef> = live.filter_map(|found| found.run.ledger_ref()).collect();
    world::with(|world| chosen.retain(|_| world.rng.usize(..4) > 0));
    chosen.sort();
    let Some(&LedgerRef { submission: number, index: first }) = chosen.first() else {
        return Ok(());
    };
    let submission = &state.submissions[&number];
    let position = submission.jobs.partition_point(|job| job.runs.end <= first);
    let SubmittedJob { job, runs, .. } = &submission.jobs[position];
    chosen.retain(|run| run.submission == number && runs.contains(&run.index));
    let job = Job { priority: submission.next_revision() as i32, ..job.clone() };
    let mut revision = Revision {
        number: submission.next_revision(),
        runs: Revision::ranges(chosen.iter().map(|run| run.index)),
        settings: QueueSettings::of(&job),
        slots: submission.slots,
        ..Revision::default()
    };
    if submission.cluster().is_some() {
        let jobs = [RunsToPlace { job: &job, runs: 0..runs.end - first }];
        let planned = ledger::read_runs(&state.store, number)?;
        let planned: Vec<&PlannedRun> = planned.iter().skip(first as usize).collect();
        let plan = cluster_plan(&world::with(|world| world.scenario), &jobs, &planned);
        revision.tiers = plan.into_tiers(position, first);
    }
    let own = revision.number;
    if client.revise(number, submission, revision)? == Commit::Won && submission.remote.is_none() {
        // The agent has answered since, so it knows.
        world::with(|world| world.checker.note_revision_heard(&chosen, own));
    }
    Ok(())
}

/// The jobs of `labq.toml`, in the order of [`JOBS`].
fn sweeps(scenario: &Scenario) -> Vec<Sweep> {
    let sweep = |mut job: Job, values: String, reps: u32| {
        job.retries = scenario.retries;
        job.max_failures = scenario.max_failures;
        job.resources.memory = Some(FIRST_MEMORY);
        job.escalation.memory.extend(scenario.escalates.then_some(LARGER_MEMORY));
        let hours = if scenario.is_long { 2.0 } else { 0.02 };
        // A long run that resumes needs two segments of the cluster's time limit.
        job.resources.time =
            Some(Seconds(HOUR * if job.resume.is_some() { 2.0 * hours } else { hours }));
        let mut sweep = Sweep { reps, ..Sweep::new(job) };
        let option: ParamOption = values.parse().expect("an option");
        sweep.apply(&option).expect("a grid");
        sweep
    };
    let [mut first, later @ ..] = JOBS.map(|name| Job::new(name, Program::Shell("work".into())));
    first.resume = scenario.resumes.then(Resume::default);
    first.fetch = scenario.leaves_files.then(|| vec![format!("!{LARGE}*")]);
    let mut sweeps = vec![sweep(first, format!("x=1..{}", scenario.configurations), scenario.reps)];
    if scenario.searches {
        let mut space = Space::default();
        space.set("x", Distribution::Uniform(0.0, 1.0));
        let search = Search::new(space, METRIC, Goal::Min, scenario.configurations);
        // Each submission has another seed, so that a second draw for one run would show.
        let seed = world::with(|world| world.rng.u32(..));
        sweeps[0].job.search =
            Some(Search { stop_early: true, stop_after: Some(1), seed, ..search });
        sweeps[0].grid = Default::default();
    }
    for (position, mut job) in (1..).zip(later) {
        let earlier = JOBS[position - 1].to_owned();
        match scenario.link_of(position) {
            Some("from") => job.from = Some(earlier),
            Some(_) => job.after.push(earlier),
            None => break,
        }
        sweeps[position - 1].job.has_children = job.from.is_some();
        let values = if position == 1 { scenario.followers } else { 1 };
        sweeps.push(sweep(job, format!("y{position}=1..{values}"), 1));
    }
    sweeps
}

fn plan_jobs(
    scenario: &Scenario,
    state: &ProjectState,
    jobs: usize,
    target: &str,
) -> Result<(Vec<SubmittedJob>, Vec<PlannedRun>)> {
    let (inventory, time) = (&state.inventory, name_time(&state.inventory));
    let (mut submitted, mut runs) = (Vec::new(), Vec::new());
    let mut latest = Plan::default();
    for mut sweep in sweeps(scenario).into_iter().take(jobs) {
        sweep.sources = sources(inventory, &latest, &Default::default(), |_| true);
        latest = plan(&sweep, Reps::Total, inventory, &time)?;
        let (first, start) = (runs.len() as u32, latest.start.clone());
        if start.is_empty() {
            continue;
        }
        if let Some(Search { history, .. }) = &mut sweep.job.search {
            let existing = latest.existing.iter().filter_map(|id| inventory.get(id));
            history.under_way = existing.filter_map(|found| found.run.ledger_ref()).collect();
            history.spent = latest.existing.len() as u32;
        }
        let mut resumed = BTreeMap::new();
        for (index, run) in (first..).zip(&start) {
            if let Some(found) = inventory.get(&run.id)
                && sweep.job.resume.is_some()
                && run.earlier_attempts > 0
                && found.run.name == run.name
                && found.run.origin.target.as_deref() == Some(target)
            {
                resumed.insert(index, found.run.progress.host.clone());
            }
        }
        let avoided = avoided_hosts(state, target, (first..).zip(&start));
        runs.extend(start);
        submitted.push(SubmittedJob {
            avoided,
            skipped: Default::default(),
            waits_for: waits_for(inventory, &sweep.job.name, sweep.job.after.iter(), target)?,
            awaited_parents: awaited_parents(
                inventory,
                &Vec::from_iter(&runs),
                first..runs.len() as u32,
                target,
            )?,
            job: sweep.job,
            runs: first..runs.len() as u32,
            resumed,
            fingerprints: Default::default(),
            begun_with: Default::default(),
            references: Default::default(),
            shared_reads: Vec::new(),
            is_typed: false,
        });
    }
    Ok((submitted, runs))
}

/// The time in the names of new runs. A run that was abandoned must not get its old name again.
fn name_time(inventory: &Inventory) -> String {
    let is_taken = |time: &String| {
        let mut renamed = inventory.runs().filter(|found| found.run.needs_new_name);
        renamed.any(|found| found.run.name.split('_').next() == Some(time))
    };
    let mut times = (ports().now().as_second()..).map(|time| time.to_string());
    times.find(|time| !is_taken(time)).unwrap_or_default()
}

/// Where the results of a job lie, or will lie.
fn results_of(job: &str, state: &ProjectState, planned: &[PlannedRun]) -> Vec<(RunId, PathBuf)> {
    let mut folders = BTreeMap::new();
    for found in state.inventory.runs_of(job) {
        folders.insert(
            found.id(),
            state.store.run_folder(found.job, &found.config.folder, &found.run.name),
        );
    }
    for run in planned.iter().filter(|run| run.id.job == job) {
        folders.insert(run.id.clone(), state.store.destination(run));
    }
    folders.into_iter().collect()
}

fn capacity(scenario: &Scenario) -> Capacity {
    let (slots, gpus, driver, barred, disk) = Default::default();
    Capacity {
        cores: (0..scenario.cores).collect(),
        memory: Size(1 << 30),
        slots,
        gpus,
        driver,
        barred,
        disk,
    }
}

fn describe(
    scenario: &Scenario,
    client: &Client,
    jobs: Vec<SubmittedJob>,
    target: &str,
) -> Submission {
    let (labq_version, code, python, data, datasets) = Default::default();
    let (built_envs, settings, secrets, notify) = Default::default();
    Submission {
        token: ports().fs().unique_token(),
        at: ports().now(),
        user: USER.into(),
        owner: client.owner(target),
        root: scenario.project(),
        local_dir: None,
        capacity: capacity(scenario),
        slots: scenario.slots,
        remote: None,
        amendments: Default::default(),
        jobs: jobs.into(),
        labq_version,
        code,
        python,
        data,
        datasets,
        built_envs,
        settings,
        secrets,
        notify,
    }
}

fn remote(
    scenario: &Scenario,
    store: &Store,
    submission: &Submission,
    runs: &[PlannedRun],
) -> Remote {
    let jobs = submission.jobs.iter().map(|it| RunsToPlace { job: &it.job, runs: it.runs.clone() });
    Remote {
        shared_fs: match scenario.target {
            TargetKind::Drive => SharedFs::Hosts,
            TargetKind::SharedStore => SharedFs::HostsAndClient,
            _ => SharedFs::None,
        },
        folder: String::new(),
        client: String::new(),
        origin: folder_identity(store),
        host_setups: scenario.hosts().map(|host| host_setup(scenario, host)).collect(),
        cluster: (scenario.target == TargetKind::Cluster)
            .then(|| cluster_plan(scenario, &jobs.collect::<Vec<_>>(), &Vec::from_iter(runs))),
    }
}

fn host_setup(scenario: &Scenario, host: MachineId) -> HostSetup {
    let (python, data, sent, built_envs, stdout) = Default::default();
    HostSetup {
        host: Host { address: NAMES[host].into(), settings: Default::default() },
        store: scenario.store_on_hosts(),
        local_dir: scenario.local_dir(),
        drive_lacks_links: false,
        scratch: scenario.local_dir().join(".labq/work"),
        project: scenario.local_dir(),
        capacity: capacity(scenario),
        room: FreeResources { cores: scenario.cores, gpus: Vec::new() },
        python,
        data,
        sent,
        built_envs,
        stdout,
    }
}

fn cluster_plan(scenario: &Scenario, jobs: &[RunsToPlace<'_>], all: &[&PlannedRun]) -> ClusterPlan {
    let max_time = Some(Seconds(3.0 * HOUR));
    let config = ClusterConfig { max_jobs: scenario.max_jobs, max_time, ..Default::default() };
    let info = ClusterInfo::default();
    let mut planner = ClusterPlanner::new("remote", &config, &info);
    planner.slots = scenario.slots;
    let plan = planner.plan(jobs, all).expect("jobs that the cluster takes");
    ClusterPlan { poll: Seconds(2.0), submit_pause: Seconds(0.1), ..plan }
}
