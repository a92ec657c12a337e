//! One attempt, from its empty folder to its record.

use std::collections::HashSet;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use fs_err as fs;
use jiff::Timestamp;
use labq_core::UserError;
use labq_core::gpu::Gpu;
use labq_core::run::{Exit, ExitKind, ProcessId};
use labq_store::attempt::Record;
use labq_store::{Result, files, ledger};

use super::data_watch::DataWatch;
use super::earlier_results::EarlierResults;
use super::execution::Execution;
use super::host_submission::{Attempt, HostSubmission};
use super::job_context::JobContext;
use super::monitor::ProcessOutcome;
use super::sampler::Sampler;
use super::work_dirs::WorkDirs;
use super::{Inbox, bisect, exit_reason, fault};
use crate::port::Port;
use crate::private_env::PrivateEnvironments;
use crate::protocol::SlurmShare;
use crate::{environment, processes, sys};

const INPUT_PATIENCE: Duration = Duration::from_secs(90);

/// What an attempt is given to run on.
#[derive(Debug)]
pub struct RunResources {
    pub cores: Vec<u32>,
    pub gpus: Vec<Gpu>,
    pub allotment: Option<SlurmShare>,
    /// Of its cards, unless this process was started with them.
    pub leases: Vec<OwnedFd>,
}

impl RunResources {
    pub fn cpus(&self) -> u32 {
        self.allotment.as_ref().map_or(self.cores.len() as u32, |allotment| allotment.cpus)
    }
}

pub struct Runner<'a> {
    host_submission: &'a HostSubmission,
    myself: ProcessId,
    owns_all_children: bool,
    /// That of the latest attempt.
    job_context: Option<JobContext>,
    data: Option<DataWatch>,
    earlier: Option<EarlierResults>,
    workplace: WorkDirs,
    environments: PrivateEnvironments,
    port: Option<Port>,
    confined_to: Vec<u32>,
    /// The jobs whose inputs have been seen.
    has_inputs: HashSet<String>,
}

impl<'a> Runner<'a> {
    pub fn new(host_submission: &'a HostSubmission) -> Self {
        let myself = processes::myself();
        sys::tag_descendants(processes::tag(&myself));
        Self {
            host_submission,
            myself,
            owns_all_children: sys::adopt_orphans(),
            job_context: None,
            data: None,
            earlier: None,
            workplace: WorkDirs::new(host_submission),
            environments: PrivateEnvironments::new(
                host_submission.work.join(files::unique_token()),
            ),
            port: None,
            confined_to: Vec::new(),
            has_inputs: HashSet::new(),
        }
    }

