//! Sorts the rows of a summary into levels, by their values of a parameter.

use std::collections::HashMap;

use labq_core::value::Value;

use crate::number::as_number;
use crate::study::compare;
use crate::summary::Row;

/// The most levels that are worth comparing.
pub const MOST_LEVELS: usize = 30;
/// The most numbers that each get a level. More are joined into ranges.
const MOST_NUMBERS: usize = 12;
/// From this many, numbers that mostly have a single run are joined too, as in a random search.
const FEW_NUMBERS: usize = 6;
const MOST_RANGES: usize = 5;

/// One parameter, or several that divide the rows in the same way.
#[derive(Debug)]
pub struct Factor {
    pub names: Vec<String>,
    /// The name of each level, in the order of the values.
    pub labels: Vec<String>,
    pub level_of_row: Vec<usize>,
}

impl Factor {
    /// Returns the factors of those parameters that vary among the rows.
    pub fn all<'a>(names: impl Iterator<Item = &'a String>, rows: &[Row]) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for factor in names.map(|name| Self::new(name, rows)).filter(|it| it.labels.len() > 1) {
            if !all.iter_mut().any(|known| known.absorb(&factor)) {
                all.push(factor);
            }
        }
        all
    }

    fn new(name: &str, rows: &[Row]) -> Self {
        let identity = |value: Option<&Value>| value.map(Value::identity);
        let mut values: Vec<Option<&Value>> = rows.iter().map(|row| row.params.get(name)).collect();
        values.sort_by(|a, b| compare(*a, *b).then_with(|| identity(*a).cmp(&identity(*b))));
        values.dedup_by_key(|value| identity(*value));

        // The numbers come first.
        let numbers = values.iter().filter_map(|value| value.and_then(as_number)).count();
        let runs: usize = rows.iter().map(|row| row.sound + row.diverged).sum();
        let has_ranges = numbers > MOST_NUMBERS || (numbers >= FEW_NUMBERS && runs < 2 * numbers);
        let ranges = if has_ranges { (numbers / 3).min(MOST_RANGES) } else { numbers };
        let range = |at: usize| &values[at * numbers / ranges..(at + 1) * numbers / ranges];
        let levels = (0..ranges).map(range).chain(values[numbers..].chunks(1));

        let (mut labels, mut positions) = (Vec::new(), HashMap::new());
        for (position, level) in levels.enumerate() {
            positions.extend(level.iter().map(|value| (identity(*value), position)));
            labels.push(match level {
                [Some(low), .., Some(high)] => format!("{low} to {high}"),
                [Some(only)] => only.to_string(),
                _ => "not set".to_owned(),
            });
        }
        let level_of_row = rows.iter().map(|row| positions[&identity(row.params.get(name))]);
        Self { names: vec![name.to_owned()], labels, level_of_row: level_of_row.collect() }
    }

    /// Takes in another factor if each level of one goes with one level of the other. Returns
    /// whether it did.
    fn absorb(&mut self, other: &Self) -> bool {
        let pairs = || self.level_of_row.iter().copied().zip(other.level_of_row.iter().copied());
        let partners: HashMap<usize, usize> = pairs().collect();
        let is_alike = self.labels.len() == other.labels.len()
            && pairs().all(|(ours, theirs)| partners[&ours] == theirs);
        if is_alike {
            self.names.extend_from_slice(&other.names);
            for (ours, theirs) in partners {
                self.labels[ours] += &format!(", {}", other.labels[theirs]);
            }
        }
        is_alike
    }
}
