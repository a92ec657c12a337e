//! Carries a program's output to its log through a pipe.
//!
//! A program that had the file itself would empty it by opening `/dev/stderr` anew.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::channel::Channel;
use crate::{signals, sys};

/// How much output waits in memory for a disk that takes no more.
const MAX_UNWRITTEN: usize = 4 << 20;

/// The reading end of a program's output, and the log that it is copied to.
#[derive(Debug)]
pub struct LogPipe {
    reader: PipeReader,
    log: File,
    unwritten: Vec<u8>,
    /// Why the log lacks some of the output.
    failure: Option<io::Error>,
}

impl LogPipe {
    /// Creates the pipe, and also returns the end that programs write to. Keep that end open for as
    /// long as the pipe is polled.
    pub fn new(log: &File) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        Ok((Self { reader, log: log.try_clone()?, unwritten: Vec::new(), failure: None }, writer))
    }

    /// Copies what is in the pipe now, and returns how many bytes that was.
    pub fn copy(&mut self) -> u64 {
        let waiting = rustix::io::ioctl_fionread(&self.reader).unwrap_or(0);
        if self.has_overflowed() {
            let _ = io::copy(&mut (&self.reader).take(waiting), &mut io::sink());
            return waiting;
        }
        let read = (&self.reader).take(waiting).read_to_end(&mut self.unwritten);
        self.failure = read.and_then(|_| self.write()).err();
        waiting
    }

    /// Copies what arrives within this time.
    pub fn copy_for(&mut self, span: Duration) {
        let began = Instant::now();
        while let Some(left) = span.checked_sub(began.elapsed()) {
            signals::readable(&[self.as_fd()], Some(left));
            self.copy();
        }
    }

    /// Leaves the copying to a `cat` if a process still has the other end, as a server does that a
    /// `setup` has started. That process would otherwise die at its next line.
    pub fn hand_over_to_cat(self) -> io::Result<()> {
        let mut hangup = [PollFd::new(&self.reader, PollFlags::empty())];
        if rustix::event::poll(&mut hangup, Some(&Timespec::default())) == Ok(0) {
            detach("cat".as_ref(), &[], self.reader.into(), self.log.into())?;
        }
        Ok(())
    }

    /// Adds a line of labq's own, behind the output so far.
    pub fn note(&mut self, text: &str) {
        self.copy();
        self.unwritten.extend(format!("labq: {text}\n").bytes());
        self.failure = self.write().err();
    }

    fn write(&mut self) -> io::Result<()> {
        while !self.unwritten.is_empty() {
            match self.log.write(&self.unwritten)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => drop(self.unwritten.drain(..written)),
            }
        }
        Ok(())
    }

    /// Returns whether output is being lost, so that the program has to be stopped.
    pub fn has_overflowed(&self) -> bool {
        self.unwritten.len() > MAX_UNWRITTEN
    }

    /// Copies what is in the pipe, and fails if the log then lacks anything.
    pub fn flush(&mut self) -> io::Result<()> {
        self.copy();
        match &self.failure {
            None => Ok(()),
            Some(error) => {
                Err(io::Error::new(error.kind(), format!("cannot write its log: {error}")))
            }
        }
    }
}

impl AsFd for LogPipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

/// A process that goes on copying if this one is killed. Until then it sleeps: the pipe and the
/// log lie unread in its socket, from which this process takes them back after each run.
#[derive(Debug)]
pub struct Standby {
    ours: Channel,
    theirs: Channel,
    has_pipe: bool,
}

impl Standby {
    /// Starts the standby. Call it before this process adopts orphans or tags its descendants,
    /// since the standby must not pass for a part of a run.
    pub fn start() -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        detach(
            &std::env::current_exe()?,
            &["keep-log"],
            theirs.try_clone()?.into(),
            Stdio::null(),
        )?;
        Ok(Self { ours: Channel::new(ours), theirs: Channel::new(theirs), has_pipe: false })
    }

    /// Gives the standby this pipe, or none, in place of the one that it had.
    pub fn set_pipe(&mut self, pipe: Option<&LogPipe>) -> io::Result<()> {
        if std::mem::take(&mut self.has_pipe) {
            self.theirs.receive::<()>()?;
            drop(self.theirs.take_files());
        }
        if let Some(pipe) = pipe {
            self.ours.send_with(&(), &[pipe.reader.as_fd(), pipe.log.as_fd()])?;
            self.has_pipe = true;
        }
        Ok(())
    }
}

/// Starts a program that is nobody's child, since the shell that starts it leaves at once.
fn detach(program: &Path, arguments: &[&str], input: OwnedFd, output: Stdio) -> io::Result<()> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "exec 3<&0; \"$0\" \"$@\" <&3 3<&- &"]).arg(program).args(arguments);
    shell.stdin(input).stdout(output).stderr(Stdio::null()).process_group(0).status().map(drop)
}

/// Does the work of a [`Standby`], whose socket is its standard input.
pub fn stand_by() -> io::Result<()> {
    sys::close_inherited_files();
    std::env::set_current_dir("/")?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // Asked for no event, `poll` returns only when the other end is closed.
    let mut hangup = [PollFd::new(&socket, PollFlags::empty())];
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut hangup, None))?;
    let mut channel = Channel::new(socket);
    if channel.receive::<()>().is_ok()
        && let Ok([pipe, log]) = <[OwnedFd; 2]>::try_from(channel.take_files())
    {
        io::copy(&mut PipeReader::from(pipe), &mut File::from(log))?;
    }
    Ok(())
}
