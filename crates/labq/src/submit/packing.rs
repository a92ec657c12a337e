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

/// One job's part.
#[derive(Debug, Serialize)]
pub struct Packing<'a> {
    job: &'a str,
    runs: u32,
    slurm_jobs: u32,
    side_by_side: u32,
    in_a_row: u32,
    pieces: u32,
    spares: u32,
    /// Unknown for a job with no `time`.
    idle_gpu_hours: Option<f64>,
    /// The arguments of each call.
    sbatch: Vec<Vec<String>>,
    script: &'a str,
    #[serde(skip)]
    after: &'a [String],
}

pub fn of<'a>(preview: &'a Preview, jobs: &[&'a Job]) -> Vec<Packing<'a>> {
    let Preview { cluster, scripts, .. } = preview;
    let parts = jobs.iter().zip(&cluster.worker_specs).zip(scripts).enumerate();
    let packing =
        |(position, ((job, shape), script)): (usize, ((&&'a Job, &WorkerSpec), &'a String))| {
            let groups = || cluster.groups.iter().filter(|group| group.job == position);
            let runs = groups().map(|group| group.runs.len() as u32).sum::<u32>();
            let held =
                f64::from(runs.div_ceil(shape.runs_in_parallel)) * f64::from(shape.held_gpus);
            let idle = held - f64::from(runs) * f64::from(shape.gpus);
            Packing {
                job: &job.name,
                runs,
                slurm_jobs: groups().map(|group| group.workers).sum(),
                side_by_side: shape.runs_in_parallel,
                in_a_row: shape.runs_in_series,
                pieces: shape.segments,
                spares: shape.extra_jobs,
                idle_gpu_hours: job
                    .resources
                    .time
                    .map(|time| idle * time.0 / 3600.0)
                    .filter(|_| shape.gpus > 0),
                sbatch: groups().map(|group| first_call(cluster, group, shape)).collect(),
                script,
                after: &job.after,
            }
        };
    parts.map(packing).collect()
}

fn first_call(cluster: &ClusterPlan, group: &WorkerGroup, shape: &WorkerSpec) -> Vec<String> {
    script::options(group, shape, group.share.min(cluster.max_array), &[], None)
}

impl Packing<'_> {
    fn summary(&self, piece: Option<Seconds>) -> String {
        let mut parts = vec![format!(
            "{} in up to {}",
            count(self.runs, "run"),
            count(self.slurm_jobs, "Slurm job")
        )];
        parts.extend(
            (self.side_by_side > 1).then(|| format!("{} side by side in each", self.side_by_side)),
        );
        parts.extend(
            (self.in_a_row > 1).then(|| format!("with time for {} in a row", self.in_a_row)),
        );
        let piece = piece.filter(|_| self.pieces > 1);
        parts.extend(
            piece.map(|piece| format!("each run in {} of {piece}", count(self.pieces, "piece"))),
        );
        parts.extend((self.spares > 0).then(|| format!("with {} to spare for each", self.spares)));
        parts.extend(
            (!self.after.is_empty())
                .then(|| format!("after the Slurm jobs of {}", self.after.join(" and "))),
        );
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

pub fn show(preview: &Preview, jobs: &[&Job]) -> io::Result<()> {
    for (packing, shape) in of(preview, jobs).iter().zip(&preview.cluster.worker_specs) {
        ui::result(format_args!("\n{}", packing.summary(shape.segment)))?;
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
