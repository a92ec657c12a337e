//! One attempt, from its empty folder to its record.

use std::collections::HashSet;
use std::io::Write;
use std::time::{Duration, Instant};

use fs_err as fs;
use jiff::Timestamp;
use labq_core::UserError;
use labq_core::run::{Exit, ProcessId};
use labq_core::units::Size;
use labq_engine::agent::LOST_SECRETS;
use labq_engine::attempt::{self, Attempt, HostSubmission, fault};
use labq_engine::messages::StartRun;
use labq_engine::ports::TrackedFolder;
use labq_store::attempt::Record;
use labq_store::{Result, files};

use super::data_watch::{DataChange, DataWatch};
use super::earlier_results::EarlierResults;
use super::execution::Execution;
use super::job_context::JobContext;
use super::metric_watch::MetricWatcher;
use super::monitor::ProcessOutcome;
use super::race_watch::{self, RaceWatch};
use super::run_resources::RunResources;
use super::sampler::Sampler;
use super::work_dirs::WorkDirs;
use super::{Inbox, bisect, exit_reason, moved_project};
use crate::open_folder::OpenFolder;
use crate::port::Port;
use crate::private_env::PrivateEnvironments;
use crate::{processes, suspension, sys, work_files};

const INPUT_TIMEOUT: Duration = Duration::from_secs(90);

/// The engine's runner: it gets its commands from the inbox, and runs real programs.
pub struct ProgramRunner {
    pub runner: AttemptRunner,
    pub inbox: Inbox,
}

impl attempt::Runner for ProgramRunner {
    fn next_start(&mut self) -> Option<StartRun> {
        self.inbox.next_start()
    }

    fn run(&mut self, attempt: &Attempt<'_>, start: StartRun) -> Result<Exit> {
        let StartRun { cores, gpus, slurm_share, .. } = start;
        self.inbox.is_in_slurm_job = slurm_share.is_some();
        let leases = std::mem::take(&mut self.inbox.leases);
        let resources = RunResources { cores, gpus, slurm_share, leases };
        self.runner.run(attempt, resources.with_exclusive_cores(attempt.job), &mut self.inbox)
    }

    fn release(&mut self) {
        self.inbox.is_in_slurm_job = false;
        self.inbox.has_fallen_behind = Default::default();
        self.inbox.leases.clear();
        self.inbox.close_log();
    }
}

/// What a supervisor keeps from one attempt to the next.
pub struct AttemptRunner {
    myself: ProcessId,
    owns_all_children: bool,
    /// The context of the latest attempt's job.
    job_context: Option<JobContext>,
    data_watch: Option<DataWatch>,
    earlier: Option<EarlierResults>,
    work_dirs: WorkDirs,
    environments: PrivateEnvironments,
    port: Option<Port>,
    metric_watcher: MetricWatcher,
    /// The project's folder, for a submission from this machine.
    project: Option<OpenFolder>,
    confined_to: Vec<u32>,
    /// The `memory` of the latest attempt.
    memory: Option<Size>,
    /// The jobs whose inputs have been seen.
    jobs_with_inputs: HashSet<String>,
}

impl AttemptRunner {
    pub fn new(host_submission: &HostSubmission) -> Self {
        let myself = processes::myself();
        sys::tag_descendants(processes::tag(&myself));
        Self {
            myself,
            owns_all_children: sys::adopt_orphans(),
            job_context: None,
            data_watch: None,
            earlier: None,
            work_dirs: WorkDirs::new(host_submission),
            environments: PrivateEnvironments::new(
                host_submission.work.join(files::unique_token()),
            ),
            port: None,
            metric_watcher: MetricWatcher::start(&host_submission.submission),
            project: match host_submission.host_setup {
                Some(_) => None,
                None => OpenFolder::open(host_submission.store.root()),
            },
            confined_to: Vec::new(),
            memory: None,
            jobs_with_inputs: HashSet::new(),
        }
    }

