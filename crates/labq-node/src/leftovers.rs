//! Tells whether the processes that outlast a program are still at work, or only idle helpers.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use labq_core::text::{first_few, printable};

use crate::sys::{self, Activity, Process};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// How long a known helper, a server and any other process may do nothing before they are ended.
const HELPER_PATIENCE: Duration = Duration::from_secs(1);
const SERVER_PATIENCE: Duration = Duration::from_secs(10);
const USUAL_PATIENCE: Duration = Duration::from_secs(30);
/// A script's `sleep` of up to this length is a pause in its work.
const LONGEST_PAUSE: Duration = Duration::from_secs(240);
/// How long processes may go on that write a little and do nothing else, as a monitor does.
const TRICKLE_PATIENCE: Duration = Duration::from_secs(600);
const BUSY_BYTES_PER_SECOND: f64 = 10_000.0;
const BUSY_SHARE_OF_CORE: f64 = 0.1;

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ash", "zsh"];
/// Programs that serve or watch until they are ended.
const HELPERS: [&str; 16] = [
    "tensorboard",
    "tensorboard.main",
    "Xvfb",
    "ssh-agent",
    "gpg-agent",
    "dbus-daemon",
    "nvidia-smi",
    "nvitop",
    "gpustat",
    "watch",
    "top",
    "vmstat",
    "iostat",
    "mpstat",
    "pidstat",
    "dstat",
];

/// What is to become of the processes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LeftoverState {
    AtWork,
    /// They can be ended at no loss.
    Idle,
    /// They show no sign of finishing, and ending them loses output. The text says whose.
    Unfinished(String),
}

/// How much a process has done since the last look.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Effort {
    None,
    Trickle,
    Busy,
}

/// One process at one look.
struct ProcessSample {
    process: Process,
    /// Its command line, with only the last part of each path.
    words: Vec<String>,
    activity: Activity,
}

pub struct Leftovers {
    /// The folders in which an open file is a result.
    folders: Vec<PathBuf>,
    before: HashMap<Process, Activity>,
    looked: Instant,
    last_busy: Instant,
    last_active: Instant,
    last_patience: Duration,
    /// The longest `sleep` since they were last active.
    pause: Duration,
}

impl Leftovers {
    pub fn new(folders: Vec<PathBuf>) -> Self {
        let now = Instant::now();
        Self {
            folders,
            before: HashMap::new(),
            looked: now,
            last_busy: now,
            last_active: now,
            last_patience: HELPER_PATIENCE,
            pause: Duration::ZERO,
        }
    }

    /// Call as often as you like: it lists the processes only once a second.
    pub fn judge(&mut self, list: impl FnOnce() -> Vec<Process>) -> LeftoverState {
        let window = self.looked.elapsed();
        if window < LOOK_EVERY {
            return LeftoverState::AtWork;
        }
        let is_first_look = self.before.is_empty();
        let all: Vec<ProcessSample> = list().into_iter().filter_map(ProcessSample::of).collect();
        let workers = without_helpers(&all);
        let efforts: Vec<Effort> = workers.iter().map(|seen| self.effort(seen, window)).collect();
        self.looked = Instant::now();
        self.before = all.iter().map(|seen| (seen.process, seen.activity.clone())).collect();
        if is_first_look || efforts.contains(&Effort::Busy) {
            self.last_busy = self.looked;
        }
        if is_first_look || efforts.iter().any(|effort| *effort > Effort::None) {
            (self.last_active, self.pause) = (self.looked, Duration::ZERO);
        }

        let pauses = workers.iter().filter_map(|seen| seen.sleep_length());
        self.pause = pauses.filter(|pause| *pause <= LONGEST_PAUSE).fold(self.pause, Duration::max);
        let patience = workers.iter().map(|seen| seen.patience(&all)).max().unwrap_or_default();
        // One look may catch a script between two of its commands.
        let patience = patience.max(std::mem::replace(&mut self.last_patience, patience));
        if self.last_active.elapsed() >= patience.max(HELPER_PATIENCE) + self.pause {
            return self.ending(&workers);
        }
        let trickling = workers.iter().zip(efforts).find(|(_, effort)| *effort == Effort::Trickle);
        match trickling {
            Some((seen, _)) if self.last_busy.elapsed() >= TRICKLE_PATIENCE => {
                LeftoverState::Unfinished(format!("`{}` never stopped writing", seen.name()))
            }
            _ => LeftoverState::AtWork,
        }
    }

    fn effort(&self, seen: &ProcessSample, window: Duration) -> Effort {
        let (now, unseen) = (&seen.activity, Activity::default());
        let before = self.before.get(&seen.process).unwrap_or(&unseen);
        let cpu = now.cpu.saturating_sub(before.cpu);
        let written = now.written.saturating_sub(before.written);
        // What is sent over a socket does not count as written.
        let is_sending = now.is_connected && !now.is_server;
        let moved =
            if is_sending { written + now.read.saturating_sub(before.read) } else { written };
        if cpu >= window.mul_f64(BUSY_SHARE_OF_CORE)
            || moved as f64 >= BUSY_BYTES_PER_SECOND * window.as_secs_f64()
            || (now.is_awake && before.is_awake && !seen.is_shell())
        {
            Effort::Busy
        } else if is_sending || (written > 0 && !now.is_server) {
            Effort::Trickle
        } else {
            Effort::None
        }
    }

