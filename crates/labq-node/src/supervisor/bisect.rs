//! An attempt at a batch of files. If it fails, the command is tried on parts of the batch, on the
//! resources that the attempt holds, until the bad files are known.

use std::io::Write;
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::inputs::{self, BadInput, BatchFailure, Bisection, BisectionStep, Each};
use labq_core::run::{Exit, ExitKind};
use labq_core::text::{count, printable};
use labq_engine::attempt::{Attempt, HostSubmission, fault};
use labq_store::attempt::Record;
use labq_store::{Error, Result, dataset, files, ledger};

use super::execution::Execution;
use super::work_dirs::WorkDirs;
use super::{Inbox, exit_reason};
use crate::log_lines::Mark;
use crate::work_files;

/// How far up from its end a log is searched for a file's name.
const SEARCHED_LINES: usize = 30;
/// The folder that keeps what the first try wrote, unless a later try gives the batch a result.
const FIRST_TRY: &str = "first-try";

/// Runs a batch, and bisects it if it fails. Returns the record of the last try, and the attempt's
/// exit.
pub fn run_batch(
    execution: &mut Execution<'_>,
    each: &Each,
    work_dirs: &mut WorkDirs,
    inbox: &mut Inbox,
) -> Result<(Record, Result<Exit>)> {
    let attempt = execution.attempt;
    let folder = each.folder(
        &execution.job_context.resolved_data.locations,
        &attempt.host_submission.submission.root,
    );
    let mut record = execution.prepare_record(&[])?;
    attempt.folder.write_record(&record)?;
    let mut bisector =
        Bisector { execution, work_dirs, record: &mut record, folder: folder.unwrap_or_default() };
    let result = bisector.run(each, inbox);
    Ok((record, result))
}

struct Bisector<'a, 'b> {
    execution: &'a mut Execution<'b>,
    work_dirs: &'a mut WorkDirs,
    record: &'a mut Record,
    /// The folder that the names of the files are relative to.
    folder: PathBuf,
}

