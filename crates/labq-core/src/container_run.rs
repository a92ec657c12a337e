//! The command lines that run a program in a container.

use std::path::{Path, PathBuf};

use crate::UserError;
use crate::container::{Engine, Image};
use crate::env::Vars;
use crate::launch::Launch;
use crate::units::Size;

/// One start of a container.
#[derive(Debug, Clone, Default)]
pub struct ContainerRun {
    pub name: String,
    pub cwd: PathBuf,
    /// The folders to mount, each of which appears inside under its own path.
    pub folders: Vec<PathBuf>,
    /// The mounts from the project configuration, with their placeholders replaced.
    pub mounts: Vec<String>,
    pub args: Vec<String>,
    /// The names of the secret variables. The caller sets each under its [`Engine::outer_name`].
    pub secrets: Vec<String>,
    /// The GPUs' UUIDs, or Slurm's own ids for them.
    pub gpus: Vec<String>,
    pub cores: Vec<u32>,
    pub shared_memory: Size,
    /// The user id and the group id.
    pub user: (u32, u32),
    /// For a shell, which reads its input, whether that input is a terminal. Otherwise `None`.
    pub has_terminal: Option<bool>,
}

impl Image {
    /// Returns the command that starts `inner` in a container. It holds no value of a secret.
    pub fn wrap(&self, inner: Launch, container_run: &ContainerRun) -> Result<Launch, UserError> {
        let Launch { argv: command, mut env } = inner;
        // The home folder is mounted, and its packages are those of another Python.
        env.entry("PYTHONNOUSERSITE".to_owned()).or_insert_with(|| "1".to_owned());
        let mut argv = vec![self.engine.program().to_owned()];
        let mounts = container_run.folders.iter().map(|folder| same_path_mount(folder));
        let mut mounts = mounts.collect::<Result<Vec<_>, _>>()?;
        for mount in &container_run.mounts {
            if mount.contains(':') {
                mounts.push(mount.clone());
            } else {
                mounts.push(format!("{mount}:{mount}"));
            }
        }
        let mut seen = std::collections::HashSet::new();
        mounts.retain(|mount| seen.insert(mount.clone()));

        if self.engine.has_store() {
            argv.extend(self.run_options(std::mem::take(&mut env), container_run));
            argv.extend(mounts.iter().map(|mount| format!("--volume={mount}")));
        } else {
            argv.extend(["--quiet", "exec", "--cleanenv"].map(str::to_owned));
            argv.push(format!("--pwd={}", container_run.cwd.display()));
            if !container_run.gpus.is_empty() {
                argv.push("--nv".to_owned());
            }
            argv.extend(mounts.iter().map(|mount| format!("--bind={mount}")));
            // The engine sets these two itself, and complains of any other value.
            env.retain(|name, _| name != "HOME" && name != "PWD");
            env = env.into_iter().map(|(name, v)| (self.engine.outer_name(&name), v)).collect();
        }
        argv.extend(self.flags.iter().chain(&container_run.args).cloned());
        argv.push(self.reference.clone());
        argv.extend(command);
        Ok(Launch { argv, env })
    }

