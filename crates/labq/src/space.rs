//! Counting and reclaiming labq's space on targets, for `du` and `gc`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use labq_core::data::Supplies;
use labq_core::description::RemoteTarget;
use labq_core::env::Provided;
use labq_core::inventory::Located;
use labq_core::remote::Station;
use labq_core::submission::Submission;
use labq_node::space::{Kind, Stocktaking, Usage};
use labq_store::survey::Survey;
use labq_store::{Error, trash};
use labq_targets::Fetch;
use labq_targets::ssh::Courier;
use serde::Serialize;

use crate::errand::{Errand, name_of};
use crate::failure::{Outcome, Result};
use crate::project::Project;
use crate::ui;
use crate::workspace::Workspace;

#[derive(Debug, Clone, Copy, Default)]
pub struct Scope {
    /// Also what the next run would have to build or send again.
    pub takes_all: bool,
    pub deletes: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Stock {
    pub machines: Vec<Share>,
    pub unreachable: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Share {
    pub target: String,
    pub host: String,
    /// It has unfinished runs, so only staged copies are spare.
    pub busy: bool,
    pub usage: Vec<Usage>,
}

impl Stock {
    pub fn outcome(&self) -> Outcome {
        if self.unreachable.is_empty() { Outcome::Success } else { Outcome::Unsuccessful }
    }

    pub fn take(targets: &[String], scope: Scope) -> Result<Self> {
        let project = Project::around_here()?;
        let workspace = Workspace::open(&project.root, &project.settings)?;
        let _alone = scope.deletes.then(|| workspace.hold_off_submissions()).transpose()?;
        let survey = workspace.complete_survey(Fetch::Quick)?;
        let (mut stock, counted) = (Self::default(), Mutex::default());
        for target in project.targets(targets)? {
            let name = name_of(target.as_ref());
            let counter = Counter { survey: &survey, target: name, scope, counted: &counted };
            let answers = match &target {
                None => vec![(labq_node::sys::host_name(), counter.here(&project))],
                Some(target) => counter.on(target, &project, &workspace)?,
            };
            for (host, answer) in answers {
                match answer {
                    Ok((usage, _)) if usage.is_empty() => {}
                    Ok((usage, busy)) => {
                        stock.machines.push(Share { target: name.to_owned(), host, busy, usage })
                    }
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
type Answer = Result<(Vec<Usage>, bool), Error>;

struct Counter<'a> {
    survey: &'a Survey,
    target: &'a str,
    scope: Scope,
    /// Depots, since a host may be in several targets.
    counted: &'a Mutex<BTreeSet<(String, PathBuf)>>,
}

impl Counter<'_> {
    /// Keeps what each job was last given. Targets that name the same host have the same folders.
    fn stocktaking(&self, station: Option<&Station>) -> Stocktaking {
        let shares = |submission: &Submission| {
            let mut stations = submission.remote.iter().flat_map(|remote| &remote.stations);
            submission.owner.target == self.target
                || stations.any(|other| {
                    station.is_some_and(|own| own.depot == other.depot || own.tree == other.tree)
                })
        };
        let mut latest: BTreeMap<_, &Provided> = BTreeMap::new();
        for submission in self.survey.submissions.values().filter(|submission| shares(submission)) {
            let there = station.and_then(|station| submission.station(station.name()));
            let provisions = there.map_or(&submission.provisions, |there| &there.provisions);
            latest.extend(
                provisions
                    .iter()
                    .map(|(job, provided)| ((&submission.owner.target, job), provided)),
            );
        }
        let files = |provided: &Provided| {
            let of_image = provided.image.iter().flat_map(|image| {
                image.archive.clone().into_iter().chain([image.reference.clone().into()])
            });
            provided.venv.clone().into_iter().chain(of_image).collect::<Vec<_>>()
        };
        Stocktaking {
            kept: latest.into_values().filter(|_| !self.scope.takes_all).flat_map(files).collect(),
            is_busy: self.survey.unfinished().any(|(_, submission)| shares(submission)),
            deletes: self.scope.deletes,
            ..Stocktaking::default()
        }
    }

    fn here(&self, project: &Project) -> Answer {
        // The code of every run that there is, also of those in the trash and on other targets.
        // Results that have vanished may come back, as from `git stash`.
        let tickets = |found: Located<'_>| found.run.tickets.clone();
        let trashed = trash::contents(self.survey)
            .into_iter()
            .flat_map(|trashed| trashed.run.tickets.clone());
        let numbers: BTreeSet<u32> = self
            .survey
            .inventory
            .runs()
            .flat_map(tickets)
            .chain(trashed)
            .chain(self.survey.vanished.values().copied())
            .map(|t| t.submission)
            .collect();
        let submissions = numbers.iter().filter_map(|number| self.survey.submissions.get(number));
        let mut kept_snapshots: Vec<String> =
            submissions.flat_map(|submission| submission.code.snapshots()).cloned().collect();
        let strangers = self.survey.inventory.runs().filter(|found| found.run.tickets.is_empty());
        for folder in strangers.filter_map(|found| self.survey.folder_of(&found)) {
            match folder.read_record() {
                // There is no telling which code it needs.
                Err(error) if error.is_newer() => return Err(error),
                record => kept_snapshots
                    .extend(record.iter().flat_map(|record| record.code.snapshots()).cloned()),
            }
        }
        let stocktaking = Stocktaking {
            depot: project.root.clone(),
            tree: Some(project.root.clone()),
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
        let mut supplies = Supplies::new();
        for name in project.description.data.keys() {
            let supply = project.supply(name, &target.name)?;
            supplies.extend(supply.there.is_none().then(|| (name.clone(), supply)));
        }
        let (errand, is_drive_counted) =
            (Errand::new(project, workspace, supplies), AtomicBool::new(false));
        let names: Vec<&String> = errand.supplies.keys().filter(|_| self.scope.takes_all).collect();
        errand.visit(target, false, |courier: &mut Courier<'_>| {
            let station = courier.station;
            let place = (station.name().to_owned(), station.depot.clone());
            if !self.counted.lock().unwrap_or_else(PoisonError::into_inner).insert(place)
                && target.drive.is_none()
            {
                return Ok((Vec::new(), false));
            }
            let counts_tree =
                target.drive.is_none() || !is_drive_counted.swap(true, Ordering::Relaxed);
            let stocktaking = Stocktaking {
                depot: station.depot.clone(),
                tree: counts_tree.then(|| station.tree.clone()),
                settings: target.cluster.is_none().then(|| station.host.settings.clone()),
                ..self.stocktaking(Some(station))
            };
            let is_busy = stocktaking.is_busy;
            let mut usages = courier.take_stock(stocktaking)?;
            for usage in usages
                .iter_mut()
                .filter(|usage| usage.kind == Kind::Data && counts_tree && !is_busy)
            {
                for name in &names {
                    usage.spare += courier.spare(name, self.scope.deletes)?;
                }
            }
            Ok((usages, is_busy))
        })
    }
}

pub fn label(kind: Kind) -> &'static str {
    match kind {
        Kind::Results => "results",
        Kind::Attempts => "unfinished and failed attempts",
        Kind::Trash => "trash",
        Kind::Data => "data",
        Kind::Staged => "staged copies",
        Kind::Environments => "environments",
        Kind::Images => "images",
        Kind::Code => "code",
        Kind::Temporary => "temporary files",
    }
}
