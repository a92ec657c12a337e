//! Lists the files outside a project that may be a job's caches, before any run has started.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use labq_core::provenance::{References, Reused, is_cache, plain_data_set_name};
use labq_store::environments::is_environment;
use labq_store::files;
use labq_store::own_files::{self, OwnFile};
use serde::{Deserialize, Serialize};

use crate::environment::Environment;
use crate::scratch::{self, ScratchFolders, is_shared, names_tools};
use crate::{library_caches, machine};

/// How far below a searched folder its name alone makes a file a cache. Deeper down, a shared folder
/// holds other projects.
const NAMED_DEPTH: usize = 2;
/// The most entries that are looked at beside one input.
const MOST_NEIGHBOURS: usize = 200_000;

/// Where to look on one machine, and what for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CacheSearch {
    /// The files and folders that the job is known to use there.
    pub paths: Vec<PathBuf>,
    /// What its text names, which each machine expands in its own way.
    pub references: References,
    pub reused: Reused,
    /// The data sets of which to list what Hugging Face's `datasets` has computed.
    pub data_set_names: BTreeSet<String>,
    /// The folders above this one hold other projects too, and are not searched.
    pub project: PathBuf,
}

impl CacheSearch {
    /// Whether it names no place, so that no host need be asked.
    pub fn is_empty(&self) -> bool {
        let References { paths, patterns, variables, .. } = &self.references;
        [paths, patterns, variables, &self.data_set_names].iter().all(|it| it.is_empty())
            && self.paths.is_empty()
    }

    pub fn run(&self) -> Vec<OwnFile> {
        let environment = Environment::own();
        let mut paths = self.named_paths(&environment);
        paths.extend(self.paths.iter().cloned());
        paths.retain(|path| self.may_be_the_jobs_own(path));
        let inputs = BTreeSet::from_iter(paths.iter().filter(|it| it.is_file()).cloned());
        paths.extend(inputs.iter().flat_map(|it| beside(it, &self.reused)));
        if !self.data_set_names.is_empty() {
            let patterns = library_caches::computed_by_datasets(&environment);
            let computed = patterns.iter().flat_map(|it| scratch::matches(it));
            paths.extend(computed.filter(|it| self.is_of_own_data_set(it)));
        }
        own_files::nearest(paths, |inside, path| {
            (is_cache(inside) && inside.iter().count() <= NAMED_DEPTH + 1)
                || self.reused.may_make(inside, path)
        })
    }

    fn named_paths(&self, environment: &Environment) -> Vec<PathBuf> {
        let References { paths, patterns, variables, .. } = &self.references;
        let names = variables.iter().map(String::as_str);
        let names = names.filter(|name| environment.may_steer_a_run(name) && !names_tools(name));
        let scratch_folders = ScratchFolders::new(environment, names.clone());
        let names = names.filter(|name| !scratch_folders.has(name));
        let values = names.filter_map(|name| environment.get(name)?.to_str());
        let whole = paths.iter().map(String::as_str).chain(values.filter(|it| it.starts_with('/')));
        let patterns = patterns.iter().filter_map(|it| scratch_folders.expand(it));
        let matches = patterns.flat_map(|it| scratch::matches(&it));
        whole.filter(|it| !is_shared(it)).map(machine::expand).chain(matches).collect()
    }

    fn may_be_the_jobs_own(&self, path: &Path) -> bool {
        let Ok(real) = path.canonicalize() else { return false };
        let lies_above =
            |folder: &Path| folder.canonicalize().is_ok_and(|it| it.starts_with(&real));
        !lies_above(&machine::expand("~"))
            && !lies_above(&self.project)
            && !real.ancestors().any(is_environment)
    }

    /// `datasets` keeps its files in `OWNER___NAME/CONFIG/VERSION/`, or one folder deeper.
    fn is_of_own_data_set(&self, file: &Path) -> bool {
        let mut folders = file.iter().rev().skip(3).take(2).map(|it| it.to_string_lossy());
        folders.any(|it| self.data_set_names.contains(&plain_data_set_name(&it)))
    }
}

/// Returns the paths beside an input file at which a job may keep what it has made of that file.
pub fn beside(input: &Path, reused: &Reused) -> Vec<PathBuf> {
    let stem = input.file_stem().unwrap_or_default().as_encoded_bytes();
    let may_be_made = |path: &PathBuf| {
        let name = Path::new(path.file_name().unwrap_or_default());
        path != input
            && (name.as_os_str().as_encoded_bytes().starts_with(stem) || reused.makes(name, path))
    };
    let entries = files::parent(input).read_dir().into_iter().flatten().flatten();
    entries.take(MOST_NEIGHBOURS).map(|it| it.path()).filter(may_be_made).collect()
}
