//! Looks at the hosts while a page shows them. Each kind has its thread, so that a cluster that
//! does not answer hides no GPU of this machine.

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use labq_core::description::{LOCAL_TARGET, RemoteTarget};
use labq_node::home::Home;
use labq_node::{machine, sys};
use labq_targets::Ssh;
use labq_web::{Board, Section};
use serde_json::Value as Json;

use crate::commands::hosts::{ClusterRow, Row};
use crate::commands::ludwig::workers;
use crate::failure::Result;
use crate::project::{self, Project};

/// The seconds between two looks. A cluster's scheduler serves many people.
const RESTS: [(Section, u64); 3] =
    [(Section::Local, 2), (Section::Lab, 5), (Section::Clusters, 60)];

pub fn watch(root: &Path, board: &Arc<Board>) {
    for (section, rest) in RESTS {
        let (root, board) = (root.to_owned(), Arc::clone(board));
        thread::spawn(move || {
            let mut ssh = None;
            loop {
                board.wait_for_interest_in_hosts();
                let rows = look(&root, section, &mut ssh);
                let rows = rows.map_err(|why| format!("{}; {}", why.message(), why.help()));
                board.post_hosts(section, rows);
                thread::sleep(Duration::from_secs(rest));
            }
        });
    }
}

/// `ssh` keeps its connections from one look to the next.
fn look(root: &Path, section: Section, ssh: &mut Option<Ssh>) -> Result<Vec<Json>> {
    let mut project = Project::at(root.to_owned())?;
    workers::add_to_targets(&mut project);
    let targets: Vec<RemoteTarget> = project.targets(&[])?.into_iter().flatten().collect();
    let ssh = match ssh {
        Some(ssh) => ssh,
        None => ssh.insert(Ssh::new(project::person(&project.settings))?),
    };
    Ok(match section {
        Section::Local => {
            let outlook = machine::outlook(&Home::locate()?, &project.settings.local, root.into());
            let (target, name) = (LOCAL_TARGET.into(), sys::host_name());
            vec![Row { target, name, outlook: Ok(outlook), survival: None }.to_json()]
        }
        Section::Lab => lab(&targets, ssh),
        Section::Clusters => targets.iter().filter_map(|target| cluster(target, ssh)).collect(),
    })
}

fn lab(targets: &[RemoteTarget], ssh: &Ssh) -> Vec<Json> {
    let own = targets.iter().filter(|target| target.cluster.is_none());
    let hosts: Vec<_> = own.flat_map(|t| t.hosts.iter().map(move |host| (t, host))).collect();
    let asked: Vec<_> = hosts.iter().map(|&(target, host)| (host, target.drive.as_ref())).collect();
    let rows = hosts.iter().zip(ssh.look(&asked)).map(|((target, host), outlook)| Row {
        target: target.name.clone(),
        name: host.name().to_owned(),
        outlook,
        survival: None,
    });
    rows.map(|row| row.to_json()).collect()
}

fn cluster(target: &RemoteTarget, ssh: &Ssh) -> Option<Json> {
    let (login, rules) = target.login_node()?;
    let site = labq_advice::sites::profile(rules).map_err(Into::into);
    let facts = site.and_then(|site| ssh.look_at_cluster(login, &site));
    Some(ClusterRow { target, facts }.to_json())
}
