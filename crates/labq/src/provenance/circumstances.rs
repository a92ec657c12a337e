//! What can set two runs of a job apart, although neither is stale.
//!
//! Each host has packages and files of its own, each shell has its own variables, and a run may have
//! been resumed with other code. The project does not say which of those is the right one.

use std::collections::{BTreeMap, BTreeSet};

use labq_core::host::LOCAL_TARGET;
use labq_core::provenance::{References, Stale};
use labq_store::project_state::ProjectState;

use super::Subject;
use super::external::KnownInputs;
use super::packages::versions;

/// Packages that a job uses through others, without importing them itself.
const FRAMEWORKS: [&str; 3] = ["jax", "tensorflow", "torch"];

/// Something that each run has one value of.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Circumstance {
    pub part: Stale,
    /// Its name in messages.
    pub name: String,
}

/// The circumstances of one run. One that is missing is not known, and sets no runs apart.
#[derive(Debug, Default, PartialEq)]
pub struct Circumstances {
    values: BTreeMap<Circumstance, String>,
    /// The [`Self::tokens`] that `labq accept` has declared to be alike.
    accepted: BTreeSet<String>,
}

impl Circumstances {
    /// Collects the circumstances of a run that had these packages.
    pub fn of(
        project_state: &ProjectState,
        known: &KnownInputs<'_>,
        subject: Subject<'_>,
        packages: &[String],
    ) -> Self {
        let Some(provenance) = &subject.run.origin.provenance else { return Self::default() };
        let fingerprints = &provenance.fingerprints;
        let mut values = BTreeMap::new();
        let mut add = |part, name, value: &str| {
            values.insert(Circumstance { part, name }, value.to_owned());
        };
        if !fingerprints.is_empty() {
            let begun_with = fingerprints.begun_with.as_ref().map_or("", |begun| &begun.id);
            add(Stale::Code, "what they were begun with".to_owned(), begun_with);
        }
        if subject.place().0 == LOCAL_TARGET {
            for (name, hash) in &fingerprints.variables {
                add(Stale::Environment, format!("${name}"), hash);
            }
        }
        for (name, input) in &fingerprints.external {
            if let Some(hashes) = known.hashes(input) {
                add(input.kind.part(), name.clone(), &hashes.content);
            }
        }
        let references = references_of(project_state, subject);
        for (name, version) in versions(packages) {
            // The interpreter belongs to the machine, as its C library does.
            let is_used = name != "python" && references.is_some_and(|it| it.uses_package(name));
            if is_used || FRAMEWORKS.contains(&name) {
                // `2.4.0+cpu` and `2.4.0+cu121` are builds of one release.
                let release = version.split('+').next().unwrap_or(version);
                add(Stale::Environment, format!("the version of {name}"), release);
            }
        }
        Self { values, accepted: provenance.accepted.clone() }
    }

    /// Returns a text for each circumstance with its value.
    pub fn tokens(&self) -> impl Iterator<Item = String> {
        self.values.iter().map(|(circumstance, value)| token(circumstance, value))
    }

    /// Returns the circumstances in which two runs differ, and that have not been accepted.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Circumstance> {
        let differing = self.values.iter().filter(|(circumstance, own)| {
            let Some(theirs) = other.values.get(circumstance) else { return false };
            let has_both = |accepted: &&BTreeSet<String>| {
                [own, theirs].iter().all(|value| accepted.contains(&token(circumstance, value)))
            };
            *own != theirs && ![&self.accepted, &other.accepted].iter().any(has_both)
        });
        differing.map(|(circumstance, _)| circumstance)
    }
}

fn token(circumstance: &Circumstance, value: &str) -> String {
    format!("{}: {value}", circumstance.name)
}

fn references_of<'a>(
    project_state: &'a ProjectState,
    subject: Subject<'_>,
) -> Option<&'a References> {
    let index = subject.run.ledger_ref()?.index;
    Some(&project_state.submission_of(subject.run)?.submitted_job_of(index)?.references)
}
