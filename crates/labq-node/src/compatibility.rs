//! What earlier releases have said to each other is still understood, and still said the same way.

use std::path::Path;

use labq_core::slurm::Facts;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::protocol::{Notice, Order, Report, Request};
use crate::relay::wire::{Ask, Prepared, Reply, Synced};
use crate::space::Usage;

/// More fields may have come, which an earlier release passes over.
fn is_within(old: &Value, new: &Value) -> bool {
    match (old, new) {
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
                "request" => again::<Request>(&recorded),
                "report" => again::<Report>(&recorded),
                "order" => again::<Order>(&recorded),
                "notice" => again::<Notice>(&recorded),
                "ask" => again::<Ask>(&recorded),
                "reply to Inquire" => again::<Reply<Facts>>(&recorded),
                "reply to Prepare" => again::<Reply<Prepared>>(&recorded),
                "reply to Space" => again::<Reply<Vec<Usage>>>(&recorded),
                "reply to Sync" => again::<Reply<Synced>>(&recorded),
                "reply to List" => again::<Reply<Vec<labq_store::transfer::Contents>>>(&recorded),
                "reply to Furnish" => again::<Reply<bool>>(&recorded),
                "reply to Rehearse" => again::<Reply<Option<String>>>(&recorded),
                _ => again::<Reply<()>>(&recorded),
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
