//! The user's program, and its files.
//!
//! Each start writes its number into its log, and into the names of the two files of its result.

use std::io;
use std::path::{Path, PathBuf};

use labq_core::curve::{Curve, Curves};
use labq_core::value::Value;
use labq_engine::attempt::{Attempt, WorkFolders};
use labq_store::attempt::Record;
use labq_store::{FORMAT, Result};

use super::{Fake, ports};
use crate::checker::{CHECKPOINT, LARGE, METRIC, OUTPUT};
use crate::coverage::Counter;
use crate::scenario::NAMES;
use crate::submit::FIRST_MEMORY;
use crate::world::{self, Kind, Pid, World, is_on_drive, step};

/// How many checkpoints a run that resumes goes through.
const EPOCHS: usize = 3;

pub fn record_of(attempt: &Attempt<'_>) -> Record {
    let run = &attempt.run;
    let record = serde_json::json!({
        "format": FORMAT, "id": run.id, "name": run.name, "params": run.params, "seed": run.seed,
        "attempt": attempt.overall, "argv": [], "env": {}, "cwd": "", "work": "", "folder": "",
        "project": "", "code": attempt.host_submission.submission.code, "command_id": "",
        "target": "", "host": "", "user": "", "cores": [], "gpus": [], "labq_version": "",
        "started": ports().now(),
    });
    serde_json::from_value(record).expect("a record")
}

/// The first values of a run's metric, which is its parameter.
pub fn curves(attempt: &Attempt<'_>, values: usize) -> Curves {
    let mut curve = Curve::default();
    if let Some(Value::Float(x)) = attempt.run.params.get("x") {
        for step in 0..values {
            curve.record(Some(step as f64), *x);
        }
    }
    [(METRIC.to_owned(), curve)].into()
}

/// Starts an attempt's program.
pub fn start(attempt: &Attempt<'_>) -> Result<Pid> {
    let fs = ports().fs();
    let (mut out, mut epochs) = (attempt.folder.saves(), None);
    if let Some(resume_dir) = attempt.resume_dir() {
        if attempt.starts_afresh() {
            fs.remove(resume_dir.path())?;
        }
        out = resume_dir.prepare_out(false)?;
        resume_dir.note_baseline(None)?;
        epochs = Some(fs.read(&out.join(CHECKPOINT)).unwrap_or_default().len());
    }
    let (log, number) = (attempt.folder.log(), world::with(|world| world.checker.reserve_number()));
    fs.write(&log, number.to_string().as_bytes())?;
    // NFS sends a file when it is closed, which is before anybody hears that the attempt has ended.
    if is_on_drive(&log) {
        fs.sync(&log)?;
    }
    step("spawn", Path::new("a program"))?;
    let machine = world::with(|world| world.me().machine);
    let is_tight = attempt.job.resources.memory == Some(FIRST_MEMORY);
    let program = move || drop(run(number, &out, epochs, is_tight));
    let pid = world::spawn(Kind::Program, machine, program);
    world::with(|world| world.check_start(attempt, number, pid, epochs));
    Ok(pid)
}

/// Works for a while, and says whether it may go on. Some programs ignore `SIGTERM`.
fn work(ignores_signals: bool) -> bool {
    let end = ports().deadline(world::with(|world| world.up_to(world.scenario.longest_run)));
    while !end.has_passed() {
        if !ignores_signals && world::with(|world| world.me().is_told_to_end) {
            return false;
        }
        world::wait(end.time_left());
    }
    true
}

/// Fails a program that is on the bad host, or that runs out of its first `memory`.
fn fails_at_once(world: &mut World, number: usize, is_tight: bool) -> bool {
    let is_on_bad_host = world.scenario.has_bad_host && NAMES[world.me().machine] == "h2";
    if is_on_bad_host && world.strikes(1000, Counter::BadHost) {
        world.checker.note_failure(number);
    } else if world.scenario.escalates && is_tight && world.strikes(400, Counter::OutOfMemory) {
        world.checker.note_out_of_memory(number);
    } else {
        return false;
    }
    true
}

fn run(number: usize, out: &Path, epochs: Option<usize>, is_tight: bool) -> io::Result<()> {
    if world::with(|world| fails_at_once(world, number, is_tight)) {
        return Ok(());
    }
    let (fs, ignores_signals) = (ports().fs(), world::with(|world| world.rng.bool()));
    for done in epochs.unwrap_or(EPOCHS) + 1..=EPOCHS {
        if !work(ignores_signals) {
            return Ok(());
        }
        fs.replace(&out.join(CHECKPOINT), &vec![b'.'; done])?;
        fs.sync(out)?;
        world::with(|world| world.checker.note_checkpoint(number, done));
    }
    if !work(ignores_signals) {
        return Ok(());
    }
    if world::with(|world| world.strikes(world.scenario.failure, Counter::ProgramFailure)) {
        world::with(|world| world.checker.note_failure(number));
        return Ok(());
    }
    for name in [OUTPUT, LARGE] {
        fs.write(&out.join(format!("{name}{number}")), b"whole")?;
    }
    world::with(|world| world.checker.note_success(number));
    Ok(())
}

impl WorkFolders for Fake {
    fn salvage(&self, attempt: &Attempt<'_>, record: &Record) -> Result<()> {
        let (Some(resume_dir), true) = (attempt.resume_dir(), record.is_last()) else {
            return Ok(());
        };
        let (fs, saves) = (ports().fs(), attempt.folder.saves());
        if let Some(out) = resume_dir.previous_out() {
            for name in fs.names(&out)? {
                fs.move_whole(&out.join(&name), &saves.join(&name), &saves)?;
            }
        }
        Ok(fs.remove(resume_dir.path())?)
    }

    fn remove_container(&self, _: &Record) {}

    fn rescue_folder(&self) -> Result<PathBuf> {
        Ok("/tmp".into())
    }
}
