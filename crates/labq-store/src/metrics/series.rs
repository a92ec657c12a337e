//! A pandas Series as its `to_csv` writes it: a header, and then the index and the value.

use labq_core::curve::Curve;
use labq_core::encoding::decode;

use super::Extent;

/// An index that is no rising number, or has several levels, gives way to the row's number.
/// Also gives one of the cells that were left out for being no numbers.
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
    let (mut rows, mut odd_cell) = (Vec::new(), None);
    for (index, value) in lines.rev().filter_map(cells) {
        let number = |cell: &str| cell.trim().trim_matches('"').parse::<f64>().ok();
        match number(value).or(value.is_empty().then_some(f64::NAN)) {
            Some(value) => rows.push((number(index), value)),
            None => odd_cell = Some(value),
        }
        if extent == Extent::Last && rows.last().is_some_and(|(_, value)| !value.is_nan()) {
            break;
        }
    }
    rows.reverse();
    if odd_cell.is_some() && rows.iter().all(|(_, value)| value.is_nan()) {
        return Err("its values are no numbers");
    }
    let is_indexed = rows.iter().all(|row| row.0.is_some()) && rows.is_sorted_by(|a, b| a.0 <= b.0);
    let mut curve = Curve::default();
    for (step, value) in rows {
        curve.record(step.filter(|_| is_indexed), value);
    }
    Ok((curve, odd_cell.map(str::to_owned)))
}

/// The index and the value. A spreadsheet quotes a value such as `1,200.5`, which stays whole.
fn cells(line: &str) -> Option<(&str, &str)> {
    let quoted = line.trim_end().strip_suffix('"').and_then(|rest| rest.rsplit_once(",\""));
    quoted.or_else(|| line.rsplit_once(','))
}
