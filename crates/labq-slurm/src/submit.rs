//! Calling `sbatch` and `scancel`.

use std::io;
use std::path::Path;

use labq_core::text::one_line;
use labq_engine::ports::SubmitError;
use labq_store::Result;

use crate::commands::{PATIENCE, Slurm};

impl Slurm {
    /// Calls `sbatch` in some mode, and returns its output.
    pub(crate) fn sbatch(
        &self,
        mode: &str,
        options: &[String],
        script: &Path,
        arguments: &[String],
    ) -> Result<String, SubmitError> {
        let mut command = self.command("sbatch");
        // The variable would beat the script.
        if fs_err::read_to_string(script).is_ok_and(|text| text.contains("#SBATCH --account")) {
            command.env_remove("SBATCH_ACCOUNT");
        }
        command.arg(mode).args(options).arg(script).args(arguments);
        self.call(command, &[], PATIENCE).map_err(classify)
    }

    /// The words with which Slurm would refuse the script, if it would.
    pub fn test_submit(&self, script: &str, options: &[String]) -> Result<Option<String>> {
        let file = tempfile::NamedTempFile::new()?;
        fs_err::write(file.path(), script)?;
        // It also tries to place the job, which a real submission would simply wait for.
        let is_matter_of_time = |words: &str| {
            ["drained or reserved", "nodes are busy"].iter().any(|p| words.contains(p))
        };
        match self.sbatch("--test-only", options, file.path(), &[]) {
            Err(SubmitError::Refused(words)) if !is_matter_of_time(&words) => Ok(Some(words)),
            Err(SubmitError::NoAnswer(words)) => Err(io::Error::other(one_line(&words)).into()),
            _ => Ok(None),
        }
    }

    pub(crate) fn scancel(&self, options: &[&str], ids: &[String]) {
        if !ids.is_empty() {
            let arguments = options.iter().copied().chain(ids.iter().map(String::as_str));
            // A spare worker that is not cancelled exits as soon as it starts, and for any other
            // the next reconciling tries again.
            let _ = self.ask("scancel", &Vec::from_iter(arguments));
        }
    }
}

/// Tells from the words of `sbatch` why it failed.
fn classify(words: String) -> SubmitError {
    let has = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    if has(&["MaxSubmit", "SubmitJobsLimit", "SubmitJobLimit"]) {
        SubmitError::TooManyJobs(words)
    } else if has(&[
        "timed out",
        "Unable to contact",
        "no answer within",
        "temporarily",
        "Zero Bytes",
    ]) {
        SubmitError::NoAnswer(words)
    } else {
        SubmitError::Refused(words)
    }
}
