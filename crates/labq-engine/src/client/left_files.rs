//! What a job's `fetch` has left on hosts: finding, downloading and deleting it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::fetch_filter::FetchFilter;
use labq_core::remote::{HostSetup, Remote, TargetKind};
use labq_core::run::RunId;
use labq_core::submission::Submission;
use labq_core::text::count;
use labq_store::attempt::AttemptName;
use labq_store::ledger::{self, RunList};
use labq_store::left_on_host::{self, LeftOnHost, NOTE_FILE};
use labq_store::transfer::{Disk, OwnDisk, SkipRule, Transfer};
use labq_store::{Error, Result, Store, files};

use super::filtered_disk::{FetchPart, FilteredDisk};
use super::remote_submission::RemoteSubmission;
use crate::link::{Link, SharedLinks};
use crate::ports::Ports;

/// A run's folder here that lacks files, and where they are.
#[derive(Debug)]
pub struct LeftFiles {
    pub(super) folder: PathBuf,
    pub(super) note: LeftOnHost,
    pub(super) id: RunId,
    /// Its job's `fetch`, if that has one.
    filter: Option<FetchFilter>,
    target: String,
    /// The hosts that can give the files, the one that gave the other files first.
    pub(super) host_setups: Vec<HostSetup>,
    /// The folder's path relative to their store.
    pub(super) place: PathBuf,
    /// It is false for a copy of the run or of the project, which must leave the original its files.
    may_delete: bool,
}

/// Looks notes up in the ledger, and reads each entry once.
pub struct LeftOnHostIndex<'a> {
    store: &'a Store,
    entries: BTreeMap<(u32, String), (Submission, RunList)>,
}

impl<'a> LeftOnHostIndex<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store, entries: BTreeMap::new() }
    }

    /// Finds where the rest of a folder is, unless the folder is whole.
    pub fn find(
        &mut self,
        folder: &Path,
        owns: impl Fn(&Submission) -> bool,
    ) -> Result<Option<LeftFiles>> {
        let Some(note) = LeftOnHost::read(self.store.fs(), folder)? else { return Ok(None) };
        let unknown = || {
            Error::Unavailable(UserError::new(
                format!(
                    "{} lacks files that this project's ledger knows nothing of",
                    folder.display()
                ),
                format!(
                    "fetch them in the project that made it, or delete its {NOTE_FILE} to do without"
                ),
            ))
        };
        let (number, index) = (note.ledger_ref.submission, note.ledger_ref.index);
        let (submission, runs) = match self.entries.entry((number, note.token.clone())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(free) => {
                let submission = ledger::read_submission(self.store, number, &note.token)?;
                free.insert((submission.ok_or_else(unknown)?, RunList::open(self.store, number)?))
            }
        };
        let patterns = submission.job_of(index).and_then(|job| job.fetch.as_ref());
        let remote = submission.remote.as_ref().ok_or_else(unknown)?;
        let mut host_setups = remote.host_setups.clone();
        host_setups
            .retain(|host_setup| remote.kind().has_drive() || host_setup.name() == note.host);
        host_setups.sort_by_key(|host_setup| host_setup.name() != note.host);
        if host_setups.is_empty() {
            return Err(unknown());
        }
        let (run, top) = (runs.get(index)?, Store::unchecked(self.store.system(), Path::new("")));
        let attempt = AttemptName { id: run.id.clone(), submission: number, attempt: note.attempt };
        let place =
            if note.is_success { top.destination(&run) } else { attempt.folder(&top).into_path() };
        let in_trash = match note.is_success {
            true => Path::new(&run.id.job).join(&run.folder).join(&run.name),
            false => place.file_name().unwrap_or_default().into(),
        };
        let is_original = *folder == self.store.root().join(&place)
            || (self.store.is_trash(folder) && folder.ends_with(in_trash));
        Ok(Some(LeftFiles {
            folder: folder.to_owned(),
            place,
            id: run.id,
            filter: patterns.map(|patterns| FetchFilter::new(patterns)).transpose()?,
            target: submission.owner.target.clone(),
            host_setups,
            may_delete: is_original && owns(submission),
            note,
        }))
    }
}

impl LeftFiles {
    /// Whether the runs of a submission to `target` read these files where they lie.
    pub fn is_seen_by(&self, target: &str, remote: &Remote) -> bool {
        self.host_setups
            .first()
            .is_some_and(|holder| shares_store(target, remote, &self.target, holder))
    }

