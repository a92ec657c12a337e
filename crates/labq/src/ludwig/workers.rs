//! Finds the machines that are Ludwig's workers.

use std::path::{Path, PathBuf};

use labq_core::config::{RemoteTarget, UserConfig};

use super::drive::{self, target_in};
use crate::failure::{Result, refuse};
use crate::project::{DESCRIPTION_FILE, Project, toml_file};

/// Returns the workers, and the path of their drive on this machine. `only` names a worker, a group
/// or a target.
pub fn find(
    project: &Project,
    named_drive: Option<&Path>,
    only: Option<&str>,
) -> Result<(RemoteTarget, PathBuf)> {
    // A named drive that lists its own workers need not be the drive of the user's target.
    let own = if named_drive.is_some_and(|drive| drive.join(DESCRIPTION_FILE).exists()) {
        None
    } else {
        only.and_then(|name| project.settings.targets.get(name)).or(target_in(&project.settings))
    };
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
    if target_in(&project.settings).is_none()
        && let Ok((target, _)) = find(project, None, None)
    {
        project.settings.targets.entry(target.name.clone()).or_insert(target);
    }
}

/// Reads the workers from the `labq.toml` on the drive.
fn from_drive(drive: &Path, only: Option<&str>) -> Result<RemoteTarget> {
    let path = drive.join(DESCRIPTION_FILE);
    let lab = toml_file::read(&path, UserConfig::parse)?.unwrap_or_default();
    let sole = if lab.targets.len() == 1 { lab.targets.values().next() } else { None };
    let Some(target) = only.and_then(|name| lab.targets.get(name)).or(target_in(&lab)).or(sole)
    else {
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
