//! Knows what the samples in some data look like, so that one more is not taken for a cache.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use labq_core::data_fingerprint::{DataFingerprint, DataKind};
use labq_core::provenance::Series;
use labq_store::Store;
use labq_store::fingerprints::data::DataListing;
use labq_store::fingerprints::outputs::Outputs;

/// The files that some data had when it was submitted.
#[derive(Default)]
pub struct Samples {
    /// They have their paths on this machine.
    pub series: Series,
    /// The extensions of the files that `each` finds, which may come in new folders.
    of_batches: HashSet<Option<OsString>>,
}

impl Samples {
    pub fn of<'a>(
        store: &Store,
        data: impl Iterator<Item = &'a DataFingerprint>,
        outputs: &Outputs,
    ) -> Self {
        let (mut samples, mut seen) = (Self::default(), HashSet::new());
        let distinct = data.filter(|it| seen.insert(&it.listing));
        for listing in distinct.filter_map(|it| DataListing::load(store, it)) {
            for path in outputs.others_in(&listing).map(|file| listing.path_of(file)) {
                if matches!(listing.source.kind, DataKind::Each(_)) {
                    samples.of_batches.insert(extension_of(&path));
                } else {
                    samples.series.add(&path);
                }
            }
        }
        samples
    }

    /// Whether a file of this machine continues a series of samples, or is of a batch's type.
    pub fn are_like(&self, path: &Path) -> bool {
        self.series.is_continued_by(path) || self.of_batches.contains(&extension_of(path))
    }
}

fn extension_of(path: &Path) -> Option<OsString> {
    path.extension().map(OsStr::to_owned)
}
