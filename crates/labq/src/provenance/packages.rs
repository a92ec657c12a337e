//! The Python packages that runs had, which only their records tell.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::rc::Rc;

use labq_core::inventory::RunRef;
use labq_core::run::{LedgerRef, State};
use labq_store::project_state::ProjectState;

use super::Subject;

/// The packages that are ignored, since upgrading an installer changes no result.
const INSTALLERS: [&str; 3] = ["pip", "uv", "wheel"];

/// What one Python had installed.
#[derive(Debug, PartialEq)]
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
        let mut groups: HashMap<_, Vec<(LedgerRef, RunRef<'_>)>> = HashMap::new();
        for found in project_state.inventory.runs_of(job) {
            let run = found.run;
            let has_fingerprints =
                run.origin.provenance.as_ref().is_some_and(|known| !known.fingerprints.is_empty());
            if let Some(ledger_ref) = run.ledger_ref()
                && matches!(run.state(), State::Done | State::Stopped)
                && has_fingerprints
            {
                let group = groups.entry((ledger_ref.submission, &run.progress.host)).or_default();
                group.push((ledger_ref, found));
            }
        }
        let this_host = labq_node::home::machine_name();
        let read = |(_, found): &(LedgerRef, RunRef<'_>)| {
            let record = project_state.folder_of(found)?.read_record().ok()?;
            let is_here = found.run.progress.host.is_none() && record.host == this_host;
            let folders = if is_here { record.package_folders } else { Vec::new() };
            Some(Rc::new(Installed { packages: record.packages, folders }))
        };
        let mut lists = HashMap::new();
        for mut group in groups.into_values() {
            group.sort_by_key(|(_, found)| found.run.progress.started);
            let mut latest = group.first().and_then(read);
            let are_alike = group.len() == 1 || latest == group.last().and_then(read);
            for member in &group {
                if !are_alike {
                    let own = read(member);
                    // Equal lists stay one allocation, since they are later told apart by address.
                    if own != latest {
                        latest = own;
                    }
                }
                if let Some(installed) = &latest {
                    lists.insert(member.0, Rc::clone(installed));
                }
            }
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
