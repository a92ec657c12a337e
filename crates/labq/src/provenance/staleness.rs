//! Decides whether the runs of a job were made from what the project holds now.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use jiff::Timestamp;
use labq_core::job::{Job, LUDWIG_JOB, Needs, Program, Sweep};
use labq_core::pipeline::Lineages;
use labq_core::plan::Plan;
use labq_core::provenance::{
    Fingerprints, Provenance, SettingFingerprints, Stale, file_naming_text,
};
use labq_core::run::RunId;
use labq_core::submission::PlannedRun;
use labq_core::text::{first_few, printable};
use labq_store::project_state::ProjectState;

use super::upstream::Upstream;
use super::{Comparer, CurrentInputs, PackageLists, Subject, package_changes};
use crate::failure::Result;
use crate::project::{Project, ludwig};

const MOST_NAMES: usize = 5;

/// A target, a host, and the environment that the configuration gave runs there.
type Environment<'a> = (&'a str, &'a str, Option<&'a SettingFingerprints>);

/// The packages that each environment has today.
type PackagesToday<'a> = Vec<(Environment<'a>, Vec<String>)>;

/// Judges the runs of one job against the project as it is now.
pub struct Staleness<'a> {
    current: &'a CurrentInputs<'a>,
    project_state: &'a ProjectState,
    comparer: Comparer<'a>,
    sweep: Sweep,
    /// Whether anything says what the job's command is today.
    knows_command: bool,
    upstream: BTreeMap<String, Rc<Upstream>>,
    lineages: Lineages<'a>,
    /// Today's provenance, by the address of the one that it is compared with, which many runs
    /// share.
    today_cache: RefCell<HashMap<*const Provenance, Rc<Provenance>>>,
    /// The provenance that was last compared with today's. Many submissions have the same.
    last_compared: RefCell<Option<(Arc<Provenance>, Rc<Provenance>)>>,
    packages: OnceCell<(PackageLists, PackagesToday<'a>)>,
    /// Whether a list of packages differs from today's, by the addresses of the two.
    old_packages: RefCell<HashMap<[*const [String]; 2], bool>>,
}

impl<'a> Staleness<'a> {
    /// Judges against `sweep`. `upstream` has the jobs that it comes after.
    pub fn new(
        current: &'a CurrentInputs<'a>,
        project_state: &'a ProjectState,
        sweep: Sweep,
        upstream: BTreeMap<String, Rc<Upstream>>,
    ) -> Self {
        let listings = Some(&current.listings);
        let comparer = Comparer::new(project_state, &current.code_lists, listings, MOST_NAMES + 1);
        Self {
            current,
            project_state,
            comparer,
            sweep,
            knows_command: true,
            upstream,
            lineages: Lineages::new(&project_state.inventory),
            today_cache: RefCell::default(),
            last_compared: RefCell::default(),
            packages: OnceCell::new(),
            old_packages: RefCell::default(),
        }
    }

    /// Judges against the job as `labq.toml` has it, or else as it was last typed.
    pub fn against_config(
        current: &'a CurrentInputs<'a>,
        project_state: &'a ProjectState,
        job: &str,
    ) -> Self {
        let project = current.project();
        let known = described(project, job).or_else(|| last_submitted(project, project_state, job));
        let knows_command = known.is_some();
        let without_command =
            || project.config.sweep_for(Job::new(job, Program::Shell(String::new())));
        let mut sweep = known.unwrap_or_else(without_command);
        project.apply_target_settings(&mut sweep, "", Needs::default());
        let upstream = |name: &String| {
            (name.clone(), Rc::new(Upstream::new(project_state, project, name, &Plan::default())))
        };
        let upstream = sweep.job.after.iter().map(upstream).collect();
        Self { knows_command, ..Self::new(current, project_state, sweep, upstream) }
    }

