//! What the attempts of a run that resumes hand on: the working folder and `{out}`.
//!
//! Both keep their paths, since programs write those into their checkpoints.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fs_err as fs;
use jiff::Timestamp;
use labq_core::code::Code;
use labq_core::short_hash;
use labq_core::submission::PlannedRun;
use serde::{Deserialize, Serialize};

use crate::attempt::RunFolder;
use crate::files::Relocation;
use crate::snapshot::{Checked, is_environment};
use crate::work_copy::WorkCopy;
use crate::{Result, Store, files, git_folder, stand_ins};

const CODE: &str = "code.json";

#[derive(Debug, Clone)]
pub struct ResumeDir {
    folder: PathBuf,
    local_dir: Store,
    project: PathBuf,
}

/// How the files that show progress were when an attempt began.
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

    /// Holds those of all runs.
    pub fn root(local_dir: &Store) -> PathBuf {
        local_dir.state().join("carried")
    }

    /// The snapshots that working folders were made from.
    pub fn snapshots_in_use(local_dir: &Store) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        for resume_dir in files::entries(&Self::root(local_dir))? {
            let code: Option<Code> = files::read_optional_json(&resume_dir.path().join(CODE))?;
            ids.extend(code.iter().flat_map(Code::snapshots).cloned());
        }
        Ok(ids)
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// Whether an attempt has been here.
    pub fn has_history(&self) -> bool {
        files::exists_now(&self.folder.join("baseline.json"))
    }

    pub fn set_aside(&self, attempt: &RunFolder) -> io::Result<()> {
        let mut relocation = Relocation::into_attempt(attempt);
        files::optional(relocation.move_beside(&self.folder, &attempt.path().join("set-aside")))?;
        relocation.mend_links(None)
    }

    fn work_root(&self) -> PathBuf {
        WorkCopy::root_in(&self.folder.join("work"), &self.project)
    }

    /// The working folder as it was made, from which the run's own files are to be taken.
    fn used_copy(&self) -> Result<Option<WorkCopy>> {
        let Some(code) = self.code()? else { return Ok(None) };
        // If the stored code is beyond repair, what it lacks is taken for the run's own.
        let _ = Checked::new(&self.local_dir, &code, &self.project);
        Ok(WorkCopy::plan_unchecked(&self.local_dir, &code, &self.project, &self.work_root())?)
    }

    /// The code of the working folder.
    fn code(&self) -> Result<Option<Code>> {
        files::read_optional_json(&self.folder.join(CODE))
    }

    /// Gives the root of a working folder with this code, and with all that earlier attempts left.
    pub fn prepare_work(&self, code: &Code) -> Result<PathBuf> {
        let (stamp, own_files) = (self.folder.join(CODE), self.folder.join("own-files"));
        fs::create_dir_all(&self.folder)?;
        let mut copy = WorkCopy::plan(&self.local_dir, code, &self.project, &self.work_root())?;
        if self.code()?.is_none_or(|before| before.snapshot != code.snapshot) {
            if let Some(old) = self.used_copy()? {
                old.take_out(&own_files)?;
            }
            files::remove(&stamp)?;
            if let Some(copy) = &mut copy {
                files::remove_by_force(copy.root())?;
                copy.create()?;
                files::sync_all(copy.root())?;
            }
            files::replace_json(&stamp, code)?;
        }
        let Some(copy) = copy else { return Ok(self.project.clone()) };
        if files::exists(&own_files) {
            files::move_beside(&own_files, copy.root())?;
        }
        stand_ins::place(&self.folder, copy.root(), &self.project)?;
        Ok(copy.root().to_owned())
    }

    /// Oldest first.
    fn outs(&self) -> Vec<PathBuf> {
        let numbered = |entry: fs::DirEntry| {
            Some((
                entry.file_name().to_str()?.strip_prefix("out-")?.parse::<u32>().ok()?,
                entry.path(),
            ))
        };
        let entries = files::entries(&self.folder).unwrap_or_default();
        entries.into_iter().filter_map(numbered).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    /// The latest that holds anything. An attempt that was stopped at once leaves only empty files.
    pub fn previous_out(&self) -> Option<PathBuf> {
        self.outs().into_iter().rfind(|out| files::size(out) > 0)
    }

    pub fn prepare_out(&self, is_fresh: bool) -> io::Result<PathBuf> {
        let number = (self.outs().len() + usize::from(is_fresh)).max(1);
        let out = self.folder.join(format!("out-{number}"));
        fs::create_dir_all(&out).map(|()| out)
    }

    /// Call as an attempt begins.
    pub fn note_baseline(&self, checkpoint: Option<PathBuf>) -> io::Result<()> {
        let own = || self.outs().into_iter().chain([self.folder.join("work")]).collect();
        let paths: Vec<PathBuf> = checkpoint.map_or_else(own, |path| vec![path]);
        let baseline = Baseline { signature: signature(&paths), paths };
        files::replace_json(&self.folder.join("baseline.json"), &baseline)
    }

    fn baseline(&self) -> Option<Baseline> {
        files::read_json(&self.folder.join("baseline.json")).ok()
    }

    /// Since the latest attempt began.
    pub fn has_saved(&self) -> bool {
        self.baseline().is_some_and(|baseline| signature(&baseline.paths) != baseline.signature)
    }

    pub fn last_saved(&self) -> Option<Timestamp> {
        let times = written(&self.baseline()?.paths).into_values().map(|(_, at)| at);
        times.max()?.try_into().ok()
    }

    /// Moves it all into the folder of the attempt that finished. It can be repeated after a crash.
    pub fn deliver(&self, attempt: &RunFolder, relocation: &mut Relocation) -> Result<()> {
        let mut outs = self.outs();
        let last = outs.pop();
        for out in outs.iter().filter(|out| !is_blank(out)) {
            let name = out.file_name().unwrap_or_default();
            relocation.move_beside(out, &attempt.path().join("earlier-outputs").join(name))?;
        }
        if let Some(last) = last {
            relocation.move_beside(&last, &attempt.saves())?;
        }
        match self.used_copy()? {
            Some(copy) => copy.salvage(&attempt.saves(), relocation)?,
            None => relocation.mend_links(None)?,
        }
        Ok(files::remove_by_force(&self.folder)?)
    }
}

