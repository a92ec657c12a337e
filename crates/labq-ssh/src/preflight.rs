//! Taking each step of a submission apart from the others, so that one fault hides no other.
//!
//! It sends the code and builds environments, which a later submission then finds ready. It sends
//! no data but an image, runs no `setup` and queues nothing.

use labq_advice::finding::Finding;
use labq_advice::sites;
use labq_core::config::SiteProfile;
use labq_core::data::DatasetSpecs;
use labq_core::host::{Host, HostSettings};
use labq_core::job::Job;
use labq_core::remote::HostSetup;
use labq_core::slurm::ClusterInfo;
use labq_core::template;
use labq_core::units::Size;
use labq_node::provision::ProvisionMode;
use labq_node::relay::requests::{PrepareHost, PreparedHost};
use labq_store::{Result, Store, files};

use super::data::{self, DataSync};
use super::prepare::{self, PrepareRequest};
use super::privacy::PrivateFolders;
use super::{Ssh, cluster};
use crate::preflight_report::PreflightReport;
use labq_engine::client::send_code;
use labq_engine::link::Link;

impl Ssh {
    /// Environments are looked at only if the order `has_code`, since they may need its files.
    pub fn inspect(
        &self,
        store: &Store,
        order: &PrepareRequest<'_>,
        has_code: bool,
    ) -> Vec<PreflightReport> {
        let inspect = |link: &mut Link, host: &Host| {
            let is_cluster = order.target.cluster.is_some();
            let found =
                PreflightReport::of(if is_cluster { &order.target.name } else { host.name() });
            let mut inspector = HostPreflight { link, store, order, found };
            if inspector.go_through(host, has_code).is_none() {
                inspector.found.note("unchecked", "nothing else could be checked there");
            }
            inspector.found
        };
        self.links.lock().on_each(&order.target.hosts, |host| host, inspect)
    }
}

struct HostPreflight<'a> {
    link: &'a mut Link,
    store: &'a Store,
    order: &'a PrepareRequest<'a>,
    found: PreflightReport,
}

