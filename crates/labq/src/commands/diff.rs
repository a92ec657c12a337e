use std::collections::{BTreeMap, BTreeSet};

use labq_core::inventory::RunRef;
use labq_core::provenance::{Provenance, Stale};
use labq_core::text::{count, printable};
use labq_store::attempt::Record;
use labq_store::project_state::ProjectState;
use labq_store::snapshot;
use serde::Serialize;

use crate::failure::{Outcome, Result, refuse};
use crate::provenance::{CodeLists, Comparer, Subject};
use crate::workspace::Workspace;
use crate::{selection, ui};

/// Of the files that differ in each part.
const MOST_NAMES: usize = 100;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Two runs, such as train.1.0 train.2.0
    #[arg(value_name = "RUN", num_args = 2, required = true)]
    runs: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The two runs' values, where they differ. `None` is a run that has no such value.
type Values = BTreeMap<String, [Option<String>; 2]>;

#[derive(Debug, Serialize)]
struct Differences {
    runs: [String; 2],
    parameters: Values,
    command: Values,
    code: BTreeSet<String>,
    data: BTreeSet<String>,
    environment: BTreeSet<String>,
    inputs: BTreeSet<String>,
    packages: Values,
    machine: Values,
}

/// One of the two runs, as it really ran: `labq accept` does not count here.
struct Side<'a> {
    found: RunRef<'a>,
    record: Option<Record>,
    run: labq_core::inventory::Run,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let project_state = Workspace::around_here()?.project_state()?;
        let sides = [
            Side::find(&project_state, &self.runs[0])?,
            Side::find(&project_state, &self.runs[1])?,
        ];
        let differences = Differences::between(&project_state, &sides);
        if self.json {
            ui::json(&differences)?;
            return Ok(Outcome::Success);
        }
        let rows = differences.rows();
        let [one, other] = &differences.runs;
        if rows.is_empty() {
            ui::result(format_args!("{one} and {other} differ in nothing that labq knows of."))?;
        } else {
            ui::result(ui::table(&["PART", "WHAT", one, other], rows))?;
        }
        for side in sides.iter().filter(|side| side.record.is_none()) {
            ui::say(format_args!(
                "{} has no run.json here, so less is known of it.",
                side.found.id()
            ));
        }
        if let (false, [Some(one), Some(other)]) = (
            differences.code.is_empty(),
            sides.each_ref().map(|side| side.snapshot(&project_state)),
        ) {
            ui::say(format_args!("To see the changes: diff -ru {one} {other}"));
        }
        Ok(Outcome::Success)
    }
}

impl<'a> Side<'a> {
    fn find(project_state: &'a ProjectState, name: &String) -> Result<Self> {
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
            let provenance = std::sync::Arc::make_mut(known);
            provenance.command = Some(record.command_id.clone());
            provenance.code.clone_from(&record.code);
            provenance.fingerprints.clone_from(&record.fingerprints);
        }
        Ok(Self { found, record, run })
    }

    fn subject(&self) -> Subject<'_> {
        Subject { run: &self.run, ..Subject::from(&self.found) }
    }

    fn provenance(&self) -> Option<&Provenance> {
        self.run.origin.provenance.as_deref()
    }

    fn snapshot(&self, project_state: &ProjectState) -> Option<String> {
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

    /// As it was written, with its placeholders. Only a run from elsewhere has them filled in.
    fn command(&self, project_state: &ProjectState) -> BTreeMap<String, String> {
        let index = self.run.ledger_ref().map(|ledger_ref| ledger_ref.index);
        let Some(job) =
            project_state.submission_of(&self.run).zip(index).and_then(|(s, i)| s.job_of(i))
        else {
            return self.record.iter().map(|r| ("command".to_owned(), r.argv.join(" "))).collect();
        };
        let text = match &job.program {
            labq_core::job::Program::Python(name) | labq_core::job::Program::Ludwig(name) => {
                name.clone()
            }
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
        let facts = [
            ("target", record.target.clone()),
            ("host", record.host.clone()),
            ("cores", record.cores.len().to_string()),
            ("gpus", gpus.join(", ")),
            ("image", image.unwrap_or_default()),
            ("labq", record.labq_version.clone()),
        ];
        facts.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

impl Differences {
    fn between(project_state: &ProjectState, sides: &[Side<'_>; 2]) -> Self {
        let values = |of: &dyn Fn(&Side<'_>) -> BTreeMap<String, String>| -> Values {
            let [one, other] = sides.each_ref().map(of);
            let names = labq_core::provenance::differing_keys(&one, &other);
            names.map(|name| (name.clone(), [&one, &other].map(|m| m.get(name).cloned()))).collect()
        };
        // What a run's record alone tells is compared only if both have one.
        let recorded = |of: &dyn Fn(&Side<'_>) -> BTreeMap<String, String>| {
            if sides.iter().all(|side| side.record.is_some()) { values(of) } else { Values::new() }
        };
        let code_lists = CodeLists::new(&project_state.store);
        let comparer = Comparer::new(project_state, &code_lists, None, MOST_NAMES);
        let names = |part: Stale| {
            let [one, other] = sides;
            let seen_by = |own: &Side<'_>, theirs: &Side<'_>| {
                Some(comparer.changed(own.subject(), theirs.provenance()?, part))
            };
            [seen_by(one, other), seen_by(other, one)].into_iter().flatten().flatten().collect()
        };
        let mut environment: BTreeSet<String> = names(Stale::Environment);
        if let [Some(one), Some(other)] = sides.each_ref().map(|side| {
            Some(
                &side.provenance()?.fingerprints.targets.get(side.subject().place().0)?.environment,
            )
        }) {
            environment.extend(labq_core::provenance::differing_keys(one, other).cloned());
        }
        Self {
            runs: sides.each_ref().map(|side| side.found.id().to_string()),
            parameters: values(&|side| side.parameters()),
            command: recorded(&|side| side.command(project_state)),
            code: names(Stale::Code),
            data: names(Stale::Data),
            environment,
            inputs: names(Stale::Inputs),
            packages: recorded(&|side| side.packages()),
            machine: recorded(&|side| side.machine()),
        }
    }

    fn rows(&self) -> Vec<Vec<String>> {
        let with_values = |part: &str, values: &Values| -> Vec<Vec<String>> {
            let row = |(name, [one, other]): (&String, &[Option<String>; 2])| {
                let cells = [Some(part), Some(name), one.as_deref(), other.as_deref()];
                cells.map(|cell| printable(cell.unwrap_or("-"))).to_vec()
            };
            values.iter().map(row).collect()
        };
        let with_names = |part: &str, names: &BTreeSet<String>| -> Vec<Vec<String>> {
            names.iter().map(|name| [part, name, "", ""].map(printable).to_vec()).collect()
        };
        [
            with_values("parameters", &self.parameters),
            with_values("command", &self.command),
            with_names("code", &self.code),
            with_names("data", &self.data),
            with_names("environment", &self.environment),
            with_names("inputs", &self.inputs),
            with_values("packages", &self.packages),
            with_values("machine", &self.machine),
        ]
        .concat()
    }
}
