//! `labq plot`.

use std::path::{Path, PathBuf};

use labq_core::text::{count, first_few, printable};
use labq_core::value::Value;
use labq_store::files;
use labq_store::metrics::Extent;
use labq_view::chart::{Chart, Line, PALETTE, Page, png, svg};
use labq_view::search::{Course, how_to_confirm};
use labq_view::study::{Group, Study, has_versions};
use labq_view::{summary, table};
use serde_json::json;

use crate::failure::{Outcome, Result, refuse};
use crate::results_scope::{Scope, check_metric};
use crate::value_parsers::positive;
use crate::{provenance, ui};

const STEP: &str = "step";
const MOST_POINTS: usize = 1500;
const DOTS_PER_INCH: f32 = 300.0;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The metric to draw
    metric: String,
    /// Jobs, configurations or runs [default: all]
    #[arg(value_name = "JOB")]
    names: Vec<String>,
    #[command(flatten)]
    scope: Scope,
    /// Draw each run's last value against this parameter; `step` draws a search's curves
    #[arg(long, value_name = "KEY")]
    against: Option<String>,
    /// Write a .svg or a .png, instead of drawing in the terminal
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How many of the best curves to draw [default: 7 in the terminal, and 14 in a file]
    #[arg(short = 'n', long, value_name = "CURVES", value_parser = positive())]
    top: Option<u32>,
    /// A logarithmic axis for the values
    #[arg(long, help_heading = "Looks")]
    log: bool,
    /// The range of the values
    #[arg(long, value_name = "LOW,HIGH", value_parser = range, allow_hyphen_values = true, help_heading = "Looks")]
    range: Option<(f64, f64)>,
    /// A line above the plot
    #[arg(long, help_heading = "Looks")]
    title: Option<String>,
    /// What the steps are [default: step]
    #[arg(long, value_name = "TEXT", help_heading = "Looks")]
    xlabel: Option<String>,
    /// What the values are [default: the metric]
    #[arg(long, value_name = "TEXT", help_heading = "Looks")]
    ylabel: Option<String>,
    /// The size of a file's plot in inches, without its legend
    #[arg(long, value_name = "WxH", default_value = "5.5x3.2", value_parser = page, help_heading = "Looks")]
    size: Page,
    /// Print the points as JSON
    #[arg(long, conflicts_with = "output")]
    json: bool,
}

fn pair(text: &str, between: char) -> Option<(f64, f64)> {
    let (first, second) = text.split_once(between)?;
    Some((first.trim().parse().ok()?, second.trim().parse().ok()?))
}

fn range(text: &str) -> Result<(f64, f64), &'static str> {
    let is_valid = |&(low, high): &(f64, f64)| low < high && (high - low).is_finite();
    pair(text, ',').filter(is_valid).ok_or("write the lower end first, as in 0,1")
}

