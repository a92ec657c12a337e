//! Starting a small process inside a running job, beside the job's own work.

use std::process::Command;

use labq_store::Result;

use crate::commands::Slurm;
use crate::output::job_id;

impl Slurm {
    /// Returns the number of a job such as `1234_5`, if it is running. Older releases of `srun` take
    /// only that number.
    pub fn running_job_with_id(&self, id: &str) -> Result<Option<String>> {
        self.running_job(&format!("--jobs={id}"))
    }

    /// Returns the number of the user's running job with this name.
    pub fn running_job_named(&self, name: &str) -> Result<Option<String>> {
        self.running_job(&format!("--name={name}"))
    }

    fn running_job(&self, filter: &str) -> Result<Option<String>> {
        let user = format!("--user={}", self.user.id);
        let arguments = ["--noheader", "--all", "--states=running", "--format=%A", &user, filter];
        Ok(job_id(&self.ask("squeue", &arguments)?))
    }

    /// Returns an `srun` that lacks only its program. The step takes nothing from the job's others.
    pub fn step_beside(&self, job: &str, node: Option<&str>, name: &str) -> Command {
        let mut srun = self.command("srun");
        srun.args([format!("--jobid={job}"), format!("--job-name={name}")]);
        srun.args(node.map(|node| format!("--nodelist={node}")));
        // Older releases share only the cores under `--overlap`.
        srun.args(["--overlap", "--mem=0", "--gres=none"]);
        srun.args(["--nodes=1", "--ntasks=1", "--mpi=none", "--chdir=/", "--immediate=60"]);
        srun
    }
}
