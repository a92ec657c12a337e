//! Keeps the user's data files from being lost to a run that overwrites or deletes them.

use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::inputs::INPUTS;
use labq_core::provenance::{Risk, entry_text};
use labq_core::text::{count, first_few, printable};
use labq_core::units::Size;
use labq_core::value::Value;
use labq_engine::attempt::Attempt;
use labq_store::fingerprints::data::DataListing;
use labq_store::fingerprints::outputs::Outputs;
use labq_store::originals::{Originals, Rescued};
use labq_store::{Result, Store, files};

use super::programs::Programs;

/// How much is copied on a weak sign, which may fit a large data set by chance.
const MOST_BYTES: u64 = 1 << 30;
const MOST_FILES: usize = 5_000;

/// The files of a job's data that its text shows to be at risk, and their copies.
#[derive(Debug, Default)]
pub struct InputBackup {
    /// The command for which the files were chosen.
    command: Option<String>,
    /// Each file with its size.
    at_risk: Vec<(u64, PathBuf)>,
    /// How many more are at risk, beyond the limits.
    left_out: usize,
    originals: Option<Originals>,
}

impl InputBackup {
    pub fn has_chosen_for(&self, attempt: &Attempt<'_>) -> bool {
        self.command == Some(command_with_paths(attempt))
    }

    /// Chooses the files anew. Those that the job's runs have made are theirs to overwrite.
    pub fn choose(
        &mut self,
        attempt: &Attempt<'_>,
        programs: &Programs,
        listings: &[&DataListing],
        outputs: &Outputs,
    ) {
        let command = self.command.insert(command_with_paths(attempt));
        let other = programs.with_other_command(command);
        let text = other.as_ref().unwrap_or(programs).text();
        let mut possible = Vec::new();
        self.at_risk.clear();
        for listing in listings.iter().filter(|_| !text.alterations().is_empty()) {
            for file in outputs.others_in(listing) {
                let path = listing.path_of(file);
                match text.risk_to(&file.path, &path) {
                    Some(Risk::Likely) => self.at_risk.push((file.size, path)),
                    Some(Risk::Possible) => possible.push((file.size, path)),
                    None => {}
                }
            }
        }
        possible.sort();
        self.left_out = possible.len();
        let mut room = MOST_BYTES;
        for (size, path) in possible.into_iter().take(MOST_FILES) {
            let Some(left) = room.checked_sub(size) else { break };
            (room, self.left_out) = (left, self.left_out - 1);
            self.at_risk.push((size, path));
        }
    }

    pub fn before_run(&mut self, store: &Store, outputs: impl FnOnce() -> Outputs) -> Result<()> {
        if self.at_risk.is_empty() {
            return Ok(());
        }
        let originals = match &mut self.originals {
            Some(originals) => originals,
            none => {
                check_room(store, &self.at_risk)?;
                none.insert(Originals::open(store)?)
            }
        };
        // A file that has been edited since the last run needs a new copy.
        originals.rescue()?;
        let outputs = outputs();
        for (_, file) in self.at_risk.iter().filter(|(_, file)| !outputs.has(file)) {
            originals.keep(file).map_err(|error| no_copy(file, &error.to_string()))?;
        }
        Ok(())
    }

    /// Returns a warning if files have been altered.
    pub fn after_run(&mut self, store: &Store) -> Result<Option<String>> {
        let Some(originals) = &mut self.originals else { return Ok(None) };
        let Rescued { files, bin } = originals.rescue()?;
        if files.is_empty() {
            return Ok(None);
        }
        let show = |path: &PathBuf| {
            printable(&path.strip_prefix(store.root()).unwrap_or(path).to_string_lossy())
        };
        let (names, bin) = (first_few(files.iter().map(show), 3), show(&bin));
        let mut warning = format!("{names} changed during a run; what was there is in {bin}");
        if self.left_out > 0 {
            warning += &format!(", but labq had no copy of {}", count(self.left_out, "more file"));
        }
        Ok(Some(warning))
    }
}

/// Refuses at once if the copies would fill the disk.
fn check_room(store: &Store, files: &[(u64, PathBuf)]) -> Result<(), UserError> {
    let needed = files.iter().fold(0, |sum: u64, (size, _)| sum.saturating_add(*size));
    match (files::space(store.root()), files.iter().max()) {
        (Some(space), Some((_, largest))) if space.free.0 < needed => {
            Err(no_copy(largest, &format!("the copies need {}", Size(needed))))
        }
        _ => Ok(()),
    }
}

fn no_copy(file: &Path, why: &str) -> UserError {
    UserError::new(
        format!("it may overwrite {}, of which no copy can be kept: {why}", file.display()),
        "make room, move that file away, or declare its folder as writable data",
    )
}

/// Returns the job's command with its batch's pattern, and with those parameters that are paths.
fn command_with_paths(attempt: &Attempt<'_>) -> String {
    let Attempt { job, run, host_submission, .. } = attempt;
    let mut command = entry_text(job);
    if let Some(each) = &job.each {
        command = command.replace(&format!("{{{INPUTS}}}"), &each.glob);
    }
    let folder = host_submission.submission.root.join(&job.directory);
    for (name, value) in run.params.iter().filter(|(name, _)| *name != INPUTS) {
        if let Value::Str(path) = value
            && folder.join(path).exists()
        {
            // A Python job and `{options}` get the parameters without a placeholder for each.
            command =
                command.replace(&format!("{{{name}}}"), path) + &format!("\n: --{name} {path}");
        }
    }
    command
}
