//! Ctrl-C, once there are runs that outlive the command and the user must be told so.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use signal_hook::consts::SIGINT;
use signal_hook::flag;

static PRESSED: OnceLock<Arc<AtomicBool>> = OnceLock::new();

/// From now on Ctrl-C is only noted. A second one, before the first is taken, ends the process.
pub fn catch() -> io::Result<()> {
    let pressed = Arc::new(AtomicBool::new(false));
    if PRESSED.set(Arc::clone(&pressed)).is_ok() {
        flag::register_conditional_default(SIGINT, Arc::clone(&pressed))?;
        flag::register(SIGINT, pressed)?;
    }
    Ok(())
}

/// Whether it was pressed since the last call.
pub fn take() -> bool {
    PRESSED.get().is_some_and(|pressed| pressed.swap(false, Ordering::Relaxed))
}
