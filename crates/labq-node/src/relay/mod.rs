//! A host's end of a client's SSH channel.
//!
//! The relay keeps nothing and outlives nothing: the host's own agent runs what it is handed.

mod cluster;
mod prepare;
mod private;
mod sync;
pub mod wire;

use std::io::{self, BufRead, Write};
use std::os::fd::AsFd;
use std::process::Stdio;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use labq_core::host::HostSettings;
use labq_store::attempt::RunFolder;
use labq_store::transfer::{Disk, OwnDisk, Readable};
use labq_store::{Error, Result, Store, files, old_state, receipts};
use rustix::process::Signal;
use serde_json::{Value as Json, json};

use crate::activation::{self, Activations};
use crate::cluster::Slurm;
use crate::environment::Environment;
use crate::home::Home;
use crate::machine::{self, logind};
use crate::{data, provision};
use crate::{processes, sys};
use labq_store::dataset::{self, Pattern};
use wire::{Request, Response};

const HEARTBEAT: Duration = Duration::from_secs(1);
const CANARY_LIFE: Duration = Duration::from_secs(120);

/// Answers on standard output until standard input ends.
pub fn serve() -> Result<()> {
    let mut input = io::stdin().lock();
    // Rust's own handle would flush at each line feed in a file's bytes.
    let mut output = std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let binary = std::env::current_exe()?;
    write!(output, "\n{} {}\n", wire::GREETING, binary.display())?;
    let mut relay = Relay { home: Home::locate()?, activations: Activations::default() };
    // The heartbeat begins with an ask's first byte, since a large one can be long in coming.
    while input.fill_buf().is_ok_and(|begun| !begun.is_empty()) {
        let answer = std::thread::scope(|scope| {
            let (notes, heard) = mpsc::channel::<String>();
            let output = &mut output;
            let beat = move || loop {
                let note = heard.recv_timeout(HEARTBEAT);
                if note == Err(RecvTimeoutError::Disconnected)
                    || wire::write_frame(output, &[], note.unwrap_or_default().as_bytes()).is_err()
                {
                    break;
                }
            };
            std::thread::Builder::new().spawn_scoped(scope, beat)?;
            let (ask, bytes) = wire::read_frame(&mut input)?;
            let say = |note: &str| drop(notes.send(note.to_owned()));
            relay.answer(serde_json::from_slice(&ask).map_err(io::Error::from)?, &bytes, &say)
        });
        let (reply, bytes) = match answer {
            Ok((answer, bytes)) => (Response::Ok(answer), bytes),
            Err(error) => (complaint(&error), Vec::new()),
        };
        wire::write_frame(
            &mut output,
            &serde_json::to_vec(&reply).map_err(io::Error::from)?,
            &bytes,
        )?;
    }
    Ok(())
}

fn complaint(error: &Error) -> Response<Json> {
    Response::Error { message: error.to_string(), help: error.help().to_owned() }
}

struct Relay {
    home: Home,
    activations: Activations,
}

