//! Keeping copies here of the files that runs on a host append to.

use std::collections::BTreeMap;
use std::path::PathBuf;

use labq_core::host::Host;
use labq_core::remote::TargetKind;
use labq_core::run::LedgerRef;
use labq_store::attempt::{AttemptName, RunFolder};
use labq_store::ports::{Fs, OpenMode};
use labq_store::transfer::{AnyPath, Contents, Disk, FileChunk, Node};
use labq_store::{Error, Result, files};

use super::remote::RemoteTargets;
use super::remote_submission::RemoteSubmission;
use crate::link::Link;
use crate::wire::protocol_error;

const AT_ONCE: u64 = 2 << 20;

/// A file that a run appends to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TailedFile {
    Log,
    Metrics,
    /// The digest of the metrics in the run's own files.
    Digest,
}

/// Such a file on a host, and its copy here.
struct Mirror {
    file: TailedFile,
    /// Its paths on the host: first in its attempt's folder, and later among the results.
    there: [PathBuf; 2],
    here: PathBuf,
    /// The run's folder here, once it has been downloaded.
    result: PathBuf,
}

impl RemoteTargets {
    /// Brings the copy of the log of a run's latest attempt up to date, if that is on a host.
    pub fn refresh_log(&self, run: LedgerRef) -> Result<()> {
        self.mirror(&[(run, TailedFile::Log)])
    }

    /// Brings these files of the runs' latest attempts up to date, with two round trips to a host.
    pub fn mirror(&self, wanted: &[(LedgerRef, TailedFile)]) -> Result<()> {
        let mut sync = self.load_new()?;
        sync.refresh()?;
        let mut by_host: BTreeMap<&str, (&Host, Vec<Mirror>)> = BTreeMap::new();
        for &(run, file) in wanted {
            if let Some(submission) = sync.submissions.get(&run.submission)
                && let Some((host, mirror)) = locate(submission, run.index, file)?
            {
                by_host.entry(&host.address).or_insert((host, Vec::new())).1.push(mirror);
            }
        }
        let (fs, tasks) = (self.ports.fs(), Vec::from_iter(by_host.into_values()));
        let work = |link: &mut Link, (_, mirrors): &(_, Vec<Mirror>)| catch_up(fs, link, mirrors);
        let outcomes = self.links.lock().on_each(&tasks, |(host, _)| host, work);
        // A poll says why a host is silent, and what has been copied so far can be shown.
        outcomes.into_iter().filter(|it| !matches!(it, Err(Error::Unavailable(_)))).collect()
    }
}

/// Finds a file of a run's latest attempt, if that attempt is on a host.
fn locate(own: &RemoteSubmission, index: u32, file: TailedFile) -> Result<Option<(&Host, Mirror)>> {
    let Some(progress) = own.progress.get(index as usize) else { return Ok(None) };
    let host_setup = progress.host.as_ref().and_then(|host| own.submission.host_setup(host));
    let Some(host_setup) = host_setup else { return Ok(None) };
    let is_here = own.kind() == TargetKind::SharedStore || progress.attempts <= progress.fetched;
    if is_here || progress.is_abandoned {
        return Ok(None);
    }
    let (run, store) = (own.runs.get(index)?, own.store_on(host_setup));
    let name =
        AttemptName { id: run.id.clone(), submission: own.number, attempt: progress.attempts };
    let folders = [name.folder(&store), RunFolder::of_result(&store, &run)];
    let (there, here) = match file {
        TailedFile::Log => (folders.map(|it| it.log()), name.folder(&own.store).log()),
        TailedFile::Metrics => {
            (folders.map(|it| it.metrics()), name.folder(&own.store).metrics_copy())
        }
        TailedFile::Digest => {
            (folders.map(|it| it.digest()), name.folder(&own.store).digest_copy())
        }
    };
    Ok(Some((&host_setup.host, Mirror { file, there, here, result: own.store.destination(&run) })))
}

fn catch_up(fs: Fs, link: &mut Link, mirrors: &[Mirror]) -> Result<()> {
    let listed =
        link.list(mirrors.iter().flat_map(|mirror| mirror.there.clone()).map(AnyPath).collect())?;
    let size = |(path, contents): (&PathBuf, &Contents)| match contents.first()? {
        (_, Node::File(stamp)) => Some((AnyPath(path.clone()), stamp.size)),
        _ => None,
    };
    let mut due: Vec<(&Mirror, FileChunk)> = Vec::new();
    for (mirror, listed) in mirrors.iter().zip(listed.chunks(2)) {
        let Some((path, size)) = mirror.there.iter().zip(listed).find_map(size) else { continue };
        let mut have = fs.size(&mirror.here);
        // The program has begun it anew. A log is left alone, since it may just have been fetched.
        if have > size && mirror.file == TailedFile::Metrics {
            fs.remove(&mirror.here)?;
            have = 0;
        }
        let chunk =
            |offset| FileChunk { path: path.clone(), offset, length: (size - offset).min(AT_ONCE) };
        due.extend((have..size).step_by(AT_ONCE as usize).map(|offset| (mirror, chunk(offset))));
        if size == 0 {
            write(fs, mirror, 0, &[])?;
        }
    }

    let mut rest = due.as_slice();
    while !rest.is_empty() {
        let mut total = 0;
        let fits = |(_, chunk): &&(_, FileChunk)| {
            total += chunk.length;
            total <= AT_ONCE
        };
        let (batch, later) = rest.split_at(rest.iter().take_while(fits).count());
        let bytes = link.read(batch.iter().map(|(_, chunk)| chunk.clone()).collect())?;
        let mut bytes = bytes.as_slice();
        for (mirror, chunk) in batch {
            let own = bytes
                .split_off(..chunk.length as usize)
                .ok_or_else(|| protocol_error("a short file"))?;
            write(fs, mirror, chunk.offset, own)?;
        }
        rest = later;
    }
    Ok(())
}

fn write(fs: Fs, mirror: &Mirror, offset: u64, bytes: &[u8]) -> Result<()> {
    let folder = files::parent(&mirror.here);
    fs.create_dir_all(folder)?;
    let file = fs.open(&mirror.here, OpenMode::IN_PLACE)?;
    file.write_all_at(bytes, offset)?;
    // Another command has downloaded the whole run meanwhile.
    if fs.exists(&mirror.result) && fs.names(folder)?.len() == 1 {
        fs.remove(folder)?;
    }
    Ok(())
}
