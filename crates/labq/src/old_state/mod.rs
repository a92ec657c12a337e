//! Lets a run that starts afresh find nothing of the runs that it replaces.
//!
//! What those left in data sets, in linked folders, outside the project, or at a `checkpoint`,
//! goes to the trash on the machine that has it, and comes back when they are restored.

mod caches;
mod clearing;
mod history;
mod job_change;
mod kinds;
mod made_by_hand;
mod outdated;
mod places;
mod reader;
mod replacing;
mod restoring;
mod reusable;
mod samples;
mod sieve;

pub use clearing::{Clearing, saved_by};
pub use replacing::Starting;
pub use restoring::{check_restorable, delete_on_hosts, restore, restore_caches, trashed_caches};

use labq_core::submission::Submission;
use labq_store::project_state::ProjectState;

use crate::failure::Result;
use crate::provenance::{CurrentInputs, JobCode};
use crate::workspace::Workspace;

/// Finds all that must go before these runs start, on the machines of their submission.
pub fn find_old_state(
    workspace: &Workspace,
    project_state: &ProjectState,
    current: &CurrentInputs<'_>,
    starting: &Starting<'_>,
    submission: &Submission,
    codes: &[JobCode<'_>],
) -> Result<Clearing> {
    let mut clearing = replacing::replaced_files(workspace, project_state, starting, submission)?;
    let caches = outdated::caches(
        workspace,
        project_state,
        current,
        starting,
        submission,
        codes,
        &clearing,
    )?;
    clearing.extend(caches);
    for code in codes {
        let job = &code.submitted.job;
        if job.scale_trial.is_none() && starting.runs.iter().any(|(it, _)| it.name == job.name) {
            made_by_hand::refuse_old_caches(
                workspace,
                project_state,
                current,
                submission,
                code,
                &clearing,
            )?;
        }
    }
    Ok(clearing)
}
