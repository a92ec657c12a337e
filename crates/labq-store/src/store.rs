//! Where everything lies in a results tree and its ledger.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use labq_core::job::{LUDWIG_JOB, TRIAL_PREFIX};
use labq_core::pipeline::Parent;
use labq_core::submission::PlannedRun;
use labq_core::value::Params;

use crate::ports::{Clock, Fs, System};
use crate::{Result, files, format, yaml};

pub const CONFIG_FILE: &str = "param2val.yaml";
pub(crate) const EARLIER_FILE: &str = ".earlier.yaml";

/// A folder with `runs/` and its ledger, `.labq/`. It knows where everything in them lies.
#[derive(Debug, Clone)]
pub struct Store {
    system: System,
    root: PathBuf,
    cache_folder: Option<PathBuf>,
}

impl Store {
    /// Opens a store on this machine. It writes nothing, so the folder need not have results yet.
    pub fn open(root: &Path) -> Result<Self> {
        Self::open_in(System::real(), root)
    }

    /// Opens a store through the given ports.
    pub fn open_in(system: System, root: &Path) -> Result<Self> {
        let store = Self::unchecked(system, root);
        format::check_folder(system.fs, &store.state())?;
        Ok(store)
    }

    /// Opens a store without checking its format, as for working out paths on another machine.
    pub fn unchecked(system: System, root: &Path) -> Self {
        Self { system, root: root.to_owned(), cache_folder: None }
    }

    /// Does [`Self::unchecked`] with this machine's ports.
    pub fn unchecked_at(root: &Path) -> Self {
        Self::unchecked(System::real(), root)
    }

    /// Lets readers keep a [cache](crate::cache) in a private folder on a local disk.
    pub fn with_cache(self, folder: PathBuf) -> Self {
        Self { cache_folder: Some(folder), ..self }
    }

    pub(crate) fn cache_folder(&self) -> Option<&Path> {
        self.cache_folder.as_deref()
    }

    pub fn system(&self) -> System {
        self.system
    }

    pub fn fs(&self) -> Fs {
        self.system.fs
    }

    pub fn clock(&self) -> &'static dyn Clock {
        self.system.clock
    }

    /// Makes `.labq/`, if it is not there.
    pub fn create(&self) -> Result<()> {
        let state = self.state();
        for folder in [self.ledger(), self.attempts(), self.scratch()] {
            self.fs().create_dir_all(&folder)?;
        }
        if !format::is_marked(self.fs(), &state) {
            self.fs().replace(&state.join(".gitignore"), b"*\n")?;
            format::mark(self.fs(), &state)?;
        }
        Ok(())
    }

    /// Makes git ignore `runs/`, or `git clean` and `git stash -u` would take the results away.
    /// Results that the user commits, and an ignore file of the user's, are left as they are.
    pub fn ignore_runs_in_git(&self) -> Result<()> {
        let file = self.runs().join(".gitignore");
        if self.fs().exists(&file) {
            return Ok(());
        }
        let mut git = Command::new("git");
        git.args(["ls-files", "runs"]).current_dir(&self.root).stdin(Stdio::null());
        if git.output().is_ok_and(|tracked| !tracked.stdout.is_empty()) {
            return Ok(());
        }
        self.fs().create_dir_all(&self.runs())?;
        Ok(self.fs().replace(&file, b"# To commit results, delete the next line.\n*\n")?)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn runs(&self) -> PathBuf {
        self.root.join("runs")
    }

    /// Returns the folder `.labq/`.
    pub fn state(&self) -> PathBuf {
        self.root.join(".labq")
    }

    pub(crate) fn ledger(&self) -> PathBuf {
        self.state().join("ledger")
    }

    pub(crate) fn attempts(&self) -> PathBuf {
        self.state().join("attempts")
    }

    pub(crate) fn snapshots(&self) -> PathBuf {
        self.state().join("snapshots")
    }

    pub(crate) fn trash(&self) -> PathBuf {
        self.state().join("trash")
    }

    pub fn is_trash(&self, path: &Path) -> bool {
        path.starts_with(self.trash())
    }

    pub(crate) fn trials(&self) -> PathBuf {
        self.state().join("trials")
    }

    /// Returns the folder for data sets that have no place in the project.
    pub fn data(&self) -> PathBuf {
        self.state().join("data")
    }

    /// Returns the folder for files that were in the way of a data set, and may be the only copies.
    pub fn replaced_data(&self) -> PathBuf {
        self.data().join(".replaced")
    }

    pub fn environments(&self) -> PathBuf {
        self.state().join("envs")
    }

    pub fn images(&self) -> PathBuf {
        self.state().join("images")
    }

    /// Returns the folder for rewritten manifests, and the folders of links around them.
    pub fn views(&self) -> PathBuf {
        self.state().join("views")
    }

    /// Returns the folder for what is being put together, before its rename.
    pub fn scratch(&self) -> PathBuf {
        self.state().join("tmp")
    }

    /// Returns the folder for the private copies of a submission's code.
    pub fn work(&self, submission: u32) -> PathBuf {
        self.state().join("work").join(submission.to_string())
    }

    pub fn job_folder(&self, job: &str) -> PathBuf {
        match job {
            LUDWIG_JOB => self.runs(),
            _ if job.starts_with(TRIAL_PREFIX) => self.trials().join(job),
            _ => self.runs().join(job),
        }
    }

    pub fn run_folder(&self, job: &str, config_folder: &str, name: &str) -> PathBuf {
        self.job_folder(job).join(config_folder).join(name)
    }

    /// Returns the folder that a run has once it is done.
    pub fn destination(&self, run: &PlannedRun) -> PathBuf {
        self.run_folder(&run.id.job, &run.folder, &run.name)
    }

    /// Returns the folder that a parent has once it is done.
    pub fn result_of(&self, parent: &Parent) -> PathBuf {
        self.run_folder(&parent.id.job, &parent.folder, &parent.name)
    }

    /// Writes a file and deletes it. Free space says nothing about a quota; only a write does.
    pub fn probe(&self) -> Result<()> {
        let probe = self.fs().scratch_folder_in(&self.scratch())?;
        Ok(self.fs().write_synced(&probe.path().join("probe"), &[0x55; 64 << 10])?)
    }

    /// Stores the values that a job's older runs had for parameters that were added since.
    pub fn record_earlier_values(&self, job: &str, values: &Params) -> Result<()> {
        let folder = self.job_folder(job);
        self.fs().create_dir_all(&folder)?;
        Ok(self.fs().replace(&folder.join(EARLIER_FILE), yaml::write(values).as_bytes())?)
    }

    /// Stores a file that runs need, under a name that changes with its content. One that has been
    /// edited or deleted since is stored anew.
    pub fn keep_tool(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let content = content.as_ref();
        let path = self.state().join("tools").join(labq_core::short_hash(content)).join(name);
        if !self.fs().holds(&path, content) {
            self.fs().create_dir_all(files::parent(&path))?;
            self.fs().replace(&path, content)?;
        }
        Ok(path)
    }
}
