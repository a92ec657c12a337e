//! Finds the caches that stale runs have left, and that a new run would take for its own.
//!
//! The stale runs stay, and so do their models. Only a file that every run of the new code reaches
//! under one name is a cache.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use labq_core::inventory::RunRef;
use labq_core::job::Job;
use labq_core::provenance::{JobText, Mentions};
use labq_core::run::State;
use labq_core::submission::Submission;
use labq_core::text::printable;
use labq_store::old_state::Found;
use labq_store::project_state::ProjectState;

use super::caches::{is_named_cache, text_of};
use super::clearing::{Candidate, Clearing, Treatment};
use super::history::{self, PastRun, config_name};
use super::places::{StateLocations, keeps_state};
use super::replacing::Starting;
use crate::failure::{Result, refuse};
use crate::provenance::{CurrentInputs, Staleness, Subject};
use crate::workspace::Workspace;

/// A job that starts, with what its text says about files.
struct Reader<'a> {
    job: &'a Job,
    text: JobText,
    mentions: Mentions,
    written: Mentions,
}

impl Reader<'_> {
    /// Whether the job would use a file as its cache. The path starts at the folder that was searched.
    fn would_use(&self, path: &Path, authors: &[&PastRun<'_>]) -> bool {
        let uses = self.text.uses_of(&path.file_name().unwrap_or_default().to_string_lossy());
        let is_own = authors.iter().any(|it| config_name(it.job) == config_name(self.job));
        (uses.is_cache() && self.mentions.has_all_of(path))
            || (is_named_cache(path) && (is_own || self.written.reaches(path)))
    }
}

/// Finds the caches that must go before these runs start, on the machines of their submission.
pub fn outdated_caches(
    workspace: &Workspace,
    project_state: &ProjectState,
    current: &CurrentInputs<'_>,
    starting: &Starting<'_>,
    submission: &Submission,
) -> Result<Clearing> {
    let mut jobs: Vec<&Job> = starting.runs.iter().map(|(job, _)| *job).collect();
    jobs.dedup_by_key(|job| &job.name);
    jobs.retain(|job| job.scale_trial.is_none());
    let stale_up_to = latest_stale(project_state, current, starting, &jobs);
    if stale_up_to.is_empty() || jobs.is_empty() {
        return Ok(Clearing::default());
    }
    let reader = |job| {
        let text = text_of(&workspace.store, submission, job)?;
        Some(Reader { job, mentions: text.mentions(), written: text.written(), text })
    };
    let readers: Vec<Reader<'_>> = jobs.into_iter().filter_map(reader).collect();
    let past = history::read(project_state)?;
    let candidate = |old| {
        let old: &PastRun<'_> = old;
        let is_stale = stale_up_to.get(old.job.name.as_str()).is_some_and(|at| old.number <= *at);
        Candidate::old(old, if is_stale { Treatment::ClearWhatIsSure } else { Treatment::Keep })
    };
    let is_cache = |file: &Found, authors: &[&PastRun<'_>]| {
        let path = file.root.join(&file.relative.0);
        let resumes_from_it = |old: &&PastRun<'_>| {
            let locations = StateLocations::of(old.submission);
            locations.writer(old.job, &old.run, &old.submission.code).is_near_checkpoint(&path)
        };
        if authors.iter().any(resumes_from_it)
            || !readers.iter().any(|reader| reader.would_use(&file.relative.0, authors))
        {
            return Ok(false);
        }
        let is_user = |old: &&PastRun<'_>| {
            old.state.is_some_and(State::is_live)
                && authors.iter().any(|author| author.job.name == old.job.name)
        };
        let Some(user) = past.iter().find(is_user) else { return Ok(true) };
        let (id, path) = (&user.run.id, printable(&path.to_string_lossy()));
        refuse(
            format!("the cache {path} is from before a change, and {id} may still use it"),
            "wait for the older runs, or cancel them; or add --keep-data if the cache still holds",
        )
    };
    let candidates: Vec<_> = past.iter().map(candidate).collect();
    Clearing::find_among(workspace, &candidates, submission, &is_cache)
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
        if jobs.iter().any(|job| job.after.contains(name)) {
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
