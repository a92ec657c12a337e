mod drive;
mod flags;
mod status;
pub mod workers;

use std::collections::HashSet;
use std::ffi::OsString;

use labq_core::inventory::RunRef;
use labq_core::job::{LUDWIG_JOB, Needs, Sweep};
use labq_core::run::State;
use labq_core::text::count;
use labq_engine::client::Fetch;
use labq_store::project_state::ProjectState;
use labq_store::trash;

use super::cancel::{cancel, is_own};
use crate::failure::{Outcome, Result};
use crate::follow::{Show, Tracked, follow};
use crate::project::ludwig::{Extent, require_package};
use crate::project::{self, CodeSource, Project};
use crate::provenance::{CurrentInputs, Staleness};
use crate::submit::{Mode, RequestedJob, SubmitRequest};
use crate::target_ops;
use crate::ui;
use crate::workspace::Workspace;
pub use drive::ShowDrive;
use flags::Flags;
pub use flags::parsers;
pub use status::StatusArgs;

#[derive(Debug, clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// Ludwig's flags; `labq ludwig --help` lists them
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    flags: Vec<OsString>,
}

impl Args {
    pub fn read(self) -> Flags {
        flags::read("ludwig", self.flags)
    }

    pub fn run(self) -> Result<Outcome> {
        let flags = self.read();
        let project = Project::at(project::here()?)?;
        let package = require_package(&project.root, flags.src.as_deref())?;
        let named_drive = flags.ludwig_data.as_deref();
        let (target, project_path) = if flags.isolated {
            (None, project.root.clone())
        } else if flags.local || flags.reps == 0 {
            let drive = drive::locate(&project, named_drive, workers::among(&project.settings))?;
            (None, drive::project_path(&project, &drive)?)
        } else {
            let only = flags.worker.as_deref().or(flags.group.as_deref());
            let (target, drive) = workers::find(&project, named_drive, only)?;
            (Some(target), drive::project_path(&project, &drive)?)
        };
        let workspace = Workspace::open(&project_path, &project.settings)?;
        if flags.skip_hostkey {
            workspace.ssh.trust_new_keys();
        }
        if flags.reps == 0 {
            let project_state = workspace.project_state()?;
            let runs = unfinished(&workspace, &project_state, |_| true);
            if flags.no_upload || runs.is_empty() {
                ui::say(format_args!("Unfinished runs to cancel: {}.", runs.len()));
                return Ok(Outcome::Success);
            }
            return cancel(&workspace, runs);
        }

        let extent = if flags.minimal { Extent::Minimal } else { Extent::Requested };
        let whole = project.ludwig_sweep(&package, extent)?;
        let chosen = if flags.first_only { whole.first_only() } else { whole };
        let mut sweep = Sweep { reps: flags.reps, ..chosen };
        // Ludwig knows no other job, and one from labq.toml would store its results elsewhere.
        sweep.job.after.clear();
        project.settle(&mut sweep, target_ops::name_of(target.as_ref()), Needs::default());
        let is_here = target.is_none();
        let request = SubmitRequest {
            workspace: &workspace,
            source: CodeSource { project: &project, links: Vec::new(), in_place: is_here },
            parts: vec![RequestedJob::named(sweep.clone())],
            mode: if flags.clear_runs { Mode::Add } else { Mode::TopUp },
            slots: is_here.then_some(1),
            wishes: Default::default(),
            target,
            is_on_drive: true,
            how_to_add: "raise -r, or add -x",
        };
        drive::copy_extras(&flags.extra_paths, &project_path, flags.no_upload)?;
        if flags.no_upload {
            request.dry_run(false)?;
            return Ok(Outcome::Success);
        }
        if is_here {
            run_here(&request)
        } else {
            send_to_workers(&request, &sweep, flags.clear_runs)
        }
    }
}

fn run_here(request: &SubmitRequest<'_>) -> Result<Outcome> {
    let (workspace, submitted) = (request.workspace, request.submit()?);
    let mut followed = follow(workspace, submitted.runs, Show::Output)?;
    if !followed.was_interrupted {
        return Ok(followed.conclude(&workspace.store));
    }
    // Ludwig runs these jobs in its own process, so its users expect Ctrl-C to end them.
    followed.runs.retain(|run| {
        Some(run.ledger_ref.submission) == submitted.number && run.progress.state.is_live()
    });
    ui::say("\nCancelling the runs that this command started.");
    cancel(workspace, followed.runs)?;
    Ok(Outcome::Interrupted)
}

fn send_to_workers(request: &SubmitRequest<'_>, sweep: &Sweep, clears: bool) -> Result<Outcome> {
    let workspace = request.workspace;
    let project_state = workspace.project_state()?;
    let requested: HashSet<String> =
        sweep.grid.configurations(sweep.reps)?.map(|params| params.identity()).collect();
    let present = CurrentInputs::new(&request.source, &workspace.store);
    let staleness = Staleness::new(&present, &project_state, sweep.clone(), Default::default());
    let superseded = unfinished(workspace, &project_state, |found| {
        clears
            || !requested.contains(&found.params().identity())
            || staleness.of(found.into()).is_some()
    });
    if !superseded.is_empty() {
        ui::say(format_args!(
            "Cancelling {} that this submission replaces.",
            count(superseded.len(), "unfinished run")
        ));
        if cancel(workspace, superseded)? == Outcome::Interrupted {
            return Ok(Outcome::Interrupted);
        }
    }
    if clears {
        clear(workspace)?;
    }
    if !request.submit()?.runs.is_empty() {
        let path = workspace.store.root().display();
        ui::say(format_args!(
            "`ludwig-status` shows the workers, and `labq -C {path} status` the runs."
        ));
    }
    Ok(Outcome::Success)
}

/// Those of this person's that can be reached and that `is_chosen` picks.
fn unfinished(
    workspace: &Workspace,
    project_state: &ProjectState,
    is_chosen: impl Fn(&RunRef<'_>) -> bool,
) -> Vec<Tracked> {
    let live =
        project_state.inventory.runs_of(LUDWIG_JOB).filter(|found| found.run.state().is_live());
    let chosen = live.filter(|found| is_own(workspace, project_state, found) && is_chosen(found));
    let (unknown, known): (Vec<_>, Vec<_>) =
        chosen.partition(|found| found.run.state() == State::Unknown);
    if !unknown.is_empty() {
        let (runs, path) = (count(unknown.len(), "run"), workspace.store.root().display());
        ui::warn(format_args!(
            "cannot reach {runs} to cancel; `labq -C {path} cancel --all --force` gives those up"
        ));
    }
    known.iter().filter_map(|found| Tracked::of(project_state, found)).collect()
}

fn clear(workspace: &Workspace) -> Result<()> {
    loop {
        let project_state = workspace.complete_project_state(Fetch::Quick)?;
        let ended = project_state
            .inventory
            .runs_of(LUDWIG_JOB)
            .filter(|found| !found.run.state().is_live());
        let runs: Vec<RunRef<'_>> = ended.collect();
        if runs.is_empty() {
            return Ok(());
        }
        if trash::remove(&project_state, &runs)? == labq_store::ports::Commit::Won {
            let (moved, path) = (count(runs.len(), "run"), workspace.store.root().display());
            ui::say(format_args!("Moved {moved} to the trash; see `labq -C {path} trash`."));
            return Ok(());
        }
    }
}
