//! Catches a `false` or a `None` that would not reach the program.
//!
//! `{options}` passes nothing for `false`. If the program's default is true, a sweep over both
//! values would compare two copies of one setting. This reads the project's own files, and an
//! installed program is read when its machine is provisioned.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::arguments::{dropped_options, options_left_to_default};
use labq_core::job::Job;
use labq_core::submission::PlannedRun;
use labq_core::text::printable;
use labq_core::value::Value;
use labq_node::python_source;
use labq_store::files;

use crate::project::Project;
use crate::script_file::printable_path;

const SETTINGS_ENDINGS: [&str; 4] = [".yaml", ".yml", ".json", ".toml"];

pub fn check(project: &Project, job: &Job, runs: &[PlannedRun]) -> Result<(), UserError> {
    let dropped = dropped_options(job, runs);
    if dropped.is_empty() {
        return Ok(());
    }
    let (command, folder) = (job.command().join(" "), project.root.join(&job.directory));
    let sources = python_source::sources_of(&command, &folder);
    let values = runs.iter().flat_map(|run| run.params.iter()).filter_map(|(_, value)| {
        if let Value::Str(text) = value { Some(text.as_str()) } else { None }
    });
    let words = command.split(|c: char| c.is_whitespace() || "\"'=;".contains(c)).chain(values);
    let is_settings = |word: &&str| SETTINGS_ENDINGS.iter().any(|ending| word.ends_with(ending));
    let settings: BTreeSet<PathBuf> = words.filter(is_settings).map(|it| folder.join(it)).collect();
    let shown = |file: &Path| printable_path(file.strip_prefix(&project.root).unwrap_or(file));
    for name in &dropped {
        if let Some(default) = python_source::true_default(&sources, name) {
            return Err(default.refusal(name, &project.root));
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

/// Refuses a sweep over `None` and the program's default, since `None` leaves that in force.
pub fn check_none(project: &Project, job: &Job, runs: &[PlannedRun]) -> Result<(), UserError> {
    let names = options_left_to_default(job, runs);
    if names.is_empty() {
        return Ok(());
    }
    let sources =
        python_source::sources_of(&job.command().join(" "), &project.root.join(&job.directory));
    for name in &names {
        let Some(default) = python_source::argparse_default(&sources, name) else { continue };
        let default = python_source::plain_string(default).unwrap_or(default);
        let number = |text: &str| text.parse::<f64>().ok();
        let is_default = |value: String| {
            value == default || number(&value).is_some_and(|it| Some(it) == number(default))
        };
        let mut values = runs.iter().filter_map(|run| run.params.get(name)).map(Value::to_string);
        if default != "None" && values.any(is_default) {
            let default = printable(default);
            return Err(UserError::new(
                format!(
                    "{name}=None passes no option, and so gives the same runs as {name}={default}"
                ),
                format!("drop one of the two, or pass the word None with --{name} {{{name}}}"),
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
