//! Tells whether the processes that outlast a program are still at work, or only idle helpers.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use labq_core::text::{first_few, printable};

use crate::sys::{self, Activity, Process};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a known helper, a server and any other process may do nothing before they are ended.
const HELPER_TIMEOUT: Duration = Duration::from_secs(1);
const SERVER_TIMEOUT: Duration = Duration::from_secs(10);
const USUAL_TIMEOUT: Duration = Duration::from_secs(30);
/// A sleep of up to this length is a pause in its work.
const LONGEST_PAUSE: Duration = Duration::from_secs(240);
/// How long processes may go on that write a little and do nothing else, as a monitor does.
const TRICKLE_TIMEOUT: Duration = Duration::from_secs(600);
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
    /// They may still be working, and are to be waited for.
    AtWork,
    /// They can be ended at no loss.
    Idle,
    /// They show no sign of finishing, and ending them loses output. The text says whose.
    Unfinished(String),
}

/// How much a process has done since the last sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Effort {
    None,
    Trickle,
    Busy,
}

/// One process at one time.
struct ProcessSample {
    process: Process,
    /// Its command line, with only the last part of each path.
    words: Vec<String>,
    activity: Activity,
}

/// Follows the activity of the processes that outlast a program.
pub struct Leftovers {
    /// The folders in which an open file is a result.
    folders: Vec<PathBuf>,
    before: HashMap<Process, Activity>,
    sampled_at: Instant,
    last_busy: Instant,
    last_active: Instant,
    last_idle_timeout: Duration,
    /// The longest sleep since they were last active.
    pause: Duration,
}

impl Leftovers {
    pub fn new(folders: Vec<PathBuf>) -> Self {
        let now = Instant::now();
        Self {
            folders,
            before: HashMap::new(),
            sampled_at: now,
            last_busy: now,
            last_active: now,
            last_idle_timeout: HELPER_TIMEOUT,
            pause: Duration::ZERO,
        }
    }

    /// Decides what is to become of the processes. It can be called often, since it lists them only
    /// once a second.
    pub fn judge(&mut self, list: impl FnOnce() -> Vec<Process>) -> LeftoverState {
        let window = self.sampled_at.elapsed();
        if window < SAMPLE_INTERVAL {
            return LeftoverState::AtWork;
        }
        let is_first_sample = self.before.is_empty();
        let all: Vec<ProcessSample> = list().into_iter().filter_map(ProcessSample::of).collect();
        let working = without_helpers(&all);
        let efforts: Vec<Effort> =
            working.iter().map(|sample| self.effort(sample, window)).collect();
        self.sampled_at = Instant::now();
        self.before = all.iter().map(|sample| (sample.process, sample.activity.clone())).collect();
        if is_first_sample || efforts.contains(&Effort::Busy) {
            self.last_busy = self.sampled_at;
        }
        if is_first_sample || efforts.iter().any(|effort| *effort > Effort::None) {
            self.last_active = self.sampled_at;
            self.pause = Duration::ZERO;
        }

        let pauses = working.iter().filter_map(|sample| sample.sleep_length());
        self.pause = pauses.filter(|pause| *pause <= LONGEST_PAUSE).fold(self.pause, Duration::max);
        let idle_timeout =
            working.iter().map(|sample| sample.idle_timeout(&all)).max().unwrap_or_default();
        // One sample may catch a script between two of its commands.
        let idle_timeout =
            idle_timeout.max(std::mem::replace(&mut self.last_idle_timeout, idle_timeout));
        if self.last_active.elapsed() >= idle_timeout.max(HELPER_TIMEOUT) + self.pause {
            return self.judge_idle(&working);
        }
        let trickling = working.iter().zip(efforts).find(|(_, effort)| *effort == Effort::Trickle);
        match trickling {
            Some((sample, _)) if self.last_busy.elapsed() >= TRICKLE_TIMEOUT => {
                LeftoverState::Unfinished(format!("`{}` never stopped writing", sample.name()))
            }
            _ => LeftoverState::AtWork,
        }
    }

