//! The ports on this machine's loopback at which a tunnel's connections arrive.

use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// How long [`accept`] waits, so that its caller can look at other things.
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// A port here that stands for a port of the far end.
#[derive(Debug)]
pub struct LocalPort {
    listener: TcpListener,
    pub number: u16,
    pub remote: u16,
}

impl LocalPort {
    /// Listens on the remote port's own number if that is free, since programs print it in their
    /// addresses. Otherwise it takes any.
    pub fn like(remote: u16) -> io::Result<Self> {
        // Some systems would let this take connections from a program that listens on all addresses.
        if TcpStream::connect((Ipv4Addr::LOCALHOST, remote)).is_ok() {
            return Self::any(remote);
        }
        Self::bind(remote, remote).or_else(|_| Self::any(remote))
    }

    /// Listens on any free port.
    pub fn any(remote: u16) -> io::Result<Self> {
        Self::bind(0, remote)
    }

    fn bind(number: u16, remote: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, number))?;
        listener.set_nonblocking(true)?;
        Ok(Self { number: listener.local_addr()?.port(), listener, remote })
    }

    pub fn address(&self) -> String {
        address(self.number)
    }
}

/// Returns what a browser on this machine opens to reach a port.
pub fn address(port: u16) -> String {
    format!("http://127.0.0.1:{port}/")
}

/// Waits a moment, and returns the connections that have arrived, each with its port.
pub fn accept(ports: &[LocalPort]) -> Vec<(&LocalPort, TcpStream)> {
    let mut files: Vec<_> =
        ports.iter().map(|port| PollFd::new(&port.listener, PollFlags::IN)).collect();
    // A signal ends the wait early, which does no harm.
    let _ = poll(&mut files, Some(&TICK));
    let mut arrived = Vec::new();
    for port in ports {
        while let Ok((socket, _)) = port.listener.accept() {
            // On some systems, a socket inherits the mode of its listener.
            if socket.set_nonblocking(false).is_ok() {
                arrived.push((port, socket));
            }
        }
    }
    arrived
}

#[test]
fn a_port_keeps_its_number_unless_that_is_taken() {
    let taken = LocalPort::any(1).unwrap();
    assert_ne!(LocalPort::like(taken.number).unwrap().number, taken.number);
    // Another program may take a port that was free a moment ago.
    let keeps_number = |_| {
        let free = LocalPort::any(1).unwrap().number;
        LocalPort::like(free).unwrap().number == free
    };
    assert!((0..10).any(keeps_number));
}
