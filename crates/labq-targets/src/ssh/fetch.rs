//! Bringing ended attempts home.
//!
//! An attempt is copied into its folder here, and a success is then published as a local one is.
//! Only when that is recorded, and nothing was left out, does the host delete its copy.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Instant;

use jiff::Timestamp;
use labq_core::remote::{Sharing, Station};
use labq_core::run::{Change, Event, State, Ticket};
use labq_core::submission::PlannedRun;
use labq_core::wanted::Wanted;
use labq_node::relay::wire::Ask;
use labq_store::attempt::{AttemptName, RunFolder};
use labq_store::publish::Publication;
use labq_store::remainder::{self, Remainder};
use labq_store::transfer::{Fate, OwnDisk, Same, Transfer};
use labq_store::{FORMAT, Result, Tree, files, journal};

use super::link::Link;
use super::remainders::sees;
use super::sieve::{LeftOut, Part, Sieve};
use super::watch::Watch;

const ATTEMPTS_AT_ONCE: usize = 200;

/// An attempt that has ended on a host.
#[derive(Debug)]
pub struct Parcel {
    pub index: u32,
    attempt: u32,
    run: PlannedRun,
    is_success: bool,
    /// Its run was given up.
    is_late: bool,
    /// Only the host that ran it can say that it is not there: another may not see it yet.
    is_first_hand: bool,
}

#[derive(Debug, Default)]
pub struct Haul {
    pub has_more: bool,
    /// Runs that cannot be brought home now.
    pub failed: Vec<u32>,
    pub warnings: Vec<String>,
}

/// The next of the attempts that `station` is to give. On a drive it also stands in for hosts.
pub fn parcels(
    watch: &Watch,
    station: &Station,
    stands_in_for: impl Fn(&str) -> bool,
) -> Result<Vec<Parcel>> {
    let mut parcels = Vec::new();
    for (index, progress) in
        watch.as_on_hosts().filter(|(index, _)| !watch.unfetchable.contains(index))
    {
        let is_first_hand = progress.host.as_deref() == Some(station.name());
        if parcels.len() >= ATTEMPTS_AT_ONCE {
            break;
        }
        // One at a time, so that they are recorded in order.
        if let Some(attempt) = progress.unfetched().next()
            && (is_first_hand || progress.host.as_deref().is_some_and(&stands_in_for))
        {
            let is_success = progress.state == State::Done && attempt == progress.attempts;
            let (run, is_late) = (watch.runs.get(index)?, watch.late.contains_key(&index));
            parcels.push(Parcel { index, attempt, run, is_success, is_late, is_first_hand });
        }
    }
    Ok(parcels)
}

impl Parcel {
    fn folder(&self, watch: &Watch, tree: &Tree) -> RunFolder {
        AttemptName { id: self.run.id.clone(), submission: watch.number, attempt: self.attempt }
            .folder(tree)
    }

    fn source(&self, watch: &Watch, station: &Station) -> PathBuf {
        let tree = Tree::elsewhere(&station.tree);
        if self.is_success { tree.destination(&self.run) } else { self.folder(watch, &tree).0 }
    }

    fn is_result(&self) -> bool {
        self.is_success && !self.is_late
    }

    fn home(&self, watch: &Watch) -> PathBuf {
        match self.is_result() {
            true => watch.tree.destination(&self.run),
            false => self.folder(watch, &watch.tree).0,
        }
    }
}

/// What comes of each parcel, by its folder on the host. One that is not listed comes whole.
fn rules<'a>(
    watch: &'a Watch,
    station: &Station,
    parcels: &[&Parcel],
    others: &[&Watch],
) -> HashMap<PathBuf, &'a Wanted> {
    let target = &watch.submission.owner.target;
    // A job that comes after it elsewhere gets it by way of this machine.
    let is_passed_on = |job: &str| {
        let mut later = others.iter().filter(|other| other.comes_after(job) && other.is_pending());
        later.any(|other| !sees(&other.submission.owner.target, &other.remote, target, station))
    };
    let rule = |parcel: &&Parcel| {
        let job = &parcel.run.id.job;
        let wanted = watch.wanted.get(job).filter(|_| !(parcel.is_result() && is_passed_on(job)));
        wanted.map(|wanted| (parcel.source(watch, station), wanted))
    };
    parcels.iter().filter_map(rule).collect()
}

