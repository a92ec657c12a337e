//! Finding the hosts that can take a submission, and sending them its code, before it is made.

use labq_engine::client::send_code;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use jiff::Timestamp;
use labq_advice::torch::placement::{self, CandidateMachine};
use labq_core::UserError;
use labq_core::code::Code;
use labq_core::config::RemoteTarget;
use labq_core::data::DatasetSpecs;
use labq_core::env::BuiltEnvs;
use labq_core::host::Host;
use labq_core::job::Job;
use labq_core::remote::{HostSetup, Remote, SharedFs};
use labq_core::run::RunId;
use labq_core::text::count;
use labq_core::units::{Seconds, Size};
use labq_node::environment::{Environment, Secrets};
use labq_node::provision::{self, ProvisionMode, ProvisionRequest};
use labq_node::relay::requests::{PrepareHost, PreparedHost};
use labq_store::transfer::Volume;
use labq_store::{Error, Result, Store};

use super::data::{self, DataSync};
use super::privacy::PrivateFolders;
use labq_engine::link::{Link, Links};

/// What is to run on a target.
#[derive(Clone)]
pub struct PrepareRequest<'a> {
    pub target: &'a RemoteTarget,
    pub jobs: &'a [&'a Job],
    /// In the order of their indexes.
    pub runs: &'a [&'a RunId],
    pub slots: Option<u32>,
    /// The number that the submission is likely to get.
    pub number: u32,
    pub code: &'a Code,
    pub project: &'a Path,
    pub datasets: &'a DatasetSpecs,
    /// The paths of all of the project's data sets that lie in it, be they used or not.
    pub declared: Vec<std::path::PathBuf>,
    /// See [`Remote::folder`].
    pub folder: String,
    /// The results tree is `<drive>/<project>`, as Ludwig's is.
    pub is_on_drive: bool,
    pub progress_sink: &'a dyn ProgressSink,
}

impl PrepareRequest<'_> {
    pub(super) fn shared_fs(&self) -> SharedFs {
        match (&self.target.drive, self.is_on_drive) {
            (None, _) => SharedFs::None,
            (Some(_), false) => SharedFs::Hosts,
            (Some(_), true) => SharedFs::HostsAndClient,
        }
    }

    /// The secrets that go along, since they are set here.
    pub fn secrets(&self) -> Secrets {
        Environment::own()
            .pick(&self.jobs.iter().flat_map(|job| &job.env.secrets).collect::<Vec<_>>())
    }
}

/// How the user hears of what takes a while.
pub trait ProgressSink: Sync {
    fn say(&self, text: &str);

    fn warn(&self, text: &str);

    /// In bytes. It is over when `done` has reached `total`.
    fn progress(&self, task: &str, done: u64, total: u64);
}

