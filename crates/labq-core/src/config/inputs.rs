//! The keys of a job that concern its files: `each`, `batch`, `fail_on` and `stage`.

use std::collections::BTreeMap;

use super::ConfigError;
use super::fields::{Field, Table};
use crate::data::Dataset;
use crate::inputs::{Each, INPUTS, INPUTS_DIR, Root};
use crate::job::Sweep;
use crate::text::suggest;

type Datasets = BTreeMap<String, Dataset>;

/// Reads these keys from a job's table into `sweep`.
pub fn read(table: &Table<'_>, sweep: &mut Sweep, data: &Datasets) -> Result<(), ConfigError> {
    sweep.job.allow_partial = table.flag("allow_partial")?.unwrap_or(false);
    for item in table.get("fail_on").iter().flat_map(Field::one_or_more) {
        sweep.job.fail_on.push(failure_pattern(&item)?);
    }
    sweep.stage = table.get("stage").map(|field| staged_datasets(&field, data)).transpose()?;

    let Some(field) = table.get("each") else {
        if let Some(batch) = table.get("batch") {
            let help = "add each = \"{data.NAME}/*\"";
            return Err(batch.key_error("`batch` is for a job with `each`", help));
        }
        return Ok(());
    };
    let each = Each::parse(field.string()?, table.number("batch", 1)?.unwrap_or(1));
    let each = each.map_err(|error| field.wrap_error(error))?;
    if let Root::Data(name) = &each.root {
        check_dataset_exists(&field, name, data)?;
    }
    let job = &sweep.job;
    if job.resume.is_some()
        && let Some(resume) = table.get("resume")
    {
        let help = "remove it, and choose a `batch` that fits into one `time`";
        return Err(resume.key_error("a batch of files cannot resume", help));
    } else if sweep.grid.names().iter().any(|name| [INPUTS, INPUTS_DIR].contains(name)) {
        let message = "with `each`, `inputs` and `inputs_dir` are the files of a batch";
        return Err(field.key_error(message, "give that parameter another name"));
    } else if !job.calls_python() && !job.mentions(INPUTS) && !job.mentions(INPUTS_DIR) {
        let help = "add {inputs} or {inputs_dir} to it";
        return Err(field.key_error("the command is not told which files are its own", help));
    }
    sweep.job.each = Some(each);
    Ok(())
}

fn failure_pattern(item: &Field<'_>) -> Result<String, ConfigError> {
    let pattern = item.string()?;
    match regex::bytes::Regex::new(pattern) {
        Ok(regex) if regex.is_match(b"") => {
            Err(item.error("this matches every line", "write words that only a failure prints"))
        }
        Ok(_) => Ok(pattern.to_owned()),
        Err(error) => Err(item.error(
            format!(
                "this is no regular expression ({})",
                error.to_string().lines().last().unwrap_or("")
            ),
            "put a backslash before each of ( ) [ ] . * + ? that stands for itself, inside '…'",
        )),
    }
}

fn staged_datasets(field: &Field<'_>, data: &Datasets) -> Result<Vec<String>, ConfigError> {
    if field.is_false() {
        return Ok(Vec::new());
    }
    let name = |item: &Field<'_>| {
        let help = "list data sets, or write stage = true under [data.NAME]";
        let name = item.string().map_err(|_| item.error("a job's `stage` takes names", help))?;
        check_dataset_exists(item, name, data).map(|()| name.to_owned())
    };
    field.one_or_more().iter().map(name).collect()
}

fn check_dataset_exists(field: &Field<'_>, name: &str, data: &Datasets) -> Result<(), ConfigError> {
    if data.contains_key(name) {
        return Ok(());
    }
    let help = if data.is_empty() {
        format!("declare it as [data.{name}]")
    } else {
        suggest(name, data.keys().map(String::as_str))
    };
    Err(field.error(format!("there is no data set `{name}`"), help))
}
