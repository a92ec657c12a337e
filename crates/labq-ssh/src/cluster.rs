//! Plans what to ask of a Slurm cluster, and tests the plan there before anything is queued.

use std::path::{Path, PathBuf};

use labq_advice::finding::Finding;
use labq_advice::sites;
use labq_advice::torch::placement;
use labq_core::UserError;
use labq_core::config::SiteProfile;
use labq_core::host::Host;
use labq_core::job::Job;
use labq_core::remote::{HostSetup, Remote, SharedFs};
use labq_core::slurm::options::{read_time, write_time};
use labq_core::slurm::{ClusterConfig, ClusterInfo, ClusterPlan, ClusterPlanner, RunsToPlace};
use labq_core::text::printable;
use labq_core::units::Seconds;
use labq_engine::link::Link;
use labq_engine::ports::ScriptPaths;
use labq_node::relay::requests::{ClusterInfoRequest, PreparedHost, TestSubmit};
use labq_node::{home, sys};
use labq_slurm::script;
use labq_store::{Error, Result, Store};

use super::prepare::{prepare_host_request, provision_host};
use super::prepare_request::PrepareRequest;

/// The usual time limits in hours. They are tried on sites that reveal theirs only to `sbatch`.
const USUAL_LIMITS: [f64; 18] =
    [0.25, 0.5, 1., 2., 3., 4., 6., 8., 12., 16., 24., 36., 48., 72., 96., 120., 168., 336.];

/// The plan and the batch scripts that would be submitted to a cluster.
#[derive(Debug)]
pub struct Preview {
    pub cluster: ClusterPlan,
    /// The batch script of each job.
    pub scripts: Vec<String>,
    /// The reason why the cluster could not be reached, if it could not.
    pub unasked: Option<String>,
}

/// Builds the request for a cluster's information. With `wants_use`, it counts the GPUs in use.
pub fn cluster_info_request(profile: &SiteProfile, wants_use: bool) -> ClusterInfoRequest {
    let option = |name| profile.config.options.value(name).map(str::to_owned);
    ClusterInfoRequest {
        account: option("account"),
        qos: option("qos"),
        work: Vec::new(),
        wants_use,
    }
}

/// Plans a submission to a cluster, and provisions the login node with its code and data.
pub fn prepare(
    link: &mut Link,
    store: &Store,
    request: &PrepareRequest<'_>,
    config: &ClusterConfig,
    client: String,
) -> Result<Remote> {
    let profile = sites::profile(config)?;
    let (mut prepared, info, mut cluster) = locate_and_plan(link, request, &profile)?;
    provision_host(link, store, request, &mut prepared).map_err(|error| match error {
        Error::Refused(_) => error,
        _ => target_error(request, &error),
    })?;
    let (findings, jobs) = match_gpus_to_torch(request, &profile, &info, &prepared.host_setup)?;
    placement::enforce(findings, |warning| request.progress_sink.warn(warning))?;
    if !jobs.iter().eq(request.jobs.iter().copied()) {
        let request = PrepareRequest { jobs: &jobs.iter().collect::<Vec<_>>(), ..request.clone() };
        cluster = plan_until_accepted(link, &request, &profile, &info, &prepared.host_setup.store)?;
    }
    warn_of_purge(request, &prepared.host_setup, &cluster);
    let uses_wandb = |job: &&Job| {
        job.env
            .secrets
            .iter()
            .chain(job.all_vars().map(|(name, _)| name))
            .any(|name| name.starts_with("WANDB_"))
    };
    if cluster.is_offline && request.jobs.iter().any(uses_wandb) {
        request.progress_sink.say(&format!(
            "Jobs on {} have no internet, so W&B is set offline; `wandb sync` \
             uploads a run's saves/wandb afterwards",
            request.target.name
        ));
    }
    Ok(Remote {
        shared_fs: SharedFs::None,
        folder: request.folder.clone(),
        client,
        origin: None,
        host_setups: vec![prepared.host_setup],
        cluster: Some(cluster),
    })
}

