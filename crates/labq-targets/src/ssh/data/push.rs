//! Sending a host what it lacks.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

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

use super::{Courier, place, rsync};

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
        let has_rsync = self.furnish()?;
        let Some((supply, pair)) = self.route(name).filter(|(_, (home, _))| home.exists()) else {
            return Ok(Volume::default());
        };
        let (is_writable, mut manifests) = (supply.writable, self.rewritten(supply)?);
        let (mut source, mut present) = (dataset::list(&pair.0)?, self.link.contents(&pair.1)?);
        if is_writable {
            let taken: HashSet<&Path> = present.iter().map(|(path, _)| &*path.0).collect();
            source.retain(|(path, node)| *node == Node::Folder || !taken.contains(&*path.0));
            manifests.retain(|manifest| !taken.contains(&*manifest.path));
        } else {
            self.drop_deleted(&pair.1, &source, &present)?;
        }
        source.retain(|(path, _)| manifests.iter().all(|manifest| manifest.path != path.0));
        present.retain(|(path, _)| !damaged.contains(&path.0));
        let mut sent = self.send(name, &pair, &source, present, has_rsync)?;
        sent += self.send_manifests(&pair.1, &manifests)?;
        Ok(sent)
    }

    fn send(
        &mut self,
        name: &str,
        pair: &(PathBuf, PathBuf),
        source: &Contents,
        mut present: Contents,
        has_rsync: bool,
    ) -> Result<Volume> {
        if let Some((file, folders)) = in_folders(pair).filter(|_| !source.is_empty()) {
            let moved = |contents: &Contents| -> Contents {
                let file = contents.iter().map(|(_, node)| (AnyPath(file.into()), node.clone()));
                [(AnyPath(PathBuf::new()), Node::Folder)].into_iter().chain(file).collect()
            };
            let mut there = if lacking(source, &present).is_empty() {
                Contents::new()
            } else {
                self.link.contents(&folders.1)?
            };
            there.retain(|(path, _)| is_part(path.0.as_os_str()));
            there.extend(moved(&present));
            return self.send(name, &folders, &moved(source), there, has_rsync);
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
        if has_rsync && total >= WORTH_RSYNC && pair.0.is_dir() && !is_begun {
            self.link.write(vec![Step::Folder(AnyPath(pair.1.clone()))], &[])?;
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
        self.link.remove(
            parts
                .map(|(path, _)| pair.1.join(&path.0))
                .filter(|path| path.to_str().is_some())
                .collect(),
        )?;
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
            let mut source = OwnDisk.list(vec![AnyPath(pair.0.clone())])?.pop().unwrap_or_default();
            source.retain(|(inner, _)| !is_declared(&path.join(&inner.0)));
            let (has_rsync, mut present) = (self.furnish()?, self.link.contents(&pair.1)?);
            present.retain(|(inner, _)| !is_declared(&path.join(&inner.0)));
            self.drop_deleted(&pair.1, &source, &present)?;
            sent += self.send(&path.to_string_lossy(), &pair, &source, present, has_rsync)?;
        }
        for each in
            order.jobs.iter().flat_map(|job| &job.each).filter(|each| each.root == Root::Project)
        {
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

    /// Deletes on the host the files that were sent earlier and are gone here. What runs have
    /// written there stays.
    fn drop_deleted(&mut self, root: &Path, source: &Contents, present: &Contents) -> Result<()> {
        let name = labq_core::short_hash(format!("{} {}", self.link.host.name(), root.display()));
        let record = self.tree.state().join("sent").join(name);
        let files_of = |contents: &'_ Contents| -> Vec<AnyPath> {
            contents
                .iter()
                .filter(|(_, node)| *node != Node::Folder)
                .map(|(path, _)| path.clone())
                .collect()
        };
        let (now, before): (_, Vec<AnyPath>) =
            (files_of(source), files::read_json(&record).unwrap_or_default());
        if before != now {
            let kept: HashSet<&Path> = now.iter().flat_map(|path| path.0.ancestors()).collect();
            let gone: HashSet<&Path> =
                before.iter().map(|path| &*path.0).filter(|path| !kept.contains(path)).collect();
            // By the listing, which follows no link.
            let there = files_of(present).into_iter().filter(|path| gone.contains(&*path.0));
            self.link.remove(
                there
                    .map(|path| dataset::under(root, &path.0))
                    .filter(|path| path.to_str().is_some())
                    .collect(),
            )?;
            fs::create_dir_all(files::parent(&record))?;
            files::replace_json(&record, &now)?;
        }
        Ok(())
    }
}

/// A set that is one file goes as part of its folder, where half of it can be found again.
fn in_folders((from, to): &(PathBuf, PathBuf)) -> Option<(&std::ffi::OsStr, (PathBuf, PathBuf))> {
    let name = from.file_name().filter(|&name| from.is_file() && to.file_name() == Some(name))?;
    Some((name, (files::parent(from).to_owned(), files::parent(to).to_owned())))
}

/// The files of `source` that are not in `present` with the same size and time.
pub(super) fn lacking(source: &Contents, present: &Contents) -> Contents {
    let present: HashMap<&Path, &Node> =
        present.iter().map(|(path, node)| (&*path.0, node)).collect();
    let is_due = |(path, node): &&(AnyPath, Node)| {
        node.stamp().is_some() && present.get(&*path.0) != Some(&node)
    };
    source.iter().filter(is_due).cloned().collect()
}
