//! Finds the caches that stale runs have left, and that a new run would take for its own.
//!
//! The stale runs stay, and so do the files that are named after their own values. What the job's
//! text shows to be a cache goes to the trash. Any other file may be a library's, so the user decides.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::path::Path;

use labq_core::authorship::{Author, words};
use labq_core::inventory::RunRef;
use labq_core::job::Job;
use labq_core::launch;
use labq_core::provenance::{JobText, Mentions};
use labq_core::run::State;
use labq_core::submission::{PlannedRun, Submission};
use labq_core::text::printable;
use labq_store::files;
use labq_store::project_state::ProjectState;

use super::caches::text_of;
use super::clearing::{Candidate, Clearing, Leftover, Treatment, advice_on_doubt};
use super::history::{self, PastRun, config_name};
use super::kinds::is_named_cache;
use super::places::{StateLocations, keeps_state};
use super::replacing::Starting;
use crate::failure::{Result, refuse};
use crate::provenance::{CurrentInputs, Staleness, Subject};
use crate::workspace::Workspace;

/// The words behind which programs put a number that no other run has, as in `version_3`.
const COUNTERS: [&str; 12] = [
    "checkpoint",
    "ckpt",
    "epoch",
    "exp",
    "iter",
    "iteration",
    "rep",
    "run",
    "seed",
    "step",
    "trial",
    "version",
];

/// A name with this many digits has a time, a seed or a random id in it.
const DIGITS_IN_ID: usize = 6;

/// A job that starts, with what its text says about files.
struct Reader<'a> {
    job: &'a Job,
    runs: Vec<&'a PlannedRun>,
    text: JobText,
    mentions: Mentions,
    written: Mentions,
}

impl Reader<'_> {
    /// Whether the job could take a file for its cache. The path starts at the folder that was searched.
    fn may_use(&self, path: &Path, author: &PastRun<'_>) -> bool {
        let is_own = config_name(author.job) == config_name(self.job);
        if is_named_cache(path) {
            return is_own || self.written.reaches(path);
        } else if !self.mentions.spells_out(path) || !(is_own || self.written.spells_out(path)) {
            return false;
        }
        let uses = self.text.uses_of(&path.file_name().unwrap_or_default().to_string_lossy());
        let mut parts: Vec<_> = path.iter().map(OsStr::to_string_lossy).collect();
        parts.retain(|part| !self.mentions.has_part(part));
        let reaches = |run: &&PlannedRun| parts.iter().all(|it| is_named_alike(it, author, run));
        !uses.appends && !uses.only_overwrites() && self.runs.iter().any(reaches)
    }

    /// Whether a library of the job could come upon a file that the job's text does not name.
    fn may_come_upon(&self, path: &Path, author: &PastRun<'_>) -> bool {
        let differs = |run: &&PlannedRun| {
            let is_own = |(name, value): &(&str, _)| run.params.get(name) != Some(*value);
            let mut own = author.run.params.iter().filter(is_own);
            own.any(|(name, _)| path.iter().any(|part| self.has_value(part, name, author)))
        };
        config_name(author.job) == config_name(self.job)
            && !self.mentions.has_name_of(path)
            && !is_numbered(path, author)
            && !self.runs.iter().all(differs)
    }

    /// Whether a name has the author's value of a parameter, and not by chance as `CIFAR10` has 10.
    fn has_value(&self, name: &OsStr, parameter: &str, author: &PastRun<'_>) -> bool {
        let value = launch::planned_value(parameter, author.job, &author.run).unwrap_or_default();
        let (value, label) = (words(&value), words(parameter));
        let own = words(&name.to_string_lossy());
        let Some(at) = own.windows(value.len().max(1)).position(|it| it == value) else {
            return false;
        };
        let is_whole_number = matches!(&value[..], [word] if word.contains(char::is_numeric));
        !is_whole_number
            || own[..at].last().is_none_or(|word| label.contains(word))
            || self.mentions.spells_out(name.as_ref())
    }
}

/// Whether a path is one run's own, by a counter, a time, or the run's id or seed.
fn is_numbered(path: &Path, author: &PastRun<'_>) -> bool {
    let text = path.to_string_lossy();
    let is_counted = |pair: &[String]| {
        COUNTERS.contains(&pair[0].as_str()) && pair[1].contains(char::is_numeric)
    };
    let is_id =
        |folder: &OsStr| folder.to_string_lossy().matches(char::is_numeric).count() >= DIGITS_IN_ID;
    let is_time = |word: &str| word.len() >= DIGITS_IN_ID && word.chars().all(char::is_numeric);
    words(&text).windows(2).any(is_counted)
        || files::parent(path).iter().any(is_id)
        || text.contains(&author.run.id.to_string())
        || text.split(|c: char| !c.is_alphanumeric()).any(is_time)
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

/// Finds the caches that must go before these runs start, besides the files that are `going`.
pub fn caches<'a>(
    workspace: &Workspace,
    project_state: &ProjectState,
    current: &CurrentInputs<'_>,
    starting: &Starting<'a>,
    submission: &Submission,
    going: &Clearing,
) -> Result<Clearing> {
    let mut jobs: Vec<&Job> = starting.runs.iter().map(|(job, _)| *job).collect();
    jobs.dedup_by_key(|job| &job.name);
    jobs.retain(|job| job.scale_trial.is_none());
    let stale_up_to = latest_stale(project_state, current, starting, &jobs);
    if stale_up_to.is_empty() || jobs.is_empty() {
        return Ok(Clearing::default());
    }
    let reader = |job: &'a Job| {
        let own = starting.runs.iter().filter(|(other, _)| other.name == job.name);
        let runs = own.map(|(_, run)| *run).collect();
        let text = text_of(&workspace.store, submission, job)?;
        Some(Reader { job, runs, mentions: text.mentions(), written: text.written(), text })
    };
    let readers: Vec<Reader<'_>> = jobs.into_iter().filter_map(reader).collect();
    let past = history::read(project_state)?;
    let candidate = |old| {
        let old: &PastRun<'_> = old;
        let is_stale = stale_up_to.get(old.job.name.as_str()).is_some_and(|at| old.number <= *at);
        Candidate::old(old, if is_stale { Treatment::ClearWhatIsSure } else { Treatment::Keep })
    };
    let going = going.files();
    let is_cache = |left: &Leftover<'_>| {
        Ok(!going.contains(&(left.machine, left.file.path())) && must_go(left, &readers, &past)?)
    };
    let candidates: Vec<_> = past.iter().map(candidate).collect();
    Ok(Clearing::find_among(workspace, &candidates, submission, &is_cache)?.of_caches())
}

