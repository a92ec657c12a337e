//! Counting and reclaiming labq's space on targets, for `du` and `gc`.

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
use crate::ui;
use crate::workspace::Workspace;

#[derive(Debug, Clone, Copy, Default)]
pub struct Scope {
    /// Also what the next run would have to build or send again.
    pub takes_all: bool,
    pub deletes: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct DiskUsage {
    pub machines: Vec<HostUsage>,
    pub unreachable: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct HostUsage {
    pub target: String,
    pub host: String,
    /// It has unfinished runs, so only staged copies are spare.
    pub busy: bool,
    pub usage: Vec<SpaceUsed>,
}

impl DiskUsage {
    pub fn outcome(&self) -> Outcome {
        if self.unreachable.is_empty() { Outcome::Success } else { Outcome::Unsuccessful }
    }

    pub fn take(targets: &[String], scope: Scope) -> Result<Self> {
        let project = Project::around_here()?;
        let workspace = Workspace::open(&project.root, &project.settings)?;
        let _alone = scope.deletes.then(|| workspace.hold_off_submissions()).transpose()?;
        let project_state = workspace.complete_project_state(Fetch::Quick)?;
        let (mut stock, counted) = (Self::default(), Mutex::default());
        for target in project.targets(targets)? {
            let name = name_of(target.as_ref());
            let counter =
                Counter { project_state: &project_state, target: name, scope, counted: &counted };
            let answers = match &target {
                None => vec![(labq_node::sys::host_name(), counter.here(&project))],
                Some(target) => counter.on(target, &project, &workspace)?,
            };
            for (host, answer) in answers {
                match answer {
                    Ok((usage, _)) if usage.is_empty() => {}
                    Ok((usage, busy)) => stock.machines.push(HostUsage {
                        target: name.to_owned(),
                        host,
                        busy,
                        usage,
                    }),
                    Err(error) => {
                        ui::warn(format_args!("leaving out {host}: {}", error.in_one_line()));
                        stock.unreachable.push(host);
                    }
                }
            }
        }
        Ok(stock)
    }
}

/// With whether the machine is busy.
type Answer = Result<(Vec<SpaceUsed>, bool), Error>;

struct Counter<'a> {
    project_state: &'a ProjectState,
    target: &'a str,
    scope: Scope,
    /// Depots, since a host may be in several targets.
    counted: &'a Mutex<BTreeSet<(String, PathBuf)>>,
}

impl Counter<'_> {
    /// Keeps what each job was last given. Targets that name the same host have the same folders.
    fn stocktaking(&self, host_setup: Option<&HostSetup>) -> DiskUsageRequest {
        let shares = |submission: &Submission| {
            let mut host_setups = submission.remote.iter().flat_map(|remote| &remote.host_setups);
            submission.owner.target == self.target
                || host_setups.any(|other| {
                    host_setup.is_some_and(|own| {
                        own.local_dir == other.local_dir || own.store == other.store
                    })
                })
        };
        let mut latest: BTreeMap<_, &BuiltEnv> = BTreeMap::new();
        for submission in
            self.project_state.submissions.values().filter(|submission| shares(submission))
        {
            let there = host_setup.and_then(|host_setup| submission.host_setup(host_setup.name()));
            let built_envs = there.map_or(&submission.built_envs, |there| &there.built_envs);
            latest.extend(
                built_envs
                    .iter()
                    .map(|(job, provided)| ((&submission.owner.target, job), provided)),
            );
        }
        let files = |provided: &BuiltEnv| {
            let of_image = provided.image.iter().flat_map(|image| {
                image.archive.clone().into_iter().chain([image.reference.clone().into()])
            });
            provided.venv.clone().into_iter().chain(of_image).collect::<Vec<_>>()
        };
        DiskUsageRequest {
            kept: latest.into_values().filter(|_| !self.scope.takes_all).flat_map(files).collect(),
            is_busy: self.project_state.unfinished().any(|(_, submission)| shares(submission)),
            deletes: self.scope.deletes,
            ..DiskUsageRequest::default()
        }
    }

    fn here(&self, project: &Project) -> Answer {
        // The code of every run that there is, also of those in the trash and on other targets.
        // Results that have vanished may come back, as from `git stash`.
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
            .map(|t| t.submission)
            .collect();
        let submissions =
            numbers.iter().filter_map(|number| self.project_state.submissions.get(number));
        let mut kept_snapshots: Vec<String> =
            submissions.flat_map(|submission| submission.code.snapshots()).cloned().collect();
        let strangers =
            self.project_state.inventory.runs().filter(|found| found.run.ledger_refs.is_empty());
        for folder in strangers.filter_map(|found| self.project_state.folder_of(&found)) {
            match folder.read_record() {
                // There is no telling which code it needs.
                Err(error) if error.is_newer() => return Err(error),
                record => kept_snapshots
                    .extend(record.iter().flat_map(|record| record.code.snapshots()).cloned()),
            }
        }
        let stocktaking = DiskUsageRequest {
            local_dir: project.root.clone(),
            store: Some(project.root.clone()),
            is_project: true,
            settings: Some(project.settings.local.clone()),
            kept_snapshots,
            ..self.stocktaking(None)
        };
        Ok((stocktaking.take()?, stocktaking.is_busy))
    }

    fn on(
        &self,
        target: &RemoteTarget,
        project: &Project,
        workspace: &Workspace,
    ) -> Result<Vec<(String, Answer)>> {
        let mut datasets = DatasetSpecs::new();
        for name in project.config.data.keys() {
            let dataset = project.dataset(name, &target.name)?;
            datasets.extend(dataset.target_path.is_none().then(|| (name.clone(), dataset)));
        }
        let (target_ops, is_drive_counted) =
            (TargetOps::new(project, workspace, datasets), AtomicBool::new(false));
        let names: Vec<&String> =
            target_ops.datasets.keys().filter(|_| self.scope.takes_all).collect();
        target_ops.visit(target, false, |data_sync: &mut DataSync<'_>| {
            let host_setup = data_sync.host_setup;
            let place = (host_setup.name().to_owned(), host_setup.local_dir.clone());
            if !self.counted.lock().unwrap_or_else(PoisonError::into_inner).insert(place)
                && target.drive.is_none()
            {
                return Ok((Vec::new(), false));
            }
            let counts_tree =
                target.drive.is_none() || !is_drive_counted.swap(true, Ordering::Relaxed);
            let stocktaking = DiskUsageRequest {
                local_dir: host_setup.local_dir.clone(),
                store: counts_tree.then(|| host_setup.store.clone()),
                settings: target.cluster.is_none().then(|| host_setup.host.settings.clone()),
                ..self.stocktaking(Some(host_setup))
            };
            let is_busy = stocktaking.is_busy;
            let mut usages = data_sync.take_stock(stocktaking)?;
            for usage in usages
                .iter_mut()
                .filter(|usage| usage.kind == SpaceKind::Data && counts_tree && !is_busy)
            {
                for name in &names {
                    usage.spare += data_sync.spare(name, self.scope.deletes)?;
                }
            }
            Ok((usages, is_busy))
        })
    }
}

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
