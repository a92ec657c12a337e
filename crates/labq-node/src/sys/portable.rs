//! The system calls for macOS and the BSDs, made through `ps` and `sysctl`. Runs are not confined
//! to their cores.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use jiff::civil::DateTime;
use rustix::process::{Pid, Signal};

use super::{Activity, Fate, FileUse, Limits, Process, Reading, TAG_VARIABLE};

const COLUMNS: [&str; 8] = ["-o", "pid=", "-o", "ppid=", "-o", "stat=", "-o", "lstart="];

fn output(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).env("LC_ALL", "C").env("TZ", "UTC").output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}

/// Knows when each of some files was last modified. Only Linux can tell what was done with them.
pub struct RewriteWatch(Vec<(PathBuf, Option<SystemTime>)>);

impl RewriteWatch {
    pub fn start(paths: &[PathBuf]) -> io::Result<Self> {
        Ok(Self(paths.iter().map(|path| (path.clone(), modified(path))).collect()))
    }

    pub fn uses(&self) -> Vec<FileUse> {
        let changed = self.0.iter().filter(|(path, then)| modified(path) != *then);
        changed
            .map(|(path, _)| FileUse { path: path.clone(), reads: 0, fate: Fate::Unclear })
            .collect()
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

pub fn boot() -> &'static str {
    static BOOT: LazyLock<String> =
        LazyLock::new(|| find_process(1).map_or(0, |init| init.start).to_string());
    &BOOT
}

pub fn kernel_boot() -> &'static str {
    boot()
}

pub fn machine_id() -> Option<String> {
    let listed = output("/usr/sbin/ioreg", &["-rd1", "-c", "IOPlatformExpertDevice"]);
    listed.lines().find(|line| line.contains("IOPlatformUUID")).map(labq_core::short_hash)
}

pub fn is_on_own_disk(path: &Path) -> bool {
    output("df", &["-l", &path.to_string_lossy()]).lines().count() > 1
}

pub fn own_binary() -> io::Result<PathBuf> {
    std::env::current_exe()
}

pub fn usable_cores() -> Vec<u32> {
    (0..std::thread::available_parallelism().map_or(1, |count| count.get() as u32)).collect()
}

pub fn first_thread_of_core(thread: u32) -> u32 {
    thread
}

pub fn usable_memory() -> u64 {
    let read = |name| output("sysctl", &["-n", name]).trim().parse().ok();
    ["hw.memsize", "hw.physmem"].into_iter().find_map(read).unwrap_or(u64::MAX)
}

pub fn confine_to(_cores: &[u32]) -> io::Result<()> {
    Ok(())
}

pub fn adopt_orphans() -> bool {
    false
}

/// Does nothing, since the tag in the environment is the only one here.
pub fn tag_descendants(_tag: u64) {}

pub fn has_tag(pid: i32, tag: u64) -> bool {
    output("ps", &["eww", &pid.to_string()]).contains(&format!("{TAG_VARIABLE}={tag}"))
}

/// Returns true, since a process's handlers cannot be seen here.
pub fn catches(_pid: i32, _signal: Signal) -> bool {
    true
}

pub fn command_line(pid: i32) -> Vec<String> {
    let text = output("ps", &["-o", "command=", "-p", &pid.to_string()]);
    text.split_whitespace().map(str::to_owned).collect()
}

pub fn find_process(pid: i32) -> Option<Process> {
    parse(&output("ps", &[&["-p", &pid.to_string()], &COLUMNS[..]].concat()))
}

pub fn children() -> Option<Vec<i32>> {
    None
}

pub fn all_processes() -> Vec<Process> {
    let listed = output("ps", &[&["-A"], &COLUMNS[..]].concat());
    // `ps` lists itself, as a child of this process.
    let is_gone = |process: &Process| {
        process.parent == std::process::id() as i32 && find_process(process.pid).is_none()
    };
    listed.lines().filter_map(parse).filter(|process| !is_gone(process)).collect()
}

fn parse(line: &str) -> Option<Process> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let [pid, parent, state, _weekday, start @ ..] = words.as_slice() else { return None };
    let start = DateTime::strptime("%b %d %H:%M:%S %Y", start.join(" ")).ok()?;
    let start = start.duration_since(DateTime::ZERO).as_secs().unsigned_abs();
    let process = Process { pid: pid.parse().ok()?, parent: parent.parse().ok()?, start };
    (!state.starts_with('Z')).then_some(process)
}

pub fn signal(pid: i32, start: u64, signal: Signal) {
    if let Some(target) = Pid::from_raw(pid.max(0))
        && find_process(pid).is_some_and(|found| found.start == start)
    {
        // It may have ended meanwhile, which is as good.
        let _ = rustix::process::kill_process(target, signal);
    }
}

/// Sets only the niceness, since only Linux can set the limits of another process.
pub fn impose_limits(pid: u32, limits: &Limits) {
    if let Some(pid) = Pid::from_raw(pid as i32) {
        let _ = rustix::process::setpriority_process(Some(pid), limits.niceness);
    }
}

pub fn load() -> Option<f64> {
    None
}

pub fn free_memory() -> Option<u64> {
    None
}

pub fn owner_of(_pid: u32) -> Option<String> {
    None
}

pub fn bind_abstract_name(_name: &str) -> io::Result<Option<OwnedFd>> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "only Linux has abstract sockets"))
}

pub fn taken_names(_prefix: &str) -> Vec<String> {
    Vec::new()
}

/// Returns only whether `ps` shows the process running, since no more can be seen here.
pub fn activity(pid: i32) -> Option<Activity> {
    let state = output("ps", &["-o", "stat=", "-p", &pid.to_string()]);
    Some(Activity { is_awake: "RDU".contains(state.trim().chars().next()?), ..Default::default() })
}

/// A meter that samples nothing.
#[derive(Debug)]
pub struct Meter;

impl Meter {
    pub fn new(_began: Instant, _tag: Option<u64>) -> Self {
        Self
    }

    pub fn waits(&self, _: &[i32]) -> Vec<String> {
        Vec::new()
    }

    pub fn read(&mut self, _except: &[i32]) -> Option<Reading> {
        None
    }
}

pub fn reaped_cpu() -> Duration {
    Duration::ZERO
}

pub fn thread_cpu() -> Duration {
    Duration::ZERO
}

pub fn machine_cores() -> u32 {
    usable_cores().len() as u32
}

pub fn oom_kills() -> Option<u64> {
    None
}

pub fn mounts() -> Vec<(PathBuf, String)> {
    Vec::new()
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn a_child_is_found_by_its_tag_and_signalled_only_under_its_own_start() {
        let mut child = Command::new("sleep").arg("60").env(TAG_VARIABLE, "42").spawn().unwrap();
        let found = all_processes().into_iter().find(|p| p.pid == child.id() as i32).unwrap();
        assert_eq!(found.parent, std::process::id() as i32);
        assert!(has_tag(found.pid, 42) && !has_tag(found.pid, 43));

        signal(found.pid, found.start + 1, Signal::KILL);
        signal(found.pid, found.start, Signal::TERM);
        assert_eq!(child.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
    }
}
