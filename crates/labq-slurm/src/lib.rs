//! Slurm behind the engine's [`Scheduler`] port.
//!
//! It calls Slurm's commands in forms that every release since 20.11 has, such as `squeue -o`,
//! `sacct -P` and `sbatch --parsable`.

mod commands;
mod info;
mod job;
pub mod limits;
mod mail;
pub mod output;
pub mod script;
pub mod share;
mod steering;
mod step;
mod submit;
#[cfg(test)]
mod tests;
pub mod variables;

use std::time::Duration;

use labq_core::job::Job;
use labq_core::slurm::listing::JobListing;
use labq_core::slurm::{WorkerSpec, priority};
use labq_engine::ports::{ArrayRequest, Scheduler, ScriptPaths, SubmitError, WorkerJob};
use labq_engine::submitter::Variables;
use labq_store::Result;

pub use commands::{RunCommand, Slurm, User};
pub use job::worker_job;

impl Scheduler for Slurm {
    fn script(&self, job: &Job, spec: &WorkerSpec, paths: ScriptPaths<'_>) -> String {
        script::script(job, spec, paths)
    }

    fn submit(&self, request: &ArrayRequest<'_>) -> Result<String, SubmitError> {
        let ArrayRequest { group, spec, workers, after, comment, excluded, .. } = *request;
        let mut options = script::options(group, spec, workers, after, Some(comment));
        if !excluded.is_empty() {
            options.push(format!("--exclude={}", excluded.join(",")));
        }
        let said = match self.sbatch("--parsable", &options, request.script, request.arguments) {
            // A smaller array may fit under a limit that the site does not show.
            Err(SubmitError::Refused(words)) if workers > 1 && words.contains("job array spec") => {
                Err(SubmitError::TooManyJobs(words))
            }
            other => other,
        }?;
        output::job_id(&said).ok_or_else(|| SubmitError::NoAnswer(said.trim().to_owned()))
    }

    fn list_jobs(&self) -> Result<JobListing> {
        let user = self.user.id.to_string();
        let all = ["--noheader", "--all", "--array", "--states=all", "--user", &user];
        let format = ["--format", output::SQUEUE_FORMAT];
        Ok(output::read_jobs(&self.ask("squeue", &[&all[..], &format].concat())?))
    }

    fn accounting(&self, arrays: &[&str]) -> JobListing {
        let arguments = ["-n", "-P", "-X", "-o", "JobID,State", "-j", &arrays.join(",")];
        output::read_jobs(&self.ask("sacct", &arguments).unwrap_or_default())
    }

    fn cancel_pending(&self, arrays: &[String]) {
        self.scancel(&["--state=PENDING"], arrays);
    }

    fn cancel(&self, jobs: &[String]) {
        self.scancel(&[], jobs);
    }

    fn exclude_nodes(&self, arrays: &[String], nodes: &[String]) {
        self.update(&arrays.join(","), &format!("ExcNodeList={}", nodes.join(",")));
    }

    fn order_by_priority(&self) {
        for (array, nice) in priority::demotions(self.waiting_arrays()) {
            self.update(&array, &format!("Nice={nice}"));
        }
    }

    fn has_hit_limit(&self, job: &str) -> bool {
        let arguments = ["--noheader", "--states=all", "--format=%T %r", "--jobs", job];
        let said = self.call(self.command("squeue"), &arguments, Duration::from_secs(2));
        said.is_ok_and(|said| said.contains("TimeLimit") || said.contains("TIMEOUT"))
    }

    fn own_job(&self) -> Option<&WorkerJob> {
        self.own_job.as_ref()
    }

    fn variables(&self) -> &Variables {
        &self.variables
    }
}
