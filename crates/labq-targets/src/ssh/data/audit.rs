//! Comparing a data set on a host with the one here, and bringing it home.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::Refusal;
use labq_core::data::Supply;
use labq_core::rewrite::rewrite;
use labq_store::transfer::{
    AnyPath, Contents, Disk, Node, OwnDisk, Same, Transfer, Volume, is_part,
};
use labq_store::{Result, dataset, files, trash};

use super::push::lacking;
use super::{Courier, by_path, place};

const HASHED_AT_ONCE: usize = 64;

/// Paths are relative to the data set.
#[derive(Debug, Default)]
pub struct Comparison {
    pub path: PathBuf,
    /// Whether labq sends it there.
    pub is_sent: bool,
    /// What the host has. `None` if it has nothing at that path.
    pub there: Option<Volume>,
    /// Whether there is a copy here, to which the rest refers.
    pub is_here: bool,
    pub missing: Vec<PathBuf>,
    pub different: Vec<PathBuf>,
    pub extra: Vec<PathBuf>,
}

#[derive(Debug, Default)]
pub struct Pulled {
    pub volume: Volume,
    /// Files that differ, and stay as they are here.
    pub kept: Vec<PathBuf>,
    /// Has the files that it replaced, if there were any.
    pub backup: Option<PathBuf>,
}

fn whole_files(contents: &Contents) -> impl Iterator<Item = (&Path, &Node)> {
    let files = contents
        .iter()
        .filter(|(path, node)| node.stamp().is_some() && !path.0.iter().any(is_part));
    files.map(|(path, node)| (&*path.0, node))
}

