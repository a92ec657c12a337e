//! Finding and ending the processes of a supervisor's attempt.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use labq_core::run::ProcessId;
use rustix::process::Signal;

use crate::sys::{self, Process};

/// Returns an id that tells the process with this pid from any later one.
pub fn identify(pid: u32) -> ProcessId {
    let start = sys::find_process(pid as i32).map_or(0, |process| process.start);
    ProcessId { boot: sys::boot().to_owned(), pid: pid as i32, start }
}

pub fn myself() -> ProcessId {
    identify(std::process::id())
}

pub fn is_alive(id: &ProcessId) -> bool {
    id.boot == sys::boot() && sys::find_process(id.pid).is_some_and(|found| found.start == id.start)
}

/// Signals the process, if it is still alive.
pub fn signal(id: &ProcessId, signal: Signal) {
    if id.boot == sys::boot() {
        sys::signal(id.pid, id.start, signal);
    }
}

/// Returns the tag on all processes that a supervisor starts. It is too large to be anybody's real
/// limit.
pub fn tag(supervisor: &ProcessId) -> u64 {
    // Linux has at most 2²² pids.
    1 << 62 | (supervisor.start << 22 | supervisor.pid.unsigned_abs() as u64) & ((1 << 62) - 1)
}

/// Returns the living processes that a supervisor started, whether or not the supervisor lives.
pub fn started_by(supervisor: &ProcessId) -> Vec<Process> {
    if supervisor.boot != sys::boot() {
        return Vec::new();
    }
    let all = sys::all_processes();
    let is_supervisor = |p: &Process| (p.pid, p.start) == (supervisor.pid, supervisor.start);
    let is_tagged =
        |p: &Process| p.start >= supervisor.start && sys::has_tag(p.pid, tag(supervisor));
    let mut children: HashMap<i32, Vec<&Process>> = HashMap::new();
    for process in &all {
        children.entry(process.parent).or_default().push(process);
    }
    let mut pending: Vec<&Process> =
        all.iter().filter(|p| is_supervisor(p) || is_tagged(p)).collect();
    let mut found = HashSet::new();
    while let Some(process) = pending.pop() {
        found.insert(*process);
        pending.extend(children.remove(&process.pid).unwrap_or_default());
    }
    found
        .into_iter()
        .filter(|process| !is_supervisor(process) && !is_podman_pause(process))
        .collect()
}

/// Kills all that a supervisor started, with no grace, for a Slurm job that has lost its worker or
/// a supervisor. Without cgroups, Slurm loses sight of processes whose parent has died, and calls
/// the job ended while they go on.
pub fn kill_started_by(supervisor: &ProcessId) {
    // One scan misses the child of a process that forks and ends during it.
    while let Some(left) = (0..2).map(|_| started_by(supervisor)).find(|left| !left.is_empty()) {
        // All are stopped first, so that no script goes on to its next line.
        for signal in [Signal::STOP, Signal::KILL] {
            for process in &left {
                sys::signal(process.pid, process.start, signal);
            }
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Returns whether this is the pause process that Podman starts for each user. It stays, and all of
/// that user's containers depend on it.
fn is_podman_pause(process: &Process) -> bool {
    match sys::command_line(process.pid).as_slice() {
        [name] => name.rsplit('/').next() == Some("podman"),
        [name, option] => name.ends_with("catatonit") && option == "-P",
        _ => false,
    }
}

/// Sends a warning to the outermost processes that handle it, and returns how many those were. The
/// signal would kill any other process, and their children have only inherited the handler.
pub fn warn(supervisor: &ProcessId, signal: Signal) -> usize {
    let mut handlers = started_by(supervisor);
    let parents: HashMap<i32, i32> = handlers.iter().map(|p| (p.pid, p.parent)).collect();
    handlers.retain(|process| sys::catches(process.pid, signal));
    if handlers.iter().all(is_launcher) {
        // A shell with an EXIT trap catches every fatal signal, only to die of it, and any shell
        // does so with SIGINT.
        handlers
            .retain(|p| is_shell(p) && signal != Signal::INT && !sys::catches(p.pid, Signal::XCPU));
    } else {
        handlers.retain(|process| !is_launcher(process));
    }
    let is_outermost = |process: &&Process| {
        let ancestors =
            std::iter::successors(Some(process.parent), |pid| parents.get(pid).copied());
        ancestors.take(parents.len()).all(|pid| handlers.iter().all(|other| other.pid != pid))
    };
    let mut warned = 0;
    for process in handlers.iter().filter(is_outermost) {
        sys::signal(process.pid, process.start, signal);
        warned += 1;
    }
    warned
}

/// Returns the first three words of the command line, each without its folders.
fn names(process: &Process) -> Vec<String> {
    let words = sys::command_line(process.pid).into_iter().take(3);
    words.map(|word| word.rsplit('/').next().unwrap_or_default().to_owned()).collect()
}

fn is_shell(process: &Process) -> bool {
    names(process)
        .first()
        .is_some_and(|name| ["sh", "bash", "dash", "zsh"].contains(&name.as_str()))
}

/// Returns whether the process is a launcher, which catches a signal to end what it has started,
/// not to save.
fn is_launcher(process: &Process) -> bool {
    let launchers = [
        "srun",
        "torchrun",
        "torch.distributed.run",
        "torch.distributed.launch",
        "podman",
        "conmon",
    ];
    let is_apptainer =
        sys::command_line(process.pid).first().is_some_and(|name| name.contains(" runtime parent"));
    is_apptainer
        || is_shell(process)
        || names(process).iter().any(|name| launchers.contains(&name.as_str()))
}

/// Sends signals to all that a supervisor started, and returns how many processes those were.
pub fn signal_started_by(supervisor: &ProcessId, signals: &[Signal]) -> usize {
    let mut remaining = started_by(supervisor);
    // One scan misses the child of a process that forks and ends during it.
    if remaining.is_empty() {
        remaining = started_by(supervisor);
    }
    // Parents come first, since a script must not go on to its next line when its child is ended.
    remaining.sort_by_key(|process| (process.start, process.pid));
    for process in &remaining {
        for &signal in signals {
            sys::signal(process.pid, process.start, signal);
        }
    }
    remaining.len()
}
