//! Ludwig's workers, its shared drive, and its way to submit runs.

pub mod drive;
pub mod submission;
pub mod workers;
