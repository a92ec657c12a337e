//! The tree-structured Parzen estimator, with one joint density over all parameters.
//!
//! It fits one density to the best few configurations and another to the rest. It then samples from
//! the first, and prefers the points at which that is highest against the second.

use std::f64::consts::TAU;

use fastrand::Rng;

use super::{Distribution, Observation, Outcome, Space};
use crate::goal::Goal;

/// How many runs must have shown something before they are learned from.
const MIN_OBSERVATIONS: usize = 8;
/// The part of those runs that counts as good, and the most that do.
const GOOD_PART: f64 = 0.15;
const MAX_GOOD: usize = 25;
const CANDIDATES: usize = 24;
/// The chance that a kernel forgets its point's choice.
const BLUR: f64 = 0.3;
/// The weight of the uniform density, which keeps the whole space in play.
const PRIOR_WEIGHT: f64 = 0.5;

type Point = Vec<f64>;

/// Returns points that are worth trying, the best first, or none if too little is known.
pub fn propose(
    space: &Space,
    goal: Goal,
    known: Vec<(Point, &Observation)>,
    rng: &mut Rng,
) -> Vec<Point> {
    let informative = known.iter().filter(|(_, it)| it.last.is_some() || it.is_bad()).count();
    // A run under way counts among the rest, which keeps runs that start together apart.
    let (mut ranked, unranked): (Vec<_>, Vec<_>) =
        known.into_iter().partition(|(_, it)| it.outcome != Outcome::Running && !it.is_bad());
    if informative < MIN_OBSERVATIONS || ranked.is_empty() {
        return Vec::new();
    }
    let value = |observation: &Observation| observation.last.unwrap_or_default();
    // A stopped run stands with the value at its rung, which it would mostly have bettered.
    ranked.sort_by(|(_, a), (_, b)| goal.order(value(a), value(b)));
    let good_count =
        ((informative as f64 * GOOD_PART).ceil() as usize).min(MAX_GOOD).min(ranked.len());
    let mut points = ranked.into_iter().chain(unranked).map(|(point, _)| point);
    let best: Vec<Point> = points.by_ref().take(good_count).collect();
    let rest: Vec<Point> = points.collect();

    // The best point weighs most.
    let good = Density::fit(space, best, informative, |rank| 1.0 / (rank as f64 + 1.0).sqrt());
    let bad = Density::fit(space, rest, informative, |_| 1.0);
    let mut candidates: Vec<(f64, Point)> = Vec::new();
    for _ in 0..CANDIDATES {
        // A point is judged where its values will really lie.
        let Some(point) = space.locate(&space.values_at(&good.sample(rng))) else { continue };
        candidates.push((good.at(&point) / bad.at(&point), point));
    }
    candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
    candidates.into_iter().map(|(_, point)| point).collect()
}

/// How the density around a point falls off along one parameter.
#[derive(Debug, Clone, Copy)]
enum Kernel {
    /// A normal distribution with this deviation, which is cut off at 0 and 1.
    Normal(f64),
    /// One of so many choices. With the chance [`BLUR`] it is any, and otherwise the point's own.
    Choice(f64),
}

impl Kernel {
    fn sample(self, centre: f64, rng: &mut Rng) -> f64 {
        match self {
            Self::Choice(_) if rng.f64() < BLUR => rng.f64(),
            Self::Choice(_) => centre,
            Self::Normal(deviation) => loop {
                let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
                let position = centre + deviation * normal;
                if (0.0..=1.0).contains(&position) {
                    break position;
                }
            },
        }
    }

    /// Returns the logarithm of the density at a position, apart from [`Self::scale`].
    fn log_shape(self, centre: f64, position: f64) -> f64 {
        match self {
            Self::Choice(count) if position == centre => (BLUR + (1.0 - BLUR) * count).ln(),
            Self::Choice(_) => BLUR.ln(),
            Self::Normal(deviation) => -0.5 * ((position - centre) / deviation).powi(2),
        }
    }

    /// Returns the factor that makes the density's integral 1.
    fn scale(self, centre: f64) -> f64 {
        let Self::Normal(deviation) = self else { return 1.0 };
        // This logistic curve is within 0.01 of the normal distribution function.
        let below = |end: f64| 1.0 / (1.0 + (-1.702 * (end - centre) / deviation).exp());
        1.0 / (deviation * TAU.sqrt() * (below(1.0) - below(0.0)))
    }
}

/// A mixture of a kernel around each of some points, and of the uniform density.
struct Density {
    /// The kernel of each parameter.
    kernels: Vec<Kernel>,
    components: Vec<Component>,
    /// The sum of all weights, with that of the uniform density.
    total: f64,
}

struct Component {
    centre: Point,
    weight: f64,
    /// The weight times the scales of the kernels.
    height: f64,
}

impl Density {
    /// `weight` gives the weight of the point at each index. The kernels narrow as more is `known`.
    fn fit(space: &Space, points: Vec<Point>, known: usize, weight: impl Fn(usize) -> f64) -> Self {
        let kernel = |(axis, (_, distribution)): (usize, (&str, &Distribution))| {
            let size = distribution.size().map_or(f64::INFINITY, |size| size as f64);
            if let Distribution::Choice(_) = distribution {
                return Kernel::Choice(size);
            }
            let count = points.len().max(1) as f64;
            let mean = points.iter().map(|point| point[axis]).sum::<f64>() / count;
            let variance = points.iter().map(|it| (it[axis] - mean).powi(2)).sum::<f64>() / count;
            // This is half of what Scott's rule gives. It must still reach the next whole number.
            let fitting = 0.5 * variance.sqrt() * count.powf(-0.2);
            Kernel::Normal(fitting.max(0.5 / (known as f64).sqrt()).max(0.4 / size))
        };
        let kernels: Vec<Kernel> = space.iter().enumerate().map(kernel).collect();
        let component = |(index, centre): (usize, Point)| {
            let scale: f64 = kernels.iter().zip(&centre).map(|(it, at)| it.scale(*at)).product();
            Component { centre, weight: weight(index), height: weight(index) * scale }
        };
        let components: Vec<Component> = points.into_iter().enumerate().map(component).collect();
        let total = PRIOR_WEIGHT + components.iter().map(|it| it.weight).sum::<f64>();
        Self { kernels, components, total }
    }

    fn sample(&self, rng: &mut Rng) -> Point {
        let mut left = rng.f64() * self.total;
        for Component { centre, weight, .. } in &self.components {
            left -= weight;
            if left < 0.0 {
                return self
                    .kernels
                    .iter()
                    .zip(centre)
                    .map(|(it, at)| it.sample(*at, rng))
                    .collect();
            }
        }
        self.kernels.iter().map(|_| rng.f64()).collect()
    }

    fn at(&self, point: &[f64]) -> f64 {
        let around = |Component { centre, height, .. }: &Component| {
            let axes = self.kernels.iter().zip(centre).zip(point);
            height * axes.map(|((it, centre), at)| it.log_shape(*centre, *at)).sum::<f64>().exp()
        };
        (PRIOR_WEIGHT + self.components.iter().map(around).sum::<f64>()) / self.total
    }
}
