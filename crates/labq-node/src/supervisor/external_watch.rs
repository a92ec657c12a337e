//! Finds the external inputs of a job's runs, and the state in which each run had them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use labq_core::inputs::{INPUTS, Root};
use labq_core::provenance::{
    ExternalHashes, ExternalInput, ExternalInputs, ExternalKind, References, Write, is_cache,
};
use labq_core::{launch, template};
use labq_engine::attempt::{Attempt, HostSubmission};
use labq_store::environments::is_environment;
use labq_store::fingerprints::external::ExternalListing;
use labq_store::{Store, files};

use super::folder_parts::ChangedFolder;
use super::own_programs;
use super::possible_caches::{self, PossibleCaches};
use super::programs::Programs;
use super::write_signs::{WriteSigns, options_in};
use crate::environment::Environment;
use crate::scratch::{self, ScratchFolders, is_shared, names_tools};
use crate::{cache_search, machine};

/// A listing is kept for this many times as long as it took, so that short runs do not each wait.
const KEPT_FACTOR: u32 = 20;
/// A file's times come from a clock that may be this far behind.
const CLOCK_TICK: Duration = Duration::from_millis(10);
/// The most matches of one pattern that a run's record lists.
const MOST_MATCHES: usize = 32;
/// The most paths that a run's record lists as possible caches.
const MOST_POSSIBLE: usize = 200;
/// How the name of a path begins that a pattern has found.
const SCRATCH: &str = "the scratch file ";

/// Tracks the external inputs of one job, over its runs under one supervisor.
#[derive(Debug)]
pub struct ExternalWatch {
    store: Store,
    host: String,
    programs: Programs,
    /// The options and parameters of the current run, each with its value.
    options: Vec<(String, String)>,
    /// The inputs that every run of the job has, by name.
    common: BTreeMap<String, (PathBuf, ExternalKind)>,
    scratch_folders: ScratchFolders,
    listed: BTreeMap<PathBuf, Listed>,
    /// The current run's patterns in scratch folders, each with the paths that it matched before.
    patterns: Vec<(PathBuf, BTreeSet<PathBuf>)>,
    caches_of_run: PossibleCaches,
    /// The possible caches of the packages that the job imports.
    caches_of_packages: PossibleCaches,
    run_began: SystemTime,
    /// The inputs of the current run.
    current: ExternalInputs,
}

/// The latest listing of one path.
#[derive(Debug)]
struct Listed {
    listing: ExternalListing,
    hashes: Option<ExternalHashes>,
    kept_until: Instant,
}

impl Listed {
    fn take(store: &Store, name: &str, path: &Path, kind: ExternalKind) -> Self {
        let began = Instant::now();
        let listing = ExternalListing::take(path, kind);
        let pause: Duration = began.elapsed() * KEPT_FACTOR;
        let hashes = if is_scratch(name, kind) { None } else { listing.hashes(store) };
        Self { hashes, listing, kept_until: Instant::now() + pause }
    }

