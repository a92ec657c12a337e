//! `labq shell`.

use labq_core::gpu::GpuNeed;
use labq_core::host::HostSettings;
use labq_core::job::Resources;
use labq_core::units::{Seconds, Size};

use crate::failure::{Outcome, Result, refuse};
use crate::hex_json;
use crate::project::{self, Project};
use crate::shell::{self, ShellRequest};
use crate::value_parsers::with_help;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A command to run instead of your shell
    #[arg(last = true)]
    command: Vec<String>,
    /// A target, of which the host with the most free GPUs is taken, or TARGET:HOST
    #[arg(long, value_name = "TARGET")]
    on: Option<String>,
    /// The job whose environment and data it gets [default: the project's `[env]`]
    #[arg(long)]
    job: Option<String>,
    /// How many GPUs to hold
    #[arg(long, default_value_t = 1)]
    gpus: u32,
    /// Models that will do, such as a100,h100
    #[arg(long, value_name = "MODEL", value_delimiter = ',')]
    gpu_model: Vec<String>,
    /// The least memory of each GPU, such as 24G
    #[arg(long, value_name = "SIZE", value_parser = with_help::<Size>)]
    gpu_memory: Option<Size>,
    /// On a cluster: how many cores [default: those that go with the GPUs]
    #[arg(long)]
    cpus: Option<std::num::NonZeroU32>,
    /// On a cluster: how much memory, such as 16G
    #[arg(long, value_parser = with_help::<Size>)]
    memory: Option<Size>,
    /// On a cluster: for how long [default: 1h]
    #[arg(long, value_parser = with_help::<Seconds>)]
    time: Option<Seconds>,
    /// Bring this port of the shell's machine to yours, such as 8888 for Jupyter; can be repeated
    #[arg(long = "port", value_name = "PORT")]
    ports: Vec<std::num::NonZeroU16>,
    /// A [`ShellRequest`] from another machine, in hex, which no login shell needs quoted.
    #[arg(long, hide = true)]
    wish: Option<String>,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        if let Some(hex) = &self.wish {
            return shell::open_here(hex_json::decode(hex)?);
        }
        let project = Project::from_current_dir()?;
        let need = GpuNeed {
            share: None,
            count: Some(self.gpus),
            where_present: false,
            models: self.gpu_model,
            memory: self.gpu_memory,
        };
        let request = ShellRequest {
            person: project::person(&project.settings),
            need,
            settings: HostSettings::default(),
            command: self.command,
            allocation: None,
            entry: None,
            is_allocated: false,
        };
        let target = match &self.on {
            Some(on) => project.settings.target(on)?,
            None => None,
        };
        let resources =
            Resources { cpus: self.cpus.map(Into::into), memory: self.memory, time: self.time };
        if resources != Resources::default() && target.as_ref().is_none_or(|t| t.cluster.is_none())
        {
            return refuse(
                "only a shell on a cluster takes --cpus, --memory or --time",
                "drop them",
            );
        }
        let mut ports: Vec<u16> = self.ports.into_iter().map(Into::into).collect();
        ports.sort_unstable();
        ports.dedup();
        shell::open(&project, target, self.job.as_deref(), resources, &ports, request)
    }
}
