//! Prints the summary after following: how the runs went, and what to do next.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::Timestamp;
use labq_advice::why::failure::up_to_error;
use labq_advice::why::{AttemptFacts, HINT_AFTER};
use labq_core::nodes::output::Node;
use labq_core::run::State;
use labq_core::submission::Entry;
use labq_core::text::{count, first_few, printable};
use labq_core::units::Seconds;
use labq_engine::client::Side;
use labq_node::log_lines;
use labq_store::attempt::RunFolder;
use labq_store::{Store, files, ledger};

use super::{Followed, Show, Tracked};
use crate::alike_failures::{AlikeFailures, RunOutcome};
use crate::failure::Outcome;
use crate::left_on_host::{self, LeftOnHostSummary};
use crate::{bad_inputs, ui};

const LOG_LINES: usize = 15;

impl Followed {
    /// Prints the summary, and returns the command's outcome.
    pub fn conclude(&self, store: &Store) -> Outcome {
        if self.was_interrupted {
            ui::say(
                "\nStopped following. The runs go on: `labq wait` follows them again, and \
                 `labq cancel --all` cancels them.",
            );
        } else if !self.runs.is_empty() {
            self.print_summary(store);
        }
        self.outcome()
    }

    fn runs_in(&self, state: State) -> impl Iterator<Item = &Tracked> {
        self.runs.iter().filter(move |run| run.state() == state)
    }

    /// Prints a hint if the longest of the finished runs wasted resources.
    fn mention_waste(&self, store: &Store) {
        let took = |run: &Tracked| run.progress.total_seconds(Timestamp::now()).unwrap_or(0.0);
        let long = self.runs_in(State::Done).filter(|run| took(run) >= HINT_AFTER.0);
        if let Some(run) = long.max_by(|a, b| took(a).total_cmp(&took(b)))
            && let Ok(Entry::Submit(submission)) =
                ledger::read_entry(store, run.ledger_ref.submission)
            && let Some(job) = submission.job_for(run.ledger_ref.index, &run.progress)
            // The entry alone does not have the settings of a revision.
            && run.progress.revision == 0
        {
            let folder =
                RunFolder::on_disk(store.run_folder(&run.id.job, &run.config_folder, &run.name));
            let usage = folder.read_usage().ok();
            let record = folder.read_record();
            let gpus = &record.map(|record| record.gpus).unwrap_or_default();
            // `took` is left out, since a generous time limit is not worth interrupting anybody
            // for.
            let facts = AttemptFacts {
                job: &job,
                usage: usage.as_ref(),
                gpus,
                is_running: false,
                is_on_cluster: false,
                took: None,
            };
            ui::hint(&run.id, &facts.causes());
        }
    }

