//! The evaluations that a program asks of Hugging Face's Trainer after the training.
//!
//! The Trainer names them as it does those during the training, whatever their data set or model. So
//! a test set's loss would pass for the last loss on the validation set.

use std::collections::BTreeMap;

use labq_core::curve::Curve;

/// The metric with which a training ends, as `trainer_state.json` names it.
pub const END_OF_TRAINING: &str = "train_runtime";
/// The ends of the names of the metrics that say how long an evaluation took.
const TIMINGS: [&str; 3] = ["runtime", "_per_second", "_time"];

/// The values of all evaluations at one step, in their order, by metric.
#[derive(Debug, Clone, Default)]
pub struct Evaluations {
    step: f64,
    values: BTreeMap<String, Vec<f64>>,
}

impl Evaluations {
    pub fn step(&self) -> Option<f64> {
        (!self.values.is_empty()).then_some(self.step)
    }

    /// Notes a value, and forgets those of any other step.
    pub fn note(&mut self, metric: &str, step: f64, value: f64) {
        if step != self.step {
            *self = Self { step, values: BTreeMap::new() };
        }
        if !TIMINGS.iter().any(|ending| metric.ends_with(ending)) {
            self.values.entry(metric.to_owned()).or_default().push(value);
        }
    }

    /// Adds them to the curves of a training that has ended. A metric that has values from the
    /// training keeps those, and gets `final/`, `final_2/` and so on for these.
    pub fn add_as_final<Key: Ord>(
        &self,
        curves: &mut BTreeMap<Key, Curve>,
        key: impl Fn(String) -> Key,
    ) {
        for (metric, values) in &self.values {
            let last = curves.get(&key(metric.clone())).and_then(|curve| curve.points().last());
            // A value at step 0 is of the untrained model.
            let first_number = usize::from(last.is_some_and(|&(step, _)| step > 0.0));
            for (number, &value) in (first_number..).zip(values) {
                let name = match number {
                    0 => metric.clone(),
                    1 => format!("final/{metric}"),
                    _ => format!("final_{number}/{metric}"),
                };
                curves.entry(key(name)).or_default().record(Some(self.step), value);
            }
        }
    }
}
