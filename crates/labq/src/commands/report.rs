use std::path::PathBuf;

use jiff::Timestamp;
use labq_core::text::{first_few, printable};
use labq_node::environment::Environment;
use labq_store::files;
use labq_store::metrics::Extent;
use labq_store::survey::{Survey, Unrecorded};
use labq_view::study::Study;
use labq_web::Report;

use super::scope::{HOW_TO_REPORT, Scope};
use crate::failure::{Outcome, Result, refuse};
use crate::workspace::Workspace;
use crate::{clock, project, ui};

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
        let existing = files::optional(fs_err::read(&path))?;
        if existing.is_some_and(|html| !Report::has_made(&html)) {
            let message = format!("{} is there already, and is no report", ui::path(&path));
            return refuse(message, "move it away, or give -o another folder");
        }
        let studies = self.studies()?;
        for name in &self.hide {
            // A slip of the pen must not publish it.
            let checks = || studies.iter().map(|study| study.check_parameter(name));
            checks().find(Result::is_ok).or_else(|| checks().next()).transpose()?;
        }
        let report = Report {
            title: self.title.unwrap_or_else(|| first_few(studies.iter().map(|it| &it.job), 3)),
            date: clock::local(Timestamp::now()).strftime("%Y-%m-%d").to_string(),
            studies,
            by: self.scope.by,
            secrets: secrets()?,
            hidden: self.hide,
        };
        let (html, hidden) = report.html()?;
        fs_err::create_dir_all(files::parent(&path))?;
        files::replace(&path, html.as_bytes())?;
        // Or it would count as code, and make every result stale.
        let ignore_file = path.with_file_name(".labqignore");
        if path.starts_with(project::find_root()?) && !files::exists(&ignore_file) {
            files::replace(&ignore_file, b"/index.html\n")?;
        }
        if !hidden.is_empty() {
            let names = printable(&first_few(hidden, 10));
            ui::say(format_args!("Took what looks like a path or a secret out of {names}."));
        }
        ui::say(format_args!("Wrote {}", ui::path(&path)));
        Ok(Outcome::Success)
    }

    /// With only the configurations that meet the conditions.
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
            let (job, goals) = (study.job.clone(), study.goals.clone());
            studies.push(Study { job, configurations, goals });
        }
        if studies.is_empty() {
            return refuse("no configuration meets the conditions", "loosen --where");
        }
        Ok(studies)
    }
}

/// The values, in this shell, of the variables that are secret by their looks or were declared so.
fn secrets() -> Result<Vec<String>> {
    let survey = Survey::take(&Workspace::around_here()?.tree, &Unrecorded::new())?;
    let declared: Vec<String> =
        survey.submissions.values().flat_map(|submission| submission.secret_names()).collect();
    let (_, names) = Environment::own().part(&declared);
    Ok(names.iter().filter_map(|name| std::env::var(name).ok()).collect())
}