impl Bisector<'_, '_> {
    fn run(&mut self, each: &Each, inbox: &mut Inbox) -> Result<Exit> {
        let attempt = self.execution.attempt;
        let fault_file = self.fault_file();
        // Only a first attempt is skipped, since `retries` asks for a real try.
        if attempt.is_first()
            && let Ok(cause) = files::real_fs().read_json::<String>(&fault_file)
        {
            return Ok(Exit::because(ExitKind::Error, format!("not tried, since {cause}")));
        }
        let names =
            inputs::batch_files(&attempt.run.params).into_iter().map(str::to_owned).collect();
        let mut bisection = Bisection::new(names, each.controls.clone());
        let mut first_failure: Option<Exit> = None;
        let mut holds_result = false;
        loop {
            let step = bisection.step();
            let (BisectionStep::Whole(names) | BisectionStep::Probe(names)) = &step else {
                if step == BisectionStep::Finished && holds_result {
                    files::remove_by_force(&attempt.folder.path().join(FIRST_TRY))?;
                } else if step == BisectionStep::Finished {
                    self.clear_outputs()?;
                    self.record.inputs.clear();
                }
                return self.conclude(&step, &bisection, first_failure.unwrap_or(Exit::SUCCESS));
            };
            if bisection.tries > 0 {
                self.clear_outputs()?;
                let which = match names.as_slice() {
                    [only] => printable(only),
                    _ => count(names.len(), "file"),
                };
                writeln!(
                    self.execution.log,
                    "labq: looking for bad files; try {} has {which}",
                    bisection.tries + 1
                )?;
            }
            let mark = Mark::at_end(&attempt.folder.log())?;
            let present: Vec<&String> =
                names.iter().filter(|name| self.path(name).exists()).collect();
            let exit = self.run_on_files(names, inbox)?;
            holds_result = matches!(step, BisectionStep::Whole(_));
            // If an input has gone, what the try has written may be all that is left of it.
            if let Some(gone) = present.iter().find(|name| !self.path(name).exists())
                && !(holds_result && exit.is_success())
            {
                let how =
                    first_failure.as_ref().unwrap_or(&exit).cause.as_deref().unwrap_or_default();
                let cause = format!(
                    "{how}; labq cannot look for bad files, since the command has moved \
                     or deleted {}; what it wrote is kept in this attempt's folder",
                    printable(gone)
                );
                return Ok(Exit { code: exit.code, ..Exit::because(ExitKind::Error, cause) });
            }
            match exit.kind {
                ExitKind::Success => {
                    files::remove(&fault_file)?;
                    bisection.record(Ok(()));
                }
                // With more memory, all of the files may be fine.
                _ if exit.is_out_of_memory && !attempt.job.escalation.memory.is_empty() => {
                    return Ok(exit);
                }
                ExitKind::Error => bisection.record(Err(self.failure(names, &exit, &mark)?)),
                _ => return Ok(exit),
            }
            if first_failure.is_none() && !exit.is_success() {
                first_failure = Some(exit);
            }
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Runs the command on the named files.
    fn run_on_files(&mut self, names: &[String], inbox: &mut Inbox) -> Result<Exit> {
        let paths: Vec<String> =
            names.iter().map(|name| self.path(name).to_string_lossy().into_owned()).collect();
        let record = match self.execution.prepare_record(&paths) {
            Ok(record) => record,
            // A name may be unfit for its place in the command.
            Err(error @ Error::Refused(_)) => {
                return Ok(fault(&error));
            }
            Err(error) => return Err(error),
        };
        *self.record = Record { started: self.record.started, ..record };
        if let Some(folder) = &self.record.inputs_dir {
            dataset::link_flat(folder, &paths)?;
        }
        self.execution.attempt.folder.write_record(self.record)?;
        self.execution.execute(self.record, inbox)
    }

    /// Takes away all that a try has written, but for its log. The first try's files are set
    /// aside. Later tries only repeat parts of it, and theirs are deleted.
    fn clear_outputs(&mut self) -> Result<()> {
        let attempt = self.execution.attempt;
        self.work_dirs.collect(attempt, self.record)?;
        let is_written =
            |path: &Path| path.extension().is_some_and(|end| end == "csv" || end == "jsonl");
        let entries = files::entries(attempt.folder.path())?;
        let written = entries.iter().map(fs::DirEntry::path).filter(|path| is_written(path));
        let aside = attempt.folder.path().join(FIRST_TRY);
        let is_first = !files::exists(&aside);
        for path in written.chain([attempt.folder.saves()]).filter(|path| files::exists(path)) {
            if is_first {
                files::move_beside(&path, &aside.join(path.file_name().unwrap_or_default()))?;
            } else {
                files::remove_by_force(&path)?;
            }
        }
        fs::create_dir(attempt.folder.saves())?;
        work_files::create_save_path(attempt, &self.record.work)
    }

    /// Describes a failed try: its cause, some lines of its log, and the file that they name.
    fn failure(&self, names: &[String], exit: &Exit, mark: &Mark) -> Result<BatchFailure> {
        let attempt = self.execution.attempt;
        let mut lines = exit_reason::fail_on_matches(attempt, mark)?;
        let matches_fail_on = !lines.is_empty();
        if !matches_fail_on {
            lines = mark.last_lines(SEARCHED_LINES)?;
        }
        let named_in = |line: &String| {
            let is_named = |name: &&String| line.contains(name.rsplit('/').next().unwrap_or(name));
            names
                .iter()
                .filter(is_named)
                .max_by_key(|name| (line.contains(*name), name.len()))
                .cloned()
        };
        let named = if matches_fail_on {
            lines.iter().find_map(named_in)
        } else {
            lines.iter().rev().find_map(named_in)
        };
        lines.drain(..lines.len().saturating_sub(exit_reason::QUOTED_LINES));
        Ok(BatchFailure { cause: exit.cause.clone().unwrap_or_default(), lines, named })
    }

    /// Returns the attempt's exit once the bisection has reached its last step.
    fn conclude(
        &self,
        step: &BisectionStep,
        bisection: &Bisection,
        first_failure: Exit,
    ) -> Result<Exit> {
        let attempt = self.execution.attempt;
        let how = first_failure.cause.clone().unwrap_or_default();
        let has_others = attempt.job.each.as_ref().is_some_and(|each| each.controls.len() > 1);
        let cause = match step {
            BisectionStep::CommandAtFault if !has_others => format!(
                "{how}; with no other file to try, either the file or the command may be at fault"
            ),
            BisectionStep::CommandAtFault => {
                let cause = format!(
                    "the command is at fault, not the files: it fails on each that was \
                     tried ({how})"
                );
                let file = self.fault_file();
                fs::create_dir_all(files::parent(&file))?;
                files::real_fs().replace_json(&file, &cause)?;
                cause
            }
            BisectionStep::Inconclusive => {
                format!("{how}; no file fails alone, so try a smaller `batch`")
            }
            _ => {
                let original = original_folder(attempt);
                let describe = |(name, failure): (String, BatchFailure)| {
                    let path = original.as_ref().unwrap_or(&self.folder).join(&name);
                    BadInput { name, path, cause: failure.cause, lines: failure.lines }
                };
                let bad_inputs: Vec<BadInput> =
                    bisection.bad.iter().cloned().map(describe).collect();
                for bad in &bad_inputs {
                    writeln!(&*self.execution.log, "labq: left out {}", printable(&bad.name))?;
                }
                return Ok(Exit { bad_inputs, ..Exit::SUCCESS });
            }
        };
        Ok(Exit { cause: Some(cause), ..first_failure })
    }

    /// Returns the file that tells the other batches with the same parameters that the command does
    /// not work on this host.
    fn fault_file(&self) -> PathBuf {
        let Attempt { host_submission, job, run, .. } = self.execution.attempt;
        let key = format!("{} {} {}", self.record.host, job.name, inputs::grid_point(&run.params));
        ledger::entry_folder(&host_submission.store, host_submission.number)
            .join("faults")
            .join(labq_core::short_hash(key))
    }
}

/// Returns the folder in which the user would repair a file, as opposed to a copy that was sent or
/// staged.
fn original_folder(attempt: &Attempt<'_>) -> Option<PathBuf> {
    let HostSubmission { submission, host_setup, .. } = attempt.host_submission;
    let mut data = submission.data.clone();
    let sent = host_setup.iter().flat_map(|setup| &setup.sent);
    let originals = sent.filter_map(|name| {
        Some((name, submission.datasets.get(name).filter(|set| !set.writable)?))
    });
    data.extend(
        originals.filter_map(|(name, set)| Some((name.clone(), set.submitter_path.clone()?))),
    );
    attempt.job.each.as_ref()?.folder(&data, &submission.owner.store)
}
