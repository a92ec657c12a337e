//! A job's environment, made ready to start programs in: runs, its `setup` and shells.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use labq_core::UserError;
use labq_core::container::{Engine, Image};
use labq_core::container_run::ContainerRun;
use labq_core::data::Locations;
use labq_core::env::{BuiltEnv, Vars};
use labq_core::job::Job;
use labq_core::launch::{self, Launch};
use labq_core::text::printable;
use labq_core::units::{Seconds, Size};
use labq_core::variables::{DEADLINE_VARIABLE, PORT_VARIABLES};
use labq_store::Result;
use labq_store::attempt::Containment;

use crate::environment::{DEVICE_VARIABLES, Environment};
use crate::{activation, machine, python, subprocess, sys};

const ENGINE_TIMEOUT: Duration = Duration::from_secs(60);
const LOAD_TIMEOUT: Duration = Duration::from_secs(3600);

/// The variables of its host that a container gets, and that are recorded.
const CONTAINER_VARIABLES: [&str; 11] = [
    "HOME",
    "USER",
    "LOGNAME",
    "TERM",
    "TZ",
    "CUDA_VISIBLE_DEVICES",
    "SLURM_JOB_ID",
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    NODE_DISK_VARIABLE,
    "WANDB_MODE",
];
const NODE_DISK_VARIABLE: &str = "SLURM_TMPDIR";
/// A container gets these too, in both cases of letters. They go as secrets do, since a proxy's URL
/// may hold a password.
const PROXY_VARIABLES: [&str; 5] =
    ["http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy"];

/// A job's activated environment, in which programs can be started.
#[derive(Debug)]
pub struct JobEnv {
    pub environment: Environment,
    /// The job's Python, if its environment has one of its own.
    pub python: Option<PathBuf>,
    pub built_env: BuiltEnv,
    /// Whether `environment` is this process's.
    is_inherited: bool,
    /// The container options that are the same for every start.
    container_defaults: ContainerRun,
}

/// The paths on this machine for which a job's environment is activated.
#[derive(Debug, Clone, Copy)]
pub struct JobPaths<'a> {
    pub project: &'a Path,
    /// The root of a copy of the code.
    pub work: &'a Path,
    pub data: &'a Locations,
}

/// The options for one start of a program.
#[derive(Debug, Clone, Default)]
pub struct SpawnOptions {
    /// A name that no other live start has.
    pub name: String,
    pub work: PathBuf,
    pub cwd: PathBuf,
    /// What a container must see, besides the code, the data and the home folder.
    pub folders: Vec<PathBuf>,
    pub gpus: Vec<String>,
    pub cores: Vec<u32>,
    pub has_terminal: Option<bool>,
}

