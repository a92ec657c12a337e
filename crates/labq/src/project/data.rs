//! The project's data sets: where they are here, and which of them a job uses.

use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::data::{Dataset, DatasetSpec, DatasetSpecs, Locations};
use labq_core::host::LOCAL_TARGET;
use labq_core::inputs::Root;
use labq_core::job::{Job, Sweep};
use labq_core::rewrite::rewrite;
use labq_core::text::suggest;
use labq_store::Store;
use labq_store::files::{self, limits};

use super::Project;
use crate::failure::{Result, refuse};
use crate::ui;

impl Project {
    /// Returns the path of each data set that has one on this machine.
    pub fn data(&self) -> Locations {
        let sets = self.config.data.iter();
        sets.filter_map(|(name, set)| Some((name.clone(), self.local_path(name, set)?))).collect()
    }

    fn local_path(&self, name: &str, set: &Dataset) -> Option<PathBuf> {
        let written = set.on.get(LOCAL_TARGET).or(set.path.as_ref());
        match written {
            Some(path) => Some(self.resolve(path)),
            None if set.writable => Some(Store::unchecked_at(&self.root).data().join(name)),
            None => None,
        }
    }

    /// Returns a data set's path relative to the project, if it lies in there.
    fn path_in_project(&self, set: &Dataset) -> Option<PathBuf> {
        let path = self.resolve(set.path.as_ref()?).strip_prefix(&self.root).ok()?.to_owned();
        if path.file_name().is_some() && !path.starts_with("..") { Some(path) } else { None }
    }

    /// Returns the paths in the project that are data sets.
    pub fn dataset_paths(&self) -> Vec<PathBuf> {
        self.config.data.values().filter_map(|set| self.path_in_project(set)).collect()
    }

    /// Returns whether a job names a data set: by its placeholder, in `stage`, or through `each`.
    fn is_named_by(&self, sweep: &Sweep, name: &str, set: &Dataset) -> bool {
        let has_inputs =
            sweep.job.each.as_ref().zip(self.path_in_project(set)).is_some_and(|(each, inside)| {
                each.root == Root::Project && Path::new(&each.glob).starts_with(inside)
            });
        let is_staged = sweep.stage.iter().flatten().any(|staged| staged == name);
        has_inputs || is_staged || sweep.job.uses_dataset(name)
    }

    fn is_named_by_any(&self, name: &str, set: &Dataset) -> bool {
        self.config.sweeps.iter().any(|sweep| self.is_named_by(sweep, name, set))
    }

    /// Sets which data sets a job uses and stages. A set that no job names can only be meant for
    /// its path in the project, or for a manifest.
    pub fn bind_data(&self, sweep: &mut Sweep) {
        let (mut used, mut staged) = (Vec::new(), Vec::new());
        for (name, set) in &self.config.data {
            let is_reached = !set.rewrite.is_empty()
                || (self.path_in_project(set).is_some()
                    && (set.writable || set.stage || !set.on.is_empty()));
            let is_named = self.is_named_by(sweep, name, set);
            if is_named || (is_reached && !self.is_named_by_any(name, set)) {
                let can_follow = sweep.job.uses_dataset(name) || !set.rewrite.is_empty();
                let is_staged =
                    sweep.stage.as_ref().map_or(set.stage, |names| names.contains(name));
                if is_staged && can_follow {
                    staged.push(name.clone());
                }
                used.push(name.clone());
            }
        }
        sweep.job.data = used;
        sweep.job.staged = staged;
    }

