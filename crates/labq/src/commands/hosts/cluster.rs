//! A Slurm cluster, by partition.

use labq_core::config::RemoteTarget;
use labq_core::run::State;
use labq_core::slurm::ClusterInfo;
use labq_core::slurm::listing::Partition;
use labq_core::text::{count, printable};
use labq_ssh::Ssh;
use serde_json::{Value as Json, json};

use crate::ui;

pub struct ClusterRow<'a> {
    pub target: &'a RemoteTarget,
    pub facts: labq_store::Result<ClusterInfo>,
}

impl<'a> ClusterRow<'a> {
    /// `None` for lab machines.
    pub fn look(ssh: &Ssh, target: &'a RemoteTarget) -> Option<Self> {
        let (login, rules) = target.login_node()?;
        let site = labq_advice::sites::profile(rules).map_err(Into::into);
        Some(Self { target, facts: site.and_then(|site| ssh.look_at_cluster(login, &site)) })
    }

    fn login(&self) -> &str {
        self.target.hosts.first().map_or("", |host| host.name())
    }

    pub fn to_text(&self) -> String {
        let title = ui::paint(ui::BOLD, format_args!("{}:{}", self.target.name, self.login()));
        let facts = match &self.facts {
            Ok(facts) => facts,
            Err(error) => {
                let word = ui::paint(ui::state_style(State::Failed), "unreachable:");
                return format!("{title}\n  {word} {}\n", printable(&error.in_one_line()));
            }
        };
        let cap = facts.max_jobs.map(|most| format!(", of {most} allowed")).unwrap_or_default();
        let yours =
            ui::dim(format_args!("Slurm; you have {} in the queue{cap}", count(facts.jobs, "job")));
        let header = ["PARTITION", "LIMIT", "NODES", "IDLE", "DOWN", "GPUS", "FREE"];
        let table = ui::table(&header, facts.partitions.iter().map(cells));
        table.lines().fold(format!("{title}  {yours}\n"), |text, line| format!("{text}  {line}\n"))
    }

    pub fn to_json(&self) -> Json {
        let partition = |partition: &Partition| {
            json!({
                "name": partition.name, "default": partition.is_default, "max_time": partition.max_time,
                "nodes": partition.nodes, "idle_nodes": partition.idle_nodes, "down_nodes": partition.down_nodes,
                "gpu_models": models(partition), "gpus": partition.gpus, "free_gpus": partition.free_gpus,
            })
        };
        let facts = self.facts.as_ref().ok();
        json!({
            "target": self.target.name, "name": self.login(),
            "state": if facts.is_some() { "ok" } else { "unreachable" },
            "cause": self.facts.as_ref().err().map(labq_store::Error::in_one_line),
            "jobs": facts.map(|facts| facts.jobs), "max_jobs": facts.and_then(|facts| facts.max_jobs),
            "partitions": facts.iter().flat_map(|facts| &facts.partitions).map(partition).collect::<Vec<_>>(),
        })
    }
}

fn models(partition: &Partition) -> Vec<&str> {
    partition
        .kinds
        .iter()
        .map(|kind| kind.model.as_str())
        .filter(|model| !model.is_empty())
        .collect()
}

fn cells(partition: &Partition) -> Vec<String> {
    let has_gpus = partition.gpus > 0;
    vec![
        printable(&partition.name) + if partition.is_default { " (default)" } else { "" },
        partition.max_time.map_or("none".to_owned(), |limit| limit.to_string()),
        partition.nodes.to_string(),
        partition.idle_nodes.to_string(),
        partition.down_nodes.to_string(),
        if has_gpus {
            printable(&format!("{} {}", partition.gpus, models(partition).join(", ")))
        } else {
            String::new()
        },
        partition.free_gpus.filter(|_| has_gpus).map(|free| free.to_string()).unwrap_or_default(),
    ]
}
