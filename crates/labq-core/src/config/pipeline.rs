//! The keys `from` and `exclude`, which can only be checked once all jobs are read.

use super::fields::{Field, Table};
use super::{ConfigError, keys};
use crate::job::{LUDWIG_JOB, Sweep, in_dependency_order};
use crate::pipeline::{Best, FROM, described_configurations};
use crate::text::{first_few, printable, suggest};
use crate::value::Params;

/// Reads a job's `from` into `sweep`. `jobs` lists the names of all jobs.
pub fn read_from(table: &Table<'_>, sweep: &mut Sweep, jobs: &[&str]) -> Result<(), ConfigError> {
    let Some(field) = table.get(FROM) else { return Ok(()) };
    let mut named = field.clone();
    if let Ok(inner) = field.table() {
        inner.check_keys(&keys::FROM)?;
        let help = "write it like from = { job = \"tune\", best = 3 }";
        named = inner.get("job").ok_or_else(|| field.error("`from` names no job", help))?;
        let metric = inner.string("metric")?;
        match (inner.number("best", 1)?, inner.get("metric")) {
            (Some(count), _) => sweep.best = Some(Best { count, metric }),
            (None, Some(metric)) => return Err(metric.key_error("`metric` is for `best`", help)),
            (None, None) => {}
        }
    } else if field.is_list() {
        let help = "name one job here, and the others in `after`";
        return Err(field.error("a run comes from only one earlier run", help));
    }
    let name = named.string()?;
    if !jobs.contains(&name) {
        let help = suggest(name, jobs.iter().copied());
        return Err(named.error(format!("there is no job named `{}`", printable(name)), help));
    } else if let Some(each) = table.get("each") {
        let help = "remove one of them; `after` lets a job with `each` wait for another";
        return Err(each.key_error("a job has either `from` or `each`", help));
    } else if let Some(reps) = table.get("reps").filter(|_| sweep.best.is_none()) {
        return Err(reps.key_error(
            format!("this job has one replication for each of those of {name}"),
            format!("set `reps` on {name}, or repeat each run with grid = {{ repeat = \"1..3\" }}"),
        ));
    }
    sweep.job.from = Some(name.to_owned());
    Ok(())
}

/// Joins each job to the one that it comes from, and reads `exclude`. `fields` are the jobs' tables.
pub fn join(fields: &[Field<'_>], sweeps: &mut [Sweep]) -> Result<(), ConfigError> {
    let mut order: Vec<usize> = Vec::new();
    for field in fields {
        let table = field.table()?;
        let link = table.get(FROM).or(table.get("after")).unwrap_or(field.clone());
        let line = in_dependency_order(sweeps, &[field.name]).map_err(|it| link.wrap_error(it))?;
        let positions = line.iter().filter_map(|sweep| position_of(sweeps, &sweep.job.name));
        let unseen: Vec<usize> = positions.filter(|at| !order.contains(at)).collect();
        order.extend(unseen);
    }
    for at in order {
        let table = fields[at].table()?;
        if let Some(field) = table.get(FROM)
            && let Some(from) = sweeps[at].job.from.as_ref().and_then(|it| position_of(sweeps, it))
        {
            sweeps[from].job.has_children |= sweeps[at].best.is_none();
            let earlier = sweeps[from].clone();
            sweeps[at].inherit(&earlier);
            check_from(&field, &mut sweeps[at], &earlier)?;
        }
        if let Some(field) = table.get("exclude") {
            let rule = |item: &Field<'_>| exclusion(item, &sweeps[at], sweeps);
            sweeps[at].grid.exclude =
                field.one_or_more().iter().map(rule).collect::<Result<_, _>>()?;
            if described_configurations(&sweeps[at], sweeps).is_some_and(|left| left.is_empty()) {
                return Err(field.key_error("`exclude` leaves no configuration", "shorten it"));
            }
        }
    }
    Ok(())
}

fn position_of(sweeps: &[Sweep], job: &str) -> Option<usize> {
    sweeps.iter().position(|sweep| sweep.job.name == job)
}

/// Refuses a `from` that does not go with the earlier job, and settles the metric of `best`.
fn check_from(field: &Field<'_>, sweep: &mut Sweep, earlier: &Sweep) -> Result<(), ConfigError> {
    if sweep.parameter_names().contains(&FROM) {
        let message = "with `from`, {from} is the earlier run's files, and no parameter";
        return Err(field.key_error(message, "give that parameter another name"));
    }
    let Some(Best { metric: metric @ None, .. }) = &mut sweep.best else { return Ok(()) };
    if let Some(search) = &earlier.job.search {
        *metric = Some(search.metric.clone());
        return Ok(());
    } else if earlier.goals.len() > 1 {
        let (job, names) = (&earlier.job.name, printable(&first_few(earlier.goals.keys(), 5)));
        let help = "name the one that decides, as in from = { job = …, best = …, metric = \"…\" }";
        return Err(field.error(format!("{job} has goals for {names}"), help));
    }
    *metric = earlier.goals.keys().next().cloned();
    Ok(())
}

/// Reads one table of `exclude`. A name or a value that the job lacks would leave nothing out.
fn exclusion(item: &Field<'_>, sweep: &Sweep, all: &[Sweep]) -> Result<Params, ConfigError> {
    let help = "write it like exclude = [{ optimizer = \"sgd\", lr = 1 }]";
    let table = item.table().map_err(|_| item.error("`exclude` takes tables of values", help))?;
    let earlier = |sweep: &&Sweep| Some(&all[position_of(all, sweep.job.from.as_ref()?)?]);
    let line: Vec<&Sweep> = std::iter::successors(Some(sweep), earlier).collect();
    let mut rule = Params::default();
    for field in table.fields() {
        let (name, value) = (field.name, field.to_value()?);
        let known = sweep.parameter_names();
        // `params.py` has a Ludwig job's parameters, and `-p` may give those of a placeholder.
        let is_open = |it: &&Sweep| it.job.name == LUDWIG_JOB || it.job.mentions(name);
        if !known.contains(&name) && !line.iter().any(is_open) {
            let message = format!("`{}` is no parameter of {}", printable(name), sweep.job.name);
            return Err(field.key_error(message, suggest(name, known)));
        }
        let owners = || line.iter().filter(|it| it.grid.names().contains(&name));
        if owners().next().is_some() && !owners().any(|it| it.grid.has_value(name, &value)) {
            return Err(field.error(
                format!("`{name}` never has the value {}", printable(&value.to_string())),
                "write one of its values, with a table for each, or remove this table",
            ));
        }
        rule.set(name, value);
    }
    if rule.is_empty() {
        return Err(item.error("an empty table would exclude everything", help));
    }
    Ok(rule)
}