    /// Returns the data sets that a target needs for these jobs. Sets that no job names go along
    /// with `links`.
    pub fn datasets(&self, jobs: &[&Job], links: &[String], target: &str) -> Result<DatasetSpecs> {
        let mut datasets = DatasetSpecs::new();
        for (name, set) in &self.config.data {
            let goes_along = self.path_in_project(set).is_some_and(|inside| {
                let is_linked =
                    links.iter().any(|link| inside != Path::new(link) && inside.starts_with(link));
                is_linked
                    || (inside.starts_with("data") && jobs.iter().any(|job| job.calls_python()))
            });
            match jobs.iter().find(|job| job.data.contains(name)) {
                Some(job) => {
                    let dataset = self.dataset(name, target)?;
                    self.check(&job.name, name, &dataset, target)?;
                    datasets.insert(name.clone(), dataset);
                }
                None if goes_along && !self.is_named_by_any(name, set) => {
                    datasets.insert(
                        name.clone(),
                        DatasetSpec { is_needed: false, ..self.dataset(name, target)? },
                    );
                }
                None => {}
            }
        }
        Ok(datasets)
    }

    /// Returns what a target must know of one data set.
    pub fn dataset(&self, name: &str, target: &str) -> Result<DatasetSpec> {
        let sets = &self.config.data;
        let Some(set) = sets.get(name) else {
            return refuse(
                format!("there is no data set `{name}`"),
                suggest(name, sets.keys().map(String::as_str)),
            );
        };
        let written = self.local_path(name, set);
        let local =
            written.as_ref().map(|path| path.canonicalize().unwrap_or_else(|_| path.clone()));
        let is_outside = local.as_ref().is_some_and(|local| {
            !local.starts_with(&self.root) || local.iter().any(|part| part == "..")
        });
        // A path that means nothing here is meant for the hosts.
        let is_for_hosts =
            is_outside && !set.writable && local.as_ref().is_some_and(|local| !local.exists());
        let target_path = if target == LOCAL_TARGET {
            None
        } else if is_for_hosts {
            self.configured_path_on(set, target).or_else(|| set.path.clone())
        } else {
            self.configured_path_on(set, target)
        };
        let mut dataset = DatasetSpec {
            project_path: self.path_in_project(set),
            is_outside,
            nested: self.nested_in(set),
            target_path,
            writable: set.writable,
            is_needed: true,
            origins: self.origins(set, written.iter().chain(&local)),
            submitter_path: local,
            ..DatasetSpec::default()
        };
        for manifest in set.rewrite.iter().map(|path| Path::new(path.trim_start_matches("./"))) {
            let in_set = dataset
                .project_path
                .as_ref()
                .and_then(|inside| manifest.strip_prefix(inside).ok())
                .unwrap_or(manifest);
            let is_in_set = dataset
                .submitter_path
                .as_ref()
                .is_some_and(|local| files::under(local, in_set).is_file());
            if !is_in_set && self.root.join(manifest).is_file() {
                dataset.code_manifests.push(manifest.to_owned());
            } else {
                dataset.manifests.push(in_set.to_owned());
            }
        }
        Ok(dataset)
    }

    /// Returns the path of `inner` within `outer`, if it lies in there.
    fn within(&self, inner: &Dataset, outer: &Dataset) -> Option<PathBuf> {
        let inner = self.resolve(inner.path.as_ref()?);
        let outer = self.resolve(outer.path.as_ref()?);
        Some(inner.strip_prefix(outer).ok()?.to_owned())
    }

    /// Returns the path at which a remote target already has a data set, as written.
    pub fn path_on(&self, name: &str, target: &str) -> Option<String> {
        self.dataset(name, target).ok()?.target_path
    }

    /// Returns a data set's configured path on a target. A set that lies in another is wherever the
    /// target has that one.
    fn configured_path_on(&self, set: &Dataset, target: &str) -> Option<String> {
        let through = |outer: &Dataset| {
            Some(files::under(outer.on.get(target)?.as_ref(), &self.within(set, outer)?))
        };
        let inherited = || self.config.data.values().find_map(through);
        set.on.get(target).cloned().or_else(|| Some(inherited()?.to_string_lossy().into_owned()))
    }

