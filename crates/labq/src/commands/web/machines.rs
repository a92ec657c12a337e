//! Polls the hosts while a page shows them. Each section has its own thread, so that a cluster that
//! does not answer hides no GPU of this machine.

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use labq_ssh::Ssh;
use labq_web::{Section, SharedState};
use serde_json::Value as Json;

use crate::failure::Result;
use crate::hosts::{self, ClusterRow, LogoutTest, MachineRow};
use crate::ludwig::workers;
use crate::project::Project;

/// The seconds between two polls. A cluster's scheduler serves many people.
const RESTS: [(Section, u64); 3] =
    [(Section::Local, 2), (Section::Lab, 5), (Section::Clusters, 60)];

/// Starts a polling thread for each section.
pub fn watch(root: &Path, state: &Arc<SharedState>) {
    for (section, rest) in RESTS {
        let (root, state) = (root.to_owned(), Arc::clone(state));
        thread::spawn(move || {
            loop {
                state.wait_for_interest_in_hosts();
                let rows = poll(&root, section);
                let rows = rows.map_err(|error| format!("{}; {}", error.message(), error.help()));
                state.post_hosts(section, rows);
                thread::sleep(Duration::from_secs(rest));
            }
        });
    }
}

/// Asks a section's hosts. The SSH channels are closed each time, since a host may allow only one.
fn poll(root: &Path, section: Section) -> Result<Vec<Json>> {
    let mut project = Project::at(root.to_owned())?;
    workers::add_to_targets(&mut project);
    let mut targets = project.targets(&[])?;
    let ssh = Ssh::new()?;
    targets.retain(|target| target.is_none() == matches!(section, Section::Local));
    Ok(match section {
        Section::Local | Section::Lab => {
            hosts::machines(&project, &targets, &ssh, LogoutTest::Skip)?
                .iter()
                .map(MachineRow::to_json)
                .collect()
        }
        Section::Clusters => {
            hosts::clusters(&targets, &ssh).iter().map(ClusterRow::to_json).collect()
        }
    })
}
