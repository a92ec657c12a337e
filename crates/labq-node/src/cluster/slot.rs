//! A worker's share of its allocation for one run at a time, and the supervisor that fills it.

use std::io;
use std::process::Child;
use std::time::Instant;

use labq_core::gpu::Gpu;
use labq_core::run::ProcessId;
use labq_core::slurm::WorkerSpec;
use rustix::process::Signal;

use crate::channel::Channel;
use crate::environment::{DEVICE_VARIABLES, Environment};
use crate::processes;
use crate::supervisor::{self, HostSubmission};
use crate::{gpu, sys};

/// With these, Lightning expects `srun` to start its processes, and requeues the job by itself.
const TASK_COUNTS: [&str; 2] = ["SLURM_NTASKS", "SLURM_NPROCS"];

#[derive(Debug)]
pub struct Slot {
    environment: Environment,
    /// Empty where Slurm does not confine the job, since labq's choice could be another job's.
    pub cores: Vec<u32>,
    pub gpus: Vec<Gpu>,
    pub supervisor: Option<Supervisor>,
    /// The run whose processes it has.
    pub busy_with: Option<u32>,
    /// The runs that it has been given and has not reported as ended.
    pub unsettled: Vec<Taken>,
    pub is_used: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Taken {
    pub run: u32,
    pub is_first: bool,
    pub at: Instant,
}

#[derive(Debug)]
pub struct Supervisor {
    pub id: ProcessId,
    pub channel: Channel,
    child: Child,
}

/// Fewer than the shape's width if Slurm gave fewer cards than it was asked for.
pub fn divide(shape: &WorkerSpec, mut environment: Environment) -> Vec<Slot> {
    TASK_COUNTS.iter().for_each(|name| environment.remove(name));
    // Not from `environment`, in which a start-up file may have set its own.
    let given = |name: &'static str| {
        let list = std::env::var(name).ok().filter(|list| !list.is_empty())?;
        Some((name, list.split(',').map(str::to_owned).collect::<Vec<_>>()))
    };
    let mut devices: Vec<_> = DEVICE_VARIABLES.into_iter().filter_map(given).collect();
    if devices.is_empty() && shape.gpus > 0 && shape.runs_in_parallel > 1 {
        devices.push((
            DEVICE_VARIABLES[0],
            (0..shape.held_gpus).map(|index| index.to_string()).collect(),
        ));
    }
    let (each, cpus) = (shape.gpus as usize, shape.cpus as usize);
    let by_gpus = devices.iter().filter_map(|(_, list)| list.len().checked_div(each)).min();
    let width = by_gpus.unwrap_or(usize::MAX).clamp(1, shape.runs_in_parallel.max(1) as usize);
    let known = if each > 0 { gpu::query().unwrap_or_default().gpus } else { Vec::new() };
    let cores = sys::usable_cores();
    let is_confined =
        width > 1 && cores.len() == cpus.saturating_mul(shape.runs_in_parallel as usize);

    let slot = |position: usize| {
        let (mut environment, mut gpus) = (environment.clone(), Vec::new());
        for (name, list) in &devices {
            let own = list
                .get(position * each..(position + 1) * each)
                .filter(|_| each > 0)
                .unwrap_or(list);
            environment.set(name, own.join(",").into());
            let is_own =
                |gpu: &&Gpu| own.contains(&gpu.index.to_string()) || own.contains(&gpu.uuid);
            gpus = known.iter().map(|state| &state.gpu).filter(is_own).cloned().collect();
        }
        let cores =
            if is_confined { cores[position * cpus..][..cpus].to_vec() } else { Vec::new() };
        Slot {
            environment,
            cores,
            gpus,
            supervisor: None,
            busy_with: None,
            unsettled: Vec::new(),
            is_used: false,
        }
    };
    (0..width).map(slot).collect()
}

impl Slot {
    /// Starts it if need be.
    pub fn supervisor(&mut self, host_submission: &HostSubmission) -> io::Result<&Supervisor> {
        let supervisor = match self.supervisor.take() {
            Some(supervisor) => supervisor,
            None => Supervisor::spawn(host_submission, &self.environment)?,
        };
        Ok(self.supervisor.insert(supervisor))
    }
}

impl Supervisor {
    fn spawn(host_submission: &HostSubmission, environment: &Environment) -> io::Result<Self> {
        let (mut command, channel) = supervisor::command(
            &std::env::current_exe()?,
            host_submission.store.root(),
            host_submission.number,
            &host_submission.submission.token,
            sys::umask(),
            host_submission.host_setup.as_ref().map(|host_setup| host_setup.name()),
        )?;
        let child = command.envs(environment.clone()).spawn()?;
        Ok(Self { id: processes::identify(child.id()), channel, child })
    }

    /// Leaves nobody the time to save.
    pub fn kill(self) {
        for process in processes::started_by(&self.id) {
            sys::signal(process.pid, process.start, Signal::STOP);
        }
        processes::signal(&self.id, Signal::KILL);
        self.dismiss();
    }

    /// Lets it tidy up and exit, and then kills whatever it has left running.
    pub fn dismiss(mut self) {
        self.channel.finish();
        if !self.child.wait().is_ok_and(|status| status.success()) {
            processes::kill_started_by(&self.id);
        }
    }
}