/// Plans a submission and writes nothing on the cluster. Without a connection, it goes by the site
/// profile alone.
pub fn preview(
    link: &mut Link,
    request: &PrepareRequest<'_>,
    config: &ClusterConfig,
) -> Result<Preview> {
    let profile = sites::profile(config)?;
    let (store, cluster, unasked) = match link.channel.binary() {
        Ok(_) => {
            let (prepared, _, cluster) = locate_and_plan(link, request, &profile)?;
            (prepared.host_setup.store, cluster, None)
        }
        Err(error) => {
            let store = PathBuf::from("/WORK");
            let (cluster, warnings) =
                plan(request, &profile, &ClusterInfo::default(), &[], &store)?;
            for warning in &warnings {
                request.progress_sink.warn(warning);
            }
            (store, cluster, Some(error.in_one_line()))
        }
    };
    let scripts = (0..cluster.worker_specs.len())
        .map(|job| batch_script(request, &cluster, job, &store))
        .collect();
    Ok(Preview { cluster, scripts, unasked })
}

/// Wraps an error in one that names the target.
fn target_error(request: &PrepareRequest<'_>, error: &Error) -> Error {
    Error::Unavailable(UserError::new(
        format!("cannot use {}: {error}", request.target.name),
        error.help(),
    ))
}

/// Finds the project's place in the work folder.
pub fn locate(
    link: &mut Link,
    request: &PrepareRequest<'_>,
    profile: &SiteProfile,
) -> Result<(PreparedHost, ClusterInfo)> {
    let name_target = |error| target_error(request, &error);
    let (host, info) = find_work_folder(link, request, profile)?;
    Ok((link.ask(&prepare_host_request(request, &host)).map_err(name_target)?, info))
}

/// Returns the login node with its work folder filled in, and the cluster's information.
pub(super) fn find_work_folder(
    link: &mut Link,
    request: &PrepareRequest<'_>,
    profile: &SiteProfile,
) -> Result<(Host, ClusterInfo)> {
    // The target's host is preferred, since the link's may have an earlier submission's settings.
    let mut host = request.target.hosts.first().unwrap_or(&link.host).clone();
    let name_target = |error| target_error(request, &error);
    let work = match &host.settings.work {
        Some(folder) => vec![folder.clone()],
        None => profile.work.clone(),
    };
    let info: ClusterInfo = link
        .ask(&ClusterInfoRequest { work: work.clone(), ..cluster_info_request(profile, false) })
        .map_err(name_target)?;
    host.settings.work = check_work_folder(&request.target.name, &work, &info)?;
    Ok((host, info))
}

/// Checks each job's torch against the cluster's GPUs, and returns the findings and the jobs. A job
/// is pinned to one GPU model if Slurm could give it a model that its torch cannot use.
pub(super) fn match_gpus_to_torch(
    request: &PrepareRequest<'_>,
    profile: &SiteProfile,
    info: &ClusterInfo,
    host_setup: &HostSetup,
) -> Result<(Vec<Finding>, Vec<Job>)> {
    let name = &request.target.name;
    let mut findings = Vec::new();
    let mut jobs = Vec::new();
    for &job in request.jobs {
        let mut model = None;
        if job.gpu.count.is_some_and(|count| count > 0) {
            let available = ClusterPlanner::new(name, &profile.config, info).available_gpus(job)?;
            let (job_findings, usable_model) =
                placement::on_cluster(job, name, &host_setup.built_envs, &available);
            findings.extend(job_findings);
            model = usable_model;
        }
        jobs.push(match model {
            Some(model) => job.on_model(&model),
            None => job.clone(),
        });
    }
    Ok((findings, jobs))
}