    /// Runs one attempt and writes its record. When this returns, no process of the attempt is
    /// left, and a success has yet to be published.
    pub fn run(
        &mut self,
        attempt: &Attempt<'_>,
        resources: RunResources,
        inbox: &mut Inbox,
    ) -> Result<Exit> {
        if resources.slurm_share.is_some() {
            suspension::watch()?;
        }
        let requested_at = suspension::now();
        if self.job_context.take_if(|context| context.job != attempt.job.name).is_some() {
            self.work_dirs.change_job();
        }
        let folders = self.work_dirs.prepare(attempt)?;
        work_files::create_save_path(attempt, &folders.work)?;
        let log = fs::OpenOptions::new().append(true).create(true).open(attempt.folder.log())?;
        let (log, _) = log.into_parts();
        if let Ok(names) = std::env::var(LOST_SECRETS) {
            writeln!(&log, "labq: {names} went with a restart of the agent, and is not set")?;
        }
        self.await_inputs(attempt, inbox)?;
        self.confine_to(&resources.cores);
        self.data_watch.take_if(|watch| watch.job != attempt.job.name);
        let data_watch = match &mut self.data_watch {
            Some(watch) => watch,
            none => none.insert(DataWatch::new(attempt)?),
        };
        let has_same_data = data_watch.before_run(attempt)? == DataChange::Unchanged;
        // A container's shared memory goes by the attempt's `memory`.
        let memory = attempt.job.resources.memory;
        let has_same_memory = std::mem::replace(&mut self.memory, memory) == memory;
        let is_reusable = |job_context: &JobContext| {
            has_same_data
                && has_same_memory
                && job_context.work == folders.work
                && job_context.has_same_packages()
        };
        let job_context = match self.job_context.take().filter(is_reusable) {
            Some(job_context) => Some(job_context),
            None => JobContext::load(attempt, &folders.work, &log, inbox)?,
        };
        let Some(job_context) = job_context else {
            return Ok(exit_reason::stopped(ProcessOutcome::of_stop(inbox)));
        };
        let job_context = self.job_context.insert(job_context);
        if let Some(warning) = &job_context.resolved_data.warning {
            writeln!(&log, "labq: {warning}")?;
        }
        self.work_dirs.substitute(
            attempt,
            &folders.work,
            &job_context.resolved_data.substitutes,
        )?;
        job_context.external_watch.before_run(attempt);
        self.owns_all_children &= !job_context.leaves_helper();

        let earlier = match self.earlier.take().filter(|earlier| earlier.serves(attempt)) {
            Some(earlier) => Some(earlier),
            None => EarlierResults::prepare(attempt)?,
        };

        let needs_tag = !self.owns_all_children || job_context.job_env.built_env.image.is_some();
        let tag = needs_tag.then(|| processes::tag(&self.myself));
        let port = Port::renew(self.port.take())?;
        let port = self.port.insert(port).number;
        let output = inbox.open_log(&log)?;
        let race_watch = RaceWatch::start(attempt, job_context, resources.host(attempt));
        let watching = self.metric_watcher.watch(attempt, &folders, inbox);
        let mut execution = Execution {
            sampler: Sampler::new(attempt, &resources, &job_context.resolved_data.locations, tag),
            warning: None,
            attempt,
            resources: &resources,
            folders: &folders,
            job_context,
            log: &log,
            output: &output,
            port,
            requested_at,
            supervisor: &self.myself,
            owns_all_children: self.owns_all_children,
            inputs_dir: self.work_dirs.inputs_folder(),
            after: earlier.as_ref().map(EarlierResults::path),
            environments: &mut self.environments,
            part: None,
        };
        let (mut record, result) = match &attempt.job.each {
            Some(each) => bisect::run_batch(&mut execution, each, &mut self.work_dirs, inbox)?,
            None => {
                let mut record = execution.prepare_record(&[])?;
                attempt.folder.write_record(&record)?;
                let result = execution.execute(&mut record, inbox);
                (record, result)
            }
        };
        if result.as_ref().is_ok_and(Exit::is_success) {
            execution.note_packages(&mut record, inbox);
        }
        execution.sampler.finish();
        let mut exit = result.unwrap_or_else(|error| fault(&error));
        let old_root = attempt.host_submission.store.root();
        if let Some(root) = self.project.as_ref().and_then(|it| it.moved_from(old_root)) {
            // After an error the agent recovers the attempt, as it does for any dead supervisor.
            let _ = moved_project::finish(attempt, record, exit, root).map_err(crate::log);
            std::process::exit(0);
        }
        exit.warning =
            execution.warning.or_else(|| execution.job_context.resolved_data.warning.clone());
        exit.external = execution.job_context.external_watch.after_run(attempt);
        if folders.previous_out.is_some() {
            exit_reason::mention_resuming(&mut exit);
        }
        self.earlier = earlier.and_then(|earlier| earlier.collect_after_run(attempt, &mut exit));
        if let Some(loss) = data_watch.rescue_inputs().map_err(crate::log).unwrap_or_default() {
            inbox.note(&loss);
            exit.warn(loss);
        }
        let raced = race_watch.finish(&data_watch.programs);
        if !raced.is_empty() && exit.is_success() {
            let warning = race_watch::warning(&raced);
            inbox.note(&warning);
            exit.warn(warning);
            record.fingerprints.raced.clone_from(&raced);
            exit.raced = raced;
        }
        match data_watch.after_run() {
            Ok(other_data) => exit.other_data = other_data,
            Err(error) => exit = Exit { code: exit.code, ..fault(&error) },
        }
        watching.finish(attempt, &mut exit);
        record.fingerprints.data.extend(exit.other_data.clone());
        record.fingerprints.external.clone_from(&exit.external);
        record.ended = Some(Timestamp::now());

        record.exit = Some(exit.clone());
        if let Err(error) = self.work_dirs.collect(attempt, &record) {
            exit_if_denied(attempt, &record);
            let kept = self.work_dirs.keep_uncollected(attempt);
            exit = Exit { code: exit.code, ..exit_reason::uncollected(&error, kept.as_deref()) };
            record.exit = Some(exit.clone());
        }
        if resources.slurm_share.is_some() {
            record.saved_files = Some(attempt.folder.count_saved_files());
        }
        let written = attempt.folder.write_record(&record);
        if written.is_err() {
            exit_if_denied(attempt, &record);
        }
        match written {
            Err(error) if exit.is_success() => Err(error.into()),
            _ => Ok(exit),
        }
    }

