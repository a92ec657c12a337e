//! Forks runs from a fork server: an interpreter that has imported their libraries.

use std::collections::BTreeMap;
use std::io;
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
use labq_engine::attempt::Attempt;
use labq_store::attempt::Record;
use rustix::process::Signal;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Inbox;
use crate::channel::Channel;
use crate::{processes, python};

/// How long the imports may take. From a cold network drive, they can take minutes.
const IMPORT_TIMEOUT: Duration = Duration::from_secs(600);
/// So many fork servers in a row that served one run each show that forking gains nothing.
const MAX_WASTED: u32 = 3;

/// All that an interpreter fixes as it starts and imports. Runs with equal keys share a fork
/// server.
#[derive(Debug, PartialEq)]
struct InterpreterKey {
    interpreter: Vec<String>,
    main: Option<(Kind, String)>,
    cwd: PathBuf,
    env: Vars,
}

/// An interpreter that has done the imports, and forks a process for each run.
#[derive(Debug)]
struct ForkServer {
    id: ProcessId,
    channel: Channel,
    key: InterpreterKey,
}

impl Drop for ForkServer {
    fn drop(&mut self) {
        processes::signal(&self.id, Signal::KILL);
    }
}

/// What is needed to fork one run.
pub struct ForkRequest<'a> {
    pub attempt: &'a Attempt<'a>,
    pub record: &'a Record,
    /// The run's variables that are in no record.
    pub unrecorded: Vars,
    /// The pipe to the run's log, and then its leases.
    pub files: Vec<BorrowedFd<'a>>,
    pub limit: Option<Duration>,
}

/// The outcome of a try to fork a run.
pub enum Forked {
    /// The run has started, with this pid.
    Run(u32),
    /// It was cancelled, or ran out of time, during the imports.
    Stopped,
    /// The run cannot be forked. The text completes "it starts a fresh interpreter, because".
    Refused(String),
}

/// Forks the runs of one job, and starts or replaces the fork server as needed.
#[derive(Debug, Default)]
pub struct Forker {
    server: Option<ForkServer>,
    /// A reason against forking that would hold for the next run too.
    obstacle: Option<String>,
    /// How many fork servers in a row were replaced because a variable of the job had changed.
    wasted: u32,
}

impl Forker {
    pub fn fork_server(&self) -> Option<&ProcessId> {
        self.server.as_ref().map(|server| &server.id)
    }

    /// Forks a run. `command` prepares a start of some program in the run's environment.
    pub fn fork(
        &mut self,
        request: &ForkRequest<'_>,
        command: impl FnOnce(&[String]) -> io::Result<Command>,
        inbox: &mut Inbox,
    ) -> Forked {
        let invocation = match Invocation::parse(&request.record.argv) {
            Ok(invocation) => invocation,
            Err(why) => return Forked::Refused(why),
        };
        // Python treats a folder, an archive and a missing file in ways of its own.
        let is_source = request.record.cwd.join(invocation.main).is_file()
            && ![".pyc", ".pyz", ".zip"].iter().any(|end| invocation.main.ends_with(end));
        if invocation.kind == Kind::Script && !is_source {
            return Forked::Refused(format!("{} is no source file", printable(invocation.main)));
        }
        let key = InterpreterKey::of(&invocation, request.record);
        self.server.take_if(|server| !processes::is_alive(&server.id));
        match self.server.take_if(|server| server.key != key) {
            Some(unfit) => self.note_waste(&unfit.key, &key, request),
            None => self.wasted = 0,
        }
        if let Some(obstacle) = &self.obstacle {
            return Forked::Refused(obstacle.clone());
        }
        let server = match self.server.take() {
            Some(server) => Ok(server),
            None => ForkServer::start(key, &invocation, request, command, inbox),
        };
        match server {
            Ok(mut server) => match server.fork(&invocation, request, inbox) {
                Some(pid) => {
                    self.server = Some(server);
                    Forked::Run(pid)
                }
                None => Forked::Refused("the interpreter with its imports could not fork".into()),
            },
            Err(None) => Forked::Stopped,
            Err(Some(obstacle)) => Forked::Refused(self.obstacle.insert(obstacle).clone()),
        }
    }

