//! A notice by Slurm's mail. Slurm writes only about a job, and only its name is ours to choose.
//! So no worker asks for mail, and when a notice is due one job is made to carry it.

use labq_core::UserError;
use labq_core::notification::{Notification, Recipient};
use serde::{Deserialize, Serialize};

use crate::cluster::Slurm;
use crate::environment::Environment;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MailJobs {
    /// Options with which the site takes a job. One is submitted on hold, and cancelled at once.
    pub options: Vec<String>,
    /// The sender's own job, whose mail goes when it ends. Many sites take no job from a node.
    pub own_job: Option<String>,
    /// That job is about to end, so no other is needed.
    pub is_leaving: bool,
}

impl MailJobs {
    pub(super) fn send(
        &self,
        to: &Recipient,
        facts: &Notification,
        environment: &Environment,
    ) -> Result<(), UserError> {
        let (slurm, name) = (Slurm::new(environment.clone()), facts.for_job_name());
        let address = match to {
            Recipient::Account => None,
            Recipient::Address(address) => Some(address.as_str()),
        };
        let by_new_job = || slurm.mail_now(&self.options, &name, address);
        let by_own_job = |id| slurm.mail_at_end(id, &name, address);
        let outcome = match self.own_job.as_deref() {
            Some(id) if self.is_leaving => by_own_job(id).or_else(|_| by_new_job()),
            Some(id) => by_new_job().or_else(|_| by_own_job(id)),
            None => by_new_job(),
        };
        outcome.map_err(|words| {
            let help = "check the target's `account` and `partition`";
            UserError::new(format!("Slurm refuses the job that carries it: {words}"), help)
        })
    }
}
