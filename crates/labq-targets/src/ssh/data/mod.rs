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
use labq_core::description::Host;
use labq_core::remote::{Sharing, Station};
use labq_node::relay::wire::{Ask, Prepared};
use labq_node::space::{Stocktaking, Usage};
use labq_store::transfer::{Contents, Node};
use labq_store::{Result, Tree};

use super::link::Link;
use super::prepare::{self, Order};
use super::privacy::PrivateFolders;
use super::{Ssh, cluster, openssh};
use crate::{Fetch, Target};
pub use audit::{Comparison, Pulled};
use in_use::DataInUse;

/// Does errands for one project on one host.
pub struct Courier<'a> {
    link: &'a mut Link,
    tree: &'a Tree,
    order: &'a Order<'a>,
    pub station: &'a Station,
    /// Whether it has `rsync`, once its folders and links have been made.
    furnished: Option<bool>,
    folders: PrivateFolders,
    in_use: Option<DataInUse>,
}

/// Keeps other commands from sending this project's files to these hosts, or to their drive.
pub(super) fn lock(tree: &Tree, order: &Order<'_>, hosts: &[Host]) -> Result<Vec<File>> {
    // All commands take them in one order, so that no two wait for each other.
    let mut places: BTreeSet<String> = hosts.iter().map(|host| host.name().to_owned()).collect();
    places.extend(order.target.drive.iter().map(|drive| format!("drive {drive}")));
    let mut locks = Vec::new();
    for place in places {
        let name = format!("{place} {}", tree.root().display());
        let lock = File::create(openssh::runtime_file(&name, "send")?)?;
        lock.lock()?;
        locks.push(lock);
    }
    Ok(locks)
}

pub(super) fn place(station: &Station) -> &str {
    if station.host.is_here() { "the work folder" } else { station.name() }
}

impl<'a> Courier<'a> {
    pub(super) fn new(
        link: &'a mut Link,
        tree: &'a Tree,
        order: &'a Order<'a>,
        station: &'a Station,
        folders: PrivateFolders,
    ) -> Self {
        Self { link, tree, order, station, furnished: None, folders, in_use: None }
    }

    /// Only an errand that writes makes the host's folders.
    fn make_private(&mut self) -> Result<()> {
        self.folders.make(self.link, self.order, self.station)
    }

    fn in_use(&mut self) -> Result<&DataInUse> {
        let in_use = match self.in_use.take() {
            Some(known) => known,
            None => DataInUse::find(self.tree, self.order, self.station)?,
        };
        Ok(self.in_use.insert(in_use))
    }

    /// Comes before anything is written, so that nothing goes through a link that is out of date.
    fn furnish(&mut self) -> Result<bool> {
        if let Some(has_rsync) = self.furnished {
            return Ok(has_rsync);
        }
        let (order, station) = (self.order, self.station);
        self.in_use()?.check_links(order, station)?;
        self.make_private()?;
        let (project, data) = (self.station.project.clone(), self.station.data.clone());
        let mut supplies = self.order.supplies.clone();
        // Ludwig's folder on the drive is the users' own.
        if self.order.sharing() == Sharing::Tree {
            supplies.values_mut().for_each(|supply| supply.inside = None);
        }
        let ask = Ask::Furnish { project, supplies, data, declared: self.order.declared.clone() };
        Ok(*self.furnished.insert(self.link.ask(&ask)?))
    }

    pub fn find(&mut self, root: &Path, glob: &str) -> Result<Vec<String>> {
        self.link.ask(&Ask::Match { root: root.to_owned(), glob: glob.to_owned() })
    }

    pub fn take_stock(&mut self, stocktaking: Stocktaking) -> Result<Vec<Usage>> {
        self.link.ask(&Ask::Space(Box::new(stocktaking)))
    }
}

impl Ssh {
    /// Does an errand on each of the target's hosts, and gives each host's name with the outcome.
    /// They go one after another if `in_turn`, and otherwise all at once.
    pub fn visit<T: Send>(
        &self,
        tree: &Tree,
        order: &Order<'_>,
        in_turn: bool,
        errand: impl Fn(&mut Courier<'_>) -> Result<T> + Sync,
    ) -> Vec<(String, Result<T>)> {
        // Or this command would wait for itself, after a submission that came to nothing.
        self.push_locks.take();
        let (links, hosts) = (&mut self.tour.borrow_mut().links, &order.target.hosts);
        let visit = |link: &mut Link, host: &_| {
            let prepared = locate(link, order, host)?;
            let _locks = lock(tree, order, std::slice::from_ref(host))?;
            let folders = PrivateFolders::of(&prepared);
            errand(&mut Courier::new(link, tree, order, &prepared.station, folders))
        };
        let groups = hosts.chunks(if in_turn { 1 } else { hosts.len().max(1) });
        let outcomes = groups.flat_map(|group| links.on_each(group, |host| host, visit));
        hosts.iter().map(|host| host.name().to_owned()).zip(outcomes).collect()
    }

    /// Makes one host ready for these jobs without submitting anything.
    pub fn equip_one(&self, tree: &Tree, order: &Order<'_>, host: &Host) -> Result<Station> {
        // Runs that have ended meanwhile must not hold a push up.
        self.poll(tree, Fetch::Quick)?;
        let _locks = lock(tree, order, std::slice::from_ref(host))?;
        let links = &mut self.tour.borrow_mut().links;
        let link = links.to(host);
        let mut prepared = locate(link, order, host)?;
        prepare::equip(link, tree, order, &mut prepared)?;
        Ok(prepared.station)
    }
}

fn locate(link: &mut Link, order: &Order<'_>, host: &Host) -> Result<Prepared> {
    match &order.target.cluster {
        Some(rules) => Ok(cluster::locate(link, order, &sites::profile(rules)?)?.0),
        None => link.ask(&Ask::Prepare(Box::new(prepare::preparation(order, host)))),
    }
}

fn by_path(contents: &Contents) -> HashMap<&Path, &Node> {
    contents.iter().map(|(path, node)| (&*path.0, node)).collect()
}
