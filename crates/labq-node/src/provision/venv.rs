//! Building virtual environments.
//!
//! A virtual environment cannot be moved, so each is built under a unique name. A file that is
//! named after its content then points to it, and no environment is used without that file.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use fs_err as fs;
use labq_core::UserError;
use labq_core::encoding::decode;
use labq_core::env::BuiltEnv;
use labq_core::requirements::{self, Reference};
use labq_store::{Result, files};

use super::logged_command::LoggedCommand;
use super::{Provisioner, copy_code, inventory};
use crate::environment::Environment;
use crate::{activation, subprocess, sys};

const TIMEOUT: Duration = Duration::from_secs(60);
const PACKAGE_FILES: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];
const MAX_FILES: usize = 100;

/// The format of the file that `requirements` names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Format {
    List,
    Pyproject,
    Lock,
}

/// What the environment is made from.
struct Recipe {
    format: Format,
    file: PathBuf,
    content: Vec<u8>,
    /// The project's folders that get installed.
    packages: Vec<PathBuf>,
}

impl Provisioner<'_> {
    /// Returns the virtual environment for a requirements file, and builds it if there is none.
    pub(super) fn ensure_venv(&self, file: &str, environment: &Environment) -> Result<BuiltEnv> {
        let python = activation::find_python(environment).ok_or_else(|| {
            UserError::new(
                "there is no Python to build an environment with",
                "load one with `modules`, or name one in the target's `python`",
            )
        })?;
        let recipe = self.recipe(Path::new(file))?;
        let real = python.canonicalize()?;
        let version = output(environment.command(&python).arg("-V"));
        let interpreter_key = format!("{real:?} {version} {:?}", environment.get("LOADEDMODULES"));
        let key = labq_core::short_hash([interpreter_key.as_bytes(), &recipe.content].concat());

        let environments_dir = self.local_dir.environments();
        let import_root = |package: &PathBuf| {
            let src = package.join("src");
            if self.work.join(&src).is_dir() { src } else { package.clone() }
        };
        let roots = recipe.packages.iter().map(import_root);
        let import_roots = roots.map(|root| root.to_string_lossy().into_owned()).collect();
        let mut known = files::optional(fs::read_to_string(environments_dir.join(&key)))?
            .map(|name| environments_dir.join(name));
        if let Some(venv) = known.as_ref().filter(|_| self.request.is_cluster)
            && !inventory::is_complete(venv)?
        {
            (self.say)(&format!("The environment in {} has lost files", venv.display()));
            known = None;
        }
        let venv = match known.filter(|venv| venv.join("bin/python").exists()) {
            Some(venv) => venv,
            None => {
                let name = format!("{key}-{}", &files::unique_token()[..8]);
                let help = "correct that file, or load what it needs with `modules`";
                let command = LoggedCommand::begin(
                    format!("building the environment from {file}"),
                    help,
                    environments_dir.join(format!("{key}.log")),
                )?;
                let build = Build {
                    recipe: &recipe,
                    venv: environments_dir.join(&name),
                    python,
                    environment,
                    command,
                };
                if let Err(error) = self.build(&build) {
                    let _ = files::remove_by_force(&build.venv);
                    return Err(error);
                }
                self.take_inventory(Some(&build.venv))?;
                files::real_fs().replace(&environments_dir.join(&key), name.as_bytes())?;
                build.venv
            }
        };
        Ok(BuiltEnv { venv: Some(venv), import_roots, ..BuiltEnv::default() })
    }

    fn read_text(&self, path: &Path) -> Result<String> {
        Ok(decode(&self.read("requirements", path)?).text.into_owned())
    }

    /// Returns the content of the files from which a package's build may take its dependencies.
    fn config_of(&self, package: &Path) -> Vec<u8> {
        let folder = self.work.join(package);
        let mut content =
            PACKAGE_FILES.map(|name| fs::read(folder.join(name)).unwrap_or_default()).concat();
        let text = decode(&content).text.into_owned();
        let lists = text
            .split(['"', '\'', ' ', '\n'])
            .filter(|word| word.ends_with(".txt") || word.ends_with(".in"));
        content.extend(lists.filter_map(|name| fs::read(folder.join(name)).ok()).flatten());
        content
    }

    /// Reads a requirements file, and all the files that it refers to.
    fn recipe(&self, file: &Path) -> Result<Recipe> {
        let format = match file.file_name().and_then(|name| name.to_str()) {
            Some("uv.lock") => Format::Lock,
            Some("pyproject.toml") => Format::Pyproject,
            _ => Format::List,
        };
        let mut recipe = Recipe {
            format,
            file: file.to_owned(),
            content: self.read("requirements", file)?,
            packages: Vec::new(),
        };
        if format != Format::List {
            let project = self.read_text(&file.with_file_name("pyproject.toml"))?;
            if project.contains("[build-system]") || requirements::dependencies(&project)?.is_none()
            {
                recipe.packages.push(Path::new(".").join(files::parent(file)));
            }
            recipe.content.extend(self.config_of(files::parent(file)));
            return Ok(recipe);
        }
        let mut lists = vec![file.to_owned()];
        for _ in 0..MAX_FILES {
            let Some(list) = lists.pop() else { break };
            let text = self.read_text(&list)?;
            recipe.content.extend(text.bytes());
            for reference in requirements::references(&text) {
                match reference {
                    Reference::Include(path) => lists.push(files::parent(&list).join(path)),
                    Reference::Local(path) if self.work.join(path).is_dir() => {
                        recipe.content.extend(self.config_of(path.as_ref()));
                        recipe.packages.push(path.into());
                    }
                    Reference::Local(path) => {
                        recipe.content.extend(self.read("requirements", path.as_ref())?)
                    }
                }
            }
        }
        Ok(recipe)
    }

    fn build(&self, build: &Build<'_>) -> Result<()> {
        let settings = build.pip_settings();
        let has_wheelhouse =
            settings.iter().any(|(key, _)| key == "find-links" || key == "no-index");
        // uv reads none of pip's settings, and a site's wheels are made for pip.
        let uv = if has_wheelhouse { None } else { activation::find(build.environment, "uv") };
        let file = build.recipe.file.display();
        let tool = if uv.is_some() { "uv" } else { "pip" };
        (self.say)(&format!("Building the environment from {file} with {tool}"));
        let pip = match &uv {
            Some(uv) => {
                build.command.run(
                    build
                        .command(uv, &self.work)
                        .args(["venv", "--no-project", "--python"])
                        .args([&build.python, &build.venv]),
                )?;
                Vec::new()
            }
            None => build.create()?,
        };
        // An editable package points to its source for as long as the environment lasts.
        let source = if build.recipe.packages.is_empty() {
            self.work.clone()
        } else {
            copy_code(self.request, &self.local_dir, &build.venv.join("source"))?
        };
        match uv {
            Some(uv) => build.install_with_uv(&uv, &source, &settings)?,
            None => build.install_with_pip(&pip, &source, has_wheelhouse)?,
        }
        Ok(sys::sync_folder(&build.venv)?)
    }
}

