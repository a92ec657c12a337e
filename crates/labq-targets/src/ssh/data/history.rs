//! What this machine remembers of its earlier pushes, which tells its own files from a run's.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fs_err as fs;
use labq_core::text::{count, first_few, printable};
use labq_node::relay::wire::Ask;
use labq_store::transfer::{AnyPath, Contents, Node};
use labq_store::{Result, Tree, dataset, files};

use super::{Courier, by_path, place};

/// A file's times come from a clock that lags a little.
const CLOCK_LAG: Duration = Duration::from_millis(20);

impl Courier<'_> {
    fn record(&self, root: &Path) -> Result<PathBuf> {
        let folder = self.tree.state().join("sent");
        fs::create_dir_all(&folder)?;
        Ok(folder.join(labq_core::short_hash(format!(
            "{} {}",
            self.link.host.name(),
            root.display()
        ))))
    }

    /// Deletes on the host what was sent earlier and is gone here, and moves aside what a run has
    /// written where a file from here is to go. Gives the paths that are now free.
    pub(super) fn make_way(
        &mut self,
        name: &str,
        root: &Path,
        source: &Contents,
        present: &Contents,
        is_anothers: impl Fn(&Path) -> bool,
    ) -> Result<HashSet<PathBuf>> {
        let record = self.record(root)?;
        let before: Vec<AnyPath> = files::read_json(&record).unwrap_or_default();
        let (sent, now): (HashSet<&Path>, _) =
            (before.iter().flat_map(|path| path.0.ancestors()).collect(), by_path(source));
        let (mut gone, mut in_the_way, mut filled) = (Vec::new(), Vec::new(), HashSet::new());
        // By the listing, which follows no link, and from the inside out.
        for (AnyPath(path), node) in present.iter().rev() {
            let is_sent = sent.contains(&**path) && !filled.contains(&**path);
            match (now.get(&**path), node) {
                _ if is_anothers(path) => filled.extend(path.ancestors().skip(1)),
                (None, _) if is_sent => gone.push((path, node)),
                (Some(Node::File(_) | Node::Link(_)), Node::Folder) if is_sent => {
                    gone.push((path, node))
                }
                (Some(Node::File(_) | Node::Link(_)), Node::Folder) => in_the_way.push(path),
                (Some(Node::File(own)), Node::File(theirs))
                    if !is_sent && theirs.modified > own.modified =>
                {
                    in_the_way.push(path)
                }
                _ => filled.extend(path.ancestors().skip(1)),
            }
        }
        self.link.remove(gone.iter().map(|(path, _)| dataset::under(root, path)).collect())?;
        if let number @ 1.. = gone.iter().filter(|(_, node)| **node != Node::Folder).count() {
            self.order.voice.say(&format!(
                "Deleted {} of {name} on {}, as here",
                count(number, "file"),
                place(self.station)
            ));
        }
        if !in_the_way.is_empty() {
            let aside = Tree::elsewhere(&self.station.tree).replaced_data().join(name);
            let pair = |path: &&PathBuf| {
                (AnyPath(dataset::under(root, path)), AnyPath(dataset::under(&aside, path)))
            };
            self.link.ask::<()>(&Ask::Move(in_the_way.iter().map(pair).collect()))?;
            let names = printable(&first_few(in_the_way.iter().map(|path| path.display()), 3));
            self.order.voice.warn(&format!(
                "{name} is not writable, so what runs wrote to {names} on {} was moved to {}",
                place(self.station),
                aside.display()
            ));
        }
        let paths: Vec<AnyPath> = source.iter().map(|(path, _)| path.clone()).collect();
        if paths != before {
            files::replace_json(&record, &paths)?;
        }
        Ok(gone.into_iter().map(|(path, _)| path).chain(in_the_way).cloned().collect())
    }

    /// The files that have changed since the last push, and kept their size and their second.
    pub(super) fn changed_unseen(
        &mut self,
        (from, to): &(PathBuf, PathBuf),
        source: &Contents,
        present: &Contents,
    ) -> Result<HashSet<PathBuf>> {
        let Ok(last) = files::read_json::<SystemTime>(&self.record(to)?.with_extension("at"))
        else {
            return Ok(HashSet::new());
        };
        let is_touched = |path: &Path| {
            dataset::under(from, path).metadata().is_ok_and(|file| {
                let changed = Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32);
                last.duration_since(SystemTime::UNIX_EPOCH)
                    .is_ok_and(|last| changed + CLOCK_LAG >= last)
            })
        };
        let there = by_path(present);
        let alike = source
            .iter()
            .filter(|(path, node)| node.stamp().is_some() && there.get(&*path.0) == Some(&node));
        let doubtful: Vec<&Path> =
            alike.map(|(path, _)| &*path.0).filter(|path| is_touched(path)).collect();
        let hashes = self
            .link
            .hashes(doubtful.iter().map(|path| AnyPath(dataset::under(to, path))).collect())?;
        let mut changed = HashSet::new();
        for (path, theirs) in doubtful.into_iter().zip(hashes) {
            changed.extend(
                (dataset::hash(&dataset::under(from, path))? != theirs).then(|| path.to_owned()),
            );
        }
        Ok(changed)
    }

    pub(super) fn note_sent(&self, root: &Path, began: SystemTime) -> Result<()> {
        // Without it, only such changes go unseen, so it is not worth a flush.
        Ok(fs::write(
            self.record(root)?.with_extension("at"),
            serde_json::json!(began).to_string(),
        )?)
    }
}
