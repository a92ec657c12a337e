//! The working copy of a run that resumes, and moving its files into the attempt that finishes.

use std::io;
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::code::Code;

use super::ResumeDir;
use crate::attempt::RunFolder;
use crate::files::Relocation;
use crate::snapshot::Checked;
use crate::work_copy::WorkCopy;
use crate::{Result, Store, files, stand_ins};

const CODE: &str = "code.json";
/// The file with the project's path at the first attempt.
const PROJECT: &str = "project.json";

impl ResumeDir {
    /// Returns the ids of the snapshots that working folders were made from.
    pub fn snapshots_in_use(local_dir: &Store) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        for resume_dir in files::entries(&Self::root(local_dir))? {
            let code: Option<Code> =
                files::real_fs().read_optional_json(&resume_dir.path().join(CODE))?;
            ids.extend(code.iter().flat_map(Code::snapshots).cloned());
        }
        Ok(ids)
    }

    /// Moves the whole resume folder into `set-aside` in an attempt's folder.
    pub fn set_aside(&self, attempt: &RunFolder) -> io::Result<()> {
        let mut relocation = Relocation::into_attempt(attempt);
        files::optional(relocation.move_beside(&self.folder, &attempt.path().join("set-aside")))?;
        relocation.repair_links(None)
    }

    /// Returns the root of the working folder, which keeps its name when the project gets another.
    fn work_root(&self) -> PathBuf {
        let first = self.fs().read_json::<PathBuf>(&self.folder.join(PROJECT));
        WorkCopy::root_in(&self.folder.join("work"), first.as_ref().unwrap_or(&self.project))
    }

    /// Describes the working folder as it was made, so that the run's own files can be taken out.
    fn used_copy(&self) -> Result<Option<WorkCopy>> {
        let Some(code) = self.code()? else { return Ok(None) };
        // If the stored code is beyond repair, what it lacks is taken for the run's own.
        let _ = Checked::new(&self.local_dir, &code, &self.project);
        Ok(WorkCopy::plan_unchecked(&self.local_dir, &code, &self.project, &self.work_root())?)
    }

    /// Reads which code the working folder was made from.
    fn code(&self) -> Result<Option<Code>> {
        files::real_fs().read_optional_json(&self.folder.join(CODE))
    }

    /// Returns the root of a working folder with this code, and all that earlier attempts left.
    pub fn prepare_work(&self, code: &Code) -> Result<PathBuf> {
        let (code_file, own_files) = (self.folder.join(CODE), self.folder.join("own-files"));
        fs::create_dir_all(&self.folder)?;
        if !files::exists(&self.folder.join(PROJECT)) {
            files::real_fs().replace_json(&self.folder.join(PROJECT), &self.project)?;
        }
        let mut copy = WorkCopy::plan(&self.local_dir, code, &self.project, &self.work_root())?;
        if self.code()?.is_none_or(|before| before.snapshot != code.snapshot) {
            if let Some(old) = self.used_copy()? {
                old.move_changes_aside(&own_files)?;
            }
            files::remove(&code_file)?;
            if let Some(copy) = &mut copy {
                files::remove_by_force(copy.root())?;
                copy.create()?;
                files::real_fs().sync_all(copy.root())?;
            }
            files::real_fs().replace_json(&code_file, code)?;
        }
        let Some(copy) = copy else { return Ok(self.project.clone()) };
        if files::exists(&own_files) {
            files::move_beside(&own_files, copy.root())?;
        }
        stand_ins::place(&self.folder, copy.root(), &self.project)?;
        Ok(copy.root().to_owned())
    }

    /// Moves all files into the folder of the attempt that finished. It can be repeated after a
    /// crash.
    pub fn deliver(&self, attempt: &RunFolder, relocation: &mut Relocation) -> Result<()> {
        let mut outs = self.out_folders();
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
            None => relocation.repair_links(None)?,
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
