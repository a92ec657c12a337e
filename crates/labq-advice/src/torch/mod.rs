//! Checks whether a build of torch works on a GPU and its driver, and which build would.

mod arch;
mod build;
mod gpu;
mod install;
pub mod placement;
mod tables;
#[cfg(test)]
mod tests;
mod version;

pub use build::{Build, Level, Verdict};
pub use gpu::GpuModel;
pub use version::Version;

use crate::finding::{Finding, Severity};

impl Level {
    /// Returns a finding of this level about `build`. `on` names the GPUs, or is empty.
    fn finding(self, build: &Build, on: &str, reason: &str) -> Finding {
        let on = if on.is_empty() { String::new() } else { format!(" on {on}") };
        let torch = format!("torch {}", build.name);
        let (severity, code, claim) = match self {
            Self::Works => (Severity::Note, "torch-works", format!("{torch} works{on}")),
            Self::Unknown => (
                Severity::Note,
                "torch-unknown",
                format!("it is unknown whether {torch} works{on}"),
            ),
            Self::MayFail => (Severity::Warning, "torch-may-fail", format!("{torch} may fail{on}")),
            Self::CannotWork => {
                (Severity::Error, "torch-cannot-work", format!("{torch} cannot work{on}"))
            }
        };
        Finding::new(severity, code, format!("{claim}: {reason}"), "")
    }
}

/// Returns one finding for each GPU with its own driver, or one for `driver` if there is no GPU.
pub fn check(build: &Build, gpus: &[GpuModel], driver: Option<&Version>) -> Vec<Finding> {
    let advice = install::advice(&gpus.iter().collect::<Vec<_>>(), driver, build.python.as_ref());
    let judge = |gpu: Option<&GpuModel>| {
        let Verdict { level, reason } =
            build.judge(gpu, gpu.map_or(driver, |gpu| gpu.driver.as_ref()));
        let on = gpu.map_or("some GPUs", |gpu| &gpu.name);
        let on = if gpu.is_none() && level != Level::Works { "" } else { on };
        let fix = match level {
            Level::Works => "",
            Level::Unknown if gpu.is_some_and(|gpu| gpu.capability.is_none()) => {
                "name the model in full, or give its compute capability, as in --gpu 8.6"
            }
            Level::Unknown if build.has_cuda() => "",
            Level::Unknown => "install it and leave --torch out, and labq reads the build itself",
            Level::MayFail | Level::CannotWork => &advice,
        };
        Finding { fix: fix.to_owned(), ..level.finding(build, on, &reason) }
    };
    let mut findings: Vec<Finding> = gpus.iter().map(Some).map(judge).collect();
    if gpus.is_empty() {
        findings.push(judge(None));
    }
    let has_only_notes = findings.iter().all(|finding| finding.severity == Severity::Note);
    if has_only_notes && gpus.iter().any(|gpu| gpu.capability.is_some()) {
        findings.push(Finding::note("torch-newest", "in case you want another build", advice));
    }
    findings
}
