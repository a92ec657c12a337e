//! Mail through Slurm, which writes only about a job, and lets labq choose only that job's name.
//!
//! So no worker asks for mail. When a notification is due, one job is made to carry it.

use labq_core::UserError;
use labq_core::text::one_line;
use labq_engine::notification::MailJobs;

use crate::commands::{PATIENCE, Slurm};
use crate::output::job_id;

impl Slurm {
    /// Has Slurm send a mail about a job with this name, to an address or else to the account.
    pub fn mail(
        &self,
        jobs: &MailJobs,
        name: &str,
        address: Option<&str>,
    ) -> Result<(), UserError> {
        let by_new_job = || self.mail_now(&jobs.options, name, address);
        let by_own_job = |id| self.mail_at_end(id, name, address);
        let outcome = match jobs.own_job.as_deref() {
            Some(id) if jobs.is_leaving => by_own_job(id).or_else(|_| by_new_job()),
            Some(id) => by_new_job().or_else(|_| by_own_job(id)),
            None => by_new_job(),
        };
        outcome.map_err(|words| {
            let help = "check the target's `account` and `partition`";
            UserError::new(format!("Slurm refuses the job that carries it: {words}"), help)
        })
    }

    /// Has Slurm write about a job of this name, which never runs.
    fn mail_now(
        &self,
        options: &[String],
        name: &str,
        address: Option<&str>,
    ) -> Result<(), String> {
        let mut command = self.command("sbatch");
        command.args(options).arg(format!("--job-name={name}"));
        command.args(address.map(|address| format!("--mail-user={address}")));
        let own = ["--parsable", "--hold", "--mail-type=END,FAIL", "--export=NONE", "--wrap=true"];
        let said = self.call(command, &own, PATIENCE).map_err(|words| one_line(&words))?;
        let id = job_id(&said).ok_or_else(|| one_line(&said))?;
        self.call(self.command("scancel"), &[&id], PATIENCE).map(drop).map_err(|w| one_line(&w))
    }

    /// Renames a running job, and has Slurm write when it ends.
    fn mail_at_end(&self, id: &str, name: &str, address: Option<&str>) -> Result<(), String> {
        let mut command = self.command("scontrol");
        command.args(["update", &format!("JobId={id}"), &format!("JobName={name}")]);
        command.args(address.map(|address| format!("MailUser={address}")));
        // Without the last, Slurm waits for the whole array, and goes by another element's wishes.
        let types = ["MailType=END,FAIL,ARRAY_TASKS"];
        self.call(command, &types, PATIENCE).map(drop).map_err(|words| one_line(&words))
    }
}
