//! Submits the jobs of a command stage by stage, and follows their runs in between.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use labq_core::config::link_path;
use labq_core::run::LedgerRef;
use labq_core::text::first_few;

use super::options::RunOptions;
use super::report::RunReport;
use super::stage_order::{self, Stage};
use super::trial;
use crate::failure::{Outcome, Result, refuse};
use crate::follow::{Show, Tracked, follow_until};
use crate::project::{CodeSource, Project};
use crate::provenance::CurrentInputs;
use crate::submit::{Mode, RequestedJob, SubmitRequest};
use crate::ui;
use crate::workspace::Workspace;

/// The longest that parents are gathered, so that many short runs make few submissions.
const MOST_GATHERING: Duration = Duration::from_secs(30);

/// How far a command has come with its stages.
#[derive(Default)]
struct Progress {
    tracked: Vec<Tracked>,
    submissions: Vec<u32>,
    /// The stages that have more to submit, in order.
    waiting: Vec<Stage>,
    /// The stages that do not start, each with the job that is in its way.
    stopped: Vec<(Stage, String)>,
    /// Whether the tracked runs are being followed, and can get further.
    is_moving: bool,
    has_news: bool,
    falls_short: bool,
}

impl Progress {
    /// Returns the jobs that a stage builds on, and that have more to come. `runs` are the tracked.
    fn open_jobs<'a>(
        &'a self,
        stage: &'a Stage,
        runs: &'a [Tracked],
    ) -> impl Iterator<Item = &'a String> {
        let pending = runs.iter().filter(|run| self.is_moving && run.is_pending());
        let unsubmitted = self.waiting.iter().flat_map(Stage::names);
        unsubmitted.chain(pending.map(|run| &run.id.job)).filter(|job| stage.builds_on(job))
    }

    /// Whether a stage has all that it needs, or at least all but its parents.
    fn may_begin(&self, stage: &Stage, runs: &[Tracked]) -> bool {
        self.open_jobs(stage, runs).all(|job| stage.is_piecemeal && !stage.needs_all_of(job))
    }

    /// Returns the job that keeps a stage from ever starting in this command.
    fn obstacle(&self, stage: &Stage) -> Option<String> {
        let stopped =
            self.stopped.iter().find(|(it, _)| it.names().any(|job| stage.builds_on(job)));
        let failed = || self.tracked.iter().find(|run| stage.is_stopped_by(run));
        stopped.map(|(_, job)| job.clone()).or_else(|| Some(failed()?.id.job.clone()))
    }

    /// Names the stages that are left.
    fn report_rest(&self) {
        for (stage, job) in &self.stopped {
            let names = first_few(stage.names(), 5);
            ui::say(format_args!("{names}: not started, since {job} did not finish well"));
        }
        for stage in &self.waiting {
            let names = first_few(stage.names(), 5);
            let earlier = first_few(stage.earlier.iter().map(|it| &it.sweep.job.name), 5);
            ui::say(format_args!(
                "{names}: runs wait for {earlier}; a later `labq run` starts them"
            ));
        }
    }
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
        let waiting = stage_order::divide(jobs, |sweep| self.place(sweep), self.trial);
        let has_stages = waiting.len() > 1;
        let mut progress = Progress { waiting, is_moving: !self.detach, ..Progress::default() };
        self.submit_due(project, workspace, &mut progress, has_stages)?;
        if has_stages && !progress.has_news && progress.waiting.is_empty() {
            ui::say("Nothing to start: all that is asked for is done or under way.");
        }
        let mut outcome = Outcome::Success;
        let began = Instant::now();
        while progress.is_moving {
            let gathered = Instant::now() + (began.elapsed() / 4).min(MOST_GATHERING);
            let runs = std::mem::take(&mut progress.tracked);
            let is_due = |runs: &[Tracked], stage: &Stage| {
                let has_parents =
                    || Instant::now() > gathered && runs.iter().any(|it| stage.can_serve(it));
                progress.open_jobs(stage, runs).next().is_none()
                    || (progress.may_begin(stage, runs) && has_parents())
            };
            let is_any_due = |runs: &[Tracked]| {
                progress.waiting.iter().any(|it| !it.is_stranded && is_due(runs, it))
            };
            let followed = follow_until(workspace, runs, Show::Progress, began, is_any_due)?;
            if followed.was_interrupted || !is_any_due(&followed.runs) {
                outcome = followed.conclude(&workspace.store);
                progress.is_moving = false;
            }
            progress.tracked = followed.runs;
            if progress.is_moving {
                self.submit_due(project, workspace, &mut progress, has_stages)?;
            }
        }
        if self.trial && outcome == Outcome::Success {
            outcome = trial::check_metrics(workspace, jobs, &progress.tracked)?;
        }
        progress.report_rest();
        if self.detach && !progress.tracked.is_empty() {
            ui::say("`labq status` shows them, and `labq wait` follows them.");
        }
        let falls_short = progress.falls_short || !(self.detach || progress.waiting.is_empty());
        report.submissions.extend(progress.submissions);
        report.runs.extend(progress.tracked);
        Ok(if falls_short && outcome == Outcome::Success { Outcome::Unsuccessful } else { outcome })
    }

    /// Submits all that need wait no longer.
    fn submit_due(
        &self,
        project: &Project,
        workspace: &Workspace,
        progress: &mut Progress,
        has_stages: bool,
    ) -> Result<()> {
        for mut stage in std::mem::take(&mut progress.waiting) {
            if stage.is_stranded {
                progress.waiting.push(stage);
                continue;
            } else if let Some(job) = progress.obstacle(&stage) {
                progress.stopped.push((stage, job));
                continue;
            }
            let runs = &progress.tracked;
            let mut is_open = progress.open_jobs(&stage, runs).next().is_some();
            let has_parents = stage.served.is_empty() || runs.iter().any(|it| stage.can_serve(it));
            if !is_open || (progress.may_begin(&stage, runs) && has_parents) {
                let ready =
                    runs.iter().filter(|run| stage.can_serve(run)).map(|run| run.id.clone());
                let ready: Vec<_> = ready.collect();
                // An earlier stage that has more to submit may yet do a finished parent again.
                let mut unsubmitted = progress.waiting.iter().flat_map(Stage::names);
                let may_change =
                    self.rerun.is_some() && unsubmitted.any(|job| stage.builds_on(job));
                let settled = may_change.then(|| runs.iter().map(|run| run.id.clone()).collect());
                let mut request =
                    self.request(project, workspace, stage.parts(settled), &stage.jobs)?;
                request.is_one_of_several = has_stages;
                let submitted = request.submit()?;
                progress.submissions.extend(submitted.number);
                stage.served.extend(ready.into_iter().chain(submitted.parents));
                stage.is_stranded = submitted.awaits_parents && !is_open;
                is_open |= submitted.awaits_parents;
                progress.has_news |= submitted.number.is_some() || submitted.has_hold;
                progress.falls_short |=
                    submitted.is_held || (submitted.has_partial && !self.detach);
                let known: HashSet<LedgerRef> = runs.iter().map(|run| run.ledger_ref).collect();
                let new = submitted.runs.into_iter().filter(|run| !known.contains(&run.ledger_ref));
                progress.tracked.extend(new.collect::<Vec<_>>());
            }
            if is_open {
                progress.waiting.push(stage);
            }
        }
        Ok(())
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
            skips_path_checks: self.skips_path_checks,
            target,
            is_on_drive: false,
            is_one_of_several: false,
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
