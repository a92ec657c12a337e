//! Finds the caches that stale runs have left, and that a new run would take for its own.
//!
//! The stale runs stay, and so do the files that are named after their own values. What the job's
//! text shows to be a cache goes to the trash. Any other file may be a library's, so the user decides.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use labq_core::authorship::Author;
use labq_core::inventory::RunRef;
use labq_core::job::Job;
use labq_core::run::{RunId, State};
use labq_core::submission::Submission;
use labq_store::project_state::ProjectState;

use super::clearing::{ADVICE_ON_DOUBT, Candidate, Clearing, Leftover, Treatment, named_files};
use super::history::{self, PastRun, config_name};
use super::places::{StateLocations, keeps_state};
use super::reader::Reader;
use super::replacing::Starting;
use crate::failure::{Result, refuse};
use crate::provenance::{CurrentInputs, JobCode, Staleness, Subject};
use crate::workspace::Workspace;

/// Why a stale run's file can neither stay nor be moved.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    /// This run is from before the change, and has not ended.
    InUse(RunId),
    /// It may be a cache that this job would read, or a file that must stay.
    Doubt { author: RunId, reader: String },
}

/// What becomes of a stale run's file.
enum Fate {
    Stays,
    Goes,
    Stops(Obstacle),
}

/// Finds the caches that must go before these runs start, besides the files that are `going`.
pub fn caches<'a>(
    workspace: &Workspace,
    project_state: &ProjectState,
    current: &CurrentInputs<'_>,
    starting: &Starting<'a>,
    submission: &Submission,
    codes: &'a [JobCode<'a>],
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
        let code = codes.iter().find(|code| code.submitted.job.name == job.name)?;
        Some(Reader::new(job, runs, &code.text))
    };
    let readers: Vec<Reader<'_>> = jobs.into_iter().filter_map(reader).collect();
    let past = history::read(project_state)?;
    let candidate = |old| {
        let old: &PastRun<'_> = old;
        let is_stale = stale_up_to.get(old.job.name.as_str()).is_some_and(|at| old.number <= *at);
        Candidate::old(old, if is_stale { Treatment::ClearWhatIsSure } else { Treatment::Keep })
    };
    let going = going.files();
    let mut obstacles: BTreeMap<(Obstacle, String), Vec<PathBuf>> = BTreeMap::new();
    let mut goes = |left: &Leftover<'_>| {
        if going.contains(&(left.machine, left.file.path())) {
            return false;
        }
        match fate(left, &readers, &past) {
            Fate::Stays => false,
            Fate::Goes => true,
            Fate::Stops(obstacle) => {
                let place = (obstacle, left.machine.to_owned());
                obstacles.entry(place).or_default().push(left.file.path());
                false
            }
        }
    };
    let candidates: Vec<_> = past.iter().map(candidate).collect();
    let clearing = Clearing::find_among(workspace, &candidates, submission, &mut goes)?;
    let Some(((obstacle, machine), paths)) = obstacles.pop_first() else {
        return Ok(clearing.of_caches());
    };
    let paths = named_files(&paths, &machine);
    match obstacle {
        Obstacle::InUse(user) => refuse(
            format!("{paths} came before a change, and {user} may still use it"),
            "wait for the older runs, or cancel them; or add --keep-data if it still holds",
        ),
        Obstacle::Doubt { author, reader } => refuse(
            format!("{paths} appeared during the stale run {author}, and {reader} may use it"),
            format!("{ADVICE_ON_DOUBT}; or add --keep-data if all of it still holds"),
        ),
    }
}

fn fate(left: &Leftover<'_>, readers: &[Reader<'_>], past: &[PastRun<'_>]) -> Fate {
    let Leftover { file, authors, is_harmless, .. } = left;
    let resumes_from_it = |old: &&PastRun<'_>| {
        let locations = StateLocations::of(old.submission);
        locations.writer(old.job, &old.run, &old.submission.code).is_near_checkpoint(&file.path())
    };
    let Some(author) = authors.first() else { return Fate::Stays };
    let relative = &file.relative.0;
    let sure = readers.iter().find(|reader| reader.may_use(relative, author));
    let possible = || readers.iter().find(|it| !is_harmless && it.may_come_upon(relative, author));
    let Some(reader) = sure.or_else(possible).filter(|_| !authors.iter().any(resumes_from_it))
    else {
        return Fate::Stays;
    };
    let is_user = |old: &&PastRun<'_>| {
        old.state.is_some_and(State::is_live) && old.job.name == author.job.name
    };
    // What another job has saved may be this one's input.
    let is_own = config_name(author.job) == config_name(reader.job);
    if let Some(user) = past.iter().find(is_user) {
        Fate::Stops(Obstacle::InUse(user.run.id.clone()))
    } else if sure.is_some() && is_own && matches!(file.author, Author::Trashed(_)) {
        Fate::Goes
    } else {
        let (author, reader) = (author.run.id.clone(), reader.job.name.clone());
        Fate::Stops(Obstacle::Doubt { author, reader })
    }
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
