//! Applies `-p` and `--earlier` to the jobs that have those parameters.

use labq_core::UserError;
use labq_core::job::Sweep;
use labq_core::text::{first_few, suggest};

use super::options::RunOptions;
use crate::failure::{Result, refuse};
use crate::submit::RequestedJob;
use crate::ui;

impl RunOptions {
    pub(super) fn apply_params(&self, jobs: &mut [RequestedJob]) -> Result<()> {
        for (position, option) in self.params.iter().enumerate() {
            if self.params[..position].iter().any(|other| other.name == option.name) {
                let help = format!("list all its values at once: -p {}=A,B", option.name);
                return refuse(format!("-p gives `{}` twice", option.name), help);
            }
            option.warnings().iter().for_each(ui::warn);
            for job in self.jobs_taking(jobs, &option.name)? {
                job.sweep.apply(option)?;
                job.trial = self.trial_of(&job.sweep);
            }
        }
        for (name, value) in &self.earlier {
            for job in self.jobs_taking(jobs, name)? {
                job.sweep.earlier.set(name, value.clone());
            }
        }
        Ok(())
    }

    /// Returns a sweep's trial. Values from `-p` are all tried, since the user asked for just
    /// those.
    fn trial_of(&self, sweep: &Sweep) -> Sweep {
        let mut trial = sweep.first_only();
        for (axis, whole) in trial.grid.axes.iter_mut().zip(&sweep.grid.axes) {
            let is_typed = self.params.iter().any(|option| option.axis == *whole);
            if is_typed && self.command.is_empty() {
                axis.clone_from(whole);
            }
        }
        trial
    }

    /// Returns the named jobs that have a parameter. A command takes any parameter. So does a
    /// job with `{options}` or `{overrides}`, if no job has it.
    fn jobs_taking<'a>(
        &self,
        jobs: &'a mut [RequestedJob],
        name: &str,
    ) -> Result<Vec<&'a mut RequestedJob>, UserError> {
        let takes = |job: &RequestedJob| {
            job.is_named && (!self.command.is_empty() || job.sweep.takes(name))
        };
        let takes_any = |job: &RequestedJob| job.is_named && job.sweep.job.passes_all_parameters();
        if jobs.iter().any(takes) {
            return Ok(jobs.iter_mut().filter(|job| takes(job)).collect());
        } else if jobs.iter().any(takes_any) {
            return Ok(jobs.iter_mut().filter(|job| takes_any(job)).collect());
        }
        let named = || jobs.iter().filter(|job| job.is_named).map(|job| &job.sweep);
        let job_names = first_few(named().map(|sweep| &sweep.job.name), 5);
        let known: Vec<&str> = named().flat_map(|sweep| sweep.grid.names()).collect();
        let help = if known.is_empty() {
            format!("add `{name}` to the job's `defaults`, or {{{name}}} to its command")
        } else {
            suggest(name, known)
        };
        Err(UserError::new(format!("`{name}` is no parameter of {job_names}"), help))
    }
}
