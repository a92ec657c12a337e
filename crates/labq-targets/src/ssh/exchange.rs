//! One exchange with one host about one submission: it gets what it lacks, and gives its journal.

use std::path::{Path, PathBuf};
use std::sync::PoisonError;

use labq_core::Refusal;
use labq_core::remote::{Sharing, Station};
use labq_node::environment::Environment;
use labq_node::relay::wire::{Admission, Ask, Standing, Sync, Synced};
use labq_store::transfer::{OwnDisk, Same, Transfer};
use labq_store::{Error, Result, Tree, amendments, durable, files, journal, ledger};

use super::link::{Link, nonsense};
use super::prepare::send_code;
use super::remainders::Finder;
use super::watch::Watch;

/// In seconds: how long a new folder may take to show on the drive. A host that is slower still
/// joins in at a later contact.
const DRIVE_PATIENCE: u64 = 12;

#[derive(Clone, Copy)]
pub struct Occasion {
    pub wants_cards: bool,
    /// The host has runs that come after this submission, so it must learn how that ended.
    pub is_awaited: bool,
}

pub fn exchange(
    link: &mut Link,
    watch: &Watch,
    station: &Station,
    Occasion { wants_cards, is_awaited }: Occasion,
) -> Result<Standing> {
    let (name, count) = (station.name(), watch.amendment_count());
    let member = watch.members.get(name).ok_or_else(|| nonsense("an unknown host"))?;
    let mut known = member.amendments.unwrap_or(count);
    if watch.is_fresh && member.amendments.is_none() {
        admit(link, watch, station)?;
        known = 0;
    }
    let role = watch.submission.role(Some(name));
    let may_cancel =
        |run: &&u32| watch.progress.get(**run as usize).is_some_and(|p| role.may_take(p));
    let secrets = watch.submission.secrets.iter().chain(watch.submission.webhook());
    let secrets: Vec<String> = secrets.filter(|_| watch.is_pending()).cloned().collect();
    for _ in 0..4 {
        if known < count && watch.remote.sharing == Sharing::Nothing && has_later_job(watch, name) {
            send_outputs(link, watch, station)?;
        }
        let mut missing = if known < count {
            durable::amendments(&watch.tree, watch.number)?;
            amendments::since(&watch.tree, watch.number, known)?
        } else {
            Vec::new()
        };
        missing.truncate(count.saturating_sub(known) as usize);
        let journals = journals(watch, name);
        let sync = Sync {
            share: watch.share(station),
            amendments: missing,
            amendment_count: count,
            journals: journals.clone(),
            has_work: watch.has_work_for(name),
            cancel: watch.cancelling.iter().filter(may_cancel).copied().collect(),
            give_up: member.recalls.clone(),
            wants_cards,
            steps: watch.next_steps(),
            secrets: Environment::with_configured().pick(&secrets),
        };
        match link.exchange(&Ask::Sync(Box::new(sync)), &[])? {
            (Synced::NotAdmitted, _) if !watch.is_pending() => {
                // A host that has lost the entry would run again what was not given up.
                if !(is_awaited && (watch.is_given_up() || has_entry(link, watch, station)?)) {
                    return Ok(Standing::default());
                }
                admit_ended(link, watch, station)?;
            }
            // Starting over there would run again what it has finished.
            (Synced::NotAdmitted, _)
                if member.contact.heard.is_some() && !has_entry(link, watch, station)? =>
            {
                let message =
                    format!("it no longer has the submission in {}", station.tree.display());
                let help = format!(
                    "mount that disk; if the folder was deleted, `labq hosts --gone {name}` gives up the runs that it held"
                );
                return Err(Error::Unavailable(Refusal::new(message, help)));
            }
            (Synced::NotAdmitted, _) => admit(link, watch, station)?,
            (Synced::Behind(has), _) => known = has,
            (Synced::Current(standing), lines) if watch.remote.cluster.is_some() => {
                journal::add_lines(&watch.tree, watch.number, name, &lines)?;
                return Ok(*standing);
            }
            (Synced::Current(standing), lines) => {
                let mut rest = lines.as_slice();
                for ((host, offset), &length) in journals.iter().zip(&standing.journal_lengths) {
                    let own =
                        rest.split_off(..length).ok_or_else(|| nonsense("a short journal"))?;
                    if !own.is_empty() {
                        journal::replicate(&watch.tree, watch.number, host, *offset, own)?;
                    }
                }
                return Ok(*standing);
            }
        }
    }
    Err(nonsense("it does not take the submission"))
}