/// Returns whether a stale run's file is a cache that a new run would use. It refuses if that is in
/// doubt, or if the file cannot go yet.
fn must_go(left: &Leftover<'_>, readers: &[Reader<'_>], past: &[PastRun<'_>]) -> Result<bool> {
    let Leftover { file, authors, is_harmless, machine } = left;
    let resumes_from_it = |old: &&PastRun<'_>| {
        let locations = StateLocations::of(old.submission);
        locations.writer(old.job, &old.run, &old.submission.code).is_near_checkpoint(&file.path())
    };
    let Some(author) = authors.first() else { return Ok(false) };
    let relative = &file.relative.0;
    let sure = readers.iter().find(|reader| reader.may_use(relative, author));
    let possible = || readers.iter().find(|it| !is_harmless && it.may_come_upon(relative, author));
    let Some(reader) = sure.or_else(possible).filter(|_| !authors.iter().any(resumes_from_it))
    else {
        return Ok(false);
    };
    let is_user = |old: &&PastRun<'_>| {
        old.state.is_some_and(State::is_live) && old.job.name == author.job.name
    };
    let path = format!("{} on {machine}", printable(&file.path().to_string_lossy()));
    if let Some(user) = past.iter().find(is_user) {
        return refuse(
            format!("{path} is from before a change, and {} may still use it", user.run.id),
            "wait for the older runs, or cancel them; or add --keep-data if it still holds",
        );
    }
    // What another job has saved may be this one's input.
    if sure.is_none()
        || config_name(author.job) != config_name(reader.job)
        || matches!(file.author, Author::Appeared(_))
    {
        return refuse(
            format!(
                "{path} appeared under {}, which is stale, and {} may use it",
                author.run.id, reader.job.name
            ),
            format!("{}; or add --keep-data if it still holds", advice_on_doubt(file)),
        );
    }
    Ok(true)
}

/// Returns, by job, the latest submission with a stale run that stays and that may have left files.
fn latest_stale<'a>(
    project_state: &'a ProjectState,
    current: &CurrentInputs<'_>,
    starting: &Starting<'_>,
    jobs: &[&Job],
) -> HashMap<&'a str, u32> {
    let mut stale_up_to = HashMap::new();
    for name in project_state.inventory.jobs.keys() {
        // Whatever an earlier job has left is input, and makes the new runs stale in their turn.
        if jobs.iter().any(|job| job.builds_on(name)) {
            continue;
        }
        // One run stands for its submission, unless another has written outside the project.
        let mut runs: BTreeMap<u32, RunRef<'_>> = BTreeMap::new();
        for found in project_state.inventory.runs_of(name) {
            if let Some(at) = found.run.ledger_ref()
                && !starting.replaced.contains(&found.id())
                && runs.get(&at.submission).is_none_or(|_| has_written_outside(&found))
            {
                runs.insert(at.submission, found);
            }
        }
        let job_then = |found: &RunRef<'_>| {
            let submission = project_state.submission_of(found.run)?;
            Some((submission.job_of(found.run.ledger_ref()?.index)?, submission))
        };
        let may_have_files = |found: &RunRef<'_>| {
            has_written_outside(found)
                || job_then(found).is_some_and(|(job, s)| keeps_state(job, s))
        };
        if !runs.values().any(may_have_files) {
            continue;
        }
        let staleness = Staleness::against_config(current, project_state, name);
        let typed_now = jobs.iter().find(|job| job.name == *name);
        let is_stale = |found: &RunRef<'_>| {
            let commands = typed_now.zip(job_then(found));
            commands.is_some_and(|(now, (then, _))| now.command_id() != then.command_id())
                || staleness.reason(Subject::from(found)).is_some()
        };
        let latest = runs.iter().rev().find(|(_, found)| is_stale(found));
        stale_up_to.extend(latest.map(|(number, _)| (name.as_str(), *number)));
    }
    stale_up_to
}

fn has_written_outside(found: &RunRef<'_>) -> bool {
    let exit = found.run.progress.exit.as_ref();
    exit.is_some_and(|exit| exit.external.values().any(|input| input.write.is_some()))
}