pub fn prepare(
    links: &mut Links,
    store: &Store,
    order: &PrepareRequest<'_>,
    client: String,
) -> Result<Remote> {
    let shared_fs = order.shared_fs();
    // On a drive, one host does for all what they share.
    let has_common_work = shared_fs != SharedFs::None
        && (!order.datasets.is_empty() || order.jobs.iter().any(|job| job.setup.is_some()));
    let is_first_done = Mutex::new(!has_common_work);
    let hosts = &order.target.hosts;
    let answers = links.on_each(
        hosts,
        |host| host,
        |link, host| -> Result<PreparedHost> {
            let mut prepared: PreparedHost = link.ask(&preparation(order, host))?;
            // Without its driver it would pass for a host with no cards, and run the job on its cores.
            let fault = prepared
                .gpu_fault
                .as_ref()
                .filter(|_| order.jobs.iter().all(|job| job.gpu.may_take_any()));
            if let Some(fault) = fault {
                return Err(unhealthy(fault));
            }
            if order.jobs.iter().any(|job| prepared.host_setup.capacity.fits(job)) {
                let first = Some(is_first_done.lock().unwrap_or_else(PoisonError::into_inner))
                    .filter(|is_done| !**is_done);
                equip(link, store, order, &mut prepared)?;
                first.into_iter().for_each(|mut is_done| *is_done = true);
            }
            Ok(prepared)
        },
    );

    let (mut ready, mut absent) = (Vec::new(), Vec::new());
    for (host, answer) in hosts.iter().zip(answers) {
        match answer {
            Ok(prepared) => ready.push(prepared),
            Err(error @ Error::Refused(_)) => return Err(error),
            Err(error) => absent.push((host.name(), error)),
        }
    }
    if ready.is_empty() {
        let mut by_cause: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for (host, error) in &absent {
            by_cause.entry(error.to_string()).or_default().push(host);
        }
        let causes: Vec<String> = by_cause
            .iter()
            .map(|(cause, hosts)| format!("\n  {}: {cause}", hosts.join(", ")))
            .collect();
        let help = absent.first().map_or("", |(_, error)| error.help());
        let message = format!("no host of {} can take runs:{}", order.target.name, causes.concat());
        return Err(Error::Unavailable(UserError::new(message, help)));
    }
    for (host, error) in &absent {
        order.progress_sink.warn(&format!("leaving out {host}: {}", error.in_one_line()));
    }
    order.jobs.iter().try_for_each(|job| check_fit(job, &ready))?;
    let mut candidates: Vec<CandidateMachine<'_>> =
        (ready.iter_mut().map(|host| &mut host.host_setup))
            .map(|HostSetup { host, capacity, built_envs, .. }| CandidateMachine {
                name: host.name(),
                capacity,
                built_envs,
            })
            .collect();
    let findings = order.jobs.iter().flat_map(|job| placement::on_machines(job, &mut candidates));
    placement::enforce(findings.collect(), |warning| order.progress_sink.warn(warning))?;
    ready.retain(|host| order.jobs.iter().any(|job| host.host_setup.capacity.fits(job)));
    warn_of_hazards(order, &ready);
    let host_setups = ready.into_iter().map(|prepared| prepared.host_setup).collect();
    Ok(Remote {
        shared_fs,
        folder: order.folder.clone(),
        client,
        origin: None,
        host_setups,
        cluster: None,
    })
}

pub(super) fn unhealthy(fault: &str) -> Error {
    Error::Unavailable(UserError::new(format!("it is unhealthy: {fault}"), "tell its admin"))
}

fn project_name(order: &PrepareRequest<'_>) -> String {
    let name = order.project.file_name().map_or("project".into(), |name| name.to_string_lossy());
    // Slurm would take them for a pattern in the path of a log.
    let is_unfit =
        |c: char| order.target.cluster.is_some() && (c.is_control() || "%\\".contains(c));
    name.replace(is_unfit, "_")
}

pub fn preparation(order: &PrepareRequest<'_>, host: &Host) -> PrepareHost {
    PrepareHost {
        host: host.clone(),
        shared_fs: order.shared_fs(),
        drive: order.target.drive.clone(),
        on_drive: if order.is_on_drive {
            project_name(order)
        } else {
            format!(".labq-{}", order.folder)
        }
        .into(),
        folder: order.folder.clone(),
        project_name: project_name(order),
        snapshot: order.code.snapshot.clone(),
        git: order.code.git.clone(),
        datasets: order.datasets.clone(),
        is_cluster: order.target.cluster.is_some(),
        needs_gpus: order.target.cluster.is_none()
            && order.jobs.iter().any(|job| job.gpu.may_take_any()),
        needs_python: order.jobs.iter().any(|job| job.needs_default_python()),
    }
}

/// Sends the code and the data, and has the environments made ready. The caller holds the locks.
pub fn equip(
    link: &mut Link,
    store: &Store,
    order: &PrepareRequest<'_>,
    prepared: &mut PreparedHost,
) -> Result<()> {
    let mut folders = PrivateFolders::of(prepared);
    let host_setup = &mut prepared.host_setup;
    folders.make(link, order, host_setup)?;
    folders.check_code(store, order, host_setup)?;
    let mut sent = if prepared.has_snapshot {
        Volume::default()
    } else {
        send_code(labq_node::os::ports(), link, store, order.code, host_setup)?
    };
    sent += DataSync::new(link, store, order, host_setup, folders).push_all()?;
    if sent.files > 0 {
        order.progress_sink.say(&format!(
            "Sent {} ({}) to {}",
            count(sent.files, "file"),
            Size(sent.bytes),
            data::place(host_setup)
        ));
    }
    host_setup.built_envs = provide(link, order, host_setup, ProvisionMode::Run)?;
    Ok(())
}

