//! What Slurm's variables and `srun` show to a run that has only a share of its job.
//!
//! Slurm cannot be told which GPU a step is to get. So each step overlaps the whole job, and a task
//! prolog narrows it to the run's share again.

use labq_core::env::Vars;
use labq_core::text::single_quoted;

/// The variables that count a job's cores.
pub const CPU_COUNTS: [&str; 3] =
    ["SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"];
/// The variables that a share does without. `srun` would take most of them for a request, and give
/// every run the same GPUs.
pub const DROPPED: [&str; 8] = [
    "SLURM_GPUS",
    "SLURM_GPUS_PER_NODE",
    "SLURM_GPUS_PER_TASK",
    "SLURM_GPUS_PER_SOCKET",
    "SLURM_CPUS_PER_GPU",
    "SLURM_TRES_PER_TASK",
    "SLURM_STEP_GPUS",
    "SLURM_JOB_CPUS_PER_NODE_PACK_GROUP_0",
];

/// A script that stands in front of `srun`. It leaves out the options that would pick other GPUs
/// than the run's own, and passes everything from the program's name on as it is.
pub const SRUN: &str = r#"#!/bin/sh
next=option
for word; do
    shift
    case $next:$word in
        program:*) ;;
        value:*) next=option ;;
        dropped:*) next=option; continue ;;
        prolog:*) SLURM_TASK_PROLOG=$word next=option; continue ;;
        *:--task-prolog) next=prolog; continue ;;
        *:--task-prolog=*) SLURM_TASK_PROLOG=${word#*=}; continue ;;
        *:--gres | *:--gpus | *:--gpus-per-node | *:--gpus-per-task | *:-G) next=dropped; continue ;;
        *:--ntasks-per-gpu) next=dropped; continue ;;
        *:--ntasks-per-gpu=*) continue ;;
        *:--gres=gpu* | *:--gpus=* | *:--gpus-per-*=* | *:-G* | *:--exclusive | *:--exact) continue ;;
        *:-[cDeiJmNnotw] | *:--ntasks | *:--nodes | *:--cpus-per-task | *:--mem) next=value ;;
        *:--time | *:--job-name | *:--output | *:--error | *:--mpi | *:--export) next=value ;;
        *:-*) ;;
        *) next=program ;;
    esac
    set -- "$@" "$word"
done
if [ -n "$SLURM_SHARE_PROLOG" ] && [ "$SLURM_TASK_PROLOG" != "$SLURM_SHARE_PROLOG" ]; then
    export SLURM_OWN_PROLOG="$SLURM_TASK_PROLOG" SLURM_TASK_PROLOG="$SLURM_SHARE_PROLOG"
fi
IFS=:
for folder in $PATH; do
    case $folder in */.labq/tools/*) continue ;; esac
    [ ! -x "$folder/srun" ] || exec "$folder/srun" "$@"
done
echo "srun: command not found" >&2
exit 127
"#;

/// One run's part of a job on one node.
#[derive(Debug, Clone, Copy)]
pub struct Share<'a> {
    /// Which part it is, of how many equal ones.
    pub position: usize,
    pub parts: usize,
    pub cpus: u32,
    /// The cores that it is confined to, if any.
    pub cores: &'a [u32],
    pub gpus: usize,
    /// How many parts in a row have the same GPU.
    pub runs_per_gpu: usize,
    /// The variables that list its GPUs, such as `CUDA_VISIBLE_DEVICES`.
    pub devices: &'a Vars,
}

impl Share<'_> {
    /// Returns the variables that describe the share, given those of the whole job.
    fn description(&self, job: &Vars) -> Vars {
        let mut vars = self.devices.clone();
        vars.extend(CPU_COUNTS.map(|name| (name.to_owned(), self.cpus.to_string())));
        let mut narrow = |name: &str, own: &dyn Fn(&str) -> Option<String>| {
            vars.extend(job.get(name).and_then(|all| Some((name.to_owned(), own(all)?))));
        };
        narrow("SLURM_MEM_PER_NODE", &|all| {
            Some(all.parse::<usize>().ok()?.checked_div(self.parts)?.to_string())
        });
        if self.gpus > 0 {
            narrow("SLURM_GPUS_ON_NODE", &|_| Some(self.gpus.to_string()));
            narrow("SLURM_JOB_GPUS", &|all| {
                let all: Vec<&str> = all.split(',').collect();
                Some(all.chunks(self.gpus).nth(self.position / self.runs_per_gpu)?.join(","))
            });
        }
        vars
    }

    /// Returns the variables that the run gets. `prolog` is the path of [`Self::task_prolog`].
    pub fn variables(&self, job: &Vars, prolog: &str) -> Vars {
        let mut vars = self.description(job);
        let for_srun = [
            ("SRUN_CPUS_PER_TASK", self.cpus.to_string()),
            // Otherwise `srun` starts as many tasks as fit into the whole job.
            ("SLURM_NTASKS_PER_NODE", "1".to_owned()),
            ("SLURM_OVERLAP", "1".to_owned()),
            ("SLURM_WHOLE", "1".to_owned()),
            ("SLURM_TASK_PROLOG", prolog.to_owned()),
            ("SLURM_SHARE_PROLOG", prolog.to_owned()),
        ];
        vars.extend(for_srun.map(|(name, value)| (name.to_owned(), value)));
        vars
    }

    /// Returns the script that gives each task of the run's steps its variables and its cores.
    pub fn task_prolog(&self, job: &Vars) -> String {
        let mut description = self.description(job);
        // A step may divide the run's cores among its tasks.
        description.remove(CPU_COUNTS[0]);
        let exports = description.iter().map(|(name, value)| format!("export {name}={value}"));
        let orders = exports.chain(DROPPED.map(|name| format!("unset {name}")));
        let mut lines = vec!["#!/bin/sh".to_owned()];
        lines.extend(orders.map(|order| format!("echo {}", single_quoted(&order))));
        if !self.cores.is_empty() {
            let cores: Vec<String> = self.cores.iter().map(u32::to_string).collect();
            lines.push(format!(
                "taskset -cp {} \"$SLURM_TASK_PID\" >/dev/null 2>&1",
                cores.join(",")
            ));
        }
        // The run's own prolog comes last. `srun` hands on every variable that starts with `SLURM_`.
        lines.join("\n") + "\nexec \"${SLURM_OWN_PROLOG:-true}\"\n"
    }
}