    fn confine_to(&mut self, cores: &[u32]) {
        if self.confined_to != cores {
            // A core may have gone offline, which is no reason not to run.
            let _ = sys::confine_to(cores).map_err(crate::log);
            self.confined_to = cores.to_vec();
        }
    }

    /// Waits until the job's inputs are visible. On a shared drive, another host's result can take
    /// a minute to show here.
    fn await_inputs(&mut self, attempt: &Attempt<'_>, inbox: &mut Inbox) -> Result<()> {
        if self.jobs_with_inputs.contains(&attempt.job.name) && attempt.run.parent.is_none() {
            return Ok(());
        }
        let deadline = Instant::now() + INPUT_TIMEOUT;
        while let Some(input) = attempt.missing_input()? {
            if Instant::now() > deadline || inbox.is_cancelled(attempt.index) {
                self.jobs_with_inputs.clear();
                let message = format!("its input {} is not on this host", input.display());
                return Err(UserError::new(message, "`labq run` sends it, and tries again").into());
            }
            inbox.wait(Some(Duration::from_millis(500)));
        }
        if inbox.is_in_slurm_job
            && let Some(input) = attempt.purged_input()?
        {
            let message = format!("its input {} has lost files, as by a purge", input.display());
            return Err(UserError::new(message, "`labq run` sends or makes it again").into());
        }
        self.jobs_with_inputs.insert(attempt.job.name.clone());
        Ok(())
    }
}

impl Drop for AttemptRunner {
    fn drop(&mut self) {
        // The agent tries again when the submission is finished.
        let _ = files::remove_by_force(self.environments.folder());
    }
}

/// Saves the record on the local disk and exits, if the whole store has become unwritable, as when
/// a Kerberos ticket expires. The agent finishes the work once the store is writable again.
fn exit_if_denied(attempt: &Attempt<'_>, record: &Record) {
    if attempt.host_submission.store.probe().is_err_and(|error| error.is_denied())
        && attempt.save_record_locally(record).map_err(crate::log).is_ok()
    {
        // Unwinding would delete the working copy and the run's files in it.
        std::process::exit(1);
    }
}
