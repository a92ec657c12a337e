//! From the options of `labq run` to submitted jobs. `scale` and `check` choose jobs the same way.

mod jobs;
mod options;
mod params;
mod report;
mod stage_order;
mod stages;
mod trial;

pub use options::RunOptions;
pub use report::RunReport;
