//! `labq ludwig-status`.

use std::ffi::OsString;

use labq_core::text::{one_line, printable};
use labq_node::host_info::HostInfo;
use labq_ssh::Ssh;

use super::flags::{self, StatusFlags};
use crate::failure::{Outcome, Result};
use crate::hosts::gpu_holder;
use crate::ludwig::failures::{self, Failure};
use crate::ludwig::workers;
use crate::project::Project;
use crate::ui;

#[derive(Debug, clap::Args)]
#[command(disable_help_flag = true)]
pub struct StatusArgs {
    /// Its flags; `labq ludwig-status --help` lists them
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    flags: Vec<OsString>,
}

impl StatusArgs {
    /// Parses the flags. Exits on a usage error.
    pub fn read(self) -> StatusFlags {
        flags::read("ludwig-status", self.flags)
    }

    pub fn run(self) -> Result<Outcome> {
        let flags = self.read();
        let project = Project::from_current_dir()?;
        let (target, drive) =
            workers::find(&project, flags.ludwig_data.as_deref(), flags.worker.as_deref())?;
        let hosts: Vec<_> = target.hosts.iter().map(|host| (host, target.drive.as_ref())).collect();
        let width = target.hosts.iter().map(|host| host.name().len()).max().unwrap_or(0);
        let failures = failures::by_worker(&drive);
        let mut last_failures = Vec::new();
        for (host, info) in target.hosts.iter().zip(Ssh::new()?.query_host_info(&hosts)) {
            let state = info.map_or_else(
                |error| format!("unreachable: {}", error.in_one_line()),
                |info| describe(&info),
            );
            let failed = failures.get(host.name()).map_or(&[][..], Vec::as_slice);
            ui::result(format_args!("{:width$}  {state}{}", host.name(), describe_last(failed)))?;
            last_failures.extend(failed.last());
        }
        if let Some(Failure { project, id, .. }) = last_failures.iter().max_by_key(|it| it.at) {
            let path = printable(&project.to_string_lossy());
            ui::say(format_args!("`labq -C {path} logs {id}` shows the log of the last failure."));
        }
        Ok(Outcome::Success)
    }
}

/// Returns the end of a worker's line, which is empty if no run has failed there.
fn describe_last(failures: &[Failure]) -> String {
    let Some(Failure { project, id, at, cause }) = failures.last() else { return String::new() };
    let project = printable(&project.file_name().unwrap_or_default().to_string_lossy());
    let (number, age, cause) = (failures.len(), ui::age(*at), one_line(cause));
    format!("; {number} failed, last {id} of {project}, {age} ago: {cause}")
}

fn describe(info: &HostInfo) -> String {
    let runs = match (info.running, info.queued) {
        (0, 0) => "idle".to_owned(),
        (running, queued) => format!("{running} running, {queued} queued"),
    };
    let gpus = info
        .gpus
        .iter()
        .map(|usage| format!("GPU {}: {}", usage.state.gpu.index, gpu_holder(usage)));
    let faults = info.faults.iter().map(|fault| format!("unhealthy: {}", printable(fault)));
    [runs].into_iter().chain(gpus).chain(faults).collect::<Vec<_>>().join("; ")
}
