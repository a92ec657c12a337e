//! Finds and moves the files that runs left in writable data, on a host or on this machine.

use std::path::Path;

use labq_core::authorship::Writer;
use labq_core::host::Host;
use labq_node::cache_search::CacheSearch;
use labq_node::relay::requests::{FindState, MoveState};
use labq_store::Result;
use labq_store::old_state::{self, Found, Move, Moved};
use labq_store::own_files::OwnFile;

use super::Ssh;

impl Ssh {
    /// Finds the files that these writers left on a host, or on this machine if `host` is `None`.
    pub fn find_state(&self, host: Option<&Host>, writers: Vec<Writer>) -> Result<Vec<Found>> {
        match host {
            Some(host) => self.links.lock().to(host).ask(&FindState(writers)),
            None => old_state::find(&writers),
        }
    }

    /// Lists a job's possible caches on a host.
    pub fn find_caches(&self, host: &Host, search: &CacheSearch) -> Result<Vec<OwnFile>> {
        if search.is_empty() { Ok(Vec::new()) } else { self.links.lock().to(host).ask(search) }
    }

    /// Moves files into or out of a trash folder on a host, or on this machine if `host` is `None`.
    pub fn move_state(&self, host: Option<&Host>, bin: &Path, moves: Vec<Move>) -> Result<Moved> {
        let Some(host) = host else { return old_state::move_all(bin, &moves) };
        self.links.lock().to(host).ask(&MoveState { bin: bin.to_owned(), moves })
    }

    /// Deletes a folder of a host's trash.
    pub fn delete_state(&self, host: &Host, bin: &Path) -> Result<()> {
        self.links.lock().to(host).remove(vec![bin.to_owned()])
    }
}
