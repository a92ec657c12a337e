//! Tests that the messages of earlier releases are still understood, and still written the same
//! way.

use std::collections::BTreeSet;
use std::path::Path;

use labq_engine::messages::{AgentReport, AgentRequest, SupervisorCommand, SupervisorEvent};
use labq_engine::wire::{self, Outgoing, Request, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::disk_usage::DiskUsageRequest;
use crate::provision::ProvisionRequest;
use crate::relay::requests::*;

/// Whether `new` says all that `old` does. An earlier release ignores extra fields, and takes a
/// missing table for an empty one.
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

/// Reads a recorded message as a `T`, and writes it again.
fn round_trip<T: DeserializeOwned + Serialize>(recorded: &Value) -> serde_json::Result<Value> {
    serde_json::to_value(T::deserialize(recorded)?)
}

type RoundTrip = fn(&Value) -> serde_json::Result<Value>;

fn round_trip_request<R: Request>(body: &Value) -> serde_json::Result<Value> {
    serde_json::from_slice(&Outgoing::new(&R::deserialize(body)?).unwrap().json)
}

/// Returns the round trips for the request with this name, and for its reply.
fn round_trips(name: &str) -> (RoundTrip, RoundTrip) {
    macro_rules! among {
        ($($request:ty),*) => {$(
            if name == <$request>::NAME {
                return (round_trip_request::<$request>, round_trip::<Response<<$request as Request>::Reply>>);
            }
        )*};
    }
    among!(wire::DeliverSubmission, wire::SyncRequest, wire::Assemble, wire::Exist, wire::Remove);
    among!(wire::List, wire::Read, wire::Write, PrepareHost, PrepareDataDirs, ProvisionRequest);
    among!(HostInfoRequest, ClusterInfoRequest, TestSubmit, DiskUsageRequest, Hash, Match, Samples);
    panic!("a request `{name}` is recorded, and not checked");
}

#[test]
fn the_messages_of_earlier_releases_keep_their_meaning() {
    let releases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/data/releases");
    let mut kinds = BTreeSet::new();
    for release in fs_err::read_dir(releases).unwrap() {
        let path = release.unwrap().path().join("messages.jsonl");
        for line in fs_err::read_to_string(&path).unwrap().lines() {
            let (kind, recorded): (String, Value) = serde_json::from_str(line).unwrap();
            let today = match kind.as_str() {
                "request" => round_trip::<AgentRequest>(&recorded),
                "report" => round_trip::<AgentReport>(&recorded),
                "order" => round_trip::<SupervisorCommand>(&recorded),
                "notice" => round_trip::<SupervisorEvent>(&recorded),
                "ask" => {
                    let (name, body) = recorded.as_object().unwrap().iter().next().unwrap();
                    (round_trips(name).0)(body)
                }
                reply => (round_trips(reply.strip_prefix("reply to ").unwrap()).1)(&recorded),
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
