//! What `/proc` tells any user of what their processes use.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::os::unix::fs::DirEntryExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use procfs::process::{Process, Stat};
use rustix::time::ClockId;

use super::{Reading, has_tag};

/// Kernel functions in which a thread waits for a file server, and yet shows as asleep.
const SERVER_WAITS: [&str; 12] = [
    "request_wait_answer",
    "fuse_",
    "ptlrpc_",
    "cl_sync_io",
    "osc_",
    "ldlm_",
    "rpc_wait",
    "nfs_",
    "wait_for_response",
    "cxiWaitEventWait",
    "ceph_",
    "p9_client",
];
/// Kernel functions in which a thread shows as waiting for a disk, and yet waits for a child, for
/// memory or for a GPU.
const OTHER_WAITS: [&str; 8] =
    ["vfork", "_fork", "kernel_clone", "rwsem", "rcu", "refrigerator", "os_acquire", "uvm_"];
/// Parts of the names of kernel functions, each with what a thread waits for in them.
const AWAITED: [(&str, &str); 9] = [
    ("futex", "a lock or another thread"),
    ("pipe", "a pipe"),
    ("partner", "the other end of a named pipe"),
    ("lock", "a lock on a file"),
    ("nanosleep", "a sleep to end"),
    ("poll", "a socket or a pipe"),
    ("select", "a socket or a pipe"),
    ("accept", "a connection"),
    ("wait_woken", "the network"),
];
const MAX_WAITS: usize = 4;
const PAGE: u64 = 4096;
const MAX_AWAITED_FILES: usize = 4;
/// A thread that yields its core more than once in this many preemptions is at a lock. Threads at a
/// lock yield once for every two or three preemptions, and threads that compute once in twenty.
const YIELDING: u64 = 6;
/// By how many ticks the time of a process may differ from that of its threads.
const ROUNDING_TICKS: u64 = 2;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum ThreadState {
    Runnable,
    OnStorage,
    #[default]
    Idle,
}

/// One thread's counters and state at one reading.
#[derive(Debug, Clone, Copy, Default)]
pub struct Thread {
    /// The time on a core, and the time waiting for one. Some kernels count neither.
    ran: Duration,
    waited: Duration,
    /// How often it has yielded a core, and how often it was preempted.
    switches: [u64; 2],
    state: ThreadState,
}

/// Counters that take in the children that a process has waited for.
#[derive(Debug, Clone, Copy, Default)]
struct Totals {
    ticks: u64,
    read: u64,
    written: u64,
    write_calls: u64,
}

/// Reads this process's descendants again and again, at little cost however full the machine is.
#[derive(Debug)]
pub struct Meter {
    tag: Option<u64>,
    /// For each pid, the inode of its folder and whether it is a descendant. The inode tells it
    /// from an earlier process with that pid.
    known: HashMap<i32, (u64, bool)>,
    threads: HashMap<i32, Thread>,
    totals: Totals,
    read_at: Instant,
    reaped_peak: u64,
}

impl Meter {
    /// Creates a meter. With `tag`, processes that carry it count too, whoever their parent is.
    pub fn new(began: Instant, tag: Option<u64>) -> Self {
        let totals = Totals { ticks: reaped_ticks(), ..Totals::default() };
        Self {
            tag,
            known: HashMap::new(),
            threads: HashMap::new(),
            totals,
            read_at: began,
            reaped_peak: reaped_peak(),
        }
    }

    /// Returns what the processes have used since the last reading. `except` are children that are
    /// no part of the run.
    pub fn read(&mut self, except: &[i32]) -> Option<Reading> {
        self.find_members()?;
        let members =
            self.known.iter().filter(|&(pid, &(_, is_in))| is_in && !except.contains(pid));
        let mut reading = Reading::default();
        let mut threads = HashMap::new();
        let mut totals = Totals { ticks: reaped_ticks(), ..Totals::default() };
        let mut accounted = Duration::ZERO;
        for process in members.filter_map(|(&pid, _)| Process::new(pid).ok()) {
            let Ok(stat) = process.stat() else { continue };
            totals.ticks += stat.utime + stat.stime + ticks_of_children(&stat);
            if let Ok(io) = process.io() {
                totals.read += io.read_bytes;
                totals.written += io.write_bytes;
                totals.write_calls += io.syscw;
            }
            // The high-water mark has the peaks between two readings too.
            reading.memory += process.status().ok().and_then(|s| s.vmhwm).unwrap_or(0) << 10;
            accounted += self.read_threads(stat.pid, &mut reading, &mut threads);
        }
        // The peak covers this supervisor's earlier runs too, and so counts only when it has risen.
        let peak = reaped_peak();
        if peak > std::mem::replace(&mut self.reaped_peak, peak) {
            reading.memory = reading.memory.max(peak);
        }
        let before = self.totals;
        reading.cpu = from_ticks(totals.ticks.saturating_sub(before.ticks));
        // The waits of threads that have come and gone are lost, so the states have to tell.
        if accounted + from_ticks(ROUNDING_TICKS) < reading.cpu / 2 {
            let runnable = self.read_at.elapsed() * reading.runnable;
            reading.ready = reading.ready.max(runnable.saturating_sub(reading.cpu));
        }
        reading.read = totals.read.saturating_sub(before.read);
        reading.written = totals.written.saturating_sub(before.written);
        // Such waits are too short to be sampled. But each flush gives up the core, and makes the
        // next write count a whole page again, which writes to a pipe or a cache do not.
        let write_calls = totals.write_calls.saturating_sub(before.write_calls);
        reading.flushes = reading.yields.min(write_calls).min(reading.written / PAGE);
        // A process that is waited for during a reading is missed once, and must not count anew.
        // Under a parent outside the run, though, its time is gone for good.
        let floor = if self.tag.is_none() { before.ticks } else { 0 };
        self.totals = Totals { ticks: totals.ticks.max(floor), ..totals };
        self.threads = threads;
        self.read_at = Instant::now();
        Some(reading)
    }

