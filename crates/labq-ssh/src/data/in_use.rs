//! Which data on a host belongs to unfinished runs, so that no push may change it.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::inputs::{self, Each};
use labq_core::remote::{HostSetup, SharedFs};
use labq_core::run::RunProgress;
use labq_core::submission::{Entry, SubmittedJob};
use labq_core::text::{count, first_few, printable};
use labq_store::dataset::Pattern;
use labq_store::{Result, Store, ledger};

use super::place;
use super::plan::Alteration;
use crate::PrepareRequest;
use labq_engine::client::RemoteSubmission;

/// The data of all unfinished runs that share a host's folders. All paths are the host's.
pub(super) struct DataInUse {
    readers: Vec<Reader>,
    /// The `each` of those jobs, and of the jobs that are being submitted.
    all_inputs: Vec<InputFiles>,
    /// Where the project's data sets would lie if they were sent.
    declared: HashSet<PathBuf>,
}

/// One job of one submission that has unfinished runs.
struct Reader {
    job: String,
    runs: usize,
    /// The data sets that it gets.
    sets: Vec<PathBuf>,
    /// The paths in the project that lead to those, each with the set's place.
    set_links: Vec<(PathBuf, PathBuf)>,
    /// What is linked into its copies of the code.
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

    /// The input that this file is, or lies in.
    fn input_of<'a>(&self, file: &'a Path) -> Option<&'a Path> {
        file.ancestors().find(|path| {
            let relative = path.strip_prefix(&self.folder);
            relative.is_ok_and(|relative| self.pattern.matches(relative, *path != file))
        })
    }

    fn is_among_them(&self, file: &Path) -> bool {
        file.starts_with(self.folder.join(&self.pattern.base))
    }
}

impl Reader {
    /// `None` if the job has no unfinished run that is or could come to be on that host.
    fn new(
        watch: &RemoteSubmission,
        host_setup: &HostSetup,
        submitted: &SubmittedJob,
    ) -> Result<Option<Self>> {
        let (job, submission) = (&submitted.job, &watch.submission);
        let is_unfinished = |run: &RunProgress| {
            run.state.is_live() && watch.remote.involves(host_setup.name(), run, |_| false)
        };
        let mut indexes: Vec<u32> = submitted.runs.clone().collect();
        indexes.retain(|&index| watch.progress.get(index as usize).is_some_and(is_unfinished));
        if indexes.is_empty() {
            return Ok(None);
        }

        let (mut sets, mut set_links) = (Vec::new(), Vec::new());
        for (name, dataset) in &submission.datasets {
            let Some(place) = host_setup.data.get(name) else { continue };
            if job.data.contains(name) || !dataset.is_needed {
                sets.push(place.clone());
                let link =
                    dataset.project_path.as_ref().map(|inside| host_setup.project.join(inside));
                set_links.extend(link.map(|link| (link, place.clone())));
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
                let params = watch.runs.get(index)?.params;
                unfinished.extend(
                    inputs::batch_files(&params).iter().map(|name| files.folder.join(name)),
                );
            }
            batches = Some((files, unfinished));
        }
        let (job, runs) = (job.name.clone(), indexes.len());
        Ok(Some(Self { job, runs, sets, set_links, links, batches }))
    }
}

impl DataInUse {
    /// Goes by the ledger, which is as fresh as this command's last contact with the hosts.
    pub fn find(store: &Store, order: &PrepareRequest<'_>, own: &HostSetup) -> Result<Self> {
        let mut readers = Vec::new();
        for number in ledger::numbers(store)? {
            let Ok(Entry::Submit(submission)) = ledger::read_entry(store, number) else { continue };
            let Some(mut watch) = RemoteSubmission::open(store, number, *submission)? else {
                continue;
            };
            watch.refresh()?;
            // Of the hosts on a drive, any one stands for all.
            let host_setups = &watch.remote.host_setups;
            let on_drive = || host_setups.iter().find(|host_setup| host_setup.store == own.store);
            let same_host =
                host_setups.iter().find(|host_setup| host_setup.local_dir == own.local_dir);
            if let Some(host_setup) = same_host.or_else(on_drive) {
                for submitted in &watch.submission.jobs {
                    readers.extend(Reader::new(&watch, host_setup, submitted)?);
                }
            }
        }
        let new_jobs = order.jobs.iter().flat_map(|job| &job.each);
        let mut all_inputs: Vec<_> =
            new_jobs.filter_map(|each| InputFiles::new(each, own)).collect();
        all_inputs.extend(readers.iter().flat_map(|r| &r.batches).map(|(files, _)| files.clone()));
        let declared = order.declared.iter().map(|inside| own.project.join(inside)).collect();
        Ok(Self { readers, all_inputs, declared })
    }

    /// Whether one of these runs could notice.
    fn concerns(&self, reader: &Reader, file: &Path, alteration: Alteration) -> bool {
        let is_added = alteration == Alteration::Added;
        if let Some((files, unfinished)) = &reader.batches {
            if let Some(input) = files.input_of(file) {
                return unfinished.contains(input);
            }
            // Such as the index of a new input.
            if is_added && files.is_among_them(file) {
                return false;
            }
        }
        if reader.sets.iter().any(|set| file.starts_with(set)) {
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

    pub fn has(&self, file: &Path) -> bool {
        self.readers.iter().any(|reader| self.concerns(reader, file, Alteration::Changed))
    }

    /// Refuses alterations below `root` that unfinished runs could notice.
    pub fn check(
        &self,
        host_setup: &HostSetup,
        title: &str,
        root: &Path,
        alterations: &[(&Path, Alteration)],
    ) -> Result<(), UserError> {
        let (mut readers, mut files) = (Vec::new(), BTreeSet::new());
        for reader in &self.readers {
            let mut noticed = alterations
                .iter()
                .filter(|(path, alteration)| self.concerns(reader, &root.join(path), *alteration))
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
        Err(refusal(host_setup, &format!("sending {title} would change {names}"), &readers))
    }

    /// Refuses to lead a set's path in the project to another place than unfinished runs have it.
    pub fn check_links(
        &self,
        order: &PrepareRequest<'_>,
        host_setup: &HostSetup,
    ) -> Result<(), UserError> {
        if order.shared_fs() == SharedFs::HostsAndClient {
            return Ok(());
        }
        let is_redirected = |(link, old): &&(PathBuf, PathBuf)| {
            let Ok(inside) = link.strip_prefix(&host_setup.project) else { return false };
            let mut datasets = order.datasets.iter();
            match datasets.find(|(_, dataset)| dataset.project_path.as_deref() == Some(inside)) {
                Some((name, _)) => host_setup.data.get(name).is_some_and(|new| new != old),
                None => link != old && !self.declared.contains(link),
            }
        };
        for reader in &self.readers {
            if let Some((link, _)) = reader.set_links.iter().find(is_redirected) {
                let inside = link.strip_prefix(&host_setup.project).unwrap_or(link).display();
                let what = format!("labq.toml now puts other data at {inside}");
                return Err(refusal(host_setup, &what, &[reader]));
            }
        }
        Ok(())
    }
}

fn refusal(host_setup: &HostSetup, what: &str, readers: &[&Reader]) -> UserError {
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
