//! Declares that a change, or a difference between runs, does not matter.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use labq_core::inventory::RunRef;
use labq_core::pipeline::Lineages;
use labq_core::text::{first_few, printable};
use labq_store::fingerprints::accepted::{self, Acceptance};
use labq_store::project_state::ProjectState;

use super::{CurrentInputs, Staleness, Subject, Versions, hash_in_background};
use crate::failure::Result;

/// What was accepted for one job.
#[derive(Debug)]
pub struct Accepted {
    pub runs: usize,
    /// A sentence that names the changes or the differences.
    pub changes: String,
}

/// Lets finished runs of one job count as made from the current project, or else as alike. Returns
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
    // One command accepts only what the user has been shown: stale runs, or else the differences.
    let (chosen, changes, values): (Vec<Subject<'_>>, _, _) = if stale.is_empty() {
        let Versions { differing_circumstances, differing_values, .. } =
            Versions::of(project_state, job);
        if differing_values.is_empty() {
            return Ok(None);
        }
        let names = printable(&first_few(&differing_circumstances, 5));
        (subjects().collect(), format!("They differ in {names}."), differing_values)
    } else {
        let changes = staleness.changes(stale.iter().copied()).unwrap_or_default();
        (stale.into_iter().map(|(subject, _)| subject).collect(), changes, BTreeSet::new())
    };

    // Runs of one provenance and place are compared with the same current inputs.
    let mut groups: BTreeMap<_, Vec<Subject<'_>>> = BTreeMap::new();
    for &subject in &chosen {
        let provenance = subject.run.origin.provenance.as_ref().map(Arc::as_ptr);
        groups.entry((provenance, subject.place())).or_default().push(subject);
    }
    let mut acceptances = Vec::new();
    let all_lineages = Lineages::new(&project_state.inventory);
    for group in groups.values() {
        let Some(mut provenance) = staleness.store_today(group)? else { continue };
        hash_in_background(&project_state.store, [&provenance.fingerprints]);
        let runs = group.iter().map(|own| accepted::key(&own.config.folder, own.run));
        provenance.accepted.extend(values.iter().cloned());
        let lineages = runs
            .clone()
            .zip(group)
            .filter_map(|(key, own)| Some((key, all_lineages.fingerprint(own.run)?)));
        acceptances.push(Acceptance {
            lineages: lineages.collect(),
            runs: runs.collect(),
            provenance,
        });
    }
    accepted::add(&project_state.store, job, acceptances)?;
    Ok(Some(Accepted { runs: chosen.len(), changes }))
}
