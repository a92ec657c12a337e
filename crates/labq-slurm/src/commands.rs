//! Running Slurm's commands, with variables that do not mislead them.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use labq_core::UserError;
use labq_core::env::Vars;
use labq_core::text::one_line;
use labq_core::variables::SUPERVISOR_TAG;
use labq_engine::ports::WorkerJob;
use labq_engine::submitter::{self, Variables};
use labq_store::{Error, Result};

/// Slurm's own `MessageTimeout` is usually ten seconds.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);

/// An outer job's variables would become the new job's requests, and the user's display settings
/// would change what is printed. The user's own requests are in the batch script already.
const DROPPED_PREFIXES: [&str; 9] =
    ["SLURM", "SBATCH_", "SALLOC_", "SRUN_", "SQUEUE_", "SACCT_", "SINFO_", "SCANCEL_", "PMI"];
const DROPPED: [&str; 6] = [
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
    "TMPDIR",
    SUPERVISOR_TAG,
];
/// The site's settings, and the account that its users are told to put in `.bashrc`.
const KEPT: [&str; 6] = [
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_JWT",
    "SLURM_ROOT",
    "SBATCH_ACCOUNT",
    "SALLOC_ACCOUNT",
];

/// Runs a command for at most some time, and returns its status, its output and its errors.
pub type RunCommand = fn(Command, Duration) -> io::Result<(ExitStatus, String, String)>;

/// The account that calls Slurm.
#[derive(Debug, Clone)]
pub struct User {
    pub id: u32,
    pub name: fn() -> String,
}

/// Slurm's commands on this machine.
#[derive(Debug, Clone)]
pub struct Slurm {
    pub(crate) user: User,
    pub(crate) variables: Variables,
    pub(crate) own_job: Option<WorkerJob>,
    /// The cluster that the commands go to, unless it is that of this machine.
    pub(crate) cluster: Option<String>,
    run: RunCommand,
}

impl Slurm {
    pub fn new(user: User, mut variables: Variables, run: RunCommand) -> Self {
        variables.retain(|name: &OsString, _| {
            let name = &*name.to_string_lossy();
            let is_dropped =
                DROPPED.contains(&name) || DROPPED_PREFIXES.iter().any(|it| name.starts_with(it));
            KEPT.contains(&name) || !is_dropped
        });
        Self { user, variables, own_job: None, cluster: None, run }
    }

    /// Lets jobs inherit secrets from `sbatch`, so that those are in no file of labq's.
    pub fn with_secrets(mut self, secrets: &Vars) -> Self {
        submitter::extend(&mut self.variables, secrets);
        self
    }

    /// The same Slurm, for another cluster of the site if one is named.
    pub fn on_cluster(self, name: Option<&str>) -> Self {
        Self { cluster: name.map(str::to_owned), ..self }
    }

    /// The same Slurm, as a worker in this job calls it.
    pub fn inside(self, job: WorkerJob) -> Self {
        Self { own_job: Some(job), ..self }
    }

    /// One of Slurm's commands, with its variables.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.variables);
        // The accounting database is one for all clusters.
        if program != "sacctmgr" {
            command.args(self.cluster.iter().map(|name| format!("--clusters={name}")));
        }
        command
    }

    /// Runs a command, and returns its output, or else its complaint.
    pub(crate) fn call(
        &self,
        mut command: Command,
        arguments: &[&str],
        patience: Duration,
    ) -> Result<String, String> {
        let program = command.get_program().to_string_lossy().into_owned();
        command.args(arguments);
        let words: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).collect();
        let (line, began) = (format!("{program} {}", words.join(" ")), Instant::now());
        let outcome = (self.run)(command, patience);
        log::debug!("{line} ({:.0?})", began.elapsed());
        match outcome {
            Ok((status, output, _)) if status.success() => Ok(output),
            Ok((status, output, errors)) => Err(match (errors + &output).trim() {
                "" => format!("{program} ended with {status}"),
                words => words.to_owned(),
            }),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(format!("there is no {program} there"))
            }
            Err(error) => Err(format!("{program}: {error}")),
        }
    }

    pub(crate) fn ask(&self, program: &str, arguments: &[&str]) -> Result<String> {
        self.call(self.command(program), arguments, PATIENCE).map_err(|words| {
            let help = "check that this is a login node, and that the cluster is up";
            Error::Unavailable(UserError::new(one_line(&words), help))
        })
    }
}
