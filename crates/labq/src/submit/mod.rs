//! From sweeps to a committed submission.
//!
//! Planning holds no lock. A plan is committed under the ledger's next number, and if another
//! command took that number first, it is made again.

mod packing;
mod proposal;
mod report;
mod resuming;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use labq_core::budget::Capacity;
use labq_core::description::{LOCAL_TARGET, RemoteTarget};
use labq_core::inventory::Located;
use labq_core::job::{Job, Sweep};
use labq_core::launch;
use labq_core::run::{RunId, State, Ticket};
use labq_core::submission::{Code, Entry, PlannedRun, Submission, SubmittedJob};
use labq_core::text::{count, first_few};
use labq_node::{VERSION, sys};
use labq_store::ledger::Draft;
use labq_store::survey::Survey;
use labq_store::{Tree, files, trash};
use labq_targets::ssh::Order;
use labq_targets::{Fetch, Local, Target};

use crate::failure::{Result, refuse};
use crate::follow::Tracked;
use crate::project::{CodeSource, Staleness};
use crate::workspace::Workspace;
use crate::{interrupt, ui};
use proposal::Proposal;
use resuming::Resuming;
pub use resuming::{Wishes, WithCode};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Rerun {
    /// Those made with other code, another command or older inputs
    Stale,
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
pub struct Part {
    pub sweep: Sweep,
    /// The sweep as it is under `--trial`.
    pub trial: Sweep,
    /// False for a job that is here only because a named one comes after it.
    pub is_named: bool,
}

impl Part {
    pub fn named(sweep: Sweep) -> Self {
        Self { trial: sweep.first_only(), sweep, is_named: true }
    }
}

pub struct Request<'a> {
    pub workspace: &'a Workspace,
    pub source: CodeSource<'a>,
    /// Each behind those that it comes after.
    pub parts: Vec<Part>,
    pub mode: Mode,
    pub slots: Option<u32>,
    pub wishes: Wishes,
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
}

