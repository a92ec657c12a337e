//! Bringing ended attempts home.
//!
//! An attempt is copied into its folder here, and a success is then published as a local one is.
//! Only when that is recorded, and nothing was left out, does the host delete its copy.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Instant;

use jiff::Timestamp;
use labq_core::fetch_filter::FetchFilter;
use labq_core::remote::{HostSetup, SharedFs};
use labq_core::run::{Event, EventKind, LedgerRef, State};
use labq_core::submission::PlannedRun;
use labq_node::relay::wire::Request;
use labq_store::attempt::{AttemptName, RunFolder};
use labq_store::left_on_host::{self, LeftOnHost};
use labq_store::publish::Publication;
use labq_store::transfer::{OwnDisk, SkipRule, Transfer, TransferOutcome};
use labq_store::{FORMAT, Result, Store, files, journal};

use super::filtered_disk::{FetchPart, FilteredDisk, LeftOut};
use super::left_files::sees;
use super::link::Link;
use super::remote_submission::RemoteSubmission;

const ATTEMPTS_AT_ONCE: usize = 200;

/// An attempt that has ended on a host.
#[derive(Debug)]
pub struct FetchItem {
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
pub struct FetchOutcome {
    pub has_more: bool,
    /// Runs that cannot be brought home now.
    pub failed: Vec<u32>,
    pub warnings: Vec<String>,
}

/// The next of the attempts that `station` is to give. On a drive it also stands in for hosts.
pub fn parcels(
    watch: &RemoteSubmission,
    host_setup: &HostSetup,
    stands_in_for: impl Fn(&str) -> bool,
) -> Result<Vec<FetchItem>> {
    let mut parcels = Vec::new();
    for (index, progress) in
        watch.as_on_hosts().filter(|(index, _)| !watch.unfetchable.contains(index))
    {
        let is_first_hand = progress.host.as_deref() == Some(host_setup.name());
        if parcels.len() >= ATTEMPTS_AT_ONCE {
            break;
        }
        // One at a time, so that they are recorded in order.
        if let Some(attempt) = progress.unfetched().next()
            && (is_first_hand || progress.host.as_deref().is_some_and(&stands_in_for))
        {
            let is_success = progress.state == State::Done && attempt == progress.attempts;
            let (run, is_late) = (watch.runs.get(index)?, watch.late.contains_key(&index));
            parcels.push(FetchItem { index, attempt, run, is_success, is_late, is_first_hand });
        }
    }
    Ok(parcels)
}

impl FetchItem {
    fn folder(&self, watch: &RemoteSubmission, store: &Store) -> RunFolder {
        AttemptName { id: self.run.id.clone(), submission: watch.number, attempt: self.attempt }
            .folder(store)
    }

    fn source(&self, watch: &RemoteSubmission, host_setup: &HostSetup) -> PathBuf {
        let store = Store::elsewhere(&host_setup.store);
        if self.is_success { store.destination(&self.run) } else { self.folder(watch, &store).0 }
    }

    fn is_result(&self) -> bool {
        self.is_success && !self.is_late
    }

    fn home(&self, watch: &RemoteSubmission) -> PathBuf {
        match self.is_result() {
            true => watch.store.destination(&self.run),
            false => self.folder(watch, &watch.store).0,
        }
    }
}

/// What comes of each parcel, by its folder on the host. One that is not listed comes whole.
fn rules<'a>(
    watch: &'a RemoteSubmission,
    host_setup: &HostSetup,
    parcels: &[&FetchItem],
    others: &[&RemoteSubmission],
) -> HashMap<PathBuf, &'a FetchFilter> {
    let target = &watch.submission.owner.target;
    // A job that comes after it elsewhere gets it by way of this machine.
    let is_passed_on = |job: &str| {
        let mut later = others.iter().filter(|other| other.comes_after(job) && other.is_pending());
        later.any(|other| !sees(&other.submission.owner.target, &other.remote, target, host_setup))
    };
    let rule = |parcel: &&FetchItem| {
        let job = &parcel.run.id.job;
        let wanted = watch.wanted.get(job).filter(|_| !(parcel.is_result() && is_passed_on(job)));
        wanted.map(|wanted| (parcel.source(watch, host_setup), wanted))
    };
    parcels.iter().filter_map(rule).collect()
}

