//! Finds the external inputs of a job's runs, and the state in which each run had them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use labq_core::inputs::Root;
use labq_core::launch;
use labq_core::provenance::{
    ExternalHashes, ExternalInput, ExternalInputs, ExternalKind, References, command_text,
    file_naming_text, is_cache,
};
use labq_engine::attempt::{Attempt, HostSubmission};
use labq_store::Store;
use labq_store::environments::is_environment;
use labq_store::fingerprints::external::ExternalListing;

use crate::environment::Environment;
use crate::machine;

/// The folders of the system and of temporary files, which hold nobody's data.
const SYSTEM_FOLDERS: [&str; 17] = [
    "/bin",
    "/cvmfs",
    "/dev",
    "/etc",
    "/lib",
    "/lib64",
    "/private",
    "/proc",
    "/run",
    "/sbin",
    "/sys",
    "/tmp",
    "/usr",
    "/var/folders",
    "/var/log",
    "/var/run",
    "/var/tmp",
];

/// A listing is kept for this many times as long as it took, so that short runs do not each wait.
const KEPT_FACTOR: u32 = 20;

/// Tracks the external inputs of one job, over its runs under one supervisor.
#[derive(Debug)]
pub struct ExternalWatch {
    store: Store,
    host: String,
    /// The inputs that every run of the job has, by name.
    common: BTreeMap<String, (PathBuf, ExternalKind)>,
    listed: BTreeMap<PathBuf, Listed>,
    /// The inputs of the current run.
    current: ExternalInputs,
}

/// The latest listing of one path.
#[derive(Debug)]
struct Listed {
    id: String,
    hashes: Option<ExternalHashes>,
    kept_until: Instant,
    /// Whether it has changed under a run.
    is_output: bool,
}

impl ExternalWatch {
    pub fn new(attempt: &Attempt<'_>, environment: &Environment) -> Self {
        let HostSubmission { submission, local_dir, .. } = attempt.host_submission;
        let job = attempt.job;
        let mut common = BTreeMap::new();
        for name in &job.data {
            // New files of a job's `each` add runs, and change no result.
            let has_batches =
                job.each.as_ref().is_some_and(|each| each.root == Root::Data(name.clone()));
            if let Some((set, path)) = submission.datasets.get(name).zip(submission.data.get(name))
                && set.target_path.is_some()
                && !set.writable
                && !has_batches
            {
                common.insert(format!("{{data.{name}}}"), (path.clone(), ExternalKind::Dataset));
            }
        }
        if let Some(image) = job.env.container.as_ref().and_then(|it| it.image.as_ref()) {
            let image = launch::fill_data(image, &submission.data);
            let path = machine::expand_in(&image, &submission.root, environment);
            let name = "the container's image".to_owned();
            common.extend(path.ok().map(|path| (name, (path, ExternalKind::Image))));
        }
        common.extend(named_paths(attempt, attempt.references));
        Self {
            store: local_dir.clone(),
            host: submission.owner.host.clone(),
            common,
            listed: BTreeMap::new(),
            current: ExternalInputs::new(),
        }
    }

    /// Notes the state of the inputs that a run is about to get.
    pub fn before_run(&mut self, attempt: &Attempt<'_>) {
        let mut of_command = References::default();
        of_command.add_command(&command_text(&file_naming_text(attempt.job), &attempt.run.params));
        let mut inputs = self.common.clone();
        inputs.extend(named_paths(attempt, &of_command));
        self.listed.retain(|path, _| inputs.values().any(|(input, _)| input == path));
        self.current.clear();
        for (name, (path, kind)) in inputs {
            self.add(name, path, kind);
        }
    }

    /// Adds the source of a package, for the current run and those after it.
    pub fn add_package(&mut self, name: &str, path: PathBuf) {
        let name = format!("the package {name}");
        self.common.insert(name.clone(), (path.clone(), ExternalKind::Package));
        self.add(name, path, ExternalKind::Package);
    }

    fn add(&mut self, name: String, path: PathBuf, kind: ExternalKind) {
        let is_kept = |listed: &Listed| listed.is_output || Instant::now() < listed.kept_until;
        if !self.listed.get(&path).is_some_and(is_kept) {
            let began = Instant::now();
            let listing = ExternalListing::take(&path, kind);
            let kept_until = kept_until(began.elapsed());
            let (id, hashes) = (listing.id(), listing.hashes(&self.store));
            self.listed.insert(path.clone(), Listed { id, hashes, kept_until, is_output: false });
        }
        let hashes = self.listed.get(&path).and_then(|listed| listed.hashes.clone());
        self.current.insert(name, ExternalInput { kind, host: self.host.clone(), path, hashes });
    }

    /// Returns the run's inputs. Only a run tells whether a path in its code is read or written.
    pub fn after_run(&mut self) -> ExternalInputs {
        let mut inputs = std::mem::take(&mut self.current);
        inputs.retain(|_, input| {
            let Some(listed) = self.listed.get_mut(&input.path) else { return false };
            if input.kind == ExternalKind::Path && !listed.is_output {
                let began = Instant::now();
                listed.is_output = ExternalListing::take(&input.path, input.kind).id() != listed.id;
                listed.kept_until = kept_until(began.elapsed());
            }
            if listed.is_output {
                input.hashes = None;
            }
            listed.is_output || input.hashes.is_some()
        });
        inputs
    }
}

fn kept_until(listing_time: Duration) -> Instant {
    Instant::now() + listing_time * KEPT_FACTOR
}

/// Returns the paths among some references that may be data, and that labq knows in no other way.
fn named_paths(
    attempt: &Attempt<'_>,
    references: &References,
) -> Vec<(String, (PathBuf, ExternalKind))> {
    let HostSubmission { submission, store, local_dir, .. } = attempt.host_submission;
    let is_known = |path: &Path| {
        let links = submission.code.links.iter().map(|link| submission.root.join(link));
        let holds_batches = attempt.job.each.as_ref().is_some_and(|each| {
            each.root == Root::Absolute && Path::new("/").join(&each.glob).starts_with(path)
        });
        let mut known = [store.state(), store.runs(), local_dir.state()]
            .into_iter()
            .chain(submission.data.values().cloned())
            .chain(links);
        holds_batches
            || machine::expand("~").starts_with(path)
            || submission.root.starts_with(path)
            || known.any(|known| path.starts_with(&known) || known.starts_with(path))
    };
    let mut paths = Vec::new();
    for written in &references.paths {
        let is_system = SYSTEM_FOLDERS.iter().any(|folder| Path::new(written).starts_with(folder));
        if is_system || is_cache(written.as_ref()) {
            continue;
        }
        let path = machine::expand(written);
        if !is_known(&path) && !path.ancestors().any(is_environment) {
            paths.push((written.clone(), (path, ExternalKind::Path)));
        }
    }
    paths
}
