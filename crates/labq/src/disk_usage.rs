//! Measures and reclaims labq's disk space on targets, for `du` and `gc`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use labq_core::config::RemoteTarget;
use labq_core::data::DatasetSpecs;
use labq_core::env::BuiltEnv;
use labq_core::inventory::RunRef;
use labq_core::remote::HostSetup;
use labq_core::submission::Submission;
use labq_engine::client::Fetch;
use labq_node::disk_usage::{DiskUsageRequest, SpaceKind, SpaceUsed};
use labq_ssh::DataSync;
use labq_store::project_state::ProjectState;
use labq_store::{Error, trash};
use serde::Serialize;

use crate::failure::{Outcome, Result};
use crate::project::Project;
use crate::target_ops::{TargetOps, name_of};
use crate::workspace::Workspace;
use crate::{local_dir, ui};

/// What counts as spare, and whether it is deleted.
#[derive(Debug, Clone, Copy, Default)]
pub struct Scope {
    /// Whether what the next run would have to build or send again is spare too.
    pub takes_all: bool,
    pub deletes: bool,
}

/// The space that a project uses on each machine.
#[derive(Debug, Default, Serialize)]
pub struct DiskUsage {
    pub machines: Vec<HostUsage>,
    pub unreachable: Vec<String>,
}

/// The space that a project uses on one machine.
#[derive(Debug, Serialize)]
pub struct HostUsage {
    pub target: String,
    pub host: String,
    /// Whether the machine has unfinished runs, so that only staged copies are spare.
    pub busy: bool,
    pub usage: Vec<SpaceUsed>,
}

impl DiskUsage {
    pub fn outcome(&self) -> Outcome {
        if self.unreachable.is_empty() { Outcome::Success } else { Outcome::Unsuccessful }
    }

    /// Measures the named targets, or else all, and deletes what is spare if `scope` says so.
    pub fn take(targets: &[String], scope: Scope) -> Result<Self> {
        let project = Project::from_current_dir()?;
        let workspace = Workspace::open(&project.root, &project.settings)?;
        let _gc_lock = if scope.deletes { Some(workspace.lock_for_gc()?) } else { None };
        let project_state = workspace.complete_project_state(Fetch::Quick)?;
        let mut disk_usage = Self::default();
        let counted = Mutex::default();
        for target in project.targets(targets)? {
            let name = name_of(target.as_ref());
            let meter = TargetMeter {
                project_state: &project_state,
                target: name,
                scope,
                counted: &counted,
            };
            let results = match &target {
                None => {
                    vec![(labq_node::sys::host_name(), meter.measure_local(&project, &workspace))]
                }
                Some(target) => meter.measure_remote(target, &project, &workspace)?,
            };
            for (host, result) in results {
                match result {
                    Ok(Measurement { usage, .. }) if usage.is_empty() => {}
                    Ok(Measurement { usage, is_busy }) => disk_usage.machines.push(HostUsage {
                        target: name.to_owned(),
                        host,
                        busy: is_busy,
                        usage,
                    }),
                    Err(error) => {
                        ui::warn(format_args!("leaving out {host}: {}", error.in_one_line()));
                        disk_usage.unreachable.push(host);
                    }
                }
            }
        }
        // Now that the hosts are connected, finished submissions can be tidied up there.
        if scope.deletes {
            workspace.project_state()?;
        }
        Ok(disk_usage)
    }
}

/// What one machine reports.
#[derive(Default)]
struct Measurement {
    usage: Vec<SpaceUsed>,
    is_busy: bool,
}

/// Measures the machines of one target.
struct TargetMeter<'a> {
    project_state: &'a ProjectState,
    target: &'a str,
    scope: Scope,
    /// The hosts and local folders that are measured already, since a host may be in several
    /// targets.
    counted: &'a Mutex<BTreeSet<(String, PathBuf)>>,
}

