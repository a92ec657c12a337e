//! Making a host's data the same as this machine's, without disturbing runs or losing their files.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::remote::SharedFs;
use labq_core::text::{count, first_few, printable};
use labq_node::relay::requests::{self};
use labq_store::files::under;
use labq_store::receipts::Receipt;
use labq_store::transfer::{AnyPath, Disk, Node, Volume, WriteOp, is_part};
use labq_store::{Error, Result, Store, files};

use super::matching::{Holder, HostCopy};
use super::plan::{PushPlan, with_files};
use super::source::Source;
use super::{DataSync, by_path, place};

fn names<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> String {
    printable(&first_few(paths.into_iter().map(|path| path.display()), 3))
}

impl DataSync<'_> {
    /// Brings all data up to date that the order's jobs get.
    pub(crate) fn push_all(&mut self) -> Result<Volume> {
        let mut sources = Vec::new();
        // On Ludwig's drive, `-e` puts the data in place.
        if self.order.shared_fs() != SharedFs::HostsAndClient {
            sources.extend(self.project_files()?);
        }
        for name in self.order.datasets.keys() {
            self.check_same_path(name)?;
            sources.extend(self.sent_set(name)?);
        }
        if sources.is_empty() && self.order.datasets.is_empty() {
            return Ok(Volume::default());
        }
        self.push_sources(sources, &[])
    }

    /// Brings a data set up to date. A writable one only gets the files that it lacks.
    pub fn push(&mut self, name: &str) -> Result<Volume> {
        self.push_with(name, &[])
    }

    /// `damaged` are sent whatever their receipts say.
    pub fn push_with(&mut self, name: &str, damaged: &[PathBuf]) -> Result<Volume> {
        self.check_same_path(name)?;
        let source = self.sent_set(name)?;
        let damaged: Vec<PathBuf> = (source.iter())
            .flat_map(|source| damaged.iter().map(|path| under(&source.there, path)))
            .collect();
        self.push_sources(Vec::from_iter(source), &damaged)
    }

    /// Changes no file unless all of it can be done. `damaged` are full paths on the host.
    fn push_sources(&mut self, sources: Vec<Source>, damaged: &[PathBuf]) -> Result<Volume> {
        self.furnish()?;
        let mut planned = Vec::new();
        for mut source in sources.into_iter().map(Source::in_its_folder) {
            let (copy, plan) = self.plan(&mut source, damaged)?;
            planned.push((source, copy, plan));
        }
        let (mut sent, mut touched) = (Volume::default(), Vec::<PathBuf>::new());
        for (mut source, mut copy, mut plan) in planned {
            // One set may lie in another.
            let overlaps = |other: &PathBuf| {
                source.there.starts_with(other) || other.starts_with(&source.there)
            };
            if touched.iter().any(overlaps) {
                (copy, plan) = self.plan(&mut source, damaged)?;
            }
            if !plan.is_empty() {
                sent += self.carry_out(&source, copy, &plan)?;
                touched.push(source.there.clone());
            }
            for part in source.parts.iter().filter(|part| !source.is_skipped(part)) {
                files::remove(&self.list_of_sent(&source, part))?;
            }
        }
        Ok(sent)
    }

    /// Refuses a plan that would alter the data of unfinished runs.
    fn plan(&mut self, source: &mut Source, damaged: &[PathBuf]) -> Result<(HostCopy, PushPlan)> {
        self.folders.check_data(&source.here, &source.contents, &source.there)?;
        let mut copy = self.look_at(source, Holder::Labq)?;
        self.skip_empty_parts(source, &copy);
        let source = &*source;
        self.find_same(source, &mut copy, |path| {
            !source.is_hosts_own(path) && !source.is_skipped(path)
        })?;
        let damaged: HashSet<&Path> =
            damaged.iter().filter_map(|path| path.strip_prefix(&source.there).ok()).collect();
        copy.same.retain(|path| !damaged.contains(&**path));
        let mut plan = PushPlan::new(source, &copy);

        let (host_setup, progress_sink, in_use) =
            (self.host_setup, self.order.progress_sink, self.in_use()?);
        // Nothing has changed here, and the runs that wrote to these may still be doing so.
        let here = by_path(&source.contents);
        let is_being_written = |path: &&PathBuf| {
            here.get(&***path)
                .is_some_and(|ours| ours.stamp().is_some() && copy.has_had(path, ours))
                && !damaged.contains(&***path)
                && in_use.has(&under(&source.there, path))
        };
        let left: BTreeSet<_> = plan.set_aside.iter().filter(is_being_written).cloned().collect();
        plan.leave(&left);
        in_use.check(
            host_setup,
            &source.title(),
            &source.there,
            &plan.alterations(source, &copy),
        )?;
        if !left.is_empty() {
            progress_sink.warn(&format!(
                "unfinished runs on {} share {}, which was written to there, so it stays as it is",
                place(host_setup),
                names(&left)
            ));
        }
        Ok((copy, plan))
    }

    /// A part that has lost all its files here is more likely not mounted than meant to be empty.
    fn skip_empty_parts(&self, source: &mut Source, copy: &HostCopy) {
        let filled_here = with_files(&source.contents);
        let known = copy.contents.iter().filter(|(path, _)| copy.receipts.contains_key(&path.0));
        let filled_there = with_files(known);
        let mut empty = source.parts.clone();
        empty.retain(|part| {
            filled_there.contains(&**part)
                && !filled_here.contains(&**part)
                && !source.is_hosts_own(part)
        });
        for part in &empty {
            self.order.progress_sink.warn(&format!(
                "{} is empty here, as on a disk that is not mounted, so {} keeps its copy",
                source.label(part),
                place(self.host_setup)
            ));
        }
        source.skipped.extend(empty);
    }

    fn carry_out(
        &mut self,
        source: &Source,
        mut copy: HostCopy,
        plan: &PushPlan,
    ) -> Result<Volume> {
        self.clear(source, plan)?;
        let cleared: HashSet<&Path> = [&plan.deleted, &plan.set_aside, &plan.emptied]
            .into_iter()
            .flatten()
            .map(|p| &**p)
            .collect();
        copy.contents.retain(|(path, _)| !path.0.ancestors().any(|above| cleared.contains(above)));

        // Before they are sent, so that what arrives is known as labq's even if this is cut off.
        let here = by_path(&source.contents);
        let mut changes: Vec<_> = cleared.iter().map(|&path| (path, None)).collect();
        changes.extend(plan.forgotten.iter().map(|path| (&**path, None)));
        let there = by_path(&copy.contents);
        for path in plan.due.iter().filter(|path| !there.contains_key(&***path)) {
            let on_its_way =
                |ours: &&Node| Receipt { here: ours.version(), there: None, was_sent: true };
            changes.push((path, here.get(&**path).map(on_its_way)));
        }
        self.note(source, changes)?;

        let narrow = |(path, original): &(PathBuf, u32)| WriteOp::Mode {
            path: AnyPath(under(&source.there, path)),
            original: *original,
        };
        if !plan.modes.is_empty() {
            self.link.write(plan.modes.iter().map(narrow).collect(), &[])?;
        }
        let sent = self.send(source, &plan.due, copy.contents.clone())?;
        self.confirm(source, &copy, plan)?;
        Ok(sent)
    }

    /// Deletes and sets aside what the plan says.
    fn clear(&mut self, source: &Source, plan: &PushPlan) -> Result<()> {
        let in_full = |paths: &[PathBuf]| paths.iter().map(|p| under(&source.there, p)).collect();
        let (title, host) = (source.title(), place(self.host_setup));
        self.link.remove(in_full(&plan.deleted))?;
        if !plan.deleted.is_empty() {
            let files = count(plan.deleted.len(), "file");
            self.order.progress_sink.say(&format!("Deleted {files} of {title} on {host}, as here"));
        }
        if !plan.set_aside.is_empty() {
            let mut aside = Store::elsewhere(&self.keeper(&source.there)).replaced_data();
            aside.extend(&source.name);
            let pair = |path: &PathBuf| {
                (AnyPath(under(&source.there, path)), AnyPath(under(&aside, path)))
            };
            self.link.ask(&requests::Move(plan.set_aside.iter().map(pair).collect()))?;
            self.order.progress_sink.warn(&format!(
                "{host} may have the only copy of {} in {title}, so that was moved to {}; a folder \
                 that runs write to should be a data set with `writable = true`",
                names(&plan.set_aside),
                aside.display()
            ));
        }
        self.link.remove(in_full(&plan.emptied))
    }

    /// Gives what has arrived its receipts, and deletes the halves that earlier tries have left.
    fn confirm(&mut self, source: &Source, before: &HostCopy, plan: &PushPlan) -> Result<()> {
        let after = self.look_at(source, Holder::Labq)?.contents;
        let (here, old) = (by_path(&source.contents), by_path(&before.contents));
        let narrowed: HashSet<&Path> = plan.modes.iter().map(|(path, _)| &**path).collect();
        let (mut changes, mut halves) = (Vec::new(), Vec::new());
        for (AnyPath(path), theirs) in &after {
            if path.file_name().is_some_and(is_part) {
                halves.push(under(&source.there, path));
            }
            let Some(&ours) = here.get(&**path) else { continue };
            // A run may have written to it already.
            let (expected, was_sent) = if plan.due.contains(path) {
                (ours, true)
            } else if narrowed.contains(&**path)
                && let Some(&old) = old.get(&**path)
            {
                (old, before.is_as_sent(path, old))
            } else {
                continue;
            };
            if theirs.resembles(expected) {
                let receipt =
                    Receipt { here: ours.version(), there: Some(theirs.version()), was_sent };
                changes.push((&**path, Some(receipt)));
            }
        }
        self.note(source, changes)?;
        self.link.remove(halves)
    }

    /// A set outside the project is not sent to a host that has something at its path. So that
    /// must be the same data.
    pub fn check_same_path(&mut self, name: &str) -> Result<()> {
        let Some(dataset) = self.order.datasets.get(name) else { return Ok(()) };
        let is_taken_for_same = dataset.is_outside
            && dataset.target_path.is_none()
            && !dataset.writable
            && !self.host_setup.sent.contains(name);
        if !is_taken_for_same || self.host_setup.host.is_local() {
            return Ok(());
        }
        let found = self.compare(name, false)?;
        let unlike = [found.different, found.missing, found.extra].concat();
        if unlike.is_empty() {
            return Ok(());
        }
        let (host, path) = (self.host_setup.name(), found.path.display());
        Err(Error::Unavailable(UserError::new(
            format!("{host} has its own {path}, which differs from yours in {}", names(&unlike)),
            format!(
                "move that away, and labq sends yours; or say that it is meant, with \
                 `on.{} = \"{path}\"` under [data.{name}]",
                self.order.target.name
            ),
        )))
    }
}
