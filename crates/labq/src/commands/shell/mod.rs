mod entry;

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use labq_core::UserError;
use labq_core::config::RemoteTarget;
use labq_core::gpu::{Gpu, GpuNeed};
use labq_core::host::{Host, HostSettings};
use labq_core::job::{Job, Program, Resources};
use labq_core::launch::gpu_variables;
use labq_core::slurm::ClusterPlanner;
use labq_core::slurm::options::SbatchOptions;
use labq_core::units::{Seconds, Size};
use labq_engine::ports::Lease;
use labq_node::gpu::GpuAllocator;
use labq_node::host_info::HostInfo;
use labq_ssh::Ssh;
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGINT, SIGQUIT};

use super::with_help;
use crate::failure::{Outcome, Result, refuse};
use crate::project::{self, Project};
use crate::ui;
use crate::workspace::Workspace;
use entry::Entry;
use labq_core::env::Vars;

const ASK_EVERY: Duration = Duration::from_millis(200);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A command to run instead of your shell
    #[arg(last = true)]
    command: Vec<String>,
    /// A target, of which the host with the most free cards is taken, or TARGET:HOST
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
    /// A [`ShellRequest`] from another machine, in hex, which no login shell needs quoted.
    #[arg(long, hide = true)]
    wish: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
struct ShellRequest {
    person: String,
    need: GpuNeed,
    settings: HostSettings,
    command: Vec<String>,
    /// On a cluster: the options of `salloc`.
    allocation: Option<SbatchOptions>,
    #[serde(default)]
    entry: Option<Entry>,
    /// It is on a node, and has its GPUs from Slurm.
    #[serde(default)]
    is_allocated: bool,
}

impl ShellRequest {
    fn in_hex(&self) -> Result<String> {
        let json = serde_json::to_vec(self).map_err(std::io::Error::from)?;
        Ok(json.iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        if let Some(hex) = &self.wish {
            let byte = |pair: &[u8]| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok();
            let json: Option<Vec<u8>> = hex.as_bytes().chunks(2).map(byte).collect();
            return match json.and_then(|json| serde_json::from_slice(&json).ok()) {
                Some(wish) => hold(wish),
                None => {
                    refuse("the labq on this host does not understand the request", "upgrade it")
                }
            };
        }
        let project = Project::around_here()?;
        let need = GpuNeed {
            count: Some(self.gpus),
            where_present: false,
            models: self.gpu_model,
            memory: self.gpu_memory,
        };
        let mut wish = ShellRequest {
            person: project::person(&project.settings),
            need,
            settings: HostSettings::default(),
            command: self.command,
            allocation: None,
            entry: None,
            is_allocated: false,
        };
        let target = self.on.map(|on| project.settings.target(&on)).transpose()?.flatten();
        let resources =
            Resources { cpus: self.cpus.map(Into::into), memory: self.memory, time: self.time };
        if resources != Resources::default() && target.as_ref().is_none_or(|t| t.cluster.is_none())
        {
            return refuse(
                "only a shell on a cluster takes --cpus, --memory or --time",
                "drop them",
            );
        }
        let workspace = Workspace::open(&project.root, &project.settings)?;
        let (ssh, _in_use) = (&workspace.ssh, workspace.hold_off_gc()?);
        let Some(target) = target else {
            wish.entry = Entry::prepare(&project, &workspace, self.job.as_deref(), None)?;
            return hold(wish);
        };

        let host = match target.login_node() {
            Some((login, rules)) => {
                let site = labq_advice::sites::profile(rules)?;
                let facts = ssh.look_at_cluster(login, &site)?;
                let mut planner = ClusterPlanner::new(&target.name, &site.config, &facts);
                let job = Job { resources, ..as_job(&wish) };
                wish.allocation = Some(planner.interactive_options(&job)?);
                login
            }
            None => choose_host(ssh, &target, &wish.need)?,
        };
        wish.settings = host.settings.clone();
        wish.entry =
            Entry::prepare(&project, &workspace, self.job.as_deref(), Some((&target, host)))?;
        if host.is_local() {
            return hold(wish);
        }
        let status = ssh
            .command(host, std::io::stdin().is_terminal(), &["shell", "--wish", &wish.in_hex()?])?
            .status()?;
        Ok(status.into())
    }
}

fn choose_host<'a>(ssh: &Ssh, target: &'a RemoteTarget, need: &GpuNeed) -> Result<&'a Host> {
    let hosts: Vec<_> = target.hosts.iter().map(|host| (host, target.drive.as_ref())).collect();
    let wanted = need.count.unwrap_or(0) as usize;
    let merit = |outlook: &HostInfo| {
        let fitting = || outlook.gpus.iter().filter(|usage| need.accepts(&usage.state.gpu));
        let free = fitting().filter(|usage| usage.is_free()).count() as i64;
        (fitting().count() >= wanted).then_some(free - outlook.waiting.len() as i64)
    };
    let (mut best, mut causes): (Option<(i64, &Host)>, _) = (None, String::new());
    for (host, outlook) in target.hosts.iter().zip(ssh.look(&hosts)) {
        match outlook.as_ref().map(merit) {
            Ok(Some(merit)) if best.is_none_or(|(most, _)| merit > most) => {
                best = Some((merit, host))
            }
            Ok(_) => {}
            Err(error) => causes += &format!("\n  {}: {}", host.name(), error.in_one_line()),
        }
    }
    let message =
        format!("no host of {} has {}{causes}", target.name, need.describe(wanted as u32));
    Ok(best
        .ok_or_else(|| {
            UserError::new(message, "`labq hosts` shows what there is; --gpus 0 asks for none")
        })?
        .1)
}

