//! Tells whether a command starts its own processes on the other nodes.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::UserError;
use crate::job::{Job, Program};
use crate::shell::{self, Call};

const LAUNCHERS: [&str; 4] = ["srun", "mpirun", "mpiexec", "mpiexec.hydra"];
/// The programs that a script launches only to look at its nodes.
const PROBES: [&str; 2] = ["hostname", "nvidia-smi"];
/// The programs that do none of a job's work.
const CHORES: [&str; 9] =
    ["echo", "printf", "set", "export", "module", "mkdir", "date", "[", "wait"];
/// The words that may stand before the program that a statement calls.
const WRAPPERS: [&str; 17] = [
    ".", "source", "env", "exec", "time", "timeout", "nice", "nohup", "setsid", "stdbuf", "sh",
    "bash", "zsh", "uv", "poetry", "pixi", "conda",
];
const SCRIPT_ENDINGS: [&str; 4] = [".sh", ".bash", ".slurm", ".sbatch"];
/// How many scripts deep a launcher is looked for.
const MAX_DEPTH: u32 = 3;

/// How often the command of a run that spans nodes is started.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Launch {
    EachNode,
    /// It starts on the first node, and reaches the others with a launcher such as `srun`.
    Once,
}

impl FromStr for Launch {
    type Err = UserError;

    fn from_str(text: &str) -> Result<Self, UserError> {
        match text {
            "each-node" => Ok(Self::EachNode),
            "once" => Ok(Self::Once),
            _ => Err(UserError::new("this is no way to launch", "write \"each-node\" or \"once\"")),
        }
    }
}

/// Returns the text of a file, by its path from where the command starts.
pub type ReadScript<'a> = &'a dyn Fn(&Path) -> Option<String>;

/// Returns how one of a job's commands is started. Unless the job says so, that depends on whether
/// the command or its shell scripts call a launcher. A wrong guess would do only one node's share
/// of the work, or hang, so an unclear case is an error.
pub fn launch_of(job: &Job, program: &Program, read: ReadScript<'_>) -> Result<Launch, UserError> {
    if let Some(launch) = job.launch {
        return Ok(launch);
    }
    let mut search = Search { read, folder: PathBuf::new(), seen: Seen::default() };
    match program {
        Program::Shell(script) => search.script(script, false, MAX_DEPTH),
        _ => {
            let words = program.words().iter().map(String::as_str).collect();
            search.call(&Call { words, is_conditional: false }, MAX_DEPTH);
        }
    }
    let why = match search.seen {
        Seen { launches_work: true, .. } => return Ok(Launch::Once),
        Seen { may_launch: true, .. } => "calls a launcher such as `srun` only in some cases",
        Seen { probes: true, works: true, .. } => {
            "calls a launcher such as `srun` only to look at its nodes"
        }
        Seen { probes: true, .. } => return Ok(Launch::Once),
        _ => return Ok(Launch::EachNode),
    };
    Err(UserError::new(
        format!("labq cannot tell where to start {}, whose command {why}", job.name),
        "give the job launch = \"once\" if the command reaches the other nodes by itself; or take \
         that call out, or set launch = \"each-node\" if it is never made",
    ))
}

/// What a command has been found to do.
#[derive(Debug, Default)]
struct Seen {
    launches_work: bool,
    /// It has a launcher in a branch, in a variable, or in text that cannot be parsed.
    may_launch: bool,
    probes: bool,
    /// It calls a program without a launcher.
    works: bool,
}

struct Search<'a> {
    read: ReadScript<'a>,
    /// Where the `cd` calls so far have led.
    folder: PathBuf,
    seen: Seen,
}

