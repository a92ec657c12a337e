//! Catches a `false` that would leave a true default in a program that is installed, and not part of
//! the project. Only the job's own environment has that program.

use std::collections::BTreeSet;
use std::path::PathBuf;

use labq_store::Result;
use serde_json::json;

use super::probe::Probe;
use crate::python;
use crate::python_source::{self, PythonText};

impl Probe<'_> {
    /// Refuses if one of these parameters, for which runs get no option, is true by default.
    pub fn check_false_options(&self, dropped: &BTreeSet<String>) -> Result<()> {
        let command = self.job.command().join(" ");
        let mut sources = python_source::sources_of(&command, &self.cwd());
        let is_foreign = |name: &&String| !python_source::may_declare(&sources, name);
        let foreign: Vec<&String> = dropped.iter().filter(is_foreign).collect();
        let Some(python) = self.python().filter(|_| !foreign.is_empty()) else { return Ok(()) };

        let texts = sources.iter().map(|(_, text)| text);
        let modules: BTreeSet<String> = texts.flat_map(python_source::imports_of).collect();
        let scripts = python_source::shell_scripts_of(&command, &self.cwd());
        let words = Vec::from_iter(scripts.iter().flat_map(|it| python_source::shell_words(it)));
        let project = self.provisioner.request.project.to_string_lossy();
        let job = json!({"words": words, "project": project, "modules": modules}).to_string();
        // A program whose Python cannot be started fails by itself, and with its own message.
        let installed: Vec<(PathBuf, String)> =
            self.ask(&python, python::READ_PROGRAM, &job).unwrap_or_default();
        sources.extend(installed.into_iter().map(|(path, text)| (path, PythonText::new(&text))));
        for name in foreign {
            if let Some(default) = python_source::true_default(&sources, name) {
                return Err(default.refusal(name, &self.provisioner.work).into());
            }
        }
        Ok(())
    }
}
