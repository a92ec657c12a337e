//! `labq results`.

use labq_core::text::{count, first_few, printable, suggest};
use labq_store::metrics::Extent;
use labq_view::study::{Group, Study};
use labq_view::summary::{Options, Summary};
use labq_view::table::{self, Cells};
use labq_view::verdict::{Verdict, how_to_declare};
use serde_json::json;

use crate::failure::{Outcome, Result, refuse};
use crate::results_scope::{HOW_TO_REPORT, Scope, check_metric};
use crate::ui;

const FIGURES: [&str; 4] = ["mean", "sd", "n", "version"];
/// The default number of rows, in the terminal only.
const MOST_ROWS: usize = 40;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Jobs, configurations or runs [default: all]
    #[arg(value_name = "JOB")]
    names: Vec<String>,
    /// The metrics to show [default: all]
    #[arg(short, long = "metric", value_name = "NAME")]
    metrics: Vec<String>,
    #[command(flatten)]
    scope: Scope,
    /// Take each run's best value, not its last
    #[arg(long)]
    best: bool,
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
        let shapes_rows =
            self.best || self.top.is_some() || !self.sort.is_empty() || !self.scope.by.is_empty();
        if self.format == Format::Curves && shapes_rows {
            return refuse(
                "`-f curves` gives every step of every run, and has no rows to pool or rank",
                "drop --best, --by, -n and --sort, or use `labq plot METRIC --json`",
            );
        }
        let extent =
            if self.best || self.format == Format::Curves { Extent::Whole } else { Extent::Last };
        let studies = self.scope.studies(&self.names, extent)?;
        for metric in &self.metrics {
            check_metric(&studies, metric)?;
        }
        let groups = self.scope.groups(&studies)?;
        let format = if self.json { Format::Json } else { self.format };
        if studies.is_empty() {
            ui::say(format_args!("No run has metrics. To get some, {HOW_TO_REPORT}."));
        } else if groups.iter().all(|(_, groups)| groups.is_empty()) {
            ui::say("No configuration meets the conditions.");
        }
        if format == Format::Curves {
            return self.curves(&groups);
        }

        let mut summaries = self.summaries(&groups)?;
        let remarks: Vec<String> = summaries.iter().map(|summary| self.remarks(summary)).collect();
        let most = self.top.unwrap_or(if format == Format::Table { MOST_ROWS } else { usize::MAX });
        for summary in &mut summaries {
            summary.rows.truncate(most);
        }
        let parts: Vec<String> = match format {
            Format::Json | Format::Curves => {
                let rows: Vec<_> = summaries.iter().flat_map(Summary::json_rows).collect();
                ui::json(&json!({"rows": rows}))?;
                Vec::new()
            }
            Format::Csv => vec![table::csv(&summaries)],
            Format::Markdown => summaries.iter().map(table::markdown).collect(),
            Format::Latex => summaries.iter().map(table::latex).collect(),
            Format::Table => summaries
                .iter()
                .zip(remarks)
                .map(|(s, remarks)| terminal_table(s) + &remarks)
                .collect(),
        };
        if !parts.is_empty() {
            ui::result(parts.join("\n\n"))?;
        }
        Ok(Outcome::Success)
    }

    fn metrics_of<'a>(&'a self, study: &'a Study) -> Vec<&'a str> {
        let known = study.metrics();
        if self.metrics.is_empty() {
            return known.into_iter().collect();
        }
        self.metrics.iter().map(String::as_str).filter(|name| known.contains(name)).collect()
    }

    fn summaries(&self, groups: &[(&Study, Vec<Group<'_>>)]) -> Result<Vec<Summary>> {
        let (mut summaries, mut without_goal) = (Vec::new(), Vec::new());
        for (study, groups) in groups.iter().filter(|(_, groups)| !groups.is_empty()) {
            for metric in self.metrics_of(study) {
                let goal = study.goal(metric);
                if self.best && goal.is_none() {
                    without_goal.push(metric);
                } else {
                    let options = Options { takes_best: self.best, is_live: self.live, goal };
                    summaries.push(Summary::new(&study.job, metric, groups, options));
                }
            }
        }
        if let Some(metric) = without_goal.first() {
            let names = printable(&first_few(&without_goal, 5));
            let reason =
                format!("--best needs to know whether lower or higher is better for {names}");
            if summaries.is_empty() || !self.metrics.is_empty() {
                return refuse(reason, how_to_declare(metric));
            }
            ui::warn(format_args!("{reason}, which it leaves out; {}", how_to_declare(metric)));
        }
        summaries.iter_mut().for_each(Summary::sort_best_first);
        if groups.is_empty() {
            return Ok(summaries);
        }
        for written in self.sort.iter().rev() {
            let (key, is_descending) =
                written.strip_prefix('-').map_or((&**written, false), |key| (key, true));
            let mut known: Vec<&str> =
                groups.iter().flat_map(|(study, _)| study.parameters()).collect();
            known.extend(FIGURES);
            if !known.contains(&key) {
                return refuse(
                    format!("there is no column `{}`", printable(key)),
                    printable(&suggest(key, known)),
                );
            }
            for summary in &mut summaries {
                summary.sort_by(key, is_descending);
            }
        }
        Ok(summaries)
    }

    /// Returns the lines below a table.
    fn remarks(&self, summary: &Summary) -> String {
        let hidden = summary.rows.len().saturating_sub(self.top.unwrap_or(MOST_ROWS));
        let has_unfinished = !self.live && summary.rows.iter().any(|row| row.unfinished > 0);
        let mut lines = Vec::new();
        if hidden > 0 {
            lines.push(ui::dim(format_args!("and {}; -n shows more", count(hidden, "other row"))));
        }
        if let Some(verdict) = Verdict::of(summary) {
            lines.push(verdict.text().to_owned());
        }
        if has_unfinished {
            lines.push(ui::dim("Unfinished runs do not count; with --live they do."));
        }
        lines.iter().map(|line| format!("\n{line}")).collect()
    }

    fn curves(&self, groups: &[(&Study, Vec<Group<'_>>)]) -> Result<Outcome> {
        // JSON has no NaN and no infinities, and Python's `float` reads these words.
        let number =
            |value: f64| if value.is_finite() { json!(value) } else { json!(value.to_string()) };
        let mut curves = Vec::new();
        for (study, groups) in groups {
            let metrics = self.metrics_of(study);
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

/// Renders a summary for the terminal, with its figures aligned on the right.
fn terminal_table(summary: &Summary) -> String {
    let mut cells = Cells::of(summary);
    for column in
        (0..cells.header.len()).filter(|&column| cells.is_figure(column)).collect::<Vec<_>>()
    {
        let width = cells
            .rows
            .iter()
            .chain([&cells.header])
            .map(|row| row[column].len())
            .max()
            .unwrap_or(0);
        for row in cells.rows.iter_mut().chain([&mut cells.header]) {
            row[column] = format!("{:>width$}", row[column]);
        }
    }
    let header: Vec<&str> = cells.header.iter().map(String::as_str).collect();
    format!("{}\n{}", ui::dim(table::title(summary)), ui::table(&header, cells.rows.clone()))
}
