//! Where data sets lie on this machine, and where a run reads them.

pub(crate) mod cache;
mod resolved;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::UserError;
use labq_core::data::{DatasetSpec, DatasetSpecs, Locations};
use labq_store::{Result, Store, files};

use crate::activation::Activations;
pub(crate) use resolved::{DataResolver, ResolvedData};

/// A project's folders on a host.
pub(crate) struct DataRoots<'a> {
    pub project: &'a Path,
    /// Its tree, if that is on a drive.
    pub shared: Option<&'a PathBuf>,
}

impl DataRoots<'_> {
    /// Also gives the names of those that are to be sent.
    pub fn locate(
        &self,
        datasets: &DatasetSpecs,
        activations: &mut Activations,
    ) -> Result<(Locations, BTreeSet<String>)> {
        let (mut locations, mut sent) = (Locations::new(), BTreeSet::new());
        for (name, dataset) in datasets {
            let (place, is_sent) = match &dataset.target_path {
                Some(written) => (activations.expand(written)?, false),
                None => self.place_for(name, dataset),
            };
            let can_be_made = dataset.writable && files::parent(&place).is_dir();
            if dataset.target_path.is_some() && dataset.is_needed && !place.exists() && !can_be_made
            {
                let message = format!("it has no {}, which is {{data.{name}}}", place.display());
                return Err(UserError::new(
                    message,
                    format!("put the data there, or correct `on` under [data.{name}]"),
                )
                .into());
            }
            sent.extend(is_sent.then(|| name.clone()));
            locations.insert(name.clone(), place);
        }
        Ok((locations, sent))
    }

    fn place_for(&self, name: &str, dataset: &DatasetSpec) -> (PathBuf, bool) {
        let root = self.shared.map_or(self.project, PathBuf::as_path);
        match (&dataset.submitter_path, &dataset.project_path) {
            (Some(home), _) if dataset.is_outside && has_content(home) => (home.clone(), false),
            // On Ludwig's drive, `-e` puts the data in place.
            (_, Some(inside)) if self.shared.is_some_and(|store| store == self.project) => {
                (root.join(inside), false)
            }
            (_, Some(inside)) if !dataset.is_outside && self.shared.is_none() => {
                (root.join(inside), true)
            }
            (home, _) => {
                // Programs go by the name of a folder, and by the extension of a file.
                let mut place = Store::elsewhere(root).data().join(name);
                place.extend(
                    home.as_deref().filter(|_| !dataset.writable).and_then(Path::file_name),
                );
                (place, true)
            }
        }
    }
}

/// Makes the writable folders, and lets each set's path in the project lead to where it is.
pub fn furnish(project: &Path, datasets: &DatasetSpecs, locations: &Locations) -> Result<()> {
    for (name, dataset) in datasets {
        let Some(place) = locations.get(name) else { continue };
        let is_in_another = |inside: &&PathBuf| {
            let mut others = datasets.values().flat_map(|other| &other.project_path);
            others.any(|other| other != *inside && inside.starts_with(other))
        };
        if let Some(inside) = dataset.project_path.as_ref().filter(|inside| !is_in_another(inside))
        {
            link_up(project, inside, place, dataset.writable)?;
        }
        if dataset.writable && !place.exists() {
            fs::create_dir_all(place)?;
        }
    }
    Ok(())
}

/// Has a file with the path of each link that labq has made in the project.
fn link_records(project: &Path) -> PathBuf {
    Store::elsewhere(project).state().join("links")
}

/// A link may lead to somebody's own data, and what is sent must not go through it.
pub fn drop_stale_links(project: &Path, declared: &[PathBuf], locations: &Locations) -> Result<()> {
    for record in files::entries(&link_records(project))? {
        let inside = PathBuf::from(fs::read_to_string(record.path())?);
        let link = project.join(&inside);
        if !declared.contains(&inside) || locations.values().any(|place| place.starts_with(&link)) {
            link.is_symlink().then(|| fs::remove_file(&link)).transpose()?;
            fs::remove_file(record.path())?;
        }
    }
    Ok(())
}

fn link_up(project: &Path, inside: &Path, place: &Path, is_writable: bool) -> Result<()> {
    let link = project.join(inside);
    let leads_out = inside
        .ancestors()
        .skip(1)
        .any(|above| above.file_name().is_some() && project.join(above).is_symlink());
    // Its owner may have moved a writable set to a larger disk.
    let is_moved = link == place && is_writable;
    if leads_out || is_moved || link.read_link().is_ok_and(|target| target == place) {
        return Ok(());
    }
    link.is_symlink().then(|| fs::remove_file(&link)).transpose()?;
    if link != place {
        if link.exists() {
            // Runs may have written to a copy that was sent earlier.
            files::move_beside(&link, &Store::elsewhere(project).replaced_data().join(inside))?;
        }
        let path = inside.to_string_lossy();
        let record = link_records(project).join(labq_core::short_hash(&*path));
        [&link, &record].iter().try_for_each(|path| fs::create_dir_all(files::parent(path)))?;
        files::real_fs().write_synced(&record, path.as_bytes())?;
        fs::os::unix::fs::symlink(place, link)?;
    }
    Ok(())
}

fn has_content(path: &Path) -> bool {
    path.is_file() || path.read_dir().is_ok_and(|mut entries| entries.next().is_some())
}
