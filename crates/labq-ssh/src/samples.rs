//! Asking hosts how their runs are doing, and whether they can tell the user.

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
    /// The samples in these folders of attempts, in their order. A host that is silent has none.
    pub fn samples(&self, folders: &[(&Host, PathBuf)]) -> Vec<Option<Usage>> {
        let mut by_host: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for (position, (host, _)) in folders.iter().enumerate() {
            by_host.entry(&host.address).or_default().push(position);
        }
        let tasks: Vec<Vec<usize>> = by_host.into_values().collect();
        let tasks: Vec<_> = tasks.into_iter().map(|own| (folders[own[0]].0, own)).collect();
        let answers = self.links.lock().on_each(
            &tasks,
            |(host, _)| host,
            |link, (_, own)| {
                let paths = own.iter().map(|&position| folders[position].1.clone()).collect();
                link.ask(&Samples(paths)).unwrap_or_default()
            },
        );
        let mut samples = vec![None; folders.len()];
        for ((_, own), answer) in tasks.iter().zip(answers) {
            own.iter().zip(answer).for_each(|(&position, usage)| samples[position] = usage);
        }
        samples
    }

    /// From each of the hosts, in their order.
    pub fn give_notification(
        &self,
        hosts: &[Host],
        message: &Message,
    ) -> Vec<Result<Vec<Delivery>>> {
        self.links.lock().on_each(
            hosts,
            |host| host,
            |link, host| {
                let (message, settings) = (message.clone().into(), host.settings.clone().into());
                link.ask(&Notify { message, settings })
            },
        )
    }

    /// Who runs where a Slurm job waits.
    pub fn holders(&self, login: &Host, job: &str) -> Result<Vec<PartitionUser>> {
        self.links.lock().to(login).ask(&PartitionUsers(job.to_owned()))
    }
}
