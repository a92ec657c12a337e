//! Reading the metrics of attempts: Ludwig's CSV files, `LABQ_METRICS`, and patterns in the log.

mod json_line;
mod series;
#[cfg(test)]
mod tests;

use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use labq_core::curve::{Curves, Pattern};
use labq_core::text::{count, printable};

use crate::attempt::{METRICS_COPY, METRICS_FILE, RunFolder};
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
    lines: TailedFile,
    log: TailedFile,
    /// Warnings about files that could not be read, or held nothing that could.
    pub complaints: Vec<String>,
}

/// What has been read so far of a growing file.
#[derive(Debug, Default)]
struct TailedFile {
    offset: u64,
    curves: Curves,
    /// The latest step that a pattern found, for those that come on later lines.
    step: Option<f64>,
    /// How many lines could not be parsed.
    skipped: usize,
    /// The first metric that had two values for one step.
    repeated: Option<String>,
}

impl Reader {
    pub fn new(extent: Extent) -> Self {
        Self { extent, ..Self::default() }
    }

    /// Reads what is new, and returns whether there was anything. `is_over` says that the attempt
    /// writes no more.
    pub fn update(&mut self, folder: &RunFolder, patterns: &[Pattern], is_over: bool) -> bool {
        let before = (self.lines.offset, self.log.offset, self.series.len());
        self.complaints.clear();
        if let Err(error) = self.read(folder, patterns, is_over) {
            self.complaints
                .push(format!("cannot read the metrics in {}: {error}", folder.path().display()));
        }
        before != (self.lines.offset, self.log.offset, self.series.len())
    }

    fn read(&mut self, folder: &RunFolder, patterns: &[Pattern], is_over: bool) -> io::Result<()> {
        let mut lines = None;
        for entry in files::optional(std::fs::read_dir(folder.path()))?.into_iter().flatten() {
            let entry = entry?;
            match entry.file_name().to_string_lossy().as_ref() {
                METRICS_FILE => lines = Some(entry.path()),
                METRICS_COPY => lines = lines.or(Some(entry.path())),
                name if is_over && !name.starts_with('.') => {
                    if let Some(metric) = name.strip_suffix(".csv") {
                        self.read_series(metric, &entry.path());
                    }
                }
                _ => {}
            }
        }
        if let Some(path) = lines {
            // The program may have rewritten the file, and not just added to it.
            if is_over {
                self.lines = TailedFile::default();
            }
            self.lines.advance(&path, is_over, TailedFile::read_json_line)?;
            self.complaints.extend(self.lines.complaints(&path, "is no JSON object in UTF-8"));
        }
        if !patterns.is_empty() {
            let search = |file: &mut TailedFile, line: &[u8], _| file.search(line, patterns);
            files::optional(self.log.advance(&folder.log(), is_over, search))?;
            self.complaints.extend(
                self.log.complaints(&folder.log(), "has no number where a pattern wants one"),
            );
        }
        Ok(())
    }

    fn read_series(&mut self, metric: &str, path: &Path) {
        let content = match files::read_limited(path, files::limits::RESULT) {
            Ok(content) => content,
            Err(error) => {
                self.complaints.push(format!("skipping a metric: {error}"));
                return;
            }
        };
        match series::read(&content, self.extent) {
            Ok((curve, _)) if curve.points().is_empty() => {}
            Ok((curve, bad_cell)) => {
                self.series.insert(metric.replace("%2F", "/"), curve);
                if let Some(cell) = bad_cell {
                    let (path, cell) = (path.display(), printable(&cell));
                    self.complaints.push(format!(
                        "skipping the rows of {path} whose value is no plain number, like `{cell}`"
                    ));
                }
            }
            Err(why) => self.complaints.push(format!("skipping {}: {why}", path.display())),
        }
    }

    /// Returns all curves. For a metric with several sources, a CSV file wins over `LABQ_METRICS`,
    /// which wins over the log.
    pub fn curves(&self) -> Curves {
        let sources = [&self.log.curves, &self.lines.curves, &self.series];
        sources.into_iter().flatten().map(|(name, curve)| (name.clone(), curve.clone())).collect()
    }

    pub fn into_curves(self) -> Curves {
        self.log.curves.into_iter().chain(self.lines.curves).chain(self.series).collect()
    }
}

