//! The configurations of a job: defaults, overlaid with every combination of some axes.

use std::collections::{BTreeMap, HashSet};
use std::str::FromStr;

use crate::UserError;
use crate::text::{count, first_few, printable, thousands};
use crate::value::{Params, RESERVED_KEYS, Value, split_values};

/// The most runs that one job may ask for.
pub const MAX_RUNS: u128 = 1_000_000;

/// A job's parameters: fixed defaults, and the axes whose combinations are its configurations.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Grid {
    pub defaults: Params,
    /// The axes, of which the first varies fastest, as in Ludwig.
    pub axes: Vec<Axis>,
    /// A configuration that has all the values of one of these is left out.
    pub exclude: Vec<Params>,
}

/// One dimension of a grid.
#[derive(Debug, Clone, PartialEq)]
pub enum Axis {
    Values {
        name: String,
        values: Vec<Value>,
    },
    /// A range of integers with both ends included. It is not expanded, so that an oversized one is
    /// rejected at no cost.
    Range {
        name: String,
        first: i64,
        last: i64,
    },
    /// Parameters that vary together: zipped axes, or a list of configurations.
    Rows(Vec<Params>),
}

impl Axis {
    /// Makes an axis from a list of values, or fails if a value is repeated.
    pub fn values(name: &str, values: Vec<Value>) -> Result<Self, UserError> {
        let mut seen = HashSet::new();
        match values.iter().find(|value| !seen.insert(value.identity())) {
            Some(repeat) => Err(UserError::new(
                format!("`{name}` has the value {} twice", printable(&repeat.to_string())),
                "remove one (1, 1.0 and true are equal); to repeat a configuration, raise its reps",
            )),
            None => Ok(Self::Values { name: name.to_owned(), values }),
        }
    }

    /// Parses a range such as `1..9`. Returns `None` for text of any other form.
    pub fn range(name: &str, text: &str) -> Option<Result<Self, UserError>> {
        let (first, last) = text.split_once("..")?;
        let has_leading_zero = |end: &str| end.len() > 1 && end.starts_with('0');
        let is_padded = has_leading_zero(first) || has_leading_zero(last);
        let (first, last) = (Value::integer(first)?, Value::integer(last)?);
        let error = |why| UserError::new(format!("the range {text} {why}"), "write one like 1..9");
        Some(match (first, last) {
            _ if is_padded => Err(error("would lose its leading zeros")),
            (Value::Int(first), Value::Int(last)) if first <= last => {
                Ok(Self::Range { name: name.to_owned(), first, last })
            }
            (Value::Int(_), Value::Int(_)) => Err(error("runs backwards")),
            _ => Err(error("goes beyond 64-bit integers")),
        })
    }

    pub fn size(&self) -> u128 {
        match self {
            Self::Values { values, .. } => values.len() as u128,
            Self::Range { first, last, .. } => u128::from(last.abs_diff(*first)) + 1,
            Self::Rows(rows) => rows.len() as u128,
        }
    }

    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::Values { name, .. } | Self::Range { name, .. } => vec![name],
            Self::Rows(rows) => distinct(rows.iter().flat_map(Params::names)),
        }
    }

    /// Sets the parameters of the axis's point `index` in `params`.
    fn apply(&self, index: usize, params: &mut Params) {
        match self {
            Self::Values { name, values } => params.set(name, values[index].clone()),
            Self::Range { name, first, .. } => params.set(name, Value::Int(first + index as i64)),
            Self::Rows(rows) => params.overlay(&rows[index]),
        }
    }

    fn contains(&self, value: &Value) -> bool {
        match self {
            Self::Values { values, .. } => values.iter().any(|v| v.identity() == value.identity()),
            Self::Range { first, last, .. } => {
                value.identity().parse().is_ok_and(|number| (*first..=*last).contains(&number))
            }
            Self::Rows(_) => false,
        }
    }

    /// Shortens the axis to its point `index`.
    fn keep(&mut self, index: usize) {
        match self {
            Self::Values { values, .. } => *values = vec![values.swap_remove(index)],
            Self::Range { first, last, .. } => {
                *first += index as i64;
                *last = *first;
            }
            Self::Rows(rows) => *rows = vec![rows.swap_remove(index)],
        }
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    names.filter(|name| seen.insert(*name)).collect()
}

