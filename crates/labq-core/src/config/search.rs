//! A job's `space` and `search`.

use super::fields::{Field, Table};
use super::{ConfigError, keys};
use crate::goal::Goal;
use crate::grid::{Axis, check_param_name};
use crate::job::Sweep;
use crate::search::{Distribution, MAX_BUDGET, Method, Search, Space};
use crate::text::{printable, suggest, thousands};
use crate::value::Value;

const EXAMPLE_SPACE: &str = "space = { lr = { log = [1e-5, 1e-1] } }";
const EXAMPLE_SEARCH: &str = "search = { metric = \"val_loss\", goal = \"min\", budget = 60 }";
/// Whole numbers up to this are exact as floats, in which the samplers work.
const MAX_WHOLE: f64 = 1e15;

/// The keys that a job which searches cannot have, each with what to do instead.
const CONFLICTS: [(&str, &str); 6] = [
    ("grid", "move its lists into `space`, and fixed values into `defaults`"),
    ("zip", "move its parameters into `space`, and fixed values into `defaults`"),
    ("configs", "move its parameters into `space`, and fixed values into `defaults`"),
    ("exclude", "narrow the space, or have the program fail on those values"),
    ("each", "have the command read the files itself"),
    ("from", "use `after`, and read the earlier results from {after.JOB}"),
];

/// Reads `space` and `search` into a sweep that has everything else.
pub fn read(job: &Table<'_>, sweep: &mut Sweep) -> Result<(), ConfigError> {
    job.subtable("search")?;
    let (space_field, field) = match (job.get("space"), job.get("search")) {
        (None, None) => return Ok(()),
        (Some(space), Some(search)) => (space, search),
        (Some(space), None) => {
            return Err(
                space.key_error("`space` needs a `search`", format!("add {EXAMPLE_SEARCH}"))
            );
        }
        (None, Some(search)) => {
            return Err(
                search.key_error("`search` needs a `space`", format!("add {EXAMPLE_SPACE}"))
            );
        }
    };
    for (key, help) in CONFLICTS {
        if let Some(other) = job.get(key) {
            return Err(other.key_error(format!("a job that searches cannot have `{key}`"), help));
        }
    }
    if let Some(reps) = job.get("reps").filter(|_| sweep.reps > 1) {
        let name = &sweep.job.name;
        return Err(reps.error(
            "a search runs each configuration once",
            format!(
                "repeat the best ones in another job, with from = {{ job = \"{name}\", best = 3 }}"
            ),
        ));
    }

    let space = space(&space_field)?;
    let table = field.table()?;
    table.check_keys(&keys::SEARCH)?;
    let lacks = |key: &str| {
        field.key_error(
            format!("`search` has no `{key}`"),
            format!("write it like {EXAMPLE_SEARCH}"),
        )
    };
    let metric =
        table.string("metric")?.filter(|it| !it.is_empty()).ok_or_else(|| lacks("metric"))?;
    let declared = sweep.goals.get(&metric).copied();
    let goal: Goal = table.parsed("goal")?.or(declared).ok_or_else(|| lacks("goal"))?;
    if let Some(own) = table.get("goal").filter(|_| declared.is_some_and(|it| it != goal)) {
        return Err(own.error("`goals` says the opposite", "keep one of the two"));
    }
    let budget = table.number("budget", 1)?.ok_or_else(|| lacks("budget"))?;
    if let Some(own) = table.get("budget").filter(|_| budget > MAX_BUDGET) {
        let message = format!("a search may have {} configurations", thousands(MAX_BUDGET.into()));
        return Err(own.error(message, "lower `budget`"));
    }
    let stop_early = table.flag("stop_early")?.unwrap_or(false);
    if let Some(own) = table.get("stop_after").filter(|_| !stop_early) {
        return Err(own.key_error("nothing is stopped early", "add stop_early = true"));
    }
    sweep.goals.insert(metric.clone(), goal);
    sweep.job.search = Some(Search {
        method: table.get("method").map(|it| method(&it)).transpose()?.unwrap_or_default(),
        stop_early,
        stop_after: table.number("stop_after", 1)?,
        seed: table.number("seed", 0)?.unwrap_or(0),
        patterns: sweep.metrics.clone(),
        ..Search::new(space, metric, goal, budget)
    });
    Ok(())
}

