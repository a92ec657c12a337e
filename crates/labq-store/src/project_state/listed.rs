//! Turns a submission's lines and events into its runs.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use labq_core::data_fingerprint::DataFingerprints;
use labq_core::inventory::{Configuration, JobRuns, Origin, Run};
use labq_core::provenance::{Beginning, ExternalInputs, Provenance};
use labq_core::remote::SharedFs;
use labq_core::run::{Event, EventKind, Exit, LedgerRef};
use labq_core::submission::{PlannedRun, Submission, SubmittedJob};
use labq_core::value::Params;
use serde::Serialize;

/// A run as one submission has it.
pub(super) struct ListedRun {
    pub index: u32,
    config: u32,
    rep: u32,
    folder: String,
    params: Params,
    is_undrawn: bool,
    run: Box<Run>,
}

impl ListedRun {
    /// Puts the run in the place of what earlier submissions have said of it.
    pub fn add_to(self, job: &mut JobRuns) {
        let Self { config, rep, folder, params, is_undrawn, mut run, .. } = self;
        job.highest = job.highest.max(config);
        let new = Configuration { folder, is_undrawn: true, ..Configuration::default() };
        let config = job.configs.entry(config).or_insert(new);
        if config.is_undrawn {
            (config.params, config.is_undrawn) = (params, is_undrawn);
        }
        if let Some(earlier) = config.runs.remove(&rep)
            && (earlier.name == run.name || earlier.needs_new_name)
        {
            run.ledger_refs.splice(..0, earlier.ledger_refs);
        }
        config.runs.insert(rep, run);
    }
}

/// A submission that is being read: first its runs in their order, and then their events.
pub(super) struct Listing {
    number: u32,
    submission: Box<Submission>,
    runs: Vec<ListedRun>,
    /// What the user has abandoned stays so, whatever its host says later. So these come last.
    abandonments: Vec<Event>,
}

impl Listing {
    pub fn new(number: u32, submission: Box<Submission>) -> Self {
        Self { number, submission, runs: Vec::new(), abandonments: Vec::new() }
    }

    pub fn add_run(&mut self, index: u32, planned: PlannedRun) {
        let PlannedRun { id, folder, name, seed, mut params, parent, is_undrawn, .. } = planned;
        if let Some(before) = self.runs.last() {
            params.share_names(&before.params);
        }
        let run = Box::new(Run {
            name,
            attempts: planned.earlier_attempts,
            ledger_refs: vec![LedgerRef { submission: self.number, index }],
            origin: Origin { seed: Some(seed), parent, ..Origin::default() },
            ..Run::default()
        });
        self.runs.push(ListedRun {
            index,
            config: id.config,
            rep: id.rep,
            folder,
            params,
            is_undrawn,
            run,
        });
    }

    pub fn indexes(&self) -> BTreeSet<u32> {
        self.runs.iter().map(|listed| listed.index).collect()
    }

    pub fn add_event(&mut self, event: Event) {
        self.submission.amend(&event.kind);
        match event.kind {
            EventKind::Abandoned { .. } => self.abandonments.push(event),
            _ => self.apply(&event),
        }
    }

    fn apply(&mut self, event: &Event) {
        if let Ok(at) = self.runs.binary_search_by_key(&event.run, |listed| listed.index) {
            self.runs[at].run.progress.apply(event);
        }
    }

    pub fn has_live_run(&self) -> bool {
        self.runs.iter().any(|listed| listed.run.state().is_live())
    }

    /// Works out what follows from all of the events. `alike` has the provenance of each job in a
    /// submission that differs only in its time, if one is known.
    pub fn finish(mut self, alike: Option<&[Provenance]>) -> (Box<Submission>, Vec<ListedRun>) {
        for event in std::mem::take(&mut self.abandonments) {
            self.apply(&event);
        }
        let Self { submission, mut runs, .. } = self;
        // In a store that the hosts share, the one name lets only one result in.
        let has_own_store =
            submission.remote.as_ref().is_some_and(|it| it.shared_fs != SharedFs::HostsAndClient);
        let target: Arc<str> = submission.owner.target.as_str().into();
        let mut hosts = HostNames::default();
        for (position, submitted) in submission.jobs.iter().enumerate() {
            let as_submitted = Arc::new(match alike.and_then(|alike| alike.get(position)) {
                Some(alike) => Provenance { at: submission.at, ..alike.clone() },
                None => submission.provenance(submitted),
            });
            let mut variants = HashMap::new();
            let of_job = runs.iter_mut().filter(|listed| submitted.runs.contains(&listed.index));
            for ListedRun { index, run, .. } in of_job {
                let Run { progress, origin, .. } = &mut **run;
                let host = match (&progress.allocation, &submission.remote) {
                    (Some(allocation), _) => Some(&allocation.node),
                    (None, Some(_)) => progress.host.as_ref(),
                    (None, None) => Some(&submission.owner.host),
                };
                let variant = Variant::of(submitted, *index, progress.exit.as_deref());
                let provenance = match variant.key() {
                    Some(key) => {
                        variants.entry(key).or_insert_with(|| variant.apply(&as_submitted))
                    }
                    None => &as_submitted,
                };
                origin.provenance = Some(Arc::clone(provenance));
                origin.host = host.map(|host| hosts.shared(host));
                origin.target = Some(Arc::clone(&target));
                origin.batch = submitted.job.each.as_ref().map(|each| each.batch);
                run.attempts = run.attempts.saturating_add(run.progress.attempts);
                run.awaits_download = run.progress.awaits_download();
                run.needs_new_name = run.progress.is_abandoned && has_own_store;
            }
        }
        (submission, runs)
    }
}

/// The names of hosts, kept so that runs share them.
#[derive(Default)]
struct HostNames(BTreeSet<Arc<str>>);

impl HostNames {
    fn shared(&mut self, name: &str) -> Arc<str> {
        self.0.get(name).cloned().unwrap_or_else(|| {
            let new = Arc::from(name);
            self.0.insert(Arc::clone(&new));
            new
        })
    }
}

/// What a run was made from beyond what its submission says.
#[derive(Default, PartialEq, Serialize)]
struct Variant<'a> {
    other_data: Option<&'a DataFingerprints>,
    external: Option<&'a ExternalInputs>,
    raced: Option<&'a BTreeSet<String>>,
    begun_with: Option<&'a Beginning>,
}

impl<'a> Variant<'a> {
    fn of(submitted: &'a SubmittedJob, index: u32, exit: Option<&'a Exit>) -> Self {
        Self {
            other_data: exit.map(|exit| &exit.other_data).filter(|data| !data.is_empty()),
            external: exit.map(|exit| &exit.external).filter(|inputs| !inputs.is_empty()),
            raced: exit.map(|exit| &exit.raced).filter(|files| !files.is_empty()),
            begun_with: submitted.begun_with.get(&index),
        }
    }

    /// Returns a key under which runs share one provenance, or `None` for a run as submitted.
    fn key(&self) -> Option<String> {
        if *self == Self::default() { None } else { serde_json::to_string(self).ok() }
    }

    fn apply(&self, submitted: &Provenance) -> Arc<Provenance> {
        let mut provenance = submitted.clone();
        let fingerprints = &mut provenance.fingerprints;
        fingerprints.data.extend(self.other_data.cloned().unwrap_or_default());
        fingerprints.external = self.external.cloned().unwrap_or_default();
        fingerprints.raced = self.raced.cloned().unwrap_or_default();
        fingerprints.begun_with = self.begun_with.cloned();
        Arc::new(provenance)
    }
}
