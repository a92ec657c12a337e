//! The metrics in the files that a program writes of its own accord.

mod naming;
mod search;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use labq_core::curve::{Curve, Curves, Steps};

use super::formats::Format;
use super::lines::Tail;
use super::values::Values;
use naming::Label;
use search::Candidate;
pub use search::{NamedFiles, Root};

/// The files of one run, as far as they have been read.
#[derive(Debug, Default)]
pub struct FoundMetrics {
    /// The latest attempt's files come first.
    files: Vec<File>,
}

#[derive(Debug)]
struct File {
    candidate: Candidate,
    stamp: Option<Stamp>,
    /// It is `None` for a file that has turned out to hold something else.
    format: Option<Format>,
    label: Label,
    tail: Tail<Values>,
    /// Why none of its values count.
    damage: Option<String>,
}

/// What shows whether a file has been written to.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Stamp(u64, SystemTime);

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self(metadata.len(), metadata.modified().ok()?))
    }
}

impl FoundMetrics {
    /// Looks for files and reads what is new in them and in the log. Returns whether anything may
    /// have changed.
    pub fn update(
        &mut self,
        roots: &[Root],
        log: &Path,
        named: &NamedFiles,
        is_over: bool,
    ) -> bool {
        let mut candidates: Vec<_> = roots.iter().flat_map(|root| root.candidates(named)).collect();
        candidates.sort_by_cached_key(|candidate| naming::order(&candidate.relative));
        candidates.push(Candidate { path: log.into(), relative: PathBuf::new(), is_named: false });

        let mut known: HashMap<PathBuf, File> =
            self.files.drain(..).map(|file| (file.candidate.path.clone(), file)).collect();
        let (mut has_changed, mut histories) = (false, HashSet::new());
        for candidate in candidates.into_iter().rev() {
            let mut file = known.remove(&candidate.path).unwrap_or_else(|| File::new(candidate));
            let stamp = Stamp::of(&file.candidate.path);
            let is_due = is_over || stamp != file.stamp;
            if is_due && file.format != Some(Format::NnUnetLog) {
                file.recognise(log);
            }
            // Each checkpoint has the whole history up to itself, so only the latest sound one is read.
            let is_history = file.format == Some(Format::TrainerState);
            if is_history && histories.contains(&file.label) {
                continue;
            }
            if is_due {
                file.stamp = stamp;
                file.read(is_over);
                has_changed |= file.format.is_some();
            }
            if is_history && file.damage.is_none() {
                histories.insert(file.label.clone());
            }
            self.files.push(file);
        }
        has_changed || !known.is_empty()
    }

    /// Returns one curve for each metric, and adds to `complaints` what was wrong with the files.
    pub fn curves(&self, complaints: &mut Vec<String>) -> Curves {
        let mut kinds: BTreeMap<Option<Format>, Vec<&File>> = BTreeMap::new();
        for file in self.files.iter().rev() {
            complaints.extend(file.complaints());
            if file.format.is_some() && file.damage.is_none() {
                let kind = if file.candidate.is_named { None } else { file.format };
                kinds.entry(kind).or_default().push(file);
            }
        }
        let named = kinds.remove(&None).unwrap_or_default();
        let mut all = Curves::new();
        for files in kinds.values() {
            keep_longer(&mut all, join(files, complaints));
        }
        all.extend(join(&named, complaints));
        for curve in all.values_mut().filter(|curve| curve.steps == Steps::Counted) {
            curve.steps = Steps::Rows;
        }
        all
    }
}

impl File {
    fn new(candidate: Candidate) -> Self {
        let (stamp, format, label, tail, damage) = Default::default();
        Self { candidate, stamp, format, label, tail, damage }
    }

    fn recognise(&mut self, log: &Path) {
        let Candidate { path, relative, is_named } = &self.candidate;
        self.format =
            if path == log { Format::of_log(path) } else { Format::of_file(path, *is_named) };
        if let Some(format) = self.format {
            self.label = naming::label(relative, format);
        }
    }

    fn read(&mut self, is_over: bool) {
        if let Some(format) = self.format {
            self.damage = format.read(&self.candidate.path, &mut self.tail, is_over).err();
        }
    }

    fn complaints(&self) -> Vec<String> {
        let (path, values) = (&self.candidate.path, &self.tail.content);
        if let Some(why) = &self.damage {
            return vec![format!("skipping {}: {why}", path.display())];
        }
        let skipped = values.skipped_warning(path, "does not fit the rest, or has no clear number");
        // Libraries repeat the last step on purpose, when they validate once more at the end.
        let is_repeating = self.candidate.is_named || values.has_inner_repeat();
        let repeated = if is_repeating { values.repeated_warning(path) } else { None };
        let restarted = values.restarted.as_deref().map(|metric| restart_warning(metric, path));
        [skipped, repeated, restarted].into_iter().flatten().collect()
    }
}

/// Joins the curves of files, which are in the order of their attempts.
fn join(files: &[&File], complaints: &mut Vec<String>) -> Curves {
    let mut by_metric: BTreeMap<&str, BTreeMap<&Label, Curve>> = BTreeMap::new();
    for file in files {
        let mut replaced = None;
        for (metric, later) in &file.tail.content.curves {
            let curve = by_metric.entry(metric).or_default().entry(&file.label).or_default();
            if curve.is_replaced_by(later) {
                replaced.get_or_insert(metric);
            }
            curve.resume_with(later);
        }
        complaints.extend(replaced.map(|metric| restart_warning(metric, &file.candidate.path)));
    }
    let mut curves = Curves::new();
    for (metric, by_label) in by_metric {
        let names = naming::names(metric, &by_label.keys().copied().collect::<Vec<_>>());
        curves.extend(names.into_iter().zip(by_label.into_values()));
    }
    curves
}

fn restart_warning(metric: &str, path: &Path) -> String {
    format!(
        "`{metric}` starts again in {}, so its earlier values do not count; if those are of another \
         fold or process, give each a name or a folder of its own",
        path.display()
    )
}

/// Adds curves from another source. Of two with one name, the longer stays.
pub(super) fn keep_longer(all: &mut Curves, others: Curves) {
    for (metric, curve) in others {
        let known = all.entry(metric).or_default();
        if curve.points().len() > known.points().len() {
            *known = curve;
        }
    }
}
