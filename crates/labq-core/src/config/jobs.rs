//! The `[jobs.NAME]` tables.

use std::collections::{BTreeMap, HashSet};

use super::env::link_path;
use super::fields::{Field, Table};
use super::queue::{self, needs};
use super::{ConfigError, env, inputs, keys, pipeline, search};
use crate::curve::Pattern;
use crate::data::Dataset;
use crate::env::{Layer, common_vars};
use crate::fetch_filter::FetchFilter;
use crate::goal::Goals;
use crate::grid::{Axis, Grid, check_param_name};
use crate::job::{Job, LUDWIG_JOB, Program, Sweep, check_job_name};
use crate::preload::check_module;
use crate::resume::{Resume, WARNING_SIGNALS, Warning};
use crate::template;
use crate::text::{count, suggest};
use crate::value::{Params, Value};

type Datasets = BTreeMap<String, Dataset>;

/// Reads every job. `shared` holds the project's environment layers.
pub fn read(top: &Table<'_>, shared: &[Layer], data: &Datasets) -> Result<Vec<Sweep>, ConfigError> {
    let fields: Vec<Field<'_>> = top.subtable("jobs")?.iter().flat_map(Table::fields).collect();
    let names: Vec<&str> = fields.iter().map(|field| field.name).collect();
    let read = |field| read_sweep(field, &names, shared, data);
    let mut sweeps = fields.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    pipeline::join(&fields, &mut sweeps)?;
    // `allow_partial` may also be set on the first job with `each`. There it can only be meant for
    // the jobs that come directly after that job.
    let with_files = || sweeps.iter().map(|sweep| &sweep.job).filter(|job| job.each.is_some());
    let is_first = |job: &Job| with_files().all(|other| !job.builds_on(&other.name));
    let (lenient, strict): (Vec<&Job>, Vec<&Job>) =
        with_files().partition(|job| job.allow_partial && is_first(job));
    let follows =
        |job: &Job, others: &[&Job]| others.iter().any(|other| job.builds_on(&other.name));
    let allowed: Vec<bool> = sweeps
        .iter()
        .map(|Sweep { job, .. }| follows(job, &lenient) && !follows(job, &strict))
        .collect();
    for (sweep, allowed) in sweeps.iter_mut().zip(allowed) {
        sweep.job.allow_partial |= allowed;
    }
    Ok(sweeps)
}

/// Reads one job's table. `jobs` lists the names of all jobs.
fn read_sweep(
    field: &Field<'_>,
    jobs: &[&str],
    shared: &[Layer],
    data: &Datasets,
) -> Result<Sweep, ConfigError> {
    check_job_name(field.name).map_err(|error| field.wrap_key_error(error))?;
    let table = field.table().map_err(|_| {
        field.key_error("a job needs a table of its own", "start it with a line like [jobs.train]")
    })?;
    table.check_keys(&keys::JOB)?;
    let mut on = BTreeMap::new();
    let mut layers = [shared, &env::layers(&table)?].concat();
    for target in table.subtable("on")?.iter().flat_map(Table::fields) {
        target.table()?.check_keys(&keys::JOB_ON_TARGET)?;
        if let Some(target_env) = target.table()?.subtable("env")? {
            layers.push(env::layer_on(target.name, &target_env)?);
        }
        on.insert(target.name.to_owned(), needs(&target.table()?)?);
    }

    let mut job = Job::new(field.name, program(field, &table)?);
    queue::read(&table, &mut job)?;
    job.strict = table.flag("strict")?.unwrap_or(true);
    job.launch = table.parsed("launch")?;
    job.hide_cores = table.flag("hide_cores")?.unwrap_or(false);
    for item in table.get("preload").iter().flat_map(Field::one_or_more) {
        for name in item.string()?.split(',') {
            job.preload.push(check_module(name).map_err(|error| item.wrap_error(error))?);
        }
    }
    job.resume = resume(&table)?;
    job.fetch = table.get("fetch").map(|field| fetch(&field)).transpose()?.flatten();
    if let Some(field) = table.get("metric_files") {
        job.metric_files = saved_files(&field)?;
    }
    job.vars = common_vars(&layers);
    job.setup = table.get("setup").map(|field| setup(&field)).transpose()?;
    for item in table.get("after").iter().flat_map(Field::one_or_more) {
        let name = item.string()?;
        if !jobs.contains(&name) {
            let help = suggest(name, jobs.iter().copied());
            return Err(item.error(format!("there is no job named `{name}`"), help));
        }
        job.after.push(name.to_owned());
    }

    let links = table.get("link").map(|field| field.one_or_more()).unwrap_or_default();
    let mut sweep = Sweep {
        env: layers,
        needs: needs(&table)?,
        on,
        target: table.string("target")?,
        grid: grid(&table)?,
        reps: table.number("reps", 1)?.unwrap_or(1),
        earlier: table.get("earlier").map(|field| params(&field)).transpose()?.unwrap_or_default(),
        link: links.iter().map(link).collect::<Result<_, _>>()?,
        metrics: table
            .get("metrics")
            .map(|field| patterns(&field))
            .transpose()?
            .unwrap_or_default(),
        goals: goals(&table)?,
        ..Sweep::new(job)
    };
    search::read(&table, &mut sweep)?;
    pipeline::read_from(&table, &mut sweep, jobs)?;
    inputs::read(&table, &mut sweep, data)?;
    Ok(sweep)
}

