//! The promises about files: no result is torn, and no result or log is lost.

use std::collections::BTreeSet;

use labq_core::remote::TargetKind;

use super::{Execution, Key, LARGE, OUTPUT, Promise};
use crate::scenario::{LAPTOP, MachineId};
use crate::world::World;
use crate::world::disk::Disk;

/// The executions whose files some disks hold.
#[derive(Default)]
struct Holdings {
    results: BTreeSet<usize>,
    large_files: BTreeSet<usize>,
    logs: BTreeSet<usize>,
    /// A result whose output is missing or incomplete.
    torn_result: Option<String>,
}

impl Holdings {
    /// Looks at all files under a top folder, or under any.
    fn of<'a>(disks: impl IntoIterator<Item = &'a Disk>, top: Option<&str>) -> Self {
        let mut found = Self::default();
        for disk in disks {
            let (mut recorded, mut whole) = (BTreeSet::new(), BTreeSet::new());
            disk.visit_files(&mut |above, name, content| {
                if top.is_some_and(|top| above.first() != Some(&top)) {
                    return;
                }
                let number =
                    |prefix| name.strip_prefix(prefix).and_then(|it| it.parse::<usize>().ok());
                let is_result = above.contains(&"runs");
                if name == "output.log" {
                    found.logs.extend(String::from_utf8_lossy(content).parse::<usize>());
                } else if name == "run.json" && is_result {
                    recorded.insert(above.to_vec());
                } else if content == b"whole" {
                    found.large_files.extend(number(LARGE));
                    if is_result && let Some(number) = number(OUTPUT) {
                        found.results.insert(number);
                        whole.insert(above[..above.len() - 1].to_vec());
                    }
                }
            });
            if let Some(torn) = recorded.difference(&whole).next() {
                found.torn_result = Some(torn.join("/"));
            }
        }
        found
    }
}

impl World {
    fn holdings(&self) -> Holdings {
        Holdings::of(self.machines.iter().map(|machine| &machine.disk).chain([&self.drive]), None)
    }

    /// Returns the executions whose whole logs are on a machine's own disk or on the drive.
    pub fn logs_in_reach(&self, machine: MachineId) -> BTreeSet<usize> {
        Holdings::of([&self.machines[machine].disk, &self.drive], None).logs
    }

    /// Excuses what a machine's own programs had not yet flushed, and then checks all files.
    /// `logs_before` is what [`Self::logs_in_reach`] said before the cut.
    pub fn check_after_power_cut(&mut self, machine: MachineId, logs_before: &BTreeSet<usize>) {
        let logs_after = self.logs_in_reach(machine);
        let (holdings, ledger) = (self.holdings(), self.scenario.project().join(".labq/ledger"));
        self.checker.has_power_cut = true;
        for (number, execution) in &mut self.checker.executions {
            if execution.machine == machine {
                execution.is_published &=
                    execution.is_confirmed || holdings.results.contains(number);
                execution.has_torn_log |=
                    logs_before.contains(number) && !logs_after.contains(number);
            }
        }
        // Nobody has been told of an entry that was not flushed, so it may go.
        if self.scenario.target != TargetKind::SharedStore {
            let disk = &mut self.machines[LAPTOP].disk;
            let mut has_entry =
                |number: u32| disk.find(&ledger.join(format!("{number:06}")), None).is_ok();
            self.checker.submitted.retain(|run, _| has_entry(run.submission));
        }
        self.check_files();
    }

    /// Checks that no result is torn, and that no result or log is lost.
    pub fn check_files(&mut self) {
        let (holdings, checker) = (self.holdings(), &mut self.checker);
        if let Some(torn) = &holdings.torn_result {
            checker
                .accuse(Promise::NothingIsLost, format!("the result in {torn} lacks its output"));
        }
        let loss = checker.executions.iter().find_map(|(number, it)| {
            let has_result =
                holdings.results.contains(number) && holdings.large_files.contains(number);
            if it.is_published && !checker.exempt.contains(&it.run) && !has_result {
                return Some(format!("the result of {:?}, execution {number}, is lost", it.key));
            }
            let has_log = it.has_torn_log || holdings.logs.contains(number);
            (!has_log).then(|| format!("the log of {:?}, execution {number}, is lost", it.key))
        });
        if let Some(loss) = loss {
            checker.accuse(Promise::NothingIsLost, loss);
        }
    }

    /// Checks that the project has every result and log, once `labq run` finds nothing more to do.
    pub fn check_end(&mut self) {
        self.check_files();
        self.check_worker_logs();
        let scenario = self.scenario;
        let home = match scenario.target {
            TargetKind::SharedStore => Holdings::of([&self.drive], None),
            _ => Holdings::of([&self.machines[LAPTOP].disk], Some("project")),
        };
        let checker = &mut self.checker;
        let is_home = |number| home.results.contains(number) && home.large_files.contains(number);
        let done = checker.executions.iter().filter(|(number, _)| is_home(*number));
        let done: BTreeSet<&Key> = done.map(|(_, it)| &it.key).collect();
        let asked = checker.done_in_search.unwrap_or(scenario.runs());
        if done.len() != asked as usize {
            let what =
                format!("repeating `run` brings the results {done:?}, and {asked} were asked for");
            return checker.accuse(Promise::StartsWhatIsMissing, what);
        }
        let is_live_or_unfetched =
            |it: &Execution| !it.has_torn_log && !checker.exempt.contains(&it.run);
        let away = checker
            .executions
            .iter()
            .find(|(number, it)| is_live_or_unfetched(it) && !home.logs.contains(number));
        if let Some((number, _)) = away {
            checker.accuse(
                Promise::NothingIsLost,
                format!("the log of execution {number} is never downloaded"),
            );
        }
    }
}
