//! What a job's `fetch` has left on hosts: bringing it home, and deleting it with the trash.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::fetch_filter::FetchFilter;
use labq_core::remote::{HostSetup, Remote, SharedFs};
use labq_core::run::RunId;
use labq_core::submission::Submission;
use labq_core::text::count;
use labq_store::attempt::AttemptName;
use labq_store::ledger::{self, RunList};
use labq_store::left_on_host::{self, LeftOnHost, NOTE_FILE};
use labq_store::transfer::{Disk, OwnDisk, SkipRule, Transfer};
use labq_store::{Error, Result, Store, files};

use super::filtered_disk::{FetchPart, FilteredDisk};
use super::link::{Link, Links};
use super::ownership::Ownership;
use super::remote_submission::RemoteSubmission;
use super::{Ssh, openssh};

/// A run's folder here that lacks files, and where they are.
#[derive(Debug)]
pub struct LeftFiles {
    folder: PathBuf,
    note: LeftOnHost,
    id: RunId,
    /// `None` for a job without `fetch`.
    wanted: Option<FetchFilter>,
    target: String,
    /// Those that can give it, the one that gave the other files first.
    host_setups: Vec<HostSetup>,
    /// Relative to their tree.
    place: PathBuf,
    /// False for a copy of the run or of the project, which must leave the original its files.
    may_delete: bool,
}

/// Looks notes up in the ledger, and reads each entry once.
pub struct LeftOnHostIndex<'a> {
    store: &'a Store,
    entries: HashMap<(u32, String), (Submission, RunList)>,
}