pub(super) fn provide(
    link: &mut Link,
    order: &PrepareRequest<'_>,
    host_setup: &HostSetup,
    purpose: ProvisionMode,
) -> Result<BuiltEnvs> {
    let is_cluster = order.target.cluster.is_some();
    let has_gpus = is_cluster || !host_setup.capacity.gpus.is_empty();
    let (jobs, torch_of) = provision::due(order.jobs, has_gpus, purpose);
    if jobs.is_empty() {
        return Ok(BuiltEnvs::new());
    }
    let request = ProvisionRequest {
        jobs,
        code: order.code.clone(),
        project: host_setup.project.clone(),
        local_dir: host_setup.local_dir.clone(),
        store: host_setup.store.clone(),
        data: host_setup.data.clone(),
        datasets: order.datasets.clone(),
        settings: host_setup.host.settings.clone(),
        secrets: order.secrets(),
        is_cluster,
        is_local: false,
        python: host_setup.python.clone(),
        torch_of,
        purpose,
    };
    let name = if is_cluster { &order.target.name } else { host_setup.name() };
    let hear = |note: &str| order.progress_sink.say(&format!("{name}: {note}"));
    link.ask_and_hear(&request, &hear)
}

fn check_fit(job: &Job, hosts: &[PreparedHost]) -> Result<(), UserError> {
    let mut refusals = Vec::new();
    for PreparedHost { host_setup, .. } in hosts {
        match host_setup.capacity.check(job, host_setup.name()) {
            Ok(()) => return Ok(()),
            Err(refusal) => refusals.push(refusal),
        }
    }
    let causes: Vec<String> = refusals.iter().map(|refusal| format!("\n  {refusal}")).collect();
    let help = refusals.pop().map(|refusal| refusal.help).unwrap_or_default();
    Err(UserError::new(format!("{} fits no host:{}", job.name, causes.concat()), help))
}

/// One warning for all the hosts that it is true of.
fn warn_of_hazards(order: &PrepareRequest<'_>, hosts: &[PreparedHost]) {
    let mut hazards: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for host in hosts {
        let fault = host.gpu_fault.iter().map(|fault| format!("no run gets a GPU, since {fault}"));
        let ticket = host.ticket_end.and_then(|end| ticket_warning(order, end));
        for hazard in
            host.warnings.iter().chain(&host.disk_fault).cloned().chain(fault).chain(ticket)
        {
            hazards
                .entry(labq_core::text::printable(&hazard))
                .or_default()
                .push(host.host_setup.name());
        }
    }
    for (hazard, hosts) in hazards {
        order.progress_sink.warn(&format!("on {}, {hazard}", hosts.join(", ")));
    }
    let is_split = hosts.len() > 1 && order.shared_fs() == SharedFs::None;
    let is_own =
        |dataset: &labq_core::data::DatasetSpec| dataset.writable && dataset.target_path.is_none();
    for (name, _) in order.datasets.iter().filter(|(_, dataset)| is_split && is_own(dataset)) {
        order.progress_sink.warn(&format!(
            "each host has its own {{data.{name}}}; for one that all runs \
             share, give the target a `drive`, or use --on {}:HOST",
            order.target.name
        ));
    }
    let is_silent = |job: &&&Job| job.gpu.count.is_none() && !job.gpu.where_present;
    if let Some(job) =
        order.jobs.iter().find(is_silent).filter(|_| hosts.iter().any(|host| host.has_driver))
    {
        order
            .progress_sink
            .say(&format!("{} names no `gpus`, so its runs see none; ask with --gpus 1", job.name));
    }
}

pub(super) fn ticket_warning(order: &PrepareRequest<'_>, end: Timestamp) -> Option<String> {
    let left = Timestamp::now().duration_until(end).as_secs_f64();
    let outlasts = |job: &&&Job| job.resources.time.is_none_or(|time| time.0 > left);
    let job = order.jobs.iter().find(outlasts)?;
    let when =
        if left > 0.0 { format!("ends in {}", Seconds(left)) } else { "has ended".to_owned() };
    Some(format!(
        "your Kerberos ticket {when}, which a run of {} may outlast; if your files there need it, \
         renew it with `kinit`, or name a local disk in the target's `work`",
        job.name
    ))
}
