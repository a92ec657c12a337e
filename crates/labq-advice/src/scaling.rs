//! Compares trials with different resources, to find which request is worth making.

use labq_core::gpu::GpuAmount;
use labq_core::units::Seconds;
use labq_core::usage::Throughput;
use serde::Serialize;

/// The price of a GPU in cores. Clusters hand out about this many cores with each GPU.
const CORES_PER_GPU: f64 = 12.0;
/// The price factor of staging, which takes disk space and time before each run. With this value,
/// staging pays off from 10% more speed.
const STAGING_PRICE: f64 = 1.2;

/// The resources that a trial asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct TrialResources {
    pub gpus: u32,
    /// How many runs share the GPU. Each has the `cpus`, and their speeds are added up.
    pub runs_per_gpu: u32,
    pub cpus: u32,
    pub staged: bool,
}

impl TrialResources {
    /// Returns the value of `gpus` for each run. A share is rounded down to three decimals.
    pub fn gpu_amount(&self) -> GpuAmount {
        GpuAmount((1000.0 * f64::from(self.gpus) / f64::from(self.runs_per_gpu)).floor() / 1000.0)
    }

    /// Returns the cores of all its runs together.
    fn cores(&self) -> f64 {
        f64::from(self.cpus) * f64::from(self.runs_per_gpu)
    }
}

/// One timed run with a particular request.
#[derive(Debug, Clone)]
pub struct Trial {
    pub request: TrialResources,
    /// The trial's duration, or `None` if it was stopped before it finished.
    pub took: Option<Seconds>,
    pub throughput: Option<Throughput>,
}

/// How speed changes with resources, and which request is best.
#[derive(Debug, Clone, PartialEq)]
pub struct Scaling {
    /// The unit of work: a whole `run`, or what the program counts.
    pub unit: String,
    /// The requests that have a speed, the smallest first.
    pub points: Vec<Point>,
    pub best: TrialResources,
}

/// The speed and cost of one request.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Point {
    #[serde(flatten)]
    pub request: TrialResources,
    /// The speed in units of work per second.
    pub speed: f64,
    /// The speed relative to the first point.
    pub speedup: f64,
    /// The core time for each unit of work.
    pub core_seconds: f64,
    /// The GPU time for each unit of work.
    pub gpu_seconds: f64,
}

/// Compares the trials, or returns `None` if none has a speed. Of several trials of one request,
/// the median counts.
pub fn compare(trials: &[Trial]) -> Option<Scaling> {
    let counted = trials
        .iter()
        .find_map(|trial| trial.throughput.as_ref().filter(|rate| rate.per_second().is_some()));
    // Whole runs are compared if all finished, since people wait for start-up too.
    let is_any_stopped = trials.iter().any(|trial| trial.took.is_none());
    let unit = if is_any_stopped { counted.map(|rate| &rate.unit) } else { None };
    let speed = |trial: &Trial| match unit {
        Some(unit) => trial.throughput.as_ref().filter(|rate| rate.unit == *unit)?.per_second(),
        None => trial.took.filter(|took| took.0 > 0.0).map(|took| 1.0 / took.0),
    };
    let mut speeds: Vec<(TrialResources, f64)> =
        trials.iter().filter_map(|trial| Some((trial.request, speed(trial)?))).collect();
    speeds.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));

    let mut points: Vec<Point> = Vec::new();
    for same in speeds.chunk_by(|a, b| a.0 == b.0) {
        let request = same[0].0;
        // The speeds are sorted, so this is their median.
        let median = same[(same.len() - 1) / 2].1.midpoint(same[same.len() / 2].1);
        let speed = median * f64::from(request.runs_per_gpu);
        points.push(Point {
            request,
            speed,
            speedup: points.first().map_or(1.0, |first| speed / first.speed),
            core_seconds: request.cores() / speed,
            gpu_seconds: f64::from(request.gpus) / speed,
        });
    }
    let best = points.iter().rev().max_by(|a, b| a.score().total_cmp(&b.score()))?.request;
    Some(Scaling { unit: unit.map_or("run", String::as_str).to_owned(), points, best })
}

impl Point {
    /// Returns speed times efficiency. By this score, twice the resources must give 1.41 times the
    /// speed.
    fn score(&self) -> f64 {
        let TrialResources { gpus, staged, .. } = self.request;
        let price = self.request.cores() + f64::from(gpus) * CORES_PER_GPU;
        self.speed * self.speed / (price * if staged { STAGING_PRICE } else { 1.0 })
    }
}

/// Returns 1, 2, 4 and so on below `most`, and then `most` itself.
pub fn doublings(most: u32) -> Vec<u32> {
    let powers = std::iter::successors(Some(1u32), |n| n.checked_mul(2));
    powers.take_while(|&n| n < most).chain([most]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trial(gpus: u32, cpus: u32, staged: bool, seconds: f64) -> Trial {
        Trial {
            request: TrialResources { gpus, runs_per_gpu: 1, cpus, staged },
            took: Some(Seconds(seconds)),
            throughput: None,
        }
    }

    #[test]
    fn cores_are_recommended_where_gpus_did_not_help() {
        let times = [(1, 1, 400.0), (4, 1, 400.0), (1, 8, 133.0), (4, 8, 125.0), (1, 16, 128.0)];
        let scaling = compare(&times.map(|(gpus, cpus, s)| trial(gpus, cpus, false, s))).unwrap();
        assert_eq!(
            scaling.best,
            TrialResources { gpus: 1, runs_per_gpu: 1, cpus: 8, staged: false }
        );
        assert_eq!((scaling.points[3].speedup, scaling.points[3].gpu_seconds), (1.0, 1600.0));
    }

    #[test]
    fn staging_must_gain_more_than_noise_and_the_median_counts() {
        let with = |staged: &[f64]| {
            let staged = staged.iter().map(|&seconds| trial(0, 2, true, seconds));
            compare(&staged.chain([trial(0, 2, false, 100.0)]).collect::<Vec<_>>()).unwrap().best
        };
        assert!(with(&[80.0]).staged && !with(&[97.0]).staged && !with(&[50.0, 98.0, 99.0]).staged);
    }

    #[test]
    fn trials_that_were_stopped_are_compared_by_their_counts() {
        let stopped = |cpus, amount| Trial {
            took: None,
            throughput: Some(Throughput { unit: "step".into(), amount, ms: 10_000 }),
            ..trial(0, cpus, false, 0.0)
        };
        let scaling = compare(&[stopped(2, 190.0), stopped(1, 100.0), stopped(4, 0.0)]).unwrap();
        assert_eq!(
            (scaling.unit.as_str(), scaling.best.cpus, scaling.points.len()),
            ("step", 2, 2)
        );
        assert_eq!(compare(&[stopped(1, 0.0)]), None);
    }
}
