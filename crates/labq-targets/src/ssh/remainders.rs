//! What a job's `fetch` has left on hosts: bringing it home, and deleting it with the trash.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::path::{Path, PathBuf};

use labq_core::Refusal;
use labq_core::remote::{Remote, Sharing, Station};
use labq_core::run::RunId;
use labq_core::submission::Submission;
use labq_core::text::count;
use labq_core::wanted::Wanted;
use labq_store::attempt::AttemptName;
use labq_store::ledger::{self, RunList};
use labq_store::remainder::{self, NOTE_FILE, Remainder};
use labq_store::transfer::{Disk, OwnDisk, Same, Transfer};
use labq_store::{Error, Result, Tree, files};

use super::link::{Link, Links};
use super::ownership::Ownership;
use super::sieve::{Part, Sieve};
use super::watch::Watch;
use super::{Ssh, openssh};

/// A run's folder here that lacks files, and where they are.
#[derive(Debug)]
pub struct Rest {
    folder: PathBuf,
    note: Remainder,
    id: RunId,
    /// `None` for a job without `fetch`.
    wanted: Option<Wanted>,
    target: String,
    /// Those that can give it, the one that gave the other files first.
    stations: Vec<Station>,
    /// Relative to their tree.
    place: PathBuf,
    /// False for a copy of the run or of the project, which must leave the original its files.
    may_delete: bool,
}

/// Looks notes up in the ledger, and reads each entry once.
pub struct Finder<'a> {
    tree: &'a Tree,
    entries: HashMap<(u32, String), (Submission, RunList)>,
}

impl<'a> Finder<'a> {
    pub fn new(tree: &'a Tree) -> Self {
        Self { tree, entries: HashMap::new() }
    }

    /// `None` for a folder that is whole.
    pub fn find(
        &mut self,
        folder: &Path,
        owns: impl Fn(&Submission) -> bool,
    ) -> Result<Option<Rest>> {
        let Some(note) = Remainder::read(folder)? else { return Ok(None) };
        let unknown = || {
            Error::Unavailable(Refusal::new(
                format!(
                    "{} lacks files that this project's ledger knows nothing of",
                    folder.display()
                ),
                format!(
                    "fetch them in the project that made it, or delete its {NOTE_FILE} to do without"
                ),
            ))
        };
        let (number, index) = (note.ticket.submission, note.ticket.index);
        let (submission, runs) = match self.entries.entry((number, note.token.clone())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(free) => {
                let submission = ledger::read_submission(self.tree, number, &note.token)?;
                free.insert((submission.ok_or_else(unknown)?, RunList::open(self.tree, number)?))
            }
        };
        let patterns = submission.job_of(index).and_then(|job| job.fetch.as_ref());
        let remote = submission.remote.as_ref().ok_or_else(unknown)?;
        let mut stations = remote.stations.clone();
        stations
            .retain(|station| remote.sharing != Sharing::Nothing || station.name() == note.host);
        stations.sort_by_key(|station| station.name() != note.host);
        if stations.is_empty() {
            return Err(unknown());
        }
        let (run, top) = (runs.get(index)?, Tree::elsewhere(Path::new("")));
        let attempt = AttemptName { id: run.id.clone(), submission: number, attempt: note.attempt };
        let place = if note.is_success { top.destination(&run) } else { attempt.folder(&top).0 };
        let in_trash = match note.is_success {
            true => Path::new(&run.id.job).join(&run.folder).join(&run.name),
            false => place.file_name().unwrap_or_default().into(),
        };
        let is_original = *folder == self.tree.root().join(&place)
            || (self.tree.is_trash(folder) && folder.ends_with(in_trash));
        Ok(Some(Rest {
            folder: folder.to_owned(),
            place,
            id: run.id,
            wanted: patterns.map(|patterns| Wanted::new(patterns)).transpose()?,
            target: submission.owner.target.clone(),
            stations,
            may_delete: is_original && owns(submission),
            note,
        }))
    }
}

impl Rest {
    /// Whether the runs of a submission to `target` read these files where they lie.
    pub fn is_seen_by(&self, target: &str, remote: &Remote) -> bool {
        self.stations.first().is_some_and(|holder| sees(target, remote, &self.target, holder))
    }

