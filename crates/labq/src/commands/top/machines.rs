//! Looks at the machines again and again.

use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use labq_core::config::RemoteTarget;
use labq_core::text::printable;
use labq_node::host_info::GpuStatus;
use labq_ssh::Ssh;
use labq_view::dashboard::{GpuRow, HostRow};

use super::Update;
use crate::commands::hosts::{self, Row};
use crate::commands::ludwig::workers;
use crate::failure::Result;
use crate::project::Project;

const LOOK_EVERY: Duration = Duration::from_secs(4);
/// Sites ask that their schedulers are left in peace.
const LOOK_AT_CLUSTERS_EVERY: Duration = Duration::from_secs(60);

/// Until nobody listens.
pub fn watch(screen: &Sender<Update>) {
    let mut clusters = (None, Vec::new());
    loop {
        let update = look(&mut clusters)
            .map_or_else(|failure| Update::Notification(failure.message()), Update::Machines);
        if screen.send(update).is_err() {
            return;
        }
        std::thread::sleep(LOOK_EVERY);
    }
}

/// The channels are closed after each look, since a host may allow only one.
fn look((looked, clusters): &mut (Option<Instant>, Vec<HostRow>)) -> Result<Vec<HostRow>> {
    let mut project = Project::around_here()?;
    workers::add_to_targets(&mut project);
    let (targets, ssh) = (project.targets(&[])?, Ssh::new()?);
    let rows = hosts::rows(&project, &targets, &ssh, false)?;
    if looked.is_none_or(|at| at.elapsed() > LOOK_AT_CLUSTERS_EVERY) {
        *clusters = targets.iter().flatten().filter_map(|target| cluster(&ssh, target)).collect();
        *looked = Some(Instant::now());
    }
    Ok(rows.iter().map(machine).chain(clusters.iter().cloned()).collect())
}

fn machine(row: &Row) -> HostRow {
    let gpu = |usage: &GpuStatus| GpuRow {
        name: printable(&format!("{} {}", usage.state.gpu.index, usage.state.gpu.name)),
        percent_busy: usage.state.utilization,
        memory: hosts::memory(usage),
        holder: (!usage.is_free()).then(|| hosts::holder(usage)),
    };
    let name = printable(&format!("{}:{}", row.target, row.name));
    match &row.outlook {
        Ok(outlook) => HostRow {
            name,
            vitals: hosts::vitals(outlook),
            fault: outlook.faults.first().map(|fault| printable(fault)),
            gpus: outlook.gpus.iter().map(gpu).collect(),
        },
        Err(error) => {
            HostRow { name, fault: Some(printable(&error.to_string())), ..HostRow::default() }
        }
    }
}

fn cluster(ssh: &Ssh, target: &RemoteTarget) -> Option<HostRow> {
    let (name, facts) = (printable(&target.name), hosts::ClusterRow::look(ssh, target)?.facts);
    Some(match facts {
        Ok(facts) => {
            let partitions = facts.partitions.iter().map(|partition| {
                let free = partition.free_gpus.filter(|_| partition.gpus > 0);
                let gpus = free.map(|free| format!(", {free} of {} GPUs free", partition.gpus));
                format!(
                    "; {}: {} of {} nodes idle{}",
                    partition.name,
                    partition.idle_nodes,
                    partition.nodes,
                    gpus.unwrap_or_default()
                )
            });
            let vitals = format!(
                "{} of yours queued or running{}",
                facts.jobs,
                partitions.collect::<String>()
            );
            HostRow { name, vitals: printable(&vitals), ..HostRow::default() }
        }
        Err(error) => {
            HostRow { name, fault: Some(printable(&error.to_string())), ..HostRow::default() }
        }
    })
}
