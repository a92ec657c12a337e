//! The numbered entries of a ledger.
//!
//! An entry is put together elsewhere and renamed to the next number. That fails if someone else
//! took the number first, so whoever succeeds has planned against all that came before.

pub(crate) mod run_lines;

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use labq_core::run::RunId;
use labq_core::submission::{Entry, PlannedRun, Submission};

use crate::ports::{Commit, File, OpenMode, Scratch};
use crate::search_log::SearchLog;
use crate::{Error, Result, Store, files};

pub const ENTRY_FILE: &str = "entry.json";
pub(crate) const RUNS_FILE: &str = "runs.jsonl";
const AFTER_FOLDER: &str = "after";
const AFTER_COUNT: &str = "after-count";

pub fn entry_folder(store: &Store, number: u32) -> PathBuf {
    store.ledger().join(format!("{number:06}"))
}

pub fn entry_folders(store: &Store, numbers: &[u32]) -> Vec<PathBuf> {
    let ledger = store.ledger();
    numbers.iter().map(|number| ledger.join(format!("{number:06}"))).collect()
}

/// Returns the folder with a folder of links for each job that a submission's runs come after.
pub fn after_folder(store: &Store, number: u32) -> PathBuf {
    entry_folder(store, number).join(AFTER_FOLDER)
}

