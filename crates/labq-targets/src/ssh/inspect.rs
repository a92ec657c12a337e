//! Taking each step of a submission apart from the others, so that one fault hides no other.
//!
//! It sends the code and builds environments, which a later submission then finds ready. It sends
//! no data but an image, runs no `setup` and queues nothing.

use labq_advice::finding::Finding;
use labq_advice::sites;
use labq_core::data::Supplies;
use labq_core::description::{Host, Machine, Profile};
use labq_core::job::Job;
use labq_core::remote::Station;
use labq_core::slurm::Facts;
use labq_core::template;
use labq_core::units::Size;
use labq_node::provide::Purpose;
use labq_node::relay::wire::{Ask, Preparation, Prepared};
use labq_store::{Result, Tree, dataset};

use super::data::{self, Courier};
use super::link::Link;
use super::prepare::{self, Order};
use super::privacy::PrivateFolders;
use super::{Ssh, cluster};
use crate::Inspection;

impl Ssh {
    /// Environments are looked at only if the order `has_code`, since they may need its files.
    pub fn inspect(&self, tree: &Tree, order: &Order<'_>, has_code: bool) -> Vec<Inspection> {
        let inspect = |link: &mut Link, host: &Host| {
            let is_cluster = order.target.cluster.is_some();
            let found = Inspection::of(if is_cluster { &order.target.name } else { host.name() });
            let mut inspector = Inspector { link, tree, order, found };
            if inspector.go_through(host, has_code).is_none() {
                inspector.found.note("unchecked", "nothing else could be checked there");
            }
            inspector.found
        };
        self.tour.borrow_mut().links.on_each(&order.target.hosts, |host| host, inspect)
    }
}

struct Inspector<'a> {
    link: &'a mut Link,
    tree: &'a Tree,
    order: &'a Order<'a>,
    found: Inspection,
}

