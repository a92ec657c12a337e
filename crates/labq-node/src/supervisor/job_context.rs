//! A job's environment and data, which a supervisor keeps from one of its runs to the next.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use labq_core::UserError;
use labq_core::container::Engine;
use labq_core::data_fingerprint::{DataFingerprint, DataKind};
use labq_core::job::Job;
use labq_core::text::{first_few, printable};
use labq_engine::attempt::{Attempt, HostSubmission};
use labq_store::attempt::Record;
use labq_store::{Result, receipts};

use super::Inbox;
use super::external_watch::ExternalWatch;
use super::preload::Forker;
use crate::data::{DataResolver, ResolvedData};
use crate::job_env::{JobEnv, JobPaths};
use crate::{activation, library_caches, python, subprocess};

/// The tools whose `run` chooses an environment.
const TOOLS: [&str; 8] = ["conda", "mamba", "micromamba", "pdm", "pipenv", "pixi", "poetry", "uv"];
const LISTING_TIMEOUT: Duration = Duration::from_secs(20);

/// The activated environment and the resolved data of one job.
#[derive(Debug)]
pub struct JobContext {
    pub job: String,
    /// The working folder that this context is valid for. Set-up lines may have put its path into
    /// variables.
    pub work: PathBuf,
    pub job_env: JobEnv,
    pub resolved_data: ResolvedData,
    pub shell: PathBuf,
    /// The folder with labq's Python package, which runs get on their `PYTHONPATH`.
    pub python_package: Option<PathBuf>,
    pub forker: Forker,
    pub external_watch: ExternalWatch,
    packages: Option<Vec<String>>,
    /// The folders of the packages, each with its modification time when they were listed.
    /// Installing a package changes that time.
    package_folders: Vec<(PathBuf, Option<SystemTime>)>,
}

impl JobContext {
    /// Resolves the job's data and activates its environment. Returns `None` if the attempt was
    /// stopped meanwhile.
    pub fn load(
        attempt: &Attempt<'_>,
        work: &Path,
        log: &File,
        inbox: &mut Inbox,
    ) -> Result<Option<Self>> {
        let HostSubmission { submission, local_dir, .. } = attempt.host_submission;
        let job = attempt.job;
        check_sent_data(attempt)?;
        // The run's result does not depend on these notes.
        let say = |note: &str| drop(writeln!(&*log, "labq: {note}"));
        let mut pause = |span: Duration| {
            inbox.wait(Some(span));
            !inbox.is_stopping(attempt.index)
        };
        let Some(resolved_data) =
            (DataResolver { submission, local_dir, say: &say }).dataset(job, &mut pause)?
        else {
            return Ok(None);
        };
        let built_env = submission.built_envs.get(&job.name).cloned().unwrap_or_default();
        let paths = JobPaths { project: &submission.root, work, data: &resolved_data.locations };
        let job_env = JobEnv::new(job, built_env, paths, None)?;
        job_env.load_image()?;
        let packages = job_env.built_env.image.as_ref().map(|image| image.packages.clone());
        // In a container, PYTHONPATH would replace the image's own.
        let is_outside = job_env.built_env.image.is_none();
        let python_package = is_outside.then(|| python::package(local_dir)).transpose()?;
        Ok(Some(Self {
            python_package,
            job: job.name.clone(),
            work: work.to_owned(),
            shell: job_env.shell(),
            forker: Forker::default(),
            external_watch: ExternalWatch::new(attempt, &job_env.environment),
            job_env,
            resolved_data,
            packages,
            package_folders: Vec::new(),
        }))
    }

    /// Returns whether a process of the container engine may stay as the supervisor's child.
    pub fn leaves_helper(&self) -> bool {
        self.job_env.built_env.image.as_ref().is_some_and(|image| image.engine == Engine::Podman)
    }

    pub fn known_packages(&self) -> Vec<String> {
        self.packages.clone().unwrap_or_default()
    }

    pub fn package_folders(&self) -> Vec<PathBuf> {
        self.package_folders.iter().map(|(folder, _)| folder.clone()).collect()
    }

    /// Returns whether no package folder has changed since the packages were listed.
    pub fn has_same_packages(&self) -> bool {
        self.package_folders.iter().all(|(folder, then)| modified(folder) == *then)
    }

    pub fn knows_packages(&self) -> bool {
        self.packages.is_some()
    }

    /// Returns the command for the Python that the run starts, or else for the one on its `PATH`.
    pub fn python_command(&self, record: &Record) -> Option<Command> {
        let named = record.argv.first().filter(|word| is_python(word)).map(|word| {
            if word.contains('/') { record.cwd.join(word) } else { PathBuf::from(word) }
        });
        let python = named.or_else(|| activation::find_python(&self.job_env.environment))?;
        Some(self.job_env.command(&[python.to_string_lossy().into_owned()], &record.env))
    }

