//! Sorts a job's runs into versions, within which they may be pooled and ranked.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use labq_core::inventory::RunRef;
use labq_core::pipeline::Lineages;
use labq_core::provenance::{Fingerprints, Provenance};
use labq_core::run::RunId;
use labq_store::project_state::ProjectState;

use super::circumstances::Circumstances;
use super::code::CodeLists;
use super::compare::programs_differ;
use super::{Comparer, PackageLists, Subject, package_changes};

/// What one or more of a version's runs were made from.
#[derive(Clone, Copy)]
struct Member<'a> {
    provenance: &'a Provenance,
    place: (&'a str, &'a str),
    packages: &'a [String],
    descent: Option<Descent<'a>>,
}

/// What is known of the version of a run's parent. The later of two is the newer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Descent<'a> {
    /// The parent is gone, and so only the time in its name tells which others were like it.
    Replaced(&'a str),
    Version(u32),
}

/// The runs of one version.
#[derive(Default)]
struct Version<'a> {
    members: Vec<Member<'a>>,
    circumstances: Circumstances,
}

impl Member<'_> {
    /// Returns whether any package differs on the same host. Between hosts, only those that the job
    /// uses count, as circumstances.
    fn has_other_packages(&self, other: &Self) -> bool {
        self.place == other.place && !package_changes(self.packages, other.packages).is_empty()
    }

    fn is_surely_unlike(&self, other: &Self) -> bool {
        self.provenance.command != other.provenance.command
            || programs_differ(self.provenance, other.provenance)
    }

    /// Whether both are alike in all but their circumstances.
    fn is_same(&self, other: &Self) -> bool {
        let (own, theirs) = (self.provenance, other.provenance);
        let [own_parts, their_parts] = [own, theirs].map(|it| {
            let Fingerprints { code, data, targets, after, .. } = &it.fingerprints;
            (code, data, targets, after, &it.code)
        });
        self.place == other.place
            && self.descent == other.descent
            && (std::ptr::eq(self.packages, other.packages) || self.packages == other.packages)
            && (std::ptr::eq(own, theirs) || own_parts == their_parts)
    }
}

/// The versions of a job's runs.
#[derive(Debug, Default)]
pub struct Versions {
    /// Each run's version. They are numbered from 1, and the newest has the highest.
    pub by_run: HashMap<RunId, u32>,
    /// The names of the circumstances that alone keep some runs apart.
    pub differing_circumstances: BTreeSet<String>,
    /// The tokens of the values of those circumstances.
    pub differing_values: BTreeSet<String>,
}

impl Versions {
    /// Puts each run into the newest version from which nothing sets it apart. So one that Ludwig
    /// made belongs to the newest.
    pub fn of(project_state: &ProjectState, job: &str) -> Self {
        Self::below(project_state, &[job], job)
    }

    /// `line` has the job and those whose versions wait for its own.
    fn below(project_state: &ProjectState, line: &[&str], job: &str) -> Self {
        let code = CodeLists::new(&project_state.store);
        let packages = PackageLists::read(project_state, job);
        let comparer = Comparer::new(project_state, &code, None, 1);
        let mut runs: Vec<RunRef<'_>> = project_state.inventory.runs_of(job).collect();
        let descents = descents(project_state, line, &runs);
        let descent_of = |found: &RunRef<'_>| descents.get(&(found.number, found.rep)).copied();
        let lineages = Lineages::new(&project_state.inventory);
        runs.sort_by_cached_key(|found| {
            let made = found.run.origin.provenance.as_deref().map(Provenance::begun_at);
            let counts = !found.run.state().is_unsuccessful();
            let has_ancestors = lineages.replaced_ancestor(found.run).is_none();
            Reverse((counts, has_ancestors, made, descent_of(found), found.run.progress.started))
        });

        // `all` holds the versions, newest first. `positions` holds each run's index
        // into it.
        let mut versions = Self::default();
        let mut all: Vec<Version<'_>> = Vec::new();
        let mut positions = Vec::new();
        let mut previous: Option<&Provenance> = None;
        let mut first_possible = 0;
        let mut known_circumstances = HashMap::new();
        for found in &runs {
            let subject = Subject::from(found);
            let Some(provenance) = found.run.origin.provenance.as_deref() else {
                positions.push(0);
                continue;
            };
            let packages = packages.of(subject);
            let key = (std::ptr::from_ref(provenance), std::ptr::from_ref(packages));
            let circumstances = &*known_circumstances.entry(key).or_insert_with(|| {
                Circumstances::of(project_state, comparer.external(), subject, packages)
            });
            let own =
                Member { provenance, place: subject.place(), packages, descent: descent_of(found) };
            if previous.replace(provenance).is_none_or(|other| !std::ptr::eq(other, provenance)) {
                let is_out = |version: &&Version<'_>| own.is_surely_unlike(&version.members[0]);
                first_possible = all.iter().take_while(is_out).count();
            }
            let is_made_alike = |member: &Member<'_>| {
                !own.is_surely_unlike(member)
                    && own.descent.zip(member.descent).is_none_or(|(one, other)| one == other)
                    && !own.has_other_packages(member)
                    && comparer.reason(subject, member.provenance).is_none()
            };
            let position = (first_possible..all.len()).find(|&at| {
                all[at].members.iter().all(is_made_alike)
                    && !versions.note_differences(circumstances, &all[at].circumstances)
            });
            let position = position.unwrap_or(all.len());
            if position == all.len() {
                all.push(Version::default());
            }
            let version = &mut all[position];
            if !version.members.iter().any(|member| own.is_same(member)) {
                version.members.push(own);
            }
            version.circumstances.absorb(circumstances);
            positions.push(position);
        }
        let newest = all.len().max(1);
        let numbers = positions.into_iter().map(|position| (newest - position) as u32);
        versions.by_run = runs.iter().map(RunRef::id).zip(numbers).collect();
        versions
    }

    /// Notes the circumstances in which a run differs from a version. Returns whether there are any.
    fn note_differences(&mut self, own: &Circumstances, version: &Circumstances) -> bool {
        let differences = own.differences(version);
        for difference in &differences {
            self.differing_circumstances.insert(difference.circumstance.name.clone());
            self.differing_values.extend(difference.tokens.clone());
        }
        !differences.is_empty()
    }
}

/// Returns the descent of each run whose parent is known, by its configuration and replication.
fn descents<'a>(
    project_state: &ProjectState,
    line: &[&str],
    runs: &[RunRef<'a>],
) -> HashMap<(u32, u32), Descent<'a>> {
    let lineages = Lineages::new(&project_state.inventory);
    let mut versions: HashMap<&str, Versions> = HashMap::new();
    let mut descent = |found: &RunRef<'a>| {
        let parent = found.run.origin.parent.as_ref()?;
        let job = parent.id.job.as_str();
        if lineages.replaced_ancestor(found.run) == Some(&parent.id) {
            return Some(Descent::Replaced(parent.name.rsplit_once('_')?.0));
        } else if line.contains(&job) {
            // Two jobs have changed places since.
            return None;
        }
        let of_job = || Versions::below(project_state, &[line, &[job]].concat(), job);
        versions
            .entry(job)
            .or_insert_with(of_job)
            .by_run
            .get(&parent.id)
            .copied()
            .map(Descent::Version)
    };
    runs.iter().filter_map(|found| Some(((found.number, found.rep), descent(found)?))).collect()
}
