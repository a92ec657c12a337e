//! What a job is: a program, and what it needs.

mod conditions;
mod escalation;
mod sweep;
mod variables;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::env::Env;
use crate::gpu::{GpuAmount, GpuNeed};
use crate::inputs::{Each, Root};
use crate::nodes::Launch;
pub use crate::program::Program;
use crate::resume::Resume;
use crate::search::Search;
use crate::slurm::options::SbatchOptions;
use crate::text::printable;
use crate::units::{Seconds, Size};
use crate::{UserError, arguments, short_hash, template};
pub use conditions::ChangedCondition;
pub use escalation::{Escalation, Shortages, first_and_later};
pub use sweep::{Sweep, in_dependency_order};

/// The name of a Ludwig project's job. Its configurations sit directly in `runs/`.
pub const LUDWIG_JOB: &str = "ludwig";

/// The prefix of a job's name under `--trial`, which keeps its runs apart from the results.
pub const TRIAL_PREFIX: &str = "trial-";

/// The prefix of the name of a job that is given on the command line.
pub const COMMAND_PREFIX: &str = "cmd-";

/// The cores, memory and time that each run of a job asks for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resources {
    /// The number of cores. If it is `None`, a run gets a fair share of the machine.
    pub cpus: Option<u32>,
    pub memory: Option<Size>,
    pub time: Option<Seconds>,
}

/// The resources that one source asks for: a job's table, a target's override, or the command line.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Needs {
    pub cpus: Option<u32>,
    pub memory: Option<Size>,
    pub time: Option<Seconds>,
    pub escalation: Escalation,
    pub gpus: Option<GpuAmount>,
    pub gpu_models: Vec<String>,
    pub gpu_memory: Option<Size>,
    pub cpus_per_gpu: Option<u32>,
    pub nodes: Option<u32>,
    pub pack: Option<u32>,
    pub sbatch: SbatchOptions,
}

impl Needs {
    /// Fills in from `fallback` whatever is not set here.
    pub fn or(self, fallback: Self) -> Self {
        // A `cpus_per_gpu` that is set here overrides the fallback's `cpus`.
        let fallback_cpus = if self.cpus_per_gpu.is_none() { fallback.cpus } else { None };
        let Escalation { memory, time } = self.escalation;
        let escalation = Escalation {
            memory: if self.memory.is_some() { memory } else { fallback.escalation.memory },
            time: if self.time.is_some() { time } else { fallback.escalation.time },
        };
        Self {
            cpus: self.cpus.or(fallback_cpus),
            escalation,
            memory: self.memory.or(fallback.memory),
            time: self.time.or(fallback.time),
            gpus: self.gpus.or(fallback.gpus),
            gpu_models: if self.gpu_models.is_empty() {
                fallback.gpu_models
            } else {
                self.gpu_models
            },
            gpu_memory: self.gpu_memory.or(fallback.gpu_memory),
            cpus_per_gpu: self.cpus_per_gpu.or(fallback.cpus_per_gpu),
            nodes: self.nodes.or(fallback.nodes),
            pack: self.pack.or(fallback.pack),
            sbatch: fallback.sbatch.overridden_by(&self.sbatch),
        }
    }

    /// Returns the GPU request. Asking for a kind of GPU, or for cores per GPU, implies one GPU.
    pub fn gpu(&self) -> GpuNeed {
        let is_implied =
            !self.gpu_models.is_empty() || self.gpu_memory.is_some() || self.cpus_per_gpu.is_some();
        GpuNeed {
            count: self.gpus.map(GpuAmount::count).or(is_implied.then_some(1)),
            share: self.gpus.and_then(GpuAmount::share),
            where_present: false,
            models: self.gpu_models.clone(),
            memory: self.gpu_memory,
        }
    }
}

