//! Folding: once all of a submission's runs have ended, one file takes the place of their steps.
//!
//! From then on that file alone counts, so the steps can be deleted. It lies in a folder of its own,
//! which still shows that nothing may start if a purge takes the file.

use std::io;
use std::path::Path;

use labq_core::run::{Event, EventKind, Exit, ExitKind};
use labq_core::slurm::scaling::RECORDS_PURGED;

use super::commit_file;
use crate::ports::System;
use crate::{Store, events, files, journal};

const FOLDER: &str = "folded";
const FILE: &str = "events.jsonl";

/// Folds a submission's steps into `lines`, which are a client's copy of their events. Returns
/// whether the steps may now be deleted, which they may not if that copy lacks the end of some run.
pub fn fold(store: &Store, submission: u32, runs: u32, lines: &[u8]) -> io::Result<bool> {
    let (fs, folder) = (store.fs(), super::folder(store, submission));
    if !fs.exists_now(&folder.join(FOLDER).join(FILE)) {
        let all: Vec<Event> = events::parse(lines).collect();
        if journal::replay(runs, &all).iter().any(|run| run.state.is_live()) {
            return Ok(false);
        }
        // Another client's copy is as good.
        let _ = commit_file(fs, &folder.join(FOLDER), FILE, lines)?;
    }
    fs.sync(&folder.join(FOLDER))?;
    fs.sync(&folder)?;
    Ok(true)
}

pub fn is_folded(store: &Store, submission: u32) -> bool {
    store.fs().exists(&super::folder(store, submission).join(FOLDER))
}

/// Reads all events of the submission whose folder this is, if its steps are folded.
pub(super) fn read(system: System, folder: &Path, runs: u32) -> io::Result<Option<Vec<Event>>> {
    let (fs, file) = (system.fs, folder.join(FOLDER).join(FILE));
    fs.drop_cached_names(folder);
    if !fs.exists(files::parent(&file)) {
        return Ok(None);
    }
    if fs.exists_now(&file) {
        return Ok(Some(events::parse(&fs.read(&file)?).collect()));
    }
    let kind = EventKind::Dropped { exit: Exit::because(ExitKind::Lost, RECORDS_PURGED) };
    let at = system.clock.now();
    Ok(Some((0..runs).map(|run| Event { run, at, kind: kind.clone() }).collect()))
}
