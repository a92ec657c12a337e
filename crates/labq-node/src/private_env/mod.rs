//! Private Python environments for runs that install packages.
//!
//! `uv run` and `pip install -e .` point an environment at the folder that they start in. That is a
//! copy of the code which is soon deleted, so the user's own environment must stay out of reach.

mod clone;
mod installers;

use std::path::{Path, PathBuf};
use std::time::Duration;

use fs_err as fs;
use labq_core::UserError;
use labq_core::env::Vars;
use labq_core::text::printable;
use labq_store::{Result, files};

use crate::environment::Environment;
use crate::{activation, command_paths, subprocess};
use installers::Installers;

const TIMEOUT: Duration = Duration::from_secs(60);
/// The variable that tells uv where the project's virtual environment is.
pub const UV_ENVIRONMENT: &str = "UV_PROJECT_ENVIRONMENT";

/// A program that is about to start in a copy of the code.
#[derive(Debug, Clone, Copy)]
pub struct Start<'a> {
    pub argv: &'a [String],
    /// The program's variables are those of `base`, with `env` on top.
    pub base: &'a Environment,
    pub env: &'a Vars,
    pub project: &'a Path,
    /// The root of the copy.
    pub work: &'a Path,
    /// The project's paths that are linked into the copy.
    pub links: &'a [String],
    pub cwd: &'a Path,
    /// Whether the job's `[env]` names the environment that is active.
    pub has_own_packages: bool,
    /// Whether the program runs in a container. It then sees none of the variables, and only the
    /// environments that are linked.
    pub is_in_container: bool,
}

impl Start<'_> {
    fn variable(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(String::as_str).or_else(|| self.base.get(name)?.to_str())
    }
}

/// The private Python environments in one folder, and how to point a program at them.
#[derive(Debug)]
pub struct PrivateEnvironments {
    folder: PathBuf,
    /// The installers that the code's Python files call. They are looked for at the first start.
    in_modules: Option<Installers>,
    /// The variables to override for the latest start.
    pub vars: Vars,
    /// The paths to replace in the command of the latest start.
    moves: Vec<(String, PathBuf)>,
    /// Whether the links in the copy of the code are this process's to redirect.
    owns_links: bool,
}

