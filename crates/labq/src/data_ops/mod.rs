//! Lists, sends, downloads and verifies data sets on targets.

mod row;

use std::path::PathBuf;

use labq_core::config::RemoteTarget;
use labq_core::data::{DatasetSpec, DatasetSpecs};
use labq_core::host::LOCAL_TARGET;
use labq_core::text::{count, first_few};
use labq_node::sys;
use labq_ssh::DataSync;
use labq_store::dataset;
use labq_store::transfer::Volume;

use crate::failure::{Result, refuse};
use crate::project::Project;
use crate::target_ops::TargetOps;
use crate::ui;
use crate::workspace::Workspace;
use row::path_names;

pub use row::DataRow;

/// What to do with each data set.
#[derive(Debug)]
pub enum Action {
    List,
    Push,
    Pull { into: Option<PathBuf> },
    Verify { repair: bool },
}

/// An action, with the data sets and the target that it is for.
#[derive(Debug)]
pub struct DataRequest {
    pub action: Action,
    /// The data sets, or none for all of them.
    pub names: Vec<String>,
    /// The target, as `TARGET` or `TARGET:HOST`.
    pub on: Option<String>,
}

/// What an action has found or done.
#[derive(Debug)]
pub struct DataReport {
    pub rows: Vec<DataRow>,
    /// The hosts on which the action failed.
    pub unreachable: Vec<String>,
}

impl DataRequest {
    /// Does the action on each host. A host's error is printed, and does not stop the others.
    pub fn run(&self, project: &Project, workspace: &Workspace) -> Result<DataReport> {
        let names = self.names(project)?;
        if matches!(self.action, Action::Push | Action::Verify { repair: true }) {
            // Runs that have ended meanwhile must not hold a push up.
            workspace.project_state()?;
        }
        let (mut rows, mut unreachable) = (Vec::new(), Vec::new());
        for target in self.targets(project)? {
            let Some(target) = target else {
                rows.extend(list_here(project, &names)?);
                continue;
            };
            let target_ops =
                TargetOps::new(project, workspace, self.datasets(project, &names, &target)?);
            let datasets = &target_ops.datasets;
            let data = project.data();
            let answers = target_ops.for_each_host(
                &target,
                matches!(self.action, Action::Pull { .. }),
                |data_sync| {
                    let wanted = datasets.iter().filter(|(name, _)| names.contains(name));
                    let row = |(name, dataset): (&String, &DatasetSpec)| {
                        let row = self.act(data_sync, name, dataset.writable, data.get(name))?;
                        Ok(DataRow {
                            name: name.clone(),
                            target: target.name.clone(),
                            host: data_sync.host_setup.name().to_owned(),
                            ..row
                        })
                    };
                    wanted.map(row).collect::<labq_store::Result<Vec<DataRow>>>()
                },
            )?;
            for (host, answer) in answers {
                match answer {
                    Ok(found) => rows.extend(found),
                    Err(error @ labq_store::Error::Refused(_)) => return Err(error.into()),
                    Err(error) => {
                        ui::error(format_args!("with {host}: {error}"), error.help());
                        unreachable.push(host);
                    }
                }
            }
        }
        Ok(DataReport { rows, unreachable })
    }

    /// Returns the names of the data sets to act on, once they are checked.
    fn names(&self, project: &Project) -> Result<Vec<String>> {
        let sets = &project.config.data;
        let names = &self.names;
        for name in names {
            project.dataset(name, "")?;
        }
        if sets.is_empty() {
            return refuse(
                "this project has no data sets",
                "declare one as [data.NAME] in labq.toml",
            );
        }
        if let Action::Pull { into } = &self.action {
            let without_path = names.iter().find(|name| !project.data().contains_key(*name));
            if names.is_empty() || (names.len() > 1 && into.is_some()) {
                return refuse(
                    "say which data set to download",
                    format!("name one of {}", first_few(sets.keys(), 10)),
                );
            } else if into.is_none()
                && let Some(name) = without_path
            {
                return refuse(
                    format!("{name} has no `path` here"),
                    "name a folder for it with --into",
                );
            }
        }
        Ok(if names.is_empty() { sets.keys().cloned().collect() } else { names.clone() })
    }