impl Request<'_> {
    pub fn dry_run(&self, as_json: bool) -> Result<()> {
        let survey = self.workspace.complete_survey(Fetch::Quick)?;
        let proposal = self.propose(&survey, &BTreeSet::new(), &Staleness::new(&self.source))?;
        if !proposal.starting().is_empty() {
            self.source.check(&proposal.starting())?;
            self.target.is_none().then(|| self.local_capacity(&proposal.starting())).transpose()?;
        }
        let resuming = self.resuming(&survey, &proposal)?;
        if !resuming.names().is_empty() {
            let now = Code { fingerprint: self.source.fingerprint(), ..Code::default() };
            resuming.choose_code(&now, self.wishes, proposal.runs().count())?;
            ui::say(format_args!("A real run would resume {}.", resuming.names()));
        }
        let mut preview = None;
        if let Some(target) =
            self.target.as_ref().filter(|t| t.cluster.is_some() && !proposal.starting().is_empty())
        {
            let ask = |order: &Order<'_>| self.workspace.targets.ssh.preview(order);
            preview = self.with_order(target, &survey, &proposal, &Code::default(), ask)?;
        }
        report::dry_run(&survey, &proposal, preview.as_ref(), as_json)?;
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

    pub fn submit(&self) -> Result<Submitted> {
        let Workspace { tree, targets, .. } = self.workspace;
        let reads_results = self.parts.iter().any(|part| !part.sweep.job.after.is_empty());
        let fetch = if reads_results || matches!(self.mode, Mode::Rerun(_)) {
            Fetch::Everything
        } else {
            Fetch::Quick
        };
        let staleness = Staleness::new(&self.source);
        let (mut trashed, mut captured) = (BTreeSet::new(), None);
        loop {
            let survey = self.workspace.complete_survey(fetch)?;
            let proposal = self.propose(&survey, &trashed, &staleness)?;
            self.declare_earlier(&survey)?;
            if proposal.starting().is_empty() {
                report::nothing_to_start(&survey, &proposal, self.how_to_add);
                return Ok(Submitted { number: None, runs: proposal.track(&survey, 0, false) });
            }

            // Before anything goes to the trash, since a machine or a snapshot can be refused.
            let capacity = self.local_capacity(&if self.target.is_none() {
                proposal.starting()
            } else {
                Vec::new()
            })?;
            self.target.iter().for_each(|target| targets.ssh.anticipate(&target.hosts));
            let code: &Code = match &captured {
                Some(code) => code,
                None => captured.insert(self.source.capture(tree, &proposal.starting())?),
            };
            let resuming = self.resuming(&survey, &proposal)?;
            let code = resuming.choose_code(code, self.wishes, proposal.runs().count())?;
            let submission = self.describe(&survey, &proposal, &resuming, code, capacity)?;
            let draft = Draft::new(tree, &Entry::Submit(Box::new(submission.clone())))?;
            draft.set_runs(proposal.runs())?;
            for (job, outputs) in proposal.outputs(&survey) {
                draft.link_outputs(job, &outputs)?;
            }

            interrupt::catch()?;
            let mut number = survey.next_entry;
            let redo: Vec<Located<'_>> =
                proposal.redo().filter_map(|id| survey.inventory.get(id)).collect();
            if !redo.is_empty() {
                if !trash::remove(&survey, &redo)? {
                    continue;
                }
                let moved = count(redo.len(), "finished run");
                ui::say(format_args!("Moved {moved} to the trash (see `labq trash`)"));
                trashed.extend(proposal.redo().cloned());
                number = number.saturating_add(1);
            }
            if let Some(news) = targets.submit(tree, draft, number, &submission)? {
                self.workspace.mention(&news);
                report::starting(&survey, &proposal);
                report::resuming(&resuming);
                self.workspace.mention_halts(&news, |of| of == number);
                return Ok(Submitted {
                    number: Some(number),
                    runs: proposal.track(&survey, number, self.target.is_some()),
                });
            }
        }
    }

    /// Plans, and refuses whatever could not run.
    fn propose(
        &self,
        survey: &Survey,
        trashed: &BTreeSet<RunId>,
        staleness: &Staleness<'_>,
    ) -> Result<Proposal> {
        let data = self.source.project.data();
        let data_names: Vec<&str> = data.keys().map(String::as_str).collect();
        for warning in self.parts.iter().flat_map(|part| part.sweep.warnings(&data_names)) {
            self.workspace.warnings.once(&warning);
        }
        for path in self.source.missing_links() {
            self.workspace.warnings.once(&format!("`link` names {path}, which does not exist"));
        }
        let proposal = Proposal::new(survey, &self.parts, self.mode, trashed, staleness)?;
        for planned in &proposal.jobs {
            planned.plan.warnings.iter().for_each(|warning| self.workspace.warnings.once(warning));
            let check = |run: &PlannedRun| launch::check(&planned.job, run);
            planned.plan.start.iter().try_for_each(check)?;
        }
        proposal.unrequested_inputs(survey).iter().for_each(|w| self.workspace.warnings.once(w));
        for job in proposal.starting() {
            check_data(job, &data, |path| {
                self.target.is_none() || path.starts_with(&self.source.project.root)
            })?;
            waits_for(survey, &proposal, job, self.target_name())?;
        }
        Ok(proposal)
    }

    fn resuming<'s>(&self, survey: &'s Survey, proposal: &Proposal) -> Result<Resuming<'s>> {
        let resuming = Resuming::find(survey, proposal, self.target_name(), self.wishes)?;
        if !resuming.given_up.is_empty() {
            self.workspace.warnings.once(&format!(
                "{} must start over: what it saved was given up with it",
                first_few(&resuming.given_up, 5)
            ));
        }
        Ok(resuming)
    }

    fn target_name(&self) -> &str {
        self.target.as_ref().map_or(LOCAL_TARGET, |target| &target.name)
    }

    /// Refuses jobs that could never start here.
    fn local_capacity(&self, jobs: &[&Job]) -> Result<Capacity> {
        let needs_cards = jobs.iter().any(|job| job.gpu.may_take_any());
        let capacity = Local::capacity(&self.source.project.settings.local, needs_cards)?;
        jobs.iter().try_for_each(|job| capacity.check(job, "this machine"))?;
        Ok(capacity)
    }

    /// Hands a remote target what it needs to know of the runs.
    fn with_order<T>(
        &self,
        target: &RemoteTarget,
        survey: &Survey,
        proposal: &Proposal,
        code: &Code,
        ask: impl FnOnce(&Order<'_>) -> labq_store::Result<T>,
    ) -> Result<T> {
        let (project, Workspace { tree, targets, warnings, .. }) =
            (self.source.project, self.workspace);
        // A copy of the project gets folders of its own, and a moved one keeps its own.
        let own = survey.submissions.values().rev().filter(|s| targets.ssh.owns(tree, s));
        let folder = own
            .filter_map(|submission| submission.remote.as_ref())
            .map(|r| r.folder.clone())
            .next();
        let order = Order {
            target,
            jobs: &proposal.starting(),
            runs: &proposal.runs().map(|run| &run.id).collect::<Vec<_>>(),
            slots: self.slots,
            number: survey.next_entry.saturating_add(proposal.redo().next().is_some().into()),
            code,
            project: &project.root,
            data: &project.data(),
            folder: folder.map_or_else(|| first_folder(tree), Ok)?,
            is_on_drive: self.is_on_drive,
            say: &|text| ui::say(ui::dim(text)),
            warn: &|text| warnings.once(text),
        };
        Ok(ask(&order)?)
    }

    /// Stored in the tree, so that `status` and `ludwig.results` count the older runs too.
    fn declare_earlier(&self, survey: &Survey) -> Result<()> {
        for Part { sweep, .. } in self.parts.iter().filter(|_| self.mode != Mode::Trial) {
            let Some(known) = survey.inventory.jobs.get(&sweep.job.name) else { continue };
            let mut earlier = known.earlier.clone();
            earlier.overlay(&sweep.earlier);
            if earlier.identity() != known.earlier.identity() {
                let (job, before) = (&sweep.job.name, &known.earlier);
                if before.iter().any(|(name, value)| earlier.get(name) != Some(value)) {
                    ui::warn(format_args!(
                        "older runs of {job} now count as {earlier}, not {before}"
                    ));
                }
                self.workspace.tree.declare_earlier(&sweep.job.name, &earlier)?;
            }
        }
        Ok(())
    }

    fn describe(
        &self,
        survey: &Survey,
        proposal: &Proposal,
        resuming: &Resuming<'_>,
        code: Code,
        capacity: Capacity,
    ) -> Result<Submission> {
        let (project, Workspace { tree, targets, person, .. }) =
            (self.source.project, self.workspace);
        let (mut jobs, mut start) = (Vec::new(), 0);
        for planned in proposal.jobs.iter().filter(|planned| !planned.plan.start.is_empty()) {
            let runs = start..start + planned.plan.start.len() as u32;
            start = runs.end;
            let waits_for = waits_for(survey, proposal, &planned.job, self.target_name())?;
            let indexed = runs.clone().zip(&planned.plan.start);
            let resumed = indexed
                .filter_map(|(index, run)| Some((index, resuming.host_of(&run.id)?)))
                .collect();
            jobs.push(SubmittedJob { job: planned.job.clone(), runs, waits_for, resumed });
        }
        let prepare = |target| {
            self.with_order(target, survey, proposal, &code, |order| {
                targets.ssh.prepare(tree, order)
            })
        };
        let remote = self.target.as_ref().map(prepare).transpose()?;
        let needs_python =
            remote.is_none() && jobs.iter().any(|submitted| submitted.job.calls_python());
        Ok(Submission {
            token: files::unique_token(),
            at: Timestamp::now(),
            labq_version: VERSION.to_owned(),
            user: person.clone(),
            owner: targets.local.owner(tree, self.target_name()),
            root: project.root.clone(),
            code,
            python: needs_python.then(|| project.python()).transpose()?,
            data: project.data(),
            capacity,
            slots: self.slots,
            jobs,
            remote,
        })
    }
}

