//! Which arrays were submitted for each crew. Follows `cluster/roster.rs` in `labq-store`.

use labq_core::slurm::scaling::JobArray;

use crate::catalogue::Step;
use crate::world::Process;
use crate::world::files::{Content, Mark, Path};

pub struct Roster {
    p: Process,
    number: u32,
    /// By crew, oldest first.
    pub hires: Vec<Vec<JobArray>>,
}

impl Roster {
    pub fn read(p: &Process, number: u32, groups: usize) -> Self {
        let mut roster = Self { p: p.clone(), number, hires: Vec::new() };
        roster.hires = (0..groups)
            .map(|group| (1..).map_while(|position| roster.read_hire(group, position)).collect())
            .collect();
        roster.refresh_marks();
        roster
    }

    fn read_hire(&self, group: usize, number: u32) -> Option<JobArray> {
        let Content::Hire { array, workers } =
            self.p.store().read(Path::Hire(self.number, group, number))?
        else {
            return None;
        };
        Some(JobArray { group, number, id: array.to_string(), workers, ..JobArray::default() })
    }

    pub fn refresh_marks(&mut self) {
        let store = self.p.store();
        for hire in self.hires.iter_mut().flatten() {
            let has =
                |mark| store.exists(Path::HireMark(self.number, hire.group, hire.number, mark));
            (hire.has_begun, hire.is_cancelled_by_labq) = (has(Mark::Begun), has(Mark::Dismissed));
            let array = hire.id.parse().expect("a number");
            let leavers = (0..hire.workers).filter(|&index| store.exists(Path::Left(array, index)));
            hire.leavers = leavers.map(|index| format!("{array}_{index}")).collect();
        }
    }

    pub fn next_number(&self, group: usize) -> u32 {
        self.hires[group].last().map_or(1, |last| last.number + 1)
    }

    /// False if the hire is another array's.
    pub async fn register(&mut self, group: usize, number: u32, array: u32, workers: u32) -> bool {
        let (store, place) = (self.p.store(), Path::Hire(self.number, group, number));
        if !store.exists_now(place) {
            store.take_place(Step::RegisterHire, place, Content::Hire { array, workers }).await;
            store.exists_now(place);
        }
        let own = self.read_hire(group, number).filter(|hire| hire.id == array.to_string());
        let is_ours = own.is_some();
        if self.hires[group].iter().all(|known| known.number != number) {
            self.hires[group].extend(own);
        }
        is_ours
    }

    /// False if it had the mark.
    pub async fn mark(&self, group: usize, number: u32, mark: Mark) -> bool {
        let path = Path::HireMark(self.number, group, number, mark);
        self.p.store().take_place(Step::Mark, path, Content::Plain).await
    }
}
