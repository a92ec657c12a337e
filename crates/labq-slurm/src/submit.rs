//! Calling `sbatch` and `scancel`.

use std::io;
use std::path::Path;

use labq_core::slurm::listing::ListedJob;
use labq_core::text::one_line;
use labq_engine::ports::SubmitError;
use labq_store::Result;

use crate::commands::{PATIENCE, Slurm};
use crate::output;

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

    /// The words with which Slurm would refuse the script, or would never start it.
    pub fn test_submit(&self, script: &str, options: &[String]) -> Result<Option<String>> {
        // It also tries to place the job, which a real submission would simply wait for.
        let is_matter_of_time = |words: &str| {
            ["drained or reserved", "nodes are busy"].iter().any(|p| words.contains(p))
        };
        let answer = match self.sbatch_text("--test-only", options, script)? {
            // These words come both when no node fits, and when all that do are drained.
            Err(SubmitError::Refused(words)) if words.contains("node configuration") => {
                self.trial_submit(script, options)?.and_then(|job| match job {
                    Some(job) if job.is_hopeless() => {
                        let reason = job.reason;
                        Err(SubmitError::Refused(format!(
                            "{words}\nIt would never start: {reason}"
                        )))
                    }
                    _ => Ok(()),
                })
            }
            other => other.map(drop),
        };
        match answer {
            Err(SubmitError::Refused(words)) if !is_matter_of_time(&words) => Ok(Some(words)),
            Err(SubmitError::NoAnswer(words)) => Err(io::Error::other(one_line(&words)).into()),
            _ => Ok(None),
        }
    }

    /// Queues a job with the script's directives and no command, and cancels it at once. Returns the
    /// job as Slurm has listed it.
    pub fn trial_submit(
        &self,
        script: &str,
        options: &[String],
    ) -> Result<Result<Option<ListedJob>, SubmitError>> {
        let is_kept = |line: &&str| line.starts_with('#') && !line.starts_with("#SBATCH --mail");
        let header: String = script.lines().filter(is_kept).flat_map(|line| [line, "\n"]).collect();
        // Slurm does not look for nodes for a job under `--hold`, and so takes an impossible one.
        let own = ["--job-name=labq-trial", "--parsable"].map(str::to_owned);
        let options = [options, &own].concat();
        let answer = self.sbatch_text("--begin=now+10minutes", &options, &header)?;
        Ok(answer.map(|said| {
            let id = output::job_id(&said)?;
            let arguments =
                ["--noheader", "--all", "--format", output::SQUEUE_FORMAT, "--jobs", &id];
            let listed = self.ask("squeue", &arguments).unwrap_or_default();
            self.scancel(&[], &[id]);
            output::read_jobs(&listed).0.pop()
        }))
    }

    /// Calls `sbatch` with a script that is in no file yet.
    fn sbatch_text(
        &self,
        mode: &str,
        options: &[String],
        script: &str,
    ) -> io::Result<Result<String, SubmitError>> {
        let file = tempfile::NamedTempFile::new()?;
        fs_err::write(file.path(), script)?;
        Ok(self.sbatch(mode, options, file.path(), &[]))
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
