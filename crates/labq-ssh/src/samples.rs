//! Asks hosts for usage samples, for the users of a Slurm partition, and to send a notification.

use std::collections::BTreeMap;
use std::path::PathBuf;

use labq_core::host::Host;
use labq_core::slurm::listing::PartitionUser;
use labq_core::usage::Usage;
use labq_engine::notification::Message;
use labq_node::relay::requests::{Notify, PartitionUsers, Samples};
use labq_store::Result;
use labq_store::notifications::Delivery;

use super::Ssh;

impl Ssh {
    /// Returns the usage sample of each attempt's folder, in order. An unreachable host gives none.
    pub fn samples(&self, folders: &[(&Host, PathBuf)]) -> Vec<Option<Usage>> {
        let mut by_host: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for (position, (host, _)) in folders.iter().enumerate() {
            by_host.entry(&host.address).or_default().push(position);
        }
        let tasks: Vec<_> =
            by_host.into_values().map(|positions| (folders[positions[0]].0, positions)).collect();
        let answers = self.links.lock().on_each(
            &tasks,
            |(host, _)| host,
            |link, (_, positions)| {
                let paths = positions.iter().map(|&position| folders[position].1.clone()).collect();
                link.ask(&Samples(paths)).unwrap_or_default()
            },
        );
        let mut samples = vec![None; folders.len()];
        for ((_, positions), answer) in tasks.iter().zip(answers) {
            for (&position, usage) in positions.iter().zip(answer) {
                samples[position] = usage;
            }
        }
        samples
    }

    /// Has each host send the message, and returns the outcomes in the order of the hosts.
    pub fn send_notification(
        &self,
        hosts: &[Host],
        message: &Message,
    ) -> Vec<Result<Vec<Delivery>>> {
        self.links.lock().on_each(
            hosts,
            |host| host,
            |link, host| {
                let message = message.clone().into();
                let settings = host.settings.clone().into();
                link.ask(&Notify { message, settings })
            },
        )
    }

    /// Returns the users who have running jobs in the partitions where a Slurm job waits.
    pub fn holders(
        &self,
        login: &Host,
        cluster: Option<&str>,
        job: &str,
    ) -> Result<Vec<PartitionUser>> {
        let job = cluster.map_or(job.to_owned(), |cluster| format!("{job};{cluster}"));
        self.links.lock().to(login).ask(&PartitionUsers(job))
    }
}
