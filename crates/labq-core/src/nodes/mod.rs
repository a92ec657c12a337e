//! Runs that span several nodes of a cluster. What such a run does on one node is a *part*.

mod launcher;
pub mod output;

use crate::UserError;
use crate::data::DatasetSpecs;
use crate::env::Vars;
use crate::job::{Job, Program};
use crate::variables::PORT_VARIABLES;
pub use launcher::{Launch, ReadScript, launch_of};

/// The placeholders for the number of a run's nodes, and for the number of one of them.
pub const PLACEHOLDERS: [&str; 2] = ["nodes", "node_rank"];

/// Each is set to the first node's name. `torch.distributed` and Lightning read the first, and
/// `torchrun` the second.
pub const ADDRESS_VARIABLES: [&str; 2] = ["MASTER_ADDR", "PET_MASTER_ADDR"];
const COUNT_VARIABLE: &str = "PET_NNODES";
/// Each is set to the node's rank. Lightning reads the first, and `torchrun` the second.
const RANK_VARIABLES: [&str; 2] = ["NODE_RANK", "PET_NODE_RANK"];
/// With these, each `torchrun` gets its rank from the first node, and needs none of its own.
const RENDEZVOUS_VARIABLES: [&str; 2] = ["PET_RDZV_BACKEND", "PET_RDZV_ENDPOINT"];

/// Where one start of a command stands among its run's nodes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Place<'a> {
    pub rank: u32,
    /// The name under which the other nodes reach the first.
    pub address: &'a str,
    /// Whether the command starts its own processes on the other nodes.
    pub has_own_launcher: bool,
}

impl Job {
    pub fn node_count(&self) -> u32 {
        self.nodes.unwrap_or(1)
    }

    pub fn spans_nodes(&self) -> bool {
        self.node_count() > 1
    }
}

impl Place<'_> {
    /// Returns the value of one of the [`PLACEHOLDERS`], if the job has them.
    pub fn placeholder(&self, name: &str, job: &Job) -> Option<String> {
        let mut values = PLACEHOLDERS.into_iter().zip([job.nodes?, self.rank]);
        values.find(|(known, _)| *known == name).map(|(_, value)| value.to_string())
    }

    /// Adds the variables by which a program finds its peers. The job's own values stay.
    pub fn add_variables(&self, job: &Job, env: &mut Vars) {
        if !job.spans_nodes() {
            return;
        }
        let own_address = ADDRESS_VARIABLES.iter().find_map(|name| env.get(*name));
        let address = own_address.map_or(self.address, String::as_str).to_owned();
        let mut all = vec![(COUNT_VARIABLE, job.node_count().to_string())];
        all.extend(ADDRESS_VARIABLES.map(|name| (name, address.clone())));
        if self.has_own_launcher {
            let port = env.get(PORT_VARIABLES[0]).map_or("", String::as_str);
            let values = ["c10d".to_owned(), format!("{address}:{port}")];
            all.extend(RENDEZVOUS_VARIABLES.into_iter().zip(values));
            // Otherwise `srun` lets the other tasks wait for one that has failed.
            all.push(("SLURM_KILL_BAD_EXIT", "1".to_owned()));
        } else {
            all.extend(RANK_VARIABLES.map(|name| (name, self.rank.to_string())));
        }
        for (name, value) in all {
            env.entry(name.to_owned()).or_insert(value);
        }
    }
}

/// Removes the variables that lead a program to other nodes.
pub fn remove_variables(env: &mut Vars) {
    let names = [&ADDRESS_VARIABLES[..], &[COUNT_VARIABLE], &RANK_VARIABLES, &RENDEZVOUS_VARIABLES]
        .concat();
    env.retain(|name, _| !names.contains(&name.as_str()));
}

/// Rejects a job that asks for several nodes, and could not run on them.
pub fn check(
    job: &Job,
    target: &str,
    is_cluster: bool,
    datasets: &DatasetSpecs,
    read: ReadScript<'_>,
) -> Result<(), UserError> {
    if !job.spans_nodes() {
        return Ok(());
    }
    let refuse = |reason: &str, help: &str| {
        let message = format!("{} asks for {} nodes, but {reason}", job.name, job.node_count());
        Err(UserError::new(message, help))
    };
    if !is_cluster {
        let help = format!(
            "name a cluster with --on, or pass --nodes 1, or set nodes = 1 under [jobs.{}.on.{target}]",
            job.name
        );
        return refuse(&format!("the target {target} is no Slurm cluster"), &help);
    } else if job.pack.is_some_and(|pack| pack > 1) {
        return refuse("`pack` has runs share one node", "remove `pack` or `nodes`");
    } else if job.gpu.share.is_some() {
        return refuse("runs share a GPU on one node", "ask for whole `gpus`, or remove `nodes`");
    } else if job.each.is_some() {
        let help = "remove `nodes`; Slurm spreads the batches over the nodes anyway";
        return refuse("with `each`, a batch of files runs on one node", help);
    } else if !job.preload.is_empty() {
        return refuse("`preload` forks runs on one node", "remove `preload`");
    }
    let mut used = job.data.iter().filter_map(|name| datasets.get(name));
    if !job.staged.is_empty() && used.any(|set| !set.code_manifests.is_empty()) {
        return refuse(
            "a manifest in its code cannot name each node's own staged copy",
            "set stage = false in the job, or move the manifest into the data set",
        );
    }

    let programs = || [&job.program].into_iter().chain(job.resume_program());
    let has_word = |program: &Program, end: &str| program.rough_words().any(|w| w.ends_with(end));
    if programs().any(|p| has_word(p, "torchrun") && has_word(p, "--standalone")) {
        return refuse("`torchrun --standalone` finds no other node", "remove --standalone");
    }
    let launches = programs().map(|program| launch_of(job, program, read));
    if !launches.collect::<Result<Vec<_>, _>>()?.contains(&Launch::Once) {
        return Ok(());
    }
    let (what, help) = if job.env.container.is_some() {
        ("it would start outside the job's container", "")
    } else if !job.staged.is_empty() {
        ("only the first node would have the staged data", "set stage = false in the job, or ")
    } else if job.resume.as_ref().is_some_and(|resume| resume.warning.is_some()) {
        ("`signal` would not reach its processes", "remove `signal`, or ")
    } else if job.mentions("node_rank") {
        ("{node_rank} would be 0 on every node", "read $SLURM_NODEID in each task, or ")
    } else {
        return Ok(());
    };
    refuse(
        &format!("its command has its own `srun` or `mpirun`, so {what}"),
        &format!("{help}remove that call, and labq starts the command on each node"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_was_stored_without_nodes_has_no_such_placeholders() {
        let today = Job::new("a", Program::Shell("echo {nodes}".into()));
        let mut stored = serde_json::json!(today);
        stored.as_object_mut().unwrap().remove("nodes");
        let stored: Job = serde_json::from_value(stored).unwrap();
        assert_eq!(Place::default().placeholder("nodes", &today).as_deref(), Some("1"));
        assert_eq!(Place::default().placeholder("nodes", &stored), None);
    }

    #[test]
    fn torchrun_follows_the_jobs_own_address() {
        let job = Job { nodes: Some(3), ..Job::new("a", Program::Shell("true".into())) };
        let mut env = Vars::from([("MASTER_ADDR".to_owned(), "n1-ib".to_owned())]);
        Place { rank: 2, address: "n1", has_own_launcher: false }.add_variables(&job, &mut env);
        assert_eq!([&env["PET_MASTER_ADDR"], &env["PET_NODE_RANK"]], ["n1-ib", "2"]);
        remove_variables(&mut env);
        assert!(env.is_empty());
    }
}
