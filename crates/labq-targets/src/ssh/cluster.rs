//! Working out what to ask of a Slurm cluster, and trying that on it, before anything is queued.

use std::path::{Path, PathBuf};

use labq_advice::finding::Finding;
use labq_advice::sites;
use labq_advice::torch::placement;
use labq_core::Refusal;
use labq_core::description::{Host, Profile};
use labq_core::job::Job;
use labq_core::remote::{Remote, Sharing, Station};
use labq_core::slurm::options::{read_time, write_time};
use labq_core::slurm::script::{self, Paths};
use labq_core::slurm::{Cluster, Demand, Facts, Planner, Rules};
use labq_core::text::printable;
use labq_core::units::Span;
use labq_node::relay::wire::{Ask, Inquiry, Prepared};
use labq_node::{home, sys};
use labq_store::{Error, Result, Tree};

use super::link::Link;
use super::prepare::{Order, equip, preparation};

/// In hours: the time limits that sites have, for those that tell nobody but `sbatch`.
const USUAL_LIMITS: [f64; 18] =
    [0.25, 0.5, 1., 2., 3., 4., 6., 8., 12., 16., 24., 36., 48., 72., 96., 120., 168., 336.];

/// What would be submitted.
#[derive(Debug)]
pub struct Preview {
    pub cluster: Cluster,
    /// One for each job.
    pub scripts: Vec<String>,
    /// Why the cluster could not be asked, if so.
    pub unasked: Option<String>,
}

pub fn inquiry(profile: &Profile, wants_use: bool) -> Inquiry {
    let option = |name| profile.rules.options.value(name).map(str::to_owned);
    Inquiry { account: option("account"), qos: option("qos"), work: Vec::new(), wants_use }
}

/// Sends the code too.
pub fn prepare(
    link: &mut Link,
    tree: &Tree,
    order: &Order<'_>,
    own: &Rules,
    client: String,
) -> Result<Remote> {
    let profile = sites::profile(own)?;
    let (mut prepared, facts, mut cluster) = settle(link, order, &profile)?;
    equip(link, tree, order, &mut prepared).map_err(|error| match error {
        Error::Refused(_) => error,
        _ => on_target(order, &error),
    })?;
    let (findings, jobs) = suit_torch(order, &profile, &facts, &prepared.station)?;
    placement::enforce(findings, |warning| order.voice.warn(warning))?;
    if !jobs.iter().eq(order.jobs.iter().copied()) {
        let order = Order { jobs: &jobs.iter().collect::<Vec<_>>(), ..order.clone() };
        cluster = negotiate(link, &order, &profile, &facts, &prepared.station.tree)?;
    }
    warn_of_purge(order, &prepared.station, &cluster);
    let uses_wandb = |job: &&Job| {
        job.env
            .secrets
            .iter()
            .chain(job.all_vars().map(|(name, _)| name))
            .any(|name| name.starts_with("WANDB_"))
    };
    if cluster.is_offline && order.jobs.iter().any(uses_wandb) {
        order.voice.say(&format!(
            "Jobs on {} have no internet, so W&B is set offline; `wandb sync` \
             uploads a run's saves/wandb afterwards",
            order.target.name
        ));
    }
    let (folder, stations) = (order.folder.clone(), vec![prepared.station]);
    let cluster = Some(cluster);
    Ok(Remote { sharing: Sharing::Nothing, folder, client, origin: None, stations, cluster })
}

/// Writes nothing on the cluster. Without a connection it goes by the profile alone.
pub fn preview(link: &mut Link, order: &Order<'_>, own: &Rules) -> Result<Preview> {
    let profile = sites::profile(own)?;
    let (tree, cluster, unasked) = match link.binary() {
        Ok(_) => settle(link, order, &profile)
            .map(|(there, _, cluster)| (there.station.tree, cluster, None))?,
        Err(error) => {
            let tree = PathBuf::from("/WORK");
            let (cluster, warnings) = plan(order, &profile, &Facts::default(), &[], &tree)?;
            warnings.iter().for_each(|warning| order.voice.warn(warning));
            (tree, cluster, Some(error.in_one_line()))
        }
    };
    let scripts =
        (0..cluster.shapes.len()).map(|job| script_of(order, &cluster, job, &tree)).collect();
    Ok(Preview { cluster, scripts, unasked })
}

