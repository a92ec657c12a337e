//! Sorts a job's runs into versions, within which they may be pooled and ranked.

use std::cmp::Reverse;
use std::collections::HashMap;

use labq_core::inventory::RunRef;
use labq_core::provenance::Provenance;
use labq_core::run::RunId;
use labq_store::project_state::ProjectState;

use super::code::CodeLists;
use super::compare::programs_differ;
use super::{Comparer, PackageLists, Subject, package_changes};

/// What one or more of a version's runs were made from.
#[derive(Clone, Copy)]
struct Member<'a> {
    provenance: &'a Provenance,
    place: (&'a str, &'a str),
    packages: &'a [String],
}

impl Member<'_> {
    /// Returns whether the packages differ on the same host. Hosts of one target may have other
    /// packages, and their runs still count together.
    fn has_other_packages(&self, other: &Self) -> bool {
        self.place == other.place && !package_changes(self.packages, other.packages).is_empty()
    }

    fn is_surely_unlike(&self, other: &Self) -> bool {
        self.provenance.command != other.provenance.command
            || programs_differ(self.provenance, other.provenance)
    }

    fn is_same(&self, other: &Self) -> bool {
        let (own, theirs) = (self.provenance, other.provenance);
        self.place == other.place
            && (std::ptr::eq(self.packages, other.packages) || self.packages == other.packages)
            && (std::ptr::eq(own, theirs)
                || (own.fingerprints == theirs.fingerprints && own.code == theirs.code))
    }
}

/// Numbers the versions from 1, and the newest has the highest. A run belongs to the newest
/// version from which nothing sets it apart, so one that Ludwig made belongs to the newest.
pub fn versions(project_state: &ProjectState, job: &str) -> HashMap<RunId, u32> {
    let code = CodeLists::new(&project_state.store);
    let packages = PackageLists::read(project_state, job);
    let comparer = Comparer::new(project_state, &code, None, 1);
    let mut runs: Vec<RunRef<'_>> = project_state.inventory.runs_of(job).collect();
    runs.sort_by_key(|found| {
        let made = found.run.origin.provenance.as_ref().map(|provenance| provenance.at);
        Reverse((!found.run.state().is_unsuccessful(), made, found.run.progress.started))
    });

    // `all` holds the members of each version, newest first. `positions` holds each run's index
    // into it.
    let mut all: Vec<Vec<Member<'_>>> = Vec::new();
    let mut positions = Vec::new();
    let mut previous: Option<Member<'_>> = None;
    let mut first_possible = 0;
    for found in &runs {
        let subject = Subject::from(found);
        let Some(provenance) = found.run.origin.provenance.as_deref() else {
            positions.push(0);
            continue;
        };
        let own = Member { provenance, place: subject.place(), packages: packages.of(subject) };
        if previous.replace(own).is_none_or(|other| !std::ptr::eq(other.provenance, provenance)) {
            let is_out = |members: &&Vec<Member<'_>>| own.is_surely_unlike(&members[0]);
            first_possible = all.iter().take_while(is_out).count();
        }
        let is_like = |member: &Member<'_>| {
            !own.is_surely_unlike(member)
                && !own.has_other_packages(member)
                && comparer.reason(subject, member.provenance).is_none()
        };
        let position = (first_possible..all.len()).find(|&at| all[at].iter().all(is_like));
        let position = position.unwrap_or(all.len());
        if position == all.len() {
            all.push(Vec::new());
        }
        if !all[position].iter().any(|member| own.is_same(member)) {
            all[position].push(own);
        }
        positions.push(position);
    }
    let newest = all.len().max(1);
    runs.iter().zip(positions).map(|(found, at)| (found.id(), (newest - at) as u32)).collect()
}
