//! Shows the progress of long work on a target, with bars on a terminal and with lines elsewhere.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use labq_core::units::Size;
use labq_ssh::ProgressSink;

use crate::ui;
use crate::workspace::Warnings;

const FIRST_LINE_AFTER: Duration = Duration::from_secs(2);
const LINE_EVERY: Duration = Duration::from_secs(30);

/// A [`ProgressSink`] that writes to standard error.
pub struct TerminalProgress<'a> {
    warnings: &'a Warnings,
    bars: MultiProgress,
    /// Each task's bar and the time of its next line, by the task's name.
    tasks: Mutex<HashMap<String, (ProgressBar, Instant)>>,
}

impl<'a> TerminalProgress<'a> {
    pub fn new(warnings: &'a Warnings) -> Self {
        Self { warnings, bars: MultiProgress::new(), tasks: Mutex::default() }
    }
}

impl ProgressSink for TerminalProgress<'_> {
    fn say(&self, text: &str) {
        self.bars.suspend(|| ui::say(ui::dim(text)));
    }

    fn warn(&self, text: &str) {
        self.bars.suspend(|| self.warnings.once(text));
    }

    fn progress(&self, task: &str, done: u64, total: u64) {
        let mut tasks = self.tasks.lock().unwrap_or_else(PoisonError::into_inner);
        if done >= total {
            if let Some((bar, _)) = tasks.remove(task) {
                bar.finish_and_clear();
            }
            return;
        }
        let (bar, next_line) = tasks.entry(task.to_owned()).or_insert_with(|| {
            let style = ProgressStyle::with_template(
                "{msg} {bar:24} {bytes}/{total_bytes} {bytes_per_sec}, {eta} left",
            );
            let bar = ProgressBar::new(total)
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
            (self.bars.add(bar.with_message(task.to_owned())), Instant::now() + FIRST_LINE_AFTER)
        });
        bar.set_position(done);
        if !std::io::stderr().is_terminal() && Instant::now() >= *next_line {
            ui::say(format_args!("{task}: {} of {}", Size(done), Size(total)));
            *next_line = Instant::now() + LINE_EVERY;
        }
    }
}