/// `others` are all open submissions, whose runs may come after these.
pub fn fetch(
    link: &mut Link,
    watch: &Watch,
    station: &Station,
    parcels: &[Parcel],
    deadline: Instant,
    others: &[&Watch],
) -> Result<Haul> {
    let mut haul = Haul::default();
    let is_home = |parcel: &&Parcel| match parcel.is_result() {
        true => files::exists_now(&watch.tree.destination(&parcel.run)),
        false => watch.remote.sharing == Sharing::Tree,
    };
    let (mut arrived, away): (Vec<&Parcel>, Vec<&Parcel>) = parcels.iter().partition(is_home);
    let rules = rules(watch, station, &away, others);
    let mut sieve = Sieve { link, part: Part::Wanted, rules, rests: HashMap::new() };
    let fates = match watch.remote.sharing {
        Sharing::Tree => sightings(sieve.link, watch, station, &away)?,
        _ => copy_past_cache(&mut sieve, watch, station, &away, deadline, &mut haul)?,
    };
    let rests = sieve.rests;
    for (parcel, fate) in away.into_iter().zip(fates) {
        let id = &parcel.run.id;
        let rest = rests.get(&parcel.source(watch, station)).cloned().unwrap_or_default();
        match fate {
            Fate::Unfinished => {}
            Fate::NoSource if !parcel.is_first_hand => haul.failed.push(parcel.index),
            Fate::NoSource => {
                let is_loss = parcel.is_result() && watch.remote.sharing != Sharing::Tree;
                haul.warnings.extend(is_loss.then(|| {
                    format!(
                        "the result of {id} was deleted on {}, so it counts as missing",
                        station.name()
                    )
                }));
                arrived.push(parcel);
            }
            Fate::Whole => match settle(watch, station, parcel, &rest) {
                Ok(warning) => {
                    if !rest.unreadable.is_empty() {
                        haul.warnings.push(format!(
                            "{id} came without {}, which you may not read in {} on {}; \
                             `labq fetch` brings the rest once you may",
                            rest.unreadable_names(),
                            parcel.source(watch, station).display(),
                            station.name()
                        ));
                    }
                    haul.warnings.extend(warning);
                    arrived.push(parcel);
                }
                Err(error) => {
                    haul.warnings
                        .push(format!("cannot store the result of {id}: {}", error.in_one_line()));
                    haul.failed.push(parcel.index);
                }
            },
        }
    }
    if arrived.is_empty() {
        return Ok(haul);
    }

    let event = |parcel: &&Parcel| Event {
        run: parcel.index,
        at: Timestamp::now(),
        change: Change::Fetched { attempt: parcel.attempt },
    };
    let mut journal = journal::Writer::new(&watch.tree, watch.number, None);
    journal.append(&arrived.iter().map(event).collect::<Vec<_>>())?;
    journal.sync()?;
    haul.has_more = true;
    if watch.remote.sharing != Sharing::Tree && watch.may_delete {
        let is_read = |job: &str| others.iter().any(|other| other.comes_after(job));
        arrived.retain(|parcel| !(parcel.is_result() && is_read(&parcel.run.id.job)));
        arrived.retain(|parcel| remainder::is_whole(&parcel.home(watch)));
        link.remove(arrived.iter().map(|parcel| parcel.source(watch, station)).collect())?;
    }
    Ok(haul)
}

/// A login node may not yet see what a compute node has made. Taking that for deleted would have
/// it deleted, so a host is made to look again before it is believed.
fn copy_past_cache(
    sieve: &mut Sieve<'_>,
    watch: &Watch,
    station: &Station,
    parcels: &[&Parcel],
    deadline: Instant,
    haul: &mut Haul,
) -> Result<Vec<Fate>> {
    let mut fates = copy(sieve, watch, station, parcels, deadline, haul)?;
    let unseen = parcels.iter().zip(&fates).filter(|(_, fate)| **fate == Fate::NoSource);
    let unseen: Vec<&Parcel> = unseen.map(|(parcel, _)| *parcel).collect();
    if sightings(sieve.link, watch, station, &unseen)?.contains(&Fate::Unfinished) {
        let again = copy(sieve, watch, station, &unseen, deadline, haul)?;
        let open = fates.iter_mut().filter(|fate| **fate == Fate::NoSource);
        open.zip(again).for_each(|(fate, later)| *fate = later);
    }
    Ok(fates)
}

