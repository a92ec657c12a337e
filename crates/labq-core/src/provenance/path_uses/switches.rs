//! Finds the statements that a job's command keeps from running.

use super::path_values::PathValues;
use super::template::UNKNOWN;
use crate::provenance::expression::{split, string};

/// The names that programs give to their parsed command line.
const OPTION_HOLDERS: [&str; 4] = ["FLAGS", "args", "opt", "opts"];

/// Whether a statement, or each call of its function, lies under a condition that the command makes
/// false.
pub(super) fn is_switched_off(values: &PathValues<'_>, index: usize) -> bool {
    let function = values.outline[values.outline[index].scope].function_name();
    let callers = function.map(|name| values.definitions.callers_of(name)).unwrap_or_default();
    has_false_condition(values, index)
        || (!callers.is_empty() && callers.iter().all(|it| has_false_condition(values, *it)))
}

fn has_false_condition(values: &PathValues<'_>, index: usize) -> bool {
    let conditions = values.outline.around(index).filter_map(|it| {
        let condition = it.text.strip_prefix("if ").or(it.text.strip_prefix("elif "))?;
        Some(condition.trim_end_matches(':')).filter(|it| !it.contains(" or "))
    });
    conditions.flat_map(|it| split(it, " and ")).any(|clause| is_false(values, clause))
}

/// Knows a flag that is left off, as in `args.resume`, and another mode, as in `args.mode == "train"`.
fn is_false(values: &PathValues<'_>, clause: &str) -> bool {
    match split(clause, "==")[..] {
        [flag] => !flag.contains(' ') && values.definitions.is_flag_left_off(flag, values.settings),
        [option, wanted] => {
            let option =
                option.rsplit_once('.').filter(|(holder, _)| OPTION_HOLDERS.contains(holder));
            let name = option.map(|(_, name)| name).filter(|it| values.settings.has_option(it));
            let given = name.map(|it| values.settings.named(it));
            given.zip(string(wanted)).is_some_and(|(given, wanted)| {
                !given.is_empty() && given.iter().all(|it| it != wanted && !it.contains(UNKNOWN))
            })
        }
        _ => false,
    }
}
