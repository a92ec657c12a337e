//! The keys of a job that say what its runs need, and how the queue treats them.

use std::str::FromStr;

use super::fields::{Field, Table};
use super::{ConfigError, cluster};
use crate::UserError;
use crate::job::{Escalation, Job, Needs, first_and_later};

/// Reads the keys that steer a job's runs on every target.
pub fn read(table: &Table<'_>, job: &mut Job) -> Result<(), ConfigError> {
    job.retries = table.number("retries", 0)?.unwrap_or(0);
    job.max_failures = table.number("max_failures", 1)?;
    job.stall = table.parsed("stall")?;
    if let Some(field) = table.get("priority") {
        let help = "write it like priority = 10, or priority = -1 to go last";
        job.priority = (field.to_value()?.to_string().parse())
            .map_err(|_| field.error("`priority` must be a whole number", help))?;
    }
    Ok(())
}

/// Reads the resources that a job asks for, in general or on one target.
pub fn needs(table: &Table<'_>) -> Result<Needs, ConfigError> {
    let models = table.get("gpu_model").map(|field| field.one_or_more()).unwrap_or_default();
    let model = |item: &Field<'_>| item.to_value().map(|value| value.to_string());
    let (memory, more_memory) = growing(table, "memory")?;
    let (time, more_time) = growing(table, "time")?;
    Ok(Needs {
        cpus: table.number("cpus", 1)?,
        memory,
        time,
        escalation: Escalation { memory: more_memory, time: more_time },
        gpus: table.parsed("gpus")?,
        gpu_models: models.iter().map(model).collect::<Result<_, _>>()?,
        gpu_memory: table.parsed("gpu_memory")?,
        cpus_per_gpu: table.number("cpus_per_gpu", 1)?,
        nodes: table.number("nodes", 1)?,
        pack: table.number("pack", 1)?,
        sbatch: cluster::options(table)?,
    })
}

/// Reads one value, or a list of ever larger ones. Returns the first and the later ones.
fn growing<T: FromStr<Err = UserError> + PartialOrd>(
    table: &Table<'_>,
    key: &str,
) -> Result<(Option<T>, Vec<T>), ConfigError> {
    let Some(field) = table.get(key) else { return Ok((None, Vec::new())) };
    let parse = |item: &Field<'_>| {
        item.to_value()?.to_string().parse().map_err(|error| item.wrap_error(error))
    };
    let values = field.one_or_more().iter().map(parse).collect::<Result<Vec<T>, _>>()?;
    if values.is_empty() {
        return Err(field.error(format!("`{key}` has no values"), "list at least one"));
    }
    first_and_later(key, values).map_err(|error| field.wrap_error(error))
}
