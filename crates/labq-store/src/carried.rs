//! What the attempts of a run that resumes hand on: the working folder and `{out}`.
//!
//! Both keep their paths, since programs write those into their checkpoints.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::short_hash;
use labq_core::submission::{Code, PlannedRun};
use serde::{Deserialize, Serialize};

use crate::attempt::RunFolder;
use crate::work_copy::WorkCopy;
use crate::{Result, Tree, files};

#[derive(Debug, Clone)]
pub struct Carried {
    folder: PathBuf,
    depot: Tree,
    project: PathBuf,
}

/// How the files that show progress were when an attempt began.
#[derive(Debug, Serialize, Deserialize)]
struct Baseline {
    paths: Vec<PathBuf>,
    signature: String,
}

impl Carried {
    pub fn of(depot: &Tree, run: &PlannedRun, project: &Path) -> Self {
        let name = format!("{}_{}", run.id, &short_hash(&run.name)[..8]);
        let folder = depot.state().join("carried").join(name);
        Self { folder, depot: depot.clone(), project: project.to_owned() }
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// Whether an attempt has been here.
    pub fn has_history(&self) -> bool {
        files::exists_now(&self.folder.join("baseline.json"))
    }

    pub fn set_aside(&self, attempt: &RunFolder) -> io::Result<()> {
        files::optional(files::move_whole(
            &self.folder,
            &attempt.path().join("set-aside"),
            attempt.path(),
        ))
        .map(drop)
    }

    fn copy(&self, code: &Code) -> io::Result<Option<WorkCopy>> {
        let root = WorkCopy::root_in(&self.folder.join("work"), &self.project);
        WorkCopy::plan(&self.depot, code, &self.project, &root)
    }

    /// The code of the working folder.
    fn code(&self) -> Result<Option<Code>> {
        match files::read_json(&self.folder.join("code.json")) {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }

    /// Gives the root of a working folder with this code, and with all that earlier attempts left.
    pub fn prepare_work(&self, code: &Code) -> Result<PathBuf> {
        let (stamp, own_files) = (self.folder.join("code.json"), self.folder.join("own-files"));
        fs::create_dir_all(&self.folder)?;
        let (before, mut copy) = (self.code()?, self.copy(code)?);
        if before.as_ref().is_none_or(|before| before.snapshot != code.snapshot) {
            if let Some(old) = before.map(|before| self.copy(&before)).transpose()?.flatten() {
                old.salvage(&own_files)?;
            }
            files::remove(&stamp)?;
            if let Some(copy) = &mut copy {
                files::remove(copy.root())?;
                copy.create()?;
                files::sync_all(copy.root())?;
            }
            files::replace(&stamp, &serde_json::to_vec(code).map_err(io::Error::from)?)?;
        }
        let Some(copy) = copy else { return Ok(self.project.clone()) };
        if files::exists(&own_files) {
            files::move_beside(&own_files, copy.root())?;
        }
        Ok(copy.root().to_owned())
    }

    /// Oldest first.
    fn outs(&self) -> Vec<PathBuf> {
        let out = |number: u32| self.folder.join(format!("out-{number}"));
        (1..).map(out).take_while(|out| files::exists(out)).collect()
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
        files::replace(&self.folder.join("baseline.json"), &serde_json::to_vec(&baseline)?)
    }

    /// Since the latest attempt began.
    pub fn has_saved(&self) -> bool {
        let baseline = files::read_json::<Baseline>(&self.folder.join("baseline.json"));
        baseline.is_ok_and(|baseline| signature(&baseline.paths) != baseline.signature)
    }

    /// Moves it all into the folder of the attempt that finished.
    pub fn deliver(&self, attempt: &RunFolder) -> Result<()> {
        let mut outs = self.outs();
        if let Some(last) = outs.pop() {
            files::move_beside(&last, &attempt.saves())?;
        }
        for out in outs.iter().filter(|out| files::size(out) > 0) {
            let name = out.file_name().unwrap_or_default();
            files::move_beside(out, &attempt.path().join("earlier-outputs").join(name))?;
        }
        if let Some(copy) = self.code()?.map(|code| self.copy(&code)).transpose()?.flatten() {
            copy.salvage(&attempt.saves())?;
        }
        Ok(files::remove_by_force(&self.folder)?)
    }
}

/// Changes whenever a file under these paths is written. Empty files and bytecode do not count.
fn signature(paths: &[PathBuf]) -> String {
    let mut lines = Vec::new();
    let mut pending: Vec<_> = paths.iter().map(|path| (path.clone(), path.metadata())).collect();
    while let Some((path, metadata)) = pending.pop() {
        match metadata {
            Ok(folder) if folder.is_dir() && !path.ends_with("__pycache__") => {
                let entries = files::entries(&path).unwrap_or_default();
                pending.extend(entries.iter().map(|entry| (entry.path(), entry.metadata())));
            }
            Ok(file) if file.is_file() && file.len() > 0 => {
                lines.push(format!(
                    "{path:?} {} {} {}",
                    file.len(),
                    file.mtime(),
                    file.mtime_nsec()
                ));
            }
            _ => {}
        }
    }
    lines.sort_unstable();
    short_hash(lines.concat())
}
