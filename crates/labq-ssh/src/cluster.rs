//! Working out what to ask of a Slurm cluster, and trying that on it, before anything is queued.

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
use labq_engine::ports::ScriptPaths;
use labq_node::relay::requests::{ClusterInfoRequest, PreparedHost, TestSubmit};
use labq_node::{home, sys};
use labq_slurm::script;
use labq_store::{Error, Result, Store};

use super::prepare::{PrepareRequest, equip, preparation};
use labq_engine::link::Link;

/// In hours: the time limits that sites have, for those that tell nobody but `sbatch`.
const USUAL_LIMITS: [f64; 18] =
    [0.25, 0.5, 1., 2., 3., 4., 6., 8., 12., 16., 24., 36., 48., 72., 96., 120., 168., 336.];

/// What would be submitted.
#[derive(Debug)]
pub struct Preview {
    pub cluster: ClusterPlan,
    /// One for each job.
    pub scripts: Vec<String>,
    /// Why the cluster could not be asked, if so.
    pub unasked: Option<String>,
}

pub fn inquiry(profile: &SiteProfile, wants_use: bool) -> ClusterInfoRequest {
    let option = |name| profile.config.options.value(name).map(str::to_owned);
    ClusterInfoRequest {
        account: option("account"),
        qos: option("qos"),
        work: Vec::new(),
        wants_use,
    }
}

/// Sends the code too.
pub fn prepare(
    link: &mut Link,
    store: &Store,
    order: &PrepareRequest<'_>,
    own: &ClusterConfig,
    client: String,
) -> Result<Remote> {
    let profile = sites::profile(own)?;
    let (mut prepared, facts, mut cluster) = settle(link, order, &profile)?;
    equip(link, store, order, &mut prepared).map_err(|error| match error {
        Error::Refused(_) => error,
        _ => on_target(order, &error),
    })?;
    let (findings, jobs) = suit_torch(order, &profile, &facts, &prepared.host_setup)?;
    placement::enforce(findings, |warning| order.progress_sink.warn(warning))?;
    if !jobs.iter().eq(order.jobs.iter().copied()) {
        let order = PrepareRequest { jobs: &jobs.iter().collect::<Vec<_>>(), ..order.clone() };
        cluster = negotiate(link, &order, &profile, &facts, &prepared.host_setup.store)?;
    }
    warn_of_purge(order, &prepared.host_setup, &cluster);
    let uses_wandb = |job: &&Job| {
        job.env
            .secrets
            .iter()
            .chain(job.all_vars().map(|(name, _)| name))
            .any(|name| name.starts_with("WANDB_"))
    };
    if cluster.is_offline && order.jobs.iter().any(uses_wandb) {
        order.progress_sink.say(&format!(
            "Jobs on {} have no internet, so W&B is set offline; `wandb sync` \
             uploads a run's saves/wandb afterwards",
            order.target.name
        ));
    }
    let (folder, host_setups) = (order.folder.clone(), vec![prepared.host_setup]);
    let cluster = Some(cluster);
    Ok(Remote { shared_fs: SharedFs::None, folder, client, origin: None, host_setups, cluster })
}

/// Writes nothing on the cluster. Without a connection it goes by the profile alone.
pub fn preview(
    link: &mut Link,
    order: &PrepareRequest<'_>,
    own: &ClusterConfig,
) -> Result<Preview> {
    let profile = sites::profile(own)?;
    let (store, cluster, unasked) = match link.channel.binary() {
        Ok(_) => settle(link, order, &profile)
            .map(|(there, _, cluster)| (there.host_setup.store, cluster, None))?,
        Err(error) => {
            let store = PathBuf::from("/WORK");
            let (cluster, warnings) = plan(order, &profile, &ClusterInfo::default(), &[], &store)?;
            warnings.iter().for_each(|warning| order.progress_sink.warn(warning));
            (store, cluster, Some(error.in_one_line()))
        }
    };
    let scripts = (0..cluster.worker_specs.len())
        .map(|job| script_of(order, &cluster, job, &store))
        .collect();
    Ok(Preview { cluster, scripts, unasked })
}

fn on_target(order: &PrepareRequest<'_>, error: &Error) -> Error {
    Error::Unavailable(UserError::new(
        format!("cannot use {}: {error}", order.target.name),
        error.help(),
    ))
}

/// Finds the project's place in the work folder.
pub fn locate(
    link: &mut Link,
    order: &PrepareRequest<'_>,
    profile: &SiteProfile,
) -> Result<(PreparedHost, ClusterInfo)> {
    let on_it = |error| on_target(order, &error);
    let (host, facts) = find_work(link, order, profile)?;
    Ok((link.ask(&preparation(order, &host)).map_err(on_it)?, facts))
}

