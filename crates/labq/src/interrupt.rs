//! Catches Ctrl-C once there are runs that outlive the command, so that the user can be told so.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use signal_hook::consts::SIGINT;
use signal_hook::flag;

static PRESSED: OnceLock<Arc<AtomicBool>> = OnceLock::new();

/// Makes Ctrl-C only set a flag from now on. A second Ctrl-C ends the process if [`take`] has not
/// yet cleared the flag.
pub fn catch() -> io::Result<()> {
    let pressed = Arc::new(AtomicBool::new(false));
    if PRESSED.set(Arc::clone(&pressed)).is_ok() {
        flag::register_conditional_default(SIGINT, Arc::clone(&pressed))?;
        flag::register(SIGINT, pressed)?;
    }
    Ok(())
}

/// Returns whether Ctrl-C was pressed since the last call.
pub fn take() -> bool {
    PRESSED.get().is_some_and(|pressed| pressed.swap(false, Ordering::Relaxed))
}
