//! Messages over a Unix socket, one line of JSON each.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Debug)]
pub struct Channel {
    stream: UnixStream,
    received: Vec<u8>,
}

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream, received: Vec::new() }
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        (&self.stream).write_all(&line)
    }

    /// Reads once, which blocks unless the socket is readable. The peer's leaving is an error.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Vec<T>> {
        let mut buffer = [0; 8192];
        let fresh = match self.stream.read(&mut buffer) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(length) => &buffer[..length],
            Err(error) if error.kind() == ErrorKind::Interrupted => &[],
            Err(error) => return Err(error),
        };
        let mut messages = Vec::new();
        for piece in fresh.split_inclusive(|&byte| byte == b'\n') {
            self.received.extend(piece);
            if piece.ends_with(b"\n") {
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
