//! Starting supervisors as child processes, and listening to them.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::rc::{Rc, Weak};
use std::time::Duration;

use labq_core::run::ProcessId;
use labq_engine::messages::{SupervisorCommand, SupervisorEvent};
use labq_engine::ports::{Lease, Supervisor, SupervisorLaunch, Supervisors};
use rustix::process::Signal;

use super::children;
use crate::channel::Channel;
use crate::signals::Signals;
use crate::{gpu, processes, sys};

/// The supervisors that this process starts, and the signals that it gets.
pub struct ChildSupervisors {
    signals: Signals,
    sockets: RefCell<Vec<Weak<Socket>>>,
}

/// This end of a supervisor's standard input.
#[derive(Debug)]
struct Socket {
    channel: RefCell<Channel>,
    /// Whether the latest wait found the socket readable.
    is_ready: Cell<bool>,
}

impl ChildSupervisors {
    pub fn new() -> io::Result<Self> {
        Ok(Self { signals: Signals::install()?, sockets: RefCell::default() })
    }

    /// Does [`Supervisors::wait`] with some other sockets too, and says which of those can be read.
    pub fn wait_also(&self, others: &[BorrowedFd<'_>], timeout: Duration) -> Vec<bool> {
        self.sockets.borrow_mut().retain(|socket| socket.strong_count() > 0);
        let sockets: Vec<Rc<Socket>> =
            self.sockets.borrow().iter().flat_map(Weak::upgrade).collect();
        let channels: Vec<_> = sockets.iter().map(|socket| socket.channel.borrow()).collect();
        let all: Vec<_> =
            others.iter().copied().chain(channels.iter().map(|channel| channel.as_fd())).collect();
        let mut ready = self.signals.wait(&all, Some(timeout));
        for (socket, is_ready) in sockets.iter().zip(ready.split_off(others.len())) {
            socket.is_ready.set(is_ready);
        }
        children::reap();
        ready
    }
}

impl Supervisors for ChildSupervisors {
    fn spawn(&self, launch: SupervisorLaunch<'_>) -> io::Result<Box<dyn Supervisor>> {
        let SupervisorLaunch { store, number, token, host, submitter, variables, lease } = launch;
        let named = match submitter {
            Some(submitter) => submitter.binary.clone(),
            None => std::env::current_exe()?,
        };
        // Two relays may both have copied a worker's binary, and the second has then unlinked it.
        let binary = if named.exists() { named } else { sys::own_binary()? };
        let umask = submitter.map_or_else(sys::umask, |submitter| submitter.umask);
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(binary);
        command.arg("supervise").arg(store);
        command.args([&number.to_string(), token, &umask.to_string()]).args(host);
        command.env_clear().envs(variables).stdin(OwnedFd::from(theirs)).process_group(0);
        let child = gpu::spawn_sharing(lease.map_or(&[], |lease| &lease.handles), &mut command)?;
        if let Some(submitter) = submitter {
            sys::impose_limits(child.id(), &submitter.limits);
        }
        let channel = RefCell::new(Channel::new(ours));
        let socket = Rc::new(Socket { channel, is_ready: Cell::new(false) });
        self.sockets.borrow_mut().push(Rc::downgrade(&socket));
        let id = processes::identify(child.id());
        Ok(Box::new(ChildSupervisor { id, socket, child: Some(child) }))
    }

    fn wait(&self, timeout: Duration) {
        self.wait_also(&[], timeout);
    }

    fn is_shutting_down(&self) -> bool {
        self.signals.is_shutting_down()
    }
}

#[derive(Debug)]
struct ChildSupervisor {
    id: ProcessId,
    socket: Rc<Socket>,
    /// The process, or `None` once it has been waited for.
    child: Option<Child>,
}

impl Supervisor for ChildSupervisor {
    fn id(&self) -> &ProcessId {
        &self.id
    }

    fn send(&self, command: &SupervisorCommand, lease: Option<&Lease>) {
        let handles: Vec<_> =
            lease.iter().flat_map(|lease| &lease.handles).map(AsFd::as_fd).collect();
        // If the supervisor has died, its closed socket reports that.
        let _ = self.socket.channel.borrow().send_with(command, &handles);
    }

    fn receive(&mut self) -> io::Result<Vec<SupervisorEvent>> {
        if self.socket.is_ready.take() {
            self.socket.channel.borrow_mut().receive()
        } else {
            Ok(Vec::new())
        }
    }

    fn hang_up(&self) {
        self.socket.channel.borrow().finish();
    }

    fn join(mut self: Box<Self>) {
        self.hang_up();
        let status = self.child.take().and_then(|mut child| child.wait().ok());
        if !status.is_some_and(|status| status.success()) {
            processes::kill_started_by(&self.id);
        }
    }

    fn kill(self: Box<Self>) {
        for process in processes::started_by(&self.id) {
            sys::signal(process.pid, process.start, Signal::STOP);
        }
        processes::signal(&self.id, Signal::KILL);
        self.join();
    }
}

impl Drop for ChildSupervisor {
    fn drop(&mut self) {
        if let Some(child) = self.child.take() {
            children::keep(child);
        }
    }
}
