//! One start of an attempt's program. A batch of files may take several.

use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use labq_core::run::{Exit, ProcessId};
use labq_core::units::Seconds;
use labq_core::variables::DEADLINE_VARIABLE;
use labq_engine::attempt::{Attempt, HostSubmission};
use labq_store::Result;
use labq_store::attempt::Record;

use super::job_context::{JobContext, python_behind_tool};
use super::monitor::{ProcessMonitor, ProcessOutcome};
use super::nodes::{self, PartOrder};
use super::preload::{ForkRequest, Forked};
use super::run_resources::RunResources;
use super::sampler::Sampler;
use super::work_dirs::Folders;
use super::{Inbox, container_exit, echo, exit_reason};
use crate::log_lines::Mark;
use crate::private_env::PrivateEnvironments;
use crate::{gpu, job_env, processes, suspension, sys};

/// Everything that is needed to start an attempt's program and wait for it.
pub struct Execution<'a> {
    pub attempt: &'a Attempt<'a>,
    pub resources: &'a RunResources,
    pub folders: &'a Folders,
    pub job_context: &'a mut JobContext,
    pub log: &'a File,
    /// The pipe through which the attempt's programs write to the log.
    pub output: &'a PipeWriter,
    pub port: u16,
    /// When the command to start came. The time left in the Slurm job is counted from then.
    pub requested_at: Instant,
    pub supervisor: &'a ProcessId,
    /// Whether the attempt lives for exactly as long as the supervisor has a child.
    pub owns_all_children: bool,
    pub inputs_dir: PathBuf,
    /// The folder with the attempt's copies of earlier results, if it reads any.
    pub after: Option<PathBuf>,
    pub environments: &'a mut PrivateEnvironments,
    pub sampler: Sampler<'a>,
    pub warning: Option<String>,
    /// The order for one node's part, if this is not the whole attempt.
    pub part: Option<&'a PartOrder>,
}

impl<'a> Execution<'a> {
    /// Returns the file for the program's exit code, if it runs in a container that outlasts it.
    pub fn exit_file(&self) -> Option<PathBuf> {
        let is_kept_up =
            self.attempt.job.strict && self.job_context.job_env.built_env.image.is_some();
        is_kept_up.then(|| container_exit::exit_file_in(&self.attempt.folder))
    }

    /// Returns the folders that take the attempt's log, its metrics and its files.
    fn output_folders(&self) -> Vec<PathBuf> {
        let Attempt { job, folder, host_submission, .. } = self.attempt;
        let HostSubmission { submission, .. } = host_submission;
        let mut folders = vec![folder.path().to_owned(), self.folders.out.clone()];
        // In the project's own folder, other runs write too.
        folders.extend(submission.code.snapshot.as_ref().map(|_| self.folders.work.clone()));
        let is_writable =
            |name: &&String| submission.datasets.get(*name).is_some_and(|it| it.writable);
        let writable = job.data.iter().filter(is_writable);
        folders.extend(writable.filter_map(|name| submission.data.get(name).cloned()));
        folders
    }