    /// Returns the manifests and writable data sets of other sets that lie in this one.
    fn nested_in(&self, set: &Dataset) -> Vec<PathBuf> {
        let mut nested = Vec::new();
        for inner in self.config.data.values().filter(|inner| !std::ptr::eq(*inner, set)) {
            let Some(path) = self.within(inner, set) else { continue };
            nested.extend(inner.rewrite.iter().map(|manifest| path.join(manifest)));
            if inner.writable {
                nested.push(path);
            }
        }
        nested
    }

    /// Returns every way in which a manifest may spell the set's folder.
    fn origins<'a>(&self, set: &Dataset, here: impl Iterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
        let elsewhere =
            set.origin.iter().chain(set.on.values()).filter(|path| path.starts_with('/'));
        let mut origins: Vec<PathBuf> =
            here.cloned().chain(elsewhere.map(|path| self.resolve(path))).collect();
        origins.extend(set.origin.as_ref().map(|path| self.resolve(path)));
        // A home folder is often reached through a link.
        let home = self.resolve("~");
        let real = home.canonicalize().unwrap_or_else(|_| home.clone());
        let linked: Vec<PathBuf> = origins
            .iter()
            .filter_map(|path| Some(files::under(&home, path.strip_prefix(&real).ok()?)))
            .collect();
        origins.extend(linked);
        origins.sort();
        origins.dedup();
        origins
    }

    /// Refuses a set that is to come from this machine, and is not here.
    pub fn check(
        &self,
        user: &str,
        name: &str,
        dataset: &DatasetSpec,
        target: &str,
    ) -> Result<(), UserError> {
        let missing = |what: String, help: String| {
            Err(UserError::new(format!("{user} uses {{data.{name}}}, and {what}"), help))
        };
        match &dataset.submitter_path {
            _ if dataset.target_path.is_some() || dataset.writable => Ok(()),
            None => missing(
                format!("it has no place on {target}"),
                format!(
                    "add `path` or `on.{target}` under [data.{name}], or choose a target with --on"
                ),
            ),
            Some(local) if !local.exists() => missing(
                format!("{} does not exist", local.display()),
                format!("put the data there, or correct `path` under [data.{name}]"),
            ),
            Some(local) => match dataset
                .manifests
                .iter()
                .find(|path| !files::under(local, path).is_file())
            {
                Some(path) => missing(
                    format!("its manifest {} is neither in it nor in the project", path.display()),
                    format!("correct `rewrite` under [data.{name}]"),
                ),
                None => Ok(()),
            },
        }
    }

    /// Returns warnings about manifests and staging that have no effect. It also refuses a manifest
    /// that is not text.
    pub fn data_warnings(&self, jobs: &[&Job], datasets: &DatasetSpecs) -> Result<Vec<String>> {
        let all = datasets.values().flat_map(|dataset| &dataset.origins);
        let moves = all.map(|origin| (origin.clone(), origin.clone())).collect();
        let mut warnings = Vec::new();
        for (name, dataset) in datasets {
            let in_set = dataset
                .submitter_path
                .iter()
                .flat_map(|local| dataset.manifests.iter().map(|path| files::under(local, path)));
            for path in in_set
                .chain(dataset.code_manifests.iter().map(|path| self.root.join(path)))
                .filter(|path| path.is_file())
            {
                if rewrite(&path, &files::read_limited(&path, limits::MANIFEST)?, &moves)?.1 == 0 {
                    warnings.push(format!(
                        "{} has no path that leads into {name}, so nothing in it is \
                         rewritten; if it was made when the data lay elsewhere, name that \
                         folder in `origin`",
                        ui::path(&path)
                    ));
                }
            }
            let is_out_of_reach =
                self.config.data.get(name).is_some_and(|set| set.stage && set.rewrite.is_empty());
            if is_out_of_reach
                && jobs.iter().any(|job| job.data.contains(name) && !job.uses_dataset(name))
            {
                warnings.push(format!(
                    "{name} is not staged, since only {{data.{name}}} would lead a \
                     program to the copy"
                ));
            }
        }
        Ok(warnings)
    }
}