fn on_target(order: &Order<'_>, error: &Error) -> Error {
    Error::Unavailable(Refusal::new(
        format!("cannot use {}: {error}", order.target.name),
        error.help(),
    ))
}

/// Finds the project's place in the work folder.
pub fn locate(link: &mut Link, order: &Order<'_>, profile: &Profile) -> Result<(Prepared, Facts)> {
    let on_it = |error| on_target(order, &error);
    let (host, facts) = find_work(link, order, profile)?;
    Ok((link.ask(&Ask::Prepare(Box::new(preparation(order, &host)))).map_err(on_it)?, facts))
}

/// Gives the login node with its work folder.
pub(super) fn find_work(
    link: &mut Link,
    order: &Order<'_>,
    profile: &Profile,
) -> Result<(Host, Facts)> {
    // Not the link's, which may have the settings of an earlier submission.
    let mut host = order.target.hosts.first().unwrap_or(&link.host).clone();
    let on_it = |error| on_target(order, &error);
    let work = host.settings.work.clone().map_or_else(|| profile.work.clone(), |own| vec![own]);
    let facts: Facts = link
        .ask(&Ask::Inquire(Inquiry { work: work.clone(), ..inquiry(profile, false) }))
        .map_err(on_it)?;
    host.settings.work = work_folder(&order.target.name, &work, &facts)?;
    Ok((host, facts))
}

/// Also gives the jobs, each with a model of card where Slurm could give one that its torch cannot use.
pub(super) fn suit_torch(
    order: &Order<'_>,
    profile: &Profile,
    facts: &Facts,
    station: &Station,
) -> Result<(Vec<Finding>, Vec<Job>)> {
    let (name, mut findings, mut jobs) = (&order.target.name, Vec::new(), Vec::new());
    for &job in order.jobs {
        let mut model = None;
        if job.gpu.count.is_some_and(|count| count > 0) {
            let offer = Planner::new(name, &profile.rules, facts).offer(job)?;
            let found;
            (found, model) = placement::on_cluster(job, name, &station.provisions, &offer);
            findings.extend(found);
        }
        jobs.push(model.map_or_else(|| job.clone(), |model| job.on_model(&model)));
    }
    Ok((findings, jobs))
}

fn settle(
    link: &mut Link,
    order: &Order<'_>,
    profile: &Profile,
) -> Result<(Prepared, Facts, Cluster)> {
    let name = &order.target.name;
    if profile.rules.site.is_none()
        && let Some(site) = sites::of_host(link.host.name())
    {
        order.voice.warn(&format!(
            "labq knows the rules of {site}: add site = \"{site}\" to [targets.{name}]"
        ));
    }
    let (prepared, facts) = locate(link, order, profile)?;
    let cluster = negotiate(link, order, profile, &facts, &prepared.station.tree)?;
    Ok((prepared, facts, cluster))
}

/// Plans until Slurm would take every request.
pub(super) fn negotiate(
    link: &mut Link,
    order: &Order<'_>,
    profile: &Profile,
    facts: &Facts,
    tree: &Path,
) -> Result<Cluster> {
    let (name, on_it) = (&order.target.name, |error| on_target(order, &error));
    let mut tried: Vec<(String, Span)> = Vec::new();
    loop {
        let (cluster, warnings) = plan(order, profile, facts, &tried, tree)?;
        let mut rehearsals = (0..cluster.shapes.len()).map(|job| {
            Ok(rehearse(link, &script_of(order, &cluster, job, tree), None)?
                .map(|words| (job, words)))
        });
        let refused = rehearsals.find_map(Result::transpose).transpose().map_err(on_it)?;
        let Some((job, words)) = refused else {
            warnings.iter().for_each(|warning| order.voice.warn(warning));
            return Ok(cluster);
        };
        let (script, job_name) = (script_of(order, &cluster, job, tree), &order.jobs[job].name);
        let asked = cluster.shapes[job].options.value("time").and_then(read_time);
        let asked = asked.filter(|_| tried.iter().all(|(other, _)| other != job_name));
        let limit = asked
            .map_or(Ok(Err(words.clone())), |asked| find_limit(link, &script, asked, words))?;
        tried.push((
            job_name.clone(),
            limit.map_err(|words| refusal(name, job_name, &words, &script))?,
        ));
    }
}

