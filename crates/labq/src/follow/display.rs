//! Shows runs while they are followed: with bars on a terminal, and with plain lines elsewhere.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, IsTerminal};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use labq_core::health::{FAILURES_IN_A_ROW, SetAside};
use labq_core::run::{RunId, State};
use labq_core::text::printable;
use labq_core::units::Seconds;
use labq_core::value::Params;
use labq_engine::client::PollReport;
use labq_store::Store;

use super::Tracked;
use crate::alike_failures::FailureKey;
use crate::labels::Labels;
use crate::log_tail::LogTail;
use crate::ui;
use crate::workspace::Workspace;

/// What is shown while runs are followed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Show {
    Progress,
    /// Each run's own output is shown, for runs that go one at a time.
    Output,
    Nothing,
}

/// What is shown of one job.
struct JobView {
    labels: Labels,
    /// The parameters of its first run, with which those that a search draws are compared.
    first: Params,
    counts: BTreeMap<State, u32>,
    bar: Option<ProgressBar>,
}

/// The state of what is on the screen.
pub struct Display<'a> {
    store: &'a Store,
    show: Show,
    jobs: BTreeMap<String, JobView>,
    bars: Option<MultiProgress>,
    /// The run whose log is being copied to standard output.
    output: Option<(RunId, LogTail)>,
    /// The reasons for waiting that have been shown.
    shown_waits: HashSet<String>,
    /// The first run that has failed in each way.
    first_failures: HashMap<FailureKey, RunId>,
    /// The hosts that have been named as set aside, each with the job.
    set_aside: HashSet<(String, String)>,
    /// How many attempts have failed.
    errors: usize,
    /// What `errors` and `ended` were when the hosts were last judged.
    judged_at: (usize, usize),
    begun: usize,
    ended: usize,
    total: usize,
}

impl<'a> Display<'a> {
    pub fn new(store: &'a Store, runs: &[Tracked], show: Show) -> Self {
        let can_draw = io::stderr().is_terminal() && !MultiProgress::new().is_hidden();
        let bars = (show == Show::Progress && can_draw).then(MultiProgress::new);
        let width = runs.iter().map(|run| run.id.job.chars().count()).max().unwrap_or(0);
        let mut jobs = BTreeMap::new();
        for run in runs {
            let job = &run.id.job;
            let runs_of_job = || runs.iter().filter(|run| run.id.job == *job);
            let view = jobs.entry(job.clone()).or_insert_with(|| JobView {
                labels: Labels::among(runs_of_job().map(|run| &run.params)),
                first: run.params.clone(),
                counts: BTreeMap::new(),
                bar: bars
                    .as_ref()
                    .map(|bars| bars.add(bar(format!("{job:width$}"), runs_of_job().count()))),
            });
            *view.counts.entry(run.state()).or_default() += 1;
        }
        Self {
            store,
            show,
            jobs,
            bars,
            output: None,
            shown_waits: HashSet::new(),
            first_failures: HashMap::new(),
            set_aside: HashSet::new(),
            errors: runs.iter().map(|run| run.progress.failures.len()).sum(),
            judged_at: (0, 0),
            begun: 0,
            ended: runs.iter().filter(|run| !run.state().is_live()).count(),
            total: runs.len(),
        }
    }

    /// Takes in the parameters that a search has drawn for a run.
    pub fn note_draw(&mut self, run: &Tracked) {
        if let Some(view) = self.jobs.get_mut(&run.id.job) {
            view.labels.compare(&view.first, &run.params);
        }
    }

    /// Shows that a run has left the state `before`.
    pub fn show_change(&mut self, run: &Tracked, before: State) -> io::Result<()> {
        let state = run.progress.state;
        let Some(view) = self.jobs.get_mut(&run.id.job) else { return Ok(()) };
        view.counts.entry(before).and_modify(|count| *count -= 1);
        *view.counts.entry(state).or_default() += 1;
        if !state.is_live() {
            self.ended += 1;
        }
        self.errors += usize::from(before == State::Running && !run.progress.failures.is_empty());
        let is_worth_a_line = match (self.show, state) {
            (Show::Nothing, _) | (Show::Progress, State::Running) => false,
            (Show::Progress, State::Done | State::Stopped | State::Cancelled | State::Blocked) => {
                self.bars.is_none()
            }
            _ => true,
        };
        if !is_worth_a_line {
            return Ok(());
        }

        let label = view.labels.of(&run.params);
        // The next run starts while the last one's result is still on its way to disk.
        if state == State::Running || self.output.as_ref().is_some_and(|(id, _)| *id == run.id) {
            self.copy_output()?;
            self.output = if state == State::Running {
                Some((run.id.clone(), run.log(self.store)))
            } else {
                None
            };
        }
        // By now the line would stand in the middle of the next run's output.
        if (self.show, state) == (Show::Output, State::Done) {
            return Ok(());
        }
        if state == State::Running && run.progress.attempts == 1 {
            self.begun += 1;
        }
        let line = self.line(run, &label);
        self.above_bars(|| ui::say(line));
        Ok(())
    }