impl JobEnv {
    /// Activates a job's environment on top of `base`, or of this process's variables if that is
    /// `None`.
    pub fn new(
        job: &Job,
        built_env: BuiltEnv,
        paths: JobPaths<'_>,
        base: Option<Environment>,
    ) -> Result<Self> {
        let needs_activation = job.env.needs_activation() || activation::calls_module(job);
        let is_inherited = base.is_none() && !needs_activation;
        let mut environment = base.unwrap_or_else(Environment::own);
        let mut python = None;
        if needs_activation {
            // Slurm and labq choose the GPUs, and no start-up file may.
            let devices = environment.pick(&DEVICE_VARIABLES);
            let base_python = activation::find_python(&environment);
            environment.extend(&launch::fixed_vars(job, paths.data));
            environment = activation::of_job(
                job,
                built_env.venv.as_deref(),
                paths.project,
                paths.work,
                &environment,
            )?;
            environment.extend(&devices);
            python = activation::find_python(&environment);
            if job.env.packages.is_none() && python == base_python {
                python = None;
            }
        }
        if let Some(name) = job.env.secrets.iter().find(|name| !environment.has(name)) {
            let message = format!("{} needs the secret {name}, which is not set", job.name);
            return Err(UserError::new(
                message,
                format!("`export {name}=…` in the shell from which you run labq"),
            )
            .into());
        }
        if let Some(image) = &built_env.image {
            python = Some(image.python.clone().unwrap_or_else(|| "python3".into()));
        }
        let container = job.env.container.clone().unwrap_or_default();
        let fill_data_paths = |texts: Vec<String>| -> Vec<String> {
            texts.iter().map(|text| launch::fill_data(text, paths.data)).collect()
        };
        let mount = |written: String| -> Result<String, UserError> {
            let (outer, rest) = written.split_at(written.find(':').unwrap_or(written.len()));
            Ok(format!(
                "{}{rest}",
                machine::expand_in(outer, paths.project, &environment)?.display()
            ))
        };
        let named_folders = environment.pick(&["HOME", NODE_DISK_VARIABLE]).into_values();
        let proxies =
            PROXY_VARIABLES.iter().flat_map(|&name| [name.to_owned(), name.to_uppercase()]);
        let is_inherited_proxy =
            |name: &String| environment.has(name) && job.all_vars().all(|(own, _)| own != name);
        let container_defaults = ContainerRun {
            folders: paths
                .data
                .values()
                .cloned()
                .chain([paths.project.to_owned()])
                .chain(named_folders.map(PathBuf::from))
                .collect(),
            mounts: fill_data_paths(container.mounts)
                .into_iter()
                .map(mount)
                .collect::<Result<_, _>>()?,
            args: fill_data_paths(container.args),
            secrets: job
                .env
                .secrets
                .iter()
                .cloned()
                .chain(proxies.filter(is_inherited_proxy))
                .collect(),
            // The default is what a host gives to shared memory: half of its memory.
            shared_memory: job.resources.memory.unwrap_or_else(|| Size(sys::usable_memory() / 2)),
            user: (sys::user_id(), rustix::process::getegid().as_raw()),
            ..ContainerRun::default()
        };
        Ok(Self { environment, python, built_env, is_inherited, container_defaults })
    }

    /// Returns the port that the job's activation lines have chosen, if they have.
    pub fn own_port(&self) -> Option<u16> {
        if self.is_inherited {
            return None;
        }
        PORT_VARIABLES.iter().find_map(|name| {
            let value = self.environment.get(name)?;
            let is_new = std::env::var_os(name).as_deref() != Some(value);
            if is_new { value.to_str()?.parse().ok() } else { None }
        })
    }

    /// Returns the shell for a command that is written as one string.
    pub fn shell(&self) -> PathBuf {
        let inside = self.built_env.image.as_ref().map(|image| image.shell.clone());
        inside
            .or_else(|| activation::find(&self.environment, "bash"))
            .unwrap_or_else(|| "/bin/sh".into())
    }

    /// Adds this environment's variables to a launch, and wraps it in the container if there is
    /// one. The result has all that is needed to start it and that may be recorded. `adjust` has
    /// the last word on the program's variables.
    pub fn apply_to_launch(
        &self,
        launch: Launch,
        options: &SpawnOptions,
        adjust: impl FnOnce(&mut Vars),
    ) -> Result<Launch> {
        let image = self.built_env.image.as_ref();
        let mut env = match image {
            Some(_) => self.environment.pick(&CONTAINER_VARIABLES),
            None => self.environment.for_record(),
        };
        env.extend(launch.env);
        env.insert("PWD".to_owned(), options.cwd.to_string_lossy().into_owned());
        python::redirect_imports(&mut env, &self.built_env.import_roots, &options.work);
        adjust(&mut env);
        let Some(image) = image else { return Ok(Launch { argv: launch.argv, env }) };

        let SpawnOptions { name, work, cwd, folders, gpus, cores, has_terminal } = options.clone();
        let folders =
            outermost(self.container_defaults.folders.iter().chain(&folders).chain([&work]));
        let container_run = ContainerRun {
            name,
            cwd,
            folders,
            gpus,
            cores,
            has_terminal,
            ..self.container_defaults.clone()
        };
        let mut wrapped = image.wrap(Launch { argv: launch.argv, env }, &container_run)?;
        wrapped.env.extend(self.environment.for_record());
        Ok(wrapped)
    }

