//! Talking to this machine's agent, and starting it on demand.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use labq_core::UserError;
use labq_store::{Error, Result};
use rustix::process::Signal;
use serde::Deserialize;

use crate::channel::Channel;
use crate::environment::Environment;
use crate::home::Home;
use crate::machine::logind;
use crate::protocol::{AgentReport, AgentRequest, Call, Identity, PROTOCOL};
use crate::{processes, signals, spool, sys};

const START_TIMEOUT: Duration = Duration::from_secs(30);
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_LOG_BYTES: u64 = 1 << 20;

/// A process that is stuck in the kernel outlasts any signal.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(15);

/// Whose secrets go with a call.
#[derive(Debug)]
pub struct Caller {
    pub folder: PathBuf,
    pub environment: Environment,
}

impl Caller {
    fn myself() -> Self {
        let folder = std::env::current_dir().ok().filter(|folder| folder.to_str().is_some());
        Self { folder: folder.unwrap_or_default(), environment: Environment::with_configured() }
    }
}

/// A call that has been sent.
#[derive(Debug)]
pub struct Pending(Channel);

#[derive(Debug)]
pub enum Answer {
    Report(AgentReport),
    /// From an agent that speaks another protocol.
    Foreign(Identity),
    NotYet,
    AgentGone,
}

impl Answer {
    fn read(json: &serde_json::Value) -> Self {
        match Identity::deserialize(json) {
            Ok(agent) if agent.protocol != PROTOCOL => Self::Foreign(agent),
            _ => AgentReport::deserialize(json).map_or(Self::AgentGone, Self::Report),
        }
    }
}

impl From<Identity> for Error {
    fn from(Identity { protocol, version, .. }: Identity) -> Self {
        let message = format!(
            "this machine's agent is that of labq {version} and speaks protocol {protocol}, and \
             this labq speaks {PROTOCOL}"
        );
        let help = match protocol > PROTOCOL {
            true => "upgrade labq, or run `labq agent stop`, which harms no run",
            false => "run `labq agent stop`; no run is harmed",
        };
        UserError::new(message, help).into()
    }
}

impl Pending {
    pub fn answer(&mut self, timeout: Duration) -> Answer {
        let deadline = Instant::now() + timeout;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            if signals::readable(&[self.0.as_fd()], Some(left)) == [true] {
                match self.0.receive().map(|mut reports| reports.pop()) {
                    Ok(Some(report)) => return Answer::read(&report),
                    Ok(None) => {}
                    Err(_) => return Answer::AgentGone,
                }
            }
        }
        Answer::NotYet
    }
}

/// Sends a call to the agent, which is started if need be.
pub fn send(home: &Home, call: &Call) -> Result<Pending> {
    send_as(home, call, &Caller::myself())
}

fn send_as(home: &Home, call: &Call, caller: &Caller) -> Result<Pending> {
    let socket = home.socket()?;
    let deadline = Instant::now() + START_TIMEOUT;
    let mut started: Option<Child> = None;
    let mut pause = Duration::from_micros(500);
    while Instant::now() < deadline {
        if let Some(pending) =
            UnixStream::connect(&socket).ok().and_then(|s| send_on(s, call, caller))
        {
            return Ok(pending);
        }
        match started.as_mut().map(Child::try_wait).transpose()? {
            Some(None) => {}
            Some(Some(status)) if status.code().is_some_and(|code| code != 0) => {
                return Err(trouble(home, "could not start"));
            }
            // One that ended well gave way to another, which may have been about to leave.
            _ => started = Some(start(home)?),
        }
        std::thread::sleep(pause);
        pause = (pause * 3 / 2).min(Duration::from_millis(200));
    }
    Err(trouble(home, "does not listen"))
}

pub fn call(home: &Home, call: &Call) -> Result<AgentReport> {
    call_as(home, call, &Caller::myself())
}

