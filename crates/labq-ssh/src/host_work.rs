//! Does work on a target's hosts that submits nothing: data operations, and provisioning.

use labq_advice::sites;
use labq_core::host::Host;
use labq_core::remote::HostSetup;
use labq_engine::link::Link;
use labq_node::relay::requests::PreparedHost;
use labq_store::{Result, Store};

use super::data::{self, DataSync};
use super::prepare_request::PrepareRequest;
use super::privacy::PrivateFolders;
use super::{Ssh, cluster, prepare};

impl Ssh {
    /// Does `work` on each of the target's hosts, and returns each host's name with the outcome.
    /// The hosts go one after another if `in_turn`, and otherwise all at once.
    pub fn for_each_host<T: Send>(
        &self,
        store: &Store,
        request: &PrepareRequest<'_>,
        in_turn: bool,
        work: impl Fn(&mut DataSync<'_>) -> Result<T> + Sync,
    ) -> Vec<(String, Result<T>)> {
        let links = &mut self.links.lock();
        let hosts = &request.target.hosts;
        let work_on_host = |link: &mut Link, host: &_| {
            let prepared = locate(link, request, host)?;
            let _locks = data::lock(store, request, std::slice::from_ref(host))?;
            let folders = PrivateFolders::of(&prepared);
            work(&mut DataSync::new(link, store, request, &prepared.host_setup, folders))
        };
        let groups = hosts.chunks(if in_turn { 1 } else { hosts.len().max(1) });
        let outcomes = groups.flat_map(|group| links.on_each(group, |host| host, work_on_host));
        hosts.iter().map(|host| host.name().to_owned()).zip(outcomes).collect()
    }

    /// Provisions one host for the request's jobs, without submitting anything.
    pub fn provision_one_host(
        &self,
        store: &Store,
        request: &PrepareRequest<'_>,
        host: &Host,
    ) -> Result<HostSetup> {
        let _locks = data::lock(store, request, std::slice::from_ref(host))?;
        let links = &mut self.links.lock();
        let link = links.to(host);
        let mut prepared = locate(link, request, host)?;
        prepare::provision_host(link, store, request, &mut prepared)?;
        Ok(prepared.host_setup)
    }
}

/// Finds the project's place on a lab machine or on a cluster's login node.
fn locate(link: &mut Link, request: &PrepareRequest<'_>, host: &Host) -> Result<PreparedHost> {
    match &request.target.cluster {
        Some(config) => Ok(cluster::locate(link, request, &sites::profile(config)?)?.0),
        None => link.ask(&prepare::prepare_host_request(request, host)),
    }
}
