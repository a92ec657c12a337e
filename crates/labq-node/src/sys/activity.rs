//! What `/proc` tells of whether one process is at work.

use std::time::Duration;

use procfs::net::TcpState;
use procfs::process::{FDPermissions, FDTarget, Process};

use super::Activity;

/// Returns what a process has done and what it has open, or `None` if it has ended.
pub fn activity(pid: i32) -> Option<Activity> {
    let process = Process::new(pid).ok()?;
    let stat = process.stat().ok()?;
    let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs();
    let (read, written) = process.io().map_or((0, 0), |io| (io.rchar, io.wchar));
    let mut activity = Activity {
        cpu: Duration::from_millis(ticks * 1000 / procfs::ticks_per_second().max(1)),
        read,
        written,
        is_awake: "RD".contains(stat.state),
        sleep: super::sleep::sleep_length(pid),
        ..Activity::default()
    };

    let mut sockets = Vec::new();
    let mut error_file = None;
    for open in process.fd().into_iter().flatten().flatten() {
        let can_write = open.mode().contains(FDPermissions::WRITE);
        match (open.fd, open.target) {
            (_, FDTarget::Socket(inode)) => sockets.push(inode),
            (0, FDTarget::Pipe(inode)) => activity.input_pipe = Some(inode),
            (1, FDTarget::Pipe(inode)) => activity.output_pipe = Some(inode),
            (2, FDTarget::Path(path)) => error_file = Some(path),
            (_, FDTarget::Path(path)) if can_write => activity.files_written.push(path),
            _ => {}
        }
    }
    activity.files_written.retain(|path| Some(path) != error_file.as_ref());
    if !sockets.is_empty() {
        let tcp = [process.tcp(), process.tcp6()].into_iter().flatten().flatten();
        for socket in tcp.filter(|socket| sockets.contains(&socket.inode)) {
            activity.is_server |= socket.state == TcpState::Listen;
            activity.is_connected |= socket.state == TcpState::Established;
        }
    }
    Some(activity)
}
