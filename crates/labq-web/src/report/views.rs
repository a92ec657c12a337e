//! Computes the views that a report offers. Their number grows with the metrics and with the
//! parameters, but never with pairs of metrics.

use labq_core::UserError;
use labq_view::effects::Effects;
use labq_view::study::Study;
use labq_view::summary::{Options, Pick};
use labq_view::words::{is_among, words};
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::Report;
use crate::results;

/// The limits for each table, so that a large sweep makes a file that still opens quickly.
const MOST_CURVES: usize = 100;
const MOST_GROUPS: usize = 100;
/// The limit for a table that is pooled over a parameter, unless the report opens with it.
const MOST_POOLED_CURVES: usize = 10;
/// The most metrics that may choose the step, unless the user names one.
const MOST_CHOOSERS: usize = 2;
const VALIDATION: &str = "val valid validation eval dev";

/// The data of a report, as texts of JSON.
#[derive(Debug, Default)]
pub struct Views {
    /// A job, a metric, `by` and `over`, a table for each pick, and the curves.
    pub views: Vec<String>,
    /// A job, a metric, and the effects for each pick.
    pub effects: Vec<String>,
}

impl Views {
    /// Adds all views of a study, and returns the study's outline.
    pub fn add(&mut self, report: &Report, study: &Study) -> Result<Json, UserError> {
        let known = study.metrics_in_order();
        let is_held = |metric: &&str| {
            let mut asked = report.tables.iter().flatten().chain(&report.at);
            report.tables.is_empty() || asked.any(|it| it == metric)
        };
        let metrics: Vec<&str> = known.iter().copied().filter(is_held).collect();
        let choosers = choosers(report, study, &metrics);
        let picks = [vec![Pick::Last, Pick::Best], choosers.clone()].concat();
        let options = |metric: &str| -> Vec<Options> {
            let of_pick = |pick: &Pick| results::options(pick.clone(), study.goal(metric), false);
            picks.iter().map(of_pick).collect()
        };

        let mut outline = results::outline(study);
        let (by, over) = (report.by.join(","), study.over.join(","));
        // With `by`, the other parameters are pooled anyway.
        let opening = (by.as_str(), if by.is_empty() { over.as_str() } else { "" });
        let all_varying = study.varying().join(",");
        let poolings = outline["poolings"].take();
        let poolings = poolings.as_array().into_iter().flatten().filter_map(Json::as_str);
        let groupings = study.varying().into_iter().chain([all_varying.as_str()]);
        let others = groupings.map(|by| (by, "")).chain(poolings.map(|over| ("", over)));
        let plain_count = results::groups(study, "", "")?.len();
        let mut shapes = Vec::new();
        for shape @ (by, over) in [("", ""), opening].into_iter().chain(others) {
            let groups = results::groups(study, by, over)?;
            let is_needed = shape == ("", "") || shape == opening;
            let is_useful = groups.len() != plain_count && groups.len() <= MOST_GROUPS;
            if shapes.contains(&shape) || !(is_needed || is_useful) {
                continue;
            }
            shapes.push(shape);
            let most = if is_needed || over.is_empty() { MOST_CURVES } else { MOST_POOLED_CURVES };
            for &metric in &metrics {
                let table = |options| results::table(study, metric, &groups, &options);
                let tables: Vec<_> =
                    options(metric).into_iter().map(table).collect::<Result<_, _>>()?;
                let best = tables.iter().flat_map(|table| table.rows.iter().take(most));
                let keys = best.map(|row| row.key.as_str()).collect();
                let traces = results::traces(metric, &groups, &keys);
                self.views.push(text(study, &(&study.job, metric, shape, &tables, traces))?);
            }
        }
        for &metric in &metrics {
            let of = |options| Effects::of(study, metric, &options, study.counts_cancelled);
            let effects: Vec<_> = options(metric).into_iter().map(of).collect::<Result<_, _>>()?;
            self.effects.push(text(study, &(&study.job, metric, effects))?);
        }

        let mut first_table = report.tables.first().cloned().unwrap_or_default();
        first_table.retain(|metric| known.contains(&metric.as_str()));
        let (mut groupings, mut poolings): (Vec<&str>, Vec<&str>) = shapes.into_iter().unzip();
        groupings.retain(|by| !by.is_empty());
        poolings.retain(|over| !over.is_empty());
        if let Some(goals) = outline["goals"].as_object_mut() {
            goals.retain(|metric, _| metrics.contains(&metric.as_str()));
        }
        outline["metrics"] = json!(metrics);
        outline["groupings"] = json!(groupings);
        outline["poolings"] = json!(poolings);
        outline["choosers"] = choosers.iter().filter_map(Pick::metric).collect();
        outline["counts_cancelled"] = json!(study.counts_cancelled);
        outline["opening"] =
            json!({"by": opening.0, "over": opening.1, "at": report.at, "metrics": first_table});
        Ok(outline)
    }
}

/// Returns the picks by another metric: that of `--at`, or else the first validation metrics.
fn choosers(report: &Report, study: &Study, metrics: &[&str]) -> Vec<Pick> {
    let is_wanted = |metric: &&&str| match &report.at {
        Some(at) => at == **metric,
        None => words(metric).iter().any(|word| is_among(word, VALIDATION)),
    };
    let pick =
        |metric: &&str| Some(Pick::At { metric: (*metric).to_owned(), goal: study.goal(metric)? });
    metrics.iter().filter(is_wanted).filter_map(pick).take(MOST_CHOOSERS).collect()
}

fn text(study: &Study, value: &impl Serialize) -> Result<String, UserError> {
    serde_json::to_string(value).map_err(|error| {
        UserError::new(format!("cannot write {}: {error}", study.job), "leave it out")
    })
}
