//! Where the lines of the `log` crate go.
//!
//! Warnings and notes go to standard error, which is the log of an agent or a Slurm job. Debug
//! lines are for `labq -v`, and never hold a variable's value or the body of a request.

use std::io::Write;
use std::sync::{Mutex, OnceLock, PoisonError, mpsc};
use std::time::Instant;

use labq_core::text::printable;
use log::{Level, LevelFilter, Log, Metadata, Record};

/// In a relay, debug lines go to the client that is waiting for a reply.
static CLIENT: Mutex<Option<mpsc::Sender<String>>> = Mutex::new(None);

struct Logger {
    began: Instant,
}

/// Starts logging, with debug lines if `is_verbose`.
pub fn install(is_verbose: bool) {
    static LOGGER: OnceLock<Logger> = OnceLock::new();
    // `set_logger` fails only if there is a logger already.
    let _ = log::set_logger(LOGGER.get_or_init(|| Logger { began: Instant::now() }));
    log::set_max_level(if is_verbose { LevelFilter::Debug } else { LevelFilter::Info });
}

/// Runs `work`, and sends debug lines to `client` meanwhile.
pub(crate) fn forward_during<T>(client: mpsc::Sender<String>, work: impl FnOnce() -> T) -> T {
    let set = |client| *CLIENT.lock().unwrap_or_else(PoisonError::into_inner) = client;
    set(Some(client));
    log::set_max_level(LevelFilter::Debug);
    let outcome = work();
    log::set_max_level(LevelFilter::Info);
    set(None);
    outcome
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("labq")
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let text = record.args().to_string();
        let line = if record.level() < Level::Debug {
            format!("{:.0} [{}] {text}\n", jiff::Timestamp::now(), std::process::id())
        } else if let Some(client) = &*CLIENT.lock().unwrap_or_else(PoisonError::into_inner) {
            let _ = client.send(text);
            return;
        } else {
            format!("[{:7.3}s] {}\n", self.began.elapsed().as_secs_f64(), printable(&text))
        };
        // A full disk must not stop whoever reports it.
        let _ = std::io::stderr().write_all(line.as_bytes());
    }

    fn flush(&self) {}
}
