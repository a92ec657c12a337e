//! The main loop of a tunnel's far end.

use std::collections::BTreeMap;
use std::io::{self, BufRead};
use std::net::{Ipv4Addr, Ipv6Addr, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};

use super::{AttemptState, Connections, Message, WatchedAttempt, loopback_identity};

/// Serves the tunnel on standard input and output, until the input or the attempt ends.
pub fn serve(attempt: Option<&WatchedAttempt>) -> io::Result<()> {
    // A login's start-up files may have left a line unfinished.
    io::Write::write_all(&mut io::stdout(), b"\n")?;
    let connections = Connections::new(io::stdout());
    let reader = Arc::clone(&connections);
    let (is_reading, reading) = std::sync::mpsc::channel::<()>();
    std::thread::Builder::new().spawn(move || {
        let _ = read_messages(&reader);
        drop(is_reading);
    })?;
    // This waits a moment, and returns whether the client is still there.
    let pause = || {
        reading.recv_timeout(WatchedAttempt::LOOK_EVERY)
            == Err(std::sync::mpsc::RecvTimeoutError::Timeout)
    };

    let port = match attempt.map(|attempt| attempt.await_program(pause)) {
        Some(AttemptState::Ended) => return connections.send(&Message::AttemptEnded),
        Some(AttemptState::Running { port }) => port,
        None => None,
    };
    connections.send(&Message::Ready { loopback: loopback_identity(), port })?;
    while pause() {
        if attempt.is_some_and(WatchedAttempt::has_ended) {
            return connections.send(&Message::AttemptEnded);
        }
    }
    Ok(())
}

fn read_messages(connections: &Arc<Connections>) -> io::Result<()> {
    let ports = Arc::new(Ports::default());
    for line in io::stdin().lock().split(b'\n') {
        let message = Message::from_line(&line?).ok_or(io::ErrorKind::InvalidData)?;
        if let Some(Message::Open { id, port }) = connections.receive(message) {
            let ports = Arc::clone(&ports);
            connections.add(id, move |connections| ports.connect(port, connections))?;
        }
    }
    Ok(())
}

/// Whether something listened on each port, when it was last tried.
#[derive(Default)]
struct Ports(Mutex<BTreeMap<u16, bool>>);

impl Ports {
    /// Connects to a port of this machine's loopback, and tells the client if the outcome is news.
    fn connect(&self, port: u16, connections: &Connections) -> io::Result<TcpStream> {
        // A program that listens on `localhost` may have taken either address.
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))
            .or_else(|_| TcpStream::connect((Ipv6Addr::LOCALHOST, port)));
        let is_listening = socket.is_ok();
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if known.insert(port, is_listening).unwrap_or(true) != is_listening {
            connections.send(&Message::Listening { port, is_listening })?;
        }
        socket
    }
}
