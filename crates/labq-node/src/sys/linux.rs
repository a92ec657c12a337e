//! Processes, limits and abstract socket names on Linux.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use procfs::Current;
use procfs::process::{self, LimitValue};
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, Signal};
use rustix::thread::CpuSet;

use super::{LIMITED, Limits, Process, TAG_VARIABLE};

/// Returns an id of this boot. It has the kernel's boot id and PID 1's start, since a container
/// restarts under the same kernel.
pub fn boot() -> &'static str {
    static BOOT: LazyLock<String> = LazyLock::new(|| {
        format!("{}-{}", kernel_boot(), find_process(1).map_or(0, |init| init.start))
    });
    &BOOT
}

/// Returns an id of the kernel's boot, which all containers on a machine share.
pub fn kernel_boot() -> &'static str {
    static ID: LazyLock<String> =
        LazyLock::new(|| procfs::sys::kernel::random::boot_id().unwrap_or_default());
    &ID
}

/// Returns an id that this installation of the system keeps over restarts.
pub fn machine_id() -> Option<String> {
    let id = std::fs::read_to_string("/etc/machine-id").ok()?;
    // The id itself is meant to stay on the machine.
    (!id.trim().is_empty()).then(|| labq_core::short_hash(format!("labq {id}")))
}

/// Returns whether a path is on a kind of file system that only one machine mounts.
pub fn is_on_own_disk(path: &Path) -> bool {
    let own_kinds = ["btrfs", "ecryptfs", "ext3", "ext4", "f2fs", "overlay", "xfs", "zfs"];
    super::mount_of(&super::mounts(), path)
        .is_some_and(|(_, kind)| own_kinds.contains(&kind.as_str()))
}

/// Returns a path to this program that stays readable after the file is deleted or replaced.
pub fn own_binary() -> io::Result<PathBuf> {
    Ok(PathBuf::from("/proc/self/exe"))
}

/// Returns the numbers of the cores that this process may use.
pub fn usable_cores() -> Vec<u32> {
    let allowed = rustix::thread::sched_getaffinity(None).ok();
    let is_allowed = |&core: &usize| allowed.is_none_or(|allowed| allowed.is_set(core));
    // This also knows a container's CPU quota.
    let count = std::thread::available_parallelism().map_or(1, usize::from);
    (0..CpuSet::MAX_CPU).filter(is_allowed).take(count).map(|core| core as u32).collect()
}

/// Returns the lowest number among the hardware threads that share a core with this one.
pub fn first_thread_of_core(thread: u32) -> u32 {
    let path = format!("/sys/devices/system/cpu/cpu{thread}/topology/thread_siblings_list");
    let siblings = std::fs::read_to_string(path).unwrap_or_default();
    siblings.trim().split([',', '-']).next().and_then(|first| first.parse().ok()).unwrap_or(thread)
}

/// Returns the bytes of installed memory, or the cgroup's limit if that is lower.
pub fn usable_memory() -> u64 {
    let system = rustix::system::sysinfo();
    let installed = (system.totalram as u128 * u128::from(system.mem_unit)) as u64;
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let read = |path| std::fs::read_to_string(path).ok()?.trim().parse().ok();
    limits.into_iter().filter_map(read).fold(installed, u64::min)
}

/// Confines this thread, and so all that it starts.
pub fn confine_to(cores: &[u32]) -> io::Result<()> {
    let mut set = CpuSet::new();
    let cores = cores.iter().map(|&core| core as usize);
    for core in cores.filter(|&core| core < CpuSet::MAX_CPU) {
        set.set(core);
    }
    Ok(rustix::thread::sched_setaffinity(None, &set)?)
}

/// Sets a process's niceness and limits, as far as the kernel allows: no process can be less nice
/// than its parent, or pass its hard limits.
pub fn impose_limits(pid: u32, limits: &Limits) {
    let Some(pid) = Pid::from_raw(pid as i32) else { return };
    let _ = rustix::process::setpriority_process(Some(pid), limits.niceness);
    for (&resource, &current) in LIMITED.iter().zip(&limits.soft) {
        let maximum = rustix::process::getrlimit(resource).maximum;
        let _ = rustix::process::prlimit(Some(pid), resource, Rlimit { current, maximum });
    }
}

/// Makes this process the parent of any descendant that loses its own. Returns whether it could.
pub fn adopt_orphans() -> bool {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).is_ok()
}

