//! Writes the job that runs a project's training script.

use std::path::Path;

use labq_core::text::{count, first_few};
use labq_core::value::RESERVED_KEYS;

use super::Draft;
use super::argparse::{Argument, toml_string};
use super::search::{Interface, Script, Survey};

/// What stands where only the user knows the value.
const UNKNOWN: &str = "CHANGE-ME";
const SEED_NAMES: [&str; 3] = ["seed", "random-seed", "manual-seed"];
const OUT_NAMES: [&str; 11] = [
    "out-dir",
    "outdir",
    "output-dir",
    "output-folder",
    "save-dir",
    "results-dir",
    "result-dir",
    "checkpoint-dir",
    "ckpt-dir",
    "log-dir",
    "logdir",
];
const RATE_NAMES: [&str; 3] = ["lr", "learning-rate", "learning_rate"];
/// A parameter with one of these names would hide labq's own placeholder.
const PLACEHOLDERS: [&str; 8] =
    ["rep", "seed", "cpus", "gpus", "out", "port", "options", "overrides"];
/// A default whose name has one of these words stays out of `labq.toml`, which is recorded.
const SECRET_WORDS: [&str; 4] = ["key", "token", "password", "secret"];

/// The job while it is being put together.
#[derive(Debug, Default)]
struct Job {
    words: Vec<String>,
    /// The parameters, each with its value as TOML.
    defaults: Vec<(String, String)>,
    /// The parameter that the learning rate seems to be, and its value.
    rate: Option<(String, f64)>,
    /// The arguments that need a value from the user.
    unknown: Vec<String>,
}

/// Returns the job for the likeliest script, or else for a uv project's command.
pub fn write(root: &Path, survey: &Survey, draft: &mut Draft) -> Option<String> {
    let mut job = Job::default();
    if survey.uses_uv {
        job.words.push("uv run".to_owned());
    }
    let Some(Script { path, interface }) = survey.scripts.first() else {
        let command = survey.project_command.as_ref().filter(|_| survey.uses_uv)?;
        draft.noticed.push(format!("Found its command {command}."));
        job.words.push(command.clone());
        return Some(job.to_toml());
    };
    let has_only_python3 = which::which("python").is_err() && which::which("python3").is_ok();
    job.words
        .push(if has_only_python3 && !survey.uses_uv { "python3" } else { "python" }.to_owned());
    job.words.push(script_words(root, path));
    let how = match interface {
        Interface::Argparse(arguments) => {
            job.add_arguments(arguments);
            format!("uses argparse; the job has {} from it", count(job.defaults.len(), "parameter"))
        }
        Interface::Hydra(keys) => {
            job.add_overrides(keys);
            "uses Hydra; the job passes its parameters as overrides".to_owned()
        }
        Interface::Unknown => {
            "has no options that labq can list; add its arguments to the command, or `{options}`"
                .to_owned()
        }
    };
    draft.noticed.push(format!("Found {}, which {how}.", path.display()));
    if let [_, others @ ..] = survey.scripts.as_slice()
        && !others.is_empty()
    {
        let others = first_few(others.iter().map(|script| script.path.display()), 3);
        draft.noticed.push(format!("If you meant another, such as {others}, edit the command."));
    }
    if !job.unknown.is_empty() {
        let names = first_few(&job.unknown, 10);
        draft
            .warnings
            .push(format!("{} needs {names}; replace {UNKNOWN} in labq.toml", path.display()));
    }
    Some(job.to_toml())
}

/// Returns how Python is told to run a script. One in a package needs `-m` for its imports.
fn script_words(root: &Path, path: &Path) -> String {
    let mut folders =
        path.ancestors().skip(1).filter(|folder| folder.file_name().is_some()).peekable();
    let is_in_package = folders.peek().is_some()
        && folders.all(|folder| root.join(folder).join("__init__.py").is_file());
    if is_in_package {
        format!("-m {}", quoted(&path.with_extension("").to_string_lossy().replace('/', ".")))
    } else {
        quoted(&path.to_string_lossy())
    }
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| UNKNOWN.to_owned(), Into::into)
}

