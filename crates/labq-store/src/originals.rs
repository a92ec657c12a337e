//! Copies of the user's files that a run is about to alter, kept in `.labq/originals/`.
//!
//! Each copy is named after its file's stamp, and lies beside a note with the file's path. It goes
//! to the trash once its content is gone from the file, and is deleted when no run needs it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use fs_err as fs;

use crate::files::{self, modes};
use crate::fingerprints::data::Stamp;
use crate::fingerprints::hash_start;
use crate::{Store, trash};

const NOTE_EXTENSION: &str = "path";
/// A file that has been replaced this often holds only the work of runs, and gets no more copies.
const MOST_LOSSES: u32 = 3;

/// The copies on which the runs of one supervisor rely.
#[derive(Debug)]
pub struct Originals {
    store: Store,
    /// Each user of the folder holds a shared lock on this, and the last one tidies up.
    lock: fs::File,
    kept: HashMap<PathBuf, Kept>,
    /// How many states of each file have gone to the trash.
    losses: HashMap<PathBuf, u32>,
}

#[derive(Debug)]
struct Kept {
    copy: PathBuf,
    /// The file's latest state that is known to have all of the copy's content.
    stamp: Stamp,
}

/// The files whose originals have gone to one folder of the trash.
#[derive(Debug)]
pub struct Rescued {
    pub files: Vec<PathBuf>,
    pub bin: PathBuf,
}

impl Originals {
    pub fn open(store: &Store) -> io::Result<Self> {
        modes::make_private(&folder(store))?;
        let lock = lock_file(store, "users")?;
        lock.file().lock_shared()?;
        Ok(Self { store: store.clone(), lock, kept: HashMap::new(), losses: HashMap::new() })
    }

    /// Makes sure that a file has a copy. One that cannot be read gets none.
    pub fn keep(&mut self, file: &Path) -> io::Result<()> {
        if self.kept.contains_key(file)
            || self.losses.get(file).is_some_and(|it| *it >= MOST_LOSSES)
        {
            return Ok(());
        }
        let Ok(found) = files::open_at_once(file).and_then(|it| it.metadata()) else {
            return Ok(());
        };
        let stamp = Stamp::of(&found);
        let copy = folder(&self.store).join(stamp.to_string());
        let copying = lock_file(&self.store, "copying")?;
        copying.file().lock()?;
        if !files::exists(&copy) {
            let draft = folder(&self.store).join("draft");
            files::remove(&draft)?;
            files::copy_file(file, &draft)?;
            fs::write(copy.with_extension(NOTE_EXTENSION), file.as_os_str().as_bytes())?;
            fs::rename(draft, &copy)?;
        }
        self.kept.insert(file.to_owned(), Kept { copy, stamp });
        Ok(())
    }

    /// Moves to the trash the copy of each file that has lost what it held.
    pub fn rescue(&mut self) -> io::Result<Rescued> {
        let changed = Vec::from_iter(self.kept.extract_if(|file, kept| !kept.stamp.fits(file)));
        let mut rescued = Rescued { files: Vec::new(), bin: trash::for_data(&self.store, "input") };
        if changed.is_empty() {
            return Ok(rescued);
        }
        let copying = lock_file(&self.store, "copying")?;
        copying.file().lock()?;
        for (file, Kept { copy, .. }) in changed {
            let stamp = file.metadata().map_or(Stamp::UNKNOWN, |it| Stamp::of(&it));
            if !files::exists(&copy) {
                // Another supervisor was first.
            } else if begins_with(&file, &copy) {
                self.kept.insert(file, Kept { copy, stamp });
            } else {
                self.move_to_trash(&copy, &file, &rescued.bin)?;
                *self.losses.entry(file.clone()).or_default() += 1;
                rescued.files.push(file);
            }
        }
        rescued.files.sort();
        Ok(rescued)
    }

    /// The copy keeps its file's path, from the project if it lies there.
    fn move_to_trash(&self, copy: &Path, file: &Path, bin: &Path) -> io::Result<()> {
        let inside = file.strip_prefix(self.store.root()).or(file.strip_prefix("/"));
        fs::create_dir_all(files::parent(bin))?;
        modes::make_private(bin)?;
        files::move_beside(copy, &bin.join(inside.unwrap_or(file)))
    }

    /// Settles all copies, also those of a supervisor that was killed, unless others need them.
    fn tidy_up(&mut self) -> io::Result<()> {
        self.lock.file().unlock()?;
        if self.lock.file().try_lock().is_err() {
            return Ok(());
        }
        let paths =
            Vec::from_iter(files::entries(&folder(&self.store))?.iter().map(|it| it.path()));
        let bin = trash::for_data(&self.store, "input");
        for note in paths.iter().filter(|it| it.extension() == Some(NOTE_EXTENSION.as_ref())) {
            let file = PathBuf::from(OsString::from_vec(fs::read(note)?));
            let copy = note.with_extension("");
            let stamp = copy.file_name().and_then(|it| it.to_str()?.parse::<Stamp>().ok());
            let is_whole = stamp.is_some_and(|it| it.fits(&file)) || begins_with(&file, &copy);
            if !is_whole && files::exists(&copy) {
                self.move_to_trash(&copy, &file, &bin)?;
            }
        }
        paths.iter().try_for_each(|it| files::remove(it))
    }
}

impl Drop for Originals {
    fn drop(&mut self) {
        // After an error the copies stay, and the next user of the folder tries again.
        let _ = self.tidy_up();
    }
}

fn folder(store: &Store) -> PathBuf {
    store.state().join("originals")
}

fn lock_file(store: &Store, name: &str) -> io::Result<fs::File> {
    let path = store.state().join(format!("originals-{name}.lock"));
    fs::OpenOptions::new().read(true).append(true).create(true).open(path)
}

/// Whether a file still begins with all that its copy holds.
fn begins_with(file: &Path, copy: &Path) -> bool {
    let hashes = copy
        .metadata()
        .and_then(|it| Ok([hash_start(file, it.len())?, hash_start(copy, it.len())?]));
    hashes.is_ok_and(|[now, then]| now == then)
}
