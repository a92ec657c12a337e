//! Sends a project's data to a host, compares the two copies, and downloads the host's.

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

use labq_core::host::Host;
use labq_core::remote::{HostSetup, SharedFs};
use labq_engine::link::Link;
use labq_node::disk_usage::{DiskUsageRequest, SpaceUsed};
use labq_node::home::runtime_file;
use labq_node::relay::requests::{Match, PrepareDataDirs};
use labq_store::transfer::{Contents, Node};
use labq_store::{Result, Store};

use super::prepare_request::PrepareRequest;
use super::privacy::PrivateFolders;
pub use audit::{Comparison, Pulled};
use in_use::DataInUse;

/// The operations on one project's data on one host.
pub struct DataSync<'a> {
    link: &'a mut Link,
    store: &'a Store,
    request: &'a PrepareRequest<'a>,
    pub host_setup: &'a HostSetup,
    /// Whether the host has `rsync`, or `None` until its data folders and links have been made.
    has_rsync: Option<bool>,
    /// The request for those, while it waits to travel with the next listing.
    due_dirs: Option<PrepareDataDirs>,
    folders: PrivateFolders,
    in_use: Option<DataInUse>,
}

/// Takes the locks that keep other commands from sending this project's files to these hosts, or to
/// their drive.
pub(super) fn lock(
    store: &Store,
    request: &PrepareRequest<'_>,
    hosts: &[Host],
) -> Result<Vec<File>> {
    // All commands take the locks in one order, so that no two wait for each other.
    let mut places: BTreeSet<String> = hosts.iter().map(|host| host.name().to_owned()).collect();
    places.extend(request.target.drive.iter().map(|drive| format!("drive {drive}")));
    let mut locks = Vec::new();
    for place in places {
        let name = format!("{place} {}", store.root().display());
        let lock = File::create(runtime_file(&name, "send")?)?;
        lock.lock()?;
        locks.push(lock);
    }
    Ok(locks)
}

/// Returns the name that messages use for where the data goes.
pub(super) fn place(host_setup: &HostSetup) -> &str {
    if host_setup.host.is_local() { "the work folder" } else { host_setup.name() }
}

impl<'a> DataSync<'a> {
    pub(super) fn new(
        link: &'a mut Link,
        store: &'a Store,
        request: &'a PrepareRequest<'a>,
        host_setup: &'a HostSetup,
        folders: PrivateFolders,
    ) -> Self {
        Self {
            link,
            store,
            request,
            host_setup,
            has_rsync: None,
            due_dirs: None,
            folders,
            in_use: None,
        }
    }

    /// Makes the host's private folders. Only an operation that writes calls this.
    fn make_private(&mut self) -> Result<()> {
        self.folders.make(self.link, self.request, self.host_setup)
    }

    /// Returns the data that unfinished runs use, which is looked up only once.
    fn in_use(&mut self) -> Result<&DataInUse> {
        let in_use = match self.in_use.take() {
            Some(known) => known,
            None => DataInUse::find(self.store, self.request, self.host_setup)?,
        };
        Ok(self.in_use.insert(in_use))
    }

    /// Makes the host's data folders and links, once. Call it before anything is written, so that
    /// nothing goes through a link that is out of date.
    fn prepare_data_dirs(&mut self) -> Result<()> {
        self.plan_data_dirs()?;
        if let Some(request) = self.due_dirs.take() {
            self.has_rsync = Some(self.link.ask(&request)?);
        }
        Ok(())
    }

    /// Has the host's data folders and links made ahead of the next listing, in the same round trip.
    fn plan_data_dirs(&mut self) -> Result<()> {
        if self.has_rsync.is_some() || self.due_dirs.is_some() {
            return Ok(());
        }
        let request = self.request;
        let host_setup = self.host_setup;
        self.in_use()?.check_links(request, host_setup)?;
        self.make_private()?;
        let mut datasets = self.request.datasets.clone();
        // Ludwig's folder on the drive is the users' own.
        if self.request.shared_fs() == SharedFs::HostsAndClient {
            for dataset in datasets.values_mut() {
                dataset.project_path = None;
            }
        }
        self.due_dirs = Some(PrepareDataDirs {
            project: host_setup.project.clone(),
            datasets,
            data: host_setup.data.clone(),
            declared: request.declared.clone(),
        });
        Ok(())
    }

    /// Returns the names below `root` on the host that match a glob.
    pub fn find(&mut self, root: &Path, glob: &str) -> Result<Vec<String>> {
        self.link.ask(&Match { root: root.to_owned(), glob: glob.to_owned() })
    }

    /// Sends a `du` or `gc` request to the host, and returns the space that is used.
    pub fn request_disk_usage(&mut self, request: DiskUsageRequest) -> Result<Vec<SpaceUsed>> {
        self.link.ask(&request)
    }
}

fn by_path(contents: &Contents) -> HashMap<&Path, &Node> {
    contents.iter().map(|(path, node)| (&*path.0, node)).collect()
}
