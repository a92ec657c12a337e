//! Lists the files outside a project that may be a job's caches, before any run has started.

use std::path::{Path, PathBuf};

use labq_core::provenance::{References, Reused, is_cache};
use labq_store::environments::is_environment;
use labq_store::own_files::{self, OwnFile};
use serde::{Deserialize, Serialize};

use crate::environment::Environment;
use crate::scratch::{self, ScratchFolders, is_shared, names_tools};
use crate::{library_caches, machine};

/// Where to look on one machine, and what for.
#[derive(Debug, Serialize, Deserialize)]
pub struct CacheSearch {
    /// The files and folders that the job is known to use there.
    pub paths: Vec<PathBuf>,
    /// What its text names, which each machine expands in its own way.
    pub references: References,
    pub reused: Reused,
    /// Whether to list what Hugging Face's `datasets` has computed.
    pub includes_datasets: bool,
    /// The folders above this one hold other projects too, and are not searched.
    pub project: PathBuf,
}

impl CacheSearch {
    /// Whether it names no place, so that no host need be asked.
    pub fn is_empty(&self) -> bool {
        let References { paths, patterns, variables, .. } = &self.references;
        [paths, patterns, variables].iter().all(|it| it.is_empty())
            && self.paths.is_empty()
            && !self.includes_datasets
    }

    pub fn run(&self) -> Vec<OwnFile> {
        let environment = Environment::own();
        let mut paths = self.named_paths(&environment);
        paths.retain(|path| self.may_be_the_jobs_own(path));
        paths.extend(self.paths.iter().cloned());
        if self.includes_datasets {
            let patterns = library_caches::computed_by_datasets(&environment);
            paths.extend(patterns.iter().flat_map(|it| scratch::matches(it)));
        }
        own_files::nearest(paths, |inside, path| is_cache(inside) || self.reused.has(inside, path))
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
        !machine::expand("~").starts_with(path)
            && !self.project.starts_with(path)
            && !path.ancestors().any(is_environment)
    }
}
