//! Which run wrote a file in a folder that runs share.
//!
//! Nothing watches a run's writes. A file's times say which runs were active when it was written,
//! and among runs that worked side by side, its path says which one it belongs to.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// A stretch of time, with both of its ends.
pub type Period = RangeInclusive<Timestamp>;

/// How far a file's timestamp may lag, since the kernel stamps files by a coarse clock.
const CLOCK_TICK: SignedDuration = SignedDuration::from_millis(10);

/// A run that may have written outside its own folders. The paths are those of one machine.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Writer {
    pub job: String,
    /// Whether the run's files are to be moved to the trash.
    #[serde(rename = "goes")]
    pub is_to_be_trashed: bool,
    /// Whether the run used these very folders. Otherwise only copies of its files can be here.
    pub wrote_here: bool,
    /// When its attempts were running.
    pub periods: Vec<Period>,
    /// The folders in which it may have written anything, and single files.
    pub folders: Vec<PathBuf>,
    pub checkpoint: Option<PathBuf>,
    /// The path prefixes that its job spells out for it, such as `/models/fold_0`.
    pub named_paths: Vec<String>,
    /// Its parameters as a program might put them into a name, such as `fold 0`.
    pub labels: Vec<String>,
}

/// When a file was modified, and when it was created, if its file system records that.
#[derive(Debug, Clone, Copy)]
pub struct FileTimes {
    pub modified: Timestamp,
    pub created: Option<Timestamp>,
    /// The last change of its inode, which no program can set back.
    pub changed: Timestamp,
}

impl FileTimes {
    /// Returns when the file was written. A copy that labq has sent keeps only the whole second, but
    /// it cannot have been written after it arrived.
    fn written(&self) -> Period {
        let (period, latest) = (period_of(self.modified), *period_of(self.changed).end());
        self.modified..=latest.clamp(self.modified, *period.end())
    }
}

/// Returns the period in which an event with this timestamp happened. Some file systems keep only
/// whole seconds.
fn period_of(stamp: Timestamp) -> Period {
    let is_whole = stamp.subsec_nanosecond() == 0;
    let length = if is_whole { CLOCK_TICK + SignedDuration::from_secs(1) } else { CLOCK_TICK };
    stamp..=stamp.checked_add(length).unwrap_or(stamp)
}

/// Which run wrote a file. The numbers are positions in the list of writers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Author {
    /// One of these writers wrote the file, and the files of all of them are to be trashed.
    #[serde(rename = "Going")]
    Trashed(Vec<usize>),
    /// Either writer may have written the file, and only the first one's files are to be trashed.
    Either { going: usize, staying: usize },
    /// This writer changed the file, but did not create it.
    Changed(usize),
    /// The file appeared while this writer was running, and the user may have put it there.
    Appeared(usize),
    /// No run wrote the file, and this writer would take it for its checkpoint.
    Unknown(usize),
}

impl Writer {
    /// Whether a file is the writer's checkpoint, lies in it, or lies beside it and looks like it.
    pub fn is_near_checkpoint(&self, path: &Path) -> bool {
        let is_alike = |checkpoint: &PathBuf| {
            path.parent() == checkpoint.parent() && path.extension() == checkpoint.extension()
        };
        self.could_resume_from(path) || self.checkpoint.as_ref().is_some_and(is_alike)
    }

    /// Whether the writer's program might take this path for its checkpoint. Programs keep
    /// `checkpoint_final` beside `checkpoint_latest`, and prefer it.
    fn could_resume_from(&self, path: &Path) -> bool {
        let Some(checkpoint) = &self.checkpoint else { return false };
        let first_word =
            |path: &Path| words(&path.file_name()?.to_string_lossy()).into_iter().next();
        let mut above = path.ancestors();
        let sibling = above.find(|above| above.parent() == checkpoint.parent());
        sibling.is_some_and(|sibling| first_word(sibling) == first_word(checkpoint))
    }

    /// Whether a file lies directly in a folder above that of the writer's checkpoint. Programs
    /// keep there what is common to all runs, as nnU-Net does its `plans.json`.
    fn is_common(&self, path: &Path) -> bool {
        let mut above =
            self.checkpoint.iter().flat_map(|checkpoint| checkpoint.ancestors().skip(2));
        above.any(|folder| Some(folder) == path.parent())
    }

    fn could_write_to(&self, path: &Path) -> bool {
        self.folders.iter().any(|folder| path.starts_with(folder)) || self.is_near_checkpoint(path)
    }
}

/// A writer's named paths and labels, each split into words.
struct WriterNames {
    paths: Vec<Vec<String>>,
    labels: Vec<Vec<String>>,
}

impl WriterNames {
    /// Returns the number of words in the longest named path that the file's path starts with.
    fn path_score(&self, file: &[String]) -> usize {
        self.paths.iter().filter(|path| file.starts_with(path)).map(Vec::len).max().unwrap_or(0)
    }

