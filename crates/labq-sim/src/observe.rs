//! Telling the checker what the engine does, by watching its writes.

use std::path::Path;

use labq_core::run::{Event, EventKind, LedgerRef};
use labq_core::submission::PlannedRun;
use labq_store::events;

use crate::checker::OUTPUT;
use crate::coverage::Counter;
use crate::world::disk::parts;
use crate::world::{Kind, World};

/// The number of the submission in whose ledger entry a path lies, and the rest of the path.
fn in_entry(path: &Path) -> Option<(u32, Vec<&str>)> {
    let mut rest = parts(path).skip_while(|part| *part != "ledger").skip(1);
    Some((rest.next()?.parse().ok()?, rest.collect()))
}

impl World {
    fn events_in(&mut self, file: &Path) -> Vec<Event> {
        events::parse(self.disk(file).content(file).unwrap_or_default()).collect()
    }

    pub fn observe_append(&mut self, path: &Path, bytes: &[u8]) {
        if self.me().kind == Kind::Agent
            && let Some((submission, _)) = in_entry(path)
        {
            for event in events::parse(bytes) {
                self.observe_event(submission, &event);
            }
        }
    }

    fn observe_event(&mut self, submission: u32, event: &Event) {
        match event.kind {
            EventKind::NeverBegan { .. } => self.coverage.count(Counter::NeverBegan),
            EventKind::Ended { again: true, .. } => self.coverage.count(Counter::Retried),
            EventKind::Blocked { .. } => self.coverage.count(Counter::Blocked),
            EventKind::Placed { host: None, .. } => self.coverage.count(Counter::RunMoved),
            EventKind::Moved { host: None, .. } => self.coverage.count(Counter::RetryMoved),
            EventKind::Dropped { .. } if self.scenario.max_failures.is_some() => {
                self.coverage.count(Counter::GivenUp);
            }
            _ => {}
        }
        self.check_event(submission, event);
    }

    pub fn observe_rename(&mut self, to: &Path) {
        let is_client = self.me().kind == Kind::Client;
        let Some((submission, rest)) = in_entry(to) else { return self.observe_move(to) };
        match rest[..] {
            [] if is_client => {
                let list = to.join("runs.jsonl");
                let lines = self.disk(to).content(&list).unwrap_or_default();
                let runs = serde_json::Deserializer::from_slice(lines).into_iter().flatten();
                let runs: Vec<PlannedRun> = runs.collect();
                self.check_submission(submission, &runs);
            }
            ["amendments", _] if is_client => {
                for event in self.events_in(&to.join("events.jsonl")) {
                    self.note(|| format!("  decides on run {}: {:?}", event.run, event.kind));
                    if matches!(event.kind, EventKind::Dropped { .. } | EventKind::Blocked { .. }) {
                        self.observe_event(submission, &event);
                    }
                    if let EventKind::Revised(revision) = &event.kind {
                        self.count(Counter::Revised);
                        self.checker
                            .revisions
                            .insert((submission, revision.number), revision.runs.clone());
                    }
                    if matches!(event.kind, EventKind::Blocked { .. }) {
                        self.check_event(submission, &event);
                    }
                    if matches!(event.kind, EventKind::Abandoned { .. }) {
                        self.count(Counter::Abandoned);
                        let run = LedgerRef { submission, index: event.run };
                        self.checker.note_abandoned(run, self.scenario.target.has_drive());
                    }
                }
            }
            ["search", _] if self.me().kind == Kind::Relay => {
                self.count(Counter::ObservationPassedOn)
            }
            ["slurm", "folded"] => self.count(Counter::StepsFolded),
            ["slurm", "steps", step] if step.contains("ruling") => {
                self.count(Counter::RecoveryDecided)
            }
            ["slurm", "steps", _] => {
                for event in self.events_in(&to.join("event.json")) {
                    self.observe_event(submission, &event);
                }
            }
            _ => {}
        }
    }

    /// Notices a rename that publishes a result.
    fn observe_move(&mut self, to: &Path) {
        if to.ends_with(labq_store::left_on_host::NOTE_FILE) {
            self.count(Counter::FilesLeftOnHost);
        }
        if !parts(to).any(|part| part == "runs") {
            return;
        }
        let disk = self.disk(to);
        let saved = disk.find(&to.join("saves"), None).and_then(|saves| disk.list(saves, None));
        let numbers =
            saved.iter().flatten().filter_map(|(name, _)| name.strip_prefix(OUTPUT)?.parse().ok());
        // An attempt that resumes also has the files of earlier ones that came to nothing.
        if let Some(number) = numbers.max() {
            if !matches!(self.me().kind, Kind::Supervisor | Kind::Client) {
                self.count(Counter::PublishedByRecovery);
            }
            self.checker.check_published(number);
        }
    }

    pub fn observe_removal(&mut self, path: &Path) {
        if parts(path).any(|part| part == "runs" || part == "attempts") {
            self.check_files();
        }
    }
}