    fn above_bars(&self, write: impl FnOnce()) {
        match &self.bars {
            Some(bars) => bars.suspend(write),
            None => write(),
        }
    }

    /// Says once what holds runs up. A wait is mentioned only while nothing at all is running.
    pub fn mention(&mut self, workspace: &Workspace, poll_report: &PollReport) {
        let is_idle =
            self.jobs.values().all(|job| job.counts.get(&State::Running).is_none_or(|&n| n == 0));
        let mut new_waits = Vec::new();
        if is_idle && self.show != Show::Nothing {
            let slurm_delays = poll_report
                .slurm_delays
                .values()
                .filter_map(|slurm_delays| slurm_delays.first())
                .map(|delay| printable(&delay.to_string()));
            for wait in poll_report.resource_waits.iter().map(ui::at_place).chain(slurm_delays) {
                if self.shown_waits.insert(wait.clone()) {
                    new_waits.push(wait);
                }
            }
        }
        self.above_bars(|| {
            workspace.mention(poll_report);
            workspace.warn_of_held_back(poll_report, |_| true);
            for wait in &new_waits {
                ui::say(ui::dim(wait));
            }
        });
    }

    /// Names each host that is set aside, once.
    pub fn mention_set_aside(&mut self, runs: &[Tracked]) {
        let now = (self.errors, self.ended);
        if self.errors < FAILURES_IN_A_ROW || std::mem::replace(&mut self.judged_at, now) == now {
            return;
        }
        let all = runs.iter().map(|run| (run.ledger_ref.submission, &run.id, &run.progress));
        for found in SetAside::among(all) {
            if self.show != Show::Nothing
                && self.set_aside.insert((found.host.clone(), found.job.clone()))
            {
                self.above_bars(|| ui::warn(&found));
            }
        }
    }

    /// Formats the line that announces a run's new state.
    fn line(&mut self, run: &Tracked, label: &str) -> String {
        let progress = &run.progress;
        let total = self.total.to_string();
        let (word, style) = match progress.state {
            State::Queued if progress.is_paused() => {
                ("continuing", ui::state_style(State::Running))
            }
            State::Queued => ("retrying", ui::state_style(State::Cancelled)),
            _ if progress.is_partial() => ("partial", ui::state_style(State::Blocked)),
            state => (state.name(), ui::state_style(state)),
        };
        let so_far = if self.show == Show::Output { self.begun } else { self.ended };
        let position = ui::dim(format_args!("[{:>1$}/{total}]", so_far, total.len()));
        let mut line = format!("{position} {} {}", ui::paint(style, word), run.id);
        let link = if progress.state == State::Queued { "after" } else { "in" };
        let took = progress.ended.and_then(|end| progress.total_seconds(end));
        let took = took.map(|seconds| format!("{link} {}", Seconds(seconds)));
        let cause = progress.exit.as_ref().and_then(|exit| exit.cause.as_deref());
        if !label.is_empty() {
            line += &format!(" ({label})");
        }
        let node = progress.allocation.as_ref().map(|allocation| &allocation.node);
        if let Some(host) = node.or(progress.host.as_ref()) {
            line += &format!(" on {}", printable(host));
        }
        if let Some(took) = took {
            line += &format!(" {took}");
        }
        let first_alike = FailureKey::of(&run.id, &run.params, progress)
            .map(|key| self.first_failures.entry(key).or_insert_with(|| run.id.clone()));
        if let Some(first) = first_alike.filter(|first| **first != run.id) {
            line += &format!(", like {first}");
        } else if progress.state != State::Cancelled
            && let Some(cause) = cause
        {
            line += &format!(": {}", printable(cause));
        }
        line
    }

    fn copy_output(&mut self) -> io::Result<()> {
        match self.output.as_mut().map(|(_, log)| log.copy_new(&mut io::stdout().lock())) {
            // The runs go on without a reader, and their exit code still matters.
            Some(Err(error)) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
            _ => Ok(()),
        }
    }

    /// Redraws the bars, and copies any new output.
    pub fn refresh(&mut self) -> io::Result<()> {
        for JobView { counts, bar, .. } in self.jobs.values() {
            let Some(bar) = bar else { continue };
            let ended = counts.iter().filter(|(state, _)| !state.is_live());
            bar.set_position(ended.map(|(_, &count)| u64::from(count)).sum());
            let tally = ui::format_counts(counts);
            let has_colour =
                anstream::AutoStream::choice(&io::stderr()) != anstream::ColorChoice::Never;
            let plain = || anstream::adapter::strip_str(&tally).to_string();
            bar.set_message(if has_colour { tally.clone() } else { plain() });
        }
        self.copy_output()
    }
}

fn bar(title: String, runs: usize) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{prefix} {bar:24} {pos}/{len} {elapsed:>4}  {wide_msg}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(runs as u64).with_prefix(title).with_style(style)
}