fn method(field: &Field<'_>) -> Result<Method, ConfigError> {
    match field.string()?.to_lowercase().as_str() {
        "tpe" => Ok(Method::Tpe),
        "random" => Ok(Method::Random),
        other => Err(field.error(
            format!("there is no method `{}`", printable(other)),
            suggest(other, ["tpe", "random"]),
        )),
    }
}

fn space(parent: &Field<'_>) -> Result<Space, ConfigError> {
    let mut space = Space::default();
    for field in parent.table()?.fields() {
        check_param_name(field.name).map_err(|error| field.wrap_key_error(error))?;
        space.set(field.name, distribution(&field)?);
    }
    if space.names().next().is_none() {
        return Err(parent.error("`space` is empty", format!("write it like {EXAMPLE_SPACE}")));
    }
    Ok(space)
}

fn distribution(field: &Field<'_>) -> Result<Distribution, ConfigError> {
    let name = field.name;
    if field.is_list() {
        let values = field.items()?.iter().map(Field::to_value).collect::<Result<Vec<_>, _>>()?;
        if values.is_empty() {
            return Err(field.error(format!("`{name}` has no values"), "list at least one"));
        }
        Axis::values(name, values.clone()).map_err(|error| field.wrap_error(error))?;
        return Ok(Distribution::Choice(values));
    }
    let no_range = || {
        field.error(
            format!("`{name}` must be one range or a list"),
            "write { uniform = [0, 0.5] }, { log = [1e-5, 0.1] }, { int = [2, 8] } or [\"a\", \"b\"]; \
             a fixed value goes in `defaults`",
        )
    };
    let table = field.table().map_err(|_| no_range())?;
    if let Some(inner) = table.fields().find(|inner| inner.table().is_ok()) {
        let help = format!("put a name with a dot in quotes: \"{name}.{}\"", inner.name);
        return Err(field.key_error(format!("`{name}` must be one range or a list"), help));
    }
    table.check_keys(&keys::RANGE)?;
    match &table.fields().collect::<Vec<_>>()[..] {
        [ends] => range(name, ends),
        _ => Err(no_range()),
    }
}

/// Reads a range of the parameter `name`. The field's own name says which kind it is.
fn range(name: &str, field: &Field<'_>) -> Result<Distribution, ConfigError> {
    let (kind, is_whole) = (field.name, field.name.ends_with("int"));
    let refuse =
        |what: &str, help: &str| Err(field.error(format!("the range of `{name}` {what}"), help));
    let number = |item: &Field<'_>| match item.to_value() {
        Ok(Value::Int(number)) => Some(number as f64),
        Ok(Value::Float(number)) => Some(number),
        _ => None,
    };
    let ends: Vec<Option<f64>> = field.one_or_more().iter().map(number).collect();
    let [Some(low), Some(high)] = ends[..] else {
        return refuse(
            "must be two numbers",
            &format!("write it like {kind} = [2, 8], with no quotes"),
        );
    };
    if !(high - low).is_finite() || (is_whole && low.abs().max(high.abs()) > MAX_WHOLE) {
        refuse("is too wide", "give it ends that your program can use")
    } else if low > high {
        refuse("runs backwards", "put the lower end first")
    } else if low == high {
        refuse("has only one value", "put a fixed value in `defaults`")
    } else if kind.starts_with("log") && low <= 0.0 {
        refuse("must lie above 0 on a log scale", "raise its lower end, or use `uniform` or `int`")
    } else if is_whole && (low.fract() != 0.0 || high.fract() != 0.0) {
        refuse("must have whole numbers as its ends", "use `uniform` or `log` for fractions")
    } else {
        Ok(match kind {
            "uniform" => Distribution::Uniform(low, high),
            "log" => Distribution::Log(low, high),
            "int" => Distribution::Int(low as i64, high as i64),
            _ => Distribution::LogInt(low as i64, high as i64),
        })
    }
}
