//! `labq logs`.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use labq_core::inventory::RunRef;
use labq_core::run::{LedgerRef, RunId, State};
use labq_core::text::{count, first_few, printable};
use labq_engine::client::Side;
use labq_store::attempt::RunFolder;
use labq_store::journal;
use labq_store::project_state::ProjectState;
use serde::Serialize;

use crate::failure::{Outcome, Result, refuse};
use crate::follow::{TICK, Tracked};
use crate::log_tail::LogTail;
use crate::workspace::Workspace;
use crate::{selection, ui};

const COPY_EVERY: Duration = Duration::from_millis(500);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Runs, configurations or jobs [default: the run that started last]
    #[arg(value_name = "RUN")]
    names: Vec<String>,
    /// Keep printing until the run ends
    #[arg(short, long, conflicts_with_all = ["attempt", "json"])]
    follow: bool,
    /// Only the last lines. In a very long progress bar, each state is a line
    #[arg(short = 'n', long)]
    lines: Option<usize>,
    /// An earlier attempt, counted from 1 [default: the latest]
    #[arg(long)]
    attempt: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct JsonLog {
    id: RunId,
    state: State,
    path: Option<PathBuf>,
    text: LogTail,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let workspace = Workspace::from_current_dir()?;
        let (project_state, _) = workspace.poll_named(&self.names)?;
        let mut runs = selection::named(&project_state, &self.names)?;
        if self.names.is_empty() {
            // Among runs that have yet to start, this picks the first.
            let latest = runs.into_iter().rev().max_by_key(|found| {
                (self.follow && found.run.state().is_live(), found.run.progress.started)
            });
            let Some(latest) = latest else {
                return refuse("there are no runs here", "start some with `labq run`");
            };
            ui::say(ui::dim(format_args!("The log of {}:", latest.id())));
            runs = vec![latest];
        }
        for run in runs.iter().filter_map(|found| Tracked::of(&project_state, found)) {
            if run.side == Side::Remote && run.progress.attempts > run.progress.fetched {
                workspace.client.remote.refresh_log(run.ledger_ref)?;
            }
        }
        match runs.as_slice() {
            [only] if self.follow => self.follow(&workspace, &project_state, only)?,
            _ if self.follow => {
                let ids = first_few(runs.iter().map(RunRef::id), 5);
                return refuse("-f follows one run at a time", format!("name one of {ids}"));
            }
            _ if self.json => self.print_json(&project_state, &runs)?,
            [only] => self.print(&project_state, only)?,
            several => {
                for found in several {
                    ui::result(ui::paint(ui::BOLD, format_args!("==> {} <==", found.id())))?;
                    self.print(&project_state, found)?;
                }
            }
        }
        Ok(Outcome::Success)
    }

    /// Returns the folder of the chosen attempt, if the run has had any.
    fn folder(
        &self,
        project_state: &ProjectState,
        found: &RunRef<'_>,
    ) -> Result<Option<RunFolder>> {
        let latest = project_state.folder_of(found);
        if latest.is_some() && self.attempt.is_none() {
            return Ok(latest);
        }
        let mut attempts = project_state.attempts_of(found)?;
        match self.attempt {
            None => Ok(attempts.pop()),
            Some(number) if (1..=attempts.len()).contains(&number) => {
                Ok(Some(attempts.swap_remove(number - 1)))
            }
            Some(number) => refuse(
                format!("{} has no attempt {number}", found.id()),
                format!("it has had {}, counted from 1", count(attempts.len(), "attempt")),
            ),
        }
    }

    fn open(&self, project_state: &ProjectState, found: &RunRef<'_>) -> Result<LogTail> {
        let RunRef { job, config, run, .. } = found;
        // The run may finish just now, and its log then moves to its result folder.
        let result =
            RunFolder::on_disk(project_state.store.run_folder(job, &config.folder, &run.name));
        let result = if run.state().is_live() || run.awaits_download { Some(result) } else { None };
        let mut log = LogTail::new(self.folder(project_state, found)?.iter().chain(&result));
        if let Some(lines) = self.lines {
            log.skip_to_last(lines)?;
        }
        Ok(log)
    }

    fn print(&self, project_state: &ProjectState, found: &RunRef<'_>) -> Result<()> {
        let mut log = self.open(project_state, found)?;
        log.copy_new(&mut io::stdout().lock())?;
        let (id, state) = (found.id(), found.run.state());
        let cause = found.run.progress.exit.as_ref().and_then(|exit| exit.cause.as_deref());
        match cause {
            Some(cause) if self.attempt.is_none() => {
                ui::say(ui::dim(format_args!("{id}, {state}: {}", printable(cause))))
            }
            _ if !log.exists()? => ui::say(format_args!("{id} is {state}, and has no log.")),
            _ => {}
        }
        Ok(())
    }

    fn print_json(&self, project_state: &ProjectState, runs: &[RunRef<'_>]) -> Result<()> {
        let mut logs = Vec::new();
        for found in runs {
            logs.push(JsonLog {
                id: found.id(),
                state: found.run.state(),
                path: self.folder(project_state, found)?.map(|folder| folder.log()),
                text: self.open(project_state, found)?,
            });
        }
        Ok(ui::json(&BTreeMap::from([("logs", logs)]))?)
    }

    /// Prints the log until the run ends, and goes on into each further attempt.
    fn follow(
        &self,
        workspace: &Workspace,
        project_state: &ProjectState,
        found: &RunRef<'_>,
    ) -> Result<()> {
        let live = Tracked::of(project_state, found)
            .filter(|run| run.progress.state.is_live() && !run.is_foreign);
        let Some(mut run) = live else { return self.print(project_state, found) };
        let store = &workspace.store;
        let LedgerRef { submission, index } = run.ledger_ref;
        let mut log = run.log(store);
        if let Some(lines) = self.lines {
            log.skip_to_last(lines)?;
        }
        if run.progress.state == State::Queued {
            ui::say(ui::dim(format_args!("{} is queued; waiting for it to start.", run.id)));
        }

        let mut journal = journal::Reader::new(store, submission);
        journal.limit_to([index].into());
        let mut stdout = io::stdout();
        let refresh_log = || match run.side {
            Side::Local => Ok(()),
            Side::Remote => workspace.client.remote.refresh_log(run.ledger_ref),
        };
        let mut is_stuck = false;
        let mut copied = Instant::now();
        while run.progress.state.is_live() && !is_stuck {
            log.copy_new(&mut stdout)?;
            let poll_report =
                workspace.client.wait(run.side, &[submission], TICK)?.unwrap_or_default();
            is_stuck = poll_report.is_final;
            workspace.mention(&poll_report);
            workspace.warn_of_held_back(&poll_report, |number| number == submission);
            if copied.elapsed() > COPY_EVERY {
                refresh_log()?;
                copied = Instant::now();
            }
            for event in journal.read_new()?.iter().filter(|event| event.run == index) {
                let attempts = run.progress.attempts;
                run.progress.apply(event);
                if run.progress.attempts > attempts {
                    if attempts > 0 {
                        log.copy_new(&mut stdout)?;
                        ui::say(ui::dim(format_args!("{} has its next attempt:", run.id)));
                    }
                    log = run.log(store);
                }
            }
        }
        refresh_log()?;
        log.copy_new(&mut stdout)?;
        ui::say(ui::dim(format_args!("{} is {}.", run.id, run.progress.state)));
        Ok(())
    }
}
