//! Which request is worth making, from trials of several.

use labq_core::units::Seconds;
use labq_core::usage::Throughput;
use serde::Serialize;

/// As clusters reckon it: a GPU comes with about so many cores.
const CORES_PER_GPU: f64 = 12.0;
/// Staging takes time before each run, and room. This makes it worth that from a tenth more speed.
const STAGING: f64 = 1.2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct TrialResources {
    pub gpus: u32,
    pub cpus: u32,
    pub staged: bool,
}

#[derive(Debug, Clone)]
pub struct Trial {
    pub request: TrialResources,
    /// `None` if it was stopped first.
    pub took: Option<Seconds>,
    pub throughput: Option<Throughput>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Scaling {
    /// Of work: a whole `run`, or what the program counts.
    pub unit: String,
    /// The smallest request first. Those without a speed are left out.
    pub points: Vec<Point>,
    pub best: TrialResources,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Point {
    #[serde(flatten)]
    pub request: TrialResources,
    /// In units a second.
    pub speed: f64,
    /// Over the first point.
    pub speedup: f64,
    /// For each unit.
    pub core_seconds: f64,
    pub gpu_seconds: f64,
}

/// `None` if no trial has a speed. Of several trials of one request, the median counts.
pub fn compare(trials: &[Trial]) -> Option<Scaling> {
    let counted = trials
        .iter()
        .find_map(|trial| trial.throughput.as_ref().filter(|h| h.per_second().is_some()));
    // Whole runs are what people wait for, start-up and all.
    let unit = counted.filter(|_| trials.iter().any(|trial| trial.took.is_none())).map(|h| &h.unit);
    let speed = |trial: &Trial| match unit {
        Some(unit) => trial.throughput.as_ref().filter(|h| h.unit == *unit)?.per_second(),
        None => trial.took.filter(|took| took.0 > 0.0).map(|took| 1.0 / took.0),
    };
    let mut speeds: Vec<(TrialResources, f64)> =
        trials.iter().filter_map(|trial| Some((trial.request, speed(trial)?))).collect();
    speeds.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));

    let mut points: Vec<Point> = Vec::new();
    for same in speeds.chunk_by(|a, b| a.0 == b.0) {
        let (request, speed) =
            (same[0].0, same[(same.len() - 1) / 2].1.midpoint(same[same.len() / 2].1));
        points.push(Point {
            request,
            speed,
            speedup: points.first().map_or(1.0, |first| speed / first.speed),
            core_seconds: f64::from(request.cpus) / speed,
            gpu_seconds: f64::from(request.gpus) / speed,
        });
    }
    let best = points.iter().rev().max_by(|a, b| a.worth().total_cmp(&b.worth()))?.request;
    Some(Scaling { unit: unit.map_or("run", String::as_str).to_owned(), points, best })
}

impl Point {
    /// Speed times efficiency. By this, twice the resources must give 1.41 times the speed.
    fn worth(&self) -> f64 {
        let TrialResources { gpus, cpus, staged } = self.request;
        let price = f64::from(cpus) + f64::from(gpus) * CORES_PER_GPU;
        self.speed * self.speed / (price * if staged { STAGING } else { 1.0 })
    }
}

/// 1, 2, 4 and so on, and `most` itself.
pub fn doublings(most: u32) -> Vec<u32> {
    let powers = std::iter::successors(Some(1u32), |n| n.checked_mul(2));
    powers.take_while(|&n| n < most).chain([most]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trial(gpus: u32, cpus: u32, staged: bool, seconds: f64) -> Trial {
        Trial {
            request: TrialResources { gpus, cpus, staged },
            took: Some(Seconds(seconds)),
            throughput: None,
        }
    }

    #[test]
    fn cores_are_recommended_where_gpus_did_not_help() {
        let times = [(1, 1, 400.0), (4, 1, 400.0), (1, 8, 133.0), (4, 8, 125.0), (1, 16, 128.0)];
        let scaling = compare(&times.map(|(gpus, cpus, s)| trial(gpus, cpus, false, s))).unwrap();
        assert_eq!(scaling.best, TrialResources { gpus: 1, cpus: 8, staged: false });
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
