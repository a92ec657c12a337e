//! Which parameters matter: each one's share of a metric's variation among the runs.
//!
//! A parameter's share is what it explains beyond all the others, when their effects are taken to
//! add up. So no parameter gets the credit for another that varies along with it.

mod factor;
mod model;
#[cfg(test)]
mod tests;

use labq_core::UserError;
use labq_core::run::State;
use labq_core::text::count;
use serde::Serialize;

use crate::chart::Chart;
use crate::number::Style;
use crate::samples::{Sample, can_be_pooled};
use crate::search::Course;
use crate::study::{Group, Study, has_versions};
use crate::summary::{Options, Row, Summary};
use factor::{Factor, MOST_LEVELS};
use model::Model;

/// The effects of a job's parameters on one metric.
#[derive(Debug, Serialize)]
pub struct Effects {
    /// The varying parameters, with the largest share first.
    pub parameters: Vec<Effect>,
    /// Sentences that say which runs count, and what the shares leave open.
    pub remarks: Vec<String>,
    /// The charts of the job's search, if that is for this metric.
    pub search: Vec<Chart>,
}

/// The effect of one parameter, or of several that only vary together.
#[derive(Debug, Serialize)]
pub struct Effect {
    pub names: Vec<String>,
    /// The share of the variation, from 0 to 1, or `None` if the runs cannot tell.
    pub share: Option<f64>,
    /// Why there is no share, or why it needs care.
    pub caveats: Vec<&'static str>,
    pub levels: Vec<Level>,
}

/// The runs that have one value of a parameter, or one range of its values.
#[derive(Debug, Serialize)]
pub struct Level {
    pub label: String,
    pub n: usize,
    pub mean: Option<f64>,
    /// The mean, as the table would print it.
    pub shown: Option<String>,
    pub diverged: usize,
}

const TOGETHER: &str = "These only vary together, so their effects cannot be told apart.";
const TOO_MANY: &str = "It has too many values to compare.";
const ONE_VALUE: &str = "Fewer than two of its values have results.";
const CONSTANT: &str = "The metric has no variation that can be measured.";
const ENTANGLED: &str = "It changes only when other parameters do, so its own effect is unknown.";
const TOO_FEW: &str = "There are too few runs to tell its effect from noise.";
const CHANCE: &str = "This share may be chance.";

impl Effects {
    /// Finds the effects among the runs of the study's newest version.
    pub fn of(
        study: &Study,
        metric: &str,
        options: &Options,
        counts_cancelled: bool,
    ) -> Result<Self, UserError> {
        let varying: Vec<String> = study.varying().into_iter().map(str::to_owned).collect();
        let mut groups = study.groups_over(&[], &varying, &[])?;
        let course = Course::of_search(study, &groups).filter(|course| course.metric() == metric);
        let search = course.map(|course| course.charts()).unwrap_or_default();
        let mut remarks = Vec::new();
        if study.runs().any(|run| run.state == State::Stopped) {
            remarks.push("Stopped runs do not count, which hides how bad some values are.".into());
        }
        let newest = groups.iter().map(|group| group.version).max().unwrap_or(1);
        if has_versions(&groups) {
            remarks.push(format!("Only version {newest}, the newest, counts."));
        }
        groups.retain(|group| group.version == newest);
        let groups: Vec<Group<'_>> =
            groups.into_iter().map(|group| Group { counts_cancelled, ..group }).collect();
        let mut summary = Summary::new(&study.job, metric, &groups, options);
        summary.rows.retain(|row| row.n() > 0 || row.diverged > 0);
        let (rows, style) = (&summary.rows, summary.style());

        let names = varying.iter().filter(|name| !is_seed(name, rows));
        let (factors, crowded): (Vec<Factor>, Vec<Factor>) =
            Factor::all(names, rows).into_iter().partition(|it| it.labels.len() <= MOST_LEVELS);
        let model = Model::new(&factors, rows);
        let mut parameters = Vec::new();
        for (position, factor) in factors.iter().enumerate() {
            parameters.push(Effect::new(factor, levels(factor, rows, style), &model, position));
        }
        parameters.extend(crowded.into_iter().map(|Factor { names, .. }| Effect {
            names,
            share: None,
            caveats: vec![TOO_MANY],
            levels: Vec::new(),
        }));
        parameters.sort_by(|a, b| b.share.unwrap_or(-1.0).total_cmp(&a.share.unwrap_or(-1.0)));

        let left_out: usize = rows.iter().map(|row| row.diverged + row.sound - row.n()).sum();
        if left_out > 0 {
            remarks.push(format!("Left out: {} that diverged.", count(left_out, "run")));
        }
        remarks.extend(rest(&parameters, &model));
        Ok(Self { parameters, remarks, search })
    }
}

impl Effect {
    fn new(factor: &Factor, levels: Vec<Level>, model: &Model, position: usize) -> Self {
        let own = model.own_part(position);
        let obstacle = if levels.iter().filter(|level| level.n > 0).count() < 2 {
            Some(ONE_VALUE)
        } else if own.freedom == 0 {
            Some(ENTANGLED)
        } else if !model.has_spare_runs() {
            Some(TOO_FEW)
        } else if !own.share.is_finite() {
            Some(CONSTANT)
        } else {
            None
        };
        let mut caveats = Vec::new();
        if factor.names.len() > 1 {
            caveats.push(TOGETHER);
        }
        caveats.extend(obstacle);
        if obstacle.is_none() && model.may_be_chance(own) {
            caveats.push(CHANCE);
        }
        let share = obstacle.is_none().then_some(own.share);
        Self { names: factor.names.clone(), share, caveats, levels }
    }
}

/// Returns whether the parameter only draws new random numbers, so that its effect is noise.
fn is_seed(name: &str, rows: &[Row]) -> bool {
    Sample::named(name) == Some(Sample::Seed)
        && rows.iter().filter_map(|row| row.params.get(name)).all(can_be_pooled)
}

fn levels(factor: &Factor, rows: &[Row], style: Style) -> Vec<Level> {
    let level = |(position, label): (usize, &String)| {
        let own = || {
            let all = rows.iter().zip(&factor.level_of_row);
            all.filter(|(_, level)| **level == position).map(|(row, _)| row)
        };
        let n: usize = own().map(Row::n).sum();
        let parts = own().filter_map(|row| row.stats).map(|it| it.mean * (it.n as f64 / n as f64));
        let mean = parts.reduce(|sum, part| sum + part);
        let diverged = own().map(|row| row.diverged).sum();
        Level { label: label.clone(), n, mean, shown: mean.map(|it| style.show(it)), diverged }
    };
    factor.labels.iter().enumerate().map(level).collect()
}

/// Returns the sentence about the variation that no share covers.
fn rest(parameters: &[Effect], model: &Model) -> Option<String> {
    if !model.is_balanced() {
        let uneven = "The runs do not cover all combinations evenly. So the shares need not add up, \
                      and a value's mean also reflects the other parameters.";
        return Some(uneven.to_owned());
    }
    let shares: Option<f64> = parameters.iter().map(|effect| effect.share).sum();
    let percent = (100.0 * (1.0 - shares?)).round();
    (percent > 0.0 && !parameters.is_empty()).then(|| {
        format!("The other {percent}% comes from seeds, noise, and combinations of parameters.")
    })
}