    /// Returns the `run` subcommand of Docker or Podman, with its options.
    fn run_options(&self, mut env: Vars, container_run: &ContainerRun) -> Vec<String> {
        // With the host's pids the program is not PID 1, for which signals have no default action.
        let fixed = ["run", "--rm", "--network=host", "--pid=host", "--log-driver=none"];
        let mut options = Vec::from(fixed.map(str::to_owned));
        options.extend([
            // As under Apptainer, the command is the whole command.
            "--entrypoint=".to_owned(),
            format!("--name={}", container_run.name),
            format!("--workdir={}", container_run.cwd.display()),
            format!("--shm-size={}m", container_run.shared_memory.0.div_ceil(1 << 20).max(64)),
        ]);
        if let Some(has_terminal) = container_run.has_terminal {
            options.push("--interactive".to_owned());
            if has_terminal {
                options.push("--tty".to_owned());
            }
        }
        let (uid, gid) = container_run.user;
        if self.engine == Engine::Docker {
            options.push(format!("--user={uid}:{gid}"));
            // Docker's processes belong to its daemon, and inherit nothing from the supervisor.
            let cores =
                container_run.cores.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
            if !cores.is_empty() {
                options.push(format!("--cpuset-cpus={cores}"));
            }
            // The value is a line of CSV, hence the quotes.
            let gpus = container_run.gpus.join(",");
            if !gpus.is_empty() {
                options.push(format!("--gpus=\"device={gpus}\""));
            }
        } else {
            if uid != 0 {
                options.push("--userns=keep-id".to_owned());
            }
            options.push("--security-opt=label=disable".to_owned());
            options.extend(
                container_run.gpus.iter().map(|gpu| format!("--device=nvidia.com/gpu={gpu}")),
            );
        }
        // The container has only the given GPUs, and numbers them from 0.
        let inside =
            (0..container_run.gpus.len()).map(|index| index.to_string()).collect::<Vec<_>>();
        if let Some(list) = env.get_mut("CUDA_VISIBLE_DEVICES") {
            *list = inside.join(",");
        }
        options.extend(env.iter().map(|(name, value)| format!("--env={name}={value}")));
        options.extend(container_run.secrets.iter().map(|name| format!("--env={name}")));
        // The deadline is passed by name too, since it is no part of the record.
        options.push(format!("--env={}", crate::variables::DEADLINE_VARIABLE));
        options
    }
}

/// Returns the mount that shows a folder inside the container under its own path.
fn same_path_mount(folder: &Path) -> Result<String, UserError> {
    let path = folder.to_string_lossy();
    if path.contains([':', ',']) {
        return Err(UserError::new(
            format!("a container cannot mount {path}, whose path has a colon or a comma"),
            "rename that folder",
        ));
    }
    Ok(format!("{path}:{path}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wrapped(engine: Engine) -> Launch {
        let image = Image {
            engine,
            reference: "IMAGE".into(),
            flags: Vec::new(),
            archive: None,
            shell: "sh".into(),
            python: None,
            packages: Vec::new(),
        };
        let container_run = ContainerRun {
            name: "labq-1".into(),
            cwd: "/w".into(),
            folders: vec!["/w".into(), "/d".into(), "/w".into()],
            mounts: vec!["/ref".into(), "/a:/b:ro".into()],
            secrets: vec!["API_KEY".into()],
            gpus: vec!["GPU-a".into(), "GPU-b".into()],
            cores: vec![4, 5],
            shared_memory: Size(8 << 30),
            user: (1000, 100),
            ..ContainerRun::default()
        };
        let env = [("CUDA_VISIBLE_DEVICES".to_owned(), "2,3".to_owned())].into();
        image.wrap(Launch { argv: vec!["train".into(), "-x".into()], env }, &container_run).unwrap()
    }

    #[test]
    fn docker_gets_the_gpus_the_cores_the_user_and_the_mounts() {
        assert_eq!(
            wrapped(Engine::Docker).argv.join(" "),
            "docker run --rm --network=host --pid=host --log-driver=none --entrypoint= \
             --name=labq-1 --workdir=/w --shm-size=8192m --user=1000:100 --cpuset-cpus=4,5 \
             --gpus=\"device=GPU-a,GPU-b\" --env=CUDA_VISIBLE_DEVICES=0,1 \
             --env=PYTHONNOUSERSITE=1 --env=API_KEY --env=LABQ_DEADLINE --volume=/w:/w \
             --volume=/d:/d --volume=/ref:/ref --volume=/a:/b:ro IMAGE train -x"
        );
    }

    #[test]
    fn podman_names_each_gpu_and_singularity_keeps_the_indexes() {
        let podman = wrapped(Engine::Podman).argv;
        assert!(podman.contains(&"--device=nvidia.com/gpu=GPU-b".to_owned()));
        let Launch { argv, env } = wrapped(Engine::Singularity);
        assert!(argv.contains(&"--nv".to_owned()));
        assert_eq!(env["SINGULARITYENV_CUDA_VISIBLE_DEVICES"], "2,3");
    }
}
