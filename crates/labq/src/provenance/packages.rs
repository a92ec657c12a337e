//! The Python packages that runs had, which only their records tell.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::rc::Rc;

use labq_core::inventory::RunRef;
use labq_core::run::{LedgerRef, State};
use labq_store::attempt::{RECORD_FILE, RunFolder};
use labq_store::cache::Memo;
use labq_store::project_state::ProjectState;

use super::Subject;

/// The packages that are ignored, since upgrading an installer changes no result.
const INSTALLERS: [&str; 3] = ["pip", "uv", "wheel"];

/// What one Python had installed.
#[derive(Debug, PartialEq, Eq)]
pub struct Installed {
    /// The packages, each as `name==version`.
    pub packages: Vec<String>,
    /// The folders that held them, if those were on this machine.
    folders: Vec<PathBuf>,
}

impl Installed {
    /// Returns the packages that the same folders hold today.
    pub fn today(&self) -> Vec<String> {
        let mut today = versions(&self.packages);
        let present = labq_node::python::packages_in(&self.folders);
        today.extend(versions(&present));
        today.into_iter().map(|(name, version)| format!("{name}=={version}")).collect()
    }
}

/// The packages of one job's finished runs.
#[derive(Debug, Default)]
pub struct PackageLists(HashMap<LedgerRef, Rc<Installed>>);

impl PackageLists {
    /// Reads the packages from the runs' records. The runs of one submission on one host mostly
    /// have the same, so all their records are read only if those of the first and the last differ.
    pub fn read(project_state: &ProjectState, job: &str) -> Self {
        let is_recorded = |found: &RunRef<'_>| {
            let provenance = found.run.origin.provenance.as_ref();
            matches!(found.run.state(), State::Done | State::Stopped)
                && provenance.is_some_and(|known| !known.fingerprints.is_empty())
        };
        let runs = project_state.inventory.runs_of(job).filter(is_recorded);
        let mut runs: Vec<_> = runs.filter(|found| found.run.ledger_ref().is_some()).collect();
        runs.sort_by_key(|found| (group_of(found), found.run.progress.started));
        let groups: Vec<_> = runs.chunk_by(|a, b| group_of(a) == group_of(b)).collect();

        let ends = groups.iter().flat_map(|group| group.iter().step_by((group.len() - 1).max(1)));
        let mut ends = read_records(project_state, &format!("packages of {job}"), ends).into_iter();
        let mut lists = HashMap::with_capacity(runs.len());
        for group in groups {
            let first = ends.next().flatten();
            let installed = if group.len() == 1 || first == ends.next().flatten() {
                vec![first; group.len()]
            } else {
                let name = format!("packages of {job} in {:?}", group_of(&group[0]));
                read_records(project_state, &name, group.iter())
            };
            let pairs = group.iter().zip(installed);
            lists.extend(
                pairs.filter_map(|(found, installed)| found.run.ledger_ref().zip(installed)),
            );
        }
        Self(lists)
    }

    /// Returns the packages in a run's record.
    pub fn recorded(&self, subject: Subject<'_>) -> Option<&Installed> {
        self.0.get(&subject.run.ledger_ref()?).map(Rc::as_ref)
    }

    /// Returns the packages that a run counts as made with, or none if they are not known.
    pub fn of<'a>(&'a self, subject: Subject<'a>) -> &'a [String] {
        match &subject.run.origin.provenance {
            Some(provenance) if !provenance.packages.is_empty() => &provenance.packages,
            _ => self.recorded(subject).map_or(&[], |installed| &installed.packages),
        }
    }
}

/// Returns a run's submission and its host.
fn group_of<'a>(found: &RunRef<'a>) -> (Option<u32>, &'a Option<String>) {
    (found.run.ledger_ref().map(|it| it.submission), &found.run.progress.host)
}

/// Reads what the records of some runs say was installed. `name` tells these runs from others in
/// the cache. Equal lists are mostly one allocation, since they are later told apart by address.
fn read_records<'a>(
    project_state: &ProjectState,
    name: &str,
    runs: impl Iterator<Item = &'a RunRef<'a>>,
) -> Vec<Option<Rc<Installed>>> {
    let runs: Vec<_> = runs.collect();
    let folder = |found: &&RunRef<'_>| project_state.folder_of(found).map(RunFolder::into_path);
    let folders: Vec<PathBuf> = runs.iter().map(|it| folder(it).unwrap_or_default()).collect();
    let memo = Memo::read_through(&project_state.store, name, &folders, |position, sources| {
        let folder = project_state.folder_of(runs[position])?;
        sources.note(RECORD_FILE);
        let record = folder.read_record().ok()?;
        let kept = (record.host, record.packages, record.package_folders);
        Some(vec![serde_json::to_vec(&kept).ok()?])
    });

    let this_host = labq_node::home::machine_name();
    let mut parsed = HashMap::new();
    let installed = |(position, found): (usize, &&RunRef<'_>)| {
        let (part, is_local) =
            (*memo.parts_of(position)?.first()?, found.run.progress.host.is_none());
        let parse = || {
            let (host, packages, folders): (String, _, _) =
                serde_json::from_slice(memo.bytes(part)).ok()?;
            let folders = if is_local && host == this_host { folders } else { Vec::new() };
            Some(Rc::new(Installed { packages, folders }))
        };
        parsed.entry((part, is_local)).or_insert_with(parse).clone()
    };
    runs.iter().enumerate().map(installed).collect()
}

/// Returns each package's version, by its name.
pub(super) fn versions(packages: &[String]) -> BTreeMap<&str, &str> {
    packages.iter().filter_map(|line| line.split_once("==")).collect()
}

/// Returns the packages that both lists have, in different versions. An added package does not
/// count, since the earlier run cannot have used it.
pub fn package_changes(then: &[String], now: &[String]) -> Vec<String> {
    if std::ptr::eq(then, now) || then == now {
        return Vec::new();
    }
    let now = versions(now);
    let mut changes = Vec::new();
    for (name, old) in versions(then) {
        if let Some(new) = now.get(name)
            && *new != old
            && !INSTALLERS.contains(&name)
        {
            changes.push(format!("{name} {old} to {new}"));
        }
    }
    changes
}