fn page(text: &str) -> Result<Page, &'static str> {
    let is_valid =
        |size: &(f64, f64)| [size.0, size.1].iter().all(|inches| (1.5..=30.0).contains(inches));
    let (width, height) =
        pair(text, 'x').filter(is_valid).ok_or("write it like 3.3x2.4, from 1.5 to 30 inches")?;
    Ok(Page { width: width as f32, height: height as f32 })
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let studies = self.scope.studies(&self.names, Extent::Whole)?;
        check_metric(&studies, &self.metric)?;
        let jobs = self.scope.groups(&studies)?;
        let mut charts = match self.scatters(&jobs)? {
            Some(charts) => charts,
            None => {
                vec![Chart { lines: self.lines(jobs)?, x_label: STEP.into(), ..Chart::default() }]
            }
        };
        let is_alone = charts.len() == 1;
        for chart in &mut charts {
            chart.title.clone_from(&self.title);
            chart.y_label = self.ylabel.clone().unwrap_or_else(|| self.metric.clone());
            (chart.is_log, chart.y_range) = (self.log, self.range);
            if let Some(label) = self.xlabel.as_ref().filter(|_| is_alone) {
                chart.x_label.clone_from(label);
            }
        }
        let lines = charts.iter().flat_map(|chart| &chart.lines);
        let means = lines.flat_map(|line| &line.points).map(|point| point.mean);
        if self.log && means.chain(self.range.map(|(low, _)| low)).any(|value| value <= 0.0) {
            ui::warn(
                "a logarithmic axis has no place for zero or less, so such values are cut off",
            );
        }
        match &self.output {
            Some(path) => self.write(&charts, path)?,
            None if self.json => {
                ui::json(&json!({"metric": self.metric, "lines": charts[0].lines}))?
            }
            None => {
                let width = comfy_table::Table::new().width().unwrap_or(100).clamp(30, 160);
                let text = |chart: &Chart| chart.text(width, if is_alone { 23 } else { 13 });
                ui::result(charts.iter().map(text).collect::<Vec<_>>().join("\n\n"))?;
            }
        }
        Ok(Outcome::Success)
    }

    /// Returns the charts with a dot for each run, if those are asked for or the only job is a search
    /// for this metric.
    fn scatters(&self, jobs: &[(&Study, Vec<Group<'_>>)]) -> Result<Option<Vec<Chart>>> {
        let having =
            jobs.iter().filter(|(study, _)| study.metrics().contains(self.metric.as_str()));
        let having: Vec<_> = having.collect();
        let has_only_curves = self.json || self.top.is_some() || self.scope.pools();
        match (self.against.as_deref(), &having[..]) {
            (Some(STEP), _) => Ok(None),
            (Some(name), [(study, groups)]) => {
                study.check_parameter(name)?;
                Ok(Some(vec![Course::new(study, groups, &self.metric).against(name)]))
            }
            (Some(_), _) => {
                let names = first_few(having.iter().map(|(study, _)| &study.job), 5);
                refuse("--against draws one job", format!("name one after the metric: {names}"))
            }
            (None, [(study, groups)]) if !has_only_curves => {
                let course =
                    Course::of_search(study, groups).filter(|it| it.metric() == self.metric);
                let charts = course.map(|course| course.charts());
                // Until a run has ended, there are only curves to see.
                let charts = charts.filter(|all| all.iter().skip(1).any(|it| !it.lines.is_empty()));
                if charts.is_some() {
                    ui::say(format_args!(
                        "{} `--against step` draws the curves.",
                        how_to_confirm(&study.job)
                    ));
                }
                Ok(charts)
            }
            (None, _) => Ok(None),
        }
    }

    /// Picks the curves to draw. They are in the order of their configurations, so that colours
    /// stay as a sweep goes on.
    fn lines(&self, mut jobs: Vec<(&Study, Vec<Group<'_>>)>) -> Result<Vec<Line>> {
        jobs.retain(|(study, _)| study.metrics().contains(self.metric.as_str()));
        let default = match (&self.output, self.json) {
            (_, true) => usize::MAX,
            (Some(_), _) => 2 * PALETTE.len(),
            (None, _) => PALETTE.len(),
        };
        let most = self.top.map_or(default, |top| top as usize);

        // Jobs are not ranked against each other, so they take turns.
        let mut drawn = Vec::new();
        for (job, (study, groups)) in jobs.iter().enumerate() {
            let goal = study.goal(&self.metric);
            if !self.json {
                let metric = printable(&self.metric);
                let direction = table::direction(goal);
                ui::say(format_args!("{}: {metric}; {direction}", study.job));
            }
            let ranking = summary::ranking(groups, &self.metric, goal).into_iter().enumerate();
            drawn.extend(ranking.map(|(rank, (group, row))| (rank, (job, group), row)));
        }
        drawn.sort_by_key(|(rank, ..)| *rank);
        let others = drawn.split_off(most.min(drawn.len()));
        if !others.is_empty() {
            let all = count(most + others.len(), "curve");
            let which = match &jobs[..] {
                _ if jobs.iter().any(|(study, _)| study.goal(&self.metric).is_none()) => {
                    format!("the first {most} of {all}")
                }
                [(_, groups)] if !has_versions(groups) => format!("the best {most} of {all}"),
                _ => format!("{most} of {all}, from the top of each job's table"),
            };
            let mut text = format!("These are {which}; choose with --where, --by or -n.");
            let diverged = others.iter().map(|(.., row)| row).filter(|row| row.diverged > 0);
            let diverged = first_few(diverged.map(|row| &row.params), 3);
            if !diverged.is_empty() {
                text += &format!(" Among the others, {diverged} diverged.");
            }
            ui::say(text);
        }

        drawn.sort_by_key(|(_, position, _)| *position);
        let is_versioned: Vec<bool> = jobs.iter().map(|(_, groups)| has_versions(groups)).collect();
        let mut lines = Vec::new();
        for (_, (job, group), _) in drawn {
            let (study, groups) = &jobs[job];
            let mut group = groups[group].clone();
            if jobs.len() > 1 {
                let own = group.params.iter().map(|(name, value)| (name, value.clone()));
                let name = ("job", Value::Str(study.job.clone()));
                group.params = [name].into_iter().chain(own).collect();
            }
            let Some(line) = Line::of(&group, &self.metric, MOST_POINTS) else { continue };
            lines.push(if is_versioned[job] { line.of_version(group.version) } else { line });
        }
        if lines.is_empty() {
            let message = format!(
                "none of these runs is done or under way with `{}`",
                printable(&self.metric)
            );
            return refuse(message, "loosen --where, add --cancelled, or see `labq status`");
        }
        Ok(lines)
    }

    fn write(&self, charts: &[Chart], path: &Path) -> Result<()> {
        let image = match path.extension().map(|kind| kind.to_ascii_lowercase()) {
            Some(kind) if kind == "svg" => Some(svg(charts, self.size).into_bytes()),
            Some(kind) if kind == "png" => png(charts, self.size, DOTS_PER_INCH),
            _ => {
                let help = "end its name with .svg or .png; `rsvg-convert -f pdf` turns the first into a PDF";
                return refuse(format!("labq cannot write {}", path.display()), help);
            }
        };
        let Some(image) = image else {
            return refuse("the image would be too large", "lower --size or -n");
        };
        let path = std::path::absolute(path)?;
        fs_err::create_dir_all(files::parent(&path))?;
        files::real_fs().replace(&path, &image)?;
        provenance::note_export(&path);
        ui::say(format_args!("Wrote {}", ui::path(&path)));
        Ok(())
    }
}
