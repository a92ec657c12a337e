//! Declares that a change, or a difference between runs, does not matter.

use std::collections::BTreeMap;
use std::sync::Arc;

use labq_core::inventory::RunRef;
use labq_core::provenance::Provenance;
use labq_core::text::{first_few, printable};
use labq_store::fingerprints::accepted::{self, Acceptance};
use labq_store::project_state::ProjectState;

use super::{CurrentInputs, Staleness, Subject, Versions, hash_in_background};
use crate::failure::Result;

/// What was accepted for one job.
#[derive(Debug)]
pub struct Accepted {
    pub runs: usize,
    /// Sentences that name the changes and the differences.
    pub changes: String,
}

/// Lets finished runs of one job count as made from the current project, and as alike. Returns
/// `None` if they do already.
pub fn accept(
    current: &CurrentInputs<'_>,
    project_state: &ProjectState,
    job: &str,
    runs: &[RunRef<'_>],
) -> Result<Option<Accepted>> {
    let staleness = Staleness::against_config(current, project_state, job);
    let subjects = || runs.iter().map(Subject::from);
    let stale: Vec<_> = subjects().filter_map(|own| Some((own, staleness.of(own)?))).collect();
    let mut changes = Vec::from_iter(staleness.changes(stale.iter().copied()));
    let Versions { differing_circumstances, circumstances, .. } = Versions::of(project_state, job);
    let chosen: Vec<Subject<'_>> = if differing_circumstances.is_empty() {
        stale.into_iter().map(|(subject, _)| subject).collect()
    } else {
        let names = printable(&first_few(&differing_circumstances, 5));
        changes.push(format!("They differ in {names}."));
        subjects().collect()
    };
    if chosen.is_empty() {
        return Ok(None);
    }

    // Runs of one provenance and place are compared with the same current inputs.
    let mut groups: BTreeMap<_, Vec<Subject<'_>>> = BTreeMap::new();
    for &subject in &chosen {
        let provenance = subject.run.origin.provenance.as_ref().map(Arc::as_ptr);
        groups.entry((provenance, subject.place())).or_default().push(subject);
    }
    let mut acceptances = Vec::new();
    for group in groups.values() {
        let Some(today) = staleness.store_today(group)? else { continue };
        hash_in_background(&project_state.store, [&today.fingerprints]);
        let runs = group.iter().map(|own| accepted::key(&own.config.folder, own.run));
        let provenance = Provenance { accepted: circumstances.clone(), ..today };
        acceptances.push(Acceptance { runs: runs.collect(), provenance });
    }
    accepted::add(&project_state.store, job, acceptances)?;
    Ok(Some(Accepted { runs: chosen.len(), changes: changes.join(" ") }))
}
