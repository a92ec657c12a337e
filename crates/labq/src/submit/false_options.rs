//! Catches a `false` that would not reach the program.
//!
//! `{options}` passes nothing for `false`. If the program's default is true, a sweep over both
//! values would compare two copies of one setting.

use std::collections::BTreeSet;
use std::path::Path;

use labq_core::UserError;
use labq_core::arguments::OPTIONS;
use labq_core::job::Job;
use labq_core::submission::PlannedRun;
use labq_core::template;
use labq_core::value::Value;

use crate::python_source::{self, TrueDefault, TurnOff};
use crate::script_file::printable_path;

pub fn check(root: &Path, job: &Job, runs: &[PlannedRun]) -> Result<(), UserError> {
    let placeholders: Vec<&str> = job.templates().flat_map(template::names).collect();
    let is_dropped = |name: &&str| {
        let passes = |it: &&str| *it == OPTIONS || template::stands_for(it, name);
        // With `{name}`, the word itself reaches the program.
        placeholders.iter().any(passes) && !placeholders.contains(name)
    };
    let params = runs.iter().flat_map(|run| run.params.iter());
    let are_false = params.filter(|(_, value)| **value == Value::Bool(false)).map(|(name, _)| name);
    let mut dropped: BTreeSet<&str> = are_false.collect();
    dropped.retain(is_dropped);
    if dropped.is_empty() {
        return Ok(());
    }
    let sources = python_source::sources_of(&job.command().join(" "), &root.join(&job.directory));
    for name in dropped {
        if let Some(TrueDefault { file, turn_off }) = python_source::true_default(&sources, name) {
            let file = printable_path(file.strip_prefix(root).unwrap_or(file));
            let message =
                format!("{name}=false passes no option, and in {file} {name} is true by default");
            return Err(UserError::new(message, next_step(name, turn_off)));
        }
    }
    Ok(())
}

fn next_step(name: &str, turn_off: TurnOff) -> String {
    match turn_off {
        TurnOff::Flag(flag) => {
            format!("vary the option that turns it off instead, as in -p {flag}=true,false")
        }
        TurnOff::Word => format!("pass the word itself, with --{name} {{{name}}}"),
        TurnOff::Itself => format!(
            "--{name} turns it off, so true and false would be swapped; name that flag --no-{name} \
             in the program, and vary it with -p no-{name}=true,false"
        ),
        TurnOff::Never => format!(
            "no option of the program turns it off; declare --{name} with \
             action=argparse.BooleanOptionalAction, and use -p no-{name}=true,false"
        ),
    }
}
