//! Forks runs from a *template*: an interpreter that has imported their libraries.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use labq_core::env::Vars;
use labq_core::launch::THREAD_VARIABLES;
use labq_core::preload::{Invocation, Kind, PER_RUN_VARIABLES};
use labq_core::run::ProcessId;
use labq_core::text::printable;
use labq_store::attempt::Record;
use rustix::process::Signal;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Inbox;
use crate::channel::Channel;
use crate::{processes, python};
use labq_engine::attempt::Attempt;

/// Imports from a cold network drive can take minutes.
const PATIENCE: Duration = Duration::from_secs(600);
/// So many templates in a row that served one run each show that forking gains nothing.
const MOST_WASTED: u32 = 3;

/// All that an interpreter fixes as it starts and imports.
#[derive(Debug, PartialEq)]
struct InterpreterKey {
    interpreter: Vec<String>,
    main: Option<(Kind, String)>,
    cwd: PathBuf,
    env: Vars,
}

#[derive(Debug)]
struct ForkServer {
    id: ProcessId,
    channel: Channel,
    circumstances: InterpreterKey,
}

impl Drop for ForkServer {
    fn drop(&mut self) {
        processes::signal(&self.id, Signal::KILL);
    }
}

/// One run, as far as forking it goes.
pub struct ForkRequest<'a> {
    pub attempt: &'a Attempt<'a>,
    pub record: &'a Record,
    /// Its variables that are in no record.
    pub unrecorded: Vars,
    /// The pipe to its log, and then its leases.
    pub files: Vec<BorrowedFd<'a>>,
    pub limit: Option<Duration>,
}

pub enum Forked {
    Run(u32),
    /// It was cancelled, or ran out of time, during the imports.
    Stopped,
    /// Completes "it starts a fresh interpreter, because".
    Refused(String),
}

/// Serves the runs of one job.
#[derive(Debug, Default)]
pub struct Forker {
    template: Option<ForkServer>,
    /// An obstacle that the next run would meet too.
    obstacle: Option<String>,
    wasted: u32,
}

impl Forker {
    pub fn template(&self) -> Option<&ProcessId> {
        self.template.as_ref().map(|template| &template.id)
    }

    /// `command` prepares a start of some program in the run's circumstances.
    pub fn fork(
        &mut self,
        wish: &ForkRequest<'_>,
        command: impl FnOnce(&[String]) -> std::io::Result<Command>,
        inbox: &mut Inbox,
    ) -> Forked {
        let invocation = match Invocation::parse(&wish.record.argv) {
            Ok(invocation) => invocation,
            Err(why) => return Forked::Refused(why),
        };
        // Python has its own ways with a folder, an archive and a file that is missing.
        let is_source = wish.record.cwd.join(invocation.main).is_file()
            && ![".pyc", ".pyz", ".zip"].iter().any(|end| invocation.main.ends_with(end));
        if invocation.kind == Kind::Script && !is_source {
            return Forked::Refused(format!("{} is no source file", printable(invocation.main)));
        }
        let circumstances = InterpreterKey::of(&invocation, wish.record);
        self.template.take_if(|template| !processes::is_alive(&template.id));
        match self.template.take_if(|template| template.circumstances != circumstances) {
            Some(unfit) => self.note_waste(&unfit.circumstances, &circumstances, wish),
            None => self.wasted = 0,
        }
        if let Some(obstacle) = &self.obstacle {
            return Forked::Refused(obstacle.clone());
        }
        let template = match self.template.take() {
            Some(template) => Ok(template),
            None => ForkServer::start(circumstances, &invocation, wish, command, inbox),
        };
        match template {
            Ok(mut template) => match template.fork(&invocation, wish, inbox) {
                Some(pid) => {
                    self.template = Some(template);
                    Forked::Run(pid)
                }
                None => Forked::Refused("the interpreter with its imports could not fork".into()),
            },
            Err(None) => Forked::Stopped,
            Err(Some(obstacle)) => Forked::Refused(self.obstacle.insert(obstacle).clone()),
        }
    }

    /// A change of cards or cores is luck, and the next run may well get the same again.
    fn note_waste(&mut self, old: &InterpreterKey, new: &InterpreterKey, wish: &ForkRequest<'_>) {
        let vars = wish.attempt.job.all_vars().map(|(name, _)| name);
        let mut changed = vars.filter(|&name| old.env.get(name) != new.env.get(name));
        if let Some(name) = changed.next() {
            self.wasted += 1;
            if self.wasted >= MOST_WASTED {
                self.obstacle = Some(format!("{name} differs between its runs"));
            }
        }
    }
}