fn work_folder(target: &str, wanted: &[String], facts: &Facts) -> Result<Option<String>, Refusal> {
    let help = format!("name a folder that jobs can write to, as `work` under [targets.{target}]");
    match facts.work.as_ref().map(|path| path.to_string_lossy().into_owned()) {
        None if !wanted.is_empty() => {
            Err(Refusal::new(format!("{target} has no folder {}", wanted.join(" or ")), help))
        }
        // Slurm would take them for a pattern in the path of a log.
        Some(path) if path.contains(['%', '\\']) || path.contains(char::is_control) => {
            Err(Refusal::new(format!("Slurm cannot write logs under {}", printable(&path)), help))
        }
        found => Ok(found),
    }
}

fn plan(
    order: &Order<'_>,
    profile: &Profile,
    facts: &Facts,
    tried: &[(String, Span)],
    tree: &Path,
) -> Result<(Cluster, Vec<String>)> {
    let mut demands = Vec::new();
    for job in order.jobs {
        let start = demands.last().map_or(0, |last: &Demand<'_>| last.runs.end);
        let count = order.runs.iter().filter(|id| id.job == job.name).count() as u32;
        demands.push(Demand { job, runs: start..start + count });
    }
    let mut planner = Planner {
        tried_limits: tried.to_vec(),
        slots: order.slots.or(order.target.hosts.first().and_then(|host| host.settings.slots)),
        ..Planner::new(&order.target.name, &profile.rules, facts)
    };
    let mut cluster = planner.plan(&demands, order.runs).map_err(|mut refusal| {
        let dated = format!(
            "; the profile of {} is as of {}, and the target's keys override it",
            profile.name, profile.checked
        );
        refusal.help.extend(profile.rules.site.as_ref().map(|_| dated));
        refusal
    })?;
    let build = home::build_name(&sys::own_binary()?)?;
    cluster.binary = Tree::elsewhere(tree).state().join("bin").join(build).join("labq");
    Ok((cluster, planner.warnings))
}

fn script_of(order: &Order<'_>, cluster: &Cluster, job: usize, tree: &Path) -> String {
    let logs = &labq_store::cluster::logs(&Tree::elsewhere(tree), order.number);
    let paths = Paths { binary: &cluster.binary, tree, number: order.number, logs };
    script::script(order.jobs[job], &cluster.shapes[job], paths)
}

fn rehearse(link: &mut Link, script: &str, time: Option<Span>) -> Result<Option<String>> {
    let arguments = time.map(|time| format!("--time={}", write_time(time))).into_iter().collect();
    link.ask(&Ask::Rehearse { script: script.to_owned(), arguments })
}

/// The longest of the usual limits under `asked` with which Slurm takes the script. If there is
/// none, the time is not the reason, and this gives the words about what is.
fn find_limit(
    link: &mut Link,
    script: &str,
    asked: Span,
    words: String,
) -> Result<Result<Span, String>> {
    let all = USUAL_LIMITS.map(|hours| Span(hours * 3600.0));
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

fn refusal(target: &str, job: &str, words: &str, script: &str) -> Refusal {
    let quoted: String = words.lines().map(|line| format!("\n  {}", printable(line))).collect();
    let directives = script.lines().filter_map(|line| line.strip_prefix("#SBATCH "));
    let asked: Vec<&str> =
        directives.take_while(|directive| !directive.starts_with("--chdir")).collect();
    Refusal::new(
        format!("{target} refuses {job}, which asks for {}:{quoted}", asked.join(" ")),
        "change the job's resources, or the target's `account` or `partition`; its `sbatch` \
         replaces or drops any option, as in sbatch = { mem = false }",
    )
}

pub(super) fn warn_of_purge(order: &Order<'_>, station: &Station, cluster: &Cluster) {
    let (Some(purge), Some(work)) = (&cluster.purge, &station.host.settings.work) else { return };
    let resolved = Path::new(work).canonicalize().unwrap_or_else(|_| work.into());
    let advice = match station.host.is_here() && order.project.starts_with(resolved) {
        true => "this project is there too, so copy runs/ to a lasting place",
        false => {
            "the only copy of a result is there until `labq wait` or `labq fetch` brings it home"
        }
    };
    order.voice.warn(&format!("{work} on {} {purge}; {advice}", order.target.name));
}
