//! Finding the hosts that can take a submission, and sending them its code, before it is made.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use labq_core::Refusal;
use labq_core::description::{Host, RemoteTarget};
use labq_core::job::{Job, Program};
use labq_core::remote::{Remote, Sharing, Station};
use labq_core::run::RunId;
use labq_core::submission::Code;
use labq_core::text::{count, first_few};
use labq_core::units::{Size, Span};
use labq_node::relay::wire::{Ask, Preparation, Prepared};
use labq_store::snapshot::{self, Manifest};
use labq_store::transfer::{AnyPath, Disk, Fate, Node, OwnDisk, Same, Transfer, Volume};
use labq_store::{Error, Result, Tree, files};

use super::link::{Link, Links};
use super::openssh;

const MENTION_AFTER: Duration = Duration::from_secs(2);

/// What is to run on a target.
pub struct Order<'a> {
    pub target: &'a RemoteTarget,
    pub jobs: &'a [&'a Job],
    /// In the order of their indexes.
    pub runs: &'a [&'a RunId],
    pub slots: Option<u32>,
    /// The number that the submission is likely to get.
    pub number: u32,
    pub code: &'a Code,
    pub project: &'a Path,
    pub data: &'a BTreeMap<String, PathBuf>,
    /// See [`Remote::folder`].
    pub folder: String,
    /// The results tree is `<drive>/<project>`, as Ludwig's is.
    pub is_on_drive: bool,
    pub say: &'a (dyn Fn(&str) + Sync),
    pub warn: &'a (dyn Fn(&str) + Sync),
}

pub fn prepare(
    links: &mut Links,
    tree: &Tree,
    order: &Order<'_>,
    client: String,
) -> Result<Remote> {
    let sharing = match (&order.target.drive, order.is_on_drive) {
        (None, _) => Sharing::Nothing,
        (Some(_), false) => Sharing::Drive,
        (Some(_), true) => Sharing::Tree,
    };
    let hosts = &order.target.hosts;
    let answers = links.on_each(
        hosts,
        |host| host,
        |link, host| -> Result<Prepared> {
            let prepared: Prepared =
                link.ask(&Ask::Prepare(Box::new(preparation(order, host, sharing))))?;
            // Without its driver it would pass for a host with no cards, and run the job on its cores.
            let fault = prepared
                .gpu_fault
                .as_ref()
                .filter(|_| order.jobs.iter().all(|job| job.gpu.may_take_any()));
            if let Some(fault) = fault {
                return Err(Error::Unavailable(Refusal::new(
                    format!("it is unhealthy: {fault}"),
                    "tell its admin",
                )));
            }
            if order.jobs.iter().any(|job| prepared.station.capacity.fits(job)) {
                equip(link, tree, order, &prepared, sharing)?;
            }
            Ok(prepared)
        },
    );

    let (mut ready, mut absent) = (Vec::new(), Vec::new());
    for (host, answer) in hosts.iter().zip(answers) {
        match answer {
            Ok(prepared) => ready.push(prepared),
            Err(error) => absent.push((host.name(), error)),
        }
    }
    if ready.is_empty() {
        let causes: Vec<String> =
            absent.iter().map(|(host, error)| format!("\n  {host}: {error}")).collect();
        let help = absent.first().map_or("", |(_, error)| error.help());
        let message = format!("no host of {} can take runs:{}", order.target.name, causes.concat());
        return Err(Error::Unavailable(Refusal::new(message, help)));
    }
    for (host, error) in &absent {
        (order.warn)(&format!("leaving out {host}: {}", error.in_one_line()));
    }
    order.jobs.iter().try_for_each(|job| check_fit(job, &ready))?;
    ready.retain(|host| order.jobs.iter().any(|job| host.station.capacity.fits(job)));
    warn_of_hazards(order, &ready);
    let stations = ready.into_iter().map(|prepared| prepared.station).collect();
    Ok(Remote { sharing, folder: order.folder.clone(), client, stations, cluster: None })
}

fn project_name(order: &Order<'_>) -> String {
    order.project.file_name().map_or("project".into(), |name| name.to_string_lossy().into_owned())
}

