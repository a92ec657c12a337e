//! Compares a data set on a host with the one on this machine, and downloads it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::UserError;
use labq_core::data::DatasetSpec;
use labq_core::rewrite::rewrite;
use labq_store::files::{modes, under};
use labq_store::receipts::{Receipt, View};
use labq_store::transfer::{
    AnyPath, Contents, Disk, Node, OwnDisk, SkipRule, Stamp, Transfer, Volume, is_part,
};
use labq_store::{Result, dataset, files, trash};

use super::matching::HostCopy;
use super::source::Source;
use super::{DataSync, by_path, place};

/// The differences between a host's copy of a data set and this machine's. The listed paths are
/// relative to the data set.
#[derive(Debug, Default)]
pub struct Comparison {
    /// The data set's path on the host.
    pub path: PathBuf,
    /// Whether labq sends the data set to the host.
    pub is_sent: bool,
    /// How much the host has, or `None` if it has nothing at that path.
    pub there: Option<Volume>,
    /// Whether this machine has a copy. The lists below compare the host's with that.
    pub is_here: bool,
    pub missing: Vec<PathBuf>,
    pub different: Vec<PathBuf>,
    pub extra: Vec<PathBuf>,
}

/// The result of downloading a data set.
#[derive(Debug, Default)]
pub struct Pulled {
    pub volume: Volume,
    /// Files that differ, and stay as they are here.
    pub kept: Vec<PathBuf>,
    /// The folder with the files that the download replaced, if there were any.
    pub backup: Option<PathBuf>,
}

/// Returns the files of a listing, without those that are only partly transferred.
fn complete_files(contents: &Contents) -> impl Iterator<Item = (&Path, &Node)> {
    let files = contents
        .iter()
        .filter(|(path, node)| node.stamp().is_some() && !path.0.iter().any(is_part));
    files.map(|(path, node)| (&*path.0, node))
}

