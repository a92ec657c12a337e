//! Which job arrays were submitted for each worker group.
//!
//! An array's place is `hires/<group>.<number>/`, which holds its id. Whoever submits the array
//! writes that, and so does each of its workers as it starts. An array that finds another's id
//! there is a duplicate, as after an `sbatch` whose answer was lost.

use std::io;
use std::path::{Path, PathBuf};

use labq_core::slurm::listing::array_of;
use labq_core::slurm::scaling::JobArray;

use super::commit_file;
use crate::ports::{Commit, Fs};
use crate::{Store, files};

pub(super) const ARRAYS: &str = "hires";
const LEFT: &str = ".left";
const ID_FILE: &str = "array";

/// Something that has happened to a job array. Each is an empty file.
#[derive(Debug, Clone, Copy)]
pub enum ArrayFlag {
    /// One of its workers has got as far as looking for a run.
    Begun,
    /// labq has cancelled its pending workers.
    CancelledByLabq,
    /// One of its workers has found nothing left to claim.
    Drained,
    /// One of its workers has found all of its group's runs ended.
    Finished,
    /// One of its workers has reconciled in this period of time.
    Reconciled(i64),
}

/// The job arrays of one submission.
#[derive(Debug)]
pub struct ArrayRegistry {
    fs: Fs,
    folder: PathBuf,
    /// The known arrays, sorted by group and then by number.
    arrays: Vec<JobArray>,
}

impl ArrayRegistry {
    pub fn read(store: &Store, submission: u32) -> io::Result<Self> {
        let folder = super::folder(store, submission).join(ARRAYS);
        let mut registry = Self { fs: store.fs(), folder, arrays: Vec::new() };
        for name in registry.fs.text_names(&registry.folder)? {
            if let Some((group, number)) = name.split_once('.')
                && let (Ok(group), Ok(number)) = (group.parse(), number.parse())
                && let Some((id, workers)) = registry.read_id(&registry.folder.join(&name))?
            {
                registry.arrays.push(JobArray { group, number, id, workers, ..Default::default() });
            }
        }
        registry.arrays.sort_by_key(|array| (array.group, array.number));
        registry.refresh_flags()?;
        Ok(registry)
    }

    /// Reads the id and the size of the array that is registered at `place`.
    fn read_id(&self, place: &Path) -> io::Result<Option<(String, u32)>> {
        let text = files::optional(self.fs.read_to_string(&place.join(ID_FILE)))?;
        let fields = text.as_ref().and_then(|text| text.trim().split_once(' '));
        Ok(fields.map(|(id, workers)| (id.to_owned(), workers.parse().unwrap_or(1))))
    }

    /// Reads the flags of the known arrays again. It learns of no new array.
    pub fn refresh_flags(&mut self) -> io::Result<()> {
        // With a flag hidden by a cache, labq would take its own cancel for somebody else's.
        self.fs.drop_cached_names(&self.folder);
        let names = self.fs.text_names(&self.folder)?;
        for array in &mut self.arrays {
            let has = |flag| names.contains(&flag_name(array.group, array.number, flag));
            array.has_begun = has(ArrayFlag::Begun);
            array.is_cancelled_by_labq = has(ArrayFlag::CancelledByLabq);
            let leavers = names.iter().filter_map(|name| name.strip_suffix(LEFT));
            array.exiting_workers =
                leavers.filter(|id| array_of(id) == array.id).map(str::to_owned).collect();
        }
        Ok(())
    }

    pub fn all(&self) -> &[JobArray] {
        &self.arrays
    }

    /// Returns a group's arrays, oldest first.
    pub fn of(&self, group: usize) -> &[JobArray] {
        let bound = |group: usize| self.arrays.partition_point(|array| array.group < group);
        &self.arrays[bound(group)..bound(group + 1)]
    }

    pub fn next_number(&self, group: usize) -> u32 {
        self.of(group).last().map_or(1, |last| last.number + 1)
    }

    /// Records an array under its group and number. Returns `Lost` if another array has those.
    pub fn register(&mut self, array: JobArray) -> io::Result<Commit> {
        let place = self.folder.join(place_name(&array));
        let line = format!("{} {}\n", array.id, array.workers);
        let owner = || {
            self.fs.exists_now(&place);
            self.read_id(&place)
        };
        let is_ours = match owner()? {
            Some((id, _)) => id == array.id,
            // An id that cannot be seen yet is most likely this array's own.
            None => {
                commit_file(self.fs, &place, ID_FILE, line.as_bytes())? == Commit::Won
                    || owner()?.is_none_or(|(id, _)| id == array.id)
            }
        };
        if !is_ours {
            return Ok(Commit::Lost);
        }
        if self.of(array.group).iter().all(|known| known.number != array.number) {
            self.arrays.push(array);
            self.arrays.sort_by_key(|array| (array.group, array.number));
        }
        Ok(Commit::Won)
    }

    /// Records that a worker takes no more runs. Otherwise two workers that leave together would
    /// each count on the other.
    pub fn mark_leaving(&self, worker: &str) -> io::Result<()> {
        self.fs.create_once(&self.folder.join(format!("{worker}{LEFT}"))).map(drop)
    }

    /// Sets a flag. If several processes set the same flag, exactly one wins.
    pub fn set_flag(&self, array: &JobArray, flag: ArrayFlag) -> io::Result<Commit> {
        self.fs.create_once(&self.folder.join(flag_name(array.group, array.number, flag)))
    }
}

/// The name of the folder that holds an array's id.
pub(super) fn place_name(array: &JobArray) -> String {
    format!("{}.{}", array.group, array.number)
}

fn flag_name(group: usize, number: u32, flag: ArrayFlag) -> String {
    let word = match flag {
        ArrayFlag::Begun => "begun",
        ArrayFlag::CancelledByLabq => "dismissed",
        ArrayFlag::Drained => "drained",
        ArrayFlag::Finished => "finished",
        ArrayFlag::Reconciled(period) => &format!("looked-{period}"),
    };
    format!("{group}.{number}.{word}")
}
