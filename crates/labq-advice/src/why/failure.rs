//! Explains why an attempt failed, from how it ended and the end of its log.

use std::sync::LazyLock;

use labq_core::nodes::output::Node;
use labq_core::run::{Exit, ExitKind};
use labq_core::text::printable;
use regex::Regex;

use super::{AttemptFacts, Cause, how_to_set, round_time, whole_gigabytes};

const QUOTED_CHARS: usize = 240;
/// How many lines at the end of a log are searched. Launchers such as torchrun print this many
/// after the error that counts.
const SEARCHED_LINES: usize = 300;
/// How many ordinary lines at the end of a log count as the program's last messages.
const LAST_MESSAGES: usize = 3;
const NOT_FOUND: i32 = 127;
const KILLED: i32 = 128 + 9;

/// A kind of failure that a line of a log can show.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum LogPattern {
    GpuMemory,
    Architecture,
    Driver,
    SharedMemory,
    Memory,
    PythonModule,
    Module,
    Library,
    Program,
    Quota,
    FullDisk,
    StagedCopy,
    EarlierResult,
}

/// The regular expression of each pattern. A line counts as the first one that it matches. A
/// capture group holds the name of what is missing.
const PATTERN_SOURCES: [(LogPattern, &str); 13] = [
    (
        LogPattern::GpuMemory,
        "(?:CUDA|HIP)(?: error:)? out of memory|(?:CUDA|CUBLAS|CUDNN)_(?:ERROR|STATUS)_(?:OUT_OF_MEMORY|ALLOC_FAILED)\
         |cudaErrorMemoryAllocation|cuda\\.(?:memory\\.)?OutOfMemoryError|RESOURCE_EXHAUSTED: Out of memory\
         |OOM when allocating tensor",
    ),
    (
        LogPattern::Architecture,
        "no kernel image is available|CUDA_ERROR_NO_BINARY_FOR_GPU|cudaErrorNoKernelImageForDevice\
         |not compatible with the current PyTorch installation",
    ),
    (
        LogPattern::Driver,
        "driver on your system is too old|driver version is insufficient|cudaErrorInsufficientDriver\
         |PTX was compiled with an unsupported toolchain",
    ),
    (
        LogPattern::SharedMemory,
        "(?:insufficient|out of) shared memory|unable to allocate shared memory",
    ),
    (
        LogPattern::Memory,
        "MemoryError|bad_alloc|[Cc]an(?:not|'t) allocate (?:memory|vector)|memory allocation of \\d+ bytes failed\
         |oom[-_]kill|ran out of memory|is killed by signal: Killed",
    ),
    (LogPattern::PythonModule, "No module named '?([\\w.]+)"),
    (
        LogPattern::Module,
        "module\\(s\\) are unknown: \"([^\"]+)|Unable to locate a modulefile for '([^']+)\
         |(module): (?:command )?not found",
    ),
    (LogPattern::Library, "([^\\s:/]+\\.so[.\\d]*): cannot open shared object file"),
    (LogPattern::Program, "([^\\s:]+): (?:command )?not found$"),
    (LogPattern::Quota, "Disk quota exceeded"),
    (LogPattern::FullDisk, "No space left on device"),
    // Programs put the path before the reason, or after it.
    (
        LogPattern::StagedCopy,
        "(?i:permission denied|read-only file system).*/cache-[^/]+/[0-9a-f]+/data\\b\
         |/cache-[^/]+/[0-9a-f]+/data\\b.*(?i:permission denied|read-only file system)",
    ),
    (
        LogPattern::EarlierResult,
        "(?i:permission denied).*/after-copies/|/after-copies/.*(?i:permission denied)",
    ),
];

/// Packages that are installed under another name than they are imported by.
const DISTRIBUTIONS: [(&str, &str); 7] = [
    ("cv2", "opencv-python"),
    ("sklearn", "scikit-learn"),
    ("skimage", "scikit-image"),
    ("PIL", "pillow"),
    ("yaml", "pyyaml"),
    ("Bio", "biopython"),
    ("hydra", "hydra-core"),
];

