//! Bringing a host up to date with a submission, and the client with the host. Every step can be
//! repeated, so a client that is cut off simply begins again.

use std::time::{Duration, Instant};

use fs_err as fs;
use labq_core::Refusal;

use labq_core::run::Ticket;
use labq_core::submission::Submission;
use labq_store::files::{self, Scratch};
use labq_store::{Result, Tree, amendments, durable, journal, ledger};

use super::wire::{Admission, Share, Standing, Sync, Synced};
use super::{Relay, private};
use crate::client::{self, Caller};
use crate::gpu::{self, Gpus};
use crate::protocol::{Call, Report};
use crate::{environment, machine, spool};

fn find_entry(Share { station, number, token }: &Share) -> Result<Option<Submission>> {
    let tree = Tree::open(&station.tree)?;
    if !files::exists_now(&ledger::entry_folder(&tree, *number)) {
        return Ok(None);
    }
    ledger::read_submission(&tree, *number, token)
}

pub fn admit(admission: &Admission) -> Result<()> {
    let Admission { share, entry, patience, outputs } = admission;
    let Share { station, number, .. } = share;
    if let Some(entry) = entry {
        let tree = Tree::open(&station.tree)?;
        ledger::import(&tree, *number, entry)?;
        // Another relay may have put it there, and not yet have flushed it.
        durable::entries(&tree)?;
    }
    let is_taken = ledger::has_entry(&Tree::elsewhere(&station.tree), *number);
    if is_taken && find_entry(share)?.is_none() {
        let message = format!("another copy of this project has used {}", station.tree.display());
        let help = "give these runs up with `labq cancel --all --force`, and delete that folder once the other copy has its results";
        return Err(Refusal::new(message, help).into());
    }
    let began = Instant::now();
    while find_entry(share)?.is_none() {
        if began.elapsed().as_secs() >= *patience {
            let message = format!("it does not see the submission in {}", station.tree.display());
            return Err(
                Refusal::new(message, "check that the target's `drive` is mounted there").into()
            );
        }
        std::thread::sleep(Duration::from_millis(200));
    }

    // On the host's own disk, since a Samba drive has no links. It also marks the admission.
    let depot = Tree::open(&station.depot)?;
    let (draft, after) =
        (Scratch::folder_in(&depot.scratch())?, ledger::after_folder(&depot, *number));
    for (link, target) in outputs {
        let link = draft.path().join(link);
        fs::create_dir_all(files::parent(&link))?;
        fs::os::unix::fs::symlink(station.tree.join(target), link)?;
    }
    fs::create_dir_all(files::parent(&after))?;
    files::take_place(draft.path(), &after)?;
    Ok(())
}

impl Relay {
    pub(super) fn sync(&mut self, sync: &Sync) -> Result<(Synced, Vec<u8>)> {
        let Share { station, number, .. } = &sync.share;
        let (tree, number) = (Tree::open(&station.tree)?, *number);
        let is_marked = ledger::after_folder(&Tree::elsewhere(&station.depot), number).exists();
        let entry = if is_marked { find_entry(&sync.share)? } else { None };
        let Some(submission) = entry else { return Ok((Synced::NotAdmitted, Vec::new())) };
        if let Some(remote) = &submission.remote {
            private::restore(station, remote.sharing);
        }
        let is_cluster = submission.cluster().is_some();
        // Before the agent is woken, which must not restart what the user has given up.
        let mut known = amendments::count(&tree, number)?;
        let first = sync.amendment_count.saturating_sub(sync.amendments.len() as u32);
        for (before, lines) in (first..).zip(&sync.amendments) {
            if before == known {
                is_cluster.then(|| super::cluster::heed(&tree, number, lines)).transpose()?;
                amendments::commit(&tree, number, known, lines)?;
                known += 1;
            }
        }
        if known < sync.amendment_count {
            return Ok((Synced::Behind(known), Vec::new()));
        }

        if is_cluster {
            let (standing, lines) = self.sync_cluster(sync, &tree)?;
            return Ok((Synced::Current(Box::new(standing)), lines));
        }

        let mut report = self.wake(sync, &tree, &submission)?;
        let tickets =
            |runs: &[u32]| runs.iter().map(|&index| Ticket { submission: number, index }).collect();
        if !sync.cancel.is_empty() {
            let call = Call::Cancel { tree: station.tree.clone(), tickets: tickets(&sync.cancel) };
            report = Some(client::call(&self.home, &call)?);
        }
        if !sync.give_up.is_empty() {
            let call = Call::GiveUp { tree: station.tree.clone(), tickets: tickets(&sync.give_up) };
            report = Some(client::call(&self.home, &call)?);
        }

        let gpus =
            if sync.wants_cards { gpu::query().unwrap_or_default() } else { Gpus::default() };
        let mut standing = Standing { room: machine::room(&gpus), ..Standing::default() };
        for submission in report.into_iter().flat_map(|report| report.submissions) {
            standing.running += submission.running;
            standing.queued += submission.queued;
            if submission.is(&station.tree, number) {
                standing.report = submission;
            }
        }
        let is_waiting = standing.report.lacks_secrets
            || (sync.has_work && !spool::contains(&self.home, &submission.token));
        if let Some(name) = missing_secret(sync, &submission).filter(|_| is_waiting) {
            standing.report.halt = Some(environment::ask_for(name));
        }
        let mut lines = Vec::new();
        for (host, offset) in &sync.journals {
            let excerpt = journal::excerpt(&tree, number, host, *offset, host == station.name())?;
            standing.journal_lengths.push(excerpt.len());
            lines.extend(excerpt);
        }
        Ok((Synced::Current(Box::new(standing)), lines))
    }

    /// Sees to it that the agent has the submission, if there is anything in it for this host.
    fn wake(
        &mut self,
        sync: &Sync,
        tree: &Tree,
        submission: &Submission,
    ) -> Result<Option<Report>> {
        let Share { station, number, token } = &sync.share;
        let role = submission.role(Some(station.name()));
        let mut report = client::settled_report(&self.home, tree.root())?;
        // Looked at after the agent has answered, since it may just have finished its last share.
        let is_spooled = spool::contains(&self.home, token);
        let own = report.iter().flat_map(|r| &r.submissions).find(|s| s.is(tree.root(), *number));
        let lacks_secrets = own.is_some_and(|submission| submission.lacks_secrets);
        let brings_webhook = own.is_some_and(|submission| submission.lacks_webhook)
            && submission.webhook().is_some_and(|name| sync.secrets.contains_key(name));
        let is_due = lacks_secrets
            || brings_webhook
            || (!is_spooled
                && sync.has_work
                && role.has_work(&journal::read_progress(tree, *number)?));
        if is_due && missing_secret(sync, submission).is_none() {
            let (mut environment, _) = self.activations.environment(&station.host.settings)?;
            environment.extend(&sync.secrets);
            if !is_spooled {
                spool::add(
                    &self.home,
                    tree.root(),
                    *number,
                    submission,
                    Some(station.name()),
                    &environment,
                )?;
            }
            let caller = Caller { folder: station.tree.clone(), environment };
            report = Some(client::call_as(&self.home, &Call::Report, &caller)?);
        }
        Ok(report)
    }
}

fn missing_secret<'a>(sync: &Sync, submission: &'a Submission) -> Option<&'a String> {
    submission.secrets.iter().find(|name| !sync.secrets.contains_key(*name))
}
