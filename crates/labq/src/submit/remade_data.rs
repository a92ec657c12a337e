//! Guards pipelines in which an earlier job alters the data that labq sends to a host.
//!
//! Only that host gets the change, and the next push would bring back the user's file.

use std::collections::HashSet;
use std::path::PathBuf;

use labq_core::provenance::{Risk, entry_text};
use labq_core::submission::{Submission, SubmittedJob};
use labq_core::text::printable;
use labq_store::Store;
use labq_store::fingerprints::code::CodeFiles;
use labq_store::fingerprints::data::DataListing;

use super::HERE;
use crate::failure::{Result, refuse};
use crate::old_state::Clearing;
use crate::provenance::JobCode;
use crate::ui;

/// Refuses a submission to a remote target in which a job would alter a file that a later one reads.
/// The files that are `going` to the trash do not count.
pub(super) fn check(
    store: &Store,
    submission: &Submission,
    codes: &[JobCode<'_>],
    going: &Clearing,
) -> Result<()> {
    if submission.remote.is_none() {
        return Ok(());
    }
    let going = going.files();
    for (position, writer) in codes.iter().enumerate() {
        let name = &writer.submitted.job.name;
        let later = &codes[position + 1..];
        if !later.iter().any(|it| it.submitted.job.builds_on(name)) {
            continue;
        }
        let readers = || later.iter().filter(|it| it.submitted.job.has_earlier_jobs());
        for (inside, path) in data_files(store, writer.submitted) {
            if writer.text.risk_to(&inside, &path) == Some(Risk::Likely)
                && let Some(reader) = readers().find(|it| it.text.may_depend_on(&inside, &path))
                && !going.contains(&(HERE, path.clone()))
            {
                let (file, reader) = (printable(&ui::path(&path)), &reader.submitted.job.name);
                return refuse(
                    format!(
                        "{name} would change {file} only on {}, and labq would later send your file again for {reader}",
                        submission.owner.target
                    ),
                    format!(
                        "move the file away if {name} makes it anew; otherwise run {name} on this machine, or \
                         declare the file's folder as writable data; if labq has misread the job, add --no-path-checks"
                    ),
                );
            }
        }
    }
    Ok(())
}

/// Returns the data files that jobs may read, if those build on a job that does not run again.
pub(super) fn relied_on(store: &Store, jobs: &[SubmittedJob]) -> HashSet<PathBuf> {
    let starts = |name: &String| jobs.iter().any(|it| it.job.name == *name);
    let mut paths = HashSet::new();
    if jobs.iter().flat_map(|it| it.job.earlier_jobs()).all(starts) {
        return paths;
    }
    for submitted in jobs.iter().filter(|it| it.job.has_earlier_jobs()) {
        let code =
            submitted.fingerprints.code.as_ref().and_then(|it| CodeFiles::load(store, &it.files));
        let text = code.unwrap_or_default().text_of(store, entry_text(&submitted.job));
        let read =
            data_files(store, submitted).filter(|(inside, path)| text.may_depend_on(inside, path));
        paths.extend(read.map(|(_, path)| path));
    }
    paths
}

/// Returns each of a job's data files, with its path in that data and its whole path.
fn data_files(store: &Store, submitted: &SubmittedJob) -> impl Iterator<Item = (PathBuf, PathBuf)> {
    let listings =
        submitted.fingerprints.data.values().filter_map(|it| DataListing::load(store, it));
    listings.flat_map(|it| {
        Vec::from_iter(it.files.iter().map(|file| (file.path.clone(), it.path_of(file))))
    })
}
