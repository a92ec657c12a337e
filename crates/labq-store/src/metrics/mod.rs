//! Reading the metrics of attempts: Ludwig's CSV files, `LABQ_METRICS`, patterns in the log, and
//! the files that training libraries write.

pub mod digest;
mod evaluations;
mod formats;
pub mod found;
mod json_line;
mod lines;
mod log;
mod number;
mod series;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use labq_core::curve::{Curves, Pattern};
use labq_core::text::printable;

use crate::attempt::{DIGEST_COPY, DIGEST_FILE, METRICS_COPY, METRICS_FILE, RunFolder};
use crate::files;
use digest::Digest;
use found::{FoundCurves, FoundMetrics, NamedFiles, Naming, Origin, Root};
use lines::Tail;
use values::Values;

/// How much of each curve is needed. More may be read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Extent {
    #[default]
    Whole,
    Last,
}

/// How far an attempt has got, which decides whether the ends of its files can be trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Running,
    /// It has ended without success, perhaps in the middle of a write.
    Stopped,
    Done,
}

impl Stage {
    pub fn is_over(self) -> bool {
        self != Self::Running
    }
}

/// What a job says about where its metrics are.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Sources {
    pub patterns: Vec<Pattern>,
    pub files: NamedFiles,
}

/// Follows one attempt, and reads of a growing file only what is new.
#[derive(Debug, Default)]
pub struct Reader {
    extent: Extent,
    /// The attempt's stored code.
    code: Option<PathBuf>,
    series: Curves,
    lines: Tail<Values>,
    log: Tail<Values>,
    digest: Tail<Digest>,
    /// The curves in `saves/`, which are read once the attempt is over.
    saved: FoundCurves,
    /// Warnings about files that could not be read, or held nothing that could.
    pub complaints: Vec<String>,
}

impl Reader {
    pub fn new(extent: Extent, code: Option<PathBuf>) -> Self {
        Self { extent, code, ..Self::default() }
    }

    /// Reads what is new, and returns whether there was anything.
    pub fn update(&mut self, folder: &RunFolder, sources: &Sources, stage: Stage) -> bool {
        let offsets = |it: &Self| (it.lines.offset, it.log.offset, it.digest.offset);
        let before = offsets(self);
        self.complaints.clear();
        if let Err(error) = self.read(folder, sources, stage) {
            self.complaints
                .push(format!("cannot read the metrics in {}: {error}", folder.path().display()));
        }
        stage.is_over() || before != offsets(self)
    }

    fn read(&mut self, folder: &RunFolder, sources: &Sources, stage: Stage) -> io::Result<()> {
        let is_over = stage.is_over();
        let (mut lines, mut digest) = (None, None);
        for entry in files::optional(std::fs::read_dir(folder.path()))?.into_iter().flatten() {
            let entry = entry?;
            match entry.file_name().to_string_lossy().as_ref() {
                METRICS_FILE => lines = Some(entry.path()),
                METRICS_COPY => lines = lines.or(Some(entry.path())),
                DIGEST_FILE => digest = Some(entry.path()),
                DIGEST_COPY => digest = digest.or(Some(entry.path())),
                name if is_over && !name.starts_with('.') => {
                    if let Some(metric) = name.strip_suffix(".csv") {
                        self.read_series(metric, &entry.path());
                    }
                }
                _ => {}
            }
        }
        if is_over {
            // The program may have rewritten its file, and the digest may have been deleted.
            (self.lines, self.digest) = Default::default();
            let mut found = FoundMetrics::default();
            let saves = Root { path: folder.saves(), code: self.code.clone() };
            found.update(saves.candidates(&sources.files), &folder.log(), stage);
            self.saved = found.curves(&mut self.complaints);
            // The supervisor knows more about those rows, and its digest has the last word.
            self.complaints.extend(found.shortened_warnings().filter(|_| digest.is_none()));
        }
        if let Some(path) = digest {
            files::optional(self.digest.advance(&path, false, |it, line, _| it.read_line(line)))?;
            self.complaints.extend(self.digest.content.complaints.iter().cloned());
            self.saved.retain(|origin, _| !self.digest.content.overruled.contains(&origin.label));
        }
        if let Some(path) = lines {
            self.lines.advance(&path, is_over, json_line::read_into)?;
            let values = &self.lines.content;
            self.complaints.extend(values.skipped_warning(&path, "is no JSON object in UTF-8"));
            self.complaints.extend(values.repeated_warning(&path));
        }
        if !sources.patterns.is_empty() {
            let search = |it: &mut Values, line: &[u8], _| log::search(it, line, &sources.patterns);
            files::optional(self.log.advance(&folder.log(), is_over, search))?;
            let fault = "has no number where a pattern wants one";
            self.complaints.extend(self.log.content.skipped_warning(&folder.log(), fault));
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

    /// Returns which curves the libraries' files have.
    pub fn origins(&self) -> BTreeSet<Origin> {
        self.digest.content.curves.keys().chain(self.saved.keys()).cloned().collect()
    }

    /// Returns all curves, with names that also tell apart what `naming` does. For a metric with
    /// several sources, a Series wins over `LABQ_METRICS`, then comes the log, and then the
    /// libraries' files.
    pub fn curves(&self, naming: &mut Naming) -> Curves {
        let mut found = self.digest.content.curves.clone();
        found::keep_longer(&mut found, self.saved.clone());
        naming.learn(found.keys());
        let mut all = naming.apply(found);
        let sources = [&self.log.content.curves, &self.lines.content.curves, &self.series];
        all.extend(sources.into_iter().flatten().map(|(name, it)| (name.clone(), it.clone())));
        all
    }
}
