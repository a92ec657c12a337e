//! Reaches lab machines and clusters over OpenSSH. This crate implements the engine's `Network`
//! port, and everything that is asked of hosts apart from runs, such as preparing them and sending
//! them data.

mod bootstrap;
mod channel;
mod cluster;
mod cluster_plan;
mod data;
mod host_work;
mod hosts;
pub mod linux_binaries;
mod old_state;
mod openssh;
mod preflight;
mod preflight_report;
mod prepare;
mod prepare_request;
mod privacy;
mod refuser;
mod samples;
mod session;

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use labq_core::host::Host;
use labq_core::remote::Remote;
use labq_engine::client::folder_identity;
use labq_engine::link::SharedLinks;
use labq_node::home::Home;
use labq_store::{Result, Store};

use channel::OpenSsh;
pub use cluster::Preview;
pub use data::{Comparison, DataSync, Pulled};
pub use hosts::{LoginOutcome, LogoutProbe, login};
pub use preflight_report::PreflightReport;
pub use prepare_request::{PrepareRequest, ProgressSink};

/// The connections to hosts that one labq command holds.
#[derive(Debug)]
pub struct Ssh {
    pub links: SharedLinks,
    home: Home,
    trusts_new_keys: Arc<AtomicBool>,
}

/// A target that is ready for a submission.
#[derive(Debug)]
pub struct PreparedTarget {
    pub remote: Remote,
    /// The locks that keep other commands from changing the data on the target's hosts. Hold them
    /// until the submission is in the ledger.
    pub data_locks: Vec<File>,
}

impl Ssh {
    pub fn new() -> Result<Self> {
        let trusts_new_keys = Arc::default();
        let network = OpenSsh { trusts_new_keys: Arc::clone(&trusts_new_keys) };
        Ok(Self {
            links: SharedLinks::new(Box::new(network)),
            home: Home::locate()?,
            trusts_new_keys,
        })
    }

    /// Accepts the key of a host that has none on record. A changed key is never accepted.
    pub fn trust_new_keys(&self) {
        self.trusts_new_keys.store(true, Ordering::Relaxed);
    }

    /// Starts connecting in the background, so that this overlaps with taking the snapshot.
    pub fn connect_early(&self, hosts: &[Host]) {
        let mut links = self.links.lock();
        for host in hosts {
            links.to(host).channel.connect_early();
        }
    }

    /// Finds the hosts that can take the jobs, and sends them the code and the data.
    pub fn prepare(&self, store: &Store, request: &PrepareRequest<'_>) -> Result<PreparedTarget> {
        let data_locks = data::lock(store, request, &request.target.hosts)?;
        let links = &mut self.links.lock();
        let client = self.home.identity()?;
        let remote = match request.target.login_node() {
            Some((host, config)) => {
                cluster::prepare(links.to(host), store, request, config, client)?
            }
            None => prepare::prepare(links, store, request, client)?,
        };
        Ok(PreparedTarget {
            remote: Remote { origin: folder_identity(store), ..remote },
            data_locks,
        })
    }

    /// Returns what would be submitted to a cluster, or `None` for a target of lab machines.
    pub fn preview(&self, request: &PrepareRequest<'_>) -> Result<Option<Preview>> {
        let Some((host, config)) = request.target.login_node() else { return Ok(None) };
        cluster::preview(self.links.lock().to(host), request, config).map(Some)
    }
}
