//! What really happened, kept apart from labq's own records, and the promises that it must keep.
//!
//! Runs that the user has given up unheard are exempt from promise 2, as they are in the product.

use std::collections::{BTreeMap, BTreeSet};

use labq_core::run::{Event, EventKind, LedgerRef, State};

use crate::catalogue::Seen;
use crate::scenario::Target;
use crate::world::files::{Content, Entry, Events, FolderId, Key, Path};
use crate::world::{DRIVE, Disk, LAPTOP, Machine, Pid, World};

#[derive(Debug, Clone, PartialEq)]
pub struct Violation {
    pub promise: u8,
    pub what: String,
}

/// One start of a run's program.
struct Execution {
    key: Key,
    ledger_ref: LedgerRef,
    folder: FolderId,
    pid: Pid,
    machine: Machine,
    has_failed: bool,
    /// It has been renamed into a results tree, and whoever did that has gone on to flush it.
    is_published: bool,
    is_confirmed: bool,
    /// Its own machine lost power before the log was flushed.
    has_torn_log: bool,
}

#[derive(Default)]
pub struct Truth {
    pub violation: Option<Violation>,
    /// A file has gone since the last check.
    pub is_due: bool,
    /// Something has happened after which a run may fail through no fault of its program.
    pub has_upset: bool,
    pub has_foreign_cancel: bool,
    /// A mark has shown late, or labq has dismissed a worker that was requeued. Upkeep may then
    /// take labq's own dismissal for a cancel or a stillbirth.
    pub has_mixup: bool,
    pub cancelled: BTreeSet<LedgerRef>,
    has_power_cut: bool,
    executions: Vec<Execution>,
    tickets: BTreeMap<LedgerRef, Key>,
    exempt: BTreeSet<LedgerRef>,
    /// Those that a user has been shown as ended.
    shown_ended: BTreeSet<LedgerRef>,
    /// Those for which something bad has been recorded, even if a power cut took that back.
    set_back: BTreeSet<LedgerRef>,
}

fn has_log(disk: &Disk, folder: FolderId) -> bool {
    disk.latest(Path::Log(folder)).is_some()
        && disk.all().any(|(_, content)| matches!(content, Content::Folder(id) if *id == folder))
}

fn results(disk: &Disk) -> impl Iterator<Item = FolderId> {
    disk.all().filter_map(|file| match file {
        (Path::Result(_), Content::Folder(id)) => Some(*id),
        _ => None,
    })
}

fn is_result(disks: &[Disk], folder: FolderId) -> bool {
    disks.iter().flat_map(results).any(|id| id == folder)
}

impl Truth {
    pub fn accuse(&mut self, promise: u8, what: String) {
        self.violation.get_or_insert(Violation { promise, what });
    }

    fn counted(&self, key: Key) -> impl Iterator<Item = &Execution> {
        self.executions.iter().filter(move |e| e.key == key && !self.exempt.contains(&e.ledger_ref))
    }

    fn execution(&mut self, folder: FolderId) -> impl Iterator<Item = &mut Execution> {
        self.executions.iter_mut().filter(move |execution| execution.folder == folder)
    }

    pub fn amended(&mut self, submission: u32, events: &Events, target: Target) {
        let given_up = events.iter().filter(|e| matches!(e.kind, EventKind::Abandoned { .. }));
        for ledger_ref in given_up.map(|event| LedgerRef { submission, index: event.run }) {
            self.exempt.insert(ledger_ref);
            // On a drive, one host may block these while another has not heard, and starts them.
            let follows = |(other, key): &(&LedgerRef, &Key)| {
                **other > ledger_ref && key.job > self.tickets[&ledger_ref].job
            };
            let followers = self.tickets.iter().filter(follows).filter(|_| target == Target::Drive);
            self.exempt.extend(followers.map(|(other, _)| *other));
        }
    }

    pub fn failed(&mut self, folder: FolderId) {
        self.execution(folder).for_each(|execution| execution.has_failed = true);
    }

    pub fn published(&mut self, folder: FolderId) {
        self.execution(folder).for_each(|execution| execution.is_published = true);
        let own = self.executions.iter().find(|execution| execution.folder == folder);
        if let Some(key) = own.map(|execution| execution.key)
            && self.counted(key).filter(|execution| execution.is_published).count() > 1
        {
            self.accuse(2, format!("{key:?} is done twice"));
        }
    }