/// The data sets that the jobs name, relative to the project where they are in it.
fn used_data(order: &Order<'_>) -> BTreeMap<String, PathBuf> {
    let is_used =
        |name: &String| order.jobs.iter().any(|job| job.mentions(&format!("data.{name}")));
    let relative = |path: &Path| match path.strip_prefix(order.project) {
        Ok(inside) if !inside.starts_with("..") => inside.to_owned(),
        _ => path
            .canonicalize()
            .ok()
            .filter(|_| path.starts_with(order.project))
            .unwrap_or(path.into()),
    };
    order
        .data
        .iter()
        .filter(|(name, _)| is_used(name))
        .map(|(name, path)| (name.clone(), relative(path)))
        .collect()
}

pub fn preparation(order: &Order<'_>, host: &Host, sharing: Sharing) -> Preparation {
    Preparation {
        host: host.clone(),
        sharing,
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
        data: used_data(order),
        needs_cards: order.jobs.iter().any(|job| job.gpu.may_take_any()),
        needs_python: order.jobs.iter().any(|job| job.calls_python()),
    }
}

pub fn equip(
    link: &mut Link,
    tree: &Tree,
    order: &Order<'_>,
    prepared: &Prepared,
    sharing: Sharing,
) -> Result<()> {
    let station = &prepared.station;
    // Two submissions at once would write the same files.
    let lock = File::create(openssh::runtime_file(
        &format!("{} {}", station.name(), tree.root().display()),
        "send",
    )?)?;
    lock.lock()?;
    let code = if prepared.has_snapshot {
        Volume::default()
    } else {
        send_code(link, tree, order.code, station)?
    };
    // On Ludwig's drive, `-e` puts the data in place.
    let data = if sharing == Sharing::Tree {
        Volume::default()
    } else {
        send_data(link, tree, order, station)?
    };
    if code.files + data.files > 0 {
        let (files, size) = (count(code.files + data.files, "file"), Size(code.bytes + data.bytes));
        let place = if station.host.is_here() { "the work folder" } else { station.name() };
        (order.say)(&format!("Sent {files} ({size}) to {place}"));
    }
    Ok(())
}

/// Sends the files of a snapshot that the host lacks.
pub fn send_code(link: &mut Link, tree: &Tree, code: &Code, station: &Station) -> Result<Volume> {
    let Some(id) = &code.snapshot else { return Ok(Volume::default()) };
    let manifest = Manifest::of(tree, id)?;
    let mut transfer = Transfer { from: &mut OwnDisk, to: link, same: Same::Size, deadline: None };
    let (_, volume) = transfer.copy(&manifest.files(tree, &station.depot))?;
    link.ask::<()>(&Ask::Assemble { depot: station.depot.clone(), manifest })?;
    Ok(volume)
}

/// Sends what runs find through links here: the project's data, but no environment, and no data
/// set that these jobs do not name.
fn send_data(link: &mut Link, tree: &Tree, order: &Order<'_>, station: &Station) -> Result<Volume> {
    let used = used_data(order);
    let is_unused_set = |path: &Path| {
        order
            .data
            .iter()
            .any(|(name, set)| *set == order.project.join(path) && !used.contains_key(name))
    };
    let mut paths: Vec<&Path> =
        order.code.links.iter().map(Path::new).filter(|path| !is_unused_set(path)).collect();
    // A Python job finds it under `project_path`, even where it is part of the code.
    paths.extend(
        order
            .jobs
            .iter()
            .any(|job| matches!(job.program, Program::Ludwig(_) | Program::Python(_)))
            .then_some(Path::new("data")),
    );
    paths.sort();
    paths.dedup_by(|later, earlier| later.starts_with(*earlier));
    paths.retain(|path| {
        !snapshot::is_environment(&order.project.join(path)) && order.project.join(path).exists()
    });

    let pairs: Vec<_> =
        paths.iter().map(|path| (order.project.join(path), station.project.join(path))).collect();
    pairs.iter().try_for_each(|(from, to)| drop_deleted(link, tree, from, to))?;
    let deadline = Some(Instant::now() + MENTION_AFTER);
    let mut transfer = Transfer { from: &mut OwnDisk, to: link, same: Same::SizeAndTime, deadline };
    let (fates, first) = transfer.copy(&pairs)?;
    if !fates.contains(&Fate::Unfinished) {
        return Ok(first);
    }
    (order.say)(&format!(
        "Sending {} to {}…",
        first_few(paths.iter().map(|path| path.display()), 3),
        station.name()
    ));
    transfer.deadline = None;
    let (_, rest) = transfer.copy(&pairs)?;
    Ok(Volume { files: first.files + rest.files, bytes: first.bytes + rest.bytes })
}