fn as_job(wish: &ShellRequest) -> Job {
    Job { gpu: wish.need.clone(), ..Job::new("the shell", Program::Arguments(Vec::new())) }
}

/// `salloc` alone would leave the shell on the login node.
fn allocate(wish: ShellRequest, options: &SbatchOptions) -> Result<Outcome> {
    let mut salloc = labq_node::relay::slurm(&wish.settings)?.command("salloc");
    salloc.args(options.arguments()).args(["srun", "--ntasks=1"]);
    // Some releases do not hand it down.
    salloc.args(options.value("cpus-per-task").map(|cpus| format!("--cpus-per-task={cpus}")));
    salloc.args(std::io::stdin().is_terminal().then_some("--pty"));
    match (&wish.entry, wish.command.as_slice()) {
        (None, []) => salloc.arg(user_shell()),
        (None, words) => salloc.args(words),
        (Some(_), _) => {
            let hex = ShellRequest { is_allocated: true, ..wish }.in_hex()?;
            salloc.arg(std::env::current_exe()?).args(["shell", "--wish", &hex])
        }
    };
    let error = salloc.exec();
    refuse(format!("cannot start salloc: {error}"), "check that this is a login node")
}

fn user_shell() -> String {
    std::env::var("SHELL").unwrap_or_else(|_| "/bin/sh".to_owned())
}

fn command(wish: &ShellRequest, devices: &Vars, gpus: Vec<String>) -> Result<Command> {
    let environment = labq_node::relay::environment(&wish.settings)?;
    if let Some(entry) = &wish.entry {
        return entry.command(&wish.command, environment, devices, gpus);
    }
    let mut command = environment.command(wish.command.first().cloned().unwrap_or_else(user_shell));
    command.args(wish.command.iter().skip(1)).envs(devices);
    Ok(command)
}

fn unstartable(command: &Command, error: &std::io::Error) -> UserError {
    UserError::new(
        format!("cannot start `{}`: {error}", command.get_program().display()),
        "check its name",
    )
}

fn hold(mut wish: ShellRequest) -> Result<Outcome> {
    if let Some(options) = wish.allocation.take() {
        return allocate(wish, &options);
    }
    if wish.is_allocated {
        let devices = labq_node::environment::Environment::own().pick(&["CUDA_VISIBLE_DEVICES"]);
        let gpus = devices.values().flat_map(|list| list.split(',')).filter(|id| !id.is_empty());
        let mut command = command(&wish, &devices, gpus.map(str::to_owned).collect())?;
        let error = command.exec();
        return Err(unstartable(&command, &error).into());
    }
    let lease = lease(&wish)?;
    let uuids = lease.gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
    let mut command = command(&wish, &gpu_variables(&lease.indexes()).into(), uuids)?;
    let gpus: Vec<String> =
        lease.gpus.iter().map(|gpu| format!("GPU {} ({})", gpu.index, gpu.name)).collect();
    let held = if gpus.is_empty() { "no GPU".to_owned() } else { gpus.join(", ") };
    ui::say(format_args!(
        "You hold {held} on {} until you exit, and all that you start has ended.",
        labq_node::sys::host_name()
    ));

    // Those keys are the shell's.
    for signal in [SIGINT, SIGQUIT] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    let mut child = labq_node::gpu::spawn_sharing(&lease.handles, &mut command)
        .map_err(|error| unstartable(&command, &error))?;
    Ok(child.wait()?.into())
}

/// Waits in the same line as runs do.
fn lease(wish: &ShellRequest) -> Result<Lease> {
    let count @ 1.. = wish.need.count.unwrap_or(0) else { return Ok(Lease::default()) };
    let job = as_job(wish);
    let capacity = labq_node::machine::local_capacity(&HostSettings::default(), true)?;
    let help = "`labq hosts` shows what there is; --on names a target, and --gpus 0 asks for none";
    capacity
        .check(&job, "this machine")
        .map_err(|refusal| UserError::new(refusal.message, help))?;
    let wanted: Vec<&Gpu> = capacity.gpus_for(&job).collect();
    let (mut allocator, mut said) = (GpuAllocator::default(), String::new());
    loop {
        match allocator.acquire(&(), &wish.person, count, &wanted) {
            Ok(lease) => return Ok(lease),
            Err(reason) if reason != said => {
                ui::say(ui::dim(format_args!("{reason}; Ctrl-C gives up")));
                said = reason;
            }
            Err(_) => {}
        }
        std::thread::sleep(ASK_EVERY);
    }
}