impl TailedFile {
    /// Passes each new line to `on_line`, with whether it is complete. Each state of a progress bar
    /// counts as a line.
    fn advance(
        &mut self,
        path: &Path,
        is_over: bool,
        mut on_line: impl FnMut(&mut Self, &[u8], bool),
    ) -> io::Result<()> {
        let mut file = files::open_at_once(path)?;
        let length = file.metadata()?.len();
        // The program has begun the file anew.
        if length < self.offset {
            *self = Self::default();
        }
        if self.offset > 0 {
            file.seek(SeekFrom::Start(self.offset))?;
        }
        let mut left = length - self.offset;
        let mut pending = Vec::new();
        while left > 0 {
            let (start, size) = (pending.len(), left.min(BLOCK));
            pending.resize(start + size as usize, 0);
            file.read_exact(&mut pending[start..])?;
            left -= size;
            let is_end = |byte: &u8| matches!(byte, b'\n' | b'\r');
            // A line that is longer than a block holds no metric.
            let whole = pending.iter().rposition(is_end).map_or(start, |at| at + 1);
            let lines = pending[..whole].split(is_end).filter(|line| !line.trim_ascii().is_empty());
            for line in lines {
                on_line(self, line, true);
            }
            self.offset += whole as u64;
            pending.drain(..whole);
        }
        if is_over && !pending.is_empty() {
            on_line(self, &pending, false);
            self.offset = length;
        }
        Ok(())
    }

    fn read_json_line(&mut self, line: &[u8], is_whole: bool) {
        let is_read = json_line::read(line, |metric, step, value| {
            if record(&mut self.curves, metric, step, value) && self.repeated.is_none() {
                self.repeated = Some(metric.to_owned());
            }
        });
        if !is_read && is_whole {
            self.skipped += 1;
        }
    }

    fn search(&mut self, line: &[u8], patterns: &[Pattern]) {
        let line = labq_core::nodes::output::without_label(line);
        for Pattern { regex, metrics, step } in patterns {
            // Most lines match nothing, which `is_match` finds out sooner than `captures`.
            if !regex.is_match(line) {
                continue;
            }
            let Some(found) = regex.captures(line) else { continue };
            let number = |group: usize| found.get(group).map(|text| number_in(text.as_bytes()));
            self.step = step.and_then(number).flatten().or(self.step);
            for (metric, value) in
                metrics.iter().filter_map(|(name, at)| Some((name, number(*at)?)))
            {
                if let Some(value) = value {
                    record(&mut self.curves, metric, self.step, value);
                } else {
                    self.skipped += 1;
                }
            }
        }
    }

    fn complaints(&self, path: &Path, fault: &str) -> impl Iterator<Item = String> + use<> {
        let (lines, path) = (count(self.skipped, "line"), path.display());
        let skipped =
            (self.skipped > 0).then(|| format!("skipping {lines} of {path}: each {fault}"));
        let repeated = self.repeated.as_ref().map(|metric| {
            format!(
                "in {path}, `{metric}` has several values for one step, and only the later counts; \
             let steps rise, and give each kind of value a name of its own"
            )
        });
        skipped.into_iter().chain(repeated)
    }
}

/// Parses a number without what `\S+` takes along: torch's `tensor(`, commas, a percent sign or a
/// colour code.
fn number_in(bytes: &[u8]) -> Option<f64> {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(64)]);
    let text = text
        .split_once('(')
        .filter(|(name, _)| name.starts_with(char::is_alphabetic))
        .map_or(&*text, |(_, inner)| inner);
    let mut groups = text.trim_start().split(',');
    let first = groups.next()?;
    let is_thousands = |group: &&str| {
        !first.contains('.') && group.bytes().take_while(u8::is_ascii_digit).count() == 3
    };
    let text: String = [first].into_iter().chain(groups.take_while(is_thousands)).collect();
    (1..=text.len()).rev().find_map(|end| text.get(..end)?.parse().ok())
}

/// Adds a value to a metric's curve, and returns whether it replaced another at the same step.
fn record(curves: &mut Curves, metric: &str, step: Option<f64>, value: f64) -> bool {
    match curves.get_mut(metric) {
        Some(curve) => curve.record(step, value),
        None => curves.entry(metric.to_owned()).or_default().record(step, value),
    }
}