/// Finds the project's place on the cluster, and makes a plan that Slurm accepts.
fn locate_and_plan(
    link: &mut Link,
    request: &PrepareRequest<'_>,
    profile: &SiteProfile,
) -> Result<(PreparedHost, ClusterInfo, ClusterPlan)> {
    let name = &request.target.name;
    if profile.config.site.is_none()
        && let Some(site) = sites::of_host(link.host.name())
    {
        request.progress_sink.warn(&format!(
            "labq knows the rules of {site}: add site = \"{site}\" to [targets.{name}]"
        ));
    }
    let (prepared, info) = locate(link, request, profile)?;
    let cluster = plan_until_accepted(link, request, profile, &info, &prepared.host_setup.store)?;
    Ok((prepared, info, cluster))
}

/// Plans again with shorter time limits until Slurm would accept every job's batch script.
pub(super) fn plan_until_accepted(
    link: &mut Link,
    request: &PrepareRequest<'_>,
    profile: &SiteProfile,
    info: &ClusterInfo,
    store: &Path,
) -> Result<ClusterPlan> {
    let name = &request.target.name;
    let mut tried: Vec<(String, Seconds)> = Vec::new();
    loop {
        let (cluster, warnings) = plan(request, profile, info, &tried, store)?;
        let mut refused = None;
        for job in 0..cluster.worker_specs.len() {
            let script = batch_script(request, &cluster, job, store);
            let answer =
                test_submit(link, &script, None).map_err(|error| target_error(request, &error))?;
            if let Some(message) = answer {
                refused = Some((job, script, message));
                break;
            }
        }
        let Some((job, script, message)) = refused else {
            for warning in &warnings {
                request.progress_sink.warn(warning);
            }
            return Ok(cluster);
        };
        let job_name = &request.jobs[job].name;
        let is_first_try = tried.iter().all(|(other, _)| other != job_name);
        let limit = match cluster.worker_specs[job].options.value("time").and_then(read_time) {
            Some(asked) if is_first_try => find_time_limit(link, &script, asked, message)?,
            _ => Err(message),
        };
        let limit = limit.map_err(|message| sbatch_error(name, job_name, &message, &script))?;
        tried.push((job_name.clone(), limit));
    }
}

/// Returns the work folder that the cluster found, or an error if it is missing or unusable.
fn check_work_folder(
    target: &str,
    wanted: &[String],
    info: &ClusterInfo,
) -> Result<Option<String>, UserError> {
    let help = format!("name a folder that jobs can write to, as `work` under [targets.{target}]");
    match info.work.as_ref().map(|path| path.to_string_lossy().into_owned()) {
        None if !wanted.is_empty() => {
            Err(UserError::new(format!("{target} has no folder {}", wanted.join(" or ")), help))
        }
        // Slurm would take these characters for a pattern in the path of a log.
        Some(path) if path.contains(['%', '\\']) || path.contains(char::is_control) => {
            Err(UserError::new(format!("Slurm cannot write logs under {}", printable(&path)), help))
        }
        found => Ok(found),
    }
}

