//! The search log: what the runs of a submission have drawn and reported.
//!
//! Each update of a run's observation is a folder that is renamed into place, and never changes.
//! So of two who draw for one run the first wins, and logs on several machines merge by copying.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use labq_core::search::Observation;
use labq_core::value::Params;
use serde::{Deserialize, Serialize};

use crate::cluster::commit_file;
use crate::ports::Commit;
use crate::{Error, Result, Store, files, ledger};

const OBSERVATION_FILE: &str = "observation.json";

/// One state of a run's observation. Of a run's updates, the greatest counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Update {
    /// The run's index in its submission.
    pub run: u32,
    pub attempt: u32,
    /// It counts the updates that the attempt has written.
    pub number: u32,
}

impl Update {
    /// Returns a run's first update, which has only its parameters.
    fn draw(run: u32) -> Self {
        Self { run, attempt: 0, number: 0 }
    }

    fn parse(name: &str) -> Option<Self> {
        let mut numbers = name.splitn(3, '.').map(|part| part.parse().ok());
        Some(Self { run: numbers.next()??, attempt: numbers.next()??, number: numbers.next()?? })
    }
}

/// The search log of one submission in one store.
#[derive(Debug, Clone)]
pub struct SearchLog {
    store: Store,
    folder: PathBuf,
}

impl SearchLog {
    pub fn of(store: &Store, submission: u32) -> Self {
        Self {
            store: store.clone(),
            folder: ledger::entry_folder(store, submission).join("search"),
        }
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    fn place(&self, Update { run, attempt, number }: Update) -> PathBuf {
        self.folder.join(format!("{run}.{attempt}.{number}"))
    }

    /// Makes the log's folder, but no ledger entry that has gone.
    fn create(&self) -> io::Result<()> {
        match self.store.fs().create_dir(&self.folder) {
            Err(error) if !files::is_taken(&error) => Err(error),
            _ => Ok(()),
        }
    }

    /// Returns the latest update of each run that has one.
    pub fn latest(&self) -> io::Result<BTreeMap<u32, Update>> {
        let fs = self.store.fs();
        if !fs.exists_now(&self.folder) {
            return Ok(BTreeMap::new());
        }
        fs.drop_cached_names(&self.folder);
        let names = fs.text_names(&self.folder)?;
        let mut all: Vec<Update> = names.iter().filter_map(|name| Update::parse(name)).collect();
        all.sort_unstable();
        Ok(all.into_iter().map(|update| (update.run, update)).collect())
    }

    /// Reads an update. It is `None` if it is not there, or if a purge has left only its folder.
    pub fn read(&self, update: Update) -> Result<Option<Observation>> {
        let (fs, path) = (self.store.fs(), self.place(update).join(OBSERVATION_FILE));
        if fs.exists_now(&path) { fs.read_optional_json(&path) } else { Ok(None) }
    }

    /// Reads those of these updates that are there.
    pub fn read_all(
        &self,
        updates: impl IntoIterator<Item = Update>,
    ) -> Result<Vec<(Update, Observation)>> {
        let read = |update| self.read(update).map(|it| Some((update, it?))).transpose();
        updates.into_iter().filter_map(read).collect()
    }

    /// Returns a run's parameters, if they have been drawn.
    pub fn drawn(&self, run: u32) -> Result<Option<Params>> {
        Ok(self.read(Update::draw(run))?.map(|observation| observation.params))
    }

    /// Records a run's parameters for good, and returns them, or those that were recorded first.
    pub fn commit_draw(&self, run: u32, config: u32, params: Params) -> Result<Params> {
        self.add(Update::draw(run), &Observation::new(config, params))?;
        self.sync()?;
        let unseen = || Error::damaged(&self.place(Update::draw(run)), "it has no parameters");
        self.drawn(run)?.ok_or_else(unseen)
    }

    /// Adds an update, unless it is there.
    pub fn add(&self, update: Update, observation: &Observation) -> io::Result<()> {
        self.create()?;
        let json = serde_json::to_vec(observation)?;
        commit_file(self.store.fs(), &self.place(update), OBSERVATION_FILE, &json).map(drop)
    }

    /// Adds updates from another machine's log for good, each with its run's draw.
    pub fn import(&self, observations: &[(Update, Observation)]) -> Result<()> {
        for (update, observation) in observations {
            if self.drawn(update.run)?.is_none() {
                let draw = Observation::new(observation.config, observation.params.clone());
                self.add(Update::draw(update.run), &draw)?;
            }
            self.add(*update, observation)?;
        }
        if observations.is_empty() { Ok(()) } else { Ok(self.sync()?) }
    }

    /// Takes a configuration of a job for one run, which keeps runs that draw at the same time apart.
    pub fn claim(&self, job: &str, values: &Params) -> io::Result<Commit> {
        self.create()?;
        let hash = labq_core::short_hash(format!("{job}\0{}", values.identity()));
        self.store.fs().create_once(&self.folder.join(format!("taken-{hash}")))
    }

    fn sync(&self) -> io::Result<()> {
        self.store.fs().sync(&self.folder)?;
        self.store.fs().sync(files::parent(&self.folder))
    }
}

/// Returns the updates in `own` that are later than those in `other`.
pub fn ahead(own: &BTreeMap<u32, Update>, other: &BTreeMap<u32, Update>) -> Vec<Update> {
    own.values().copied().filter(|it| other.get(&it.run) < Some(it)).collect()
}

#[cfg(test)]
mod tests {
    use labq_core::value::Value;

    use super::*;

    fn log_in(folder: &tempfile::TempDir) -> SearchLog {
        let store = Store::open(folder.path()).unwrap();
        fs_err::create_dir_all(ledger::entry_folder(&store, 1)).unwrap();
        SearchLog::of(&store, 1)
    }

    #[test]
    fn the_first_draw_stands_and_travels_with_any_later_update() {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [here, there] = folders.each_ref().map(log_in);
        let params = |x| Params::from_iter([("x", Value::Int(x))]);
        assert_eq!(here.commit_draw(4, 5, params(1)).unwrap(), params(1));
        assert_eq!(here.commit_draw(4, 5, params(2)).unwrap(), params(1));

        for number in [10, 9] {
            let observation = Observation { length: number, ..Observation::new(5, params(1)) };
            here.add(Update { run: 4, attempt: 1, number }, &observation).unwrap();
        }
        let news = here.read_all(ahead(&here.latest().unwrap(), &there.latest().unwrap())).unwrap();
        assert_eq!(news.iter().map(|(_, it)| it.length).collect::<Vec<_>>(), [10]);
        there.import(&news).unwrap();
        assert_eq!(there.drawn(4).unwrap(), Some(params(1)));
        assert_eq!(there.latest().unwrap(), here.latest().unwrap());
    }
}