    fn has_files(&self) -> bool {
        !self.listing.is_empty()
    }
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
        let References { paths, variables, programs, .. } = attempt.references;
        for (name, path) in own_programs::find(programs, environment) {
            common.insert(format!("the program {name}"), (path, ExternalKind::Package));
        }
        // A variable may hold a secret, so it counts only if it is a path that exists.
        let names = variables.iter().map(String::as_str);
        let names = names.filter(|name| environment.may_steer_a_run(name) && !names_tools(name));
        let scratch_folders = ScratchFolders::new(environment, names.clone());
        let names = names.filter(|name| !scratch_folders.has(name));
        let values = names.filter_map(|name| environment.get(name)?.to_str());
        let values = values.filter(|value| value.starts_with('/') && Path::new(value).exists());
        common.extend(named_paths(attempt, paths.iter().map(String::as_str).chain(values)));
        Self {
            store: local_dir.clone(),
            host: submission.owner.host.clone(),
            programs: Programs::of(attempt),
            options: Vec::new(),
            common,
            scratch_folders,
            listed: BTreeMap::new(),
            patterns: Vec::new(),
            caches_of_run: PossibleCaches::default(),
            caches_of_packages: PossibleCaches::default(),
            run_began: SystemTime::now(),
            current: ExternalInputs::new(),
        }
    }

    /// Notes the state of the inputs that a run is about to get.
    pub fn before_run(&mut self, attempt: &Attempt<'_>) {
        let Attempt { job, run, .. } = attempt;
        let value =
            |name: &str| if name == INPUTS { None } else { launch::planned_value(name, job, run) };
        let mut of_command = References::default();
        let mut scratch_folders = self.scratch_folders.clone();
        for (name, text) in job.all_vars() {
            let text = template::fill(text, value);
            if !scratch_folders.offer(name, &text) && !names_tools(name) {
                of_command.add_command(&text);
            }
        }
        self.options.clear();
        for text in job.command().iter().map(|text| template::fill(text, value)) {
            of_command.add_command(&text);
            self.options.extend(options_in(&text));
        }
        // A Python job and `{options}` get the parameters without a placeholder for each.
        for (name, value) in run.params.iter().filter_map(|(name, _)| Some((name, value(name)?))) {
            of_command.add_path(&value);
            self.options.push((name.to_owned(), value));
        }
        let mut inputs = self.common.clone();
        inputs.extend(named_paths(attempt, of_command.paths.iter().map(String::as_str)));
        self.patterns.clear();
        for pattern in attempt.references.patterns.union(&of_command.patterns) {
            let Some(pattern) = scratch_folders.expand(pattern) else { continue };
            let found = scratch::matches(&pattern);
            let own = found.iter().filter(|path| may_be_own(attempt, path)).take(MOST_MATCHES);
            inputs.extend(own.map(|it| (scratch_name(it), (it.clone(), ExternalKind::Path))));
            self.patterns.push((pattern, found.into_iter().collect()));
        }
        self.caches_of_run = PossibleCaches::default();
        self.caches_of_run.add_vague(&[attempt.references, &of_command], &scratch_folders);
        self.run_began = SystemTime::now();
        self.listed.retain(|path, _| inputs.values().any(|(input, _)| input == path));
        self.current.clear();
        for (name, (path, kind)) in inputs {
            self.add(name, path, kind);
        }
    }

    /// Adds the source of a package, for the current run and those after it.
    pub fn add_package(&mut self, name: &str, path: PathBuf, references: &References) {
        self.caches_of_packages.add_package(&path, references, &self.scratch_folders);
        let name = format!("the package {name}");
        self.common.insert(name.clone(), (path.clone(), ExternalKind::Package));
        self.add(name, path, ExternalKind::Package);
    }

    pub fn add_library_caches(&mut self, patterns: Vec<PathBuf>) {
        self.caches_of_packages.extend(patterns);
    }

    fn add(&mut self, name: String, path: PathBuf, kind: ExternalKind) {
        if self.listed.get(&path).is_none_or(|listed| listed.kept_until <= Instant::now()) {
            self.listed.insert(path.clone(), Listed::take(&self.store, &name, &path, kind));
        }
        let hashes = self.listed.get(&path).and_then(|listed| listed.hashes.clone());
        let input = ExternalInput::new(kind, self.host.clone(), path);
        self.current.insert(name, ExternalInput { hashes, ..input });
    }

    /// Returns the run's inputs. Only a run tells whether a path in its code is read or written.
    pub fn after_run(&mut self, attempt: &Attempt<'_>) -> ExternalInputs {
        let mut inputs = std::mem::take(&mut self.current);
        let (mut entries, mut among_inputs) = (ExternalInputs::new(), Vec::new());
        let mut changed = Vec::new();
        let may_be_written = |kind| matches!(kind, ExternalKind::Path | ExternalKind::Dataset);
        for (name, input) in inputs.iter_mut().filter(|(_, it)| may_be_written(it.kind)) {
            let Some(before) = self.listed.get(&input.path) else { continue };
            let after = ExternalListing::take(&input.path, input.kind);
            if input.kind == ExternalKind::Dataset {
                among_inputs.extend(after.new_since(&before.listing));
            } else if before.listing.id() != after.id() {
                changed.push(input.path.clone());
                entries.extend(self.judge_change(name, input, (&before.listing, &after)));
            }
            among_inputs.extend(after.caches);
            if input.path.is_file() && self.has_new_entry(files::parent(&input.path)) {
                among_inputs
                    .extend(cache_search::beside(&input.path, self.programs.text().reused()));
            }
        }
        // A cache that was there all along has no hashes. It stays in the record all the same, so that
        // labq can ask about it after a change.
        inputs.retain(|_, input| {
            input.write.is_some() || self.listed.get(&input.path).is_some_and(Listed::has_files)
        });
        self.listed.retain(|path, _| !changed.contains(path));
        entries.extend(self.possible_caches(attempt, &among_inputs));
        entries.retain(|_, input| input.hashes.is_some() || input.write.is_some());
        entries.extend(inputs);
        entries.extend(self.new_scratch_files(attempt));
        entries
    }

    fn has_new_entry(&self, folder: &Path) -> bool {
        let modified = folder.metadata().and_then(|found| found.modified());
        modified.is_ok_and(|time| time >= self.run_began - possible_caches::CLOCK_LAG)
    }

    /// Returns the paths that the run's patterns match now, and did not match before it.
    fn new_scratch_files(&self, attempt: &Attempt<'_>) -> ExternalInputs {
        let new = self.patterns.iter().flat_map(|(pattern, before)| {
            scratch::matches(pattern)
                .into_iter()
                .filter(|it| !before.contains(it))
                .take(MOST_MATCHES)
        });
        self.scratch_inputs(new.filter(|path| may_be_own(attempt, path)), Write::Created)
    }

    /// Returns the paths at which the run may have left a cache, besides some `among_inputs`.
    fn possible_caches(&self, attempt: &Attempt<'_>, among_inputs: &[PathBuf]) -> ExternalInputs {
        let began = self.run_began;
        let among_inputs =
            among_inputs.iter().flat_map(|it| possible_caches::written_since(it, began));
        let elsewhere = self.caches_of_packages.since(began).chain(self.caches_of_run.since(began));
        let all = among_inputs.chain(elsewhere.filter(|path| may_be_own(attempt, path)));
        self.scratch_inputs(all.take(MOST_POSSIBLE), Write::Possible)
    }

    fn scratch_inputs(&self, paths: impl Iterator<Item = PathBuf>, write: Write) -> ExternalInputs {
        let input = |path: PathBuf| {
            let input = ExternalInput::new(ExternalKind::Path, self.host.clone(), path);
            (scratch_name(&input.path), ExternalInput { write: Some(write), ..input })
        };
        paths.map(input).collect()
    }

    /// Notes in an input whether the run has written it, and returns its parts if it is a folder.
    fn judge_change(
        &self,
        name: &str,
        input: &mut ExternalInput,
        (before, after): (&ExternalListing, &ExternalListing),
    ) -> ExternalInputs {
        if is_scratch(name, input.kind) {
            input.write = Some(if before.is_empty() { Write::Created } else { Write::Changed });
            return ExternalInputs::new();
        }
        let options = self.options.iter().filter(|(_, value)| value == name);
        let options = options.map(|(option, _)| option.as_str()).collect();
        let signs = WriteSigns { text: self.programs.text(), root: &input.path, options };
        input.write = signs.write_between("".as_ref(), (before, after), &self.store);
        if input.write.is_none() || !input.path.is_dir() {
            return ExternalInputs::new();
        }
        // Only their times tell which of very many files have changed.
        let began = self.run_began - CLOCK_TICK;
        let split = if signs.is_for_outputs() { None } else { after.split_at(began) };
        let listings = split.as_ref().map_or((before, after), |(old, all)| (old, all));
        let folder = ChangedFolder::new(listings, &signs, &self.store);
        if input.write == Some(Write::Changed) {
            input.write = folder.write();
        }
        let parts = if input.write.is_some() { folder.parts(input) } else { Vec::new() };
        if input.write == Some(Write::Changed) {
            input.hashes_after = after.hashes(&self.store);
        }
        parts.into_iter().map(|(part, input)| (format!("{name}/{part}"), input)).collect()
    }
}

