//! Provisions jobs before their runs are queued: it checks their environments, builds what is
//! missing and runs their `setup`. On a cluster this happens on the login node, which has a
//! network.

mod false_options;
mod image;
mod inventory;
mod logged_command;
mod probe;
mod setup;
mod torch;
mod venv;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::arguments::dropped_options;
use labq_core::code::Code;
use labq_core::data::{DatasetSpecs, Locations};
use labq_core::env::{BuiltEnv, BuiltEnvs, Env, Packages};
use labq_core::host::HostSettings;
use labq_core::job::Job;
use labq_core::submission::PlannedRun;
use labq_store::files;
use labq_store::work_copy::WorkCopy;
use labq_store::{Result, Store, snapshot, stand_ins};
use serde::{Deserialize, Serialize};

use crate::environment::{Environment, Secrets};
use crate::home;
use crate::job_env::{JobEnv, JobPaths};
use probe::Probe;
use torch::wants_torch;

/// A request to provision jobs. The paths are those of the machine that is asked.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProvisionRequest {
    pub jobs: Vec<Job>,
    pub code: Code,
    pub project: PathBuf,
    /// The local folder, which has the snapshot and gets what is built.
    #[serde(rename = "depot")]
    pub local_dir: PathBuf,
    /// The store, which records which `setup` has run.
    #[serde(rename = "tree")]
    pub store: PathBuf,
    pub data: Locations,
    #[serde(rename = "supplies")]
    pub datasets: DatasetSpecs,
    pub settings: HostSettings,
    pub secrets: Secrets,
    /// Whether runs go to other machines, which share this machine's files.
    pub is_cluster: bool,
    /// Whether runs start from this process's variables, whichever Python builds their
    /// environments.
    #[serde(default)]
    pub is_local: bool,
    /// The Python for Python jobs whose environment has none.
    #[serde(default)]
    pub python: Option<PathBuf>,
    /// The names of the jobs whose torch is to be inspected.
    #[serde(default)]
    pub torch_of: Vec<String>,
    /// By job, the parameters that are `false` in some runs, which get no option for them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub dropped_options: BTreeMap<String, BTreeSet<String>>,
    #[serde(default)]
    pub purpose: ProvisionMode,
}

/// Whether jobs are provisioned in order to run, or only to be checked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProvisionMode {
    #[default]
    Run,
    /// A check runs no `setup`, and also looks for each command's program.
    Check,
}

/// The jobs that need provisioning, and what to find out about them. See [`ProvisionRequest`].
#[derive(Debug, Default)]
pub struct Due {
    pub jobs: Vec<Job>,
    pub torch_of: Vec<String>,
    pub dropped_options: BTreeMap<String, BTreeSet<String>>,
}

pub fn due(jobs: &[&Job], runs: &[&PlannedRun], has_gpus: bool, purpose: ProvisionMode) -> Due {
    let is_check = purpose == ProvisionMode::Check;
    let mut due = Due::default();
    for &job in jobs {
        let needs_torch = (has_gpus || is_check) && wants_torch(job);
        let dropped = dropped_options(job, runs.iter().copied());
        if is_check || job.needs_provisioning() || needs_torch || !dropped.is_empty() {
            due.jobs.push(job.clone());
        }
        if needs_torch {
            due.torch_of.push(job.name.clone());
        }
        if !dropped.is_empty() {
            due.dropped_options.insert(job.name.clone(), dropped);
        }
    }
    due
}

/// The state that the steps of one request share.
struct Provisioner<'a> {
    request: &'a ProvisionRequest,
    local_dir: Store,
    base: Environment,
    /// The root of a copy of the code.
    work: PathBuf,
    say: &'a dyn Fn(&str),
}

