//! Chooses the results that `results`, `plot` and `report` are about.

use std::collections::BTreeSet;

use labq_core::UserError;
use labq_core::curve::Pattern;
use labq_core::goal::Goal;
use labq_core::run::State;
use labq_core::text::{count, first_few, printable, suggest};
use labq_store::metrics::Extent;
use labq_store::project_state::ProjectState;
use labq_view::filter::Condition;
use labq_view::lists;
use labq_view::study::{Group, Study};

use crate::failure::{Result, refuse};
use crate::metrics_cache::{self, MetricsCache};
use crate::project::{CodeSource, Project};
use crate::provenance::{CurrentInputs, Staleness, Versions};
use crate::value_parsers::with_help;
use crate::workspace::Workspace;
use crate::{selection, ui};

const MOST_COMPLAINTS: usize = 3;
pub const HOW_TO_REPORT: &str = "name its JSON or CSV files in the job's `metric_files`, find \
     values in its log with --pattern 'loss: (?<loss>\\S+)', or have the program append lines like \
     {\"step\": 1, \"loss\": 0.3} to $LABQ_METRICS";

#[derive(Debug, clap::Args)]
pub struct Scope {
    /// Only configurations that meet this, such as lr=0.1,0.01 or 'lr<0.1'
    #[arg(short = 'w', long = "where", value_name = "CONDITION", value_parser = with_help::<Condition>)]
    conditions: Vec<Condition>,
    /// Pool the runs that have the same values of these parameters
    #[arg(long, value_name = "KEY", value_delimiter = ',', visible_alias = "group-by")]
    pub by: Vec<String>,
    /// Pool over these parameters, as over replications
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    over: Vec<String>,
    /// Count cancelled runs too, with what they had when they were stopped
    #[arg(long)]
    pub cancelled: bool,
    /// Whether lower or higher is better, as in hd95=min; without a name, for every metric
    #[arg(long = "goal", value_name = "[METRIC=]min|max", value_parser = with_help::<GoalOption>)]
    goals: Vec<GoalOption>,
    /// Finds metrics in the logs, by groups that are named after them
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    pattern: Vec<Pattern>,
}

/// One `--goal`.
#[derive(Debug, Clone)]
struct GoalOption {
    /// The metric, or `None` for every metric.
    metric: Option<String>,
    goal: Goal,
}

impl std::str::FromStr for GoalOption {
    type Err = UserError;

    fn from_str(text: &str) -> Result<Self, UserError> {
        match text.rsplit_once('=') {
            Some((metric, goal)) => {
                Ok(Self { metric: Some(metric.to_owned()), goal: goal.parse()? })
            }
            None => Ok(Self { metric: None, goal: text.parse()? }),
        }
    }
}

fn pattern(text: &str) -> Result<Pattern, String> {
    Pattern::new(None, text).map_err(|UserError { message, help }| format!("{message}; {help}"))
}

impl Scope {
    /// Whether an option pools configurations.
    pub fn pools(&self) -> bool {
        !self.by.is_empty() || !self.over.is_empty()
    }

    /// Loads the named jobs, configurations or runs, and returns the jobs that have metrics.
    pub fn studies(&self, names: &[String], extent: Extent) -> Result<Vec<Study>> {
        if let Some(name) = self.over.iter().find(|name| self.by.contains(name)) {
            let message = format!("`{}` is in both --by and --over", printable(name));
            return refuse(message, "--by keeps a parameter's values apart, and --over pools them");
        }
        let workspace = Workspace::from_current_dir()?;
        let project_state = workspace.project_state()?;
        let runs = if names.is_empty() {
            metrics_cache::results(&project_state)
        } else {
            selection::named(&project_state, names)?
        };
        let mut metrics_cache = MetricsCache::new(self.pattern.clone(), extent);
        let mut studies = metrics_cache.studies(&workspace, &project_state, &runs)?;
        for complaint in metrics_cache.complaints.iter().take(MOST_COMPLAINTS) {
            ui::warn(printable(complaint));
        }
        if let more @ 1.. = metrics_cache.complaints.len().saturating_sub(MOST_COMPLAINTS) {
            ui::warn(format_args!("and the like for {}", count(more, "more file")));
        }
        studies.retain(|study| study.runs().any(|run| !run.curves.is_empty()));
        for study in &mut studies {
            explain_versions(&project_state, study);
            study.over.clone_from(&self.over);
            study.counts_cancelled = self.cancelled;
        }
        self.set_goals(&mut studies)?;
        Ok(studies)
    }