/// Reads `metrics`, which is a table of patterns by metric, or patterns whose groups are named.
fn patterns(field: &Field<'_>) -> Result<Vec<Pattern>, ConfigError> {
    let pattern = |name, item: &Field<'_>| {
        Pattern::new(name, item.string()?).map_err(|error| item.wrap_error(error))
    };
    match field.table() {
        Ok(table) => table.fields().map(|item| pattern(Some(item.name), &item)).collect(),
        Err(_) => field.one_or_more().iter().map(|item| pattern(None, item)).collect(),
    }
}

fn goals(job: &Table<'_>) -> Result<Goals, ConfigError> {
    let mut goals = Goals::new();
    let Some(field) = job.get("goals") else { return Ok(goals) };
    let table = field.table().map_err(|_| {
        field.error("`goals` must name its metrics", "write it like goals = { hd95 = \"min\" }")
    })?;
    for item in table.fields() {
        if let Some(inner) = item.table().ok().and_then(|table| table.fields().next()) {
            let help = format!("put a name with a dot in quotes: \"{}.{}\"", item.name, inner.name);
            return Err(item.key_error("a goal is \"min\" or \"max\", not a table", help));
        }
        let goal = item.to_value()?.to_string().parse().map_err(|error| item.wrap_error(error))?;
        goals.insert(item.name.to_owned(), goal);
    }
    Ok(goals)
}

/// Reads the patterns of the files to download. `None` means all files.
fn fetch(field: &Field<'_>) -> Result<Option<Vec<String>>, ConfigError> {
    if let Value::Bool(is_everything) = field.to_value()? {
        return Ok(if is_everything { None } else { Some(Vec::new()) });
    }
    saved_files(field).map(Some)
}

/// Reads patterns of files in `saves/`.
fn saved_files(field: &Field<'_>) -> Result<Vec<String>, ConfigError> {
    let pattern = |item: &Field<'_>| {
        let text = item.string()?;
        FetchFilter::new(&[text]).map(|_| text.to_owned()).map_err(|error| item.wrap_error(error))
    };
    field.one_or_more().iter().map(pattern).collect()
}

/// Reads the `setup` command, which must not use a placeholder that belongs to a run.
fn setup(field: &Field<'_>) -> Result<Program, ConfigError> {
    let program = command(field)?;
    let is_per_run = |name: &&str| {
        ["out", "inputs", "inputs_dir", "seed", "from"].contains(name) || name.starts_with("after.")
    };
    if let Some(name) =
        program.words().iter().flat_map(|word| template::names(word)).find(is_per_run)
    {
        let help = "write to a data set with writable = true, or make this a job that \
                    the other comes `after`";
        return Err(
            field.error(format!("`setup` belongs to no run, so it has no {{{name}}}"), help)
        );
    }
    Ok(program)
}

