//! Adds what the results tree holds of a job to what the ledger says of it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use labq_core::inventory::{Configuration, JobRuns, Origin, Run};
use labq_core::provenance::Provenance;
use labq_core::run::{Exit, LedgerRef, RunId, RunProgress, State, run_index};
use labq_core::value::Params;

use crate::Store;
use crate::attempt::{Record, RunFolder};
use crate::fingerprints::accepted;
use crate::scan::{self, StoredConfig, StoredJob};

/// The merge of one job's folder into its runs from the ledger.
pub(super) struct Merge<'a> {
    store: &'a Store,
    job: &'a str,
    warnings: &'a mut Vec<String>,
    vanished: &'a mut BTreeMap<RunId, LedgerRef>,
    earlier: Params,
    /// The provenances of the runs that only their records tell of, kept so that runs share them.
    provenances: HashMap<String, Arc<Provenance>>,
}

impl<'a> Merge<'a> {
    pub fn new(
        store: &'a Store,
        job: &'a str,
        warnings: &'a mut Vec<String>,
        vanished: &'a mut BTreeMap<RunId, LedgerRef>,
    ) -> Self {
        Self {
            store,
            job,
            warnings,
            vanished,
            earlier: Params::default(),
            provenances: HashMap::new(),
        }
    }

    pub fn job(mut self, job: &mut JobRuns, stored: StoredJob) {
        self.earlier = stored.earlier;
        let folder = self.store.job_folder(self.job);
        let mut first_of_number: Option<(u32, String)> = None;
        for (stored, warning) in scan::read_configs(self.store.fs(), &folder, &stored.configs) {
            self.warnings.extend(warning);
            job.highest = job.highest.max(stored.number);
            if let Some((number, duplicate)) = &first_of_number
                && *number == stored.number
            {
                let folder = &stored.folder;
                self.warnings.push(format!(
                    "skipping {folder}: {duplicate} has its number; rename one of them"
                ));
                continue;
            }
            first_of_number = Some((stored.number, stored.folder.clone()));
            if stored.params.is_some() || job.configs.contains_key(&stored.number) {
                self.merge_config(job.configs.entry(stored.number).or_default(), stored);
            }
        }
        for (&number, config) in &mut job.configs {
            if stored.configs.binary_search_by_key(&number, |(number, _)| *number).is_err() {
                self.drop_vanished(number, config, &HashSet::new());
            }
        }
        self.drop_copies(job);
        self.apply_acceptances(job);
        job.earlier = self.earlier;
    }

    fn merge_config(&mut self, config: &mut Configuration, stored: StoredConfig) {
        config.folder.clone_from(&stored.folder);
        config.unreadable = stored.unreadable;
        // The YAML's keys are sorted, and the ledger has the order in which they were declared.
        config.is_undrawn &= stored.params.is_none();
        let other = stored.params.filter(|params| params.identity() != config.params.identity());
        let matches_ledger = other.is_none();
        if let Some(params) = other {
            config.params = params;
        }

        let mut not_in_ledger: HashSet<&String> = stored.runs.iter().collect();
        self.drop_vanished(stored.number, config, &not_in_ledger);
        let Configuration { runs, folder, params, .. } = config;
        runs.retain(|_, run| {
            if !not_in_ledger.remove(&run.name) {
                return true;
            }
            let folder = || {
                RunFolder::new(self.store.fs(), self.store.run_folder(self.job, folder, &run.name))
            };
            if run.state() != State::Done {
                run.progress.exit = Some(folder().success().shared());
                run.progress.state = State::Done;
                run.progress.placement = None;
            }
            run.awaits_download = false;
            if matches_ledger {
                return true;
            }
            // The user may have added a parameter to the YAML by hand, as Ludwig's users do.
            let folder = folder();
            let mut earlier = params.clone();
            earlier.overlay(&self.earlier);
            let Ok(mut record) = folder.read_record() else { return true };
            record.params.fill_from(&earlier);
            self.check_params(&record, &folder, params)
        });

        for name in stored.runs.iter().filter(|name| not_in_ledger.contains(name)) {
            self.add_unknown_run(config, name);
        }
    }

    /// Forgets the runs that the ledger does not know, and that repeat a finished run of another
    /// folder. Two clones may give one configuration different numbers.
    fn drop_copies(&mut self, job: &mut JobRuns) {
        let is_foreign = |run: &Run| run.ledger_ref().is_none() && run.origin.seed.is_some();
        if !job.configs.values().flat_map(|it| it.runs.values()).any(|run| is_foreign(run)) {
            return;
        }
        let mut first_with: HashMap<(String, u32, Option<_>), String> = HashMap::new();
        for are_foreign in [false, true] {
            for Configuration { params, folder, runs, .. } in job.configs.values_mut() {
                runs.retain(|&rep, run| {
                    if run.state() != State::Done || is_foreign(run) != are_foreign {
                        return true;
                    }
                    let key = (params.identity(), rep, run.origin.seed);
                    let first = first_with.entry(key).or_insert_with(|| folder.clone());
                    let is_copy = are_foreign && first != folder;
                    if is_copy {
                        self.warnings.push(format!(
                            "skipping {} in {folder}: {first} has that replication, with the same \
                             seed; remove one of them",
                            run.name
                        ));
                    }
                    !is_copy
                });
            }
        }
    }

