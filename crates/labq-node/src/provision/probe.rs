//! Asking short questions of a job's environment, as a run would have it.

use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use labq_core::env::BuiltEnv;
use labq_core::job::{Job, Program};
use labq_core::launch::{self, Launch};
use labq_store::{Result, files};
use serde::de::DeserializeOwned;

use super::Provisioner;
use crate::environment::Environment;
use crate::job_env::{JobEnv, SpawnOptions};
use crate::{activation, python, subprocess};

/// The time limit of a probe. It is enough for an import from a cluster's file system, or for
/// unpacking an image.
const TIMEOUT: Duration = Duration::from_secs(600);

/// The prefix of the line on which a script prints its answer.
const ANSWER_PREFIX: &str = "labq-answer ";

const FIND_PROGRAM: &str = r#"
command -v -- "$0" >/dev/null || { echo "labq-lacks $0"; exit; }
[ -z "$1" ] || [ -e "$1" ] || echo "labq-lacks $1"
"#;

/// Runs short commands in a job's environment.
pub(super) struct Probe<'a> {
    pub provisioner: &'a Provisioner<'a>,
    pub job: &'a Job,
    pub job_env: JobEnv,
}

impl<'a> Probe<'a> {
    pub fn new(
        provisioner: &'a Provisioner<'a>,
        job: &'a Job,
        built_env: &BuiltEnv,
    ) -> Result<Self> {
        let base = if provisioner.request.is_local {
            Environment::own()
        } else {
            provisioner.base.clone()
        };
        Ok(Self { provisioner, job, job_env: provisioner.job_env_from(job, built_env, base)? })
    }

    /// Returns the Python that the job's environment starts, if it has one.
    pub fn python(&self) -> Option<PathBuf> {
        let Self { provisioner, job, job_env } = self;
        let default_python = provisioner.request.python.as_ref();
        match &job_env.built_env.image {
            Some(image) => image.python.clone(),
            None if job_env.python.is_some() => job_env.python.clone(),
            None if default_python.is_some() && job.calls_python() => default_python.cloned(),
            None => {
                activation::find_python(&job_env.environment).or_else(|| default_python.cloned())
            }
        }
    }

    pub fn cwd(&self) -> PathBuf {
        self.provisioner.work.join(&self.job.directory)
    }

    /// Runs a command, and returns its exit status, its output and its errors.
    pub fn run(&self, argv: &[&str]) -> Result<(ExitStatus, String, String)> {
        let Provisioner { request, work, .. } = self.provisioner;
        let options = SpawnOptions {
            name: format!("labq-probe-{}", files::unique_token()),
            work: work.clone(),
            cwd: self.cwd(),
            folders: vec![request.local_dir.clone()],
            ..SpawnOptions::default()
        };
        let argv = argv.iter().map(|&word| word.to_owned()).collect();
        let launch = Launch { argv, env: launch::fixed_vars(self.job, &request.data) };
        let launch = self.job_env.apply_to_launch(launch, &options, |env| {
            if matches!(self.job.program, Program::Ludwig(_)) {
                python::make_importable(env, &request.project);
            }
            python::redirect_imports(env, &request.code.import_roots, work);
        })?;
        let mut command = self.job_env.command(&launch.argv, &launch.env);
        command.current_dir(&options.cwd);
        Ok(subprocess::run_capturing(command, TIMEOUT)?)
    }

    /// Runs a Python script in the job's environment, and parses its JSON answer.
    pub fn ask<T: DeserializeOwned>(
        &self,
        python: &Path,
        script: &str,
        argument: &str,
    ) -> Result<T, String> {
        let python = python.to_string_lossy();
        let (status, output, errors) = (self.run(&[&python, "-B", "-c", script, argument]))
            .map_err(|error| format!("{python} cannot be asked: {error}"))?;
        let answer = output.lines().rev().find_map(|line| line.strip_prefix(ANSWER_PREFIX));
        answer.and_then(|json| serde_json::from_str(json).ok()).ok_or_else(|| {
            let last_error = errors.lines().rfind(|line| !line.trim().is_empty());
            format!("{python} fails: {}", last_error.map_or(status.to_string(), str::to_owned))
        })
    }

    /// Returns the program that the command starts with, or the script that follows it, if that is
    /// missing.
    pub fn missing_program(&self) -> Result<Option<String>> {
        let links = &self.provisioner.request.code.links;
        // What is linked may not have been sent yet.
        let is_literal = |word: &&str| {
            let path = Path::new(word.trim_start_matches("./"));
            word.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c))
                && !links.iter().any(|link| path.starts_with(link))
        };
        let mut words = self.job.command().iter().flat_map(|text| text.split_whitespace());
        let Some(program) = words.next().filter(is_literal) else { return Ok(None) };
        // A `setup` may be what installs the program.
        if self.job.setup.is_some() {
            return Ok(None);
        }
        let name = program.rsplit('/').next().unwrap_or(program);
        let is_interpreter =
            name.starts_with("python") || ["sh", "bash", "Rscript"].contains(&name);
        let is_script = |word: &&str| is_interpreter && !word.starts_with('-');
        let script = words.next().filter(is_literal).filter(is_script).unwrap_or("");
        let shell = self.job_env.shell();
        let (_, output, _) =
            self.run(&[&shell.to_string_lossy(), "-c", FIND_PROGRAM, program, script])?;
        Ok(output.lines().find_map(|line| line.strip_prefix("labq-lacks ")).map(str::to_owned))
    }
}