static PATTERNS: LazyLock<Vec<(LogPattern, Regex)>> = LazyLock::new(|| {
    PATTERN_SOURCES
        .iter()
        .filter_map(|&(kind, pattern)| Some((kind, Regex::new(pattern).ok()?)))
        .collect()
});

/// Matches a line of a stack trace, or a message of srun.
static TRACE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"^(\[\w+\]: )?(\s|Traceback|frame #|#\d|srun: )").ok());

/// A pattern, the line that matched it, and the name captured from that line.
type LogMatch<'a> = (LogPattern, &'a str, &'a str);

/// Returns the cause of a failed attempt. `log` is the end of the attempt's output. Of several
/// nodes, `attempt` must describe the one that the exit blames.
pub fn failure(attempt: &AttemptFacts<'_>, exit: &Exit, log: &str) -> Cause {
    let Some((node, cause)) = exit.cause.as_deref().and_then(Node::blamed_in) else {
        return failure_on_one_node(attempt, exit, log);
    };
    let exit = Exit { cause: Some(cause.to_owned()), ..exit.clone() };
    let found = failure_on_one_node(attempt, &exit, &node.lines_in(log));
    Cause { evidence: printable(&node.blame(&found.evidence)), ..found }
}

fn failure_on_one_node(attempt: &AttemptFacts<'_>, exit: &Exit, log: &str) -> Cause {
    let evidence = printable(exit.cause.as_deref().unwrap_or("it left no cause"));
    match exit.kind {
        ExitKind::Timeout => return out_of_time(attempt, evidence),
        ExitKind::Lost | ExitKind::Interrupted => {
            return Cause::new("lost", evidence, "`labq run` starts it again");
        }
        ExitKind::Stalled | ExitKind::Paused => {
            let advice = "have it save more often, so that each segment adds something";
            return Cause::new("no-progress", evidence, advice);
        }
        _ => {}
    }
    let found = match exit.kind {
        ExitKind::NoSpace => match_line(&evidence),
        // What the program printed earlier is not why it was killed.
        _ if exit.code == Some(KILLED) => return killed(attempt),
        _ if log.trim().is_empty() || exit.code.is_none() => match_line(&evidence),
        _ => last_match(log, exit.code),
    };
    match found {
        Some(found) => explain(attempt, found),
        None if exit.kind == ExitKind::NoSpace => {
            explain(attempt, (LogPattern::FullDisk, &evidence, ""))
        }
        // Not every program says which file it could not write.
        None if !attempt.job.staged.is_empty() && is_denial_without_path(&evidence) => {
            explain(attempt, (LogPattern::StagedCopy, &evidence, ""))
        }
        None if exit.code == Some(NOT_FOUND) => Cause::new(
            "missing-program",
            evidence,
            "correct its name, or add what has it to the job's [env]",
        ),
        None if ["Found no NVIDIA driver", "No CUDA GPUs are"]
            .iter()
            .any(|words| evidence.contains(words)) =>
        {
            let advice = match attempt.gpus {
                [] => format!("{}, on a target that has GPUs", how_to_set("gpus", 1)),
                _ => {
                    "it was given a GPU; see whether it sets CUDA_VISIBLE_DEVICES itself".to_owned()
                }
            };
            Cause::new("no-gpu", evidence, advice)
        }
        None => {
            let advice =
                "`labq logs` shows all that it printed, and `labq replay` repeats it by hand";
            Cause::new("failed", evidence, advice)
        }
    }
}

fn is_denial_without_path(line: &str) -> bool {
    line.to_lowercase().contains("permission denied") && !line.contains('/')
}

/// Returns the first pattern that `line` matches.
fn match_line(line: &str) -> Option<LogMatch<'_>> {
    PATTERNS.iter().find_map(|(kind, pattern)| {
        let name = pattern.captures(line)?.iter().skip(1).flatten().next();
        Some((*kind, line, name.map_or("", |name| name.as_str())))
    })
}

