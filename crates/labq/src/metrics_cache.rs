//! The curves of a project's runs, read once and then kept up to date.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use labq_core::curve::{Curves, Pattern};
use labq_core::goal::Goals;
use labq_core::inventory::RunRef;
use labq_core::job::TRIAL_PREFIX;
use labq_core::run::{LedgerRef, RunId, State};
use labq_engine::client::TailedFile;
use labq_store::attempt::RunFolder;
use labq_store::metrics::{Extent, Reader};
use labq_store::project_state::{KeptAttempts, ProjectState};
use labq_view::study::{Configuration, Replication, Study};

use crate::failure::Result;
use crate::project::Project;
use crate::provenance::versions;
use crate::selection::is_trial;
use crate::workspace::Workspace;

/// Fewer runs than this are not worth a thread.
const SHARE: usize = 64;

#[derive(Debug, Default)]
pub struct MetricsCache {
    extent: Extent,
    /// Apply to every job, beside its own.
    patterns: Vec<Pattern>,
    /// What was wrong with the files at the latest reading.
    pub complaints: BTreeSet<String>,
    config_fault: Option<String>,
    described: HashMap<String, Vec<Pattern>>,
    /// By job, from today's description.
    goals: HashMap<String, Goals>,
    shelves: HashMap<RunId, CacheEntry>,
}

#[derive(Debug, Default)]
struct CacheEntry {
    /// A run that is done again, or has another attempt, is read anew.
    edition: (String, Option<LedgerRef>, u32),
    /// Of the attempts before the latest.
    earlier: Curves,
    /// `None` once the run has ended, and its files are here.
    reader: Option<Reader>,
    curves: Arc<Curves>,
    complaints: Vec<String>,
}

/// Every run but the trials.
pub fn results(project_state: &ProjectState) -> Vec<RunRef<'_>> {
    project_state.inventory.runs().filter(|found| !is_trial(found.job)).collect()
}

impl MetricsCache {
    pub fn new(patterns: Vec<Pattern>, extent: Extent) -> Self {
        Self { patterns, extent, ..Self::default() }
    }