impl Grid {
    pub fn names(&self) -> Vec<&str> {
        distinct(self.defaults.names().chain(self.axes.iter().flat_map(Axis::names)))
    }

    /// Returns the parameters that differ between configurations.
    pub fn varying(&self) -> Vec<&str> {
        self.axes.iter().filter(|axis| axis.size() > 1).flat_map(Axis::names).collect()
    }

    pub fn size(&self) -> u128 {
        self.axes.iter().fold(1, |size, axis| size.saturating_mul(axis.size()))
    }

    /// Returns every configuration, or fails if with their replications they exceed [`MAX_RUNS`].
    pub fn configurations(&self, reps: u32) -> Result<impl Iterator<Item = Params>, UserError> {
        let runs = self.size().saturating_mul(u128::from(reps.max(1)));
        if runs > MAX_RUNS {
            return Err(self.too_large(runs, reps));
        }
        let all = (0..self.size()).map(|index| self.point(index));
        Ok(all.filter(|params| !self.excludes(params)))
    }

    /// Returns the position on each axis of the combination `index`.
    fn positions(&self, mut index: u128) -> impl Iterator<Item = usize> {
        self.axes.iter().map(move |axis| {
            let position = index % axis.size();
            index /= axis.size();
            position as usize
        })
    }

    fn point(&self, index: u128) -> Params {
        let mut params = self.defaults.clone();
        for (axis, position) in self.axes.iter().zip(self.positions(index)) {
            axis.apply(position, &mut params);
        }
        params
    }

    /// Whether `exclude` leaves this configuration out.
    pub fn excludes(&self, params: &Params) -> bool {
        let has = |(name, value): (&str, &Value)| {
            params.get(name).is_some_and(|own| own.identity() == value.identity())
        };
        self.exclude.iter().any(|rule| rule.iter().all(has))
    }

    /// Whether any combination of the axes, excluded or not, has this value.
    pub fn has_value(&self, name: &str, value: &Value) -> bool {
        let is_same = |own: Option<&Value>| own.is_some_and(|it| it.identity() == value.identity());
        let default = self.defaults.get(name);
        match self.axes.iter().find(|axis| axis.names().contains(&name)) {
            Some(Axis::Rows(rows)) => rows.iter().any(|row| is_same(row.get(name).or(default))),
            Some(axis) => axis.contains(value),
            None => is_same(default),
        }
    }

    /// Shortens the grid to its first configuration.
    pub fn keep_first(&mut self) {
        let mut indexes = 0..self.size().min(MAX_RUNS);
        let Some(first) = indexes.find(|&index| !self.excludes(&self.point(index))) else { return };
        let positions: Vec<usize> = self.positions(first).collect();
        for (axis, position) in self.axes.iter_mut().zip(positions) {
            axis.keep(position);
        }
    }

    fn too_large(&self, runs: u128, reps: u32) -> UserError {
        let mut parts: Vec<_> = self.axes.iter().map(|a| (a.size(), a.names().join("+"))).collect();
        parts.push((reps.into(), "reps".to_owned()));
        parts.retain(|&(size, _)| size > 1);
        parts.sort_by_key(|&(size, _)| std::cmp::Reverse(size));
        let largest = parts.iter().map(|(size, name)| format!("{name} ({})", thousands(*size)));
        UserError::new(
            format!(
                "the grid has {}, over the limit of {}; its largest parts are {}",
                count(runs, "run"),
                thousands(MAX_RUNS),
                first_few(largest, 5)
            ),
            "shorten those, or vary parameters together with `zip` or `configs`",
        )
    }

