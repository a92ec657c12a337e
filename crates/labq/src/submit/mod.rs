//! Turns sweeps into a committed submission.
//!
//! Planning holds no lock. A plan is committed under the ledger's next number, and if another
//! command took that number first, it is made again.

mod checks;
mod dry_run;
mod entry;
mod false_options;
mod inputs;
pub mod notifications;
mod packing;
mod paths;
mod plan;
mod remade_data;
mod report;
mod resuming;
mod revising;
mod search;
mod sources;
mod unfinished;

use std::collections::BTreeSet;

use labq_core::budget::Capacity;
use labq_core::code::Code;
use labq_core::config::RemoteTarget;
use labq_core::inventory::RunRef;
use labq_core::job::{Job, Sweep};
use labq_core::run::{RunId, State};
use labq_core::select::Selector;
use labq_core::submission::PlannedRun;
use labq_core::text::{count, first_few};
use labq_engine::client::{Fetch, Side, parent_results};
use labq_ssh::PrepareRequest;
use labq_store::ports::Commit;
use labq_store::project_state::ProjectState;
use labq_store::trash;

use crate::failure::Result;
use crate::follow::Tracked;
use crate::project::{self, CodeSource};
use crate::provenance::{CurrentInputs, hash_in_background};
use crate::target_ops::{self, TargetOps};
use crate::workspace::Workspace;
use crate::{bad_inputs, interrupt, left_on_host, ui};
use checks::CheckedFiles;
use plan::{PlannedJob, SubmitPlan};
use resuming::Resuming;
pub use resuming::{ResumeOptions, WithCode};
pub use sources::ParentFilter;

/// The name of the local machine in messages.
pub const HERE: &str = "this machine";

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Rerun {
    /// Those whose command, code, data, environment or earlier runs have changed
    Stale,
    /// Those that left bad files out
    Partial,
    /// Every finished run that is asked for
    All,
}

/// What is done with the jobs that the user named.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// The runs that are missing or have failed are started.
    TopUp,
    /// Finished runs are done again too.
    Rerun(Rerun),
    /// `reps` more runs are started, however many there are.
    Add,
    /// A trial is started, apart from the real runs.
    Trial,
}

/// A job that a command asks for.
#[derive(Debug, Clone)]
pub struct RequestedJob {
    pub sweep: Sweep,
    /// The sweep as it is under `--trial`.
    pub trial: Sweep,
    /// Whether the user named it. Otherwise it is here only because a named job comes after it.
    pub is_named: bool,
    /// The runs of it that the user named, or none for all that the sweep describes.
    pub only: Vec<Selector>,
    pub parents: ParentFilter,
}

impl RequestedJob {
    pub fn named(sweep: Sweep) -> Self {
        let (only, parents) = Default::default();
        Self { trial: sweep.first_only(), sweep, is_named: true, only, parents }
    }
}

/// Everything that a command asks to have submitted.
pub struct SubmitRequest<'a> {
    pub workspace: &'a Workspace,
    pub source: CodeSource<'a>,
    /// The jobs, each behind those that it comes after.
    pub parts: Vec<RequestedJob>,
    pub mode: Mode,
    pub slots: Option<u32>,
    pub wishes: ResumeOptions,
    pub skips_path_checks: bool,
    /// The target, where `None` is this machine.
    pub target: Option<RemoteTarget>,
    /// Whether the results tree is Ludwig's, on the target's drive.
    pub is_on_drive: bool,
    /// Whether the command makes other requests too, so that this one cannot say that nothing starts.
    pub is_one_of_several: bool,
    /// The end of the sentence "to run more, …", in the words of the command that was used.
    pub how_to_add: &'static str,
}

/// The unfinished runs of those that were asked for.
#[derive(Debug, Default)]
pub struct Submitted {
    /// The submission's number, or `None` if all of the runs were under way already.
    pub number: Option<u32>,
    pub runs: Vec<Tracked>,
    /// Whether a job that was asked for has finished runs that left files out.
    pub has_partial: bool,
    /// Whether a job was not started because of such runs.
    pub is_held: bool,
    /// Whether a job was not started, for any reason.
    pub has_hold: bool,
    /// The parents whose children are now all there.
    pub parents: Vec<RunId>,
    /// Whether parents were left out because they are unfinished on another target.
    pub awaits_parents: bool,
}

