//! One attempt, from its empty folder to its record.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fs_err as fs;
use jiff::Timestamp;
use labq_core::Refusal;
use labq_core::gpu::Card;
use labq_core::job::Program;
use labq_core::launch::{self, Setting};
use labq_core::run::{Ending, Exit, ProcessId};
use labq_core::units::Span;
use labq_store::attempt::Record;
use labq_store::{FORMAT, Result, files, ledger};

use super::assignment::{Assignment, Attempt};
use super::watch::Watch;
use super::workplace::{Folders, Workplace};
use super::{Inbox, echo, fault, verdict};
use crate::protocol::Allotment;
use crate::{VERSION, environment, processes, python, sys};

const INPUT_PATIENCE: Duration = Duration::from_secs(90);

/// What an attempt is given to run on.
#[derive(Debug)]
pub struct Grant {
    pub cores: Vec<u32>,
    pub gpus: Vec<Card>,
    pub allotment: Option<Allotment>,
}

pub struct Runner<'a> {
    assignment: &'a Assignment,
    myself: ProcessId,
    adopts_orphans: bool,
    shell: PathBuf,
    inherited: BTreeMap<String, String>,
    workplace: Workplace,
    confined_to: Vec<u32>,
    /// The jobs whose inputs have been seen.
    has_inputs: HashSet<String>,
}

impl<'a> Runner<'a> {
    pub fn new(assignment: &'a Assignment) -> Self {
        let myself = processes::myself();
        sys::tag_descendants(processes::tag(&myself));
        Self {
            assignment,
            myself,
            adopts_orphans: sys::adopt_orphans(),
            shell: which::which("bash").unwrap_or_else(|_| "/bin/sh".into()),
            inherited: environment::for_record(),
            workplace: Workplace::new(assignment),
            confined_to: Vec::new(),
            has_inputs: HashSet::new(),
        }
    }

    /// When this returns, no process of the attempt is left. A success has yet to be published.
    pub fn run(&mut self, attempt: &Attempt<'_>, grant: Grant, inbox: &mut Inbox) -> Result<Exit> {
        let ordered = Instant::now();
        // A power cut can take the journal's last lines, but leave what they stood for.
        if attempt.is_published() {
            return Ok(Exit::SUCCESS);
        }
        if !attempt.folder.claim()? {
            let cut_off = Exit::because(Ending::Interrupted, "the machine stopped while it ran");
            return Ok(attempt.clone().recover(cut_off.clone())?.unwrap_or(cut_off));
        }

        let folders = self.workplace.prepare(attempt)?;
        attempt.create_save_path(&folders.work)?;
        let mut record = self.describe(attempt, &grant, &folders)?;
        attempt.folder.write_record(&record)?;
        let ran = self.execute(attempt, &record, grant.allotment.as_ref(), ordered, inbox);
        let mut exit = ran.unwrap_or_else(|error| fault(&error));
        if folders.previous_out.is_some() {
            verdict::mention_resuming(&mut exit);
        }
        record.ended = Some(Timestamp::now());

        record.exit = Some(exit.clone());
        if let Err(error) = self.workplace.collect(attempt, &record) {
            leave_if_denied(attempt, &record);
            let error = self.workplace.hand_over(attempt).err().unwrap_or(error);
            exit = Exit { code: exit.code, ..fault(&error) };
            record.exit = Some(exit.clone());
        }
        match attempt
            .folder
            .write_record(&record)
            .inspect_err(|_| leave_if_denied(attempt, &record))
        {
            Err(error) if exit.ending == Ending::Success => Err(error.into()),
            _ => Ok(exit),
        }
    }

    /// On a drive, another host's result can take a minute to show here.
    fn await_inputs(&mut self, attempt: &Attempt<'_>, inbox: &mut Inbox) -> Result<()> {
        let Assignment { depot, number, station, .. } = self.assignment;
        if station.is_none() || !self.has_inputs.insert(attempt.job.name.clone()) {
            return Ok(());
        }
        let deadline = Instant::now() + INPUT_PATIENCE;
        for (link, target) in ledger::read_outputs(depot, *number)? {
            let is_read = attempt.job.after.iter().any(|job| link.starts_with(job));
            while is_read && !files::exists_now(&target) {
                if Instant::now() > deadline || inbox.is_cancelled(attempt.index) {
                    self.has_inputs.clear();
                    let message = format!("its input {} is not on this host", target.display());
                    return Err(
                        Refusal::new(message, "`labq run` sends it, and tries again").into()
                    );
                }
                inbox.wait(Some(Duration::from_millis(500)));
            }
        }
        Ok(())
    }

