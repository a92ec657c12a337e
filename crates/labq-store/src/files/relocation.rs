//! Moves what a run wrote into its attempt's folder, and keeps the links among it working.
//!
//! A link into the run's own files becomes relative, so that it outlasts every later move.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use fs_err as fs;

use crate::attempt::RunFolder;
use crate::files::{self, links, normalized};

/// The moves into one attempt's folder, which are remembered so that links can be repaired.
#[derive(Debug)]
pub struct Relocation {
    attempt: RunFolder,
    /// Where each file or folder was, and where it is now.
    moves: Vec<(PathBuf, PathBuf)>,
}

impl Relocation {
    pub fn into_attempt(attempt: &RunFolder) -> Self {
        Self { attempt: attempt.clone(), moves: Vec::new() }
    }

    /// Does [`files::move_beside`], and notes where everything went.
    pub fn move_beside(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        // The run may have left a folder on the way read-only.
        if to.starts_with(self.attempt.saves()) {
            let inside = to.ancestors().skip(1).take_while(|above| *above != self.attempt.path());
            for folder in inside.collect::<Vec<_>>().into_iter().rev().filter(|path| path.is_dir())
            {
                files::open_folder(folder)?;
            }
        }
        files::move_and_record(from, to, &mut self.moves)
    }

    /// Repairs the links in the attempt's folder. `copy` is the root of the run's copy of the code,
    /// which must still be there.
    pub fn repair_links(&self, copy: Option<&Path>) -> io::Result<()> {
        let mut found = Vec::new();
        let saves = self.attempt.saves();
        links::find(&saves, &mut found);
        for (_, place) in &self.moves {
            if !place.starts_with(&saves) {
                links::find(place, &mut found);
            }
        }
        if found.is_empty() {
            return Ok(());
        }
        let mut places = RelocationPaths { now: HashMap::new(), before: HashMap::new() };
        let staying = (self.attempt.path().to_owned(), self.attempt.path().to_owned());
        for (from, to) in self.moves.iter().chain([&staying]) {
            // Programs may know their folders by their real paths.
            places.now.extend([(from.clone(), to.clone()), (real_spelling(from), to.clone())]);
            places.before.insert(to.clone(), from.clone());
        }
        for (link, written) in &found {
            self.repair_link(link, written, &places, copy)?;
        }
        links::replace_with_copies(self.attempt.path())
    }

    fn repair_link(
        &self,
        link: &Path,
        written: &Path,
        places: &RelocationPaths,
        copy: Option<&Path>,
    ) -> io::Result<()> {
        let made_at = translate(link, &places.before).unwrap_or_else(|| link.to_owned());
        let target = normalized(&files::parent(&made_at).join(written));
        let place = translate(&target, &places.now).or_else(|| self.saved_folder(&target, copy?));
        if let Some(place) = place {
            let relative = relative_path(files::parent(link), &place);
            if relative != written {
                replace(link, |draft| links::store(&relative, draft))?;
            }
        } else if let Some(copy) = copy
            && (inside(&target, copy).is_some() || written.is_relative())
            && let Ok(real) = target.canonicalize()
        {
            // The copy is about to go, with its code and its own links to data.
            if inside(&real, copy).is_some() {
                replace(link, |draft| files::copy_all(&real, draft))?;
            } else {
                replace(link, |draft| links::store(&real, draft))?;
            }
        }
        Ok(())
    }

    /// Returns the folder in `saves/` that holds what the run has put into a folder of the code.
    fn saved_folder(&self, folder: &Path, copy: &Path) -> Option<PathBuf> {
        let saved = self.attempt.saves().join(inside(folder, copy)?);
        (folder.is_dir() && saved.is_dir()).then_some(saved)
    }
}

/// The moves, to be looked up in either direction.
struct RelocationPaths {
    now: HashMap<PathBuf, PathBuf>,
    before: HashMap<PathBuf, PathBuf>,
}

/// Applies the most specific of the moves that covers `path`.
fn translate(path: &Path, moves: &HashMap<PathBuf, PathBuf>) -> Option<PathBuf> {
    let apply = |above: &Path| Some(moves.get(above)?.join(path.strip_prefix(above).ok()?));
    path.ancestors().find_map(apply).map(|moved| normalized(&moved))
}

/// Returns the rest of a path below a folder, with or without the folder's links resolved.
fn inside<'a>(path: &'a Path, folder: &Path) -> Option<&'a Path> {
    path.strip_prefix(folder).or_else(|_| path.strip_prefix(real_spelling(folder))).ok()
}

/// Resolves the links in the folders above a path, which itself may be gone.
fn real_spelling(path: &Path) -> PathBuf {
    let resolve =
        |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().skip(1).find_map(resolve).unwrap_or_else(|| path.to_owned())
}

fn relative_path(folder: &Path, target: &Path) -> PathBuf {
    let shared = folder.iter().zip(target).take_while(|(a, b)| a == b).count();
    let up = folder.iter().skip(shared).map(|_| "..".as_ref());
    let path: PathBuf = up.chain(target.iter().skip(shared)).collect();
    if path.as_os_str().is_empty() { ".".into() } else { path }
}

/// Replaces a link with what `make` creates, even in a read-only folder.
fn replace(link: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let folder = files::parent(link);
    let permissions = fs::metadata(folder)?.permissions();
    let mode_change = files::open_folder(folder)?;
    let draft = files::real_fs().scratch_name_in(folder);
    make(draft.path())?;
    if draft.path().symlink_metadata()?.is_dir() {
        fs::remove_file(link)?;
    }
    fs::rename(draft.path(), link)?;
    if mode_change == files::ModeChange::Widened {
        fs::set_permissions(folder, permissions)?;
    }
    Ok(())
}