/// Searches the log backwards for the error that ended the program. A program may recover from a
/// fault, so only its last messages count. Stack traces and what a launcher says of its child are
/// not counted as messages.
fn last_match(log: &str, code: Option<i32>) -> Option<LogMatch<'_>> {
    let lines = log.rsplit(['\n', '\r']).map(str::trim_end).filter(|line| !line.is_empty());
    // These describe the lines after the current one, which the loop has already passed.
    let mut messages = 0;
    let mut has_launcher = false;
    let mut is_chained = false;
    let mut has_own_exception = false;
    for line in lines.take(SEARCHED_LINES) {
        let counts = |&(kind, ..): &LogMatch<'_>| match kind {
            LogPattern::Program => messages < LAST_MESSAGES && code == Some(NOT_FOUND),
            // Catching a failed import is the usual way to test for a package.
            LogPattern::PythonModule | LogPattern::Library if is_chained => false,
            _ if is_exception(line) => has_launcher || messages < 2 * LAST_MESSAGES,
            LogPattern::Module => messages < 4 * LAST_MESSAGES,
            _ => messages < LAST_MESSAGES,
        };
        if !has_own_exception && let Some(found) = match_line(line).filter(counts) {
            return Some(found);
        } else if line.starts_with("During handling of") || line.starts_with("The above exception")
        {
            is_chained = line.starts_with("During");
            has_own_exception = false;
        } else if is_exception(line) && is_consequence(line) {
            has_launcher = true;
            messages = 0;
        } else if is_exception(line) {
            has_own_exception = true;
        } else if !TRACE.as_ref().is_some_and(|trace| trace.is_match(line)) {
            messages += 1;
        }
    }
    None
}

/// Returns whether `line` ends a Python traceback, even behind torchrun's `[rank0]: `.
fn is_exception(line: &str) -> bool {
    let line = line.strip_prefix('[').and_then(|rest| rest.split_once("]: ")).map_or(line, |s| s.1);
    let name = line.split(':').next().unwrap_or(line);
    !name.contains(' ') && (name.ends_with("Error") || name.ends_with("Exception"))
}

/// Returns whether an exception only says that something else went wrong before it.
fn is_consequence(exception: &str) -> bool {
    let words = [
        "ChildFailed",
        "CalledProcess",
        "ProcessRaised",
        "ProcessExited",
        "BrokenP",
        "EOFError",
        "Connection",
        "worker",
        "No CUDA GPUs",
        "NCCL",
    ];
    words.iter().any(|word| exception.contains(word))
}

