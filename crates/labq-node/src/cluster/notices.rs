//! When a submission on a cluster gives notice. Whoever first sees that one is due gives it.

use std::process::Child;

use jiff::Timestamp;
use labq_core::notice::{self, Facts};
use labq_core::run::Progress;
use labq_store::notices;

use super::commands::Slurm;
use super::post::Post;
use crate::herald::{self, Carriers, Errand, Message};

/// A Slurm job must outlast the herald that this gives. `is_leaving` says that it is about to end.
pub fn give(post: &Post, slurm: &Slurm, is_leaving: bool) -> Option<Child> {
    let (assignment, all) = (&post.assignment, post.board.progress(post.all_runs()));
    let notify = assignment.submission.notify.as_ref()?;
    let topic = notify.due(post.is_finished(), all.iter().any(notice::is_failure))?;
    let receipt = notices::path(&assignment.tree, assignment.number, topic, None);
    // Without a receipt, each upkeep would give it again.
    if !notices::claim(&receipt).unwrap_or(false) {
        return None;
    }
    let runs: Vec<(u32, &Progress)> = (0..).zip(all).collect();
    let planned = |run| Some(assignment.attempt(run, 1).ok()?.run);
    let carriers = Carriers {
        options: post.cluster.shapes.first()?.options.arguments(),
        own_job: std::env::var("SLURM_JOB_ID").ok().filter(|_| slurm.is_in_job).map(element),
        is_leaving,
    };
    let message = Message {
        notify: notify.clone(),
        facts: Facts::gather(topic, &assignment.submission, &runs, planned, Timestamp::now()),
        url: herald::url_in(slurm.environment(), notify),
        folder: assignment.submission.root.clone(),
        secrets: assignment.submission.secret_names(),
        carriers: Some(carriers),
    };
    Errand { message, receipt, is_claimed: true }.send(slurm.environment())
}

/// One element of each array has the array's own id, which `scontrol` would take for all of them.
fn element(id: String) -> String {
    let [array, index] = ["SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"].map(std::env::var);
    array.ok().zip(index.ok()).map_or(id, |(array, index)| format!("{array}_{index}"))
}
