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
    /// The host, for a value that means nothing on another.
    host: Option<String>,
}

impl Circumstance {
    /// Returns the text by which `labq accept` stores one of its values.
    fn token(&self, value: &str) -> String {
        format!("{}: {value}", self.name)
    }
}

/// Two values of one circumstance.
#[derive(Debug)]
pub struct Difference<'a> {
    pub circumstance: &'a Circumstance,
    pub tokens: [String; 2],
}

/// The circumstances of one or more runs. One that is missing is not known, and sets no runs apart.
#[derive(Debug, Default, Clone)]
pub struct Circumstances {
    values: BTreeMap<Circumstance, BTreeSet<String>>,
    /// The tokens that `labq accept` has declared to be alike.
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
        let mut add = |part, name, host, value: &str| {
            values.insert(Circumstance { part, name, host }, [value.to_owned()].into());
        };
        if !fingerprints.is_empty() {
            let begun_with = fingerprints.begun_with.as_ref().map_or("", |begun| &begun.id);
            add(Stale::Code, "what they had before they were resumed".to_owned(), None, begun_with);
        }
        if subject.place().0 == LOCAL_TARGET {
            for (name, hash) in &fingerprints.variables {
                add(Stale::Environment, format!("${name}"), None, hash);
            }
        }
        for (name, input) in known.inputs_of(&fingerprints.external) {
            if let Some(hashes) = &input.hashes {
                add(input.kind.part(), name.clone(), None, &hashes.content);
                add(input.kind.part(), name.clone(), Some(input.host.clone()), &hashes.times);
            }
        }
        let references = references_of(project_state, subject);
        for (name, version) in versions(packages) {
            // The interpreter belongs to the machine, as its C library does.
            let is_used = name != "python" && references.is_some_and(|it| it.uses_package(name));
            if is_used || FRAMEWORKS.contains(&name) {
                // `2.4.0+cpu` and `2.4.0+cu121` are builds of one release.
                let release = version.split('+').next().unwrap_or(version);
                add(Stale::Environment, format!("the version of {name}"), None, release);
            }
        }
        Self { values, accepted: provenance.accepted.clone() }
    }

    /// Adds the circumstances of another run.
    pub fn absorb(&mut self, other: &Self) {
        for (circumstance, values) in &other.values {
            self.values.entry(circumstance.clone()).or_default().extend(values.iter().cloned());
        }
        self.accepted.extend(other.accepted.iter().cloned());
    }

    /// Returns the differences from other runs that have not been accepted.
    pub fn differences(&self, others: &Self) -> Vec<Difference<'_>> {
        let mut differences = Vec::new();
        for (circumstance, own) in &self.values {
            let theirs = others.values.get(circumstance).into_iter().flatten();
            let pairs = theirs.flat_map(|theirs| own.iter().map(move |own| [own, theirs]));
            for values in pairs.filter(|[own, theirs]| own != theirs) {
                let tokens = values.map(|value| circumstance.token(value));
                let has_both = |it: &&Self| tokens.iter().all(|token| it.accepted.contains(token));
                if ![self, others].iter().any(has_both) {
                    differences.push(Difference { circumstance, tokens });
                }
            }
        }
        differences
    }
}

fn references_of<'a>(
    project_state: &'a ProjectState,
    subject: Subject<'_>,
) -> Option<&'a References> {
    let index = subject.run.ledger_ref()?.index;
    Some(&project_state.submission_of(subject.run)?.submitted_job_of(index)?.references)
}
