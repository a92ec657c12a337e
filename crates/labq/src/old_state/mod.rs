//! Lets a run that starts afresh find nothing of the runs that it replaces.
//!
//! What those left in writable data, in linked folders, outside the project, or at a `checkpoint`,
//! goes to the trash on the machine that has it, and comes back when they are restored.

mod caches;
mod clearing;
mod history;
mod outdated;
mod places;
mod replacing;
mod restoring;

pub use clearing::{Clearing, saved_by};
pub use outdated::outdated_caches;
pub use replacing::{Starting, for_submission};
pub use restoring::{check_restorable, delete_on_hosts, restore, restore_caches, trashed_caches};