    /// Returns the path score, and then the number of words in the labels that the file's path has.
    fn score(&self, file: &[String]) -> (usize, usize) {
        let is_in_file =
            |label: &&Vec<String>| file.windows(label.len()).any(|part| part == *label);
        (self.path_score(file), self.labels.iter().filter(is_in_file).map(Vec::len).sum())
    }
}

/// Finds the authors of files among a list of writers.
pub struct Authors<'a> {
    writers: &'a [Writer],
    names: Vec<WriterNames>,
    /// Each period with its writer, and with the latest end so far, in the order of their starts.
    timeline: Vec<(&'a Period, usize, Timestamp)>,
    /// The writers whose files are kept, by job.
    kept_by_job: HashMap<&'a str, Vec<usize>>,
    /// The writers whose files are to be trashed, by the folder that has their checkpoint.
    trashed_by_folder: HashMap<&'a Path, Vec<usize>>,
}

impl<'a> Authors<'a> {
    pub fn new(writers: &'a [Writer]) -> Self {
        let all_words = |texts: &[String]| {
            texts.iter().map(|text| words(text)).filter(|words| !words.is_empty()).collect()
        };
        let mut authors = Self {
            writers,
            names: Vec::new(),
            timeline: Vec::new(),
            kept_by_job: HashMap::new(),
            trashed_by_folder: HashMap::new(),
        };
        for (position, writer) in writers.iter().enumerate() {
            let paths = all_words(&writer.named_paths);
            let labels = all_words(&writer.labels);
            authors.names.push(WriterNames { paths, labels });
            authors.timeline.extend(writer.periods.iter().map(|p| (p, position, *p.end())));
            if !writer.is_to_be_trashed {
                authors.kept_by_job.entry(&writer.job).or_default().push(position);
            } else if let Some(folder) = writer.checkpoint.as_deref().and_then(Path::parent) {
                authors.trashed_by_folder.entry(folder).or_default().push(position);
            }
        }
        authors.timeline.sort_by_key(|(period, ..)| *period.start());
        let mut latest = Timestamp::MIN;
        for (.., end) in &mut authors.timeline {
            latest = latest.max(*end);
            *end = latest;
        }
        authors
    }

    /// Whether a folder with this time of creation may be a writer's.
    pub fn may_have_made(&self, folder: &Path, created: Timestamp) -> bool {
        !self.active_writers(&period_of(created), folder).is_empty()
    }

    /// Returns a file's author, or `None` if it has nothing to do with the writers to be trashed.
    pub fn author_of(&self, path: &Path, times: FileTimes) -> Option<Author> {
        let FileTimes { mut modified, created, .. } = times;
        let is_trashed = |writer: &usize| self.writers[*writer].is_to_be_trashed;
        let mut suspects = self.active_writers(&times.written(), path);
        // A copy keeps the time of its original, and so is made after it was modified.
        let may_be_copy = created.is_none_or(|created| created > modified);
        if !may_be_copy {
            suspects.retain(|&writer| self.writers[writer].wrote_here);
        }
        // `cp -p` and `tar` give a new file an old time of modification.
        if suspects.is_empty()
            && may_be_copy
            && let Some(created) = created
        {
            suspects = self.active_writers(&period_of(created), path);
            suspects.retain(|&writer| self.writers[writer].wrote_here);
            modified = created;
        }
        if suspects.is_empty() {
            let near =
                path.ancestors().filter_map(|folder| self.trashed_by_folder.get(folder)).flatten();
            let mut resumers = near.filter(|&&writer| self.writers[writer].could_resume_from(path));
            return resumers.next().copied().map(Author::Unknown);
        }
        if !suspects.iter().any(is_trashed) {
            return None;
        }

        self.keep_best_named(&mut suspects, &words(&path.to_string_lossy()));
        // Of two runs that followed each other within a tick, the one active at the timestamp wins.
        let exact = self.active_writers(&(modified..=modified), path);
        if modified.subsec_nanosecond() != 0 && suspects.iter().any(|s| exact.contains(s)) {
            suspects.retain(|suspect| exact.contains(suspect));
        }
        let going = suspects.iter().copied().find(is_trashed)?;
        if let Some(&staying) = suspects.iter().find(|writer| !is_trashed(writer)) {
            let is_common = self.writers[going].is_common(path);
            return if is_common { None } else { Some(Author::Either { going, staying }) };
        }

        let is_own =
            |created| self.active_writers(&period_of(created), path).iter().any(is_trashed);
        if may_be_copy || created.is_some_and(is_own) || self.writers[going].could_resume_from(path)
        {
            Some(Author::Trashed(suspects))
        } else if self.writers[going].is_common(path) {
            None
        } else {
            Some(Author::Changed(going))
        }
    }