    fn effort(&self, sample: &ProcessSample, window: Duration) -> Effort {
        let now = &sample.activity;
        let unseen = Activity::default();
        let before = self.before.get(&sample.process).unwrap_or(&unseen);
        let cpu = now.cpu.saturating_sub(before.cpu);
        let written = now.written.saturating_sub(before.written);
        // What is sent over a socket does not count as written.
        let is_sending = now.is_connected && !now.is_server;
        let moved =
            if is_sending { written + now.read.saturating_sub(before.read) } else { written };
        if cpu >= window.mul_f64(BUSY_SHARE_OF_CORE)
            || moved as f64 >= BUSY_BYTES_PER_SECOND * window.as_secs_f64()
            || (now.is_awake && before.is_awake && !sample.is_shell())
        {
            Effort::Busy
        } else if is_sending || (written > 0 && !now.is_server) {
            Effort::Trickle
        } else {
            Effort::None
        }
    }

    /// Decides whether processes that have been idle for long enough leave a result unfinished.
    fn judge_idle(&self, working: &[&ProcessSample]) -> LeftoverState {
        let folders: Vec<PathBuf> =
            self.folders.iter().filter_map(|folder| folder.canonicalize().ok()).collect();
        // `tee` holds nothing back, and a server's files are its own.
        for sample in
            working.iter().filter(|sample| !sample.activity.is_server && !sample.is(&["tee"]))
        {
            let mut files = sample.activity.files_written.iter();
            if let Some(file) = files.find(|file| folders.iter().any(|own| file.starts_with(own))) {
                let file = printable(&file.file_name().unwrap_or_default().to_string_lossy());
                return LeftoverState::Unfinished(format!(
                    "`{}` had not finished {file}",
                    sample.name()
                ));
            }
        }
        LeftoverState::Idle
    }
}

/// Names a few of the processes, for a note in the log.
pub fn names(processes: Vec<Process>) -> String {
    let all: Vec<ProcessSample> = processes.into_iter().filter_map(ProcessSample::of).collect();
    first_few(
        all.iter().filter(|sample| !sample.is_waiting_shell(&all)).map(ProcessSample::name),
        3,
    )
}

/// Leaves out the known helpers, what they have started, and what reads their output.
fn without_helpers(all: &[ProcessSample]) -> Vec<&ProcessSample> {
    let mut working: Vec<&ProcessSample> = all.iter().collect();
    let (mut pids, mut pipes) = (HashSet::new(), HashSet::new());
    while let Some(position) = working.iter().position(|sample| {
        sample.is_helper(all)
            || pids.contains(&sample.process.parent)
            || sample.activity.input_pipe.is_some_and(|pipe| pipes.contains(&pipe))
    }) {
        let helper = working.swap_remove(position);
        pids.insert(helper.process.pid);
        // Whoever else writes to the pipe may still need its reader.
        let is_shared = |pipe: &u64| {
            let mut writers = working.iter().filter(|sample| !sample.is_waiting_shell(all));
            writers.any(|sample| sample.activity.output_pipe == Some(*pipe))
        };
        pipes.extend(helper.activity.output_pipe.filter(|pipe| !is_shared(pipe)));
    }
    working
}

impl ProcessSample {
    fn of(process: Process) -> Option<Self> {
        let last_part = |word: String| word.rsplit('/').next().unwrap_or_default().to_owned();
        let words = sys::command_line(process.pid).into_iter().map(last_part).collect();
        Some(Self { process, words, activity: sys::activity(process.pid)? })
    }

    /// Returns the first two words at most. Later words may hold secrets, or a whole script.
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

    /// Returns how long the process sleeps. `sleep` says so also where the kernel does not.
    fn sleep_length(&self) -> Option<Duration> {
        if !self.is(&["sleep"]) {
            return self.activity.sleep;
        }
        let [_, length] = self.words.as_slice() else { return None };
        let seconds = match length.strip_suffix('m') {
            Some(minutes) => minutes.parse::<f64>().ok()? * 60.0,
            None => length.trim_end_matches('s').parse().ok()?,
        };
        Duration::try_from_secs_f64(seconds).ok()
    }

    /// Returns how long the process may do nothing before it is ended.
    fn idle_timeout(&self, all: &[Self]) -> Duration {
        if self.is_waiting_shell(all) {
            HELPER_TIMEOUT
        } else if self.activity.is_server && !self.activity.is_connected {
            SERVER_TIMEOUT
        } else {
            USUAL_TIMEOUT
        }
    }
}
