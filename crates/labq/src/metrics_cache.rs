//! A cache of the metric curves of a project's runs, which reads each file once and then only what
//! is new.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use labq_core::curve::{Curve, Curves, MEAN_PREFIX, Pattern};
use labq_core::goal::Goals;
use labq_core::inventory::RunRef;
use labq_core::job::{Sweep, TRIAL_PREFIX};
use labq_core::run::{LedgerRef, RunId, State};
use labq_engine::client::TailedFile;
use labq_store::attempt::RunFolder;
use labq_store::metrics::found::{NamedFiles, Naming, Origin};
use labq_store::metrics::{Extent, Reader, Sources, Stage};
use labq_store::project_state::{KeptAttempts, ProjectState};
use labq_store::snapshot;
use labq_view::search::SearchOutline;
use labq_view::study::{Configuration, Replication, Study};

use crate::failure::Result;
use crate::project::Project;
use crate::provenance::Versions;
use crate::selection::is_trial;
use crate::workspace::Workspace;

/// The fewest runs that are worth a thread of their own.
const MIN_RUNS_PER_THREAD: usize = 64;

/// The curves of every run that has been read so far.
#[derive(Debug, Default)]
pub struct MetricsCache {
    extent: Extent,
    /// The patterns that apply to every job, besides its own.
    common: Sources,
    /// What was wrong with the files at the latest reading.
    pub complaints: BTreeSet<String>,
    config_error: Option<String>,
    /// The sources of each job in `labq.toml`, by the job's name.
    sources: HashMap<String, Sources>,
    /// The goals in the current `labq.toml`, by job.
    goals: HashMap<String, Goals>,
    searches: HashMap<String, SearchOutline>,
    entries: HashMap<RunId, CacheEntry>,
}

/// What has been read of one run.
#[derive(Debug, Default)]
struct CacheEntry {
    /// The run's name, ledger reference and attempt count. If one changes, the run is read anew.
    identity: (String, Option<LedgerRef>, u32),
    /// The curves of the attempts before the latest.
    earlier: Curves,
    /// The reader of the latest attempt, or `None` once the run has ended and its files are here.
    reader: Option<Reader>,
    curves: Arc<Curves>,
    /// The curves that each attempt has in the libraries' files, with the names that they were given.
    names: Vec<BTreeMap<Origin, String>>,
    /// The naming for the run's next reading.
    naming: Naming,
    complaints: Vec<String>,
}

/// Returns every run that is not a trial.
pub fn results(project_state: &ProjectState) -> Vec<RunRef<'_>> {
    project_state.inventory.runs().filter(|found| !is_trial(found.job)).collect()
}

impl MetricsCache {
    pub fn new(patterns: Vec<Pattern>, extent: Extent) -> Self {
        Self { common: Sources { patterns, ..Sources::default() }, extent, ..Self::default() }
    }