/// Returns a plan and its warnings. `tried` has the time limits that testing has found, by job.
fn plan(
    request: &PrepareRequest<'_>,
    profile: &SiteProfile,
    info: &ClusterInfo,
    tried: &[(String, Seconds)],
    store: &Path,
) -> Result<(ClusterPlan, Vec<String>)> {
    let mut to_place = Vec::new();
    for job in request.jobs {
        let start = to_place.last().map_or(0, |last: &RunsToPlace<'_>| last.runs.end);
        let count = request.runs.iter().filter(|id| id.job == job.name).count() as u32;
        to_place.push(RunsToPlace { job, runs: start..start + count });
    }
    let mut planner = ClusterPlanner {
        tried_limits: tried.to_vec(),
        slots: request.slots.or(request.target.hosts.first().and_then(|host| host.settings.slots)),
        ..ClusterPlanner::new(&request.target.name, &profile.config, info)
    };
    let mut cluster = planner.plan(&to_place, request.runs).map_err(|mut error| {
        if profile.config.site.is_some() {
            let dated = format!(
                "; the profile of {} is as of {}, and the target's keys override it",
                profile.name, profile.checked
            );
            error.help.push_str(&dated);
        }
        error
    })?;
    let build = home::build_name(&sys::own_binary()?)?;
    cluster.binary = Store::unchecked_at(store).state().join("bin").join(build).join("labq");
    Ok((cluster, planner.warnings))
}

fn batch_script(
    request: &PrepareRequest<'_>,
    cluster: &ClusterPlan,
    job: usize,
    store: &Path,
) -> String {
    let logs = &labq_store::cluster::logs(&Store::unchecked_at(store), request.number);
    let paths = ScriptPaths { binary: &cluster.binary, store, number: request.number, logs };
    script::script(request.jobs[job], &cluster.worker_specs[job], paths)
}

/// Tests a script with `sbatch --test-only`. Returns Slurm's message if it would be refused.
fn test_submit(link: &mut Link, script: &str, time: Option<Seconds>) -> Result<Option<String>> {
    let mut arguments = Vec::new();
    if let Some(time) = time {
        arguments.push(format!("--time={}", write_time(time)));
    }
    link.ask(&TestSubmit { script: script.to_owned(), arguments })
}

/// Returns the longest of the usual limits under `asked` with which Slurm accepts the script. If
/// there is none, the time is not the reason, and this returns Slurm's message about what is.
fn find_time_limit(
    link: &mut Link,
    script: &str,
    asked: Seconds,
    message: String,
) -> Result<Result<Seconds, String>> {
    let all = USUAL_LIMITS.map(|hours| Seconds(hours * 3600.0));
    let shorter = &all[..all.partition_point(|limit| limit.0 < asked.0)];
    let Some((&shortest, mut untested)) = shorter.split_first() else { return Ok(Err(message)) };
    if let Some(message) = test_submit(link, script, Some(shortest))? {
        return Ok(Err(message));
    }
    let mut longest_accepted = shortest;
    while !untested.is_empty() {
        let middle = untested.len() / 2;
        let is_accepted = test_submit(link, script, Some(untested[middle]))?.is_none();
        if is_accepted {
            longest_accepted = untested[middle];
            untested = &untested[middle + 1..];
        } else {
            untested = &untested[..middle];
        }
    }
    Ok(Ok(longest_accepted))
}

fn sbatch_error(target: &str, job: &str, message: &str, script: &str) -> UserError {
    let quoted: String = message.lines().map(|line| format!("\n  {}", printable(line))).collect();
    let directives = script.lines().filter_map(|line| line.strip_prefix("#SBATCH "));
    let asked: Vec<&str> =
        directives.take_while(|directive| !directive.starts_with("--chdir")).collect();
    UserError::new(
        format!("{target} refuses {job}, which asks for {}:{quoted}", asked.join(" ")),
        "change the job's resources, or the target's `account` or `partition`; its `sbatch` \
         replaces or drops any option, as in sbatch = { mem = false }",
    )
}

/// Warns the user if the cluster purges the work folder.
pub(super) fn warn_of_purge(
    request: &PrepareRequest<'_>,
    host_setup: &HostSetup,
    cluster: &ClusterPlan,
) {
    let (Some(purge), Some(work)) = (&cluster.purge, &host_setup.host.settings.work) else {
        return;
    };
    let resolved = Path::new(work).canonicalize().unwrap_or_else(|_| work.into());
    let advice = if host_setup.host.is_local() && request.project.starts_with(resolved) {
        "this project is there too, so copy runs/ to a lasting place"
    } else {
        "the only copy of a result is there until `labq wait` or `labq fetch` downloads it"
    };
    request.progress_sink.warn(&format!("{work} on {} {purge}; {advice}", request.target.name));
}
