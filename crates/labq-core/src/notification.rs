//! What the user is told when a sweep ends or first fails, and by which means.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::UserError;
use crate::run::{RunProgress, State};
use crate::submission::{PlannedRun, Submission};
use crate::text::{count, first_few, printable};
use crate::units::Seconds;

/// The name under which a URL from the user's own configuration travels.
pub const WEBHOOK_VARIABLE: &str = "LABQ_WEBHOOK";
const MOST_FAILURES: usize = 3;
const MOST_CHARACTERS: usize = 300;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    End,
    Failure,
    Test,
}

impl Topic {
    pub fn name(self) -> &'static str {
        match self {
            Self::End => "end",
            Self::Failure => "failure",
            Self::Test => "test",
        }
    }
}

/// How a submission gives notice. It is recorded, so it holds no secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Notify {
    pub on: Vec<Topic>,
    pub command: Option<String>,
    /// The name of the variable that has the URL.
    pub webhook: Option<String>,
    pub mail: Option<Recipient>,
    pub timeout: Seconds,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recipient {
    /// Whoever Slurm writes to when it is given no address.
    Account,
    Address(String),
}

impl Notify {
    pub fn is_silent(&self) -> bool {
        self.on.is_empty()
            || (self.command.is_none() && self.webhook.is_none() && self.mail.is_none())
    }

    /// A failure that ends the sweep is told of once, with the end.
    pub fn due(&self, has_ended: bool, has_failure: bool) -> Option<Topic> {
        [(Topic::End, has_ended), (Topic::Failure, has_failure)]
            .into_iter()
            .find_map(|(topic, is_so)| (is_so && self.on.contains(&topic)).then_some(topic))
    }
}

/// A webhook's address. Whoever has it can post, so it is never shown.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Url(String);

impl Url {
    pub fn new(text: &str) -> Result<Self, UserError> {
        let text = text.trim();
        let is_url = ["https://", "http://"].iter().any(|scheme| text.starts_with(scheme))
            && !text.contains(|c: char| c.is_whitespace() || c.is_control());
        is_url.then(|| Self(text.to_owned())).ok_or_else(|| {
            UserError::new("the webhook is no URL", "give one that starts with https://")
        })
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Url(…)")
    }
}

pub fn is_failure(progress: &RunProgress) -> bool {
    matches!(progress.state, State::Failed | State::Lost)
}

/// What a notice says. A command gets it as JSON.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    pub event: Topic,
    pub project: String,
    pub jobs: Vec<String>,
    pub target: String,
    /// The host whose runs these are, where it knows nothing of the others'.
    pub share_of: Option<String>,
    /// In the whole submission.
    pub total: u32,
    pub states: BTreeMap<State, u32>,
    /// Those that are done without some of their files.
    pub partial: u32,
    /// Since the submission.
    pub seconds: f64,
    /// The earliest few.
    pub failures: Vec<FailedRun>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FailedRun {
    pub run: String,
    pub params: String,
    pub exit_code: Option<i32>,
    pub cause: String,
}

impl Notification {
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

    /// `runs` are those that it is about, by their indexes.
    pub fn gather(
        event: Topic,
        submission: &Submission,
        runs: &[(u32, &RunProgress)],
        planned: impl Fn(u32) -> Option<PlannedRun>,
        now: Timestamp,
    ) -> Self {
        let mut states = BTreeMap::new();
        runs.iter().for_each(|(_, progress)| *states.entry(progress.state).or_default() += 1);
        let mut failed: Vec<_> = runs.iter().filter(|(_, progress)| is_failure(progress)).collect();
        failed.sort_by_key(|(_, progress)| progress.ended);
        let describe = |&(index, progress): &(u32, &RunProgress)| {
            let (run, exit) = (planned(index)?, progress.exit.as_deref()?);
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
            failures: failed.into_iter().filter_map(describe).take(MOST_FAILURES).collect(),
        }
    }

    pub fn count(&self, state: State) -> u32 {
        self.states.get(&state).copied().unwrap_or(0)
    }

    /// How many runs it is about.
    pub fn runs(&self) -> u32 {
        self.states.values().sum()
    }

    /// One line.
    pub fn title(&self) -> String {
        let Self { project, target, .. } = self;
        let (jobs, after) = (first_few(&self.jobs, 3), Seconds(self.seconds));
        let tally: Vec<_> = self.states.iter().map(|(state, n)| format!("{n} {state}")).collect();
        let mut sweep = format!("{jobs} on {target}");
        if let Some(host) = &self.share_of {
            sweep = format!("{host}'s share of {sweep}");
        }
        let poll_report = match self.event {
            Topic::End => format!("{sweep} ended after {after}: {}", tally.join(", ")),
            Topic::Failure => format!("first failure in {sweep}: {}", tally.join(", ")),
            Topic::Test => format!("this is a test of labq's notices on {target}"),
        };
        printable(&format!("{project}: {poll_report}"))
    }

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
            let (own, all) = (self.runs(), count(self.total, "run"));
            lines.push(format!("That is {own} of {all}; each host tells of its own share."));
        }
        lines.extend(self.failures.first().map(|first| format!("Next: labq why {}", first.run)));
        lines.join("\n")
    }

    /// For a Slack-compatible webhook. Nothing in it is markup, a link or a mention.
    pub fn for_chat(&self) -> serde_json::Value {
        let text = self.text().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        // Other chats take a bare `@channel` for a mention.
        let text = text.replace('@', "@\u{200b}");
        serde_json::json!({"text": text, "mrkdwn": false, "unfurl_links": false})
    }

    /// A job's name is all that Slurm lets one put in its mail. Sites' mail scripts split the
    /// subject at spaces.
    pub fn for_job_name(&self) -> String {
        let poll_report =
            if self.event == Topic::Failure { "first-failure" } else { self.event.name() };
        let plain = |text: &str| -> String {
            let kept = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
            text.chars().take(30).map(kept).collect()
        };
        let names = [&self.project].into_iter().chain(self.jobs.iter().take(3));
        let mut words = vec!["labq".to_owned()];
        words.extend(names.map(|name| plain(name)).chain([poll_report.to_owned()]));
        words.extend(self.states.iter().map(|(state, n)| format!("{n}-{state}")));
        words.join(".")
    }
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(MOST_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
