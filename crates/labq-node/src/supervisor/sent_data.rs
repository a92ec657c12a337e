//! Finds the files that labq has sent to this host, and that a run has altered there.
//!
//! The next push brings back the user's files. So runs that had the altered ones must not be pooled
//! with those that come later.

use std::path::PathBuf;
use std::time::Instant;

use labq_core::data_fingerprint::{DataFingerprint, DataFingerprints, DataKind};
use labq_engine::attempt::Attempt;
use labq_store::fingerprints::Hashes;
use labq_store::receipts::{self, SentFile};
use labq_store::{Result, Store};

use super::programs::Programs;

/// The most files of one source that are looked at after each run.
const MOST_FILES: usize = 2_000;
/// Up to this many are looked at after every run, however short it was.
const FEW_FILES: usize = 100;
/// Otherwise a finding is kept for this many times as long as it took.
const KEPT_FACTOR: u32 = 20;

/// The sent files that one job may read, with what was last found of them.
#[derive(Debug)]
pub struct SentData {
    local_dir: Store,
    sources: Vec<Source>,
    altered: DataFingerprints,
    kept_until: Instant,
}

#[derive(Debug)]
struct Source {
    name: String,
    fingerprint: DataFingerprint,
    folder: PathBuf,
    files: Vec<SentFile>,
}

impl SentData {
    pub fn new(attempt: &Attempt<'_>, programs: &Programs) -> Result<Self> {
        let host = attempt.host_submission;
        let mut sources = Vec::new();
        for (name, fingerprint) in &attempt.fingerprints.data {
            let Some(host_setup) = &host.host_setup else { break };
            let set = name.strip_prefix("{data.").and_then(|it| it.strip_suffix('}'));
            let folder =
                match (&fingerprint.source.kind, set.and_then(|it| host_setup.data.get(it))) {
                    (DataKind::Link, _) => host_setup.project.join(name),
                    (DataKind::Set, Some(folder)) => folder.clone(),
                    _ => continue,
                };
            let is_wanted = |SentFile { path, .. }: &SentFile| {
                let inside = path.strip_prefix(&folder).unwrap_or(path);
                let is_in_other_set =
                    fingerprint.source.without.iter().any(|it| inside.starts_with(it));
                !is_in_other_set && programs.text().may_depend_on(inside, path)
            };
            let sent = receipts::sent_files(&folder)?.into_iter();
            let files = sent.filter(is_wanted).take(MOST_FILES).collect();
            sources.push(Source {
                name: name.clone(),
                fingerprint: fingerprint.clone(),
                folder,
                files,
            });
        }
        Ok(Self {
            local_dir: host.local_dir.clone(),
            sources,
            altered: DataFingerprints::new(),
            kept_until: Instant::now(),
        })
    }

    /// Returns the fingerprints of the sources that are no longer as they were sent.
    pub fn altered(&mut self) -> DataFingerprints {
        let began = Instant::now();
        if self.kept_until <= began || self.sources.iter().all(|it| it.files.len() <= FEW_FILES) {
            self.altered = self.compare();
            self.kept_until = Instant::now() + began.elapsed() * KEPT_FACTOR;
        }
        self.altered.clone()
    }

    fn compare(&self) -> DataFingerprints {
        let (mut all, mut hashes) = (DataFingerprints::new(), None);
        for Source { name, fingerprint, folder, files } in &self.sources {
            for SentFile { path, .. } in files.iter().filter(|file| !file.is_as_sent()) {
                let hashes = hashes.get_or_insert_with(|| Hashes::open(&self.local_dir));
                let inside = path.strip_prefix(folder).unwrap_or(path).to_string_lossy();
                let source = all.entry(name.clone()).or_insert_with(|| fingerprint.clone());
                source.altered.insert(inside.into_owned(), hashes.of_path(path).map(Hashes::text));
            }
        }
        all
    }
}
