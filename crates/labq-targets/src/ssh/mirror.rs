//! Keeping copies here of the files that runs on a host append to.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use fs_err as fs;
use labq_core::remote::{HostSetup, SharedFs};
use labq_core::run::LedgerRef;
use labq_store::attempt::{AttemptName, RunFolder};
use labq_store::transfer::{AnyPath, Contents, Disk, FileChunk, Node};
use labq_store::{Error, Result, Store, files};

use super::Ssh;
use super::link::{Link, nonsense};
use super::remote_submission::RemoteSubmission;
use super::sync::RemoteSync;

const AT_ONCE: u64 = 2 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TailedFile {
    Log,
    Metrics,
}

struct Copy {
    file: TailedFile,
    /// In the order in which it is there: in its attempt's folder, and then among the results.
    there: [PathBuf; 2],
    here: PathBuf,
    result: PathBuf,
}

impl Ssh {
    /// Brings these files of the runs' latest attempts up to date, with two round trips to a host.
    pub fn mirror(&self, store: &Store, wanted: &[(LedgerRef, TailedFile)]) -> Result<()> {
        let mut remote_sync = self.sync(store)?;
        let RemoteSync { watches, links, .. } = &mut *remote_sync;
        watches.values_mut().try_for_each(|watch| watch.refresh().map(drop))?;
        let mut errands: Vec<(&HostSetup, Vec<Copy>)> = Vec::new();
        for &(ledger_ref, file) in wanted {
            let watch = watches.get(&ledger_ref.submission);
            let Some((host_setup, copy)) =
                watch.map(|w| plan(w, ledger_ref.index, file)).transpose()?.flatten()
            else {
                continue;
            };
            match errands
                .iter_mut()
                .find(|(known, _)| known.host.address == host_setup.host.address)
            {
                Some((_, copies)) => copies.push(copy),
                None => errands.push((host_setup, vec![copy])),
            }
        }
        let outcomes = links.on_each(
            &errands,
            |(host_setup, _)| &host_setup.host,
            |link, (_, copies)| catch_up(link, copies),
        );
        // The news says why a host is silent, and what has been copied so far can be shown.
        outcomes
            .into_iter()
            .filter(|outcome| !matches!(outcome, Err(Error::Unavailable(_))))
            .collect()
    }
}

/// `None` unless the run's latest attempt is on a host.
fn plan(
    watch: &RemoteSubmission,
    index: u32,
    file: TailedFile,
) -> Result<Option<(&HostSetup, Copy)>> {
    let progress = watch.progress.get(index as usize).filter(|progress| {
        watch.remote.shared_fs != SharedFs::HostsAndClient
            && progress.attempts > progress.fetched
            && !progress.is_abandoned
    });
    let host_setup =
        progress.and_then(|progress| watch.submission.host_setup(progress.host.as_ref()?));
    let Some((progress, host_setup)) = progress.zip(host_setup) else { return Ok(None) };
    let (run, store) = (watch.runs.get(index)?, Store::elsewhere(&host_setup.store));
    let name =
        AttemptName { id: run.id.clone(), submission: watch.number, attempt: progress.attempts };
    let (there, here): (fn(&RunFolder) -> PathBuf, _) = match file {
        TailedFile::Log => (RunFolder::log, name.folder(&watch.store).log()),
        TailedFile::Metrics => (RunFolder::metrics, name.folder(&watch.store).metrics_copy()),
    };
    let copy = Copy {
        file,
        there: [name.folder(&store), RunFolder(store.destination(&run))]
            .map(|folder| there(&folder)),
        here,
        result: watch.store.destination(&run),
    };
    Ok(Some((host_setup, copy)))
}

fn catch_up(link: &mut Link, copies: &[Copy]) -> Result<()> {
    let listed =
        link.list(copies.iter().flat_map(|copy| copy.there.clone()).map(AnyPath).collect())?;
    let size = |(path, contents): (&PathBuf, &Contents)| match contents.first()? {
        (_, Node::File(stamp)) => Some((AnyPath(path.clone()), stamp.size)),
        _ => None,
    };
    let mut due: Vec<(&Copy, FileChunk)> = Vec::new();
    for (copy, listed) in copies.iter().zip(listed.chunks(2)) {
        let Some((path, size)) = copy.there.iter().zip(listed).find_map(size) else { continue };
        let mut have = files::size(&copy.here);
        // The program has begun it anew. A log is left alone, since it may just have been fetched.
        if have > size && copy.file == TailedFile::Metrics {
            files::remove(&copy.here)?;
            have = 0;
        }
        let piece =
            |offset| FileChunk { path: path.clone(), offset, length: (size - offset).min(AT_ONCE) };
        due.extend((have..size).step_by(AT_ONCE as usize).map(|offset| (copy, piece(offset))));
        if size == 0 {
            write(copy, 0, &[])?;
        }
    }

    let mut rest = due.as_slice();
    while !rest.is_empty() {
        let mut total = 0;
        let fits = |(_, piece): &&(_, FileChunk)| {
            total += piece.length;
            total <= AT_ONCE
        };
        let (batch, later) = rest.split_at(rest.iter().take_while(fits).count());
        let bytes = link.read(batch.iter().map(|(_, piece)| piece.clone()).collect())?;
        let mut bytes = bytes.as_slice();
        for (copy, piece) in batch {
            let own =
                bytes.split_off(..piece.length as usize).ok_or_else(|| nonsense("a short file"))?;
            write(copy, piece.offset, own)?;
        }
        rest = later;
    }
    Ok(())
}

fn write(copy: &Copy, offset: u64, bytes: &[u8]) -> Result<()> {
    let folder = files::parent(&copy.here);
    fs::create_dir_all(folder)?;
    let file = fs::OpenOptions::new().write(true).create(true).truncate(false).open(&copy.here)?;
    file.file().write_all_at(bytes, offset)?;
    // Another command has brought the whole run home meanwhile.
    if files::exists(&copy.result) && files::entries(folder)?.len() == 1 {
        files::remove(folder)?;
    }
    Ok(())
}
