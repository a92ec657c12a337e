//! Finds out what a run does with the tables of metrics that came with its code.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use labq_engine::attempt::Attempt;
use labq_store::metrics::found::{NamedFiles, OldFileUses, OldFiles, Root};

use super::programs::Programs;
use crate::sys::{Fate, FileUse, RewriteWatch};

/// Each watched table takes a mapping and an inotify watch, of which a process has only so many.
const MOST_TABLES: usize = 1_000;

/// The old tables in one attempt's working folder.
pub struct OldTables {
    work: PathBuf,
    watch: RewriteWatch,
    programs: Programs,
    /// The tables whose one read was for a backup.
    backed_up: HashSet<PathBuf>,
}

impl OldTables {
    /// Returns `None` if there is nothing to watch, or no way to.
    pub fn watch(attempt: &Attempt<'_>, work: &Path, old: &OldFiles) -> Option<Self> {
        if old.tables.is_empty() {
            return None;
        }
        let paths = Vec::from_iter(old.tables.keys().take(MOST_TABLES).map(|it| work.join(it)));
        let watch = RewriteWatch::start(&paths).map_err(crate::log).ok()?;
        let (programs, backed_up) = (Programs::of(attempt), HashSet::new());
        Some(Self { work: work.to_owned(), watch, programs, backed_up })
    }

    /// Brings `uses` up to date. Call it before reading the tables, since that would count too.
    pub fn update(&mut self, uses: &mut OldFileUses, roots: &[Root], named: &NamedFiles) {
        let mut backups: Option<HashSet<&Path>> = None;
        for FileUse { path, reads, fate } in self.watch.uses() {
            let table = path.strip_prefix(&self.work).unwrap_or(&path).to_owned();
            let fate = if fate == Fate::Unclear { self.likely_fate(&table) } else { fate };
            if reads == 1 && !self.backed_up.contains(&table) && !self.may_load(&table) {
                let find =
                    || roots.iter().flat_map(|it| uses.files.backed_up_in(it, named)).collect();
                if self.programs.text().copies_all_code()
                    || backups.get_or_insert_with(find).contains(&*table)
                {
                    self.backed_up.insert(table.clone());
                }
            }
            let backup_reads = u32::from(self.backed_up.contains(&table));
            if reads > 0 || fate == Fate::AddedTo {
                uses.read.insert(table.clone());
            }
            if reads > backup_reads || fate == Fate::AddedTo {
                uses.not_loaded.remove(&table);
                uses.loaded.insert(table);
            } else {
                uses.loaded.remove(&table);
                uses.not_loaded.insert(table, path.clone());
                if fate == Fate::WrittenAnew {
                    uses.written_anew.insert(path);
                }
            }
        }
    }

    /// Judges by the job's text how a table has been written to.
    fn likely_fate(&self, table: &Path) -> Fate {
        let is_anew = self.programs.text().uses_of(table).only_overwrites();
        if is_anew { Fate::WrittenAnew } else { Fate::AddedTo }
    }

    /// Whether the job's text may read a table.
    fn may_load(&self, table: &Path) -> bool {
        self.programs.text().uses_of(table).may_read()
    }
}
