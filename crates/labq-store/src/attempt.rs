//! An attempt's folder. It is laid out like a finished run's, and becomes one by a rename.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use labq_core::code::Code;
use labq_core::container::Engine;
use labq_core::gpu::Gpu;
use labq_core::pipeline::Parent;
use labq_core::provenance::Fingerprints;
use labq_core::run::{Exit, ExitKind, RunId};
use labq_core::submission::PlannedRun;
use labq_core::usage::Usage;
use labq_core::value::Params;
use serde::{Deserialize, Serialize};

use crate::format::{self, Versioned};
use crate::ports::{Commit, FileKind, Fs, OpenMode, real_fs};
use crate::{Result, Store, files};

pub const RECORD_FILE: &str = "run.json";
const SENT_COUNT: &str = ".sent-count";
pub(crate) const METRICS_FILE: &str = "metrics.jsonl";
pub(crate) const METRICS_COPY: &str = ".metrics-so-far";
pub(crate) const DIGEST_FILE: &str = ".found-metrics";
pub(crate) const DIGEST_COPY: &str = ".found-metrics-so-far";

/// The content of `run.json`: what was run, with what, where, and how it ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub id: RunId,
    pub name: String,
    pub params: Params,
    pub seed: u32,
    #[serde(default, rename = "from", skip_serializing_if = "Option::is_none")]
    pub parent: Option<Box<Parent>>,
    /// The attempt's number, counted over all of the run's submissions.
    pub attempt: u32,
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    /// The root of the code that it ran in: a private copy, or the project.
    pub work: PathBuf,
    /// Where this folder was while the attempt ran.
    pub folder: PathBuf,
    /// Where a Ludwig job saved its files, relative to `cwd`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub save_path: Option<String>,
    pub project: PathBuf,
    /// It is [abridged](Code::abridged).
    pub code: Code,
    /// An id that changes with the job's command.
    pub command_id: String,
    /// The fingerprints of the code, data, environment and earlier runs that it was made from.
    #[serde(default, skip_serializing_if = "Fingerprints::is_empty")]
    pub fingerprints: Fingerprints,
    pub target: String,
    pub host: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slurm_job: Option<String>,
    pub user: String,
    pub cores: Vec<u32>,
    pub gpus: Vec<Gpu>,
    /// The shell lines that ran before `env` was applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub activation: Option<String>,
    /// The installed packages, as `name==version`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
    /// The folders in which the packages are installed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub package_folders: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Containment>,
    /// The files that its result was made from, and where its links to them were.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs_dir: Option<PathBuf>,
    /// What `{data.NAME}` stood for.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub data_paths: BTreeMap<String, PathBuf>,
    /// The folder with its copies of earlier results.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after_path: Option<PathBuf>,
    pub labq_version: String,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub exit: Option<Exit>,
    /// On a cluster, how many files it left in `saves/`. A purge may take some before the download.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved_files: Option<u64>,
}

/// The container in which an attempt ran.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Containment {
    pub engine: Engine,
    pub image: String,
    pub name: String,
}

impl Versioned for Record {
    fn format(&self) -> u32 {
        self.format
    }
}

impl Versioned for Usage {
    fn format(&self) -> u32 {
        self.format
    }
}

impl Record {
    pub fn is_success(&self) -> bool {
        self.exit.as_ref().is_some_and(Exit::is_success)
    }

    /// Whether the attempt has ended its run for good, by a success or because a search stopped it.
    pub fn is_last(&self) -> bool {
        self.is_success() || self.exit.as_ref().is_some_and(|exit| exit.kind == ExitKind::Stopped)
    }
}

/// Which attempt a folder in `.labq/attempts/` holds.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct AttemptName {
    pub id: RunId,
    pub submission: u32,
    /// The attempt's number, counted within the submission.
    pub attempt: u32,
}

impl AttemptName {
    fn parse(name: &str) -> Option<Self> {
        let (rest, attempt) = name.rsplit_once("_a")?;
        let (id, submission) = rest.rsplit_once("_s")?;
        let id = RunId::try_from(id.to_owned()).ok()?;
        Some(Self { id, submission: submission.parse().ok()?, attempt: attempt.parse().ok()? })
    }

    pub fn folder(&self, store: &Store) -> RunFolder {
        let Self { id, submission, attempt } = self;
        RunFolder::new(store.fs(), store.attempts().join(format!("{id}_s{submission}_a{attempt}")))
    }
}

/// Lists the attempts in a folder, oldest first.
pub(crate) fn list(fs: Fs, folder: &Path) -> io::Result<Vec<(AttemptName, PathBuf)>> {
    let named = |name: String| Some((AttemptName::parse(&name)?, folder.join(name)));
    let mut attempts: Vec<_> = fs.text_names(folder)?.into_iter().filter_map(named).collect();
    attempts.sort();
    Ok(attempts)
}

/// The folder of an attempt or of a finished run.
#[derive(Debug, Clone)]
pub struct RunFolder {
    fs: Fs,
    path: PathBuf,
}

impl RunFolder {
    pub fn new(fs: Fs, path: PathBuf) -> Self {
        Self { fs, path }
    }

