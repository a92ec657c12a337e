//! Turns a batch script into a job of `labq.toml`.

mod cautions;
mod commands;
mod paths;
mod resources;
mod setup;
mod table;
mod variables;

use std::collections::BTreeSet;
use std::path::Path;

use labq_core::UserError;
use labq_core::config::ProjectConfig;
use labq_core::job::{LUDWIG_JOB, check_job_name};
use labq_core::text::{first_few, printable};

use super::{ParsedScript, Script, ScriptContext, codes, header, shown, skipped};
use crate::finding::{Finding, Severity};
use table::Table;

/// The codes of the script's mistakes that the imported job has too.
const INHERITED: [&str; 10] = [
    "shell-syntax",
    "spaced-assignment",
    "broken-line",
    "no-wait",
    "unset-variable",
    "hidden-failure",
    "time-in-minutes",
    "memory-in-megabytes",
    "placeholder",
    "cuda-visible-devices",
];

/// The codes of the repairs that change only how a script is stored.
const ENCODINGS: [&str; 4] = ["crlf", "byte-order-mark", "utf-16", "no-shebang"];

/// The files of the project that a script belongs to. Paths are relative to the project's root.
pub trait ProjectFiles {
    /// Returns the text of a small file.
    fn text(&self, path: &str) -> Option<String>;

    /// Returns what exists at, in or above these paths, and would be missing from a run's copy of
    /// the code. A `*` in a path stands for any part of a name.
    fn missing_from_copy(&self, paths: &BTreeSet<String>) -> Result<Vec<String>, UserError>;
}

/// A project that has no files.
pub struct NoFiles;

impl ProjectFiles for NoFiles {
    fn text(&self, _: &str) -> Option<String> {
        None
    }

    fn missing_from_copy(&self, _: &BTreeSet<String>) -> Result<Vec<String>, UserError> {
        Ok(Vec::new())
    }
}

/// Where a script is, and where it would be submitted from.
#[derive(Debug, Clone, Copy)]
pub struct ScriptLocation<'a> {
    /// The script's path from the project's root.
    pub script: &'a str,
    /// The folder that it would be submitted from, relative to the root. It is empty for the root.
    pub folder: &'a str,
    /// The ways in which a script may name that folder in full.
    pub spellings: &'a [String],
}

/// A job that was made from a batch script.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ImportedJob {
    pub name: String,
    /// The job as whole TOML tables, which can follow any others.
    pub toml: String,
    /// What could not be carried over.
    pub left_out: Vec<String>,
    /// What was carried over, and will act differently.
    pub cautions: Vec<String>,
    /// The paths that are linked, since git ignores them.
    pub links: Vec<String>,
}

/// The job while it is being built.
#[derive(Default)]
struct Draft {
    /// Whether the job's grid has the parameter `task`.
    has_tasks: bool,
    job: Table,
    env: Table,
    vars: Table,
    secrets: Vec<String>,
    left_out: Vec<String>,
    cautions: Vec<String>,
}

impl Draft {
    /// Doubles the braces that labq would take for its own placeholders.
    fn escaped(&self, text: &str) -> String {
        let mut result = String::new();
        let mut taken = 0;
        let is_known =
            |found: &str| !found.starts_with('$') && (self.has_tasks || found != "{task}");
        let placeholders = pattern!(
            r"\$?\{(out|seed|rep|cpus|gpus|port|task|nodes|node_rank|options|overrides|--\w[\w.-]*)\}"
        )
        .matches(text);
        for found in placeholders.filter(|found| is_known(found.as_str())) {
            result.extend([&text[taken..found.start()], "{", found.as_str(), "}"]);
            taken = found.end();
        }
        result + &text[taken..]
    }

    /// Sets an environment variable of the job. A secret's value stays out of `labq.toml`, which is
    /// recorded with every run.
    fn set_variable(&mut self, name: &str, value: &str) {
        if setup::is_secret(name, value) {
            self.left_out.push(format!(
                "the value of {}: export it in the shell where you run labq",
                shown(name)
            ));
            self.secrets.push(name.to_owned());
        } else {
            self.vars.set(name, value);
        }
    }
}

