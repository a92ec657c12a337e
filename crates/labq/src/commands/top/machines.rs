//! Keeps the machines and clusters on the dashboard up to date.

use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use labq_core::text::printable;
use labq_node::host_info::GpuStatus;
use labq_ssh::Ssh;
use labq_view::dashboard::{GpuRow, HostRow};

use super::update::Update;
use crate::failure::Result;
use crate::hosts::{self, ClusterRow, LogoutTest, MachineRow};
use crate::ludwig::workers;
use crate::project::Project;

const POLL_EVERY: Duration = Duration::from_secs(4);
/// Sites ask that their schedulers are left in peace.
const POLL_CLUSTERS_EVERY: Duration = Duration::from_secs(60);

/// The rows of the clusters, as they were at the last poll.
#[derive(Default)]
struct ClusterCache {
    polled: Option<Instant>,
    rows: Vec<HostRow>,
}

/// Sends the machines' rows again and again, until the screen is gone.
pub fn watch(screen: &Sender<Update>) {
    let mut clusters = ClusterCache::default();
    loop {
        let update = poll(&mut clusters)
            .map_or_else(|failure| Update::Message(failure.message()), Update::Machines);
        if screen.send(update).is_err() {
            return;
        }
        std::thread::sleep(POLL_EVERY);
    }
}

/// Asks the machines. The SSH channels are closed each time, since a host may allow only one.
fn poll(clusters: &mut ClusterCache) -> Result<Vec<HostRow>> {
    let mut project = Project::from_current_dir()?;
    workers::add_to_targets(&mut project);
    let targets = project.targets(&[])?;
    let ssh = Ssh::new()?;
    let machines = hosts::machines(&project, &targets, &ssh, LogoutTest::Skip)?;
    if clusters.polled.is_none_or(|at| at.elapsed() > POLL_CLUSTERS_EVERY) {
        clusters.rows = hosts::clusters(&targets, &ssh).iter().map(cluster).collect();
        clusters.polled = Some(Instant::now());
    }
    Ok(machines.iter().map(machine).chain(clusters.rows.iter().cloned()).collect())
}

fn machine(row: &MachineRow) -> HostRow {
    let gpu = |status: &GpuStatus| GpuRow {
        name: printable(&format!("{} {}", status.state.gpu.index, status.state.gpu.name)),
        percent_busy: status.state.utilization,
        memory: hosts::gpu_memory(status),
        holder: (!status.is_free()).then(|| hosts::gpu_holder(status)),
    };
    let name = printable(&format!("{}:{}", row.target, row.name));
    match &row.info {
        Ok(info) => HostRow {
            name,
            vitals: hosts::vitals(info),
            fault: info.faults.first().map(|fault| printable(fault)),
            gpus: info.gpus.iter().map(gpu).collect(),
        },
        Err(error) => {
            HostRow { name, fault: Some(printable(&error.to_string())), ..HostRow::default() }
        }
    }
}

fn cluster(row: &ClusterRow<'_>) -> HostRow {
    let name = printable(&row.target.name);
    match &row.info {
        Ok(info) => {
            let partitions = info.partitions.iter().map(|partition| {
                let free = hosts::free_gpus(partition);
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
                info.jobs,
                partitions.collect::<String>()
            );
            HostRow { name, vitals: printable(&vitals), ..HostRow::default() }
        }
        Err(error) => {
            HostRow { name, fault: Some(printable(&error.to_string())), ..HostRow::default() }
        }
    }
}
