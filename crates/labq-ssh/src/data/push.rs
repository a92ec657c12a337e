//! Makes a host's data the same as this machine's, without disturbing runs or losing their files.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::remote::SharedFs;
use labq_core::text::{count, first_few, printable};
use labq_node::relay::requests;
use labq_store::files::under;
use labq_store::receipts::{Receipt, View};
use labq_store::transfer::{AnyPath, Disk, Node, Volume, WriteOp, is_part};
use labq_store::{Error, Result, Store, files};

use super::matching::HostCopy;
use super::plan::{PushPlan, paths_with_files};
use super::source::Source;
use super::{DataSync, by_path, place};
use crate::PrepareRequest;

/// Lists the first few paths, for a message.
fn names<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> String {
    printable(&first_few(paths.into_iter().map(|path| path.display()), 3))
}

fn remade_error(files: &BTreeSet<PathBuf>, host: &str) -> UserError {
    UserError::new(
        format!(
            "{} has changed on {host}, perhaps by an earlier job, and sending yours would undo that",
            names(files)
        ),
        "redo the earlier jobs too, with `--rerun all`; or add --keep-data to use the files that are there; \
         a folder that runs write to should be a data set with `writable = true`",
    )
}

impl DataSync<'_> {
    /// Brings all data that the request's jobs get up to date.
    pub(crate) fn push_all(&mut self) -> Result<Volume> {
        let mut sources = Vec::new();
        // On Ludwig's drive, `-e` puts the data in place.
        if self.request.shared_fs() != SharedFs::HostsAndClient {
            sources.extend(self.project_files()?);
        }
        for name in self.request.datasets.keys() {
            self.check_same_path(name)?;
            sources.extend(self.sent_dataset(name)?);
        }
        if sources.is_empty() && self.request.datasets.is_empty() {
            return Ok(Volume::default());
        }
        self.push_sources(sources, &[])
    }

    /// Brings a data set up to date. A writable one only gets the files that it lacks.
    pub fn push(&mut self, name: &str) -> Result<Volume> {
        self.push_with(name, &[])
    }

    /// Brings a data set up to date, and sends the `damaged` files whatever their receipts say.
    pub fn push_with(&mut self, name: &str, damaged: &[PathBuf]) -> Result<Volume> {
        self.check_same_path(name)?;
        let source = self.sent_dataset(name)?;
        let damaged: Vec<PathBuf> = (source.iter())
            .flat_map(|source| damaged.iter().map(|path| under(&source.there, path)))
            .collect();
        self.push_sources(Vec::from_iter(source), &damaged)
    }

    /// Plans all sources before it pushes any, so that a refused plan changes no file. `damaged`
    /// has full paths on the host.
    fn push_sources(&mut self, sources: Vec<Source>, damaged: &[PathBuf]) -> Result<Volume> {
        self.plan_data_dirs()?;
        let mut planned = Vec::new();
        for mut source in sources.into_iter().map(Source::in_its_folder) {
            let (copy, plan) = self.plan(&mut source, damaged)?;
            planned.push((source, copy, plan));
        }
        self.prepare_data_dirs()?;
        let mut sent = Volume::default();
        let mut touched: Vec<PathBuf> = Vec::new();
        for (mut source, mut copy, mut plan) in planned {
            // One data set may lie in another, and pushing that makes this plan out of date.
            let overlaps = |other: &PathBuf| {
                source.there.starts_with(other) || other.starts_with(&source.there)
            };
            if touched.iter().any(overlaps) {
                (copy, plan) = self.plan(&mut source, damaged)?;
            }
            if !plan.is_empty() {
                sent += self.apply_plan(&source, copy, &plan)?;
                touched.push(source.there.clone());
            }
            for part in source.parts.iter().filter(|part| !source.is_skipped(part)) {
                files::remove(&self.legacy_sent_list(&source, part))?;
            }
        }
        Ok(sent)
    }

    /// Plans the push of one source, and refuses if it would alter the data of unfinished runs.
    fn plan(&mut self, source: &mut Source, damaged: &[PathBuf]) -> Result<(HostCopy, PushPlan)> {
        self.folders.check_data(&source.here, &source.contents, &source.there)?;
        let mut copy = self.list_host_copy(source, View::ForSending)?;
        self.skip_empty_parts(source, &copy);
        let source = &*source;
        self.match_identical_files(source, &mut copy, |path| {
            !source.is_hosts_own(path) && !source.is_skipped(path)
        })?;
        let damaged: HashSet<&Path> =
            damaged.iter().filter_map(|path| path.strip_prefix(&source.there).ok()).collect();
        copy.same.retain(|path| !damaged.contains(&**path));
        let mut plan = PushPlan::new(source, &copy);

        let host_setup = self.host_setup;
        let PrepareRequest { progress_sink, relied_on, keeps_data, .. } = *self.request;
        let in_use = self.in_use()?;
        let here = by_path(&source.contents);
        let has_changed_only_there = |path: &&PathBuf| {
            here.get(&***path)
                .is_some_and(|ours| ours.stamp().is_some() && copy.has_had(path, ours))
                && !damaged.contains(&***path)
        };
        // Such a file stays while runs may still be writing to it.
        let (being_written, mut remade): (BTreeSet<_>, BTreeSet<_>) =
            (plan.set_aside.iter().filter(has_changed_only_there).cloned())
                .partition(|path| in_use.is_in_use(&under(&source.there, path)));
        remade.retain(|path| relied_on.is_some_and(|all| all.contains(&under(&source.here, path))));
        if !remade.is_empty() && !keeps_data {
            return Err(remade_error(&remade, place(host_setup)).into());
        }
        plan.leave_alone(&being_written);
        plan.leave_alone(&remade);
        in_use.check(
            host_setup,
            &source.title(),
            &source.there,
            &plan.alterations(source, &copy),
        )?;
        if !being_written.is_empty() {
            progress_sink.warn(&format!(
                "unfinished runs on {} share {}, which was written to there, so it stays as it is",
                place(host_setup),
                names(&being_written)
            ));
        }
        Ok((copy, plan))
    }

    /// Skips each part that has lost all its files on this machine. Such a part is more likely not
    /// mounted than meant to be empty.
    fn skip_empty_parts(&self, source: &mut Source, copy: &HostCopy) {
        let filled_here = paths_with_files(&source.contents);
        let known = copy.contents.iter().filter(|(path, _)| copy.receipts.contains_key(&path.0));
        let filled_there = paths_with_files(known);
        let mut empty = source.parts.clone();
        empty.retain(|part| {
            filled_there.contains(&**part)
                && !filled_here.contains(&**part)
                && !source.is_hosts_own(part)
        });
        for part in &empty {
            self.request.progress_sink.warn(&format!(
                "{} is empty here, as on a disk that is not mounted, so {} keeps its copy",
                source.label(part),
                place(self.host_setup)
            ));
        }
        source.skipped.extend(empty);
    }

    fn apply_plan(
        &mut self,
        source: &Source,
        mut copy: HostCopy,
        plan: &PushPlan,
    ) -> Result<Volume> {
        self.apply_removals(source, plan)?;
        let cleared: HashSet<&Path> = [&plan.deleted, &plan.set_aside, &plan.emptied]
            .into_iter()
            .flatten()
            .map(|p| &**p)
            .collect();
        copy.contents.retain(|(path, _)| !path.0.ancestors().any(|above| cleared.contains(above)));

        // Receipts come first, so that what arrives is known as labq's even if the push is cut off.
        let here = by_path(&source.contents);
        let mut changes: Vec<_> = cleared.iter().map(|&path| (path, None)).collect();
        changes.extend(plan.forgotten.iter().map(|path| (&**path, None)));
        let there = by_path(&copy.contents);
        for path in plan.due.iter().filter(|path| !there.contains_key(&***path)) {
            let on_its_way =
                |ours: &&Node| Receipt { here: ours.version(), there: None, was_sent: true };
            changes.push((path, here.get(&**path).map(on_its_way)));
        }
        self.amend_receipts(source, changes)?;

        let narrow = |(path, original): &(PathBuf, u32)| WriteOp::Mode {
            path: AnyPath(under(&source.there, path)),
            original: *original,
        };
        if !plan.modes.is_empty() {
            self.link.write(plan.modes.iter().map(narrow).collect(), &[])?;
        }
        let sent = self.send(source, &plan.due, copy.contents.clone())?;
        self.confirm_arrivals(source, &copy, plan)?;
        Ok(sent)
    }

    /// Deletes and sets aside what the plan says.
    fn apply_removals(&mut self, source: &Source, plan: &PushPlan) -> Result<()> {
        let in_full = |paths: &[PathBuf]| paths.iter().map(|p| under(&source.there, p)).collect();
        let title = source.title();
        let host = place(self.host_setup);
        self.link.remove(in_full(&plan.deleted))?;
        if !plan.deleted.is_empty() {
            let files = count(plan.deleted.len(), "file");
            self.request
                .progress_sink
                .say(&format!("Deleted {files} of {title} on {host}, as here"));
        }
        if !plan.set_aside.is_empty() {
            let mut aside = Store::unchecked_at(&self.receipt_store(&source.there)).replaced_data();
            aside.extend(&source.name);
            let pair = |path: &PathBuf| {
                (AnyPath(under(&source.there, path)), AnyPath(under(&aside, path)))
            };
            self.link.ask(&requests::Move(plan.set_aside.iter().map(pair).collect()))?;
            self.request.progress_sink.warn(&format!(
                "{host} may have the only copy of {} in {title}, so that was moved to {}; a folder \
                 that runs write to should be a data set with `writable = true`",
                names(&plan.set_aside),
                aside.display()
            ));
        }
        self.link.remove(in_full(&plan.emptied))
    }

    /// Writes receipts for what has arrived, and deletes the partial files of earlier tries.
    fn confirm_arrivals(
        &mut self,
        source: &Source,
        before: &HostCopy,
        plan: &PushPlan,
    ) -> Result<()> {
        let after = self.list_host_copy(source, View::ForSending)?.contents;
        let here = by_path(&source.contents);
        let old = by_path(&before.contents);
        let narrowed: HashSet<&Path> = plan.modes.iter().map(|(path, _)| &**path).collect();
        let mut changes = Vec::new();
        let mut partial_files = Vec::new();
        for (AnyPath(path), theirs) in &after {
            if path.file_name().is_some_and(is_part) {
                partial_files.push(under(&source.there, path));
            }
            let Some(&ours) = here.get(&**path) else { continue };
            // A run may have written to the file already, so it is compared with what is expected.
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
        self.amend_receipts(source, changes)?;
        self.link.remove(partial_files)
    }

    /// Checks that the host has the same data at the path of a data set outside the project. Such a
    /// data set is not sent to a host that has something at its path.
    pub fn check_same_path(&mut self, name: &str) -> Result<()> {
        let Some(dataset) = self.request.datasets.get(name) else { return Ok(()) };
        let is_taken_for_same = dataset.is_outside
            && dataset.target_path.is_none()
            && !dataset.writable
            && !self.host_setup.sent.contains(name);
        if !is_taken_for_same || self.host_setup.host.is_local() {
            return Ok(());
        }
        let comparison = self.compare(name, false)?;
        let differences = [comparison.different, comparison.missing, comparison.extra].concat();
        if differences.is_empty() {
            return Ok(());
        }
        let host = self.host_setup.name();
        let path = comparison.path.display();
        Err(Error::Unavailable(UserError::new(
            format!(
                "{host} has its own {path}, which differs from yours in {}",
                names(&differences)
            ),
            format!(
                "move that away, and labq sends yours; or say that it is meant, with \
                 `on.{} = \"{path}\"` under [data.{name}]",
                self.request.target.name
            ),
        )))
    }
}