fn program(job: &Field<'_>, table: &Table<'_>) -> Result<Program, ConfigError> {
    if job.name == LUDWIG_JOB {
        return match keys::DEFINING.iter().find_map(|key| table.get(key.name)) {
            Some(field) => Err(field.key_error(
                "the job `ludwig` takes its program and grid from params.py",
                format!("remove `{}`, or give this job another name", field.name),
            )),
            None => Ok(Program::Ludwig(String::new())),
        };
    }
    match (table.get("command"), table.get("python")) {
        (Some(field), None) => command(&field),
        (None, Some(python)) => match python.string()?.split_once(':') {
            Some((module, function))
                if !module.is_empty()
                    && !function.is_empty()
                    && !module.contains('/')
                    && !module.ends_with(".py") =>
            {
                Ok(Program::Python(python.string()?.to_owned()))
            }
            _ => Err(python.error(
                "`python` must name a module and a function",
                "write it like \"package.train:main\"; to run a script, use `command`",
            )),
        },
        (Some(_), Some(python)) => {
            Err(python.key_error("a job has either `command` or `python`", "remove one of them"))
        }
        (None, None) => Err(job.key_error(
            format!("the job `{}` has nothing to run", job.name),
            "add command = \"python train.py\", or python = \"package.train:main\"",
        )),
    }
}

fn command(field: &Field<'_>) -> Result<Program, ConfigError> {
    let word = |item: &Field<'_>| item.to_value().map(|value| value.to_string());
    let words = field.one_or_more().iter().map(word).collect::<Result<Vec<_>, _>>()?;
    if words.first().is_none_or(|first| first.trim().is_empty()) {
        Err(field.error("the command is empty", "write one like \"python train.py\""))
    } else if field.is_list() {
        Ok(Program::Arguments(words))
    } else {
        // A shell would take the CR of a Windows line end for part of a word.
        Ok(Program::Shell(field.string()?.replace("\r\n", "\n")))
    }
}

/// Reads `resume` and the keys that go with it. Returns `None` if the job does not resume.
fn resume(table: &Table<'_>) -> Result<Option<Resume>, ConfigError> {
    let given = table.get("resume").map(|field| Ok((field.to_value()?, field))).transpose()?;
    let program = match given {
        None | Some((Value::Bool(false), _)) => {
            return match keys::RESUMING[1..].iter().find_map(|key| table.get(key.name)) {
                None => Ok(None),
                Some(field) => Err(field.key_error(
                    format!("`{}` is for a job that resumes", field.name),
                    "add resume = true",
                )),
            };
        }
        Some((Value::Bool(true), _)) => None,
        // A quoted "true" would be a command, and would finish every run at its second attempt.
        Some((Value::Str(word), field))
            if ["true", "yes", "false", "no"].contains(&word.to_lowercase().as_str()) =>
        {
            let help = "write resume = true, with no quotes";
            return Err(field.error("text here is a command to resume with", help));
        }
        Some((_, field)) => Some(command(&field)?),
    };
    let signal = |field: Field<'_>| {
        let name = field.string()?.to_uppercase().trim_start_matches("SIG").to_owned();
        if WARNING_SIGNALS.contains(&name.as_str()) {
            Ok(name)
        } else {
            Err(field.error("this signal cannot warn", suggest(&name, WARNING_SIGNALS)))
        }
    };
    let lead = table.parsed("signal_lead")?;
    let warning =
        table.get("signal").map(signal).transpose()?.map(|signal| Warning { signal, lead });
    if warning.is_none()
        && let Some(field) = table.get("signal_lead")
    {
        return Err(field.key_error("there is no signal to send", "add signal = \"USR1\""));
    }
    Ok(Some(Resume { program, checkpoint: table.string("checkpoint")?, warning }))
}

fn link(item: &Field<'_>) -> Result<String, ConfigError> {
    link_path(item.string()?).map_err(|error| item.wrap_error(error))
}

