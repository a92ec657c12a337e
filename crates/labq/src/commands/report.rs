//! `labq report`.

use std::path::PathBuf;

use jiff::Timestamp;
use labq_core::text::{first_few, printable};
use labq_store::files;
use labq_store::metrics::Extent;
use labq_view::study::Study;
use labq_web::Report;

use crate::failure::{Outcome, Result, refuse};
use crate::results_scope::{HOW_TO_REPORT, Scope};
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
        let studies = self.studies()?;
        for name in &self.hide {
            // A mistyped name must not publish the parameter.
            if let Some(first) = studies.first()
                && studies.iter().all(|study| study.check_parameter(name).is_err())
            {
                first.check_parameter(name)?;
            }
        }
        let report = Report {
            title: self.title,
            date: clock::local(Timestamp::now()).strftime("%Y-%m-%d").to_string(),
            studies,
            by: self.scope.by,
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
