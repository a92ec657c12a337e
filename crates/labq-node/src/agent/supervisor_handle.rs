//! The agent's handle on a supervisor that it started.

use std::io;
use std::process::Child;

use labq_core::gpu::Gpu;
use labq_core::queue::SubmissionKey;
use labq_core::run::ProcessId;

use super::active_submission::ActiveSubmission;
use crate::channel::Channel;
use crate::gpu::Lease;
use crate::{environment, processes, supervisor, sys};

#[derive(Debug)]
pub struct SupervisorHandle {
    pub batch: SubmissionKey,
    pub id: ProcessId,
    pub channel: Channel,
    /// The run whose processes it looks after.
    pub busy_with: Option<u32>,
    /// The runs that it has been given and has not reported as ended.
    pub unsettled: Vec<u32>,
    pub is_dismissed: bool,
    /// It then serves one run only, since its cards are free when it and that run are gone.
    pub has_lease: bool,
    /// Those of its latest run.
    pub gpus: Vec<Gpu>,
    child: Child,
}

impl SupervisorHandle {
    /// The supervisor gets the submitter's environment, and passes it on to each run.
    pub fn spawn(
        id: SubmissionKey,
        batch: &ActiveSubmission,
        lease: Option<&Lease>,
    ) -> io::Result<Self> {
        let entry = &batch.entry;
        let binary = if entry.binary.exists() { entry.binary.clone() } else { sys::own_binary()? };
        let lost = batch.lost_secrets().join(", ");
        let (mut command, channel) = supervisor::command(
            &binary,
            &entry.store,
            entry.number,
            &entry.token,
            entry.umask,
            entry.host_setup.as_deref(),
        )?;
        command
            .envs(&entry.env)
            .envs(batch.secrets.iter().cloned())
            .envs((!lost.is_empty()).then_some((environment::LOST_SECRETS, lost)));
        let child = match lease {
            Some(lease) => lease.spawn(&mut command)?,
            None => command.spawn()?,
        };
        sys::impose_limits(child.id(), &entry.limits);
        Ok(Self {
            batch: id,
            id: processes::identify(child.id()),
            channel,
            busy_with: None,
            unsettled: Vec::new(),
            is_dismissed: false,
            has_lease: lease.is_some(),
            gpus: Vec::new(),
            child,
        })
    }

    pub fn is_free(&self) -> bool {
        self.busy_with.is_none() && !self.is_dismissed
    }

    /// It reports what it still has, tidies up and exits.
    pub fn dismiss(&mut self) {
        self.is_dismissed = true;
        self.channel.finish();
    }

    /// For one that has closed its socket, or that cannot be understood.
    pub fn into_child(self) -> Child {
        self.child
    }
}
