//! Finding the torch that a job would use, in the job's own environment.

use std::path::{Path, PathBuf};

use labq_core::job::{Job, Program};
use labq_core::launch;
use labq_core::torch::{self, Installed, SWITCH, Torch};
use serde::Deserialize;
use serde_json::json;

use super::probe::Probe;
use crate::python;

/// What one interpreter says of its part in a job.
#[derive(Deserialize)]
struct Trace {
    evidence: Option<String>,
    is_sure: bool,
    is_sole: bool,
    is_installed: bool,
    /// The other interpreters that the command starts.
    others: Vec<PathBuf>,
    /// The tool, such as conda, through which the command enters an environment that cannot be
    /// traced.
    door: Option<String>,
}

/// Whether a job's torch is to be inspected. The job's own variable wins over the user's.
pub fn wants_torch(job: &Job) -> bool {
    let user_switch = || torch::read_switch(&std::env::var(SWITCH).ok()?);
    job.gpu.may_take_any() && job.torch_switch().or_else(user_switch) != Some(false)
}

impl Probe<'_> {
    /// Inspects the job's torch. A failure gives [`Torch::Unreadable`], since a job is not refused
    /// just because labq could not look.
    pub fn torch(&self) -> Torch {
        self.find_torch().unwrap_or_else(|cause| Torch::Unreadable { cause })
    }

    fn find_torch(&self) -> Result<Torch, String> {
        let Self { provisioner, job, .. } = self;
        let Some(first) = self.python() else { return Ok(Torch::Unused) };

        let mut trace = self.trace(&first)?;
        let mut python = first;
        let hidden_by = trace.door.take();
        for other in std::mem::take(&mut trace.others) {
            if trace.evidence.is_none() {
                let other_trace = self.trace(&other)?;
                if other_trace.evidence.is_some() || other_trace.is_installed {
                    trace = other_trace;
                    python = other;
                }
            }
        }
        if !trace.is_sole && trace.is_installed && job.torch_switch() == Some(true) {
            trace.evidence = Some(format!("{SWITCH} is 1"));
            trace.is_sure = true;
            trace.is_sole = true;
        }
        Ok(match (trace.evidence, trace.is_installed) {
            (None, _) => hidden_by.map_or(Torch::Unused, |by| Torch::Hidden { by }),
            (Some(import), false) => Torch::Missing { import },
            (Some(evidence), true) => {
                let cache_folder = provisioner.local_dir.environments();
                let build =
                    self.ask(&python, python::READ_TORCH, &cache_folder.to_string_lossy())?;
                let Trace { is_sure, is_sole, .. } = trace;
                Torch::Used(Box::new(Installed { evidence, is_sure, is_sole, ..build }))
            }
        })
    }

    /// Asks an interpreter whether the job's commands and code lead to torch.
    fn trace(&self, python: &Path) -> Result<Trace, String> {
        let mut shell = Vec::new();
        let mut argv = Vec::new();
        let mut modules = Vec::new();
        let fill = |text: &String| launch::fill_data(text, &self.provisioner.request.data);
        for program in [&self.job.program].into_iter().chain(self.job.resume_program()) {
            match program {
                Program::Shell(text) => shell.push(fill(text)),
                Program::Arguments(words) => argv.push(words.iter().map(fill).collect::<Vec<_>>()),
                Program::Python(function) => {
                    modules.extend(function.split(':').next().map(String::from))
                }
                Program::Ludwig(package) => modules.push(format!("{package}.job")),
            }
        }
        let python_text = python.to_string_lossy();
        let job = json!({"python": python_text, "shell": shell, "argv": argv, "modules": modules});
        self.ask(python, python::TRACE_TORCH, &job.to_string())
    }
}
