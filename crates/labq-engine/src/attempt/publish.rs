//! Publishing: getting successful attempts safely onto disk, and into the results tree.

use std::collections::BTreeSet;

use labq_core::UserError;
use labq_core::run::Exit;
use labq_store::publish::Publication;
use labq_store::{Error, Result};

use super::{Attempt, fault};

/// From this many results on, one flush of the whole file system beats one for each file. It also
/// waits for other people's writes, so it is kept for when runs end faster than they are flushed.
const FLUSH_TOGETHER: usize = 4;
const MOST_REPEATS: usize = 5;

/// Publishes successful attempts of one submission, and returns each one's exit, in order.
pub fn publish(attempts: &[Attempt<'_>]) -> Vec<Exit> {
    let Some(first) = attempts.first() else { return Vec::new() };
    let (store, fs) = (&first.host_submission.store, first.fs());
    let are_many = attempts.len() >= FLUSH_TOGETHER;

    let prepared: Vec<Result<Option<Publication>>> = attempts.iter().map(prepare).collect();
    let is_flushed = are_many && fs.sync_disk(&store.state());
    let commit = |publication: Result<Option<Publication>>| {
        let Some(publication) = publication? else { return Ok(None) };
        if !is_flushed {
            publication.flush()?;
        }
        publication.commit()?;
        Ok(Some(publication))
    };
    let committed: Vec<Result<Option<Publication>>> =
        attempts.iter().zip(prepared).map(|(it, prepared)| insist(it, commit(prepared))).collect();

    if !(are_many && fs.sync_disk(&store.runs())) {
        let parents = committed.iter().flatten().flatten().flat_map(Publication::parents);
        for parent in parents.collect::<BTreeSet<_>>() {
            // The result is in the results tree by now, so the run is done whatever this says.
            if let Err(error) = fs.sync(parent) {
                log::warn!("{error}");
            }
        }
    }
    let exit = |(attempt, committed): (&Attempt<'_>, Result<_>)| match committed {
        Ok(_) => attempt.success(),
        Err(error) => record_publish_failure(attempt, &error),
    };
    attempts.iter().zip(committed).map(exit).collect()
}

/// Starts over if the configuration's folder has gone meanwhile. On a cluster, one that has no
/// result may be swept away at any time.
fn insist(
    attempt: &Attempt<'_>,
    mut outcome: Result<Option<Publication>>,
) -> Result<Option<Publication>> {
    let is_on_cluster = attempt.host_submission.submission.cluster().is_some();
    for _ in 0..MOST_REPEATS {
        if !(is_on_cluster && outcome.as_ref().is_err_and(Error::is_not_found)) {
            break;
        }
        attempt.fs().exists_now(attempt.result().path());
        outcome = prepare(attempt).and_then(|prepared| {
            if let Some(publication) = &prepared {
                publication.flush()?;
                publication.commit()?;
            }
            Ok(prepared)
        });
    }
    outcome
}

/// Prepares to publish an attempt, unless its run's result is there already.
fn prepare(attempt: &Attempt<'_>) -> Result<Option<Publication>> {
    if attempt.is_published() {
        return Ok(None);
    }
    if attempt.is_abandoned() {
        let help = "move it by hand if you want it";
        return Err(UserError::new("the run was given up meanwhile", help).into());
    }
    let store = &attempt.host_submission.store;
    let publication = Publication::prepare(store, attempt.job, &attempt.run, &attempt.folder)?;
    // A site's purge takes the YAML, and leaves the folders of earlier results.
    if attempt.host_submission.submission.cluster().is_some() {
        publication.restore_config()?;
    }
    Ok(Some(publication))
}

/// Records that a success could not be published, and returns that exit.
fn record_publish_failure(attempt: &Attempt<'_>, error: &Error) -> Exit {
    let mut exit = Exit { code: Some(0), ..fault(error) };
    let kept = attempt.folder.path().display();
    exit.cause = exit.cause.map(|cause| format!("its result stays in {kept}, because {cause}"));
    if let Ok(mut record) = attempt.folder.read_record() {
        record.exit = Some(exit.clone());
        // The journal gets the same exit.
        let _ = attempt.folder.write_record(&record);
    }
    exit
}