/// Whether a path is a cache, or a pattern has found it among other programs' files. It is then no
/// input, and is watched only so that a later run does not find what this one wrote there.
fn is_scratch(written: &str, kind: ExternalKind) -> bool {
    // Data may lie deeper in a folder with such a name, as on a disk at `/ssd_cache`.
    let path = Path::new(written);
    let is_named_cache = path.file_name().is_some_and(|name| is_cache(name.as_ref()))
        || path.parent().is_some_and(|folder| folder.ends_with(".cache"));
    kind == ExternalKind::Path && (written.starts_with(SCRATCH) || is_named_cache)
}

fn scratch_name(path: &Path) -> String {
    format!("{SCRATCH}{}", path.display())
}

/// Returns those of some paths that may be data, and that labq knows in no other way.
fn named_paths<'a>(
    attempt: &Attempt<'_>,
    written: impl Iterator<Item = &'a str>,
) -> Vec<(String, (PathBuf, ExternalKind))> {
    let paths = written.filter(|it| !is_shared(it)).map(|it| (it, machine::expand(it)));
    let own = paths.filter(|(_, path)| may_be_own(attempt, path));
    own.map(|(written, path)| (written.to_owned(), (path, ExternalKind::Path))).collect()
}

/// Whether a path is neither an environment, nor one that labq knows in another way.
fn may_be_own(attempt: &Attempt<'_>, path: &Path) -> bool {
    let HostSubmission { submission, store, local_dir, .. } = attempt.host_submission;
    let links = submission.code.links.iter().map(|link| submission.root.join(link));
    let holds_batches = attempt.job.each.as_ref().is_some_and(|each| {
        each.root == Root::Absolute && Path::new("/").join(&each.glob).starts_with(path)
    });
    let mut known = [store.state(), store.runs(), local_dir.state()]
        .into_iter()
        .chain(submission.data.values().cloned())
        .chain(links);
    let is_known = holds_batches
        || machine::expand("~").starts_with(path)
        || submission.root.starts_with(path)
        || known.any(|known| path.starts_with(&known) || known.starts_with(path));
    !is_known && !path.ancestors().any(is_environment)
}