    /// Puts the options' goals above those of the jobs, and one with a name above one without.
    fn set_goals(&self, studies: &mut [Study]) -> Result<()> {
        for (at, option) in self.goals.iter().enumerate() {
            if let Some(metric) = &option.metric {
                check_metric(studies, metric)?;
            }
            let clashes = |it: &GoalOption| it.metric == option.metric && it.goal != option.goal;
            if self.goals[..at].iter().any(clashes) {
                let help = "keep one, or name the metrics, as in --goal hd95=min --goal dice=max";
                return refuse("--goal says both min and max", help);
            }
        }
        let goal_of = |metric: Option<&str>| {
            self.goals.iter().find(|it| it.metric.as_deref() == metric).map(|it| it.goal)
        };
        for study in studies {
            let metrics: Vec<String> = study.metrics().into_iter().map(str::to_owned).collect();
            for metric in metrics {
                if let Some(goal) = goal_of(Some(&metric)).or(goal_of(None)) {
                    study.goals.insert(metric, goal);
                }
            }
        }
        Ok(())
    }

    /// Filters and pools each job's configurations. Of several jobs, it leaves out those that lack
    /// a named parameter.
    pub fn groups<'a>(&self, studies: &'a [Study]) -> Result<Vec<(&'a Study, Vec<Group<'a>>)>> {
        let (mut all, mut errors) = (Vec::new(), Vec::new());
        for study in studies {
            match study.groups(&self.conditions, &self.by) {
                Ok(groups) => all.push((study, groups)),
                Err(error) => errors.push(error),
            }
        }
        if all.is_empty() && !errors.is_empty() {
            return Err(errors.remove(0).into());
        }
        for error in errors {
            ui::say(format_args!("{error}, so that job is left out."));
        }
        Ok(all)
    }
}

/// Returns the metrics of each `-m`, which is split at its commas unless a metric has that very
/// name. It refuses a metric that no run has, also for `--at`.
pub fn metrics_of_tables(
    studies: &mut [Study],
    written: &[String],
    at: Option<&str>,
) -> Result<Vec<Vec<String>>> {
    let split = |names: &String| match check_metric(studies, names) {
        Ok(()) => vec![names.clone()],
        Err(_) => names.split(',').map(|name| name.trim().to_owned()).collect(),
    };
    let tables: Vec<Vec<String>> = written.iter().map(split).collect();
    for metric in tables.iter().flatten().map(String::as_str).chain(at) {
        check_metric(studies, metric)?;
        studies.iter_mut().for_each(|study| study.choose(metric));
    }
    Ok(tables)
}

/// Says that an option cannot work without the goals of these metrics.
pub fn needs_goal(option: &str, metrics: &[&str]) -> String {
    let names = printable(&first_few(metrics, 5));
    format!("{option} needs to know whether lower or higher is better for {names}")
}

/// Refuses a metric that no run has.
pub fn check_metric(studies: &[Study], metric: &str) -> Result<()> {
    let known: BTreeSet<&str> = studies.iter().flat_map(Study::metrics).collect();
    if known.contains(metric) {
        return Ok(());
    }
    let help = if known.is_empty() {
        HOW_TO_REPORT.to_owned()
    } else if let Some(advice) = lists::advice(&known, metric) {
        advice
    } else {
        printable(&suggest(metric, known))
    };
    refuse(format!("no run has a metric `{}`", printable(metric)), help)
}

/// Explains the versions that `labq run --rerun stale` does not do away with: those that only
/// circumstances keep apart, and a newest one that is stale, as after a change has been undone.
fn explain_versions(project_state: &ProjectState, study: &Study) {
    let done = study.runs().filter(|run| run.state == State::Done);
    let Some(newest) = done.max_by_key(|run| run.version).filter(|run| run.version > 1) else {
        return;
    };
    let differing = Versions::of(project_state, &study.job).differing_circumstances;
    if !differing.is_empty() {
        ui::warn(format_args!(
            "runs of {0} are kept apart, since they differ in {1}; if that does not matter, `labq \
             accept {0}` pools them",
            study.job,
            printable(&first_few(&differing, 5)),
        ));
    }
    let Ok(project) = Project::at(project_state.store.root().to_owned()) else { return };
    let source = CodeSource { project: &project, links: Vec::new(), in_place: false };
    let current = CurrentInputs::new(&source, &project_state.store);
    let staleness = Staleness::against_config(&current, project_state, &study.job);
    if let Some(found) = project_state.inventory.get(&newest.id)
        && let Some(reason) = staleness.of((&found).into())
    {
        ui::warn(format_args!(
            "version {} of {}, the newest, was made with {} than the project has now; \
             `labq run --rerun stale` does its runs again",
            newest.version,
            study.job,
            reason.phrase()
        ));
    }
}