/// Imports `script` as a job. Without a `name`, the job is named after `--job-name` or the file.
pub fn job(
    script: &Script,
    location: ScriptLocation<'_>,
    files: &dyn ProjectFiles,
    context: ScriptContext<'_>,
    name: Option<&str>,
) -> Result<ImportedJob, UserError> {
    let (script, repairs) = script.fixed(context);
    let findings = script.check(context);
    let on_line = |finding: &Finding| {
        let start = finding.span.as_ref().map_or(0, |span| span.start);
        let number = script.bytes().iter().take(start).filter(|&&byte| byte == b'\n').count() + 1;
        format!("line {number}: {}", finding.message)
    };
    // labq does not need the script to have a `#!` line.
    if let Some(finding) = findings.iter().find(|f| codes::is_refusal(f) && f.code != "no-shebang")
    {
        return Err(UserError::new(
            format!("sbatch would refuse this script, at {}", on_line(finding)),
            format!("{}; `labq check` shows all its mistakes", finding.fix),
        ));
    }

    let parsed = ParsedScript::of(script.text(), context);
    let mut draft = Draft { has_tasks: resources::is_array(&parsed), ..Draft::default() };
    // What labq could not read is missing from the job, even if its finding is suppressed.
    let mut unread = header::read(script.text(), &parsed.directives, context.newest()).findings;
    unread.extend(skipped::find(&parsed));
    unread.retain(|finding| finding.severity == Severity::Error);
    draft.left_out.extend(unread.iter().map(on_line));
    let inherited = findings.iter().filter(|finding| INHERITED.contains(&finding.code));
    draft.cautions.extend(inherited.map(on_line));
    let repairs = repairs.iter().map(|finding| finding.code);
    let repairs: BTreeSet<&str> = repairs.filter(|code| !ENCODINGS.contains(code)).collect();
    if !repairs.is_empty() {
        draft.cautions.push(format!(
            "the job follows the script as `labq check --fix` would repair it: {}",
            first_few(repairs, 6)
        ));
    }
    let is_garbled = |command: &super::Command| {
        script.bytes()[command.span.clone()] != script.text().as_bytes()[command.span.clone()]
    };
    if parsed.shell.commands.iter().any(is_garbled) {
        return Err(UserError::new("a command in it is not UTF-8", "save the script as UTF-8"));
    }
    let named = paths::named(&parsed, location, files);
    commands::import(&parsed, location, &named, &mut draft)?;
    let links = files.missing_from_copy(&named.paths).unwrap_or_else(|error| {
        draft.left_out.push(format!("files that git ignores: {}; {}", error.message, error.help));
        Vec::new()
    });
    if !links.is_empty() {
        draft.job.set("link", &links);
    }
    // Under sbatch, only a script's exit code counts.
    draft.job.set("strict", false);
    resources::import(&parsed, &named.slurm_variables, &mut draft);

    let name = name.map_or_else(|| job_name(&parsed, location), str::to_owned);
    let Draft { job, mut env, vars, secrets, left_out, cautions, .. } = draft;
    if !secrets.is_empty() {
        env.set("secrets", secrets);
    }
    env.nest("vars", vars);
    let mut toml = format!("# From {}\n", printable(location.script));
    toml += &job.to_toml(&["jobs", &name]);
    if !env.is_empty() {
        toml += &format!("\n{}", env.to_toml(&["jobs", &name, "env"]));
    }
    ProjectConfig::parse(&toml).map_err(|error| {
        let value = shown(toml.get(error.span).unwrap_or_default());
        let UserError { message, help } = error.error;
        UserError::new(format!("labq cannot take {value} from this script: {message}"), help)
    })?;
    Ok(ImportedJob { name, toml, left_out, cautions, links })
}

fn job_name(parsed: &ParsedScript<'_>, location: ScriptLocation<'_>) -> String {
    let stem = Path::new(location.script).file_stem().and_then(|stem| stem.to_str());
    let tidied = |name: &str| {
        let parts = name.split(|c: char| !c.is_alphanumeric() && c != '_');
        parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-")
    };
    let names = parsed.request().value("job-name").into_iter().chain(stem).map(tidied);
    let mut names = names.flat_map(|name| [name.clone(), format!("job-{name}")]);
    let is_usable = |name: &String| {
        check_job_name(name).is_ok() && ![LUDWIG_JOB, "job-"].contains(&name.as_str())
    };
    names.find(is_usable).unwrap_or_else(|| "imported".to_owned())
}
