mod drive;
mod flags;

use std::ffi::OsString;

use labq_core::job::{LUDWIG_JOB, Sweep};
use labq_core::run::State;

use super::cancel::cancel;
use crate::failure::{Outcome, Result, refuse};
use crate::follow::{Show, Tracked, follow};
use crate::project::ludwig::{Extent, require_package};
use crate::project::{self, CodeSource, Project};
use crate::submit::{Mode, Part, Request};
use crate::ui;
use crate::workspace::Workspace;
pub use drive::ShowDrive;
use flags::Flags;

#[derive(Debug, clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// Ludwig's flags; `labq ludwig --help` lists them
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    flags: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let flags = Flags::read(self.flags);
        let project = Project::at(project::here()?)?;
        let package = require_package(&project.root, flags.src.as_deref())?;
        if !flags.isolated && !flags.local && !flags.no_upload && flags.reps > 0 {
            return refuse(
                "this version of labq cannot send jobs to Ludwig's workers",
                "run them here: --isolated stores the results in ./runs, and --local on the drive",
            );
        }
        let project_path = match flags.isolated {
            true => project.root.clone(),
            false => drive::project_path(&project, flags.ludwig_data.as_deref())?,
        };
        let workspace = Workspace::open(&project_path, project.settings.clone())?;
        if flags.reps == 0 {
            return cancel_unfinished(&workspace, flags.no_upload);
        }

        let extent = if flags.minimal { Extent::Minimal } else { Extent::Requested };
        let whole = project.ludwig_sweep(&package, extent)?;
        let chosen = if flags.first_only { whole.first_only() } else { whole };
        let mut sweep = Sweep { reps: flags.reps, ..chosen };
        // Ludwig knows no other job, and one from labq.toml would store its results elsewhere.
        sweep.job.after.clear();
        let request = Request {
            workspace: &workspace,
            source: CodeSource { project: &project, links: Vec::new(), in_place: true },
            parts: vec![Part::named(sweep)],
            mode: if flags.clear_runs { Mode::Add } else { Mode::TopUp },
            slots: Some(1),
            how_to_add: "raise -r, or add -x",
        };
        drive::copy_extras(&flags.extra_paths, &project_path, flags.no_upload)?;
        if flags.no_upload {
            request.dry_run(false)?;
            return Ok(Outcome::Success);
        }

        let submitted = request.submit()?;
        let mut followed = follow(&workspace, submitted.runs, Show::Output)?;
        if !followed.was_interrupted {
            return Ok(followed.conclude(&workspace.tree));
        }
        // Ludwig runs these jobs in its own process, so its users expect Ctrl-C to end them.
        followed.runs.retain(|run| {
            Some(run.ticket.submission) == submitted.number && run.progress.state.is_live()
        });
        ui::say("\nCancelling the runs that this command started.");
        cancel(&workspace, followed.runs)?;
        Ok(Outcome::Interrupted)
    }
}

fn cancel_unfinished(workspace: &Workspace, is_dry_run: bool) -> Result<Outcome> {
    let survey = workspace.survey()?;
    let own = survey.inventory.runs_of(LUDWIG_JOB).filter(|l| l.run.state() != State::Unknown);
    let runs: Vec<Tracked> = own.filter_map(|found| Tracked::if_live(&found)).collect();
    if is_dry_run || runs.is_empty() {
        ui::say(format_args!("Unfinished runs to cancel: {}.", runs.len()));
        return Ok(Outcome::Success);
    }
    cancel(workspace, runs)
}
