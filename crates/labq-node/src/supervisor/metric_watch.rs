//! Keeps the digest of an attempt's metrics up to date while its program runs.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use labq_engine::attempt::{Attempt, HostSubmission};
use labq_store::metrics::digest;
use labq_store::metrics::found::{FoundMetrics, NamedFiles, Root};
use labq_store::snapshot;

use super::work_dirs::Folders;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause grows with the run's age up to this, since the folders may be on a shared file system.
const USUAL_PAUSE: Duration = Duration::from_secs(15);
/// The pause is also this many times as long as the last look took.
const REST_FACTOR: u32 = 50;

type Slot = Mutex<Option<Watch>>;

/// A thread that watches a supervisor's attempts, one after another. A slow disk must not hold up
/// the thread that copies the log and keeps the time limits.
pub struct MetricWatcher(Arc<Slot>);

/// One attempt that is being watched.
struct Watch {
    roots: Vec<Root>,
    log: PathBuf,
    metric_files: Vec<String>,
    found: FoundMetrics,
    digest: digest::Writer,
    began: Instant,
    due: Instant,
}

/// Ends the watch when it is dropped.
pub struct Watching<'a>(&'a Slot);

impl MetricWatcher {
    pub fn start() -> Self {
        let slot = Arc::new(Slot::default());
        let weak = Arc::downgrade(&slot);
        let keep_watching = move || {
            while let Some(slot) = weak.upgrade() {
                std::thread::sleep(SHORTEST_PAUSE);
                if let Some(watch) = lock(&slot).as_mut().filter(|it| it.due <= Instant::now()) {
                    watch.look(false);
                }
            }
        };
        // Without the thread, metrics show only when a run has ended.
        let _ = std::thread::Builder::new().spawn(keep_watching).map_err(crate::log);
        Self(slot)
    }

    pub fn watch(&self, attempt: &Attempt<'_>, folders: &Folders) -> Watching<'_> {
        let HostSubmission { local_dir, submission, .. } = attempt.host_submission;
        let mut roots = vec![Root::new(folders.out.clone())];
        // Without a snapshot, the working folder is the project, which all runs share.
        if let Some(id) = &submission.code.snapshot {
            let original = Some(snapshot::folder(local_dir, id));
            roots.push(Root { path: folders.work.clone(), original });
        }
        let began = Instant::now();
        *lock(&self.0) = Some(Watch {
            roots,
            log: attempt.folder.log(),
            metric_files: attempt.job.metric_files.clone(),
            found: FoundMetrics::default(),
            digest: digest::Writer::new(attempt.folder.digest()),
            began,
            due: began + SHORTEST_PAUSE,
        });
        Watching(&self.0)
    }
}

impl Watching<'_> {
    /// Completes the digest if some of the attempt's files will not reach the project with it.
    /// Otherwise those files are read there, and the digest is deleted.
    pub fn finish(self, attempt: &Attempt<'_>, is_success: bool) {
        let Some(mut watch) = lock(self.0).take() else { return };
        if attempt.job.fetch.is_some() || (attempt.job.resume.is_some() && !is_success) {
            watch.look(true);
        } else {
            let _ = watch.digest.delete().map_err(crate::log);
        }
    }
}

impl Drop for Watching<'_> {
    fn drop(&mut self) {
        *lock(self.0) = None;
    }
}

impl Watch {
    fn look(&mut self, is_over: bool) {
        let start = Instant::now();
        let named = NamedFiles::new(&self.metric_files).unwrap_or_default();
        if self.found.update(&self.roots, &self.log, &named, is_over) {
            let mut complaints = Vec::new();
            let curves = self.found.curves(&mut complaints);
            // A file that is still being written may only seem damaged.
            if !is_over {
                complaints.clear();
            }
            // The run's result does not depend on its digest.
            let _ = self.digest.write(curves, complaints).map_err(crate::log);
        }
        let usual = (self.began.elapsed() / 60).min(USUAL_PAUSE);
        self.due = Instant::now() + usual.max(start.elapsed() * REST_FACTOR);
    }
}

fn lock(slot: &Slot) -> MutexGuard<'_, Option<Watch>> {
    slot.lock().unwrap_or_else(PoisonError::into_inner)
}