    /// The note goes only when all files are on disk here.
    pub fn bring(&self, links: &mut Links, tree: &Tree) -> Result<()> {
        let lock = File::create(openssh::runtime_file(&tree.root().to_string_lossy(), "rest")?)?;
        lock.lock()?;
        // Another command may have brought it meanwhile, or have moved it to the trash.
        if Remainder::read(&self.folder)?.is_none() {
            return Ok(());
        }
        self.on_any(links, |link, source| {
            let pair = (source.to_owned(), self.folder.clone());
            self.count_there(link, source, |from| {
                let mut transfer =
                    Transfer { from, to: &mut OwnDisk, same: Same::Size, deadline: None };
                transfer.copy(std::slice::from_ref(&pair)).map(drop)
            })
        })?;
        files::sync_all(&self.folder)?;
        if Remainder::read(&self.folder)?.is_none() {
            let message = format!("{} was moved while its files came", self.folder.display());
            let help = "delete what is in its place, move it back, and fetch again";
            return Err(Error::Unavailable(Refusal::new(message, help)));
        }
        remainder::clear(&self.folder)?;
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
        work: impl FnOnce(&mut Sieve<'_>) -> Result<()>,
    ) -> Result<()> {
        let rules = self.wanted.iter().map(|wanted| (source.to_owned(), wanted)).collect();
        let part = Part::Rest(&self.note.unreadable);
        let mut sieve = Sieve { link, part, rules, rests: HashMap::new() };
        work(&mut sieve)?;
        let rest = sieve.rests.remove(source).unwrap_or_default();
        if !rest.unreadable.is_empty() {
            return Err(Error::Unavailable(Refusal::new(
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
        Err(Error::Unavailable(Refusal::new(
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
        for station in &self.stations {
            let source = station.tree.join(&self.place);
            match links.on_one(&station.host, |link| work(link, &source)) {
                Ok(()) => return Ok(()),
                Err(error) => drop(first.get_or_insert(error)),
            }
        }
        first.map_or(Ok(()), |error| {
            let message = format!("the files of {} on {}: {error}", self.id, self.note.host);
            Err(Error::Unavailable(Refusal::new(message, error.help())))
        })
    }
}

/// Whether every host of a submission to `target` has the tree of `holder`, a host of `theirs`.
pub fn sees(target: &str, remote: &Remote, theirs: &str, holder: &Station) -> bool {
    let is_drive = remote.sharing == Sharing::Drive && target == theirs;
    let shares =
        |own: &Station| own.tree == holder.tree && (is_drive || own.name() == holder.name());
    remote.stations.iter().all(shares)
}

/// For a submission that was being made while another command fetched what it comes after.
pub fn complete_inputs(links: &mut Links, watch: &Watch) -> Result<()> {
    let mut finder = Finder::new(&watch.tree);
    for (_, saves) in watch.outputs()? {
        let folder = watch.tree.root().join(files::parent(&saves));
        if let Some(rest) = finder.find(&folder, |_| false)?
            && !rest.is_seen_by(&watch.submission.owner.target, &watch.remote)
        {
            rest.bring(links, &watch.tree)?;
        }
    }
    Ok(())
}

impl Ssh {
    /// Makes these folders of runs whole. Gives the troubles of those that are not.
    pub fn fetch_rest(&self, tree: &Tree, folders: &[PathBuf]) -> Vec<Error> {
        self.with_each(tree, folders, |rest| self.take(tree, rest))
    }

    /// Sees to it that a submission can read all files of the results that it comes after.
    pub fn ready_inputs(
        &self,
        tree: &Tree,
        folders: &[PathBuf],
        submission: &Submission,
        announce: impl Fn(),
    ) -> Result<()> {
        let target = &submission.owner.target;
        let troubles = self.with_each(tree, folders, |rest| {
            if submission.remote.as_ref().is_some_and(|remote| rest.is_seen_by(target, remote)) {
                return rest.check(&mut self.tour.borrow_mut().links);
            }
            announce();
            self.take(tree, rest)
        });
        troubles.into_iter().next().map_or(Ok(()), |error| {
            let message = format!("a job that comes after it needs {error}");
            Err(Error::Unavailable(Refusal::new(message, error.help())))
        })
    }

    /// Deletes what these folders have on hosts. Gives the troubles of those that still have it.
    pub fn delete_rest(&self, tree: &Tree, folders: &[PathBuf]) -> Vec<Error> {
        self.with_each(tree, folders, |rest| {
            rest.delete(&mut self.tour.borrow_mut().links).map_err(|error| {
                let paths = rest.stations.iter().map(|station| station.tree.join(&rest.place));
                let path: PathBuf = paths.take(1).collect();
                let help = format!("delete {} there yourself", path.display());
                Error::Unavailable(Refusal::new(error.to_string(), help))
            })
        })
    }

    fn take(&self, tree: &Tree, rest: &Rest) -> Result<()> {
        rest.bring(&mut self.tour.borrow_mut().links, tree)?;
        let mut tour = self.tour(tree)?;
        tour.refresh()?;
        // Such a submission deletes it when it ends.
        let is_read = |watch: &Watch| watch.comes_after(&rest.id.job) && watch.is_pending();
        let is_input = rest.note.is_success && tour.watches.values().any(is_read);
        if !is_input && remainder::is_whole(&rest.folder) {
            // What cannot be deleted is only a second copy.
            let _ = rest.delete(&mut tour.links);
        }
        Ok(())
    }

    fn with_each(
        &self,
        tree: &Tree,
        folders: &[PathBuf],
        work: impl Fn(&Rest) -> Result<()>,
    ) -> Vec<Error> {
        let mut finder = Finder::new(tree);
        let mut one = |folder: &Path| {
            let is_original =
                |submission: &_| self.ownership(tree, submission) == Ownership::Original;
            let rest = finder.find(folder, is_original)?;
            rest.as_ref().map_or(Ok(()), &work)
        };
        folders.iter().filter_map(|folder| one(folder).err()).collect()
    }
}
