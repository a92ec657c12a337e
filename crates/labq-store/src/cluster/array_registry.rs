//! Which Slurm arrays were submitted for each crew.
//!
//! A hire is `hires/<crew>.<number>/`, and holds the id of its array. Whoever submits it writes
//! that, and so does each of its workers as it starts. An array that finds another's id there is a
//! duplicate, as after an `sbatch` whose answer was lost.

use std::io;
use std::path::PathBuf;

use fs_err as fs;
use labq_core::slurm::listing::array_of;
use labq_core::slurm::scaling::JobArray;

use super::{create_once, names, settle};
use crate::{Store, files};

pub(super) const HIRES: &str = "hires";
const LEFT: &str = ".left";
const ARRAY_FILE: &str = "array";

#[derive(Debug, Clone, Copy)]
pub enum ArrayFlag {
    Begun,
    CancelledByLabq,
    /// One of its workers has found nothing left to claim.
    Drained,
    /// One has found all of its crew's runs ended.
    Finished,
    /// One has done the upkeep in this period of time.
    Reconciled(i64),
}

#[derive(Debug)]
pub struct ArrayRegistry {
    folder: PathBuf,
    /// By crew, then by number.
    hires: Vec<JobArray>,
}

impl ArrayRegistry {
    pub fn read(store: &Store, submission: u32) -> io::Result<Self> {
        let folder = super::folder(store, submission).join(HIRES);
        let mut hires = Vec::new();
        for name in names(&folder)? {
            let numbers =
                name.split_once('.').map(|(group, number)| (group.parse(), number.parse()));
            if let Some((Ok(group), Ok(number))) = numbers
                && let Some(text) =
                    files::optional(fs::read_to_string(folder.join(&name).join(ARRAY_FILE)))?
                && let Some((array, workers)) = text.trim().split_once(' ')
            {
                let (array, workers) = (array.to_owned(), workers.parse().unwrap_or(1));
                hires.push(JobArray { group, number, id: array, workers, ..JobArray::default() });
            }
        }
        hires.sort_by_key(|hire| (hire.group, hire.number));
        let mut roster = Self { folder, hires };
        roster.refresh_flags()?;
        Ok(roster)
    }

    /// Learns of no new hire.
    pub fn refresh_flags(&mut self) -> io::Result<()> {
        let names = names(&self.folder)?;
        for hire in &mut self.hires {
            let has = |mark| names.contains(&mark_name(hire.group, hire.number, mark));
            (hire.has_begun, hire.is_cancelled_by_labq) =
                (has(ArrayFlag::Begun), has(ArrayFlag::CancelledByLabq));
            let leavers = names.iter().filter_map(|name| name.strip_suffix(LEFT));
            hire.leavers =
                leavers.filter(|id| array_of(id) == hire.id).map(str::to_owned).collect();
        }
        Ok(())
    }

    pub fn of(&self, group: usize) -> &[JobArray] {
        let bound = |group: usize| self.hires.partition_point(|hire| hire.group < group);
        &self.hires[bound(group)..bound(group + 1)]
    }

    pub fn next_number(&self, group: usize) -> u32 {
        self.of(group).last().map_or(1, |last| last.number + 1)
    }

    /// False if the hire is another array's.
    pub fn register(&mut self, hire: JobArray) -> io::Result<bool> {
        let place = self.folder.join(format!("{}.{}", hire.group, hire.number));
        let line = format!("{} {}\n", hire.id, hire.workers);
        let owner = || -> io::Result<Option<String>> {
            files::exists_now(&place);
            let text = files::optional(fs::read_to_string(place.join(ARRAY_FILE)))?;
            Ok(text.and_then(|text| Some(text.split_once(' ')?.0.to_owned())))
        };
        let is_ours = match owner()? {
            Some(owner) => owner == hire.id,
            // One that cannot be seen yet is most likely this array's own.
            None => {
                settle(&place, ARRAY_FILE, line.as_bytes())?
                    || owner()?.is_none_or(|id| id == hire.id)
            }
        };
        if is_ours && self.of(hire.group).iter().all(|known| known.number != hire.number) {
            self.hires.push(hire);
            self.hires.sort_by_key(|hire| (hire.group, hire.number));
        }
        Ok(is_ours)
    }

    /// Or two workers that leave together would each count on the other.
    pub fn mark_leaving(&self, id: &str) -> io::Result<()> {
        create_once(&self.folder.join(format!("{id}{LEFT}"))).map(drop)
    }

    /// False if it had the mark.
    pub fn set_flag(&self, group: usize, number: u32, which: ArrayFlag) -> io::Result<bool> {
        create_once(&self.folder.join(mark_name(group, number, which)))
    }
}

fn mark_name(group: usize, number: u32, mark: ArrayFlag) -> String {
    let word = match mark {
        ArrayFlag::Begun => "begun",
        ArrayFlag::CancelledByLabq => "dismissed",
        ArrayFlag::Drained => "drained",
        ArrayFlag::Finished => "finished",
        ArrayFlag::Reconciled(period) => &format!("looked-{period}"),
    };
    format!("{group}.{number}.{word}")
}
