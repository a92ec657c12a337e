//! What a seed decides before its schedule begins: the target, the jobs and the weather.

use fastrand::Rng;
use labq_core::budget::Capacity;
use labq_core::budget::FreeResources;
use labq_core::grid::ParamOption;
use labq_core::host::Host;
use labq_core::job::{Job, Program, Sweep};
use labq_core::remote::HostSetup;
use labq_core::units::{Seconds, Size};

use crate::catalogue::{Bug, Step};
use crate::world::{Machine, NAMES};

/// The second comes after the first.
pub const JOBS: [&str; 2] = ["first", "second"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Local,
    /// Two hosts, each with a tree of its own.
    Assigned,
    /// Two hosts on one drive.
    Drive,
    /// A login node and two compute nodes.
    Slurm,
}

impl Target {
    pub const ALL: [Self; 4] = [Self::Local, Self::Assigned, Self::Drive, Self::Slurm];

    /// The machines that a client talks to.
    pub fn hosts(self) -> std::ops::Range<Machine> {
        match self {
            Self::Local => 1..1,
            Self::Assigned | Self::Drive => 1..3,
            Self::Slurm => 1..2,
        }
    }
}

/// Chances are in thousandths, and times in ticks.
#[derive(Debug)]
pub struct Scenario {
    pub target: Target,
    pub configurations: u32,
    pub reps: u32,
    /// How many runs the second job has.
    pub followers: u32,
    pub retries: u32,
    /// On Slurm, long runs get workers of their own.
    pub is_long: bool,
    pub cores: u32,
    pub slots: Option<u32>,
    pub max_jobs: Option<u32>,
    pub longest_run: u64,
    pub crash: u32,
    /// Crashes gather at one step, or rare steps would hardly ever get any.
    pub weak_step: Step,
    /// Of the crashes, those that take the whole machine.
    pub power_cut: u32,
    pub bad_line: u32,
    pub failure: u32,
    pub eviction: u32,
    /// How long a change on the drive may take to show on another machine.
    pub lag: u64,
    /// The user may give runs up unheard.
    pub is_impatient: bool,
    /// `None` without accounting. It may also never hear that a job has ended.
    pub accounting_lag: Option<u64>,
    pub clock_jump: u32,
    /// How long Slurm's controller remembers a job that has ended.
    pub job_memory: u64,
    /// The order in which a folder lists its journals.
    pub lists_backwards: bool,
}

fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.u32(..options.len() as u32) as usize]
}

impl Scenario {
    pub fn draw(seed: u64, rng: &mut Rng) -> Self {
        let target = Target::ALL[(seed % 4) as usize];
        Self {
            target,
            configurations: rng.u32(1..=2),
            // With more, hosts fall idle while others have a queue.
            reps: rng.u32(1..=2) + u32::from(target == Target::Assigned),
            followers: pick(rng, &[0, 0, 1, 2]),
            retries: rng.u32(0..=1),
            is_long: rng.bool(),
            cores: rng.u32(1..=2),
            slots: pick(rng, &[None, None, Some(1)]),
            max_jobs: pick(rng, &[None, None, Some(2)]),
            longest_run: pick(rng, &[10, 60, 200]),
            crash: pick(rng, &[0, 5, 15, 40]),
            weak_step: pick(rng, Step::ALL),
            power_cut: pick(rng, &[0, 300, 700]),
            bad_line: pick(rng, &[0, 50, 200]),
            failure: pick(rng, &[0, 200, 500]),
            eviction: pick(rng, &[0, 100, 300]),
            lag: pick(rng, &[0, 20, 150]),
            is_impatient: rng.u32(..4) == 0,
            accounting_lag: pick(rng, &[None, Some(150), Some(1_000_000)]),
            clock_jump: pick(rng, &[0, 5, 50]),
            job_memory: pick(rng, &[10, 100, 2000]),
            lists_backwards: rng.bool(),
        }
    }

    /// Some planted bugs show only once in thousands of schedules, so theirs are made to suit.
    pub fn aimed_at(self, bug: Option<Bug>) -> Self {
        match bug {
            Some(Bug::SendUnflushed) => Self {
                target: Target::Assigned,
                weak_step: Step::SyncEntry,
                crash: 15,
                power_cut: 700,
                ..self
            },
            Some(Bug::TrustClock) => Self {
                target: Target::Local,
                followers: 1,
                longest_run: 200,
                crash: 15,
                clock_jump: 50,
                ..self
            },
            Some(Bug::RecordUnflushed) => Self {
                target: Target::Slurm,
                weak_step: Step::SyncAttempt,
                power_cut: 700,
                job_memory: 10,
                ..self
            },
            Some(Bug::ListBeforeReading) => {
                Self { target: Target::Slurm, longest_run: 200, ..self }
            }
            Some(Bug::ForgetAwaited) => Self {
                target: Target::Slurm,
                followers: 2,
                is_impatient: true,
                longest_run: 200,
                crash: 40,
                bad_line: 200,
                ..self
            },
            Some(Bug::RuleAlone) => Self {
                target: Target::Slurm,
                weak_step: Step::RenameResult,
                longest_run: 10,
                crash: 15,
                power_cut: 0,
                bad_line: 0,
                failure: 0,
                eviction: 0,
                lag: 400,
                job_memory: 10,
                accounting_lag: None,
                ..self
            },
            _ => self,
        }
    }

    /// In the order of [`JOBS`].
    pub fn sweeps(&self) -> Vec<Sweep> {
        let sweep = |name: &str, values: u32, reps: u32| {
            let mut job = Job::new(name, Program::Shell("work".into()));
            job.retries = self.retries;
            job.resources.time = Some(Seconds(if self.is_long { 7200.0 } else { 60.0 }));
            job.after.extend((name == JOBS[1]).then(|| JOBS[0].to_owned()));
            let mut sweep = Sweep { reps, ..Sweep::new(job) };
            let values: Vec<String> = (1..=values).map(|value| value.to_string()).collect();
            let option: ParamOption = format!("x={}", values.join(",")).parse().expect("an option");
            sweep.apply(&option).expect("a grid");
            sweep
        };
        let mut sweeps = vec![sweep(JOBS[0], self.configurations, self.reps)];
        sweeps.extend((self.followers > 0).then(|| sweep(JOBS[1], 1, self.followers)));
        sweeps
    }

    pub fn capacity(&self) -> Capacity {
        let (slots, gpus, driver, barred, disk) = Default::default();
        let (cores, memory) = ((0..self.cores).collect(), Size(1 << 30));
        Capacity { cores, memory, slots, gpus, driver, barred, disk }
    }

    pub fn host_setup(&self, host: Machine) -> HostSetup {
        let (store, local_dir, scratch, project, python, data, sent, built_envs, stdout) =
            Default::default();
        HostSetup {
            host: Host { address: NAMES[host].into(), settings: Default::default() },
            capacity: self.capacity(),
            room: FreeResources { cores: self.cores, gpus: Vec::new() },
            store,
            local_dir,
            scratch,
            project,
            python,
            data,
            sent,
            built_envs,
            stdout,
        }
    }
}
