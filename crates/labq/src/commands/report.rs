//! `labq report`.

use std::path::PathBuf;

use jiff::Timestamp;
use labq_core::text::{first_few, printable};
use labq_store::files;
use labq_store::metrics::Extent;
use labq_view::study::Study;
use labq_view::verdict::how_to_declare;
use labq_web::Report;

use crate::failure::{Outcome, Result, refuse};
use crate::results_scope::{HOW_TO_REPORT, Scope, metrics_of_tables, needs_goal};
use crate::{clock, private_values, provenance, ui};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Jobs, configurations or runs [default: all]
    #[arg(value_name = "JOB")]
    names: Vec<String>,
    /// The folder for its index.html
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Its heading [default: the names of the jobs]
    #[arg(long)]
    title: Option<String>,
    /// Parameters whose values must not show
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    hide: Vec<String>,
    /// The metrics to include; `-m a,b` opens with both in one table [default: all]
    #[arg(short, long = "metric", value_name = "NAME")]
    metrics: Vec<String>,
    /// Open with each run's value at the step where this metric was best, ranked by this metric
    #[arg(long, value_name = "METRIC")]
    at: Option<String>,
    #[command(flatten)]
    scope: Scope,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let path = std::path::absolute(self.output.join("index.html"))?;
        let existing = files::read_limited(&path, files::limits::RESULT);
        if path.exists() && !existing.is_ok_and(|html| Report::is_report(&html)) {
            let message = format!("{} is there already, and is no report", ui::path(&path));
            return refuse(message, "move it away, or give -o another folder");
        }
        let mut studies = self.studies()?;
        for name in &self.hide {
            // A mistyped name must not publish the parameter.
            if let Some(first) = studies.first()
                && studies.iter().all(|study| study.check_parameter(name).is_err())
            {
                first.check_parameter(name)?;
            }
        }
        let tables = metrics_of_tables(&mut studies, &self.metrics, self.at.as_deref())?;
        self.keep_jobs_with_metrics(&mut studies, &tables)?;
        let report = Report {
            title: self.title,
            date: clock::local(Timestamp::now()).strftime("%Y-%m-%d").to_string(),
            studies,
            by: self.scope.by,
            at: self.at,
            tables,
            private: private_values::gather(self.hide)?,
        };
        let (html, hidden) = report.html()?;
        fs_err::create_dir_all(files::parent(&path))?;
        files::real_fs().replace(&path, html.as_bytes())?;
        provenance::note_export(&path);
        if !hidden.is_empty() {
            let names = printable(&first_few(hidden, 10));
            ui::say(format_args!("Took paths, keys, users or hosts out of {names}."));
        }
        ui::say(format_args!("Wrote {}", ui::path(&path)));
        Ok(Outcome::Success)
    }

    /// Leaves out the jobs that lack the metric of `--at`, or all metrics of `-m`.
    fn keep_jobs_with_metrics(
        &self,
        studies: &mut Vec<Study>,
        tables: &[Vec<String>],
    ) -> Result<()> {
        let lacks_metrics = |study: &mut Study| {
            let known = study.metrics();
            let has = |metric: &String| known.contains(metric.as_str());
            !self.at.iter().all(has) || !(tables.is_empty() || tables.iter().flatten().any(has))
        };
        for study in studies.extract_if(.., lacks_metrics) {
            ui::say(format_args!("{} lacks those metrics, and is left out.", study.job));
        }
        if studies.is_empty() {
            return refuse("no job has all that -m and --at name", "name metrics of one job");
        }
        if let Some(metric) = &self.at
            && studies.iter().any(|study| study.goal(metric).is_none())
        {
            return refuse(needs_goal("--at", &[metric]), how_to_declare(metric));
        }
        Ok(())
    }

    /// Returns the jobs, with only the configurations that meet the conditions.
    fn studies(&self) -> Result<Vec<Study>> {
        let all = self.scope.studies(&self.names, Extent::Whole)?;
        if all.is_empty() {
            return refuse("no run has metrics", HOW_TO_REPORT);
        }
        let mut studies = Vec::new();
        for (study, groups) in self.scope.groups(&all)?.iter().filter(|(_, it)| !it.is_empty()) {
            let kept = groups.iter().flat_map(|group| &group.configurations);
            let mut configurations: Vec<_> = kept.map(|&kept| kept.clone()).collect();
            configurations.sort_by_key(|configuration| configuration.number);
            configurations.dedup_by_key(|configuration| configuration.number);
            studies.push(Study { configurations, ..(*study).clone() });
        }
        if studies.is_empty() {
            return refuse("no configuration meets the conditions", "loosen --where");
        }
        Ok(studies)
    }
}
