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

    /// Gives `-r` to the named jobs. In a pipeline it goes to the job that has the replications.
    pub(super) fn apply_reps(&self, jobs: &mut [RequestedJob]) {
        let owners = reached(jobs, |sweep| sweep.job.from.is_some() && sweep.best.is_none());
        for job in jobs.iter_mut().filter(|job| owners.contains(&job.sweep.job.name)) {
            job.sweep.reps = self.reps.unwrap_or(job.sweep.reps);
            if job.is_named {
                job.trial.reps = self.reps.unwrap_or(job.trial.reps);
            }
        }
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
        // A parameter that a job has from an earlier one is that job's to vary.
        let inherits = |sweep: &Sweep| {
            sweep.inherited.iter().any(|it| it == name) && !sweep.grid.names().contains(&name)
        };
        let owners = reached(jobs, inherits);
        let takes = |job: &RequestedJob| {
            owners.contains(&job.sweep.job.name)
                && (!self.command.is_empty() || job.sweep.takes(name))
        };
        let takes_any = |job: &RequestedJob| job.is_named && job.sweep.job.passes_all_parameters();
        let mut taking: Vec<&RequestedJob> = jobs.iter().filter(|job| takes(job)).collect();
        if taking.is_empty() {
            taking = jobs.iter().filter(|job| takes_any(job)).collect();
        }
        // A job that lacks the parameter gets it from an earlier one that takes it.
        let is_taker = |job: &String| taking.iter().any(|other| other.sweep.job.name == *job);
        let gets_it = |job: &&&RequestedJob| {
            !job.sweep.grid.names().contains(&name) && ancestors(jobs, job).any(is_taker)
        };
        let names: Vec<String> = taking
            .iter()
            .filter(|job| !gets_it(job))
            .map(|job| job.sweep.job.name.clone())
            .collect();
        if !names.is_empty() {
            return Ok(jobs.iter_mut().filter(|job| names.contains(&job.sweep.job.name)).collect());
        }
        let named = || jobs.iter().filter(|job| job.is_named).map(|job| &job.sweep);
        let job_names = first_few(named().map(|sweep| &sweep.job.name), 5);
        let known: Vec<&str> = named().flat_map(Sweep::parameter_names).collect();
        let help = if known.is_empty() {
            format!("add `{name}` to the job's `defaults`, or {{{name}}} to its command")
        } else {
            suggest(name, known)
        };
        Err(UserError::new(format!("`{name}` is no parameter of {job_names}"), help))
    }
}

/// Returns the names of the job that one comes from, of the job that that comes from, and so on.
fn ancestors<'a>(
    jobs: &'a [RequestedJob],
    job: &'a RequestedJob,
) -> impl Iterator<Item = &'a String> {
    std::iter::successors(job.sweep.job.from.as_ref(), |name| {
        jobs.iter().find(|other| other.sweep.job.name == **name)?.sweep.job.from.as_ref()
    })
}

/// Returns the jobs that an option reaches: the named ones, except that a job which `passes_on`
/// leaves it to the one that it comes from.
fn reached(jobs: &[RequestedJob], passes_on: impl Fn(&Sweep) -> bool) -> Vec<String> {
    let (mut passed, mut names) = (Vec::new(), Vec::new());
    for RequestedJob { sweep, is_named, .. } in jobs.iter().rev() {
        if *is_named || passed.contains(&&sweep.job.name) {
            match sweep.job.from.as_ref().filter(|_| passes_on(sweep)) {
                Some(earlier) => passed.push(earlier),
                None => names.push(sweep.job.name.clone()),
            }
        }
    }
    names
}

/// Lets each job know the parameters that the one that it comes from has now.
pub(super) fn inherit(jobs: &mut [RequestedJob]) {
    for position in 0..jobs.len() {
        let (before, rest) = jobs.split_at_mut(position);
        let RequestedJob { sweep, trial, .. } = &mut rest[0];
        if let Some(earlier) =
            before.iter().find(|it| Some(&it.sweep.job.name) == sweep.job.from.as_ref())
        {
            sweep.inherit(&earlier.sweep);
            trial.inherit(&earlier.sweep);
        }
    }
}