/// The report of the agent, if there is work for one, once it has settled what crashes left in a
/// tree. Until then, runs that are about to be found lost would pass for running.
pub fn settled_report(home: &Home, store: &Path) -> Result<Option<AgentReport>> {
    let deadline = Instant::now() + RECOVERY_PATIENCE;
    while spool::has_work(home)? {
        let report = call(home, &Call::Report)?;
        let is_recovering = report.submissions.iter().any(|s| s.recovering && s.store == store);
        if !is_recovering || Instant::now() > deadline {
            return Ok(Some(report));
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(None)
}

pub fn call_as(home: &Home, call: &Call, caller: &Caller) -> Result<AgentReport> {
    // An agent may reach the end of its idle time just as it is called.
    for _ in 0..5 {
        match send_as(home, call, caller)?.answer(REPLY_TIMEOUT) {
            Answer::Report(report) => return Ok(report),
            Answer::Foreign(agent) => return Err(agent.into()),
            Answer::NotYet => return Err(trouble(home, "does not answer")),
            Answer::AgentGone => {}
        }
    }
    Err(trouble(home, "keeps ending"))
}

/// The report of an agent that is running, or that died with work left and is restarted for it.
pub fn status(home: &Home) -> Result<Option<AgentReport>> {
    if home.last_agent().is_some() && spool::has_work(home)? {
        return call(home, &Call::Report).map(Some);
    }
    let pending = UnixStream::connect(home.socket()?)
        .ok()
        .and_then(|s| send_on(s, &Call::Report, &Caller::myself()));
    match pending.map(|mut pending| pending.answer(REPLY_TIMEOUT)) {
        Some(Answer::Report(report)) => Ok(Some(report)),
        Some(Answer::Foreign(agent)) => Err(agent.into()),
        Some(Answer::NotYet) => Err(trouble(home, "does not answer")),
        _ => Ok(None),
    }
}

/// Stops the agent, by a signal, so that it works across versions. Returns its pid.
pub fn stop(home: &Home) -> Result<Option<i32>> {
    let agent = match home.live_agent() {
        Some(agent) => agent,
        None if UnixStream::connect(home.socket()?).is_err() => {
            labq_store::files::remove(&home.agent_file())?;
            return Ok(None);
        }
        // It found no room for its file.
        None => match send(home, &Call::Report)?.answer(REPLY_TIMEOUT) {
            Answer::Report(AgentReport { pid, .. }) | Answer::Foreign(Identity { pid, .. }) => {
                processes::identify(pid)
            }
            Answer::NotYet => return Err(trouble(home, "does not answer")),
            Answer::AgentGone => return Ok(None),
        },
    };
    processes::signal(&agent, Signal::TERM);
    let deadline = Instant::now() + START_TIMEOUT;
    while processes::is_alive(&agent) {
        if Instant::now() > deadline {
            processes::signal(&agent, Signal::KILL);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(Some(agent.pid))
}

fn send_on(stream: UnixStream, call: &Call, caller: &Caller) -> Option<Pending> {
    let (sender, secrets) = (processes::myself(), caller.environment.clone().into_iter().collect());
    let (channel, folder) = (Channel::new(stream), caller.folder.clone());
    channel
        .send(&AgentRequest { protocol: PROTOCOL, sender, folder, secrets, call: call.clone() })
        .ok()?;
    Some(Pending(channel))
}

fn start(home: &Home) -> Result<Child> {
    if std::env::var_os(sys::TAG_VARIABLE).is_some() {
        let message = "no agent is running, and one that a run starts would be ended with that run";
        return Err(UserError::new(message, "use any labq command in a terminal first").into());
    }
    // With no room in the home folder, an agent is needed all the more, to say so.
    let binary = home.pin_binary().or_else(|_| sys::own_binary())?;
    let is_long = home.log().metadata().is_ok_and(|log| log.len() > MAX_LOG_BYTES);
    if is_long {
        let _ = std::fs::rename(home.log(), home.log().with_extension("log.old"));
    }
    let log = std::fs::File::options().append(true).create(true).open(home.log());
    let mut command = logind::lasting(&binary);
    command.args(["agent", "serve"]).env("LABQ_HOME", home.root()).current_dir("/");
    command.env("LABQ_RUNTIME_DIR", labq_store::files::parent(&home.socket()?));
    command.stdin(Stdio::null()).stdout(Stdio::null());
    command.stderr(log.map_or_else(|_| Stdio::null(), Stdio::from)).spawn().map_err(|error| {
        let message = format!("cannot start {}: {error}", binary.display());
        UserError::new(message, "set LABQ_HOME to a folder from which programs may run").into()
    })
}

fn trouble(home: &Home, what: &str) -> Error {
    let help = format!("read {}; `labq agent stop` harms no run", home.log().display());
    UserError::new(format!("this machine's agent {what}"), help).into()
}