    /// Counts a replaced fork server as wasted if a variable of the job has changed. A change of
    /// GPUs or cores does not count, since the next run may well get the same again.
    fn note_waste(
        &mut self,
        old: &InterpreterKey,
        new: &InterpreterKey,
        request: &ForkRequest<'_>,
    ) {
        let vars = request.attempt.job.all_vars().map(|(name, _)| name);
        let mut changed = vars.filter(|&name| old.env.get(name) != new.env.get(name));
        if let Some(name) = changed.next() {
            self.wasted += 1;
            if self.wasted >= MAX_WASTED {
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
            // Code given with `-c` holds the run's values, and does not affect where imports come
            // from.
            main: (invocation.kind != Kind::Code)
                .then(|| (invocation.kind, invocation.main.to_owned())),
            cwd: record.cwd.clone(),
            env,
        }
    }
}

impl ForkServer {
    /// Starts a fork server and waits for its imports. The error is the reason why runs cannot be
    /// forked, or `None` if the run was stopped meanwhile.
    fn start(
        key: InterpreterKey,
        invocation: &Invocation<'_>,
        request: &ForkRequest<'_>,
        command: impl FnOnce(&[String]) -> io::Result<Command>,
        inbox: &mut Inbox,
    ) -> Result<Self, Option<String>> {
        let settings = json!({
            "modules": request.attempt.job.preload,
            "kind": invocation.kind,
            "main": if invocation.kind == Kind::Code { "" } else { invocation.main },
            "work": request.record.work,
            "per_run": PER_RUN_VARIABLES,
            "threads": THREAD_VARIABLES,
        });
        let arguments = ["-c".to_owned(), python::PRELOAD.to_owned(), settings.to_string()];
        let spawn = || {
            let (ours, theirs) = UnixStream::pair()?;
            let mut command = command(&[invocation.interpreter, &arguments].concat())?;
            for name in PER_RUN_VARIABLES {
                command.env_remove(name);
            }
            let child = command.stdin(OwnedFd::from(theirs)).process_group(0).spawn()?;
            Ok::<_, io::Error>((processes::identify(child.id()), Channel::new(ours)))
        };
        let (id, channel) = spawn().map_err(|error| format!("python did not start: {error}"))?;
        let mut server = Self { id, channel, key };

        let began = Instant::now();
        let limit = request.limit.unwrap_or(Duration::MAX);
        loop {
            let took = began.elapsed();
            if inbox.is_stopping(request.attempt.index) || took >= limit {
                return Err(None);
            } else if took >= IMPORT_TIMEOUT {
                return Err(Some(format!("the imports took over {} s", IMPORT_TIMEOUT.as_secs())));
            }
            match server.receive(inbox, Some(limit.min(IMPORT_TIMEOUT) - took)) {
                Ok(Some(None::<String>)) => return Ok(server),
                Ok(Some(Some(obstacle))) => return Err(Some(printable(&obstacle))),
                Ok(None) => {}
                Err(_) => return Err(Some("python ended during the imports".into())),
            }
        }
    }

    /// Forks a run and returns its pid. A run sends its pid before it does anything else, so
    /// without a pid there is no run.
    fn fork(
        &mut self,
        invocation: &Invocation<'_>,
        request: &ForkRequest<'_>,
        inbox: &mut Inbox,
    ) -> Option<u32> {
        let ForkRequest { attempt, record, unrecorded, files, .. } = request;
        let is_per_run =
            |(name, _): &(&String, &String)| PER_RUN_VARIABLES.contains(&name.as_str());
        let env = record.env.iter().filter(is_per_run).chain(unrecorded);
        let message = json!({
            "kind": invocation.kind,
            "main": invocation.main,
            "arguments": invocation.arguments,
            "argv": record.argv,
            "env": env.collect::<BTreeMap<_, _>>(),
            "cwd": record.cwd,
        });
        self.channel.send_with(&message, files).ok()?;
        loop {
            if let Some(pid) = self.receive(inbox, Some(Duration::from_secs(1))).ok()? {
                return pid;
            }
            // If the server hangs, killing it closes the socket or lets the run send its pid.
            if inbox.is_stopping(attempt.index) {
                processes::signal(&self.id, Signal::KILL);
            }
        }
    }

    /// Waits for a message from the server. Returns `None` if the wait ends without one.
    fn receive<T: DeserializeOwned>(
        &mut self,
        inbox: &mut Inbox,
        timeout: Option<Duration>,
    ) -> io::Result<Option<T>> {
        if inbox.wait_also(Some(self.channel.as_fd()), timeout) {
            Ok(self.channel.receive()?.pop())
        } else {
            Ok(None)
        }
    }
}
