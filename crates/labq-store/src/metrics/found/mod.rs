//! The metrics in the files that a program writes of its own accord.

mod baseline;
mod naming;
mod old_files;
mod search;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use labq_core::curve::Curve;

use super::Stage;
use super::evaluations::END_OF_TRAINING;
use super::formats::{self, Format};
use super::lines::Tail;
use super::values::Values;
pub use baseline::Baseline;
pub use naming::{Label, Naming, Origin};
pub use old_files::{OldFileUses, OldFiles};
use search::Original;
pub use search::{Candidate, NamedFiles, Root};

/// The curves in a run's files, before a [`Naming`] has named them.
pub type FoundCurves = BTreeMap<Origin, Curve>;

/// The files of one run, as far as they have been read.
#[derive(Debug, Default)]
pub struct FoundMetrics {
    /// The latest attempt's files come first.
    files: Vec<File>,
    pub old: OldFileUses,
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
    /// Whether all of its rows are the run's. The run has written it anew, or it has been seen
    /// shorter than its original.
    is_begun_anew: bool,
    /// The least size at which it has been seen with values.
    least_size: Option<u64>,
    descent: Descent,
}

/// What a file has of the files that came with the code, besides what its own original gives it.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Descent {
    #[default]
    Nothing,
    /// It begins with the rows of a table that the run has loaded.
    FirstRows,
    /// It is the same as one that the run has read.
    Copy,
}

/// What shows whether a file has been written to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Stamp {
    size: u64,
    modified: SystemTime,
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self { size: metadata.len(), modified: metadata.modified().ok()? })
    }
}

impl FoundMetrics {
    /// Reads what is new in these files and in the log. Returns whether anything may have changed.
    pub fn update(&mut self, mut candidates: Vec<Candidate>, log: &Path, stage: Stage) -> bool {
        candidates.sort_by_cached_key(|candidate| naming::order(&candidate.relative));
        let (path, relative) = (log.to_owned(), PathBuf::new());
        candidates.push(Candidate { path, relative, is_named: false, original: None });

        let mut known: HashMap<PathBuf, File> =
            self.files.drain(..).map(|file| (file.candidate.path.clone(), file)).collect();
        let (mut has_changed, mut histories) = (false, HashSet::new());
        for candidate in candidates.into_iter().rev() {
            let mut file = known.remove(&candidate.path).unwrap_or_else(|| File::new(candidate));
            file.is_begun_anew |= self.old.written_anew.contains(&file.candidate.path);
            let stamp = Stamp::of(&file.candidate.path);
            let is_due = stage.is_over() || stamp != file.stamp;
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
                file.read(stage, &self.old);
                has_changed |= file.format.is_some();
            }
            if is_history && file.damage.is_none() && file.descent != Descent::Copy {
                if stage == Stage::Done {
                    formats::add_last_evaluation(&mut file.tail.content, &file.candidate.path, log);
                }
                histories.insert(file.label.clone());
            }
            self.files.push(file);
        }
        has_changed || !known.is_empty()
    }

    /// Whether the run has emptied a file that came with its code. What it then wrote may begin with
    /// the same rows, and the finished file does not show that those are the run's own.
    pub fn has_begun_anew(&self) -> bool {
        self.files.iter().any(|file| file.is_begun_anew)
    }

    /// Returns the labels of the files that have rows of old ones. Nothing in those files shows that.
    pub fn labels_with_old_rows(&self) -> BTreeSet<Label> {
        let files = self.files.iter().filter(|file| file.descent != Descent::Nothing);
        files.map(|file| file.label.clone()).collect()
    }

    /// Names the files whose first rows were left out, although the run may have written them.
    pub fn shortened_warnings(&self) -> impl Iterator<Item = String> {
        self.files.iter().filter(|file| file.tail.content.may_lack_start).map(|file| {
            format!(
                "the first rows of {} came with the code, and do not count; if runs write those \
                 rows too, delete the old file from the project",
                file.candidate.relative.display()
            )
        })
    }

    /// Joins the files that continue each other, and adds to `complaints` what was wrong with any.
    pub fn curves(&self, complaints: &mut Vec<String>) -> FoundCurves {
        let mut curves = FoundCurves::new();
        // A seeded run may write the very same table as an old one. It then has no other like it.
        let own = self.files.iter().filter(|file| file.descent != Descent::Copy);
        let own: HashSet<&String> = own.flat_map(|file| file.tail.content.curves.keys()).collect();
        let is_old = |file: &File| {
            file.descent == Descent::Copy
                && (file.format == Some(Format::Events)
                    || file.tail.content.curves.keys().any(|metric| own.contains(metric)))
        };
        for file in self.files.iter().rev().filter(|file| !is_old(file)) {
            complaints.extend(file.complaints());
            if file.format.is_some() && file.damage.is_none() {
                let replaced = file.add_to(&mut curves);
                complaints.extend(replaced.map(|it| restart_warning(it, &file.candidate.path)));
            }
        }
        // The Trainer's `all_results.json` only repeats the files beside it.
        let is_repeat = |origin: &Origin| origin.label.last().is_some_and(|it| it == "all_results");
        let others = curves.keys().filter(|it| it.kind.is_none() && !is_repeat(it));
        let others = HashSet::<String>::from_iter(others.map(|it| it.metric.clone()));
        curves.retain(|origin, _| !(is_repeat(origin) && others.contains(&origin.metric)));
        curves
    }
}