impl InterpreterKey {
    fn of(invocation: &Invocation<'_>, record: &Record) -> Self {
        let mut env = record.env.clone();
        env.retain(|name, _| !PER_RUN_VARIABLES.contains(&name.as_str()));
        Self {
            interpreter: invocation.interpreter.to_vec(),
            // Code has its values in it, and does not say where imports come from.
            main: (invocation.kind != Kind::Code)
                .then(|| (invocation.kind, invocation.main.to_owned())),
            cwd: record.cwd.clone(),
            env,
        }
    }
}

impl ForkServer {
    /// The error is an obstacle, or `None` if the run was stopped meanwhile.
    fn start(
        circumstances: InterpreterKey,
        invocation: &Invocation<'_>,
        wish: &ForkRequest<'_>,
        command: impl FnOnce(&[String]) -> std::io::Result<Command>,
        inbox: &mut Inbox,
    ) -> Result<Self, Option<String>> {
        let settings = json!({
            "modules": wish.attempt.job.preload,
            "kind": invocation.kind,
            "main": if invocation.kind == Kind::Code { "" } else { invocation.main },
            "work": wish.record.work,
            "per_run": PER_RUN_VARIABLES,
            "threads": THREAD_VARIABLES,
        });
        let own = ["-c".to_owned(), python::PRELOAD.to_owned(), settings.to_string()];
        let spawn = || {
            let (ours, theirs) = UnixStream::pair()?;
            let mut command = command(&[invocation.interpreter, &own].concat())?;
            for name in PER_RUN_VARIABLES {
                command.env_remove(name);
            }
            let child = command.stdin(OwnedFd::from(theirs)).process_group(0).spawn()?;
            Ok::<_, std::io::Error>((processes::identify(child.id()), Channel::new(ours)))
        };
        let (id, channel) = spawn().map_err(|error| format!("python did not start: {error}"))?;
        let mut template = Self { id, channel, circumstances };

        let (began, limit) = (Instant::now(), wish.limit.unwrap_or(Duration::MAX));
        loop {
            let took = began.elapsed();
            if inbox.is_stopping(wish.attempt.index) || took >= limit {
                return Err(None);
            } else if took >= PATIENCE {
                return Err(Some(format!("the imports took over {} s", PATIENCE.as_secs())));
            }
            match template.hear(inbox, Some(limit.min(PATIENCE) - took)) {
                Ok(Some(None::<String>)) => return Ok(template),
                Ok(Some(Some(obstacle))) => return Err(Some(printable(&obstacle))),
                Ok(None) => {}
                Err(_) => return Err(Some("python ended during the imports".into())),
            }
        }
    }

    /// A run gives its pid before it does anything else, so without one there is no run.
    fn fork(
        &mut self,
        invocation: &Invocation<'_>,
        wish: &ForkRequest<'_>,
        inbox: &mut Inbox,
    ) -> Option<u32> {
        let ForkRequest { attempt, record, unrecorded, files, .. } = wish;
        let is_own = |(name, _): &(&String, &String)| PER_RUN_VARIABLES.contains(&name.as_str());
        let env = record.env.iter().filter(is_own).chain(unrecorded);
        let order = json!({
            "kind": invocation.kind,
            "main": invocation.main,
            "arguments": invocation.arguments,
            "argv": record.argv,
            "env": env.collect::<std::collections::BTreeMap<_, _>>(),
            "cwd": record.cwd,
        });
        self.channel.send_with(&order, files).ok()?;
        loop {
            if let Some(pid) = self.hear(inbox, Some(Duration::from_secs(1))).ok()? {
                return pid;
            }
            // If it hangs, its end closes the socket or lets the run speak.
            if inbox.is_stopping(attempt.index) {
                processes::signal(&self.id, Signal::KILL);
            }
        }
    }

    fn hear<T: DeserializeOwned>(
        &mut self,
        inbox: &mut Inbox,
        timeout: Option<Duration>,
    ) -> std::io::Result<Option<T>> {
        match inbox.wait_also(Some(self.channel.as_fd()), timeout) {
            true => Ok(self.channel.receive()?.pop()),
            false => Ok(None),
        }
    }
}
