//! What a machine does for jobs before their runs are queued: it checks their environments, builds
//! what is missing and runs their `setup`. On a cluster that is the login node, which has a network.

mod image;
mod logged_command;
mod probe;
mod setup;
mod torch;
mod venv;

use std::fs::File;
use std::path::{Path, PathBuf};

use labq_core::code::Code;
use labq_core::data::{DatasetSpecs, Locations};
use labq_core::env::{BuiltEnv, BuiltEnvs, Env, Packages};
use labq_core::host::HostSettings;
use labq_core::job::Job;
use labq_store::files::{self};
use labq_store::work_copy::WorkCopy;
use labq_store::{Result, Store, snapshot, stand_ins};
use serde::{Deserialize, Serialize};

use crate::environment::{Environment, Secrets};
use crate::home;
use crate::job_env::{JobEnv, JobPaths};
use probe::Probe;
use torch::wants_torch;

/// The paths are those of the machine that is asked.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProvisionRequest {
    pub jobs: Vec<Job>,
    pub code: Code,
    pub project: PathBuf,
    /// Has the snapshot, and gets what is built.
    #[serde(rename = "depot")]
    pub local_dir: PathBuf,
    /// Remembers which `setup` has run.
    #[serde(rename = "tree")]
    pub store: PathBuf,
    pub data: Locations,
    #[serde(rename = "supplies")]
    pub datasets: DatasetSpecs,
    pub settings: HostSettings,
    pub secrets: Secrets,
    /// Runs go to other machines, which share its files.
    pub is_cluster: bool,
    /// Runs start from this process's variables, whichever Python builds their environments.
    #[serde(default)]
    pub is_local: bool,
    /// For Python jobs whose environment brings none.
    #[serde(default)]
    pub python: Option<PathBuf>,
    /// The jobs whose torch is asked for.
    #[serde(default)]
    pub torch_of: Vec<String>,
    #[serde(default)]
    pub purpose: ProvisionMode,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProvisionMode {
    #[default]
    Run,
    /// It runs no `setup`, and also looks for each command's program.
    Check,
}

/// The jobs that a machine has work to do for, and the names of those whose torch it is asked for.
pub fn due(jobs: &[&Job], has_gpus: bool, purpose: ProvisionMode) -> (Vec<Job>, Vec<String>) {
    let is_check = purpose == ProvisionMode::Check;
    let asks = |job: &Job| (has_gpus || is_check) && wants_torch(job);
    let due = jobs.iter().filter(|job| is_check || job.needs_provisioning() || asks(job));
    let torch_of = jobs.iter().filter(|job| asks(job)).map(|job| job.name.clone());
    (due.map(|&job| job.clone()).collect(), torch_of.collect())
}

struct Provisioner<'a> {
    request: &'a ProvisionRequest,
    local_dir: Store,
    base: Environment,
    /// The root of a copy of the code.
    work: PathBuf,
    say: &'a dyn Fn(&str),
}

pub fn provide(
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
    let provider = Provisioner { request, local_dir, base, work, say };

    let (mut built_envs, mut known) = (BuiltEnvs::new(), Vec::<(&Job, BuiltEnv)>::new());
    for job in &request.jobs {
        let same =
            known.iter().find(|(other, _)| (&other.env, &other.vars) == (&job.env, &job.vars));
        let provided = match same {
            Some((_, provided)) => provided.clone(),
            None => provider.environment_of(job)?,
        };
        let mut setup = job.setup.iter().filter(|_| request.purpose == ProvisionMode::Run);
        setup.try_for_each(|program| provider.set_up(job, program, &provided))?;
        known.push((job, provided.clone()));
        built_envs.insert(job.name.clone(), provider.probed(job, provided)?);
    }
    Ok(built_envs)
}

/// Gives the copy's root, or the project for code that runs in place.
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
    fn job_env(&self, job: &Job, provided: &BuiltEnv) -> Result<JobEnv> {
        self.job_env_from(job, provided, self.base.clone())
    }

    fn job_env_from(&self, job: &Job, provided: &BuiltEnv, base: Environment) -> Result<JobEnv> {
        let site =
            JobPaths { project: &self.request.project, work: &self.work, data: &self.request.data };
        JobEnv::new(job, provided.clone(), site, Some(base))
    }

    fn environment_of(&self, job: &Job) -> Result<BuiltEnv> {
        let mut provided = BuiltEnv::default();
        if let Some(Packages::Requirements(file)) = &job.env.packages {
            let bare = Job { env: Env { packages: None, ..job.env.clone() }, ..job.clone() };
            return self.venv(file, &self.job_env(&bare, &provided)?.environment);
        }
        let job_env = self.job_env(job, &provided)?;
        if let Some(container) = &job.env.container {
            provided.image = Some(self.image(job, container, &job_env.environment)?);
        }
        Ok(provided)
    }

    /// After `setup`, which may install things.
    fn probed(&self, job: &Job, provided: BuiltEnv) -> Result<BuiltEnv> {
        let is_check = self.request.purpose == ProvisionMode::Check;
        let wants_torch = self.request.torch_of.contains(&job.name);
        if !is_check && !wants_torch {
            return Ok(provided);
        }
        let probe = Probe::new(self, job, &provided)?;
        let lacks = is_check.then(|| probe.lacks()).transpose()?.flatten();
        Ok(BuiltEnv {
            torch: wants_torch.then(|| probe.torch()),
            missing_program: lacks,
            ..provided
        })
    }

    /// A file of the project that a key of the description names.
    fn read(&self, key: &str, path: &Path) -> Result<Vec<u8>> {
        files::read_optional(&self.work.join(path), files::limits::REQUIREMENTS)?.ok_or_else(|| {
            let message =
                format!("`{key}` needs {}, which is not part of the code", path.display());
            let help = "correct the path; if .gitignore names the file, add it to \
                        .labqignore with a ! before it";
            labq_core::UserError::new(message, help).into()
        })
    }

    fn snapshot(&self) -> Option<PathBuf> {
        Some(snapshot::folder(&self.local_dir, self.request.code.snapshot.as_ref()?))
    }
}
