use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::Timestamp;
use labq_core::text::{first_few, printable};
use labq_node::environment::Environment;
use labq_node::sys;
use labq_store::files;
use labq_store::metrics::Extent;
use labq_store::project_state::{ProjectState, Unrecorded};
use labq_view::study::Study;
use labq_web::{KnownPrivate, Report};

use super::scope::{HOW_TO_REPORT, Scope};
use crate::failure::{Outcome, Result, refuse};
use crate::project::Project;
use crate::workspace::Workspace;
use crate::{clock, project, provenance, ui};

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
            // A slip of the pen must not publish it.
            let checks = || studies.iter().map(|study| study.check_parameter(name));
            checks().find(Result::is_ok).or_else(|| checks().next()).transpose()?;
        }
        let report = Report {
            title: self.title,
            date: clock::local(Timestamp::now()).strftime("%Y-%m-%d").to_string(),
            studies,
            by: self.scope.by,
            private: private(self.hide)?,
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

/// The secrets in this shell, and every user and host that the project has to do with.
fn private(parameters: Vec<String>) -> Result<KnownPrivate> {
    let workspace = Workspace::around_here()?;
    let project_state = ProjectState::read(&workspace.store, &Unrecorded::new())?;
    let mut private =
        KnownPrivate { secrets: secrets(&project_state), parameters, ..KnownPrivate::default() };
    private.users.extend([sys::user_name(), workspace.person]);
    private.users.extend(["USER", "LOGNAME"].iter().flat_map(std::env::var));

    let mut addresses = BTreeSet::from([sys::host_name()]);
    let settings = Project::around_here().map(|project| project.settings);
    let targets = settings.or_else(|_| project::user_settings()).unwrap_or_default().targets;
    addresses.extend(targets.into_values().flat_map(|it| it.hosts).map(|host| host.address));
    for submission in project_state.submissions.values() {
        private.users.insert(submission.user.clone());
        addresses.insert(submission.owner.host.clone());
        let host_setups = submission.remote.iter().flat_map(|remote| &remote.host_setups);
        addresses.extend(host_setups.map(|host_setup| host_setup.host.address.clone()));
    }
    addresses
        .extend(project_state.inventory.runs().filter_map(|found| found.run.origin.host.clone()));
    for address in &addresses {
        let (user, host) = address.rsplit_once('@').unwrap_or(("", address));
        private.users.insert(user.to_owned());
        let short = host.split('.').next().unwrap_or(host);
        private.hosts.extend([host, short].map(str::to_owned));
    }
    Ok(private)
}

/// The values, in this shell, of the variables that are secret by their looks or were declared so.
fn secrets(project_state: &ProjectState) -> Vec<String> {
    let declared: Vec<String> = project_state
        .submissions
        .values()
        .flat_map(|submission| submission.secret_names())
        .collect();
    let (_, names) = Environment::own().part(&declared);
    names.iter().filter_map(|name| std::env::var(name).ok()).collect()
}
