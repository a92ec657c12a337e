//! Handing submissions to this machine's agent, and calling it.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::time::Duration;

use labq_core::UserError;
use labq_core::submission::Submission;
use labq_store::{Error, Result};
use serde::Deserialize;

use crate::HomePaths;
use crate::messages::{AgentIdentity, AgentReport, AgentRequest, Call, PROTOCOL};
use crate::ports::Ports;
use crate::spool::Spool;
use crate::submitter::{Submitter, Variables};

pub const REPLY_TIMEOUT: Duration = Duration::from_secs(120);
/// A process that is stuck in the kernel outlasts any signal.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(15);

/// The port to this machine's agent.
pub trait AgentSocket: Debug + Send {
    /// Sends a request to the agent, which is started if need be.
    fn send(&self, request: &AgentRequest) -> Result<Box<dyn PendingCall>>;

    /// This process as a caller.
    fn caller(&self) -> Caller;

    /// Pins this binary and makes the spool's folder. Returns what a submission's runs inherit from
    /// this process, with other variables than its own if those are given.
    fn prepare_spool(
        &self,
        submission: &Submission,
        variables: Option<Variables>,
    ) -> Result<Submitter>;
}

/// A call that has been sent.
pub trait PendingCall: Debug + Send {
    /// Waits for the answer. After [`Answer::NotYet`] it can be asked again.
    fn answer(&mut self, timeout: Duration) -> Answer;
}

/// Whose secrets go with a call.
#[derive(Debug, Clone, Default)]
pub struct Caller {
    pub folder: PathBuf,
    pub variables: Variables,
}

#[derive(Debug)]
pub enum Answer {
    Report(AgentReport),
    /// The agent speaks another protocol.
    Foreign(AgentIdentity),
    NotYet,
    AgentGone,
}

impl Answer {
    /// Reads what an agent of any release has sent.
    pub fn read(json: &serde_json::Value) -> Self {
        match AgentIdentity::deserialize(json) {
            Ok(agent) if agent.protocol != PROTOCOL => Self::Foreign(agent),
            _ => AgentReport::deserialize(json).map_or(Self::AgentGone, Self::Report),
        }
    }
}

impl From<AgentIdentity> for Error {
    fn from(AgentIdentity { protocol, version, .. }: AgentIdentity) -> Self {
        let message = format!(
            "this machine's agent is that of labq {version} and speaks protocol {protocol}, and \
             this labq speaks {PROTOCOL}"
        );
        let help = if protocol > PROTOCOL {
            "upgrade labq, or run `labq agent stop`, which harms no run"
        } else {
            "run `labq agent stop`; no run is harmed"
        };
        UserError::new(message, help).into()
    }
}

/// The error for an agent that misbehaves.
pub fn agent_error(home: &HomePaths, what: &str) -> Error {
    let help = format!("read {}; `labq agent stop` harms no run", home.log().display());
    UserError::new(format!("this machine's agent {what}"), help).into()
}

/// How a command or a relay reaches this machine's agent.
#[derive(Debug)]
pub struct AgentClient {
    ports: Ports,
    pub home: HomePaths,
    pub spool: Spool,
    socket: Box<dyn AgentSocket>,
}

impl AgentClient {
    pub fn new(ports: Ports, home: HomePaths, socket: Box<dyn AgentSocket>) -> Self {
        Self { ports, spool: Spool::new(ports, &home), home, socket }
    }

    /// Puts a submission into the spool. `host` is this host's name in a submission from another
    /// machine, with the variables that its runs get.
    pub(crate) fn add_to_spool(
        &self,
        store: &Path,
        number: u32,
        submission: &Submission,
        host: Option<(&str, Variables)>,
    ) -> Result<()> {
        let (name, variables) = host.unzip();
        let submitter = self.socket.prepare_spool(submission, variables)?;
        self.spool.add(store, number, &submission.token, name, submitter)
    }

    pub fn request(&self, call: Call, caller: Caller) -> AgentRequest {
        AgentRequest {
            protocol: PROTOCOL,
            sender: self.ports.processes.myself(),
            folder: caller.folder,
            secrets: caller.variables.into_iter().collect(),
            call,
        }
    }

    /// Sends a call, and does not wait for the answer.
    pub fn send(&self, call: Call) -> Result<Box<dyn PendingCall>> {
        self.socket.send(&self.request(call, self.socket.caller()))
    }

    pub fn call(&self, call: Call) -> Result<AgentReport> {
        self.call_as(call, self.socket.caller())
    }

    pub(crate) fn call_as(&self, call: Call, caller: Caller) -> Result<AgentReport> {
        let request = self.request(call, caller);
        // An agent may reach the end of its idle time just as it is called.
        for _ in 0..5 {
            match self.socket.send(&request)?.answer(REPLY_TIMEOUT) {
                Answer::Report(report) => return Ok(report),
                Answer::Foreign(agent) => return Err(agent.into()),
                Answer::NotYet => return Err(agent_error(&self.home, "does not answer")),
                Answer::AgentGone => {}
            }
        }
        Err(agent_error(&self.home, "keeps ending"))
    }

    /// The agent's report, if there is work for one, once it has recovered what crashes left in a
    /// store. Until then, runs that are about to be found lost would pass for running.
    pub(crate) fn report_after_recovery(&self, store: &Path) -> Result<Option<AgentReport>> {
        let deadline = self.ports.deadline(RECOVERY_PATIENCE);
        while self.spool.has_work()? {
            let report = self.call(Call::Report)?;
            let is_recovering = report.submissions.iter().any(|s| s.recovering && s.store == store);
            if !is_recovering || deadline.has_passed() {
                return Ok(Some(report));
            }
            self.ports.clock().sleep(Duration::from_millis(50));
        }
        Ok(None)
    }
}
