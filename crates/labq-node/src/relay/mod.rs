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

use labq_core::description::Machine;
use labq_store::attempt::RunFolder;
use labq_store::transfer::{Disk, OwnDisk, Readable};
use labq_store::{Error, Result, Tree, files, old_state, receipts};
use rustix::process::Signal;
use serde_json::{Value as Json, json};

use crate::activation::{self, Activations};
use crate::cluster::Slurm;
use crate::environment::Environment;
use crate::home::Home;
use crate::machine::{self, logind};
use crate::{data, provide};
use crate::{processes, sys};
use labq_store::dataset::{self, Pattern};
use wire::{Ask, Reply};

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
            Ok((answer, bytes)) => (Reply::Answer(answer), bytes),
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

fn complaint(error: &Error) -> Reply<Json> {
    Reply::Complaint { message: error.to_string(), help: error.help().to_owned() }
}

struct Relay {
    home: Home,
    activations: Activations,
}

impl Relay {
    fn answer(&mut self, ask: Ask, bytes: &[u8], say: &dyn Fn(&str)) -> Result<(Json, Vec<u8>)> {
        let answer = match ask {
            Ask::Look { settings, drive } => {
                let disk =
                    drive.as_ref().or(settings.work.as_ref()).map(|path| machine::expand(path));
                let disk = disk.unwrap_or_else(|| self.home.root().to_owned());
                to_json(machine::outlook(&self.home, &settings, disk))?
            }
            Ask::Prepare(preparation) => to_json(self.prepare(*preparation)?)?,
            Ask::Inquire(inquiry) => to_json(self.inquire(&inquiry)?)?,
            Ask::Rehearse { script, arguments } => {
                json!(self.slurm()?.rehearse(&script, &arguments)?)
            }
            Ask::List(paths) => to_json(OwnDisk.list(paths)?)?,
            Ask::ListReadable(paths) => to_json(
                paths.iter().map(|path| Readable::of(&path.0)).collect::<io::Result<Vec<_>>>()?,
            )?,
            Ask::Modes(paths) => json!(OwnDisk.modes(paths)?),
            Ask::MakePrivate { station, sharing } => json!(private::make(&station, sharing)?),
            Ask::Holdings(query) => to_json(query.answer()?)?,
            Ask::Receipts { keeper, changes } => json!(receipts::amend(&keeper, changes)?),
            Ask::Read(pieces) => return Ok((Json::Null, OwnDisk.read(pieces)?)),
            Ask::Write(steps) => json!(OwnDisk.write(steps, bytes)?),
            Ask::Hash(paths) => json!(
                paths.iter().map(|path| dataset::hash(&path.0)).collect::<io::Result<Vec<_>>>()?
            ),
            Ask::Match { root, glob } => json!(Pattern::new(&glob)?.find(&root)?),
            Ask::Furnish { project, supplies, data, declared } => {
                data::drop_stale_links(&project, &declared, &data)?;
                data::furnish(&project, &supplies, &data)?;
                json!(which::which("rsync").is_ok())
            }
            Ask::Provide(commission) => {
                let (environment, _) = self.activations.environment(&commission.settings)?;
                to_json(provide::provide(&commission, environment, say)?)?
            }
            Ask::Space(stocktaking) => to_json(stocktaking.take()?)?,
            Ask::Remove(paths) => {
                json!(paths.iter().try_for_each(|path| files::remove_by_force(&path.0))?)
            }
            Ask::Move(pairs) => {
                json!(pairs.iter().try_for_each(|(from, to)| files::move_beside(&from.0, &to.0))?)
            }
            Ask::FindState(writers) => to_json(old_state::find(&writers)?)?,
            Ask::MoveState { bin, moves } => to_json(old_state::move_all(&bin, &moves)?)?,
            Ask::Exist(paths) => {
                json!(paths.iter().map(|path| files::exists_now(path)).collect::<Vec<_>>())
            }
            Ask::Assemble { depot, manifest } => json!(manifest.assemble(&Tree::open(&depot)?)?),
            Ask::Samples(folders) => {
                json!(
                    folders
                        .into_iter()
                        .map(|at| RunFolder(at).read_usage().ok())
                        .collect::<Vec<_>>()
                )
            }
            Ask::Holders(job) => to_json(self.slurm()?.holders(&job)?)?,
            Ask::Notify { message, settings } => to_json(match message.carriers {
                Some(_) => message.deliver(self.slurm()?.environment()),
                None => message.deliver(&self.activations.environment(&settings)?.0),
            })?,
            Ask::Admit(admission) => json!(sync::admit(&admission)?),
            Ask::Sync(sync) => {
                let (synced, lines) = self.sync(&sync)?;
                return Ok((to_json(synced)?, lines));
            }
            Ask::StartCanary => {
                let mut command = logind::lasting(std::env::current_exe()?);
                command.args(["relay", "--canary"]).stdin(Stdio::null());
                let canary = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
                json!(processes::identify(canary.id()))
            }
            Ask::EndCanary(canary) => {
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
pub fn environment(settings: &Machine) -> Result<Environment> {
    Ok(Activations::default().environment(settings)?.0)
}

/// Slurm's commands, with the environment that runs get under these settings.
pub fn slurm(settings: &Machine) -> Result<Slurm> {
    let environment = environment(settings)?;
    if activation::find(&environment, "salloc").is_some() || settings.activate.is_some() {
        return Ok(Slurm::new(environment));
    }
    slurm(&Machine { activate: Some(":".to_owned()), ..settings.clone() })
}

/// Leaves its session as the agent does, and then only lives.
pub fn be_canary() {
    sys::close_inherited_files();
    let _ = rustix::process::setsid();
    std::thread::sleep(CANARY_LIFE);
}