/// Written down, so that a first upload that is cut off is found again.
fn first_folder(tree: &Tree) -> labq_store::Result<String> {
    let place = labq_core::short_hash(format!("{} {}", sys::host_name(), tree.root().display()));
    let path = tree.state().join("sent").join(format!("folder-{place}"));
    if !path.exists() {
        tree.create()?;
        fs_err::create_dir_all(files::parent(&path))?;
        files::replace(&path, files::unique_token().as_bytes())?;
    }
    Ok(fs_err::read_to_string(path)?)
}

/// `is_read_here` says which paths count on this machine; a host checks its own.
fn check_data(
    job: &Job,
    data: &BTreeMap<String, PathBuf>,
    is_read_here: impl Fn(&Path) -> bool,
) -> Result<()> {
    let is_used = |name: &str| job.mentions(&format!("data.{name}"));
    match data.iter().find(|(name, path)| is_used(name) && is_read_here(path) && !path.exists()) {
        None => Ok(()),
        Some((name, path)) => refuse(
            format!("{} uses {{data.{name}}}, and {} does not exist", job.name, path.display()),
            format!("put the data there, or correct `path` under [data.{name}]"),
        ),
    }
}

/// The live runs of earlier submissions that a job comes after.
fn waits_for(
    survey: &Survey,
    proposal: &Proposal,
    job: &Job,
    target: &str,
) -> Result<BTreeMap<String, Vec<Ticket>>> {
    let mut awaited: BTreeMap<String, Vec<Ticket>> = BTreeMap::new();
    let real = job.after.iter().filter(|name| proposal.has_real(name));
    for found in real.flat_map(|name| survey.inventory.runs_of(name)) {
        let (id, origin) = (found.id(), &found.run.origin);
        let place =
            origin.host.as_deref().or(origin.target.as_deref()).unwrap_or("another machine");
        let obstacle = match found.run.state() {
            State::Unknown => Some((
                "is unknown on",
                format!("wait for that, or give it up with `labq cancel --force {id}`"),
            )),
            State::Done if found.run.is_away => {
                Some(("has its result on", "bring it home with `labq fetch`".to_owned()))
            }
            state if state.is_live() && origin.target.as_deref() != Some(target) => Some((
                "is unfinished on",
                format!("run both on one target, or first `labq wait {}`", found.job),
            )),
            _ => None,
        };
        if let Some((what, help)) = obstacle {
            return refuse(format!("{} comes after {id}, which {what} {place}", job.name), help);
        }
        if found.run.state().is_live() {
            awaited.entry(found.job.to_owned()).or_default().extend(found.run.ticket());
        }
    }
    Ok(awaited)
}