    /// Refers to a folder on this machine.
    pub fn on_disk(path: PathBuf) -> Self {
        Self::new(real_fs(), path)
    }

    /// Returns the folder that a run has once it is done.
    pub fn of_result(store: &Store, run: &PlannedRun) -> Self {
        Self::new(store.fs(), store.destination(run))
    }

    /// Counts the files and links in `saves/` that can be listed.
    pub fn count_saved_files(&self) -> u64 {
        let (mut count, mut pending) = (0, vec![self.saves()]);
        while let Some(folder) = pending.pop() {
            for (name, kind) in self.fs.read_kinds(&folder).unwrap_or_default() {
                match kind {
                    FileKind::Folder => pending.push(folder.join(name)),
                    FileKind::File | FileKind::Link => count += 1,
                    FileKind::Other => {}
                }
            }
        }
        count
    }

    /// Whether a result on a cluster lacks files that it had there, or nothing says what it had.
    pub fn has_lost_files(&self) -> bool {
        !self.fs.exists_now(&self.saves())
            || self.expected_files().is_none_or(|expected| self.count_saved_files() < expected)
    }

    /// How many saved files a result on a cluster should have. A client's note comes before the
    /// record, since the user may have deleted files from the client's copy.
    fn expected_files(&self) -> Option<u64> {
        self.fs.drop_cached_names(&self.path);
        let recorded = || Some(self.read_record().ok()?.saved_files.unwrap_or(0));
        self.fs.read_json(&self.path.join(SENT_COUNT)).ok().or_else(recorded)
    }

    /// Notes how many saved files a result has that a client has sent to a cluster.
    pub fn note_sent(&self, files: u64) -> io::Result<()> {
        if self.expected_files() == Some(files) {
            return Ok(());
        }
        self.fs.replace_json(&self.path.join(SENT_COUNT), &files)
    }

    /// Makes the folder. Returns `Lost` if it exists, since the attempt was then begun before.
    pub fn create(&self) -> io::Result<Commit> {
        match self.fs.create_dir(&self.path) {
            Ok(()) => self.fs.create_dir(&self.saves()).map(|()| Commit::Won),
            Err(error) if files::is_taken(&error) => Ok(Commit::Lost),
            Err(error) => Err(error),
        }
    }

    pub fn into_path(self) -> PathBuf {
        self.path
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn saves(&self) -> PathBuf {
        self.path.join("saves")
    }

    /// Returns the file with standard output and standard error, in the order of writing.
    pub fn log(&self) -> PathBuf {
        self.path.join("output.log")
    }

    pub fn metrics(&self) -> PathBuf {
        self.path.join(METRICS_FILE)
    }

    /// Returns the local copy of the metrics of an attempt that is on a host. Programs may rewrite
    /// their metrics, so the copy must never pass for a part of the real file.
    pub fn metrics_copy(&self) -> PathBuf {
        self.path.join(METRICS_COPY)
    }

    /// Returns the [digest](crate::metrics::digest) of the metrics in the run's own files.
    pub fn digest(&self) -> PathBuf {
        self.path.join(DIGEST_FILE)
    }

    /// Returns the local copy of the digest of an attempt that is on a host.
    pub fn digest_copy(&self) -> PathBuf {
        self.path.join(DIGEST_COPY)
    }

    /// Returns the folder for one node's metrics and samples. The first node uses the attempt's own.
    pub fn of_node(&self, rank: u32) -> Self {
        match rank {
            0 => self.clone(),
            _ => Self::new(self.fs, self.path.join(format!("nodes/{rank}"))),
        }
    }

    pub fn usage(&self) -> PathBuf {
        self.path.join("usage.json")
    }

    /// Reads the usage samples. It fails if the attempt was too short to be sampled, or if a crash
    /// tore the file.
    pub fn read_usage(&self) -> Result<Usage> {
        format::read(self.fs, &self.usage())
    }

    /// Writes the usage samples with no flush, which on a busy disk could hold up the supervisor
    /// for seconds.
    pub fn write_usage(&self, usage: &Usage) -> io::Result<()> {
        let draft = self.fs.scratch_name_in(&self.path);
        self.fs.write(draft.path(), &serde_json::to_vec(usage)?)?;
        self.fs.rename(draft.path(), &self.usage())
    }

    pub fn read_record(&self) -> Result<Record> {
        format::read(self.fs, &self.path.join(RECORD_FILE))
    }

    /// Returns the exit of a finished run, including what it says of bad input files.
    pub fn success(&self) -> Exit {
        self.read_record()
            .ok()
            .and_then(|record| record.exit)
            .filter(Exit::is_success)
            .unwrap_or(Exit::SUCCESS)
    }

    /// Writes the record in place, in one call, which mostly works on a full disk too.
    pub fn write_record(&self, record: &Record) -> io::Result<()> {
        let path = self.path.join(RECORD_FILE);
        let mut json = serde_json::to_vec_pretty(record)?;
        let file = self.fs.open(&path, OpenMode::IN_PLACE)?;
        // Padding avoids a truncation, after which a crash would leave no record at all.
        json.resize((json.len() + 1).max(file.size()? as usize), b'\n');
        file.write_all_at(&json, 0)
    }
}