impl Inspector<'_> {
    /// `None` if a fault left nothing more to look at.
    fn go_through(&mut self, host: &Host, has_code: bool) -> Option<()> {
        let order = self.order;
        // First, since the profile of a retired site explains why its host does not answer.
        let profile = order.target.cluster.as_ref().map(sites::profile).transpose();
        let profile = self.found.attempt("host", profile.map_err(Into::into))?;
        self.found.attempt("login", self.link.binary())?;
        self.found.note("login", "labq can log in and start there");
        let work = profile.as_ref().map(|profile| cluster::find_work(self.link, order, profile));
        let (settled, facts) = self.found.attempt("host", work.transpose())?.unzip();
        let host = settled.unwrap_or_else(|| host.clone());

        let whole = Preparation { supplies: Supplies::new(), ..prepare::preparation(order, &host) };
        let settings = Machine { activate: None, python: None, ..host.settings.clone() };
        let bare =
            Preparation { host: Host { settings, ..host }, needs_python: false, ..whole.clone() };
        let prepared = self.prepare(bare.clone());
        let mut prepared = self.found.attempt("host", prepared)?;
        let activated = self.prepare(Preparation { needs_cards: false, ..whole });
        let activated = self.found.attempt("environment", activated);

        let due = self.check_data(&bare, &mut prepared.station);
        // A cluster's disks are shared by thousands, and its workers do not go by how full they are.
        let fault = prepared.disk_fault.as_deref().filter(|_| profile.is_none());
        self.found.check_space(fault, prepared.free, due);
        match activated.filter(|_| has_code) {
            Some(Prepared { station, .. }) => {
                (prepared.station.host, prepared.station.python) = (station.host, station.python);
                self.check_environments(&mut prepared);
            }
            None => self.found.note("unchecked", "the jobs' environments could not be tried"),
        }
        match profile.zip(facts) {
            Some((profile, facts)) => self.check_requests(&profile, &facts, &prepared.station),
            None => self.check_machine(prepared),
        }
        Some(())
    }

    fn prepare(&mut self, preparation: Preparation) -> Result<Prepared> {
        self.link.ask(&Ask::Prepare(Box::new(preparation)))
    }

    /// Gives the station its data sets, and says how much of them would be sent.
    fn check_data(&mut self, bare: &Preparation, station: &mut Station) -> Size {
        let mut all = 0;
        for (name, supply) in self.order.supplies {
            let supplies = Supplies::from([(name.clone(), supply.clone())]);
            let located =
                self.prepare(Preparation { supplies, needs_cards: false, ..bare.clone() });
            let Some(located) = self.found.attempt("data", located) else { continue };
            let folders = PrivateFolders::of(&located);
            station.data.extend(located.station.data);
            station.sent.extend(located.station.sent);
            let due = self.due(name, station, folders);
            let Some(due) = self.found.attempt("data", due) else { continue };
            let state = match due {
                0 if supply.writable => "has its place".to_owned(),
                0 => "is there".to_owned(),
                _ => format!("has {} to be sent", Size(due)),
            };
            self.found.note("data", format!("{{data.{name}}} {state}"));
            all += due;
        }
        Size(all)
    }

    fn due(&mut self, name: &str, station: &Station, folders: PrivateFolders) -> Result<u64> {
        let mut courier = Courier::new(self.link, self.tree, self.order, station, folders);
        courier.check_same_path(name)?;
        let home = self.order.supplies.get(name).and_then(|supply| supply.home.as_ref());
        let Some(home) = home.filter(|_| station.sent.contains(name)) else { return Ok(0) };
        let found = courier.compare(name, false)?;
        let files = found.missing.iter().chain(&found.different);
        Ok(files
            .filter_map(|file| dataset::under(home, file).metadata().ok())
            .map(|m| m.len())
            .sum())
    }

    fn check_environments(&mut self, prepared: &mut Prepared) {
        let sent = self.send_code_and_images(prepared);
        if self.found.attempt("environment", sent).is_some() {
            let Self { link, order, found, .. } = self;
            found.check_environments(order.jobs, |job| {
                let order = Order { jobs: &[job], ..(*order).clone() };
                prepare::provide(link, &order, &prepared.station, Purpose::Check)
            });
            prepared.station.provisions.clone_from(&found.provisions);
        }
    }

    fn send_code_and_images(&mut self, prepared: &Prepared) -> Result<()> {
        let (tree, order, station) = (self.tree, self.order, &prepared.station);
        let _locks = data::lock(tree, order, std::slice::from_ref(&station.host))?;
        let mut folders = PrivateFolders::of(prepared);
        folders.make(self.link, order, station)?;
        folders.check_code(tree, order, station)?;
        if !prepared.has_snapshot {
            prepare::send_code(self.link, tree, order.code, station)?;
        }
        let images = order.jobs.iter().filter_map(|job| job.env.container.as_ref()?.image.as_ref());
        let sets = images.flat_map(|image| template::names(image));
        let mut courier = Courier::new(self.link, tree, order, station, folders);
        sets.filter_map(|name| name.strip_prefix("data."))
            .try_for_each(|name| courier.push(name).map(drop))
    }

    fn check_machine(&mut self, prepared: Prepared) {
        let ticket = prepared.ticket_end.and_then(|end| prepare::ticket_warning(self.order, end));
        for hazard in prepared.warnings.iter().chain(&ticket) {
            self.found.warn("host", hazard);
        }
        if let Some(fault) = prepared.gpu_fault {
            self.found.attempt::<()>("host", Err(prepare::unhealthy(&fault)));
        }
        self.found.capacity = Some(prepared.station.capacity);
    }

    fn check_requests(&mut self, profile: &Profile, facts: &Facts, station: &Station) {
        for &job in self.order.jobs {
            let outcome = self.check_request(job, profile, facts, station);
            let refusal = outcome.err().map(|e| Finding::error("limits", e.to_string(), e.help()));
            self.found.findings.extend(refusal);
        }
    }

    fn check_request(
        &mut self,
        job: &Job,
        profile: &Profile,
        facts: &Facts,
        station: &Station,
    ) -> Result<()> {
        let runs: Vec<_> =
            self.order.runs.iter().copied().filter(|id| id.job == job.name).collect();
        let order = Order { jobs: &[job], runs: &runs, ..self.order.clone() };
        let (findings, jobs) = cluster::suit_torch(&order, profile, facts, station)?;
        self.found.findings.extend(findings);
        let order = Order { jobs: &jobs.iter().collect::<Vec<_>>(), ..order };
        let planned = cluster::negotiate(self.link, &order, profile, facts, &station.tree)?;
        cluster::warn_of_purge(&order, station, &planned);
        let asked: Vec<String> =
            planned.shapes.iter().flat_map(|s| s.options.arguments()).collect();
        self.found
            .note("limits", format!("Slurm would take {} with {}", job.name, asked.join(" ")));
        if job.gpu.may_take_any() {
            self.found.note("unchecked", "the login node does not know the nodes' GPU driver");
        }
        Ok(())
    }
}
