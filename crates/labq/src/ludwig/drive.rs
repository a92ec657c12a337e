//! Finds Ludwig's shared drive, and a project's folder on it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use labq_core::config::{RemoteTarget, UserConfig};
use labq_core::job::LUDWIG_JOB;
use labq_store::{Store, files, ledger};

use crate::failure::{Result, refuse};
use crate::project::{Project, ludwig};

/// The file in a project's `.labq/` that names the folder on the drive that `ludwig` last used.
const USED_FILE: &str = "ludwig-drive.json";
const ON_LINUX: &str = "/media/ludwig_data";
const DEFAULT: &str = if cfg!(target_os = "macos") { "/Volumes/ludwig_data" } else { ON_LINUX };

/// Returns the target named `ludwig`, or else the only one with a drive.
pub fn target_in(settings: &UserConfig) -> Option<&RemoteTarget> {
    if let Some(named) = settings.targets.get(LUDWIG_JOB) {
        return Some(named);
    }
    let mut with_drive = settings.targets.values().filter(|target| target.drive.is_some());
    match (with_drive.next(), with_drive.next()) {
        (Some(only), None) => Some(only),
        _ => None,
    }
}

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

/// Records the project's folder on the drive, which other commands could not find after `-mnt`.
pub fn note_used_folder(project: &Project, folder: &Path) {
    let write = || -> Result<()> {
        let store = Store::open(&project.root)?;
        store.create()?;
        Ok(files::real_fs()
            .replace_json(&store.state().join(USED_FILE), &(&project.root, folder))?)
    };
    // The runs need nothing from a project that cannot be written to.
    if folder != project.root && noted_folder(&project.root).as_deref() != Some(folder) {
        let _ = write();
    }
}

/// Returns the folder on the drive in which `ludwig` keeps the runs of the project at `root`, if it
/// has any there.
pub fn used_folder(root: &Path) -> Option<PathBuf> {
    let usual = || {
        ludwig::find_package(root)?;
        let project = Project::at(root.to_owned()).ok()?;
        let drive = locate(&project, None, target_in(&project.settings)).ok()?;
        project_path(&project, &drive).ok()
    };
    noted_folder(root).or_else(usual).filter(|folder| folder != root && has_runs(folder))
}

/// Returns the store of the project at `root`: its folder on the drive if all its runs are there.
pub fn main_store(root: &Path) -> PathBuf {
    let on_drive = if has_runs(root) { None } else { used_folder(root) };
    on_drive.unwrap_or_else(|| root.to_owned())
}

/// Returns whether anything has been submitted to a store, by labq or by Ludwig.
fn has_runs(root: &Path) -> bool {
    let store = Store::unchecked_at(root);
    ledger::numbers(&store).is_ok_and(|numbers| !numbers.is_empty())
        || files::entries(&store.runs()).is_ok_and(|entries| !entries.is_empty())
}

fn noted_folder(root: &Path) -> Option<PathBuf> {
    let file = Store::unchecked_at(root).state().join(USED_FILE);
    // A copy of the project under another name has runs of its own.
    let (project, folder): (PathBuf, PathBuf) = files::real_fs().read_json(&file).ok()?;
    (project.file_name() == root.file_name()).then_some(folder)
}

fn is_mount_point(path: &Path) -> bool {
    let device = |path: &Path| path.metadata().ok().map(|metadata| metadata.dev());
    device(path).is_some() && device(path) != device(&path.join(".."))
}
