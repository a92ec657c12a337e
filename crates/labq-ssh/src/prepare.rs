//! Finds the hosts that can take a submission, and provisions them before it is made.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use jiff::Timestamp;
use labq_advice::torch::placement::{self, CandidateMachine};
use labq_core::UserError;
use labq_core::data::DatasetSpec;
use labq_core::env::BuiltEnvs;
use labq_core::host::Host;
use labq_core::job::Job;
use labq_core::remote::{HostSetup, Remote, SharedFs};
use labq_core::text::{count, printable};
use labq_core::units::{Seconds, Size};
use labq_engine::client::send_code;
use labq_engine::link::{Link, Links};
use labq_node::os;
use labq_node::provision::{self, ProvisionMode, ProvisionRequest};
use labq_node::relay::requests::{PrepareHost, PreparedHost};
use labq_store::transfer::Volume;
use labq_store::{Error, Result, Store};

use super::data::{self, DataSync};
use super::prepare_request::PrepareRequest;
use super::privacy::PrivateFolders;

/// Provisions the lab machines that can take the jobs, and leaves out those that are unavailable.
pub fn prepare(
    links: &mut Links,
    store: &Store,
    request: &PrepareRequest<'_>,
    client: String,
) -> Result<Remote> {
    let shared_fs = request.shared_fs();
    // On a shared drive, the first host does the common work for all, while the others wait.
    let has_common_work = shared_fs != SharedFs::None
        && (!request.datasets.is_empty() || request.jobs.iter().any(|job| job.setup.is_some()));
    let is_first_done = Mutex::new(!has_common_work);
    let hosts = &request.target.hosts;
    let answers = links.on_each(
        hosts,
        |host| host,
        |link, host| -> Result<PreparedHost> {
            let mut prepared: PreparedHost = link.ask(&prepare_host_request(request, host))?;
            // Without its driver it would pass for a host with no GPUs, and run jobs on its cores.
            if let Some(fault) = &prepared.gpu_fault
                && request.jobs.iter().all(|job| job.gpu.may_take_any())
            {
                return Err(unhealthy_error(fault));
            }
            if request.jobs.iter().any(|job| prepared.host_setup.capacity.fits(job)) {
                let mut is_done = is_first_done.lock().unwrap_or_else(PoisonError::into_inner);
                if *is_done {
                    drop(is_done);
                    provision_host(link, store, request, &mut prepared)?;
                } else {
                    provision_host(link, store, request, &mut prepared)?;
                    *is_done = true;
                }
            }
            Ok(prepared)
        },
    );

    let mut ready = Vec::new();
    let mut unavailable = Vec::new();
    for (host, answer) in hosts.iter().zip(answers) {
        match answer {
            Ok(prepared) => ready.push(prepared),
            Err(error @ Error::Refused(_)) => return Err(error),
            Err(error) => unavailable.push((host.name(), error)),
        }
    }
    if ready.is_empty() {
        let mut by_cause: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for (host, error) in &unavailable {
            by_cause.entry(error.to_string()).or_default().push(host);
        }
        let causes: Vec<String> = by_cause
            .iter()
            .map(|(cause, hosts)| format!("\n  {}: {cause}", hosts.join(", ")))
            .collect();
        let help = unavailable.first().map_or("", |(_, error)| error.help());
        let message =
            format!("no host of {} can take runs:{}", request.target.name, causes.concat());
        return Err(Error::Unavailable(UserError::new(message, help)));
    }
    for (host, error) in &unavailable {
        request.progress_sink.warn(&format!("leaving out {host}: {}", error.in_one_line()));
    }
    for job in request.jobs {
        check_fit(job, &ready)?;
    }
    let mut candidates: Vec<CandidateMachine<'_>> =
        (ready.iter_mut().map(|host| &mut host.host_setup))
            .map(|HostSetup { host, capacity, built_envs, .. }| CandidateMachine {
                name: host.name(),
                capacity,
                built_envs,
            })
            .collect();
    let findings = request.jobs.iter().flat_map(|job| placement::on_machines(job, &mut candidates));
    placement::enforce(findings.collect(), |warning| request.progress_sink.warn(warning))?;
    ready.retain(|host| request.jobs.iter().any(|job| host.host_setup.capacity.fits(job)));
    warn_of_hazards(request, &ready);
    let host_setups = ready.into_iter().map(|prepared| prepared.host_setup).collect();
    Ok(Remote {
        shared_fs,
        folder: request.folder.clone(),
        client,
        origin: None,
        host_setups,
        cluster: None,
    })
}

pub(super) fn unhealthy_error(fault: &str) -> Error {
    Error::Unavailable(UserError::new(format!("it is unhealthy: {fault}"), "tell its admin"))
}

fn project_name(request: &PrepareRequest<'_>) -> String {
    let name = request.project.file_name().map_or("project".into(), |name| name.to_string_lossy());
    // Slurm would take these characters for a pattern in the path of a log.
    let is_unfit =
        |c: char| request.target.cluster.is_some() && (c.is_control() || "%\\".contains(c));
    name.replace(is_unfit, "_")
}

/// Builds the message that asks a host for its setup.
pub fn prepare_host_request(request: &PrepareRequest<'_>, host: &Host) -> PrepareHost {
    PrepareHost {
        host: host.clone(),
        shared_fs: request.shared_fs(),
        drive: request.target.drive.clone(),
        on_drive: if request.is_on_drive {
            project_name(request)
        } else {
            format!(".labq-{}", request.folder)
        }
        .into(),
        folder: request.folder.clone(),
        project_name: project_name(request),
        snapshot: request.code.snapshot.clone(),
        git: request.code.git.clone(),
        datasets: request.datasets.clone(),
        is_cluster: request.target.cluster.is_some(),
        needs_gpus: request.target.cluster.is_none()
            && request.jobs.iter().any(|job| job.gpu.may_take_any()),
        needs_python: request.jobs.iter().any(|job| job.needs_default_python()),
    }
}