    /// Judges as if these runs of earlier jobs had been submitted.
    pub fn count_as_submitted<'r>(&mut self, runs: impl Iterator<Item = &'r PlannedRun>) {
        self.lineages.count_as_submitted(runs);
    }

    /// Whether a run is out of date in a way that doing it again mends. That is no use while only
    /// its parent is out of date.
    pub fn is_worth_redoing(&self, subject: Subject<'_>) -> bool {
        let parent = subject.run.origin.parent.as_ref().map(|parent| &parent.id);
        self.own_reason(subject).is_some()
            || self.replaced_ancestor(subject).is_some_and(|id| Some(&id) == parent)
    }

    /// Returns the ancestor of a run whose place another result has taken, or none has.
    fn replaced_ancestor(&self, Subject { run, .. }: Subject<'_>) -> Option<RunId> {
        let (from, parent) = (self.sweep.job.from.as_ref()?, run.origin.parent.as_ref()?);
        if parent.id.job != *from && run.origin.accepted_lineage.is_none() {
            return Some(parent.id.clone());
        }
        self.lineages.replaced_ancestor(run).cloned()
    }

    /// Returns why a finished or live run is out of date.
    pub fn of(&self, subject: Subject<'_>) -> Option<Stale> {
        if subject.run.state().is_unsuccessful() { None } else { self.reason(subject) }
    }

    /// Returns the first part of a run's provenance that differs from today's, whatever its state.
    pub fn reason(&self, subject: Subject<'_>) -> Option<Stale> {
        self.own_reason(subject).or_else(|| self.replaced_ancestor(subject).map(|_| Stale::Inputs))
    }

    /// Works like [`Self::reason`], but leaves the run's ancestors aside.
    fn own_reason(&self, subject: Subject<'_>) -> Option<Stale> {
        let reason = self.comparer.reason(subject, &*self.today_for(subject)?);
        if reason.is_none_or(|reason| reason > Stale::Environment) && self.has_old_packages(subject)
        {
            return Some(Stale::Environment);
        }
        reason
    }

    /// Works like [`Self::reason`], but names the code only if nothing else differs.
    pub fn reason_besides_code(&self, subject: Subject<'_>) -> Option<Stale> {
        let today = self.today_for(subject)?;
        let differs = |part: &Stale| {
            *part != Stale::Code && !self.comparer.changed(subject, &today, *part).is_empty()
        };
        let reason = Stale::ALL.into_iter().find(differs);
        let replaced = || self.replaced_ancestor(subject).map(|_| Stale::Inputs);
        reason.or_else(replaced).or_else(|| self.own_reason(subject))
    }

    /// Names what has changed since the latest of these runs.
    pub fn changes<'r>(
        &self,
        stale: impl IntoIterator<Item = (Subject<'r>, Stale)>,
    ) -> Option<String> {
        let (subject, reason) =
            stale.into_iter().max_by_key(|(subject, _)| subject.run.ledger_ref())?;
        let mut changed = self.comparer.changed(subject, &*self.today_for(subject)?, reason);
        if reason == Stale::Environment {
            let own = self.package_lists().0.of(subject);
            changed.extend(package_changes(own, self.packages_today(subject)));
        }
        if reason == Stale::Inputs {
            changed.extend(self.replaced_ancestor(subject).map(|id| format!("the result of {id}")));
        }
        // The search has stopped there, so the number of the others is not known.
        let more = if changed.len() > MOST_NAMES { " and more" } else { "" };
        let names = changed.iter().take(MOST_NAMES).map(|name| printable(name));
        Some(format!("Changed since: {}{more}.", first_few(names, MOST_NAMES)))
    }

    /// Returns today's provenance for finished runs on one host, and stores the lists behind it.
    pub fn store_today(&self, subjects: &[Subject<'_>]) -> Result<Option<Provenance>> {
        let Some(&first) = subjects.first() else { return Ok(None) };
        let Some(today) = self.today_for(first) else { return Ok(None) };
        let params = subjects.iter().map(|subject| &subject.config.params);
        let stored = self.current.store(&self.sweep, &today.code, params, first.place().0)?;
        let Fingerprints { code, data, targets, .. } = stored;
        let fingerprints = Fingerprints { code, data, targets, ..today.fingerprints.clone() };
        let packages = self.packages_today(first).to_vec();
        Ok(Some(Provenance { fingerprints, packages, ..Provenance::clone(&today) }))
    }

    fn today_for(&self, subject: Subject<'_>) -> Option<Rc<Provenance>> {
        let then = subject.run.origin.provenance.as_ref()?;
        let compute = || {
            if self.lacks_project(subject) {
                return Rc::new(Provenance { at: Timestamp::now(), ..Provenance::default() });
            }
            let mut last = self.last_compared.borrow_mut();
            match &*last {
                Some((other, today)) if other.differs_only_in_time(then) => Rc::clone(today),
                _ => Rc::clone(&last.insert((Arc::clone(then), Rc::new(self.today(then)))).1),
            }
        };
        Some(Rc::clone(
            self.today_cache.borrow_mut().entry(Arc::as_ptr(then)).or_insert_with(compute),
        ))
    }

    /// Returns whether a run lies on a shared drive, which holds no project to compare with.
    fn lacks_project(&self, subject: Subject<'_>) -> bool {
        let submission = self.project_state.submission_of(subject.run);
        submission.is_some_and(|submission| submission.root != submission.owner.store)
            && self.current.project().root == self.project_state.store.root()
    }

    /// Builds today's provenance for comparison with `then`.
    fn today(&self, then: &Provenance) -> Provenance {
        let job = &self.sweep.job;
        let mut today = Provenance { at: Timestamp::now(), ..Provenance::default() };
        if self.knows_command {
            today.command = Some(job.command_id());
            today.text = file_naming_text(job);
            today.fingerprints.targets = self.current.targets(&self.sweep).into();
        } else {
            today.command = then.command.clone();
            today.text = then.text.clone();
        }
        if let Some((code, list)) = self.current.code(&then.code.links) {
            today.code = code;
            today.fingerprints.code = Some(list.fingerprints());
        }
        today.fingerprints.data = self.current.data_like(&self.sweep, &then.fingerprints.data);
        if !then.fingerprints.external.is_empty() {
            today.fingerprints.external =
                self.comparer.external().today(&then.fingerprints.external);
        }
        // The project has no value of its own for these.
        today.accepted = then.accepted.clone();
        today.fingerprints.variables = then.fingerprints.variables.clone();
        today.fingerprints.begun_with = then.fingerprints.begun_with.clone();
        for (name, upstream) in &self.upstream {
            let fingerprint = upstream.fingerprint_for(then.fingerprints.after.get(name));
            today.fingerprints.after.insert(name.clone(), fingerprint);
        }
        today
    }

    /// Returns the runs' packages, and today's in each environment, which are those of its latest
    /// run. On this machine, their folders are read anew.
    fn package_lists(&self) -> &(PackageLists, PackagesToday<'a>) {
        self.packages.get_or_init(|| {
            let name = &self.sweep.job.name;
            let lists = PackageLists::read(self.project_state, name);
            let runs =
                self.project_state.inventory.runs_of(name).map(|found| Subject::from(&found));
            let mut runs: Vec<_> =
                runs.filter_map(|subject| Some((subject, lists.recorded(subject)?))).collect();
            runs.sort_by_key(|(subject, _)| std::cmp::Reverse(subject.run.progress.started));
            let mut today = PackagesToday::new();
            for (subject, installed) in runs {
                let environment = environment_of(subject);
                if today.iter().all(|(known, _)| *known != environment) {
                    today.push((environment, installed.today()));
                }
            }
            (lists, today)
        })
    }

    fn packages_today(&self, subject: Subject<'_>) -> &[String] {
        let environment = environment_of(subject);
        let found = self.package_lists().1.iter().find(|(known, _)| *known == environment);
        found.map_or(&[], |(_, packages)| packages)
    }

    fn has_old_packages(&self, subject: Subject<'_>) -> bool {
        let own = self.package_lists().0.of(subject);
        if own.is_empty() {
            return false;
        }
        let today = self.packages_today(subject);
        let compare = || !package_changes(own, today).is_empty();
        *self
            .old_packages
            .borrow_mut()
            .entry([own, today].map(std::ptr::from_ref))
            .or_insert_with(compare)
    }
}

fn environment_of(subject: Subject<'_>) -> Environment<'_> {
    let (target, host) = subject.place();
    let provenance = subject.run.origin.provenance.as_ref();
    let there = provenance.and_then(|provenance| provenance.fingerprints.targets.get(target));
    (target, host, there.map(|there| &there.environment))
}

/// Returns a job as the project configures it. A Ludwig job comes without its grid, which only
/// running `params.py` would tell.
pub fn described(project: &Project, job: &str) -> Option<Sweep> {
    if job == LUDWIG_JOB {
        return ludwig::find_package(&project.root).map(|name| project.ludwig_outline(&name));
    }
    project.config.sweeps.iter().find(|sweep| sweep.job.name == job).cloned()
}

/// Returns a job that was typed as a command line, as last submitted but with today's `[env]`.
fn last_submitted(project: &Project, project_state: &ProjectState, name: &str) -> Option<Sweep> {
    let latest =
        project_state.submissions.get(&project_state.inventory.latest_submission(name)?)?;
    let submitted = latest.jobs.iter().find(|submitted| submitted.job.name == name)?;
    submitted.is_typed.then(|| project.config.sweep_for(submitted.job.clone()))
}
