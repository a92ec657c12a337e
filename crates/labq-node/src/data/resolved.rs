//! A job's data as its runs get it: staged if the job asks for that, and with rewritten manifests.

use std::fs::File;
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::UserError;
use labq_core::data::{self, DatasetSpec, Locations};
use labq_core::job::Job;
use labq_core::rewrite::{PathMoves, rewrite};
use labq_core::submission::Submission;
use labq_store::files;
use labq_store::work_copy::WorkCopy;
use labq_store::{Result, Store, dataset, snapshot};

use super::cache::{Cache, Original, Pause, Staged};

/// The paths at which a job's runs read their data.
#[derive(Debug, Default)]
pub struct ResolvedData {
    pub locations: Locations,
    /// Paths in the project, each with the file that a run gets in its place.
    pub substitutes: Vec<(PathBuf, PathBuf)>,
    pub warning: Option<String>,
    /// The locks that keep the staged copies from being evicted.
    locks: Vec<File>,
}

/// Prepares the data of a submission's jobs on this host.
pub struct DataResolver<'a> {
    /// The submission as this host sees it.
    pub submission: &'a Submission,
    pub local_dir: &'a Store,
    pub say: &'a dyn Fn(&str),
}

impl DataResolver<'_> {
    /// Stages a job's data and rewrites its manifests. Returns `None` if it was told to stop.
    pub fn dataset(&self, job: &Job, pause: Pause<'_>) -> Result<Option<ResolvedData>> {
        let Submission { data, datasets, .. } = self.submission;
        let mut resolved = ResolvedData { locations: data.clone(), ..ResolvedData::default() };
        let used = || {
            job.data.iter().filter_map(|name| Some((name, datasets.get(name)?, data.get(name)?)))
        };
        for (name, dataset, path) in used().filter(|(name, ..)| job.staged.contains(name)) {
            let original =
                Original { name, path, manifests: &dataset.manifests, origins: &dataset.origins };
            match self.stage(&original, pause) {
                Staged::Stopped => return Ok(None),
                Staged::Copy(copy, lock) => {
                    resolved.locations.insert(name.clone(), copy);
                    resolved.locks.push(lock);
                }
                Staged::Unavailable(reason) => {
                    resolved.warning = Some(format!("{name} was read in place, since {reason}"))
                }
            }
        }
        let moves = data::moves(datasets, data, &resolved.locations);
        for (name, dataset, _) in used() {
            resolved.substitutes.extend(self.rewrite_code_manifests(dataset, &moves)?);
            // What jobs add to a writable data set would not show through a folder of links.
            if !dataset.writable
                && let Some(location) = resolved.locations.get_mut(name)
            {
                *location = self.make_view(name, location, &dataset.manifests, &moves)?;
            }
        }
        Ok(Some(resolved))
    }

    /// Stages a data set on the fast disk. Staging only saves time, so no fault of that disk may
    /// fail a run.
    fn stage(&self, original: &Original<'_>, pause: Pause<'_>) -> Staged {
        let is_under_slurm = self.submission.cluster().is_some();
        match Cache::find(&self.submission.settings, is_under_slurm) {
            Some(cache) => cache.stage(original, self.say, pause).unwrap_or_else(|error| {
                Staged::Unavailable(if error.is_newer() {
                    error.in_one_line()
                } else {
                    format!("it could not be copied: {error}")
                })
            }),
            None if is_under_slurm => Staged::Unavailable(
                "the node has no $SLURM_TMPDIR; name its own disk in the target's `fast`"
                    .to_owned(),
            ),
            None => Staged::Unavailable(
                "no fast disk is known; name one in the target's `fast`".to_owned(),
            ),
        }
    }

    /// Rewrites the manifests that are part of the code, and returns each path with its substitute.
    fn rewrite_code_manifests(
        &self,
        dataset: &DatasetSpec,
        moves: &PathMoves,
    ) -> Result<Vec<(PathBuf, PathBuf)>> {
        let Submission { code, root, .. } = self.submission;
        let Some(id) = &code.snapshot else { return Ok(Vec::new()) };
        let mut substitutes = Vec::new();
        for path in &dataset.code_manifests {
            let stored =
                Some(snapshot::folder(self.local_dir, id).join(path)).filter(|file| file.exists());
            let rewritten =
                self.rewrite_manifest(&stored.unwrap_or_else(|| root.join(path)), moves)?;
            if let Some(file) = rewritten {
                substitutes.push((path.clone(), file));
            }
        }
        Ok(substitutes)
    }

    /// Writes a copy of a manifest with its paths moved, or returns `None` if no path changes.
    fn rewrite_manifest(&self, manifest: &Path, moves: &PathMoves) -> Result<Option<PathBuf>> {
        let content =
            files::read_optional(manifest, files::limits::MANIFEST)?.ok_or_else(|| {
                UserError::new(
                    format!("there is no {} to rewrite", manifest.display()),
                    "correct the data set's `rewrite`",
                )
            })?;
        let (changed, _) = rewrite(manifest, &content, moves)?;
        if changed == content {
            return Ok(None);
        }
        let file = self.local_dir.views().join(dataset::hash_of(&changed));
        if !files::real_fs().holds(&file, &changed) {
            fs::create_dir_all(self.local_dir.views())?;
            files::real_fs().replace(&file, &changed)?;
        }
        Ok(Some(file))
    }

    /// Returns the data set itself if no manifest changes. Otherwise it makes a view: a folder of
    /// links to the content, with rewritten manifests.
    fn make_view(
        &self,
        name: &str,
        location: &Path,
        manifests: &[PathBuf],
        moves: &PathMoves,
    ) -> Result<PathBuf> {
        let mut substitutes = Vec::new();
        for manifest in manifests {
            if let Some(file) = self.rewrite_manifest(&files::under(location, manifest), moves)? {
                substitutes.push((manifest, file));
            }
        }
        if substitutes.is_empty() {
            return Ok(location.to_owned());
        }
        // A folder's time changes with its entries.
        let folders = manifests.iter().flat_map(|manifest| manifest.ancestors());
        let times: Vec<_> = folders
            .map(|path| location.join(path).metadata().and_then(|m| m.modified()).ok())
            .collect();
        let inner = location.file_name().unwrap_or(name.as_ref());
        let mut key = labq_core::short_hash(format!("{location:?} {substitutes:?} {times:?}"));
        let mut view = self.local_dir.views().join(&key);
        // A view that was edited or purged may be in use, so it stays and another is made.
        while view.exists() && !is_intact(&view.join(inner), location, &substitutes) {
            key = labq_core::short_hash(key);
            view = self.local_dir.views().join(&key);
        }
        if !view.exists() {
            let draft = files::real_fs().scratch_folder_in(&self.local_dir.scratch())?;
            let mut links = WorkCopy::mirror(location, &draft.path().join(inner))?;
            links.create()?;
            for (path, file) in &substitutes {
                links.substitute(path, file)?;
            }
            files::real_fs().sync_all(draft.path())?;
            files::real_fs().place_once(draft.path(), &view)?;
        }
        Ok(view.join(inner))
    }
}

/// Whether a view has its rewritten manifests, and around them all that the data set has.
fn is_intact(view: &Path, location: &Path, substitutes: &[(&PathBuf, PathBuf)]) -> bool {
    let has_all_of = |folder: &Path| {
        let entries = files::entries(&location.join(folder)).unwrap_or_default();
        entries.iter().all(|entry| files::exists(&view.join(folder).join(entry.file_name())))
    };
    substitutes.iter().all(|(manifest, rewritten)| {
        let copy = files::under(view, manifest);
        fs::read(rewritten).is_ok_and(|content| files::real_fs().holds(&copy, &content))
            && manifest.ancestors().skip(1).all(has_all_of)
    })
}
