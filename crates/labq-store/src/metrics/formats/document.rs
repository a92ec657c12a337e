//! The tables in a CSV or JSON file, and leaving out the rows that it had before the run began.
//!
//! Rows are compared, and not bytes, since a program may add a row by writing the whole file anew.

use std::collections::HashMap;

use labq_core::curve::Curve;

use super::rows::Rows;
use crate::metrics::evaluations::Evaluations;
use crate::metrics::values::Values;

/// What a file holds.
#[derive(Debug, Default)]
pub struct Document {
    /// The file's name, without its extension.
    pub name: String,
    /// The single values of a file that is one JSON object.
    pub summary: Rows,
    pub tables: Vec<(Place, Rows)>,
    pub final_evaluations: Evaluations,
    /// How many lines could not be parsed.
    pub skipped: usize,
    /// What is wrong with the file if it gives no curve.
    pub if_no_curves: Option<&'static str>,
}

/// Where in its file a table is.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Place {
    Whole,
    /// It is a list of objects, or an object with lists of numbers, under this key.
    Under(String),
    /// Its columns are the lists of numbers in an object.
    Lists,
}

/// What a file held before a run began.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Inherited {
    /// The file's size in bytes.
    pub size: u64,
    skipped: usize,
    /// The number of rows in each table, and their checksum.
    tables: HashMap<Place, (usize, u64)>,
    /// The bits of each single value, by its name.
    singles: HashMap<String, u64>,
}

impl Inherited {
    /// Leaves out the old keys of an object that still has them all, and has got more.
    pub fn leave_out_singles(&self, values: &mut Values) {
        let is_kept =
            |(name, old): (&String, &u64)| values.curves.get(name).and_then(bits) == Some(*old);
        if !self.singles.is_empty()
            && values.curves.len() > self.singles.len()
            && self.singles.iter().all(is_kept)
        {
            values.curves.retain(|name, _| !self.singles.contains_key(name));
            values.may_lack_start = true;
        }
    }
}

/// Returns the bits of a curve's value, if it has only one.
fn bits(curve: &Curve) -> Option<u64> {
    match curve.points() {
        [(_, value)] => Some(value.to_bits()),
        _ => None,
    }
}

impl Document {
    pub fn of(rows: Rows) -> Self {
        Self { tables: vec![(Place::Whole, rows)], ..Self::default() }
    }

    pub fn into_inherited(self, size: u64) -> Inherited {
        let mut values = Values::default();
        // An object that cannot be read has no values to inherit.
        let _ = self.summary.record(&self.name, "", &mut values);
        let singles = values.curves.iter().filter_map(|(name, it)| Some((name.clone(), bits(it)?)));
        let singles = singles.collect();
        // JSON Lines with one line are one object.
        let all = [(Place::Whole, self.summary)].into_iter().chain(self.tables);
        let tables = all.map(|(place, rows)| (place, (rows.len(), rows.checksum(rows.len()))));
        Inherited { size, skipped: self.skipped, tables: tables.collect(), singles }
    }

    /// Whether it has inherited rows, and each table begins with those.
    pub fn continues(&self, inherited: &Inherited) -> bool {
        let before = |place| inherited.tables.get(place).filter(|(count, _)| *count > 0);
        let begins_alike = |(place, rows): &(Place, Rows)| {
            let before = inherited.tables.get(place);
            before.is_none_or(|&(count, sum)| count <= rows.len() && rows.checksum(count) == sum)
        };
        self.tables.iter().any(|(place, _)| before(place).is_some())
            && self.tables.iter().all(begins_alike)
    }

    /// Leaves out the inherited rows, if it continues them.
    pub fn leave_out(&mut self, inherited: &Inherited) {
        if !self.continues(inherited) {
            return;
        }
        for (place, rows) in &mut self.tables {
            rows.drop_first(inherited.tables.get(place).map_or(0, |&(count, _)| count));
        }
        self.skipped = self.skipped.saturating_sub(inherited.skipped);
        self.if_no_curves = None;
    }

    pub fn values(&self) -> Result<Values, String> {
        let mut values = Values::default();
        values.skipped = self.skipped;
        self.summary.record(&self.name, "", &mut values)?;
        for (place, rows) in &self.tables {
            let prefix = match place {
                Place::Under(key) => format!("{key}/"),
                Place::Whole | Place::Lists => String::new(),
            };
            rows.record(&self.name, &prefix, &mut values)?;
        }
        self.final_evaluations.add_as_final(&mut values.curves, |metric| metric);
        match self.if_no_curves {
            Some(fault) if values.curves.is_empty() => Err(fault.to_owned()),
            _ => Ok(values),
        }
    }
}
