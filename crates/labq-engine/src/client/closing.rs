//! Tidying up on the hosts after a submission has finished, so that they need not be called again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use labq_core::remote::{HostSetup, TargetKind};
use labq_core::search::Search;
use labq_store::transfer::{OwnDisk, SkipRule, Transfer};
use labq_store::{Result, cluster, durable, files, journal, left_on_host};

use super::remote_submission::RemoteSubmission;
use crate::link::{Link, SharedLinks};
use crate::ports::Ports;
use crate::wire::{Compact, protocol_error};

/// How soon a command that stays tries again to compact a submission.
const COMPACT_EVERY: Duration = Duration::from_secs(60);

/// Deletes what finished submissions no longer need on their hosts, and stops calling those.
pub fn close_finished(
    ports: Ports,
    links: &SharedLinks,
    all: &mut BTreeMap<u32, RemoteSubmission>,
) -> Result<()> {
    let pending = || all.values().filter(|it| it.is_pending());
    let are_inputs_in_use =
        pending().any(|it| it.submission.jobs.iter().any(|later| later.job.has_earlier_jobs()));
    let in_use: BTreeSet<u32> = pending().flat_map(records_read_by).collect();
    for own in all.values_mut().filter(|it| it.is_open() && !it.is_pending()) {
        let spare = spare_inputs(own)?;
        for host_setup in own.remote.host_setups.clone() {
            let name = host_setup.name();
            let answers = own.answers(name);
            let mut is_tidy =
                spare.is_empty() || own.kind() == TargetKind::SharedStore || !own.may_delete;
            if !is_tidy && answers && !are_inputs_in_use {
                let there = || spare.iter().map(|input| host_setup.store.join(input)).collect();
                is_tidy = links.lock().on_one(&host_setup.host, |it| it.remove(there())).is_ok();
            }
            if !is_tidy
                || !own.is_open_on(name)
                || own.as_on_hosts().any(|(_, run)| run.still_needs_host(name, answers))
            {
                continue;
            }
            // The host is asked no more, so the copy of what it has said must last.
            durable::flush_journal(&own.store, own.number, Some(name))?;
            if own.kind() == TargetKind::Cluster && own.may_delete && !own.is_gone(name) {
                let may_compact = answers && !in_use.contains(&own.number);
                is_tidy = may_compact && compact_if_due(ports, links, own, &host_setup);
            }
            own.update_record(name, |record| record.is_closed = is_tidy);
        }
    }
    Ok(())
}

/// The results that a submission came after. One is spare on a host only if it is whole here.
fn spare_inputs(own: &RemoteSubmission) -> Result<BTreeSet<PathBuf>> {
    let is_whole =
        |input: &PathBuf| left_on_host::is_whole(own.store.fs(), &own.store.root().join(input));
    let inputs = own.outputs()?.into_iter().map(|(_, saves)| files::parent(&saves).to_owned());
    Ok(inputs.filter(is_whole).collect())
}

/// The submissions whose records a later one reads on a cluster, and could not read once compacted.
fn records_read_by(later: &RemoteSubmission) -> Vec<u32> {
    let Some(plan) = &later.remote.cluster else { return Vec::new() };
    let searches = later.submission.jobs.iter().filter_map(|it| it.job.search.as_ref());
    let followed = searches.flat_map(|Search { history, .. }| &history.under_way);
    let mut numbers: Vec<u32> = followed.map(|run| run.submission).collect();
    if !plan.reads_folded {
        numbers.extend(later.submission.awaited());
    }
    numbers
}

/// Returns whether the submission is now compacted in full. If not, a later sync tries again.
fn compact_if_due(
    ports: Ports,
    links: &SharedLinks,
    own: &mut RemoteSubmission,
    login: &HostSetup,
) -> bool {
    if own.next_compaction.is_some_and(|next| !next.has_passed()) {
        return false;
    }
    own.next_compaction = Some(ports.deadline(COMPACT_EVERY));
    let (own, hosts) = (&*own, [&login.host]);
    let outcomes =
        links.lock().on_each(&hosts, |host| host, |link, _| compact(ports, link, own, login));
    outcomes.into_iter().all(|outcome| {
        outcome.inspect_err(|error| log::debug!("cannot compact: {error}")).unwrap_or(false)
    })
}

/// Has a cluster compact a submission, and moves its workers' logs here. Returns whether that is all.
fn compact(
    ports: Ports,
    link: &mut Link,
    own: &RemoteSubmission,
    login: &HostSetup,
) -> Result<bool> {
    let Some(_lock) = ports.machine.try_lock(&own.store, "compact")? else { return Ok(false) };
    let lines = journal::excerpt(&own.store, own.number, login.name(), 0)?;
    let (compacted, _) = link.ask_with_bytes(&Compact(own.reference(login)), &lines)?;
    if compacted.logs.iter().any(|name| name.contains('/') || ["", ".", ".."].contains(&&**name)) {
        return Err(protocol_error("a log outside its folder"));
    }
    let [there, here] = [&own.store_on(login), &own.store].map(|it| cluster::logs(it, own.number));
    let pairs: Vec<_> = compacted.logs.iter().map(|it| (there.join(it), here.join(it))).collect();
    if !pairs.is_empty() {
        let (fs, from) = (ports.fs(), &mut *link);
        Transfer { from, to: &mut OwnDisk(fs), skip: SkipRule::Size, deadline: None }
            .copy(&pairs)?;
        fs.sync_all(&here)?;
        here.ancestors().skip(1).take(2).try_for_each(|above| fs.sync(above))?;
        link.remove(pairs.into_iter().map(|(there, _)| there).collect())?;
    }
    Ok(compacted.is_complete)
}
