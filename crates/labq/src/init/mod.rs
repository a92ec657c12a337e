//! Drafts a `labq.toml` from what a folder holds. It only reads the user's code, and never runs it.

mod argparse;
mod hydra;
mod script_job;
mod search;

use std::path::Path;

use crate::batch_import;
use crate::project::ludwig;
use crate::script_file::printable_path;
use search::Survey;

const HEADER: &str =
    "# `labq run` starts the runs that this file asks for and that do not exist yet.\n";

/// A `labq.toml`, and what its user should know.
#[derive(Debug, Default)]
pub struct Draft {
    pub toml: String,
    /// What was found in the folder, as sentences.
    pub noticed: Vec<String>,
    pub warnings: Vec<String>,
}

/// Drafts a job for Ludwig's layout, a training script or a batch script, or else an example.
pub fn draft(root: &Path) -> Draft {
    let mut draft = Draft::default();
    if let Some(package) = ludwig::find_package(root) {
        draft.noticed.push(format!("Found the Ludwig package {package}."));
        return Draft { toml: include_str!("templates/ludwig.toml").to_owned(), ..draft };
    }
    let survey = Survey::of(root);
    if survey.uses_uv {
        draft.noticed.push("Found a uv project.".to_owned());
    }
    // There is only one job, because `labq run` starts all that the file has.
    let mut batch_scripts = survey.batch_scripts.iter();
    let mut job = script_job::write(root, &survey, &mut draft);
    while job.is_none()
        && let Some(path) = batch_scripts.next()
    {
        job = import(root, path, &mut draft);
    }
    if let Some(path) = batch_scripts.next().map(|path| printable_path(path)) {
        draft
            .noticed
            .push(format!("Found the batch script {path} too; `labq import {path}` adds it."));
    }
    let job = job.unwrap_or_else(|| {
        draft.noticed.push("Found no script to run, so the job is an example.".to_owned());
        let example = include_str!("templates/example.toml");
        format!("{example}{}", include_str!("templates/more-keys.toml"))
    });
    Draft { toml: format!("{HEADER}\n{job}"), ..draft }
}

/// Returns the job of a batch script, or warns why it has none.
fn import(root: &Path, script: &Path, draft: &mut Draft) -> Option<String> {
    let path = printable_path(script);
    match batch_import::read_job(script, root, None) {
        Ok(job) => {
            draft
                .noticed
                .push(format!("Found the batch script {path}, which is now the job {}.", job.name));
            draft.noticed.extend(batch_import::links_note(&job));
            draft.warnings.extend(batch_import::warnings(&job));
            Some(job.toml)
        }
        Err(error) => {
            draft.warnings.push(format!(
                "cannot import {path}: {}; {}",
                error.message(),
                error.help()
            ));
            None
        }
    }
}
