//! The values that a search may give to its parameters.
//!
//! Samplers work on *points*, which have a number from 0 to 1 for each parameter.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::value::{Params, Value};

/// A drawn number is rounded to about this part of its range, so that it is short to read.
const RESOLUTION: f64 = 1e-3;

/// The values of one parameter. Both ends of a range are included.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Distribution {
    Uniform(f64, f64),
    /// Each factor of ten is as likely as another.
    Log(f64, f64),
    Int(i64, i64),
    LogInt(i64, i64),
    Choice(Vec<Value>),
}

impl Distribution {
    /// Returns how many values there are, or `None` for real numbers.
    pub fn size(&self) -> Option<u128> {
        match self {
            Self::Uniform(..) | Self::Log(..) => None,
            Self::Int(low, high) | Self::LogInt(low, high) => {
                Some(u128::from(high.abs_diff(*low)) + 1)
            }
            Self::Choice(values) => Some(values.len() as u128),
        }
    }

    pub fn is_logarithmic(&self) -> bool {
        matches!(self, Self::Log(..) | Self::LogInt(..))
    }

    /// Returns the numbers at the positions 0 and 1. A whole number owns what is rounded to it, and
    /// a choice is known by its index.
    fn ends(&self) -> (f64, f64) {
        match self {
            Self::Uniform(low, high) | Self::Log(low, high) => (*low, *high),
            Self::Int(low, high) | Self::LogInt(low, high) => {
                (*low as f64 - 0.5, *high as f64 + 0.5)
            }
            Self::Choice(values) => (-0.5, values.len() as f64 - 0.5),
        }
    }

    fn number_at(&self, position: f64) -> f64 {
        let (low, high) = self.ends();
        if self.is_logarithmic() {
            (low.ln() + position * (high.ln() - low.ln())).exp()
        } else {
            low + position * (high - low)
        }
    }

    /// Returns the value at a position from 0 to 1.
    pub fn value_at(&self, position: f64) -> Value {
        let number = self.number_at(position);
        match self {
            Self::Uniform(low, high) | Self::Log(low, high) => {
                let step = self.number_at(position + RESOLUTION) - number;
                Value::Float(rounded(number, step).max(*low).min(*high))
            }
            Self::Int(low, high) | Self::LogInt(low, high) => {
                Value::Int((number.round() as i64).max(*low).min(*high))
            }
            Self::Choice(values) => values
                .get(number.round() as usize)
                .or(values.last())
                .cloned()
                .unwrap_or(Value::None),
        }
    }

    /// Returns the position of a value, or `None` if it is not one of these.
    pub fn locate(&self, value: &Value) -> Option<f64> {
        let number = match (self, value) {
            (Self::Choice(values), _) => {
                let alike = || values.iter().position(|it| it.identity() == value.identity());
                values.iter().position(|it| it == value).or_else(alike)? as f64
            }
            (Self::Uniform(..) | Self::Log(..), Value::Float(number)) => *number,
            (_, Value::Int(number)) => *number as f64,
            _ => return None,
        };
        let (low, high) = self.ends();
        if !(low..=high).contains(&number) {
            None
        } else if self.is_logarithmic() {
            Some((number.ln() - low.ln()) / (high.ln() - low.ln()))
        } else {
            Some((number - low) / (high - low))
        }
    }
}

/// Rounds a number to the decimal place of `step`.
fn rounded(number: f64, step: f64) -> f64 {
    let digits = number.abs().log10().floor() - step.log10().floor();
    if digits < 0.0 {
        return 0.0;
    }
    format!("{number:.*e}", (digits as usize).min(16)).parse().unwrap_or(number)
}

/// The searched parameters, in the order in which they were declared.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Space(Vec<(String, Distribution)>);

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |(name, distribution): (&str, &Distribution)| match distribution {
            Distribution::Uniform(low, high) => format!("{name} = uniform [{low}, {high}]"),
            Distribution::Log(low, high) => format!("{name} = log [{low}, {high}]"),
            Distribution::Int(low, high) => format!("{name} = int [{low}, {high}]"),
            Distribution::LogInt(low, high) => format!("{name} = log_int [{low}, {high}]"),
            Distribution::Choice(values) => format!("{name} = {}", Value::List(values.clone())),
        };
        write!(f, "{{ {} }}", self.iter().map(describe).collect::<Vec<_>>().join(", "))
    }
}

impl Space {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Distribution)> {
        self.0.iter().map(|(name, distribution)| (name.as_str(), distribution))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|(name, _)| name)
    }

    pub fn get(&self, name: &str) -> Option<&Distribution> {
        self.iter().find(|(own, _)| *own == name).map(|(_, distribution)| distribution)
    }

    /// Replaces a parameter's values in their place, or appends the parameter.
    pub fn set(&mut self, name: &str, distribution: Distribution) {
        match self.0.iter_mut().find(|(own, _)| own == name) {
            Some((_, slot)) => *slot = distribution,
            None => self.0.push((name.to_owned(), distribution)),
        }
    }

    /// Returns how many configurations there are, or `None` if a parameter is a real number.
    pub fn size(&self) -> Option<u128> {
        self.iter().try_fold(1_u128, |size, (_, it)| Some(size.saturating_mul(it.size()?)))
    }

    pub fn values_at(&self, point: &[f64]) -> Params {
        self.iter().zip(point).map(|((name, it), at)| (name, it.value_at(*at))).collect()
    }

    /// Returns the point of some values, or `None` if one is missing or outside the space.
    pub fn locate(&self, params: &Params) -> Option<Vec<f64>> {
        self.iter().map(|(name, it)| it.locate(params.get(name)?)).collect()
    }

    /// Returns values that stand in for a draw that has not been made. Those of the number 0 have
    /// the middle of each range and the first of each choice. Later numbers go through the choices.
    pub fn example(&self, number: u32) -> Params {
        // Multiples of the golden ratio spread evenly.
        let position = (0.5 + f64::from(number) * 0.618_033_988_749_895).fract();
        let value = |distribution: &Distribution| match distribution {
            Distribution::Choice(values) if !values.is_empty() => {
                values[number as usize % values.len()].clone()
            }
            range => range.value_at(position),
        };
        self.iter().map(|(name, distribution)| (name, value(distribution))).collect()
    }

    /// Returns how many examples it takes to have every choice once.
    pub fn example_count(&self) -> u32 {
        let choices = self.iter().filter(|(_, it)| matches!(it, Distribution::Choice(_)));
        choices.filter_map(|(_, it)| it.size()).max().unwrap_or(1) as u32
    }
}