    fn print_summary(&self, store: &Store) {
        let failure = self.runs_in(State::Failed).chain(self.runs_in(State::Lost)).next();
        if self.show == Show::Progress
            && let Some(run) = failure
        {
            show_end_of_log(run, store);
        }

        let tally = ui::tally(self.runs.iter().map(|run| run.state()));
        let mut line = format!("{tally} in {}.", Seconds(self.took.as_secs_f64()));
        let jobs: BTreeSet<&str> =
            self.runs_in(State::Done).map(|run| run.id.job.as_str()).collect();
        if !jobs.is_empty() {
            let folders = jobs.iter().map(|job| ui::path(&store.job_folder(job)));
            line = format!("{line} Results are in {}", first_few(folders, 4));
        }
        ui::say(line);
        let remote = self.runs_in(State::Done).filter(|run| run.side == Side::Remote);
        let folders =
            remote.map(|run| store.run_folder(&run.id.job, &run.config_folder, &run.name));
        left_on_host::mention(folders.filter_map(LeftOnHostSummary::in_folder));
        let warnings =
            self.runs.iter().filter_map(|run| run.progress.exit.as_ref()?.warning.as_deref());
        for warning in warnings.map(printable).collect::<BTreeSet<_>>() {
            ui::warn(warning);
        }

        mention_offline_logs(self.runs.iter(), store);
        self.mention_waste(store);
        bad_inputs::report(self.runs.iter().map(|run| (run.id.clone(), &run.progress)));

        let outcomes = self.runs.iter().map(|run| RunOutcome {
            id: run.id.clone(),
            params: &run.params,
            progress: &run.progress,
        });
        for group in AlikeFailures::among(&outcomes.collect::<Vec<_>>()) {
            ui::say(group);
        }
        if let Some(Tracked { id, progress, ledger_ref, .. }) = failure {
            let log = if progress.attempts > 0 {
                format!(
                    "`labq why {id}` looks for the cause, and `labq logs {id}` shows a whole log. "
                )
            } else {
                String::new()
            };
            let mut own = self.runs.iter().filter(|run| run.id.job == id.job);
            let has_got_anywhere = own.any(|run| !run.state().is_unsuccessful());
            let submission = ledger::read_entry(store, ledger_ref.submission);
            let searches = matches!(&submission, Ok(Entry::Submit(submission))
                if submission.job_of(ledger_ref.index).is_some_and(|job| job.search.is_some()));
            let next = if searches && has_got_anywhere && progress.state == State::Failed {
                "The search counts a failed configuration as bad, and does not try it again."
            } else {
                "To retry what failed, repeat `labq run`."
            };
            ui::say(format_args!("{log}{next}"));
        }
        let held_back = count(self.runs.iter().filter(|run| run.is_under_way()).count(), "run");
        let is_any_under_way = self.runs.iter().any(Tracked::is_under_way);
        if is_any_under_way && let Some(halt) = self.held_back.first() {
            let help = "they start by themselves once that is put right; `labq wait` follows them";
            ui::error(format_args!("{held_back} cannot start: {halt}"), help);
        } else if is_any_under_way {
            let message = format_args!("{held_back} left the queue, as when .labq is deleted");
            ui::error(message, "`labq run` starts what is missing");
        }
        let away =
            first_few(self.runs.iter().filter(|run| run.awaits_download()).map(|run| &run.id), 5);
        if !away.is_empty() {
            ui::error(
                format_args!("the files of {away} are not here yet"),
                "`labq fetch` tries again",
            );
        }
        if let Some(Tracked { id, .. }) = self.runs_in(State::Unknown).next() {
            ui::error(
                format_args!(
                    "{id} was submitted on another machine, by another user or from another folder"
                ),
                "follow it there; if it is gone for good, give it up with `labq cancel --force`",
            );
        }
    }
}

/// Says how to upload offline W&B logs. It looks at one finished run of each job.
pub fn mention_offline_logs<'a>(runs: impl Iterator<Item = &'a Tracked>, store: &Store) {
    let mut seen = BTreeSet::new();
    for run in runs {
        if run.state() == State::Done && seen.insert(&run.id.job) {
            mention_logs_of(run, store);
        }
    }
}

fn mention_logs_of(run: &Tracked, store: &Store) {
    let logs = store.run_folder(&run.id.job, &run.config_folder, &run.name).join("saves/wandb");
    let is_offline =
        |entry: &fs_err::DirEntry| entry.file_name().to_string_lossy().starts_with("offline-run-");
    if files::entries(&logs).is_ok_and(|entries| entries.iter().any(is_offline)) {
        let folder = ui::path(&store.job_folder(&run.id.job));
        ui::say(format_args!(
            "W&B was offline. To upload its logs: wandb sync {folder}/*/*/saves/wandb/offline-run-*"
        ));
    }
}

/// Prints the lines of a run's log that lead up to its error.
fn show_end_of_log(run: &Tracked, store: &Store) {
    // The cause has been shown already, so a log that cannot be read is no loss.
    let read = |path: &PathBuf| log_lines::searched_parts(path).ok();
    let Some(mut log) = run.log(store).paths().iter().find_map(read) else { return };
    let mut name = run.id.to_string();
    let cause = run.progress.exit.as_ref().and_then(|exit| exit.cause.as_deref());
    if let Some((node, _)) = cause.and_then(Node::blamed_in) {
        log = node.lines_in(&log);
        name += &format!(" on node {}", node.rank);
    }
    let shown = up_to_error(&log);
    let lines = ui::plain_lines(shown.as_bytes());
    if lines.is_empty() {
        return;
    }
    let title = if shown.len() == log.len() {
        format!("The end of the log of {name}:")
    } else {
        format!("The log of {name}, up to its error:")
    };
    ui::say(ui::paint(ui::BOLD, title));
    for line in &lines[lines.len().saturating_sub(LOG_LINES)..] {
        ui::say(format_args!("  {} {line}", ui::dim("|")));
    }
}
