//! Runs activation lines in a shell, and captures the variables that they leave set.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use labq_core::UserError;
use labq_core::env::Packages;
use labq_core::host::HostSettings;
use labq_core::job::{Job, Program};
use labq_core::shell::{self, FailedStep, REPORT_VARIABLE};
use labq_core::text::{printable, single_quoted};
use labq_store::{Result, files};

use crate::environment::Environment;
use crate::{machine, subprocess};

const TIMEOUT: Duration = Duration::from_secs(120);
/// The activation line that does nothing, so that only the login shell's start-up files run.
const LOGIN_ONLY: &str = ":";
/// `BEGIN` and `END` enclose the variables in the output. A start-up file may print anything before
/// them.
const BEGIN: &str = "labq-variables-begin";
const END: &str = "labq-variables-end";

/// Shell code that loads conda's shell function. `conda init` writes to the part of `.bashrc` that
/// only a terminal reaches.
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

/// A cache of activated environments, keyed by their activation lines, which can take seconds.
#[derive(Debug, Default)]
pub struct Activations(HashMap<String, Environment>);

impl Activations {
    /// Returns a login shell's environment. Sites set up `PATH` and `$SCRATCH` for login shells,
    /// which take a while to start.
    pub fn of_login(&mut self) -> Result<Environment> {
        let settings =
            HostSettings { activate: Some(LOGIN_ONLY.to_owned()), ..HostSettings::default() };
        Ok(self.environment(&settings)?.0)
    }

    /// Expands a path from the settings, or returns `None` if it names a variable that not even a
    /// login shell sets.
    pub fn expand_if_set(&mut self, written: &str) -> Result<Option<PathBuf>> {
        let expand = |environment| machine::expand_in(written, &machine::expand("~"), &environment);
        match expand(Environment::own()) {
            Ok(path) => Ok(Some(path)),
            Err(_) => Ok(expand(self.of_login()?).ok()),
        }
    }

    /// Expands a path from the settings. A relative path starts in the home folder.
    pub fn expand(&mut self, written: &str) -> Result<PathBuf> {
        let home = machine::expand("~");
        machine::expand_in(written, &home, &Environment::own())
            .or_else(|_| Ok(machine::expand_in(written, &home, &self.of_login()?)?))
    }

