//! A job's environment and data, which a supervisor keeps from one of its runs to the next.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use labq_core::UserError;
use labq_core::container::Engine;
use labq_core::provenance::DataKind;
use labq_core::text::{first_few, printable};
use labq_store::attempt::Record;
use labq_store::{Result, receipts};

use super::Inbox;
use super::preload::Forker;
use crate::data::{DataResolver, ResolvedData};
use crate::job_env::{JobEnv, JobPaths};
use crate::{activation, python, subprocess};
use labq_engine::attempt::{Attempt, HostSubmission};

const LISTING_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub struct JobContext {
    pub job: String,
    /// Set-up lines may have put this path into variables.
    pub work: PathBuf,
    pub job_env: JobEnv,
    pub supplied: ResolvedData,
    pub shell: PathBuf,
    pub forker: Forker,
    packages: Option<Vec<String>>,
    /// Where those lie, each folder with its time then. Installing a package changes that.
    package_folders: Vec<(PathBuf, Option<SystemTime>)>,
}

impl JobContext {
    /// `None` if the attempt was stopped meanwhile.
    pub fn gather(
        attempt: &Attempt<'_>,
        work: &Path,
        log: &File,
        inbox: &mut Inbox,
    ) -> Result<Option<Self>> {
        let (HostSubmission { submission, local_dir, .. }, job) =
            (attempt.host_submission, attempt.job);
        check_sent_data(attempt)?;
        // The run's result does not depend on these notes.
        let say = |note: &str| drop(writeln!(&*log, "labq: {note}"));
        let mut pause = |span: Duration| {
            inbox.wait(Some(span));
            !inbox.is_stopping(attempt.index)
        };
        let Some(supplied) =
            (DataResolver { submission, local_dir, say: &say }).dataset(job, &mut pause)?
        else {
            return Ok(None);
        };
        let provided = submission.built_envs.get(&job.name).cloned().unwrap_or_default();
        let site = JobPaths { project: &submission.root, work, data: &supplied.locations };
        let job_env = JobEnv::new(job, provided, site, None)?;
        job_env.load_image()?;
        let packages = job_env.provided.image.as_ref().map(|image| image.packages.clone());
        Ok(Some(Self {
            job: job.name.clone(),
            work: work.to_owned(),
            shell: job_env.shell(),
            forker: Forker::default(),
            job_env,
            supplied,
            packages,
            package_folders: Vec::new(),
        }))
    }

    /// Whether a process of the engine's may stay as the supervisor's child.
    pub fn leaves_helper(&self) -> bool {
        self.job_env.provided.image.as_ref().is_some_and(|image| image.engine == Engine::Podman)
    }

    pub fn known_packages(&self) -> Vec<String> {
        self.packages.clone().unwrap_or_default()
    }

    pub fn package_folders(&self) -> Vec<PathBuf> {
        self.package_folders.iter().map(|(folder, _)| folder.clone()).collect()
    }

    pub fn has_same_packages(&self) -> bool {
        self.package_folders.iter().all(|(folder, then)| modified(folder) == *then)
    }

    pub fn knows_packages(&self) -> bool {
        self.packages.is_some()
    }

    /// Asks the Python that the run starts, or else the one on its `PATH`.
    pub fn learn_packages(&mut self, record: &Record) {
        let is_python =
            |word: &&String| word.rsplit('/').next().is_some_and(|name| name.starts_with("python"));
        let named = record.argv.first().filter(is_python).map(|word| match word.contains('/') {
            true => record.cwd.join(word),
            false => word.into(),
        });
        let listed = named.or_else(|| activation::find_python(&self.job_env.environment)).and_then(
            |python| {
                let argv =
                    [&python.to_string_lossy(), "-c", python::LIST_PACKAGES].map(str::to_owned);
                let mut command = self.job_env.command(&argv, &record.env);
                command.env("PYTHONDONTWRITEBYTECODE", "1");
                subprocess::ask_apart(command, LISTING_PATIENCE).ok()
            },
        );
        let output = listed.map(|(_, output, _)| output).unwrap_or_default();
        self.packages = Some(python::read_packages(&output));
        let folders = python::read_package_folders(&output).filter(|f| !f.starts_with(&self.work));
        self.package_folders = folders.map(|folder| (folder.into(), modified(folder))).collect();
    }
}

/// Refuses a run whose data has lost files on this host since it was sent, as in a site's purge.
fn check_sent_data(attempt: &Attempt<'_>) -> Result<()> {
    let Attempt { job, fingerprints, host_submission, .. } = attempt;
    // A batch names its files, and so fails by itself without one.
    let Some(host_setup) = host_submission.host_setup.as_ref().filter(|_| job.each.is_none())
    else {
        return Ok(());
    };
    let is_read = |name: &&String| {
        host_submission.submission.datasets.get(*name).is_some_and(|set| !set.writable)
    };
    let sets =
        job.data.iter().filter(is_read).filter_map(|name| host_setup.data.get(name).cloned());
    let links = fingerprints.data.iter().filter(|(_, data)| data.source.kind == DataKind::Link);
    // A linked folder may hold a writable data set, whose files are the runs' own to delete.
    let writable = host_submission.submission.datasets.values().filter(|set| set.writable);
    let writable = writable.filter_map(|set| set.project_path.as_ref());
    let writable: Vec<_> = writable.map(|path| host_setup.project.join(path)).collect();
    for folder in sets.chain(links.map(|(name, _)| host_setup.project.join(name))) {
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
