//! Keeps the digest of an attempt's metrics up to date while its program runs, and reports them
//! to its search.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use labq_core::curve::Curves;
use labq_core::job::Program;
use labq_core::run::{Exit, ExitKind};
use labq_core::submission::Submission;
use labq_engine::attempt::{Attempt, HostSubmission, Searcher};
use labq_store::attempt::RunFolder;
use labq_store::metrics::found::{Baseline, FoundMetrics, NamedFiles, Naming, OldFiles, Root};
use labq_store::metrics::{Extent, Reader, Sources, Stage, digest};
use labq_store::snapshot;

use super::Inbox;
use super::old_tables::OldTables;
use super::shared_folder::SharedFolder;
use super::work_dirs::Folders;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The same where a search may stop the run, which until then takes time from the others.
const SHORTEST_SEARCH_PAUSE: Duration = Duration::from_millis(50);
/// The pause grows with the run's age up to this, since the folders may be on a shared file system.
const USUAL_PAUSE: Duration = Duration::from_secs(15);
/// The pause is also this many times as long as the last look took.
const REST_FACTOR: u32 = 50;

type Slot = Mutex<Option<Watch>>;

/// A thread that watches a supervisor's attempts, one after another. A slow disk must not hold up
/// the thread that copies the log and keeps the time limits.
pub struct MetricWatcher {
    slot: Arc<Slot>,
    shortest_pause: Duration,
    /// The baseline of the latest attempt that worked in place, most of which holds for the next.
    baseline: Baseline,
    /// For each job, the files with metrics that come with the code.
    old_files: HashMap<String, Arc<OldFiles>>,
}

/// One attempt that is being watched.
struct Watch {
    roots: Vec<Root>,
    /// The project, if the attempt works there.
    shared: Option<SharedFolder>,
    log: PathBuf,
    named: NamedFiles,
    found: FoundMetrics,
    old_tables: Option<OldTables>,
    digest: digest::Writer,
    began: Instant,
    due: Instant,
    search: Option<SearchWatch>,
}

/// Reads all of an attempt's metrics, as a client would, for its search.
struct SearchWatch {
    searcher: Searcher,
    folder: RunFolder,
    sources: Sources,
    reader: Reader,
    has_fallen_behind: Arc<AtomicBool>,
}

/// Ends the watch when it is dropped.
pub struct Watching<'a>(&'a mut MetricWatcher);

impl MetricWatcher {
    pub fn start(submission: &Submission) -> Self {
        let mut searches = submission.jobs.iter().flat_map(|submitted| &submitted.job.search);
        let may_stop = searches.any(|search| search.stop_early);
        let shortest_pause = if may_stop { SHORTEST_SEARCH_PAUSE } else { SHORTEST_PAUSE };
        let slot = Arc::new(Slot::default());
        let weak = Arc::downgrade(&slot);
        let keep_watching = move || {
            while let Some(slot) = weak.upgrade() {
                std::thread::sleep(shortest_pause);
                if let Some(watch) = lock(&slot).as_mut().filter(|it| it.due <= Instant::now()) {
                    let curves = watch.look(Stage::Running);
                    if let Some((search, curves)) = watch.search.as_ref().zip(curves) {
                        search.report(&curves);
                    }
                }
            }
        };
        // Without the thread, metrics show only when a run has ended.
        let _ = std::thread::Builder::new().spawn(keep_watching).map_err(crate::log);
        Self { slot, shortest_pause, baseline: Baseline::default(), old_files: HashMap::new() }
    }

    pub fn watch(
        &mut self,
        attempt: &Attempt<'_>,
        folders: &Folders,
        inbox: &Inbox,
    ) -> Watching<'_> {
        let HostSubmission { local_dir, submission, .. } = attempt.host_submission;
        // The patterns were checked when `labq.toml` was read.
        let named = NamedFiles::new(&attempt.job.metric_files).unwrap_or_default();
        let code = submission.code.snapshot.as_ref().map(|id| snapshot::folder(local_dir, id));
        let mut roots = vec![Root { path: folders.out.clone(), code: code.clone() }];
        let search = attempt.searcher.clone().zip(attempt.job.search.as_ref());
        let search = search.map(|(searcher, search)| SearchWatch {
            searcher,
            folder: attempt.folder.clone(),
            sources: Sources { patterns: search.patterns.clone(), files: named.clone() },
            reader: Reader::new(Extent::Whole, code.clone()),
            has_fallen_behind: Arc::clone(&inbox.has_fallen_behind),
        });
        let (mut shared, mut found) = (None, FoundMetrics::default());
        if let Some(code) = code {
            let stored = self.old_files.entry(attempt.job.name.clone());
            found.old.files =
                stored.or_insert_with(|| OldFiles::in_code(&code, &named).into()).clone();
            roots.push(Root { path: folders.work.clone(), code: Some(code) });
        } else if !matches!(attempt.job.program, Program::Ludwig(_)) {
            // A Ludwig job has a folder of its own there, which becomes `saves/`.
            let earlier = std::mem::take(&mut self.baseline);
            let entered = SharedFolder::enter(attempt, &folders.work, &named, earlier);
            shared = entered.map_err(crate::log).ok();
            found.old.files =
                shared.as_ref().map(|it| it.baseline().old_files()).unwrap_or_default().into();
        }
        let began = Instant::now();
        *lock(&self.slot) = Some(Watch {
            roots,
            shared,
            log: attempt.folder.log(),
            named,
            old_tables: OldTables::watch(attempt, &folders.work, &found.old.files),
            found,
            digest: digest::Writer::new(attempt.folder.digest()),
            began,
            due: began + self.shortest_pause,
            search,
        });
        Watching(self)
    }
}

