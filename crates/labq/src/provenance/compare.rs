//! Finds what differs between a run's provenance and another, as far as the run could have seen it.

use std::cell::OnceCell;

use labq_core::host::LOCAL_TARGET;
use labq_core::inventory::{Configuration, Run, RunRef};
use labq_core::provenance::{Provenance, Stale, differing_keys};
use labq_core::run::State;
use labq_store::project_state::ProjectState;

use super::code::CodeLists;
use super::data::{DataComparer, Listings};
use super::external::KnownInputs;

/// The run whose provenance is compared.
#[derive(Debug, Clone, Copy)]
pub struct Subject<'a> {
    pub job: &'a str,
    pub config: &'a Configuration,
    pub run: &'a Run,
}

impl<'a> From<&RunRef<'a>> for Subject<'a> {
    fn from(&RunRef { job, config, run, .. }: &RunRef<'a>) -> Self {
        Self { job, config, run }
    }
}

impl<'a> Subject<'a> {
    /// Returns the run's target, and its host there as the configuration names it.
    pub fn place(&self) -> (&'a str, &'a str) {
        let target = self.run.origin.target.as_deref().unwrap_or(LOCAL_TARGET);
        (target, self.run.progress.host.as_deref().unwrap_or(LOCAL_TARGET))
    }
}

/// Compares runs with another provenance, part by part.
pub struct Comparer<'a> {
    code: &'a CodeLists,
    data: DataComparer<'a>,
    project_state: &'a ProjectState,
    external: OnceCell<KnownInputs<'a>>,
    max_changes: usize,
}

impl<'a> Comparer<'a> {
    /// Creates a comparer that names up to `max_changes` changes in each part.
    pub fn new(
        project_state: &'a ProjectState,
        code: &'a CodeLists,
        today: Option<&'a Listings>,
        max_changes: usize,
    ) -> Self {
        let data = DataComparer::new(project_state, today, max_changes);
        Self { code, data, project_state, external: OnceCell::new(), max_changes }
    }

    /// Returns what is known of the external inputs of all runs.
    pub fn external(&self) -> &KnownInputs<'a> {
        self.external.get_or_init(|| KnownInputs::new(self.project_state))
    }

    /// Returns the first part that differs. Packages are left to [`super::package_changes`].
    pub fn reason(&self, subject: Subject<'_>, now: &Provenance) -> Option<Stale> {
        let then = subject.run.origin.provenance.as_deref()?;
        Stale::ALL.into_iter().find(|&part| {
            (part == Stale::Code && programs_differ(then, now))
                || !self.changed(subject, now, part).is_empty()
        })
    }

    /// Names what differs in one part. What is not known on either side does not differ.
    pub fn changed(&self, subject: Subject<'_>, now: &Provenance, part: Stale) -> Vec<String> {
        let Some(then) = subject.run.origin.provenance.as_deref() else { return Vec::new() };
        let params = &subject.config.params;
        let (target, host) = subject.place();
        let (old, new) = (&then.fingerprints, &now.fingerprints);
        let targets = old.targets.get(target).zip(new.targets.get(target));
        let mut changed = Vec::new();
        if old.external.values().any(|input| input.kind.part() == part) {
            changed.extend(self.external().changed(&old.external, &new.external, part));
        }
        match part {
            Stale::Command => {
                if then.command.is_some() && now.command.is_some() && then.command != now.command {
                    changed.push("the command".to_owned());
                }
            }
            Stale::Code => changed.extend(self.code.changed((then, now), params, self.max_changes)),
            Stale::Data => {
                // Nobody knows what such a run has read, so it is like no other.
                let raced = old.raced.union(&new.raced);
                changed.extend(raced.map(|file| format!("{file} while several runs read it")));
                // On this machine a run gets the data that is there when it starts.
                if subject.run.state() != State::Queued || target != LOCAL_TARGET {
                    changed.extend(self.data.changed(subject.job, (&old.data, &new.data), params));
                }
                if let Some((old, new)) = targets {
                    let sets = differing_keys(&old.data, &new.data);
                    changed.extend(sets.map(|name| format!("{{data.{name}}} on {target}")));
                }
            }
            Stale::Environment => {
                let Some((old, new)) = targets else { return changed };
                changed.extend(differing_keys(&old.environment, &new.environment).cloned());
                if let Some((old, new)) = old.hosts.get(host).zip(new.hosts.get(host)) {
                    changed.extend(differing_keys(old, new).cloned());
                }
            }
            Stale::Inputs => {
                for (job, now) in &new.after {
                    let differs = match old.after.get(job) {
                        Some(then) => then.runs != now.runs,
                        None => {
                            subject.run.ledger_ref().is_some_and(|own| own.submission < now.latest)
                        }
                    };
                    if differs {
                        changed.push(format!("the runs of {job}"));
                    }
                }
            }
        }
        changed
    }
}

/// Returns whether the programs surely differ, without reading any list. Code with other links has
/// other files, and needs the lists.
pub(super) fn programs_differ(then: &Provenance, now: &Provenance) -> bool {
    let both = then.fingerprints.code.as_ref().zip(now.fingerprints.code.as_ref());
    then.code.links == now.code.links
        && both.is_some_and(|(then, now)| then.programs != now.programs)
}
