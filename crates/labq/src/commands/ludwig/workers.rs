//! Which machines are Ludwig's workers.

use std::path::{Path, PathBuf};

use labq_core::config::{RemoteTarget, UserConfig};
use labq_core::job::LUDWIG_JOB;

use super::drive;
use crate::failure::{Result, refuse};
use crate::project::{DESCRIPTION_FILE, Project, toml_file};

/// The target named `ludwig`, or else the only one with a drive.
pub fn among(settings: &UserConfig) -> Option<&RemoteTarget> {
    let mut with_drive = settings.targets.values().filter(|target| target.drive.is_some());
    settings.targets.get(LUDWIG_JOB).or(with_drive.next().filter(|_| with_drive.next().is_none()))
}

/// The workers, and where this machine has their drive. `only` is a worker or a group, and a
/// target counts as a group too.
pub fn find(
    project: &Project,
    named_drive: Option<&Path>,
    only: Option<&str>,
) -> Result<(RemoteTarget, PathBuf)> {
    let own = only.and_then(|name| project.settings.targets.get(name)).or(among(&project.settings));
    // A drive that is named and knows its own workers need not be that of the user's target.
    let own =
        own.filter(|_| !named_drive.is_some_and(|drive| drive.join(DESCRIPTION_FILE).exists()));
    let drive = drive::locate(project, named_drive, own)?;
    let mut target = match own {
        Some(target) => target.clone(),
        None => from_drive(&drive, only)?,
    };
    if let Some(only) = only.filter(|&only| only != target.name) {
        target = target.narrowed(only)?;
    }
    target.drive.get_or_insert_with(|| drive::on_workers(&drive));
    Ok((target, drive))
}

/// Adds the workers of the drive's own file to the user's targets.
pub fn add_to_targets(project: &mut Project) {
    if among(&project.settings).is_none()
        && let Ok((target, _)) = find(project, None, None)
    {
        project.settings.targets.entry(target.name.clone()).or_insert(target);
    }
}

/// The project's folder on the drive, if Ludwig has been run there.
pub fn used_folder(project: &Project) -> Option<PathBuf> {
    let drive = drive::locate(project, None, among(&project.settings)).ok()?;
    drive::project_path(project, &drive)
        .ok()
        .filter(|path| path.join("runs").exists() || path.join(".labq").exists())
}

fn from_drive(drive: &Path, only: Option<&str>) -> Result<RemoteTarget> {
    let path = drive.join(DESCRIPTION_FILE);
    let lab = toml_file::read(&path, UserConfig::parse)?.unwrap_or_default();
    let sole = lab.targets.values().next().filter(|_| lab.targets.len() == 1);
    let Some(target) = only.and_then(|name| lab.targets.get(name)).or(among(&lab)).or(sole) else {
        return refuse(
            "labq does not know Ludwig's workers",
            format!(
                "list them as [targets.ludwig] with hosts = [\"…\"], in {} for the whole lab or in \
                 ~/.config/labq/config.toml; or run here with --local or --isolated",
                path.display()
            ),
        );
    };
    // Others write this file, so it must not choose a file of this machine's to be sent.
    if target.hosts.iter().any(|host| host.settings.binary.is_some()) {
        return refuse(
            format!("{} sets `binary`", path.display()),
            "remove it, and install labq in ~/.local/bin on those workers",
        );
    }
    Ok(target.clone())
}