impl Courier<'_> {
    fn set(&self, name: &str) -> Result<(Supply, PathBuf)> {
        let found =
            self.order.supplies.get(name).cloned().zip(self.station.data.get(name).cloned());
        Ok(found.ok_or_else(|| {
            Refusal::new(
                format!("`{name}` has no place there"),
                format!("add `path` or `on` under [data.{name}]"),
            )
        })?)
    }

    /// By size and time, or else by reading all of it on both sides.
    pub fn compare(&mut self, name: &str, reads: bool) -> Result<Comparison> {
        let (supply, path) = self.set(name)?;
        let (is_sent, present) = (self.station.sent.contains(name), self.link.contents(&path)?);
        let there: HashMap<&Path, &Node> = whole_files(&present).collect();
        let bytes = there.values().filter_map(|node| node.stamp()).map(|stamp| stamp.size).sum();
        let volume =
            Some(Volume { files: there.len() as u64, bytes }).filter(|_| !present.is_empty());
        let mut found = Comparison { path, is_sent, there: volume, ..Comparison::default() };
        let Some(home) = supply.home.as_ref().filter(|home| home.exists()) else {
            return Ok(found);
        };

        let (source, manifests) =
            (dataset::list(home)?, if is_sent { self.rewritten(&supply)? } else { Vec::new() });
        let rewritten = |path: &Path| manifests.iter().find(|manifest| manifest.path == path);
        let mut to_read = Vec::new();
        for (path, node) in
            whole_files(&source).filter(|(path, _)| supply.writable || !supply.is_hosts_own(path))
        {
            let size = node.stamp().map_or(0, |stamp| stamp.size);
            match there.get(path) {
                // The host's listing follows no link, and its own data may have some.
                None if is_sent || !reads => found.missing.push(path.to_owned()),
                _ if reads || rewritten(path).is_some() => to_read.push((path, size)),
                // A copy that labq did not make has times of its own.
                Some(other)
                    if *other == node
                        || (!is_sent && other.stamp().is_some_and(|s| s.size == size)) => {}
                _ => found.different.push(path.to_owned()),
            }
        }
        let own: HashSet<&Path> = whole_files(&source).map(|(path, _)| path).collect();
        found.extra =
            there.keys().filter(|path| !own.contains(*path)).map(|&path| path.to_owned()).collect();

        let (task, voice) =
            (format!("Reading {name} here and on {}", place(self.station)), self.order.voice);
        let (total, mut done) = (to_read.iter().map(|(_, size)| size).sum(), 0);
        for chunk in to_read.chunks(HASHED_AT_ONCE) {
            let hash = |&(path, _): &(&Path, u64)| match rewritten(path) {
                Some(manifest) => Ok(Some(dataset::hash_of(&manifest.content))),
                None => dataset::hash(&dataset::under(home, path)),
            };
            let paths =
                chunk.iter().map(|(path, _)| AnyPath(dataset::under(&found.path, path))).collect();
            let (theirs, ours) = std::thread::scope(|scope| {
                let ours = scope.spawn(|| chunk.iter().map(hash).collect::<io::Result<Vec<_>>>());
                (
                    self.link.hashes(paths),
                    ours.join().unwrap_or_else(|_| Err(io::Error::other("reading was cut short"))),
                )
            });
            for ((&(path, size), ours), theirs) in chunk.iter().zip(ours?).zip(theirs?) {
                found.missing.extend(theirs.is_none().then(|| path.to_owned()));
                found
                    .different
                    .extend((theirs.is_some() && theirs != ours).then(|| path.to_owned()));
                done += size;
            }
            voice.progress(&task, done, total);
        }
        [&mut found.missing, &mut found.different, &mut found.extra]
            .into_iter()
            .for_each(|paths| paths.sort());
        Ok(Comparison { is_here: true, ..found })
    }

    /// Copies what is missing in `into`. Of a writable set, it also takes what is newer there.
    pub fn pull(&mut self, name: &str, into: &Path) -> Result<Pulled> {
        let (supply, path) = self.set(name)?;
        let (mut source, present) = (self.link.contents(&path)?, dataset::list(into)?);
        source.retain(|(path, _)| !path.0.iter().any(is_part));
        let here = by_path(&present);
        let mut pulled = Pulled::default();
        source.retain(|(path, node)| {
            let Some(&own) = here.get(&*path.0).filter(|&&own| own != node) else { return true };
            let is_manifest = supply.manifests.contains(&path.0);
            let is_newer =
                node.stamp().zip(own.stamp()).is_some_and(|(new, old)| new.modified > old.modified);
            let replaces = supply.writable && is_newer && !is_manifest;
            pulled.kept.extend((!replaces && !is_manifest).then(|| path.0.clone()));
            replaces
        });
        source.retain(|(path, _)| !pulled.kept.iter().any(|kept| path.0.starts_with(kept)));
        let (due, backup) = (lacking(&source, &present), trash::for_data(self.tree, name));
        for (AnyPath(inner), _) in due.iter().filter(|(path, _)| here.contains_key(&*path.0)) {
            let (old, kept) = (dataset::under(into, inner), dataset::under(&backup, inner));
            fs::create_dir_all(files::parent(&kept))?;
            std::fs::hard_link(&old, &kept).or_else(|_| files::copy_file(&old, &kept))?;
            pulled.backup = Some(backup.clone());
        }
        let total = dataset::bytes_in(&due);
        let (task, voice) =
            (format!("Fetching {name} from {}", place(self.station)), self.order.voice);
        // With the parts of an earlier try, which a data set's own listing leaves out.
        let mut begun = OwnDisk.contents(into)?;
        begun.extend(present.iter().cloned());
        let mut transfer =
            Transfer { from: self.link, to: &mut OwnDisk, same: Same::SizeAndTime, deadline: None };
        let copied =
            transfer.copy_listed(&(path.clone(), into.to_owned()), &source, &begun, &|done| {
                voice.progress(&task, done, total)
            });
        voice.progress(&task, total, total);
        pulled.volume = copied?;
        // Their paths come home with them.
        let homes = self.station.data.iter().filter_map(|(set, there)| {
            Some((there.clone(), self.order.supplies.get(set)?.home.clone()?))
        });
        let moves = [(path, into.to_owned())].into_iter().chain(homes).collect();
        for (AnyPath(inner), _) in due.iter().filter(|(path, _)| supply.manifests.contains(&path.0))
        {
            let manifest = dataset::under(into, inner);
            files::replace(&manifest, &rewrite(&manifest, &fs::read(&manifest)?, &moves)?.0)?;
        }
        Ok(pulled)
    }

    /// The bytes of the files that were sent and are the same here, which it deletes if `deletes`.
    pub fn spare(&mut self, name: &str, deletes: bool) -> Result<u64> {
        // Or the path could still be a link to the user's own data.
        if deletes {
            self.furnish()?;
        }
        let Some((supply, (home, path))) =
            self.route(name).map(|(supply, route)| (supply.clone(), route))
        else {
            return Ok(0);
        };
        let (source, present) = (dataset::list(&home)?, self.link.contents(&path)?);
        let own: HashMap<&Path, &Node> = whole_files(&source).collect();
        let twins: Vec<_> = whole_files(&present)
            .filter(|(path, node)| own.get(path) == Some(node) && !supply.is_hosts_own(path))
            .collect();
        if deletes {
            let paths = twins.iter().map(|(inner, _)| dataset::under(&path, inner));
            self.link.remove(paths.collect())?;
        }
        Ok(twins.iter().filter_map(|(_, node)| node.stamp()).map(|stamp| stamp.size).sum())
    }
}