/// A program with its settings: all that the runs of a job have in common.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub name: String,
    pub program: Program,
    /// The folder of the project in which the program starts. It is empty for the root.
    pub directory: String,
    pub resources: Resources,
    pub gpu: GpuNeed,
    pub retries: u32,
    #[serde(default, skip_serializing_if = "Escalation::is_empty")]
    pub escalation: Escalation,
    /// Of one person's runs, those with the higher priority start first.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub priority: i32,
    /// How many of its runs in one submission may fail before the queued ones are cancelled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_failures: Option<u32>,
    /// How long an attempt may go without any output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stall: Option<Seconds>,
    /// Whether its queued runs can be revised, and its retries moved. The supervisors of a job
    /// that was stored without this know of neither.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_steerable: bool,
    /// The jobs that must be done first.
    pub after: Vec<String>,
    /// The job whose runs are the parents of this one's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// Whether the runs of another job each wait for one of this job's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_children: bool,
    /// The parameters of its ancestors that a later job has set anew, under names like
    /// `pretrain.lr`. They are no part of `{options}` and `{overrides}`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shadowed: Vec<String>,
    pub vars: BTreeMap<String, String>,
    /// For each parameter, its [`crate::grid::ParamOption::spellings`].
    pub spellings: BTreeMap<String, BTreeMap<String, String>>,
    #[serde(default)]
    pub resume: Option<Resume>,
    /// How often its command is started on several nodes, if labq is not to work that out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch: Option<Launch>,
    /// How many nodes each run spans. In a job that was stored without this, `{nodes}` and
    /// `{node_rank}` are plain text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    /// How many runs share a Slurm job, side by side.
    #[serde(default)]
    pub pack: Option<u32>,
    #[serde(default)]
    pub sbatch: SbatchOptions,
    #[serde(default)]
    pub env: Env,
    /// A command that runs once on each target, before anything is queued.
    #[serde(default)]
    pub setup: Option<Program>,
    #[serde(default)]
    pub each: Option<Each>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub search: Option<Search>,
    /// Regular expressions that fail a run if a line of its log matches, whatever the exit code.
    #[serde(default)]
    pub fail_on: Vec<String>,
    /// Whether the job may start although the jobs that it comes after have left bad files out.
    #[serde(default)]
    pub allow_partial: bool,
    /// The data sets that the job uses.
    #[serde(default)]
    pub data: Vec<String>,
    /// The data sets that the job reads from the fast disk.
    #[serde(default)]
    pub staged: Vec<String>,
    /// The patterns of its [`crate::fetch_filter::FetchFilter`]. `None` means all files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fetch: Option<Vec<String>>,
    /// The patterns of the files that hold metrics, besides those that labq finds by itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub metric_files: Vec<String>,
    /// Whether its programs count only their own cores, however they ask.
    #[serde(default)]
    pub hide_cores: bool,
    #[serde(default)]
    #[serde(rename = "timing")]
    pub scale_trial: Option<ScaleTrial>,
    /// Python modules that are imported once, before its runs are forked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub preload: Vec<String>,
    /// Whether every step of its shell commands counts, and every process that is still running
    /// when its program exits. Otherwise only the program's exit code does, as under `sbatch`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub strict: bool,
    /// Whether its runs get a port. In a job that was stored without this, `{port}` is plain text.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_port: bool,
    /// Whether `{--name}`, `{options}` and `{overrides}` are placeholders. In a job that was stored
    /// without this, they are plain text.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_arguments: bool,
    /// The keys whose values come from the command line, or `None` if that was not recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub options: Option<Vec<String>>,
    /// What `labq.toml` had for each of those keys. The text is empty where it had nothing.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub overridden: BTreeMap<String, String>,
}

fn is_zero(number: &i32) -> bool {
    *number == 0
}

/// The settings that make a job a trial of `labq scale`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ScaleTrial {
    /// The time after which the trial is stopped, and counts as a success.
    pub length: Seconds,
    /// A regular expression whose group is a count of the work done, in the log.
    pub progress: Option<String>,
}

impl Job {
    pub fn new(name: impl Into<String>, program: Program) -> Self {
        Self {
            name: name.into(),
            program,
            directory: String::new(),
            resources: Resources::default(),
            gpu: GpuNeed::default(),
            retries: 0,
            escalation: Escalation::default(),
            priority: 0,
            max_failures: None,
            stall: None,
            is_steerable: true,
            after: Vec::new(),
            from: None,
            has_children: false,
            shadowed: Vec::new(),
            vars: BTreeMap::new(),
            spellings: BTreeMap::new(),
            resume: None,
            launch: None,
            nodes: Some(1),
            pack: None,
            sbatch: SbatchOptions::default(),
            env: Env::default(),
            setup: None,
            each: None,
            search: None,
            fail_on: Vec::new(),
            allow_partial: false,
            data: Vec::new(),
            staged: Vec::new(),
            fetch: None,
            metric_files: Vec::new(),
            hide_cores: false,
            scale_trial: None,
            preload: Vec::new(),
            strict: true,
            has_port: true,
            has_arguments: true,
            options: Some(Vec::new()),
            overridden: BTreeMap::new(),
        }
    }

    /// Makes a job of the words after `--`. One word alone is a shell command, unless it is a path.
    pub fn from_command_line(words: Vec<String>, directory: String) -> Self {
        let program = match words.as_slice() {
            [word] if word.contains(|c: char| c.is_whitespace() || ";|&<>$".contains(c)) => {
                Program::Shell(word.clone())
            }
            _ => Program::Arguments(words.clone()),
        };
        let hash = short_hash(format!("{directory}\0{}", words.join("\0")));
        Self { directory, ..Self::new(format!("{COMMAND_PREFIX}{}", &hash[..8]), program) }
    }

