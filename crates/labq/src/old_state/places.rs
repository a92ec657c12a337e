//! Works out from its job where a run can keep state that outlasts it.

use std::path::{Path, PathBuf};

use labq_core::authorship::Writer;
use labq_core::code::Code;
use labq_core::data::{DatasetSpec, DatasetSpecs, Locations};
use labq_core::job::Job;
use labq_core::launch;
use labq_core::submission::{PlannedRun, Submission};
use labq_core::template::{self, Token};
use labq_store::environments::is_environment;
use labq_store::files;

use crate::provenance::DATA_FOLDER;

/// A project's folders on one machine.
#[derive(Debug, Clone, Copy)]
pub struct StateLocations<'a> {
    pub project: &'a Path,
    pub data: &'a Locations,
    pub datasets: &'a DatasetSpecs,
}

/// A file of any machine that lies in a data set or in `data/`.
#[derive(Debug)]
pub struct FileInData<'a> {
    pub path: &'a Path,
    /// Its path within that folder.
    pub inside: &'a Path,
    /// Where this machine has it, or would.
    pub here: PathBuf,
    pub is_in_set: bool,
}

/// Returns whether a job has data sets, linked folders, or a checkpoint that may lie outside its
/// runs' own folders.
pub fn keeps_state(job: &Job, submission: &Submission) -> bool {
    writable_sets(job, &submission.datasets).next().is_some()
        || input_sets(job, &submission.datasets).next().is_some()
        || linked_folders(submission).next().is_some()
        || outside_checkpoint(job).is_some()
}

/// Returns the linked folders that are no data sets or environments. All links in `data/` count as
/// that one folder.
pub fn linked_folders(submission: &Submission) -> impl Iterator<Item = &str> {
    let is_set = |link: &Path| {
        submission
            .datasets
            .values()
            .flat_map(|set| &set.project_path)
            .any(|set| link.starts_with(set))
    };
    let links = submission.code.links.iter().map(String::as_str);
    let (in_data, others): (Vec<&str>, Vec<&str>) = links
        .filter(|link| !is_set(Path::new(link)))
        .partition(|link| Path::new(link).starts_with(DATA_FOLDER));
    let is_folder = |link: &&str| {
        let folder = submission.root.join(link);
        folder.is_dir() && !is_environment(&folder)
    };
    others.into_iter().filter(is_folder).chain(in_data.first().map(|_| DATA_FOLDER))
}

/// Returns the names of the job's writable data sets.
pub fn writable_sets<'a>(
    job: &'a Job,
    datasets: &DatasetSpecs,
) -> impl Iterator<Item = &'a String> {
    job.data.iter().filter(|name| datasets.get(*name).is_some_and(|dataset| dataset.writable))
}

/// Returns the job's data sets that come from this machine, and are not meant to be written to.
/// Libraries put their caches beside the data all the same.
pub fn input_sets<'a>(
    job: &'a Job,
    datasets: &'a DatasetSpecs,
) -> impl Iterator<Item = &'a String> {
    let is_input = |set: &DatasetSpec| !set.writable && set.target_path.is_none();
    job.data.iter().filter(move |name| datasets.get(*name).is_some_and(is_input))
}

/// Returns the job's `checkpoint` as written, unless it lies in the run's own folder.
pub fn outside_checkpoint(job: &Job) -> Option<&String> {
    let written = job.resume.as_ref()?.checkpoint.as_ref()?;
    let is_own = template::names(written).any(|name| ["out", "previous_out"].contains(&name));
    if is_own { None } else { Some(written) }
}

impl<'a> StateLocations<'a> {
    /// Returns the folders on the machine that made a submission.
    pub fn of(submission: &'a Submission) -> Self {
        let Submission { root, data, datasets, .. } = submission;
        Self { project: root, data, datasets }
    }

