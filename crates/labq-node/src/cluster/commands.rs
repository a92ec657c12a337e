//! Calling Slurm's commands.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use labq_core::UserError;
use labq_core::slurm::ClusterInfo;
use labq_core::slurm::listing::{self, JobListing, PartitionUser};
use labq_core::text::printable;
use labq_store::{Error, Result};

use crate::environment::{Environment, Secrets};
use crate::{subprocess, sys};

/// Slurm's own `MessageTimeout` is usually ten seconds.
const PATIENCE: Duration = Duration::from_secs(20);

/// An outer job's variables would become the new job's requests, and the user's display settings
/// would change what is printed.
const DROPPED_PREFIXES: [&str; 9] =
    ["SLURM", "SBATCH_", "SALLOC_", "SRUN_", "SQUEUE_", "SACCT_", "SINFO_", "SCANCEL_", "PMI"];
const DROPPED: [&str; 6] = [
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
    "TMPDIR",
    sys::TAG_VARIABLE,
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

/// Why `sbatch` gave no job id, in its own words.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SbatchError {
    /// The user has too many jobs.
    TooManyJobs(String),
    /// The job may exist all the same.
    NoAnswer(String),
    Refused(String),
}

impl SbatchError {
    fn of(words: String) -> Self {
        let has = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
        if has(&["MaxSubmit", "SubmitJobsLimit", "SubmitJobLimit"]) {
            Self::TooManyJobs(words)
        } else if has(&[
            "timed out",
            "Unable to contact",
            "no answer within",
            "temporarily",
            "Zero Bytes",
        ]) {
            Self::NoAnswer(words)
        } else {
            Self::Refused(words)
        }
    }
}

#[derive(Debug, Clone)]
pub struct Slurm {
    environment: Environment,
    pub(super) is_in_job: bool,
}

impl Slurm {
    pub fn new(environment: Environment) -> Self {
        let is_kept = |(name, _): &(OsString, OsString)| {
            let name = &*name.to_string_lossy();
            let is_dropped =
                DROPPED.contains(&name) || DROPPED_PREFIXES.iter().any(|p| name.starts_with(p));
            KEPT.contains(&name) || !is_dropped
        };
        Self { environment: environment.into_iter().filter(is_kept).collect(), is_in_job: false }
    }

    /// Jobs inherit these from `sbatch`, so that they are in no file of labq's.
    pub fn with(mut self, secrets: &Secrets) -> Self {
        self.environment.extend(secrets);
        self
    }

    pub fn has(&self, variable: &str) -> bool {
        self.environment.get(variable).is_some()
    }

    pub(crate) fn environment(&self) -> &Environment {
        &self.environment
    }

    pub(super) fn in_job() -> Self {
        Self { is_in_job: true, ..Self::new(Environment::own()) }
    }

    pub fn command(&self, program: &str) -> Command {
        self.environment.command(program)
    }

