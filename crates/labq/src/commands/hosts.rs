//! `labq hosts`.

use labq_core::run::State;
use labq_core::slurm::listing::Partition;
use labq_core::text::{count, printable};
use labq_node::host_info::GpuStatus;
use labq_ssh::{LogoutProbe, Ssh};
use serde_json::{Value as Json, json};

use crate::failure::{Outcome, Result, refuse};
use crate::hosts::{self, ClusterRow, LogoutTest, MachineRow};
use crate::ludwig::workers;
use crate::project::Project;
use crate::ui;
use crate::workspace::Workspace;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A target, or some of its hosts as TARGET:HOST,HOST [default: all, and this machine]
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// Also test whether runs would survive your logging out
    #[arg(long)]
    check: bool,
    /// Give up this project's runs on a host that will not come back, so that they can run again
    #[arg(long, value_name = "HOST", conflicts_with_all = ["targets", "check", "json"])]
    gone: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        if let Some(host) = &self.gone {
            return declare_gone(host);
        }
        let mut project = Project::from_current_dir()?;
        workers::add_to_targets(&mut project);
        let targets = project.targets(&self.targets)?;
        let ssh = Ssh::new()?;
        let logout_test = if self.check { LogoutTest::Run } else { LogoutTest::Skip };
        let machines = hosts::machines(&project, &targets, &ssh, logout_test)?;
        let clusters = hosts::clusters(&targets, &ssh);
        if self.json {
            let hosts: Vec<Json> = machines.iter().map(MachineRow::to_json).collect();
            let clusters: Vec<Json> = clusters.iter().map(ClusterRow::to_json).collect();
            ui::json(&json!({"hosts": hosts, "clusters": clusters}))?;
        } else {
            machines.iter().map(machine_text).try_for_each(ui::result)?;
            clusters.iter().map(cluster_text).try_for_each(ui::result)?;
        }
        let all_usable = machines.iter().all(MachineRow::is_usable)
            && clusters.iter().all(|row| row.info.is_ok());
        Ok(if self.check && !all_usable { Outcome::Unsuccessful } else { Outcome::Success })
    }
}

fn declare_gone(host: &str) -> Result<Outcome> {
    let workspace = Workspace::from_current_dir()?;
    let name = host.rsplit(':').next().unwrap_or(host);
    let Some(lost) = workspace.client.remote.declare_gone(name)? else {
        let message =
            format!("this project has nothing unfinished of yours on `{}`", printable(host));
        return refuse(message, "`labq status` shows where its runs are");
    };
    let next = if lost > 0 {
        " `labq run` starts them again; whatever it finishes after all is kept aside."
    } else {
        ""
    };
    ui::say(format_args!("{name} is gone, and with it {}.{next}", count(lost, "run")));
    Ok(Outcome::Success)
}

fn machine_text(row: &MachineRow) -> String {
    let title = ui::paint(ui::BOLD, format_args!("{}:{}", row.target, row.name));
    let bad = |word: &str, text: &str| {
        format!("  {} {}", ui::paint(ui::state_style(State::Failed), word), printable(text))
    };
    let info = match &row.info {
        Ok(info) => info,
        Err(error) => {
            return format!("{title}\n{}\n", bad("unreachable:", &error.in_one_line()));
        }
    };
    let mut lines = vec![format!("{title}  {}", ui::dim(hosts::vitals(info)))];
    if !info.gpus.is_empty() {
        let table = ui::table(
            &["GPU", "MODEL", "MEMORY", "BUSY", "HELD BY"],
            info.gpus.iter().map(gpu_cells),
        );
        lines.extend(table.lines().map(|line| format!("  {line}")));
    }
    if !info.waiting.is_empty() {
        lines.push(format!("  waiting: {}", printable(&info.waiting.join(", "))));
    }
    lines.extend(info.faults.iter().map(|fault| bad("unhealthy:", fault)));
    let warning = |text: &String| {
        format!("  {} {}", ui::paint(ui::state_style(State::Unknown), "warning:"), printable(text))
    };
    lines.extend(row.warnings().iter().map(warning));
    if matches!(row.logout_probe, Some(LogoutProbe::Survives)) {
        lines.push("  runs survive a disconnect".to_owned());
    }
    lines.join("\n") + "\n"
}

fn gpu_cells(gpu: &GpuStatus) -> Vec<String> {
    let state = &gpu.state;
    vec![
        state.gpu.index.to_string(),
        printable(&state.gpu.name),
        hosts::gpu_memory(gpu),
        state.utilization.map_or("?".to_owned(), |percent| format!("{percent}%")),
        hosts::gpu_holder(gpu),
    ]
}

fn cluster_text(row: &ClusterRow<'_>) -> String {
    let title = ui::paint(ui::BOLD, format_args!("{}:{}", row.target.name, row.login()));
    let info = match &row.info {
        Ok(info) => info,
        Err(error) => {
            let word = ui::paint(ui::state_style(State::Failed), "unreachable:");
            return format!("{title}\n  {word} {}\n", printable(&error.in_one_line()));
        }
    };
    let cap = info.max_jobs.map(|most| format!(", of {most} allowed")).unwrap_or_default();
    let yours =
        ui::dim(format_args!("Slurm; you have {} in the queue{cap}", count(info.jobs, "job")));
    let header = ["PARTITION", "LIMIT", "NODES", "IDLE", "DOWN", "GPUS", "FREE"];
    let table = ui::table(&header, info.partitions.iter().map(partition_cells));
    table.lines().fold(format!("{title}  {yours}\n"), |text, line| format!("{text}  {line}\n"))
}

fn partition_cells(partition: &Partition) -> Vec<String> {
    vec![
        printable(&partition.name) + if partition.is_default { " (default)" } else { "" },
        partition.max_time.map_or("none".to_owned(), |limit| limit.to_string()),
        partition.nodes.to_string(),
        partition.idle_nodes.to_string(),
        partition.down_nodes.to_string(),
        if partition.gpus > 0 {
            printable(&format!("{} {}", partition.gpus, hosts::gpu_models(partition).join(", ")))
        } else {
            String::new()
        },
        hosts::free_gpus(partition).map(|free| free.to_string()).unwrap_or_default(),
    ]
}
