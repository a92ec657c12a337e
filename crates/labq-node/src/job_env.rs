//! A job's environment, made ready to start programs in: runs, its `setup` and shells.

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
use labq_core::units::{Seconds, Size};
use labq_store::Result;
use labq_store::attempt::Containment;

use crate::environment::{DEVICE_VARIABLES, Environment};
use crate::{activation, python, subprocess, sys};

const ENGINE_PATIENCE: Duration = Duration::from_secs(60);
const LOAD_PATIENCE: Duration = Duration::from_secs(3600);

/// All that a container gets of its host's variables.
const LET_IN: [&str; 8] =
    ["HOME", "USER", "LOGNAME", "TERM", "TZ", "CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID", "WANDB_MODE"];

#[derive(Debug)]
pub struct JobEnv {
    pub environment: Environment,
    /// Where the job's environment has one of its own.
    pub python: Option<PathBuf>,
    pub provided: BuiltEnv,
    /// Whether `environment` is this process's.
    is_inherited: bool,
    stay: ContainerRun,
}

/// Where on a machine a job's environment is wanted.
#[derive(Debug, Clone, Copy)]
pub struct JobPaths<'a> {
    pub project: &'a Path,
    /// The root of a copy of the code.
    pub work: &'a Path,
    pub data: &'a Locations,
}

/// One start of a program.
#[derive(Debug, Clone, Default)]
pub struct SpawnOptions {
    /// No other that is alive has the same.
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
    /// `base` is `None` for this process's own variables.
    pub fn new(
        job: &Job,
        provided: BuiltEnv,
        site: JobPaths<'_>,
        base: Option<Environment>,
    ) -> Result<Self> {
        let is_inherited = base.is_none() && !job.env.needs_activation();
        let (mut environment, mut python) = (base.unwrap_or_else(Environment::own), None);
        if job.env.needs_activation() {
            // Slurm and labq choose the cards, and no start-up file may.
            let (devices, usual) =
                (environment.pick(&DEVICE_VARIABLES), activation::find_python(&environment));
            environment.extend(&launch::fixed_vars(job, site.data));
            environment = activation::of_job(
                job,
                provided.venv.as_deref(),
                site.project,
                site.work,
                &environment,
            )?;
            environment.extend(&devices);
            python = activation::find_python(&environment);
            python.take_if(|found| job.env.packages.is_none() && usual.as_ref() == Some(found));
        }
        if let Some(name) = job.env.secrets.iter().find(|name| !environment.has(name)) {
            let message = format!("{} needs the secret {name}, which is not set", job.name);
            return Err(UserError::new(
                message,
                format!("`export {name}=…` in the shell from which you run labq"),
            )
            .into());
        }
        if let Some(image) = &provided.image {
            python = Some(image.python.clone().unwrap_or_else(|| "python3".into()));
        }
        let container = job.env.container.clone().unwrap_or_default();
        let filled = |texts: Vec<String>| -> Vec<String> {
            texts.iter().map(|text| launch::fill_data(text, site.data)).collect()
        };
        let mount = |written: String| -> Result<String, UserError> {
            let (outer, rest) = written.split_at(written.find(':').unwrap_or(written.len()));
            Ok(format!(
                "{}{rest}",
                crate::machine::expand_in(outer, site.project, &environment)?.display()
            ))
        };
        let home = environment.get("HOME").map(PathBuf::from);
        let stay = ContainerRun {
            folders: site
                .data
                .values()
                .cloned()
                .chain([site.project.to_owned()])
                .chain(home)
                .collect(),
            mounts: filled(container.mounts).into_iter().map(mount).collect::<Result<_, _>>()?,
            args: filled(container.args),
            secrets: job.env.secrets.clone(),
            // As much as a host has, where it is half of the memory.
            shared_memory: job.resources.memory.unwrap_or_else(|| Size(sys::usable_memory() / 2)),
            user: (sys::user_id(), rustix::process::getegid().as_raw()),
            ..ContainerRun::default()
        };
        Ok(Self { environment, python, provided, is_inherited, stay })
    }

    /// The port that the job's set-up lines have chosen, if they have.
    pub fn own_port(&self) -> Option<u16> {
        if self.is_inherited {
            return None;
        }
        labq_core::variables::PORT_VARIABLES.iter().find_map(|name| {
            let value = self.environment.get(name)?;
            let is_new = std::env::var_os(name).as_deref() != Some(value);
            if is_new { value.to_str()?.parse().ok() } else { None }
        })
    }

