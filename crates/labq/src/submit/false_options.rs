//! Catches a `false` that would not reach the program.
//!
//! `{options}` passes nothing for `false`. If the program's default is true, a sweep over both
//! values would compare two copies of one setting.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::arguments::OPTIONS;
use labq_core::job::Job;
use labq_core::submission::PlannedRun;
use labq_core::template;
use labq_core::value::Value;
use labq_store::files;

use crate::project::Project;
use crate::python_source::{self, TrueDefault, TurnOff};
use crate::script_file::printable_path;

const SETTINGS_ENDINGS: [&str; 4] = [".yaml", ".yml", ".json", ".toml"];

pub fn check(project: &Project, job: &Job, runs: &[PlannedRun]) -> Result<(), UserError> {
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
    let (command, folder) = (job.command().join(" "), project.root.join(&job.directory));
    let sources = python_source::sources_of(&command, &folder, project.python().ok().as_deref());
    let shown = |file: &Path| printable_path(file.strip_prefix(&project.root).unwrap_or(file));
    for name in dropped {
        if let Some(TrueDefault { file, turn_off }) = python_source::true_default(&sources, name) {
            let default = if turn_off == TurnOff::Unknown { "computed" } else { "true" };
            let file = shown(file);
            let message =
                format!("{name}=false passes no option, and in {file} its default is {default}");
            return Err(UserError::new(message, next_step(name, turn_off)));
        }
        if let Some(file) = settings_that_turn_on(name, &command, &folder) {
            let message =
                format!("{name}=false passes no option, and {} sets {name} to true", shown(&file));
            return Err(UserError::new(
                message,
                "set it to false there; `true` then overrides that",
            ));
        }
    }
    Ok(())
}

/// Returns a settings file that the command names, and in which the parameter is true.
fn settings_that_turn_on(name: &str, command: &str, folder: &Path) -> Option<PathBuf> {
    let key = name.rsplit('.').next()?.replace('-', "_");
    let turns_on = |entry: &str| {
        let entry = entry.split('#').next().unwrap_or(entry);
        entry.split_once([':', '=']).is_some_and(|(left, right)| {
            left.trim().trim_matches(['"', '\'']).replace('-', "_") == key
                && ["true", "yes", "on"].contains(&right.trim().to_lowercase().as_str())
        })
    };
    let words = command.split(|c: char| c.is_whitespace() || "\"'=;".contains(c));
    let named = words.filter(|word| SETTINGS_ENDINGS.iter().any(|ending| word.ends_with(ending)));
    named.map(|word| folder.join(word)).find(|file| {
        let text = files::read_script(file).unwrap_or_default();
        text.split(['\n', ',', '{', '}']).any(turns_on)
    })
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
        TurnOff::Unknown => format!(
            "if it comes out false, write {name}=None, which means the default; otherwise vary the \
             option that turns it off"
        ),
        TurnOff::Never => format!(
            "no option of the program turns it off; declare --{name} with \
             action=argparse.BooleanOptionalAction, and use -p no-{name}=true,false"
        ),
    }
}
