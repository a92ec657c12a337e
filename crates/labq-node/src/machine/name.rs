//! The name under which a machine keeps its queue, which stays when its host name changes.
//!
//! Machines may share `LABQ_HOME`, and each has its folder in `hosts/`. A mark in that folder lets
//! the machine find it under another host name. Two machines must never take each other's folder.

use std::path::{Path, PathBuf};

use labq_store::files;
use serde::{Deserialize, Serialize};

use crate::sys;

const MARK_FILE: &str = "machine.json";

/// Which machine has last used a folder.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Mark {
    boot: String,
    kernel_boot: String,
    /// The machine's id, if the folder is on its own disk. Clones of one image share their id, but
    /// not their disks.
    id: Option<String>,
}

impl Mark {
    fn new(folder: &Path) -> Self {
        let id = if sys::is_on_own_disk(folder) { sys::machine_id() } else { None };
        Self { boot: sys::boot().to_owned(), kernel_boot: sys::kernel_boot().to_owned(), id }
    }

    fn read(folder: &Path) -> Option<Self> {
        files::real_fs().read_json(&folder.join(MARK_FILE)).ok()
    }

    /// Whether this is the mark of the same machine before a restart. Under one kernel, it would be
    /// that of another container.
    fn is_before(&self, now: &Self) -> bool {
        self.id.is_some() && self.id == now.id && self.kernel_boot != now.kernel_boot
    }
}

/// Returns the name of this machine's folder in `hosts`, which need not exist.
pub fn find(hosts: &Path) -> String {
    let host_name = sys::host_name();
    let own_mark = Mark::read(&hosts.join(&host_name));
    if own_mark.as_ref().is_some_and(|mark| mark.boot == sys::boot()) {
        return host_name;
    }
    let folders = files::entries(hosts).unwrap_or_default().into_iter().map(|entry| entry.path());
    let marked: Vec<(Mark, PathBuf)> =
        folders.filter_map(|it| Some((Mark::read(&it)?, it))).collect();
    let mut found = marked.iter().find(|(mark, _)| mark.boot == sys::boot());
    if found.is_none() && own_mark.is_none() && !marked.is_empty() {
        let now = Mark::new(hosts);
        found = marked.iter().find(|(mark, _)| mark.is_before(&now));
    }
    let name = found.and_then(|(_, folder)| folder.file_name()?.to_str());
    let name = name.map_or(host_name, str::to_owned);
    mark(&hosts.join(&name));
    name
}

/// Marks a folder as this machine's, if it exists.
pub fn mark(folder: &Path) {
    if folder.is_dir() && Mark::read(folder).is_none_or(|mark| mark.boot != sys::boot()) {
        // Without the mark, the folder is still found for as long as the host name stays.
        let _ = files::real_fs().replace_json(&folder.join(MARK_FILE), &Mark::new(folder));
    }
}