impl Job {
    fn add_arguments(&mut self, arguments: &[Argument]) {
        let find = |names: &[&str]| {
            let is_named = |name: &&str, it: &Argument| it.takes_value && it.plain_name() == *name;
            names.iter().find_map(|name| arguments.iter().position(|it| is_named(name, it)))
        };
        // `--out` may be a file, which its default then shows.
        let is_folder = |&position: &usize| {
            let default = arguments[position].default.as_deref().unwrap_or_default();
            Path::new(default.trim_matches('"')).extension().is_none()
        };
        let out = find(&OUT_NAMES).or(find(&["out", "output"]).filter(is_folder));
        let seed = find(&SEED_NAMES);
        let mut options = Vec::new();
        for (position, argument) in arguments.iter().enumerate() {
            let Argument { name, dashes, .. } = argument;
            let is_parameter = *dashes == "--"
                && !PLACEHOLDERS.contains(&name.as_str())
                && !RESERVED_KEYS.contains(&name.as_str())
                && !argument.plain_name().split('-').any(|word| SECRET_WORDS.contains(&word));
            let value = if Some(position) == seed {
                "{seed}".to_owned()
            } else if Some(position) == out {
                "{out}".to_owned()
            } else if argument.is_required {
                let value = argument.first_choice.as_deref().unwrap_or_else(|| {
                    self.unknown.push(format!("{dashes}{name}"));
                    UNKNOWN
                });
                if is_parameter {
                    self.defaults.push((name.clone(), toml_string(value)));
                    continue;
                }
                quoted(value)
            } else {
                if is_parameter && let Some(default) = &argument.default {
                    self.note_rate(name, default);
                    self.defaults.push((name.clone(), default.clone()));
                }
                continue;
            };
            if dashes.is_empty() {
                self.words.push(value);
            } else {
                options.push(format!("{dashes}{name} {value}"));
            }
        }
        self.words.push("{options}".to_owned());
        self.words.extend(options);
    }

    /// The values stay in Hydra's own files, where other files may overrule them.
    fn add_overrides(&mut self, keys: &[(String, String)]) {
        self.words.push("{overrides}".to_owned());
        for (key, value) in keys {
            if key == "seed" {
                self.words.push("seed={seed}".to_owned());
            } else if value == "???" {
                self.unknown.push(key.clone());
                self.defaults.push((key.clone(), toml_string(UNKNOWN)));
            } else {
                self.note_rate(key, value);
            }
        }
    }

    fn note_rate(&mut self, name: &str, value: &str) {
        if self.rate.is_none()
            && name.rsplit('.').next().is_some_and(|last| RATE_NAMES.contains(&last))
            && let Ok(value) = value.parse::<f64>()
            && value.is_finite()
        {
            self.rate = Some((name.to_owned(), value));
        }
    }

    fn to_toml(&self) -> String {
        let (name, value) = self.rate.clone().unwrap_or_else(|| ("lr".to_owned(), 0.1));
        // Dividing alone would give numbers such as 2.9999999999999997e-5.
        let tenth: f64 = format!("{:.6e}", value / 10.0).parse().unwrap_or(value);
        let mut toml = format!(
            "[jobs.train]\ncommand = {}\n# grid = {{ {} = [{value:?}, {tenth:?}] }}\n# reps = 3\n",
            toml_string(&self.words.join(" ")),
            toml_key(&name)
        );
        if !self.defaults.is_empty() {
            toml +=
                "\n# Each run gets these values, unless the grid or `labq run -p` gives others.\n";
        }
        for (name, value) in &self.defaults {
            toml += &format!("defaults.{} = {value}\n", toml_key(name));
        }
        toml + include_str!("templates/more-keys.toml")
    }
}

fn toml_key(name: &str) -> String {
    let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    if is_bare { name.to_owned() } else { toml_string(name) }
}
