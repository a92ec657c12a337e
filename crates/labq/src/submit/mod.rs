//! From sweeps to a committed submission.
//!
//! Planning holds no lock. A plan is committed under the ledger's next number, and if another
//! command took that number first, it is made again.

mod entry;
mod inputs;
pub mod notifications;
mod packing;
mod plan;
mod report;
mod resuming;
mod unfinished;

use labq_engine::client::Side;
use labq_store::ports::Commit;
use std::collections::BTreeSet;

use labq_core::budget::Capacity;
use labq_core::code::Code;
use labq_core::config::RemoteTarget;
use labq_core::inventory::RunRef;
use labq_core::job::{Job, Sweep};
use labq_core::launch;
use labq_core::run::{RunId, State};
use labq_core::submission::PlannedRun;
use labq_core::text::{count, first_few};
use labq_engine::client::Fetch;
use labq_ssh::PrepareRequest;
use labq_store::project_state::ProjectState;
use labq_store::trash;

use crate::failure::Result;
use crate::follow::Tracked;
use crate::old_state::{self, Clearing};
use crate::project::CodeSource;
use crate::provenance::{CurrentInputs, hash_in_background};
use crate::target_ops::{self, TargetOps};
use crate::workspace::Workspace;
use crate::{bad_inputs, interrupt, left_on_host, ui};
use entry::waits_for;
use plan::SubmitPlan;
use resuming::Resuming;
pub use resuming::{ResumeOptions, WithCode};

/// As messages name it.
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
    TopUp,
    Rerun(Rerun),
    /// `reps` more, however many there are.
    Add,
    Trial,
}

#[derive(Debug, Clone)]
pub struct RequestedJob {
    pub sweep: Sweep,
    /// The sweep as it is under `--trial`.
    pub trial: Sweep,
    /// False for a job that is here only because a named one comes after it.
    pub is_named: bool,
}

impl RequestedJob {
    pub fn named(sweep: Sweep) -> Self {
        Self { trial: sweep.first_only(), sweep, is_named: true }
    }
}

pub struct SubmitRequest<'a> {
    pub workspace: &'a Workspace,
    pub source: CodeSource<'a>,
    /// Each behind those that it comes after.
    pub parts: Vec<RequestedJob>,
    pub mode: Mode,
    pub slots: Option<u32>,
    pub wishes: ResumeOptions,
    /// `None` is this machine.
    pub target: Option<RemoteTarget>,
    /// The results tree is Ludwig's, on the target's drive.
    pub is_on_drive: bool,
    /// Completes "to run more, …" in the words of the verb that was used.
    pub how_to_add: &'static str,
}

/// The unfinished runs of those that were asked for.
#[derive(Debug, Default)]
pub struct Submitted {
    /// `None` if all of them were under way already.
    pub number: Option<u32>,
    pub runs: Vec<Tracked>,
    /// A job that was asked for has finished runs that left files out.
    pub has_partial: bool,
    /// A job was not started because of such runs.
    pub is_held: bool,
}

