//! `labq web`.

mod history;
mod machines;
mod poller;
mod run_lines;
mod stale_runs;

use std::io::ErrorKind;
use std::sync::Arc;
use std::thread;

use labq_node::sys;
use labq_web::{Server, SharedState};

use crate::failure::{Outcome, Result, refuse};
use crate::ui;
use crate::workspace::Workspace;
use poller::Poller;

const DEFAULT_PORT: u16 = 8642;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The port on this machine's loopback, or 0 for any [default: 8642, or any if that is taken]
    #[arg(long)]
    port: Option<u16>,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let workspace = Workspace::from_current_dir()?;
        let server = self.bind()?;
        let name = workspace.store.root().file_name().unwrap_or_default().to_string_lossy();
        let (state, requests) = SharedState::new(name.into_owned());
        ui::result(server.url())?;
        ui::say("Open that address, and keep it to yourself. Ctrl-C ends the page, and no run.");
        if std::env::var_os("SSH_CONNECTION").is_some() {
            let port = server.port();
            let host = sys::host_name();
            ui::say(format_args!(
                "From your own machine, first: ssh -N -L {port}:127.0.0.1:{port} {host}"
            ));
        }

        machines::watch(workspace.store.root(), &state);
        let shared = Arc::clone(&state);
        let serving = thread::spawn(move || server.serve(shared));
        Poller::new(&workspace, &state).serve(&requests, || serving.is_finished());
        match serving.join() {
            Ok(result) => Ok(result.map(|()| Outcome::Success)?),
            Err(panic) => std::panic::resume_unwind(panic),
        }
    }

    fn bind(&self) -> Result<Server> {
        let Some(port) = self.port else {
            return Ok(Server::bind(DEFAULT_PORT).or_else(|_| Server::bind(0))?);
        };
        match Server::bind(port) {
            Err(error)
                if matches!(error.kind(), ErrorKind::AddrInUse | ErrorKind::PermissionDenied) =>
            {
                let help = "choose another, or any free one with --port 0";
                refuse(format!("cannot listen on port {port}: {error}"), help)
            }
            other => Ok(other?),
        }
    }
}