    /// Says what the processes wait for, apart from those that wait for a child.
    pub fn waits(&self, except: &[i32]) -> Vec<String> {
        let members =
            self.known.iter().filter(|&(pid, &(_, is_in))| is_in && !except.contains(pid));
        let wait = |(pid, _)| {
            let function = read_small(&format!("/proc/{pid}/wchan"))?;
            let (_, awaited) = AWAITED.iter().find(|(part, _)| function.contains(part))?;
            let program = read_small(&format!("/proc/{pid}/comm"))?;
            Some(format!("{} waits for {awaited}", program.trim_end()))
        };
        let waits: BTreeSet<String> = members.filter_map(wait).collect();
        waits.into_iter().take(MAX_WAITS).collect()
    }

    /// Updates which processes belong to the run. It opens only those that are new since the last
    /// time.
    fn find_members(&mut self) -> Option<()> {
        let me = std::process::id() as i32;
        let mut known = HashMap::new();
        let mut new = HashMap::new();
        for (pid, inode) in numbered("/proc")? {
            if let Some(&entry) = self.known.get(&pid).filter(|(known, _)| *known == inode) {
                known.insert(pid, entry);
            } else if let Ok(stat) = Process::new(pid).and_then(|process| process.stat()) {
                new.insert(pid, (inode, stat.ppid));
            }
        }
        for (&pid, &(inode, parent)) in &new {
            let ancestors = std::iter::successors(Some(parent), |pid| Some(new.get(pid)?.1));
            let is_member = |pid: i32| pid == me || known.get(&pid).is_some_and(|entry| entry.1);
            let is_in = ancestors.take(new.len() + 1).any(is_member)
                || (pid != me && self.tag.is_some_and(|tag| has_tag(pid, tag)));
            known.insert(pid, (inode, is_in));
        }
        self.known = known;
        Some(())
    }

    /// Adds a process's threads to `reading` and `all`, and returns the CPU time that they account
    /// for.
    fn read_threads(
        &self,
        pid: i32,
        reading: &mut Reading,
        all: &mut HashMap<i32, Thread>,
    ) -> Duration {
        let (mut all_ran, mut yielding) = (Duration::ZERO, Duration::ZERO);
        for (tid, _) in numbered(&format!("/proc/{pid}/task")).unwrap_or_default() {
            let file = |name: &str| read_small(&format!("/proc/{pid}/task/{tid}/{name}"));
            let before = self.threads.get(&tid).copied().unwrap_or_default();
            let Some(thread) = Thread::read(file, before) else { continue };
            let ran = thread.ran.saturating_sub(before.ran);
            let waited = thread.waited.saturating_sub(before.waited);
            let [yields, preemptions] =
                [0, 1].map(|kind| thread.switches[kind].saturating_sub(before.switches[kind]));
            if yields.saturating_mul(YIELDING) > preemptions {
                yielding += ran + waited;
            }
            all_ran += ran;
            reading.yields += yields;
            reading.ready += waited;
            reading.threads += 1;
            reading.runnable += u32::from(thread.state == ThreadState::Runnable);
            reading.on_storage += u32::from(thread.state == ThreadState::OnStorage);
            if thread.state == ThreadState::OnStorage && reading.awaited.len() < MAX_AWAITED_FILES {
                reading.awaited.extend(file("syscall").and_then(|call| file_of_call(pid, &call)));
            }
            all.insert(tid, thread);
        }
        // Yielding threads wake only to find a lock taken, as under Python's GIL. Together they do
        // one thread's work.
        reading.turns += yielding.saturating_sub(self.read_at.elapsed());
        all_ran
    }
}