/// Builds each job's environment and runs its `setup`. `say` gives the user a line of progress.
pub fn provision(
    request: &ProvisionRequest,
    mut base: Environment,
    say: &dyn Fn(&str),
) -> Result<BuiltEnvs> {
    let local_dir = Store::open(&request.local_dir)?;
    local_dir.create()?;
    let name = labq_core::short_hash(request.local_dir.as_os_str().as_encoded_bytes());
    let lock = File::create(home::runtime_folder()?.join(format!("{name}.providing")))?;
    if lock.try_lock().is_err() {
        say("Waiting for another labq command that is setting up");
        lock.lock()?;
    }
    base.extend(&request.secrets);
    base.leave_repository(&request.code);
    let scratch = files::real_fs().scratch_folder_in(&local_dir.scratch())?;
    let work = copy_code(request, &local_dir, scratch.path())?;
    let provisioner = Provisioner { request, local_dir, base, work, say };

    let mut built_envs = BuiltEnvs::new();
    let mut known: Vec<(&Job, BuiltEnv)> = Vec::new();
    for job in &request.jobs {
        let same =
            known.iter().find(|(other, _)| (&other.env, &other.vars) == (&job.env, &job.vars));
        let built_env = match same {
            Some((_, built_env)) => built_env.clone(),
            None => provisioner.build_environment(job)?,
        };
        if request.purpose == ProvisionMode::Run
            && let Some(program) = &job.setup
        {
            provisioner.run_setup(job, program, &built_env)?;
        }
        if let Some(dropped) = request.dropped_options.get(&job.name) {
            Probe::new(&provisioner, job, &built_env)?.check_false_options(dropped)?;
        }
        known.push((job, built_env.clone()));
        built_envs.insert(job.name.clone(), provisioner.with_probe_results(job, built_env)?);
    }
    Ok(built_envs)
}

/// Copies the code into `folder`. Returns the copy's root, or the project for code that runs in
/// place.
fn copy_code(request: &ProvisionRequest, local_dir: &Store, folder: &Path) -> Result<PathBuf> {
    let ProvisionRequest { code, project, .. } = request;
    let root = WorkCopy::root_in(&folder.join("copy"), project);
    let Some(mut copy) = WorkCopy::plan(local_dir, code, project, &root)? else {
        // On a host that has been sent no code, there is no such folder.
        return Ok(if project.is_dir() { project } else { folder }.to_owned());
    };
    copy.create()?;
    stand_ins::place(folder, &root, project)?;
    Ok(root)
}

impl Provisioner<'_> {
    fn job_env(&self, job: &Job, built_env: &BuiltEnv) -> Result<JobEnv> {
        self.job_env_from(job, built_env, self.base.clone())
    }

    fn job_env_from(&self, job: &Job, built_env: &BuiltEnv, base: Environment) -> Result<JobEnv> {
        let paths =
            JobPaths { project: &self.request.project, work: &self.work, data: &self.request.data };
        JobEnv::new(job, built_env.clone(), paths, Some(base))
    }

    /// Builds a job's virtual environment or gets its image, if it has either.
    fn build_environment(&self, job: &Job) -> Result<BuiltEnv> {
        let mut built_env = BuiltEnv::default();
        if let Some(Packages::Requirements(file)) = &job.env.packages {
            let bare = Job { env: Env { packages: None, ..job.env.clone() }, ..job.clone() };
            return self.ensure_venv(file, &self.job_env(&bare, &built_env)?.environment);
        }
        let job_env = self.job_env(job, &built_env)?;
        if let Some(container) = &job.env.container {
            built_env.image = Some(self.ensure_image(job, container, &job_env.environment)?);
        }
        Ok(built_env)
    }

    /// Adds what probes find out about torch and a missing program. This comes after `setup`, which
    /// may install things.
    fn with_probe_results(&self, job: &Job, built_env: BuiltEnv) -> Result<BuiltEnv> {
        let is_check = self.request.purpose == ProvisionMode::Check;
        let wants_torch = self.request.torch_of.contains(&job.name);
        if !is_check && !wants_torch {
            return Ok(built_env);
        }
        let probe = Probe::new(self, job, &built_env)?;
        let missing_program = if is_check { probe.missing_program()? } else { None };
        let torch = if wants_torch { Some(probe.torch()) } else { None };
        Ok(BuiltEnv { torch, missing_program, ..built_env })
    }

    /// Notes the files of a virtual environment that labq has built or changed, where those may be
    /// purged.
    fn take_inventory(&self, venv: Option<&Path>) -> Result<()> {
        match venv {
            Some(venv) if self.request.is_cluster => Ok(inventory::take(venv)?),
            _ => Ok(()),
        }
    }

    /// Reads a file of the project that this key of `labq.toml` names.
    fn read(&self, key: &str, path: &Path) -> Result<Vec<u8>> {
        files::read_optional(&self.work.join(path), files::limits::REQUIREMENTS)?.ok_or_else(|| {
            let message =
                format!("`{key}` needs {}, which is not part of the code", path.display());
            let help = "correct the path; if .gitignore names the file, add it to \
                        .labqignore with a ! before it";
            UserError::new(message, help).into()
        })
    }

    /// Returns the folder of the code's snapshot, if it has one.
    fn snapshot(&self) -> Option<PathBuf> {
        Some(snapshot::folder(&self.local_dir, self.request.code.snapshot.as_ref()?))
    }
}
