//! Joins the ledger and the results tree. Follows `survey.rs` in `labq-store`.

use labq_core::inventory::{Configuration, Inventory, Origin, Run};
use labq_core::run::{LedgerRef, RunProgress, State, run_name};

use crate::catalogue::Step;
use crate::scenario::JOBS;
use crate::world::files::{Path, Place};
use crate::world::{LAPTOP, Process};

pub struct Survey {
    pub inventory: Inventory,
    pub next_entry: u32,
}

impl Survey {
    pub async fn take(p: &Process) -> Self {
        p.step(Step::ReadLedger).await;
        let entries = p.store().entries();
        let next_entry = entries.last().map_or(1, |(last, _)| last + 1);
        let mut inventory = Inventory::default();
        for (submission, entry) in entries {
            p.step(Step::ReadJournals).await;
            let progress = p.store().progress(submission, &entry);
            for (index, (planned, progress)) in (0..).zip(entry.runs.iter().zip(progress)) {
                let ledger_ref = LedgerRef { submission, index };
                p.world().truth.shown(ledger_ref, progress.state);
                let job = inventory.jobs.entry(planned.id.job.clone()).or_default();
                job.highest = job.highest.max(planned.id.config);
                let config =
                    job.configs.entry(planned.id.config).or_insert_with(|| Configuration {
                        folder: planned.folder.clone(),
                        params: planned.params.clone(),
                        ..Configuration::default()
                    });
                let target = Some(entry.submission.owner.target.clone());
                let run = Run {
                    name: planned.name.clone(),
                    attempts: planned.earlier_attempts + progress.attempts,
                    ledger_refs: vec![ledger_ref],
                    origin: Origin { target, ..Origin::default() },
                    is_away: progress.is_away(),
                    needs_new_name: progress.is_abandoned && entry.submission.remote.is_some(),
                    doubt: None,
                    progress,
                };
                config.runs.insert(planned.id.rep, run);
            }
        }

        p.step(Step::ScanResults).await;
        let stored: Vec<Place> = (p.world().disks[LAPTOP].all())
            .filter_map(|(path, _)| if let Path::Result(place) = path { Some(place) } else { None })
            .collect();
        for (name, job) in &mut inventory.jobs {
            for (&number, config) in &mut job.configs {
                let own = stored.iter().filter(|at| JOBS[at.job] == name && at.config == number);
                merge(
                    config,
                    own.map(|at| (run_name(&at.time.to_string(), at.rep), at.rep)).collect(),
                );
            }
        }
        Self { inventory, next_entry }
    }

    pub fn live_runs_mut(&mut self) -> impl Iterator<Item = (LedgerRef, &mut Run)> {
        let configs = self.inventory.jobs.values_mut().flat_map(|job| job.configs.values_mut());
        let runs = configs.flat_map(|config| config.runs.values_mut());
        runs.filter(|run| run.state().is_live()).filter_map(|run| Some((run.ledger_ref()?, run)))
    }
}

/// The tree alone says what is done.
fn merge(config: &mut Configuration, mut strangers: Vec<(String, u32)>) {
    config.runs.retain(|_, run| {
        let is_stored = strangers.extract_if(.., |(name, _)| *name == run.name).count() > 0;
        if is_stored {
            (run.progress.state, run.progress.placement, run.is_away) = (State::Done, None, false);
        }
        is_stored || run.is_away || run.state() != State::Done
    });
    for (name, rep) in strangers {
        let free = [rep].into_iter().chain(0..).find(|rep| !config.runs.contains_key(rep));
        let progress = RunProgress { state: State::Done, ..RunProgress::default() };
        config.runs.extend(free.map(|rep| (rep, Run { name, progress, ..Run::default() })));
    }
}
