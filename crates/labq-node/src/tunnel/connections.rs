//! Passes the bytes of many TCP connections through one stream. Both ends of a tunnel use this.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::Message;

const CHUNK_BYTES: usize = 32 << 10;
/// How many chunks of one connection may be on their way. So a slow reader holds up no other
/// connection, and fills no memory.
const CHUNKS_UNDER_WAY: usize = 32;

/// The open connections at one end of a tunnel.
pub struct Connections {
    output: Mutex<Box<dyn Write + Send>>,
    open: Mutex<HashMap<u32, Connection>>,
}

/// The queues to the two threads of a connection. Dropping them ends those threads.
struct Connection {
    incoming: Sender<Vec<u8>>,
    /// Each item allows one more chunk to be sent.
    room: Sender<()>,
}

impl Connections {
    /// `output` leads to the other end.
    pub fn new(output: impl Write + Send + 'static) -> Arc<Self> {
        Arc::new(Self { output: Mutex::new(Box::new(output)), open: Mutex::default() })
    }

    /// Sends a message to the other end.
    pub fn send(&self, message: &Message) -> io::Result<()> {
        let line = message.to_line()?;
        let mut output = self.output.lock().unwrap_or_else(PoisonError::into_inner);
        output.write_all(line.as_bytes())?;
        output.flush()
    }

    /// Carries a new connection until it ends. `connect` gives its socket, in another thread.
    pub fn add(
        self: &Arc<Self>,
        id: u32,
        connect: impl FnOnce(&Self) -> io::Result<TcpStream> + Send + 'static,
    ) -> io::Result<()> {
        let (incoming, chunks) = mpsc::channel();
        let (room, permits) = mpsc::channel();
        for _ in 0..CHUNKS_UNDER_WAY {
            let _ = room.send(());
        }
        self.open().insert(id, Connection { incoming, room });
        let this = Arc::clone(self);
        let carry = move || {
            if connect(&this).and_then(|socket| this.carry(id, &socket, chunks, permits)).is_err() {
                let _ = this.send(&Message::Close(id));
            }
            this.open().remove(&id);
        };
        std::thread::Builder::new().spawn(carry).map(drop)
    }

    /// Takes a message that is about a connection's bytes, and gives any other back. It never
    /// waits, so the two ends cannot block each other.
    pub fn receive(&self, message: Message) -> Option<Message> {
        let mut open = self.open();
        match message {
            Message::Data(id, bytes) => drop(open.get(&id)?.incoming.send(bytes)),
            Message::Taken(id) => open.get(&id)?.room.send(()).unwrap_or_default(),
            Message::Close(id) => drop(open.remove(&id)),
            other => return Some(other),
        }
        None
    }

    /// Ends all connections, once each has passed on what it has received.
    pub fn close_all(&self) {
        self.open().clear();
    }

    fn open(&self) -> MutexGuard<'_, HashMap<u32, Connection>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn carry(
        &self,
        id: u32,
        socket: &TcpStream,
        chunks: Receiver<Vec<u8>>,
        permits: Receiver<()>,
    ) -> io::Result<()> {
        socket.set_nodelay(true)?;
        std::thread::scope(|scope| {
            let send = move || self.copy_from(socket, id, &permits);
            std::thread::Builder::new().spawn_scoped(scope, send)?;
            let copied = self.copy_to(socket, id, &chunks);
            if copied.is_err() {
                // The other thread may be waiting for the socket, or for room.
                let _ = socket.shutdown(Shutdown::Both);
                self.open().remove(&id);
            }
            copied
        })
    }

    fn copy_from(&self, mut socket: &TcpStream, id: u32, permits: &Receiver<()>) {
        let mut buffer = vec![0; CHUNK_BYTES];
        while permits.recv().is_ok() {
            let length = match socket.read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.unwrap_or(0),
            };
            if self.send(&Message::Data(id, buffer[..length].to_vec())).is_err() || length == 0 {
                break;
            }
        }
    }

    fn copy_to(
        &self,
        mut socket: &TcpStream,
        id: u32,
        chunks: &Receiver<Vec<u8>>,
    ) -> io::Result<()> {
        for chunk in chunks {
            if chunk.is_empty() {
                return socket.shutdown(Shutdown::Write);
            }
            socket.write_all(&chunk)?;
            self.send(&Message::Taken(id))?;
        }
        Err(io::ErrorKind::ConnectionAborted.into())
    }
}