    /// Downloads the files. The note goes only when all of them are on disk here.
    pub(super) fn download(&self, ports: Ports, links: &SharedLinks, store: &Store) -> Result<()> {
        let (fs, _lock) = (ports.fs(), ports.machine.lock(store, "rest")?);
        // Another command may have brought it meanwhile, or have moved it to the trash.
        if LeftOnHost::read(fs, &self.folder)?.is_none() {
            return Ok(());
        }
        self.try_each_host(links, |link, source| {
            let pair = (source.to_owned(), self.folder.clone());
            self.list_and_check_complete(link, source, |from| {
                let mut transfer =
                    Transfer { from, to: &mut OwnDisk(fs), skip: SkipRule::Size, deadline: None };
                transfer.copy(std::slice::from_ref(&pair)).map(drop)
            })
        })?;
        fs.sync_all(&self.folder)?;
        if LeftOnHost::read(fs, &self.folder)?.is_none() {
            let message = format!("{} was moved while its files came", self.folder.display());
            let help = "delete what is in its place, move it back, and fetch again";
            return Err(Error::Unavailable(UserError::new(message, help)));
        }
        left_on_host::clear(fs, &self.folder)?;
        Ok(fs.sync(&self.folder)?)
    }

    /// Fails if files are gone, as after a purge of a cluster's scratch.
    pub(super) fn check(&self, links: &SharedLinks) -> Result<()> {
        self.try_each_host(links, |link, source| {
            self.list_and_check_complete(link, source, |disk| disk.contents(source).map(drop))
        })
    }

    pub(super) fn delete(&self, links: &SharedLinks) -> Result<()> {
        if !self.may_delete {
            return Ok(());
        }
        self.try_each_host(links, |link, source| link.remove(vec![source.to_owned()]))
    }

    /// Lets `work` list the source, and fails if files are missing or unreadable there.
    fn list_and_check_complete(
        &self,
        link: &mut Link,
        source: &Path,
        work: impl FnOnce(&mut FilteredDisk<'_>) -> Result<()>,
    ) -> Result<()> {
        let filters = self.filter.iter().map(|filter| (source.to_owned(), filter)).collect();
        let part = FetchPart::Rest(&self.note.unreadable);
        let mut disk = FilteredDisk::new(link, part, filters);
        work(&mut disk)?;
        let rest = disk.left_out.remove(source).unwrap_or_default();
        if !rest.unreadable.is_empty() {
            return Err(Error::Unavailable(UserError::new(
                format!("you may not read {} in {}", rest.unreadable_names(), source.display()),
                format!(
                    "have the permissions changed there; deleting {} does without",
                    self.folder.join(NOTE_FILE).display()
                ),
            )));
        }
        let there = rest.volume.files;
        if there >= self.note.files {
            return Ok(());
        }
        let gone = count(self.note.files - there, "file");
        Err(Error::Unavailable(UserError::new(
            format!("{gone} can no longer be found in {}", source.display()),
            format!(
                "mount that disk; if it was purged, `labq rm {}` lets it run again, and deleting {} \
                 does without",
                self.id,
                self.folder.join(NOTE_FILE).display()
            ),
        )))
    }

    /// Tries the hosts in turn. If none can do the work, it fails with the error of the first.
    fn try_each_host(
        &self,
        links: &SharedLinks,
        work: impl Fn(&mut Link, &Path) -> Result<()> + Sync,
    ) -> Result<()> {
        let mut first = None;
        for host_setup in &self.host_setups {
            let source = host_setup.store.join(&self.place);
            match links.lock().on_one(&host_setup.host, |link| work(link, &source)) {
                Ok(()) => return Ok(()),
                Err(error) => drop(first.get_or_insert(error)),
            }
        }
        first.map_or(Ok(()), |error| {
            let message = format!("the files of {} on {}: {error}", self.id, self.note.host);
            Err(Error::Unavailable(UserError::new(message, error.help())))
        })
    }
}

/// Whether every host of a submission to `target` has the store of `holder`, a host of `theirs`.
pub fn shares_store(target: &str, remote: &Remote, theirs: &str, holder: &HostSetup) -> bool {
    let is_drive = remote.kind() == TargetKind::Drive && target == theirs;
    let shares =
        |own: &HostSetup| own.store == holder.store && (is_drive || own.name() == holder.name());
    remote.host_setups.iter().all(shares)
}

/// Downloads the rest of the results that a submission comes after. Another command may have
/// fetched them while it was being made.
pub fn complete_inputs(ports: Ports, links: &SharedLinks, own: &RemoteSubmission) -> Result<()> {
    let mut index = LeftOnHostIndex::new(&own.store);
    for (_, saves) in own.outputs()? {
        let folder = own.store.root().join(files::parent(&saves));
        if let Some(rest) = index.find(&folder, |_| false)?
            && !rest.is_seen_by(&own.submission.owner.target, &own.remote)
        {
            rest.download(ports, links, &own.store)?;
        }
    }
    Ok(())
}