    /// Returns the activated environment, and the Python that the settings name, if any. That
    /// Python's folder comes first on the `PATH`.
    pub fn environment(
        &mut self,
        settings: &HostSettings,
    ) -> Result<(Environment, Option<PathBuf>)> {
        let mut environment = match &settings.activate {
            None => Environment::own(),
            Some(lines) => match self.0.get(lines) {
                Some(known) => known.clone(),
                None => {
                    let activated = of_login_shell(Some(lines), &Environment::own())?;
                    self.0.entry(lines.clone()).insert_entry(activated).get().clone()
                }
            },
        };
        // With `SSH_CLIENT` set, each `bash -c` of a run would read .bashrc again, and could undo
        // the activation.
        environment.remove("SSH_CLIENT");
        let Some(named) = &settings.python else { return Ok((environment, None)) };
        let python = if named.contains('/') {
            Some(machine::expand(named)).filter(|path| path.is_file())
        } else {
            find(&environment, named)
        };
        let python = python.ok_or_else(|| {
            UserError::new(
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

/// Returns the variables of a login shell that starts from `base`, and runs a target's `activate`.
pub fn of_login_shell(activate: Option<&str>, base: &Environment) -> Result<Environment> {
    let lines = activate.unwrap_or(LOGIN_ONLY);
    let (what, help) = if lines == LOGIN_ONLY {
        (
            "the login shell",
            "correct the start-up files that `bash -l` reads there, such as ~/.bash_profile",
        )
    } else {
        ("`activate`", "correct the target's `activate`; its lines run in `bash -l` there")
    };
    Script { lines: &with_step_checks(lines), is_login: true, prelude: "", what, help }.run(base)
}

/// Finds `python3`, or else `python`, on the environment's `PATH`.
pub fn find_python(environment: &Environment) -> Option<PathBuf> {
    ["python3", "python"].iter().find_map(|name| find(environment, name))
}

/// Finds a program on the environment's `PATH`.
pub fn find(environment: &Environment, program: &str) -> Option<PathBuf> {
    which::which_in(program, environment.get("PATH"), Path::new("/")).ok()
}

/// Shell code that puts the folders that a login shell has dropped back at the front of `PATH`.
const KEEP_PATH: &str = r#"
labq_kept=
IFS=: read -r -a labq_folders <<< "$labq_path"
for labq_folder in "${labq_folders[@]}"; do
    case ":$PATH:" in *":$labq_folder:"*) ;; *) labq_kept=$labq_kept$labq_folder: ;; esac
done
PATH=$labq_kept$PATH
"#;

/// A shell function that activates a conda environment. An environment that is named by its folder
/// needs no conda.
const CONDA_ACTIVATE: &str = r#"
labq_conda() {
    if [ "$(type -t conda)" = function ]; then
        conda activate "$1"
    elif [ -d "$1/conda-meta" ]; then
        export CONDA_PREFIX=$1 PATH=$1/bin:$PATH
        for labq_hook in "$1"/etc/conda/activate.d/*.sh; do
            if [ -f "$labq_hook" ]; then . "$labq_hook"; fi
        done
    elif command -v micromamba >/dev/null; then
        eval "$(micromamba shell hook --shell bash)" && micromamba activate "$1"
    else
        echo "error: there is no conda, and $1 is not the folder of an environment" >&2
        return 1
    fi
}
"#;

/// Returns a job's environment: it loads the job's modules, runs its activation lines in `cwd`, and
/// enters its virtual or conda environment.
pub fn of_job(
    job: &Job,
    venv: Option<&Path>,
    project: &Path,
    cwd: &Path,
    base: &Environment,
) -> Result<Environment> {
    let env = &job.env;
    let quoted = |path: &Path| single_quoted(&path.to_string_lossy());
    let expand = |written: &str| machine::expand_in(written, project, base);
    let mut lines = env.activation_script().unwrap_or_else(|| ":".to_owned());
    if job.strict {
        lines = with_step_checks(&lines);
    }
    let mut venv = venv.map(Path::to_owned);
    match &env.packages {
        Some(Packages::Venv(written)) => venv = Some(expand(written)?),
        Some(Packages::Conda(name)) if name.contains('/') => {
            lines += &format!("\n{CHECK}\nlabq_conda {}", quoted(&expand(name)?));
        }
        Some(Packages::Conda(name)) => {
            lines += &format!("\n{CHECK}\nlabq_conda {}", single_quoted(name))
        }
        _ => {}
    }
    if let Some(venv) = venv {
        if !venv.join("bin/python").exists() {
            let message = format!("{} is no working virtual environment", venv.display());
            let help = "correct `venv`, under [env.on.TARGET] if it differs there; or name \
                        `requirements`, and labq builds one";
            return Err(UserError::new(message, help).into());
        }
        // The `activate` script holds the path at which the environment was made, which is wrong
        // once the environment has been moved.
        let script = quoted(&venv.join("bin/activate"));
        let venv = quoted(&venv);
        lines += &format!(
            "\n{CHECK}\nif [ -f {script} ]; then . {script}; fi\n\
            [ \"${{PATH%%:*}}\" = {venv}/bin ] || export VIRTUAL_ENV={venv} PATH={venv}/bin:$PATH"
        );
    }

    let needs_site_setup = env.activation_script().is_some()
        || calls_module(job)
        || matches!(env.packages, Some(Packages::Conda(_)));
    let has_modules =
        ["BASH_FUNC_module%%", "BASH_FUNC_module()"].iter().any(|name| base.get(name).is_some());
    let path = quoted(Path::new(base.get("PATH").unwrap_or_default()));
    let script = Script {
        lines: &lines,
        is_login: needs_site_setup && !has_modules,
        prelude: &format!(
            "labq_path={path}\n{KEEP_PATH}{CONDA_ACTIVATE}cd {} || exit",
            quoted(cwd)
        ),
        what: &format!("setting up the environment of {}", job.name),
        help: "correct `modules`, `activate` or `conda` in [env], under \
               [env.on.TARGET] if they differ there",
    };
    script.run(base)
}

/// Returns whether a job's command calls `module`, which only a login shell defines.
pub fn calls_module(job: &Job) -> bool {
    let Program::Shell(command) = &job.program else { return false };
    let is_module = |call: &shell::Call<'_>| matches!(call.words[..], ["module" | "ml", ..]);
    job.env.container.is_none()
        && shell::calls(command).is_some_and(|all| all.iter().any(is_module))
}

/// Adds a check to every step of the user's lines, even a step in a pipe or a substitution.
fn with_step_checks(lines: &str) -> String {
    shell::check_steps(lines, str::to_owned)
}

/// Shell code that exits if the last command failed. The `ERR` trap does not see the failure of `a`
/// in `a && b`.
const CHECK: &str = "labq_status=$?; [ $labq_status = 0 ] || exit $labq_status";

/// Shell code for the `ERR` trap. It reports `@` and the number of the line that has failed. In a
/// sourced file, that is the line that reads the file.
const ON_ERROR: &str = "labq_status=$?; labq_line=$LINENO; \
    for labq_line in \"${BASH_LINENO[@]}\"; do :; done; \
    echo \"$labq_status @$labq_line\" >> \"$LABQ_FAILED_STEP\"; exit $labq_status";

/// An activation script for bash.
struct Script<'a> {
    lines: &'a str,
    /// Whether to use a login shell. Only a login shell has `module`.
    is_login: bool,
    /// Shell code that runs before the lines, and may fail.
    prelude: &'a str,
    /// What the script does, for an error message.
    what: &'a str,
    help: &'a str,
}

impl Script<'_> {
    /// Runs the script, and returns the variables that it leaves set. A line that fails stops the
    /// script, so that no run quietly gets the system's Python.
    fn run(&self, base: &Environment) -> Result<Environment> {
        let Self { lines, what, help, .. } = *self;
        // The variables come through a pipe, since there may be secrets among them.
        // Unlike `set -e`, the trap does not reach into the functions of conda and Lmod. It
        // shares the first line, so that bash numbers the user's lines as they do.
        let script = format!(
            "exec 9>&1 1>&2; eval \"$1\"; {REPORT_VARIABLE}=$2; set --; trap '{ON_ERROR}' ERR; {lines}\n\
             {CHECK}\n{{ printf '\\0{BEGIN}\\0'; /usr/bin/env -0; printf {END}; }} >&9"
        );
        let mut shell = base.command("bash");
        if self.is_login {
            shell.arg("-l");
        }
        shell.args(["-c", &script, "activate"]);
        shell.arg(format!("{}\n{FIND_CONDA}", self.prelude));
        // Without the report file a step still fails, but the error cannot name it.
        let report = tempfile::tempdir().map(|folder| (folder.path().join("step"), folder));
        shell.arg(report.as_ref().map_or(Path::new("/dev/null"), |(path, _)| path));
        let (status, stdout, stderr) =
            subprocess::run_capturing_until(shell, TIMEOUT, Some(END))
                .map_err(|error| UserError::new(format!("{what} failed: bash: {error}"), help))?;
        if !status.success() || !stdout.ends_with(END.as_bytes()) {
            let status =
                if status.success() { "it left the shell".to_owned() } else { status.to_string() };
            let report_text = report.and_then(|(path, _folder)| std::fs::read_to_string(path));
            let step = FailedStep::from_report(&report_text.unwrap_or_default());
            let text = step.as_ref().and_then(|step| match step.text.strip_prefix('@') {
                Some(number) => {
                    let line = lines.lines().nth(number.parse::<usize>().ok()?.checked_sub(1)?);
                    line.filter(|line| !line.contains("labq_"))
                }
                None => Some(step.text.as_str()),
            });
            let at = text.map(|text| format!(", at `{}`", printable(text))).unwrap_or_default();
            return Err(UserError::new(
                format!("{what} failed ({status}{at}): {}", error_summary(&stderr)),
                help,
            )
            .into());
        }
        let parse_variable = |entry: &[u8]| {
            let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
            Some((OsStr::from_bytes(name).to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
        };
        let entries =
            stdout.split(|&byte| byte == 0).skip_while(|entry| *entry != BEGIN.as_bytes());
        Ok(entries.filter_map(parse_variable).collect())
    }
}

/// Picks the few lines of a script's error output that are worth quoting.
fn error_summary(stderr: &str) -> String {
    let lines: Vec<&str> = stderr.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    // Lmod names the error first, and then gives advice.
    let first = lines.iter().position(|line| line.to_lowercase().contains("error"));
    let shown = lines.iter().skip(first.unwrap_or(lines.len().saturating_sub(4))).take(4);
    let words = printable(&shown.copied().collect::<Vec<_>>().join(" / "));
    if words.is_empty() { "it printed nothing".to_owned() } else { words }
}
