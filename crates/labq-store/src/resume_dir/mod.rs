//! What the attempts of a run that resumes hand on: the working folder and `{out}`.
//!
//! Both keep their paths, since programs write those into their checkpoints.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;
use labq_core::short_hash;
use labq_core::submission::PlannedRun;
use serde::{Deserialize, Serialize};

use crate::environments::is_environment_in;
use crate::ports::{FileKind, Fs};
use crate::{Store, git_folder};

mod work;

/// The folder that a resuming run keeps between its attempts.
#[derive(Debug, Clone)]
pub struct ResumeDir {
    folder: PathBuf,
    local_dir: Store,
    project: PathBuf,
}

/// The state of the files that show progress, as of the start of an attempt.
#[derive(Debug, Serialize, Deserialize)]
struct Baseline {
    paths: Vec<PathBuf>,
    signature: String,
}

impl ResumeDir {
    pub fn of(local_dir: &Store, run: &PlannedRun, project: &Path) -> Self {
        let name = format!("{}_{}", run.id, &short_hash(&run.name)[..8]);
        let folder = Self::root(local_dir).join(name);
        Self { folder, local_dir: local_dir.clone(), project: project.to_owned() }
    }

    /// Returns the folder that holds the resume folders of all runs.
    pub fn root(local_dir: &Store) -> PathBuf {
        local_dir.state().join("carried")
    }

    fn fs(&self) -> Fs {
        self.local_dir.fs()
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// Whether an attempt has been here.
    pub fn has_history(&self) -> bool {
        self.fs().exists_now(&self.folder.join("baseline.json"))
    }

    /// Returns the `{out}` folders of the run's attempts, oldest first.
    fn out_folders(&self) -> Vec<PathBuf> {
        let numbered = |name: String| {
            Some((name.strip_prefix("out-")?.parse::<u32>().ok()?, self.folder.join(name)))
        };
        let names = self.fs().text_names(&self.folder).unwrap_or_default();
        names.into_iter().filter_map(numbered).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    /// Returns the latest `{out}` that holds anything. An attempt that stopped at once leaves only
    /// empty files.
    pub fn previous_out(&self) -> Option<PathBuf> {
        self.out_folders().into_iter().rfind(|out| self.fs().size(out) > 0)
    }

    /// Returns the `{out}` for an attempt: a new folder if `is_fresh`, and otherwise the latest.
    pub fn prepare_out(&self, is_fresh: bool) -> io::Result<PathBuf> {
        let number = (self.out_folders().len() + usize::from(is_fresh)).max(1);
        let out = self.folder.join(format!("out-{number}"));
        self.fs().create_dir_all(&out)?;
        // If this node has had the run before, it may still see the checkpoint of that time.
        self.fs().drop_cached_names(&out);
        Ok(out)
    }

    /// Records the state of the files that show progress, as an attempt begins.
    pub fn note_baseline(&self, checkpoint: Option<PathBuf>) -> io::Result<()> {
        let own = || self.out_folders().into_iter().chain([self.folder.join("work")]).collect();
        let paths: Vec<PathBuf> = checkpoint.map_or_else(own, |path| vec![path]);
        let baseline = Baseline { signature: signature(self.fs(), &paths), paths };
        self.fs().replace_json(&self.folder.join("baseline.json"), &baseline)
    }

    /// Returns a file whose time tells the run's own writes from later changes to its working copy.
    pub(crate) fn end_marker(&self) -> PathBuf {
        self.folder.join("ended")
    }

    /// Notes that an attempt has just ended, and that another may go on from it.
    pub fn note_end(&self) -> io::Result<()> {
        self.fs().write(&self.end_marker(), b"\n")
    }

    fn baseline(&self) -> Option<Baseline> {
        self.fs().read_json(&self.folder.join("baseline.json")).ok()
    }

    /// Whether the run has saved anything since its latest attempt began.
    pub fn has_saved(&self) -> bool {
        self.baseline()
            .is_some_and(|baseline| signature(self.fs(), &baseline.paths) != baseline.signature)
    }

    /// Returns when the run last wrote a file that shows progress.
    pub fn last_saved(&self) -> Option<Timestamp> {
        let times = list_files(self.fs(), &self.baseline()?.paths).into_values().map(|(_, at)| at);
        times.max()?.try_into().ok()
    }
}

fn may_hold_progress(fs: Fs, folder: &Path) -> bool {
    !folder.ends_with("__pycache__")
        && !folder.ends_with(git_folder::NAME)
        && !is_environment_in(fs, folder)
}

/// Returns the size and time of each file under these paths. Empty files do not count.
fn list_files(fs: Fs, paths: &[PathBuf]) -> BTreeMap<PathBuf, (u64, SystemTime)> {
    let mut found = BTreeMap::new();
    let mut pending: Vec<_> = paths.iter().map(|path| (path.clone(), fs.metadata(path))).collect();
    while let Some((path, metadata)) = pending.pop() {
        match metadata {
            Ok(folder) if folder.is_folder() && may_hold_progress(fs, &path) => {
                for inner in fs.paths(&path).unwrap_or_default() {
                    let metadata = fs.symlink_metadata(&inner);
                    pending.push((inner, metadata));
                }
            }
            Ok(file) if file.kind == FileKind::File && file.size > 0 => {
                found.insert(path, (file.size, file.modified_at()));
            }
            _ => {}
        }
    }
    found
}

fn signature(fs: Fs, paths: &[PathBuf]) -> String {
    short_hash(format!("{:?}", list_files(fs, paths)))
}