/// One build of a virtual environment.
struct Build<'a> {
    recipe: &'a Recipe,
    venv: PathBuf,
    python: PathBuf,
    environment: &'a Environment,
    command: LoggedCommand,
}

impl Build<'_> {
    fn command(&self, program: &Path, cwd: &Path) -> Command {
        let mut command = self.environment.command(program);
        command.current_dir(cwd).env("PIP_DISABLE_PIP_VERSION_CHECK", "1").env("PIP_NO_INPUT", "1");
        command.env("PIP_USER", "0").env_remove("VIRTUAL_ENV");
        command
    }

    /// Returns pip's settings, from its files and its variables.
    fn pip_settings(&self) -> Vec<(String, String)> {
        let listed =
            output(self.command(&self.python, "/".as_ref()).args(["-m", "pip", "config", "list"]));
        let setting = |line: &str| {
            let (key, value) = line.split_once('=')?;
            Some((key.rsplit('.').next()?.to_owned(), value.trim_matches('\'').to_owned()))
        };
        let variables = self.environment.pick(&[
            "PIP_FIND_LINKS",
            "PIP_NO_INDEX",
            "PIP_INDEX_URL",
            "PIP_EXTRA_INDEX_URL",
        ]);
        let named = variables
            .into_iter()
            .map(|(name, value)| (name["PIP_".len()..].to_lowercase().replace('_', "-"), value));
        listed
            .lines()
            .filter_map(setting)
            .chain(named)
            .filter(|(_, value)| !value.is_empty())
            .collect()
    }

    /// Makes the empty environment, and returns the command line that starts its pip.
    fn create(&self) -> Result<Vec<PathBuf>> {
        let venv = |options: &[&str]| {
            self.command.run(
                self.command(&self.python, "/".as_ref())
                    .args(["-m", "venv", "--clear"])
                    .args(options)
                    .arg(&self.venv),
            )
        };
        let own = self.venv.join("bin/python");
        let Err(error) = venv(&[]) else { return Ok(vec![own, "-m".into(), "pip".into()]) };
        // Debian's Python comes without the part that puts pip into an environment.
        if !output(self.command(&self.python, "/".as_ref()).args(["-m", "pip", "--help"]))
            .contains("--python")
        {
            return Err(error);
        }
        venv(&["--without-pip"])?;
        Ok(vec![self.python.clone(), "-m".into(), "pip".into(), "--python".into(), own])
    }

    fn install_with_uv(
        &self,
        uv: &Path,
        source: &Path,
        settings: &[(String, String)],
    ) -> Result<()> {
        let mut command = self.command(uv, source);
        for (key, variable) in
            [("index-url", "UV_INDEX_URL"), ("extra-index-url", "UV_EXTRA_INDEX_URL")]
        {
            if !self.environment.has(variable)
                && let Some((_, url)) = settings.iter().rfind(|(name, _)| name == key)
            {
                command.env(variable, url);
            }
        }
        let Recipe { format, file, packages, .. } = self.recipe;
        let python = self.venv.join("bin/python");
        if *format == Format::Lock {
            command
                .current_dir(source.join(files::parent(file)))
                .env("UV_PROJECT_ENVIRONMENT", &self.venv);
            return self.command.run(command.args(["sync", "--frozen", "--python"]).arg(python));
        }
        command.args(["pip", "install", "--python"]).arg(python);
        match (format, packages.first()) {
            (Format::Pyproject, Some(package)) => command.arg("--editable").arg(package),
            _ => command.arg("--requirement").arg(file),
        };
        self.command.run(&mut command)
    }

    fn install_with_pip(&self, pip: &[PathBuf], source: &Path, has_wheelhouse: bool) -> Result<()> {
        let Recipe { format, file, packages, .. } = self.recipe;
        let read =
            |path: &Path| fs::read(source.join(path)).map(|bytes| decode(&bytes).text.into_owned());
        let write_list = |name: &str, lines: Vec<String>| {
            fs::write(self.venv.join(name), lines.join("\n")).map(|()| self.venv.join(name))
        };
        let mut arguments: Vec<PathBuf> = match (format, packages.first()) {
            (Format::List, _) => vec!["--requirement".into(), file.clone()],
            (_, Some(package)) => vec!["--editable".into(), package.clone()],
            (_, None) => {
                let names =
                    requirements::dependencies(&read(&file.with_file_name("pyproject.toml"))?)?;
                vec![
                    "--requirement".into(),
                    write_list("dependencies.txt", names.unwrap_or_default())?,
                ]
            }
        };
        if *format == Format::Lock {
            arguments.extend([
                "--constraint".into(),
                write_list("locked.txt", requirements::locked_versions(&read(file)?)?)?,
            ]);
        }
        let install = |options: &[&str]| {
            let (python, start) = pip.split_first().unwrap_or((&self.python, &[]));
            self.command.run(
                self.command(python, source)
                    .args(start)
                    .arg("install")
                    .args(options)
                    .args(&arguments),
            )
        };
        // A site's own wheels fit its drivers and libraries, where a newer one from the index may
        // not.
        if has_wheelhouse && install(&["--no-index"]).is_ok() {
            return Ok(());
        }
        install(&[])
    }
}

/// Runs a command and returns its output, or an empty string if it fails.
fn output(command: &mut Command) -> String {
    let command = std::mem::replace(command, Command::new(""));
    let answer = subprocess::ask(command, TIMEOUT).ok().filter(|(status, _)| status.success());
    answer.map(|(_, text)| text).unwrap_or_default()
}
