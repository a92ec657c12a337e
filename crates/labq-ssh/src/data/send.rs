//! Getting files to a host, by `rsync` or by labq's own transfer.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_store::Result;
use labq_store::dataset::{self};
use labq_store::files::under;
use labq_store::transfer::{AnyPath, Contents, Node, OwnDisk, SkipRule, Transfer, Volume, is_part};

use super::matching::Holder;
use super::source::Source;
use super::{DataSync, by_path, place, rsync};

/// For less, starting `rsync` takes longer than sending.
const WORTH_RSYNC: u64 = 1 << 20;

impl DataSync<'_> {
    /// Sends the paths that are `due`, over whatever has their names. `present` is the host's listing.
    pub(super) fn send(
        &mut self,
        source: &Source,
        due: &BTreeSet<PathBuf>,
        mut present: Contents,
    ) -> Result<Volume> {
        let needed: HashSet<&Path> = due.iter().flat_map(|path| path.ancestors()).collect();
        let mut listed: Contents = (source.contents.iter())
            .filter(|(path, _)| {
                needed.contains(&*path.0) && !source.manifests.contains_key(&path.0)
            })
            .cloned()
            .collect();
        let (files, frame): (Contents, Contents) =
            listed.iter().cloned().partition(|(_, node)| node.stamp().is_some());

        let pair = (source.here.clone(), source.there.clone());
        let (total, progress_sink) = (dataset::bytes_in(&files), self.order.progress_sink);
        let task = format!("Sending {} to {}", source.title(), place(self.host_setup));
        let progress =
            |done: u64| progress_sink.progress(&task, done.min(total.saturating_sub(1)), total);
        let mut sent = Volume { files: files.len() as u64, bytes: 0 };
        // What labq itself has begun, it finishes.
        let is_begun = present
            .iter()
            .any(|(path, node)| node.stamp().is_some() && path.0.file_name().is_some_and(is_part));
        if self.furnish()? && total >= WORTH_RSYNC && source.here.is_dir() && !is_begun {
            self.copy(&pair, &frame, &present, &|_| ())?;
            // If it fails, labq's own transfer does the rest, or says why it cannot.
            sent.bytes = rsync::send(self.link, &pair, &files, &progress).unwrap_or(0);
            let after = self.look_at(source, Holder::Labq)?.contents;
            let (old, new) = (by_path(&present), by_path(&after));
            listed.retain(|(path, ours)| {
                let has_arrived =
                    |theirs: &&Node| theirs.resembles(ours) && old.get(&*path.0) != Some(theirs);
                ours.stamp().is_none() || !new.get(&*path.0).is_some_and(has_arrived)
            });
            present = after;
        }
        let before = total - dataset::bytes_in(&listed);
        let copied = self.copy(&pair, &listed, &present, &|done| progress(before + done));
        progress_sink.progress(&task, total, total);
        sent.bytes += copied?.bytes;
        sent += self.send_manifests(source, due)?;
        Ok(sent)
    }

    /// Each goes from a rewritten copy, with the time and the mode of its original.
    fn send_manifests(&mut self, source: &Source, due: &BTreeSet<PathBuf>) -> Result<Volume> {
        let mut sent = Volume::default();
        for (path, node) in source.contents.iter().filter(|(path, _)| due.contains(&path.0)) {
            let Some(content) = source.manifests.get(&path.0) else { continue };
            let copy = tempfile::NamedTempFile::new()?;
            fs::write(copy.path(), content)?;
            let pair = (copy.path().to_owned(), under(&source.there, &path.0));
            let listed = vec![(AnyPath(PathBuf::new()), node.clone())];
            sent += self.copy(&pair, &listed, &Contents::new(), &|_| ())?;
        }
        Ok(sent)
    }

    fn copy(
        &mut self,
        pair: &(PathBuf, PathBuf),
        listed: &Contents,
        present: &Contents,
        progress: &dyn Fn(u64),
    ) -> Result<Volume> {
        let mut transfer = Transfer {
            from: &mut OwnDisk::real(),
            to: self.link,
            skip: SkipRule::Never,
            deadline: None,
        };
        transfer.copy_listed(pair, listed, present, progress)
    }
}
