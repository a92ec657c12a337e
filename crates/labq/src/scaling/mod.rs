//! Measures how a job scales with cores, GPUs and staging. `labq_advice::scaling` compares trials.

mod results;
mod trials;

pub use results::{LeftOut, TrialResults, describe};
pub use trials::{ScaleOptions, Staging, run_trials};
