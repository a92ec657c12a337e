//! The commands that a job's programs start, as with `subprocess.run`.

use super::path_values::PathValues;
use super::scripts::is_among;
use super::switches::is_switched_off;
use crate::provenance::expression;

/// The calls that run a command, which is a text or a list of words.
const RUNNING_CALLS: &str = "Popen call check_call check_output run system";

/// Returns them as the lines of one shell script, in which `*` stands for what only a run can know.
pub(super) fn script(values: &PathValues<'_>) -> String {
    let mut lines = Vec::new();
    for (index, statement) in values.outline.iter().enumerate() {
        let mut calls = expression::calls(&statement.text);
        calls.retain(|it| is_among(RUNNING_CALLS, it.name) && !values.is_own_function(it));
        if calls.is_empty() || is_switched_off(values, index) {
            continue;
        }
        for command in calls.iter().filter_map(expression::Call::first_value) {
            let all = values.templates(command, index);
            lines.push(all.join(if command.starts_with('[') { " " } else { "\n" }));
        }
    }
    lines.join("\n")
}