/// For results on a drive that this machine does not see: they are on their way if the host does.
fn sightings(
    link: &mut Link,
    watch: &Watch,
    station: &Station,
    parcels: &[&Parcel],
) -> Result<Vec<Fate>> {
    let paths: Vec<PathBuf> = parcels.iter().map(|parcel| parcel.source(watch, station)).collect();
    let exist: Vec<bool> =
        if paths.is_empty() { Vec::new() } else { link.ask(&Ask::Exist(paths))? };
    Ok(exist
        .into_iter()
        .map(|exists| if exists { Fate::Unfinished } else { Fate::NoSource })
        .collect())
}

fn copy(
    sieve: &mut Sieve<'_>,
    watch: &Watch,
    station: &Station,
    parcels: &[&Parcel],
    deadline: Instant,
    haul: &mut Haul,
) -> Result<Vec<Fate>> {
    let pair =
        |parcel: &&Parcel| (parcel.source(watch, station), parcel.folder(watch, &watch.tree).0);
    let pairs: Vec<_> = parcels.iter().map(pair).collect();
    let mut transfer =
        Transfer { from: sieve, to: &mut OwnDisk, same: Same::Size, deadline: Some(deadline) };
    match (transfer.copy(&pairs), parcels) {
        (Ok((fates, _)), _) => {
            haul.has_more |= fates.contains(&Fate::Unfinished);
            Ok(fates)
        }
        (Err(error), _) if sieve.link.is_down() => Err(error),
        (Err(error), [only]) => {
            haul.warnings.push(format!(
                "cannot fetch {} from {}: {}",
                only.run.id,
                station.name(),
                error.in_one_line()
            ));
            haul.failed.push(only.index);
            Ok(vec![Fate::Unfinished])
        }
        // One that cannot be read must not keep the others from home.
        (Err(_), _) => {
            let singly =
                parcels.chunks(1).map(|one| copy(sieve, watch, station, one, deadline, haul));
            Ok(singly.collect::<Result<Vec<_>>>()?.concat())
        }
    }
}

/// Puts a finished copy where it belongs. Gives a warning for a result that comes too late.
fn settle(
    watch: &Watch,
    station: &Station,
    parcel: &Parcel,
    rest: &LeftOut,
) -> Result<Option<String>> {
    let folder = parcel.folder(watch, &watch.tree);
    files::remove(&folder.metrics_copy())?;
    if rest.volume.files > 0 {
        let note = Remainder {
            format: FORMAT,
            ticket: Ticket { submission: watch.number, index: parcel.index },
            token: watch.submission.token.clone(),
            attempt: parcel.attempt,
            is_success: parcel.is_success,
            host: station.name().to_owned(),
            files: rest.volume.files,
            bytes: rest.volume.bytes,
            unreadable: rest.unreadable.clone(),
        };
        note.write(folder.path())?;
    } else {
        remainder::clear(folder.path())?;
    }
    match watch.submission.job_of(parcel.index).filter(|_| parcel.is_result()) {
        Some(job) => {
            let publication = Publication::prepare(&watch.tree, job, &parcel.run, &folder)?;
            publication.sources().try_for_each(files::sync_all)?;
            publication.commit()?;
            publication.parents().try_for_each(files::sync)?;
        }
        None => {
            files::sync_all(folder.path())?;
            files::sync(files::parent(folder.path()))?;
        }
    }
    let (id, kept) = (&parcel.run.id, folder.path().display());
    Ok((parcel.is_success && parcel.is_late).then(|| {
        format!("{id} finished after it was given up; that result is kept aside in {kept}")
    }))
}
