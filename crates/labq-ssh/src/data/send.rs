//! Sends files to a host, by `rsync` or by labq's own transfer.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_store::files::under;
use labq_store::receipts::View;
use labq_store::transfer::{AnyPath, Contents, Node, OwnDisk, SkipRule, Transfer, Volume, is_part};
use labq_store::{Result, dataset};

use super::source::Source;
use super::{DataSync, by_path, place, rsync};

/// The fewest bytes that are worth `rsync`. For less, starting it takes longer than sending.
const MIN_RSYNC_BYTES: u64 = 1 << 20;

impl DataSync<'_> {
    /// Sends the paths that are `due`, replacing whatever has their names. `present` is the host's
    /// listing.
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
        let (files, non_files): (Contents, Contents) =
            listed.iter().cloned().partition(|(_, node)| node.stamp().is_some());

        let roots = (source.here.clone(), source.there.clone());
        let total = dataset::bytes_in(&files);
        let progress_sink = self.request.progress_sink;
        let task = format!("Sending {} to {}", source.title(), place(self.host_setup));
        let progress =
            |done: u64| progress_sink.progress(&task, done.min(total.saturating_sub(1)), total);
        let mut sent = Volume { files: files.len() as u64, bytes: 0 };
        // If labq's own transfer has left partial files, it finishes them itself.
        let has_partial_files = present
            .iter()
            .any(|(path, node)| node.stamp().is_some() && path.0.file_name().is_some_and(is_part));
        self.prepare_data_dirs()?;
        let has_rsync = self.has_rsync == Some(true);
        if has_rsync && total >= MIN_RSYNC_BYTES && source.here.is_dir() && !has_partial_files {
            self.copy(&roots, &non_files, &present, &|_| ())?;
            // If `rsync` fails, labq's own transfer does the rest, or says why it cannot.
            sent.bytes = rsync::send(self.link, &roots, &files, &progress).unwrap_or(0);
            let after = self.list_host_copy(source, View::ForSending)?.contents;
            let old = by_path(&present);
            let new = by_path(&after);
            listed.retain(|(path, ours)| {
                let has_arrived =
                    |theirs: &&Node| theirs.resembles(ours) && old.get(&*path.0) != Some(theirs);
                ours.stamp().is_none() || !new.get(&*path.0).is_some_and(has_arrived)
            });
            present = after;
        }
        let already_sent = total - dataset::bytes_in(&listed);
        let copied = self.copy(&roots, &listed, &present, &|done| progress(already_sent + done));
        progress_sink.progress(&task, total, total);
        sent.bytes += copied?.bytes;
        sent += self.send_manifests(source, due)?;
        Ok(sent)
    }

    /// Sends each manifest from a rewritten copy, with the time and the mode of its original.
    fn send_manifests(&mut self, source: &Source, due: &BTreeSet<PathBuf>) -> Result<Volume> {
        let mut sent = Volume::default();
        for (path, node) in source.contents.iter().filter(|(path, _)| due.contains(&path.0)) {
            let Some(content) = source.manifests.get(&path.0) else { continue };
            let copy = tempfile::NamedTempFile::new()?;
            fs::write(copy.path(), content)?;
            let roots = (copy.path().to_owned(), under(&source.there, &path.0));
            let listed = vec![(AnyPath(PathBuf::new()), node.clone())];
            sent += self.copy(&roots, &listed, &Contents::new(), &|_| ())?;
        }
        Ok(sent)
    }

    /// Copies the `listed` paths to the host with labq's own transfer.
    fn copy(
        &mut self,
        roots: &(PathBuf, PathBuf),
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
        transfer.copy_listed(roots, listed, present, progress)
    }
}
