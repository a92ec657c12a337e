//! Finds which data on a host belongs to unfinished runs, so that no push may change it.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::inputs::{self, Each};
use labq_core::remote::{HostSetup, SharedFs};
use labq_core::run::RunProgress;
use labq_core::submission::{Entry, SubmittedJob};
use labq_core::text::{count, first_few, printable};
use labq_engine::client::RemoteSubmission;
use labq_store::dataset::Pattern;
use labq_store::{Result, Store, ledger};

use super::place;
use super::plan::Alteration;
use crate::PrepareRequest;

/// The data of all unfinished runs that share a host's folders. All paths are the host's.
pub(super) struct DataInUse {
    readers: Vec<Reader>,
    /// The `each` of those jobs, and of the jobs that are being submitted.
    all_inputs: Vec<InputFiles>,
    /// The paths at which the project's data sets would lie if they were sent.
    declared: HashSet<PathBuf>,
}

/// One job of one submission that has unfinished runs.
struct Reader {
    job: String,
    runs: usize,
    /// The data sets that it gets.
    datasets: Vec<PathBuf>,
    /// The paths in the project that lead to those data sets, each with the data set's path.
    dataset_links: Vec<(PathBuf, PathBuf)>,
    /// The paths that are linked into its copies of the code.
    links: HashSet<PathBuf>,
    /// Its `each`, with the files of its unfinished batches.
    batches: Option<(InputFiles, HashSet<PathBuf>)>,
}

/// A job's `each` on one host.
#[derive(Clone)]
struct InputFiles {
    folder: PathBuf,
    pattern: Pattern,
}

impl InputFiles {
    fn new(each: &Each, host_setup: &HostSetup) -> Option<Self> {
        let folder = each.folder(&host_setup.data, &host_setup.project)?;
        Some(Self { folder, pattern: Pattern::new(&each.glob).ok()? })
    }

    /// Returns the input that this file is, or lies in.
    fn input_of<'a>(&self, file: &'a Path) -> Option<&'a Path> {
        file.ancestors().find(|path| {
            let relative = path.strip_prefix(&self.folder);
            relative.is_ok_and(|relative| self.pattern.matches(relative, *path != file))
        })
    }

    /// Returns whether a file lies below the fixed start of the glob.
    fn is_below_base(&self, file: &Path) -> bool {
        file.starts_with(self.folder.join(&self.pattern.base))
    }
}

impl Reader {
    /// Returns the job as a reader, or `None` if it has no unfinished run that is on that host or
    /// could be assigned to it.
    fn new(
        remote_submission: &RemoteSubmission,
        host_setup: &HostSetup,
        submitted: &SubmittedJob,
    ) -> Result<Option<Self>> {
        let job = &submitted.job;
        let submission = &remote_submission.submission;
        let is_unfinished = |run: &RunProgress| {
            run.state.is_live()
                && remote_submission.remote.involves(host_setup.name(), run, |_| false)
        };
        let mut indexes: Vec<u32> = submitted.runs.clone().collect();
        indexes.retain(|&index| {
            remote_submission.progress.get(index as usize).is_some_and(is_unfinished)
        });
        if indexes.is_empty() {
            return Ok(None);
        }

        let mut datasets = Vec::new();
        let mut dataset_links = Vec::new();
        for (name, dataset) in &submission.datasets {
            let Some(place) = host_setup.data.get(name) else { continue };
            if job.data.contains(name) || !dataset.is_needed {
                datasets.push(place.clone());
                if let Some(inside) = &dataset.project_path {
                    dataset_links.push((host_setup.project.join(inside), place.clone()));
                }
            }
        }
        let mut links: HashSet<PathBuf> =
            submission.code.links.iter().map(|link| host_setup.project.join(link)).collect();
        if job.calls_python() {
            links.insert(host_setup.project.join("data"));
        }
        let mut batches = None;
        if let Some(files) = job.each.as_ref().and_then(|each| InputFiles::new(each, host_setup)) {
            let mut unfinished = HashSet::new();
            for &index in &indexes {
                let params = remote_submission.runs.get(index)?.params;
                unfinished.extend(
                    inputs::batch_files(&params).iter().map(|name| files.folder.join(name)),
                );
            }
            batches = Some((files, unfinished));
        }
        Ok(Some(Self {
            job: job.name.clone(),
            runs: indexes.len(),
            datasets,
            dataset_links,
            links,
            batches,
        }))
    }
}

