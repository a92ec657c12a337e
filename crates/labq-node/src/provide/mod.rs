//! What a machine does for jobs before their runs are queued: it checks their environments, builds
//! what is missing and runs their `setup`. On a cluster that is the login node, which has a network.

mod errand;
mod image;
mod probe;
mod setup;
mod torch;
mod venv;

use std::fs::File;
use std::path::{Path, PathBuf};

use labq_core::data::{Locations, Supplies};
use labq_core::description::Machine;
use labq_core::env::{Env, Packages, Provided, Provisions};
use labq_core::job::Job;
use labq_core::submission::Code;
use labq_store::files::{self, Scratch};
use labq_store::work_copy::WorkCopy;
use labq_store::{Result, Tree, snapshot, stand_ins};
use serde::{Deserialize, Serialize};

use crate::environment::{Environment, Secrets};
use crate::home;
use crate::outfit::{Outfit, Site};
use probe::Probe;
use torch::wants_torch;

/// The paths are those of the machine that is asked.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Commission {
    pub jobs: Vec<Job>,
    pub code: Code,
    pub project: PathBuf,
    /// Has the snapshot, and gets what is built.
    pub depot: PathBuf,
    /// Remembers which `setup` has run.
    pub tree: PathBuf,
    pub data: Locations,
    pub supplies: Supplies,
    pub settings: Machine,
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
    pub purpose: Purpose,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    #[default]
    Run,
    /// It runs no `setup`, and also looks for each command's program.
    Check,
}

/// The jobs that a machine has work to do for, and the names of those whose torch it is asked for.
pub fn due(jobs: &[&Job], has_cards: bool, purpose: Purpose) -> (Vec<Job>, Vec<String>) {
    let is_check = purpose == Purpose::Check;
    let asks = |job: &Job| (has_cards || is_check) && wants_torch(job);
    let due = jobs.iter().filter(|job| is_check || job.needs_providing() || asks(job));
    let torch_of = jobs.iter().filter(|job| asks(job)).map(|job| job.name.clone());
    (due.map(|&job| job.clone()).collect(), torch_of.collect())
}

struct Provider<'a> {
    commission: &'a Commission,
    depot: Tree,
    base: Environment,
    /// The root of a copy of the code.
    work: PathBuf,
    say: &'a dyn Fn(&str),
}

pub fn provide(
    commission: &Commission,
    mut base: Environment,
    say: &dyn Fn(&str),
) -> Result<Provisions> {
    let depot = Tree::open(&commission.depot)?;
    depot.create()?;
    let name = labq_core::short_hash(commission.depot.as_os_str().as_encoded_bytes());
    let lock = File::create(home::runtime_folder()?.join(format!("{name}.providing")))?;
    if lock.try_lock().is_err() {
        say("Waiting for another labq command that is setting up");
        lock.lock()?;
    }
    base.extend(&commission.secrets);
    base.leave_repository(&commission.code);
    let scratch = Scratch::folder_in(&depot.scratch())?;
    let work = copy_code(commission, &depot, scratch.path())?;
    let provider = Provider { commission, depot, base, work, say };

    let (mut provisions, mut known) = (Provisions::new(), Vec::<(&Job, Provided)>::new());
    for job in &commission.jobs {
        let same =
            known.iter().find(|(other, _)| (&other.env, &other.vars) == (&job.env, &job.vars));
        let provided = match same {
            Some((_, provided)) => provided.clone(),
            None => provider.environment_of(job)?,
        };
        let mut setup = job.setup.iter().filter(|_| commission.purpose == Purpose::Run);
        setup.try_for_each(|program| provider.set_up(job, program, &provided))?;
        known.push((job, provided.clone()));
        provisions.insert(job.name.clone(), provider.probed(job, provided)?);
    }
    Ok(provisions)
}

/// Gives the copy's root, or the project for code that runs in place.
fn copy_code(commission: &Commission, depot: &Tree, folder: &Path) -> Result<PathBuf> {
    let Commission { code, project, .. } = commission;
    let root = WorkCopy::root_in(&folder.join("copy"), project);
    let Some(mut copy) = WorkCopy::plan(depot, code, project, &root)? else {
        // On a host that has been sent no code, there is no such folder.
        return Ok(if project.is_dir() { project } else { folder }.to_owned());
    };
    copy.create()?;
    stand_ins::place(folder, &root, project)?;
    Ok(root)
}

impl Provider<'_> {
    fn outfit(&self, job: &Job, provided: &Provided) -> Result<Outfit> {
        self.outfit_from(job, provided, self.base.clone())
    }

    fn outfit_from(&self, job: &Job, provided: &Provided, base: Environment) -> Result<Outfit> {
        let site = Site {
            project: &self.commission.project,
            work: &self.work,
            data: &self.commission.data,
        };
        Outfit::new(job, provided.clone(), site, Some(base))
    }

    fn environment_of(&self, job: &Job) -> Result<Provided> {
        let mut provided = Provided::default();
        if let Some(Packages::Requirements(file)) = &job.env.packages {
            let bare = Job { env: Env { packages: None, ..job.env.clone() }, ..job.clone() };
            return self.venv(file, &self.outfit(&bare, &provided)?.environment);
        }
        let outfit = self.outfit(job, &provided)?;
        if let Some(container) = &job.env.container {
            provided.image = Some(self.image(job, container, &outfit.environment)?);
        }
        Ok(provided)
    }

    /// After `setup`, which may install things.
    fn probed(&self, job: &Job, provided: Provided) -> Result<Provided> {
        let is_check = self.commission.purpose == Purpose::Check;
        let wants_torch = self.commission.torch_of.contains(&job.name);
        if !is_check && !wants_torch {
            return Ok(provided);
        }
        let probe = Probe::new(self, job, &provided)?;
        let lacks = is_check.then(|| probe.lacks()).transpose()?.flatten();
        Ok(Provided { torch: wants_torch.then(|| probe.torch()), lacks, ..provided })
    }

    /// A file of the project that a key of the description names.
    fn read(&self, key: &str, path: &Path) -> Result<Vec<u8>> {
        files::read_optional(&self.work.join(path), files::limits::REQUIREMENTS)?.ok_or_else(|| {
            let message =
                format!("`{key}` needs {}, which is not part of the code", path.display());
            let help = "correct the path; if .gitignore names the file, add it to \
                        .labqignore with a ! before it";
            labq_core::Refusal::new(message, help).into()
        })
    }

    fn snapshot(&self) -> Option<PathBuf> {
        Some(snapshot::folder(&self.depot, self.commission.code.snapshot.as_ref()?))
    }
}
