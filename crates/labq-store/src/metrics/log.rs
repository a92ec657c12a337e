//! Finding metrics in a log with a job's patterns.

use std::borrow::Cow;

use labq_core::curve::Pattern;
use labq_core::nodes::output::without_label;

use super::number;
use super::values::Values;

/// Records what the patterns find in one line.
pub fn search(values: &mut Values, line: &[u8], patterns: &[Pattern]) {
    let line = without_colours(without_label(line));
    for Pattern { regex, metrics, step } in patterns {
        // Most lines match nothing, which `is_match` finds out sooner than `captures`.
        if !regex.is_match(&line) {
            continue;
        }
        let Some(found) = regex.captures(&line) else { continue };
        let number = |group: usize| found.get(group).map(|text| number::in_output(text.as_bytes()));
        values.step = step.and_then(number).flatten().or(values.step);
        for (metric, group) in metrics {
            match number(*group) {
                Some(Some(value)) => values.record(metric, values.step, value),
                Some(None) => values.skipped += 1,
                None => {}
            }
        }
    }
}

fn without_colours(line: &[u8]) -> Cow<'_, [u8]> {
    if line.contains(&0x1b) {
        anstream::adapter::strip_bytes(line).into_vec().into()
    } else {
        line.into()
    }
}