impl Watching<'_> {
    /// Completes the digest if some of the attempt's files will not reach the project with it,
    /// or would be misread there. Otherwise those files are read there, and the digest is deleted.
    ///
    /// If a search has stopped the attempt, `exit` then says so.
    pub fn finish(self, attempt: &Attempt<'_>, exit: &mut Exit) {
        let Some(mut watch) = lock(&self.0.slot).take() else { return };
        let stage = if exit.is_success() { Stage::Done } else { Stage::Stopped };
        if let Some(searcher) = &attempt.searcher {
            searcher.finish(&watch.look(stage).unwrap_or_default(), exit);
        }
        let is_last = exit.is_success() || exit.kind == ExitKind::Stopped;
        let stay_behind = attempt.job.fetch.is_some()
            || watch.shared.is_some()
            || (attempt.job.resume.is_some() && !is_last);
        watch.note_old_tables();
        let has_met_old = watch.found.has_begun_anew() || watch.found.old.is_any();
        if attempt.searcher.is_none() && (stay_behind || has_met_old) {
            watch.look(stage);
        }
        let overruled = watch.found.labels_with_old_rows();
        if !overruled.is_empty() {
            let _ = watch.digest.overrule(overruled).map_err(crate::log);
        } else if !stay_behind && !watch.found.has_begun_anew() {
            let _ = watch.digest.delete().map_err(crate::log);
        }
        self.0.baseline = watch.shared.map(SharedFolder::leave).unwrap_or_default();
    }
}

impl Drop for Watching<'_> {
    fn drop(&mut self) {
        *lock(&self.0.slot) = None;
    }
}

impl Watch {
    fn note_old_tables(&mut self) {
        if let Some(tables) = &mut self.old_tables {
            tables.update(&mut self.found.old, &self.roots, &self.named);
        }
    }

    /// Updates the digest. For a search, it returns all curves if there is anything new in them.
    fn look(&mut self, stage: Stage) -> Option<Curves> {
        let start = Instant::now();
        let own = self.roots.iter().flat_map(|root| root.candidates(&self.named));
        let (mut candidates, mut complaints) = (Vec::from_iter(own), Vec::new());
        self.note_old_tables();
        if let Some(shared) = &mut self.shared {
            candidates.extend(shared.own_files(&mut complaints));
        }
        if self.found.update(candidates, &self.log, stage) || stage.is_over() {
            let curves = self.found.curves(&mut complaints);
            complaints.extend(self.found.shortened_warnings());
            // A file that is still being written may only seem damaged.
            if !stage.is_over() {
                complaints.clear();
            }
            // The run's result does not depend on its digest.
            let _ = self.digest.write(curves, complaints).map_err(crate::log);
        }
        let curves = self.search.as_mut().and_then(|search| search.read(stage));
        let usual = (self.began.elapsed() / 60).min(USUAL_PAUSE);
        self.due = Instant::now() + usual.max(start.elapsed() * REST_FACTOR);
        curves
    }
}

impl SearchWatch {
    fn read(&mut self, stage: Stage) -> Option<Curves> {
        let has_news = self.reader.update(&self.folder, &self.sources, stage);
        has_news.then(|| self.reader.curves(&mut Naming::default()))
    }

    fn report(&self, curves: &Curves) {
        if self.searcher.report(curves) && !self.has_fallen_behind.swap(true, Ordering::Relaxed) {
            // Without the signal, the supervisor notices at its next sample.
            let _ = signal_hook::low_level::raise(signal_hook::consts::SIGCHLD);
        }
    }
}

fn lock(slot: &Slot) -> MutexGuard<'_, Option<Watch>> {
    slot.lock().unwrap_or_else(PoisonError::into_inner)
}
