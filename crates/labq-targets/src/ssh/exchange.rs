//! One exchange with one host about one submission: it gets what it lacks, and gives its journal.

use std::path::{Path, PathBuf};
use std::sync::PoisonError;

use labq_core::UserError;
use labq_core::remote::{HostSetup, SharedFs};
use labq_node::environment::Environment;
use labq_node::relay::wire::{DeliverSubmission, HostStatus, Request, SyncRequest, SyncResponse};
use labq_store::transfer::{OwnDisk, SkipRule, Transfer};
use labq_store::{Error, Result, Store, client_log, durable, files, journal, ledger};

use super::left_files::LeftOnHostIndex;
use super::link::{Link, nonsense};
use super::prepare::send_code;
use super::remote_submission::RemoteSubmission;

/// In seconds: how long a new folder may take to show on the drive. A host that is slower still
/// joins in at a later contact.
const DRIVE_PATIENCE: u64 = 12;

#[derive(Clone, Copy)]
pub struct ExchangeOptions {
    pub wants_gpus: bool,
    /// The host has runs that come after this submission, so it must learn how that ended.
    pub is_awaited: bool,
}

pub fn exchange(
    link: &mut Link,
    watch: &RemoteSubmission,
    host_setup: &HostSetup,
    ExchangeOptions { wants_gpus, is_awaited }: ExchangeOptions,
) -> Result<HostStatus> {
    let (name, count) = (host_setup.name(), watch.decision_count());
    let member = watch.members.get(name).ok_or_else(|| nonsense("an unknown host"))?;
    let mut known = member.decisions.unwrap_or(count);
    if watch.is_fresh && member.decisions.is_none() {
        admit(link, watch, host_setup)?;
        known = 0;
    }
    let role = watch.submission.role(Some(name));
    let may_cancel =
        |run: &&u32| watch.progress.get(**run as usize).is_some_and(|p| role.may_take(p));
    let secrets = watch.submission.secrets.iter().chain(watch.submission.webhook());
    let secrets: Vec<String> = secrets.filter(|_| watch.is_pending()).cloned().collect();
    for _ in 0..4 {
        if known < count && watch.remote.shared_fs == SharedFs::None && has_later_job(watch, name) {
            send_outputs(link, watch, host_setup)?;
        }
        let mut missing = if known < count {
            durable::decisions(&watch.store, watch.number)?;
            client_log::since(&watch.store, watch.number, known)?
        } else {
            Vec::new()
        };
        missing.truncate(count.saturating_sub(known) as usize);
        let journals = journals(watch, name);
        let sync = SyncRequest {
            submission: watch.share(host_setup),
            decisions: missing,
            decision_count: count,
            journals: journals.clone(),
            has_work: watch.has_work_for(name),
            cancel: watch.cancelling.iter().filter(may_cancel).copied().collect(),
            hand_back: member.recalls.clone(),
            wants_gpus,
            steps: watch.next_steps(),
            secrets: Environment::with_configured().pick(&secrets),
        };
        match link.exchange(&Request::Sync(Box::new(sync)), &[])? {
            (SyncResponse::NotDelivered, _) if !watch.is_pending() => {
                // A host that has lost the entry would run again what was not given up.
                if !(is_awaited && (watch.is_given_up() || has_entry(link, watch, host_setup)?)) {
                    return Ok(HostStatus::default());
                }
                admit_ended(link, watch, host_setup)?;
            }
            // Starting over there would run again what it has finished.
            (SyncResponse::NotDelivered, _)
                if member.contact.heard.is_some() && !has_entry(link, watch, host_setup)? =>
            {
                let message =
                    format!("it no longer has the submission in {}", host_setup.store.display());
                let help = format!(
                    "mount that disk; if the folder was deleted, `labq hosts --gone {name}` gives up the runs that it held"
                );
                return Err(Error::Unavailable(UserError::new(message, help)));
            }
            (SyncResponse::NotDelivered, _) => admit(link, watch, host_setup)?,
            (SyncResponse::Behind(has), _) => known = has,
            (SyncResponse::Current(standing), lines) if watch.remote.cluster.is_some() => {
                journal::add_lines(&watch.store, watch.number, name, &lines)?;
                return Ok(*standing);
            }
            (SyncResponse::Current(standing), lines) => {
                let mut rest = lines.as_slice();
                for ((host, offset), &length) in journals.iter().zip(&standing.journal_lengths) {
                    let own =
                        rest.split_off(..length).ok_or_else(|| nonsense("a short journal"))?;
                    if !own.is_empty() {
                        journal::replicate(&watch.store, watch.number, host, *offset, own)?;
                    }
                }
                return Ok(*standing);
            }
        }
    }
    Err(nonsense("it does not take the submission"))
}

