//! Catches a `false` that would not reach the program.
//!
//! `{options}` passes nothing for `false`. If the script's default is true, a sweep over both values
//! would compare two copies of one setting.

use std::path::Path;

use labq_core::UserError;
use labq_core::arguments::OPTIONS;
use labq_core::job::Job;
use labq_core::submission::PlannedRun;
use labq_core::template;
use labq_core::value::Value;

use crate::init;

pub fn check(root: &Path, job: &Job, runs: &[PlannedRun]) -> Result<(), UserError> {
    let placeholders: Vec<&str> = job.templates().flat_map(template::names).collect();
    if !placeholders.iter().any(|name| *name == OPTIONS || name.starts_with("--")) {
        return Ok(());
    }
    let words = job.command().iter().flat_map(|text| text.split_whitespace());
    for script in words.filter(|word| word.ends_with(".py")) {
        for name in init::options_true_by_default(&root.join(&job.directory).join(script)) {
            let flag = format!("--{name}");
            let is_dropped = |(parameter, value): (&str, &Value)| {
                *value == Value::Bool(false)
                    && template::stands_for(&flag, parameter)
                    && (placeholders.contains(&OPTIONS) || placeholders.contains(&flag.as_str()))
            };
            if runs.iter().flat_map(|run| run.params.iter()).any(is_dropped) {
                return Err(UserError::new(
                    format!(
                        "{name}=false passes no option, and in {script} {flag} is true by default"
                    ),
                    format!(
                        "vary the option that turns it off, as in -p no-{name}=true,false, or pass \
                         the word itself with {flag} {{{name}}}"
                    ),
                ));
            }
        }
    }
    Ok(())
}
