//! Decides which runs resume from what an earlier submission of them left, and with which code.

use std::collections::BTreeMap;

use labq_core::code::Code;
use labq_core::inventory::RunRef;
use labq_core::provenance::{Beginning, SettingFingerprints, Stale};
use labq_core::run::RunId;
use labq_core::submission::Submission;
use labq_core::text::first_few;
use labq_store::project_state::ProjectState;

use super::plan::SubmitPlan;
use crate::failure::{Result, refuse};
use crate::old_state::Starting;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum WithCode {
    /// The code that they had
    Old,
    /// The current code, and also the current command, data and environment
    New,
}

/// What the user said about runs that could resume.
#[derive(Debug, Clone, Copy, Default)]
pub struct ResumeOptions {
    pub afresh: bool,
    pub code: Option<WithCode>,
    /// Whether what earlier runs left in writable data stays where it is.
    pub keeps_data: bool,
}

/// The runs of a plan that resume.
#[derive(Debug, Default)]
pub struct Resuming<'a> {
    /// Each run that resumes, with its earlier submission.
    runs: BTreeMap<RunId, (RunRef<'a>, &'a Submission)>,
    /// The resuming runs that were begun with something other than what the project holds now.
    changed: BTreeMap<RunId, Stale>,
    /// The runs that cannot resume, because they were abandoned and their files with them.
    pub abandoned: Vec<RunId>,
}

impl<'a> Resuming<'a> {
    /// Finds the runs that resume, and refuses one that could resume only on another target.
    pub fn find(
        project_state: &'a ProjectState,
        submit_plan: &SubmitPlan,
        target: &str,
        options: ResumeOptions,
    ) -> Result<Self> {
        let mut resuming = Self::default();
        if options.afresh {
            return Ok(resuming);
        }
        let jobs = submit_plan.jobs.iter().filter(|planned| planned.job.resume.is_some());
        for run in
            jobs.flat_map(|planned| &planned.plan.start).filter(|run| run.earlier_attempts > 0)
        {
            let Some(found) = project_state.inventory.get(&run.id) else { continue };
            let was_resumable = |submission: &&Submission| {
                let job = found
                    .run
                    .ledger_ref()
                    .and_then(|ledger_ref| submission.job_of(ledger_ref.index));
                job.is_some_and(|job| job.resume.is_some())
            };
            match project_state.submission_of(found.run).filter(was_resumable) {
                Some(_) if found.run.name != run.name => resuming.abandoned.push(run.id.clone()),
                Some(earlier) if earlier.owner.target == target => {
                    resuming.runs.insert(run.id.clone(), (found, earlier));
                }
                Some(Submission { owner, .. }) => {
                    return refuse(
                        format!(
                            "{} can resume on {}, and would start over on {target}",
                            run.id, owner.target
                        ),
                        format!("go on with --on {}, or add --afresh", owner.target),
                    );
                }
                None => {}
            }
        }
        let changed = submit_plan.jobs.iter().flat_map(|planned| planned.stale_attempts.clone());
        resuming.changed = changed.filter(|(id, _)| resuming.runs.contains_key(id)).collect();
        Ok(resuming)
    }

    /// Returns the first few ids, for a message.
    pub fn names(&self) -> String {
        first_few(self.runs.keys(), 5)
    }

    /// Returns `None` if the run starts afresh, and otherwise the remote host that has its files,
    /// if there is one.
    pub fn host_of(&self, id: &RunId) -> Option<Option<String>> {
        self.runs.get(id).map(|(found, _)| found.run.progress.host.clone())
    }

    /// Returns what a run was begun with, if any part of it is made from something other than the
    /// project with this `code` and these `variables`.
    pub fn begun_with(
        &self,
        id: &RunId,
        code: &Code,
        variables: &SettingFingerprints,
    ) -> Option<Beginning> {
        let (found, earlier) = self.runs.get(id)?;
        let provenance = found.run.origin.provenance.as_ref()?;
        let is_mixed = match self.changed.get(id) {
            Some(Stale::Code) => code.fingerprint != earlier.code.fingerprint,
            reason => reason.is_some(),
        };
        let mut earlier_variables = provenance.fingerprints.variables.iter();
        let has_other_variables =
            earlier_variables.any(|(name, old)| variables.get(name).is_some_and(|new| new != old));
        if is_mixed || has_other_variables {
            Some(provenance.as_beginning())
        } else {
            provenance.fingerprints.begun_with.clone()
        }
    }

    /// Returns the runs that start from nothing, and the runs whose files they must not find.
    pub fn fresh_starts<'p>(
        &self,
        submit_plan: &'p SubmitPlan,
        options: ResumeOptions,
    ) -> Starting<'p> {
        let mut starting =
            Starting { runs: Vec::new(), replaced: submit_plan.to_trash().collect() };
        for planned in &submit_plan.jobs {
            for run in planned.plan.start.iter().filter(|run| !self.runs.contains_key(&run.id)) {
                starting.runs.push((&planned.job, run));
                if options.afresh || planned.stale_attempts.contains_key(&run.id) {
                    starting.replaced.insert(&run.id);
                }
            }
        }
        starting
    }

    /// Returns the code to submit. The user must choose if these runs were begun with something
    /// else.
    pub fn choose_code(&self, now: &Code, options: ResumeOptions, starting: usize) -> Result<Code> {
        let reasons = self.changed.values().copied();
        let Some(reason) = reasons.min_by_key(|reason| *reason == Stale::Code) else {
            return Ok(now.clone());
        };
        let ids = first_few(self.changed.keys(), 5);
        let by_code = self.changed.iter().filter(|(_, reason)| **reason == Stale::Code);
        let old: Vec<&Code> = by_code.map(|(id, _)| &self.runs[id].1.code).collect();
        let is_common = |first: &Code| {
            first.snapshot.is_some() && old.iter().all(|code| code.fingerprint == first.fingerprint)
        };
        match (options.code, old.first()) {
            (Some(WithCode::New), _) => Ok(now.clone()),
            (Some(WithCode::Old), Some(&first)) if old.len() == starting && is_common(first) => {
                Ok(first.clone())
            }
            (Some(WithCode::Old), Some(_)) => refuse(
                format!("the old code of {ids} is not that of every run to start, or was not kept"),
                "name their job alone, or their values with -p; or pass --with-code new",
            ),
            (None, _) if reason == Stale::Code => refuse(
                format!("{ids} can resume, but the code has changed since"),
                "add `--with-code old` or `--with-code new` to go on, or --afresh to start over",
            ),
            _ => refuse(
                format!(
                    "{ids} can resume, but what it has saved was made with {}",
                    reason.phrase()
                ),
                "add `--with-code new` to go on all the same, or --afresh to start over",
            ),
        }
    }
}