impl Search<'_> {
    fn script(&mut self, script: &str, is_conditional: bool, depth: u32) {
        let Some(calls) = shell::calls(script) else {
            self.seen.may_launch |= mentions_launcher(script);
            return;
        };
        for mut call in calls {
            call.is_conditional |= is_conditional;
            self.call(&call, depth);
        }
    }

    fn call(&mut self, call: &Call<'_>, depth: u32) {
        let words: Vec<&str> = call.words.iter().map(|word| unquoted(word)).collect();
        if let Some(at) = (0..words.len()).find(|&at| shell::script_follows(&words[..at]))
            && depth > 0
            && !words[..at].iter().any(|word| is_launcher(word))
        {
            return self.script(words[at], call.is_conditional, depth - 1);
        }
        let is_export = words.first() == Some(&"export");
        let assignments = words.iter().take_while(|word| is_export || word.contains('='));
        self.seen.may_launch |=
            assignments.filter(|it| !it.contains("$(")).any(|it| mentions_launcher(it));

        let Some((&program, arguments)) = without_wrappers(&words).split_first() else { return };
        let path = self.folder.join(program);
        if is_launcher(program) {
            if arguments.iter().any(|word| PROBES.contains(word)) {
                self.seen.probes = true;
            } else if call.is_conditional {
                self.seen.may_launch = true;
            } else {
                self.seen.launches_work = true;
            }
        } else if let ("cd", [folder]) = (program, arguments) {
            if !folder.contains('$') {
                self.folder.push(folder);
            }
        } else if let Some(text) = (self.read)(&path).filter(|text| is_shell_script(program, text))
            && depth > 0
        {
            self.script(&text, call.is_conditional, depth - 1);
        } else {
            self.seen.works |= !CHORES.contains(&program);
        }
    }
}

/// Returns a call from its program on, without any assignments and wrappers before that.
fn without_wrappers<'a, 'b>(words: &'a [&'b str]) -> &'a [&'b str] {
    let is_skipped = |at: usize| {
        let (word, before) = (words[at], at.checked_sub(1).map_or("", |before| words[before]));
        let is_number = word.starts_with(|c: char| c.is_ascii_digit()) && !word.ends_with("sh");
        let is_value =
            ["-n", "--name"].contains(&before) || word == "pipefail" || word == "run" && at > 0;
        word.contains('=')
            || word.starts_with('-')
            || is_number
            || is_value
            || WRAPPERS.contains(&file_name(word))
    };
    &words[(0..words.len()).take_while(|&at| is_skipped(at)).count()..]
}

fn unquoted(word: &str) -> &str {
    let inside = |quote| word.strip_prefix(quote)?.strip_suffix(quote);
    inside('\'').or(inside('"')).unwrap_or(word)
}

fn is_launcher(word: &str) -> bool {
    LAUNCHERS.contains(&file_name(word))
}

fn mentions_launcher(text: &str) -> bool {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').any(is_launcher)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_shell_script(path: &str, text: &str) -> bool {
    let interpreter = text.lines().next().and_then(|line| line.strip_prefix("#!"));
    interpreter.is_some_and(|line| line.split_whitespace().any(|word| word.ends_with("sh")))
        || SCRIPT_ENDINGS.iter().any(|ending| path.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(command: &str) -> Option<Launch> {
        let read = |path: &Path| match path.to_str()? {
            "./go" => Some("#!/usr/bin/env bash\nsource inner.sh\n".to_owned()),
            "inner.sh" | "sub/only.sh" => {
                Some("OMP=1 \\\n  /opt/bin/mpirun -np 8 ./a\n".to_owned())
            }
            "loop.sh" => Some("# srun x\nsh loop.sh # then; srun y\n".to_owned()),
            "./train.py" => Some("#!/usr/bin/python3\nsrun = 1\n".to_owned()),
            _ => None,
        };
        let job = Job::new("a", Program::Shell(command.into()));
        launch_of(&job, &job.program, &read).ok()
    }

    #[test]
    fn a_launcher_is_found_behind_wrappers_and_in_scripts() {
        for command in [
            "srun python a.py",
            "cd x && A=1 timeout 5h srun a",
            "bash -c 'srun a'",
            "srun sh -c 'a'",
            "conda run -n env srun a",
            "./go --fast",
            "cd sub && bash only.sh {out}",
            "bash -euo pipefail inner.sh",
            "bash -u inner.sh",
            "ip=$(srun -N1 hostname -i); srun torchrun a.py; python plot.py",
            "echo nodes; srun hostname",
        ] {
            assert_eq!(launch(command), Some(Launch::Once), "{command}");
        }
    }

    #[test]
    fn a_mention_is_no_call() {
        for command in [
            "python a.py --launcher srun",
            "echo 'starting (srun is not needed)'; ./work",
            "bash loop.sh",
            "./train.py",
        ] {
            assert_eq!(launch(command), Some(Launch::EachNode), "{command}");
        }
    }

    #[test]
    fn an_unclear_case_is_no_guess() {
        for command in [
            "srun hostname; ./work",
            "if [ -n \"$X\" ]; then srun a; else a; fi",
            "a || bash inner.sh",
            "L='srun -n 2'; $L a",
        ] {
            assert_eq!(launch(command), None, "{command}");
        }
    }
}
