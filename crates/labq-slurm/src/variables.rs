//! The user's `SBATCH_` variables.
//!
//! labq reads them once, at submission, and writes their options into the batch script. So the plan
//! allows for them, and they hold wherever a later `sbatch` is called.

use std::ffi::OsStr;

use labq_core::slurm::options::{Choice, SbatchOptions, is_cluster_name};
use labq_engine::submitter::Variables;

/// The options whose variable has their name in capitals. Those that would change a worker's
/// output, name, signals, variables or array are left out.
const OPTIONS: [&str; 25] = [
    "account",
    "partition",
    "qos",
    "reservation",
    "constraint",
    "wckey",
    "gres",
    "gres-flags",
    "gpus",
    "gpus-per-node",
    "gpus-per-task",
    "gpu-bind",
    "gpu-freq",
    "cpus-per-gpu",
    "mem-per-cpu",
    "mem-per-gpu",
    "core-spec",
    "thread-spec",
    "threads-per-core",
    "hint",
    "distribution",
    "network",
    "acctg-freq",
    "profile",
    "batch",
];
const RENAMED_OPTIONS: [(&str, &str); 2] = [("timelimit", "time"), ("mem-per-node", "mem")];
const FLAGS: [&str; 4] = ["exclusive", "no-requeue", "overcommit", "spread-job"];

fn value<'a>(variables: &'a Variables, name: &str) -> Option<&'a str> {
    variables.get(OsStr::new(name))?.to_str()
}

/// Returns the options that `sbatch` would take from these variables.
pub fn default_options(variables: &Variables) -> SbatchOptions {
    let of =
        |name: &str| value(variables, &format!("SBATCH_{}", name.to_uppercase().replace('-', "_")));
    let valued = OPTIONS.map(|name| (name, name)).into_iter().chain(RENAMED_OPTIONS);
    let valued = valued.filter_map(|(variable, option)| {
        Some((option, Choice::Value(of(variable).filter(|text| !text.is_empty())?.to_owned())))
    });
    let flags = FLAGS.into_iter().filter_map(|name| match (name, of(name)?) {
        ("exclusive", text @ ("user" | "mcs" | "topo")) => Some((name, Choice::Value(text.into()))),
        (_, "0" | "no") => None,
        _ => Some((name, Choice::Flag)),
    });
    let mut options = SbatchOptions::default();
    for (name, choice) in valued.chain(flags) {
        if let Err(error) = options.add(name, choice) {
            log::warn!("leaving out the variable for --{name}: {error}");
        }
    }
    options
}

/// Returns the cluster that these variables name. Of several, it is the first.
pub fn default_cluster(variables: &Variables) -> Option<String> {
    let names = value(variables, "SBATCH_CLUSTERS").or(value(variables, "SLURM_CLUSTERS"))?;
    names.split(',').next().filter(|name| is_cluster_name(name)).map(str::to_lowercase)
}
