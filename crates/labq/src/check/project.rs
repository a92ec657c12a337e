//! Checks a project's jobs against their targets.

use std::collections::HashSet;

use labq_advice::finding::{Finding, Severity};
use labq_advice::torch::Build;
use labq_advice::torch::placement::{self, CandidateMachine};
use labq_core::host::LOCAL_TARGET;
use labq_core::job::{Job, Needs, Program};
use labq_core::text::first_few;
use labq_core::torch::SWITCH;
use labq_ssh::PreflightReport;
use tempfile::TempDir;

use super::preflight::Preflight;
use crate::failure::{Result, refuse};
use crate::project::{Project, ludwig};
use crate::run_request::RunOptions;
use crate::submit::RequestedJob;
use crate::workspace::{Warnings, Workspace};

/// The jobs to check, and where.
#[derive(Debug)]
pub struct ProjectCheck {
    /// The target, as `TARGET` or `TARGET:HOST`, in place of each job's own.
    pub on: Option<String>,
    /// The jobs to check, or none for all of them.
    pub jobs: Vec<String>,
}

/// The jobs for each `TARGET` or `TARGET:HOST`.
type Stages = Vec<(String, Vec<RequestedJob>)>;

impl ProjectCheck {
    /// Whether the user has named a job or a target.
    pub fn is_narrowed(&self) -> bool {
        self.on.is_some() || !self.jobs.is_empty()
    }

    /// Returns the findings about all the chosen jobs.
    pub fn check(&self) -> Result<Vec<Finding>> {
        let project = Project::from_current_dir()?;
        if !has_jobs(&project) && !self.is_narrowed() {
            return refuse(
                format!("{} has no job to check", project.root.display()),
                "describe one with `labq init`, or name a batch script, a target with --on, or \
                 a build with --torch",
            );
        }
        let (workspace, _scratch) = open(&project)?;
        let mut findings = Vec::new();
        for (place, jobs) in self.stages(&project)? {
            let mut preflight = Preflight::new(&project, &workspace, &place)?;
            let mut reports = preflight.check_all(&jobs)?;
            findings.append(&mut preflight.findings);
            findings.extend(reports.iter_mut().flat_map(|report| report.findings.drain(..)));
            for RequestedJob { sweep, .. } in &jobs {
                findings.extend(fit(&sweep.job, &mut reports));
            }
        }
        Ok(sorted_unique(findings))
    }

    /// Returns each torch that a job's Python has, used or not, and findings on why there is none.
    pub fn torch_builds(&self) -> Result<(Vec<Build>, Vec<Finding>)> {
        let project = Project::from_current_dir()?;
        let (workspace, _scratch) = open(&project)?;
        let (mut builds, mut findings) = (Vec::new(), Vec::new());
        for (place, mut jobs) in self.stages(&project)? {
            for RequestedJob { sweep, .. } in &mut jobs {
                sweep.job.gpu.count = Some(1);
                sweep.job.env.vars.insert(SWITCH.to_owned(), "1".to_owned());
            }
            for report in Preflight::new(&project, &workspace, &place)?.inspect(&jobs)? {
                let all = jobs.iter().map(|requested| &requested.sweep.job);
                for job in all.filter(|job| report.built_envs.contains_key(&job.name)) {
                    let torch =
                        placement::torch_of(job, &report.place, &report.built_envs, &mut findings);
                    builds.extend(torch.map(Build::installed).filter(|new| !builds.contains(new)));
                }
                let is_obstacle = |finding: &Finding| {
                    finding.severity == Severity::Error
                        && ["login", "host", "environment"].contains(&finding.code)
                };
                findings.extend(report.findings.into_iter().filter(is_obstacle));
            }
        }
        findings.retain(|finding| finding.code != "torch-unused");
        if builds.is_empty() {
            findings.push(Finding::error(
                "torch-missing",
                "labq found no torch in the project's environment",
                "activate the environment that has it, or name a build, as in --torch 2.4+cu121",
            ));
        }
        Ok((builds, sorted_unique(findings)))
    }

    fn stages(&self, project: &Project) -> Result<Stages> {
        if !has_jobs(project) && self.jobs.is_empty() {
            let place = self.on.as_deref().unwrap_or(LOCAL_TARGET);
            // This job stands for the commands that people run without a `labq.toml`.
            let job = Job::new("any-command", Program::Shell(":".to_owned()));
            let mut sweep = project.config.sweep_for(job);
            project.apply_target_settings(
                &mut sweep,
                place.split(':').next().unwrap_or(place),
                Needs::default(),
            );
            return Ok(vec![(place.to_owned(), vec![RequestedJob::named(sweep)])]);
        }
        let mut stages = Stages::new();
        let options =
            RunOptions { jobs: self.jobs.clone(), on: self.on.clone(), ..RunOptions::default() };
        for job in options.requested_jobs(project)? {
            let place = options.place(&job.sweep).to_owned();
            match stages.iter_mut().find(|(other, _)| *other == place) {
                Some((_, jobs)) => jobs.push(job),
                None => stages.push((place, vec![job])),
            }
        }
        Ok(stages)
    }
}

fn has_jobs(project: &Project) -> bool {
    !project.config.sweeps.is_empty() || ludwig::find_package(&project.root).is_some()
}

/// Opens the workspace. A folder that is no project gets a temporary one, and stays as it is.
fn open(project: &Project) -> Result<(Workspace, Option<TempDir>)> {
    let scratch = if project.is_set_up() { None } else { Some(tempfile::tempdir()?) };
    let root = scratch.as_ref().map_or(project.root.as_path(), |scratch| scratch.path());
    let workspace = Workspace::open(root, &project.settings)?;
    Ok((Workspace { warnings: Warnings::held(), ..workspace }, scratch))
}

/// Checks a job's request and its torch against the machines that said what they have.
fn fit(job: &Job, reports: &mut [PreflightReport]) -> Vec<Finding> {
    let mut machines: Vec<CandidateMachine<'_>> = (reports.iter_mut())
        .filter_map(|PreflightReport { place, capacity, built_envs, .. }| {
            Some(CandidateMachine { name: place, capacity: capacity.as_mut()?, built_envs })
        })
        .collect();
    let (mut fitting, mut errors) = (Vec::new(), Vec::new());
    for CandidateMachine { name, capacity, .. } in &machines {
        match capacity.check(job, name) {
            Ok(()) => fitting.push(*name),
            Err(error) => errors.push(error),
        }
    }
    // That some hosts lack what a job needs is the usual state of a lab.
    let severity = if fitting.is_empty() { Severity::Error } else { Severity::Note };
    let mut findings: Vec<Finding> = (errors.into_iter())
        .map(|error| {
            let fix = if fitting.is_empty() { error.help } else { String::new() };
            Finding::new(severity, "limits", error.message, fix)
        })
        .collect();
    if !fitting.is_empty() {
        let message = format!("the request of {} fits {}", job.name, first_few(fitting, 8));
        findings.push(Finding::note("limits", message, ""));
    }
    findings.extend(placement::on_machines(job, &mut machines));
    findings
}

/// Drops repeated findings, and puts the most severe last, where a terminal shows them.
fn sorted_unique(mut findings: Vec<Finding>) -> Vec<Finding> {
    let mut seen = HashSet::new();
    findings.retain(|finding| seen.insert(finding.message.clone()));
    findings.sort_by_key(|finding| finding.severity);
    findings
}