/// Whether a folder is known to hold nothing but empty files.
fn is_blank(path: &Path) -> bool {
    match path.symlink_metadata() {
        Ok(folder) if folder.is_dir() => files::entries(path)
            .is_ok_and(|entries| entries.iter().all(|entry| is_blank(&entry.path()))),
        other => other.is_ok_and(|file| file.len() == 0),
    }
}

fn may_hold_progress(folder: &Path) -> bool {
    !folder.ends_with("__pycache__")
        && !folder.ends_with(git_folder::NAME)
        && !is_environment(folder)
}

/// The size and time of each file under these paths. Empty files do not count.
fn written(paths: &[PathBuf]) -> BTreeMap<PathBuf, (u64, SystemTime)> {
    let mut found = BTreeMap::new();
    let mut pending: Vec<_> = paths.iter().map(|path| (path.clone(), path.metadata())).collect();
    while let Some((path, metadata)) = pending.pop() {
        match metadata {
            Ok(folder) if folder.is_dir() && may_hold_progress(&path) => {
                let entries = files::entries(&path).unwrap_or_default();
                pending.extend(entries.iter().map(|entry| (entry.path(), entry.metadata())));
            }
            Ok(file) if file.is_file() && file.len() > 0 => {
                found.insert(path, (file.len(), file.modified().unwrap_or(SystemTime::UNIX_EPOCH)));
            }
            _ => {}
        }
    }
    found
}

fn signature(paths: &[PathBuf]) -> String {
    short_hash(format!("{:?}", written(paths)))
}