    /// Builds the command for a launch. A container's engine also gets the job's secrets.
    pub fn command(&self, argv: &[String], env: &Vars) -> Command {
        let (program, arguments) = argv.split_first().map_or(("", &[][..]), |(p, a)| (p, a));
        let mut command = if self.is_inherited {
            Command::new(program)
        } else {
            self.environment.command(program)
        };
        // Setting PATH, even to itself, would turn the spawn into a slower fork.
        let is_new =
            |(name, value): &(&String, &String)| self.environment.get(name) != Some(value.as_ref());
        command.args(arguments).envs(env.iter().filter(is_new));
        if let Some(Image { engine, .. }) = self.built_env.image {
            let secrets = self.environment.pick(&self.container_defaults.secrets);
            command.envs(secrets.iter().map(|(name, value)| (engine.outer_name(name), value)));
        }
        command
    }

    /// Tells the program when it will be stopped, and hides what an outer run was told.
    pub fn set_deadline(&self, command: &mut Command, left: Option<Seconds>) {
        let name = match &self.built_env.image {
            Some(image) => image.engine.outer_name(DEADLINE_VARIABLE),
            None => DEADLINE_VARIABLE.to_owned(),
        };
        match left {
            Some(left) => command.env(name, deadline(left)),
            None => command.env_remove(name),
        };
    }

    /// Loads the image into the container engine's store on this node, if that lacks it.
    pub fn load_image(&self) -> Result<()> {
        let Some(Image { engine, reference, archive: Some(archive), .. }) = &self.built_env.image
        else {
            return Ok(());
        };
        let ask = |arguments: &[&OsStr], timeout| {
            let mut command = self.environment.command(engine.program());
            command.args(arguments);
            subprocess::ask(command, timeout)
        };
        if ask(&["image", "inspect", reference].map(AsRef::as_ref), ENGINE_TIMEOUT)?.0.success() {
            return Ok(());
        }
        match ask(&["load".as_ref(), "--input".as_ref(), archive.as_ref()], LOAD_TIMEOUT)? {
            (status, _) if status.success() => Ok(()),
            (_, output) => {
                let words = printable(output.trim());
                let message =
                    format!("{} cannot load the image on this node: {words}", engine.program());
                Err(UserError::new(message, "use engine = \"apptainer\" on this cluster").into())
            }
        }
    }

    /// Describes the container of one start, or returns `None` if the job has no container.
    pub fn containment(&self, options: &SpawnOptions) -> Option<Containment> {
        let Image { engine, reference, .. } = self.built_env.image.clone()?;
        Some(Containment { engine, image: reference, name: options.name.clone() })
    }
}

/// Returns the value of [`DEADLINE_VARIABLE`] for a program that has this much time left.
pub fn deadline(left: Seconds) -> String {
    ((jiff::Timestamp::now().as_duration().as_secs_f64() + left.0) as u64).to_string()
}

/// Ends a container, which Docker's daemon would keep running, and frees its name.
pub fn remove_container(container: &Containment, environment: &Environment) {
    if container.engine.has_store() {
        let mut command = environment.command(container.engine.program());
        command.args(["rm", "--force"]);
        if container.engine == Engine::Podman {
            command.arg("--time=0");
        }
        command.arg(&container.name);
        // The command fails if the container has removed itself.
        let _ = subprocess::ask(command, ENGINE_TIMEOUT);
    }
}

/// Takes the folders that exist and their link targets, and returns those that lie in no other.
fn outermost<'a>(folders: impl Iterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
    let with_target =
        |folder: &PathBuf| folder.canonicalize().map(|real| [folder.clone(), real]).ok();
    let mut all: Vec<PathBuf> =
        folders.filter_map(with_target).flatten().filter(|f| f.parent().is_some()).collect();
    all.sort();
    all.dedup_by(|later, earlier| later.starts_with(earlier));
    all
}
