//! What a search knows of one of its configurations.

use serde::{Deserialize, Serialize};

use super::Search;
use crate::curve::{Curves, Steps};
use crate::value::Params;

pub(super) const MAX_OTHER_METRICS: usize = 30;

/// How far a configuration's run has got.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It has not ended, or it was interrupted.
    #[default]
    Running,
    Finished,
    /// It fell behind at its last rung. What it did after that does not count, so that a search
    /// does not depend on how quickly a run was stopped.
    Stopped,
    Failed,
}

/// A configuration with what its run has reported. A value is `None` if it is NaN or infinite.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Observation {
    pub config: u32,
    pub params: Params,
    pub outcome: Outcome,
    /// How many values of the metric there are.
    pub length: u32,
    /// The latest value.
    pub last: Option<f64>,
    /// The step of the latest value, unless each attempt numbers its values anew.
    pub last_step: Option<f64>,
    /// The value at each rung that the run has reached.
    pub rungs: Vec<Option<f64>>,
    /// How many of those rungs it has passed.
    pub passed: usize,
    /// The names of the run's metrics, if the search's is not among them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_metrics: Vec<String>,
}

impl Observation {
    /// Returns the observation of a run that has reported nothing yet.
    pub fn new(config: u32, params: Params) -> Self {
        Self { config, params, ..Self::default() }
    }

    /// Whether the run has failed, or has ended without a finite value.
    pub fn is_bad(&self) -> bool {
        match self.outcome {
            Outcome::Running => false,
            Outcome::Finished | Outcome::Stopped => self.last.is_none(),
            Outcome::Failed => true,
        }
    }
}

impl Search {
    /// Returns `earlier` with the values of an attempt that goes on from there.
    pub fn observe(&self, earlier: &Observation, curves: &Curves) -> Observation {
        let mut observation = Observation { other_metrics: Vec::new(), ..earlier.clone() };
        let Some(curve) = curves.get(&self.metric) else {
            if observation.length == 0 {
                observation.other_metrics =
                    curves.keys().take(MAX_OTHER_METRICS).cloned().collect();
            }
            return observation;
        };
        let is_new = |step: f64| earlier.last_step.is_none_or(|last| step > last);
        for &(step, value) in curve.points().iter().filter(|(step, _)| is_new(*step)) {
            observation.length = observation.length.saturating_add(1);
            observation.last_step = (curve.steps != Steps::Counted).then_some(step);
            if observation.length == self.rung(observation.rungs.len()) {
                observation.rungs.push(value.is_finite().then_some(value));
            }
        }
        observation.last = curve.last().filter(|value| value.is_finite());
        observation
    }
}
