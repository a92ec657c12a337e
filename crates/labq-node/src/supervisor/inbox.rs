//! What a supervisor waits for: commands, signals and the output of its run.

use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, TryRecvError};
use std::time::{Duration, Instant};

use labq_engine::messages::{StartRun, SupervisorCommand};

use crate::channel::Channel;
use crate::log_pipe::{LogPipe, Standby};
use crate::processes;
use crate::signals::{self, Signals};

/// After copying a little output, the supervisor lets more gather for this long. Otherwise a
/// program that prints all the time would lose its core at every line.
const GATHER: Duration = Duration::from_millis(2);
const LITTLE_OUTPUT: u64 = 8 << 10;

/// Waits for commands and signals, and meanwhile copies the run's output to its log.
pub struct Inbox {
    pub signals: Signals,
    /// The channel to the agent, or `None` once the agent has nothing more to say.
    channel: Option<Channel>,
    commands: Vec<SupervisorCommand>,
    /// The GPU leases that came with the latest command to start.
    pub leases: Vec<OwnedFd>,
    /// Whether an attempt is under way for a Slurm worker.
    pub is_in_slurm_job: bool,
    /// It is set, with a `SIGCHLD` to end any wait, when a search stops the attempt.
    pub has_fallen_behind: Arc<AtomicBool>,
    log: Option<LogPipe>,
    standby: Option<Standby>,
}

impl Inbox {
    pub fn new(signals: Signals, channel: Channel) -> Self {
        // Runs can do without a standby.
        Self::with_standby(signals, channel, Standby::start().map_err(crate::log).ok())
    }

    /// Returns the inbox of one node's part of an attempt, whose programs do not outlive it.
    pub fn of_part(signals: Signals, channel: Channel) -> Self {
        Self { is_in_slurm_job: true, ..Self::with_standby(signals, channel, None) }
    }

    fn with_standby(signals: Signals, channel: Channel, standby: Option<Standby>) -> Self {
        Self {
            signals,
            channel: Some(channel),
            commands: Vec::new(),
            leases: Vec::new(),
            is_in_slurm_job: false,
            has_fallen_behind: Arc::default(),
            log: None,
            standby,
        }
    }

    /// Returns a pipe for the run's output. From now on, every wait copies from it to `log`.
    pub fn open_log(&mut self, log: &File) -> io::Result<PipeWriter> {
        let (pipe, writer) = LogPipe::new(log)?;
        self.set_log(Some(pipe));
        Ok(writer)
    }

    pub fn close_log(&mut self) {
        self.set_log(None);
    }

    fn set_log(&mut self, pipe: Option<LogPipe>) {
        self.log = pipe;
        if let Some(standby) = &mut self.standby
            && let Err(error) = standby.set_pipe(self.log.as_ref())
        {
            crate::log(error);
            self.standby = None;
        }
    }

    /// Brings the log up to date, and fails if it cannot take all of the output.
    pub fn flush_log(&mut self) -> io::Result<()> {
        self.log.as_mut().map_or(Ok(()), LogPipe::flush)
    }

    /// Adds a line of labq's own to the log, behind the output so far.
    pub fn note(&mut self, text: &str) {
        if let Some(log) = &mut self.log {
            log.note(text);
        }
    }

    /// Keeps the log up to date during work that does not wait through this inbox.
    pub fn copy_log_during(&mut self, work: impl FnOnce()) {
        let Some(log) = &mut self.log else { return work() };
        let (working, is_done) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            // Without a thread, the output only comes later.
            let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                while is_done.try_recv() == Err(TryRecvError::Empty) {
                    log.copy_for(GATHER);
                }
            });
            work();
            drop(working);
        });
    }

    /// Returns whether output is being lost because the log takes no more.
    pub fn is_losing_output(&self) -> bool {
        self.log.as_ref().is_some_and(LogPipe::has_overflowed)
    }

    /// Copies output until something else happens, and returns which of the sockets can be read.
    fn poll(&mut self, other: Option<BorrowedFd<'_>>, timeout: Option<Duration>) -> Vec<bool> {
        let sockets: Vec<_> = self.channel.iter().map(Channel::as_fd).chain(other).collect();
        let Some(log) = &mut self.log else { return self.signals.wait(&sockets, timeout) };
        let began = Instant::now();
        loop {
            let left = timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
            let all = [&sockets[..], &[self.signals.as_fd(), log.as_fd()]].concat();
            let mut ready = signals::readable(&all, left);
            let has_output = ready.pop() == Some(true);
            let copied = if has_output { log.copy() } else { 0 };
            if copied == 0 || ready.contains(&true) || left == Some(Duration::ZERO) {
                return self.signals.wait(&sockets, Some(Duration::ZERO));
            } else if copied < LITTLE_OUTPUT {
                signals::readable(&[self.signals.as_fd()], Some(GATHER));
            }
        }
    }

    /// Waits for a command, a signal, a child that ends or the timeout.
    pub fn wait(&mut self, timeout: Option<Duration>) {
        self.wait_also(None, timeout);
    }

    /// Waits like [`Self::wait`], and also for `other`. Returns whether `other` can be read.
    pub fn wait_also(&mut self, other: Option<BorrowedFd<'_>>, timeout: Option<Duration>) -> bool {
        let mut ready = self.poll(other, timeout);
        let is_other_readable = other.is_some() && ready.pop() == Some(true);
        if ready == [true] {
            match self.channel.as_mut().map(Channel::receive) {
                Some(Ok(commands)) => {
                    self.commands.extend(commands);
                    if let Some(channel) = &mut self.channel {
                        self.leases.extend(channel.take_files());
                    }
                }
                // The worker was killed, so its job has ended and the run is free to start again.
                _ if self.is_in_slurm_job => {
                    processes::kill_started_by(&processes::myself());
                    // Unwinding would delete the run's files in its working copy.
                    std::process::exit(1);
                }
                _ => self.channel = None,
            }
        }
        is_other_readable
    }

    /// Waits for the next attempt to start. Returns `None` when no more will come.
    pub fn next_start(&mut self) -> Option<StartRun> {
        while !self.signals.is_shutting_down() {
            // The commands before a start cancel runs that have ended.
            while !self.commands.is_empty() {
                if let SupervisorCommand::Start(start) = self.commands.remove(0) {
                    return Some(start);
                }
            }
            self.channel.as_ref()?;
            self.wait(None);
        }
        None
    }

    /// Returns whether the run is cancelled or the supervisor is shutting down.
    pub fn is_stopping(&self, index: u32) -> bool {
        self.is_cancelled(index) || self.signals.is_shutting_down()
    }

    pub fn is_cancelled(&self, index: u32) -> bool {
        self.signals.is_cancelled()
            || self.has_fallen_behind.load(Ordering::Relaxed)
            || self.commands.iter().any(
                |command| matches!(command, SupervisorCommand::Cancel { run } if *run == index),
            )
    }
}
