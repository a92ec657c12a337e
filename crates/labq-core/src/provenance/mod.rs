//! What a result was made from, apart from its parameters.

mod data_uses;
mod expression;
mod external;
mod file_kinds;
mod file_uses;
mod job_text;
mod joined_paths;
mod mentions;
mod outline;
mod path_uses;
mod references;
mod series;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::code::Code;
use crate::data_fingerprint::DataFingerprints;
use crate::env::{Env, Packages};
use crate::host::HostSettings;
use crate::inputs::INPUTS;
use crate::job::{Job, Program};
use crate::run::RunId;
use crate::shared::Shared;
use crate::short_hash;
use crate::value::{Params, Value};
pub use data_uses::Risk;
pub use external::{ExternalHashes, ExternalInput, ExternalInputs, ExternalKind, FileGroup, Write};
pub use file_kinds::{
    has_extension, is_archive, is_cache, is_log, is_model, is_named_checkpoint, is_named_output,
    is_named_result, is_named_work, is_script,
};
pub use file_uses::FileUses;
pub use job_text::{Frequency, JobText, plain_data_set_name};
pub use mentions::{Mentions, is_document};
pub use path_uses::{Alterations, PathUse, Reused, Role};
pub use references::References;
pub use series::Series;

/// This variable only steers labq's own check, so it is no part of an environment.
const TORCH_SWITCH: &str = "LABQ_TORCH";

/// Why a result is out of date. If there are several reasons, the first one is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stale {
    Command,
    Code,
    Data,
    Environment,
    Inputs,
}

impl Stale {
    pub const ALL: [Self; 5] =
        [Self::Command, Self::Code, Self::Data, Self::Environment, Self::Inputs];

    /// Returns the words that complete "made with …".
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Command => "another command",
            Self::Code => "other code",
            Self::Data => "other data",
            Self::Environment => "another environment",
            Self::Inputs => "older inputs",
        }
    }
}

/// The state of a project as one job sees it, at a submission or today.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// When the project was in this state.
    pub at: Timestamp,
    /// The job's [`Job::command_id`], if it is known.
    pub command: Option<String>,
    /// The job's [`file_naming_text`].
    pub text: String,
    pub code: Code,
    pub fingerprints: Fingerprints,
    /// The Python packages as `name==version`. A submission has none, since only its runs see them.
    pub packages: Vec<String>,
    /// The circumstances between which `labq accept` has declared no difference to matter.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub accepted: BTreeSet<String>,
}

impl Provenance {
    /// Returns the time of the oldest state of the project that went into a run.
    pub fn begun_at(&self) -> Timestamp {
        self.fingerprints.begun_with.as_ref().map_or(self.at, |begun| begun.at)
    }

    pub fn differs_only_in_time(&self, other: &Self) -> bool {
        let Self { at: _, command, text, code, fingerprints, packages, accepted } = self;
        (command, text, code) == (&other.command, &other.text, &other.code)
            && (fingerprints, packages, accepted)
                == (&other.fingerprints, &other.packages, &other.accepted)
    }

    /// Returns what a run was begun with, once it is resumed with something else.
    pub fn as_beginning(&self) -> Beginning {
        let Fingerprints { code, data, targets, after, variables, begun_with, .. } =
            &self.fingerprints;
        let programs = code.as_ref().map(|code| &code.programs);
        let all = serde_json::json!([
            self.command,
            programs,
            data,
            targets,
            after,
            variables,
            begun_with
        ]);
        Beginning { at: self.begun_at(), id: short_hash(all.to_string()) }
    }

    /// Returns the id of the list of the code's files, if there is such a list.
    pub fn code_files(&self) -> Option<&str> {
        let listed = self.fingerprints.code.as_ref().map(|code| &code.files);
        listed.or(self.code.snapshot.as_ref()).map(String::as_str)
    }
}

/// Returns all the text of a job in which the name of a file can appear.
pub fn file_naming_text(job: &Job) -> String {
    let mut texts: Vec<&str> = job.templates().chain(job.env.activate.as_deref()).collect();
    if let Some(Packages::Requirements(file)) = &job.env.packages {
        texts.push(file);
    }
    texts.join("\n")
}

/// Returns the text that names the programs with which a job starts.
pub fn entry_text(job: &Job) -> String {
    match &job.program {
        Program::Python(function) => format!("{function}\n{}", file_naming_text(job)),
        Program::Ludwig(package) => format!("{package} job params\n{}", file_naming_text(job)),
        Program::Shell(_) => file_naming_text(job),
        // The command comes first, and its words belong on one line.
        Program::Arguments(words) => {
            file_naming_text(job).replacen('\n', " ", words.len().max(1) - 1)
        }
    }
}

