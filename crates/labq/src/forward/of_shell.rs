//! Forwards ports from the machine of a shell, for as long as the shell lasts.

use std::io::IsTerminal;
use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use labq_core::host::Host;
use labq_node::tunnel::TunnelRequest;
use labq_ssh::Ssh;
use signal_hook::consts::{SIGINT, SIGQUIT};

use super::far_end;
use super::local_port::{self, LocalPort};
use super::tunnel::{News, Tunnel};
use crate::failure::{Outcome, Result};
use crate::ui;

/// Runs `shell`, and meanwhile forwards these ports from its host, or from its Slurm job's node.
pub fn forward_during(
    mut shell: Command,
    ssh: &Ssh,
    host: &Host,
    request: &TunnelRequest,
    ports: &[u16],
) -> Result<Outcome> {
    let command = far_end::command(ssh, host, request)?;
    // The shell's program needs the port's own number, if the host is this machine by another name.
    let open =
        if !host.is_local() && is_here(ssh, host)? { LocalPort::any } else { LocalPort::like };
    let ports = ports.iter().map(|&port| open(port)).collect::<Result<Vec<_>, _>>()?;
    for port in &ports {
        ui::say(format_args!("Port {} of this shell is at {}", port.remote, port.address()));
    }
    // Ctrl-C and Ctrl-\ are meant for the shell, and must not end this process.
    for signal in [SIGINT, SIGQUIT] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    let mut shell = shell.spawn()?;
    let mut forwarder = Forwarder {
        command,
        tunnel: None,
        is_here: None,
        waiting: Vec::new(),
        said: String::new(),
    };
    loop {
        if let Some(status) = shell.try_wait()? {
            return Ok(status.into());
        }
        forwarder.waiting.extend(local_port::accept(&ports));
        if let Err(error) = forwarder.advance() {
            forwarder.give_up(&format!("cannot forward a port: {error}; try again"));
        }
    }
}

/// Returns whether a host has this machine's own loopback.
fn is_here(ssh: &Ssh, host: &Host) -> Result<bool> {
    let request = TunnelRequest { slurm_job: None, cluster: None, attempt: None };
    let mut tunnel = Tunnel::start(&mut far_end::command(ssh, host, &request)?)?;
    loop {
        match tunnel.news() {
            Some(News::Ready { is_here, .. }) => return Ok(is_here),
            // The shell then fails too, and says why.
            Some(News::Broken(_)) => return Ok(false),
            _ => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

/// A tunnel that starts when a connection needs it, since the Slurm job may be long in coming.
struct Forwarder<'a> {
    command: Command,
    tunnel: Option<Tunnel>,
    /// Whether the far end has this machine's own loopback. It is `None` until the tunnel is ready.
    is_here: Option<bool>,
    waiting: Vec<(&'a LocalPort, TcpStream)>,
    /// The last message, which is not repeated for a browser's every try.
    said: String,
}

impl Forwarder<'_> {
    fn advance(&mut self) -> std::io::Result<()> {
        if self.tunnel.is_none() && !self.waiting.is_empty() {
            self.tunnel = Some(Tunnel::start(&mut self.command)?);
        }
        match self.tunnel.as_mut().and_then(Tunnel::news) {
            Some(News::Ready { is_here, .. }) => self.is_here = Some(is_here),
            Some(News::Listening { port, is_listening: false }) => {
                self.say(&format!("nothing listens on port {port} yet; start your program on it"));
            }
            Some(News::Broken(cause)) => {
                self.give_up(&format!("cannot forward a port: {cause}; {}", cause.help));
            }
            _ => {}
        }
        let Some(is_here) = self.is_here else { return Ok(()) };
        for (port, socket) in std::mem::take(&mut self.waiting) {
            // The far end would connect to this very port, over and over.
            if is_here && port.number == port.remote {
                self.say("this shell is on your own machine; open it again without --port");
            } else if let Some(tunnel) = &mut self.tunnel {
                tunnel.connect(socket, port.remote)?;
            }
        }
        Ok(())
    }

    /// Closes the tunnel, so that the next connection starts another.
    fn give_up(&mut self, message: &str) {
        self.say(message);
        self.waiting.clear();
        (self.tunnel, self.is_here) = (None, None);
    }

    fn say(&mut self, message: &str) {
        if self.said != message {
            // While a shell has the terminal, a line feed alone does not go back to the margin.
            let margin = if std::io::stderr().is_terminal() { "\r" } else { "" };
            ui::say(format_args!("{margin}labq: {message}{margin}"));
            message.clone_into(&mut self.said);
        }
    }
}
