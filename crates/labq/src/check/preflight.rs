//! Goes through the steps of a submission to one target, and goes on after a step that fails.

use labq_advice::finding::Finding;
use labq_core::code::Code;
use labq_core::config::RemoteTarget;
use labq_core::data::DatasetSpecs;
use labq_core::job::Job;
use labq_core::run::RunId;
use labq_core::submission::PlannedRun;
use labq_core::units::Size;
use labq_node::machine;
use labq_node::provision::ProvisionMode;
use labq_ssh::{PreflightReport, PrepareRequest};
use labq_store::files;

use crate::failure::Result;
use crate::project::{CodeSource, Project};
use crate::submit::{HERE, Mode, RequestedJob, ResumeOptions, SubmitRequest};
use crate::target_ops::{TargetOps, name_of};
use crate::workspace::Workspace;

/// The checks of some jobs against one target.
pub struct Preflight<'a> {
    project: &'a Project,
    workspace: &'a Workspace,
    target: Option<RemoteTarget>,
    datasets: DatasetSpecs,
    runs: Vec<PlannedRun>,
    /// The findings that are not about one machine.
    pub findings: Vec<Finding>,
}

impl<'a> Preflight<'a> {
    pub fn new(project: &'a Project, workspace: &'a Workspace, place: &str) -> Result<Self> {
        let target = project.settings.target(place)?;
        Ok(Self {
            project,
            workspace,
            target,
            datasets: DatasetSpecs::new(),
            runs: Vec::new(),
            findings: Vec::new(),
        })
    }

    /// Plans the jobs' runs, and then inspects the target. Returns a report for each machine.
    pub fn check_all(&mut self, parts: &[RequestedJob]) -> Result<Vec<PreflightReport>> {
        for part in parts {
            let planned = self.plan(part.clone());
            let runs = self.or_finding("description", planned);
            self.runs.extend(runs.unwrap_or_default());
        }
        self.take_warnings("description");
        let planning = std::mem::take(&mut self.findings);
        let reports = self.inspect(parts)?;
        self.take_warnings("request");
        // These go behind the findings about data, which planning repeats.
        self.findings.extend(planning);
        Ok(reports)
    }

    /// Checks the jobs' data, code and environments on each machine of the target.
    pub fn inspect(&mut self, parts: &[RequestedJob]) -> Result<Vec<PreflightReport>> {
        let (project, workspace) = (self.project, self.workspace);
        let _in_use = workspace.lock_against_gc()?;
        let jobs: Vec<&Job> = parts.iter().map(|part| &part.sweep.job).collect();
        for &job in &jobs {
            self.find_data(job);
            if self.runs.iter().all(|run| run.id.job != job.name) {
                self.runs.push(PlannedRun::bare(RunId {
                    job: job.name.clone(),
                    config: 1,
                    rep: 0,
                }));
            }
        }
        let is_project = project.is_set_up();
        let captured = if is_project {
            self.source().capture(&workspace.store, &jobs)
        } else {
            Ok(Code::default())
        };
        let captured = self.or_finding("code", captured);
        let has_code = captured.is_some();
        let code = captured.unwrap_or_default();
        let target_ops = TargetOps::new(project, workspace, self.datasets.clone());
        let runs: Vec<&PlannedRun> = self.runs.iter().collect();
        let Some(target) = &self.target else {
            return Ok(vec![inspect_here(&target_ops, &jobs, &runs, &code)]);
        };
        let mut request =
            PrepareRequest { jobs: &jobs, runs: &runs, code: &code, ..target_ops.order(target)? };
        if !is_project {
            // Otherwise each check would leave a folder of its own on the hosts.
            request.folder = "no-project".to_owned();
        }
        Ok(workspace.ssh.inspect(&workspace.store, &request, has_code))
    }

    fn source(&self) -> CodeSource<'a> {
        CodeSource { project: self.project, links: Vec::new(), in_place: false }
    }

    fn plan(&self, mut part: RequestedJob) -> Result<Vec<PlannedRun>> {
        part.is_named = true;
        part.find_inputs(self.project, self.workspace, self.target.as_ref())?;
        let request = SubmitRequest {
            workspace: self.workspace,
            source: self.source(),
            parts: vec![part],
            // In this mode, runs that are done already are checked too.
            mode: Mode::Add,
            slots: None,
            wishes: ResumeOptions::default(),
            skips_path_checks: false,
            target: self.target.clone(),
            is_on_drive: false,
            is_one_of_several: false,
            how_to_add: "",
        };
        request.planned_runs()
    }

    /// Adds those of a job's data sets that this machine has, or need not have.
    fn find_data(&mut self, job: &Job) {
        for name in &job.data {
            let target = name_of(self.target.as_ref());
            let dataset = self.project.dataset(name, target).and_then(|dataset| {
                self.project.check(&job.name, name, &dataset, target)?;
                Ok(dataset)
            });
            let dataset = self.or_finding("data", dataset);
            if let Some(dataset) = dataset {
                self.datasets.insert(name.clone(), dataset);
            }
        }
    }

    /// Returns the value, or records the error as a finding.
    fn or_finding<T>(&mut self, code: &'static str, outcome: Result<T>) -> Option<T> {
        match outcome {
            Ok(value) => Some(value),
            Err(error) => {
                self.findings.push(Finding::error(code, error.message(), error.help()));
                None
            }
        }
    }

    fn take_warnings(&mut self, code: &'static str) {
        let warnings = self.workspace.warnings.take_held_warnings();
        self.findings.extend(warnings.into_iter().map(|text| Finding::warning(code, text, "")));
    }
}

fn inspect_here(
    target_ops: &TargetOps<'_>,
    jobs: &[&Job],
    runs: &[&PlannedRun],
    code: &Code,
) -> PreflightReport {
    let project = target_ops.project;
    let store = &target_ops.workspace.store;
    let mut report = PreflightReport::of(HERE);
    let settings = &project.settings.local;
    let needs_gpus = jobs.iter().any(|job| job.gpu.may_take_any());
    report.capacity = report.attempt("host", machine::local_capacity(settings, needs_gpus));
    for (name, _) in target_ops.datasets.iter().filter(|(_, dataset)| !dataset.writable) {
        report.note("data", format!("{{data.{name}}} is there"));
    }
    if report.attempt("space", store.create().and_then(|()| store.probe())).is_some() {
        let limit = machine::capacity(settings, &Default::default()).disk;
        let fault = labq_store::ports::real_fs().disk_obstacle(&project.root, limit);
        report.check_space(fault.as_deref(), files::space(&project.root).map(|s| s.free), Size(0));
    }
    report.check_environments(jobs, |job| {
        if job.needs_default_python() {
            project.python()?;
        }
        target_ops.provision_local_in_mode(ProvisionMode::Check, &[job], runs, code)
    });
    report
}
