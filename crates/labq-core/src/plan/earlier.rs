//! Runs from before a parameter existed, and the earlier values that let them count.

use std::collections::HashMap;
use std::sync::Arc;

use crate::UserError;
use crate::inventory::JobRuns;
use crate::job::{LUDWIG_JOB, Sweep};
use crate::provenance::Provenance;
use crate::run::State;
use crate::text::{count, printable};
use crate::value::{Params, Value};

/// Refuses an earlier value for a name that labq itself filled in for the finished runs, as it
/// does `{seed}`. Each of them had a value of its own.
pub(super) fn check_earlier(sweep: &Sweep, known: &JobRuns, name: &str) -> Result<(), UserError> {
    let job = &sweep.job;
    let placeholder = format!("{{{name}}}");
    let command = job.command_id();
    let variable = format!("LABQ_{}", name.to_uppercase());
    let has_used = |provenance: &Arc<Provenance>| {
        provenance.text.contains(&placeholder)
            || provenance.text.contains(&variable)
            || (provenance.command.as_ref() == Some(&command) && job.mentions(name))
    };
    let older = known.configs.values().filter(|config| config.params.get(name).is_none());
    let mut done = older.flat_map(|config| config.runs.values());
    if !done.any(|run| run.state() == State::Done && run.origin.provenance.iter().any(has_used)) {
        return Ok(());
    }
    Err(UserError::new(
        format!(
            "the older runs of {} had no parameter `{name}`, but labq's own {placeholder}, so no \
             earlier value is true of them",
            job.name
        ),
        format!("drop `{name}` from the earlier values; each run.json has what its run really got"),
    ))
}

/// Finds results that would count but for parameters that were added since.
pub(super) struct Orphans<'a> {
    sweep: &'a Sweep,
    /// The parameters that the newest such configuration lacks.
    added: Vec<&'a str>,
    /// The number of finished runs, by the identity of their configuration.
    finished: HashMap<String, usize>,
    found: usize,
    example: Option<Params>,
}

impl<'a> Orphans<'a> {
    pub fn new(sweep: &'a Sweep, known: &JobRuns, earlier: &Params) -> Self {
        let mut orphans =
            Self { sweep, added: Vec::new(), finished: HashMap::new(), found: 0, example: None };
        let names = sweep.grid.names();
        for config in known.configs.values().rev() {
            let lacks = |name: &&str| config.params.get(name).or(earlier.get(name)).is_none();
            let added: Vec<&str> = names.iter().copied().filter(lacks).collect();
            let done = config.runs.values().filter(|run| run.state() == State::Done).count();
            if done > 0 && !added.is_empty() && (orphans.added.is_empty() || added == orphans.added)
            {
                let mut params = config.params.clone();
                params.fill_from(earlier);
                orphans.finished.insert(params.identity(), done);
                orphans.added = added;
            }
        }
        // Programs also get labq's seed through a variable, which no command shows.
        let is_labqs_own =
            |name: &&str| *name == "seed" || check_earlier(sweep, known, name).is_err();
        if orphans.added.iter().any(is_labqs_own) {
            orphans.finished.clear();
        }
        orphans
    }

    pub fn look_for(&mut self, params: &Params) {
        if self.finished.is_empty() {
            return;
        }
        let mut older = params.clone();
        older.retain(|name| !self.added.contains(&name));
        if let Some(done) = self.finished.remove(&older.identity()) {
            self.found += done;
            self.example.get_or_insert_with(|| params.clone());
        }
    }

    pub fn warning(self) -> Option<String> {
        let example = self.example?;
        let guess = |&name| Some((name, self.sweep.grid.defaults.get(name).or(example.get(name))?));
        let guesses = self.added.iter().filter_map(guess);
        let declaration = if self.sweep.job.name == LUDWIG_JOB {
            let items = guesses.map(|(name, value)| format!("'{name}': {}", python_literal(value)));
            format!("param2earlier = {{{}}} in params.py", items.collect::<Vec<_>>().join(", "))
        } else {
            let options = guesses.map(|(name, value)| format!("--earlier {name}={value}"));
            options.collect::<Vec<_>>().join(" ")
        };
        Some(format!(
            "{} has {} made before `{}` existed, and so not counted; to keep them, declare \
             the value they had, for example with {}",
            self.sweep.job.name,
            count(self.found, "finished run"),
            self.added.join("`, `"),
            printable(&declaration),
        ))
    }
}

/// Writes a plain value as Python, and any other as `...`, since the user knows best how to write
/// those.
fn python_literal(value: &Value) -> String {
    match value {
        Value::Bool(flag) => if *flag { "True" } else { "False" }.to_owned(),
        Value::Str(text) => format!("{text:?}"),
        Value::None | Value::Int(_) | Value::BigInt(_) | Value::Float(_) => value.to_string(),
        _ => "...".to_owned(),
    }
}
