//! What differs between operating systems. No other module makes a Linux-only call.

#[cfg(target_os = "linux")]
mod activity;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod meter;
#[cfg(any(test, not(target_os = "linux")))]
#[cfg_attr(target_os = "linux", expect(dead_code, reason = "built here only to be tested"))]
mod portable;
#[cfg(target_os = "linux")]
mod rewrites;
#[cfg(target_os = "linux")]
mod sleep;

#[cfg(not(target_os = "linux"))]
pub use portable::*;
#[cfg(target_os = "linux")]
pub use {activity::*, linux::*, meter::*, rewrites::*};

use std::path::{Path, PathBuf};
use std::time::Duration;

use labq_engine::submitter::Limits;

/// What processes have done with a file that a [`RewriteWatch`] watches.
#[derive(Debug)]
pub struct FileUse {
    pub path: std::path::PathBuf,
    /// How often its old content may have been read.
    pub reads: u32,
    pub fate: Fate,
}

/// What has become of a file's old content.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Kept,
    AddedTo,
    /// The file has been emptied or replaced.
    WrittenAnew,
    /// It has been written to, and the system does not tell in which way.
    Unclear,
}

/// The environment variable that tags the processes of a run.
pub const TAG_VARIABLE: &str = labq_core::variables::SUPERVISOR_TAG;

/// A process that is alive. Zombies are not.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    /// The start time, which differs from that of any other process with this pid since the boot.
    pub start: u64,
}

/// What a supervisor's processes are doing, and what they have done since the last reading.
#[derive(Debug, Default)]
pub struct Reading {
    pub cpu: Duration,
    /// The time spent waiting for a core.
    pub ready: Duration,
    /// See [`labq_core::usage::Slice::turns_ms`].
    pub turns: Duration,
    pub read: u64,
    pub written: u64,
    pub memory: u64,
    pub threads: u32,
    pub runnable: u32,
    /// How many threads wait for storage.
    pub on_storage: u32,
    /// How often threads gave up their core, and how many of those times followed a write to a disk.
    pub yields: u64,
    pub flushes: u64,
    /// Some of the files that those threads wait for.
    pub awaited: Vec<PathBuf>,
}

/// What one process has done since it started, and what it has open.
#[derive(Debug, Clone, Default)]
pub struct Activity {
    /// The CPU time. Like `read` and `written`, it includes the children that the process has
    /// waited for.
    pub cpu: Duration,
    pub read: u64,
    pub written: u64,
    /// Whether it is running, or waiting for a core or a disk.
    pub is_awake: bool,
    /// How long it will at most go on sleeping, if it has asked to sleep for a time.
    pub sleep: Option<Duration>,
    /// Whether it listens on a TCP port.
    pub is_server: bool,
    /// Whether it has a TCP connection.
    pub is_connected: bool,
    /// The inodes of its standard input and output, where those are pipes.
    pub input_pipe: Option<u64>,
    pub output_pipe: Option<u64>,
    /// The files that it has open for writing, except the one that takes its errors.
    pub files_written: Vec<PathBuf>,
}

/// The resources whose soft limits [`Limits`] holds, in its order.
const LIMITED: [rustix::process::Resource; 6] = {
    use rustix::process::Resource::{As, Core, Data, Fsize, Nofile, Stack};
    [Nofile, Stack, Core, As, Data, Fsize]
};

/// Returns this process's niceness and soft limits.
pub fn own_limits() -> Limits {
    Limits {
        niceness: rustix::process::getpriority_process(None).unwrap_or(0),
        soft: LIMITED.map(|resource| rustix::process::getrlimit(resource).current).into(),
    }
}

/// Flushes a folder of many files, in one call where the system has one.
pub fn sync_folder(folder: &Path) -> std::io::Result<()> {
    let fs = labq_store::ports::real_fs();
    if fs.sync_disk(folder) { Ok(()) } else { fs.sync_all(folder) }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Returns this machine's system and processor, as `uname -sm` prints them.
pub fn platform() -> String {
    let uname = rustix::system::uname();
    format!("{} {}", uname.sysname().to_string_lossy(), uname.machine().to_string_lossy())
}

/// Returns where an open file or folder is now.
pub fn path_of(open: &std::fs::File) -> Option<PathBuf> {
    #[cfg(target_vendor = "apple")]
    return rustix::fs::getpath(open).ok()?.into_string().ok().map(PathBuf::from);
    #[cfg(not(target_vendor = "apple"))]
    std::fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(open))).ok()
}

pub fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Returns the umask. It changes it for a moment, since that is the only way to read it.
pub fn umask() -> u32 {
    let umask = rustix::process::umask(rustix::fs::Mode::RWXG | rustix::fs::Mode::RWXO);
    rustix::process::umask(umask);
    (umask.bits() as u64 & 0o777) as u32
}

/// Returns the user's name. It avoids the C library, since a static one cannot look users up in
/// LDAP.
pub fn user_name() -> String {
    let named = ["USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
    named
        .filter(|name| !name.is_empty())
        .or_else(|| ask_id(&["-un"]))
        .unwrap_or_else(|| user_id().to_string())
}

/// Keeps glibc to `/etc/passwd` when it looks a user up, which Rust and some crates make it do if
/// `HOME` is not set. For any other source, a static glibc loads the host's libraries and may crash.
/// Call it before any thread is started.
pub fn keep_to_local_users() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "only glibc has this setting")]
    if std::env::var_os("HOME").is_none_or(|home| home.is_empty()) {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
        }
        // SAFETY: both are C strings, and no other thread is looking anything up.
        unsafe { __nss_configure_lookup(c"passwd".as_ptr(), c"files".as_ptr()) };
    }
}

fn ask_id(arguments: &[&str]) -> Option<String> {
    let output = std::process::Command::new("id").args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Closes all descriptors above standard error. Call it before any file is opened. A daemon that
/// keeps its starter's pipes keeps their readers waiting.
#[expect(unsafe_code, reason = "there is no safe way to close a descriptor by its number")]
pub fn close_inherited_files() {
    let listed = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let numbers: Vec<i32> = listed.filter_map(|e| e.file_name().to_str()?.parse().ok()).collect();
    // The listing's own descriptor is among them, and is closed by now.
    let is_open = |number: &i32| std::fs::metadata(format!("/dev/fd/{number}")).is_ok();
    for number in numbers.into_iter().filter(|&number| number > 2).filter(is_open) {
        // SAFETY: the descriptor is open, and nothing in this process owns it.
        unsafe { rustix::io::close(number) };
    }
}

/// Returns the mount point that a path lies under, with its kind of file system.
pub fn mount_of<'a>(mounts: &'a [(PathBuf, String)], path: &Path) -> Option<&'a (PathBuf, String)> {
    let above = mounts.iter().filter(|(mount, _)| path.starts_with(mount));
    above.max_by_key(|(mount, _)| mount.components().count())
}