    /// Judges processes that have done nothing for long enough.
    fn ending(&self, workers: &[&ProcessSample]) -> LeftoverState {
        let folders: Vec<PathBuf> =
            self.folders.iter().filter_map(|folder| folder.canonicalize().ok()).collect();
        // `tee` holds nothing back, and a server's files are its own.
        for seen in workers.iter().filter(|seen| !seen.activity.is_server && !seen.is(&["tee"])) {
            let mut files = seen.activity.files_written.iter();
            if let Some(file) = files.find(|file| folders.iter().any(|own| file.starts_with(own))) {
                let file = printable(&file.file_name().unwrap_or_default().to_string_lossy());
                return LeftoverState::Unfinished(format!(
                    "`{}` had not finished {file}",
                    seen.name()
                ));
            }
        }
        LeftoverState::Idle
    }
}

/// Names a few of the processes, for a note in the log.
pub fn names(processes: Vec<Process>) -> String {
    let all: Vec<ProcessSample> = processes.into_iter().filter_map(ProcessSample::of).collect();
    first_few(all.iter().filter(|seen| !seen.is_waiting_shell(&all)).map(ProcessSample::name), 3)
}

/// Leaves out the known helpers, what they have started, and what reads their output.
fn without_helpers(all: &[ProcessSample]) -> Vec<&ProcessSample> {
    let mut workers: Vec<&ProcessSample> = all.iter().collect();
    let (mut pids, mut pipes) = (HashSet::new(), HashSet::new());
    while let Some(position) = workers.iter().position(|seen| {
        seen.is_helper(all)
            || pids.contains(&seen.process.parent)
            || seen.activity.input_pipe.is_some_and(|pipe| pipes.contains(&pipe))
    }) {
        let helper = workers.swap_remove(position);
        pids.insert(helper.process.pid);
        // Whoever else writes to the pipe may still need its reader.
        let is_shared = |pipe: &u64| {
            let mut writers = workers.iter().filter(|seen| !seen.is_waiting_shell(all));
            writers.any(|seen| seen.activity.output_pipe == Some(*pipe))
        };
        pipes.extend(helper.activity.output_pipe.filter(|pipe| !is_shared(pipe)));
    }
    workers
}

impl ProcessSample {
    fn of(process: Process) -> Option<Self> {
        let last_part = |word: String| word.rsplit('/').next().unwrap_or_default().to_owned();
        let words = sys::command_line(process.pid).into_iter().map(last_part).collect();
        Some(Self { process, words, activity: sys::activity(process.pid)? })
    }

    /// Later words may hold secrets, or a whole script.
    fn name(&self) -> String {
        let words = self.words.iter().take(2).take_while(|word| !word.starts_with('-'));
        printable(&words.map(String::as_str).collect::<Vec<_>>().join(" "))
    }

    fn is(&self, programs: &[&str]) -> bool {
        self.words.first().is_some_and(|program| programs.contains(&program.as_str()))
    }

    fn is_shell(&self) -> bool {
        self.is(&SHELLS)
    }

    fn is_waiting_shell(&self, all: &[Self]) -> bool {
        self.is_shell() && all.iter().any(|other| other.process.parent == self.process.pid)
    }

    fn is_helper(&self, all: &[Self]) -> bool {
        let has = |word: &str| self.words.iter().any(|own| own == word);
        if self.is(&["sleep"]) {
            // Nothing comes after a sleep that no script waits for.
            let is_awaited = all.iter().any(|other| other.process.pid == self.process.parent);
            return !is_awaited || has("infinity") || has("inf");
        } else if self.is(&["tail"]) {
            return has("-f") || has("-F");
        }
        let is_python = self.words.first().is_some_and(|program| program.starts_with("python"));
        let script = self.words.iter().skip(1).find(|word| !word.starts_with('-'));
        self.is(&HELPERS) || (is_python && script.is_some_and(|s| HELPERS.contains(&s.as_str())))
    }

    fn sleep_length(&self) -> Option<Duration> {
        let [program, length] = self.words.as_slice() else { return None };
        if program != "sleep" {
            return None;
        }
        let seconds = match length.strip_suffix('m') {
            Some(minutes) => minutes.parse::<f64>().ok()? * 60.0,
            None => length.trim_end_matches('s').parse().ok()?,
        };
        Duration::try_from_secs_f64(seconds).ok()
    }

    fn patience(&self, all: &[Self]) -> Duration {
        if self.is_waiting_shell(all) {
            HELPER_PATIENCE
        } else if self.activity.is_server && !self.activity.is_connected {
            SERVER_PATIENCE
        } else {
            USUAL_PATIENCE
        }
    }
}