impl DataInUse {
    /// Finds the data in use from the ledger, which is as fresh as this command's last contact with
    /// the hosts.
    pub fn find(store: &Store, request: &PrepareRequest<'_>, current: &HostSetup) -> Result<Self> {
        let mut readers = Vec::new();
        for number in ledger::numbers(store)? {
            let Ok(Entry::Submit(submission)) = ledger::read_entry(store, number) else { continue };
            let Some(mut remote_submission) = RemoteSubmission::open(store, number, *submission)?
            else {
                continue;
            };
            remote_submission.refresh()?;
            // Of the hosts on a drive, any one stands for all.
            let host_setups = &remote_submission.remote.host_setups;
            let on_drive =
                || host_setups.iter().find(|host_setup| host_setup.store == current.store);
            let same_host =
                host_setups.iter().find(|host_setup| host_setup.local_dir == current.local_dir);
            if let Some(host_setup) = same_host.or_else(on_drive) {
                for submitted in &remote_submission.submission.jobs {
                    readers.extend(Reader::new(&remote_submission, host_setup, submitted)?);
                }
            }
        }
        let new_jobs = request.jobs.iter().flat_map(|job| &job.each);
        let mut all_inputs: Vec<_> =
            new_jobs.filter_map(|each| InputFiles::new(each, current)).collect();
        all_inputs.extend(readers.iter().flat_map(|r| &r.batches).map(|(files, _)| files.clone()));
        let declared = request.declared.iter().map(|inside| current.project.join(inside)).collect();
        Ok(Self { readers, all_inputs, declared })
    }

    /// Returns whether one of the reader's runs could notice this alteration of a file.
    fn is_affected_by(&self, reader: &Reader, file: &Path, alteration: Alteration) -> bool {
        let is_added = alteration == Alteration::Added;
        if let Some((files, unfinished)) = &reader.batches {
            if let Some(input) = files.input_of(file) {
                return unfinished.contains(input);
            }
            // A file that is added beside the inputs, such as a new input's index, is harmless.
            if is_added && files.is_below_base(file) {
                return false;
            }
        }
        if reader.datasets.iter().any(|dataset| file.starts_with(dataset)) {
            return true;
        }
        // All data sets in the project are linked, but a job has only those that it gets.
        let link = file.ancestors().find(|above| reader.links.contains(*above));
        if link.is_none_or(|link| self.declared.contains(link)) {
            return false;
        }
        let is_meant_for_others = || {
            file.ancestors().any(|above| self.declared.contains(above))
                || self.all_inputs.iter().any(|files| files.input_of(file).is_some())
        };
        !(is_added && is_meant_for_others())
    }

    /// Returns whether an unfinished run could notice a change to this file.
    pub fn is_in_use(&self, file: &Path) -> bool {
        self.readers.iter().any(|reader| self.is_affected_by(reader, file, Alteration::Changed))
    }

    /// Refuses alterations below `root` that unfinished runs could notice.
    pub fn check(
        &self,
        host_setup: &HostSetup,
        title: &str,
        root: &Path,
        alterations: &[(&Path, Alteration)],
    ) -> Result<(), UserError> {
        let mut readers = Vec::new();
        let mut files = BTreeSet::new();
        for reader in &self.readers {
            let mut noticed = alterations
                .iter()
                .filter(|(path, alteration)| {
                    self.is_affected_by(reader, &root.join(path), *alteration)
                })
                .peekable();
            if noticed.peek().is_some() {
                readers.push(reader);
                files.extend(noticed.map(|(path, _)| *path));
            }
        }
        if readers.is_empty() {
            return Ok(());
        }
        let names = printable(&first_few(files.iter().map(|path| path.display()), 3));
        Err(in_use_error(host_setup, &format!("sending {title} would change {names}"), &readers))
    }

    /// Refuses to point a data set's link in the project elsewhere while unfinished runs use it.
    pub fn check_links(
        &self,
        request: &PrepareRequest<'_>,
        host_setup: &HostSetup,
    ) -> Result<(), UserError> {
        if request.shared_fs() == SharedFs::HostsAndClient {
            return Ok(());
        }
        let is_redirected = |(link, old): &&(PathBuf, PathBuf)| {
            let Ok(inside) = link.strip_prefix(&host_setup.project) else { return false };
            let mut datasets = request.datasets.iter();
            match datasets.find(|(_, dataset)| dataset.project_path.as_deref() == Some(inside)) {
                Some((name, _)) => host_setup.data.get(name).is_some_and(|new| new != old),
                None => link != old && !self.declared.contains(link),
            }
        };
        for reader in &self.readers {
            if let Some((link, _)) = reader.dataset_links.iter().find(is_redirected) {
                let inside = link.strip_prefix(&host_setup.project).unwrap_or(link).display();
                let what = format!("labq.toml now puts other data at {inside}");
                return Err(in_use_error(host_setup, &what, &[reader]));
            }
        }
        Ok(())
    }
}

fn in_use_error(host_setup: &HostSetup, what: &str, readers: &[&Reader]) -> UserError {
    let jobs: BTreeSet<&str> = readers.iter().map(|reader| reader.job.as_str()).collect();
    let runs = count(readers.iter().map(|reader| reader.runs).sum::<usize>(), "unfinished run");
    let jobs = Vec::from_iter(jobs);
    UserError::new(
        format!("{what} on {}, under {runs} of {}", place(host_setup), first_few(&jobs, 3)),
        format!(
            "let them finish with `labq wait`, or stop them with `labq cancel {}`; to use both \
             versions at once, declare the new one as another data set, in a folder of its own",
            jobs.join(" ")
        ),
    )
}
