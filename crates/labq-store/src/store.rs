use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fs_err as fs;
use labq_core::job::{LUDWIG_JOB, TRIAL_PREFIX};
use labq_core::submission::PlannedRun;
use labq_core::value::Params;

use crate::{Result, files, format, yaml};

pub const CONFIG_FILE: &str = "param2val.yaml";
pub(crate) const EARLIER_FILE: &str = ".earlier.yaml";

/// A folder with `runs/` and its ledger, `.labq/`. Knows where everything in them lies.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Store {
    root: PathBuf,
}

impl Store {
    /// Writes nothing, so the folder need not have any results yet.
    pub fn open(root: &Path) -> Result<Self> {
        let store = Self { root: root.to_owned() };
        format::check_folder(&store.state())?;
        Ok(store)
    }

    /// A tree on another machine, for working out its paths.
    pub fn elsewhere(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    /// Makes `.labq/`, if it is not there.
    pub fn create(&self) -> Result<()> {
        let state = self.state();
        for folder in [self.ledger(), self.attempts(), self.scratch()] {
            fs::create_dir_all(folder)?;
        }
        if !format::is_marked(&state) {
            files::replace(&state.join(".gitignore"), b"*\n")?;
            format::mark(&state)?;
        }
        Ok(())
    }

    /// Makes git ignore `runs/`, or `git clean` and `git stash -u` would take the results away.
    /// Results that the user commits, and an ignore file of the user's, are left as they are.
    pub fn ignore_runs_in_git(&self) -> Result<()> {
        let file = self.runs().join(".gitignore");
        if files::exists(&file) {
            return Ok(());
        }
        let mut git = Command::new("git");
        git.args(["ls-files", "runs"]).current_dir(&self.root).stdin(Stdio::null());
        if git.output().is_ok_and(|tracked| !tracked.stdout.is_empty()) {
            return Ok(());
        }
        fs::create_dir_all(self.runs())?;
        Ok(files::replace(&file, b"# To commit results, delete the next line.\n*\n")?)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn runs(&self) -> PathBuf {
        self.root.join("runs")
    }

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

    /// Data sets that have no place in the project.
    pub fn data(&self) -> PathBuf {
        self.state().join("data")
    }

    /// Files that were in the way of a data set, and may be the only copies.
    pub fn replaced_data(&self) -> PathBuf {
        self.data().join(".replaced")
    }

    pub fn environments(&self) -> PathBuf {
        self.state().join("envs")
    }

    pub fn images(&self) -> PathBuf {
        self.state().join("images")
    }

    /// Rewritten manifests, and the folders of links around them.
    pub fn views(&self) -> PathBuf {
        self.state().join("views")
    }

    /// For what is being put together, before its rename.
    pub fn scratch(&self) -> PathBuf {
        self.state().join("tmp")
    }

    /// Holds the private copies of a submission's code.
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

    pub fn destination(&self, run: &PlannedRun) -> PathBuf {
        self.run_folder(&run.id.job, &run.folder, &run.name)
    }

    /// Writes a file and deletes it. Free space says nothing about a quota; only a write does.
    pub fn probe(&self) -> Result<()> {
        let probe = files::Scratch::folder_in(&self.scratch())?;
        Ok(files::write_synced(&probe.path().join("probe"), &[0x55; 64 << 10])?)
    }

    /// Stores the values that a job's older runs had for parameters that were added since.
    pub fn declare_earlier(&self, job: &str, values: &Params) -> Result<()> {
        let folder = self.job_folder(job);
        fs::create_dir_all(&folder)?;
        Ok(files::replace(&folder.join(EARLIER_FILE), yaml::write(values).as_bytes())?)
    }

    /// Stores a file that runs need, under a name that changes with its content. One that has been
    /// edited or deleted since is stored anew.
    pub fn keep_tool(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let content = content.as_ref();
        let path = self.state().join("tools").join(labq_core::short_hash(content)).join(name);
        if !files::holds(&path, content) {
            fs::create_dir_all(files::parent(&path))?;
            files::replace(&path, content)?;
        }
        Ok(path)
    }
}