impl HostPreflight<'_> {
    /// `None` if a fault left nothing more to look at.
    fn go_through(&mut self, host: &Host, has_code: bool) -> Option<()> {
        let order = self.order;
        // First, since the profile of a retired site explains why its host does not answer.
        let profile = order.target.cluster.as_ref().map(sites::profile).transpose();
        let profile = self.found.attempt("host", profile.map_err(Into::into))?;
        self.found.attempt("login", self.link.channel.binary())?;
        self.found.note("login", "labq can log in and start there");
        let work = profile.as_ref().map(|profile| cluster::find_work(self.link, order, profile));
        let (settled, facts) = self.found.attempt("host", work.transpose())?.unzip();
        let host = settled.unwrap_or_else(|| host.clone());

        let whole =
            PrepareHost { datasets: DatasetSpecs::new(), ..prepare::preparation(order, &host) };
        let settings = HostSettings { activate: None, python: None, ..host.settings.clone() };
        let bare =
            PrepareHost { host: Host { settings, ..host }, needs_python: false, ..whole.clone() };
        let prepared = self.prepare(bare.clone());
        let mut prepared = self.found.attempt("host", prepared)?;
        let activated = self.prepare(PrepareHost { needs_gpus: false, ..whole });
        let activated = self.found.attempt("environment", activated);

        let due = self.check_data(&bare, &mut prepared.host_setup);
        // A cluster's disks are shared by thousands, and its workers do not go by how full they are.
        let fault = prepared.disk_fault.as_deref().filter(|_| profile.is_none());
        self.found.check_space(fault, prepared.free, due);
        match activated.filter(|_| has_code) {
            Some(PreparedHost { host_setup, .. }) => {
                (prepared.host_setup.host, prepared.host_setup.python) =
                    (host_setup.host, host_setup.python);
                self.check_environments(&mut prepared);
            }
            None => self.found.note("unchecked", "the jobs' environments could not be tried"),
        }
        match profile.zip(facts) {
            Some((profile, facts)) => self.check_requests(&profile, &facts, &prepared.host_setup),
            None => self.check_machine(prepared),
        }
        Some(())
    }

    fn prepare(&mut self, preparation: PrepareHost) -> Result<PreparedHost> {
        self.link.ask(&preparation)
    }

    /// Gives the station its data sets, and says how much of them would be sent.
    fn check_data(&mut self, bare: &PrepareHost, host_setup: &mut HostSetup) -> Size {
        let mut all = 0;
        for (name, dataset) in self.order.datasets {
            let datasets = DatasetSpecs::from([(name.clone(), dataset.clone())]);
            let located = self.prepare(PrepareHost { datasets, needs_gpus: false, ..bare.clone() });
            let Some(located) = self.found.attempt("data", located) else { continue };
            let folders = PrivateFolders::of(&located);
            host_setup.data.extend(located.host_setup.data);
            host_setup.sent.extend(located.host_setup.sent);
            let due = self.due(name, host_setup, folders);
            let Some(due) = self.found.attempt("data", due) else { continue };
            let state = match due {
                0 if dataset.writable => "has its place".to_owned(),
                0 => "is there".to_owned(),
                _ => format!("has {} to be sent", Size(due)),
            };
            self.found.note("data", format!("{{data.{name}}} {state}"));
            all += due;
        }
        Size(all)
    }

    fn due(&mut self, name: &str, host_setup: &HostSetup, folders: PrivateFolders) -> Result<u64> {
        let mut data_sync = DataSync::new(self.link, self.store, self.order, host_setup, folders);
        data_sync.check_same_path(name)?;
        let home =
            self.order.datasets.get(name).and_then(|dataset| dataset.submitter_path.as_ref());
        let Some(home) = home.filter(|_| host_setup.sent.contains(name)) else { return Ok(0) };
        let found = data_sync.compare(name, false)?;
        let files = found.missing.iter().chain(&found.different);
        Ok(files.filter_map(|file| files::under(home, file).metadata().ok()).map(|m| m.len()).sum())
    }

    fn check_environments(&mut self, prepared: &mut PreparedHost) {
        let sent = self.send_code_and_images(prepared);
        if self.found.attempt("environment", sent).is_some() {
            let Self { link, order, found, .. } = self;
            found.check_environments(order.jobs, |job| {
                let order = PrepareRequest { jobs: &[job], ..(*order).clone() };
                prepare::provide(link, &order, &prepared.host_setup, ProvisionMode::Check)
            });
            prepared.host_setup.built_envs.clone_from(&found.built_envs);
        }
    }

    fn send_code_and_images(&mut self, prepared: &PreparedHost) -> Result<()> {
        let (store, order, host_setup) = (self.store, self.order, &prepared.host_setup);
        let _locks = data::lock(store, order, std::slice::from_ref(&host_setup.host))?;
        let mut folders = PrivateFolders::of(prepared);
        folders.make(self.link, order, host_setup)?;
        folders.check_code(store, order, host_setup)?;
        if !prepared.has_snapshot {
            send_code(labq_node::os::ports(), self.link, store, order.code, host_setup)?;
        }
        let images = order.jobs.iter().filter_map(|job| job.env.container.as_ref()?.image.as_ref());
        let sets = images.flat_map(|image| template::names(image));
        let mut data_sync = DataSync::new(self.link, store, order, host_setup, folders);
        sets.filter_map(|name| name.strip_prefix("data."))
            .try_for_each(|name| data_sync.push(name).map(drop))
    }

    fn check_machine(&mut self, prepared: PreparedHost) {
        let ledger_ref =
            prepared.ticket_end.and_then(|end| prepare::ticket_warning(self.order, end));
        for hazard in prepared.warnings.iter().chain(&ledger_ref) {
            self.found.warn("host", hazard);
        }
        if let Some(fault) = prepared.gpu_fault {
            self.found.attempt::<()>("host", Err(prepare::unhealthy(&fault)));
        }
        self.found.capacity = Some(prepared.host_setup.capacity);
    }

    fn check_requests(
        &mut self,
        profile: &SiteProfile,
        facts: &ClusterInfo,
        host_setup: &HostSetup,
    ) {
        for &job in self.order.jobs {
            let outcome = self.check_request(job, profile, facts, host_setup);
            let refusal = outcome.err().map(|e| Finding::error("limits", e.to_string(), e.help()));
            self.found.findings.extend(refusal);
        }
    }

    fn check_request(
        &mut self,
        job: &Job,
        profile: &SiteProfile,
        facts: &ClusterInfo,
        host_setup: &HostSetup,
    ) -> Result<()> {
        let runs: Vec<_> =
            self.order.runs.iter().copied().filter(|id| id.job == job.name).collect();
        let order = PrepareRequest { jobs: &[job], runs: &runs, ..self.order.clone() };
        let (findings, jobs) = cluster::suit_torch(&order, profile, facts, host_setup)?;
        self.found.findings.extend(findings);
        let order = PrepareRequest { jobs: &jobs.iter().collect::<Vec<_>>(), ..order };
        let planned = cluster::negotiate(self.link, &order, profile, facts, &host_setup.store)?;
        cluster::warn_of_purge(&order, host_setup, &planned);
        let asked: Vec<String> =
            planned.worker_specs.iter().flat_map(|s| s.options.arguments()).collect();
        self.found
            .note("limits", format!("Slurm would take {} with {}", job.name, asked.join(" ")));
        if job.gpu.may_take_any() {
            self.found.note("unchecked", "the login node does not know the nodes' GPU driver");
        }
        Ok(())
    }
}
