//! What a run finds behind `{after.JOB}` and `{from}`: private copies of earlier results.
//!
//! A supervisor makes the copies once for a job and parent, and undoes what each run has changed.
//! When it is done with them they become links to the results, so paths that a run has saved go on
//! working.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{DirBuilder, Metadata};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use fs_err as fs;
use fs_err::os::unix::fs::symlink;
use labq_core::pipeline::{FROM, PARENT_LINKS, Parent};
use labq_core::run::{Exit, ExitKind};
use labq_engine::attempt::{Attempt, HostSubmission, fault};
use labq_store::{CONFIG_FILE, Result, files, ledger};

use crate::private_copy::{Changes, Method, PrivateCopy, size_limit};

/// A result with more files than this is linked instead of copied, like a data set. A copy for each
/// Slurm job would use up a quota of files.
const MAX_FILES: usize = 20_000;
/// The folder in `saves/` that takes the files that a run wrote to its copies.
const WRITTEN: &str = "written-to-after";
/// The folder in an attempt's folder that takes the copies of an earlier attempt that was cut off.
const CUT_OFF: &str = "earlier-copies";
/// The folder that has a subfolder for each job, with a link for each run.
const LINKS: &str = "after";
/// The folder that has the copies, laid out like their originals in the results tree.
const COPIES: &str = "tree";

/// Private copies of the results that one job comes after, and the links that lead to them.
#[derive(Debug)]
pub struct EarlierResults {
    /// The job that they were made for.
    job: String,
    /// The parent that is among them.
    parent: Option<Parent>,
    folder: PathBuf,
    store: PathBuf,
    /// The folder with the links to the results themselves.
    originals: PathBuf,
    /// Each link that a run gets, with its target.
    links: Vec<(PathBuf, PathBuf)>,
    /// Each copy, with the path of its link.
    copies: Vec<(PathBuf, PrivateCopy)>,
    /// The results with too many files, each as it was when it was linked.
    linked: Vec<(PathBuf, PrivateCopy)>,
}