    pub fn confirmed(&mut self, folder: FolderId) {
        self.execution(folder).for_each(|execution| execution.is_confirmed = true);
    }

    pub fn shown(&mut self, ledger_ref: LedgerRef, state: State) {
        self.shown_ended.extend((!state.is_live()).then_some(ledger_ref));
    }

    /// No program can keep what its own machine had not yet flushed.
    pub fn after_power_cut(&mut self, machine: Machine, disks: &[Disk]) {
        (self.is_due, self.has_power_cut) = (true, true);
        for execution in self.executions.iter_mut().filter(|e| e.machine == machine) {
            let folder = execution.folder;
            execution.is_published &= execution.is_confirmed || is_result(disks, folder);
            let is_written = |disk: &usize| disks[*disk].latest(Path::Log(folder)).is_some();
            execution.has_torn_log |= ![machine, DRIVE].iter().any(is_written)
                || !disks.iter().any(|disk| has_log(disk, folder));
        }
        // Nobody has been told of an entry that was not flushed, so it may go.
        self.tickets.retain(|ledger_ref, _| {
            disks[LAPTOP].latest(Path::Entry(ledger_ref.submission)).is_some()
        });
    }

    /// For a run that has come to rest with nobody running it again: it must have a reason.
    pub fn check_ending(&mut self, ledger_ref: LedgerRef, state: State, retries: u32) {
        let key = self.tickets[&ledger_ref];
        let failures =
            self.executions.iter().filter(|e| e.ledger_ref == ledger_ref && e.has_failed).count();
        let is_obstacle = |(other, of): (&LedgerRef, &Key)| {
            of.job < key.job
                && (self.exempt.contains(other)
                    || self.set_back.contains(other)
                    || self.cancelled.contains(other))
        };
        let has_reason = match state {
            _ if self.exempt.contains(&ledger_ref) => true,
            State::Done => self.executions.iter().any(|e| e.key == key && e.is_published),
            State::Cancelled | State::Failed if self.has_mixup => true,
            State::Cancelled => self.cancelled.contains(&ledger_ref) || self.has_foreign_cancel,
            State::Blocked => self.tickets.iter().any(is_obstacle),
            State::Failed | State::Lost => {
                self.has_upset
                    || self.cancelled.contains(&ledger_ref)
                    || failures > retries as usize
            }
            State::Queued | State::Running | State::Unknown => false,
        };
        if !has_reason {
            self.accuse(3, format!("{key:?} of {ledger_ref:?} is left {state} for no reason"));
        }
    }
}

impl World {
    pub fn check_submission(&mut self, submission: u32, entry: &Entry) {
        let truth = &mut self.truth;
        for (index, &key) in (0..).zip(&entry.keys) {
            if truth.counted(key).any(|execution| execution.is_published) {
                truth.accuse(1, format!("{key:?} is submitted although it is done"));
            } else if truth.counted(key).any(|e| self.processes[e.pid].is_alive) {
                truth.accuse(1, format!("{key:?} is submitted although it is running"));
            }
            truth.tickets.insert(LedgerRef { submission, index }, key);
        }
    }

    /// For each event that an agent, a worker or upkeep records.
    pub fn check_event(&mut self, submission: u32, event: &Event) {
        let (truth, ledger_ref) = (&mut self.truth, LedgerRef { submission, index: event.run });
        let is_setback = match &event.kind {
            EventKind::Ended { exit, .. } => !exit.is_success(),
            change => matches!(
                change,
                EventKind::Cancelled | EventKind::Blocked { .. } | EventKind::Dropped { .. }
            ),
        };
        truth.set_back.extend(is_setback.then_some(ledger_ref));
        let is_running =
            |e: &&Execution| e.ledger_ref == ledger_ref && self.processes[e.pid].is_alive;
        if matches!(event.kind, EventKind::Ended { .. } | EventKind::NeverBegan { .. })
            && let Some(key) =
                truth.executions.iter().find(is_running).map(|execution| execution.key)
        {
            truth
                .accuse(2, format!("{key:?} of {ledger_ref:?} is recorded as ended while it runs"));
        }
    }

