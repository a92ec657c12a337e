//! Downloading ended attempts.
//!
//! An attempt is copied into its folder here, and a success is then published as a local one is.
//! Only when that is recorded, and nothing was left out, does the host delete its copy.

use std::collections::BTreeMap;
use std::path::PathBuf;

use labq_core::fetch_filter::FetchFilter;
use labq_core::remote::{HostSetup, TargetKind};
use labq_core::run::{Event, EventKind, LedgerRef, RunId, State};
use labq_core::submission::PlannedRun;
use labq_store::attempt::{AttemptName, RunFolder};
use labq_store::left_on_host::{self, LeftOnHost};
use labq_store::ports::Deadline;
use labq_store::publish::Publication;
use labq_store::transfer::{AnyPath, Disk, Node, OwnDisk, SkipRule, Transfer, TransferOutcome};
use labq_store::{FORMAT, Result, files, journal};

use super::filtered_disk::{FetchPart, FilteredDisk, LeftOut};
use super::left_files::shares_store;
use super::remote_submission::RemoteSubmission;
use crate::link::Link;
use crate::wire::Exist;

const ATTEMPTS_AT_ONCE: usize = 200;

/// An attempt that has ended on a host.
#[derive(Debug)]
pub struct FetchItem {
    index: u32,
    attempt: u32,
    run: PlannedRun,
    /// Its folder on the host.
    source: PathBuf,
    /// The folder that it is copied to.
    copy: RunFolder,
    is_success: bool,
    /// Its run was abandoned.
    is_late: bool,
    /// Only the host that ran it can say that it is not there. Another may not see it yet.
    is_first_hand: bool,
}

impl FetchItem {
    /// Whether it goes into the results tree.
    fn is_result(&self) -> bool {
        self.is_success && !self.is_late
    }
}

#[derive(Debug, Default)]
pub struct FetchOutcome {
    pub has_more: bool,
    /// The runs that cannot be downloaded now.
    pub failed: Vec<u32>,
    /// The runs whose results were deleted on the host, in whole or in part.
    pub purged: Vec<u32>,
    pub warnings: Vec<String>,
}

/// The next attempts that a host is to give: its own, and those of the hosts that it stands in for.
pub fn due(
    own: &RemoteSubmission,
    host_setup: &HostSetup,
    stands_in_for: impl Fn(&str) -> bool,
) -> Result<Vec<FetchItem>> {
    let (mut items, there) = (Vec::new(), own.store_on(host_setup));
    for (index, progress) in own.as_on_hosts().filter(|(index, _)| !own.unfetchable.contains(index))
    {
        if items.len() >= ATTEMPTS_AT_ONCE {
            break;
        }
        let is_first_hand = progress.is_on(host_setup.name());
        // A run's attempts come one at a time, so that they are recorded in order.
        if let Some(attempt) = progress.unfetched().next()
            && (is_first_hand || progress.host.as_deref().is_some_and(&stands_in_for))
        {
            let is_success = progress.state == State::Done && attempt == progress.attempts;
            let run = own.runs.get(index)?;
            let name = AttemptName { id: run.id.clone(), submission: own.number, attempt };
            items.push(FetchItem {
                index,
                attempt,
                source: if is_success {
                    there.destination(&run)
                } else {
                    name.folder(&there).into_path()
                },
                copy: name.folder(&own.store),
                run,
                is_success,
                is_late: own.late.contains_key(&index),
                is_first_hand,
            });
        }
    }
    Ok(items)
}

/// Downloads attempts from a host. `open` are all open submissions, whose runs may come after these.
pub fn fetch(
    link: &mut Link,
    own: &RemoteSubmission,
    host_setup: &HostSetup,
    items: &[FetchItem],
    deadline: Deadline,
    open: &[&RemoteSubmission],
) -> FetchOutcome {
    let filters = filters(own, host_setup, items, open);
    let disk = FilteredDisk::new(link, FetchPart::Wanted, filters);
    let mut download =
        Download { disk, own, host_setup, deadline, outcome: FetchOutcome::default() };
    let Err(error) = download.run(items, open) else { return download.outcome };
    // A host that has dropped out is asked again when it is back.
    let is_down = download.disk.link.is_down();
    FetchOutcome {
        has_more: false,
        purged: Vec::new(),
        failed: if is_down { Vec::new() } else { items.iter().map(|item| item.index).collect() },
        warnings: vec![format!("cannot fetch from {}: {}", host_setup.name(), error.in_one_line())],
    }
}

/// The filter for each attempt, by its folder on the host. One without a filter comes whole.
fn filters<'a>(
    own: &'a RemoteSubmission,
    host_setup: &HostSetup,
    items: &[FetchItem],
    open: &[&RemoteSubmission],
) -> BTreeMap<PathBuf, &'a FetchFilter> {
    let target = &own.submission.owner.target;
    // A job that comes after it elsewhere gets it by way of this machine.
    let is_passed_on = |id: &RunId| {
        let mut later = open.iter().filter(|later| later.reads(id) && later.is_pending());
        later.any(|later| {
            !shares_store(&later.submission.owner.target, &later.remote, target, host_setup)
        })
    };
    let mut filters = BTreeMap::new();
    for item in items {
        if let Some(filter) = own.filters.get(&item.run.id.job)
            && !(item.is_result() && is_passed_on(&item.run.id))
        {
            filters.insert(item.source.clone(), filter);
        }
    }
    filters
}

