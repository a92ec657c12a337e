//! Processes. Each is a coroutine, which runs until it sleeps or waits.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use super::{World, with};
use crate::checker::Promise;
use crate::scenario::MachineId;

const STACK_BYTES: usize = 1 << 20;

/// An index into [`World::processes`].
pub type Pid = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Client,
    Relay,
    Agent,
    Worker,
    Supervisor,
    Program,
    /// The user or the scheduler, whom no fault strikes.
    Outsider,
}

#[derive(Debug, Clone)]
pub struct Process {
    pub kind: Kind,
    pub machine: MachineId,
    /// The boot of its machine in which it started.
    pub boot: u32,
    pub parent: Pid,
    /// The position of the scheduler's job that it runs in.
    pub job: Option<usize>,
    pub is_alive: bool,
    /// It has come to its end by itself.
    pub has_returned: bool,
    pub is_told_to_end: bool,
    pub is_told_to_cancel: bool,
    /// Another process, besides its children and its parent, whose end wakes it.
    pub watched: Option<Pid>,
    wake_at: Duration,
    is_waiting: bool,
    /// It was woken while it was not waiting, so its next wait ends at once.
    has_news: bool,
}

/// The code of a process, stopped at a call of a port.
type Body = Coroutine<(), (), ()>;

thread_local! {
    static STARTING: RefCell<Vec<(Pid, Body)>> = const { RefCell::new(Vec::new()) };
    static FREE_STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
    /// The yielder of the coroutine that is running.
    static YIELDER: Cell<*const Yielder<(), ()>> = const { Cell::new(std::ptr::null()) };
}

/// Starts a child of the current process.
pub fn spawn(kind: Kind, machine: MachineId, body: impl FnOnce() + 'static) -> Pid {
    let pid = with(|world| {
        let wake_at = world.now + world.up_to(super::millis(3));
        world.processes.push(Process {
            kind,
            machine,
            boot: world.machines[machine].boot,
            parent: world.current,
            job: world.processes.get(world.current).and_then(|parent| parent.job),
            is_alive: true,
            has_returned: false,
            is_told_to_end: false,
            is_told_to_cancel: false,
            watched: None,
            wake_at,
            is_waiting: false,
            has_news: false,
        });
        world.processes.len() - 1
    });
    let stack = FREE_STACKS.with_borrow_mut(Vec::pop);
    let stack = stack.unwrap_or_else(|| DefaultStack::new(STACK_BYTES).expect("a stack"));
    let coroutine = Coroutine::with_stack(stack, |yielder, ()| {
        YIELDER.set(yielder);
        body();
    });
    STARTING.with_borrow_mut(|starting| starting.push((pid, coroutine)));
    pid
}

/// Lets other processes run. A process that is dead by then never returns from here.
#[allow(unsafe_code)]
fn suspend() {
    // The destructors of a dead process run while its stack is unwound, and must not wait.
    if std::thread::panicking() {
        return;
    }
    let yielder = YIELDER.get();
    // SAFETY: Only coroutines call this. Each sets the pointer when it starts and whenever it is
    // resumed, and its yielder lives as long as it does.
    unsafe { &*yielder }.suspend(());
    YIELDER.set(yielder);
}

pub fn sleep(duration: Duration) {
    with(|world| world.processes[world.current].wake_at = world.now + duration);
    suspend();
}

/// Sleeps until somebody calls [`World::wake`], or the time is up.
pub fn wait(timeout: Duration) {
    let has_news = with(|world| {
        let me = &mut world.processes[world.current];
        me.is_waiting = true;
        std::mem::take(&mut me.has_news)
    });
    sleep(if has_news { Duration::ZERO } else { timeout });
    with(|world| world.processes[world.current].is_waiting = false);
}

/// Waits for the end of a child.
pub fn join(child: Pid) {
    while with(|world| world.is_alive(child)) {
        wait(Duration::from_secs(3600));
    }
}

/// Ends the current process at once, and lets none of its destructors do anything.
pub fn exit() {
    with(|world| world.kill(world.current));
    suspend();
}

impl World {
    pub fn wake(&mut self, pid: Pid) {
        let process = &mut self.processes[pid];
        if process.is_waiting {
            process.wake_at = process.wake_at.min(self.now);
        } else {
            process.has_news = true;
        }
    }

    pub fn kill(&mut self, pid: Pid) {
        if !std::mem::take(&mut self.processes[pid].is_alive) {
            return;
        }
        self.wake(self.processes[pid].parent);
        for other in self.living(|other| other.parent == pid || other.watched == Some(pid)) {
            self.wake(other);
        }
    }

    pub fn kill_all(&mut self, is_hit: impl Fn(&Process) -> bool) {
        for pid in self.living(is_hit) {
            self.kill(pid);
        }
    }

    /// The living processes of some sort.
    pub fn living(&self, is_wanted: impl Fn(&Process) -> bool) -> Vec<Pid> {
        let all = self.processes.iter().enumerate();
        all.filter(|(_, it)| it.is_alive && is_wanted(it)).map(|(pid, _)| pid).collect()
    }
}

/// Gives each process its turn in the order of time, until `first` has ended or a promise is broken.
pub fn run_until_exit(first: Pid) {
    let mut running: Vec<(Pid, Body)> = Vec::new();
    loop {
        running.append(&mut STARTING.take());
        with(|world| {
            if !world.is_alive(first) || world.checker.violation.is_some() {
                world.kill_all(|_| true);
            }
        });
        // A dead process's ports are cut, so its destructors cannot tidy up after it.
        for (pid, mut coroutine) in running.extract_if(.., |(pid, _)| !with(|it| it.is_alive(*pid)))
        {
            with(|world| world.current = pid);
            coroutine.force_unwind();
            FREE_STACKS.with_borrow_mut(|stacks| stacks.push(coroutine.into_stack()));
        }
        let next =
            with(|world| running.iter_mut().min_by_key(|(pid, _)| world.processes[*pid].wake_at));
        let Some((pid, coroutine)) = next else { return };
        let may_run = with(|world| {
            world.current = *pid;
            world.advance_to(world.me().wake_at);
            world.is_alive(*pid) && world.me().wake_at <= world.now
        });
        if !may_run {
            continue;
        }
        match catch_unwind(AssertUnwindSafe(|| coroutine.resume(()))) {
            Ok(CoroutineResult::Yield(())) => {}
            Ok(CoroutineResult::Return(())) => with(|world| {
                world.processes[*pid].has_returned = world.is_alive(*pid);
                world.kill(*pid);
            }),
            Err(_) => {
                with(|world| world.checker.accuse(Promise::Progress, "a process panics".into()))
            }
        }
    }
}