    pub fn check_start(&mut self, key: Key, ledger_ref: LedgerRef, folder: FolderId, pid: Pid) {
        self.note(|| format!("runs {key:?} of {ledger_ref:?} in folder {folder}"));
        let (truth, scenario) = (&mut self.truth, &self.scenario);
        let failures =
            truth.counted(key).filter(|e| e.ledger_ref == ledger_ref && e.has_failed).count();
        let is_done = |key: Key| truth.executions.iter().any(|e| e.key == key && e.is_published);
        // A dealt host may lack a run that was moved, or an earlier submission. The real supervisor
        // then waits for its inputs, and those are not modelled.
        let has_moved = self.tally.seen[Seen::RunMoved as usize] > 0;
        let awaited = |(earlier, of): (&LedgerRef, &Key)| {
            let is_known = scenario.target != Target::Assigned
                || (earlier.submission == ledger_ref.submission && !has_moved);
            (of.job < key.job && *earlier < ledger_ref && is_known).then_some(*of)
        };
        let complaint = if truth.exempt.contains(&ledger_ref) {
            None
        } else if truth.counted(key).any(|e| self.processes[e.pid].is_alive) {
            Some((2, "has two live attempts"))
        } else if truth.counted(key).any(|execution| execution.is_published) {
            Some((2, "starts although it is done"))
        } else if truth.tickets.iter().any(|(&other, &of)| of == key && other > ledger_ref) {
            Some((1, "starts although a later submission has it"))
        } else if truth.tickets.iter().filter_map(awaited).any(|key| !is_done(key)) {
            Some((1, "starts before what it comes after is done"))
        } else if truth.shown_ended.contains(&ledger_ref) && !truth.has_power_cut {
            Some((1, "starts although it was shown as ended"))
        } else if failures > scenario.retries as usize && !truth.has_upset {
            Some((1, "starts although it has used up its retries"))
        } else {
            None
        };
        if let Some((promise, what)) = complaint {
            truth.accuse(promise, format!("{key:?} of {ledger_ref:?} {what}"));
        }
        truth.executions.push(Execution {
            key,
            ledger_ref,
            folder,
            pid,
            machine: self.processes[pid].machine,
            has_failed: false,
            is_published: false,
            is_confirmed: false,
            has_torn_log: false,
        });
    }

    /// After every step in which a file went, be it by a rename or a power cut.
    pub fn check_files(&mut self) {
        if !std::mem::take(&mut self.truth.is_due) {
            return;
        }
        let (truth, disks) = (&mut self.truth, &self.disks);
        for disk in disks {
            if let Some(torn) = results(disk).find(|&id| disk.latest(Path::Output(id)).is_none()) {
                truth.accuse(3, format!("the result in folder {torn} lacks its output"));
            }
        }
        let loss = truth.executions.iter().find_map(|execution| {
            let Execution { key, ledger_ref, folder, .. } = *execution;
            let counts = execution.is_published && !truth.exempt.contains(&ledger_ref);
            if counts && !is_result(disks, folder) {
                return Some(format!("the result of {key:?} in folder {folder} is lost"));
            }
            let is_kept = execution.has_torn_log || disks.iter().any(|disk| has_log(disk, folder));
            (!is_kept).then(|| format!("the log of {key:?} in folder {folder} is lost"))
        });
        loss.into_iter().for_each(|what| truth.accuse(3, what));
    }

    /// Once `labq run` finds nothing more to do.
    pub fn check_end(&mut self) {
        let (truth, home, scenario) = (&mut self.truth, &self.disks[LAPTOP], &self.scenario);
        let sizes = [(scenario.configurations, scenario.reps), (1, scenario.followers)];
        let at_home: Vec<FolderId> = results(home).collect();
        for (job, (configurations, reps)) in sizes.into_iter().enumerate() {
            for x in 1..=i64::from(configurations) {
                for key in (0..reps).map(|rep| Key { job, x, rep }) {
                    if !truth.executions.iter().any(|e| e.key == key && at_home.contains(&e.folder))
                    {
                        truth.accuse(1, format!("repeating `run` brings no result of {key:?}"));
                    }
                }
            }
        }
        let is_asked_for = |key: &Key| key.rep < sizes[key.job].1;
        if let Some(&key) = truth.tickets.values().find(|key| !is_asked_for(key)) {
            truth.accuse(1, format!("{key:?} was never asked for"));
        }
        let is_owed = |e: &&Execution| !e.has_torn_log && !truth.exempt.contains(&e.ledger_ref);
        let away = truth.executions.iter().filter(is_owed).find(|e| !has_log(home, e.folder));
        if let Some(&Execution { key, folder, .. }) = away {
            truth.accuse(3, format!("the log of {key:?} in folder {folder} never comes home"));
        }
    }
}
