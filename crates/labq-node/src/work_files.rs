//! The files that an attempt has in its working folder, and moving them into its own.

use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::UserError;
use labq_core::job::Program;
use labq_core::launch::ludwig_save_path;
use labq_engine::attempt::{Attempt, HostSubmission};
use labq_store::Result;
use labq_store::attempt::Record;
use labq_store::files::{self, Relocation};
use labq_store::work_copy::WorkCopy;

/// Plans a working copy of a submission's code at `root`. Runs that work in place have none.
pub fn plan_copy(on_host: &HostSubmission, root: &Path) -> Result<Option<WorkCopy>> {
    let HostSubmission { local_dir, submission, .. } = on_host;
    WorkCopy::plan(local_dir, &submission.code, &submission.root, root)
}

/// Moves what the attempt left in its working folder to its own.
pub fn salvage(attempt: &Attempt<'_>, record: &Record) -> Result<()> {
    let relocation = &mut Relocation::into_attempt(&attempt.folder);
    if let Some(resume_dir) = attempt.resume_dir() {
        if !record.is_last() {
            return Ok(());
        }
        collect_save_path(attempt, &record.work, relocation)?;
        return resume_dir.deliver(&attempt.folder, relocation);
    }
    // Salvaging deletes the folder, so it must really be among this host's working folders.
    if !record.work.starts_with(&attempt.host_submission.work) {
        collect_save_path(attempt, &record.work, relocation)?;
        return Ok(relocation.repair_links(None)?);
    }
    let salvaged = collect_save_path(attempt, &record.work, relocation).and_then(|()| {
        let Some(copy) = plan_copy(attempt.host_submission, &record.work)? else { return Ok(()) };
        Ok(copy.salvage(&attempt.folder.saves(), relocation)?)
    });
    salvaged.map_err(|error| {
        let kept = keep_copy(attempt, &record.work);
        let message = format!("some of its files stay in {}, because {error}", kept.display());
        UserError::new(message, error.help()).into()
    })
}

/// Moves a working copy whose files could not be collected out of the way of any tidying up, and
/// returns where it is. That is in the attempt's folder, or else on the copy's own disk.
pub fn keep_copy(attempt: &Attempt<'_>, root: &Path) -> PathBuf {
    let work = &attempt.host_submission.work;
    // The move includes what the run wrote above the root.
    let whole = root.ancestors().find(|above| above.parent() == Some(work)).unwrap_or(root);
    let name = attempt.folder.path().file_name().unwrap_or_default().to_string_lossy();
    let places = [attempt.folder.path().join("work"), work.with_file_name(format!("kept-{name}"))];
    let place = places.into_iter().find(|place| fs::rename(whole, place).is_ok());
    let inside = root.strip_prefix(whole).unwrap_or(root);
    place.map_or_else(|| root.to_owned(), |place| place.join(inside))
}

/// Returns where a Ludwig job saves its files, relative to its working folder.
pub fn ludwig_folder(attempt: &Attempt<'_>) -> Option<String> {
    let Program::Ludwig(package) = &attempt.job.program else { return None };
    Some(ludwig_save_path(package, &attempt.run))
}

/// Makes the folder in which a Ludwig job saves its files.
pub fn create_save_path(attempt: &Attempt<'_>, work: &Path) -> Result<()> {
    let Some(save_path) = ludwig_folder(attempt) else { return Ok(()) };
    // This tries three times, since in a live folder a job that ends removes the empty parents that
    // it shares.
    let create = || fs::create_dir_all(work.join(&save_path));
    Ok(create().or_else(|_| create()).or_else(|_| create())?)
}

/// Moves what a Ludwig job has saved into the attempt's folder.
pub fn collect_save_path(
    attempt: &Attempt<'_>,
    work: &Path,
    relocation: &mut Relocation,
) -> Result<()> {
    let Some(save_path) = ludwig_folder(attempt).map(|path| work.join(path)) else { return Ok(()) };
    if files::exists(&save_path) {
        relocation.move_beside(&save_path, &attempt.folder.saves())?;
    }
    for parent in save_path.ancestors().skip(1).take(3) {
        // The parent stays if another job has files in it.
        let _ = std::fs::remove_dir(parent);
    }
    Ok(())
}
