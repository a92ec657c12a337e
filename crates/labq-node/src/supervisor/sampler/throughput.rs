//! Follows the count of work that a trial of `labq scale` reports, so that its speed is known
//! without its start-up, and without its finishing.

use std::path::{Path, PathBuf};
use std::time::Instant;

use labq_core::job::ScaleTrial;
use labq_core::usage::Throughput;
use labq_store::attempt::RunFolder;
use regex::Regex;

use crate::log_lines;

const TAIL_BYTES: u64 = 4096;
/// The keys of `LABQ_METRICS` that count work, the finest first, and what each counts.
const COUNTERS: [(&str, &str); 4] =
    [("samples", "sample"), ("step", "step"), ("iteration", "iteration"), ("epoch", "epoch")];
/// Matches tqdm's `45/100 [00:03<00:04` and `45it [00:03`.
const BAR: &str = r"(\d+)(?:/\d+|it) \[\d+:\d\d";

/// Follows each source of a count of work. The best source comes first.
pub struct ProgressCounter(Vec<Source>);

struct Source {
    unit: &'static str,
    file: fn(&RunFolder) -> PathBuf,
    pattern: Regex,
    span: Option<CounterSpan>,
}

/// How far a count has advanced, and over what time.
#[derive(Debug, Clone, Copy)]
struct CounterSpan {
    count: f64,
    /// When the count was first seen to change. Before that it may only have been announced.
    first: Option<Instant>,
    latest: Instant,
    amount: f64,
}

impl ProgressCounter {
    pub fn new(trial: &ScaleTrial) -> Self {
        let source = |unit, file: fn(&RunFolder) -> _, pattern: &str| {
            Some(Source { unit, file, pattern: Regex::new(pattern).ok()?, span: None })
        };
        // A pattern reads the metrics, since they may hold NaN, which JSON lacks.
        let counter = |(key, unit): (&str, _)| {
            source(unit, RunFolder::metrics, &format!(r#""{key}"\s*:\s*([0-9.]+)\s*[,}}]"#))
        };
        let sources = match &trial.progress {
            Some(pattern) => vec![source("unit", RunFolder::log, pattern)],
            None => COUNTERS
                .map(counter)
                .into_iter()
                .chain([source("item", RunFolder::log, BAR)])
                .collect(),
        };
        Self(sources.into_iter().flatten().collect())
    }

    /// Reads the latest count of each source.
    pub fn read(&mut self, folder: &RunFolder) {
        let now = Instant::now();
        self.0.retain_mut(|source| {
            let Some(count) = source.count(&(source.file)(folder)) else { return true };
            let span = source.span.get_or_insert(CounterSpan {
                count,
                first: None,
                latest: now,
                amount: 0.0,
            });
            // A count of samples that falls is the size of a batch, and no running total.
            let is_batch_size = source.unit == COUNTERS[0].1 && count < span.count;
            span.advance(count, now);
            !is_batch_size
        });
    }

    /// Returns the speed by the best source that has advanced.
    pub fn throughput(&self) -> Option<Throughput> {
        self.0.iter().find_map(|source| {
            let CounterSpan { first, latest, amount, .. } =
                source.span.filter(|span| span.amount > 0.0)?;
            Some(Throughput {
                unit: source.unit.to_owned(),
                amount,
                ms: super::millis(latest - first?),
            })
        })
    }
}

impl Source {
    fn count(&self, file: &Path) -> Option<f64> {
        let tail = log_lines::end_of(file, TAIL_BYTES).ok()?;
        let last = self.pattern.captures_iter(&tail).last()?;
        last.get(1)?.as_str().replace([',', '_'], "").parse().ok().filter(|n: &f64| n.is_finite())
    }
}

impl CounterSpan {
    fn advance(&mut self, count: f64, now: Instant) {
        if count == self.count {
            return;
        }
        match self.first {
            None => self.first = Some(now),
            Some(_) if count > self.count => self.amount += count - self.count,
            // The count has begun again, as with each epoch. How much was done meanwhile is
            // unknown, so that time does not count either.
            Some(first) => self.first = Some(first + (now - self.latest)),
        }
        self.count = count;
        self.latest = now;
    }
}

#[cfg(test)]
mod tests {
    use labq_core::units::Seconds;

    use super::*;

    #[test]
    fn counts_add_up_over_epochs_and_metrics_beat_a_bar() {
        let folder = tempfile::tempdir().unwrap();
        let folder = RunFolder::on_disk(folder.path().to_owned());
        let mut counter =
            ProgressCounter::new(&ScaleTrial { length: Seconds(1.0), progress: None });
        let mut after = |file: &Path, text: &str| {
            std::fs::write(file, text).unwrap();
            counter.read(&folder);
            counter.throughput().map(|throughput| (throughput.unit, throughput.amount))
        };
        let bar = |count: u32| format!("0/90 [00:00<?]\r 50%|#| {count}/90 [00:03<00:04, 9it/s]");
        let seen = [0, 10, 80, 5, 25].map(|count| after(&folder.log(), &bar(count)));
        assert_eq!((&seen[0], &seen[4]), (&None, &Some(("item".to_owned(), 90.0))));
        let line = |step: u32| {
            format!("{{\"samples\": 32, \"loss\": NaN, \"step\": {step}}}\n{{\"step\": 9")
        };
        let seen = [1, 2, 7].map(|step| after(&folder.metrics(), &line(step)));
        assert_eq!(seen[2], Some(("step".to_owned(), 5.0)));
    }
}
