//! Finds Ludwig's shared drive, and copies folders to it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use labq_core::config::RemoteTarget;
use labq_core::text::{first_few, printable};
use labq_store::{Store, transfer};

use crate::failure::{Result, refuse};
use crate::project::Project;
use crate::ui;

const ON_LINUX: &str = "/media/ludwig_data";
const DEFAULT: &str = if cfg!(target_os = "macos") { "/Volumes/ludwig_data" } else { ON_LINUX };

/// Returns the drive that the configuration names for this machine, if it names one.
pub fn configured(project: &Project, workers: Option<&RemoteTarget>) -> Option<PathBuf> {
    let resolve = |drive: &String| project.resolve(drive);
    let named =
        project.settings.drive.as_ref().or(workers.and_then(|target| target.local_drive.as_ref()));
    // The workers' path may be valid here too. The default path is left to the check for a mount.
    let same = workers.and_then(|target| target.drive.as_ref()).filter(|drive| *drive != ON_LINUX);
    named.map(resolve).or(same.map(resolve).filter(|drive| drive.is_dir()))
}

/// Returns the drive's path on the workers, for a target that does not give one.
pub fn on_workers(here: &Path) -> String {
    if here == Path::new(DEFAULT) {
        ON_LINUX.to_owned()
    } else {
        here.to_string_lossy().into_owned()
    }
}

/// Returns the drive's path on this machine.
pub fn locate(
    project: &Project,
    named: Option<&Path>,
    workers: Option<&RemoteTarget>,
) -> Result<PathBuf> {
    let drive = match named.map(Path::to_owned).or_else(|| configured(project, workers)) {
        Some(drive) if drive.is_dir() => drive,
        Some(drive) => {
            let message = format!("the drive {} is not a folder", drive.display());
            return refuse(message, "mount it or create it, or run without it: --isolated");
        }
        None if is_mount_point(Path::new(DEFAULT)) => DEFAULT.into(),
        // Results in an empty mount point would vanish under the next mount.
        None => {
            let help = "mount it, name another folder with -mnt DIR, or run without it: --isolated";
            return refuse(format!("the drive {DEFAULT} is not mounted"), help);
        }
    };
    Ok(std::path::absolute(drive)?)
}

/// Returns the project's folder on the drive, which need not exist yet.
pub fn project_path(project: &Project, drive: &Path) -> Result<PathBuf> {
    let path = fs_err::canonicalize(drive)?.join(project.root.file_name().unwrap_or_default());
    if path.to_str().is_none() {
        return refuse(format!("the path {} is not UTF-8", path.display()), "rename that folder");
    }
    Ok(path.canonicalize().unwrap_or(path))
}

fn is_mount_point(path: &Path) -> bool {
    let device = |path: &Path| path.metadata().ok().map(|metadata| metadata.dev());
    device(path).is_some() && device(path) != device(&path.join(".."))
}

/// Merges each folder into the one of its name in the project's folder on the drive.
pub fn copy_extras(folders: &[PathBuf], project_path: &Path, dry_run: bool) -> Result<()> {
    let mut copies = Vec::new();
    for folder in folders {
        let Some(source) = folder.canonicalize().ok().filter(|source| source.is_dir()) else {
            let message = format!("-e names {}, which is not a folder", folder.display());
            return refuse(message, "give the path of each folder that jobs need");
        };
        let name = PathBuf::from(folder.file_name().or(source.file_name()).unwrap_or_default());
        let copy = project_path.join(&name);
        match copy.canonicalize() {
            Ok(real) if real == source => {}
            _ if copy.starts_with(&source) => {
                let message = format!("-e would copy {} into itself", folder.display());
                return refuse(message, "name the folders in it that jobs need");
            }
            _ => copies.push((source, name)),
        }
    }
    if dry_run {
        return Ok(());
    }
    for (source, name) in copies {
        if let Some(aside) = transfer::merge(&source, &Store::open(project_path)?, &name)? {
            ui::warn(format_args!(
                "the drive may have the only copy of {}, so that was moved to {}",
                printable(&first_few(aside.paths.iter().map(|path| path.display()), 3)),
                aside.folder.display()
            ));
        }
    }
    Ok(())
}