/// Returns the cause and advice for a matched line.
fn explain(attempt: &AttemptFacts<'_>, (kind, line, name): LogMatch<'_>) -> Cause {
    let quote = printable(&line.trim().chars().take(QUOTED_CHARS).collect::<String>());
    let name = printable(name);
    let gpu = attempt.gpus.first();
    let on_gpu = gpu.map(|gpu| {
        let memory = gpu.memory.map(|memory| format!(" with {memory}")).unwrap_or_default();
        format!("on {}{memory}, ", printable(&gpu.name))
    });
    let with_gpu = format!("{}it said: {quote}", on_gpu.unwrap_or_default());
    let evidence = format!("it said: {quote}");
    match kind {
        LogPattern::GpuMemory => {
            let larger = gpu.and_then(|gpu| gpu.memory).map(|memory| {
                format!("; or set gpu_memory = \"{}\"", whole_gigabytes(memory.0 as f64 * 1.5))
            });
            let advice = "halve its batch size, or use mixed precision";
            Cause::new(
                "gpu-out-of-memory",
                with_gpu,
                advice.to_owned() + &larger.unwrap_or_default(),
            )
        }
        LogPattern::Architecture => Cause::new(
            "gpu-architecture",
            with_gpu,
            "its build has no code for this GPU: `labq check` gives the command that installs a \
             torch which has, and `gpu_model` chooses other GPUs",
        ),
        LogPattern::Driver => Cause::new(
            "driver-too-old",
            evidence,
            "it was built for a newer CUDA than the host's driver runs: `labq check` gives the \
             command that installs the newest torch which suits that driver",
        ),
        LogPattern::SharedMemory => Cause::new(
            "shared-memory",
            evidence,
            "its loaders have filled /dev/shm: use fewer workers or smaller batches, or in a \
             container raise `memory`",
        ),
        LogPattern::Memory => out_of_memory(attempt, evidence),
        // Python names the first part that it cannot find.
        LogPattern::PythonModule if name.contains('.') => {
            let advice =
                format!("the package is there, but has no {name}: check the name, and its version");
            Cause::new("missing-module", evidence, advice)
        }
        LogPattern::PythonModule => {
            let top = name.as_str();
            let package =
                DISTRIBUTIONS.iter().find(|pair| pair.0 == top).map_or(top, |pair| pair.1);
            let advice = format!(
                "install {package} where the job runs, by listing it in the file that [env] names \
                 as `requirements`; if it is your own code, check that it is not ignored by git"
            );
            Cause::new("missing-module", evidence, advice)
        }
        LogPattern::Module if name == "module" => {
            let advice =
                "list the modules under [env], as modules = [\"NAME\"], not in the command";
            Cause::new("missing-module", evidence, advice)
        }
        LogPattern::Module => {
            let advice = format!(
                "`module spider {name}` there shows its versions, and what must be loaded first"
            );
            Cause::new("missing-module", evidence, advice)
        }
        LogPattern::Library | LogPattern::Program => {
            let code =
                if kind == LogPattern::Library { "missing-library" } else { "missing-program" };
            let advice = format!("add the module or package that has {name} to the job's [env]");
            Cause::new(code, evidence, advice)
        }
        LogPattern::Quota => Cause::new(
            "quota-exceeded",
            evidence,
            "a quota counts files as well as bytes: `labq du` shows what labq holds, and `labq gc` \
             and `labq trash --empty` free it",
        ),
        LogPattern::StagedCopy => Cause::new(
            "staged-read-only",
            evidence,
            format!(
                "staging gave it a read-only copy of {}: have an earlier job write that file, or \
                 save it in {{out}}; with stage = false the job uses the data set itself",
                printable(&attempt.job.staged.join(" and "))
            ),
        ),
        LogPattern::EarlierResult => Cause::new(
            "result-read-only",
            evidence,
            "the large files of an earlier result are read-only: have it save into {out}",
        ),
        LogPattern::FullDisk => Cause::new(
            "disk-full",
            evidence,
            "`labq du` shows what labq holds, and `labq gc` and `labq trash --empty` free it",
        ),
    }
}

fn killed(attempt: &AttemptFacts<'_>) -> Cause {
    match attempt.usage.and_then(|usage| usage.oom_kills) {
        Some(0) => Cause::new(
            "killed",
            "it got SIGKILL, and not from the kernel for want of memory",
            "ask who ended it: a person, or a watchdog such as earlyoom or systemd-oomd",
        ),
        Some(_) => out_of_memory(attempt, "the kernel killed it when memory ran out".to_owned()),
        None => {
            out_of_memory(attempt, "it got SIGKILL, most likely because memory ran out".to_owned())
        }
    }
}

fn out_of_memory(attempt: &AttemptFacts<'_>, mut evidence: String) -> Cause {
    let asked = attempt.job.resources.memory;
    let peak = attempt.peak_memory();
    if let Some(peak) = peak {
        evidence += &format!(
            "; its processes had held up to {peak}, with what they share counted for each"
        );
    }
    if let Some(asked) = asked {
        evidence += &format!("; it asked for {asked}");
    }
    let more = match asked.or(peak) {
        Some(known) => how_to_set("memory", whole_gigabytes(2.0 * known.0 as f64)),
        None => "set the job's `memory`".to_owned(),
    };
    Cause::new(
        "out-of-memory",
        evidence,
        format!("{more}, or use fewer workers or smaller batches"),
    )
}

fn out_of_time(attempt: &AttemptFacts<'_>, evidence: String) -> Cause {
    let Some(limit) = attempt.job.resources.time else {
        return Cause::new("time-limit", evidence, "set the job's `time`");
    };
    let next = match attempt.job.resume {
        Some(_) => ", and `labq run` goes on from there",
        None => "; with resume = true, a program that keeps checkpoints would not start over",
    };
    let advice = how_to_set("time", round_time(2.0 * limit.0)) + next;
    Cause::new("time-limit", format!("it was stopped at its time limit of {limit}"), advice)
}

#[test]
fn every_pattern_compiles() {
    assert_eq!(PATTERNS.len(), PATTERN_SOURCES.len());
}
