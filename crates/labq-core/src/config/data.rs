//! The `[data.NAME]` tables.

use std::collections::BTreeMap;

use super::fields::{Field, Table};
use super::{ConfigError, keys};
use crate::data::Dataset;
use crate::template;

/// Reads every data set, by name.
pub fn read(top: &Table<'_>) -> Result<BTreeMap<String, Dataset>, ConfigError> {
    let fields = top.subtable("data")?.into_iter().flat_map(|data| data.fields());
    fields.map(|field| Ok((field.name.to_owned(), read_dataset(&field)?))).collect()
}

fn read_dataset(field: &Field<'_>) -> Result<Dataset, ConfigError> {
    let table = field.table()?;
    table.check_keys(&keys::DATA)?;
    let path = |field: Field<'_>| match field.string()? {
        "" => Err(field.error("this path is empty", "write one like \"data/scans\"")),
        path => Ok(path.to_owned()),
    };
    let targets = table.subtable("on")?.into_iter().flat_map(|targets| targets.fields());
    let dataset = Dataset {
        path: table.get("path").map(path).transpose()?,
        on: targets.map(|on| Ok((on.name.to_owned(), path(on)?))).collect::<Result<_, _>>()?,
        writable: table.flag("writable")?.unwrap_or(false),
        stage: table.flag("stage")?.unwrap_or(false),
        rewrite: table.strings("rewrite")?.unwrap_or_default(),
        origin: table.get("origin").map(path).transpose()?,
    };
    let name = field.name;
    if !template::is_name(&format!("data.{name}")) || name.starts_with('.') || name.is_empty() {
        return Err(field.key_error("this cannot name a data set", "use letters, digits and `_`"));
    }
    if dataset.path.is_none() && dataset.on.is_empty() && !dataset.writable {
        let help = "add path = \"data/…\"; or on.TARGET = \"/…\" if it is there already; or \
                    writable = true if jobs make it";
        return Err(field.key_error(format!("`{name}` has no `path`"), help));
    }
    if dataset.stage
        && dataset.writable
        && let Some(stage) = table.get("stage")
    {
        return Err(stage.key_error(
            "what jobs write to a staged copy would be lost with it",
            format!("add stage = [\"{name}\"] to each job that only reads it"),
        ));
    }
    let is_outside = |item: &Field<'_>| {
        item.string().is_ok_and(|path| path.starts_with(['/', '~']) || path.contains("../"))
    };
    if let Some(item) = table.get("rewrite").iter().flat_map(Field::one_or_more).find(is_outside) {
        let help = "write its path in the data set, like \"dataset.json\", or in the project";
        return Err(item.error("`rewrite` takes relative paths", help));
    }
    Ok(dataset)
}