/// Gives the login node with its work folder.
pub(super) fn find_work(
    link: &mut Link,
    order: &PrepareRequest<'_>,
    profile: &SiteProfile,
) -> Result<(Host, ClusterInfo)> {
    // Not the link's, which may have the settings of an earlier submission.
    let mut host = order.target.hosts.first().unwrap_or(&link.host).clone();
    let on_it = |error| on_target(order, &error);
    let work = host.settings.work.clone().map_or_else(|| profile.work.clone(), |own| vec![own]);
    let facts: ClusterInfo = link
        .ask(&ClusterInfoRequest { work: work.clone(), ..inquiry(profile, false) })
        .map_err(on_it)?;
    host.settings.work = work_folder(&order.target.name, &work, &facts)?;
    Ok((host, facts))
}

/// Also gives the jobs, each with a model of card where Slurm could give one that its torch cannot use.
pub(super) fn suit_torch(
    order: &PrepareRequest<'_>,
    profile: &SiteProfile,
    facts: &ClusterInfo,
    host_setup: &HostSetup,
) -> Result<(Vec<Finding>, Vec<Job>)> {
    let (name, mut findings, mut jobs) = (&order.target.name, Vec::new(), Vec::new());
    for &job in order.jobs {
        let mut model = None;
        if job.gpu.count.is_some_and(|count| count > 0) {
            let offer = ClusterPlanner::new(name, &profile.config, facts).available_gpus(job)?;
            let found;
            (found, model) = placement::on_cluster(job, name, &host_setup.built_envs, &offer);
            findings.extend(found);
        }
        jobs.push(model.map_or_else(|| job.clone(), |model| job.on_model(&model)));
    }
    Ok((findings, jobs))
}

fn settle(
    link: &mut Link,
    order: &PrepareRequest<'_>,
    profile: &SiteProfile,
) -> Result<(PreparedHost, ClusterInfo, ClusterPlan)> {
    let name = &order.target.name;
    if profile.config.site.is_none()
        && let Some(site) = sites::of_host(link.host.name())
    {
        order.progress_sink.warn(&format!(
            "labq knows the rules of {site}: add site = \"{site}\" to [targets.{name}]"
        ));
    }
    let (prepared, facts) = locate(link, order, profile)?;
    let cluster = negotiate(link, order, profile, &facts, &prepared.host_setup.store)?;
    Ok((prepared, facts, cluster))
}

/// Plans until Slurm would take every request.
pub(super) fn negotiate(
    link: &mut Link,
    order: &PrepareRequest<'_>,
    profile: &SiteProfile,
    facts: &ClusterInfo,
    store: &Path,
) -> Result<ClusterPlan> {
    let (name, on_it) = (&order.target.name, |error| on_target(order, &error));
    let mut tried: Vec<(String, Seconds)> = Vec::new();
    loop {
        let (cluster, warnings) = plan(order, profile, facts, &tried, store)?;
        let mut rehearsals = (0..cluster.worker_specs.len()).map(|job| {
            Ok(rehearse(link, &script_of(order, &cluster, job, store), None)?
                .map(|words| (job, words)))
        });
        let refused = rehearsals.find_map(Result::transpose).transpose().map_err(on_it)?;
        let Some((job, words)) = refused else {
            warnings.iter().for_each(|warning| order.progress_sink.warn(warning));
            return Ok(cluster);
        };
        let (script, job_name) = (script_of(order, &cluster, job, store), &order.jobs[job].name);
        let asked = cluster.worker_specs[job].options.value("time").and_then(read_time);
        let asked = asked.filter(|_| tried.iter().all(|(other, _)| other != job_name));
        let limit = asked
            .map_or(Ok(Err(words.clone())), |asked| find_limit(link, &script, asked, words))?;
        tried.push((
            job_name.clone(),
            limit.map_err(|words| refusal(name, job_name, &words, &script))?,
        ));
    }
}

fn work_folder(
    target: &str,
    wanted: &[String],
    facts: &ClusterInfo,
) -> Result<Option<String>, UserError> {
    let help = format!("name a folder that jobs can write to, as `work` under [targets.{target}]");
    match facts.work.as_ref().map(|path| path.to_string_lossy().into_owned()) {
        None if !wanted.is_empty() => {
            Err(UserError::new(format!("{target} has no folder {}", wanted.join(" or ")), help))
        }
        // Slurm would take them for a pattern in the path of a log.
        Some(path) if path.contains(['%', '\\']) || path.contains(char::is_control) => {
            Err(UserError::new(format!("Slurm cannot write logs under {}", printable(&path)), help))
        }
        found => Ok(found),
    }
}

