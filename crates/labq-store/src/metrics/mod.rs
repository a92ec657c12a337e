//! Reading the metrics of attempts: Ludwig's CSV files, `LABQ_METRICS`, and patterns in the log.

mod json_line;
mod series;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use labq_core::curve::{Curves, Pattern};

use crate::attempt::{METRICS_FILE, RunFolder};
use crate::files;

const BLOCK: u64 = 1 << 20;

/// How much of each curve is needed. More may be read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Extent {
    #[default]
    Whole,
    Last,
}

/// Follows one attempt, and reads of a growing file only what is new.
#[derive(Debug, Default)]
pub struct Reader {
    extent: Extent,
    series: Curves,
    lines: Followed,
    log: Followed,
    /// Files that could not be read, or held nothing that could.
    pub complaints: Vec<String>,
}

#[derive(Debug, Default)]
struct Followed {
    offset: u64,
    curves: Curves,
    /// The latest step that a pattern found, for those that come on later lines.
    step: Option<f64>,
    /// How many lines made no sense.
    skipped: usize,
}

impl Reader {
    pub fn new(extent: Extent) -> Self {
        Self { extent, ..Self::default() }
    }

    /// `is_over` says that the attempt writes no more. True if there is anything new.
    pub fn update(&mut self, folder: &RunFolder, patterns: &[Pattern], is_over: bool) -> bool {
        let before = (self.lines.offset, self.log.offset, self.series.len());
        self.complaints.clear();
        if let Err(error) = self.read(folder, patterns, is_over) {
            self.complaints
                .push(format!("cannot read the metrics in {}: {error}", folder.0.display()));
        }
        before != (self.lines.offset, self.log.offset, self.series.len())
    }

    fn read(&mut self, folder: &RunFolder, patterns: &[Pattern], is_over: bool) -> io::Result<()> {
        for entry in files::optional(std::fs::read_dir(folder.path()))?.into_iter().flatten() {
            let entry = entry?;
            let name = entry.file_name();
            let name = name.to_string_lossy();
            if name == METRICS_FILE {
                let path = entry.path();
                self.lines.advance(&path, is_over, |own, line, is_whole| {
                    let is_read = json_line::read(line, &mut own.curves);
                    own.skipped += usize::from(!is_read && is_whole);
                })?;
                if self.lines.skipped > 0 {
                    let lines = labq_core::text::count(self.lines.skipped, "line");
                    let path = path.display();
                    self.complaints
                        .push(format!("skipping {lines} of {path}: each must be a JSON object"));
                }
            } else if let Some(metric) =
                name.strip_suffix(".csv").filter(|_| is_over && !name.starts_with('.'))
            {
                match series::read(&std::fs::read(entry.path())?, self.extent) {
                    Ok(curve) if curve.points().is_empty() => {}
                    Ok(curve) => drop(self.series.insert(metric.replace("%2F", "/"), curve)),
                    Err(why) => {
                        self.complaints.push(format!("skipping {}: {why}", entry.path().display()))
                    }
                }
            }
        }
        if !patterns.is_empty() {
            let search = |own: &mut Followed, line: &[u8], _| own.search(line, patterns);
            files::optional(self.log.advance(&folder.log(), is_over, search))?;
        }
        Ok(())
    }

    /// Of two sources of one metric, the more deliberate counts.
    pub fn curves(&self) -> Curves {
        let sources = [&self.log.curves, &self.lines.curves, &self.series];
        sources.into_iter().flatten().map(|(name, curve)| (name.clone(), curve.clone())).collect()
    }

    pub fn into_curves(self) -> Curves {
        self.log.curves.into_iter().chain(self.lines.curves).chain(self.series).collect()
    }
}

impl Followed {
    /// Hands over each new line, and whether it has its end. Each state of a progress bar is one.
    fn advance(
        &mut self,
        path: &Path,
        is_over: bool,
        mut take: impl FnMut(&mut Self, &[u8], bool),
    ) -> io::Result<()> {
        let mut file = File::open(path)?;
        let length = file.metadata()?.len();
        // The program has begun the file anew.
        if length < self.offset {
            *self = Self::default();
        }
        if self.offset > 0 {
            file.seek(SeekFrom::Start(self.offset))?;
        }
        let (mut left, mut pending) = (length - self.offset, Vec::new());
        while left > 0 {
            let (start, size) = (pending.len(), left.min(BLOCK));
            pending.resize(start + size as usize, 0);
            file.read_exact(&mut pending[start..])?;
            left -= size;
            let is_end = |byte: &u8| matches!(byte, b'\n' | b'\r');
            // A line that is longer than a block is none that holds a metric.
            let whole = pending.iter().rposition(is_end).map_or(start, |at| at + 1);
            let lines = pending[..whole].split(is_end).filter(|line| !line.trim_ascii().is_empty());
            lines.for_each(|line| take(self, line, true));
            self.offset += whole as u64;
            pending.drain(..whole);
        }
        if is_over && !pending.is_empty() {
            take(self, &pending, false);
            self.offset = length;
        }
        Ok(())
    }

    fn search(&mut self, line: &[u8], patterns: &[Pattern]) {
        for Pattern { regex, metrics, step } in patterns {
            // Most lines match nothing, which this finds out sooner.
            let Some(found) = regex.is_match(line).then(|| regex.captures(line)).flatten() else {
                continue;
            };
            let number = |group: usize| leading_number(found.get(group)?.as_bytes());
            self.step = step.and_then(number).or(self.step);
            for (metric, value) in
                metrics.iter().filter_map(|(name, at)| Some((name, number(*at)?)))
            {
                record(&mut self.curves, metric, self.step, value);
            }
        }
    }
}

/// Without the comma, the percent sign or the colour that `\S+` takes along.
fn leading_number(bytes: &[u8]) -> Option<f64> {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(64)]);
    let text = text.trim_start();
    (1..=text.len()).rev().find_map(|end| text.get(..end)?.parse().ok())
}

fn record(curves: &mut Curves, metric: &str, step: Option<f64>, value: f64) {
    match curves.get_mut(metric) {
        Some(curve) => curve.record(step, value),
        None => curves.entry(metric.to_owned()).or_default().record(step, value),
    }
}
