//! Says how runs would share Slurm jobs, and shows the batch scripts.

use std::io;

use labq_core::job::Job;
use labq_core::slurm::{ClusterPlan, WorkerGroup, WorkerSpec};
use labq_core::text::count;
use labq_core::units::Seconds;
use labq_slurm::script;
use labq_ssh::Preview;
use serde::Serialize;

use crate::ui;

const MOST_CALLS: usize = 8;

/// How the runs of one job are packed into Slurm jobs.
#[derive(Debug, Serialize)]
pub struct Packing<'a> {
    job: &'a str,
    runs: u32,
    slurm_jobs: u32,
    side_by_side: u32,
    in_a_row: u32,
    #[serde(rename = "pieces")]
    segments: u32,
    #[serde(rename = "spares")]
    extra_jobs: u32,
    /// The GPU-hours that are held but not used. They are unknown for a job with no `time`.
    idle_gpu_hours: Option<f64>,
    /// The arguments of each `sbatch` call.
    sbatch: Vec<Vec<String>>,
    script: &'a str,
    #[serde(skip)]
    after: Vec<&'a str>,
}

/// Returns the packing of each job.
pub fn of<'a>(preview: &'a Preview, jobs: &[&'a Job]) -> Vec<Packing<'a>> {
    let Preview { cluster, scripts, .. } = preview;
    let with_specs = jobs.iter().copied().zip(&cluster.worker_specs);
    let mut packings = Vec::new();
    for (position, ((job, spec), script)) in with_specs.zip(scripts).enumerate() {
        let groups = || cluster.groups.iter().filter(|group| group.job == position);
        let runs = groups().map(|group| group.runs.len() as u32).sum::<u32>();
        let held = f64::from(runs.div_ceil(spec.runs_in_parallel)) * f64::from(spec.held_gpus);
        let used = f64::from(runs.div_ceil(job.gpu.runs_per_gpu())) * f64::from(spec.gpus);
        let idle = (held - used) * f64::from(job.node_count());
        let idle_gpu_hours = if spec.gpus > 0 {
            job.resources.time.map(|time| idle * time.0 / 3600.0)
        } else {
            None
        };
        packings.push(Packing {
            job: &job.name,
            runs,
            slurm_jobs: groups().map(|group| group.workers).sum(),
            side_by_side: spec.runs_in_parallel,
            in_a_row: spec.runs_in_series,
            segments: spec.segments,
            extra_jobs: spec.extra_jobs,
            idle_gpu_hours,
            sbatch: groups().map(|group| first_call(cluster, group, spec)).collect(),
            script,
            after: job.earlier_jobs().map(String::as_str).collect(),
        });
    }
    packings
}

/// Returns the `sbatch` arguments of a worker group's first job array.
fn first_call(cluster: &ClusterPlan, group: &WorkerGroup, spec: &WorkerSpec) -> Vec<String> {
    script::options(group, spec, group.share.min(cluster.max_array), &[], None)
}

impl Packing<'_> {
    fn summary(&self, segment: Option<Seconds>) -> String {
        let mut parts = vec![format!(
            "{} in up to {}",
            count(self.runs, "run"),
            count(self.slurm_jobs, "Slurm job")
        )];
        if self.side_by_side > 1 {
            parts.push(format!("{} side by side in each", self.side_by_side));
        }
        if self.in_a_row > 1 {
            parts.push(format!("with time for {} in a row", self.in_a_row));
        }
        if self.segments > 1
            && let Some(segment) = segment
        {
            parts.push(format!("each run in {} of {segment}", count(self.segments, "segment")));
        }
        if self.extra_jobs > 0 {
            parts.push(format!("with {} to spare for each", self.extra_jobs));
        }
        if !self.after.is_empty() {
            parts.push(format!("after the Slurm jobs of {}", self.after.join(" and ")));
        }
        let idle = self
            .idle_gpu_hours
            .map(|hours| format!("; {} idle GPU-hours", (hours * 10.0).round() / 10.0));
        format!(
            "{}: {}{}",
            ui::paint(ui::BOLD, self.job),
            parts.join(", "),
            idle.unwrap_or_default()
        )
    }
}

/// Prints each job's packing, its `sbatch` calls and its batch script.
pub fn show(preview: &Preview, jobs: &[&Job]) -> io::Result<()> {
    for (packing, spec) in of(preview, jobs).iter().zip(&preview.cluster.worker_specs) {
        ui::result(format_args!("\n{}", packing.summary(spec.segment)))?;
        for arguments in packing.sbatch.iter().take(MOST_CALLS) {
            ui::result(format_args!("  sbatch {} {}.sh", arguments.join(" "), packing.job))?;
        }
        if let more @ 1.. = packing.sbatch.len().saturating_sub(MOST_CALLS) {
            ui::result(format_args!("  and {more} more"))?;
        }
        ui::result(format_args!("\n{}", packing.script.trim_end()))?;
    }
    Ok(())
}