/// `others` are all open submissions, whose runs may come after these.
pub fn fetch(
    link: &mut Link,
    watch: &RemoteSubmission,
    host_setup: &HostSetup,
    parcels: &[FetchItem],
    deadline: Instant,
    others: &[&RemoteSubmission],
) -> Result<FetchOutcome> {
    let mut haul = FetchOutcome::default();
    let is_home = |parcel: &&FetchItem| match parcel.is_result() {
        true => files::exists_now(&watch.store.destination(&parcel.run)),
        false => watch.remote.shared_fs == SharedFs::HostsAndClient,
    };
    let (mut arrived, away): (Vec<&FetchItem>, Vec<&FetchItem>) = parcels.iter().partition(is_home);
    let rules = rules(watch, host_setup, &away, others);
    let mut sieve = FilteredDisk { link, part: FetchPart::Wanted, rules, rests: HashMap::new() };
    let fates = match watch.remote.shared_fs {
        SharedFs::HostsAndClient => exists_on_host(sieve.link, watch, host_setup, &away)?,
        _ => copy_past_cache(&mut sieve, watch, host_setup, &away, deadline, &mut haul)?,
    };
    let rests = sieve.rests;
    for (parcel, fate) in away.into_iter().zip(fates) {
        let id = &parcel.run.id;
        let rest = rests.get(&parcel.source(watch, host_setup)).cloned().unwrap_or_default();
        match fate {
            TransferOutcome::Unfinished => {}
            TransferOutcome::NoSource if !parcel.is_first_hand => haul.failed.push(parcel.index),
            TransferOutcome::NoSource => {
                let is_loss =
                    parcel.is_result() && watch.remote.shared_fs != SharedFs::HostsAndClient;
                haul.warnings.extend(is_loss.then(|| {
                    format!(
                        "the result of {id} was deleted on {}, so it counts as missing",
                        host_setup.name()
                    )
                }));
                arrived.push(parcel);
            }
            TransferOutcome::Whole => match settle(watch, host_setup, parcel, &rest) {
                Ok(warning) => {
                    if !rest.unreadable.is_empty() {
                        haul.warnings.push(format!(
                            "{id} came without {}, which you may not read in {} on {}; \
                             `labq fetch` brings the rest once you may",
                            rest.unreadable_names(),
                            parcel.source(watch, host_setup).display(),
                            host_setup.name()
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

    let event = |parcel: &&FetchItem| Event {
        run: parcel.index,
        at: Timestamp::now(),
        kind: EventKind::Fetched { attempt: parcel.attempt },
    };
    let mut journal = journal::Writer::new(&watch.store, watch.number, None);
    journal.append(&arrived.iter().map(event).collect::<Vec<_>>())?;
    journal.sync()?;
    haul.has_more = true;
    if watch.remote.shared_fs != SharedFs::HostsAndClient && watch.may_delete {
        let is_read = |job: &str| others.iter().any(|other| other.comes_after(job));
        arrived.retain(|parcel| !(parcel.is_result() && is_read(&parcel.run.id.job)));
        arrived.retain(|parcel| left_on_host::is_whole(&parcel.home(watch)));
        link.remove(arrived.iter().map(|parcel| parcel.source(watch, host_setup)).collect())?;
    }
    Ok(haul)
}

/// A login node may not yet see what a compute node has made. Taking that for deleted would have
/// it deleted, so a host is made to look again before it is believed.
fn copy_past_cache(
    sieve: &mut FilteredDisk<'_>,
    watch: &RemoteSubmission,
    host_setup: &HostSetup,
    parcels: &[&FetchItem],
    deadline: Instant,
    haul: &mut FetchOutcome,
) -> Result<Vec<TransferOutcome>> {
    let mut fates = copy(sieve, watch, host_setup, parcels, deadline, haul)?;
    let unseen = parcels.iter().zip(&fates).filter(|(_, fate)| **fate == TransferOutcome::NoSource);
    let unseen: Vec<&FetchItem> = unseen.map(|(parcel, _)| *parcel).collect();
    if exists_on_host(sieve.link, watch, host_setup, &unseen)?
        .contains(&TransferOutcome::Unfinished)
    {
        let again = copy(sieve, watch, host_setup, &unseen, deadline, haul)?;
        let open = fates.iter_mut().filter(|fate| **fate == TransferOutcome::NoSource);
        open.zip(again).for_each(|(fate, later)| *fate = later);
    }
    Ok(fates)
}

/// For results on a drive that this machine does not see: they are on their way if the host does.
fn exists_on_host(
    link: &mut Link,
    watch: &RemoteSubmission,
    host_setup: &HostSetup,
    parcels: &[&FetchItem],
) -> Result<Vec<TransferOutcome>> {
    let paths: Vec<PathBuf> =
        parcels.iter().map(|parcel| parcel.source(watch, host_setup)).collect();
    let exist: Vec<bool> =
        if paths.is_empty() { Vec::new() } else { link.ask(&Request::Exist(paths))? };
    Ok(exist
        .into_iter()
        .map(|exists| if exists { TransferOutcome::Unfinished } else { TransferOutcome::NoSource })
        .collect())
}

fn copy(
    sieve: &mut FilteredDisk<'_>,
    watch: &RemoteSubmission,
    host_setup: &HostSetup,
    parcels: &[&FetchItem],
    deadline: Instant,
    haul: &mut FetchOutcome,
) -> Result<Vec<TransferOutcome>> {
    let pair = |parcel: &&FetchItem| {
        (parcel.source(watch, host_setup), parcel.folder(watch, &watch.store).0)
    };
    let pairs: Vec<_> = parcels.iter().map(pair).collect();
    let mut transfer =
        Transfer { from: sieve, to: &mut OwnDisk, same: SkipRule::Size, deadline: Some(deadline) };
    match (transfer.copy(&pairs), parcels) {
        (Ok((fates, _)), _) => {
            haul.has_more |= fates.contains(&TransferOutcome::Unfinished);
            Ok(fates)
        }
        (Err(error), _) if sieve.link.is_down() => Err(error),
        (Err(error), [only]) => {
            haul.warnings.push(format!(
                "cannot fetch {} from {}: {}",
                only.run.id,
                host_setup.name(),
                error.in_one_line()
            ));
            haul.failed.push(only.index);
            Ok(vec![TransferOutcome::Unfinished])
        }
        // One that cannot be read must not keep the others from home.
        (Err(_), _) => {
            let singly =
                parcels.chunks(1).map(|one| copy(sieve, watch, host_setup, one, deadline, haul));
            Ok(singly.collect::<Result<Vec<_>>>()?.concat())
        }
    }
}

/// Puts a finished copy where it belongs. Gives a warning for a result that comes too late.
fn settle(
    watch: &RemoteSubmission,
    host_setup: &HostSetup,
    parcel: &FetchItem,
    rest: &LeftOut,
) -> Result<Option<String>> {
    let folder = parcel.folder(watch, &watch.store);
    files::remove(&folder.metrics_copy())?;
    if rest.volume.files > 0 {
        let note = LeftOnHost {
            format: FORMAT,
            ledger_ref: LedgerRef { submission: watch.number, index: parcel.index },
            token: watch.submission.token.clone(),
            attempt: parcel.attempt,
            is_success: parcel.is_success,
            host: host_setup.name().to_owned(),
            files: rest.volume.files,
            bytes: rest.volume.bytes,
            unreadable: rest.unreadable.clone(),
        };
        note.write(folder.path())?;
    } else {
        left_on_host::clear(folder.path())?;
    }
    match watch.submission.job_of(parcel.index).filter(|_| parcel.is_result()) {
        Some(job) => {
            let publication = Publication::prepare(&watch.store, job, &parcel.run, &folder)?;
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