/// Returns the fields of a table whose keys are parameters, and checks their names.
fn param_fields<'a>(parent: &Field<'a>) -> Result<Vec<Field<'a>>, ConfigError> {
    let checked = |field: Field<'a>| match check_param_name(field.name) {
        Ok(()) => Ok(field),
        Err(error) => Err(field.wrap_key_error(error)),
    };
    parent.table()?.fields().map(checked).collect()
}

fn params(parent: &Field<'_>) -> Result<Params, ConfigError> {
    param_fields(parent)?.iter().map(|field| Ok((field.name, field.to_value()?))).collect()
}

fn values(field: &Field<'_>) -> Result<Vec<Value>, ConfigError> {
    if let Some(inner) = field.table().ok().and_then(|table| table.fields().next()) {
        let help = format!("put a name with a dot in quotes: \"{}.{}\"", field.name, inner.name);
        return Err(field.key_error(format!("`{}` must be a list, not a table", field.name), help));
    }
    let items = field.items()?;
    if items.is_empty() {
        return Err(field.error(format!("`{}` has no values", field.name), "list at least one"));
    }
    items.iter().map(Field::to_value).collect()
}

fn grid(job: &Table<'_>) -> Result<Grid, ConfigError> {
    let mut grid = Grid::default();
    let mut varied = HashSet::new();
    let mut add = |axis: Axis, field: &Field<'_>| {
        if let Some(name) = axis.names().into_iter().find(|name| !varied.insert(name.to_string())) {
            let help = "keep it in only one of `grid`, `zip` and `configs`";
            return Err(field.key_error(format!("`{name}` is varied in two places"), help));
        }
        grid.axes.push(axis);
        Ok(())
    };
    for field in job.fields() {
        match field.name {
            "defaults" => grid.defaults = params(&field)?,
            "grid" => {
                for param in param_fields(&field)? {
                    add(axis(&param)?, &param)?;
                }
            }
            "zip" => {
                for group in field.one_or_more() {
                    add(zipped(&group)?, &group)?;
                }
            }
            "configs" => add(configs(&field)?, &field)?,
            _ => {}
        }
    }
    Ok(grid)
}

fn axis(field: &Field<'_>) -> Result<Axis, ConfigError> {
    let axis = match field.string().ok().and_then(|text| Axis::range(field.name, text)) {
        Some(range) => range,
        None => Axis::values(field.name, values(field)?),
    };
    axis.map_err(|error| field.wrap_error(error))
}

/// Reads one `zip` table, whose lists vary together.
fn zipped(group: &Field<'_>) -> Result<Axis, ConfigError> {
    let mut rows: Vec<Params> = Vec::new();
    for field in param_fields(group)? {
        let column = values(&field)?;
        if !rows.is_empty() && rows.len() != column.len() {
            let have = count(column.len(), "value");
            let others = rows.len();
            return Err(field.error(
                format!("`{}` has {have}, and those before it have {others}", field.name),
                "zipped lists must be equally long; for every combination, use `grid`",
            ));
        }
        rows.resize(column.len(), Params::default());
        for (row, value) in rows.iter_mut().zip(column) {
            row.set(field.name, value);
        }
    }
    distinct_rows(rows, group)
}

fn configs(field: &Field<'_>) -> Result<Axis, ConfigError> {
    distinct_rows(field.items()?.iter().map(params).collect::<Result<_, _>>()?, field)
}

/// Makes an axis of the rows, or fails if there are none or one is repeated.
fn distinct_rows(rows: Vec<Params>, field: &Field<'_>) -> Result<Axis, ConfigError> {
    if rows.is_empty() {
        return Err(field.error(format!("`{}` is empty", field.name), "fill it in, or remove it"));
    }
    let mut seen = HashSet::new();
    match rows.iter().find(|row| !seen.insert(row.identity())) {
        Some(row) => Err(field.key_error(
            format!("`{}` has {row} twice", field.name),
            "remove one; to repeat a configuration, raise `reps`",
        )),
        None => Ok(Axis::Rows(rows)),
    }
}
