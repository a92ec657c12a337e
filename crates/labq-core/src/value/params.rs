//! The parameters of one configuration.

use std::fmt;
use std::sync::Arc;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Value;

/// Keys that labq adds for a Python job and in `param2val.yaml`. They are no part of a
/// configuration.
pub const RESERVED_KEYS: [&str; 4] = ["param_name", "project_path", "job_name", "save_path"];

/// Named values, in the order in which they were declared.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Params(Vec<(Arc<str>, Value)>);

impl Params {
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.iter().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    /// Replaces a value in its place, or appends it.
    pub fn set(&mut self, name: &str, value: Value) {
        match self.0.iter_mut().find(|(key, _)| **key == *name) {
            Some((_, slot)) => *slot = value,
            None => self.0.push((name.into(), value)),
        }
    }

    /// Sets all of `other`'s values, replacing those of the same name.
    pub fn overlay(&mut self, other: &Self) {
        for (name, value) in other.iter() {
            self.set(name, value.clone());
        }
    }

    /// Adds those of `other`'s parameters that are not set here.
    pub fn fill_from(&mut self, other: &Self) {
        for (name, value) in other.iter() {
            if self.get(name).is_none() {
                self.set(name, value.clone());
            }
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.0.retain(|(name, _)| keep(name));
    }

    /// Lets go of the names that `other` has too, so that a large sweep holds each name once.
    pub fn share_names(&mut self, other: &Self) {
        for ((own, _), (name, _)) in self.0.iter_mut().zip(&other.0) {
            if own == name {
                *own = Arc::clone(name);
            }
        }
    }

    /// Returns the parameters without [`RESERVED_KEYS`].
    pub fn without_reserved(mut self) -> Self {
        self.retain(|name| !RESERVED_KEYS.contains(&name));
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (&**name, value))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|(name, _)| name)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the same text for the same configuration, whatever the order of its keys.
    pub fn identity(&self) -> String {
        let mut sorted: Vec<_> = self.iter().collect();
        sorted.sort_by_key(|&(name, _)| name);
        let mut key = String::new();
        for (name, value) in sorted {
            key.extend([&name.len().to_string(), ":", name, "="]);
            value.write_identity(&mut key);
            key.push(';');
        }
        key
    }

    pub fn to_plain_json(&self) -> serde_json::Value {
        self.iter().map(|(name, value)| (name, value.to_plain_json())).collect()
    }
}

/// Writes text such as `lr=0.1 fold=2`, which is safe to show in a terminal.
impl fmt::Display for Params {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.iter().map(|(name, value)| format!("{name}={value}")).collect();
        f.write_str(&crate::text::printable(&pairs.join(" ")))
    }
}

impl<Name: AsRef<str>> FromIterator<(Name, Value)> for Params {
    fn from_iter<I: IntoIterator<Item = (Name, Value)>>(pairs: I) -> Self {
        let mut params = Self::default();
        for (name, value) in pairs {
            params.set(name.as_ref(), value);
        }
        params
    }
}

impl Serialize for Params {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Params {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct InOrder;

        impl<'de> Visitor<'de> for InOrder {
            type Value = Params;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map of parameters")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Params, A::Error> {
                let mut pairs = Vec::new();
                while let Some((name, value)) = map.next_entry::<String, _>()? {
                    pairs.push((name.into(), value));
                }
                pairs.shrink_to_fit();
                Ok(Params(pairs))
            }
        }

        deserializer.deserialize_map(InOrder)
    }
}
