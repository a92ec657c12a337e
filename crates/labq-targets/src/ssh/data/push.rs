//! Sending a host what it lacks.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fs_err as fs;
use labq_core::data::{self, Locations, Supply};
use labq_core::inputs::Root;
use labq_core::job::Program;
use labq_core::rewrite::rewrite;
use labq_store::dataset::{self, Pattern};
use labq_store::transfer::{
    AnyPath, Contents, Disk, Node, OwnDisk, Same, Step, Transfer, Volume, is_part,
};
use labq_store::{Result, files, snapshot};

use super::{Courier, by_path, place, rsync};

/// For less, starting `rsync` takes longer than sending.
const WORTH_RSYNC: u64 = 1 << 20;

/// A manifest as the host is to have it.
pub(super) struct Rewritten {
    pub path: PathBuf,
    pub content: Vec<u8>,
}

impl Courier<'_> {
    /// The data set's path here and on the host, if labq sends it.
    pub(super) fn route(&self, name: &str) -> Option<(&Supply, (PathBuf, PathBuf))> {
        let supply = self.order.supplies.get(name).filter(|_| self.station.sent.contains(name))?;
        Some((supply, (supply.home.clone()?, self.station.data.get(name)?.clone())))
    }

    pub(super) fn rewritten(&self, supply: &Supply) -> Result<Vec<Rewritten>> {
        let moves = data::moves(self.order.supplies, &Locations::new(), &self.station.data);
        let mut all = Vec::new();
        for path in &supply.manifests {
            let original = dataset::under(supply.home.as_deref().unwrap_or(path), path);
            if let Some(content) = files::optional(fs::read(&original))? {
                all.push(Rewritten {
                    path: path.clone(),
                    content: rewrite(&original, &content, &moves)?.0,
                });
            }
        }
        Ok(all)
    }

    /// Brings a data set up to date. A writable one only gets the files that it lacks.
    pub fn push(&mut self, name: &str) -> Result<Volume> {
        self.push_with(name, &[])
    }

    /// `damaged` are sent whatever their size and time.
    pub fn push_with(&mut self, name: &str, damaged: &[PathBuf]) -> Result<Volume> {
        self.furnish()?;
        let Some((supply, pair)) = self.route(name).filter(|(_, (home, _))| home.exists()) else {
            return self.check_twin(name).map(|()| Volume::default());
        };
        let (supply, mut manifests) = (supply.clone(), self.rewritten(supply)?);
        let (mut source, mut present) = (dataset::list(&pair.0)?, self.link.contents(&pair.1)?);

        if !supply.writable {
            if matches!(source[..], [(_, Node::Folder)]) && present.len() > 1 {
                self.order.voice.warn(&format!(
                    "{name} is empty here, as on a disk that is not mounted, so {} keeps its copy",
                    place(self.station)
                ));
                return Ok(Volume::default());
            }
            let cleared =
                self.make_way(name, &pair.1, &source, &present, |path| supply.is_hosts_own(path))?;
            present.retain(|(path, _)| !cleared.contains(&path.0));
        }
        let taken = present
            .iter()
            .filter(|(path, node)| *node != Node::Folder && supply.is_hosts_own(&path.0));
        let taken: HashSet<&Path> = taken.map(|(path, _)| &*path.0).collect();
        source.retain(|(path, _)| !path.0.ancestors().any(|above| taken.contains(above)));
        manifests.retain(|manifest| !taken.contains(&*manifest.path));
        source.retain(|(path, _)| manifests.iter().all(|manifest| manifest.path != path.0));
        present.retain(|(path, _)| !damaged.contains(&path.0));
        let mut sent = self.send(name, &pair, &source, present)?;
        sent += self.send_manifests(&pair.1, &manifests)?;
        Ok(sent)
    }

    /// Warns if what a host has under the set's own path is not the same disk after all.
    fn check_twin(&mut self, name: &str) -> Result<()> {
        let is_twin = |set: &Supply| set.is_outside && set.there.is_none() && !set.writable;
        if self.order.supplies.get(name).is_some_and(is_twin) && !self.station.host.is_here() {
            let found = self.compare(name, false)?;
            if let number @ 1.. = found.missing.len() + found.different.len() {
                self.order.voice.warn(&format!(
                    "{} has its own {}, in which {} missing or different; runs read \
                     that one. Move it away and labq sends {name}, or say that it is \
                     meant with `on.{}`",
                    self.station.name(),
                    found.path.display(),
                    if number == 1 {
                        "1 file is".to_owned()
                    } else {
                        format!("{number} files are")
                    },
                    self.order.target.name
                ));
            }
        }
        Ok(())
    }

    fn send(
        &mut self,
        name: &str,
        pair: &(PathBuf, PathBuf),
        source: &Contents,
        mut present: Contents,
    ) -> Result<Volume> {
        let began = SystemTime::now();
        let changed = self.changed_unseen(pair, source, &present)?;
        present.retain(|(path, _)| !changed.contains(&path.0));
        let sent = self.deliver(name, pair, source, present)?;
        self.note_sent(&pair.1, began)?;
        Ok(sent)
    }

    fn deliver(
        &mut self,
        name: &str,
        pair: &(PathBuf, PathBuf),
        source: &Contents,
        mut present: Contents,
    ) -> Result<Volume> {
        if let Some((file, folders)) = in_folders(pair).filter(|_| !source.is_empty()) {
            let moved = |contents: &Contents| -> Contents {
                let file = contents.iter().map(|(_, node)| (AnyPath(file.into()), node.clone()));
                [(AnyPath(PathBuf::new()), Node::Folder)].into_iter().chain(file).collect()
            };
            if lacking(source, &present).is_empty() {
                return Ok(Volume::default());
            }
            let mut there = self.link.contents(&folders.1)?;
            there.retain(|(path, _)| is_part(path.0.as_os_str()) || path.0.file_name().is_none());
            there.extend(moved(&present).into_iter().skip(1));
            return self.deliver(name, &folders, &moved(source), there);
        }
        let due = lacking(source, &present);
        let total = dataset::bytes_in(&due);
        let (task, voice) =
            (format!("Sending {name} to {}", place(self.station)), self.order.voice);
        let progress = |done: u64| voice.progress(&task, done.min(total.saturating_sub(1)), total);
        let mut sent = Volume::default();
        // What labq itself has begun, it finishes.
        let is_begun = present
            .iter()
            .any(|(path, node)| node.stamp().is_some() && path.0.file_name().is_some_and(is_part));
        let has_rsync = self.furnish()?;
        if has_rsync && total >= WORTH_RSYNC && pair.0.is_dir() && !is_begun {
            if present.is_empty() {
                self.link.write(vec![Step::Folder(AnyPath(pair.1.clone()))], &[])?;
            }
            // If it fails, labq's own transfer does the work, or says why it cannot.
            if let Some(bytes) = rsync::send(self.link, pair, &due, &progress) {
                (sent.bytes, present) = (bytes, self.link.contents(&pair.1)?);
            }
        }
        let before = total - dataset::bytes_in(&lacking(source, &present)).min(total);
        let mut transfer =
            Transfer { from: &mut OwnDisk, to: self.link, same: Same::SizeAndTime, deadline: None };
        let copied =
            transfer.copy_listed(pair, source, &present, &|bytes| progress(before + bytes));
        voice.progress(&task, total, total);
        sent.bytes += copied?.bytes;
        sent.files = due.len() as u64;
        let parts = present.iter().filter(|(path, _)| path.0.file_name().is_some_and(is_part));
        self.link.remove(parts.map(|(path, _)| pair.1.join(&path.0)).collect())?;
        Ok(sent)
    }

    fn send_manifests(&mut self, root: &Path, manifests: &[Rewritten]) -> Result<Volume> {
        let there = |manifest: &Rewritten| dataset::under(root, &manifest.path);
        let hashes = self
            .link
            .hashes(manifests.iter().map(|manifest| AnyPath(there(manifest))).collect())?;
        let mut sent = Volume::default();
        for (manifest, _) in manifests
            .iter()
            .zip(hashes)
            .filter(|(m, hash)| *hash != Some(dataset::hash_of(&m.content)))
        {
            let copy = tempfile::NamedTempFile::new()?;
            fs::write(copy.path(), &manifest.content)?;
            let mut transfer = Transfer {
                from: &mut OwnDisk,
                to: self.link,
                same: Same::SizeAndTime,
                deadline: None,
            };
            let pair = (copy.path().to_owned(), there(manifest));
            sent += transfer.copy_listed(
                &pair,
                &dataset::list(copy.path())?,
                &Contents::new(),
                &|_| (),
            )?;
        }
        Ok(sent)
    }

    /// Sends what runs find through links here, and the project's files that `each` matches. Data
    /// sets go by themselves, and environments not at all.
    pub(in crate::ssh) fn send_links(&mut self) -> Result<Volume> {
        let order = self.order;
        let mut paths: Vec<&Path> = order.code.links.iter().map(Path::new).collect();
        // A Python job finds it under `project_path`, even where it is part of the code.
        let has_function = order
            .jobs
            .iter()
            .any(|job| matches!(job.program, Program::Ludwig(_) | Program::Python(_)));
        paths.extend(has_function.then_some(Path::new("data")));
        paths.sort();
        paths.dedup_by(|later, earlier| later.starts_with(*earlier));
        let is_declared = |path: &Path| order.declared.iter().any(|set| path.starts_with(set));
        paths.retain(|path| {
            !is_declared(path)
                && !snapshot::is_environment(&order.project.join(path))
                && order.project.join(path).exists()
        });

        let mut sent = Volume::default();
        for path in &paths {
            let pair = (order.project.join(path), self.station.project.join(path));
            let mut source = OwnDisk.contents(&pair.0)?;
            let is_in_set = |inner: &Path| is_declared(&path.join(inner));
            source.retain(|(inner, _)| !is_in_set(&inner.0));
            self.furnish()?;
            let mut present = self.link.contents(&pair.1)?;
            let cleared =
                self.make_way(&path.to_string_lossy(), &pair.1, &source, &present, is_in_set)?;
            present.retain(|(inner, _)| !cleared.contains(&inner.0) && !is_in_set(&inner.0));
            sent += self.send(&path.to_string_lossy(), &pair, &source, present)?;
        }
        for each in
            order.jobs.iter().flat_map(|job| &job.each).filter(|each| each.root == Root::Project)
        {
            self.furnish()?;
            let pattern = Pattern::new(&each.glob)?;
            let is_apart = |name: &&String| {
                !is_declared(name.as_ref())
                    && !paths.iter().any(|path| Path::new(name).starts_with(path))
            };
            let both = |name: &String| (order.project.join(name), self.station.project.join(name));
            let pairs: Vec<_> =
                pattern.find(order.project)?.iter().filter(is_apart).map(both).collect();
            sent += Transfer {
                from: &mut OwnDisk,
                to: self.link,
                same: Same::SizeAndTime,
                deadline: None,
            }
            .copy(&pairs)?
            .1;
        }
        Ok(sent)
    }
}

/// A set that is one file goes as part of its folder, where half of it can be found again.
fn in_folders((from, to): &(PathBuf, PathBuf)) -> Option<(&std::ffi::OsStr, (PathBuf, PathBuf))> {
    let name = from.file_name().filter(|&name| from.is_file() && to.file_name() == Some(name))?;
    Some((name, (files::parent(from).to_owned(), files::parent(to).to_owned())))
}

/// The files of `source` that are not in `present` with the same size and time.
pub(super) fn lacking(source: &Contents, present: &Contents) -> Contents {
    let present = by_path(present);
    let is_due = |(path, node): &&(AnyPath, Node)| {
        node.stamp().is_some() && present.get(&*path.0) != Some(&node)
    };
    source.iter().filter(is_due).cloned().collect()
}
