//! Finding metrics in a log with a job's patterns.

use std::borrow::Cow;

use labq_core::curve::Pattern;
use labq_core::nodes::output::without_label;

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
        let number = |group: usize| found.get(group).map(|text| number_in(text.as_bytes()));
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

/// Parses a number without what `\S+` takes along: torch's `tensor(`, commas or a percent sign.
pub fn number_in(bytes: &[u8]) -> Option<f64> {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(64)]);
    let text = text
        .split_once('(')
        .filter(|(name, _)| name.starts_with(char::is_alphabetic))
        .map_or(&*text, |(_, inner)| inner);
    let mut groups = text.trim_start().split(',');
    let first = groups.next()?;
    let is_thousands = |group: &&str| {
        !first.contains('.')
            && first != "0"
            && group.bytes().take_while(u8::is_ascii_digit).count() == 3
    };
    let text: String = [first].into_iter().chain(groups.take_while(is_thousands)).collect();
    (1..=text.len()).rev().find_map(|end| text.get(..end)?.parse().ok())
}
