//! Tells which files of metrics a run has written, when it works in the project's own folder.
//!
//! Other runs may work there too. So each run holds a shared lock on a *roster*, and adds a line
//! with the paths in its command. A run that finds the roster unlocked empties it first.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use fs_err as fs;
use labq_core::launch;
use labq_engine::attempt::{Attempt, HostSubmission};
use labq_store::metrics::found::{Baseline, Candidate, NamedFiles};

use crate::processes;

const ROSTER: &str = "in-place";

/// The project's folder, while one attempt works in it.
pub struct SharedFolder {
    baseline: Baseline,
    roster: fs::File,
    /// The attempt's line in the roster.
    own: Vec<PathBuf>,
    /// The pids that the attempt's processes have been seen with.
    pids: HashSet<i32>,
}

impl SharedFolder {
    /// Signs the roster, and notes what the folder holds. Call it before the program starts.
    pub fn enter(
        attempt: &Attempt<'_>,
        root: &Path,
        named: &NamedFiles,
        earlier: Baseline,
    ) -> io::Result<Self> {
        let HostSubmission { store, submission, .. } = attempt.host_submission;
        let command = launch::preview(attempt.job, &attempt.run);
        let own = paths_in(&command, &root.join(&attempt.job.directory));
        let path = store.state().join(ROSTER);
        let mut roster = fs::OpenOptions::new().append(true).create(true).open(path)?;
        if roster.file().try_lock().is_ok() {
            roster.set_len(0)?;
        }
        // Without locks nobody empties the roster, which only makes labq more cautious.
        let _ = roster.file().lock_shared();
        roster.write_all((serde_json::to_string(&own)? + "\n").as_bytes())?;

        let skipped = submission.data.values().cloned().chain([store.runs()]).collect();
        let began = roster.metadata()?.modified()?;
        let baseline = Baseline::take(root, skipped, named, began, earlier);
        Ok(Self { baseline, roster, own, pids: HashSet::new() })
    }

    pub fn baseline(&self) -> &Baseline {
        &self.baseline
    }

    pub fn leave(self) -> Baseline {
        self.baseline
    }

    /// Returns the changed files that are surely the attempt's. If there are none, it complains of
    /// those that could be.
    pub fn own_files(&mut self, complaints: &mut Vec<String>) -> Vec<Candidate> {
        let changed = self.baseline.changed();
        // The roster is read last, so that it has each run that may have changed those files.
        let others = self.others();
        if others.is_empty() {
            return changed;
        }
        self.pids.extend(processes::started_by(&processes::myself()).iter().map(|it| it.pid));
        let is_own = |Candidate { path, .. }: &Candidate| {
            let depth = depth_named(&self.own, path);
            let is_named_best = others.iter().all(|other| depth_named(other, path) < depth);
            is_named_best || writer_of(path).is_some_and(|pid| self.pids.contains(&pid))
        };
        let (own, unclear): (Vec<_>, Vec<_>) = changed.into_iter().partition(is_own);
        if let (None, Some(file)) = (own.first(), unclear.first()) {
            complaints.push(format!(
                "skipping {}: several runs worked in place at once, and any may have written it; \
                 have the program write to {{out}}, or use -j 1",
                file.path.display()
            ));
        }
        own
    }

    /// Returns the lines of the other runs that have worked here since the folder was last idle.
    fn others(&self) -> Vec<Vec<PathBuf>> {
        let roster = fs::read_to_string(self.roster.path()).unwrap_or_default();
        let mut lines: Vec<Vec<PathBuf>> =
            roster.lines().map(|line| serde_json::from_str(line).unwrap_or_default()).collect();
        if let Some(at) = lines.iter().position(|line| *line == self.own) {
            lines.remove(at);
        }
        lines
    }
}

/// Takes each word of a command for a path below `folder`.
fn paths_in(command: &str, folder: &Path) -> Vec<PathBuf> {
    let words = command.split(|c: char| c.is_whitespace() || "=\"';<>|&".contains(c));
    let has_name = |word: &&str| Path::new(word).components().any(|it| it != Component::CurDir);
    words.filter(has_name).map(|word| folder.join(word)).collect()
}

/// Returns the depth of the deepest of these paths that is the file or a folder above it.
fn depth_named(paths: &[PathBuf], file: &Path) -> Option<usize> {
    let above = paths.iter().filter(|path| file.starts_with(path));
    above.map(|path| path.components().count()).max()
}

/// Returns the pid in a name like `events.out.tfevents.TIME.HOST.PID.0`, which torch gives.
/// TensorFlow adds `.v2`.
fn writer_of(file: &Path) -> Option<i32> {
    let (_, rest) = file.file_name()?.to_str()?.split_once(".tfevents.")?;
    let parts: Vec<&str> = rest.trim_end_matches(".v2").split('.').collect();
    let [_, _, .., pid, _] = parts[..] else { return None };
    pid.parse().ok()
}