    /// Forgets the finished runs that are neither among the `stored` nor still on their hosts.
    fn drop_vanished(
        &mut self,
        number: u32,
        config: &mut Configuration,
        stored: &HashSet<&String>,
    ) {
        config.runs.retain(|&rep, run| {
            let stays =
                run.awaits_download || run.state() != State::Done || stored.contains(&run.name);
            if !stays && let Some(ledger_ref) = run.ledger_ref() {
                let id = RunId { job: self.job.to_owned(), config: number, rep };
                self.vanished.insert(id, ledger_ref);
            }
            stays
        });
    }

    /// Returns whether a run has its configuration's parameters, and warns if not. Two clones give
    /// out the same numbers, so copying can put a run under other parameters.
    fn check_params(&mut self, record: &Record, folder: &RunFolder, params: &Params) -> bool {
        let [own, configuration] = [&record.params, params].map(|params| {
            let mut filled = params.clone();
            filled.fill_from(&self.earlier);
            filled.identity()
        });
        if own != configuration {
            let path = folder.path().strip_prefix(self.store.root()).unwrap_or(folder.path());
            self.warnings.push(format!(
                "skipping {}: it ran with {}, and lies among the runs with {params}; move it to a \
                 folder whose param2val.yaml has its own parameters",
                path.display(),
                record.params,
            ));
        }
        own == configuration
    }

    /// Adds a finished run that this ledger does not know.
    fn add_unknown_run(&mut self, config: &mut Configuration, name: &str) {
        let progress = RunProgress { state: State::Done, ..RunProgress::default() };
        let mut run = Run { name: name.to_owned(), progress, attempts: 1, ..Run::default() };
        let folder =
            RunFolder::new(self.store.fs(), self.store.run_folder(self.job, &config.folder, name));
        let duplicate = run_index(name).and_then(|rep| config.runs.get(&rep));
        match folder.read_record() {
            Ok(record) => {
                if !config.unreadable && !self.check_params(&record, &folder, &config.params) {
                    return;
                }
                if let Some(duplicate) =
                    duplicate.filter(|duplicate| duplicate.state() == State::Done)
                    && duplicate.origin.provenance.is_some()
                {
                    self.warnings.push(format!(
                        "skipping {name} in {}: it and {} are one replication, with one seed; \
                         remove one of them",
                        config.folder, duplicate.name
                    ));
                    return;
                }
                run.origin = self.origin(&record);
                run.attempts = record.attempt;
                run.progress.started = Some(record.started);
                run.progress.ended = record.ended;
                run.progress.exit = record.exit.as_ref().map(Exit::shared);
            }
            Err(error) if error.is_newer() => self.warnings.push(error.in_one_line()),
            Err(_) => {}
        }
        // The original Ludwig restarts its index with every submission.
        let free = match run_index(name) {
            Some(rep) if duplicate.is_none() => rep,
            _ => lowest_free(&config.runs),
        };
        config.runs.insert(free, Box::new(run));
    }

    fn origin(&mut self, record: &Record) -> Origin {
        let Record { command_id, code, fingerprints, packages, .. } = record;
        let key = serde_json::json!([command_id, code, fingerprints, packages]).to_string();
        let provenance = self.provenances.entry(labq_core::short_hash(key)).or_insert_with(|| {
            Arc::new(Provenance {
                at: record.started,
                command: Some(command_id.clone()),
                text: record.argv.join(" "),
                code: code.clone(),
                fingerprints: fingerprints.clone(),
                packages: if fingerprints.is_empty() { Vec::new() } else { packages.clone() },
                ..Provenance::default()
            })
        });
        Origin {
            provenance: Some(Arc::clone(provenance)),
            host: Some(record.host.as_str().into()),
            target: Some(record.target.as_str().into()),
            seed: Some(record.seed),
            parent: record.parent.clone(),
            ..Origin::default()
        }
    }

    fn apply_acceptances(&mut self, job: &mut JobRuns) {
        let acceptances = accepted::read(self.store, self.job).unwrap_or_else(|error| {
            self.warnings.push(format!("skipping what `labq accept` has stored: {error}"));
            Vec::new()
        });
        let mut by_run = HashMap::new();
        let mut lineages = HashMap::new();
        for acceptance in acceptances {
            let provenance = Arc::new(acceptance.provenance);
            lineages.extend(acceptance.lineages);
            by_run.extend(acceptance.runs.into_iter().map(|run| (run, Arc::clone(&provenance))));
        }
        if by_run.is_empty() {
            return;
        }
        for config in job.configs.values_mut() {
            for run in config.runs.values_mut() {
                let key = accepted::key(&config.folder, run);
                if let Some(provenance) = by_run.remove(&key) {
                    run.origin.accepted_lineage = lineages.remove(&key);
                    run.origin.provenance = Some(provenance);
                }
            }
        }
    }
}

fn lowest_free(runs: &BTreeMap<u32, Box<Run>>) -> u32 {
    let gap = (0..).zip(runs.keys()).find(|(position, rep)| position != *rep);
    gap.map_or(runs.len() as u32, |(position, _)| position)
}
