//! Means, and how sure they are.

use std::cell::RefCell;
use std::collections::HashMap;

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The size, mean and standard deviation of a sample.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Stats {
    pub n: usize,
    pub mean: f64,
    /// The sample standard deviation, with n - 1. A single value has none.
    pub sd: Option<f64>,
}

impl Stats {
    /// Returns the statistics of the values, or `None` if there are none. All must be finite.
    pub fn of(values: &[f64]) -> Option<Self> {
        let n = values.len();
        let first = *values.first()?;
        // Summing differences from the first value gives equal values exactly their value as the
        // mean, and no spread.
        let mean = first + values.iter().map(|value| (value - first) / n as f64).sum::<f64>();
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Some(Self { n, mean, sd: (n > 1).then(|| (squares / (n - 1) as f64).sqrt()) })
    }

    /// Returns the 95% interval of the mean, by Student's t.
    pub fn ci95(&self) -> Option<(f64, f64)> {
        thread_local! {
            /// The quantiles found so far, by sample size. Each takes a search, and a band needs
            /// one for each of its steps.
            static QUANTILES: RefCell<HashMap<usize, Option<f64>>> = RefCell::default();
        }
        let find = || quantile(self.n as f64 - 1.0);
        let t = QUANTILES.with_borrow_mut(|known| *known.entry(self.n).or_insert_with(find))?;
        let half = t * self.variance_of_mean()?.sqrt();
        Some((self.mean - half, self.mean + half))
    }

    /// Returns the 95% interval of this mean minus the other, by Welch's method, which assumes no
    /// common variance.
    pub fn ci95_of_lead(&self, other: &Self) -> Option<(f64, f64)> {
        let (ours, theirs) = (self.variance_of_mean()?, other.variance_of_mean()?);
        let lead = self.mean - other.mean;
        let both = ours + theirs;
        if both == 0.0 {
            return Some((lead, lead));
        }
        let part = |variance: f64, n: usize| (variance / both).powi(2) / (n - 1) as f64;
        let half = quantile(1.0 / (part(ours, self.n) + part(theirs, other.n)))? * both.sqrt();
        Some((lead - half, lead + half))
    }

    fn variance_of_mean(&self) -> Option<f64> {
        self.sd.map(|sd| sd * sd / self.n as f64).filter(|variance| variance.is_finite())
    }
}

/// Returns the 97.5% quantile of Student's t with these degrees of freedom.
fn quantile(freedom: f64) -> Option<f64> {
    StudentsT::new(0.0, 1.0, freedom).ok().map(|t| t.inverse_cdf(0.975))
}