    /// Returns a monitor for the attempt's processes, with its time limits as of now.
    pub fn monitor(&self) -> ProcessMonitor<'a> {
        let attempt = self.attempt;
        let slurm_share = self.resources.slurm_share.as_ref();
        let limit = match slurm_share {
            Some(share) if attempt.job.each.is_none() => share.limit,
            _ => attempt.job.resources.time,
        };
        ProcessMonitor {
            supervisor: self.supervisor,
            fork_server: self.job_context.forker.fork_server().cloned(),
            owns_all_children: self.owns_all_children,
            run: attempt.index,
            limit,
            segment: slurm_share.and_then(|share| share.segment).map(|left| {
                Seconds((left.0 - suspension::elapsed(self.requested_at).as_secs_f64()).max(0.0))
            }),
            trial: attempt.job.scale_trial.as_ref().map(|trial| trial.length),
            // One node may be silent. The supervisor watches them all together.
            stall: attempt
                .job
                .stall
                .filter(|_| self.part.is_none())
                .map(|limit| (limit, self.output_folders())),
            is_under_slurm: slurm_share.is_some(),
            warning: attempt.job.resume.as_ref().and_then(|resume| resume.warning.as_ref()),
            exit_file: self.exit_file(),
            awaits_work_in: attempt
                .job
                .strict
                .then(|| [self.folders.work.clone(), self.folders.out.clone()]),
        }
    }

    /// Returns a command that starts `argv` with the run's environment and log, and changes to the
    /// run's working directory.
    fn command(&self, argv: &[String], record: &Record) -> io::Result<Command> {
        let mut command =
            self.job_context.job_env.command(&self.environments.redirect(argv), &record.env);
        command
            .envs(&self.environments.vars)
            .env(sys::TAG_VARIABLE, processes::tag(self.supervisor).to_string())
            .stdout(self.output.try_clone()?)
            .stderr(self.output.try_clone()?);
        // `current_dir` would turn the spawn into a slower fork, in a static build. All of the
        // supervisor's own paths are absolute.
        std::env::set_current_dir(&record.cwd)?;
        Ok(command)
    }

    /// Starts the program as a new process, and returns its pid.
    fn spawn(&self, record: &Record) -> io::Result<u32> {
        let mut command = self.command(&record.argv, record)?;
        self.job_context
            .job_env
            .set_deadline(&mut command, self.monitor().deadline().map(|(left, _)| left));
        command.stdin(Stdio::null()).process_group(0);
        Ok(gpu::spawn_sharing(&self.resources.leases, &mut command)?.id())
    }

    /// Tries to start the program by forking it from the job's fork server.
    fn fork(&mut self, record: &Record, inbox: &mut Inbox) -> Forked {
        if record.container.is_some() {
            return Forked::Refused("it runs in a container".into());
        } else if self.attempt.job.resume.is_some() {
            return Forked::Refused("it resumes, and so has a working folder of its own".into());
        } else if !self.owns_all_children {
            return Forked::Refused("this system lets its supervisor adopt no process".into());
        } else if !record.gpus.is_empty() && self.has_inherited_leases() {
            return Forked::Refused("this machine's agent is older; `labq agent stop`".into());
        }
        let left = self.monitor().deadline().map(|(left, _)| left);
        let deadline = left.map(|left| (DEADLINE_VARIABLE.to_owned(), job_env::deadline(left)));
        let leases = self.resources.leases.iter().map(AsFd::as_fd);
        let request = ForkRequest {
            attempt: self.attempt,
            record,
            unrecorded: deadline.into_iter().collect(),
            files: [self.output.as_fd()].into_iter().chain(leases).collect(),
            limit: left.map(Seconds::duration),
        };
        let mut forker = std::mem::take(&mut self.job_context.forker);
        let forked = forker.fork(&request, |argv| self.command(argv, record), inbox);
        self.sampler.fork_server = forker.fork_server().map(|server| server.pid);
        self.job_context.forker = forker;
        forked
    }

    fn has_inherited_leases(&self) -> bool {
        self.resources.slurm_share.is_none() && self.resources.leases.is_empty()
    }

    /// Starts the program and returns its pid. The error is the attempt's exit, if nothing started.
    fn start(&mut self, record: &Record, mark: &Mark, inbox: &mut Inbox) -> Result<u32, Box<Exit>> {
        if !self.attempt.job.preload.is_empty() {
            match self.fork(record, inbox) {
                Forked::Run(pid) => return Ok(pid),
                Forked::Stopped => {
                    let monitor = self.monitor();
                    monitor.end_processes(Duration::ZERO, inbox);
                    let outcome = match monitor.deadline() {
                        Some((_, outcome)) if !inbox.is_stopping(self.attempt.index) => outcome,
                        _ => ProcessOutcome::of_stop(inbox),
                    };
                    return Err(
                        exit_reason::from_outcome(outcome, self.attempt, record, mark).into()
                    );
                }
                Forked::Refused(why) => {
                    let warning =
                        format!("it started a fresh interpreter despite `preload`: {why}");
                    inbox.note(&warning);
                    self.warning.get_or_insert(warning);
                    // Whatever the imports have started is no part of the run.
                    self.monitor().end_processes(Duration::ZERO, inbox);
                }
            }
        }
        self.spawn(record).map_err(|error| exit_reason::unstartable(record, &error).into())
    }

    /// Runs the program and returns its exit. When this returns, none of its processes is left.
    pub fn execute(&mut self, record: &mut Record, inbox: &mut Inbox) -> Result<Exit> {
        let attempt = self.attempt;
        if attempt.job.spans_nodes() && !self.place().has_own_launcher {
            return nodes::run_parts(self, record, inbox);
        }
        let mark = Mark::at_end(&attempt.folder.log())?;
        let child = match self.start(record, &mark, inbox) {
            Ok(child) => child,
            Err(exit) => return Ok(inbox.flush_log().map(|()| *exit)?),
        };
        // The packages are listed only now, so that the run does not wait for the list.
        if !self.job_context.knows_packages() && python_behind_tool(attempt.job).is_none() {
            self.note_packages(record, inbox);
        }
        let monitor = self.monitor();
        let mut wait =
            || (monitor.wait_for_all(child, inbox, &mut self.sampler), inbox.flush_log());
        let host_setup = attempt.host_submission.host_setup.as_ref();
        let (outcome, logged) = match host_setup.and_then(|setup| setup.stdout.as_ref()) {
            Some(shared) => echo::copy_log_while(&attempt.folder.log(), shared, wait),
            None => wait(),
        };
        self.remove_container(record, &outcome);
        logged?;
        let mut exit = exit_reason::from_outcome(outcome, attempt, record, &mark);
        if attempt.job.spans_nodes() {
            nodes::blame_task(&mut exit, &mark);
        }
        Ok(exit)
    }

    /// Runs one node's program, and returns how it ended. The inner error is the part's exit, if
    /// nothing started.
    pub fn execute_part(&mut self, inbox: &mut Inbox) -> Result<Result<ProcessOutcome, Exit>> {
        let record = self.prepare_record(&[])?;
        self.catch_unseen_srun(&record)?;
        let child = match self.spawn(&record) {
            Ok(child) => child,
            Err(error) => return Ok(Err(exit_reason::unstartable(&record, &error))),
        };
        let outcome = self.monitor().wait_for_all(child, inbox, &mut self.sampler);
        self.remove_container(&record, &outcome);
        inbox.flush_log()?;
        Ok(Ok(outcome))
    }

    /// Adds the installed packages to the record, if they have not been listed yet.
    pub fn note_packages(&mut self, record: &mut Record, inbox: &mut Inbox) {
        if !self.job_context.knows_packages() {
            // A tool must see the run's private environment, or it would make a new one.
            let python = match python_behind_tool(self.attempt.job) {
                Some(words) => self.command(&words, record).ok(),
                None => self.job_context.python_command(record),
            };
            inbox.copy_log_during(|| self.job_context.list_packages(self.attempt, python));
            record.packages = self.job_context.known_packages();
            record.package_folders = self.job_context.package_folders();
            // The record is written again at the end, and the program must be monitored anyway.
            let _ = self.attempt.folder.write_record(record);
        }
    }

    /// Removes the container of a program that has not succeeded.
    fn remove_container(&self, record: &Record, outcome: &ProcessOutcome) {
        if let Some(container) = &record.container
            && !matches!(outcome, ProcessOutcome::Exited(0))
        {
            job_env::remove_container(container, &self.job_context.job_env.environment);
        }
    }
}