    /// One study for each job among the runs, which are in the order of their ids. Call it again
    /// for news: it then reads only what has changed.
    pub fn studies(
        &mut self,
        workspace: &Workspace,
        project_state: &ProjectState,
        runs: &[RunRef<'_>],
    ) -> Result<Vec<Study>> {
        self.take_patterns(project_state);
        let is_elsewhere = |found: &&RunRef<'_>| found.run.is_elsewhere();
        let mut growing: Vec<(LedgerRef, TailedFile)> = Vec::new();
        for (found, ledger_ref) in
            runs.iter().filter(is_elsewhere).filter_map(|l| Some((l, l.run.ledger_ref()?)))
        {
            growing.push((ledger_ref, TailedFile::Metrics));
            growing.extend(
                (!self.patterns_of(found.job).is_empty()).then_some((ledger_ref, TailedFile::Log)),
            );
        }
        if !growing.is_empty() {
            workspace.client.remote.mirror(&growing)?;
        }

        let kept = project_state.kept_attempts()?;
        let mut shelves: Vec<(RunRef<'_>, CacheEntry)> = runs
            .iter()
            .map(|found| (*found, self.shelves.remove(&found.id()).unwrap_or_default()))
            .collect();
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(16);
        let share = shelves.len().div_ceil(threads).max(SHARE);
        std::thread::scope(|scope| {
            for own in shelves.chunks_mut(share) {
                scope.spawn(|| {
                    for (found, shelf) in own {
                        shelf.update(
                            project_state,
                            &kept,
                            found,
                            self.patterns_of(found.job),
                            self.extent,
                        );
                    }
                });
            }
        });

        let jobs = shelves.chunk_by(|(a, _), (b, _)| a.job == b.job);
        let studies = jobs.map(|shelves| self.study(project_state, shelves)).collect();
        self.complaints =
            shelves.iter().flat_map(|(_, shelf)| &shelf.complaints).cloned().collect();
        self.complaints.extend(self.config_fault.clone());
        self.shelves.extend(shelves.into_iter().map(|(found, shelf)| (found.id(), shelf)));
        Ok(studies)
    }

    /// The shelves are those of one job, and there is at least one.
    fn study(&self, project_state: &ProjectState, shelves: &[(RunRef<'_>, CacheEntry)]) -> Study {
        let job = shelves[0].0.job;
        let versions = versions(project_state, job);
        let replication = |(found, shelf): &(RunRef<'_>, CacheEntry)| Replication {
            id: found.id(),
            state: found.run.state(),
            version: versions.get(&found.id()).copied().unwrap_or(1),
            curves: Arc::clone(&shelf.curves),
        };
        let configuration = |own: &[(RunRef<'_>, CacheEntry)]| Configuration {
            number: own[0].0.number,
            params: own[0].0.params(),
            runs: own.iter().map(replication).collect(),
        };
        let configurations = shelves.chunk_by(|(a, _), (b, _)| a.number == b.number);
        let goals = self.goals.get(job.strip_prefix(TRIAL_PREFIX).unwrap_or(job));
        Study {
            job: job.to_owned(),
            configurations: configurations.map(configuration).collect(),
            goals: goals.cloned().unwrap_or_default(),
        }
    }

    fn patterns_of(&self, job: &str) -> &[Pattern] {
        let described = job.strip_prefix(TRIAL_PREFIX).unwrap_or(job);
        self.described.get(described).unwrap_or(&self.patterns)
    }

    /// From today's description, so that a new pattern also serves old runs.
    fn take_patterns(&mut self, project_state: &ProjectState) {
        let project = Project::at(project_state.store.root().to_owned());
        self.config_fault = project.as_ref().err().map(|failure| {
            format!("no `metrics` patterns or `goals` apply: {}", failure.message())
        });
        let sweeps = project.map(|project| project.config.sweeps).unwrap_or_default();
        self.goals = sweeps.iter().map(|it| (it.job.name.clone(), it.goals.clone())).collect();
        let described = sweeps
            .into_iter()
            .map(|sweep| (sweep.job.name, [sweep.metrics, self.patterns.clone()].concat()));
        let described = described.collect();
        if described != self.described {
            (self.described, self.shelves) = (described, HashMap::new());
        }
    }
}

impl CacheEntry {
    fn update(
        &mut self,
        project_state: &ProjectState,
        kept: &KeptAttempts,
        found: &RunRef<'_>,
        patterns: &[Pattern],
        extent: Extent,
    ) {
        let (run, latest) = (found.run, project_state.files_of(found));
        let edition = (run.name.clone(), run.ledger_ref(), run.attempts);
        if self.edition != edition {
            *self = Self { edition, reader: Some(Reader::new(extent)), ..Self::default() };
            for folder in continued(project_state, kept, found)
                .iter()
                .filter(|&f| Some(f.path()) != latest.as_ref().map(RunFolder::path))
            {
                let mut reader = Reader::default();
                reader.update(folder, patterns, true);
                self.earlier = joined(&self.earlier, reader.into_curves());
            }
            self.curves = Arc::new(self.earlier.clone());
        }
        let Some((reader, folder)) = self.reader.as_mut().zip(latest) else { return };
        let is_over = !run.state().is_live() && run.progress.unfetched().is_empty();
        let is_over = is_over || (run.state() == State::Done && !run.awaits_download);
        let has_news = reader.update(&folder, patterns, is_over);
        self.complaints = std::mem::take(&mut reader.complaints);
        let own = match is_over {
            true => self.reader.take().map(Reader::into_curves),
            false => has_news.then(|| reader.curves()),
        };
        if let Some(own) = own {
            self.curves = Arc::new(joined(&self.earlier, own));
        }
    }
}

/// For a run that resumes: its attempts since it last started afresh.
fn continued(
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

fn joined(earlier: &Curves, later: Curves) -> Curves {
    if earlier.is_empty() {
        return later;
    }
    let mut all = earlier.clone();
    later.into_iter().for_each(|(name, curve)| all.entry(name).or_default().resume_with(&curve));
    all
}
