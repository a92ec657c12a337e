//! Hashes large data after the command that listed it has returned.
//!
//! Without a file's hash, touching it cannot be told from changing it.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use labq_core::data_fingerprint::DataFingerprint;
use labq_core::provenance::Fingerprints;
use labq_node::home::runtime_folder;
use labq_node::sys;
use labq_store::Store;
use labq_store::fingerprints::HashBudget;
use labq_store::fingerprints::data::DataListing;

use crate::failure::Result;

const LOWEST_PRIORITY: i32 = 19;

/// Starts `labq hash-data` for the data that has no hash yet.
pub fn hash_in_background<'a>(store: &Store, all: impl IntoIterator<Item = &'a Fingerprints>) {
    let data = all.into_iter().flat_map(|fingerprints| fingerprints.data.values());
    let unhashed: Vec<_> = data.filter(|data| data.content.is_none()).collect();
    if unhashed.is_empty() {
        return;
    }
    let start = || {
        Command::new(sys::own_binary()?)
            .arg("hash-data")
            .arg(store.root())
            .args(unhashed.iter().map(|data| serde_json::json!(data).to_string()))
            .current_dir("/")
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
    };
    // If it cannot start, a touched file counts as changed, which is safe.
    let _ = start();
}

/// Hashes the data and stores its listings. It yields to all other work, and to any other process
/// that hashes for this project.
pub fn hash_data(store: &Store, unhashed: &[DataFingerprint]) -> Result<()> {
    sys::close_inherited_files();
    let _ = rustix::process::setpriority_process(None, LOWEST_PRIORITY);
    let name = labq_core::short_hash(store.root().as_os_str().as_encoded_bytes());
    let lock = File::create(runtime_folder()?.join(format!("{name}.hashing")))?;
    lock.lock()?;
    for listing in unhashed.iter().filter_map(|fingerprint| DataListing::load(store, fingerprint)) {
        listing.store(store, HashBudget::ALL)?;
    }
    Ok(())
}
