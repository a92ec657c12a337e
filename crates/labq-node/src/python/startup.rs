//! How long a run's Python takes to import its libraries.

use std::process::Command;
use std::time::Duration;

use labq_core::job::{Job, Program};
use labq_core::preload::{Invocation, Kind, PER_RUN_VARIABLES};
use labq_core::units::Seconds;
use labq_store::attempt::Record;
use labq_store::files;

use crate::subprocess;

const TIMEOUT: Duration = Duration::from_secs(60);

/// Times a run's imports by doing them once more, on this machine and with no GPU. Returns `None`
/// for a run that could not have been forked, or whose Python does not answer.
pub fn time_imports(job: &Job, record: &Record) -> Option<Vec<(String, Seconds)>> {
    if record.container.is_some() {
        return None;
    }
    let invocation = Invocation::parse(&record.argv).ok()?;
    let (kind, main) = match (&job.program, invocation.kind) {
        (Program::Python(function), _) => ("module", function.split(':').next()?.to_owned()),
        (Program::Ludwig(package), _) => ("module", format!("{package}.job")),
        (_, Kind::Script) => ("script", invocation.main.to_owned()),
        (_, Kind::Module) => ("module", invocation.main.to_owned()),
        (_, Kind::Code) => ("code", invocation.main.to_owned()),
    };
    let (python, options) = invocation.interpreter.split_first()?;
    let cwd = record.project.join(record.cwd.strip_prefix(&record.work).ok()?);
    let reply = tempfile::NamedTempFile::new().ok()?;
    let mut command =
        Command::new(if python.contains('/') { cwd.join(python) } else { python.into() });
    command.args(options).args(["-B", "-c", include_str!("time_imports.py")]).arg(reply.path());
    command.args([kind, &main]).current_dir(cwd).envs(&record.env).env("CUDA_VISIBLE_DEVICES", "");
    for name in PER_RUN_VARIABLES {
        command.env_remove(name);
    }
    subprocess::ask(command, TIMEOUT).ok()?;
    let seconds: Vec<(String, f64)> = files::real_fs().read_json(reply.path()).ok()?;
    Some(seconds.into_iter().map(|(name, seconds)| (name, Seconds(seconds))).collect())
}
