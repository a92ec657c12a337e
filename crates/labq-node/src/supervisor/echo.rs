//! Copies a run's output to the file that Ludwig's users watch for its worker.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use labq_store::files;

const COPY_EVERY: Duration = Duration::from_millis(500);

/// Runs `work`, and meanwhile appends to `shared` what is written to `log`. The log has all of the
/// output, so a failure here costs the run nothing.
pub fn copy_log_while<T>(log: &Path, shared: &Path, work: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        let (working, finished) = mpsc::channel::<()>();
        let copy = move || -> io::Result<()> {
            std::fs::create_dir_all(files::parent(shared))?;
            let mut from = File::open(log)?;
            let mut to = File::options().append(true).create(true).open(shared)?;
            loop {
                let goes_on = finished.recv_timeout(COPY_EVERY) == Err(RecvTimeoutError::Timeout);
                io::copy(&mut from, &mut to)?;
                if !goes_on {
                    return Ok(());
                }
            }
        };
        let _ = std::thread::Builder::new().spawn_scoped(scope, move || copy().map_err(crate::log));
        let outcome = work();
        drop(working);
        outcome
    })
}