    /// When this returns, no process of the attempt is left. A success has yet to be published.
    pub fn run(
        &mut self,
        attempt: &Attempt<'_>,
        grant: RunResources,
        inbox: &mut Inbox,
    ) -> Result<Exit> {
        let ordered = Instant::now();
        // A power cut can take the journal's last lines, but leave what they stood for.
        if attempt.is_published() {
            return Ok(attempt.success());
        }
        if !attempt.folder.claim()? {
            let cut_off = Exit::because(ExitKind::Interrupted, "the machine stopped while it ran");
            return Ok(attempt.clone().recover(cut_off.clone())?.unwrap_or(cut_off));
        }

        if self.job_context.take_if(|job_context| job_context.job != attempt.job.name).is_some() {
            self.workplace.change_job();
        }
        let folders = self.workplace.prepare(attempt)?;
        attempt.create_save_path(&folders.work)?;
        let log = fs::OpenOptions::new().append(true).create(true).open(attempt.folder.log())?;
        let (log, _) = log.into_parts();
        if let Ok(names) = std::env::var(environment::LOST_SECRETS) {
            writeln!(&log, "labq: {names} went with a restart of the agent, and is not set")?;
        }
        self.await_inputs(attempt, inbox)?;
        self.confine_to(&grant.cores);
        self.data.take_if(|watch| watch.job != attempt.job.name);
        let data = self.data.get_or_insert_with(|| DataWatch::new(attempt));
        let has_same_data = !data.before_run()?;
        let fits = |job_context: &JobContext| {
            has_same_data && job_context.work == folders.work && job_context.has_same_packages()
        };
        let job_context = match self.job_context.take().filter(fits) {
            Some(job_context) => Some(job_context),
            None => JobContext::gather(attempt, &folders.work, &log, inbox)?,
        };
        let Some(job_context) = job_context else {
            return Ok(exit_reason::stopped(ProcessOutcome::of_stop(inbox)));
        };
        let job_context = self.job_context.insert(job_context);
        job_context
            .supplied
            .warning
            .iter()
            .try_for_each(|warning| writeln!(&log, "labq: {warning}"))?;
        self.workplace.substitute(attempt, &folders.work, &job_context.supplied.substitutes)?;
        self.owns_all_children &= !job_context.leaves_helper();

        let earlier = match self.earlier.take().filter(|earlier| earlier.job == attempt.job.name) {
            Some(earlier) => Some(earlier),
            None => EarlierResults::provide(attempt)?,
        };

        let is_scattered = !self.owns_all_children || job_context.job_env.provided.image.is_some();
        let tag = is_scattered.then(|| processes::tag(&self.myself));
        let port = Port::renew(self.port.take())?;
        let port = self.port.insert(port).number;
        let output = inbox.open_log(&log)?;
        let mut execution = Execution {
            sampler: Sampler::new(attempt, &grant, &job_context.supplied.locations, tag),
            warning: None,
            attempt,
            grant: &grant,
            folders: &folders,
            job_context,
            log: &log,
            output: &output,
            port,
            ordered,
            supervisor: &self.myself,
            owns_all_children: self.owns_all_children,
            inputs_dir: self.workplace.inputs_folder(),
            after: earlier.as_ref().map(EarlierResults::path),
            environments: &mut self.environments,
        };
        let (mut record, ran) = match &attempt.job.each {
            Some(each) => bisect::sift(&mut execution, each, &mut self.workplace, inbox)?,
            None => {
                let mut record = execution.describe(&[])?;
                attempt.folder.write_record(&record)?;
                let ran = execution.execute(&mut record, inbox);
                (record, ran)
            }
        };
        execution.sampler.finish();
        let mut exit = ran.unwrap_or_else(|error| fault(&error));
        exit.warning = execution.warning.or_else(|| execution.job_context.supplied.warning.clone());
        if folders.previous_out.is_some() {
            exit_reason::mention_resuming(&mut exit);
        }
        self.earlier = earlier.and_then(|earlier| earlier.check(attempt, &mut exit));
        match data.after_run() {
            Ok(other_data) => exit.other_data = other_data,
            Err(error) => exit = Exit { code: exit.code, ..fault(&error) },
        }
        record.fingerprints.data.extend(exit.other_data.clone());
        record.ended = Some(Timestamp::now());

        record.exit = Some(exit.clone());
        if let Err(error) = self.workplace.collect(attempt, &record) {
            leave_if_denied(attempt, &record);
            let kept = self.workplace.hand_over(attempt);
            exit = Exit { code: exit.code, ..exit_reason::uncollected(&error, kept.as_deref()) };
            record.exit = Some(exit.clone());
        }
        match attempt
            .folder
            .write_record(&record)
            .inspect_err(|_| leave_if_denied(attempt, &record))
        {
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

    /// On a drive, another host's result can take a minute to show here.
    fn await_inputs(&mut self, attempt: &Attempt<'_>, inbox: &mut Inbox) -> Result<()> {
        let HostSubmission { local_dir, number, host_setup, .. } = self.host_submission;
        if host_setup.is_none() || !self.has_inputs.insert(attempt.job.name.clone()) {
            return Ok(());
        }
        let deadline = Instant::now() + INPUT_PATIENCE;
        for (link, target) in ledger::read_outputs(local_dir, *number)? {
            let is_read = attempt.job.after.iter().any(|job| link.starts_with(job));
            while is_read && !files::exists_now(&target) {
                if Instant::now() > deadline || inbox.is_cancelled(attempt.index) {
                    self.has_inputs.clear();
                    let message = format!("its input {} is not on this host", target.display());
                    return Err(
                        UserError::new(message, "`labq run` sends it, and tries again").into()
                    );
                }
                inbox.wait(Some(Duration::from_millis(500)));
            }
        }
        Ok(())
    }
}

impl Drop for Runner<'_> {
    fn drop(&mut self) {
        // The agent tries again when the submission is finished.
        let _ = files::remove_by_force(self.environments.folder());
    }
}

/// If the whole tree has become unwritable, as when a ticket expires, the record goes to the local
/// disk and the supervisor exits. The agent finishes its work once the tree is back.
fn leave_if_denied(attempt: &Attempt<'_>, record: &Record) {
    if attempt.host_submission.store.probe().is_err_and(|error| error.is_denied())
        && attempt.rescue(record).map_err(crate::log).is_ok()
    {
        // Without unwinding, which would delete the working copy and the run's files in it.
        std::process::exit(1);
    }
}
