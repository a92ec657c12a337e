use std::path::{Path, PathBuf};

use labq_core::config::RemoteTarget;
use labq_core::data::{DatasetSpec, DatasetSpecs};
use labq_core::host::LOCAL_TARGET;
use labq_core::text::{count, first_few, printable};
use labq_core::units::Size;
use labq_ssh::{Comparison, DataSync};
use labq_store::dataset;
use labq_store::transfer::Volume;
use serde::Serialize;
use serde_json::json;

use crate::failure::{Outcome, Result, refuse};
use crate::project::Project;
use crate::target_ops::TargetOps;
use crate::ui;
use crate::workspace::Workspace;

#[derive(Debug, clap::Subcommand)]
pub enum Args {
    /// Show where each data set is, and whether it is up to date there
    Ls(Choice),
    /// Send what a target lacks, as `labq run` does by itself
    Push(Choice),
    /// Bring home what jobs have written, or what is only on a target
    Pull {
        #[command(flatten)]
        choice: Choice,
        /// The folder for it [default: its `path`]
        #[arg(long, value_name = "DIR")]
        into: Option<PathBuf>,
    },
    /// Read every byte here and on a target, and name the files that differ
    Verify {
        #[command(flatten)]
        choice: Choice,
        /// Send those files again
        #[arg(long)]
        repair: bool,
    },
}

#[derive(Debug, clap::Args)]
pub struct Choice {
    /// Data sets from labq.toml [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// A target, or TARGET:HOST [default: the only one; for `ls`, all]
    #[arg(long, value_name = "TARGET")]
    on: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// One data set on one machine.
#[derive(Debug, Default, Serialize)]
struct Row {
    name: String,
    target: String,
    host: String,
    path: PathBuf,
    state: &'static str,
    /// What it has, or for `push` and `pull` what was moved.
    files: u64,
    bytes: u64,
    missing: Vec<String>,
    different: Vec<String>,
    extra: Vec<String>,
    #[serde(skip)]
    is_sent: bool,
}

impl Row {
    fn moved(state: &'static str, path: &Path, Volume { files, bytes }: Volume) -> Self {
        Self { state, path: path.to_owned(), files, bytes, ..Self::default() }
    }

    fn compared(found: &Comparison, is_writable: bool) -> Self {
        let state = match (found.there, found.missing.len() + found.different.len()) {
            (None, _) => "absent",
            _ if is_writable || !found.is_here => "present",
            (_, 0) => "same",
            _ => "differs",
        };
        Self {
            missing: texts(&found.missing),
            different: texts(&found.different),
            extra: texts(&found.extra),
            is_sent: found.is_sent,
            ..Self::moved(state, &found.path, found.there.unwrap_or_default())
        }
    }

    fn differences(&self) -> String {
        let lists = [
            (&self.different, "different"),
            (&self.missing, "missing"),
            (&self.extra, "only there"),
        ];
        let part = |(paths, what): (&Vec<String>, &str)| {
            format!("{what}: {}", printable(&first_few(paths, 3)))
        };
        lists
            .into_iter()
            .filter(|(paths, _)| !paths.is_empty() && self.state != "absent")
            .map(part)
            .collect::<Vec<_>>()
            .join("; ")
    }
}

fn texts(paths: &[PathBuf]) -> Vec<String> {
    // A set that is one file has no name within itself.
    let text =
        |path: &PathBuf| path.file_name().map_or(".".to_owned(), |_| path.display().to_string());
    paths.iter().map(text).collect()
}

impl Args {
    fn choice(&self) -> &Choice {
        let (Self::Ls(choice)
        | Self::Push(choice)
        | Self::Pull { choice, .. }
        | Self::Verify { choice, .. }) = self;
        choice
    }