    /// Also notes how the files of a run that resumes stand.
    fn describe(&self, attempt: &Attempt<'_>, grant: &Grant, folders: &Folders) -> Result<Record> {
        let (Grant { cores, gpus, allotment }, work) = (grant, folders.work.clone());
        let Assignment { tree, number, submission, station, depot, .. } = self.assignment;
        let Attempt { job, run, folder, .. } = attempt;
        let shim = if job.calls_python() { python::shim(depot)? } else { PathBuf::new() };
        let indexes: Vec<u32> = gpus.iter().map(|card| card.index).collect();
        // On a shared host, a run sees only the cards that it has leased. Slurm names them itself.
        let is_confined = allotment.is_none() && (station.is_some() || job.gpu.count.is_some());
        let setting = Setting {
            attempt: attempt.overall,
            cpus: allotment.as_ref().map_or(cores.len(), |allotment| allotment.cpus as usize),
            gpus: is_confined.then_some(&indexes),
            gpu_count: job.gpu.count.unwrap_or(indexes.len() as u32),
            out: &folders.out,
            previous_out: folders.previous_out.as_deref(),
            metrics: &folder.metrics(),
            series: folder.path(),
            project_path: station.as_ref().map_or(tree.root(), |station| &station.project),
            after: &ledger::after_folder(depot, *number),
            data: &submission.data,
            shell: &self.shell,
            python: submission.python.as_deref().unwrap_or("python3".as_ref()),
            shim: &shim,
        };
        let launch = launch::build(job, run, &setting)?;
        let cwd: PathBuf = work.join(&job.directory).components().collect();
        if let Some(carried) = attempt.carried() {
            carried
                .note_baseline(launch::checkpoint(job, run, &setting).map(|path| cwd.join(path)))?;
        }
        let mut env = self.inherited.clone();
        env.extend(launch.env);
        env.insert("PWD".to_owned(), cwd.to_string_lossy().into_owned());
        if let (Some(station), Program::Ludwig(_)) = (station, &job.program) {
            python::make_importable(&mut env, &station.project);
        }
        python::redirect_imports(&mut env, &submission.code.import_roots, &work);
        Ok(Record {
            format: FORMAT,
            id: run.id.clone(),
            name: run.name.clone(),
            params: run.params.clone(),
            seed: run.seed,
            attempt: attempt.overall,
            argv: launch.argv,
            env,
            cwd,
            work,
            folder: folder.0.clone(),
            save_path: attempt.save_path(),
            project: submission.root.clone(),
            code: submission.code.clone(),
            command_id: job.command_id(),
            target: submission.owner.target.clone(),
            host: allotment.as_ref().map_or(&submission.owner.host, |a| &a.node).clone(),
            slurm_job: allotment.as_ref().map(|allotment| allotment.slurm_job.clone()),
            user: submission.user.clone(),
            cores: cores.to_vec(),
            gpus: gpus.to_vec(),
            labq_version: VERSION.to_owned(),
            started: Timestamp::now(),
            ended: None,
            exit: None,
        })
    }

    fn execute(
        &mut self,
        attempt: &Attempt<'_>,
        record: &Record,
        allotment: Option<&Allotment>,
        ordered: Instant,
        inbox: &mut Inbox,
    ) -> Result<Exit> {
        let log = fs::OpenOptions::new().append(true).create(true).open(attempt.folder.log())?;
        let (log, _) = log.into_parts();
        if let Ok(names) = std::env::var(environment::LOST_SECRETS) {
            writeln!(&log, "labq: {names} went with a restart of the agent, and is not set")?;
        }
        self.await_inputs(attempt, inbox)?;
        if self.confined_to != record.cores {
            // A core may have gone offline, which is no reason not to run.
            let _ = sys::confine_to(&record.cores).map_err(crate::log);
            self.confined_to.clone_from(&record.cores);
        }
        let (program, arguments) = record.argv.split_first().map_or(("", &[][..]), |(p, a)| (p, a));
        // Setting PATH, even to itself, would turn the spawn into a slower fork.
        let changed =
            record.env.iter().filter(|&(name, value)| self.inherited.get(name) != Some(value));
        let mut command = Command::new(program);
        command
            .args(arguments)
            .envs(changed)
            .env(sys::TAG_VARIABLE, processes::tag(&self.myself).to_string())
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log.try_clone()?)
            .process_group(0);
        // So would `current_dir`, in a static build. All of the supervisor's own paths are absolute.
        let child = match std::env::set_current_dir(&record.cwd).and_then(|()| command.spawn()) {
            Ok(child) => child,
            Err(error) => return Ok(verdict::unstartable(record, &error)),
        };
        let watch = Watch {
            supervisor: &self.myself,
            adopts_orphans: self.adopts_orphans,
            run: attempt.index,
            limit: allotment.map_or(attempt.job.resources.time, |allotment| allotment.limit),
            piece: allotment
                .and_then(|a| a.piece)
                .map(|left| Span((left.0 - ordered.elapsed().as_secs_f64()).max(0.0))),
            is_under_slurm: allotment.is_some(),
            warning: attempt.job.resume.as_ref().and_then(|resume| resume.warning.as_ref()),
            log: &log,
        };
        let mut wait = || watch.until_all_ended(&child, inbox);
        let outcome =
            match self.assignment.station.as_ref().and_then(|station| station.stdout.as_ref()) {
                Some(shared) => echo::while_doing(&attempt.folder.log(), shared, wait),
                None => wait(),
            };
        Ok(verdict::judge(outcome, attempt, record))
    }
}

/// If the whole tree has become unwritable, as when a ticket expires, the record goes to the local
/// disk and the supervisor exits. The agent finishes its work once the tree is back.
fn leave_if_denied(attempt: &Attempt<'_>, record: &Record) {
    if attempt.assignment.tree.probe().is_err_and(|error| error.is_denied())
        && attempt.rescue(record).map_err(crate::log).is_ok()
    {
        // Without unwinding, which would delete the working copy and the run's files in it.
        std::process::exit(1);
    }
}
