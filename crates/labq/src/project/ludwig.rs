//! The job of a project in Ludwig's layout: `<package>/params.py` and `<package>/job.py`.

use std::path::Path;

use labq_core::UserError;
use labq_core::grid::{Axis, Grid};
use labq_core::job::{Job, LUDWIG_JOB, Program, Sweep};
use labq_store::files;

use super::Project;
use crate::failure::Result;
use crate::ui;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Requested,
    /// The defaults, overlaid with `param2debug`.
    Minimal,
}

fn is_package(root: &Path, name: &str) -> bool {
    let folder = root.join(name.replace('.', "/"));
    folder.join("params.py").is_file() && folder.join("job.py").is_file()
}

fn usual_name(root: &Path) -> String {
    root.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// All the folders at the top of a project that are in Ludwig's layout.
pub fn packages(root: &Path) -> Vec<String> {
    let entries = files::entries(root).unwrap_or_default();
    let names = entries.iter().filter_map(|entry| entry.file_name().into_string().ok());
    names.filter(|name| is_package(root, name)).collect()
}

/// The one that is named after the project, or else the only one, as in a renamed clone.
pub fn find_package(root: &Path) -> Option<String> {
    let usual = usual_name(root);
    let named = [usual.clone(), usual.replace('-', "_")];
    named.into_iter().find(|name| is_package(root, name)).or_else(|| {
        let [only] = <[String; 1]>::try_from(packages(root)).ok()?;
        Some(only)
    })
}

pub fn require_package(root: &Path, named: Option<&str>) -> Result<String, UserError> {
    let named = named.map(|name| name.trim_end_matches('/').replace('/', "."));
    let found = match &named {
        Some(name) => is_package(root, name).then(|| name.clone()),
        None => find_package(root),
    };
    found.ok_or_else(|| {
        let name = named.unwrap_or_else(|| usual_name(root));
        UserError::new(
            format!("{} has no {name}/params.py with a job.py beside it", root.display()),
            "go to the project's root, or name the package with `labq ludwig -src NAME`",
        )
    })
}

impl Project {
    /// The job with its settings from `[jobs.ludwig]`, and as yet no grid.
    pub fn ludwig_outline(&self, package: &str) -> Sweep {
        let program = Program::Ludwig(package.to_owned());
        let described = self.config.sweeps.iter().find(|sweep| sweep.job.name == LUDWIG_JOB);
        let mut sweep = described
            .cloned()
            .unwrap_or_else(|| self.config.sweep_for(Job::new(LUDWIG_JOB, program.clone())));
        sweep.job.program = program;
        sweep
    }

    /// Executes `params.py`.
    pub fn ludwig_sweep(&self, package: &str, extent: Extent) -> Result<Sweep> {
        let is_minimal = extent == Extent::Minimal;
        let mut read =
            labq_node::python::read_params(&self.python()?, &self.root, package, is_minimal)?;
        read.notes.iter().for_each(ui::warn);

        let position = |name: &str| read.defaults.names().position(|known| known == name);
        read.requests.sort_by_key(|(name, _)| position(name));
        let axes = read.requests.into_iter().map(|(name, values)| Axis::values(&name, values));
        let mut grid = Grid { axes: axes.collect::<Result<_, _>>()?, defaults: read.defaults };
        if let Some(debug) = &read.debug {
            grid.axes.clear();
            grid.defaults.overlay(debug);
        }
        let mut sweep = Sweep { grid, ..self.ludwig_outline(package) };
        sweep.earlier.fill_from(&read.earlier);
        Ok(sweep)
    }
}
