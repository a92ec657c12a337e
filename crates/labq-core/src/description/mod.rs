//! `labq.toml` and the user's `config.toml`. Every mistake is reported with its place.

mod cluster;
mod fields;
mod jobs;
mod settings;

use std::collections::BTreeMap;
use std::ops::Range;

use crate::Refusal;
use crate::job::Sweep;
use crate::units::Size;
pub use cluster::Profile;
use fields::Table;
pub use jobs::link_path;
pub use settings::{Host, LOCAL_TARGET, Machine, RemoteTarget, Settings};

/// A refusal, and the bytes of the file that it is about.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{refusal}")]
pub struct Mistake {
    pub span: Range<usize>,
    pub refusal: Refusal,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Description {
    /// A job named `ludwig` with no command holds settings for the project's Ludwig job, and has
    /// an empty package name.
    pub sweeps: Vec<Sweep>,
    /// The paths of data sets, as written.
    pub data: BTreeMap<String, String>,
    /// Variables for every job. The sweeps have them already.
    pub vars: BTreeMap<String, String>,
    pub snapshot_limit: Option<Size>,
    pub settings: Settings,
}

impl Description {
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let document = fields::parse(text)?;
        let top = Table::top(&document);
        top.check_keys(&["jobs", "data", "env", "snapshot", "targets"])?;

        let vars = jobs::vars(&top)?;
        let mut data = BTreeMap::new();
        for set in top.subtable("data")?.iter().flat_map(Table::fields) {
            let table = set.table()?;
            table.check_keys(&["path"])?;
            let path = table.get("path").ok_or_else(|| {
                set.key_mistake(format!("`{}` has no `path`", set.name), "add path = \"data/…\"")
            })?;
            data.insert(set.name.to_owned(), path.string()?.to_owned());
        }
        let mut snapshot_limit = None;
        if let Some(snapshot) = top.subtable("snapshot")? {
            snapshot.check_keys(&["max_size"])?;
            snapshot_limit = snapshot.parsed("max_size")?;
        }
        let sweeps = jobs::read(&top, &vars)?;
        Ok(Self { sweeps, data, vars, snapshot_limit, settings: Settings::read(&top)? })
    }
}

#[cfg(test)]
mod tests;
