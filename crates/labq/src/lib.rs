//! The client side of labq. [`commands`] parses the command line and prints; the other modules do
//! the work, and never use `commands`.
//!
//! - The project and its runs: `project`, `workspace`, `stores`, `selection`, `provenance`.
//! - Writing jobs: `init`, `batch_import`.
//! - Starting runs: `run_request` chooses the jobs, and `submit` queues them, with `old_state`.
//!   `check`, `scaling` and `ludwig` build on those.
//! - Following and stopping runs: `follow`, `run_status`, `explanation`, `diagnostics`,
//!   `log_tail`, `bad_inputs`, `cancellation`.
//! - Results: `results_scope`, `metrics_cache`, `run_diff`, `replay`, `private_values`.
//! - Machines and data: `hosts`, `shell`, `forward`, `hex_json`, `target_ops`, `data_ops`,
//!   `disk_usage`, `left_on_host`, `host_build`.
//! - The user's input and terminal: `value_parsers`, `script_file`, `ui`, `labels`, `clock`,
//!   `terminal_progress`, `interrupt`, `failure`.

mod alike_failures;
mod bad_inputs;
mod batch_import;
mod cancellation;
mod check;
mod clock;
pub mod commands;
mod data_ops;
mod diagnostics;
mod disk_usage;
mod explanation;
mod failure;
mod follow;
mod forward;
mod hex_json;
mod host_build;
mod hosts;
mod init;
mod interrupt;
mod labels;
mod left_on_host;
mod local_dir;
mod log_tail;
mod ludwig;
mod metrics_cache;
mod old_state;
mod private_values;
mod project;
mod provenance;
mod replay;
mod results_scope;
mod run_diff;
mod run_request;
mod run_status;
mod scaling;
mod script_file;
mod selection;
mod shell;
mod stores;
mod submit;
mod target_ops;
mod terminal_progress;
mod ui;
mod value_parsers;
mod workspace;
