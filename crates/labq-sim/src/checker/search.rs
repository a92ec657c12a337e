//! The promises of a search.

use labq_core::inventory::Inventory;
use labq_core::run::{LedgerRef, State};
use labq_engine::attempt::Attempt;

use super::{Key, Promise};
use crate::coverage::Counter;
use crate::world::{Pid, World};

impl World {
    /// Notes that a search has ended this program.
    pub fn note_stopped(&mut self, program: Pid) {
        self.count(Counter::StoppedBySearch);
        for execution in self.checker.executions.values_mut().filter(|it| it.pid == program) {
            execution.is_stopped = true;
        }
    }

    /// Checks that a run of a search starts with the parameters that it had before.
    pub(super) fn check_draw(&mut self, attempt: &Attempt<'_>, key: &Key, run: LedgerRef) {
        let checker = &self.checker;
        if !self.scenario.searches || checker.exempt.contains(&run) {
            return;
        }
        let has_run = checker.counted(key).next().is_some();
        let complaint = if attempt.run.is_undrawn {
            Some("starts without parameters")
        } else if checker.counted(key).any(|it| it.params != attempt.run.params) {
            Some("is drawn twice")
        } else if checker.counted(key).any(|it| checker.shown_stopped.contains(&it.run))
            && !checker.has_power_cut
        {
            Some("starts although it was stopped")
        } else {
            None
        };
        if let Some(what) = complaint {
            self.checker.accuse(Promise::KeepsItsDraws, format!("{key:?} of {run:?} {what}"));
        }
        if has_run {
            self.count(Counter::DrawKept);
        }
    }

    /// Checks that a search has spent its budget once `labq run` finds nothing more to do, and that
    /// the user is shown the parameters with which each run really ran.
    pub fn check_search(&mut self, inventory: &Inventory) {
        if !self.scenario.searches {
            return;
        }
        let checker = &mut self.checker;
        let has_ended = |state| matches!(state, State::Done | State::Stopped | State::Failed);
        let spent: Vec<_> = inventory.runs().filter(|it| has_ended(it.run.state())).collect();
        let budget = self.scenario.configurations as usize;
        // An abandoned run may turn out to have been drawn, after another has taken its place.
        if spent.len() < budget || (spent.len() > budget && checker.exempt.is_empty()) {
            let what = format!("the search has {} configurations, not {budget}", spent.len());
            checker.accuse(Promise::KeepsItsDraws, what);
        }
        for found in &spent {
            let (key, shown) = (Key::in_search(&found.id()), found.params());
            if checker.counted(&key).any(|it| it.params != shown) {
                checker.accuse(Promise::KeepsItsDraws, format!("{key:?} is shown with {shown}"));
            }
        }
        let done = spent.iter().filter(|found| found.run.state() == State::Done);
        checker.done_in_search = Some(done.count() as u32);
    }
}