impl PrivateEnvironments {
    /// Starts with no environments. `folder` is made when it is needed, and the caller deletes it.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, in_modules: None, vars: Vars::new(), moves: Vec::new(), owns_links: true }
    }

    /// Like [`Self::new`], for a copy of the code whose links another process has redirected.
    pub fn for_shared_copy(folder: PathBuf) -> Self {
        Self { owns_links: false, ..Self::new(folder) }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Returns the command, with the private environments in the place of the user's.
    pub fn redirect(&self, argv: &[String]) -> Vec<String> {
        command_paths::replace(argv, &self.moves)
    }

    /// Makes the private environments that a program needs, and sets `vars` for it.
    pub fn prepare(&mut self, start: &Start<'_>) -> Result<()> {
        self.vars.clear();
        self.moves.clear();
        if start.work == start.project {
            return Ok(());
        }
        let in_modules = self.in_modules.get_or_insert_with(|| Installers::in_modules(start.work));
        let called = in_modules.with_command(start.argv, start.cwd);
        if !called.any() {
            // A program may still call uv in a way that no file shows.
            if uv_would_change(start.links, start.base) {
                self.set(UV_ENVIRONMENT, &self.folder.join("uv"));
            }
            return Ok(());
        }
        let links = if self.owns_links { start.links } else { &[] };
        for link in links.iter().filter(|link| is_venv(&start.project.join(link))) {
            let clone = self.ensure_clone(&start.project.join(link))?;
            let link_in_copy = start.work.join(link);
            if link_in_copy.is_symlink() {
                fs::remove_file(&link_in_copy)?;
                fs::os::unix::fs::symlink(clone, link_in_copy)?;
            }
        }
        if start.is_in_container {
            return Ok(());
        }
        for venv in named_environments(start.argv) {
            let clone = self.ensure_clone(venv.as_ref())?;
            self.moves.push((venv.to_owned(), clone));
        }
        self.replace_active(start, called)?;
        self.choose_for_uv(start)?;
        if called.poetry {
            self.choose_for_poetry(start)?;
        }
        Ok(())
    }

    /// Returns a clone of a virtual environment, and makes it anew unless it has just the packages
    /// of the original.
    fn ensure_clone(&self, venv: &Path) -> Result<PathBuf> {
        let real = fs::canonicalize(venv)?;
        if self.folder.canonicalize().is_ok_and(|own| real.starts_with(own)) {
            return Ok(real);
        }
        let clone = self.folder.join(labq_core::short_hash(real.as_os_str().as_encoded_bytes()));
        if !clone::has_same_packages(&real, &clone) {
            files::remove_by_force(&clone)?;
            if let Err(error) = clone::make(&real, venv, &clone) {
                let _ = files::remove(&clone);
                return Err(error.into());
            }
        }
        Ok(clone)
    }

    fn set(&mut self, name: &str, path: &Path) {
        self.vars.insert(name.to_owned(), path.to_string_lossy().into_owned());
    }

    /// Replaces the activated environment, and that of the Python on the `PATH`, with private ones.
    fn replace_active(&mut self, start: &Start<'_>, called: Installers) -> Result<()> {
        if let Some(active) = start.variable("VIRTUAL_ENV").filter(|path| is_venv(path.as_ref())) {
            self.set("VIRTUAL_ENV", &self.ensure_clone(active.as_ref())?);
        }
        let environment = full_environment(start);
        let Some(python) = activation::find_python(&environment) else { return Ok(()) };
        let bin = files::parent(&python);
        let path = start.variable("PATH").unwrap_or_default();
        let mut folders: Vec<PathBuf> = std::env::split_paths(path).collect();
        if is_venv(files::parent(bin)) {
            let own = self.ensure_clone(files::parent(bin))?.join("bin");
            for folder in &mut folders {
                if folder.as_path() == bin {
                    folder.clone_from(&own);
                }
            }
        } else if called.pip || called.poetry {
            let layer = self.make_layer(&python, &environment)?;
            folders.insert(0, layer.join("bin"));
            // uv and Poetry would otherwise install into the conda environment.
            if start.variable("CONDA_PREFIX").is_some_and(|conda| python.starts_with(conda)) {
                self.set("VIRTUAL_ENV", &layer);
            }
        }
        if let Ok(joined) = std::env::join_paths(folders) {
            self.set("PATH", joined.as_ref());
        }
        Ok(())
    }

    /// Makes an empty virtual environment that sees the packages of a conda or system Python.
    fn make_layer(&self, python: &Path, environment: &Environment) -> Result<PathBuf> {
        let layer = self.folder.join("layer");
        files::remove_by_force(&layer)?;
        let mut command = environment.command(python);
        command
            .args(["-B", "-c", include_str!("../python/make_layer.py")])
            .arg(&layer)
            .current_dir("/");
        let (status, output) = subprocess::ask(command, TIMEOUT)?;
        if !status.success() {
            let message = format!(
                "the command installs packages, and {} could not make an environment for them: {}",
                python.display(),
                printable(output.lines().last().unwrap_or_default())
            );
            return Err(UserError::new(message, "name them in `requirements` under [env]").into());
        }
        Ok(layer)
    }

    /// Points uv at a private environment.
    fn choose_for_uv(&mut self, start: &Start<'_>) -> Result<()> {
        let chosen = start.variable(UV_ENVIRONMENT).map(Path::new);
        if let Some(chosen) = chosen.filter(|path| path.is_absolute()) {
            let own =
                if is_venv(chosen) { self.ensure_clone(chosen)? } else { self.folder.join("uv") };
            self.set(UV_ENVIRONMENT, &own);
        } else if let Some(active) = self.vars.get("VIRTUAL_ENV").cloned()
            && start.has_own_packages
        {
            // A compute node may have no network with which to build another.
            self.vars.insert(UV_ENVIRONMENT.to_owned(), active);
        }
        Ok(())
    }

    /// Points Poetry at a private environment. Poetry finds a project's environment by the
    /// project's path, which the copy does not have.
    fn choose_for_poetry(&mut self, start: &Start<'_>) -> Result<()> {
        // An environment that Poetry builds is then deleted with the copy.
        self.vars.insert("POETRY_VIRTUALENVS_IN_PROJECT".to_owned(), "true".to_owned());
        let original_cwd =
            start.project.join(start.cwd.strip_prefix(start.work).unwrap_or("".as_ref()));
        if self.vars.contains_key("VIRTUAL_ENV") || !original_cwd.is_dir() {
            return Ok(());
        }
        let mut command = full_environment(start).command("poetry");
        command.args(["env", "info", "--path"]).current_dir(original_cwd);
        if let Ok((_, path, _)) = subprocess::run_capturing(command, TIMEOUT)
            && is_venv(path.trim().as_ref())
        {
            self.set("VIRTUAL_ENV", &self.ensure_clone(path.trim().as_ref())?);
        }
        Ok(())
    }
}

/// Whether uv, in a copy with these links, would take an environment of the user's for its own.
pub fn uv_would_change(links: &[String], environment: &Environment) -> bool {
    links.iter().any(|link| link.ends_with(".venv")) || environment.has(UV_ENVIRONMENT)
}

fn is_venv(folder: &Path) -> bool {
    folder.is_absolute() && folder.join("pyvenv.cfg").is_file()
}

/// Returns all the variables that the program would start with.
fn full_environment(start: &Start<'_>) -> Environment {
    let mut environment = start.base.clone();
    environment.extend(start.env);
    environment
}

/// Lists the virtual environments whose programs a command names by their full path.
fn named_environments(argv: &[String]) -> impl Iterator<Item = &str> {
    let words =
        argv.iter().flat_map(|text| text.split(command_paths::is_separator).chain([text.as_str()]));
    words.filter_map(|word| Some(word.rsplit_once("/bin/")?.0)).filter(|top| is_venv(top.as_ref()))
}