impl SubmitRequest<'_> {
    pub fn dry_run(&self, as_json: bool) -> Result<()> {
        let project_state = self.workspace.complete_project_state(Fetch::Quick)?;
        let proposal = self.propose(&project_state, &BTreeSet::new(), &self.present())?;
        self.check_unfinished(&project_state, &proposal)?;
        if !proposal.starting().is_empty() {
            self.source.check(&proposal.starting())?;
            self.target.is_none().then(|| self.local_capacity(&proposal.starting())).transpose()?;
        }
        let resuming = self.resuming(&project_state, &proposal)?;
        if !resuming.names().is_empty() {
            resuming.choose_code(&Code::default(), self.wishes, proposal.runs().count())?;
            ui::say(format_args!("A real run would resume {}.", resuming.names()));
        }
        let mut preview = None;
        if let Some(target) =
            self.target.as_ref().filter(|t| t.cluster.is_some() && !proposal.starting().is_empty())
        {
            let ask = |order: &PrepareRequest<'_>| self.workspace.ssh.preview(order);
            preview = self.with_order(target, &project_state, &proposal, &Code::default(), ask)?;
        }
        report::dry_run(&project_state, &proposal, preview.as_ref(), as_json)?;
        report::groundwork(&proposal, self.target.is_some());
        match (&self.target, preview.map(|preview| preview.unasked)) {
            (Some(target), Some(Some(why))) => ui::warn(format_args!(
                "{} was not asked, so its paths and its own limits are missing here: {why}",
                target.name
            )),
            (Some(RemoteTarget { cluster: None, .. }), _) => {
                ui::say("No host was asked whether they fit; `labq hosts` shows what there is.");
            }
            _ => {}
        }
        Ok(())
    }

    /// Makes the checks that planning makes, by the ledger alone.
    pub fn planned_runs(&self) -> Result<Vec<RunId>> {
        let project_state = ProjectState::read(&self.workspace.store, &Default::default())?;
        let proposal = self.propose(&project_state, &BTreeSet::new(), &self.present())?;
        Ok(proposal.runs().map(|run| run.id.clone()).collect())
    }

    pub fn submit(&self) -> Result<Submitted> {
        let Workspace { store, client, ssh, .. } = self.workspace;
        let reads_results = self.parts.iter().any(|part| !part.sweep.job.after.is_empty());
        let fetch = if reads_results || matches!(self.mode, Mode::Rerun(_)) {
            Fetch::Everything
        } else {
            Fetch::Quick
        };
        let present = self.present();
        let (mut trashed, mut captured) = (BTreeSet::new(), None);
        let _in_use = self.workspace.hold_off_gc()?;
        loop {
            let project_state = self.workspace.complete_project_state(fetch)?;
            let proposal = self.propose(&project_state, &trashed, &present)?;
            self.check_unfinished(&project_state, &proposal)?;
            self.declare_earlier(&project_state)?;
            if proposal.starting().is_empty() {
                report::nothing_to_start(&project_state, &proposal, self.how_to_add);
                return Ok(self.submitted(&project_state, &proposal, None));
            }

            // Before anything goes to the trash, since a machine or a snapshot can be refused.
            let capacity = self.local_capacity(&if self.target.is_none() {
                proposal.starting()
            } else {
                Vec::new()
            })?;
            if let Some(target) = &self.target {
                ssh.connect_early(&target.hosts);
            }
            let code: &Code = match &captured {
                Some(code) => code,
                None => captured.insert(self.source.capture(store, &proposal.starting())?),
            };
            let resuming = self.resuming(&project_state, &proposal)?;
            let code = resuming.choose_code(code, self.wishes, proposal.runs().count())?;
            let jobs =
                self.submitted_jobs(&project_state, &proposal, &resuming, (&present, &code))?;
            let (submission, data_locks) =
                self.describe(&project_state, &proposal, jobs, code, capacity)?;
            let clearing = if self.wishes.keeps_data {
                Clearing::default()
            } else {
                let starting = resuming.fresh_starts(&proposal, self.wishes);
                old_state::for_submission(self.workspace, &project_state, starting, &submission)?
            };
            let runs: Vec<&PlannedRun> = proposal.runs().collect();
            let draft = client.draft(&project_state, &submission, &runs)?;
            for (job, outputs) in proposal.outputs() {
                draft.link_outputs(job, &outputs)?;
                left_on_host::ready_inputs(self.workspace, &submission, job, outputs)?;
            }

            if !self.is_on_drive && self.mode != Mode::Trial {
                store.ignore_runs_in_git()?;
            }

            interrupt::catch()?;
            let mut number = project_state.next_entry;
            let redo: Vec<RunRef<'_>> =
                proposal.to_trash().filter_map(|id| project_state.inventory.get(id)).collect();
            if !redo.is_empty() {
                if trash::remove(&project_state, &redo)? == Commit::Lost {
                    continue;
                }
                let are_done = redo.iter().all(|found| found.run.state() == State::Done);
                let moved = count(redo.len(), if are_done { "finished run" } else { "run" });
                ui::say(format_args!("Moved {moved} to the trash (see `labq trash`)"));
                trashed.extend(proposal.redo().cloned());
                number = number.saturating_add(1);
            }
            clearing.carry_out(self.workspace)?;
            if client.commit(draft, number, &submission)? == Commit::Won {
                drop(data_locks);
                let poll_report = client.poll(Side::of(&submission), Fetch::Quick)?;
                hash_in_background(store, submission.jobs.iter().map(|job| &job.fingerprints));
                self.workspace.mention(&poll_report);
                report::starting(&project_state, &proposal);
                report::resuming(&resuming);
                self.workspace.mention_halts(&poll_report, |of| of == number);
                return Ok(self.submitted(&project_state, &proposal, Some(number)));
            }
        }
    }

    fn present(&self) -> CurrentInputs<'_> {
        CurrentInputs::new(&self.source, &self.workspace.store)
    }

    fn submitted(
        &self,
        project_state: &ProjectState,
        proposal: &SubmitPlan,
        number: Option<u32>,
    ) -> Submitted {
        let is_named = |job: &Job| {
            self.parts.iter().any(|part| part.is_named && part.sweep.job.name == job.name)
        };
        let named = proposal.jobs.iter().filter(|planned| is_named(&planned.job));
        let existing: Vec<RunRef<'_>> =
            named.flat_map(|planned| planned.existing(project_state)).collect();
        let side = if self.target.is_some() { Side::Remote } else { Side::Local };
        Submitted {
            number,
            runs: proposal.track(project_state, number.unwrap_or(0), side),
            has_partial: bad_inputs::report(
                existing.iter().map(|found| (found.id(), &found.run.progress)),
            ),
            is_held: report::held(proposal),
        }
    }

    /// Plans, and refuses whatever could not run.
    fn propose(
        &self,
        project_state: &ProjectState,
        trashed: &BTreeSet<RunId>,
        present: &CurrentInputs<'_>,
    ) -> Result<SubmitPlan> {
        let project = self.source.project;
        let data_names: Vec<&str> = project.config.data.keys().map(String::as_str).collect();
        for warning in self.parts.iter().flat_map(|part| part.sweep.warnings(&data_names)) {
            self.workspace.warnings.once(&warning);
        }
        for path in self.source.missing_links() {
            self.workspace.warnings.once(&format!("`link` names {path}, which does not exist"));
        }
        let proposal = SubmitPlan::new(project_state, &self.parts, self.mode, trashed, present)?;
        for planned in &proposal.jobs {
            planned.plan.warnings.iter().for_each(|warning| self.workspace.warnings.once(warning));
            let check = |run: &PlannedRun| launch::check(&planned.job, run);
            planned.plan.start.iter().try_for_each(check)?;
        }
        report::vanished(project_state, &proposal)
            .iter()
            .for_each(|w| self.workspace.warnings.once(w));
        let datasets = project.datasets(&proposal.starting(), &[], self.target_name())?;
        project
            .data_warnings(&proposal.starting(), &datasets)?
            .iter()
            .for_each(|warning| self.workspace.warnings.once(warning));
        for job in proposal.starting() {
            report::writable_elsewhere(project_state, job, &datasets, self.target_name())
                .iter()
                .for_each(|warning| self.workspace.warnings.once(warning));
            waits_for(project_state, &proposal, job, self.target_name())?;
        }
        Ok(proposal)
    }

    fn resuming<'s>(
        &self,
        project_state: &'s ProjectState,
        proposal: &SubmitPlan,
    ) -> Result<Resuming<'s>> {
        let resuming = Resuming::find(project_state, proposal, self.target_name(), self.wishes)?;
        if !resuming.given_up.is_empty() {
            self.workspace.warnings.once(&format!(
                "{} must start over: what it saved was given up with it",
                first_few(&resuming.given_up, 5)
            ));
        }
        Ok(resuming)
    }

    fn target_name(&self) -> &str {
        target_ops::name_of(self.target.as_ref())
    }

    /// Refuses jobs that could never start here.
    fn local_capacity(&self, jobs: &[&Job]) -> Result<Capacity> {
        let needs_gpus = jobs.iter().any(|job| job.gpu.may_take_any());
        let capacity =
            labq_node::machine::local_capacity(&self.source.project.settings.local, needs_gpus)?;
        jobs.iter().try_for_each(|job| capacity.check(job, HERE))?;
        Ok(capacity)
    }

    fn target_ops(&self, proposal: &SubmitPlan, code: &Code) -> Result<TargetOps<'_>> {
        let datasets =
            self.source.project.datasets(&proposal.starting(), &code.links, self.target_name())?;
        Ok(TargetOps::new(self.source.project, self.workspace, datasets))
    }

    /// Hands a remote target what it needs to know of the runs.
    fn with_order<T>(
        &self,
        target: &RemoteTarget,
        project_state: &ProjectState,
        proposal: &SubmitPlan,
        code: &Code,
        ask: impl FnOnce(&PrepareRequest<'_>) -> labq_store::Result<T>,
    ) -> Result<T> {
        let target_ops = self.target_ops(proposal, code)?;
        let order = PrepareRequest {
            jobs: &proposal.starting(),
            runs: &proposal.runs().map(|run| &run.id).collect::<Vec<_>>(),
            slots: self.slots,
            number: proposal.number(project_state),
            code,
            is_on_drive: self.is_on_drive,
            ..target_ops.order(target)?
        };
        Ok(ask(&order)?)
    }

    /// Stored in the tree, so that `status` and `ludwig.results` count the older runs too.
    fn declare_earlier(&self, project_state: &ProjectState) -> Result<()> {
        for RequestedJob { sweep, .. } in self.parts.iter().filter(|_| self.mode != Mode::Trial) {
            let Some(known) = project_state.inventory.jobs.get(&sweep.job.name) else { continue };
            let mut earlier = known.earlier.clone();
            earlier.overlay(&sweep.earlier);
            if earlier.identity() != known.earlier.identity() {
                let (job, before) = (&sweep.job.name, &known.earlier);
                if before.iter().any(|(name, value)| earlier.get(name) != Some(value)) {
                    ui::warn(format_args!(
                        "older runs of {job} now count as {earlier}, not {before}"
                    ));
                }
                self.workspace.store.declare_earlier(&sweep.job.name, &earlier)?;
            }
        }
        Ok(())
    }
}
