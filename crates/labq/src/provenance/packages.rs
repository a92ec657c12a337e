//! The Python packages that runs had, which only their records tell.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::rc::Rc;

use labq_core::inventory::RunRef;
use labq_core::run::{LedgerRef, State};
use labq_store::project_state::ProjectState;

use super::Subject;

/// Upgrading the installer changes no result.
const INSTALLERS: [&str; 3] = ["pip", "uv", "wheel"];

/// What one Python had installed.
#[derive(Debug, PartialEq)]
pub struct Installed {
    /// As `name==version`.
    pub packages: Vec<String>,
    /// Where they lay, if that was on this machine.
    folders: Vec<PathBuf>,
}

impl Installed {
    /// The packages that the same folders hold today.
    pub fn today(&self) -> Vec<String> {
        let mut today = versions(&self.packages);
        let present = labq_node::python::packages_in(&self.folders);
        today.extend(versions(&present));
        today.into_iter().map(|(name, version)| format!("{name}=={version}")).collect()
    }
}

/// Those of one job's finished runs.
#[derive(Debug, Default)]
pub struct PackageLists(HashMap<LedgerRef, Rc<Installed>>);

impl PackageLists {
    /// The runs of one submission on one host mostly have the same. So all their records are read
    /// only if those of the first and the last differ.
    pub fn read(project_state: &ProjectState, job: &str) -> Self {
        let mut groups: HashMap<_, Vec<(LedgerRef, RunRef<'_>)>> = HashMap::new();
        for found in project_state.inventory.runs_of(job) {
            let run = found.run;
            let has_fingerprints =
                run.origin.provenance.as_ref().is_some_and(|known| !known.fingerprints.is_empty());
            if let Some(ledger_ref) = run.ledger_ref()
                && run.state() == State::Done
                && has_fingerprints
            {
                let group = groups.entry((ledger_ref.submission, &run.progress.host)).or_default();
                group.push((ledger_ref, found));
            }
        }
        let this_host = labq_node::sys::host_name();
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
                    latest = if own == latest { latest } else { own };
                }
                lists.extend(latest.clone().map(|installed| (member.0, installed)));
            }
        }
        Self(lists)
    }

    /// What its record says.
    pub fn recorded(&self, subject: Subject<'_>) -> Option<&Installed> {
        self.0.get(&subject.run.ledger_ref()?).map(Rc::as_ref)
    }

    /// What it counts as made with. That is empty if it is not known.
    pub fn of<'a>(&'a self, subject: Subject<'a>) -> &'a [String] {
        match &subject.run.origin.provenance {
            Some(provenance) if !provenance.packages.is_empty() => &provenance.packages,
            _ => self.recorded(subject).map_or(&[], |installed| &installed.packages),
        }
    }
}

fn versions(packages: &[String]) -> BTreeMap<&str, &str> {
    packages.iter().filter_map(|line| line.split_once("==")).collect()
}

/// The packages that both have, in different versions. One that was added is none that the
/// earlier run has used.
pub fn package_changes(then: &[String], now: &[String]) -> Vec<String> {
    if std::ptr::eq(then, now) || then == now {
        return Vec::new();
    }
    let (mut changes, now) = (Vec::new(), versions(now));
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
