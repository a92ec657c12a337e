//! The requests with which a client hands a submission to a host, and hears how its runs go.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;

use labq_core::budget::FreeResources;
use labq_core::env::Vars;
use labq_core::remote::HostSetup;
use labq_core::search::Observation;
use labq_core::slurm::Delay;
use labq_store::search_log::Update;
use serde::{Deserialize, Serialize};

use super::{Patience, Request};
use crate::messages::SubmissionReport;

/// Which submission, and the host's part in it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SubmissionRef {
    #[serde(rename = "station")]
    pub host_setup: HostSetup,
    pub number: u32,
    pub token: String,
}

/// Gives a host a submission. It can be repeated.
#[derive(Debug, Serialize, Deserialize)]
pub struct DeliverSubmission {
    #[serde(rename = "share")]
    pub submission: SubmissionRef,
    /// The files of its ledger entry. Without them the host must find the entry on its drive, which
    /// proves that it shares that drive.
    pub entry: Option<Vec<(String, String)>>,
    /// How many seconds the drive may take to show the entry.
    pub patience: u64,
    /// The links for `{after.JOB}`, each with its target relative to the store.
    pub outputs: Vec<(PathBuf, PathBuf)>,
}

/// Asks a cluster what a purge has taken of a submission's inputs.
#[derive(Debug, Serialize, Deserialize)]
pub struct CheckInputs {
    pub submission: SubmissionRef,
    /// The folders of the results in question, relative to the store.
    pub results: BTreeSet<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LostInputs {
    /// The results that are gone, in whole or in part.
    pub results: BTreeSet<PathBuf>,
    /// Links for `{after.JOB}` are gone, which a second delivery puts back.
    pub lacks_links: bool,
}

/// Tells a cluster how many saved files each of these results has, now that they have been sent.
#[derive(Debug, Serialize, Deserialize)]
pub struct NoteSent(pub Vec<(PathBuf, u64)>);

/// Has a cluster delete what it keeps for each run of a finished submission. The client's copy of
/// all their events comes beside it. It can be repeated.
#[derive(Debug, Serialize, Deserialize)]
pub struct Compact(pub SubmissionRef);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Compacted {
    /// The names of the workers' logs that are finished. The client downloads and deletes them.
    pub logs: Vec<String>,
    /// Whether nothing else is left to do, now or later.
    pub is_complete: bool,
}

crate::requests! {
    Compact as "Compact" => Compacted;
    DeliverSubmission as "Admit" => ();
    CheckInputs as "CheckInputs" => LostInputs;
    NoteSent as "NoteSent" => ();
}

/// Brings a host up to date with a submission. The new lines of the journals come beside the reply.
#[derive(Debug, Serialize, Deserialize)]
pub struct SyncRequest {
    #[serde(rename = "share")]
    pub submission: SubmissionRef,
    /// The last decisions of the client log, which has `decision_count` in all.
    #[serde(rename = "amendments")]
    pub decisions: Vec<String>,
    #[serde(rename = "amendment_count")]
    pub decision_count: u32,
    /// Hosts, each with how much of its journal the client has.
    pub journals: Vec<(String, u64)>,
    /// Whether the client believes that the host has something left to do.
    pub has_work: bool,
    pub cancel: Vec<u32>,
    #[serde(rename = "give_up")]
    pub hand_back: Vec<u32>,
    /// How many attempts the client has of each of those runs that has had any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fetched: BTreeMap<u32, u32>,
    #[serde(rename = "wants_cards")]
    pub wants_gpus: bool,
    /// On a cluster, which has no journals: unfinished runs, each with the first step to be sent.
    pub steps: Vec<(Range<u32>, u32)>,
    /// Values that are never written down.
    #[serde(default)]
    pub secrets: Vars,
    /// The latest update of each run in the client's search log, if it keeps a copy of that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub updates: Option<Vec<Update>>,
    /// What the host has said that it lacks of those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observations: Option<Vec<(Update, Observation)>>,
}

impl Request for SyncRequest {
    const NAME: &'static str = "Sync";

    type Reply = SyncResponse;

    fn patience(&self) -> Patience {
        // A cluster's scheduler can be slow, and each call to it has a deadline of its own.
        if self.steps.is_empty() { Patience::Seconds } else { Patience::Minutes }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum SyncResponse {
    #[serde(rename = "NotAdmitted")]
    NotDelivered,
    /// The host has only this many decisions, and does nothing until it has all.
    Behind(u32),
    /// The host lacks these updates of the search log, and does nothing until it is sent them.
    Lacks(Vec<Update>),
    Current(Box<HostStatus>),
}

/// How a submission stands on a host.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct HostStatus {
    /// How many of the bytes beside the reply belong to each journal that was asked for.
    pub journal_lengths: Vec<usize>,
    pub report: SubmissionReport,
    /// These two count the runs of all of the account's submissions.
    pub running: u32,
    pub queued: u32,
    #[serde(rename = "room")]
    pub free: FreeResources,
    /// These three come from a cluster.
    pub delays: Vec<Delay>,
    pub warning: Option<String>,
    pub is_submitting: bool,
    /// What the client's search log lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub observations: Vec<(Update, Observation)>,
}
