//! Compares two runs: their parameters, commands, code, data, environments and machines.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use labq_core::inventory::{Run, RunRef};
use labq_core::job::Program;
use labq_core::provenance::{Provenance, Stale, differing_keys};
use labq_core::text::{count, printable};
use labq_store::attempt::Record;
use labq_store::project_state::ProjectState;
use labq_store::snapshot;
use serde::Serialize;

use crate::failure::{Result, refuse};
use crate::provenance::{Circumstances, CodeLists, Comparer, Subject};
use crate::{selection, ui};

/// The most files that are named as differing in each part.
const MOST_NAMES: usize = 100;

/// The two runs' values, where they differ. `None` is a run that has no such value.
pub type Values = BTreeMap<String, [Option<String>; 2]>;

/// What differs between two runs, part by part.
#[derive(Debug, Serialize)]
pub struct Differences {
    pub runs: [String; 2],
    pub parameters: Values,
    pub command: Values,
    pub code: BTreeSet<String>,
    pub data: BTreeSet<String>,
    pub environment: BTreeSet<String>,
    pub inputs: BTreeSet<String>,
    pub packages: Values,
    pub machine: Values,
}

/// One of the two runs, as it really ran: `labq accept` does not count here.
pub struct ComparedRun<'a> {
    pub found: RunRef<'a>,
    pub record: Option<Record>,
    run: Run,
}

impl<'a> ComparedRun<'a> {
    /// Finds the one run that a name stands for.
    pub fn find(project_state: &'a ProjectState, name: &String) -> Result<Self> {
        let runs = selection::named(project_state, std::slice::from_ref(name))?;
        let [found] = runs[..] else {
            let example = runs.first().map(|first| first.id().to_string()).unwrap_or_default();
            return refuse(
                format!("`{}` names {}", printable(name), count(runs.len(), "run")),
                format!("name one of them, such as {example}"),
            );
        };
        let record = project_state.folder_of(&found).and_then(|folder| folder.read_record().ok());
        let mut run = found.run.clone();
        if let (Some(record), Some(known)) = (&record, &mut run.origin.provenance) {
            let provenance = Arc::make_mut(known);
            provenance.command = Some(record.command_id.clone());
            provenance.code.clone_from(&record.code);
            if let Some(submission) = project_state.submission_of(found.run) {
                provenance.code.links.clone_from(&submission.code.links);
            }
            provenance.fingerprints.clone_from(&record.fingerprints);
            provenance.accepted.clear();
        }
        Ok(Self { found, record, run })
    }

