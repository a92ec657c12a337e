//! Gives each run two TCP ports that no other run on the machine has, whoever started that.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType};

use crate::sys;

/// The lowest port. All lie below those that the kernel gives to connections, and below torch's own
/// 29400.
const FIRST: u32 = 12_000;
const COUNT: u32 = 1_700;
/// The distance between runs' ports. Programs that need another port take the next one.
const SPACING: u32 = 10;

/// A port and its [`master_port`], which stay reserved among labq's runs until this is dropped.
#[derive(Debug)]
pub struct Port {
    pub number: u16,
    _reservation: Option<OwnedFd>,
}

impl Port {
    /// Returns `earlier` if nothing uses it, or else reserves another port. A supervisor has one
    /// run at a time.
    pub fn renew(earlier: Option<Self>) -> std::io::Result<Self> {
        if let Some(port) = earlier.filter(|port| are_free(port.number)) {
            return Ok(port);
        }
        let start = std::process::id() % COUNT;
        for offset in 0..COUNT {
            let number = (FIRST + (start + offset) % COUNT * SPACING) as u16;
            let reservation = match sys::bind_abstract_name(&format!("labq-port/{number}")) {
                Ok(None) => continue,
                Ok(Some(name)) => Some(name),
                // On a system without such names, the different starts have to do.
                Err(_) => None,
            };
            if are_free(number) {
                return Ok(Self { number, _reservation: reservation });
            }
        }
        Err(std::io::Error::other(format!("none of the {COUNT} ports that labq tried is free")))
    }
}

/// Returns the port at which the processes of the run with this port meet.
pub fn master_port(number: u16) -> u16 {
    number.saturating_add(SPACING as u16 / 2)
}

fn are_free(number: u16) -> bool {
    is_free(number) && is_free(master_port(number))
}

/// Returns whether the port can be bound. It binds without `SO_REUSEADDR`, as a program may, so a
/// port that was just closed counts as taken.
fn is_free(number: u16) -> bool {
    let address = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, number);
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None);
    socket.and_then(|socket| rustix::net::bind(socket, &address)) != Err(Errno::ADDRINUSE)
}
