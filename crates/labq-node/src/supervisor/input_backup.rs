//! Keeps the user's data files from being lost to a run that overwrites or deletes them.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::provenance::{Evidence, JobText, is_named_result};
use labq_core::text::{first_few, printable};
use labq_store::fingerprints::data::DataListing;
use labq_store::fingerprints::outputs::Outputs;
use labq_store::originals::{Originals, Rescued};
use labq_store::{Result, Store};

/// How much is copied on the evidence of a pattern, which may fit a large data set by chance.
const MOST_BYTES: u64 = 1 << 30;
const MOST_FILES: usize = 5_000;

/// The files of a job's data that its text shows to be at risk, and their copies.
#[derive(Debug, Default)]
pub struct InputBackup {
    at_risk: Vec<PathBuf>,
    originals: Option<Originals>,
}

impl InputBackup {
    /// Chooses the files anew. Those that the job's runs have made are theirs to overwrite.
    pub fn choose(&mut self, listings: &[&DataListing], outputs: &Outputs, text: &JobText) {
        let alterations = text.alterations();
        let mut found = Vec::new();
        for listing in listings.iter().filter(|_| !alterations.is_empty()) {
            for file in outputs.others_in(listing) {
                let path = listing.path_of(file);
                if let Some(evidence) = alterations.evidence_on(&path)
                    && !is_written_only_if_missing(text, &file.path, &path)
                {
                    found.push((Reverse(evidence), file.size, path));
                }
            }
        }
        found.sort();
        let (mut bytes, mut files) = (0, 0);
        found.retain(|(Reverse(evidence), size, _)| {
            if *evidence == Evidence::Pattern {
                (bytes, files) = (bytes + size, files + 1);
            }
            bytes <= MOST_BYTES && files <= MOST_FILES
        });
        self.at_risk = found.into_iter().map(|(_, _, path)| path).collect();
    }

    pub fn before_run(&mut self, store: &Store) -> Result<()> {
        if self.at_risk.is_empty() {
            return Ok(());
        }
        let originals = match &mut self.originals {
            Some(originals) => originals,
            none => none.insert(Originals::open(store)?),
        };
        // A file that has been edited since the last run needs a new copy.
        originals.rescue()?;
        for file in &self.at_risk {
            originals.keep(file).map_err(|error| {
                UserError::new(
                    format!(
                        "it may overwrite {}, of which no copy can be kept: {error}",
                        file.display()
                    ),
                    "make room, move that file away, or declare its folder as writable data",
                )
            })?;
        }
        Ok(())
    }

    /// Returns a warning if files have been altered.
    pub fn after_run(&mut self, store: &Store) -> Result<Option<String>> {
        let Some(originals) = &mut self.originals else { return Ok(None) };
        let Rescued { files, bin } = originals.rescue()?;
        let show = |path: &PathBuf| {
            printable(&path.strip_prefix(store.root()).unwrap_or(path).to_string_lossy())
        };
        let names = first_few(files.iter().map(show), 3);
        let warning = format!(
            "a run has overwritten or deleted {names}; what was there is in {}",
            show(&bin)
        );
        Ok((!files.is_empty()).then_some(warning))
    }
}

/// A checkpoint is not such a file, since a program that goes on from one also saves over it.
fn is_written_only_if_missing(text: &JobText, inside: &Path, path: &Path) -> bool {
    let reused = text.reused();
    reused.downloads(path) || (reused.makes(inside, path) && !is_named_result(inside))
}