/// Deletes on a host the files that were sent earlier and are gone here. What runs have written
/// there stays.
fn drop_deleted(link: &mut Link, tree: &Tree, from: &Path, to: &Path) -> Result<()> {
    let name = labq_core::short_hash(format!("{} {}", link.host.name(), to.display()));
    let record = tree.state().join("sent").join(name);
    let listed = OwnDisk.list(vec![AnyPath(from.to_owned())])?.into_iter().flatten();
    let now: Vec<AnyPath> =
        listed.filter(|(_, node)| *node != Node::Folder).map(|(path, _)| path).collect();
    let before: Vec<AnyPath> = files::read_json(&record).unwrap_or_default();
    if before != now {
        let kept: HashSet<&Path> = now.iter().flat_map(|path| path.0.ancestors()).collect();
        let gone = before.iter().filter(|path| !kept.contains(path.0.as_path()));
        link.remove(
            gone.map(|path| to.join(&path.0)).filter(|path| path.to_str().is_some()).collect(),
        )?;
        fs_err::create_dir_all(files::parent(&record))?;
        files::replace_json(&record, &now)?;
    }
    Ok(())
}

fn check_fit(job: &Job, hosts: &[Prepared]) -> Result<(), Refusal> {
    let mut refusals = Vec::new();
    for Prepared { station, .. } in hosts {
        match station.capacity.check(job, station.name()) {
            Ok(()) => return Ok(()),
            Err(refusal) => refusals.push(refusal),
        }
    }
    let causes: Vec<String> = refusals.iter().map(|refusal| format!("\n  {refusal}")).collect();
    let help = refusals.pop().map(|refusal| refusal.help).unwrap_or_default();
    Err(Refusal::new(format!("{} fits no host:{}", job.name, causes.concat()), help))
}

/// One warning for all the hosts that it is true of.
fn warn_of_hazards(order: &Order<'_>, hosts: &[Prepared]) {
    let mut hazards: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for host in hosts {
        let fault = host.gpu_fault.iter().map(|fault| format!("no run gets a GPU, since {fault}"));
        let ticket = host.ticket_end.and_then(|end| ticket_warning(order, end));
        for hazard in host.warnings.iter().cloned().chain(fault).chain(ticket) {
            hazards
                .entry(labq_core::text::printable(&hazard))
                .or_default()
                .push(host.station.name());
        }
    }
    for (hazard, hosts) in hazards {
        (order.warn)(&format!("on {}, {hazard}", hosts.join(", ")));
    }
    let is_silent = |job: &&&Job| job.gpu.count.is_none() && !job.gpu.where_present;
    if let Some(job) =
        order.jobs.iter().find(is_silent).filter(|_| hosts.iter().any(|host| host.has_driver))
    {
        (order.say)(&format!(
            "{} names no `gpus`, so its runs see none; ask with --gpus 1",
            job.name
        ));
    }
}

fn ticket_warning(order: &Order<'_>, end: Timestamp) -> Option<String> {
    let left = Timestamp::now().duration_until(end).as_secs_f64();
    let outlasts = |job: &&&Job| job.resources.time.is_none_or(|time| time.0 > left);
    let job = order.jobs.iter().find(outlasts)?;
    let when = if left > 0.0 { format!("ends in {}", Span(left)) } else { "has ended".to_owned() };
    Some(format!(
        "your Kerberos ticket {when}, which a run of {} may outlast; if your files there need it, \
         renew it with `kinit`, or name a local disk in the target's `work`",
        job.name
    ))
}