impl Thread {
    /// Reads a thread. `file` returns the text of a file in the thread's folder in `/proc`, by
    /// name.
    pub fn read(file: impl Fn(&str) -> Option<String>, before: Self) -> Option<Self> {
        let clocks = file("schedstat").unwrap_or_default();
        let mut clocks = clocks.split(' ').map_while(|nanos| nanos.parse().ok());
        let [ran, waited] = [(); 2].map(|()| Duration::from_nanos(clocks.next().unwrap_or(0)));
        // Most threads of a large program have not run since, and so do what they did.
        if !ran.is_zero() && (ran, waited) == (before.ran, before.waited) {
            return Some(before);
        }
        let status = file("status")?;
        let field = |name: &str| Some(status.rsplit_once(name)?.1.lines().next()?.trim());
        let state = match field("\nState:")?.chars().next()? {
            'R' => ThreadState::Runnable,
            state @ ('D' | 'S' | 'I') => asleep(state, &file("wchan").unwrap_or_default()),
            _ => ThreadState::Idle,
        };
        let switches = ["\nvoluntary_ctxt_switches:", "\nnonvoluntary_ctxt_switches:"]
            .map(|name| field(name).and_then(|count| count.parse().ok()).unwrap_or(0));
        Some(Self { ran, waited, switches, state })
    }
}

/// Returns the state of a sleeping thread, from its state letter and its kernel function.
fn asleep(state: char, function: &str) -> ThreadState {
    let is_in = |names: &[&str]| names.iter().any(|name| function.contains(name));
    // A file system that the run itself serves waits there for work.
    let is_on_server = is_in(&SERVER_WAITS) && !function.starts_with("fuse_dev");
    if is_on_server || (state == 'D' && !is_in(&OTHER_WAITS)) {
        ThreadState::OnStorage
    } else {
        ThreadState::Idle
    }
}

/// Returns the file that a system call waits for. The calls that read, write and flush all take the
/// descriptor first.
fn file_of_call(pid: i32, call: &str) -> Option<PathBuf> {
    let descriptor = u16::from_str_radix(call.split(' ').nth(1)?.strip_prefix("0x")?, 16).ok()?;
    let path = fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
    (path.is_absolute() && !path.starts_with("/dev")).then_some(path)
}

/// Reads a small file in one call, where `fs::read_to_string` makes five.
fn read_small(path: &str) -> Option<String> {
    let mut bytes = [0; 8192];
    let length = std::io::Read::read(&mut fs::File::open(path).ok()?, &mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes[..length]).into_owned())
}

/// Returns the entries of a folder whose names are numbers, each with its inode.
fn numbered(folder: &str) -> Option<Vec<(i32, u64)>> {
    let entries = fs::read_dir(folder).ok()?.flatten();
    Some(entries.filter_map(|e| Some((e.file_name().to_str()?.parse().ok()?, e.ino()))).collect())
}

fn ticks_of_children(stat: &Stat) -> u64 {
    (stat.cutime + stat.cstime).unsigned_abs()
}

fn reaped_ticks() -> u64 {
    Process::myself().and_then(|me| me.stat()).map_or(0, |stat| ticks_of_children(&stat))
}

/// Returns the peak memory of the largest descendant that this process has waited for.
#[expect(unsafe_code, reason = "neither /proc nor rustix has this figure")]
fn reaped_peak() -> u64 {
    // SAFETY: the structure holds only numbers, and the call writes nothing else.
    let kilobytes = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage.ru_maxrss
    };
    u64::try_from(kilobytes).unwrap_or(0) << 10
}

fn from_ticks(ticks: u64) -> Duration {
    Duration::from_millis(ticks * 1000 / procfs::ticks_per_second().max(1))
}

/// Returns the CPU time of the children that this process has waited for.
pub fn reaped_cpu() -> Duration {
    from_ticks(reaped_ticks())
}

/// Returns the CPU time of the calling thread.
pub fn thread_cpu() -> Duration {
    rustix::time::clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// Returns the number of online cores, as `get_nprocs` counts them.
pub fn machine_cores() -> u32 {
    let online = fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    let length = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?).map(|span| span + 1)
    };
    online.trim().split(',').filter_map(length).sum()
}

/// Returns the number of out-of-memory kills on the whole machine, in cgroups too.
pub fn oom_kills() -> Option<u64> {
    procfs::vmstat().ok()?.get("oom_kill").map(|kills| kills.unsigned_abs())
}

/// Returns each mount point with its kind of file system. Unlike `statfs`, this cannot hang on a
/// server that is down.
pub fn mounts() -> Vec<(PathBuf, String)> {
    let mounts = procfs::mounts().unwrap_or_default().into_iter();
    mounts.map(|mount| (mount.fs_file.replace("\\040", " ").into(), mount.fs_vfstype)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_on_storage_by_its_state_or_by_its_function() {
        let on_storage = [('D', "folio_wait_bit"), ('D', "0"), ('S', "request_wait_answer")];
        let other = [('D', "kernel_clone"), ('S', "futex_wait"), ('S', "fuse_dev_do_read")];
        assert!(on_storage.iter().all(|&(state, at)| asleep(state, at) == ThreadState::OnStorage));
        assert!(other.iter().all(|&(state, at)| asleep(state, at) == ThreadState::Idle));
    }
}
