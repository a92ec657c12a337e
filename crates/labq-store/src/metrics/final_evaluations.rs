//! The evaluations that a program asks of Hugging Face's Trainer after the training.
//!
//! The Trainer names them as it does those during the training, whatever their data set. So a test
//! set's loss would pass for the last loss on the validation set.

use std::collections::BTreeMap;

use labq_core::curve::Curve;

/// The metric with which a training ends, as `trainer_state.json` names it.
pub const END_OF_TRAINING: &str = "train_runtime";
/// The ends of the names of the metrics that differ each time.
const TIMINGS: [&str; 3] = ["runtime", "_per_second", "_time"];
/// A program that evaluates more often than this at one step is no ordinary use of the Trainer.
const MOST_EVALUATIONS: usize = 100;

/// The evaluations at the latest step of a file.
#[derive(Debug, Clone, Default)]
pub struct FinalEvaluations {
    step: f64,
    all: Vec<BTreeMap<String, f64>>,
}

impl FinalEvaluations {
    pub fn step(&self) -> Option<f64> {
        (!self.all.is_empty()).then_some(self.step)
    }

    /// Notes a value. A metric that comes again begins the next evaluation.
    pub fn note(&mut self, metric: &str, step: f64, value: f64) {
        if step != self.step {
            *self = Self { step, all: Vec::new() };
        }
        let is_next = self.all.last().is_none_or(|latest| latest.contains_key(metric));
        if is_next && self.all.len() < MOST_EVALUATIONS {
            self.all.push(BTreeMap::new());
        }
        if let Some(latest) = self.all.last_mut() {
            latest.insert(metric.to_owned(), value);
        }
    }

    /// Adds them to the curves of the training. One whose scores are on those curves is of the last
    /// or the best model, on the same data. Any other gets metrics of its own, under `final/`.
    pub fn add_to<Key: Ord>(&self, curves: &mut BTreeMap<Key, Curve>, key: impl Fn(String) -> Key) {
        let mut others = 0;
        for evaluation in &self.all {
            let is_new = |(metric, value): (&String, &f64)| {
                let is_same = |point: &(f64, f64)| point.1.to_bits() == value.to_bits();
                let curve = curves.get(&key(metric.clone()));
                !TIMINGS.iter().any(|ending| metric.ends_with(ending))
                    && curve.is_some_and(|curve| !curve.points().iter().any(is_same))
            };
            let mut prefix = String::new();
            if evaluation.iter().any(is_new) {
                others += 1;
                prefix = if others == 1 { "final/".into() } else { format!("final_{others}/") };
            }
            for (metric, &value) in evaluation {
                let curve = curves.entry(key(format!("{prefix}{metric}"))).or_default();
                curve.record(Some(self.step), value);
            }
        }
    }
}
