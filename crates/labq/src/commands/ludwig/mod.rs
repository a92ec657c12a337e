//! `labq ludwig`, which is Ludwig's command line, and the verbs that go with it.

mod flags;
mod show_drive;
mod status;

use std::ffi::OsString;

use labq_core::job::{Needs, Sweep};

use crate::cancellation::cancel_and_wait;
use crate::failure::{Outcome, Result};
use crate::ludwig::submission::{cancellable_runs, run_here, send_to_workers};
use crate::ludwig::{drive, extras, workers};
use crate::project::ludwig::{Extent, require_package};
use crate::project::{self, CodeSource, Project};
use crate::submit::{Mode, RequestedJob, SubmitRequest};
use crate::workspace::Workspace;
use crate::{target_ops, ui};
use flags::Flags;

pub use flags::parsers;
pub use show_drive::ShowDrive;
pub use status::StatusArgs;

#[derive(Debug, clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// Ludwig's flags; `labq ludwig --help` lists them
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    flags: Vec<OsString>,
}

impl Args {
    /// Parses Ludwig's flags. Exits on a usage error.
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
            let drive = drive::locate(&project, named_drive, drive::target_in(&project.settings))?;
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
            let runs = cancellable_runs(&workspace, &project_state, |_| true);
            if flags.no_upload || runs.is_empty() {
                ui::say(format_args!("Unfinished runs to cancel: {}.", runs.len()));
                return Ok(Outcome::Success);
            }
            return cancel_and_wait(&workspace, runs);
        }

        let extent = if flags.minimal { Extent::Minimal } else { Extent::Requested };
        let whole = project.ludwig_sweep(&package, extent)?;
        let chosen = if flags.first_only { whole.first_only() } else { whole };
        let mut sweep = Sweep { reps: flags.reps, ..chosen };
        // Ludwig knows no other job, and one from labq.toml would store its results elsewhere.
        sweep.job.after.clear();
        project.apply_target_settings(
            &mut sweep,
            target_ops::name_of(target.as_ref()),
            Needs::default(),
        );
        let is_here = target.is_none();
        let links = if flags.isolated {
            Vec::new()
        } else {
            extras::in_project(&project, &package, &flags.extra_paths, &workspace.store)
        };
        let request = SubmitRequest {
            workspace: &workspace,
            source: CodeSource { project: &project, links, in_place: is_here },
            parts: vec![RequestedJob::named(sweep.clone())],
            mode: if flags.clear_runs { Mode::Add } else { Mode::TopUp },
            slots: is_here.then_some(1),
            wishes: Default::default(),
            skips_path_checks: false,
            target,
            is_on_drive: true,
            is_one_of_several: false,
            how_to_add: "raise -r, or add -x",
        };
        extras::copy_to_drive(&flags.extra_paths, &project_path, flags.no_upload)?;
        if flags.no_upload {
            request.dry_run(false)?;
            return Ok(Outcome::Success);
        }
        extras::remember(&request.source.links, &workspace.store)?;
        drive::note_used_folder(&project, &project_path);
        if is_here { run_here(&request) } else { send_to_workers(&request, &sweep) }
    }
}
