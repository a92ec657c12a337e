//! The job of a project in Ludwig's layout: `<package>/params.py` and `<package>/job.py`.

use std::path::Path;

use labq_core::UserError;
use labq_core::grid::{Axis, Grid};
use labq_core::job::{Job, LUDWIG_JOB, Program, Sweep};
use labq_node::python::read_params;
use labq_store::files;

use super::Project;
use crate::failure::Result;
use crate::ui;

/// Which configurations of a Ludwig job are run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// All that `params.py` requests are run.
    Requested,
    /// Only the defaults are run, overlaid with `param2debug`.
    Minimal,
}

fn is_package(root: &Path, name: &str) -> bool {
    let folder = root.join(name.replace('.', "/"));
    folder.join("params.py").is_file() && folder.join("job.py").is_file()
}

fn usual_name(root: &Path) -> String {
    root.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Returns all the folders at the top of a project that are in Ludwig's layout.
pub fn packages(root: &Path) -> Vec<String> {
    let entries = files::entries(root).unwrap_or_default();
    let names = entries.iter().filter_map(|entry| entry.file_name().into_string().ok());
    names.filter(|name| is_package(root, name)).collect()
}

/// Returns the package that is named after the project, or else the only one, as in a renamed
/// clone.
pub fn find_package(root: &Path) -> Option<String> {
    let usual = usual_name(root);
    let named = [usual.clone(), usual.replace('-', "_")];
    named.into_iter().find(|name| is_package(root, name)).or_else(|| {
        let [only] = <[String; 1]>::try_from(packages(root)).ok()?;
        Some(only)
    })
}

/// Returns the named package, or else the one that [`find_package`] finds. It is an error if there
/// is none.
pub fn require_package(root: &Path, named: Option<&str>) -> Result<String, UserError> {
    let named = named.map(|name| name.trim_end_matches('/').replace('/', "."));
    let found = match &named {
        Some(name) if is_package(root, name) => Some(name.clone()),
        Some(_) => None,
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
    /// Returns the job with its settings from `[jobs.ludwig]`, and as yet no grid.
    pub fn ludwig_outline(&self, package: &str) -> Sweep {
        let program = Program::Ludwig(package.to_owned());
        let configured = self.config.sweeps.iter().find(|sweep| sweep.job.name == LUDWIG_JOB);
        let mut sweep = configured
            .cloned()
            .unwrap_or_else(|| self.config.sweep_for(Job::new(LUDWIG_JOB, program.clone())));
        sweep.job.program = program;
        sweep
    }

    /// Executes `params.py`, and returns the job with its grid.
    pub fn ludwig_sweep(&self, package: &str, extent: Extent) -> Result<Sweep> {
        let is_minimal = extent == Extent::Minimal;
        let mut params = read_params(&self.python()?, &self.root, package, is_minimal)?;
        for note in &params.notes {
            ui::warn(note);
        }

        let position = |name: &str| params.defaults.names().position(|known| known == name);
        params.requests.sort_by_key(|(name, _)| position(name));
        let axes = params.requests.into_iter().map(|(name, values)| Axis::values(&name, values));
        let axes = axes.collect::<Result<_, _>>()?;
        let mut grid = Grid { axes, defaults: params.defaults, ..Grid::default() };
        if let Some(debug) = &params.debug {
            grid.axes.clear();
            grid.defaults.overlay(debug);
        }
        let mut sweep = Sweep { grid, ..self.ludwig_outline(package) };
        sweep.earlier.fill_from(&params.earlier);
        Ok(sweep)
    }
}
