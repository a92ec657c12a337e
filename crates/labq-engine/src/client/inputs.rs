//! Sending a host the finished results that its runs come after, and sending them again after a purge.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::pipeline::PARENT_LINKS;
use labq_core::remote::{HostSetup, TargetKind};
use labq_core::run::State;
use labq_store::attempt::RunFolder;
use labq_store::transfer::{OwnDisk, SkipRule, Transfer};
use labq_store::{CONFIG_FILE, Error, Result, files};

use super::left_files::LeftOnHostIndex;
use super::remote_submission::RemoteSubmission;
use crate::link::Link;
use crate::wire::{CheckInputs, DeliverSubmission, NoteSent};

/// The inputs of one submission on one host. Each is a result's folder, relative to the store.
pub struct Inputs<'a> {
    pub link: &'a mut Link,
    pub own: &'a RemoteSubmission,
    pub host_setup: &'a HostSetup,
}

impl Inputs<'_> {
    /// Sends what the host lacks of them.
    pub fn send_all(&mut self) -> Result<()> {
        self.send(&self.needed()?)
    }

    /// Asks a cluster what a purge has taken of them, and sends that again.
    pub fn repair(&mut self) -> Result<()> {
        let (submission, results) = (self.own.reference(self.host_setup), self.needed()?);
        let request = CheckInputs { submission, results };
        let lost = self.link.ask(&request)?;
        self.send(&(&lost.results & &request.results))?;
        if lost.lacks_links {
            let (submission, outputs) = (request.submission, self.own.outputs()?);
            self.link.ask(&DeliverSubmission { submission, entry: None, patience: 1, outputs })?;
        }
        Ok(())
    }

    /// The results that are here, and that a run which the host may start reads.
    fn needed(&self) -> Result<BTreeSet<PathBuf>> {
        let (own, parents) = (self.own, self.parents_needed()?);
        let is_needed = |(link, saves): &(PathBuf, PathBuf)| {
            (!link.starts_with(PARENT_LINKS) || parents.contains(link))
                && own.store.fs().is_folder(&own.store.root().join(saves))
        };
        let needed = own.outputs()?.into_iter().filter(is_needed);
        Ok(needed.map(|(_, saves)| files::parent(&saves).to_owned()).collect())
    }

    /// The links to the parents of the live runs that the host may start.
    fn parents_needed(&self) -> Result<BTreeSet<PathBuf>> {
        let (own, mut links) = (self.own, BTreeSet::new());
        let later = own.submission.jobs.iter().filter(|it| it.job.from.is_some());
        for run in later.flat_map(|it| it.runs.clone()) {
            let Some(progress) = own.progress.get(run as usize) else { continue };
            let is_here = own.kind().has_drive() || progress.is_on(self.host_setup.name());
            if progress.state.is_live() && is_here {
                links.extend(own.runs.get(run)?.parent.map(|parent| parent.link()));
            }
        }
        Ok(links)
    }

    fn send(&mut self, results: &BTreeSet<PathBuf>) -> Result<()> {
        let (own, fs, there) = (self.own, self.own.store.fs(), &self.host_setup.store);
        let both = |path: &Path| (own.store.root().join(path), there.join(path));
        let (mut configs, mut saves, mut counts) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        let mut index = LeftOnHostIndex::new(&own.store);
        for result in results {
            let folder = own.store.root().join(result);
            let left = index.find(&folder, |_| false)?;
            let target = &own.submission.owner.target;
            if left.as_ref().is_some_and(|left| !left.is_seen_by(target, &own.remote)) {
                let message =
                    format!("its runs come after {}, which lacks files", folder.display());
                let help = "`labq fetch` downloads them";
                return Err(Error::Unavailable(UserError::new(message, help)));
            }
            configs.insert(both(&result.with_file_name(CONFIG_FILE)));
            saves.insert(both(&result.join("saves")));
            if own.kind() == TargetKind::Cluster {
                let here = RunFolder::new(fs, folder).count_saved_files();
                let left = left.map_or(0, |left| left.note.files);
                counts.push((there.join(result), here + left));
            }
        }
        // The host may put a result of its own into the same configuration's folder at any time. It
        // takes a folder that has runs and no YAML for somebody else's.
        let mut order = [configs, saves].map(Vec::from_iter);
        // A cluster does not, and sweeps away a folder that has only the YAML.
        if own.kind() == TargetKind::Cluster {
            order.reverse();
        }
        for pairs in order {
            let (from, to) = (&mut OwnDisk(fs), &mut *self.link);
            Transfer { from, to, skip: SkipRule::Size, deadline: None }.copy(&pairs)?;
        }
        if counts.is_empty() { Ok(()) } else { self.link.ask(&NoteSent(counts)) }
    }
}

impl RemoteSubmission {
    /// Whether a host has a run that comes after others, in a state that passes a test.
    pub(super) fn has_later_run(&self, host: &str, is_counted: impl Fn(State) -> bool) -> bool {
        let later = self.submission.jobs.iter().filter(|it| it.job.has_earlier_jobs());
        let runs = later.flat_map(|it| it.runs.clone());
        let mut progress = runs.filter_map(|run| self.progress.get(run as usize));
        progress.any(|run| is_counted(run.state) && run.is_on(host))
    }
}