impl TargetMeter<'_> {
    /// Returns a request that keeps the environment that each job was last given. Targets that name
    /// the same host have the same folders.
    fn base_request(&self, host_setup: Option<&HostSetup>) -> DiskUsageRequest {
        let uses_same_folders = |submission: &Submission| {
            let mut host_setups = submission.remote.iter().flat_map(|remote| &remote.host_setups);
            submission.owner.target == self.target
                || host_setups.any(|other| {
                    host_setup.is_some_and(|own| {
                        own.local_dir == other.local_dir || own.store == other.store
                    })
                })
        };
        let mut latest: BTreeMap<_, &BuiltEnv> = BTreeMap::new();
        for submission in self
            .project_state
            .submissions
            .values()
            .filter(|submission| uses_same_folders(submission))
        {
            let there = host_setup.and_then(|host_setup| submission.host_setup(host_setup.name()));
            let built_envs = there.map_or(&submission.built_envs, |there| &there.built_envs);
            latest.extend(
                built_envs
                    .iter()
                    .map(|(job, built_env)| ((&submission.owner.target, job), built_env)),
            );
        }
        let files = |built_env: &BuiltEnv| {
            let of_image = built_env.image.iter().flat_map(|image| {
                image.archive.clone().into_iter().chain([image.reference.clone().into()])
            });
            built_env.venv.clone().into_iter().chain(of_image).collect::<Vec<_>>()
        };
        if self.scope.takes_all {
            // No environment is kept.
            latest.clear();
        }
        DiskUsageRequest {
            kept: latest.into_values().flat_map(files).collect(),
            is_busy: self
                .project_state
                .unfinished()
                .any(|(_, submission)| uses_same_folders(submission)),
            deletes: self.scope.deletes,
            ..DiskUsageRequest::default()
        }
    }

    /// Measures this machine.
    fn measure_local(
        &self,
        project: &Project,
        workspace: &Workspace,
    ) -> Result<Measurement, Error> {
        // The code of every run is kept, also of those in the trash and on other targets. Results
        // that have vanished may come back, as from `git stash`.
        let ledger_refs = |found: RunRef<'_>| found.run.ledger_refs.clone();
        let trashed = trash::contents(self.project_state)
            .into_iter()
            .flat_map(|trashed| trashed.run.ledger_refs.clone());
        let numbers: BTreeSet<u32> = self
            .project_state
            .inventory
            .runs()
            .flat_map(ledger_refs)
            .chain(trashed)
            .chain(self.project_state.vanished.values().copied())
            .map(|ledger_ref| ledger_ref.submission)
            .collect();
        let submissions =
            numbers.iter().filter_map(|number| self.project_state.submissions.get(number));
        let mut kept_snapshots: Vec<String> =
            submissions.flat_map(|submission| submission.code.snapshots()).cloned().collect();
        let outside_ledger =
            self.project_state.inventory.runs().filter(|found| found.run.ledger_refs.is_empty());
        for folder in outside_ledger.filter_map(|found| self.project_state.folder_of(&found)) {
            match folder.read_record() {
                // A record from a newer labq does not tell this one which code it needs.
                Err(error) if error.is_newer() => return Err(error),
                record => kept_snapshots
                    .extend(record.iter().flat_map(|record| record.code.snapshots()).cloned()),
            }
        }
        let request = DiskUsageRequest {
            local_dir: project.root.clone(),
            store: Some(project.root.clone()),
            is_project: true,
            settings: Some(project.settings.local.clone()),
            kept_snapshots,
            ..self.base_request(None)
        };
        let mut usage = request.take()?;
        if let Some(local_dir) = local_dir::in_use(workspace)? {
            let beside = DiskUsageRequest { local_dir, ..self.base_request(None) };
            for more in beside.take()? {
                if let Some(sum) = usage.iter_mut().find(|sum| sum.kind == more.kind) {
                    sum.bytes += more.bytes;
                    sum.spare += more.spare;
                }
            }
        }
        Ok(Measurement { usage, is_busy: request.is_busy })
    }

    /// Measures each host of a remote target.
    fn measure_remote(
        &self,
        target: &RemoteTarget,
        project: &Project,
        workspace: &Workspace,
    ) -> Result<Vec<(String, Result<Measurement, Error>)>> {
        let mut datasets = DatasetSpecs::new();
        for name in project.config.data.keys() {
            let dataset = project.dataset(name, &target.name)?;
            if dataset.target_path.is_none() {
                datasets.insert(name.clone(), dataset);
            }
        }
        let target_ops = TargetOps::new(project, workspace, datasets);
        let is_drive_counted = AtomicBool::new(false);
        let spare_datasets: Vec<&String> =
            if self.scope.takes_all { target_ops.datasets.keys().collect() } else { Vec::new() };
        target_ops.for_each_host(target, false, |data_sync: &mut DataSync<'_>| {
            let host_setup = data_sync.host_setup;
            let key = (host_setup.name().to_owned(), host_setup.local_dir.clone());
            if !self.counted.lock().unwrap_or_else(PoisonError::into_inner).insert(key)
                && target.drive.is_none()
            {
                return Ok(Measurement::default());
            }
            let counts_store =
                target.drive.is_none() || !is_drive_counted.swap(true, Ordering::Relaxed);
            let request = DiskUsageRequest {
                local_dir: host_setup.local_dir.clone(),
                store: counts_store.then(|| host_setup.store.clone()),
                settings: target.cluster.is_none().then(|| host_setup.host.settings.clone()),
                ..self.base_request(Some(host_setup))
            };
            let is_busy = request.is_busy;
            let mut usages = data_sync.request_disk_usage(request)?;
            if counts_store && !is_busy {
                for usage in usages.iter_mut().filter(|usage| usage.kind == SpaceKind::Data) {
                    for name in &spare_datasets {
                        usage.spare +=
                            data_sync.measure_or_delete_sent(name, self.scope.deletes)?;
                    }
                }
            }
            Ok(Measurement { usage: usages, is_busy })
        })
    }
}

/// Returns the words that users see for a kind of space.
pub fn label(kind: SpaceKind) -> &'static str {
    match kind {
        SpaceKind::Results => "results",
        SpaceKind::Attempts => "unfinished and failed attempts",
        SpaceKind::Trash => "trash",
        SpaceKind::Data => "data",
        SpaceKind::Staged => "staged copies",
        SpaceKind::Environments => "environments",
        SpaceKind::Images => "images",
        SpaceKind::Code => "code",
        SpaceKind::Temporary => "temporary files",
    }
}
