//! Submits the jobs in stages, one for each stretch of jobs with the same target. A job
//! that takes the winners of another, or builds on a search, starts a new stage.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use labq_core::config::link_path;
use labq_core::job::Sweep;
use labq_core::run::{LedgerRef, State};

use super::options::RunOptions;
use super::report::RunReport;
use crate::failure::{Outcome, Result, refuse};
use crate::follow::{Show, Tracked, follow};
use crate::project::{CodeSource, Project};
use crate::provenance::CurrentInputs;
use crate::submit::{Mode, RequestedJob, SubmitRequest};
use crate::ui;
use crate::workspace::Workspace;

fn searches(jobs: &[RequestedJob], name: &str) -> bool {
    jobs.iter().any(|it| it.sweep.job.name == name && it.sweep.job.search.is_some())
}

impl RunOptions {
    /// Submits the jobs, and follows their runs to the end unless `detach` is set.
    pub fn submit(
        &self,
        project: &Project,
        workspace: &Workspace,
        jobs: &[RequestedJob],
        report: &mut RunReport,
    ) -> Result<Outcome> {
        let mut tracked: Vec<Tracked> = Vec::new();
        let mut already_submitted: Vec<RequestedJob> = Vec::new();
        let mut falls_short = false;
        for stage in &self.stages(jobs) {
            let is_awaited = |name: &String| stage.iter().any(|job| job.sweep.job.builds_on(name));
            // Targets cannot wait for each other or pick winners, so this command does.
            if !self.detach && tracked.iter().any(|run| is_awaited(&run.id.job)) {
                let followed = follow(workspace, std::mem::take(&mut tracked), Show::Progress)?;
                // A failure leaves out only its own descendants, unless a job comes after it.
                let is_in_the_way = |run: &Tracked| match run.progress.state {
                    State::Cancelled => true,
                    State::Failed if searches(jobs, &run.id.job) => false,
                    State::Blocked if searches(jobs, &run.id.job) => true,
                    state if state.is_unsuccessful() => {
                        stage.iter().any(|job| job.sweep.job.after.contains(&run.id.job))
                    }
                    state => state.is_live(),
                };
                let may_go_on =
                    !followed.was_interrupted && !followed.runs.iter().any(is_in_the_way);
                let outcome = followed.conclude(&workspace.store);
                report.runs.extend(followed.runs);
                match outcome {
                    Outcome::Success => {}
                    // Whether a later job accepts a partial result shows when it is submitted.
                    _ if may_go_on => falls_short = true,
                    other => return Ok(other),
                }
            }
            let mut parts = stage.clone();
            for earlier in already_submitted.iter().rev() {
                if parts.iter().any(|job| job.sweep.job.builds_on(&earlier.sweep.job.name)) {
                    parts.insert(0, earlier.clone());
                }
            }
            let request = self.request(project, workspace, parts, stage)?;

            let submitted = request.submit()?;
            report.submissions.extend(submitted.number);
            falls_short |= submitted.is_held || (submitted.has_partial && !self.detach);
            let known: HashSet<LedgerRef> = tracked.iter().map(|run| run.ledger_ref).collect();
            tracked
                .extend(submitted.runs.into_iter().filter(|run| !known.contains(&run.ledger_ref)));
            let without_new_runs = |job: &RequestedJob| RequestedJob {
                is_named: false,
                ..RequestedJob::named(Sweep { reps: 0, ..job.sweep.clone() })
            };
            already_submitted.extend(stage.iter().map(without_new_runs));
        }
        let mut outcome = Outcome::Success;
        if !self.detach {
            let followed = follow(workspace, tracked, Show::Progress)?;
            (outcome, tracked) = (followed.conclude(&workspace.store), followed.runs);
        } else if !tracked.is_empty() {
            ui::say("`labq status` shows them, and `labq wait` follows them.");
        }
        report.runs.extend(tracked);
        Ok(if falls_short && outcome == Outcome::Success { Outcome::Unsuccessful } else { outcome })
    }

    /// Divides the jobs into stages. Those that need no winners come first.
    fn stages(&self, jobs: &[RequestedJob]) -> Vec<Vec<RequestedJob>> {
        let mut rounds: HashMap<&String, u32> = HashMap::new();
        for RequestedJob { sweep, .. } in jobs {
            let round = |name: &String| {
                let takes_winners = sweep.best.is_some() && sweep.job.from.as_ref() == Some(name);
                let must_end = takes_winners || searches(jobs, name);
                rounds.get(name).unwrap_or(&0) + u32::from(must_end && !self.trial)
            };
            let own = sweep.job.earlier_jobs().map(round).max().unwrap_or(0);
            rounds.insert(&sweep.job.name, own);
        }
        let round = |job: &RequestedJob| rounds.get(&job.sweep.job.name).copied();
        let mut jobs = jobs.to_vec();
        jobs.sort_by_key(round);
        let go_together = |a: &RequestedJob, b: &RequestedJob| {
            round(a) == round(b) && self.place(&a.sweep) == self.place(&b.sweep)
        };
        jobs.chunk_by(go_together).map(<[_]>::to_vec).collect()
    }

    /// Returns the request to submit `jobs` to the target of `stage`. `jobs` are those of the
    /// stage, behind the ones that they come after.
    pub fn request<'a>(
        &self,
        project: &'a Project,
        workspace: &'a Workspace,
        mut jobs: Vec<RequestedJob>,
        stage: &[RequestedJob],
    ) -> Result<SubmitRequest<'a>> {
        let targets = stage.iter().map(|job| project.settings.target(self.place(&job.sweep)));
        let target = targets.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().next();
        if target.is_some() && self.in_place {
            return refuse(
                "only the target `local` can work in this folder",
                "drop --in-place, or --on",
            );
        }
        let source = CodeSource { project, links: self.links(project)?, in_place: self.in_place };
        let current = CurrentInputs::new(&source, &workspace.store);
        for RequestedJob { sweep, trial, .. } in &mut jobs {
            current.bind_writable(sweep);
            current.bind_writable(trial);
        }
        Ok(SubmitRequest {
            workspace,
            parts: jobs,
            source,
            mode: if self.trial {
                Mode::Trial
            } else {
                self.rerun.map_or(Mode::TopUp, Mode::Rerun)
            },
            slots: self.slots,
            wishes: self.resume_options,
            target,
            is_on_drive: false,
            how_to_add: "raise -r; to redo finished runs, add `--rerun all`",
        })
    }

    /// Returns the paths from `--link`, relative to the project's root.
    fn links(&self, project: &Project) -> Result<Vec<String>> {
        let directory = project.directory()?;
        let check = |written: &String| {
            let path = link_path(&Path::new(&directory).join(written).to_string_lossy())?;
            if !project.root.join(&path).exists() {
                return refuse(format!("--link names {written}, which does not exist"), "check it");
            }
            Ok(path)
        };
        self.link.iter().map(check).collect()
    }
}
