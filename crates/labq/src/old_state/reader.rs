//! Judges whether the runs that start could read a file that an earlier run has left.

use std::ffi::OsStr;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use labq_core::authorship::words;
use labq_core::job::Job;
use labq_core::launch;
use labq_core::provenance::{JobText, is_log};
use labq_core::submission::PlannedRun;

use super::history::{PastRun, config_name};
use super::kinds::is_named_cache;

/// The words behind which trainings count their progress, as in `checkpoint-500`.
const PROGRESS_WORDS: [&str; 6] = ["checkpoint", "ckpt", "epoch", "iter", "iteration", "step"];

/// The names of the folders that libraries number for each run, as in `version_3`.
const NUMBERED_FOLDERS: [&str; 5] = ["exp", "run", "train", "trial", "version"];

/// A job that starts, with what its text says about files.
pub struct Reader<'a> {
    pub job: &'a Job,
    runs: Vec<&'a PlannedRun>,
    text: &'a JobText,
}

impl<'a> Reader<'a> {
    pub fn new(job: &'a Job, runs: Vec<&'a PlannedRun>, text: &'a JobText) -> Self {
        Self { job, runs, text }
    }

    /// Whether the job could take a file for its cache. The path starts at the folder that was searched.
    pub fn may_use(&self, path: &Path, author: &PastRun<'_>) -> bool {
        let is_own = config_name(author.job) == config_name(self.job);
        if is_named_cache(path) {
            return is_own || self.text.written().reaches(path);
        } else if is_log(path)
            || !self.text.mentioned().spells_out(path)
            || !(is_own || self.text.written().spells_out(path))
        {
            return false;
        }
        let uses = self.text.uses_of(path);
        let mut parts: Vec<_> = path.iter().map(OsStr::to_string_lossy).collect();
        parts.retain(|part| !self.text.mentioned().has_part(part));
        let reaches = |run: &&PlannedRun| parts.iter().all(|it| is_named_alike(it, author, run));
        !uses.appends && !uses.only_overwrites() && self.runs.iter().any(reaches)
    }

    /// Whether a library of the job could come upon a file, whatever the job's text says.
    pub fn may_come_upon(&self, path: &Path, author: &PastRun<'_>) -> bool {
        let uses = self.text.uses_of(path);
        let names = || author.run.params.iter().map(|(name, _)| name).chain(["rep", "seed"]);
        let has_other_name = |run: &&PlannedRun| {
            names().any(|name| {
                let value = launch::planned_value(name, author.job, &author.run);
                value != launch::planned_value(name, self.job, run)
                    && path.iter().any(|part| self.has_value(part, name, value.as_deref()))
            })
        };
        config_name(author.job) == config_name(self.job)
            && !uses.appends
            && !uses.only_overwrites()
            && !is_of_one_run(path, author)
            && !self.runs.iter().all(has_other_name)
    }

    /// Whether a name has a parameter's value, and not by chance as `CIFAR10` has 10.
    fn has_value(&self, name: &OsStr, parameter: &str, value: Option<&str>) -> bool {
        let (value, label) = (words(value.unwrap_or_default()), words(parameter));
        let own = words(&name.to_string_lossy());
        let is_whole_number = matches!(&value[..], [word] if word.contains(char::is_numeric));
        let is_meant = |at: usize| {
            !is_whole_number
                || own.len() == 1
                || own[..at].last().is_some_and(|word| label.contains(word))
                || self.text.mentioned().spells_out(name.as_ref())
        };
        own.windows(value.len().max(1)).enumerate().any(|(at, it)| it == value && is_meant(at))
    }
}

/// Whether a path has its author's id, a count, or the time at which its author ran.
fn is_of_one_run(path: &Path, author: &PastRun<'_>) -> bool {
    let text = path.to_string_lossy();
    let counts = |labels: &[&str], pair: &[String]| {
        labels.contains(&pair[0].as_str()) && pair[1].contains(char::is_numeric)
    };
    let is_numbered = |folder: &OsStr| {
        let name = words(&folder.to_string_lossy());
        name.len() == 2 && counts(&NUMBERED_FOLDERS, &name)
    };
    let digits: String = text.matches(char::is_numeric).collect();
    let mut times = author.periods.iter().flat_map(|period| [*period.start(), *period.end()]);
    text.contains(&author.run.id.to_string())
        || words(&text).windows(2).any(|pair| counts(&PROGRESS_WORDS, pair))
        || path.parent().is_some_and(|folders| folders.iter().any(is_numbered))
        || times.any(|time| spellings_of_day(time).any(|day| digits.contains(&day)))
}

/// Returns the digits with which a day begins in a name, as a date and as seconds since 1970. The
/// days beside it stand for other time zones.
fn spellings_of_day(time: Timestamp) -> impl Iterator<Item = String> {
    let days = [-24, 0, 24].map(|hours| time.checked_add(SignedDuration::from_hours(hours)));
    days.into_iter().flatten().flat_map(|day| {
        let date = day.strftime("%Y%m%d").to_string();
        [date, (day.as_second() / 100_000).to_string()]
    })
}

/// Whether a name is put together from values that a new run has in common with the file's author.
fn is_named_alike(name: &str, author: &PastRun<'_>, run: &PlannedRun) -> bool {
    let (mut rest, mut has_value) = (words(name), false);
    for (parameter, value) in author.run.params.iter() {
        let spelled =
            words(&launch::planned_value(parameter, author.job, &author.run).unwrap_or_default());
        let found = rest.windows(spelled.len().max(1)).position(|it| it == spelled);
        let Some(at) = found else { continue };
        if run.params.get(parameter) != Some(value) {
            return false;
        }
        rest.drain(at..at + spelled.len());
        has_value = true;
    }
    // Any other number is a replication, a step or a time.
    has_value && !rest.iter().any(|word| word.contains(char::is_numeric))
}