/// With it a host has its journals too, and a power cut has taken only its mark of admission.
fn has_entry(link: &mut Link, watch: &RemoteSubmission, host_setup: &HostSetup) -> Result<bool> {
    let entry = ledger::entry_folder(&Store::elsewhere(&host_setup.store), watch.number);
    Ok(link.ask::<Vec<bool>>(&Request::Exist(vec![entry]))? == [true])
}

/// The journals to ask a host for, each with the length of the copy here.
fn journals(watch: &RemoteSubmission, host: &str) -> Vec<(String, u64)> {
    let is_wanted = |name: &&String| match watch.remote.shared_fs {
        SharedFs::None => *name == host && watch.remote.cluster.is_none(),
        // Those of hosts that are off can be read there too.
        SharedFs::Hosts => true,
        SharedFs::HostsAndClient => false,
    };
    let with_length =
        |name: &String| (name.clone(), journal::length(&watch.store, watch.number, name));
    watch.members.keys().filter(is_wanted).map(with_length).collect()
}

fn admit(link: &mut Link, watch: &RemoteSubmission, host_setup: &HostSetup) -> Result<()> {
    if !watch.is_fresh {
        durable::entries(&watch.store)?;
        send_code(link, &watch.store, &watch.submission.code, host_setup)?;
    }
    let admission = |entry| -> Result<Request> {
        let is_untried =
            watch.members.get(host_setup.name()).is_some_and(|m| m.decisions.is_none());
        let patience = if watch.is_fresh && is_untried { DRIVE_PATIENCE } else { 1 };
        let (share, outputs) = (watch.share(host_setup), watch.outputs()?);
        Ok(Request::Deliver(Box::new(DeliverSubmission {
            submission: share,
            entry,
            patience,
            outputs,
        })))
    };
    let export = || ledger::export(&watch.store, watch.number).map(Some);
    if watch.remote.shared_fs == SharedFs::None {
        return link.ask(&admission(export()?)?);
    }
    let mut is_on_drive = watch.is_on_drive.lock().unwrap_or_else(PoisonError::into_inner);
    if *is_on_drive {
        drop(is_on_drive);
        return link.ask(&admission(None)?);
    }
    send_outputs(link, watch, host_setup)?;
    link.ask::<()>(&admission(export()?)?)?;
    *is_on_drive = true;
    Ok(())
}

/// Nothing of it will run, so it needs neither code nor inputs.
fn admit_ended(link: &mut Link, watch: &RemoteSubmission, host_setup: &HostSetup) -> Result<()> {
    durable::entries(&watch.store)?;
    let (share, entry) =
        (watch.share(host_setup), Some(ledger::export(&watch.store, watch.number)?));
    link.ask(&Request::Deliver(Box::new(DeliverSubmission {
        submission: share,
        entry,
        patience: 1,
        outputs: Vec::new(),
    })))
}

fn has_later_job(watch: &RemoteSubmission, host: &str) -> bool {
    let later = watch.submission.jobs.iter().filter(|submitted| !submitted.job.after.is_empty());
    let mut runs = later.flat_map(|submitted| submitted.runs.clone());
    runs.any(|run| {
        watch
            .progress
            .get(run as usize)
            .is_some_and(|p| p.state.is_live() && p.host.as_deref() == Some(host))
    })
}

/// Sends the finished results that the submission's runs come after.
fn send_outputs(link: &mut Link, watch: &RemoteSubmission, host_setup: &HostSetup) -> Result<()> {
    let both = |path: &Path| (watch.store.root().join(path), host_setup.store.join(path));
    let mut pairs: Vec<(PathBuf, PathBuf)> = Vec::new();
    let mut finder = LeftOnHostIndex::new(&watch.store);
    for (_, saves) in
        watch.outputs()?.iter().filter(|(_, saves)| watch.store.root().join(saves).exists())
    {
        let folder = watch.store.root().join(files::parent(saves));
        if let Some(rest) = finder.find(&folder, |_| false)? {
            if rest.is_seen_by(&watch.submission.owner.target, &watch.remote) {
                continue;
            }
            let message = format!("its runs come after {}, which lacks files", folder.display());
            return Err(Error::Unavailable(UserError::new(message, "`labq fetch` brings them")));
        }
        // The host may put a result of its own into the same configuration's folder.
        pairs.extend([
            both(&files::parent(saves).with_file_name(labq_store::CONFIG_FILE)),
            both(saves),
        ]);
    }
    let mut seen = std::collections::HashSet::new();
    pairs.retain(|(from, _)| seen.insert(from.clone()));
    Transfer { from: &mut OwnDisk, to: link, same: SkipRule::Size, deadline: None }
        .copy(&pairs)
        .map(drop)
}
