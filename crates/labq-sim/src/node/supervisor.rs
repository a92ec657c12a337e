//! A supervisor and its program. Follows `supervisor/mod.rs` and `supervisor/runner.rs`, but each
//! serves one attempt only.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use labq_core::run::{Exit, ExitKind};

use super::attempt::Attempt;
use crate::catalogue::{Bug, Seen, Step};
use crate::world::files::{Content, FolderId, Path};
use crate::world::{Kind, Pid, Process, Signal};

const SAMPLE_EVERY: u64 = 15;
/// How long a program may take to heed a signal.
const GRACE: u64 = 60;

/// The socket between a supervisor and whoever started it.
#[derive(Default)]
struct Channel {
    is_ordered: Cell<bool>,
    is_released: Cell<bool>,
    exit: RefCell<Option<Exit>>,
}

pub struct Supervisor {
    pub pid: Pid,
    channel: Rc<Channel>,
}

impl Supervisor {
    pub async fn spawn(p: &Process, attempt: Attempt) -> Self {
        p.step(Step::SpawnSupervisor).await;
        let (channel, parent) = (Rc::new(Channel::default()), p.pid);
        let theirs = channel.clone();
        let pid = p.spawn(Kind::Supervisor, p.machine, move |p| serve(p, attempt, theirs, parent));
        Self { pid, channel }
    }

    pub async fn order_start(&self, p: &Process) {
        p.step(Step::OrderStart).await;
        self.channel.is_ordered.set(true);
        p.world().nudge(self.pid);
    }

    /// Its program is gone, though the result may still be on its way to disk.
    pub fn take_release(&self) -> bool {
        self.channel.is_released.take()
    }

    pub fn take_exit(&self) -> Option<Exit> {
        self.channel.exit.take()
    }
}

/// Ends what a dead supervisor has left running.
pub async fn end_strays(p: &Process, supervisor: Pid) {
    p.step(Step::EndStrays).await;
    let strays = p.world().find(|status| status.parent == supervisor);
    if !strays.is_empty() && !p.has(Bug::LeaveStrays) {
        p.count(Seen::StrayEnded);
        p.world().kill_all(|status| status.parent == supervisor);
    }
}

async fn serve(p: Process, attempt: Attempt, channel: Rc<Channel>, parent: Pid) {
    while !channel.is_ordered.get() {
        if !p.is_alive(parent) || p.signal() == Some(Signal::Terminate) {
            return;
        }
        p.wait(50).await;
    }
    let exit = match run(&p, &attempt).await {
        (exit, Some(folder)) if exit.is_success() => {
            channel.is_released.set(true);
            p.world().nudge(parent);
            attempt.publish(&p, folder).await
        }
        (exit, _) => exit,
    };
    p.step(Step::ReportExit).await;
    channel.exit.replace(Some(exit));
}

/// With the folder, if the program was started in it.
async fn run(p: &Process, attempt: &Attempt) -> (Exit, Option<FolderId>) {
    if attempt.is_published(p) {
        p.count(Seen::FoundPublished);
        return (Exit::SUCCESS, None);
    }
    p.world().folders += 1;
    let folder = p.world().folders;
    if !p.store().take_place(Step::CreateAttempt, attempt.path(), Content::Folder(folder)).await {
        let cut_off = Exit::because(ExitKind::Interrupted, "the machine stopped while it ran");
        return (attempt.recover(p, cut_off.clone()).await.unwrap_or(cut_off), None);
    }
    Attempt::write_record(p, folder, None).await;

    p.store().write(Step::StartProgram, Path::Log(folder), Content::Plain).await;
    let has_succeeded = Rc::new(Cell::new(false));
    let outcome = has_succeeded.clone();
    let program = p.spawn(Kind::Program, p.machine, async move |p| {
        outcome.set(work(&p, folder).await);
    });
    let key = attempt.entry.keys[attempt.ledger_ref.index as usize];
    p.world().check_start(key, attempt.ledger_ref, folder, program);
    while p.is_alive(program) && p.signal().is_none() {
        p.wait(SAMPLE_EVERY).await;
    }
    if p.is_alive(program) {
        p.sleep(1 + p.random(GRACE)).await;
    }
    p.world().kill(program);
    let exit = match (has_succeeded.get(), p.signal()) {
        (true, _) => Exit::SUCCESS,
        (_, None) => Exit::because(ExitKind::Error, "exit code 1"),
        (_, Some(Signal::Terminate)) => Exit::because(ExitKind::Interrupted, "told to shut down"),
        (_, Some(Signal::Cancel)) => {
            p.count(Seen::CancelledWhileRunning);
            Exit::because(ExitKind::Cancelled, "it was cancelled")
        }
    };
    if exit.is_success() && attempt.flushes_first() && !p.has(Bug::RecordUnflushed) {
        p.store().sync(Step::SyncAttempt, &Path::inside(folder)).await;
    }
    Attempt::write_record(p, folder, Some(&exit)).await;
    (exit, Some(folder))
}

/// True if it succeeds.
async fn work(p: &Process, folder: FolderId) -> bool {
    let scenario = p.scenario();
    p.sleep(1 + p.random(scenario.longest_run)).await;
    if p.world().strikes(scenario.failure, Seen::ProgramFailure) {
        p.world().truth.failed(folder);
        return false;
    }
    p.store().write(Step::SaveOutput, Path::Output(folder), Content::Plain).await;
    true
}
