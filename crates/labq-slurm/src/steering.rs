//! Changing jobs that wait in Slurm's queue.

use labq_core::slurm::priority::{WaitingArray, read_comment};

use crate::commands::Slurm;

impl Slurm {
    /// Lists labq's waiting arrays, or none if Slurm does not answer.
    pub(crate) fn waiting_arrays(&self) -> Vec<WaitingArray> {
        let user = self.user.id.to_string();
        let waiting = ["--noheader", "--all", "--states=PENDING", "--user", &user];
        let listed = self.ask("squeue", &[&waiting[..], &["--format=%F|%P|%Q|%y|%k"]].concat());
        listed.unwrap_or_default().lines().filter_map(read_array).collect()
    }

    /// Changes one setting of some waiting arrays.
    pub(crate) fn update(&self, arrays: &str, setting: &str) {
        // Slurm complains of the elements that have started, and changes the others all the same.
        let _ = self.ask("scontrol", &["update", &format!("JobId={arrays}"), setting]);
    }
}

fn read_array(line: &str) -> Option<WaitingArray> {
    let fields: Vec<&str> = line.trim().splitn(5, '|').collect();
    let [id, partition, rank, nice, comment] = fields[..] else { return None };
    Some(WaitingArray {
        id: id.to_owned(),
        partition: partition.to_owned(),
        priority: read_comment(comment)?.1,
        rank: rank.parse().ok()?,
        nice: nice.parse().ok()?,
    })
}