/// Returns a job's text with the parameters that are text filled in. Numbers stay placeholders,
/// which match anything, so that the runs of a sweep mostly share one text.
pub fn command_text(template: &str, params: &Params) -> String {
    let mut text = template.to_owned();
    for (name, value) in params.iter().filter(|(name, _)| *name != INPUTS) {
        if !matches!(value, Value::Int(_) | Value::Float(_) | Value::Bool(_) | Value::None) {
            let placeholder = format!("{{{name}}}");
            let value = value.to_string();
            // A Python job gets its parameters without a placeholder.
            text = if text.contains(&placeholder) {
                text.replace(&placeholder, &value)
            } else {
                format!("{text}\n{value}")
            };
        }
    }
    text
}

/// The fingerprints that each submitted job and each `run.json` holds. One that is missing is not
/// known, and makes no result stale.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fingerprints {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<CodeFingerprint>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub data: DataFingerprints,
    /// The fingerprints by target, so that runs on different targets can be seen to be of one
    /// version.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub targets: Shared<BTreeMap<String, TargetFingerprint>>,
    /// The fingerprints of the jobs that this one comes after, by job.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub after: BTreeMap<String, AfterFingerprint>,
    /// The variables that the job reads from the submitter's shell. One that is not set is empty.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: SettingFingerprints,
    /// What a run read outside the project. A submission has none, since only its runs see that.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub external: ExternalInputs,
    /// The shared files of which a run may have read another run's content.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub raced: BTreeSet<String>,
    /// What a run was begun with, if it was resumed with something else.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub begun_with: Option<Beginning>,
}

/// The state of the project from which the first part of a run was made.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Beginning {
    pub at: Timestamp,
    pub id: String,
}

impl Fingerprints {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The hashes of a project's code.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CodeFingerprint {
    /// A hash of every file, which also names the stored list of them.
    pub files: String,
    /// A hash of the files that count for every run, which are all but the documents.
    pub programs: String,
}

/// Hashes, by the name of the setting that each stands for.
pub type SettingFingerprints = BTreeMap<String, String>;

/// What the configuration says of a job on one target.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TargetFingerprint {
    pub environment: SettingFingerprints,
    /// The settings that each host has for itself.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub hosts: BTreeMap<String, SettingFingerprints>,
    /// The data sets that the target has already, each with its path there.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub data: BTreeMap<String, String>,
}

/// Returns hashes of the parts of `env` and of the job's `setup`, leaving out those that are not
/// set.
pub fn environment_settings(job: &Job, env: &Env) -> SettingFingerprints {
    let mut vars = env.vars.clone();
    vars.remove(TORCH_SWITCH);
    let container = env.container.as_ref();
    hash_settings([
        ("modules", serde_json::json!(env.modules)),
        ("activate", serde_json::json!(env.activate)),
        ("packages", serde_json::json!(env.packages)),
        // Which engine starts an image does not change what is in it.
        (
            "container",
            serde_json::json!(container.map(|c| (&c.image, &c.dockerfile, &c.mounts, &c.args))),
        ),
        ("vars", serde_json::json!(vars.iter().collect::<Vec<_>>())),
        ("setup", serde_json::json!(job.setup.as_ref().map(|setup| setup.words()))),
    ])
}

/// Returns hashes of the settings of a host that affect the job's runs.
pub fn host_settings(job: &Job, machine: &HostSettings) -> SettingFingerprints {
    let python = if job.calls_python() { machine.python.as_ref() } else { None };
    hash_settings([
        ("the target's activate", serde_json::json!(machine.activate)),
        ("the target's python", serde_json::json!(python)),
    ])
}

fn hash_settings<const N: usize>(values: [(&str, serde_json::Value); N]) -> SettingFingerprints {
    let is_set = |value: &serde_json::Value| {
        !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty())
    };
    let set = values.into_iter().filter(|(_, value)| is_set(value));
    set.map(|(name, value)| (name.to_owned(), short_hash(value.to_string()))).collect()
}

/// Returns the keys whose values differ, or that only one of the maps has.
pub fn differing_keys<'a, V: PartialEq>(
    one: &'a BTreeMap<String, V>,
    other: &'a BTreeMap<String, V>,
) -> impl Iterator<Item = &'a String> {
    let all: BTreeSet<&String> = one.keys().chain(other.keys()).collect();
    all.into_iter().filter(|key| one.get(*key) != other.get(*key))
}

/// The runs that an `{after.JOB}` holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AfterFingerprint {
    /// The [`runs_fingerprint`] of the runs.
    pub runs: String,
    /// The latest submission with a run of that job, whether or not that run is among these.
    pub latest: u32,
    /// The configurations of the runs, if `-p` chose others than the job's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chosen: Option<BTreeSet<u32>>,
}

/// Hashes each run's id with the name of its folder, which is new whenever the run is done again.
pub fn runs_fingerprint<'a>(runs: impl Iterator<Item = (&'a RunId, &'a Path)>) -> String {
    let name = |folder: &Path| folder.file_name().unwrap_or_default().display().to_string();
    short_hash(runs.map(|(id, folder)| format!("{id} {}\n", name(folder))).collect::<String>())
}
