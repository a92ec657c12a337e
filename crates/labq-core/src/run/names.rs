//! What runs and their folders are called.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A run's id, written `JOB.CONFIGURATION.REPLICATION`, as in `train.3.0`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct RunId {
    pub job: String,
    pub config: u32,
    pub rep: u32,
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.job, self.config, self.rep)
    }
}

impl From<RunId> for String {
    fn from(id: RunId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for RunId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parse = || {
            let (job, numbers) = text.split_once('.')?;
            let (config, rep) = numbers.split_once('.')?;
            Some(Self { job: job.to_owned(), config: config.parse().ok()?, rep: rep.parse().ok()? })
        };
        parse().ok_or("not a run id")
    }
}

/// Returns the name of a configuration's folder, as in `param_001`.
pub fn config_folder(number: u32) -> String {
    format!("param_{number:03}")
}

/// The most digits in the name of a configuration's folder. No number needs more.
const MOST_DIGITS: usize = 10;

/// Returns every name of a folder that has this [`config_number`].
pub fn config_folders(number: u32) -> impl Iterator<Item = String> {
    (number.to_string().len()..=MOST_DIGITS).map(move |width| format!("param_{number:0width$}"))
}

/// Returns the number in `param_001`, or in an older results tree's `param_7`.
pub fn config_number(folder: &str) -> Option<u32> {
    let digits = folder.strip_prefix("param_")?;
    if digits.len() > MOST_DIGITS || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    digits.parse().ok()
}

/// The `strftime` format of the time in a run's name.
pub const NAME_TIME_FORMAT: &str = "%Y-%m-%d-%H:%M:%S";

/// Returns the name of a run's folder, as in `2024-01-31-14:05:09_num12`.
pub fn run_name(time: &str, rep: u32) -> String {
    format!("{time}_num{rep}")
}

/// Returns the index in a run folder's name, or `None` for any other name, such as `numbers`.
pub fn run_index(name: &str) -> Option<u32> {
    name.rmatch_indices("num").find_map(|(start, _)| {
        let rest = &name[start + 3..];
        rest[..rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len())].parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_run_folders_have_an_index() {
        assert_eq!(run_index("2024-01-31-14:05:09_num12"), Some(12));
        assert_eq!(run_index("hoff_2019-10-25-00-17-01_num3_numpy"), Some(3));
        assert_eq!(run_index("numbers"), None);
        assert_eq!(config_number("param_7"), Some(7));
        assert_eq!(config_number("params_old").or(config_number("param_+1")), None);
    }
}
