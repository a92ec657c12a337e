//! The numbered entries of a ledger.
//!
//! An entry is put together elsewhere and renamed to the next number. That fails if someone else
//! took the number first, so whoever succeeds has planned against all that came before.

use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::run::RunId;
use labq_core::submission::{Entry, PlannedRun, Submission};

use crate::files::{self, Scratch};
use crate::{Error, Result, Store, parallel};

const ENTRY_FILE: &str = "entry.json";
const RUNS_FILE: &str = "runs.jsonl";
const AFTER_FOLDER: &str = "after";

pub fn entry_folder(store: &Store, number: u32) -> PathBuf {
    store.ledger().join(format!("{number:06}"))
}

/// Has a folder for each job that a submission's runs come after.
pub fn after_folder(store: &Store, number: u32) -> PathBuf {
    entry_folder(store, number).join(AFTER_FOLDER)
}

pub fn numbers(store: &Store) -> Result<Vec<u32>> {
    let listed = files::entries(&store.ledger())?;
    let mut numbers: Vec<u32> =
        listed.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

pub fn read_entry(store: &Store, number: u32) -> Result<Entry> {
    files::read_json(&entry_folder(store, number).join(ENTRY_FILE))
}

/// `None` if the number is free, or belongs to something other than this token's submission.
pub fn read_submission(store: &Store, number: u32, token: &str) -> Result<Option<Submission>> {
    match read_entry(store, number) {
        Ok(Entry::Submit(submission)) if submission.token == token => Ok(Some(*submission)),
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(None),
    }
}

pub fn has_entry(store: &Store, number: u32) -> bool {
    files::exists(&entry_folder(store, number))
}

/// What a host needs of an entry, as names and texts.
pub fn export(store: &Store, number: u32) -> Result<Vec<(String, String)>> {
    let read = |name: &str| {
        Ok((name.to_owned(), fs::read_to_string(entry_folder(store, number).join(name))?))
    };
    [ENTRY_FILE, RUNS_FILE].into_iter().map(read).collect()
}

/// Stores an exported entry under its number, unless it is there.
pub fn import(store: &Store, number: u32, exported: &[(String, String)]) -> Result<()> {
    let mut draft = Draft::empty(store)?;
    for (name, text) in exported {
        draft.add(name, |file| file.write_all(text.as_bytes()))?;
    }
    draft.commit(number).map(drop)
}

/// The links of an entry's `after` folder: each by its path in there, with where it leads.
pub fn read_outputs(store: &Store, number: u32) -> Result<Vec<(PathBuf, PathBuf)>> {
    let mut links = Vec::new();
    for job in files::entries(&after_folder(store, number))? {
        for link in files::entries(&job.path())? {
            links.push((
                Path::new(&job.file_name()).join(link.file_name()),
                fs::read_link(link.path())?,
            ));
        }
    }
    Ok(links)
}

pub fn read_runs(store: &Store, number: u32) -> Result<Vec<PlannedRun>> {
    let path = entry_folder(store, number).join(RUNS_FILE);
    let text = fs::read_to_string(&path)?;
    let parsed =
        parallel::map(&text.lines().collect::<Vec<_>>(), |line| serde_json::from_str(line));
    parsed.into_iter().map(|run| run.map_err(|cause| Error::damaged(&path, cause))).collect()
}

/// A submission's runs, read one at a time, since there may be a million.
#[derive(Debug)]
pub struct RunList {
    file: fs::File,
    /// Where each line starts, and where the last one ends.
    bounds: Vec<u64>,
}

impl RunList {
    pub fn open(store: &Store, number: u32) -> Result<Self> {
        let mut reader =
            BufReader::new(fs::File::open(entry_folder(store, number).join(RUNS_FILE))?);
        let (mut bounds, mut end) = (vec![0], 0);
        while let length @ 1.. = reader.skip_until(b'\n')? {
            end += length as u64;
            bounds.push(end);
        }
        Ok(Self { file: reader.into_inner(), bounds })
    }

    pub fn count(&self) -> u32 {
        self.bounds.len() as u32 - 1
    }

    pub fn get(&self, index: u32) -> Result<PlannedRun> {
        let Some(&[start, end]) = self.bounds.get(index as usize..index as usize + 2) else {
            return Err(Error::damaged(self.file.path(), format!("it has no run {index}")));
        };
        let mut line = vec![0; (end - start) as usize];
        self.file.file().read_exact_at(&mut line, start)?;
        serde_json::from_slice(&line).map_err(|cause| Error::damaged(self.file.path(), cause))
    }
}

/// An entry that has no number yet.
#[derive(Debug)]
pub struct Draft<'a> {
    store: &'a Store,
    /// They stay open, since NFS reports a failed write only to whoever made it.
    unflushed: Vec<fs::File>,
    folder: Scratch,
}

