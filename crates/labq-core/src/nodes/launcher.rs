//! Tells whether a command starts its own processes on the other nodes.

use crate::job::Program;

const LAUNCHERS: [&str; 4] = ["srun", "mpirun", "mpiexec", "mpiexec.hydra"];
/// The words that may stand before the program that a statement calls.
const PREFIXES: [&str; 27] = [
    "if", "then", "elif", "else", "while", "until", "do", "!", "{", ".", "source", "env", "exec",
    "time", "timeout", "nice", "nohup", "setsid", "stdbuf", "sh", "bash", "zsh", "uv", "poetry",
    "pixi", "conda", "run",
];
/// The options of those words that take a value, as in `conda run -n NAME`.
const VALUE_OPTIONS: [&str; 4] = ["-n", "--name", "-u", "-o"];
const SCRIPT_ENDINGS: [&str; 4] = [".sh", ".bash", ".slurm", ".sbatch"];
/// How many scripts deep a launcher is looked for.
const MAX_DEPTH: u32 = 3;

/// Returns the launcher, such as `srun`, that the command calls or that its shell scripts do.
/// `read` returns the text of a file that the command names.
pub fn own_launcher(
    program: &Program,
    read: &dyn Fn(&str) -> Option<String>,
) -> Option<&'static str> {
    find(&program.words().join(" "), read, MAX_DEPTH)
}

fn find(script: &str, read: &dyn Fn(&str) -> Option<String>, depth: u32) -> Option<&'static str> {
    let script = script.replace("\\\n", " ");
    let code = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    let code = code.map(|line| line.split_once(" #").map_or(line, |(code, _)| code));
    let statements = code.flat_map(|line| line.split([';', '&', '|', '(', ')', '`']));
    statements.filter_map(called_program).find_map(|path| {
        let launcher = LAUNCHERS.into_iter().find(|launcher| *launcher == file_name(path));
        if launcher.is_some() || depth == 0 {
            return launcher;
        }
        let text = read(path).filter(|text| is_shell_script(path, text))?;
        find(&text, read, depth - 1)
    })
}

/// Returns the program that a statement calls, behind any assignments and wrappers.
fn called_program(statement: &str) -> Option<&str> {
    let mut words = statement.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
    while let Some(word) = words.next() {
        let is_number = word.starts_with(|c: char| c.is_ascii_digit()) && !word.ends_with("sh");
        let is_argument = word.contains('=') || word.starts_with('-') || is_number;
        if VALUE_OPTIONS.contains(&word) {
            words.next();
        } else if !is_argument && !PREFIXES.contains(&file_name(word)) {
            return Some(word);
        }
    }
    None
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

    fn launcher(command: &str) -> Option<&'static str> {
        let read = |path: &str| match path {
            "./go" => Some("#!/usr/bin/env bash\nsource inner.sh\n".to_owned()),
            "inner.sh" => Some("OMP=1 \\\n  /opt/bin/mpirun -np 8 ./a\n".to_owned()),
            "loop.sh" => Some("# srun x\nsh loop.sh # then; srun y\n".to_owned()),
            "./train.py" => Some("#!/usr/bin/python3\nsrun = 1\n".to_owned()),
            _ => None,
        };
        own_launcher(&Program::Shell(command.into()), &read)
    }

    #[test]
    fn a_launcher_is_found_behind_wrappers_and_in_scripts() {
        for command in [
            "srun python a.py",
            "cd x && A=1 timeout 5h srun a",
            "bash -c 'srun a'",
            "conda run -n env srun a",
            "if true; then\n  time srun a\nfi",
        ] {
            assert_eq!(launcher(command), Some("srun"), "{command}");
        }
        assert_eq!(launcher("./go --fast"), Some("mpirun"));
    }

    #[test]
    fn a_mention_is_no_call() {
        for command in ["python a.py --launcher srun", "echo srun", "bash loop.sh", "./train.py"] {
            assert_eq!(launcher(command), None, "{command}");
        }
    }
}
