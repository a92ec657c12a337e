//! A least-squares fit of the runs' values, as a constant plus one term for each factor's level.

use statrs::distribution::{ContinuousCDF, FisherSnedecor};

use super::factor::Factor;
use crate::stats::Stats;
use crate::summary::Row;

/// A count of runs that is smaller than this is a rounding error.
const NEARLY_NO_RUNS: f64 = 1e-7;

/// The normal equations. Term 0 is the constant, and each level of each factor has a term.
#[derive(Debug)]
pub struct Model {
    /// The factor of each term, or `None` for the constant.
    owners: Vec<Option<usize>>,
    /// The number of runs that have both of two terms.
    counts: Vec<Vec<f64>>,
    /// For each term, the sum of its runs' deviations from the mean of all runs.
    sums: Vec<f64>,
    /// The sum of all squared deviations.
    variation: f64,
    runs: usize,
    /// What all terms explain together.
    whole: Part,
}

/// What some terms explain.
#[derive(Debug, Clone, Copy, Default)]
pub struct Part {
    /// The share of the variation. It is not finite if there is no variation to measure.
    pub share: f64,
    /// The number of those terms that the others do not determine.
    pub freedom: usize,
}

impl Model {
    pub fn new(factors: &[Factor], rows: &[Row]) -> Self {
        let (mut owners, mut first_terms) = (vec![None], Vec::new());
        for (position, factor) in factors.iter().enumerate() {
            first_terms.push(owners.len());
            owners.extend(factor.labels.iter().map(|_| Some(position)));
        }
        let each_run = rows.iter().filter_map(|row| row.stats).flat_map(|it| vec![it.mean; it.n]);
        let overall = Stats::of(&each_run.collect::<Vec<_>>());
        let (runs, mean) = overall.map_or((0, 0.0), |stats| (stats.n, stats.mean));

        let mut counts = vec![vec![0.0; owners.len()]; owners.len()];
        let (mut sums, mut variation) = (vec![0.0; owners.len()], 0.0);
        for (at, row) in rows.iter().enumerate() {
            let Some(stats) = row.stats else { continue };
            let (n, deviation) = (stats.n as f64, stats.mean - mean);
            variation += n * deviation.powi(2) + (n - 1.0) * stats.sd.unwrap_or(0.0).powi(2);
            let own =
                factors.iter().zip(&first_terms).map(|(it, first)| first + it.level_of_row[at]);
            let terms: Vec<usize> = own.chain([0]).collect();
            for &term in &terms {
                sums[term] += n * deviation;
                for &other in &terms {
                    counts[term][other] += n;
                }
            }
        }
        let mut model = Self { owners, counts, sums, variation, runs, whole: Part::default() };
        model.whole = model.fit(|_| true);
        model
    }

    /// Returns what a factor explains beyond all the others.
    pub fn own_part(&self, factor: usize) -> Part {
        let others = self.fit(|owner| owner != Some(factor));
        Part {
            share: (self.whole.share - others.share).clamp(0.0, 1.0),
            freedom: self.whole.freedom.saturating_sub(others.freedom),
        }
    }

    /// Returns whether there are more runs than terms. Otherwise the terms explain any values.
    pub fn has_spare_runs(&self) -> bool {
        self.runs > self.whole.freedom
    }

    /// Returns whether noise alone would give such a part more than one time in twenty, by the F
    /// test.
    pub fn may_be_chance(&self, part: Part) -> bool {
        let (freedom, spare) = (part.freedom as f64, self.runs as f64 - self.whole.freedom as f64);
        // The floor keeps rounding errors from passing for effects when there is no noise.
        let noise = (1.0 - self.whole.share).max(1e-12) / spare;
        let ratio = part.share / freedom / noise;
        !FisherSnedecor::new(freedom, spare).is_ok_and(|f| ratio.is_finite() && f.cdf(ratio) > 0.95)
    }

    /// Returns whether each level of a factor meets the levels of the others in equal proportions.
    pub fn is_balanced(&self) -> bool {
        let terms = || self.owners.iter().enumerate();
        let counts = &self.counts;
        terms().all(|(a, ours)| {
            terms().filter(|(_, theirs)| *theirs != ours).all(|(b, _)| {
                (counts[a][b] * counts[0][0] - counts[0][a] * counts[0][b]).abs() < 0.5
            })
        })
    }

    /// Fits the terms of the chosen owners, by Gaussian elimination.
    fn fit(&self, is_chosen: impl Fn(Option<usize>) -> bool) -> Part {
        let (mut counts, mut sums) = (self.counts.clone(), self.sums.clone());
        let (mut explained, mut freedom) = (0.0, 0);
        for (term, &owner) in self.owners.iter().enumerate() {
            let (pivot, sum) = (counts[term].clone(), sums[term]);
            if !is_chosen(owner) || pivot[term] < NEARLY_NO_RUNS {
                continue;
            }
            explained += sum * sum / pivot[term];
            freedom += 1;
            for (later, later_sum) in counts.iter_mut().zip(&mut sums).skip(term + 1) {
                let ratio = later[term] / pivot[term];
                *later_sum -= ratio * sum;
                for (count, above) in later.iter_mut().zip(&pivot) {
                    *count -= ratio * above;
                }
            }
        }
        let share = if self.variation.is_normal() { explained / self.variation } else { f64::NAN };
        Part { share, freedom }
    }
}
