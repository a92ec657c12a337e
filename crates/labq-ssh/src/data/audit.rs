//! Comparing a data set on a host with the one here, and bringing it home.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::UserError;
use labq_core::data::DatasetSpec;
use labq_core::rewrite::rewrite;
use labq_store::dataset::{self};
use labq_store::files::modes;
use labq_store::files::under;
use labq_store::receipts::Receipt;
use labq_store::transfer::{
    AnyPath, Contents, Disk, Node, OwnDisk, SkipRule, Stamp, Transfer, Volume, is_part,
};
use labq_store::{Result, files, trash};

use super::matching::{Holder, HostCopy};
use super::source::Source;
use super::{DataSync, by_path, place};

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

impl DataSync<'_> {
    fn set(&self, name: &str) -> Result<(DatasetSpec, PathBuf)> {
        let found =
            self.order.datasets.get(name).cloned().zip(self.host_setup.data.get(name).cloned());
        Ok(found.ok_or_else(|| {
            UserError::new(
                format!("`{name}` has no place there"),
                format!("add `path` or `on` under [data.{name}]"),
            )
        })?)
    }

    /// It reads what has changed on either side since it was last compared, or with `reads`,
    /// everything. A set that is there already, by `on`, otherwise goes by its sizes.
    pub fn compare(&mut self, name: &str, reads: bool) -> Result<Comparison> {
        let (dataset, path) = self.set(name)?;
        let is_sent = self.host_setup.sent.contains(name);
        let source = match (self.sent_set(name)?, &dataset.submitter_path) {
            (Some(sent), _) => sent,
            (None, Some(home)) if home.exists() => Source::whole(name, home, &path)?,
            (None, _) => {
                let there = volume(&self.link.contents(&path)?);
                return Ok(Comparison { path, is_sent, there, ..Comparison::default() });
            }
        };
        let mut copy = self.look_at(&source, if is_sent { Holder::Labq } else { Holder::User })?;
        let matters = |path: &Path| dataset.writable || !dataset.is_hosts_own(path);
        let goes_by_size = !reads && dataset.target_path.is_some();
        if !reads && !goes_by_size {
            self.find_same(&source, &mut copy, matters)?;
        }

        let there: HashMap<&Path, &Node> = whole_files(&copy.contents).collect();
        let mut found = Comparison { path, is_sent, is_here: true, ..Comparison::default() };
        let mut to_read = Vec::new();
        for (path, ours) in whole_files(&source.contents).filter(|(path, _)| matters(path)) {
            let size = |node: &Node| node.stamp().map(|stamp| stamp.size);
            match there.get(path) {
                None => found.missing.push(path.to_owned()),
                Some(_) if reads => to_read.push((path, ours)),
                Some(theirs) if goes_by_size && size(theirs) == size(ours) => {}
                Some(_) if copy.same.contains(path) => {}
                Some(_) => found.different.push(path.to_owned()),
            }
        }
        for (&(path, _), is_same) in to_read.iter().zip(self.read_both(&source, &to_read)?) {
            if !is_same {
                found.different.push(path.to_owned());
            }
        }
        let own: HashSet<&Path> = whole_files(&source.contents).map(|(path, _)| path).collect();
        let extra = there.keys().filter(|path| !own.contains(*path));
        found.extra = extra.map(|&path| path.to_owned()).collect();
        found.there = volume(&copy.contents);
        [&mut found.missing, &mut found.different, &mut found.extra]
            .into_iter()
            .for_each(|paths| paths.sort());
        Ok(found)
    }

    /// Copies what is missing in `into`. Of a writable set, it also takes what is newer there.
    pub fn pull(&mut self, name: &str, into: &Path) -> Result<Pulled> {
        let (dataset, path) = self.set(name)?;
        let home = Source::whole(name, into, &path)?;
        let mut copy = self.look_at(&home, Holder::Labq)?;
        let is_manifest = |path: &Path| dataset.manifests.iter().any(|manifest| manifest == path);
        self.find_same(&home, &mut copy, |path| !is_manifest(path))?;
        let (here, mut pulled, mut due) = (by_path(&home.contents), Pulled::default(), Vec::new());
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
        for (inner, _) in whole_files(&due).filter(|(path, _)| here.contains_key(path)) {
            let (old, kept) = (under(into, inner), under(&backup, inner));
            fs::create_dir_all(files::parent(&kept))?;
            // The files may have been private only by their folders.
            modes::close(files::parent(&backup))?;
            std::fs::hard_link(&old, &kept).or_else(|_| files::copy_file(&old, &kept))?;
            pulled.backup = Some(backup.clone());
        }
        let total = dataset::bytes_in(&due);
        let (task, progress_sink) =
            (format!("Fetching {name} from {}", place(self.host_setup)), self.order.progress_sink);
        // With the parts of an earlier try, which a data set's own listing leaves out.
        let mut begun = OwnDisk::real().contents(into)?;
        begun.extend(home.contents.iter().cloned());
        let mut transfer = Transfer {
            from: self.link,
            to: &mut OwnDisk::real(),
            skip: SkipRule::Never,
            deadline: None,
        };
        let copied =
            transfer.copy_listed(&(path.clone(), into.to_owned()), &due, &begun, &|done| {
                progress_sink.progress(&task, done, total)
            });
        progress_sink.progress(&task, total, total);
        pulled.volume = copied?;
        self.note_pulled(&home, &due)?;
        // Their paths come home with them.
        let homes = self.host_setup.data.iter().filter_map(|(set, there)| {
            Some((there.clone(), self.order.datasets.get(set)?.submitter_path.clone()?))
        });
        let moves = [(path, into.to_owned())].into_iter().chain(homes).collect();
        for (inner, _) in whole_files(&due).filter(|(path, _)| is_manifest(path)) {
            let manifest = under(into, inner);
            let permissions = fs::metadata(&manifest)?.permissions();
            files::real_fs()
                .replace(&manifest, &rewrite(&manifest, &fs::read(&manifest)?, &moves)?.0)?;
            fs::set_permissions(&manifest, permissions)?;
        }
        Ok(pulled)
    }

    /// Whether a path on the host is private by a folder above it, which does not come along.
    fn is_behind_closed_folder(&mut self, path: &Path) -> Result<bool> {
        let above = path.ancestors().map(|folder| AnyPath(folder.to_owned())).skip(1).collect();
        Ok(self.link.modes(above)?.into_iter().flatten().any(|mode| mode & 0o001 == 0))
    }

    /// Gives receipts for what has come to the set's own path, so that no push reads it again.
    fn note_pulled(&mut self, home: &Source, fetched: &Contents) -> Result<()> {
        let set = home.name.as_ref().and_then(|name| self.order.datasets.get(name));
        if set.and_then(|set| set.submitter_path.clone()) != home.here.canonicalize().ok() {
            return Ok(());
        }
        let mut changes = Vec::new();
        for (path, theirs) in whole_files(fetched) {
            let here = Stamp::of(&fs::metadata(under(&home.here, path))?).version;
            let receipt = Receipt { here, there: Some(theirs.version()), was_sent: false };
            changes.push((path, Some(receipt)));
        }
        self.note(home, changes)
    }

    /// The bytes of the files that labq sent and that are the same here. It deletes them if
    /// `deletes`.
    pub fn spare(&mut self, name: &str, deletes: bool) -> Result<u64> {
        // Or the path could still be a link to the user's own data.
        if deletes {
            self.furnish()?;
        }
        let Some(source) = self.sent_set(name)? else { return Ok(0) };
        let mut copy = self.look_at(&source, Holder::Labq)?;
        let can_go =
            |path: &Path| !source.is_hosts_own(path) && !source.manifests.contains_key(path);
        self.find_same(&source, &mut copy, can_go)?;
        let spare: Vec<_> = whole_files(&copy.contents)
            .filter(|(path, node)| copy.same.contains(*path) && copy.is_as_sent(path, node))
            .collect();
        if deletes {
            self.link.remove(spare.iter().map(|(path, _)| under(&source.there, path)).collect())?;
        }
        Ok(spare.iter().filter_map(|(_, node)| node.stamp()).map(|stamp| stamp.size).sum())
    }
}

/// Whether the host's file is the later of two that differ.
fn is_newer(copy: &HostCopy, path: &Path, theirs: &Node, ours: &Node) -> bool {
    let Some((new, old)) = theirs.stamp().zip(ours.stamp()) else { return false };
    // The receipts know better than two clocks which side has changed.
    let is_unchanged_there =
        copy.receipts.get(path).is_some_and(|receipt| receipt.there == Some(new.version));
    copy.has_had(path, ours) || (!is_unchanged_there && new.modified > old.modified)
}

/// `None` where there is nothing at all.
fn volume(contents: &Contents) -> Option<Volume> {
    if contents.is_empty() {
        return None;
    }
    let mut volume = Volume::default();
    for stamp in whole_files(contents).filter_map(|(_, node)| node.stamp()) {
        volume += Volume { files: 1, bytes: stamp.size };
    }
    Some(volume)
}
