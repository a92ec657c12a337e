//! A pandas Series as its `to_csv` writes it: a header, and then the index and the value.

use std::borrow::Cow;

use labq_core::curve::Curve;
use labq_core::text::decoded;

use super::Extent;

/// An index that is no rising number, or has several levels, gives way to the row's number.
pub fn read(content: &[u8], extent: Extent) -> Result<Curve, &'static str> {
    let text =
        std::str::from_utf8(content).map_or_else(|_| Cow::Owned(decoded(content)), Cow::from);
    let mut lines =
        text.split(['\n', '\r']).filter(|line| !line.trim_matches([',', ' ']).is_empty());
    let header = lines.next().unwrap_or_default();
    if !header.contains(',') && header.contains([';', '\t']) {
        return Err("its cells are not parted by commas, as when a spreadsheet has saved it");
    }
    if header.trim_end().ends_with(',') {
        return Err("its last column has no name, and so cannot be the metric");
    }
    let (mut rows, mut has_text) = (Vec::new(), false);
    // A number is never quoted for holding a comma, so the last comma is where it starts.
    for (index, value) in lines.rev().filter_map(|line| line.rsplit_once(',')) {
        let number = |cell: &str| cell.trim().trim_matches('"').parse::<f64>().ok();
        match number(value).or(value.is_empty().then_some(f64::NAN)) {
            Some(value) => rows.push((number(index), value)),
            None => has_text = true,
        }
        if extent == Extent::Last && rows.last().is_some_and(|(_, value)| !value.is_nan()) {
            break;
        }
    }
    rows.reverse();
    if has_text && rows.iter().all(|(_, value)| value.is_nan()) {
        return Err("its values are no numbers");
    }
    let is_indexed = rows.iter().all(|row| row.0.is_some()) && rows.is_sorted_by(|a, b| a.0 <= b.0);
    let mut curve = Curve::default();
    for (step, value) in rows {
        curve.record(step.filter(|_| is_indexed), value);
    }
    Ok(curve)
}