    /// Returns the writers that could write to a path at some time in a period.
    fn active_writers(&self, period: &Period, path: &Path) -> Vec<usize> {
        let begun = self.timeline.partition_point(|(own, ..)| own.start() <= period.end());
        let mut found = BTreeSet::new();
        for (own, writer, latest_end) in self.timeline[..begun].iter().rev() {
            if latest_end < period.start() {
                break;
            }
            if own.end() >= period.start() && self.writers[*writer].could_write_to(path) {
                found.insert(*writer);
            }
        }
        found.into_iter().collect()
    }

    /// Keeps the suspects whose names fit the file best.
    fn keep_best_named(&self, suspects: &mut Vec<usize>, file: &[String]) {
        let before = suspects.clone();
        suspects.retain(|&suspect| {
            let job = self.writers[suspect].job.as_str();
            // Kept writers count even if they were not active then, since the clocks of two
            // machines may differ.
            let kept = self.kept_by_job.get(job).into_iter().flatten();
            let same_job = before.iter().filter(|&&other| self.writers[other].job == job);
            let own = self.names[suspect].score(file);
            kept.chain(same_job).all(|&other| self.names[other].score(file) <= own)
        });
        // Another job's parameters are no guide, but its paths are.
        let best = suspects.iter().map(|&writer| self.names[writer].path_score(file)).max();
        suspects.retain(|&writer| Some(self.names[writer].path_score(file)) == best);
    }
}

/// Splits text into groups of letters and of digits, so that `fold_0`, `Fold0` and `fold=0` are
/// alike.
pub fn words(text: &str) -> Vec<String> {
    let characters: Vec<char> = text.to_lowercase().chars().collect();
    let kind = |c: &char| (c.is_alphabetic(), c.is_numeric());
    let runs = characters.chunk_by(|a, b| kind(a) == kind(b));
    runs.filter(|run| run[0].is_alphanumeric()).map(String::from_iter).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn period(start: i64, end: i64) -> Period {
        Timestamp::from_second(start).unwrap()..=Timestamp::from_second(end).unwrap()
    }

    fn fold(number: u32, is_trashed: bool, active: Period) -> Writer {
        Writer {
            job: "train".into(),
            is_to_be_trashed: is_trashed,
            wrote_here: true,
            periods: vec![active],
            folders: vec!["/m".into()],
            labels: vec![format!("fold {number}")],
            ..Writer::default()
        }
    }

    fn author(writers: &[Writer], path: &str, created: i64, modified: i64) -> Option<Author> {
        let (created, modified) = period(created, modified).into_inner();
        Authors::new(writers).author_of(
            path.as_ref(),
            FileTimes { modified, created: Some(created), changed: created.max(modified) },
        )
    }

    #[test]
    fn runs_side_by_side_are_told_apart_by_the_path() {
        let folds = [fold(1, true, period(10, 30)), fold(10, false, period(10, 20))];
        let own = Author::Trashed(vec![0]);
        assert_eq!(author(&folds, "/m/Fold1/epoch_10", 15, 15), Some(own));
        assert_eq!(author(&folds, "/m/fold_10/epoch_1", 15, 15), None);
        let unclear = Author::Either { going: 0, staying: 1 };
        assert_eq!(author(&folds, "/m/plans", 15, 15), Some(unclear));
    }

    #[test]
    fn a_clock_that_is_ahead_gives_no_file_to_another_run() {
        let folds = [fold(0, true, period(10, 30)), fold(1, false, period(10, 20))];
        assert_eq!(author(&folds, "/m/fold_1/final", 25, 25), None);
    }

    #[test]
    fn only_a_copy_can_be_from_a_run_on_another_machine() {
        let folds = [Writer { wrote_here: false, ..fold(0, true, period(10, 30)) }];
        assert_eq!(author(&folds, "/m/pulled", 40, 15), Some(Author::Trashed(vec![0])));
        assert_eq!(author(&folds, "/m/notes", 15, 15), None);
    }

    #[test]
    fn a_copy_that_arrived_just_before_a_run_is_not_its_own() {
        let at = |millisecond| Timestamp::from_millisecond(millisecond).unwrap();
        let folds = [fold(0, true, at(10_700)..=at(30_000))];
        let author = |arrived| {
            let times = FileTimes { modified: at(10_000), created: None, changed: at(arrived) };
            Authors::new(&folds).author_of("/m/sent".as_ref(), times)
        };
        assert_eq!([author(10_600), author(40_000)], [None, Some(Author::Trashed(vec![0]))]);
    }

    #[test]
    fn what_was_there_before_a_run_is_not_its_own() {
        let folds = [fold(0, true, period(10, 30))];
        assert_eq!(author(&folds, "/m/seed", 5, 5), None);
        assert_eq!(author(&folds, "/m/table", 5, 15), Some(Author::Changed(0)));
        assert_eq!(author(&folds, "/elsewhere/model", 15, 15), None);
    }
}
