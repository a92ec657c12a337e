//! The HTTP server, which listens on loopback only.

mod download;
mod guard;
mod problem;
mod routes;

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use axum::middleware;

use crate::shared_state::SharedState;
use guard::Token;

/// A server that has its port and its token.
#[derive(Debug)]
pub struct Server {
    listener: TcpListener,
    port: u16,
    token: Token,
}

impl Server {
    /// Listens on `port`, or on any free port if that is 0.
    pub fn bind(port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        listener.set_nonblocking(true)?;
        Ok(Self { port: listener.local_addr()?.port(), listener, token: Token::new()? })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Returns the page's address, with the token. It does not use `localhost`, since somebody else
    /// may listen on that port of `::1`.
    pub fn url(&self) -> String {
        format!("http://{}:{}/?token={}", Ipv4Addr::LOCALHOST, self.port, self.token.as_str())
    }

    /// Answers requests until the process ends.
    pub fn serve(self, state: Arc<SharedState>) -> io::Result<()> {
        let guard = middleware::from_fn_with_state(self.token, guard::admit);
        let routes = routes::all(state).layer(guard);
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            axum::serve(tokio::net::TcpListener::from_std(self.listener)?, routes).await
        })
    }
}
