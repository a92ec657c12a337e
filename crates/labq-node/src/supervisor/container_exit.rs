//! Keeps a container up for the processes that outlast its program.
//!
//! An engine takes a container down when its first process exits. So that process is a shell, which
//! notes the program's exit code in a file and then waits for all that the program has started.

use std::path::{Path, PathBuf};

use labq_store::attempt::RunFolder;

use crate::sys::{self, Process};

/// Parts of the names of the programs that an engine keeps beside a container.
const ENGINE_HELPERS: [&str; 4] = ["conmon", " runtime parent", "squashfuse", "fuse-overlayfs"];

/// The script of the container's first process.
///
/// The container's processes are those that share the shell's mounts. The ones that are there from
/// the start belong to the engine. The script scans twice, since one scan misses the child of a
/// process that forks and ends during it.
const SCRIPT: &str = r#"is_any_new() {
  for labq_process in /proc/[0-9]*; do
    [ "$labq_process/ns/mnt" -ef /proc/self/ns/mnt ] || continue
    case $labq_known in *"$labq_process "*) ;; *) return 0;; esac
  done
  return 1
}
labq_known=; while is_any_new; do labq_known="$labq_known$labq_process "; done
"$@"; code=$?; echo $code > "$0"
while is_any_new || is_any_new; do sleep 1; done
exit $code"#;

/// Returns the file to which the shell writes the exit code.
pub fn exit_file_in(attempt: &RunFolder) -> PathBuf {
    attempt.path().join(".exit-code")
}

/// Wraps a command in the shell that writes its exit code to `exit_file` and keeps the container
/// up.
pub fn wrap(argv: Vec<String>, shell: &Path, exit_file: &Path) -> Vec<String> {
    let [shell, exit_file] = [shell, exit_file].map(|path| path.to_string_lossy().into_owned());
    [shell, "-c".to_owned(), SCRIPT.to_owned(), exit_file].into_iter().chain(argv).collect()
}

/// Returns the program's exit code, or `None` if it has not exited yet.
pub fn read(exit_file: &Path) -> Option<i32> {
    std::fs::read_to_string(exit_file).ok()?.strip_suffix('\n')?.parse().ok()
}

/// Returns the processes without those of the engine, and without the shell and its `sleep`. Call
/// it once the program has exited.
pub fn left_by_program(mut processes: Vec<Process>) -> Vec<Process> {
    let (mut waiters, mut helpers) = (Vec::new(), Vec::new());
    for process in &processes {
        let words = sys::command_line(process.pid);
        let program = words.first().map_or("", String::as_str);
        if words.iter().any(|word| word == SCRIPT) {
            waiters.push(process.pid);
        } else if ENGINE_HELPERS.iter().any(|name| program.contains(name)) {
            helpers.push(process.pid);
        }
    }
    processes.retain(|Process { pid, parent, .. }| {
        !helpers.contains(pid) && !waiters.contains(pid) && !waiters.contains(parent)
    });
    processes
}
