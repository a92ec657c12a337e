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
    let values = runs.iter().flat_map(|run| run.params.iter()).filter_map(|(_, value)| {
        if let Value::Str(text) = value { Some(text.as_str()) } else { None }
    });
    let words = command.split(|c: char| c.is_whitespace() || "\"'=;".contains(c)).chain(values);
    let is_settings = |word: &&str| SETTINGS_ENDINGS.iter().any(|ending| word.ends_with(ending));
    let settings: BTreeSet<PathBuf> = words.filter(is_settings).map(|it| folder.join(it)).collect();
    let shown = |file: &Path| printable_path(file.strip_prefix(&project.root).unwrap_or(file));
    for name in dropped {
        if let Some(TrueDefault { file, turn_off }) = python_source::true_default(&sources, name) {
            let default = if turn_off == TurnOff::Unknown { "computed" } else { "true" };
            let file = shown(file);
            let message =
                format!("{name}=false passes no option, and in {file} its default is {default}");
            return Err(UserError::new(message, next_step(name, turn_off)));
        }
        if let Some(file) = settings.iter().find(|file| turns_on(file, name)) {
            let message =
                format!("{name}=false passes no option, and {} sets {name} to true", shown(file));
            return Err(UserError::new(
                message,
                format!(
                    "set it to false there; or, if the program does not read that, write {name}=None"
                ),
            ));
        }
    }
    Ok(())
}

/// Whether a settings file has the parameter, and has it true everywhere.
fn turns_on(file: &Path, name: &str) -> bool {
    let key = name.rsplit('.').next().unwrap_or(name).replace('-', "_");
    let text = files::read_script(file).unwrap_or_default();
    let entries = text
        .split(['\n', ',', '{', '}'])
        .filter_map(|it| it.split('#').next()?.split_once([':', '=']));
    let own =
        entries.filter(|(left, _)| left.trim().trim_matches(['"', '\'']).replace('-', "_") == key);
    let is_true =
        |(_, value): (&str, &str)| ["true", "yes", "on"].contains(&&*value.trim().to_lowercase());
    own.map(is_true).reduce(|all, it| all && it).unwrap_or(false)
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
