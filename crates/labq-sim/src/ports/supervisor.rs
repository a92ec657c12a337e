//! Supervisors as simulated processes, around the engine's loop.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use labq_core::run::{Exit, ExitKind, ProcessId};
use labq_engine::attempt::{self, Attempt, HostSubmission, Runner};
use labq_engine::messages::{StartRun, SupervisorCommand, SupervisorEvent};
use labq_engine::ports::{Lease, Signal, Supervisor, SupervisorLaunch, Supervisors};
use labq_store::{Result, ledger};

use super::{Fake, ports, program};
use crate::coverage::Counter;
use crate::world::{self, Kind, Pid, millis, step};

const GRACE: Duration = Duration::from_secs(1);
const FOR_EVER: Duration = Duration::from_secs(3600);

/// The socket between a supervisor and whoever started it.
#[derive(Debug, Default)]
struct Socket {
    commands: RefCell<VecDeque<SupervisorCommand>>,
    events: RefCell<Vec<SupervisorEvent>>,
    has_hung_up: Cell<bool>,
}

impl Supervisors for Fake {
    fn spawn(&self, launch: SupervisorLaunch<'_>) -> io::Result<Box<dyn Supervisor>> {
        step("spawn", Path::new("a supervisor"))?;
        let (store, token) = (launch.store.to_owned(), launch.token.to_owned());
        let (number, host) = (launch.number, launch.host.map(str::to_owned));
        let socket = Rc::new(Socket::default());
        let theirs = Rc::clone(&socket);
        let pid = world::spawn(Kind::Supervisor, world::with(|it| it.me().machine), move || {
            if serve(store, number, &token, host.as_deref(), &theirs).is_none() {
                world::exit();
            }
        });
        Ok(Box::new(Child { pid, id: world::with(|world| world.id_of(pid)), socket }))
    }

    fn wait(&self, timeout: Duration) {
        world::wait(timeout);
        let _ = step("read", Path::new(""));
    }

    fn is_shutting_down(&self) -> bool {
        world::with(|world| world.me().is_told_to_end)
    }
}

#[derive(Debug)]
struct Child {
    pid: Pid,
    id: ProcessId,
    socket: Rc<Socket>,
}

impl Supervisor for Child {
    fn id(&self) -> &ProcessId {
        &self.id
    }

    fn send(&self, command: &SupervisorCommand, _: Option<&Lease>) {
        if step("call", Path::new("a supervisor")).is_ok() {
            self.socket.commands.borrow_mut().push_back(command.clone());
            world::with(|world| world.wake(self.pid));
        }
    }

    fn receive(&mut self) -> io::Result<Vec<SupervisorEvent>> {
        let events = self.socket.events.take();
        world::with(|world| {
            if world.is_alive(self.pid) {
                return Ok(events);
            } else if events.is_empty() {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            // The end of a closed socket is read by itself.
            world.wake(world.current);
            Ok(events)
        })
    }

    fn hang_up(&self) {
        if !self.socket.has_hung_up.replace(true) {
            world::with(|world| world.wake(self.pid));
        }
    }

    fn join(self: Box<Self>) {
        self.hang_up();
        world::join(self.pid);
        world::with(|world| {
            world.kill_all(|process| process.parent == self.pid);
            // The wait has used up the news of the other supervisors.
            world.wake(world.current);
        });
    }

    fn kill(self: Box<Self>) {
        world::with(|world| world.kill(self.pid));
        self.join();
    }
}

fn serve(
    store: PathBuf,
    number: u32,
    token: &str,
    host: Option<&str>,
    socket: &Socket,
) -> Option<()> {
    let store = ports().open_store(&store).ok()?;
    let submission = ledger::read_submission(&store, number, token).ok()??;
    let submission = HostSubmission::new(&Fake, &store, number, submission, host).ok()?;
    let unpublished = RefCell::new(Vec::new());
    let mut runner = FakeRunner { socket, unpublished: &unpublished };
    let succeeded = |attempt| unpublished.borrow_mut().push(attempt);
    attempt::supervise(&submission, &mut runner, &|event| report(socket, event), &succeeded);
    runner.publish();
    Some(())
}

fn report(socket: &Socket, event: SupervisorEvent) {
    if step("reply", Path::new(&format!("{event:?}"))).is_ok() {
        socket.events.borrow_mut().push(event);
        world::with(|world| world.wake(world.me().parent));
    }
}

struct FakeRunner<'a, 's> {
    socket: &'a Socket,
    /// The real supervisor publishes these in a second thread, so here they may wait for a while.
    unpublished: &'a RefCell<Vec<Attempt<'s>>>,
}

impl FakeRunner<'_, '_> {
    fn publish(&self) {
        let attempts = self.unpublished.take();
        for (attempt, exit) in attempts.iter().zip(attempt::publish(&attempts)) {
            world::with(|world| world.checker.confirm_published(attempt));
            report(self.socket, SupervisorEvent::Ended { run: attempt.index, exit });
        }
    }