impl DataSync<'_> {
    /// Returns a data set's specification and its path on the host.
    fn dataset_and_path(&self, name: &str) -> Result<(DatasetSpec, PathBuf)> {
        match (self.request.datasets.get(name), self.host_setup.data.get(name)) {
            (Some(dataset), Some(path)) => Ok((dataset.clone(), path.clone())),
            _ => Err(UserError::new(
                format!("`{name}` has no place there"),
                format!("add `path` or `on` under [data.{name}]"),
            )
            .into()),
        }
    }

    /// Compares the two copies of a data set. With `reads_all`, it reads every file. Otherwise it
    /// reads what has changed on either side since the last comparison, and compares only the sizes
    /// of a data set that the host already has by `on`.
    pub fn compare(&mut self, name: &str, reads_all: bool) -> Result<Comparison> {
        let (dataset, path) = self.dataset_and_path(name)?;
        let is_sent = self.host_setup.sent.contains(name);
        let source = match (self.sent_dataset(name)?, &dataset.submitter_path) {
            (Some(sent), _) => sent,
            (None, Some(local)) if local.exists() => {
                Source::whole(name, local, &path, self.host_setup)?
            }
            (None, _) => {
                let there = volume(&self.link.contents(&path)?);
                return Ok(Comparison { path, is_sent, there, ..Comparison::default() });
            }
        };
        let mut copy = self
            .list_host_copy(&source, if is_sent { View::ForSending } else { View::AsRunsSeeIt })?;
        let matters = |path: &Path| dataset.writable || !dataset.is_hosts_own(path);
        let goes_by_size = !reads_all && dataset.target_path.is_some();
        if !reads_all && !goes_by_size {
            self.match_identical_files(&source, &mut copy, matters)?;
        }

        let there: HashMap<&Path, &Node> = complete_files(&copy.contents).collect();
        let mut comparison = Comparison { path, is_sent, is_here: true, ..Comparison::default() };
        let mut to_read = Vec::new();
        for (path, ours) in complete_files(&source.contents).filter(|(path, _)| matters(path)) {
            let size = |node: &Node| node.stamp().map(|stamp| stamp.size);
            match there.get(path) {
                None => comparison.missing.push(path.to_owned()),
                Some(_) if reads_all => to_read.push((path, ours)),
                Some(theirs) if goes_by_size && size(theirs) == size(ours) => {}
                Some(_) if copy.same.contains(path) => {}
                Some(_) => comparison.different.push(path.to_owned()),
            }
        }
        for (&(path, _), is_same) in to_read.iter().zip(self.compare_hashes(&source, &to_read)?) {
            if !is_same {
                comparison.different.push(path.to_owned());
            }
        }
        let local_files: HashSet<&Path> =
            complete_files(&source.contents).map(|(path, _)| path).collect();
        let extra = there.keys().filter(|path| !local_files.contains(*path));
        comparison.extra = extra.map(|&path| path.to_owned()).collect();
        comparison.there = volume(&copy.contents);
        comparison.missing.sort();
        comparison.different.sort();
        comparison.extra.sort();
        Ok(comparison)
    }

    /// Downloads what is missing in `into`, and of a writable data set what is newer on the host.
    pub fn pull(&mut self, name: &str, into: &Path) -> Result<Pulled> {
        let (dataset, path) = self.dataset_and_path(name)?;
        let source = Source::whole(name, into, &path, self.host_setup)?;
        let mut copy = self.list_host_copy(&source, View::ForDownloading)?;
        let is_manifest = |path: &Path| dataset.manifests.iter().any(|manifest| manifest == path);
        self.match_identical_files(&source, &mut copy, |path| !is_manifest(path))?;
        let here = by_path(&source.contents);
        let mut pulled = Pulled::default();
        let mut due = Vec::new();
        for entry @ (AnyPath(inner), theirs) in &copy.contents {
            if inner.iter().any(is_part) || pulled.kept.iter().any(|kept| inner.starts_with(kept)) {
                continue;
            }
            match here.get(&**inner) {
                None => due.push(entry.clone()),
                Some(Node::Folder) if *theirs == Node::Folder => due.push(entry.clone()),
                Some(_) if copy.same.contains(inner) || is_manifest(inner) => {}
                Some(ours) if dataset.writable && is_newer(&copy, inner, theirs, ours) => {
                    due.push(entry.clone())
                }
                Some(_) => pulled.kept.push(inner.clone()),
            }
        }
        if !self.host_setup.sent.contains(name) && self.is_behind_closed_folder(&path)? {
            for (_, node) in &mut due {
                if let Node::File(stamp) = node {
                    stamp.mode = stamp.mode.map(|mode| mode & modes::OWNER);
                }
            }
        }
        let backup = trash::for_data(self.store, name);
        for (inner, _) in complete_files(&due).filter(|(path, _)| here.contains_key(path)) {
            let old = under(into, inner);
            let kept = under(&backup, inner);
            fs::create_dir_all(files::parent(&kept))?;
            // The files may have been private only by their folders.
            modes::close(files::parent(&backup))?;
            std::fs::hard_link(&old, &kept).or_else(|_| files::copy_file(&old, &kept))?;
            pulled.backup = Some(backup.clone());
        }
        let total = dataset::bytes_in(&due);
        let task = format!("Fetching {name} from {}", place(self.host_setup));
        let progress_sink = self.request.progress_sink;
        // This includes the partial files of an earlier try, which a data set's listing leaves out.
        let mut present = OwnDisk::real().contents(into)?;
        present.extend(source.contents.iter().cloned());
        let mut transfer = Transfer {
            from: self.link,
            to: &mut OwnDisk::real(),
            skip: SkipRule::Never,
            deadline: None,
        };
        let copied =
            transfer.copy_listed(&(path.clone(), into.to_owned()), &due, &present, &|done| {
                progress_sink.progress(&task, done, total)
            });
        progress_sink.progress(&task, total, total);
        pulled.volume = copied?;
        self.write_pull_receipts(&source, &due)?;
        // The paths in downloaded manifests are rewritten for this machine.
        let local_paths = self.host_setup.data.iter().filter_map(|(set, there)| {
            Some((there.clone(), self.request.datasets.get(set)?.submitter_path.clone()?))
        });
        let moves = [(path, into.to_owned())].into_iter().chain(local_paths).collect();
        for (inner, _) in complete_files(&due).filter(|(path, _)| is_manifest(path)) {
            let manifest = under(into, inner);
            let permissions = fs::metadata(&manifest)?.permissions();
            files::real_fs()
                .replace(&manifest, &rewrite(&manifest, &fs::read(&manifest)?, &moves)?.0)?;
            fs::set_permissions(&manifest, permissions)?;
        }
        Ok(pulled)
    }

    /// Returns whether a path on the host is private by a folder above it, which is not downloaded.
    fn is_behind_closed_folder(&mut self, path: &Path) -> Result<bool> {
        let above = path.ancestors().map(|folder| AnyPath(folder.to_owned())).skip(1).collect();
        Ok(self.link.modes(above)?.into_iter().flatten().any(|mode| mode & 0o001 == 0))
    }

    /// Writes receipts for files downloaded to the set's own path, so no push reads them again.
    fn write_pull_receipts(&mut self, source: &Source, fetched: &Contents) -> Result<()> {
        let spec = source.name.as_ref().and_then(|name| self.request.datasets.get(name));
        if spec.and_then(|spec| spec.submitter_path.clone()) != source.here.canonicalize().ok() {
            return Ok(());
        }
        let mut changes = Vec::new();
        for (path, theirs) in complete_files(fetched) {
            let here = Stamp::of(&fs::metadata(under(&source.here, path))?).version;
            let receipt = Receipt { here, there: Some(theirs.version()), was_sent: false };
            changes.push((path, Some(receipt)));
        }
        self.amend_receipts(source, changes)
    }

    /// Returns the bytes of the files that labq sent and that are the same on this machine. With
    /// `deletes`, it also deletes them on the host.
    pub fn measure_or_delete_sent(&mut self, name: &str, deletes: bool) -> Result<u64> {
        // Until the links are up to date, the path could be a link to the user's own data.
        if deletes {
            self.prepare_data_dirs()?;
        }
        let Some(source) = self.sent_dataset(name)? else { return Ok(0) };
        let mut copy = self.list_host_copy(&source, View::ForSending)?;
        let can_go =
            |path: &Path| !source.is_hosts_own(path) && !source.manifests.contains_key(path);
        self.match_identical_files(&source, &mut copy, can_go)?;
        let spare: Vec<_> = complete_files(&copy.contents)
            .filter(|(path, node)| copy.same.contains(*path) && copy.is_as_sent(path, node))
            .collect();
        if deletes {
            self.link.remove(spare.iter().map(|(path, _)| under(&source.there, path)).collect())?;
        }
        Ok(spare.iter().filter_map(|(_, node)| node.stamp()).map(|stamp| stamp.size).sum())
    }
}

/// Returns whether the host's file is the later of two that differ.
fn is_newer(copy: &HostCopy, path: &Path, theirs: &Node, ours: &Node) -> bool {
    let Some((new, old)) = theirs.stamp().zip(ours.stamp()) else { return false };
    // The receipts know better than two clocks which side has changed.
    let is_unchanged_there =
        copy.receipts.get(path).is_some_and(|receipt| receipt.there == Some(new.version));
    copy.has_had(path, ours) || (!is_unchanged_there && new.modified > old.modified)
}

/// Counts the files and bytes of a listing, or returns `None` if it is empty.
fn volume(contents: &Contents) -> Option<Volume> {
    if contents.is_empty() {
        return None;
    }
    let mut volume = Volume::default();
    for stamp in complete_files(contents).filter_map(|(_, node)| node.stamp()) {
        volume += Volume { files: 1, bytes: stamp.size };
    }
    Some(volume)
}
