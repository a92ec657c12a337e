//! The folders that `ludwig -e` puts on the drive. They are no part of the code.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use labq_core::text::{first_few, printable};
use labq_store::{Store, files, transfer};

use crate::failure::{Result, refuse};
use crate::project::Project;
use crate::ui;

/// The file in the drive's `.labq/` that lists the folders, by their paths in the project.
const LIST_FILE: &str = "extras.json";

/// Returns the project's folders that `-e` names now, or has put on the drive before. The package
/// stays code, even if it is named.
pub fn in_project(
    project: &Project,
    package: &str,
    named: &[PathBuf],
    store: &Store,
) -> Vec<String> {
    let relative = |folder: &PathBuf| {
        let real = folder.canonicalize().ok()?;
        Some(real.strip_prefix(&project.root).ok()?.to_str()?.to_owned())
    };
    let mut folders = listed(store);
    folders.retain(|path| {
        Path::new(path).file_name().is_some_and(|name| store.root().join(name).is_dir())
    });
    folders.extend(named.iter().filter_map(relative));
    let package = PathBuf::from(package.replace('.', "/"));
    folders.into_iter().filter(|folder| !package.starts_with(folder)).collect()
}

/// Records the folders, since `-e` is mostly given only once.
pub fn remember(folders: &[String], store: &Store) -> Result<()> {
    let mut all = listed(store);
    if folders.iter().any(|folder| !all.contains(folder)) {
        all.extend(folders.iter().cloned());
        store.create()?;
        files::real_fs().replace_json(&store.state().join(LIST_FILE), &all)?;
    }
    Ok(())
}

fn listed(store: &Store) -> BTreeSet<String> {
    let mut listed: BTreeSet<String> =
        files::real_fs().read_json(&store.state().join(LIST_FILE)).unwrap_or_default();
    // Others can write this file, and it must not lead out of the project.
    listed.retain(|path| {
        Path::new(path).components().all(|part| matches!(part, std::path::Component::Normal(_)))
    });
    listed
}

/// Merges each folder into the one of its name in the project's folder on the drive.
pub fn copy_to_drive(folders: &[PathBuf], project_path: &Path, dry_run: bool) -> Result<()> {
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
