//! Keeping copies here of the files that runs on a host append to.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use fs_err as fs;
use labq_core::remote::{Sharing, Station};
use labq_core::run::Ticket;
use labq_store::attempt::{AttemptName, RunFolder};
use labq_store::transfer::{AnyPath, Contents, Disk, Node, Piece};
use labq_store::{Error, Result, Tree, files};

use super::Ssh;
use super::link::{Link, nonsense};
use super::tour::Tour;
use super::watch::Watch;

const AT_ONCE: u64 = 2 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Growing {
    Log,
    Metrics,
}

struct Copy {
    file: Growing,
    /// In the order in which it is there: in its attempt's folder, and then among the results.
    there: [PathBuf; 2],
    here: PathBuf,
    result: PathBuf,
}

impl Ssh {
    /// Brings these files of the runs' latest attempts up to date, with two round trips to a host.
    pub fn mirror(&self, tree: &Tree, wanted: &[(Ticket, Growing)]) -> Result<()> {
        let mut tour = self.tour(tree)?;
        let Tour { watches, links, .. } = &mut *tour;
        watches.values_mut().try_for_each(|watch| watch.refresh().map(drop))?;
        let mut errands: Vec<(&Station, Vec<Copy>)> = Vec::new();
        for &(ticket, file) in wanted {
            let watch = watches.get(&ticket.submission);
            let Some((station, copy)) =
                watch.map(|w| plan(w, ticket.index, file)).transpose()?.flatten()
            else {
                continue;
            };
            match errands.iter_mut().find(|(known, _)| known.host.address == station.host.address) {
                Some((_, copies)) => copies.push(copy),
                None => errands.push((station, vec![copy])),
            }
        }
        let outcomes = links.on_each(
            &errands,
            |(station, _)| &station.host,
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
fn plan(watch: &Watch, index: u32, file: Growing) -> Result<Option<(&Station, Copy)>> {
    let progress = watch.progress.get(index as usize).filter(|progress| {
        watch.remote.sharing != Sharing::Tree
            && progress.attempts > progress.fetched
            && !progress.is_abandoned
    });
    let station = progress.and_then(|progress| watch.submission.station(progress.host.as_ref()?));
    let Some((progress, station)) = progress.zip(station) else { return Ok(None) };
    let (run, tree) = (watch.runs.get(index)?, Tree::elsewhere(&station.tree));
    let name =
        AttemptName { id: run.id.clone(), submission: watch.number, attempt: progress.attempts };
    let (there, here): (fn(&RunFolder) -> PathBuf, _) = match file {
        Growing::Log => (RunFolder::log, name.folder(&watch.tree).log()),
        Growing::Metrics => (RunFolder::metrics, name.folder(&watch.tree).metrics_copy()),
    };
    let copy = Copy {
        file,
        there: [name.folder(&tree), RunFolder(tree.destination(&run))].map(|folder| there(&folder)),
        here,
        result: watch.tree.destination(&run),
    };
    Ok(Some((station, copy)))
}

fn catch_up(link: &mut Link, copies: &[Copy]) -> Result<()> {
    let listed =
        link.list(copies.iter().flat_map(|copy| copy.there.clone()).map(AnyPath).collect())?;
    let size = |(path, contents): (&PathBuf, &Contents)| match contents.first()? {
        (_, Node::File(stamp)) => Some((AnyPath(path.clone()), stamp.size)),
        _ => None,
    };
    let mut due: Vec<(&Copy, Piece)> = Vec::new();
    for (copy, listed) in copies.iter().zip(listed.chunks(2)) {
        let Some((path, size)) = copy.there.iter().zip(listed).find_map(size) else { continue };
        let mut have = files::size(&copy.here);
        // The program has begun it anew. A log is left alone, since it may just have been fetched.
        if have > size && copy.file == Growing::Metrics {
            files::remove(&copy.here)?;
            have = 0;
        }
        let piece =
            |offset| Piece { path: path.clone(), offset, length: (size - offset).min(AT_ONCE) };
        due.extend((have..size).step_by(AT_ONCE as usize).map(|offset| (copy, piece(offset))));
        if size == 0 {
            write(copy, 0, &[])?;
        }
    }

    let mut rest = due.as_slice();
    while !rest.is_empty() {
        let mut total = 0;
        let fits = |(_, piece): &&(_, Piece)| {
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