    /// Applies a `-p` option. It replaces a parameter's values; where parameters vary together,
    /// it picks out the rows that have the given values.
    pub fn apply(&mut self, option: &ParamOption) -> Result<(), UserError> {
        let name = option.name.as_str();
        match self.axes.iter_mut().find(|axis| axis.names().contains(&name)) {
            None => self.axes.push(option.axis.clone()),
            Some(Axis::Rows(rows)) => {
                let mut found = HashSet::new();
                rows.retain(|row| {
                    let value = row.get(name).or_else(|| self.defaults.get(name));
                    match value {
                        Some(value) if option.axis.contains(value) => {
                            found.insert(value.identity());
                            true
                        }
                        _ => false,
                    }
                });
                if (found.len() as u128) < option.axis.size() {
                    return Err(UserError::new(
                        format!("`{name}` varies with other parameters, and no row has that value"),
                        "-p can only pick among the rows of `zip` or `configs`; add the row there",
                    ));
                }
            }
            Some(axis) => *axis = option.axis.clone(),
        }
        Ok(())
    }
}

/// A parsed `-p KEY=A,B`, `-p KEY=1..9`, or `-p KEY:=A,B`, whose values stay text.
#[derive(Debug, Clone, PartialEq)]
pub struct ParamOption {
    pub name: String,
    pub axis: Axis,
    /// The values as they were typed, by their canonical text, where the two differ: `0.001` maps
    /// to `1e-3`.
    pub spellings: BTreeMap<String, String>,
}

impl ParamOption {
    /// Returns warnings about values that are valid text, but look like a mistake.
    pub fn warnings(&self) -> Vec<String> {
        let Axis::Values { name, values } = &self.axis else { return Vec::new() };
        let is_number = |text: &str| text.parse::<f64>().is_ok();
        let warning = |value: &Value| {
            let Value::Str(text) = value else { return None };
            let what = match text.split_once("..") {
                Some((first, last)) if is_number(first) && is_number(last) => {
                    "is text: a range has whole numbers and stands alone"
                }
                _ if text.is_empty() && values.len() > 1 => "is empty; is there a comma too many?",
                _ if is_generator(text) => "is one value, as text; to try several, list them",
                _ if text.starts_with(' ') => "starts with a space",
                _ => return None,
            };
            Some(format!("the value `{}` of `{name}` {what}", printable(text)))
        };
        values.iter().filter_map(warning).collect()
    }
}

/// Whether a value reads like a call that other tools expand, such as `range(0,1,0.25)`.
fn is_generator(text: &str) -> bool {
    const ENDINGS: [&str; 6] = ["range", "uniform", "space", "choice", "interval", "randint"];
    text.split_once('(').is_some_and(|(name, _)| ENDINGS.iter().any(|end| name.ends_with(end)))
}

impl FromStr for ParamOption {
    type Err = UserError;

    fn from_str(text: &str) -> Result<Self, UserError> {
        let (name, list) = text.split_once('=').ok_or_else(|| {
            UserError::new(
                format!("`-p {text}` has no `=`"),
                "write -p lr=0.1,0.01 or -p fold=0..4",
            )
        })?;
        let (name, is_text) = name.strip_suffix(':').map_or((name, false), |name| (name, true));
        check_param_name(name)?;
        let mut spellings = BTreeMap::new();
        let axis = if !is_text && let Some(range) = Axis::range(name, list) {
            range?
        } else {
            let mut values = Vec::new();
            for typed in split_values(list) {
                let value =
                    if is_text { Value::Str(typed.clone()) } else { Value::from_typed(&typed) };
                if value.to_string() != typed {
                    spellings.insert(value.to_string(), typed);
                }
                values.push(value);
            }
            Axis::values(name, values)?
        };
        Ok(Self { name: name.to_owned(), axis, spellings })
    }
}

/// Rejects a name that could not be a placeholder, or that labq needs for itself.
pub fn check_param_name(name: &str) -> Result<(), UserError> {
    if !crate::template::is_name(name) {
        return Err(UserError::new(
            format!("`{}` cannot be the name of a parameter", printable(name)),
            "use letters, digits, `_`, `-` and `.`, and start with a letter or `_`",
        ));
    }
    let built_in = ["out", "cpus", "gpus"].contains(&name) || name.starts_with("after.");
    if built_in || RESERVED_KEYS.contains(&name) {
        return Err(UserError::new(
            format!("labq sets `{name}` itself, so it cannot be a parameter"),
            "give the parameter another name",
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests;
