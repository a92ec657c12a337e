//! The ports through which the store reaches files and time.
//!
//! The product uses [`System::real`]. The simulation passes a system of its own, in which files
//! show late, lose what was not flushed, and clocks jump.

mod clock;
mod file_system;
mod fs;
mod real;

pub use clock::{Clock, Deadline};
pub use file_system::{File, FileKind, FileSystem, Metadata, OpenMode};
pub use fs::{Commit, Fs, Scratch};
pub use real::real_fs;

/// The files and the clock of one machine.
#[derive(Debug, Clone, Copy)]
pub struct System {
    pub fs: Fs,
    pub clock: &'static dyn Clock,
}