impl Relay {
    fn answer(
        &mut self,
        ask: Request,
        bytes: &[u8],
        say: &dyn Fn(&str),
    ) -> Result<(Json, Vec<u8>)> {
        let answer = match ask {
            Request::HostInfo { settings, drive } => {
                let disk =
                    drive.as_ref().or(settings.work.as_ref()).map(|path| machine::expand(path));
                let disk = disk.unwrap_or_else(|| self.home.root().to_owned());
                to_json(machine::outlook(&self.home, &settings, disk))?
            }
            Request::Prepare(preparation) => to_json(self.prepare(*preparation)?)?,
            Request::ClusterInfo(inquiry) => to_json(self.inquire(&inquiry)?)?,
            Request::TestSubmit { script, arguments } => {
                json!(self.slurm()?.test_submit(&script, &arguments)?)
            }
            Request::List(paths) => to_json(OwnDisk.list(paths)?)?,
            Request::ListReadable(paths) => to_json(
                paths.iter().map(|path| Readable::of(&path.0)).collect::<io::Result<Vec<_>>>()?,
            )?,
            Request::Modes(paths) => json!(OwnDisk.modes(paths)?),
            Request::MakePrivate { host_setup, shared_fs } => {
                json!(private::make(&host_setup, shared_fs)?)
            }
            Request::Holdings(query) => to_json(query.answer()?)?,
            Request::Receipts { keeper, changes } => json!(receipts::amend(&keeper, changes)?),
            Request::Read(pieces) => return Ok((Json::Null, OwnDisk.read(pieces)?)),
            Request::Write(steps) => json!(OwnDisk.write(steps, bytes)?),
            Request::Hash(paths) => json!(
                paths.iter().map(|path| dataset::hash(&path.0)).collect::<io::Result<Vec<_>>>()?
            ),
            Request::Match { root, glob } => json!(Pattern::new(&glob)?.find(&root)?),
            Request::PrepareDataDirs { project, datasets, data, declared } => {
                data::drop_stale_links(&project, &declared, &data)?;
                data::furnish(&project, &datasets, &data)?;
                json!(which::which("rsync").is_ok())
            }
            Request::Provision(request) => {
                let (environment, _) = self.activations.environment(&request.settings)?;
                to_json(provision::provide(&request, environment, say)?)?
            }
            Request::DiskUsage(stocktaking) => to_json(stocktaking.take()?)?,
            Request::Remove(paths) => {
                json!(paths.iter().try_for_each(|path| files::remove_by_force(&path.0))?)
            }
            Request::Move(pairs) => {
                json!(pairs.iter().try_for_each(|(from, to)| files::move_beside(&from.0, &to.0))?)
            }
            Request::FindState(writers) => to_json(old_state::find(&writers)?)?,
            Request::MoveState { bin, moves } => to_json(old_state::move_all(&bin, &moves)?)?,
            Request::Exist(paths) => {
                json!(paths.iter().map(|path| files::exists_now(path)).collect::<Vec<_>>())
            }
            Request::Assemble { local_dir, manifest } => {
                json!(manifest.assemble(&Store::open(&local_dir)?)?)
            }
            Request::Samples(folders) => {
                json!(
                    folders
                        .into_iter()
                        .map(|at| RunFolder(at).read_usage().ok())
                        .collect::<Vec<_>>()
                )
            }
            Request::PartitionUsers(job) => to_json(self.slurm()?.partition_users(&job)?)?,
            Request::Notify { message, settings } => to_json(match message.carriers {
                Some(_) => message.deliver(self.slurm()?.environment()),
                None => message.deliver(&self.activations.environment(&settings)?.0),
            })?,
            Request::Deliver(admission) => json!(sync::admit(&admission)?),
            Request::Sync(sync) => {
                let (synced, lines) = self.sync(&sync)?;
                return Ok((to_json(synced)?, lines));
            }
            Request::StartCanary => {
                let mut command = logind::lasting(std::env::current_exe()?);
                command.args(["relay", "--canary"]).stdin(Stdio::null());
                let canary = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
                json!(processes::identify(canary.id()))
            }
            Request::EndCanary(canary) => {
                let was_alive = processes::is_alive(&canary);
                processes::signal(&canary, Signal::TERM);
                json!(was_alive)
            }
        };
        Ok((answer, Vec::new()))
    }
}

fn to_json(answer: impl serde::Serialize) -> io::Result<Json> {
    Ok(serde_json::to_value(answer)?)
}

/// The variables that runs get on this host under these settings.
pub fn environment(settings: &HostSettings) -> Result<Environment> {
    Ok(Activations::default().environment(settings)?.0)
}

/// Slurm's commands, with the environment that runs get under these settings.
pub fn slurm(settings: &HostSettings) -> Result<Slurm> {
    let environment = environment(settings)?;
    if activation::find(&environment, "salloc").is_some() || settings.activate.is_some() {
        return Ok(Slurm::new(environment));
    }
    slurm(&HostSettings { activate: Some(":".to_owned()), ..settings.clone() })
}

/// Leaves its session as the agent does, and then only lives.
pub fn be_canary() {
    sys::close_inherited_files();
    let _ = rustix::process::setsid();
    std::thread::sleep(CANARY_LIFE);
}