    fn subject(&self) -> Subject<'_> {
        Subject { run: &self.run, ..Subject::from(&self.found) }
    }

    fn provenance(&self) -> Option<&Provenance> {
        self.run.origin.provenance.as_deref()
    }

    /// Returns the path of the run's code snapshot, if that is on this machine.
    pub fn snapshot(&self, project_state: &ProjectState) -> Option<String> {
        let folder =
            snapshot::folder(&project_state.store, self.provenance()?.code.snapshot.as_ref()?);
        folder.exists().then(|| ui::path(&folder))
    }

    fn parameters(&self) -> BTreeMap<String, String> {
        let params = self.found.params();
        let mut all = BTreeMap::from_iter(params.iter().map(|(k, v)| (k.into(), v.to_string())));
        if let Some(record) = &self.record {
            all.entry("seed".to_owned()).or_insert_with(|| record.seed.to_string());
        }
        all
    }

    /// Returns the command with its placeholders. Only a run from elsewhere has them filled in.
    fn command(&self, project_state: &ProjectState) -> BTreeMap<String, String> {
        let index = self.run.ledger_ref().map(|ledger_ref| ledger_ref.index);
        let Some(job) =
            project_state.submission_of(&self.run).zip(index).and_then(|(s, i)| s.job_of(i))
        else {
            return self.record.iter().map(|r| ("command".to_owned(), r.argv.join(" "))).collect();
        };
        let text = match &job.program {
            Program::Python(name) | Program::Ludwig(name) => name.clone(),
            program => program.words().join(" "),
        };
        let mut all = job.all_vars().map(|(k, v)| (format!("${k}"), v.clone())).collect::<Vec<_>>();
        all.extend([("command".to_owned(), text), ("folder".to_owned(), job.directory.clone())]);
        all.into_iter().collect()
    }

    fn packages(&self) -> BTreeMap<String, String> {
        let lines = self.record.iter().flat_map(|record| &record.packages);
        lines.filter_map(|line| line.split_once("==")).map(|(k, v)| (k.into(), v.into())).collect()
    }

    fn machine(&self) -> BTreeMap<String, String> {
        let Some(record) = &self.record else { return BTreeMap::new() };
        let gpus: Vec<&str> = record.gpus.iter().map(|gpu| gpu.name.as_str()).collect();
        let image = record.container.as_ref().map(|container| container.image.clone());
        let values = [
            ("target", record.target.clone()),
            ("host", record.host.clone()),
            ("cores", record.cores.len().to_string()),
            ("gpus", gpus.join(", ")),
            ("image", image.unwrap_or_default()),
            ("labq", record.labq_version.clone()),
        ];
        values.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

impl Differences {
    /// Compares two runs.
    pub fn between(project_state: &ProjectState, sides: &[ComparedRun<'_>; 2]) -> Self {
        let values = |of: &dyn Fn(&ComparedRun<'_>) -> BTreeMap<String, String>| -> Values {
            let [one, other] = sides.each_ref().map(of);
            let names = differing_keys(&one, &other);
            names.map(|name| (name.clone(), [&one, &other].map(|m| m.get(name).cloned()))).collect()
        };
        // What a run's record alone tells is compared only if both have one.
        let recorded = |of: &dyn Fn(&ComparedRun<'_>) -> BTreeMap<String, String>| {
            if sides.iter().all(|side| side.record.is_some()) { values(of) } else { Values::new() }
        };
        let code_lists = CodeLists::new(&project_state.store);
        let comparer = Comparer::new(project_state, &code_lists, None, MOST_NAMES);
        // The packages have a part of their own.
        let circumstances = sides
            .each_ref()
            .map(|side| Circumstances::of(project_state, comparer.external(), side.subject(), &[]));
        let names = |part: Stale| {
            let [one, other] = sides;
            let seen_by = |own: &ComparedRun<'_>, theirs: &ComparedRun<'_>| {
                Some(comparer.changed(own.subject(), theirs.provenance()?, part))
            };
            let changed =
                [seen_by(one, other), seen_by(other, one)].into_iter().flatten().flatten();
            let differences = circumstances[0].differences(&circumstances[1]);
            let differing =
                differences.iter().map(|it| it.circumstance).filter(|it| it.part == part);
            changed.chain(differing.map(|it| it.name.clone())).collect()
        };
        let mut environment: BTreeSet<String> = names(Stale::Environment);
        if let [Some(one), Some(other)] = sides.each_ref().map(|side| {
            Some(
                &side.provenance()?.fingerprints.targets.get(side.subject().place().0)?.environment,
            )
        }) {
            environment.extend(differing_keys(one, other).cloned());
        }
        let mut inputs: BTreeSet<String> = names(Stale::Inputs);
        if let [Some(one), Some(other)] =
            sides.each_ref().map(|side| side.run.origin.parent.as_ref())
            && one != other
        {
            inputs.insert(format!("the run that each comes from ({}, {})", one.id, other.id));
        }
        Self {
            runs: sides.each_ref().map(|side| side.found.id().to_string()),
            parameters: values(&|side| side.parameters()),
            command: recorded(&|side| side.command(project_state)),
            code: names(Stale::Code),
            data: names(Stale::Data),
            environment,
            inputs,
            packages: recorded(&|side| side.packages()),
            machine: recorded(&|side| side.machine()),
        }
    }
}
