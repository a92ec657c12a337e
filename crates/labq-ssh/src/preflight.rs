//! The preflight tries each step of a submission separately, so that one fault hides no other.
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
use labq_engine::client::send_code;
use labq_engine::link::Link;
use labq_node::os;
use labq_node::provision::ProvisionMode;
use labq_node::relay::requests::{PrepareHost, PreparedHost};
use labq_store::{Result, Store, files};

use super::cluster_plan::plan_until_accepted;
use super::data::{self, DataSync};
use super::preflight_report::PreflightReport;
use super::prepare;
use super::prepare_request::PrepareRequest;
use super::privacy::PrivateFolders;
use super::{Ssh, cluster};

impl Ssh {
    /// Runs the preflight on each of the target's hosts. Environments are checked only if the
    /// request `has_code`, since they may need its files.
    pub fn inspect(
        &self,
        store: &Store,
        request: &PrepareRequest<'_>,
        has_code: bool,
    ) -> Vec<PreflightReport> {
        let check_host = |link: &mut Link, host: &Host| {
            let is_cluster = request.target.cluster.is_some();
            let report =
                PreflightReport::of(if is_cluster { &request.target.name } else { host.name() });
            let mut preflight = HostPreflight { link, store, request, report };
            if preflight.run_checks(host, has_code).is_none() {
                preflight.report.note("unchecked", "nothing else could be checked there");
            }
            preflight.report
        };
        self.links.lock().on_each(&request.target.hosts, |host| host, check_host)
    }
}

/// A preflight that is in progress on one host.
struct HostPreflight<'a> {
    link: &'a mut Link,
    store: &'a Store,
    request: &'a PrepareRequest<'a>,
    report: PreflightReport,
}

