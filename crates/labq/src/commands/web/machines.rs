//! Looks at the hosts while a page shows them. Each kind has its thread, so that a cluster that
//! does not answer hides no GPU of this machine.

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use labq_ssh::Ssh;
use labq_web::{Section, SharedState};
use serde_json::Value as Json;

use crate::commands::hosts::{self, ClusterRow, Row};
use crate::commands::ludwig::workers;
use crate::failure::Result;
use crate::project::Project;

/// The seconds between two looks. A cluster's scheduler serves many people.
const RESTS: [(Section, u64); 3] =
    [(Section::Local, 2), (Section::Lab, 5), (Section::Clusters, 60)];

pub fn watch(root: &Path, board: &Arc<SharedState>) {
    for (section, rest) in RESTS {
        let (root, board) = (root.to_owned(), Arc::clone(board));
        thread::spawn(move || {
            loop {
                board.wait_for_interest_in_hosts();
                let rows = look(&root, section);
                let rows = rows.map_err(|why| format!("{}; {}", why.message(), why.help()));
                board.post_hosts(section, rows);
                thread::sleep(Duration::from_secs(rest));
            }
        });
    }
}

/// The channels are closed after each look, since a host may allow only one.
fn look(root: &Path, section: Section) -> Result<Vec<Json>> {
    let mut project = Project::at(root.to_owned())?;
    workers::add_to_targets(&mut project);
    let (mut targets, ssh) = (project.targets(&[])?, Ssh::new()?);
    targets.retain(|target| target.is_none() == matches!(section, Section::Local));
    Ok(match section {
        Section::Local | Section::Lab => {
            hosts::rows(&project, &targets, &ssh, false)?.iter().map(Row::to_json).collect()
        }
        Section::Clusters => {
            let rows = targets.iter().flatten().filter_map(|target| ClusterRow::look(&ssh, target));
            rows.map(|row| row.to_json()).collect()
        }
    })
}
