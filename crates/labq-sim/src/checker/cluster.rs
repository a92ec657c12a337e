//! The checks of what compacting does on a cluster.

use super::{Promise, WORKER_LOG};
use crate::scenario::LAPTOP;
use crate::world::World;

impl World {
    /// Checks that each worker's log is still on the cluster, or whole in the project.
    pub(super) fn check_worker_logs(&mut self) {
        let stores = [self.scenario.store_on_hosts(), self.scenario.project()];
        for log in self.checker.worker_logs.clone() {
            let laptop = &mut self.machines[LAPTOP].disk;
            let copies =
                [self.drive.content(&stores[0].join(&log)), laptop.content(&stores[1].join(&log))];
            if !copies.contains(&Some(WORKER_LOG)) {
                self.checker.accuse(Promise::NothingIsLost, format!("{} is lost", log.display()));
            }
        }
    }
}