impl HostPreflight<'_> {
    /// Runs all checks. Returns `None` if a fault made the remaining ones impossible.
    fn run_checks(&mut self, host: &Host, has_code: bool) -> Option<()> {
        let request = self.request;
        // The profile comes first, since that of a retired site explains why its host is silent.
        let profile = request.target.cluster.as_ref().map(sites::profile).transpose();
        let profile = self.report.attempt("host", profile.map_err(Into::into))?;
        self.report.attempt("login", self.link.channel.binary())?;
        self.report.note("login", "labq can log in and start there");
        let (host, info) = match &profile {
            Some(profile) => {
                let outcome = cluster::find_work_folder(self.link, request, profile);
                let (login_node, info) = self.report.attempt("host", outcome)?;
                (login_node, Some(info))
            }
            None => (host.clone(), None),
        };

        let full_request = PrepareHost {
            datasets: DatasetSpecs::new(),
            ..prepare::prepare_host_request(request, &host)
        };
        let settings = HostSettings { activate: None, python: None, ..host.settings.clone() };
        let bare_request = PrepareHost {
            host: Host { settings, ..host },
            needs_python: false,
            ..full_request.clone()
        };
        let prepared = self.prepare(bare_request.clone());
        let mut prepared = self.report.attempt("host", prepared)?;
        let activated = self.prepare(PrepareHost { needs_gpus: false, ..full_request });
        let activated = self.report.attempt("environment", activated);

        let due = self.check_data(&bare_request, &mut prepared.host_setup);
        // A cluster's disks are shared by thousands, and its workers ignore how full they are.
        let fault = if profile.is_none() { prepared.disk_fault.as_deref() } else { None };
        self.report.check_space(fault, prepared.free, due);
        if has_code && let Some(PreparedHost { host_setup, .. }) = activated {
            prepared.host_setup.host = host_setup.host;
            prepared.host_setup.python = host_setup.python;
            self.check_environments(&mut prepared);
        } else {
            self.report.note("unchecked", "the jobs' environments could not be tried");
        }
        match profile.zip(info) {
            Some((profile, info)) => self.check_requests(&profile, &info, &prepared.host_setup),
            None => self.check_machine(prepared),
        }
        Some(())
    }

    fn prepare(&mut self, request: PrepareHost) -> Result<PreparedHost> {
        self.link.ask(&request)
    }

    /// Adds the data sets to the host setup, and returns how much of them would be sent.
    fn check_data(&mut self, bare_request: &PrepareHost, host_setup: &mut HostSetup) -> Size {
        let mut total = 0;
        for (name, dataset) in self.request.datasets {
            let datasets = DatasetSpecs::from([(name.clone(), dataset.clone())]);
            let located =
                self.prepare(PrepareHost { datasets, needs_gpus: false, ..bare_request.clone() });
            let Some(located) = self.report.attempt("data", located) else { continue };
            let folders = PrivateFolders::of(&located);
            host_setup.data.extend(located.host_setup.data);
            host_setup.sent.extend(located.host_setup.sent);
            let due = self.bytes_to_send(name, host_setup, folders);
            let Some(due) = self.report.attempt("data", due) else { continue };
            let state = match due {
                0 if dataset.writable => "has its place".to_owned(),
                0 => "is there".to_owned(),
                _ => format!("has {} to be sent", Size(due)),
            };
            self.report.note("data", format!("{{data.{name}}} {state}"));
            total += due;
        }
        Size(total)
    }

    fn bytes_to_send(
        &mut self,
        name: &str,
        host_setup: &HostSetup,
        folders: PrivateFolders,
    ) -> Result<u64> {
        let mut data_sync = DataSync::new(self.link, self.store, self.request, host_setup, folders);
        data_sync.check_same_path(name)?;
        let submitter_path =
            self.request.datasets.get(name).and_then(|dataset| dataset.submitter_path.as_ref());
        let Some(submitter_path) = submitter_path else { return Ok(0) };
        if !host_setup.sent.contains(name) {
            return Ok(0);
        }
        let comparison = data_sync.compare(name, false)?;
        let files = comparison.missing.iter().chain(&comparison.different);
        Ok(files
            .filter_map(|file| files::under(submitter_path, file).metadata().ok())
            .map(|m| m.len())
            .sum())
    }

    fn check_environments(&mut self, prepared: &mut PreparedHost) {
        let sent = self.send_code_and_images(prepared);
        if self.report.attempt("environment", sent).is_some() {
            let Self { link, request, report, .. } = self;
            report.check_environments(request.jobs, |job| {
                let request = PrepareRequest { jobs: &[job], ..(*request).clone() };
                prepare::build_envs(link, &request, &prepared.host_setup, ProvisionMode::Check)
            });
            prepared.host_setup.built_envs.clone_from(&report.built_envs);
        }
    }

    fn send_code_and_images(&mut self, prepared: &PreparedHost) -> Result<()> {
        let store = self.store;
        let request = self.request;
        let host_setup = &prepared.host_setup;
        let _locks = data::lock(store, request, std::slice::from_ref(&host_setup.host))?;
        let mut folders = PrivateFolders::of(prepared);
        folders.make(self.link, request, host_setup)?;
        folders.check_code(store, request, host_setup)?;
        if !prepared.has_snapshot {
            send_code(os::ports(), self.link, store, request.code, host_setup)?;
        }
        let images =
            request.jobs.iter().filter_map(|job| job.env.container.as_ref()?.image.as_ref());
        let names = images.flat_map(|image| template::names(image));
        let mut data_sync = DataSync::new(self.link, store, request, host_setup, folders);
        for name in names.filter_map(|name| name.strip_prefix("data.")) {
            data_sync.push(name)?;
        }
        Ok(())
    }

    fn check_machine(&mut self, prepared: PreparedHost) {
        let kerberos =
            prepared.ticket_end.and_then(|end| prepare::kerberos_warning(self.request, end));
        for warning in prepared.warnings.iter().chain(&kerberos) {
            self.report.warn("host", warning);
        }
        if let Some(fault) = prepared.gpu_fault {
            self.report.attempt::<()>("host", Err(prepare::unhealthy_error(&fault)));
        }
        self.report.capacity = Some(prepared.host_setup.capacity);
    }

    /// Checks for each job that Slurm would accept its resource request.
    fn check_requests(
        &mut self,
        profile: &SiteProfile,
        info: &ClusterInfo,
        host_setup: &HostSetup,
    ) {
        for &job in self.request.jobs {
            if let Err(error) = self.check_request(job, profile, info, host_setup) {
                self.report.findings.push(Finding::error(
                    "limits",
                    error.to_string(),
                    error.help(),
                ));
            }
        }
    }

    fn check_request(
        &mut self,
        job: &Job,
        profile: &SiteProfile,
        info: &ClusterInfo,
        host_setup: &HostSetup,
    ) -> Result<()> {
        let runs: Vec<_> =
            self.request.runs.iter().copied().filter(|run| run.id.job == job.name).collect();
        let request = PrepareRequest { jobs: &[job], runs: &runs, ..self.request.clone() };
        let (findings, jobs) = cluster::match_gpus_to_torch(&request, profile, info, host_setup)?;
        self.report.findings.extend(findings);
        let request = PrepareRequest { jobs: &jobs.iter().collect::<Vec<_>>(), ..request };
        let planned = plan_until_accepted(self.link, &request, profile, info, &host_setup.store)?;
        cluster::warn_of_purge(&request, host_setup, &planned);
        let arguments: Vec<String> =
            planned.worker_specs.iter().flat_map(|s| s.options.arguments()).collect();
        self.report
            .note("limits", format!("Slurm would take {} with {}", job.name, arguments.join(" ")));
        if job.gpu.may_take_any() {
            self.report.note("unchecked", "the login node does not know the nodes' GPU driver");
        }
        Ok(())
    }
}
