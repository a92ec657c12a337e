//! Finds the files that labq has sent to this host, and that a run has altered there.
//!
//! The next push brings back the user's files. So runs that had the altered ones must not be pooled
//! with those that come later.

use std::path::{Path, PathBuf};

use labq_core::data_fingerprint::{DataFingerprint, DataFingerprints, DataKind};
use labq_core::provenance::JobText;
use labq_engine::attempt::Attempt;
use labq_store::fingerprints::Hashes;
use labq_store::receipts::{self, SentFile};
use labq_store::{Result, Store};

use super::programs::Programs;

/// The most files of one source that are looked at after each run.
const MOST_FILES: usize = 2_000;

/// The sent files that one job may read, of those that it names or may alter.
#[derive(Debug)]
pub struct SentData {
    local_dir: Store,
    sources: Vec<Source>,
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
            let is_in_other_set = |file: &SentFile| {
                fingerprint.source.without.iter().any(|it| file.path.starts_with(folder.join(it)))
            };
            let sent = receipts::sent_files(&folder)?.into_iter();
            let wanted = sent
                .filter(|file| !is_in_other_set(file) && matters(programs.text(), &folder, file));
            let files = wanted.take(MOST_FILES).collect();
            sources.push(Source {
                name: name.clone(),
                fingerprint: fingerprint.clone(),
                folder,
                files,
            });
        }
        Ok(Self { local_dir: host.local_dir.clone(), sources })
    }

    /// Returns the fingerprints of the sources that are no longer as they were sent.
    pub fn altered(&self) -> DataFingerprints {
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

/// Whether a file's content may go into the job's results. A job does not depend on its own tally.
fn matters(text: &JobText, folder: &Path, file: &SentFile) -> bool {
    if !text.mentioned().has_name_of(&file.path) {
        let inside = file.path.strip_prefix(folder).unwrap_or(&file.path);
        return text.alterations().evidence_on(inside, &file.path).is_some();
    }
    let uses = text.uses_of(&file.path);
    uses.may_read() && !uses.appends && !uses.only_writes()
}
