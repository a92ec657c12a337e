//! Finds out what a run does with the tables of metrics that came with its code.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use labq_core::provenance::{Frequency, JobText};
use labq_engine::attempt::Attempt;
use labq_store::metrics::found::{NamedFiles, OldFileUses, OldFiles, Root};

use super::programs::Programs;
use crate::sys::{Fate, FileUse, RewriteWatch};

/// Each watched table takes a mapping and an inotify watch, of which a process has only so many.
const MOST_TABLES: usize = 1_000;
/// The most other files that are watched, to learn whether the run reads all that is in its folder.
const MOST_BYSTANDERS: usize = 8;
/// The starts and the ends of the names of files that are written for people or for labq.
const BYSTANDER_STARTS: [&str; 3] = ["LICENSE", "README", "labq.toml"];
const BYSTANDER_ENDS: [&str; 3] = [".ipynb", ".md", ".pdf"];

/// The old tables in one attempt's working folder.
pub struct OldTables {
    work: PathBuf,
    watch: RewriteWatch,
    programs: Programs,
    /// Files beside the scripts that a program has no reason to read, such as its README.
    bystanders: Vec<PathBuf>,
    /// The tables whose one read was for a backup.
    backed_up: HashSet<PathBuf>,
}

impl OldTables {
    /// Returns `None` if there is nothing to watch, or no way to.
    pub fn watch(attempt: &Attempt<'_>, work: &Path, old: &OldFiles) -> Option<Self> {
        if old.tables.is_empty() {
            return None;
        }
        let bystanders = bystanders_in(work);
        let tables = old.tables.keys().take(MOST_TABLES).map(|it| work.join(it));
        let paths = Vec::from_iter(tables.chain(bystanders.iter().cloned()));
        let watch = RewriteWatch::start(&paths).map_err(crate::log).ok()?;
        let (programs, backed_up) = (Programs::of(attempt), HashSet::new());
        Some(Self { work: work.to_owned(), watch, programs, bystanders, backed_up })
    }

    /// Brings `uses` up to date. Call it before reading the tables, since that would count too.
    pub fn update(&mut self, uses: &mut OldFileUses, roots: &[Root], named: &NamedFiles) {
        let mut backups: Option<HashSet<&Path>> = None;
        let (bystanders, tables): (Vec<_>, Vec<_>) =
            self.watch.uses().into_iter().partition(|it| self.bystanders.contains(&it.path));
        let has_copied_all = LazyCell::new(|| has_copied_all(self.programs.text(), &bystanders));
        for FileUse { path, reads, fate } in tables {
            let table = path.strip_prefix(&self.work).unwrap_or(&path).to_owned();
            let fate = if fate == Fate::Unclear { self.likely_fate(&table) } else { fate };
            if reads == 1 && !self.backed_up.contains(&table) && !self.may_load(&table) {
                let find =
                    || roots.iter().flat_map(|it| uses.files.backed_up_in(it, named)).collect();
                if *has_copied_all || backups.get_or_insert_with(find).contains(&*table) {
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

fn bystanders_in(work: &Path) -> Vec<PathBuf> {
    let entries = work.read_dir().into_iter().flatten().flatten();
    let is_bystander = |entry: &std::fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_for_people = BYSTANDER_STARTS.iter().any(|it| name.starts_with(it))
            || BYSTANDER_ENDS.iter().any(|it| name.ends_with(it));
        is_for_people && entry.metadata().is_ok_and(|it| it.is_file() && it.len() > 0)
    };
    entries.filter(is_bystander).take(MOST_BYSTANDERS).map(|it| it.path()).collect()
}

/// Whether a run has backed up its whole working folder. Then it has read the bystanders too.
fn has_copied_all(text: &JobText, bystanders: &[FileUse]) -> bool {
    let unnamed = bystanders.iter().filter(|it| !text.mentioned().has_name_of(&it.path));
    let (read, unread): (Vec<_>, Vec<_>) = unnamed.partition(|it| it.reads > 0);
    match text.copies_all_code() {
        Frequency::Always => true,
        Frequency::Sometimes => !read.is_empty() || unread.is_empty(),
        Frequency::Never => !read.is_empty() && unread.is_empty(),
    }
}