impl<'a> Draft<'a> {
    fn empty(store: &'a Store) -> Result<Self> {
        store.create()?;
        Ok(Self { store, unflushed: Vec::new(), folder: Scratch::folder_in(&store.scratch())? })
    }

    pub fn new(store: &'a Store, entry: &Entry) -> Result<Self> {
        let mut draft = Self::empty(store)?;
        draft.add(ENTRY_FILE, |file| Ok(serde_json::to_writer(file, entry)?))?;
        Ok(draft)
    }

    pub fn set_runs<'r>(&mut self, runs: impl IntoIterator<Item = &'r PlannedRun>) -> Result<()> {
        self.add(RUNS_FILE, |file| {
            runs.into_iter().try_for_each(|run| {
                serde_json::to_writer(&mut *file, run)?;
                file.write_all(b"\n")
            })
        })
    }

    fn add(
        &mut self,
        name: &str,
        write: impl FnOnce(&mut BufWriter<fs::File>) -> io::Result<()>,
    ) -> Result<()> {
        let mut writer = BufWriter::new(fs::File::create(self.folder.path().join(name))?);
        write(&mut writer)?;
        self.unflushed.push(writer.into_inner().map_err(io::Error::from)?);
        Ok(())
    }

    /// Fills `{after.JOB}` with a link to each run's `saves/`, whether or not it exists yet.
    pub fn link_outputs(&self, job: &str, runs: &[(RunId, PathBuf)]) -> Result<()> {
        let folder = self.folder.path().join(AFTER_FOLDER).join(job);
        fs::create_dir_all(&folder)?;
        for (id, run_folder) in runs {
            fs::os::unix::fs::symlink(run_folder.join("saves"), folder.join(id.to_string()))?;
        }
        Ok(files::sync(&folder)?)
    }

    /// False if another entry has taken the number: look again, and plan again.
    pub fn commit(self, number: u32) -> Result<bool> {
        self.commit_after(|| Ok(()), number)
    }

    /// The same, once `groundwork` has succeeded. That is done while the files are flushed, so
    /// that all share one wait for the disk.
    pub fn commit_after(
        self,
        groundwork: impl FnOnce() -> Result<()>,
        number: u32,
    ) -> Result<bool> {
        let (laid, flushed) = parallel::beside(groundwork, &self.unflushed, fs::File::sync_all);
        laid?;
        flushed.into_iter().collect::<io::Result<()>>()?;
        // Samba does not rename a folder in which files are open.
        drop(self.unflushed);
        let draft: &Path = self.folder.path();
        files::sync(draft)?;
        if !files::commit_once(draft, &entry_folder(self.store, number))? {
            return Ok(false);
        }
        files::sync(&self.store.ledger())?;
        Ok(true)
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

        assert_eq!(drafts.map(|draft| draft.commit(1).unwrap()), [true, false]);
        assert_eq!(read_entry(&store, 1).unwrap(), first);
        assert!(files::entries(&store.scratch()).unwrap().is_empty());
    }

    #[test]
    fn nothing_is_committed_when_the_groundwork_fails() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let draft = Draft::new(&store, &Entry::Restore { ledger_refs: vec![] }).unwrap();

        assert!(draft.commit_after(|| Err(io::Error::other("no room").into()), 1).is_err());

        assert!(!has_entry(&store, 1));
        assert!(files::entries(&store.scratch()).unwrap().is_empty());
    }
}
