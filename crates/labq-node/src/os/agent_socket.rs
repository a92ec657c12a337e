//! The socket of this machine's agent, and starting and stopping that agent.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use labq_core::UserError;
use labq_core::submission::Submission;
use labq_engine::agent_client::{
    AgentClient, AgentSocket, Answer, Caller, PendingCall, REPLY_TIMEOUT, agent_error,
};
use labq_engine::messages::{AgentIdentity, AgentReport, AgentRequest, Call};
use labq_engine::spool::Spool;
use labq_engine::submitter::{Encrypted, Submitter, Variables};
use labq_store::{Result, files};
use rustix::process::Signal;

use crate::channel::Channel;
use crate::environment::Environment;
use crate::home::{self, Home};
use crate::machine::logind;
use crate::{processes, signals, sys};

const START_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_LOG_BYTES: u64 = 1 << 20;

/// Returns a client for the agent of this `LABQ_HOME`.
pub fn agent_client(home: &Home) -> AgentClient {
    AgentClient::new(super::ports(), (**home).clone(), Box::new(Socket(home.clone())))
}

/// The client's way to the agent's socket. Sending a request starts an agent if none listens.
#[derive(Debug)]
struct Socket(Home);

impl Socket {
    /// Sends a request, if an agent is listening.
    fn try_send(&self, request: &AgentRequest) -> Result<Option<Pending>> {
        let Ok(stream) = UnixStream::connect(self.0.socket()?) else { return Ok(None) };
        let channel = Channel::new(stream);
        Ok(channel.send(request).ok().map(|()| Pending(channel)))
    }
}

impl AgentSocket for Socket {
    fn send(&self, request: &AgentRequest) -> Result<Box<dyn PendingCall>> {
        let deadline = Instant::now() + START_TIMEOUT;
        let mut started: Option<Child> = None;
        let mut pause = Duration::from_micros(500);
        while Instant::now() < deadline {
            if let Some(pending) = self.try_send(request)? {
                return Ok(Box::new(pending));
            }
            match started.as_mut().map(Child::try_wait).transpose()? {
                Some(None) => {}
                Some(Some(status)) if status.code().is_some_and(|code| code != 0) => {
                    return Err(agent_error(&self.0, "could not start"));
                }
                // An agent that exited cleanly gave way to another, which may have been about to
                // exit.
                _ => started = Some(start_agent(&self.0)?),
            }
            std::thread::sleep(pause);
            pause = (pause * 3 / 2).min(Duration::from_millis(200));
        }
        Err(agent_error(&self.0, "does not listen"))
    }

    fn caller(&self) -> Caller {
        let folder = std::env::current_dir().ok().filter(|folder| folder.to_str().is_some());
        Caller {
            folder: folder.unwrap_or_default(),
            variables: Environment::with_configured().into(),
        }
    }

    fn prepare_spool(
        &self,
        submission: &Submission,
        variables: Option<Variables>,
    ) -> Result<Submitter> {
        let is_on_host = variables.is_some();
        let mut environment = variables.map_or_else(Environment::own, Environment::from);
        if let Some(name) = submission.kept_from_runs() {
            environment.remove(name);
        }
        environment.leave_repository(&submission.code);
        let declared = submission.secret_names();
        let (env, mut rest) = environment.split(&declared);
        let secret_names = rest.names();
        for name in &declared {
            rest.remove(name);
        }
        let submitter = Submitter {
            binary: self.0.pin_binary(&Spool::new(super::ports(), &self.0))?,
            umask: sys::umask(),
            limits: sys::own_limits(),
            env,
            secret_names,
            // If the disk has no room for the pad, the agent still gets the variables from this
            // process.
            encrypted: encrypt(&rest.into(), is_on_host).ok(),
        };
        self.0.create()?;
        Ok(submitter)
    }
}

/// Encrypts variables with a one-time pad, which is kept on this machine. On a lab host the pad
/// outlasts a reboot, so that the runs can go on with no client.
fn encrypt(variables: &Variables, is_on_host: bool) -> Result<Encrypted> {
    let lasting = if is_on_host { home::lasting_folder().ok() } else { None };
    let folder = lasting.map_or_else(home::runtime_folder, Ok)?;
    let pad = folder.join(format!("{}.pad", files::unique_token()));
    Ok(Encrypted::new(files::real_fs(), variables, pad, fs_err::File::open("/dev/urandom")?)?)
}

/// A connection on which the agent's answer is awaited.
#[derive(Debug)]
struct Pending(Channel);

impl PendingCall for Pending {
    fn answer(&mut self, timeout: Duration) -> Answer {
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

/// Returns the agent's report, or `None` if no agent is running. An agent that died with work left
/// is restarted first.
pub fn agent_status(home: &Home) -> Result<Option<AgentReport>> {
    let client = agent_client(home);
    let socket = Socket(home.clone());
    if home.last_agent().is_some() && client.spool.has_work()? {
        return client.call(Call::Report).map(Some);
    }
    let pending = socket.try_send(&client.request(Call::Report, socket.caller()))?;
    match pending.map(|mut pending| pending.answer(REPLY_TIMEOUT)) {
        Some(Answer::Report(report)) => Ok(Some(report)),
        Some(Answer::Foreign(agent)) => Err(agent.into()),
        Some(Answer::NotYet) => Err(agent_error(home, "does not answer")),
        Some(Answer::AgentGone) | None => Ok(None),
    }
}

/// Stops the agent and returns its pid. It uses a signal, so that it works across versions.
pub fn stop_agent(home: &Home) -> Result<Option<i32>> {
    let agent = match home.live_agent() {
        Some(agent) => agent,
        None if UnixStream::connect(home.socket()?).is_err() => {
            files::remove(&home.agent_file())?;
            return Ok(None);
        }
        // The agent found no disk space for its file, so it is asked for its pid.
        None => match agent_client(home).send(Call::Report)?.answer(REPLY_TIMEOUT) {
            Answer::Report(AgentReport { pid, .. })
            | Answer::Foreign(AgentIdentity { pid, .. }) => processes::identify(pid),
            Answer::NotYet => return Err(agent_error(home, "does not answer")),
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

/// Starts an agent in the background.
fn start_agent(home: &Home) -> Result<Child> {
    if std::env::var_os(sys::TAG_VARIABLE).is_some() {
        let message = "no agent is running, and one that a run starts would be ended with that run";
        return Err(UserError::new(message, "use any labq command in a terminal first").into());
    }
    // If the home folder is full, an agent is needed all the more, to report that.
    let binary =
        home.pin_binary(&Spool::new(super::ports(), home)).or_else(|_| sys::own_binary())?;
    let is_long = home.log().metadata().is_ok_and(|log| log.len() > MAX_LOG_BYTES);
    if is_long {
        let _ = std::fs::rename(home.log(), home.log().with_extension("log.old"));
    }
    let log = std::fs::File::options().append(true).create(true).open(home.log());
    let mut command = logind::command_outliving_logout(&binary);
    command.args(["agent", "serve"]).env("LABQ_HOME", home.root()).current_dir("/");
    command.env("LABQ_RUNTIME_DIR", files::parent(&home.socket()?));
    command.stdin(Stdio::null()).stdout(Stdio::null());
    command.stderr(log.map_or_else(|_| Stdio::null(), Stdio::from)).spawn().map_err(|error| {
        let message = format!("cannot start {}: {error}", binary.display());
        UserError::new(message, "set LABQ_HOME to a folder from which programs may run").into()
    })
}