/// Tags all descendants in a way that outlasts `setsid` and an emptied environment: the limit on
/// file locks is inherited, and Linux has not enforced it since 2.4.
pub fn tag_descendants(tag: u64) {
    let maximum = rustix::process::getrlimit(Resource::Locks).maximum;
    // Under a lower hard limit, the tag in the environment has to do.
    let _ = rustix::process::setrlimit(Resource::Locks, Rlimit { current: Some(tag), maximum });
}

/// Returns whether the process carries the tag, in its limits or in its environment.
pub fn has_tag(pid: i32, tag: u64) -> bool {
    let Ok(process) = process::Process::new(pid) else { return false };
    let in_limits = process.limits().map(|limits| limits.max_file_locks.soft_limit);
    matches!(in_limits, Ok(LimitValue::Value(found)) if found == tag)
        || process.environ().is_ok_and(|variables| {
            variables.get(OsStr::new(TAG_VARIABLE)).is_some_and(|found| *found == *tag.to_string())
        })
}

/// Returns whether the process has a handler for the signal.
pub fn catches(pid: i32, signal: Signal) -> bool {
    let status = process::Process::new(pid).and_then(|process| process.status());
    status.is_ok_and(|status| status.sigcgt >> (signal.as_raw() - 1) & 1 == 1)
}

pub fn command_line(pid: i32) -> Vec<String> {
    process::Process::new(pid).and_then(|process| process.cmdline()).unwrap_or_default()
}

pub fn find_process(pid: i32) -> Option<Process> {
    describe(&process::Process::new(pid).ok()?)
}

/// Returns the pids of this process's children, zombies too, or `None` where the kernel does not
/// list them.
pub fn children() -> Option<Vec<i32>> {
    // Only the first thread starts and adopts any.
    let listed =
        std::fs::read_to_string(format!("/proc/self/task/{}/children", std::process::id()));
    listed.ok()?.split_whitespace().map(|pid| pid.parse().ok()).collect()
}

pub fn all_processes() -> Vec<Process> {
    let all = process::all_processes().into_iter().flatten().flatten();
    all.filter_map(|process| describe(&process)).collect()
}

fn describe(process: &process::Process) -> Option<Process> {
    // A process whose first thread has ended looks like a zombie while the others go on.
    let stat = process.stat().ok().filter(|s| !"ZX".contains(s.state) || s.num_threads > 1)?;
    Some(Process { pid: stat.pid, parent: stat.ppid, start: stat.starttime })
}

/// Signals the process with this start, and never a later one with its pid.
pub fn signal(pid: i32, start: u64, signal: Signal) {
    let Some(target) = Pid::from_raw(pid.max(0)) else { return };
    // The handle is opened before the check, to pin what is checked. Linux has it since 5.3.
    let handle = rustix::process::pidfd_open(target, PidfdFlags::empty());
    if find_process(pid).is_some_and(|found| found.start == start) {
        // It may have ended meanwhile, which is as good.
        let _ = match handle {
            Ok(handle) => rustix::process::pidfd_send_signal(handle, signal),
            Err(_) => rustix::process::kill_process(target, signal),
        };
    }
}

/// Returns the load average over the last minute.
pub fn load() -> Option<f64> {
    procfs::LoadAverage::current().ok().map(|load| load.one.into())
}

/// Returns the bytes of memory that are available without swapping.
pub fn free_memory() -> Option<u64> {
    procfs::Meminfo::current().ok()?.mem_available
}

/// Returns the name of the user who owns the process, or else their number.
pub fn owner_of(pid: u32) -> Option<String> {
    let uid = process::Process::new(pid as i32).ok()?.uid().ok()?.to_string();
    Some(super::ask_id(&["-un", &uid]).unwrap_or(uid))
}

/// Takes an abstract socket name, which all users can then see until the last copy of the
/// descriptor is closed. Returns `None` if the name is taken.
pub fn bind_abstract_name(name: &str) -> io::Result<Option<OwnedFd>> {
    match UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Ok(None),
        other => other.map(|socket| Some(socket.into())),
    }
}

/// Returns the taken names that start with `prefix`, without the prefix.
pub fn taken_names(prefix: &str) -> Vec<String> {
    let table = std::fs::read("/proc/self/net/unix").unwrap_or_default();
    let name = |line: &str| Some(line.split_once(" @")?.1.strip_prefix(prefix)?.to_owned());
    String::from_utf8_lossy(&table).lines().filter_map(name).collect()
}
