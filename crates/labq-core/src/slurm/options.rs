//! Options of `sbatch`, by their long names, and how the user's replace labq's own.

use serde::{Deserialize, Serialize};

use crate::UserError;
use crate::text::printable;
use crate::units::Seconds;

const SHORT_NAMES: [(char, &str); 16] = [
    ('A', "account"),
    ('a', "array"),
    ('C', "constraint"),
    ('c', "cpus-per-task"),
    ('D', "chdir"),
    ('d', "dependency"),
    ('G', "gpus"),
    ('J', "job-name"),
    ('M', "clusters"),
    ('N', "nodes"),
    ('n', "ntasks"),
    ('o', "output"),
    ('p', "partition"),
    ('q', "qos"),
    ('t', "time"),
    ('w', "nodelist"),
];

/// The options that users may not set. With them, labq could not find its workers again, or tell
/// them apart.
const RESERVED: [&str; 7] =
    ["array", "dependency", "clusters", "wrap", "wait", "parsable", "test-only"];

/// The options that ask for GPUs. Each takes `[gpu:][MODEL:]COUNT`.
pub(super) const GPU_OPTIONS: [&str; 4] = ["gres", "gpus", "gpus-per-node", "gpus-per-task"];
pub(super) const MEMORY_OPTIONS: [&str; 3] = ["mem", "mem-per-cpu", "mem-per-gpu"];

/// The sets of options that exclude each other: Slurm refuses two of a family together.
const FAMILIES: [&[&str]; 4] =
    [&MEMORY_OPTIONS, &["cpus-per-task", "cpus-per-gpu"], &GPU_OPTIONS, &["requeue", "no-requeue"]];

/// The setting of one `sbatch` option.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    Value(String),
    Flag,
    /// The option is left out, even if labq would set it.
    Dropped,
}

/// An ordered list of `sbatch` options, by their long names.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SbatchOptions(Vec<(String, Choice)>);

impl SbatchOptions {
    /// Adds an option that is written as for `sbatch`: `--qos=long`, `-p gpu` or `--exclusive`.
    pub fn add_written(&mut self, written: &str) -> Result<(), UserError> {
        let written = written.trim();
        let (name, value) = match (written.strip_prefix("--"), written.strip_prefix('-')) {
            (Some(long), _) => long.split_once(['=', ' ']).unwrap_or((long, "")),
            (None, Some(short)) => SHORT_NAMES
                .iter()
                .find_map(|&(letter, name)| Some((name, short.strip_prefix(letter)?)))
                .unwrap_or((written, "")),
            (None, None) => (" ", ""),
        };
        let value = value.trim();
        let unquoted = ['"', '\''].iter().find_map(|&q| value.strip_prefix(q)?.strip_suffix(q));
        if unquoted.is_none() && value.contains(" -") {
            let help = "give each option as an item of its own: [\"--qos=long\", \"--exclusive\"]";
            return Err(UserError::new("this is more than one option", help));
        }
        match unquoted.unwrap_or(value) {
            "" => self.add(name, Choice::Flag),
            value => self.add(name, Choice::Value(value.to_owned())),
        }
    }

    /// Checks one of the user's options, and adds it.
    pub fn add(&mut self, name: &str, choice: Choice) -> Result<(), UserError> {
        let name = name.trim_start_matches("--").replace('_', "-");
        let is_plain = name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.chars().all(|c| c.is_ascii_lowercase() || c == '-');
        if !is_plain {
            let help = "write its long name, with plain dashes, as in \"--qos=long\"";
            return Err(UserError::new("this is no option of sbatch", help));
        }
        if RESERVED.contains(&name.as_str()) {
            let help = match name.as_str() {
                "clusters" => "remove it, and name one as the target's `cluster`",
                _ => "remove it; `grid`, `after` and -j say what runs, and when",
            };
            return Err(UserError::new(format!("labq cannot hand --{name} over to you"), help));
        }
        if let Choice::Value(value) = &choice
            && value.contains(char::is_control)
        {
            let message = format!("`{}` has a control character", printable(value));
            return Err(UserError::new(message, "remove it"));
        }
        self.put(name, choice);
        Ok(())
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.put(name.to_owned(), Choice::Value(value.to_string()));
    }

    pub fn set_flag(&mut self, name: &str) {
        self.put(name.to_owned(), Choice::Flag);
    }

    pub(super) fn remove(&mut self, names: &[&str]) {
        self.0.retain(|(name, _)| !names.contains(&name.as_str()));
    }