fn plan(
    order: &PrepareRequest<'_>,
    profile: &SiteProfile,
    facts: &ClusterInfo,
    tried: &[(String, Seconds)],
    store: &Path,
) -> Result<(ClusterPlan, Vec<String>)> {
    let mut demands = Vec::new();
    for job in order.jobs {
        let start = demands.last().map_or(0, |last: &RunsToPlace<'_>| last.runs.end);
        let count = order.runs.iter().filter(|id| id.job == job.name).count() as u32;
        demands.push(RunsToPlace { job, runs: start..start + count });
    }
    let mut planner = ClusterPlanner {
        tried_limits: tried.to_vec(),
        slots: order.slots.or(order.target.hosts.first().and_then(|host| host.settings.slots)),
        ..ClusterPlanner::new(&order.target.name, &profile.config, facts)
    };
    let mut cluster = planner.plan(&demands, order.runs).map_err(|mut refusal| {
        let dated = format!(
            "; the profile of {} is as of {}, and the target's keys override it",
            profile.name, profile.checked
        );
        refusal.help.extend(profile.config.site.as_ref().map(|_| dated));
        refusal
    })?;
    let build = home::build_name(&sys::own_binary()?)?;
    cluster.binary = Store::elsewhere(store).state().join("bin").join(build).join("labq");
    Ok((cluster, planner.warnings))
}

fn script_of(
    order: &PrepareRequest<'_>,
    cluster: &ClusterPlan,
    job: usize,
    store: &Path,
) -> String {
    let logs = &labq_store::cluster::logs(&Store::elsewhere(store), order.number);
    let paths = ScriptPaths { binary: &cluster.binary, store, number: order.number, logs };
    script::script(order.jobs[job], &cluster.worker_specs[job], paths)
}

fn rehearse(link: &mut Link, script: &str, time: Option<Seconds>) -> Result<Option<String>> {
    let arguments = time.map(|time| format!("--time={}", write_time(time))).into_iter().collect();
    link.ask(&TestSubmit { script: script.to_owned(), arguments })
}

/// The longest of the usual limits under `asked` with which Slurm takes the script. If there is
/// none, the time is not the reason, and this gives the words about what is.
fn find_limit(
    link: &mut Link,
    script: &str,
    asked: Seconds,
    words: String,
) -> Result<Result<Seconds, String>> {
    let all = USUAL_LIMITS.map(|hours| Seconds(hours * 3600.0));
    let shorter = &all[..all.partition_point(|limit| limit.0 < asked.0)];
    let Some((&(mut found), mut open)) = shorter.split_first() else { return Ok(Err(words)) };
    if let Some(words) = rehearse(link, script, Some(found))? {
        return Ok(Err(words));
    }
    while !open.is_empty() {
        let middle = open.len() / 2;
        match rehearse(link, script, Some(open[middle]))? {
            None => (found, open) = (open[middle], &open[middle + 1..]),
            Some(_) => open = &open[..middle],
        }
    }
    Ok(Ok(found))
}

fn refusal(target: &str, job: &str, words: &str, script: &str) -> UserError {
    let quoted: String = words.lines().map(|line| format!("\n  {}", printable(line))).collect();
    let directives = script.lines().filter_map(|line| line.strip_prefix("#SBATCH "));
    let asked: Vec<&str> =
        directives.take_while(|directive| !directive.starts_with("--chdir")).collect();
    UserError::new(
        format!("{target} refuses {job}, which asks for {}:{quoted}", asked.join(" ")),
        "change the job's resources, or the target's `account` or `partition`; its `sbatch` \
         replaces or drops any option, as in sbatch = { mem = false }",
    )
}

pub(super) fn warn_of_purge(
    order: &PrepareRequest<'_>,
    host_setup: &HostSetup,
    cluster: &ClusterPlan,
) {
    let (Some(purge), Some(work)) = (&cluster.purge, &host_setup.host.settings.work) else {
        return;
    };
    let resolved = Path::new(work).canonicalize().unwrap_or_else(|_| work.into());
    let advice = match host_setup.host.is_local() && order.project.starts_with(resolved) {
        true => "this project is there too, so copy runs/ to a lasting place",
        false => {
            "the only copy of a result is there until `labq wait` or `labq fetch` brings it home"
        }
    };
    order.progress_sink.warn(&format!("{work} on {} {purge}; {advice}", order.target.name));
}