/// Returns the numbers of all entries, in ascending order.
pub fn numbers(store: &Store) -> Result<Vec<u32>> {
    let names = store.fs().text_names(&store.ledger())?;
    let mut numbers: Vec<u32> = names.iter().filter_map(|name| name.parse().ok()).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

pub fn read_entry(store: &Store, number: u32) -> Result<Entry> {
    store.fs().read_json(&entry_folder(store, number).join(ENTRY_FILE))
}

/// Reads the submission with this token. Returns `None` if the number is free or another entry's.
pub fn read_submission(store: &Store, number: u32, token: &str) -> Result<Option<Submission>> {
    match read_entry(store, number) {
        Ok(Entry::Submit(submission)) if submission.token == token => Ok(Some(*submission)),
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(None),
    }
}

pub fn has_entry(store: &Store, number: u32) -> bool {
    store.fs().exists(&entry_folder(store, number))
}

/// Whether a submission's entry has its files, which a site's purge may have taken.
pub fn is_whole(store: &Store, number: u32) -> bool {
    let folder = entry_folder(store, number);
    [ENTRY_FILE, RUNS_FILE].iter().all(|name| store.fs().exists_now(&folder.join(name)))
}

/// Puts back the files that an imported entry has lost, unless those that it has are another's.
pub fn restore(store: &Store, number: u32, exported: &[(String, String)]) -> Result<()> {
    let (fs, folder) = (store.fs(), entry_folder(store, number));
    let (kept, lost): (Vec<_>, Vec<_>) =
        exported.iter().partition(|(name, _)| fs.exists_now(&folder.join(name)));
    if kept.iter().all(|(name, text)| fs.holds(&folder.join(name), text.as_bytes())) {
        for (name, text) in lost {
            fs.replace(&folder.join(name), text.as_bytes())?;
        }
    }
    Ok(())
}

/// Returns the files of an entry that a host needs, as names and texts.
pub fn export(store: &Store, number: u32) -> Result<Vec<(String, String)>> {
    let read = |name: &str| {
        Ok((name.to_owned(), store.fs().read_to_string(&entry_folder(store, number).join(name))?))
    };
    [ENTRY_FILE, RUNS_FILE].into_iter().map(read).collect()
}

/// Stores an exported entry under its number, unless it is there.
pub fn import(store: &Store, number: u32, exported: &[(String, String)]) -> Result<()> {
    let (entry, others): (Vec<_>, Vec<_>) =
        exported.iter().partition(|(name, _)| name == ENTRY_FILE);
    let entry = entry.into_iter().flat_map(|(_, text)| text.bytes()).collect();
    let mut draft = Draft::with_entry(store, entry)?;
    for (name, text) in others {
        draft.add(name, |file| file.write_all(text.as_bytes()))?;
    }
    draft.commit(number).map(drop)
}

/// Reads the links in an entry's `after` folder, each as its path in there and its target.
pub fn read_outputs(store: &Store, number: u32) -> Result<Vec<(PathBuf, PathBuf)>> {
    let (fs, folder) = (store.fs(), after_folder(store, number));
    let mut links = Vec::new();
    for job in fs.names(&folder)? {
        for name in fs.names(&folder.join(&job))? {
            let link = Path::new(&job).join(name);
            let path = folder.join(&link);
            let target = fs.stored_link(&path, &fs.symlink_metadata(&path)?)?;
            links.push((link, target.ok_or_else(|| Error::damaged(&path, "it is no link"))?));
        }
    }
    Ok(links)
}

/// Gives a submission its `after` folder in a local folder, with these links and their targets.
pub fn place_outputs(local_dir: &Store, number: u32, links: &[(PathBuf, PathBuf)]) -> Result<()> {
    let fs = local_dir.fs();
    let draft = fs.scratch_folder_in(&local_dir.scratch())?;
    for (link, target) in links {
        let link = draft.path().join(link);
        fs.create_dir_all(files::parent(&link))?;
        fs.symlink(target, &link)?;
    }
    let place = after_folder(local_dir, number);
    fs.create_dir_all(files::parent(&place))?;
    fs.place_once(draft.path(), &place)?;
    // A purge leaves the folder and takes the links.
    for (link, target) in links.iter().filter(|(link, _)| !fs.exists_now(&place.join(link))) {
        fs.create_dir_all(files::parent(&place.join(link)))?;
        fs.symlink(target, &place.join(link))?;
    }
    Ok(())
}

/// Notes how many links a submission has on a host, so that it shows if a purge takes some.
pub fn note_output_count(local_dir: &Store, number: u32, count: usize) -> io::Result<()> {
    let (fs, path) = (local_dir.fs(), entry_folder(local_dir, number).join(AFTER_COUNT));
    if fs.holds(&path, count.to_string().as_bytes()) {
        return Ok(());
    }
    fs.create_dir_all(files::parent(&path))?;
    fs.replace(&path, count.to_string().as_bytes())
}

/// Whether a submission on a host lacks some of its links.
pub fn has_lost_outputs(local_dir: &Store, number: u32) -> Result<bool> {
    let (fs, path) = (local_dir.fs(), entry_folder(local_dir, number).join(AFTER_COUNT));
    fs.exists_now(&path);
    let noted: Option<usize> = fs.read_optional_json(&path)?;
    let present = read_outputs(local_dir, number)?.len();
    Ok(noted.is_none_or(|noted| present < noted))
}

/// Repeats a local submission's `after` folder in its local folder.
pub fn copy_outputs(store: &Store, local_dir: &Store, number: u32) -> Result<()> {
    let links = read_outputs(store, number)?;
    // A project that was restored from a backup gives out its numbers again.
    let present = read_outputs(local_dir, number)?;
    if BTreeSet::from_iter(&present) == BTreeSet::from_iter(&links) {
        return Ok(());
    }
    if !present.is_empty() {
        local_dir.fs().remove(&after_folder(local_dir, number))?;
    }
    place_outputs(local_dir, number, &links)
}

/// Reads a submission's runs, with the parameters that a search has drawn for them.
pub fn read_runs(store: &Store, number: u32) -> Result<Vec<PlannedRun>> {
    let mut runs = Vec::new();
    run_lines::read_all(store, number, |_, run| runs.push(run))?;
    Ok(runs)
}

fn add_draw(log: &SearchLog, index: u32, run: &mut PlannedRun) -> Result<()> {
    if run.is_undrawn
        && let Some(params) = log.drawn(index)?
    {
        run.set_drawn(params);
    }
    Ok(())
}

/// A submission's runs, read one at a time, since there may be a million.
#[derive(Debug)]
pub struct RunList {
    path: PathBuf,
    file: Box<dyn File>,
    /// Where each line starts, and where the last one ends.
    bounds: Vec<u64>,
    search_log: SearchLog,
}

impl RunList {
    pub fn open(store: &Store, number: u32) -> Result<Self> {
        let path = entry_folder(store, number).join(RUNS_FILE);
        let mut reader = BufReader::new(store.fs().open(&path, OpenMode::Read)?);
        let (mut bounds, mut end) = (vec![0], 0);
        while let length @ 1.. = reader.skip_until(b'\n')? {
            end += length as u64;
            bounds.push(end);
        }
        Ok(Self {
            path,
            file: reader.into_inner(),
            bounds,
            search_log: SearchLog::of(store, number),
        })
    }

    pub fn count(&self) -> u32 {
        self.bounds.len() as u32 - 1
    }

    /// Reads a run, with the parameters that a search has drawn for it.
    pub fn get(&self, index: u32) -> Result<PlannedRun> {
        let Some(&[start, end]) = self.bounds.get(index as usize..index as usize + 2) else {
            return Err(Error::damaged(&self.path, format!("it has no run {index}")));
        };
        let mut line = vec![0; (end - start) as usize];
        self.file.read_exact_at(&mut line, start)?;
        let mut run =
            serde_json::from_slice(&line).map_err(|cause| Error::damaged(&self.path, cause))?;
        add_draw(&self.search_log, index, &mut run)?;
        Ok(run)
    }
}

/// An entry that has no number yet.
#[derive(Debug)]
pub struct Draft<'a> {
    store: &'a Store,
    /// The written files. They stay open, since NFS reports a failed write only to its writer.
    unflushed: Vec<Box<dyn File>>,
    folder: Scratch,
    /// The content of its entry file, by which it is known once it is in place.
    entry: Vec<u8>,
}

