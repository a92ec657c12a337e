//! Keeps a container up for the processes that outlast its program.
//!
//! An engine takes a container down when its first process exits. So that process is a shell, which
//! notes the program's exit code in a file and then waits for all that the program has started.

use std::path::{Path, PathBuf};

use labq_store::attempt::RunFolder;

use crate::sys::{self, Process};

/// Parts of the names of the programs that an engine keeps beside a container.
const ENGINE_HELPERS: [&str; 4] = ["conmon", " runtime parent", "squashfuse", "fuse-overlayfs"];

/// The container's processes are those that share the shell's mounts. The ones that are there from
/// the start belong to the engine. It looks twice, since one look misses the child of a process that
/// forks and ends during it.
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

/// The file in which the shell notes the exit code.
pub fn note_in(attempt: &RunFolder) -> PathBuf {
    attempt.path().join(".exit-code")
}

pub fn wrap(argv: Vec<String>, shell: &Path, note: &Path) -> Vec<String> {
    let [shell, note] = [shell, note].map(|path| path.to_string_lossy().into_owned());
    [shell, "-c".to_owned(), SCRIPT.to_owned(), note].into_iter().chain(argv).collect()
}

/// Gives the program's exit code, once it has exited.
pub fn read(note: &Path) -> Option<i32> {
    std::fs::read_to_string(note).ok()?.strip_suffix('\n')?.parse().ok()
}

/// Leaves out the engine's processes, and the shell with its `sleep`. Call once the program has
/// exited.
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
