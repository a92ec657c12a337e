//! What the user is told when a sweep ends or first fails.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::notify_settings::Topic;
use crate::run::{RunProgress, State};
use crate::submission::{PlannedRun, Submission};
use crate::text::{count, first_few, printable};
use crate::units::Seconds;

const MAX_FAILURES: usize = 3;
const MAX_CHARACTERS: usize = 300;

/// Returns whether the run counts as a failure in notifications.
pub fn is_failure(progress: &RunProgress) -> bool {
    matches!(progress.state, State::Failed | State::Lost)
}

/// The content of a notification. A command gets it as JSON.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    pub event: Topic,
    pub project: String,
    pub jobs: Vec<String>,
    pub target: String,
    /// The host whose runs these are, if that host knows nothing of the other hosts' runs.
    pub share_of: Option<String>,
    /// The number of runs in the whole submission.
    pub total: u32,
    pub states: BTreeMap<State, u32>,
    /// The number of runs that are done without some of their files.
    pub partial: u32,
    /// The time since the submission.
    pub seconds: f64,
    /// The earliest few failures.
    pub failures: Vec<FailedRun>,
}

/// A failed run, as a notification shows it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FailedRun {
    pub run: String,
    pub params: String,
    pub exit_code: Option<i32>,
    pub cause: String,
}

impl Notification {
    /// Creates a test notification, which is about no runs.
    pub fn of_test(project: String, target: String) -> Self {
        Self {
            event: Topic::Test,
            project,
            jobs: Vec::new(),
            target,
            share_of: None,
            total: 0,
            states: BTreeMap::new(),
            partial: 0,
            seconds: 0.0,
            failures: Vec::new(),
        }
    }

    /// Builds a notification about `runs`, each of which comes with its index.
    pub fn gather(
        event: Topic,
        submission: &Submission,
        runs: &[(u32, &RunProgress)],
        planned: impl Fn(u32) -> Option<PlannedRun>,
        now: Timestamp,
    ) -> Self {
        let mut states = BTreeMap::new();
        for (_, progress) in runs {
            *states.entry(progress.state).or_default() += 1;
        }
        let mut failed: Vec<_> = runs.iter().filter(|(_, progress)| is_failure(progress)).collect();
        failed.sort_by_key(|(_, progress)| progress.ended);
        let describe = |&(index, progress): &(u32, &RunProgress)| {
            let run = planned(index)?;
            let exit = progress.exit.as_deref()?;
            Some(FailedRun {
                run: run.id.to_string(),
                params: shortened(&run.params.to_string()),
                exit_code: exit.code,
                cause: shortened(exit.cause.as_deref().unwrap_or(progress.state.name())),
            })
        };
        let project = submission.root.file_name().unwrap_or_default().to_string_lossy();
        Self {
            event,
            project: project.into_owned(),
            jobs: submission.jobs.iter().map(|submitted| submitted.job.name.clone()).collect(),
            target: submission.owner.target.clone(),
            share_of: None,
            total: submission.run_count(),
            states,
            partial: runs.iter().filter(|(_, progress)| progress.is_partial()).count() as u32,
            seconds: now.duration_since(submission.at).as_secs_f64().max(0.0),
            failures: failed.into_iter().filter_map(describe).take(MAX_FAILURES).collect(),
        }
    }

    pub fn count(&self, state: State) -> u32 {
        self.states.get(&state).copied().unwrap_or(0)
    }

    /// Returns how many runs the notification is about.
    pub fn runs(&self) -> u32 {
        self.states.values().sum()
    }

    /// Returns a summary in one line.
    pub fn title(&self) -> String {
        let Self { project, target, .. } = self;
        let jobs = first_few(&self.jobs, 3);
        let after = Seconds(self.seconds);
        let tally: Vec<_> = self.states.iter().map(|(state, n)| format!("{n} {state}")).collect();
        let mut sweep = format!("{jobs} on {target}");
        if let Some(host) = &self.share_of {
            sweep = format!("{host}'s share of {sweep}");
        }
        let summary = match self.event {
            Topic::End => format!("{sweep} ended after {after}: {}", tally.join(", ")),
            Topic::Failure => format!("first failure in {sweep}: {}", tally.join(", ")),
            Topic::Test => format!("this is a test of labq's notifications on {target}"),
        };
        printable(&format!("{project}: {summary}"))
    }

    /// Returns the whole message, starting with its title.
    pub fn text(&self) -> String {
        let mut lines = vec![self.title()];
        for FailedRun { run, params, cause, .. } in &self.failures {
            lines.push(printable(&match params.as_str() {
                "" => format!("{run}: {cause}"),
                params => format!("{run} ({params}): {cause}"),
            }));
        }
        if self.partial > 0 {
            lines.push(format!("{} left bad files out.", count(self.partial, "run")));
        }
        if self.share_of.is_some() {
            let own = self.runs();
            let all = count(self.total, "run");
            lines.push(format!("That is {own} of {all}; each host tells of its own share."));
        }
        if let Some(first) = self.failures.first() {
            lines.push(format!("Next: labq why {}", first.run));
        }
        lines.join("\n")
    }

    /// Returns the notification as a Slurm job name, which is all that Slurm lets one put in its
    /// mail. The name has no spaces, since sites' mail scripts split the subject at them.
    pub fn for_job_name(&self) -> String {
        let topic = if self.event == Topic::Failure { "first-failure" } else { self.event.name() };
        let sanitize = |text: &str| -> String {
            let kept = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
            text.chars().take(30).map(kept).collect()
        };
        let names = [&self.project].into_iter().chain(self.jobs.iter().take(3));
        let mut words = vec!["labq".to_owned()];
        words.extend(names.map(|name| sanitize(name)).chain([topic.to_owned()]));
        words.extend(self.states.iter().map(|(state, n)| format!("{n}-{state}")));
        words.join(".")
    }
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
