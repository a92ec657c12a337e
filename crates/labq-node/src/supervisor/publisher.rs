//! Gets results safely onto disk and into the tree, while the next run goes on.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::mpsc::Receiver;

use labq_core::UserError;
use labq_core::run::Exit;
use labq_store::publish::Publication;
use labq_store::{Error, Result, files};

use super::fault;
use super::host_submission::Attempt;
use crate::sys;

/// From this many results on, one flush of the whole file system beats one for each file. It also
/// waits for other people's writes, so it is kept for when runs end faster than they are flushed.
const FLUSH_TOGETHER: usize = 4;

pub fn serve(successes: &Receiver<Attempt<'_>>, report: impl Fn(u32, Exit)) {
    while let Ok(first) = successes.recv() {
        let waiting: Vec<Attempt<'_>> = [first].into_iter().chain(successes.try_iter()).collect();
        for (attempt, exit) in waiting.iter().zip(publish(&waiting)) {
            report(attempt.index, exit);
        }
    }
}

/// Gives each attempt's exit, in order.
pub fn publish(attempts: &[Attempt<'_>]) -> Vec<Exit> {
    let Some(store) = attempts.first().map(|first| &first.host_submission.store) else {
        return Vec::new();
    };
    let flush_all = |path: &Path| attempts.len() >= FLUSH_TOGETHER && sys::sync_file_system(path);

    let prepare = |attempt: &Attempt<'_>| match attempt.is_published() {
        true => Ok(None),
        false if attempt.is_abandoned() => {
            Err(UserError::new("the run was given up meanwhile", "move it by hand if you want it")
                .into())
        }
        false => Publication::prepare(store, attempt.job, &attempt.run, &attempt.folder).map(Some),
    };
    let prepared: Vec<Result<Option<Publication>>> = attempts.iter().map(prepare).collect();
    let is_flushed = flush_all(&store.state());
    let commit = |publication: Result<Option<Publication>>| {
        let Some(publication) = publication? else { return Ok(None) };
        if !is_flushed {
            publication.sources().try_for_each(files::sync_all)?;
        }
        publication.commit().map(|()| Some(publication))
    };
    let committed: Vec<Result<Option<Publication>>> = prepared.into_iter().map(commit).collect();
    if !flush_all(&store.runs()) {
        let parents = committed.iter().flatten().flatten().flat_map(Publication::parents);
        for parent in parents.collect::<BTreeSet<_>>() {
            // The result is in the tree by now, so the run is done whatever this says.
            let _ = files::sync(parent).map_err(crate::log);
        }
    }
    let exit = |(attempt, committed): (&Attempt<'_>, Result<_>)| {
        committed.map_or_else(|error| keep_aside(attempt, &error), |_| attempt.success())
    };
    attempts.iter().zip(committed).map(exit).collect()
}

fn keep_aside(attempt: &Attempt<'_>, error: &Error) -> Exit {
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