    /// Gives its output, or else its complaint.
    fn call(
        &self,
        mut command: Command,
        arguments: &[&str],
        patience: Duration,
    ) -> Result<String, String> {
        let program = command.get_program().to_string_lossy().into_owned();
        command.args(arguments);
        match subprocess::ask_apart(command, patience) {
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

    fn ask(&self, program: &str, arguments: &[&str]) -> Result<String> {
        self.call(self.command(program), arguments, PATIENCE).map_err(|words| {
            let help = "check that this is a login node, and that the cluster is up";
            Error::Unavailable(UserError::new(one_line(&words), help))
        })
    }

    pub fn listing(&self) -> Result<JobListing> {
        let user = sys::user_id().to_string();
        let all = ["--noheader", "--all", "--array", "--states=all", "--user", &user];
        let format = ["--format", listing::SQUEUE_FORMAT];
        Ok(JobListing::read(&self.ask("squeue", &[&all[..], &format].concat())?))
    }

    /// Who has running jobs in the partitions that a job waits in, as far as the site shows them.
    pub fn partition_users(&self, job: &str) -> Result<Vec<PartitionUser>> {
        let own = self.ask("squeue", &["--noheader", "--format=%P", &format!("--jobs={job}")])?;
        let partitions = format!("--partition={}", own.lines().last().unwrap_or_default().trim());
        let arguments = ["--noheader", "--states=running", &partitions, "--format=%u|%C"];
        Ok(listing::read_holders(&self.ask("squeue", &arguments)?))
    }

    /// Empty where there is no accounting.
    pub fn accounting(&self, arrays: &[&str]) -> JobListing {
        let arguments = ["-n", "-P", "-X", "-o", "JobID,State", "-j", &arrays.join(",")];
        JobListing::read(&self.ask("sacct", &arguments).unwrap_or_default())
    }

    /// For a job that is being ended, and has seconds left.
    pub fn has_hit_limit(&self, id: &str) -> bool {
        let arguments = ["--noheader", "--states=all", "--format=%T %r", "--jobs", id];
        let said = self.call(self.command("squeue"), &arguments, Duration::from_secs(2));
        said.is_ok_and(|said| said.contains("TimeLimit") || said.contains("TIMEOUT"))
    }

    fn sbatch(
        &self,
        first: &str,
        arguments: &[String],
        script: &Path,
        rest: &[String],
    ) -> Result<String, SbatchError> {
        let mut command = self.command("sbatch");
        // The variable would beat the script.
        if std::fs::read_to_string(script).is_ok_and(|text| text.contains("#SBATCH --account")) {
            command.env_remove("SBATCH_ACCOUNT");
        }
        command.arg(first).args(arguments).arg(script).args(rest);
        self.call(command, &[], PATIENCE).map_err(SbatchError::of)
    }

    /// Gives the id of the array.
    pub fn submit(
        &self,
        arguments: &[String],
        script: &Path,
        rest: &[String],
    ) -> Result<String, SbatchError> {
        let said = self.sbatch("--parsable", arguments, script, rest)?;
        job_id(&said).ok_or_else(|| SbatchError::NoAnswer(said.trim().to_owned()))
    }

    /// Has Slurm write about a job of this name, which never runs.
    pub(crate) fn mail_now(
        &self,
        options: &[String],
        name: &str,
        address: Option<&str>,
    ) -> Result<(), String> {
        let mut command = self.command("sbatch");
        command.args(options).arg(format!("--job-name={name}"));
        command.args(address.map(|address| format!("--mail-user={address}")));
        let own = ["--parsable", "--hold", "--mail-type=END,FAIL", "--export=NONE", "--wrap=true"];
        let said = self.call(command, &own, PATIENCE).map_err(|words| one_line(&words))?;
        let id = job_id(&said).ok_or_else(|| one_line(&said))?;
        self.call(self.command("scancel"), &[&id], PATIENCE).map(drop).map_err(|w| one_line(&w))
    }

    /// Renames a running job, and has Slurm write when it ends.
    pub(crate) fn mail_at_end(
        &self,
        id: &str,
        name: &str,
        address: Option<&str>,
    ) -> Result<(), String> {
        let mut command = self.command("scontrol");
        command.args(["update", &format!("JobId={id}"), &format!("JobName={name}")]);
        command.args(address.map(|address| format!("MailUser={address}")));
        // Without the last, Slurm waits for the whole array, and goes by another element's wishes.
        let types = ["MailType=END,FAIL,ARRAY_TASKS"];
        self.call(command, &types, PATIENCE).map(drop).map_err(|words| one_line(&words))
    }

    /// The words with which Slurm would refuse the script, if it would.
    pub fn test_submit(&self, script: &str, arguments: &[String]) -> Result<Option<String>> {
        let file = tempfile::NamedTempFile::new()?;
        fs_err::write(file.path(), script)?;
        // It also tries to place the job, which a real submission would simply wait for.
        let is_matter_of_time = |words: &str| {
            ["drained or reserved", "nodes are busy"].iter().any(|p| words.contains(p))
        };
        match self.sbatch("--test-only", arguments, file.path(), &[]) {
            Err(SbatchError::Refused(words)) if !is_matter_of_time(&words) => Ok(Some(words)),
            Err(SbatchError::NoAnswer(words)) => Err(io::Error::other(one_line(&words)).into()),
            _ => Ok(None),
        }
    }

    pub fn cancel_waiting(&self, arrays: &[String]) {
        self.cancel(&["--state=PENDING"], arrays);
    }

    pub fn cancel(&self, options: &[&str], ids: &[String]) {
        if !ids.is_empty() {
            // A spare worker that is not cancelled exits as soon as it starts, and for any other
            // the next upkeep tries again.
            let _ = self.ask(
                "scancel",
                &Vec::from_iter(options.iter().copied().chain(ids.iter().map(String::as_str))),
            );
        }
    }

    /// Only `sinfo` and `squeue` must answer.
    pub fn cluster_info(
        &self,
        account: Option<&str>,
        qos: Option<&str>,
        wants_use: bool,
    ) -> Result<ClusterInfo> {
        let nodes = self.ask("sinfo", &["-h", "-N", "-o", listing::SINFO_FORMAT])?;
        let in_use = ["-h", "-N", "-O", "NodeList:100,GresUsed:400"];
        let in_use = wants_use.then(|| self.ask("sinfo", &in_use).ok()).flatten();
        let config = self.ask("scontrol", &["show", "config"]).unwrap_or_default();
        let setting = |name: &str| {
            let pairs = config.lines().filter_map(|line| line.split_once('='));
            pairs.into_iter().find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
        };
        let show = |words: &[&str]| self.ask("sacctmgr", &[&["-n", "-P", "show"], words].concat());
        let (mut max_jobs, mut max_time) = (None, None);
        if setting("AccountingStorageEnforce").is_some_and(|what| what.contains("limits")) {
            let user = format!("user={}", sys::user_name());
            let own = show(&["assoc", &user, listing::ASSOCIATION_FORMAT]).unwrap_or_default();
            let qualities = show(&["qos", listing::QOS_FORMAT]).unwrap_or_default();
            (max_jobs, max_time) = listing::read_limits(&own, &qualities, account, qos);
        }
        Ok(ClusterInfo {
            partitions: listing::read_partitions(&nodes, in_use.as_deref()),
            max_array: setting("MaxArraySize").and_then(|size| size.parse().ok()),
            max_jobs,
            max_time,
            jobs: self.listing()?.live(),
            work: None,
        })
    }
}

/// From `ID` or `ID;cluster`, among whatever else the site has to say.
fn job_id(said: &str) -> Option<String> {
    let mut ids = said.lines().rev().filter_map(|line| line.trim().split(';').next());
    ids.find(|id| id.parse::<u64>().is_ok()).map(str::to_owned)
}

pub fn one_line(words: &str) -> String {
    let lines = words.lines().map(str::trim).filter(|line| !line.is_empty());
    printable(&lines.take(12).collect::<Vec<_>>().join(" / "))
}
