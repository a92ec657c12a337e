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
use labq_core::slurm::{ClusterConfig, ClusterInfo, ClusterPlan, ClusterPlanner};
use labq_core::text::printable;
use labq_engine::link::Link;
use labq_node::relay::requests::{ClusterInfoRequest, PreparedHost};
use labq_store::{Error, Result, Store};

use super::cluster_plan::{Planning, batch_script, plan_until_accepted};
use super::prepare::{prepare_host_request, provision_host};
use super::prepare_request::PrepareRequest;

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
pub fn cluster_info_request(
    login: &Host,
    profile: &SiteProfile,
    wants_use: bool,
) -> ClusterInfoRequest {
    ClusterInfoRequest {
        cluster: profile.config.cluster.clone(),
        login: Some(login.clone()),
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
            let info = ClusterInfo { cluster: config.cluster.clone(), ..ClusterInfo::default() };
            let cluster = Planning::new(request, &profile, &info, &store)?.finish()?;
            (store, cluster, Some(error.in_one_line()))
        }
    };
    let specs = request.jobs.iter().zip(&cluster.worker_specs);
    let scripts = specs
        .map(|(job, spec)| batch_script(request, job, spec, &cluster.binary, &store))
        .collect();
    Ok(Preview { cluster, scripts, unasked })
}

/// Wraps an error in one that names the target.
pub(super) fn target_error(request: &PrepareRequest<'_>, error: &Error) -> Error {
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
        .ask(&ClusterInfoRequest {
            work: work.clone(),
            ..cluster_info_request(&host, profile, false)
        })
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