    /// Lists the packages of the Python that a command starts.
    pub fn list_packages(&mut self, attempt: &Attempt<'_>, python: Option<Command>) {
        let listed = python.and_then(|mut command| {
            command.args(["-c", python::LIST_PACKAGES]).env("PYTHONDONTWRITEBYTECODE", "1");
            subprocess::run_capturing(command, LISTING_TIMEOUT).ok()
        });
        let output = listed.map(|(_, output, _)| output).unwrap_or_default();
        let packages = self.packages.insert(python::read_packages(&output));
        let environment = &self.job_env.environment;
        let caches = library_caches::patterns(packages, attempt.references, environment);
        self.external_watch.add_library_caches(caches);
        let folders = python::read_package_folders(&output).filter(|f| !f.starts_with(&self.work));
        self.package_folders = folders.map(|folder| (folder.into(), modified(folder))).collect();
        let own_folders = [self.work.clone(), attempt.host_submission.local_dir.state()];
        let mut sources = python::read_sources(&output);
        sources.retain(|_, path| !own_folders.iter().any(|own| path.starts_with(own)));
        for (name, path, references) in python::imported_sources(sources, attempt.references) {
            self.external_watch.add_package(&name, path, &references);
        }
    }
}

fn is_python(word: &str) -> bool {
    word.rsplit('/').next().is_some_and(|name| name.starts_with("python"))
}

/// Returns the words with which a job starts Python through a tool, as in `poetry run python`. Such a
/// tool may build the environment first, so its packages can be listed only after a run.
pub fn python_behind_tool(job: &Job) -> Option<Vec<String>> {
    let words: Vec<&str> = job.program.rough_words().filter(|word| !word.is_empty()).collect();
    let start = words.windows(2).position(|pair| TOOLS.contains(&pair[0]) && pair[1] == "run")?;
    // Only the options that choose an environment are kept.
    let chooses = |pair: &&[&str]| {
        ["-n", "--name", "-p", "--prefix", "-e", "--environment"].contains(&pair[0])
    };
    let options =
        words[start + 2..].iter().take_while(|word| !is_python(word)).copied().collect::<Vec<_>>();
    let choice = options.windows(2).take(3).find(chooses).unwrap_or_default();
    let no_sync: &[&str] = if words[start] == "uv" { &["--no-sync"] } else { &[] };
    let tool = [&words[start..start + 2], no_sync, choice].concat();
    let is_literal = tool.iter().all(|word| !word.contains(['$', '{']));
    is_literal.then(|| tool.iter().chain(&["python"]).map(|&word| word.to_owned()).collect())
}

/// Refuses a run whose data has lost files on this host since it was sent, as in a site's purge.
fn check_sent_data(attempt: &Attempt<'_>) -> Result<()> {
    let Attempt { job, fingerprints, host_submission, .. } = attempt;
    let Some(host_setup) = host_submission.host_setup.as_ref() else { return Ok(()) };
    // A batch names its files, and so fails by itself if one is missing.
    if job.each.is_some() {
        return Ok(());
    }
    let is_read_only = |name: &&String| {
        host_submission.submission.datasets.get(*name).is_some_and(|set| !set.writable)
    };
    let datasets =
        job.data.iter().filter(is_read_only).filter_map(|name| host_setup.data.get(name).cloned());
    let links = fingerprints.data.iter().filter(|(_, data)| data.source.kind == DataKind::Link);
    // A linked folder may hold a writable data set, whose files are the runs' own to delete.
    let writable = host_submission.submission.datasets.values().filter(|set| set.writable);
    let writable = writable.filter_map(|set| set.project_path.as_ref());
    let writable: Vec<_> = writable.map(|path| host_setup.project.join(path)).collect();
    let has_sent_files = |(name, data): (&String, &DataFingerprint)| {
        let is_sent = |set: &String| *name == format!("{{data.{set}}}");
        !data.is_empty()
            && (data.source.kind == DataKind::Link || host_setup.sent.iter().any(is_sent))
    };
    if host_submission.submission.cluster().is_some()
        && fingerprints.data.iter().any(has_sent_files)
        && !receipts::exist_for(&host_setup.project.join(".labq"))
    {
        let message = "the list of the data that was sent is gone, so the data may be gone too";
        return Err(
            UserError::new(message, "`labq run` checks it, and sends what is missing").into()
        );
    }
    for folder in datasets.chain(links.map(|(name, _)| host_setup.project.join(name))) {
        let mut lost = receipts::lost_files(&folder)?;
        lost.retain(|file| !writable.iter().any(|set| folder.join(file).starts_with(set)));
        if !lost.is_empty() {
            let names = printable(&first_few(lost.iter().map(|path| path.display()), 3));
            let message = format!("its data in {} has lost {names}", folder.display());
            return Err(UserError::new(message, "`labq run` sends those files again").into());
        }
    }
    Ok(())
}

fn modified(folder: &Path) -> Option<SystemTime> {
    folder.metadata().and_then(|metadata| metadata.modified()).ok()
}
