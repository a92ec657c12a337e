//! Messages over a Unix socket, one line of JSON each.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::{Errno, FdFlags};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The buffer size for the most descriptors that Linux passes at once.
const FILES_SPACE: usize = rustix::cmsg_space!(ScmRights(253));

/// One end of a Unix socket that carries messages and file descriptors.
#[derive(Debug)]
pub struct Channel {
    stream: UnixStream,
    received: Vec<u8>,
    files: Vec<OwnedFd>,
}

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream, received: Vec::new(), files: Vec::new() }
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, &[])
    }

    /// Sends a message with copies of the descriptors, which the peer gets from
    /// [`Self::take_files`].
    pub fn send_with(&self, message: &impl Serialize, files: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        let mut sent = 0;
        if !files.is_empty() {
            let mut space = [MaybeUninit::uninit(); FILES_SPACE];
            let mut ancillary = SendAncillaryBuffer::new(&mut space);
            if !ancillary.push(SendAncillaryMessage::ScmRights(files)) {
                return Err(ErrorKind::InvalidInput.into());
            }
            let slices = [IoSlice::new(&line)];
            sent = rustix::io::retry_on_intr(|| {
                rustix::net::sendmsg(&self.stream, &slices, &mut ancillary, SendFlags::empty())
            })?;
        }
        (&self.stream).write_all(&line[sent..])
    }

    /// Takes the descriptors that have been received so far.
    pub fn take_files(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.files)
    }

    /// Reads once and returns the complete messages. It blocks unless the socket is readable, and
    /// fails if the peer has left.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Vec<T>> {
        let mut buffer = [0; 8192];
        let mut space = [MaybeUninit::uninit(); FILES_SPACE];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let slices = &mut [IoSliceMut::new(&mut buffer)];
        let read = rustix::net::recvmsg(&self.stream, slices, &mut ancillary, RecvFlags::empty());
        let fresh = match read.map(|read| read.bytes) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(length) => &buffer[..length],
            Err(Errno::INTR) => &[],
            Err(error) => return Err(error.into()),
        };
        for control in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(files) = control {
                for file in files {
                    rustix::io::fcntl_setfd(&file, FdFlags::CLOEXEC)?;
                    self.files.push(file);
                }
            }
        }
        let mut messages = Vec::new();
        for chunk in fresh.split_inclusive(|&byte| byte == b'\n') {
            self.received.extend(chunk);
            if chunk.ends_with(b"\n") {
                messages.push(serde_json::from_slice(&std::mem::take(&mut self.received))?);
            }
        }
        Ok(messages)
    }

    /// Tells the peer that no more is coming.
    pub fn finish(&self) {
        // It fails only if the peer has left already.
        let _ = self.stream.shutdown(Shutdown::Write);
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
