//! What the trials of a job have measured.

use labq_advice::scaling::{Trial, TrialResources};
use labq_core::run::RunId;
use labq_core::text::{count, printable};
use serde::Serialize;

/// The trials that ended well, and the requests that have no figure.
#[derive(Debug, Default)]
pub struct TrialResults {
    pub trials: Vec<(RunId, Trial)>,
    pub left_out: Vec<LeftOut>,
}

/// A request that has no figure, and the reason.
#[derive(Debug, Serialize)]
pub struct LeftOut {
    #[serde(flatten)]
    pub request: TrialResources,
    pub run: Option<RunId>,
    pub reason: String,
}

impl TrialResults {
    pub fn add(&mut self, id: &RunId, trial: Trial) {
        self.trials.push((id.clone(), trial));
    }

    pub fn leave_out(&mut self, request: TrialResources, run: Option<&RunId>, reason: &str) {
        self.left_out.push(LeftOut {
            request,
            run: run.cloned(),
            reason: printable(&reason.split_whitespace().collect::<Vec<_>>().join(" ")),
        });
    }
}

/// Returns a request in words, such as `2 GPUs, 8 cores, staged`.
pub fn describe(TrialResources { gpus, runs_per_gpu, cpus, staged }: TrialResources) -> String {
    let mut parts = Vec::new();
    if runs_per_gpu > 1 {
        parts.push(format!("{runs_per_gpu} runs on 1 GPU"));
    } else if gpus > 0 {
        parts.push(count(gpus, "GPU"));
    }
    parts.push(count(cpus, "core") + if runs_per_gpu > 1 { " each" } else { "" });
    if staged {
        parts.push("staged".to_owned());
    }
    parts.join(", ")
}
