//! Opens a shell on this machine, with leased GPUs or in a Slurm allocation.

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use labq_core::UserError;
use labq_core::env::Vars;
use labq_core::gpu::Gpu;
use labq_core::host::HostSettings;
use labq_core::launch::gpu_variables;
use labq_core::slurm::options::SbatchOptions;
use labq_engine::ports::{GpuRequest, Lease};
use labq_node::environment::Environment;
use labq_node::gpu::{self, GpuAllocator};
use labq_node::{allocation, machine, relay, sys};
use signal_hook::consts::{SIGINT, SIGQUIT};

use super::job_shell::user_shell;
use super::request::ShellRequest;
use crate::failure::{Outcome, Result, refuse};
use crate::{hex_json, ui};

const ASK_EVERY: Duration = Duration::from_millis(200);

/// Gets the GPUs or the allocation, and runs the shell until it exits.
pub fn open_here(mut request: ShellRequest) -> Result<Outcome> {
    if let Some(options) = request.allocation.take() {
        return allocate(request, &options);
    }
    if request.is_allocated {
        let devices = Environment::own().pick(&["CUDA_VISIBLE_DEVICES"]);
        let gpus = devices.values().flat_map(|list| allocation::gpu_uuids(list)).collect();
        let mut command = command(&request, &devices, gpus)?;
        let error = command.exec();
        return Err(start_error(&command, &error).into());
    }
    let lease = lease(&request)?;
    let uuids = lease.gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
    let mut command = command(&request, &gpu_variables(&lease.gpus).into(), uuids)?;
    let gpus: Vec<String> =
        lease.gpus.iter().map(|gpu| format!("GPU {} ({})", gpu.index, gpu.name)).collect();
    let held = if gpus.is_empty() { "no GPU".to_owned() } else { gpus.join(", ") };
    ui::say(format_args!(
        "You hold {held} on {} until you exit, and all that you start has ended.",
        sys::host_name()
    ));

    // Ctrl-C and Ctrl-\ are meant for the shell, and must not end this process.
    for signal in [SIGINT, SIGQUIT] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    let mut child = gpu::spawn_sharing(&lease.handles, &mut command)
        .map_err(|error| start_error(&command, &error))?;
    Ok(child.wait()?.into())
}

/// Replaces this process by `salloc srun`. `salloc` alone would leave the shell on the login node.
fn allocate(request: ShellRequest, options: &SbatchOptions) -> Result<Outcome> {
    let mut salloc = relay::slurm(&request.settings)?.command("salloc");
    salloc.args(options.arguments()).args(["srun", "--ntasks=1"]);
    // Some releases of Slurm do not pass this option on to `srun`.
    if let Some(cpus) = options.value("cpus-per-task") {
        salloc.arg(format!("--cpus-per-task={cpus}"));
    }
    if std::io::stdin().is_terminal() {
        salloc.arg("--pty");
    }
    match (&request.entry, request.command.as_slice()) {
        (None, []) => salloc.arg(user_shell()),
        (None, words) => salloc.args(words),
        (Some(_), _) => {
            let hex = hex_json::encode(&ShellRequest { is_allocated: true, ..request })?;
            salloc.arg(std::env::current_exe()?).args(["shell", "--wish", &hex])
        }
    };
    let error = salloc.exec();
    refuse(format!("cannot start salloc: {error}"), "check that this is a login node")
}

/// Leases the GPUs, and waits for them in the same queue as runs do.
fn lease(request: &ShellRequest) -> Result<Lease> {
    let count @ 1.. = request.need.count.unwrap_or(0) else { return Ok(Lease::default()) };
    let job = request.as_job();
    let capacity = machine::local_capacity(&HostSettings::default(), true)?;
    let help = "`labq hosts` shows what there is; --on names a target, and --gpus 0 asks for none";
    capacity.check(&job, "this machine").map_err(|error| UserError::new(error.message, help))?;
    let wanted: Vec<&Gpu> = capacity.gpus_for(&job).collect();
    let asked =
        GpuRequest { person: &request.person, count, wanted: &wanted, ..Default::default() };
    let mut allocator = GpuAllocator::default();
    let mut last_reason = String::new();
    loop {
        match allocator.acquire(&(), asked) {
            Ok(lease) => return Ok(lease),
            Err(reason) if reason != last_reason => {
                ui::say(ui::dim(format_args!("{reason}; Ctrl-C gives up")));
                last_reason = reason;
            }
            Err(_) => {}
        }
        std::thread::sleep(ASK_EVERY);
    }
}

fn command(request: &ShellRequest, devices: &Vars, gpus: Vec<String>) -> Result<Command> {
    let environment = relay::environment(&request.settings)?;
    if let Some(entry) = &request.entry {
        return entry.command(&request.command, environment, devices, gpus);
    }
    let mut command =
        environment.command(request.command.first().cloned().unwrap_or_else(user_shell));
    command.args(request.command.iter().skip(1)).envs(devices);
    Ok(command)
}

fn start_error(command: &Command, error: &std::io::Error) -> UserError {
    UserError::new(
        format!("cannot start `{}`: {error}", command.get_program().display()),
        "check its name",
    )
}
