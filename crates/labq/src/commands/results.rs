//! `labq results`.

use labq_core::text::{count, printable, suggest};
use labq_store::metrics::Extent;
use labq_view::comparison::Comparison;
use labq_view::search::Course;
use labq_view::study::{Group, Study};
use labq_view::summary::{Options, Pick, Summary};
use labq_view::table::{self, Cells};
use labq_view::verdict::how_to_declare;
use serde_json::json;

use crate::failure::{Outcome, Result, refuse};
use crate::results_scope::{HOW_TO_REPORT, Scope, metrics_of_tables, needs_goal};
use crate::ui;

const FIGURES: [&str; 4] = ["mean", "sd", "n", "version"];
/// The default number of rows, in the terminal only.
const MOST_ROWS: usize = 40;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Jobs, configurations or runs [default: all]
    #[arg(value_name = "JOB")]
    names: Vec<String>,
    /// The metrics to show; `-m a,b` puts both in one table [default: all]
    #[arg(short, long = "metric", value_name = "NAME")]
    metrics: Vec<String>,
    #[command(flatten)]
    scope: Scope,
    /// Take each run's best value, not its last
    #[arg(long)]
    best: bool,
    /// Take each run's value at the step where this metric was best, and rank by this metric
    #[arg(long, value_name = "METRIC", conflicts_with = "best")]
    at: Option<String>,
    /// Count unfinished runs too, with what they have so far
    #[arg(long)]
    live: bool,
    /// Parameters, mean, sd, n or version; with a - in front, downwards [default: the best first]
    #[arg(short, long, value_name = "KEY", value_delimiter = ',', allow_hyphen_values = true)]
    sort: Vec<String>,
    /// Only the first rows of each metric [default: 40 in a table, and else all]
    #[arg(short = 'n', long, value_name = "ROWS")]
    top: Option<usize>,
    #[arg(short, long, default_value = "table")]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
    #[value(alias = "md")]
    Markdown,
    #[value(alias = "tex")]
    Latex,
    /// Every step of every run, as JSON
    Curves,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let picks_a_step = self.best || self.at.is_some();
        let shapes_rows = self.top.is_some() || !self.sort.is_empty() || self.scope.pools();
        if self.format == Format::Curves && (picks_a_step || shapes_rows) {
            return refuse(
                "`-f curves` gives every step of every run, and has no rows to pool or rank",
                "drop --best, --at, --by, --over, -n and --sort, or use `labq plot METRIC --json`",
            );
        }
        let extent = if picks_a_step || self.format == Format::Curves {
            Extent::Whole
        } else {
            Extent::Last
        };
        let mut studies = self.scope.studies(&self.names, extent)?;
        let tables = metrics_of_tables(&mut studies, &self.metrics, self.at.as_deref())?;
        let groups = self.scope.groups(&studies)?;
        let format = if self.json { Format::Json } else { self.format };
        if studies.is_empty() {
            ui::say(format_args!("No run has metrics. To get some, {HOW_TO_REPORT}."));
        } else if groups.iter().all(|(_, groups)| groups.is_empty()) {
            ui::say("No configuration meets the conditions.");
        }
        if format == Format::Curves {
            return self.curves(&groups, &tables);
        }

        let mut comparisons = self.comparisons(&groups, &tables)?;
        self.sort(&mut comparisons, &groups)?;
        let courses: Vec<Course<'_>> =
            groups.iter().filter_map(|(study, groups)| Course::of_search(study, groups)).collect();
        let remarks = comparisons.iter().map(|it| self.remarks(it) + &by_parameter(it, &courses));
        let remarks: Vec<String> = remarks.collect();
        let most = self.top.unwrap_or(if format == Format::Table { MOST_ROWS } else { usize::MAX });
        for comparison in &mut comparisons {
            comparison.truncate(most);
        }
        let summaries: Vec<&Summary> = comparisons.iter().flat_map(Comparison::summaries).collect();
        let parts: Vec<String> = match format {
            Format::Json | Format::Curves => {
                let rows: Vec<_> = summaries.iter().flat_map(|it| it.json_rows()).collect();
                let mut json = json!({"rows": rows});
                if !courses.is_empty() {
                    json["searches"] = courses.iter().map(Course::json).collect();
                }
                ui::json(&json)?;
                Vec::new()
            }
            Format::Csv => vec![table::csv(&summaries)],
            Format::Markdown => comparisons.iter().map(table::markdown).collect(),
            Format::Latex => comparisons.iter().map(table::latex).collect(),
            Format::Table => comparisons
                .iter()
                .zip(remarks)
                .map(|(comparison, remarks)| terminal_table(comparison) + &remarks)
                .collect(),
        };
        if !parts.is_empty() {
            ui::result(parts.join("\n\n"))?;
        }
        Ok(Outcome::Success)
    }

    /// Returns how a job's values are picked, or `None` if the job lacks the metric of `--at`.
    fn pick(&self, study: &Study) -> Result<Option<Pick>> {
        let Some(metric) = &self.at else {
            return Ok(Some(if self.best { Pick::Best } else { Pick::Last }));
        };
        if !study.metrics().contains(metric.as_str()) {
            ui::say(format_args!("{} has no `{}`, and is left out.", study.job, printable(metric)));
            return Ok(None);
        }
        match study.goal(metric) {
            Some(goal) => Ok(Some(Pick::At { metric: metric.clone(), goal })),
            None => refuse(needs_goal("--at", &[metric]), how_to_declare(metric)),
        }
    }

    fn comparisons(
        &self,
        groups: &[(&Study, Vec<Group<'_>>)],
        tables: &[Vec<String>],
    ) -> Result<Vec<Comparison>> {
        let (mut comparisons, mut without_goal) = (Vec::new(), Vec::new());
        for (study, groups) in groups.iter().filter(|(_, groups)| !groups.is_empty()) {
            let Some(pick) = self.pick(study)? else { continue };
            let options = Options { pick, is_live: self.live, goal: None };
            for metrics in tables_of(study, tables) {
                let lacking = metrics.iter().find(|metric| study.goal(metric).is_none());
                match lacking {
                    Some(metric) if self.best => without_goal.push(*metric),
                    _ => comparisons.extend(Comparison::new(study, &metrics, groups, &options)),
                }
            }
        }
        if let Some(metric) = without_goal.first() {
            let reason = needs_goal("--best", &without_goal);
            if comparisons.is_empty() || !self.metrics.is_empty() {
                return refuse(reason, how_to_declare(metric));
            }
            ui::warn(format_args!("{reason}, which it leaves out; {}", how_to_declare(metric)));
        }
        Ok(comparisons)
    }

    fn sort(
        &self,
        comparisons: &mut [Comparison],
        groups: &[(&Study, Vec<Group<'_>>)],
    ) -> Result<()> {
        let mut known: Vec<&str> =
            groups.iter().flat_map(|(study, _)| study.parameters()).collect();
        known.extend(FIGURES);
        for written in self.sort.iter().rev() {
            let (key, is_descending) =
                written.strip_prefix('-').map_or((&**written, false), |key| (key, true));
            if !groups.is_empty() && !known.contains(&key) {
                return refuse(
                    format!("there is no column `{}`", printable(key)),
                    printable(&suggest(key, known)),
                );
            }
            for comparison in comparisons.iter_mut() {
                comparison.sort_by(key, is_descending);
            }
        }
        Ok(())
    }

    /// Returns the lines below a table.
    fn remarks(&self, comparison: &Comparison) -> String {
        let rows = || comparison.summaries().iter().flat_map(|summary| &summary.rows);
        let hidden = comparison.first().rows.len().saturating_sub(self.top.unwrap_or(MOST_ROWS));
        let mut lines = Vec::new();
        if hidden > 0 {
            lines.push(ui::dim(format_args!("and {}; -n shows more", count(hidden, "other row"))));
        }
        if let Some(verdict) = &comparison.verdict {
            lines.push(verdict.text().to_owned());
        }
        if !self.live && rows().any(|row| row.unfinished > 0) {
            lines.push(ui::dim("Unfinished runs do not count; with --live they do."));
        }
        if !self.scope.cancelled && rows().any(|row| row.cancelled_left_out > 0) {
            lines.push(ui::dim("Cancelled runs do not count; with --cancelled they do."));
        }
        if let Some(at) = &self.at
            && rows().any(|row| row.without > row.cancelled_left_out)
        {
            lines.push(ui::dim(printable(&format!(
                "With --at, a run must report both metrics at that very step. For a metric that is \
                 measured only once, use -m {at},{} --best.",
                comparison.first().metric
            ))));
        }
        lines.iter().map(|line| format!("\n{line}")).collect()
    }

    fn curves(
        &self,
        groups: &[(&Study, Vec<Group<'_>>)],
        tables: &[Vec<String>],
    ) -> Result<Outcome> {
        // JSON has no NaN and no infinities, and Python's `float` reads these words.
        let number =
            |value: f64| if value.is_finite() { json!(value) } else { json!(value.to_string()) };
        let mut curves = Vec::new();
        for (study, groups) in groups {
            let metrics = tables_of(study, tables).concat();
            let mut members: Vec<_> = groups.iter().flat_map(Group::members).collect();
            members.sort_by_key(|(_, run)| &run.id);
            for (configuration, run) in members {
                for (metric, curve) in
                    run.curves.iter().filter(|(name, _)| metrics.contains(&name.as_str()))
                {
                    let (steps, values): (Vec<f64>, Vec<_>) =
                        curve.points().iter().map(|&(step, value)| (step, number(value))).unzip();
                    curves.push(json!({
                        "run": run.id,
                        "job": study.job,
                        "params": configuration.params.to_plain_json(),
                        "rep": run.id.rep,
                        "state": run.state,
                        "version": run.version,
                        "metric": metric,
                        "steps": steps,
                        "values": values,
                    }));
                }
            }
        }
        ui::result(json!({"curves": curves}))?;
        Ok(Outcome::Success)
    }
}

/// Returns the metrics of each table that a job gets. By default, each metric has a table.
fn tables_of<'a>(study: &'a Study, asked: &'a [Vec<String>]) -> Vec<Vec<&'a str>> {
    if asked.is_empty() {
        return study.metrics_in_order().into_iter().map(|metric| vec![metric]).collect();
    }
    let known = study.metrics();
    let own = |table: &'a Vec<String>| {
        table.iter().map(String::as_str).filter(|it| known.contains(it)).collect()
    };
    asked.iter().map(own).collect()
}

/// Renders how each parameter does, below the table of a search's own metric.
fn by_parameter(comparison: &Comparison, courses: &[Course<'_>]) -> String {
    let Summary { job, metric, .. } = comparison.first();
    let own = courses.iter().find(|it| it.study.job == *job && it.metric() == metric);
    let Some(course) = own else { return String::new() };
    let (header, rows) = course.by_parameter();
    let mut title = "By parameter, at the last step".to_owned();
    if course.fixed.names().next().is_some() {
        title += &printable(&format!(", of the runs with {}", course.fixed));
    }
    format!("\n\n{}\n{}", ui::dim(title), ui::table(&header, rows))
}

/// Renders a table for the terminal, with its figures aligned on the right.
fn terminal_table(comparison: &Comparison) -> String {
    let mut cells = Cells::of(comparison);
    for column in cells.figures.clone() {
        let rows = cells.rows.iter().chain([&cells.header]);
        let width = rows.map(|row| row[column].chars().count()).max().unwrap_or(0);
        for row in cells.rows.iter_mut().chain([&mut cells.header]) {
            row[column] = format!("{:>width$}", row[column]);
        }
    }
    let header: Vec<&str> = cells.header.iter().map(String::as_str).collect();
    format!("{}\n{}", ui::dim(table::title(comparison)), ui::table(&header, cells.rows.clone()))
}
