//! Finds the earlier runs that a submission replaces, and refuses runs that would share a
//! checkpoint.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use labq_core::job::{Job, TRIAL_PREFIX};
use labq_core::run::{RunId, State};
use labq_core::submission::{PlannedRun, Submission};
use labq_core::text::printable;
use labq_store::project_state::ProjectState;

use super::clearing::{Candidate, Clearing, Treatment};
use super::history::{self, PastRun, config_name};
use super::places::{StateLocations, outside_checkpoint};
use crate::failure::{Result, refuse};
use crate::workspace::Workspace;

/// What a submission starts, and what that takes the place of.
#[derive(Debug)]
pub struct Starting<'a> {
    /// The submission's runs that do not resume.
    pub runs: Vec<(&'a Job, &'a PlannedRun)>,
    /// The runs that go to the trash, and those that must not use what their failed attempts left.
    pub replaced: HashSet<&'a RunId>,
}

/// Returns a key that is equal for a run and for one that is done in its place.
pub(super) fn identity(job: &Job, run: &PlannedRun) -> (String, String, u32) {
    (config_name(job).to_owned(), run.params.identity(), run.id.rep)
}

/// Finds the files of the runs that these runs replace, or that have been removed.
pub fn replaced_files(
    workspace: &Workspace,
    project_state: &ProjectState,
    starting: &Starting<'_>,
    submission: &Submission,
) -> Result<Clearing> {
    let (mut runs, replaced) = (starting.runs.clone(), &starting.replaced);
    // The trials of `labq scale` stand in for no run.
    runs.retain(|(job, _)| job.scale_trial.is_none());
    let is_trial = |name: &String| name.starts_with(TRIAL_PREFIX);
    let may_conflict = |job: &Job| outside_checkpoint(job).is_some() || is_trial(&job.name);
    // Most submissions replace nothing, and need not read the history of every run.
    let only_adds = replaced.is_empty()
        && project_state.removals.is_empty()
        && project_state.vanished.is_empty()
        && !project_state.inventory.jobs.keys().any(is_trial)
        && !runs.iter().any(|(job, run)| may_conflict(job) || run.earlier_attempts > 0);
    if runs.is_empty() || only_adds {
        return Ok(Clearing::default());
    }
    let stays = |old: &PastRun<'_>| {
        let Some(state) = old.state else { return false };
        let is_finished_trial = old.job.name.starts_with(TRIAL_PREFIX) && !state.is_live();
        !is_finished_trial && !replaced.contains(&old.run.id)
    };
    let past = history::read(project_state)?;
    let staying: Vec<&PastRun<'_>> = past.iter().filter(|old| stays(old)).collect();
    let checkpoints = own_checkpoints(submission, &runs, &staying)?;
    let identities: HashSet<_> = runs.iter().map(|(job, run)| identity(job, run)).collect();

    refuse_overwriting_trial(workspace, &past, &runs, &stays, submission)?;

    // For each job that starts, this holds the latest submission with a run that stays. That run
    // may have built on what removed runs had left before it.
    let mut built_on: HashMap<&str, u32> =
        runs.iter().map(|(job, _)| (config_name(job), 0)).collect();
    for old in &staying {
        built_on.entry(config_name(old.job)).and_modify(|latest| *latest = old.number);
    }
    let treatment = |old: &PastRun<'_>| {
        let checkpoint =
            StateLocations::of(submission).checkpoint(old.job, &old.run, &old.submission.code);
        let conflicts = identities.contains(&identity(old.job, &old.run))
            || checkpoint.is_some_and(|path| checkpoints.contains(&path));
        let is_unused = built_on.get(config_name(old.job)).is_some_and(|at| old.number >= *at);
        // Trying a failed run again is too common to be refused over a file that others share.
        let is_retry = old.state.is_some_and(State::is_unsuccessful) && old.job.resume.is_none();
        if stays(old) || !(conflicts || is_unused) {
            Treatment::Keep
        } else if conflicts && !is_retry {
            Treatment::ClearOrRefuse
        } else {
            Treatment::ClearWhatIsSure
        }
    };
    let old = past.iter().map(|old| Candidate::old(old, treatment(old)));
    let new = runs.iter().map(|(job, run)| Candidate::new(job, run, &submission.code));
    Clearing::find(workspace, &old.chain(new).collect::<Vec<_>>(), submission)
}

/// Refuses a trial that repeats a run which has files in writable data.
fn refuse_overwriting_trial(
    workspace: &Workspace,
    past: &[PastRun<'_>],
    runs: &[(&Job, &PlannedRun)],
    stays: &dyn Fn(&PastRun<'_>) -> bool,
    submission: &Submission,
) -> Result<()> {
    let trials = runs.iter().filter(|(job, _)| job.name.starts_with(TRIAL_PREFIX));
    let tried: HashSet<_> =
        trials.map(|(job, run)| (config_name(job), run.params.identity())).collect();
    let is_repeated = |old: &PastRun<'_>| {
        stays(old) && tried.contains(&(old.job.name.as_str(), old.run.params.identity()))
    };
    let Some(first) = past.iter().find(|old| is_repeated(old)) else { return Ok(()) };
    let treatment =
        |old| if is_repeated(old) { Treatment::ClearWhatIsSure } else { Treatment::Keep };
    let candidates: Vec<_> = past.iter().map(|old| Candidate::old(old, treatment(old))).collect();
    if Clearing::find(workspace, &candidates, submission)?.is_empty() {
        return Ok(());
    }
    refuse(
        format!("a trial could overwrite what {} has saved outside its own folder", first.run.id),
        "try other values with -p, or add --keep-data if that does no harm",
    )
}

/// Returns the checkpoints of the runs that start, and refuses one that is also another run's.
fn own_checkpoints(
    submission: &Submission,
    runs: &[(&Job, &PlannedRun)],
    staying: &[&PastRun<'_>],
) -> Result<HashSet<PathBuf>> {
    let locations = StateLocations::of(submission);
    let mut owners: HashMap<PathBuf, &PlannedRun> = HashMap::new();
    for old in staying {
        let checkpoint = locations.checkpoint(old.job, &old.run, &old.submission.code);
        if let Some(path) = checkpoint {
            owners.insert(path, &old.run);
        }
    }
    let mut checkpoints = HashSet::new();
    for &(job, run) in runs {
        let Some(path) = locations.checkpoint(job, run, &submission.code) else { continue };
        if let Some(other) = owners.insert(path.clone(), run)
            && other.id != run.id
        {
            let id = &run.id;
            let shown = printable(&path.to_string_lossy());
            let mut help =
                format!("have it save under {}, or in {{out}}", suggest_path(run, other));
            if !checkpoints.contains(&path) {
                help.push_str(&format!("; or give up the old run with `labq rm {}`", other.id));
            }
            let message = format!("{id} would go on from the checkpoint of {}, {shown}", other.id);
            return refuse(message, help);
        }
        checkpoints.insert(path);
    }
    Ok(checkpoints)
}

/// Describes a path that would tell two runs apart.
fn suggest_path(run: &PlannedRun, other: &PlannedRun) -> String {
    if run.id.job != other.id.job {
        return "a path of its own".to_owned();
    }
    let differing = run.params.iter().find(|(name, value)| other.params.get(name) != Some(value));
    format!("a path with {{{}}}", differing.map_or("rep", |(name, _)| name))
}
