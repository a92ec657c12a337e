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
    /// The project's store, if that is on a shared drive.
    pub shared: Option<&'a PathBuf>,
}

impl DataRoots<'_> {
    /// Returns where each data set lies on this host, and the names of those that are to be sent.
    pub fn locate(
        &self,
        datasets: &DatasetSpecs,
        activations: &mut Activations,
    ) -> Result<(Locations, BTreeSet<String>)> {
        let mut locations = Locations::new();
        let mut sent = BTreeSet::new();
        for (name, dataset) in datasets {
            let (location, is_sent) = match &dataset.target_path {
                Some(written) => (activations.expand(written)?, false),
                None => self.default_location(name, dataset),
            };
            let can_be_made = dataset.writable && files::parent(&location).is_dir();
            if dataset.target_path.is_some()
                && dataset.is_needed
                && !location.exists()
                && !can_be_made
            {
                let message = format!("it has no {}, which is {{data.{name}}}", location.display());
                return Err(UserError::new(
                    message,
                    format!("put the data there, or correct `on` under [data.{name}]"),
                )
                .into());
            }
            if is_sent {
                sent.insert(name.clone());
            }
            locations.insert(name.clone(), location);
        }
        Ok((locations, sent))
    }

    /// Chooses the location of a data set that names none, and says whether it is to be sent there.
    fn default_location(&self, name: &str, dataset: &DatasetSpec) -> (PathBuf, bool) {
        let root = self.shared.map_or(self.project, PathBuf::as_path);
        match (&dataset.submitter_path, &dataset.project_path) {
            (Some(original), _) if dataset.is_outside && has_content(original) => {
                (original.clone(), false)
            }
            // On Ludwig's drive, `-e` puts the data in place.
            (_, Some(inside)) if self.shared.is_some_and(|store| store == self.project) => {
                (root.join(inside), false)
            }
            (_, Some(inside)) if !dataset.is_outside && self.shared.is_none() => {
                (root.join(inside), true)
            }
            (original, _) => {
                // Programs go by the name of a folder, and by the extension of a file.
                let mut location = Store::unchecked_at(root).data().join(name);
                if !dataset.writable
                    && let Some(file_name) = original.as_deref().and_then(Path::file_name)
                {
                    location.push(file_name);
                }
                (location, true)
            }
        }
    }
}

/// Makes the writable folders, and links each data set's path in the project to its location.
pub fn prepare_folders(
    project: &Path,
    datasets: &DatasetSpecs,
    locations: &Locations,
) -> Result<()> {
    for (name, dataset) in datasets {
        let Some(location) = locations.get(name) else { continue };
        let is_in_another = |inside: &&PathBuf| {
            let mut others = datasets.values().flat_map(|other| &other.project_path);
            others.any(|other| other != *inside && inside.starts_with(other))
        };
        if let Some(inside) = dataset.project_path.as_ref().filter(|inside| !is_in_another(inside))
        {
            link_into_project(project, inside, location, dataset.writable)?;
        }
        if dataset.writable && !location.exists() {
            fs::create_dir_all(location)?;
        }
    }
    Ok(())
}

/// Returns the folder that has a file with the path of each link that labq has made in the project.
fn link_records(project: &Path) -> PathBuf {
    Store::unchecked_at(project).state().join("links")
}

/// Removes labq's links that are no longer declared, or that a location now lies under. A link may
/// lead to somebody's own data, and what is sent must not go through it.
pub fn drop_stale_links(project: &Path, declared: &[PathBuf], locations: &Locations) -> Result<()> {
    for record in files::entries(&link_records(project))? {
        let inside = PathBuf::from(fs::read_to_string(record.path())?);
        let link = project.join(&inside);
        if !declared.contains(&inside)
            || locations.values().any(|location| location.starts_with(&link))
        {
            if link.is_symlink() {
                fs::remove_file(&link)?;
            }
            fs::remove_file(record.path())?;
        }
    }
    Ok(())
}

/// Makes the path `inside` the project a link to a data set's location, and records the link.
fn link_into_project(
    project: &Path,
    inside: &Path,
    location: &Path,
    is_writable: bool,
) -> Result<()> {
    let link = project.join(inside);
    let leads_out = inside
        .ancestors()
        .skip(1)
        .any(|above| above.file_name().is_some() && project.join(above).is_symlink());
    // The owner may have moved a writable data set to a larger disk.
    let is_moved = link == location && is_writable;
    if leads_out || is_moved || link.read_link().is_ok_and(|target| target == location) {
        return Ok(());
    }
    if link.is_symlink() {
        fs::remove_file(&link)?;
    }
    if link != location {
        if link.exists() {
            // Runs may have written to a copy that was sent earlier.
            files::move_beside(&link, &Store::unchecked_at(project).replaced_data().join(inside))?;
        }
        let path = inside.to_string_lossy();
        let record = link_records(project).join(labq_core::short_hash(&*path));
        fs::create_dir_all(files::parent(&link))?;
        fs::create_dir_all(files::parent(&record))?;
        files::real_fs().write_synced(&record, path.as_bytes())?;
        fs::os::unix::fs::symlink(location, link)?;
    }
    Ok(())
}

fn has_content(path: &Path) -> bool {
    path.is_file() || path.read_dir().is_ok_and(|mut entries| entries.next().is_some())
}
