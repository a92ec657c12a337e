//! Whether a metric is better when it is lower or higher.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::UserError;
use crate::text::printable;

/// The goals that were declared, by metric.
pub type Goals = BTreeMap<String, Goal>;

/// The direction in which a metric is better.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    Min,
    Max,
}

impl Goal {
    /// Orders two values so that the better comes first.
    pub fn order(self, a: f64, b: f64) -> Ordering {
        match self {
            Self::Min => a.total_cmp(&b),
            Self::Max => b.total_cmp(&a),
        }
    }

    /// Returns the goal in words, for messages.
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Min => "lower is better",
            Self::Max => "higher is better",
        }
    }
}

impl FromStr for Goal {
    type Err = UserError;

    fn from_str(text: &str) -> Result<Self, UserError> {
        match text.trim().to_lowercase().as_str() {
            "min" => Ok(Self::Min),
            "max" => Ok(Self::Max),
            _ => Err(UserError::new(
                format!("`{}` is no goal", printable(text)),
                "write \"min\" if lower is better, and \"max\" if higher is",
            )),
        }
    }
}
