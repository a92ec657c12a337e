//! Ludwig's workers, its shared drive, and its way to submit runs.

pub mod drive;
pub mod extras;
pub mod failures;
pub mod submission;
pub mod workers;