    fn has_lost_parent(&self) -> bool {
        self.socket.has_hung_up.get() || !world::with(|world| world.is_alive(world.me().parent))
    }

    /// Why the run must stop, if it must.
    fn stop_reason(&self, start: &StartRun) -> Option<ExitKind> {
        let me = world::with(|world| world.me().clone());
        // A worker's death ends its job, whose runs are then free to start again.
        if start.slurm_share.is_some() && self.has_lost_parent() {
            world::with(|world| {
                let me = world.current;
                world.kill_all(|process| process.parent == me);
            });
            world::exit();
        }
        let is_cancel = |it: &SupervisorCommand| matches!(it, SupervisorCommand::Cancel { run } if *run == start.run);
        if me.is_told_to_cancel || self.socket.commands.borrow().iter().any(is_cancel) {
            Some(ExitKind::Cancelled)
        } else {
            me.is_told_to_end.then_some(ExitKind::Interrupted)
        }
    }

    /// Waits for a program's end, and stops it if it must.
    fn watch(&self, program: Pid, start: &StartRun, is_behind: bool) -> Option<ExitKind> {
        while world::with(|world| world.is_alive(program)) {
            if let Some(reason) =
                self.stop_reason(start).or(is_behind.then_some(ExitKind::Cancelled))
            {
                world::with(|world| world.send_signal(program, Signal::Terminate));
                let grace = ports().deadline(GRACE);
                while world::with(|world| world.is_alive(program)) && !grace.has_passed() {
                    world::wait(grace.time_left());
                    self.stop_reason(start);
                }
                world::with(|world| world.kill(program));
                return Some(reason);
            }
            world::wait(FOR_EVER);
        }
        // A scheduler's signal reaches the program too, and perhaps first.
        self.stop_reason(start)
            .filter(|_| !world::with(|world| world.checker.has_succeeded(program)))
    }

    /// Waits for the results that the run comes after, as far as they must be brought here.
    fn await_inputs(&self, attempt: &Attempt<'_>, start: &StartRun) -> Result<()> {
        let patience = ports().deadline(Duration::from_secs(10));
        while let Some(missing) = attempt.missing_input()? {
            if patience.has_passed() || self.stop_reason(start).is_some() {
                world::with(|world| world.checker.note_missing_input());
                return Err(io::Error::other(format!("{} is not here", missing.display())).into());
            }
            world::wait(millis(500));
        }
        Ok(())
    }
}

impl Runner for FakeRunner<'_, '_> {
    fn next_start(&mut self) -> Option<StartRun> {
        if world::with(|world| world.rng.bool()) {
            world::sleep(millis(10));
        }
        while !Fake.is_shutting_down() {
            let command = self.socket.commands.borrow_mut().pop_front();
            match command {
                Some(SupervisorCommand::Start(start)) => return Some(start),
                Some(SupervisorCommand::Cancel { .. }) => {}
                None if !self.unpublished.borrow().is_empty() => self.publish(),
                None if self.has_lost_parent() => return None,
                None => world::wait(FOR_EVER),
            }
        }
        None
    }

    fn run(&mut self, attempt: &Attempt<'_>, start: StartRun) -> Result<Exit> {
        self.await_inputs(attempt, &start)?;
        let mut record = program::record_of(attempt);
        attempt.folder.write_record(&record)?;
        let program = program::start(attempt)?;
        self.publish();
        let is_behind = attempt.searcher.as_ref().is_some_and(|searcher| {
            world::wait(world::with(|world| world.up_to(world.scenario.longest_run / 2)));
            searcher.report(&program::curves(attempt, 2))
        });
        let mut exit = match self.watch(program, &start, is_behind) {
            Some(reason) => Exit::because(reason, "it was stopped"),
            None if world::with(|world| world.checker.has_succeeded(program)) => Exit::SUCCESS,
            None => Exit {
                is_out_of_memory: world::with(|world| world.checker.is_out_of_memory(program)),
                ..Exit::because(ExitKind::Error, "it failed")
            },
        };
        if let Some(searcher) = &attempt.searcher {
            searcher.finish(
                &program::curves(attempt, if exit.is_success() { 3 } else { 2 }),
                &mut exit,
            );
        }
        if exit.kind == ExitKind::Stopped {
            world::with(|world| world.note_stopped(program));
        } else if exit.kind == ExitKind::Cancelled {
            world::with(|world| world.count(Counter::CancelledWhileRunning));
        }
        (record.ended, record.exit) = (Some(ports().now()), Some(exit.clone()));
        attempt.collect(&record, || Ok(()))?;
        attempt.folder.write_record(&record)?;
        Ok(exit)
    }

    fn release(&mut self) {}
}