    /// Returns the targets to act on. `None` is this machine.
    fn targets(&self, project: &Project) -> Result<Vec<Option<RemoteTarget>>> {
        let mut targets = project.targets(self.on.as_slice())?;
        if matches!(self.action, Action::List) {
            return Ok(targets);
        }
        targets.retain(Option::is_some);
        match (targets.len(), first_few(project.settings.targets.keys(), 10)) {
            (1, _) => Ok(targets),
            (_, known) if known.is_empty() => refuse(
                "there is no other machine to compare with",
                "describe a target in ~/.config/labq/config.toml",
            ),
            (_, known) => {
                refuse("say which target is meant", format!("add --on with one of {known}"))
            }
        }
    }

    /// Returns all data sets that have a path on the target, since a manifest may point into
    /// another.
    fn datasets(
        &self,
        project: &Project,
        names: &[String],
        target: &RemoteTarget,
    ) -> Result<DatasetSpecs> {
        let mut datasets = DatasetSpecs::new();
        for name in project.config.data.keys() {
            let dataset = DatasetSpec { is_needed: false, ..project.dataset(name, &target.name)? };
            let has_place = dataset.submitter_path.is_some() || dataset.target_path.is_some();
            let is_asked = self.names.contains(name) || (has_place && names.contains(name));
            if is_asked && matches!(self.action, Action::Push | Action::Verify { .. }) {
                project.check("this command", name, &dataset, &target.name)?;
            }
            if has_place {
                datasets.insert(name.clone(), dataset);
            }
        }
        Ok(datasets)
    }

    /// Does the action for one data set on one host.
    fn act(
        &self,
        data_sync: &mut DataSync<'_>,
        name: &str,
        is_writable: bool,
        here: Option<&PathBuf>,
    ) -> labq_store::Result<DataRow> {
        let there = data_sync.host_setup.data.get(name).cloned().unwrap_or_default();
        Ok(match &self.action {
            Action::List => DataRow::compared(&data_sync.compare(name, false)?, is_writable),
            Action::Push if !data_sync.host_setup.sent.contains(name) => {
                data_sync.check_same_path(name)?;
                DataRow::moved("not sent", &there, Volume::default())
            }
            Action::Push => DataRow::moved("sent", &there, data_sync.push(name)?),
            Action::Pull { into } => {
                let into = std::path::absolute(into.as_ref().or(here).unwrap_or(&there))?;
                let pulled = data_sync.pull(name, &into)?;
                if let Some(backup) = &pulled.backup {
                    ui::say(format_args!(
                        "The files of {name} that were replaced are kept in {}",
                        ui::path(backup)
                    ));
                }
                DataRow {
                    different: path_names(&pulled.kept),
                    ..DataRow::moved("fetched", &into, pulled.volume)
                }
            }
            Action::Verify { repair } => {
                let mut found = data_sync.compare(name, true)?;
                let flawed = found.missing.len() + found.different.len();
                if *repair && found.is_sent && !is_writable && flawed > 0 {
                    data_sync.push_with(name, &found.different)?;
                    ui::say(format_args!("Sent {} of {name} again", count(flawed, "file")));
                    found = data_sync.compare(name, true)?;
                }
                DataRow::compared(&found, is_writable)
            }
        })
    }
}

fn list_here(project: &Project, names: &[String]) -> Result<Vec<DataRow>> {
    let mut rows = Vec::new();
    for (name, path) in project.data().into_iter().filter(|(name, _)| names.contains(name)) {
        let contents = dataset::list(&path)?;
        let files = contents.iter().filter_map(|(_, node)| node.stamp()).count() as u64;
        let state = if contents.is_empty() { "absent" } else { "present" };
        let row =
            DataRow::moved(state, &path, Volume { files, bytes: dataset::bytes_in(&contents) });
        rows.push(DataRow { name, target: LOCAL_TARGET.to_owned(), host: sys::host_name(), ..row });
    }
    Ok(rows)
}
