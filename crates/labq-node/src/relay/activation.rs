//! The environment that runs get on a host.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use labq_core::Refusal;
use labq_core::description::Machine;
use labq_core::text::printable;
use labq_store::{Result, files};

use crate::environment::Environment;
use crate::{machine, subprocess};

const PATIENCE: Duration = Duration::from_secs(120);

/// `conda init` writes to the part of `.bashrc` that only a terminal reaches.
const FIND_CONDA: &str = r#"
if [ "$(type -t conda)" != function ]; then
    for labq_conda in "${CONDA_EXE%/bin/conda}" "$(dirname "$(command -v conda)")/.." \
            ~/miniforge3 ~/mambaforge ~/miniconda3 ~/anaconda3 /opt/conda /opt/miniconda3 /opt/anaconda3; do
        if [ -f "$labq_conda/etc/profile.d/conda.sh" ]; then
            . "$labq_conda/etc/profile.d/conda.sh"
            break
        fi
    done
fi
"#;

/// By the lines that made them, since those can take seconds.
#[derive(Debug, Default)]
pub struct Activations(HashMap<String, Environment>);

impl Activations {
    /// With the Python that the settings name, whose folder comes first on the `PATH`.
    pub fn environment(&mut self, settings: &Machine) -> Result<(Environment, Option<PathBuf>)> {
        let mut environment = match &settings.activate {
            None => Environment::own(),
            Some(lines) => match self.0.get(lines) {
                Some(known) => known.clone(),
                None => self.0.entry(lines.clone()).insert_entry(activate(lines)?).get().clone(),
            },
        };
        // With it, each `bash -c` of a run would read .bashrc again, and could undo the activation.
        environment.remove("SSH_CLIENT");
        let Some(named) = &settings.python else { return Ok((environment, None)) };
        let python = match named.contains('/') {
            true => Some(machine::expand(named)).filter(|path| path.is_file()),
            false => find(&environment, named),
        };
        let python = python.ok_or_else(|| {
            Refusal::new(
                format!("there is no {named} there"),
                "create it, or correct the target's `python`",
            )
        })?;
        let mut path = OsString::from(files::parent(&python));
        path.extend([":".as_ref(), environment.get("PATH").unwrap_or_default()]);
        environment.set("PATH", path);
        Ok((environment, Some(python)))
    }
}

pub fn find(environment: &Environment, program: &str) -> Option<PathBuf> {
    which::which_in(program, environment.get("PATH"), Path::new("/")).ok()
}

/// In a login shell, where `module` is defined. A line that fails stops it, so that no run
/// quietly gets the system's Python.
fn activate(lines: &str) -> Result<Environment> {
    let dump = tempfile::NamedTempFile::new()?;
    // Unlike `set -e`, the trap does not reach into the functions of conda and Lmod. It
    // shares the first line, so that bash numbers the user's lines as they do.
    let script = format!(
        "labq_dump=$1; eval \"$2\"; set --; trap 'exit $?' ERR; {lines}\n\
         labq_status=$?; [ $labq_status = 0 ] || exit $labq_status\n/usr/bin/env -0 > \"$labq_dump\""
    );
    let mut shell = Command::new("bash");
    shell.args(["-l", "-c", &script, "activate"]).arg(dump.path()).arg(FIND_CONDA);
    let help = "correct the target's `activate`; its lines run in `bash -l` there";
    let (status, said) = subprocess::ask(shell, PATIENCE)
        .map_err(|error| Refusal::new(format!("`activate` failed: {error}"), help))?;
    let dumped = fs_err::read(dump.path())?;
    if !status.success() || dumped.is_empty() {
        let lines: Vec<&str> =
            said.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        // Lmod names the error first, and then gives advice.
        let first = lines.iter().position(|line| line.to_lowercase().contains("error"));
        let shown = lines.iter().skip(first.unwrap_or(lines.len().saturating_sub(4))).take(4);
        let words = printable(&shown.copied().collect::<Vec<_>>().join(" / "));
        let words = if words.is_empty() { "it printed nothing" } else { &words };
        let message = format!("`activate` failed ({status}): {words}");
        return Err(Refusal::new(message, help).into());
    }
    let variable = |entry: &[u8]| {
        let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
        Some((OsStr::from_bytes(name).to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
    };
    Ok(dumped.split(|&byte| byte == 0).filter_map(variable).collect())
}
