//! Prepares a job's environment and data for a shell.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::Command;

use labq_core::code::Code;
use labq_core::config::RemoteTarget;
use labq_core::data::Locations;
use labq_core::env::{BuiltEnv, Vars};
use labq_core::host::Host;
use labq_core::job::{Job, Needs, Program};
use labq_core::launch::{self, Launch};
use labq_core::text::suggest;
use labq_engine::client::{Fetch, Side};
use labq_node::environment::Environment;
use labq_node::job_env::{JobEnv, JobPaths, SpawnOptions};
use labq_ssh::PrepareRequest;
use labq_store::work_copy::WorkCopy;
use labq_store::{Store, files};
use serde::{Deserialize, Serialize};

use crate::failure::{Result, refuse};
use crate::project::{CodeSource, Project};
use crate::target_ops::{TargetOps, name_of};
use crate::workspace::Workspace;

/// A job's environment and data. The paths are those of the machine with the shell.
#[derive(Debug, Serialize, Deserialize)]
pub struct JobShell {
    job: Job,
    #[serde(rename = "provided")]
    built_env: BuiltEnv,
    data: Locations,
    project: PathBuf,
    /// On another machine, the code to work in and the local folder that has it.
    copy: Option<(Code, PathBuf)>,
}

impl JobShell {
    /// Builds and sends what is missing. Returns `None` if the project configures no environment.
    pub fn prepare(
        project: &Project,
        workspace: &Workspace,
        job: Option<&str>,
        place: Option<(&RemoteTarget, &Host)>,
    ) -> Result<Option<Self>> {
        let sweeps = &project.config.sweeps;
        let target = name_of(place.map(|(target, _)| target));
        let mut sweep = match job {
            None => project.config.sweep_for(Job::new("the shell", Program::Arguments(Vec::new()))),
            Some(name) => {
                let Some(sweep) = sweeps.iter().find(|sweep| sweep.job.name == name) else {
                    return refuse(
                        format!("there is no job `{name}`"),
                        suggest(name, sweeps.iter().map(|sweep| sweep.job.name.as_str())),
                    );
                };
                sweep.clone()
            }
        };
        project.apply_target_settings(&mut sweep, target, Needs::default());
        let is_named = job.is_some();
        let mut job = Job { setup: None, gpu: Default::default(), ..sweep.job };
        // A shell's request is in the process list, so no secret can go with it.
        job.env.secrets.retain(|name| place.is_none() && Environment::own().has(name));
        let is_plain = !is_named
            && !job.needs_provisioning()
            && !job.data.iter().any(|name| job.uses_dataset(name));
        let mut shell = Self {
            job,
            built_env: BuiltEnv::default(),
            data: project.data(),
            project: project.root.clone(),
            copy: None,
        };
        if is_plain {
            return Ok(Some(shell).filter(|shell| shell.job.all_vars().next().is_some()));
        }

        let store = &workspace.store;
        let jobs = [&shell.job];
        let code =
            CodeSource { project, links: Vec::new(), in_place: false }.capture(store, &[])?;
        let target_ops =
            TargetOps::new(project, workspace, project.datasets(&jobs, &code.links, target)?);
        let mut built_envs = match place {
            None => target_ops.provision_local(&jobs, &[], &code)?,
            Some((target, host)) => {
                let request =
                    PrepareRequest { jobs: &jobs, code: &code, ..target_ops.order(target)? };
                // Runs that have ended meanwhile must not hold a push up.
                workspace.client.poll(Side::Remote, Fetch::Quick)?;
                let host_setup = workspace.ssh.provision_one_host(store, &request, host)?;
                shell.data = host_setup.data;
                shell.project = host_setup.project;
                shell.copy = Some((code, host_setup.local_dir));
                host_setup.built_envs
            }
        };
        shell.built_env = built_envs.remove(&shell.job.name).unwrap_or_default();
        Ok(Some(shell))
    }

    /// Returns the copy of the code on another machine. It lasts, with whatever the user leaves in
    /// it.
    fn work_folder(&self) -> Result<Option<PathBuf>> {
        let Some((code, local_dir)) = &self.copy else { return Ok(None) };
        let local_dir = Store::open(local_dir)?;
        let folder =
            local_dir.state().join("shells").join(code.snapshot.clone().unwrap_or_default());
        let name = self.project.file_name().unwrap_or_default();
        // A purge leaves only its folders.
        if files::real_fs().size(&folder) == 0 {
            files::remove(&folder)?;
            let draft = files::real_fs().scratch_folder_in(&local_dir.scratch())?;
            if let Some(mut copy) =
                WorkCopy::plan(&local_dir, code, &self.project, &draft.path().join(name))?
            {
                copy.create()?;
            }
            fs_err::create_dir_all(files::parent(&folder))?;
            files::real_fs().place_once(draft.path(), &folder)?;
        }
        Ok(Some(folder.join(name)))
    }

    /// Returns the command that runs `words`, or else a shell. `gpus` are UUIDs or Slurm's ids.
    pub fn command(
        &self,
        words: &[String],
        mut base: Environment,
        devices: &Vars,
        gpus: Vec<String>,
    ) -> Result<Command> {
        let copy = self.work_folder()?;
        let cwd = copy.clone().map_or_else(std::env::current_dir, Ok)?;
        let work = copy.unwrap_or_else(|| {
            if self.project.is_dir() { self.project.clone() } else { cwd.clone() }
        });
        base.extend(devices);
        let paths = JobPaths { project: &self.project, work: &work, data: &self.data };
        let job_env = JobEnv::new(&self.job, self.built_env.clone(), paths, Some(base))?;
        job_env.load_image()?;
        let shell = match self.built_env.image {
            Some(_) => job_env.shell().to_string_lossy().into_owned(),
            None => user_shell(),
        };
        let argv = if words.is_empty() { vec![shell] } else { words.to_vec() };
        let options = SpawnOptions {
            name: format!("labq-shell-{}", files::unique_token()),
            folders: [cwd.clone()]
                .into_iter()
                .chain(self.copy.iter().map(|(_, local_dir)| local_dir.clone()))
                .collect(),
            has_terminal: Some(std::io::stdin().is_terminal()),
            cores: Vec::new(),
            work,
            cwd,
            gpus,
        };
        let launch = Launch { argv, env: launch::fixed_vars(&self.job, &self.data) };
        let launch =
            job_env.apply_to_launch(launch, &options, |env| env.extend(devices.clone()))?;
        let mut command = job_env.command(&launch.argv, &launch.env);
        command.current_dir(&options.cwd);
        Ok(command)
    }
}

/// Returns the user's own shell program.
pub fn user_shell() -> String {
    std::env::var("SHELL").unwrap_or_else(|_| "/bin/sh".to_owned())
}
