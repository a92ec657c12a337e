//! The larger `memory` and `time` that a run gets after it has run out.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::Job;
use crate::UserError;
use crate::units::{Seconds, Size};

/// The most values in one list. A cluster gets a plan for each pair of a memory and a time.
const MOST_VALUES: usize = 5;

/// The values of `memory` and of `time` that follow the first, in ascending order.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Escalation {
    pub memory: Vec<Size>,
    pub time: Vec<Seconds>,
}

impl Escalation {
    pub fn is_empty(&self) -> bool {
        self.memory.is_empty() && self.time.is_empty()
    }
}

/// How often a run has run out of memory and of time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortages {
    pub memory: u32,
    pub time: u32,
}

/// Splits the list of a key into its first value and the later ones, which must grow.
pub fn first_and_later<T: PartialOrd>(
    key: &str,
    values: Vec<T>,
) -> Result<(Option<T>, Vec<T>), UserError> {
    if values.len() > MOST_VALUES {
        let message = format!("`{key}` has over {MOST_VALUES} values");
        return Err(UserError::new(message, "take larger steps"));
    } else if !values.is_sorted_by(|a, b| a < b) {
        return Err(UserError::new(
            format!("each value of `{key}` must be larger than the one before"),
            "put the smallest first; a run gets the next after it has run out",
        ));
    }
    let mut values = values.into_iter();
    Ok((values.next(), values.collect()))
}

impl Job {
    /// Returns those of a run's shortages for which the job has a larger value.
    pub fn covered(&self, shortages: Shortages) -> Shortages {
        Shortages {
            memory: shortages.memory.min(self.escalation.memory.len() as u32),
            time: shortages.time.min(self.escalation.time.len() as u32),
        }
    }

    /// Returns the job as it is for a run that has had these shortages.
    pub fn after_shortages(&self, shortages: Shortages) -> Cow<'_, Self> {
        let Shortages { memory, time } = self.covered(shortages);
        if (memory, time) == (0, 0) {
            return Cow::Borrowed(self);
        }
        let mut job = self.clone();
        let (resources, later) = (&mut job.resources, &mut job.escalation);
        resources.memory = later.memory.drain(..memory as usize).next_back().or(resources.memory);
        resources.time = later.time.drain(..time as usize).next_back().or(resources.time);
        Cow::Owned(job)
    }

    /// Returns all shortages that give a run other resources than its first, the greatest last.
    pub fn escalations(&self) -> impl Iterator<Item = Shortages> + use<> {
        let most = self.covered(Shortages { memory: u32::MAX, time: u32::MAX });
        let with_memory = move |memory| (0..=most.time).map(move |time| Shortages { memory, time });
        (0..=most.memory).flat_map(with_memory).skip(1)
    }
}
