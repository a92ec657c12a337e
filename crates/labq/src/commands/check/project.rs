//! A project's jobs against their targets.

use labq_advice::finding::{Finding, Severity};
use labq_advice::torch::Build;
use labq_advice::torch::placement::{self, CandidateMachine};
use labq_core::host::LOCAL_TARGET;
use labq_core::job::{Job, Needs, Program};
use labq_core::text::first_few;
use labq_core::torch::SWITCH;
use labq_ssh::PreflightReport;

use super::preflight::Preflight;
use super::report::Checked;
use crate::commands::run;
use crate::failure::{Result, refuse};
use crate::project::{Project, ludwig};
use crate::submit::RequestedJob;
use crate::workspace::{Warnings, Workspace};

#[derive(Debug, clap::Args)]
#[group(id = "project")]
#[command(next_help_heading = "Project")]
pub struct Args {
    /// A target, or some of its hosts as TARGET:HOST,HOST [default: each job's own]
    #[arg(long, value_name = "TARGET")]
    pub on: Option<String>,
    /// Only this job, and those that it comes after [default: all]
    #[arg(long, value_name = "JOB")]
    job: Vec<String>,
}

/// The jobs for each `TARGET` or `TARGET:HOST`.
type Stages = Vec<(String, Vec<RequestedJob>)>;

impl Args {
    pub fn is_given(&self) -> bool {
        self.on.is_some() || !self.job.is_empty()
    }

    pub fn check(&self) -> Result<Checked> {
        let project = Project::around_here()?;
        if !has_jobs(&project) && !self.is_given() {
            return refuse(
                format!("{} has no job to check", project.root.display()),
                "describe one with `labq init`, or name a batch script, a target with --on, or \
                 a build with --torch",
            );
        }
        let (workspace, _scratch) = open(&project)?;
        let mut findings = Vec::new();
        for (place, parts) in self.stages(&project)? {
            let mut rehearsal = Preflight::new(&project, &workspace, &place)?;
            let mut inspections = rehearsal.go_through(&parts)?;
            findings.append(&mut rehearsal.findings);
            findings.extend(inspections.iter_mut().flat_map(|found| found.findings.drain(..)));
            for RequestedJob { sweep, .. } in &parts {
                findings.extend(fit(&sweep.job, &mut inspections));
            }
        }
        Ok(arranged(findings).into())
    }

    /// Each torch that a job's Python has, whether the job uses it or not, and why there is none.
    pub fn torch_builds(&self) -> Result<(Vec<Build>, Vec<Finding>)> {
        let project = Project::around_here()?;
        let (workspace, _scratch) = open(&project)?;
        let (mut builds, mut findings) = (Vec::new(), Vec::new());
        for (place, mut parts) in self.stages(&project)? {
            for RequestedJob { sweep, .. } in &mut parts {
                sweep.job.gpu.count = Some(1);
                sweep.job.env.vars.insert(SWITCH.to_owned(), "1".to_owned());
            }
            for found in Preflight::new(&project, &workspace, &place)?.inspect(&parts)? {
                let jobs = parts.iter().map(|part| &part.sweep.job);
                for job in jobs.filter(|job| found.built_envs.contains_key(&job.name)) {
                    let torch =
                        placement::torch_of(job, &found.place, &found.built_envs, &mut findings);
                    builds.extend(torch.map(Build::installed).filter(|new| !builds.contains(new)));
                }
                let is_obstacle = |finding: &Finding| {
                    finding.severity == Severity::Error
                        && ["login", "host", "environment"].contains(&finding.code)
                };
                findings.extend(found.findings.into_iter().filter(is_obstacle));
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
        Ok((builds, arranged(findings)))
    }

    fn stages(&self, project: &Project) -> Result<Stages> {
        if !has_jobs(project) && self.job.is_empty() {
            let place = self.on.as_deref().unwrap_or(LOCAL_TARGET);
            // It stands for the commands that people run without describing them.
            let job = Job::new("any-command", Program::Shell(":".to_owned()));
            let mut sweep = project.config.sweep_for(job);
            project.settle(&mut sweep, place.split(':').next().unwrap_or(place), Needs::default());
            return Ok(vec![(place.to_owned(), vec![RequestedJob::named(sweep)])]);
        }
        let mut stages = Stages::new();
        for (place, part) in run::Args::placed_parts(project, &self.job, self.on.as_ref())? {
            match stages.iter_mut().find(|(other, _)| *other == place) {
                Some((_, parts)) => parts.push(part),
                None => stages.push((place, vec![part])),
            }
        }
        Ok(stages)
    }
}

fn has_jobs(project: &Project) -> bool {
    !project.config.sweeps.is_empty() || ludwig::find_package(&project.root).is_some()
}

/// A folder that is no project is not made into one.
fn open(project: &Project) -> Result<(Workspace, Option<tempfile::TempDir>)> {
    let scratch = (!project.is_set_up()).then(tempfile::tempdir).transpose()?;
    let root = scratch.as_ref().map_or(project.root.as_path(), |scratch| scratch.path());
    let workspace = Workspace::open(root, &project.settings)?;
    Ok((Workspace { warnings: Warnings::held(), ..workspace }, scratch))
}

/// The job's request and its torch against the machines that said what they have.
fn fit(job: &Job, inspections: &mut [PreflightReport]) -> Vec<Finding> {
    let mut machines: Vec<CandidateMachine<'_>> = (inspections.iter_mut())
        .filter_map(|PreflightReport { place, capacity, built_envs, .. }| {
            Some(CandidateMachine { name: place, capacity: capacity.as_mut()?, built_envs })
        })
        .collect();
    let (mut fitting, mut refusals) = (Vec::new(), Vec::new());
    for CandidateMachine { name, capacity, .. } in &machines {
        match capacity.check(job, name) {
            Ok(()) => fitting.push(*name),
            Err(refusal) => refusals.push(refusal),
        }
    }
    // That some hosts lack what a job needs is the usual state of a lab.
    let severity = if fitting.is_empty() { Severity::Error } else { Severity::Note };
    let mut findings: Vec<Finding> = (refusals.into_iter())
        .map(|refusal| {
            let fix = if fitting.is_empty() { refusal.help } else { String::new() };
            Finding::new(severity, "limits", refusal.message, fix)
        })
        .collect();
    if !fitting.is_empty() {
        let message = format!("the request of {} fits {}", job.name, first_few(fitting, 8));
        findings.push(Finding::note("limits", message, ""));
    }
    findings.extend(placement::on_machines(job, &mut machines));
    findings
}

/// Each once, and the gravest last, where a terminal shows them.
fn arranged(mut findings: Vec<Finding>) -> Vec<Finding> {
    let mut seen = std::collections::HashSet::new();
    findings.retain(|finding| seen.insert(finding.message.clone()));
    findings.sort_by_key(|finding| finding.severity);
    findings
}