impl<'a> Draft<'a> {
    pub fn new(store: &'a Store, entry: &Entry) -> Result<Self> {
        Self::with_entry(store, serde_json::to_vec(entry).map_err(io::Error::from)?)
    }

    fn with_entry(store: &'a Store, entry: Vec<u8>) -> Result<Self> {
        store.create()?;
        let folder = store.fs().scratch_folder_in(&store.scratch())?;
        let mut draft = Self { store, unflushed: Vec::new(), folder, entry: Vec::new() };
        draft.add(ENTRY_FILE, |file| file.write_all(&entry))?;
        draft.entry = entry;
        Ok(draft)
    }

    pub fn set_runs<'r>(&mut self, runs: impl IntoIterator<Item = &'r PlannedRun>) -> Result<()> {
        self.add(RUNS_FILE, |file| {
            for run in runs {
                serde_json::to_writer(&mut *file, run)?;
                file.write_all(b"\n")?;
            }
            Ok(())
        })
    }

    fn add(
        &mut self,
        name: &str,
        write: impl FnOnce(&mut BufWriter<Box<dyn File>>) -> io::Result<()>,
    ) -> Result<()> {
        let file = self.store.fs().open(&self.folder.path().join(name), OpenMode::Truncate)?;
        let mut writer = BufWriter::new(file);
        write(&mut writer)?;
        self.unflushed.push(writer.into_inner().map_err(io::Error::from)?);
        Ok(())
    }

    /// Fills `{after.JOB}` with a link to each run's `saves/`, whether or not it exists yet.
    pub fn link_outputs(&self, job: &str, runs: &[(RunId, PathBuf)]) -> Result<()> {
        let folder = self.folder.path().join(AFTER_FOLDER).join(job);
        let fs = self.store.fs();
        fs.create_dir_all(&folder)?;
        for (id, run_folder) in runs {
            fs.store_link(&run_folder.join("saves"), &folder.join(id.to_string()))?;
        }
        Ok(fs.sync(&folder)?)
    }

    /// Puts the entry in the ledger under a number, unless another entry has taken that.
    pub fn commit(self, number: u32) -> Result<Commit> {
        self.commit_after(|| Ok(()), number)
    }

    /// Commits once `prepare` has succeeded, which runs while the files are flushed.
    pub fn commit_after(
        self,
        mut prepare: impl FnMut() -> Result<()>,
        number: u32,
    ) -> Result<Commit> {
        let fs = self.store.fs();
        let mut prepared = Ok(());
        let flushed = fs.sync_during(&self.unflushed, &mut || prepared = prepare());
        prepared?;
        flushed?;
        // Samba does not rename a folder in which files are open.
        drop(self.unflushed);
        fs.sync(self.folder.path())?;
        let place = entry_folder(self.store, number);
        let is_ours = || fs.holds(&place.join(ENTRY_FILE), &self.entry);
        let commit = fs.commit_once(self.folder.path(), &place, is_ours)?;
        if commit == Commit::Won {
            fs.sync(&self.store.ledger())?;
        }
        Ok(commit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_taken_once() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let (first, second) = (
            Entry::Remove { at: jiff::Timestamp::UNIX_EPOCH, runs: vec![] },
            Entry::Restore { ledger_refs: vec![] },
        );
        let drafts = [&first, &second].map(|entry| Draft::new(&store, entry).unwrap());

        assert_eq!(drafts.map(|draft| draft.commit(1).unwrap()), [Commit::Won, Commit::Lost]);
        assert_eq!(read_entry(&store, 1).unwrap(), first);
        assert!(store.fs().names(&store.scratch()).unwrap().is_empty());
    }

    #[test]
    fn nothing_is_committed_when_the_groundwork_fails() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let draft = Draft::new(&store, &Entry::Restore { ledger_refs: vec![] }).unwrap();

        assert!(draft.commit_after(|| Err(io::Error::other("no room").into()), 1).is_err());

        assert!(!has_entry(&store, 1));
        assert!(store.fs().names(&store.scratch()).unwrap().is_empty());
    }
}
