//! What the latest reconciling found. It spares the scheduler a question from each command.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use labq_core::slurm::listing::JobListing;
use labq_core::units::Seconds;
use labq_store::Store;
use serde::{Deserialize, Serialize};

const SHORTEST_POLL: f64 = 2.0;

/// The scheduler's queue at one moment, and what labq made of it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct QueueSnapshot {
    pub at: Timestamp,
    #[serde(rename = "hired")]
    pub last_submitted: Timestamp,
    /// How many jobs last fitted under a cap that the scheduler does not name.
    pub room: Option<u32>,
    pub listing: JobListing,
    /// Why the scheduler takes none of a submission's jobs, by its number.
    pub refusals: BTreeMap<u32, String>,
    /// The same for troubles that may pass by themselves.
    pub warnings: BTreeMap<u32, String>,
    /// Time ran out with more to do.
    pub is_cut_short: bool,
    /// A worker is just ending, or its last records are yet to show.
    pub is_unsettled: bool,
}

impl QueueSnapshot {
    /// Each of a site's clusters has a queue of its own.
    fn path(store: &Store, cluster: Option<&str>) -> PathBuf {
        let suffix = cluster.map(|name| format!("-{name}")).unwrap_or_default();
        store.state().join(format!("slurm-look{suffix}.json"))
    }

    pub fn latest(store: &Store, cluster: Option<&str>) -> Self {
        store.fs().read_json(&Self::path(store, cluster)).unwrap_or_default()
    }

    pub fn save(&self, store: &Store, cluster: Option<&str>) {
        // Without the file, the next command asks the scheduler itself.
        let _ = store.fs().replace_json(&Self::path(store, cluster), self);
    }

    /// Whether the scheduler should be asked again. That is often just after a submission, and then
    /// ever less often, down to `poll`.
    pub fn is_old(&self, poll: Seconds, now: Timestamp) -> bool {
        let age = |at: Timestamp| at.duration_until(now).as_secs_f64().abs();
        let interval = (age(self.last_submitted) / 2.0).max(SHORTEST_POLL).min(poll.0);
        self.is_cut_short || age(self.at) >= interval
    }
}