impl File {
    fn new(candidate: Candidate) -> Self {
        let (stamp, format, label, tail, damage) = Default::default();
        let (is_begun_anew, least_size, descent) = (false, None, Descent::Nothing);
        Self { candidate, stamp, format, label, tail, damage, is_begun_anew, least_size, descent }
    }

    fn recognise(&mut self, log: &Path) {
        let Candidate { path, relative, is_named, .. } = &self.candidate;
        self.format =
            if path == log { Format::of_log(path) } else { Format::of_file(path, *is_named) };
        if let Some(format) = self.format {
            self.label = naming::label(relative, format);
        }
    }

    fn read(&mut self, stage: Stage, old: &OldFileUses) {
        let Some((format, Stamp { size, .. })) = self.format.zip(self.stamp) else { return };
        let Candidate { is_named, original, .. } = &mut self.candidate;
        if let Some(Original::Stored(stored)) = original {
            *original = Format::inherited(stored, *is_named).map(Original::Read);
        }
        let Candidate { path, original, .. } = &self.candidate;
        let least_size = self.least_size.unwrap_or(size).min(size);
        let mut inherited = None;
        self.descent = Descent::Nothing;
        if !self.is_begun_anew && least_size == size && old.is_copy(&self.candidate) {
            self.descent = Descent::Copy;
        } else if let Some(Original::Read(before)) = original {
            let is_namesake = old.is_namesake(&self.candidate);
            // Until the end, a load may have come just after the latest news of the old tables.
            self.is_begun_anew |= size < before.size || (is_namesake && stage.is_over());
            inherited = (!self.is_begun_anew && !is_namesake).then_some(before);
        } else if let Some(source) = format.source_among(path, old.loaded_up_to(least_size)) {
            (inherited, self.descent) = (Some(source), Descent::FirstRows);
        }
        self.damage = format.read(path, &mut self.tail, stage, inherited).err();
        if format != Format::Events && !self.tail.content.curves.is_empty() {
            self.least_size = Some(least_size);
        }
    }

    /// Continues the curves of earlier files. Returns the first metric whose curve it replaces.
    fn add_to(&self, curves: &mut FoundCurves) -> Option<&str> {
        let kind = if self.candidate.is_named { None } else { self.format };
        let origin = |metric| Origin { kind, metric, label: self.label.clone() };
        let Values { curves: own, evaluations, .. } = &self.tail.content;
        // The Trainer closes its event file when it has trained, and later evaluations get a new one.
        let end = format!("train/{END_OF_TRAINING}");
        if let Some(step) = evaluations.step()
            && !own.contains_key(&end)
            && curves.get(&origin(end)).is_some_and(|curve| curve.at(step).is_some())
        {
            evaluations.add_as_final(curves, origin);
            let others = own.iter().filter(|(metric, _)| !metric.starts_with("eval/"));
            return continue_curves(curves, others, origin);
        }
        continue_curves(curves, own.iter(), origin)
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

/// Returns the first metric whose curve is replaced, and not continued.
fn continue_curves<'a>(
    curves: &mut FoundCurves,
    later: impl Iterator<Item = (&'a String, &'a Curve)>,
    origin: impl Fn(String) -> Origin,
) -> Option<&'a str> {
    let mut replaced = None;
    for (metric, later) in later {
        let curve = curves.entry(origin(metric.clone())).or_default();
        // A new writer that only evaluates starts at step 0, as Lightning's `validate` does.
        if let ([_, _, ..], &[(0.0, value)]) = (curve.points(), later.points())
            && curve.is_replaced_by(later)
        {
            curve.record(None, value);
            continue;
        }
        // A run may copy its log to `{out}` when it ends.
        if curve.is_replaced_by(later) && curve.points() != later.points() {
            replaced.get_or_insert(metric.as_str());
        }
        curve.resume_with(later);
    }
    replaced
}

fn restart_warning(metric: &str, path: &Path) -> String {
    format!(
        "`{metric}` starts again in {}, so its earlier values do not count; if those are of another \
         fold or process, give each a name or a folder of its own",
        path.display()
    )
}

/// Adds curves from another source. Of two with one name, the longer stays.
pub(super) fn keep_longer<Name: Ord>(
    all: &mut BTreeMap<Name, Curve>,
    others: impl IntoIterator<Item = (Name, Curve)>,
) {
    for (metric, curve) in others {
        let known = all.entry(metric).or_default();
        if curve.points().len() > known.points().len() {
            *known = curve;
        }
    }
}
