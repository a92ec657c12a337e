//! Finds the files that labq has sent to this host, and that a run has altered there.
//!
//! The next push brings back the user's files. So runs that had the altered ones must not be pooled
//! with those that come later.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use labq_core::data_fingerprint::{DataFingerprint, DataFingerprints, DataKind};
use labq_engine::attempt::Attempt;
use labq_store::fingerprints::Hashes;
use labq_store::receipts::{self, SentFile};
use labq_store::{Result, Store};

use super::programs::Programs;

/// The time that a supervisor may spend on the files after its first run.
const FIRST_ALLOWANCE: Duration = Duration::from_secs(1);
/// Later the runs take this many times as long as the looks, so that short ones do not each wait.
const REST_FACTOR: u32 = 20;
/// This many are looked at after every run, however short it was.
const FEW_FILES: usize = 100;

/// The sent files that one job may read, with what was last found of them.
#[derive(Debug)]
pub struct SentData {
    local_dir: Store,
    sources: Vec<Source>,
    /// Each file with the position of its source. The one that is to be looked at next comes first.
    files: VecDeque<(usize, SentFile)>,
    altered: DataFingerprints,
    allowance: Duration,
    looked_at: Instant,
}

#[derive(Debug)]
struct Source {
    name: String,
    fingerprint: DataFingerprint,
    folder: PathBuf,
}

impl SentData {
    pub fn new(attempt: &Attempt<'_>, programs: &Programs) -> Result<Self> {
        let host = attempt.host_submission;
        let (mut sources, mut files) = (Vec::new(), VecDeque::new());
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
            files.extend(sent.filter(is_wanted).map(|file| (sources.len(), file)));
            sources.push(Source { name: name.clone(), fingerprint: fingerprint.clone(), folder });
        }
        Ok(Self {
            local_dir: host.local_dir.clone(),
            sources,
            files,
            altered: DataFingerprints::new(),
            allowance: FIRST_ALLOWANCE,
            looked_at: Instant::now(),
        })
    }

    /// Returns the fingerprints of the sources that are no longer as they were sent.
    pub fn altered(&mut self) -> DataFingerprints {
        self.allowance += self.looked_at.elapsed() / REST_FACTOR;
        let (began, mut hashes, mut seen) = (Instant::now(), None, 0);
        for (position, file) in &self.files {
            if seen >= FEW_FILES && began.elapsed() > self.allowance {
                break;
            }
            seen += 1;
            if !file.is_as_sent() {
                let Source { name, fingerprint, folder } = &self.sources[*position];
                let hashes = hashes.get_or_insert_with(|| Hashes::open(&self.local_dir));
                let inside = file.path.strip_prefix(folder).unwrap_or(&file.path).to_string_lossy();
                let source =
                    self.altered.entry(name.clone()).or_insert_with(|| fingerprint.clone());
                source.altered.insert(inside.into(), hashes.of_path(&file.path).map(Hashes::text));
            }
        }
        self.files.rotate_left(seen);
        self.allowance = self.allowance.saturating_sub(began.elapsed());
        self.looked_at = Instant::now();
        self.altered.clone()
    }
}