    /// Sets an option. Unless it is dropped, it replaces the others of its family.
    fn put(&mut self, name: String, choice: Choice) {
        if choice != Choice::Dropped {
            let family = family(&name, &choice);
            self.0.retain(|(other, other_choice)| {
                *other == name || family.is_none() || self::family(other, other_choice) != family
            });
        }
        match self.0.iter_mut().find(|(other, _)| *other == name) {
            Some((_, earlier)) => *earlier = choice,
            None => self.0.push((name, choice)),
        }
    }

    /// Returns these options, overridden by those of `later`.
    pub fn overridden_by(mut self, later: &Self) -> Self {
        for (name, choice) in later.0.clone() {
            // A site's own resource, such as `lscratch:10`, goes beside the GPUs.
            match (self.value("gres"), &choice) {
                (Some(gpus), Choice::Value(other))
                    if name == "gres" && gpus.contains("gpu") && !other.contains("gpu") =>
                {
                    self.set("gres", format!("{gpus},{other}"));
                }
                _ => self.put(name, choice),
            }
        }
        self
    }

    /// Returns these options, followed by those of `defaults` that they leave open.
    pub fn with_defaults(mut self, defaults: Self) -> Self {
        let kept =
            defaults.overridden_by(&self).0.into_iter().filter(|(name, _)| !self.mentions(name));
        self.0.extend(kept.collect::<Vec<_>>());
        self
    }

    /// Returns whether the option is given or dropped.
    pub fn mentions(&self, name: &str) -> bool {
        self.0.iter().any(|(other, _)| other == name)
    }

    pub fn value(&self, name: &str) -> Option<&str> {
        self.0.iter().find_map(|(other, choice)| match choice {
            Choice::Value(value) if other == name => Some(value.as_str()),
            _ => None,
        })
    }

    /// Returns the options as command-line arguments.
    pub fn arguments(&self) -> Vec<String> {
        self.words(str::to_owned)
    }

    /// Returns the options quoted for `#SBATCH` lines, where spaces separate words and `#` starts a
    /// comment.
    pub fn directives(&self) -> Vec<String> {
        self.words(|value| {
            if value.contains([' ', '#', '"', '\'', '\\']) {
                format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
            } else {
                value.to_owned()
            }
        })
    }

    fn words(&self, quote: impl Fn(&str) -> String) -> Vec<String> {
        let word = |(name, choice): &(String, Choice)| match choice {
            Choice::Value(value) => Some(format!("--{name}={}", quote(value))),
            Choice::Flag => Some(format!("--{name}")),
            Choice::Dropped => None,
        };
        self.0.iter().filter_map(word).collect()
    }
}

/// Returns the position of the option's family in [`FAMILIES`]. A `gres` without GPUs has none.
fn family(name: &str, choice: &Choice) -> Option<usize> {
    let is_other_resource =
        name == "gres" && matches!(choice, Choice::Value(value) if !value.contains("gpu"));
    if is_other_resource {
        return None;
    }
    FAMILIES.iter().position(|family| family.contains(&name))
}

/// Formats a time for `--time`. It is rounded up, since Slurm counts in whole minutes.
pub fn write_time(span: Seconds) -> String {
    let minutes = (span.0 / 60.0).ceil().max(1.0) as u64;
    let clock = format!("{:02}:{:02}:00", minutes / 60 % 24, minutes % 60);
    match minutes / (24 * 60) {
        0 => clock,
        days => format!("{days}-{clock}"),
    }
}

/// Parses a time as Slurm does: `24:00` is 24 minutes. Returns `None` for no limit, and for
/// anything else that is no time.
pub fn read_time(text: &str) -> Option<Seconds> {
    let full = match (text.contains('-'), text.matches(':').count()) {
        (false, 0) => format!("0:{text}:0"),
        (false, 1) => format!("0:{text}"),
        _ => text.to_owned(),
    };
    full.parse().ok()
}

/// Parses an amount of memory as Slurm does, and returns the bytes. A bare number is in MiB.
pub fn read_memory(text: &str) -> Option<u64> {
    let text = text.trim_end_matches(['B', 'b']);
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = text[number.len()..].to_ascii_uppercase();
    let power = if unit.is_empty() { 1 } else { "KMGTP".find(&unit)? };
    Some((number.parse::<f64>().ok()? * 1024_f64.powi(power as i32 + 1)) as u64)
}

/// Whether a value of `--clusters` names just one cluster.
pub fn is_cluster_name(value: &str) -> bool {
    let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    is_plain && !value.is_empty() && !value.eq_ignore_ascii_case("all")
}