impl<'a> LeftOnHostIndex<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store, entries: HashMap::new() }
    }

    /// `None` for a folder that is whole.
    pub fn find(
        &mut self,
        folder: &Path,
        owns: impl Fn(&Submission) -> bool,
    ) -> Result<Option<LeftFiles>> {
        let Some(note) = LeftOnHost::read(folder)? else { return Ok(None) };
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
        host_setups.retain(|host_setup| {
            remote.shared_fs != SharedFs::None || host_setup.name() == note.host
        });
        host_setups.sort_by_key(|host_setup| host_setup.name() != note.host);
        if host_setups.is_empty() {
            return Err(unknown());
        }
        let (run, top) = (runs.get(index)?, Store::elsewhere(Path::new("")));
        let attempt = AttemptName { id: run.id.clone(), submission: number, attempt: note.attempt };
        let place = if note.is_success { top.destination(&run) } else { attempt.folder(&top).0 };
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
            wanted: patterns.map(|patterns| FetchFilter::new(patterns)).transpose()?,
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
        self.host_setups.first().is_some_and(|holder| sees(target, remote, &self.target, holder))
    }

    /// The note goes only when all files are on disk here.
    pub fn bring(&self, links: &mut Links, store: &Store) -> Result<()> {
        let lock = File::create(openssh::runtime_file(&store.root().to_string_lossy(), "rest")?)?;
        lock.lock()?;
        // Another command may have brought it meanwhile, or have moved it to the trash.
        if LeftOnHost::read(&self.folder)?.is_none() {
            return Ok(());
        }
        self.on_any(links, |link, source| {
            let pair = (source.to_owned(), self.folder.clone());
            self.count_there(link, source, |from| {
                let mut transfer =
                    Transfer { from, to: &mut OwnDisk, same: SkipRule::Size, deadline: None };
                transfer.copy(std::slice::from_ref(&pair)).map(drop)
            })
        })?;
        files::sync_all(&self.folder)?;
        if LeftOnHost::read(&self.folder)?.is_none() {
            let message = format!("{} was moved while its files came", self.folder.display());
            let help = "delete what is in its place, move it back, and fetch again";
            return Err(Error::Unavailable(UserError::new(message, help)));
        }
        left_on_host::clear(&self.folder)?;
        Ok(files::sync(&self.folder)?)
    }

    /// Fails if files are gone, as after a purge of a cluster's scratch.
    fn check(&self, links: &mut Links) -> Result<()> {
        self.on_any(links, |link, source| {
            self.count_there(link, source, |sieve| sieve.contents(source).map(drop))
        })
    }

    fn delete(&self, links: &mut Links) -> Result<()> {
        match self.may_delete {
            true => self.on_any(links, |link, source| link.remove(vec![source.to_owned()])),
            false => Ok(()),
        }
    }

    /// `work` lists the source through the sieve, which counts what is still there.
    fn count_there(
        &self,
        link: &mut Link,
        source: &Path,
        work: impl FnOnce(&mut FilteredDisk<'_>) -> Result<()>,
    ) -> Result<()> {
        let rules = self.wanted.iter().map(|wanted| (source.to_owned(), wanted)).collect();
        let part = FetchPart::Rest(&self.note.unreadable);
        let mut sieve = FilteredDisk { link, part, rules, rests: HashMap::new() };
        work(&mut sieve)?;
        let rest = sieve.rests.remove(source).unwrap_or_default();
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

    /// If no host can do it, gives the trouble of the first.
    fn on_any(
        &self,
        links: &mut Links,
        work: impl Fn(&mut Link, &Path) -> Result<()> + Sync,
    ) -> Result<()> {
        let mut first = None;
        for host_setup in &self.host_setups {
            let source = host_setup.store.join(&self.place);
            match links.on_one(&host_setup.host, |link| work(link, &source)) {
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

/// Whether every host of a submission to `target` has the tree of `holder`, a host of `theirs`.
pub fn sees(target: &str, remote: &Remote, theirs: &str, holder: &HostSetup) -> bool {
    let is_drive = remote.shared_fs == SharedFs::Hosts && target == theirs;
    let shares =
        |own: &HostSetup| own.store == holder.store && (is_drive || own.name() == holder.name());
    remote.host_setups.iter().all(shares)
}

/// For a submission that was being made while another command fetched what it comes after.
pub fn complete_inputs(links: &mut Links, watch: &RemoteSubmission) -> Result<()> {
    let mut finder = LeftOnHostIndex::new(&watch.store);
    for (_, saves) in watch.outputs()? {
        let folder = watch.store.root().join(files::parent(&saves));
        if let Some(rest) = finder.find(&folder, |_| false)?
            && !rest.is_seen_by(&watch.submission.owner.target, &watch.remote)
        {
            rest.bring(links, &watch.store)?;
        }
    }
    Ok(())
}

impl Ssh {
    /// Makes these folders of runs whole. Gives the troubles of those that are not.
    pub fn fetch_rest(&self, store: &Store, folders: &[PathBuf]) -> Vec<Error> {
        self.with_each(store, folders, |rest| self.take(store, rest))
    }

    /// Sees to it that a submission can read all files of the results that it comes after.
    pub fn ready_inputs(
        &self,
        store: &Store,
        folders: &[PathBuf],
        submission: &Submission,
        announce: impl Fn(),
    ) -> Result<()> {
        let target = &submission.owner.target;
        let troubles = self.with_each(store, folders, |rest| {
            if submission.remote.as_ref().is_some_and(|remote| rest.is_seen_by(target, remote)) {
                return rest.check(&mut self.remote_sync.borrow_mut().links);
            }
            announce();
            self.take(store, rest)
        });
        troubles.into_iter().next().map_or(Ok(()), |error| {
            let message = format!("a job that comes after it needs {error}");
            Err(Error::Unavailable(UserError::new(message, error.help())))
        })
    }

    /// Deletes what these folders have on hosts. Gives the troubles of those that still have it.
    pub fn delete_rest(&self, store: &Store, folders: &[PathBuf]) -> Vec<Error> {
        self.with_each(store, folders, |rest| {
            rest.delete(&mut self.remote_sync.borrow_mut().links).map_err(|error| {
                let paths =
                    rest.host_setups.iter().map(|host_setup| host_setup.store.join(&rest.place));
                let path: PathBuf = paths.take(1).collect();
                let help = format!("delete {} there yourself", path.display());
                Error::Unavailable(UserError::new(error.to_string(), help))
            })
        })
    }

    fn take(&self, store: &Store, rest: &LeftFiles) -> Result<()> {
        rest.bring(&mut self.remote_sync.borrow_mut().links, store)?;
        let mut remote_sync = self.sync(store)?;
        remote_sync.refresh()?;
        // Such a submission deletes it when it ends.
        let is_read =
            |watch: &RemoteSubmission| watch.comes_after(&rest.id.job) && watch.is_pending();
        let is_input = rest.note.is_success && remote_sync.watches.values().any(is_read);
        if !is_input && left_on_host::is_whole(&rest.folder) {
            // What cannot be deleted is only a second copy.
            let _ = rest.delete(&mut remote_sync.links);
        }
        Ok(())
    }

    fn with_each(
        &self,
        store: &Store,
        folders: &[PathBuf],
        work: impl Fn(&LeftFiles) -> Result<()>,
    ) -> Vec<Error> {
        let mut finder = LeftOnHostIndex::new(store);
        let mut one = |folder: &Path| {
            let is_original =
                |submission: &_| self.ownership(store, submission) == Ownership::Original;
            let rest = finder.find(folder, is_original)?;
            rest.as_ref().map_or(Ok(()), &work)
        };
        folders.iter().filter_map(|folder| one(folder).err()).collect()
    }
}
