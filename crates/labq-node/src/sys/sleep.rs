//! How long a process has asked the kernel to let it sleep.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// Returns how long the main thread of a descendant will at most go on sleeping, if it is in a call
/// such as Python's `time.sleep`. `/proc` shows the call's arguments, and the memory they point to.
pub fn sleep_length(pid: i32) -> Option<Duration> {
    let call = std::fs::read_to_string(format!("/proc/{pid}/syscall")).ok()?;
    let mut words = call.split_whitespace();
    let number: libc::c_long = words.next()?.parse().ok()?;
    let arguments: Vec<u64> =
        words.map_while(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect();
    // Each of these calls points to a time whose first field is the seconds.
    let (address, is_deadline) = match (number, arguments.as_slice()) {
        (libc::SYS_nanosleep, &[time, ..]) => (time, false),
        (libc::SYS_clock_nanosleep, &[_, flags, time, ..]) => (time, flags != 0),
        (libc::SYS_pselect6, &[0, _, _, _, time, ..]) => (time, false),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_select, &[0, _, _, _, time, ..]) => (time, false),
        _ => return None,
    };
    let mut seconds = [0; 8];
    File::open(format!("/proc/{pid}/mem")).ok()?.read_exact_at(&mut seconds, address).ok()?;
    let start = if is_deadline { clock_gettime(ClockId::Monotonic).tv_sec } else { 0 };
    Some(Duration::from_secs(i64::from_ne_bytes(seconds).checked_sub(start)?.try_into().ok()?))
}
