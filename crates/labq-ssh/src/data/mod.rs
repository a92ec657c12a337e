//! A project's data on a host: sending it, comparing it, and bringing it home.

mod audit;
mod in_use;
mod matching;
mod plan;
mod push;
mod rsync;
mod send;
mod source;

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::path::Path;

use labq_advice::sites;
use labq_core::host::Host;
use labq_core::remote::{HostSetup, SharedFs};
use labq_node::disk_usage::{DiskUsageRequest, SpaceUsed};
use labq_node::relay::requests::{Match, PrepareDataDirs, PreparedHost};
use labq_store::transfer::{Contents, Node};
use labq_store::{Result, Store};

use super::prepare::{self, PrepareRequest};
use super::privacy::PrivateFolders;
use super::{Ssh, cluster};
pub use audit::{Comparison, Pulled};
use in_use::DataInUse;
use labq_engine::link::Link;

/// Does errands for one project on one host.
pub struct DataSync<'a> {
    link: &'a mut Link,
    store: &'a Store,
    order: &'a PrepareRequest<'a>,
    pub host_setup: &'a HostSetup,
    /// Whether it has `rsync`, once its folders and links have been made.
    furnished: Option<bool>,
    folders: PrivateFolders,
    in_use: Option<DataInUse>,
}

/// Keeps other commands from sending this project's files to these hosts, or to their drive.
pub(super) fn lock(store: &Store, order: &PrepareRequest<'_>, hosts: &[Host]) -> Result<Vec<File>> {
    // All commands take them in one order, so that no two wait for each other.
    let mut places: BTreeSet<String> = hosts.iter().map(|host| host.name().to_owned()).collect();
    places.extend(order.target.drive.iter().map(|drive| format!("drive {drive}")));
    let mut locks = Vec::new();
    for place in places {
        let name = format!("{place} {}", store.root().display());
        let lock = File::create(labq_node::home::runtime_file(&name, "send")?)?;
        lock.lock()?;
        locks.push(lock);
    }
    Ok(locks)
}

pub(super) fn place(host_setup: &HostSetup) -> &str {
    if host_setup.host.is_local() { "the work folder" } else { host_setup.name() }
}

impl<'a> DataSync<'a> {
    pub(super) fn new(
        link: &'a mut Link,
        store: &'a Store,
        order: &'a PrepareRequest<'a>,
        host_setup: &'a HostSetup,
        folders: PrivateFolders,
    ) -> Self {
        Self { link, store, order, host_setup, furnished: None, folders, in_use: None }
    }

    /// Only an errand that writes makes the host's folders.
    fn make_private(&mut self) -> Result<()> {
        self.folders.make(self.link, self.order, self.host_setup)
    }

    fn in_use(&mut self) -> Result<&DataInUse> {
        let in_use = match self.in_use.take() {
            Some(known) => known,
            None => DataInUse::find(self.store, self.order, self.host_setup)?,
        };
        Ok(self.in_use.insert(in_use))
    }

    /// Comes before anything is written, so that nothing goes through a link that is out of date.
    fn furnish(&mut self) -> Result<bool> {
        if let Some(has_rsync) = self.furnished {
            return Ok(has_rsync);
        }
        let (order, host_setup) = (self.order, self.host_setup);
        self.in_use()?.check_links(order, host_setup)?;
        self.make_private()?;
        let (project, data) = (self.host_setup.project.clone(), self.host_setup.data.clone());
        let mut datasets = self.order.datasets.clone();
        // Ludwig's folder on the drive is the users' own.
        if self.order.shared_fs() == SharedFs::HostsAndClient {
            datasets.values_mut().for_each(|dataset| dataset.project_path = None);
        }
        let ask =
            PrepareDataDirs { project, datasets, data, declared: self.order.declared.clone() };
        Ok(*self.furnished.insert(self.link.ask(&ask)?))
    }

    pub fn find(&mut self, root: &Path, glob: &str) -> Result<Vec<String>> {
        self.link.ask(&Match { root: root.to_owned(), glob: glob.to_owned() })
    }

    pub fn take_stock(&mut self, stocktaking: DiskUsageRequest) -> Result<Vec<SpaceUsed>> {
        self.link.ask(&stocktaking)
    }
}

impl Ssh {
    /// Does an errand on each of the target's hosts, and gives each host's name with the outcome.
    /// They go one after another if `in_turn`, and otherwise all at once.
    pub fn for_each_host<T: Send>(
        &self,
        store: &Store,
        order: &PrepareRequest<'_>,
        in_turn: bool,
        target_ops: impl Fn(&mut DataSync<'_>) -> Result<T> + Sync,
    ) -> Vec<(String, Result<T>)> {
        let (links, hosts) = (&mut self.links.lock(), &order.target.hosts);
        let visit = |link: &mut Link, host: &_| {
            let prepared = locate(link, order, host)?;
            let _locks = lock(store, order, std::slice::from_ref(host))?;
            let folders = PrivateFolders::of(&prepared);
            target_ops(&mut DataSync::new(link, store, order, &prepared.host_setup, folders))
        };
        let groups = hosts.chunks(if in_turn { 1 } else { hosts.len().max(1) });
        let outcomes = groups.flat_map(|group| links.on_each(group, |host| host, visit));
        hosts.iter().map(|host| host.name().to_owned()).zip(outcomes).collect()
    }

    /// Makes one host ready for these jobs without submitting anything.
    pub fn equip_one(
        &self,
        store: &Store,
        order: &PrepareRequest<'_>,
        host: &Host,
    ) -> Result<HostSetup> {
        let _locks = lock(store, order, std::slice::from_ref(host))?;
        let links = &mut self.links.lock();
        let link = links.to(host);
        let mut prepared = locate(link, order, host)?;
        prepare::equip(link, store, order, &mut prepared)?;
        Ok(prepared.host_setup)
    }
}

fn locate(link: &mut Link, order: &PrepareRequest<'_>, host: &Host) -> Result<PreparedHost> {
    match &order.target.cluster {
        Some(rules) => Ok(cluster::locate(link, order, &sites::profile(rules)?)?.0),
        None => link.ask(&prepare::preparation(order, host)),
    }
}

fn by_path(contents: &Contents) -> HashMap<&Path, &Node> {
    contents.iter().map(|(path, node)| (&*path.0, node)).collect()
}