impl EarlierResults {
    /// Makes the copies for the attempt's job. Returns `None` if the job reads no earlier result.
    pub fn prepare(attempt: &Attempt<'_>) -> Result<Option<Self>> {
        let Attempt { job, run, host_submission, .. } = attempt;
        let is_read = |other: &&String| job.mentions(&format!("after.{other}"));
        let jobs: Vec<&String> = job.after.iter().filter(is_read).collect();
        let parent = read_parent(attempt);
        if jobs.is_empty() && parent.is_none() {
            return Ok(None);
        }
        // A run that resumes has one path for all of its attempts, which its checkpoints may hold.
        let name = if job.resume.is_some() { run.id.to_string() } else { files::unique_token() };
        let entry = ledger::entry_folder(&host_submission.local_dir, host_submission.number);
        let mut results = Self {
            job: job.name.clone(),
            parent: parent.cloned(),
            folder: entry.join("after-copies").join(name),
            store: host_submission.store.root().to_owned(),
            originals: ledger::after_folder(&host_submission.local_dir, host_submission.number),
            links: Vec::new(),
            copies: Vec::new(),
            linked: Vec::new(),
        };
        // An attempt that was cut off has not collected what it wrote to its copies.
        let copies = results.folder.join(COPIES);
        if copies.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            files::move_beside(&copies, &attempt.folder.path().join(CUT_OFF))?;
        }
        results.create(host_submission, &jobs)?;
        Ok(Some(results))
    }

    /// Whether these are the copies that an attempt needs.
    pub fn serves(&self, attempt: &Attempt<'_>) -> bool {
        self.job == attempt.job.name && self.parent.as_ref() == read_parent(attempt)
    }

    /// Returns the folder that has a subfolder for each job that the run comes after.
    pub fn path(&self) -> PathBuf {
        self.folder.join(LINKS)
    }

    fn create(&mut self, host_submission: &HostSubmission, jobs: &[&String]) -> Result<()> {
        files::remove_by_force(&self.folder)?;
        fs::create_dir_all(files::parent(&self.folder))?;
        // The results may lie in private folders.
        DirBuilder::new().mode(0o700).create(&self.folder)?;
        let HostSubmission { store, local_dir, number, moved, .. } = host_submission;
        let mut outputs = Vec::new();
        if !jobs.is_empty() {
            outputs = ledger::read_outputs(local_dir, *number)?;
            outputs.retain(|(link, _)| jobs.iter().any(|job| link.starts_with(job)));
        }
        for job in jobs {
            fs::create_dir_all(self.path().join(job))?;
        }
        if let Some(parent) = &self.parent {
            fs::create_dir_all(self.path().join(PARENT_LINKS))?;
            outputs.push((parent.link(), store.result_of(parent).join("saves")));
        }
        let mut targets: HashMap<PathBuf, PathBuf> = HashMap::new();
        for (link, saves) in outputs {
            let saves = moved.as_ref().map_or(saves.clone(), |it| it.path(&saves));
            // The parent may also be among the runs of an `{after.JOB}`.
            let target = match targets.entry(saves.clone()) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(free) => free.insert(self.plan(&link, saves)?).clone(),
            };
            symlink(&target, self.path().join(&link))?;
            self.links.push((link, target));
        }
        let sizes = self.copies.iter().flat_map(|(_, copy)| copy.sizes()).collect();
        let limit = size_limit(sizes, &self.folder);
        let choose =
            |file: &Metadata| if file.len() < limit { Method::Copy } else { Method::Protect };
        for (_, copy) in &mut self.copies {
            copy.create(&choose)?;
        }
        Ok(())
    }

    /// Plans the copy of one result, and returns the path that its link is to lead to.
    fn plan(&mut self, link: &Path, saves: PathBuf) -> io::Result<PathBuf> {
        let Ok(inner) = saves.strip_prefix(&self.store) else { return Ok(saves) };
        let destination = self.folder.join(COPIES).join(inner);
        let Some(copy) = files::optional(PrivateCopy::plan(&saves, &destination, &|_| false))?
        else {
            return Ok(saves);
        };
        if copy.sizes().len() > MAX_FILES {
            copy.protect_originals();
            self.linked.push((saves.clone(), copy));
            return Ok(saves);
        }
        // Programs read a run's metrics and parameters through `..`.
        let result_folder = files::parent(&saves);
        let copy_folder = files::parent(&destination);
        fs::create_dir_all(copy_folder)?;
        for entry in files::entries(result_folder)?.iter().filter(|entry| entry.path() != saves) {
            symlink(entry.path(), copy_folder.join(entry.file_name()))?;
        }
        if !files::exists(&copy_folder.with_file_name(CONFIG_FILE)) {
            symlink(
                result_folder.with_file_name(CONFIG_FILE),
                copy_folder.with_file_name(CONFIG_FILE),
            )?;
        }
        self.copies.push((link.to_owned(), copy));
        Ok(destination)
    }

    /// Saves what an ended attempt wrote to the copies, and makes `exit` a failure if an original
    /// has changed. Returns the copies if the job's next run can use them.
    pub fn collect_after_run(mut self, attempt: &Attempt<'_>, exit: &mut Exit) -> Option<Self> {
        match self.collect(&attempt.folder.saves().join(WRITTEN)) {
            Ok(Changes { damaged, .. }) if !damaged.is_empty() => {
                let cause = format!(
                    "{}, of an earlier result, changed while it ran; have the job save into {{out}}, \
                     and do the earlier job again with `--rerun all`",
                    damaged[0].display()
                );
                *exit = Exit { code: exit.code, ..Exit::because(ExitKind::Error, cause) };
            }
            Ok(Changes { has_written: true, .. }) => {
                exit.warning.get_or_insert(format!(
                    "it wrote to its copy of an earlier result; those files are in its own \
                     saves/{WRITTEN}"
                ));
            }
            Ok(_) => {}
            Err(error) => {
                *exit = Exit { code: exit.code, ..fault(&error.into()) };
                // The copies may hold the run's files, so they must not be deleted.
                std::mem::forget(self);
                return None;
            }
        }
        if attempt.job.resume.is_some() { None } else { Some(self) }
    }

    /// Moves what the run wrote into `kept`, restores the copies and links, and returns the
    /// changes.
    fn collect(&mut self, kept: &Path) -> io::Result<Changes> {
        let mut changes = Changes::default();
        for (link, copy) in &mut self.copies {
            copy.collect(&kept.join(link), &mut changes)?;
        }
        for (saves, before) in &self.linked {
            let now = PrivateCopy::plan(saves, saves, &|_| false)?;
            changes.damaged.extend(before.first_difference(&now));
        }
        // Files that the run put beside the links, or in their place, are its own too.
        for job in files::entries(&self.path())? {
            for entry in files::entries(&job.path()).unwrap_or_default() {
                if !entry.file_type()?.is_symlink() {
                    changes.has_written = true;
                    let destination = kept.join(job.file_name()).join(entry.file_name());
                    files::move_beside(&entry.path(), &destination)?;
                }
            }
        }
        for (link, target) in &self.links {
            let link = self.path().join(link);
            if !link.read_link().is_ok_and(|now| now == *target) {
                files::remove(&link)?;
                fs::create_dir_all(files::parent(&link))?;
                symlink(target, link)?;
            }
        }
        Ok(changes)
    }

    /// Replaces the copies with links to the originals. It takes only two renames, since another
    /// job may be following a path that a run has saved.
    fn replace_with_links(&self) -> io::Result<()> {
        let parent = files::parent(&self.folder);
        let links = files::real_fs().scratch_folder_in(parent)?;
        let copies = files::real_fs().scratch_name_in(parent);
        symlink(&self.store, links.path().join(COPIES))?;
        symlink(&self.originals, links.path().join(LINKS))?;
        fs::rename(&self.folder, copies.path())?;
        fs::rename(links.path(), &self.folder)?;
        files::remove_by_force(copies.path())
    }
}

/// Returns the attempt's parent, if its job reads that.
fn read_parent<'a>(attempt: &'a Attempt<'_>) -> Option<&'a Parent> {
    attempt.run.parent.as_deref().filter(|_| attempt.job.mentions(FROM))
}

impl Drop for EarlierResults {
    fn drop(&mut self) {
        // The results themselves are whole, whether or not this succeeds.
        let _ = self.replace_with_links().map_err(crate::log);
    }
}
