//! A pandas Series as its `to_csv` writes it: a header, and then the index and the value.

use labq_core::curve::Curve;
use labq_core::encoding::decode;

use super::Extent;

/// Reads the curve, and one of the cells that were left out for not being numbers.
///
/// If the index is not a rising number, or has several levels, the row's number is the step.
pub fn read(content: &[u8], extent: Extent) -> Result<(Curve, Option<String>), &'static str> {
    let text = decode(content).text;
    let mut lines =
        text.split(['\n', '\r']).filter(|line| !line.trim_matches([',', ' ']).is_empty());
    let header = lines.next().unwrap_or_default();
    if !header.contains(',') && header.contains([';', '\t']) {
        return Err("its cells are not parted by commas, as when a spreadsheet has saved it");
    }
    if header.trim_end().ends_with(',') {
        return Err("its last column has no name, and so cannot be the metric");
    }
    let mut rows = Vec::new();
    let mut bad_cell = None;
    for (index, value) in lines.rev().filter_map(cells) {
        let number = |cell: &str| cell.trim().trim_matches('"').parse::<f64>().ok();
        let parsed = if value.is_empty() { Some(f64::NAN) } else { number(value) };
        match parsed {
            Some(value) => rows.push((number(index), value)),
            None => bad_cell = Some(value),
        }
        if extent == Extent::Last && rows.last().is_some_and(|(_, value)| !value.is_nan()) {
            break;
        }
    }
    rows.reverse();
    if bad_cell.is_some() && rows.iter().all(|(_, value)| value.is_nan()) {
        return Err("its values are no numbers");
    }
    let is_indexed = rows.iter().all(|row| row.0.is_some()) && rows.is_sorted_by(|a, b| a.0 <= b.0);
    let mut curve = Curve::default();
    for (step, value) in rows {
        curve.record(if is_indexed { step } else { None }, value);
    }
    Ok((curve, bad_cell.map(str::to_owned)))
}

/// Splits a row into the index and the value. A spreadsheet quotes a value such as `1,200.5`, which
/// stays whole.
fn cells(line: &str) -> Option<(&str, &str)> {
    let quoted = line.trim_end().strip_suffix('"').and_then(|rest| rest.rsplit_once(",\""));
    quoted.or_else(|| line.rsplit_once(','))
}
