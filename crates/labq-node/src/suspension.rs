//! A monotonic clock that stands still while Slurm has this process's job suspended.
//!
//! Gang scheduling and preemption suspend a job, and Slurm does not count that time either. It sends
//! `SIGTSTP`, a little later `SIGSTOP`, and `SIGCONT` when the job resumes.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use labq_store::ports::{Clock, System};
use signal_hook::consts::{SIGCONT, SIGTSTP};

const TICK: Duration = Duration::from_millis(200);
/// A thread that only ticks is this late only if its process was stopped.
const LATE: Duration = Duration::from_secs(2);

static WATCH: Mutex<Option<Watch>> = Mutex::new(None);

struct Watch {
    last_tick: Instant,
    /// The number of the latest of `SIGTSTP` and `SIGCONT`.
    last_signal: Arc<AtomicUsize>,
    was_told_to_stop: bool,
    suspended: Duration,
}

fn lock() -> MutexGuard<'static, Option<Watch>> {
    WATCH.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts to notice suspensions, unless that has been done. Until then, this is the usual clock.
pub fn watch() -> io::Result<()> {
    let mut watch = lock();
    if watch.is_some() {
        return Ok(());
    }
    let last_signal = Arc::new(AtomicUsize::new(0));
    for signal in [SIGTSTP, SIGCONT] {
        signal_hook::flag::register_usize(signal, Arc::clone(&last_signal), signal as usize)?;
    }
    std::thread::Builder::new().spawn(|| {
        loop {
            std::thread::sleep(TICK);
            now();
        }
    })?;
    let (last_tick, suspended) = (Instant::now(), Duration::ZERO);
    *watch = Some(Watch { last_tick, last_signal, was_told_to_stop: false, suspended });
    Ok(())
}

/// Reads the clock. Each reading is also a tick, since any thread may be the first to resume.
pub fn now() -> Instant {
    let mut watch = lock();
    let now = Instant::now();
    let Some(watch) = watch.as_mut() else { return now };
    let gap = now - watch.last_tick;
    if watch.was_told_to_stop || gap > LATE {
        watch.suspended += gap;
    }
    watch.last_tick = now;
    watch.was_told_to_stop = watch.last_signal.load(Ordering::Relaxed) == SIGTSTP as usize;
    now - watch.suspended
}

/// Returns the time since a reading of [`now`].
pub fn elapsed(since: Instant) -> Duration {
    now().saturating_duration_since(since)
}

/// This machine's clocks, with [`now`] as the monotonic one.
#[derive(Debug)]
pub struct JobClock;

impl Clock for JobClock {
    fn now(&self) -> Timestamp {
        System::real().clock.now()
    }

    fn instant(&self) -> Instant {
        now()
    }

    fn sleep(&self, duration: Duration) {
        System::real().clock.sleep(duration);
    }
}
