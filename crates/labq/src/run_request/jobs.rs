//! Chooses the jobs to run, from `labq.toml` or from a command.

use std::collections::BTreeSet;

use labq_core::job::{COMMAND_PREFIX, Job, LUDWIG_JOB, Sweep, check_job_name, in_dependency_order};
use labq_core::select::Selector;

use super::options::RunOptions;
use super::params;
use crate::failure::{Result, refuse};
use crate::project::Project;
use crate::project::ludwig::{self, Extent};
use crate::submit::RequestedJob;
use crate::ui;
use crate::workspace::Workspace;

impl RunOptions {
    /// Returns the named jobs with the options applied, and all the jobs that they come after.
    pub fn requested_jobs(&self, project: &Project) -> Result<Vec<RequestedJob>> {
        let package = ludwig::find_package(&project.root);
        let (all, named) = if self.command.is_empty() {
            self.configured_jobs(project, package.as_deref())?
        } else {
            self.command_job(project)?
        };
        let selectors = named.iter().map(|name| self.selector(name, &all));
        let selectors = selectors.collect::<Result<Vec<_>>>()?;
        let named: Vec<&str> = selectors.iter().map(|selector| selector.job.as_str()).collect();
        let mut jobs = Vec::new();
        for sweep in in_dependency_order(&all, &named)? {
            let name = sweep.job.name.as_str();
            if package.is_some() && name.contains("param") {
                return refuse(
                    format!("Ludwig's readers would take runs/{name} for a configuration"),
                    "give the job a name without `param` in it",
                );
            }
            let sweep = match name {
                LUDWIG_JOB => {
                    let package = ludwig::require_package(&project.root, None)?;
                    project.ludwig_sweep(&package, Extent::Requested)?
                }
                _ => sweep.clone(),
            };
            jobs.push(RequestedJob {
                is_named: named.contains(&name),
                ..RequestedJob::named(sweep)
            });
        }
        select_runs(&mut jobs, &selectors);
        let layers = jobs.iter().flat_map(|job| &job.sweep.env).flat_map(|layer| &layer.target);
        let places = project.config.data.values().flat_map(|set| set.on.keys());
        for name in layers.chain(places).collect::<BTreeSet<_>>() {
            let is_mentioned = jobs.iter().any(|job| job.sweep.on.contains_key(name));
            if project.settings.target(name).is_err() && !is_mentioned {
                ui::warn(format_args!("`on.{name}` names no target that is known here"));
            }
        }
        params::inherit(&mut jobs);
        self.apply_params(&mut jobs)?;
        self.apply_reps(&mut jobs);
        params::inherit(&mut jobs);
        self.check(project, &jobs)?;
        for RequestedJob { sweep, trial, is_named, .. } in &mut jobs {
            // A mistake in a later job's target must not show only when the first has run.
            let target = project.settings.target(self.place(sweep))?;
            for name in sweep.on.keys().filter(|name| project.settings.target(name).is_err()) {
                ui::warn(format_args!(
                    "[jobs.{}.on.{name}] names no target that is known here",
                    sweep.job.name
                ));
            }
            if self.resume && *is_named && sweep.job.each.is_some() {
                ui::warn(format_args!("{} has `each`, and a batch cannot resume", sweep.job.name));
            }
            self.apply(project, sweep, *is_named);
            self.apply(project, trial, *is_named);
            sweep.job.check_variables(target.is_some_and(|target| target.cluster.is_none()))?;
        }
        Ok(jobs)
    }

    /// Returns the requested jobs, each with the input files that it has on its target.
    pub fn jobs_with_inputs(
        &self,
        project: &Project,
        workspace: &Workspace,
    ) -> Result<Vec<RequestedJob>> {
        let mut jobs = self.requested_jobs(project)?;
        for job in &mut jobs {
            let target = project.settings.target(self.place(&job.sweep))?;
            job.find_inputs(project, workspace, target.as_ref())?;
        }
        Ok(jobs)
    }

    /// Returns all the project's jobs, and the names of those to run.
    fn configured_jobs(
        &self,
        project: &Project,
        package: Option<&str>,
    ) -> Result<(Vec<Sweep>, Vec<String>)> {
        let mut all = project.config.sweeps.clone();
        let mut names: Vec<String> = all.iter().map(|sweep| sweep.job.name.clone()).collect();
        if let Some(package) = package
            && names.iter().all(|name| name != LUDWIG_JOB)
        {
            all.push(project.ludwig_outline(package));
            // Beside jobs from `labq.toml`, Ludwig's job runs only when it is named.
            if names.is_empty() {
                names.push(LUDWIG_JOB.to_owned());
            }
        }
        if all.is_empty() {
            let help = match self.jobs.as_slice() {
                [] => {
                    "describe one with `labq init`, or give a command: labq run -- python train.py"
                        .to_owned()
                }
                [job] if job.starts_with(COMMAND_PREFIX) => {
                    "repeat its `labq run … -- COMMAND`; `labq status` shows the command".to_owned()
                }
                words => format!("put `--` before a command: labq run -- {}", words.join(" ")),
            };
            return refuse(format!("{} has no job to run", project.root.display()), help);
        }
        Ok((all, if self.jobs.is_empty() { names } else { self.jobs.clone() }))
    }

    /// Reads the name of a job, or of some of its runs. Where there is one job, `3.0` will do.
    fn selector(&self, name: &str, jobs: &[Sweep]) -> Result<Selector> {
        let full = match jobs {
            [only] if name.starts_with(|c: char| c.is_ascii_digit()) => {
                format!("{}.{name}", only.job.name)
            }
            _ => name.to_owned(),
        };
        let whole = || Selector { job: name.to_owned(), config: None, rep: None };
        let selector = Selector::parse(&full).unwrap_or_else(whole);
        if self.trial && selector.config.is_some() {
            let help =
                format!("name the job, and choose values with -p: {} --trial -p …", selector.job);
            return refuse(format!("{selector} is no trial"), help);
        }
        Ok(selector)
    }

    /// Returns the one job that the command makes, and its name.
    fn command_job(&self, project: &Project) -> Result<(Vec<Sweep>, Vec<String>)> {
        let mut job = Job::from_command_line(self.command.clone(), project.directory()?);

        if let Some(name) = &self.name {
            check_job_name(name)?;
            if name == LUDWIG_JOB {
                return refuse("`ludwig` is the name of a Ludwig project's job", "choose another");
            }
            job.name.clone_from(name);
        }
        let names = vec![job.name.clone()];
        Ok((vec![project.config.sweep_for(job)], names))
    }
}

/// Narrows each job to the runs that are named, unless it is needed as a whole.
fn select_runs(jobs: &mut [RequestedJob], selectors: &[Selector]) {
    let awaited: BTreeSet<String> =
        jobs.iter().flat_map(|it| it.sweep.job.earlier_jobs().cloned()).collect();
    for RequestedJob { sweep, only, .. } in jobs {
        let own = || selectors.iter().filter(|selector| selector.job == sweep.job.name);
        if own().all(|selector| selector.config.is_some()) && !awaited.contains(&sweep.job.name) {
            only.extend(own().cloned());
        }
    }
}