    /// Returns one study for each job among `runs`, which must be in the order of their ids. A
    /// later call reads only what has changed.
    pub fn studies(
        &mut self,
        workspace: &Workspace,
        project_state: &ProjectState,
        runs: &[RunRef<'_>],
    ) -> Result<Vec<Study>> {
        self.load_config(project_state);
        let mut remote_files: Vec<(LedgerRef, TailedFile)> = Vec::new();
        for found in runs.iter().filter(|found| found.run.is_elsewhere()) {
            let Some(ledger_ref) = found.run.ledger_ref() else { continue };
            remote_files.push((ledger_ref, TailedFile::Metrics));
            remote_files.push((ledger_ref, TailedFile::Digest));
            if !self.sources_of(found.job).patterns.is_empty() {
                remote_files.push((ledger_ref, TailedFile::Log));
            }
        }
        if !remote_files.is_empty() {
            workspace.client.remote.mirror(&remote_files)?;
        }

        let kept = project_state.kept_attempts()?;
        let mut entries: Vec<(RunRef<'_>, CacheEntry)> = runs
            .iter()
            .map(|found| (*found, self.entries.remove(&found.id()).unwrap_or_default()))
            .collect();
        self.update(project_state, &kept, &mut entries);
        let mut has_renamed = false;
        for job in entries.chunk_by_mut(|(a, _), (b, _)| a.job == b.job) {
            has_renamed |= agree_on_names(job);
        }
        if has_renamed {
            self.update(project_state, &kept, &mut entries);
        }

        let jobs = entries.chunk_by(|(a, _), (b, _)| a.job == b.job);
        let studies = jobs.map(|entries| self.study(project_state, entries)).collect();
        self.complaints =
            entries.iter().flat_map(|(_, entry)| &entry.complaints).cloned().collect();
        self.complaints.extend(self.config_error.clone());
        self.entries.extend(entries.into_iter().map(|(found, entry)| (found.id(), entry)));
        Ok(studies)
    }

    /// Reads what the runs have written, on several threads.
    fn update(
        &self,
        project_state: &ProjectState,
        kept: &KeptAttempts,
        entries: &mut [(RunRef<'_>, CacheEntry)],
    ) {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(16);
        let runs_per_thread = entries.len().div_ceil(threads).max(MIN_RUNS_PER_THREAD);
        std::thread::scope(|scope| {
            for chunk in entries.chunks_mut(runs_per_thread) {
                scope.spawn(|| {
                    for (found, entry) in chunk {
                        let sources = self.sources_of(found.job);
                        entry.update(project_state, kept, found, sources, self.extent);
                    }
                });
            }
        });
    }

    /// Builds the study of one job from its entries, of which there must be at least one.
    fn study(&self, project_state: &ProjectState, entries: &[(RunRef<'_>, CacheEntry)]) -> Study {
        let job = entries[0].0.job;
        let versions = Versions::of(project_state, job).by_run;
        let replication = |(found, entry): &(RunRef<'_>, CacheEntry)| Replication {
            id: found.id(),
            state: found.run.state(),
            version: versions.get(&found.id()).copied().unwrap_or(1),
            curves: Arc::clone(&entry.curves),
        };
        let configuration = |chunk: &[(RunRef<'_>, CacheEntry)]| Configuration {
            number: chunk[0].0.number,
            params: chunk[0].0.params(),
            runs: chunk.iter().map(replication).collect(),
        };
        let configurations = entries.chunk_by(|(a, _), (b, _)| a.number == b.number);
        let goals = self.goals.get(job.strip_prefix(TRIAL_PREFIX).unwrap_or(job));
        Study {
            job: job.to_owned(),
            configurations: configurations.map(configuration).collect(),
            goals: goals.cloned().unwrap_or_default(),
            search: self.searches.get(job).cloned(),
            ..Study::default()
        }
    }

    fn sources_of(&self, job: &str) -> &Sources {
        let name = job.strip_prefix(TRIAL_PREFIX).unwrap_or(job);
        self.sources.get(name).unwrap_or(&self.common)
    }

    /// Loads sources and goals from the current `labq.toml`, so that a new pattern also serves old
    /// runs.
    fn load_config(&mut self, project_state: &ProjectState) {
        let project = Project::at(project_state.store.root().to_owned());
        self.config_error = project.as_ref().err().map(|failure| {
            format!("no `metrics`, `metric_files` or `goals` apply: {}", failure.message())
        });
        let sweeps = project.map(|project| project.config.sweeps).unwrap_or_default();
        self.goals = sweeps.iter().map(|it| (it.job.name.clone(), it.goals.clone())).collect();
        let search = |it: &Sweep| Some((it.job.name.clone(), it.job.search.as_ref()?.into()));
        self.searches = sweeps.iter().filter_map(search).collect();
        let mut sources = HashMap::new();
        for sweep in sweeps {
            let patterns = [sweep.metrics, self.common.patterns.clone()].concat();
            // The patterns of files were checked when `labq.toml` was read.
            let files = NamedFiles::new(&sweep.job.metric_files).unwrap_or_default();
            sources.insert(sweep.job.name, Sources { patterns, files });
        }
        if sources != self.sources {
            self.sources = sources;
            self.entries = HashMap::new();
        }
    }
}

impl CacheEntry {
    /// Reads what the run has written since the last call.
    fn update(
        &mut self,
        project_state: &ProjectState,
        kept: &KeptAttempts,
        found: &RunRef<'_>,
        sources: &Sources,
        extent: Extent,
    ) {
        let run = found.run;
        let latest = project_state.files_of(found);
        let identity = (run.name.clone(), run.ledger_ref(), run.attempts);
        if self.identity != identity {
            let snapshot =
                project_state.submission_of(run).and_then(|it| it.code.snapshot.as_ref());
            let code = snapshot.map(|id| snapshot::folder(&project_state.store, id));
            let (reader, naming) = (Reader::new(extent, code.clone()), self.naming.clone());
            *self = Self { identity, reader: Some(reader), naming, ..Self::default() };
            for folder in &attempts_since_fresh_start(project_state, kept, found) {
                if Some(folder.path()) == latest.as_ref().map(RunFolder::path) {
                    continue;
                }
                let mut reader = Reader::new(Extent::Whole, code.clone());
                reader.update(folder, sources, Stage::Stopped);
                self.earlier = joined(&self.earlier, reader.curves(&mut self.naming));
                self.names.push(names_in(&reader, &self.naming));
            }
            self.names.push(BTreeMap::new());
            self.curves = Arc::new(self.earlier.clone());
        }
        let Some((reader, folder)) = self.reader.as_mut().zip(latest) else { return };
        let is_here = run.progress.unfetched().is_empty();
        let stage = match run.state() {
            State::Done if is_here || !run.awaits_download => Stage::Done,
            state if is_here && !state.is_live() => Stage::Stopped,
            _ => Stage::Running,
        };
        if reader.update(&folder, sources, stage) {
            let mut curves = joined(&self.earlier, reader.curves(&mut self.naming));
            self.names.pop();
            self.names.push(names_in(reader, &self.naming));
            if extent == Extent::Last {
                curves.values_mut().for_each(Curve::keep_last);
            }
            self.curves = Arc::new(curves);
        }
        self.complaints = std::mem::take(&mut reader.complaints);
        if stage.is_over() {
            self.reader = None;
        }
    }
}

fn names_in(reader: &Reader, naming: &Naming) -> BTreeMap<Origin, String> {
    reader.origins().into_iter().map(|origin| (origin.clone(), naming.name(&origin))).collect()
}

/// Empties the entries of the runs that name a curve otherwise than their job does, so that they
/// are read again. Returns whether there were any.
fn agree_on_names(job: &mut [(RunRef<'_>, CacheEntry)]) -> bool {
    let mut naming = Naming::default();
    for names in job.iter().flat_map(|(_, entry)| &entry.names) {
        naming.learn(names.keys());
    }
    let mut has_emptied = false;
    for (_, entry) in job {
        if entry.names.iter().flatten().any(|(origin, name)| naming.name(origin) != *name) {
            *entry = CacheEntry { naming: naming.clone(), ..CacheEntry::default() };
            has_emptied = true;
        }
    }
    has_emptied
}

/// Returns the attempts of a resuming run since it last started afresh. Other runs have none.
fn attempts_since_fresh_start(
    project_state: &ProjectState,
    kept: &KeptAttempts,
    found: &RunRef<'_>,
) -> Vec<RunFolder> {
    let submitted = |ledger_ref: &LedgerRef| {
        let jobs = &project_state.submissions.get(&ledger_ref.submission)?.jobs;
        jobs.iter().find(|submitted| submitted.runs.contains(&ledger_ref.index))
    };
    let ledger_refs = &found.run.ledger_refs;
    if ledger_refs.last().and_then(submitted).is_none_or(|submitted| submitted.job.resume.is_none())
    {
        return Vec::new();
    }
    let is_fresh = |ledger_ref: &LedgerRef| {
        submitted(ledger_ref).is_none_or(|s| !s.resumed.contains_key(&ledger_ref.index))
    };
    kept.of(&found.id(), &ledger_refs[ledger_refs.iter().rposition(is_fresh).unwrap_or(0)..])
}

/// Returns the earlier curves, continued by the later ones.
fn joined(earlier: &Curves, later: Curves) -> Curves {
    if earlier.is_empty() {
        return later;
    }
    let mut all = earlier.clone();
    // A list that had one value may have grown, and then goes by other names.
    all.retain(|name, _| {
        later.contains_key(name) || !later.contains_key(&format!("{MEAN_PREFIX}{name}"))
    });
    for (name, curve) in later {
        all.entry(name).or_default().resume_with(&curve);
    }
    all
}