    /// Places a file in the data that comes from this machine, which has the project at `root`.
    pub fn in_data<'p>(&self, path: &'p Path, root: &Path) -> Option<FileInData<'p>> {
        for (name, set) in self.datasets.iter().filter(|(_, set)| set.target_path.is_none()) {
            if let Some((here, there)) = set.submitter_path.as_ref().zip(self.data.get(name))
                && let Ok(inside) = path.strip_prefix(there)
            {
                return Some(FileInData {
                    path,
                    inside,
                    here: files::under(here, inside),
                    is_in_set: true,
                });
            }
        }
        let inside = path.strip_prefix(self.project.join(DATA_FOLDER)).ok()?;
        Some(FileInData {
            path,
            inside,
            here: root.join(DATA_FOLDER).join(inside),
            is_in_set: false,
        })
    }

    /// Returns the run's checkpoint, if it outlasts the run. A whole data set does not count, since
    /// that only says where to look for progress.
    pub fn checkpoint(&self, job: &Job, run: &PlannedRun, code: &Code) -> Option<PathBuf> {
        let path = self.resolve(outside_checkpoint(job)?, job, run, code)?;
        let is_shared = path == self.project || self.data.values().any(|set| *set == path);
        if is_shared { None } else { Some(path) }
    }

    /// Describes a run as a writer of files, apart from when and where it ran and whether its files
    /// go to the trash.
    pub fn writer(&self, job: &Job, run: &PlannedRun, code: &Code) -> Writer {
        let sets = writable_sets(job, self.datasets).filter_map(|name| self.data.get(name));
        let mut folders: Vec<PathBuf> = sets.cloned().collect();
        let checkpoint = self.checkpoint(job, run, code);
        let mut named = Vec::new();
        for text in job.templates() {
            let words = text.split(|c: char| c.is_whitespace() || "\"';&|()<>,:".contains(c));
            for path in words.filter_map(|word| Some(&word[word.find("{data.")?..])) {
                let both = [path.to_owned(), up_to_last_value(path, job, run)];
                named.extend(both.iter().filter_map(|path| self.resolve(path, job, run, code)));
            }
        }
        if let Some((path, written)) = checkpoint.as_ref().zip(outside_checkpoint(job)) {
            let own = self.resolve(&up_to_last_value(written, job, run), job, run, code);
            if !folders.iter().any(|folder| path.starts_with(folder)) {
                folders.extend(own.clone().filter(|own| path.starts_with(own) && own != path));
            }
            named.extend(own);
            named.extend([path.with_extension(""), files::parent(path).to_owned()]);
        }
        // Every run that has a set could name the set itself.
        named.retain(|path| self.data.values().all(|set| set != path));
        let names = run.params.iter().map(|(name, _)| name).chain(["rep", "seed"]);
        let label = |name| Some(format!("{name} {}", launch::planned_value(name, job, run)?));
        Writer {
            job: job.name.clone(),
            folders,
            checkpoint,
            named_paths: named.iter().map(|path| path.to_string_lossy().into_owned()).collect(),
            labels: names.filter_map(label).chain([run.id.to_string()]).collect(),
            ..Writer::default()
        }
    }

    /// Returns where a path leads for a run, or `None` if that is in its own copy of the code.
    fn resolve(&self, written: &str, job: &Job, run: &PlannedRun, code: &Code) -> Option<PathBuf> {
        let value = |name: &str| match name.strip_prefix("data.") {
            Some(set) => Some(self.data.get(set)?.to_string_lossy().into_owned()),
            None => launch::planned_value(name, job, run),
        };
        if written.is_empty() || template::names(written).any(|name| value(name).is_none()) {
            return None;
        }
        let path = Path::new(&job.directory).join(template::fill(written, value));
        let path: PathBuf = path.strip_prefix(".").unwrap_or(&path).components().collect();
        if path.is_absolute() {
            return Some(path);
        }
        for (name, dataset) in self.datasets {
            if let Some(rest) =
                dataset.project_path.as_ref().and_then(|set| path.strip_prefix(set).ok())
            {
                return Some(self.data.get(name)?.join(rest));
            }
        }
        let is_linked = code.links.iter().any(|link| path.starts_with(link));
        if is_linked || code.snapshot.is_none() { Some(self.project.join(path)) } else { None }
    }
}

/// Cuts `a/fold_{fold}/last` down to `a/fold_{fold}`. The result is empty if none of the run's
/// values is in the path.
fn up_to_last_value(written: &str, job: &Job, run: &PlannedRun) -> String {
    let tokens = template::split(written, |name| launch::planned_value(name, job, run).is_some());
    let rest = match tokens[..] {
        [.., Token::Placeholder(_), Token::Text(rest)] => rest,
        _ => written,
    };
    written.strip_suffix(rest).unwrap_or_default().to_owned()
}
