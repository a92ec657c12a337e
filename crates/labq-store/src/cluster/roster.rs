//! Which Slurm arrays were submitted for each crew.
//!
//! A hire is `hires/<crew>.<number>/`, and holds the id of its array. Whoever submits it writes
//! that, and so does each of its workers as it starts. An array that finds another's id there is a
//! duplicate, as after an `sbatch` whose answer was lost.

use std::io;
use std::path::PathBuf;

use fs_err as fs;
use labq_core::slurm::listing::array_of;
use labq_core::slurm::staffing::Hire;

use super::{mark, names, settle};
use crate::{Tree, files};

pub(super) const HIRES: &str = "hires";
const LEFT: &str = ".left";
const ARRAY_FILE: &str = "array";

#[derive(Debug, Clone, Copy)]
pub enum Mark {
    Begun,
    Dismissed,
    /// One of its workers has found nothing left to claim.
    Drained,
    /// One has found all of its crew's runs ended.
    Finished,
    /// One has done the upkeep in this period of time.
    Looked(i64),
}

#[derive(Debug)]
pub struct Roster {
    folder: PathBuf,
    /// By crew, then by number.
    hires: Vec<Hire>,
}

impl Roster {
    pub fn read(tree: &Tree, submission: u32) -> io::Result<Self> {
        let folder = super::folder(tree, submission).join(HIRES);
        let mut hires = Vec::new();
        for name in names(&folder)? {
            let numbers = name.split_once('.').map(|(crew, number)| (crew.parse(), number.parse()));
            if let Some((Ok(crew), Ok(number))) = numbers
                && let Some(text) =
                    files::optional(fs::read_to_string(folder.join(&name).join(ARRAY_FILE)))?
                && let Some((array, workers)) = text.trim().split_once(' ')
            {
                let (array, workers) = (array.to_owned(), workers.parse().unwrap_or(1));
                hires.push(Hire { crew, number, array, workers, ..Hire::default() });
            }
        }
        hires.sort_by_key(|hire| (hire.crew, hire.number));
        let mut roster = Self { folder, hires };
        roster.refresh_marks()?;
        Ok(roster)
    }

    /// Learns of no new hire.
    pub fn refresh_marks(&mut self) -> io::Result<()> {
        let names = names(&self.folder)?;
        for hire in &mut self.hires {
            let has = |mark| names.contains(&mark_name(hire.crew, hire.number, mark));
            (hire.has_begun, hire.is_dismissed) = (has(Mark::Begun), has(Mark::Dismissed));
            let leavers = names.iter().filter_map(|name| name.strip_suffix(LEFT));
            hire.leavers =
                leavers.filter(|id| array_of(id) == hire.array).map(str::to_owned).collect();
        }
        Ok(())
    }

    pub fn of(&self, crew: usize) -> &[Hire] {
        let bound = |crew: usize| self.hires.partition_point(|hire| hire.crew < crew);
        &self.hires[bound(crew)..bound(crew + 1)]
    }

    pub fn next_number(&self, crew: usize) -> u32 {
        self.of(crew).last().map_or(1, |last| last.number + 1)
    }

    /// False if the hire is another array's.
    pub fn register(&mut self, hire: Hire) -> io::Result<bool> {
        let place = self.folder.join(format!("{}.{}", hire.crew, hire.number));
        let line = format!("{} {}\n", hire.array, hire.workers);
        let owner = || -> io::Result<Option<String>> {
            files::exists_now(&place);
            let text = files::optional(fs::read_to_string(place.join(ARRAY_FILE)))?;
            Ok(text.and_then(|text| Some(text.split_once(' ')?.0.to_owned())))
        };
        let is_ours = match owner()? {
            Some(owner) => owner == hire.array,
            // One that cannot be seen yet is most likely this array's own.
            None => {
                settle(&place, ARRAY_FILE, line.as_bytes())?
                    || owner()?.is_none_or(|id| id == hire.array)
            }
        };
        if is_ours && self.of(hire.crew).iter().all(|known| known.number != hire.number) {
            self.hires.push(hire);
            self.hires.sort_by_key(|hire| (hire.crew, hire.number));
        }
        Ok(is_ours)
    }

    /// Or two workers that leave together would each count on the other.
    pub fn mark_leaving(&self, id: &str) -> io::Result<()> {
        mark(&self.folder.join(format!("{id}{LEFT}"))).map(drop)
    }

    /// False if it had the mark.
    pub fn mark(&self, crew: usize, number: u32, which: Mark) -> io::Result<bool> {
        mark(&self.folder.join(mark_name(crew, number, which)))
    }
}

fn mark_name(crew: usize, number: u32, mark: Mark) -> String {
    let word = match mark {
        Mark::Begun => "begun",
        Mark::Dismissed => "dismissed",
        Mark::Drained => "drained",
        Mark::Finished => "finished",
        Mark::Looked(period) => &format!("looked-{period}"),
    };
    format!("{crew}.{number}.{word}")
}