    /// Returns a hash of what the job is told to do. It does not change with the job's resources.
    pub fn command_id(&self) -> String {
        let command = serde_json::json!([self.program, self.directory, self.vars]).to_string();
        // Files of the same names in another data set are other files.
        let root = self.each.as_ref().map(|each| serde_json::json!(each.root).to_string());
        short_hash(command + &root.unwrap_or_default())
    }

    /// Returns the jobs of its `from` and its `after`.
    pub fn earlier_jobs(&self) -> impl Iterator<Item = &String> {
        self.from.iter().chain(&self.after)
    }

    /// Whether its `from` or its `after` names this job.
    pub fn builds_on(&self, job: &str) -> bool {
        self.earlier_jobs().any(|name| name == job)
    }

    pub fn has_earlier_jobs(&self) -> bool {
        self.earlier_jobs().next().is_some()
    }

    pub fn command(&self) -> &[String] {
        self.program.words()
    }

    /// Returns the command for attempts that resume, if they have their own.
    pub fn resume_program(&self) -> Option<&Program> {
        self.resume.as_ref()?.program.as_ref()
    }

    /// Returns every text of the job in which placeholders are replaced.
    pub fn templates(&self) -> impl Iterator<Item = &str> {
        let resume_words = self.resume_program().into_iter().flat_map(Program::words);
        let checkpoint = self.resume.iter().flat_map(|resume| &resume.checkpoint);
        let texts = self.command().iter().chain(resume_words).chain(checkpoint);
        let setup = self.setup.iter().flat_map(Program::words);
        let container =
            self.env.container.iter().flat_map(|c| c.image.iter().chain(&c.mounts).chain(&c.args));
        texts
            .chain(self.all_vars().map(|(_, text)| text))
            .chain(setup)
            .chain(container)
            .map(String::as_str)
    }

    /// Returns the job's variables, overridden by those for its target.
    pub fn all_vars(&self) -> impl Iterator<Item = (&String, &String)> {
        self.vars
            .iter()
            .filter(|(name, _)| !self.env.vars.contains_key(*name))
            .chain(&self.env.vars)
    }

    /// Whether the job refers to this data set, in a placeholder or in `each`.
    pub fn uses_dataset(&self, set: &str) -> bool {
        self.mentions(&format!("data.{set}"))
            || self
                .each
                .as_ref()
                .is_some_and(|each| matches!(&each.root, Root::Data(name) if name == set))
    }

    /// Whether the job calls a Python function, and has no environment that could supply a Python.
    pub fn needs_default_python(&self) -> bool {
        self.calls_python() && !self.env.needs_activation() && self.env.container.is_none()
    }

    /// Whether a machine must provision anything for the job before its runs are queued.
    pub fn needs_provisioning(&self) -> bool {
        self.env.needs_provisioning() || self.setup.is_some()
    }

    /// Whether any of the job's templates has this placeholder, as `{name}` or as `{--name}`.
    pub fn mentions(&self, placeholder: &str) -> bool {
        let mut names = self.templates().flat_map(template::names);
        names.any(|name| template::stands_for(name, placeholder))
    }

    /// Whether a placeholder passes on every parameter.
    pub fn passes_all_parameters(&self) -> bool {
        self.mentions(arguments::OPTIONS) || self.mentions(arguments::OVERRIDES)
    }

    pub fn calls_python(&self) -> bool {
        matches!(self.program, Program::Python(_) | Program::Ludwig(_))
    }
}

/// Rejects a name that cannot be a job's. Job names become folder names and parts of run ids.
pub fn check_job_name(name: &str) -> Result<(), UserError> {
    let is_valid = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-')
        && name.len() <= 100;
    if !is_valid {
        return Err(UserError::new(
            format!("`{}` cannot be the name of a job", printable(name)),
            "use up to 100 letters, digits, `_` and `-`, and start with a letter",
        ));
    }
    if crate::run::config_number(name).is_some() || name.starts_with(TRIAL_PREFIX) {
        return Err(UserError::new(
            format!("labq uses names like `{name}` for its own folders"),
            "give the job another name",
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resources_do_not_change_the_command_id() {
        let of = |command: &str| Job::new("a", Program::Shell(command.into()));
        let larger =
            Job { resources: Resources { cpus: Some(8), ..Resources::default() }, ..of("x") };
        assert_eq!(of("x").command_id(), larger.command_id());
        assert_ne!(of("x").command_id(), of("y").command_id());
    }
}