/// One turn of downloading from one host.
struct Download<'a> {
    disk: FilteredDisk<'a>,
    own: &'a RemoteSubmission,
    host_setup: &'a HostSetup,
    deadline: Deadline,
    outcome: FetchOutcome,
}

impl Download<'_> {
    fn run(&mut self, items: &[FetchItem], open: &[&RemoteSubmission]) -> Result<()> {
        let (own, fs) = (self.own, self.own.store.fs());
        let is_shared = own.kind() == TargetKind::SharedStore;
        let is_here = |item: &&FetchItem| {
            if item.is_result() {
                fs.exists_now(&own.store.destination(&item.run))
            } else {
                is_shared
            }
        };
        let (mut arrived, away): (Vec<&FetchItem>, Vec<&FetchItem>) =
            items.iter().partition(is_here);
        let outcomes = if is_shared {
            // There is nothing to copy. What the host has will show here sooner or later.
            let outcome = |exists| {
                if exists { TransferOutcome::Unfinished } else { TransferOutcome::NoSource }
            };
            self.exist_on_host(&away)?.into_iter().map(outcome).collect()
        } else {
            self.copy_past_cache(&away)?
        };
        let mut incomplete = Vec::new();
        for (item, outcome) in away.into_iter().zip(outcomes) {
            let id = &item.run.id;
            match outcome {
                TransferOutcome::Unfinished => {}
                TransferOutcome::NoSource if !item.is_first_hand => {
                    self.outcome.failed.push(item.index)
                }
                TransferOutcome::NoSource => {
                    if item.is_result() && !is_shared {
                        let host = self.host_setup.name();
                        self.note_purge(item, format!("the result of {id} was deleted on {host}"));
                    }
                    arrived.push(item);
                }
                TransferOutcome::Whole if self.has_lost_files(item)? => {
                    self.note_purge(item, format!(
                        "files of {id} were deleted on {}, as by a purge; what is left is in {}",
                        self.host_setup.name(),
                        item.copy.path().display()
                    ));
                    incomplete.push(item.index);
                    arrived.push(item);
                }
                TransferOutcome::Whole => match self.commit_download(item) {
                    Ok(()) => arrived.push(item),
                    Err(error) => {
                        self.warn(format!(
                            "cannot store the result of {id}: {}",
                            error.in_one_line()
                        ));
                        self.outcome.failed.push(item.index);
                    }
                },
            }
        }
        if arrived.is_empty() {
            return Ok(());
        }
        self.record(&arrived)?;
        self.outcome.has_more = true;
        if !is_shared && own.may_delete {
            let is_spare = |item: &&FetchItem| {
                if !item.is_result() {
                    return left_on_host::is_whole(fs, item.copy.path());
                }
                open.iter().all(|later| !later.reads(&item.run.id))
                    && left_on_host::is_whole(fs, &own.store.destination(&item.run))
            };
            arrived.retain(|item| !incomplete.contains(&item.index));
            let spare = arrived.into_iter().filter(is_spare).map(|item| item.source.clone());
            self.disk.link.discard(spare.collect())?;
        }
        Ok(())
    }

    /// Whether a result that has been copied from a cluster lacks files that its run saved.
    fn has_lost_files(&mut self, item: &FetchItem) -> Result<bool> {
        let left_out = self.disk.left_out.get(&item.source).cloned().unwrap_or_default();
        let is_result_of_cluster = item.is_result() && self.own.kind() == TargetKind::Cluster;
        if !is_result_of_cluster || !left_out.unreadable.is_empty() {
            return Ok(false);
        }
        let saved = match item.copy.read_record() {
            Ok(record) => record.saved_files.unwrap_or(0),
            Err(error) => return Ok(error.is_not_found()),
        };
        if item.copy.count_saved_files() + left_out.volume.files >= saved {
            return Ok(false);
        }
        // This disk may take two names for one, so the host's own count decides.
        let listed = self.disk.link.list(vec![AnyPath(item.source.join("saves"))])?;
        let there = listed.iter().flatten().filter(|(_, node)| *node != Node::Folder);
        Ok((there.count() as u64) < saved)
    }

    fn note_purge(&mut self, item: &FetchItem, warning: String) {
        // Another command, or the original of a copied project, may have downloaded it.
        let result = self.own.store.destination(&item.run);
        if !self.own.store.fs().exists_now(&result) {
            self.outcome.purged.extend(self.own.may_delete.then_some(item.index));
            self.warn(warning);
        }
    }

    fn warn(&mut self, warning: String) {
        self.outcome.warnings.push(warning);
    }

    /// Records for good that these attempts are here.
    fn record(&self, arrived: &[&FetchItem]) -> Result<()> {
        let at = self.own.store.clock().now();
        let event = |item: &&FetchItem| Event {
            run: item.index,
            at,
            kind: EventKind::Fetched { attempt: item.attempt },
        };
        let mut journal = journal::Writer::new(&self.own.store, self.own.number, None);
        journal.append(&arrived.iter().map(event).collect::<Vec<_>>())?;
        Ok(journal.sync()?)
    }

    /// Copies attempts, and has the host look again before it is believed that one is missing. A
    /// login node's cache may hide a folder that a compute node has just made.
    fn copy_past_cache(&mut self, items: &[&FetchItem]) -> Result<Vec<TransferOutcome>> {
        let mut outcomes = self.copy(items)?;
        let unseen =
            items.iter().zip(&outcomes).filter(|(_, it)| **it == TransferOutcome::NoSource);
        let unseen: Vec<&FetchItem> = unseen.map(|(item, _)| *item).collect();
        if self.exist_on_host(&unseen)?.contains(&true) {
            let again = self.copy(&unseen)?;
            let open = outcomes.iter_mut().filter(|it| **it == TransferOutcome::NoSource);
            for (outcome, later) in open.zip(again) {
                *outcome = later;
            }
        }
        Ok(outcomes)
    }

    /// Asks the host whether it has each of these attempts.
    fn exist_on_host(&mut self, items: &[&FetchItem]) -> Result<Vec<bool>> {
        if items.is_empty() {
            return Ok(Vec::new());
        }
        self.disk.link.ask(&Exist(items.iter().map(|item| item.source.clone()).collect()))
    }

    fn copy(&mut self, items: &[&FetchItem]) -> Result<Vec<TransferOutcome>> {
        let pair = |item: &&FetchItem| (item.source.clone(), item.copy.path().to_owned());
        let pairs: Vec<_> = items.iter().map(pair).collect();
        let (from, to) = (&mut self.disk, &mut OwnDisk(self.own.store.fs()));
        let mut transfer =
            Transfer { from, to, skip: SkipRule::Size, deadline: Some(self.deadline) };
        match (transfer.copy(&pairs), items) {
            (Ok((outcomes, _)), _) => {
                self.outcome.has_more |= outcomes.contains(&TransferOutcome::Unfinished);
                Ok(outcomes)
            }
            (Err(error), _) if self.disk.link.is_down() => Err(error),
            (Err(error), [only]) => {
                let (id, host) = (&only.run.id, self.host_setup.name());
                self.warn(format!("cannot fetch {id} from {host}: {}", error.in_one_line()));
                self.outcome.failed.push(only.index);
                Ok(vec![TransferOutcome::Unfinished])
            }
            // One that cannot be read must not hold up the others.
            (Err(_), _) => {
                let singly = items.chunks(1).map(|one| self.copy(one));
                Ok(singly.collect::<Result<Vec<_>>>()?.concat())
            }
        }
    }

    /// Flushes a finished copy, with a note of what it lacks, and publishes it if it is a result.
    fn commit_download(&mut self, item: &FetchItem) -> Result<()> {
        let (own, fs, folder) = (self.own, self.own.store.fs(), &item.copy);
        let left_out = self.disk.left_out.get(&item.source).cloned().unwrap_or_default();
        fs.remove(&folder.metrics_copy())?;
        fs.remove(&folder.digest_copy())?;
        fs.replace_link_files(folder.path())?;
        if left_out.volume.files > 0 {
            self.note_of(item, &left_out).write(fs, folder.path())?;
        } else {
            left_on_host::clear(fs, folder.path())?;
        }
        if item.is_result()
            && let Some(job) = own.submission.job_of(item.index)
        {
            let publication = Publication::prepare(&own.store, job, &item.run, folder)?;
            publication.flush()?;
            publication.commit()?;
            publication.parents().try_for_each(|parent| fs.sync(parent))?;
        } else {
            fs.sync_all(folder.path())?;
            fs.sync(files::parent(folder.path()))?;
        }
        let id = &item.run.id;
        if !left_out.unreadable.is_empty() {
            self.warn(format!(
                "{id} came without {}, which you may not read in {} on {}; `labq fetch` \
                 downloads the rest once you may",
                left_out.unreadable_names(),
                item.source.display(),
                self.host_setup.name()
            ));
        }
        if item.is_success && item.is_late {
            let kept = folder.path().display();
            self.warn(format!(
                "{id} finished after it was given up; that result is kept aside in {kept}"
            ));
        }
        Ok(())
    }

    fn note_of(&self, item: &FetchItem, left_out: &LeftOut) -> LeftOnHost {
        LeftOnHost {
            format: FORMAT,
            ledger_ref: LedgerRef { submission: self.own.number, index: item.index },
            token: self.own.submission.token.clone(),
            attempt: item.attempt,
            is_success: item.is_success,
            host: self.host_setup.name().to_owned(),
            files: left_out.volume.files,
            bytes: left_out.volume.bytes,
            unreadable: left_out.unreadable.clone(),
        }
    }
}