/// Sends the code and the data, and has the environments built. The caller holds the data locks.
pub fn provision_host(
    link: &mut Link,
    store: &Store,
    request: &PrepareRequest<'_>,
    prepared: &mut PreparedHost,
) -> Result<()> {
    let mut folders = PrivateFolders::of(prepared);
    let host_setup = &mut prepared.host_setup;
    folders.make(link, request, host_setup)?;
    folders.check_code(store, request, host_setup)?;
    let mut sent = if prepared.has_snapshot {
        Volume::default()
    } else {
        send_code(os::ports(), link, store, request.code, host_setup)?
    };
    sent += DataSync::new(link, store, request, host_setup, folders).push_all()?;
    if sent.files > 0 {
        request.progress_sink.say(&format!(
            "Sent {} ({}) to {}",
            count(sent.files, "file"),
            Size(sent.bytes),
            data::place(host_setup)
        ));
    }
    host_setup.built_envs = build_envs(link, request, host_setup, ProvisionMode::Run)?;
    Ok(())
}

/// Has a host build the jobs' environments, and returns them.
pub(super) fn build_envs(
    link: &mut Link,
    request: &PrepareRequest<'_>,
    host_setup: &HostSetup,
    mode: ProvisionMode,
) -> Result<BuiltEnvs> {
    let is_cluster = request.target.cluster.is_some();
    let has_gpus = is_cluster || !host_setup.capacity.gpus.is_empty();
    let provision::Due { jobs, torch_of, dropped_options } =
        provision::due(request.jobs, request.runs, has_gpus, mode);
    if jobs.is_empty() {
        return Ok(BuiltEnvs::new());
    }
    let provision_request = ProvisionRequest {
        jobs,
        code: request.code.clone(),
        project: host_setup.project.clone(),
        local_dir: host_setup.local_dir.clone(),
        store: host_setup.store.clone(),
        data: host_setup.data.clone(),
        datasets: request.datasets.clone(),
        settings: host_setup.host.settings.clone(),
        secrets: request.secrets(),
        is_cluster,
        is_local: false,
        python: host_setup.python.clone(),
        torch_of,
        dropped_options,
        purpose: mode,
    };
    let name = if is_cluster { &request.target.name } else { host_setup.name() };
    let on_note = |note: &str| request.progress_sink.say(&format!("{name}: {note}"));
    link.ask_with_progress(&provision_request, &on_note)
}

/// Returns an error, with each host's reason, unless the job fits on one of the hosts.
fn check_fit(job: &Job, hosts: &[PreparedHost]) -> Result<(), UserError> {
    let mut errors = Vec::new();
    for PreparedHost { host_setup, .. } in hosts {
        match host_setup.capacity.check(job, host_setup.name()) {
            Ok(()) => return Ok(()),
            Err(error) => errors.push(error),
        }
    }
    let causes: Vec<String> = errors.iter().map(|error| format!("\n  {error}")).collect();
    let help = errors.pop().map(|error| error.help).unwrap_or_default();
    Err(UserError::new(format!("{} fits no host:{}", job.name, causes.concat()), help))
}

/// Warns of what could go wrong on these hosts, with one warning for all hosts that share a hazard.
fn warn_of_hazards(request: &PrepareRequest<'_>, hosts: &[PreparedHost]) {
    let mut hazards: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for host in hosts {
        let fault = host.gpu_fault.iter().map(|fault| format!("no run gets a GPU, since {fault}"));
        let ticket = host.ticket_end.and_then(|end| kerberos_warning(request, end));
        for hazard in
            host.warnings.iter().chain(&host.disk_fault).cloned().chain(fault).chain(ticket)
        {
            hazards.entry(printable(&hazard)).or_default().push(host.host_setup.name());
        }
    }
    for (hazard, hosts) in hazards {
        request.progress_sink.warn(&format!("on {}, {hazard}", hosts.join(", ")));
    }
    let is_split = hosts.len() > 1 && request.shared_fs() == SharedFs::None;
    let is_per_host = |dataset: &DatasetSpec| dataset.writable && dataset.target_path.is_none();
    for (name, dataset) in request.datasets {
        if is_split && is_per_host(dataset) {
            request.progress_sink.warn(&format!(
                "each host has its own {{data.{name}}}; for one that all runs \
                 share, give the target a `drive`, or use --on {}:HOST",
                request.target.name
            ));
        }
    }
    let omits_gpus = |job: &&&Job| job.gpu.count.is_none() && !job.gpu.where_present;
    if let Some(job) = request.jobs.iter().find(omits_gpus)
        && hosts.iter().any(|host| host.has_driver)
    {
        request
            .progress_sink
            .say(&format!("{} names no `gpus`, so its runs see none; ask with --gpus 1", job.name));
    }
}

/// Returns a warning if a run may outlast the Kerberos ticket that expires at `end`.
pub(super) fn kerberos_warning(request: &PrepareRequest<'_>, end: Timestamp) -> Option<String> {
    let left = Timestamp::now().duration_until(end).as_secs_f64();
    let outlasts = |job: &&&Job| job.resources.time.is_none_or(|time| time.0 > left);
    let job = request.jobs.iter().find(outlasts)?;
    let when =
        if left > 0.0 { format!("ends in {}", Seconds(left)) } else { "has ended".to_owned() };
    Some(format!(
        "your Kerberos ticket {when}, which a run of {} may outlast; if your files there need it, \
         renew it with `kinit`, or name a local disk in the target's `work`",
        job.name
    ))
}