    /// The shell for a command that is written as one text.
    pub fn shell(&self) -> PathBuf {
        let inside = self.provided.image.as_ref().map(|image| image.shell.clone());
        inside
            .or_else(|| activation::find(&self.environment, "bash"))
            .unwrap_or_else(|| "/bin/sh".into())
    }

    /// Gives all that is needed to start it, and that may be recorded. `adjust` has the last word
    /// on the program's variables.
    pub fn dress(
        &self,
        launch: Launch,
        occasion: &SpawnOptions,
        adjust: impl FnOnce(&mut Vars),
    ) -> Result<Launch> {
        let image = self.provided.image.as_ref();
        let mut env =
            image.map_or_else(|| self.environment.for_record(), |_| self.environment.pick(&LET_IN));
        env.extend(launch.env);
        env.insert("PWD".to_owned(), occasion.cwd.to_string_lossy().into_owned());
        python::redirect_imports(&mut env, &self.provided.import_roots, &occasion.work);
        adjust(&mut env);
        let Some(image) = image else { return Ok(Launch { argv: launch.argv, env }) };

        let SpawnOptions { name, work, cwd, folders, gpus, cores, has_terminal } = occasion.clone();
        let folders = outermost(self.stay.folders.iter().chain(&folders).chain([&work]));
        let stay =
            ContainerRun { name, cwd, folders, gpus, cores, has_terminal, ..self.stay.clone() };
        let mut wrapped = image.wrap(Launch { argv: launch.argv, env }, &stay)?;
        wrapped.env.extend(self.environment.for_record());
        Ok(wrapped)
    }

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
        if let Some(Image { engine, .. }) = self.provided.image {
            let secrets = self.environment.pick(&self.stay.secrets);
            command.envs(secrets.iter().map(|(name, value)| (engine.outer_name(name), value)));
        }
        command
    }

    /// Tells the program when it will be stopped, and hides what an outer run was told.
    pub fn set_deadline(&self, command: &mut Command, left: Option<Seconds>) {
        let name = match &self.provided.image {
            Some(image) => image.engine.outer_name(labq_core::variables::DEADLINE_VARIABLE),
            None => labq_core::variables::DEADLINE_VARIABLE.to_owned(),
        };
        match left {
            Some(left) => command.env(name, deadline(left)),
            None => command.env_remove(name),
        };
    }

    /// Puts the image into this node's own store, if that lacks it.
    pub fn load_image(&self) -> Result<()> {
        let Some(Image { engine, reference, archive: Some(archive), .. }) = &self.provided.image
        else {
            return Ok(());
        };
        let ask = |arguments: &[&std::ffi::OsStr], patience| {
            let mut command = self.environment.command(engine.program());
            command.args(arguments);
            subprocess::ask(command, patience)
        };
        if ask(&["image", "inspect", reference].map(AsRef::as_ref), ENGINE_PATIENCE)?.0.success() {
            return Ok(());
        }
        match ask(&["load".as_ref(), "--input".as_ref(), archive.as_ref()], LOAD_PATIENCE)? {
            (status, _) if status.success() => Ok(()),
            (_, said) => {
                let words = labq_core::text::printable(said.trim());
                let message =
                    format!("{} cannot load the image on this node: {words}", engine.program());
                Err(UserError::new(message, "use engine = \"apptainer\" on this cluster").into())
            }
        }
    }

    pub fn containment(&self, occasion: &SpawnOptions) -> Option<Containment> {
        let Image { engine, reference, .. } = self.provided.image.clone()?;
        Some(Containment { engine, image: reference, name: occasion.name.clone() })
    }
}

/// The value of [`labq_core::variables::DEADLINE_VARIABLE`].
pub fn deadline(left: Seconds) -> String {
    ((jiff::Timestamp::now().as_duration().as_secs_f64() + left.0) as u64).to_string()
}

/// Ends a container, which Docker's daemon would keep running, and frees its name.
pub fn remove_container(container: &Containment, environment: &Environment) {
    if container.engine.has_store() {
        let mut command = environment.command(container.engine.program());
        command
            .args(["rm", "--force"])
            .args((container.engine == Engine::Podman).then_some("--time=0"));
        command.arg(&container.name);
        // It fails where the container has removed itself.
        let _ = subprocess::ask(command, ENGINE_PATIENCE);
    }
}

/// Of those that exist and of what they link to, each that lies in no other.
fn outermost<'a>(folders: impl Iterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
    let both = |folder: &PathBuf| folder.canonicalize().map(|real| [folder.clone(), real]).ok();
    let mut all: Vec<PathBuf> =
        folders.filter_map(both).flatten().filter(|f| f.parent().is_some()).collect();
    all.sort();
    all.dedup_by(|later, earlier| later.starts_with(earlier));
    all
}
