//! The child processes that nothing else waits for, and that have yet to be reaped.

use std::process::Child;
use std::sync::{Mutex, MutexGuard, PoisonError};

fn all() -> MutexGuard<'static, Vec<Child>> {
    static CHILDREN: Mutex<Vec<Child>> = Mutex::new(Vec::new());
    CHILDREN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps a child, so that it is reaped later.
pub fn keep(child: Child) {
    all().push(child);
}

/// Reaps the children that have exited.
pub fn reap() {
    all().retain_mut(|child| matches!(child.try_wait(), Ok(None)));
}

/// Waits until all the children have exited.
pub fn wait_for_all() {
    for mut child in all().drain(..) {
        let _ = child.wait();
    }
}
