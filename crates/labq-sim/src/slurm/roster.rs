//! Which arrays were submitted for each crew. Follows `cluster/roster.rs` in `labq-store`.

use labq_core::slurm::staffing::Hire;

use crate::catalogue::Step;
use crate::world::Process;
use crate::world::files::{Content, Mark, Path};

pub struct Roster {
    p: Process,
    number: u32,
    /// By crew, oldest first.
    pub hires: Vec<Vec<Hire>>,
}

impl Roster {
    pub fn read(p: &Process, number: u32, crews: usize) -> Self {
        let mut roster = Self { p: p.clone(), number, hires: Vec::new() };
        roster.hires = (0..crews)
            .map(|crew| (1..).map_while(|position| roster.read_hire(crew, position)).collect())
            .collect();
        roster.refresh_marks();
        roster
    }

    fn read_hire(&self, crew: usize, number: u32) -> Option<Hire> {
        let Content::Hire { array, workers } =
            self.p.tree().read(Path::Hire(self.number, crew, number))?
        else {
            return None;
        };
        Some(Hire { crew, number, array: array.to_string(), workers, ..Hire::default() })
    }

    pub fn refresh_marks(&mut self) {
        let tree = self.p.tree();
        for hire in self.hires.iter_mut().flatten() {
            let has = |mark| tree.exists(Path::HireMark(self.number, hire.crew, hire.number, mark));
            (hire.has_begun, hire.is_dismissed) = (has(Mark::Begun), has(Mark::Dismissed));
            let array = hire.array.parse().expect("a number");
            let leavers = (0..hire.workers).filter(|&index| tree.exists(Path::Left(array, index)));
            hire.leavers = leavers.map(|index| format!("{array}_{index}")).collect();
        }
    }

    pub fn next_number(&self, crew: usize) -> u32 {
        self.hires[crew].last().map_or(1, |last| last.number + 1)
    }

    /// False if the hire is another array's.
    pub async fn register(&mut self, crew: usize, number: u32, array: u32, workers: u32) -> bool {
        let (tree, place) = (self.p.tree(), Path::Hire(self.number, crew, number));
        if !tree.exists_now(place) {
            tree.take_place(Step::RegisterHire, place, Content::Hire { array, workers }).await;
            tree.exists_now(place);
        }
        let own = self.read_hire(crew, number).filter(|hire| hire.array == array.to_string());
        let is_ours = own.is_some();
        if self.hires[crew].iter().all(|known| known.number != number) {
            self.hires[crew].extend(own);
        }
        is_ours
    }

    /// False if it had the mark.
    pub async fn mark(&self, crew: usize, number: u32, mark: Mark) -> bool {
        let path = Path::HireMark(self.number, crew, number, mark);
        self.p.tree().take_place(Step::Mark, path, Content::Plain).await
    }
}