/// With it a host has its journals too, and a power cut has taken only its mark of admission.
fn has_entry(link: &mut Link, watch: &Watch, station: &Station) -> Result<bool> {
    let entry = ledger::entry_folder(&Tree::elsewhere(&station.tree), watch.number);
    Ok(link.ask::<Vec<bool>>(&Ask::Exist(vec![entry]))? == [true])
}

/// The journals to ask a host for, each with the length of the copy here.
fn journals(watch: &Watch, host: &str) -> Vec<(String, u64)> {
    let is_wanted = |name: &&String| match watch.remote.sharing {
        Sharing::Nothing => *name == host && watch.remote.cluster.is_none(),
        // Those of hosts that are off can be read there too.
        Sharing::Drive => true,
        Sharing::Tree => false,
    };
    let with_length =
        |name: &String| (name.clone(), journal::length(&watch.tree, watch.number, name));
    watch.members.keys().filter(is_wanted).map(with_length).collect()
}

fn admit(link: &mut Link, watch: &Watch, station: &Station) -> Result<()> {
    if !watch.is_fresh {
        durable::entries(&watch.tree)?;
        send_code(link, &watch.tree, &watch.submission.code, station)?;
    }
    let admission = |entry| -> Result<Ask> {
        let is_untried = watch.members.get(station.name()).is_some_and(|m| m.amendments.is_none());
        let patience = if watch.is_fresh && is_untried { DRIVE_PATIENCE } else { 1 };
        let (share, outputs) = (watch.share(station), watch.outputs()?);
        Ok(Ask::Admit(Box::new(Admission { share, entry, patience, outputs })))
    };
    let export = || ledger::export(&watch.tree, watch.number).map(Some);
    if watch.remote.sharing == Sharing::Nothing {
        return link.ask(&admission(export()?)?);
    }
    let mut is_on_drive = watch.is_on_drive.lock().unwrap_or_else(PoisonError::into_inner);
    if *is_on_drive {
        drop(is_on_drive);
        return link.ask(&admission(None)?);
    }
    send_outputs(link, watch, station)?;
    link.ask::<()>(&admission(export()?)?)?;
    *is_on_drive = true;
    Ok(())
}

/// Nothing of it will run, so it needs neither code nor inputs.
fn admit_ended(link: &mut Link, watch: &Watch, station: &Station) -> Result<()> {
    durable::entries(&watch.tree)?;
    let (share, entry) = (watch.share(station), Some(ledger::export(&watch.tree, watch.number)?));
    link.ask(&Ask::Admit(Box::new(Admission { share, entry, patience: 1, outputs: Vec::new() })))
}

fn has_later_job(watch: &Watch, host: &str) -> bool {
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
fn send_outputs(link: &mut Link, watch: &Watch, station: &Station) -> Result<()> {
    let both = |path: &Path| (watch.tree.root().join(path), station.tree.join(path));
    let mut pairs: Vec<(PathBuf, PathBuf)> = Vec::new();
    let mut finder = Finder::new(&watch.tree);
    for (_, saves) in
        watch.outputs()?.iter().filter(|(_, saves)| watch.tree.root().join(saves).exists())
    {
        let folder = watch.tree.root().join(files::parent(saves));
        if let Some(rest) = finder.find(&folder, |_| false)? {
            if rest.is_seen_by(&watch.submission.owner.target, &watch.remote) {
                continue;
            }
            let message = format!("its runs come after {}, which lacks files", folder.display());
            return Err(Error::Unavailable(Refusal::new(message, "`labq fetch` brings them")));
        }
        // The host may put a result of its own into the same configuration's folder.
        pairs.extend([
            both(&files::parent(saves).with_file_name(labq_store::CONFIG_FILE)),
            both(saves),
        ]);
    }
    let mut seen = std::collections::HashSet::new();
    pairs.retain(|(from, _)| seen.insert(from.clone()));
    Transfer { from: &mut OwnDisk, to: link, same: Same::Size, deadline: None }
        .copy(&pairs)
        .map(drop)
}
