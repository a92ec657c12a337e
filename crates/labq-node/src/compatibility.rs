//! What earlier releases have said to each other is still understood, and still said the same way.

use std::path::Path;

use labq_core::slurm::ClusterInfo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::disk_usage::SpaceUsed;
use crate::protocol::{AgentReport, AgentRequest, SupervisorCommand, SupervisorEvent};
use crate::relay::wire::{PreparedHost, Request, Response, SyncResponse};

/// Whether `new` says all that `old` does. An earlier release passes over further fields, and takes
/// a missing table for an empty one.
fn is_within(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), Value::Null) => old.is_empty(),
        (Value::Object(old), Value::Object(new)) => {
            old.iter().all(|(key, old)| is_within(old, new.get(key).unwrap_or(&Value::Null)))
        }
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_within(old, new))
        }
        _ => old == new,
    }
}

fn again<T: DeserializeOwned + Serialize>(recorded: &Value) -> serde_json::Result<Value> {
    serde_json::to_value(T::deserialize(recorded)?)
}

#[test]
fn the_messages_of_earlier_releases_keep_their_meaning() {
    let releases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/data/releases");
    let mut kinds = std::collections::BTreeSet::new();
    for release in fs_err::read_dir(releases).unwrap() {
        let path = release.unwrap().path().join("messages.jsonl");
        for line in fs_err::read_to_string(&path).unwrap().lines() {
            let (kind, recorded): (String, Value) = serde_json::from_str(line).unwrap();
            let today = match kind.as_str() {
                "request" => again::<AgentRequest>(&recorded),
                "report" => again::<AgentReport>(&recorded),
                "order" => again::<SupervisorCommand>(&recorded),
                "notice" => again::<SupervisorEvent>(&recorded),
                "ask" => again::<Request>(&recorded),
                "reply to Inquire" => again::<Response<ClusterInfo>>(&recorded),
                "reply to Prepare" => again::<Response<PreparedHost>>(&recorded),
                "reply to Space" => again::<Response<Vec<SpaceUsed>>>(&recorded),
                "reply to Sync" => again::<Response<SyncResponse>>(&recorded),
                "reply to List" => {
                    again::<Response<Vec<labq_store::transfer::Contents>>>(&recorded)
                }
                "reply to Furnish" => again::<Response<bool>>(&recorded),
                "reply to Rehearse" => again::<Response<Option<String>>>(&recorded),
                _ => again::<Response<()>>(&recorded),
            };
            let today = today.unwrap_or_else(|error| panic!("{}: {line}: {error}", path.display()));
            assert!(is_within(&recorded, &today), "{line} is now {today}");
            kinds.insert(kind);
        }
    }
    for kind in ["request", "report", "order", "notice", "ask", "reply to Sync"] {
        assert!(kinds.contains(kind), "no {kind} is recorded");
    }
}