    pub fn run(self) -> Result<Outcome> {
        let project = Project::around_here()?;
        let workspace = Workspace::open(&project.root, &project.settings)?;
        let names = self.names(&project)?;
        if matches!(self, Self::Push(_) | Self::Verify { repair: true, .. }) {
            // Runs that have ended meanwhile must not hold a push up.
            workspace.project_state()?;
        }
        let (mut rows, mut unreachable) = (Vec::new(), Vec::new());
        for target in self.targets(&project)? {
            let Some(target) = target else {
                rows.extend(list_here(&project, &names)?);
                continue;
            };
            let target_ops =
                TargetOps::new(&project, &workspace, self.datasets(&project, &names, &target)?);
            let (datasets, data) = (&target_ops.datasets, project.data());
            let answers =
                target_ops.visit(&target, matches!(self, Self::Pull { .. }), |data_sync| {
                    let wanted = datasets.iter().filter(|(name, _)| names.contains(name));
                    let row = |(name, dataset): (&String, &DatasetSpec)| {
                        let row = self.act(data_sync, name, dataset.writable, data.get(name))?;
                        Ok(Row {
                            name: name.clone(),
                            target: target.name.clone(),
                            host: data_sync.host_setup.name().to_owned(),
                            ..row
                        })
                    };
                    wanted.map(row).collect::<labq_store::Result<Vec<Row>>>()
                })?;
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
        match self.choice().json {
            true => ui::json(&json!({"data": rows, "unreachable": unreachable}))?,
            false => self.show(&rows)?,
        }
        let is_flawed = |row: &Row| {
            matches!(self, Self::Verify { .. }) && ["absent", "differs"].contains(&row.state)
        };
        if let Some(row) = rows.iter().find(|row| is_flawed(row)) {
            let help = match row.is_sent {
                true => "--repair sends those files again",
                false => {
                    "labq did not send it, and leaves it alone; put it right there, or move it away"
                }
            };
            ui::error(format_args!("{} on {} is not what is here", row.name, row.host), help);
            return Ok(Outcome::Unsuccessful);
        }
        Ok(if unreachable.is_empty() { Outcome::Success } else { Outcome::Unsuccessful })
    }

    fn names(&self, project: &Project) -> Result<Vec<String>> {
        let (sets, names) = (&project.config.data, &self.choice().names);
        names.iter().try_for_each(|name| project.dataset(name, "").map(drop))?;
        if sets.is_empty() {
            return refuse(
                "this project has no data sets",
                "declare one as [data.NAME] in labq.toml",
            );
        }
        if let Self::Pull { into, .. } = self {
            let homeless = names.iter().find(|name| !project.data().contains_key(*name));
            if names.is_empty() || (names.len() > 1 && into.is_some()) {
                return refuse(
                    "say which data set to bring home",
                    format!("name one of {}", first_few(sets.keys(), 10)),
                );
            } else if let Some(name) = homeless.filter(|_| into.is_none()) {
                return refuse(
                    format!("{name} has no `path` here"),
                    "name a folder for it with --into",
                );
            }
        }
        Ok(if names.is_empty() { sets.keys().cloned().collect() } else { names.clone() })
    }

    /// `None` is this machine.
    fn targets(&self, project: &Project) -> Result<Vec<Option<RemoteTarget>>> {
        let mut targets = project.targets(self.choice().on.as_slice())?;
        if matches!(self, Self::Ls(_)) {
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

    /// All that have a place there, since a manifest may point into another set.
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
            let is_asked =
                self.choice().names.contains(name) || (has_place && names.contains(name));
            if is_asked && matches!(self, Self::Push(_) | Self::Verify { .. }) {
                project.check("this command", name, &dataset, &target.name)?;
            }
            datasets.extend(has_place.then(|| (name.clone(), dataset)));
        }
        Ok(datasets)
    }

    fn act(
        &self,
        data_sync: &mut DataSync<'_>,
        name: &str,
        is_writable: bool,
        here: Option<&PathBuf>,
    ) -> labq_store::Result<Row> {
        let there = data_sync.host_setup.data.get(name).cloned().unwrap_or_default();
        Ok(match self {
            Self::Ls(_) => Row::compared(&data_sync.compare(name, false)?, is_writable),
            Self::Push(_) if !data_sync.host_setup.sent.contains(name) => {
                data_sync.check_same_path(name)?;
                Row::moved("not sent", &there, Volume::default())
            }
            Self::Push(_) => Row::moved("sent", &there, data_sync.push(name)?),
            Self::Pull { into, .. } => {
                let into = std::path::absolute(into.as_ref().or(here).unwrap_or(&there))?;
                let pulled = data_sync.pull(name, &into)?;
                pulled.backup.iter().for_each(|backup| {
                    ui::say(format_args!(
                        "The files of {name} that were replaced are kept in {}",
                        ui::path(backup)
                    ))
                });
                Row {
                    different: texts(&pulled.kept),
                    ..Row::moved("fetched", &into, pulled.volume)
                }
            }
            Self::Verify { repair, .. } => {
                let mut found = data_sync.compare(name, true)?;
                let flawed = found.missing.len() + found.different.len();
                if *repair && found.is_sent && !is_writable && flawed > 0 {
                    data_sync.push_with(name, &found.different)?;
                    ui::say(format_args!("Sent {} of {name} again", count(flawed, "file")));
                    found = data_sync.compare(name, true)?;
                }
                Row::compared(&found, is_writable)
            }
        })
    }

    fn show(&self, rows: &[Row]) -> Result<()> {
        if let Self::Ls(_) | Self::Verify { .. } = self {
            let cells = |row: &Row| {
                let size = Some(format!("{}, {}", count(row.files, "file"), Size(row.bytes)))
                    .filter(|_| row.state != "absent");
                vec![
                    row.name.clone(),
                    row.host.clone(),
                    row.state.to_owned(),
                    size.unwrap_or_default(),
                    printable(&ui::path(&row.path)),
                    row.differences(),
                ]
            };
            return Ok(ui::result(ui::table(
                &["DATA", "HOST", "STATE", "SIZE", "PATH", "NOTE"],
                rows.iter().map(cells),
            ))?);
        }
        for row @ Row { name, host, .. } in rows {
            let (amount, path) = (
                format!("{} ({})", count(row.files, "file"), Size(row.bytes)),
                ui::path(&row.path),
            );
            ui::result(match (row.state, row.files) {
                ("not sent", _) => format!("{name}: {host} has its own, in {path}"),
                ("sent", 0) => format!("{name}: {host} is up to date"),
                ("sent", _) => format!("{name}: sent {amount} to {host}"),
                _ => format!("{name}: fetched {amount} from {host} into {path}"),
            })?;
            if !row.different.is_empty() {
                let kept = printable(&first_few(&row.different, 5));
                ui::warn(format_args!(
                    "kept your {kept}, of which {host} has another version; --into \
                     fetches to another folder"
                ));
            }
        }
        Ok(())
    }
}

fn list_here(project: &Project, names: &[String]) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (name, path) in project.data().into_iter().filter(|(name, _)| names.contains(name)) {
        let contents = dataset::list(&path)?;
        let files = contents.iter().filter_map(|(_, node)| node.stamp()).count() as u64;
        let state = if contents.is_empty() { "absent" } else { "present" };
        let row = Row::moved(state, &path, Volume { files, bytes: dataset::bytes_in(&contents) });
        rows.push(Row {
            name,
            target: LOCAL_TARGET.to_owned(),
            host: labq_node::sys::host_name(),
            ..row
        });
    }
    Ok(rows)
}