impl SubmitRequest<'_> {
    /// Plans the runs, prepares the target, and commits the submission.
    pub fn submit(&self) -> Result<Submitted> {
        let Workspace { store, client, ssh, .. } = self.workspace;
        let reads_results =
            self.parts.iter().any(|requested| requested.sweep.job.has_earlier_jobs());
        let fetch = if reads_results || matches!(self.mode, Mode::Rerun(_)) {
            Fetch::Everything
        } else {
            Fetch::Quick
        };
        let mut current = self.current_inputs();
        let mut trashed = BTreeSet::new();
        let (mut captured, mut has_revised, mut has_cleared) = (None, false, false);
        let _gc_lock = self.workspace.lock_against_gc()?;
        loop {
            let project_state = self.workspace.complete_project_state(fetch)?;
            let submit_plan = self.make_plan(&project_state, &trashed, &current)?;
            let changes = self.check_unfinished(&project_state, &submit_plan, has_revised)?;
            if let Some(change) = changes.first() {
                self.revise(&project_state, change)?;
                has_revised = true;
                continue;
            }
            self.record_earlier_values(&project_state, &submit_plan)?;
            if submit_plan.starting().is_empty() {
                let (add, redo) = (self.how_to_add, &self.how_to_redo());
                if has_revised {
                    report::mention_stale(&submit_plan, redo);
                } else if self.is_one_of_several {
                    report::starting(&project_state, &submit_plan, redo);
                } else {
                    let names_runs = self.parts.iter().any(|part| !part.only.is_empty());
                    report::nothing_to_start(&project_state, &submit_plan, names_runs, add, redo);
                }
                return Ok(self.submitted(&project_state, &submit_plan, None));
            }

            // These steps come before anything goes to the trash, since a machine or a snapshot can
            // be refused.
            let local_jobs =
                if self.target.is_none() { submit_plan.starting() } else { Vec::new() };
            let capacity = self.local_capacity(&local_jobs)?;
            if let Some(target) = &self.target {
                ssh.connect_early(&target.hosts);
            }
            let code: &Code = match &captured {
                Some(code) => code,
                None => captured.insert(self.source.capture(store, &submit_plan.starting())?),
            };
            let resuming = self.find_resuming(&project_state, &submit_plan)?;
            let code = resuming.choose_code(code, self.wishes, submit_plan.runs().count())?;
            let jobs =
                self.submitted_jobs(&project_state, &submit_plan, &resuming, &current, &code)?;
            let (mut submission, data_locks) =
                self.prepare_submission(&project_state, &submit_plan, jobs, code, capacity)?;
            let runs: Vec<&PlannedRun> = submit_plan.runs().collect();
            let starting = resuming.fresh_starts(&submit_plan, self.wishes);
            let CheckedFiles { clearing, mut watched } =
                self.check_files(&project_state, &current, &starting, &submission, &runs)?;
            for submitted in submission.jobs.iter_mut() {
                submitted.shared_reads = watched.remove(&submitted.job.name).unwrap_or_default();
            }
            let draft = client.draft(&project_state, &submission, &runs)?;
            for (job, outputs) in submit_plan.outputs() {
                draft.link_outputs(job, &outputs)?;
                left_on_host::ensure_inputs_readable(self.workspace, &submission, job, outputs)?;
            }
            for of_job in parent_results(store, &runs).chunk_by(|a, b| a.0.job == b.0.job) {
                let job = &of_job[0].0.job;
                left_on_host::ensure_inputs_readable(
                    self.workspace,
                    &submission,
                    job,
                    of_job.to_vec(),
                )?;
            }

            if !self.is_on_drive && self.mode != Mode::Trial {
                store.ignore_runs_in_git()?;
            }

            interrupt::catch()?;
            let mut number = project_state.next_entry;
            let redo: Vec<RunRef<'_>> =
                submit_plan.to_trash().filter_map(|id| project_state.inventory.get(id)).collect();
            if !redo.is_empty() {
                if trash::remove(&project_state, &redo)? == Commit::Lost {
                    continue;
                }
                let are_done = redo.iter().all(|found| found.run.state() == State::Done);
                let moved = count(redo.len(), if are_done { "finished run" } else { "run" });
                ui::say(format_args!("Moved {moved} to the trash (see `labq trash`)"));
                trashed.extend(submit_plan.redo().cloned());
                number = number.saturating_add(1);
            }
            let has_sent_old_files = self.target.is_some() && clearing.has_files_here();
            clearing.move_to_trash(self.workspace)?;
            // The hosts' data, and its fingerprints, must lose those files too.
            if has_sent_old_files && !std::mem::replace(&mut has_cleared, true) {
                current = self.current_inputs();
                continue;
            }
            if client.commit(draft, number, &submission)? == Commit::Won {
                drop(data_locks);
                let poll_report = client.poll(Side::of(&submission), Fetch::Quick)?;
                hash_in_background(store, submission.jobs.iter().map(|job| &job.fingerprints));
                self.workspace.mention(&poll_report);
                report::starting(&project_state, &submit_plan, &self.how_to_redo());
                report::resuming(&resuming);
                self.workspace.warn_of_held_back(&poll_report, |halted| halted == number);
                return Ok(self.submitted(&project_state, &submit_plan, Some(number)));
            }
        }
    }

    /// Returns what the user can do about stale runs. `ludwig` has no flag for only those.
    fn how_to_redo(&self) -> String {
        let store = self.workspace.store.root();
        if self.mode == Mode::Rerun(Rerun::Stale) && self.parts.iter().any(|it| !it.is_named) {
            "name the jobs before it too, to do the stale runs of all again".to_owned()
        } else if !self.is_on_drive {
            "`--rerun stale` does those again, or `labq accept` keeps them".to_owned()
        } else if store == self.source.project.root {
            "`labq run ludwig --rerun stale` does those again, or `labq accept` keeps them"
                .to_owned()
        } else {
            format!(
                "to do all runs again, move them to the trash with `labq -C {} rm ludwig`, and \
                 repeat this command",
                store.display()
            )
        }
    }

    fn current_inputs(&self) -> CurrentInputs<'_> {
        CurrentInputs::new(&self.source, &self.workspace.store)
    }

    /// Returns the runs to follow, and reports partial results and the jobs that they hold back.
    fn submitted(
        &self,
        project_state: &ProjectState,
        submit_plan: &SubmitPlan,
        number: Option<u32>,
    ) -> Submitted {
        let is_named = |job: &Job| {
            self.parts
                .iter()
                .any(|requested| requested.is_named && requested.sweep.job.name == job.name)
        };
        let named = submit_plan.jobs.iter().filter(|planned| is_named(&planned.job));
        let existing: Vec<RunRef<'_>> =
            named.flat_map(|planned| planned.existing(project_state)).collect();
        let side = if self.target.is_some() { Side::Remote } else { Side::Local };
        Submitted {
            number,
            runs: submit_plan.track(project_state, number.unwrap_or(0), side),
            has_partial: bad_inputs::report(
                existing.iter().map(|found| (found.id(), &found.run.progress)),
            ),
            is_held: report::held(submit_plan),
            has_hold: submit_plan.jobs.iter().any(|planned| planned.hold.is_some()),
            parents: submit_plan.jobs.iter().flat_map(|it| it.parents.taken.clone()).collect(),
            awaits_parents: submit_plan.jobs.iter().any(|planned| planned.parents.are_elsewhere),
        }
    }

    /// Finds the runs that resume, and warns of those that must start over.
    fn find_resuming<'s>(
        &self,
        project_state: &'s ProjectState,
        submit_plan: &SubmitPlan,
    ) -> Result<Resuming<'s>> {
        let resuming = Resuming::find(project_state, submit_plan, self.target_name(), self.wishes)?;
        if !resuming.abandoned.is_empty() {
            self.workspace.warnings.once(&format!(
                "{} must start over: what it saved was given up with it",
                first_few(&resuming.abandoned, 5)
            ));
        }
        Ok(resuming)
    }

    fn target_name(&self) -> &str {
        target_ops::name_of(self.target.as_ref())
    }

    /// Returns this machine's capacity, and refuses jobs that could never start here.
    fn local_capacity(&self, jobs: &[&Job]) -> Result<Capacity> {
        let needs_gpus = jobs.iter().any(|job| job.gpu.may_take_any());
        let capacity =
            labq_node::machine::local_capacity(&self.source.project.settings.local, needs_gpus)?;
        for job in jobs {
            capacity.check(job, HERE).map_err(|mut error| {
                // A job that was imported, or that has Slurm's options, was sized for a cluster.
                if !job.strict || job.sbatch != Default::default() {
                    error.help = project::how_to_use_a_cluster(&self.source.project.settings);
                }
                error
            })?;
        }
        Ok(capacity)
    }

    fn target_ops(&self, submit_plan: &SubmitPlan, code: &Code) -> Result<TargetOps<'_>> {
        let datasets = self.source.project.datasets(
            &submit_plan.starting(),
            &code.links,
            self.target_name(),
        )?;
        Ok(TargetOps::new(self.source.project, self.workspace, datasets))
    }

    /// Calls `send` with the request that tells a remote target what it needs to know of the runs.
    fn with_prepare_request<T>(
        &self,
        target: &RemoteTarget,
        project_state: &ProjectState,
        submit_plan: &SubmitPlan,
        code: &Code,
        send: impl FnOnce(&PrepareRequest<'_>) -> labq_store::Result<T>,
    ) -> Result<T> {
        let target_ops = self.target_ops(submit_plan, code)?;
        let request = PrepareRequest {
            jobs: &submit_plan.starting(),
            runs: &submit_plan.runs().collect::<Vec<_>>(),
            slots: self.slots,
            number: submit_plan.number(project_state),
            code,
            is_on_drive: self.is_on_drive,
            ..target_ops.order(target)?
        };
        Ok(send(&request)?)
    }

    /// Records each job's `earlier` values in the store, so that `status` and `ludwig.results`
    /// count the older runs too.
    fn record_earlier_values(
        &self,
        project_state: &ProjectState,
        submit_plan: &SubmitPlan,
    ) -> Result<()> {
        if self.mode == Mode::Trial {
            return Ok(());
        }
        for PlannedJob { config_name: job, earlier_values: earlier, .. } in &submit_plan.jobs {
            let Some(known) = project_state.inventory.jobs.get(job) else { continue };
            if earlier.identity() != known.earlier.identity() {
                let before = &known.earlier;
                if before.iter().any(|(name, value)| earlier.get(name) != Some(value)) {
                    ui::warn(format_args!(
                        "older runs of {job} now count as {earlier}, not {before}"
                    ));
                }
                self.workspace.store.record_earlier_values(job, earlier)?;
            }
        }
        Ok(())
    }
}
