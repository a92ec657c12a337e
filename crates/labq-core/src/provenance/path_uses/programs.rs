//! Judges each path that a program tests for, by what the program does in either case.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use super::acts::{self, Act};
use super::definitions::assignment;
use super::existence_check::ExistenceCheck;
use super::path_values::PathValues;
use super::template::Ending;
use super::writes::Writes;
use super::{PathUse, Role, parameters};
use crate::provenance::file_kinds::is_named_checkpoint;
use crate::provenance::file_uses::calls_reader;
use crate::provenance::outline::Statement;
use crate::provenance::{expression, is_document, is_model, is_named_output};

/// The most statements that are looked at in the functions that a branch calls.
const MOST_CALLED: usize = 600;
/// The most statements of a branch whose arguments are worked out.
const MOST_EVALUATED: usize = 20;

pub(super) struct Programs<'a> {
    values: &'a PathValues<'a>,
    writes: Writes,
    /// What each statement does, once that has been asked.
    acts: Vec<OnceCell<Act>>,
}

/// What a program does for want of a path.
enum Remedy {
    /// It fails, or it only clears the way, starts a tally or makes a folder.
    Unneeded,
    Fetches,
    Builds,
    /// It hands these paths to functions that may write them.
    HandsOn(Vec<Ending>),
}

impl<'a> Programs<'a> {
    pub fn new(values: &'a PathValues<'a>) -> Self {
        let acts = vec![OnceCell::new(); values.outline.len()];
        Self { values, writes: Writes::find(values), acts }
    }

    pub fn path_uses(self) -> Vec<PathUse> {
        let mut uses = Vec::new();
        for (index, statement) in self.values.outline.iter().enumerate() {
            if let Some((role, folder)) = folder_entered(statement) {
                let templates = self.values.templates(folder, index);
                uses.extend(PathUse::of_each(&templates, role, &statement.text));
            }
            uses.extend(
                ExistenceCheck::at(self.values, index).iter().flat_map(|it| self.uses_in(it)),
            );
        }
        uses.extend(self.writes.overwritten);
        uses
    }

    fn uses_in(&self, check: &ExistenceCheck) -> Vec<PathUse> {
        let (outline, remedy, keys) = (self.values.outline, self.remedy(check), OnceCell::new());
        let judged = |mut used: PathUse| {
            used.role = self.role_of(&Ending::of(&used.template)?, check, &remedy)?;
            if used.role.is_made() {
                used.keys = keys
                    .get_or_init(|| parameters::behind(self.values, [check.index].into_iter()))
                    .clone();
            }
            if used.role.is_made() && used.is_fixed {
                let work = self.with_callees(check.if_missing.clone());
                used.ingredients =
                    parameters::behind(self.values, work.filter(|it| self.act(*it) != Act::Idles));
            }
            Some(used)
        };
        let all = PathUse::of_each(&check.paths, Role::OptionalInput, &outline[check.index].text);
        all.into_iter().filter_map(judged).collect()
    }

    fn role_of(&self, path: &Ending, check: &ExistenceCheck, remedy: &Remedy) -> Option<Role> {
        let is_built = match remedy {
            Remedy::Unneeded => return None,
            Remedy::Fetches => return Some(Role::Download),
            Remedy::Builds => !self.is_new_output_folder(path, check),
            Remedy::HandsOn(all) => all.iter().any(|it| it.is_like(path) || it.folder == path.name),
        };
        let writers = self.writes.writers_of(path);
        let is_used = check.if_there.is_empty() || !self.only_skips(check.if_there.clone());
        if writers.iter().any(|it| self.leaves_nothing_to_reuse(*it, check, path)) {
            None
        } else if is_built || self.is_own_checkpoint(check, path) {
            Some(Role::MadeFileOrFolder)
        } else if !writers.is_empty() {
            (!check.is_listing).then_some(Role::MadeFile)
        } else {
            let is_output_folder = check.is_listing && self.writes.has_folder_of(path);
            (is_used && !is_output_folder).then_some(Role::OptionalInput)
        }
    }

    fn remedy(&self, check: &ExistenceCheck) -> Remedy {
        let (if_there, if_missing) = (check.if_there.clone(), check.if_missing.clone());
        let first_act =
            |block: Range<usize>| block.map(|it| self.act(it)).find(|it| *it != Act::Idles);
        let work = Vec::from_iter(self.with_callees(if_missing.clone()).map(|it| self.act(it)));
        let only_prepares = if_there.is_empty()
            && !if_missing.is_empty()
            && first_act(if_missing.clone()).is_none();
        let last_act = self.last_act(if_missing.clone());
        // What follows `if exists(path): return` may end in any way.
        let gives_up =
            last_act.leaves() && (if_there.is_empty() || !self.only_skips(if_there.clone()));
        let fails = last_act == Act::Fails || (gives_up && last_act == Act::Exits);
        let is_tally = acts::chooses_mode(&self.values.outline[check.index]);
        if only_prepares
            || is_tally
            || matches!(first_act(if_there), Some(Act::Fails | Act::Deletes))
        {
            Remedy::Unneeded
        } else if work.contains(&Act::Fetches) && !self.saves_after_fetching(if_missing.clone()) {
            Remedy::Fetches
        } else if work.contains(&Act::Builds) {
            Remedy::Builds
        } else if fails {
            Remedy::Unneeded
        } else if gives_up {
            Remedy::HandsOn(Vec::new())
        } else if self.only_spares_work(check) {
            Remedy::Builds
        } else {
            let outline = self.values.outline;
            let may_write =
                |it: &usize| self.act(*it) == Act::Works && !calls_reader(&outline[*it].text);
            let calls = if_missing.filter(may_write).take(MOST_EVALUATED);
            Remedy::HandsOn(calls.flat_map(|it| self.values.paths_in(it)).collect())
        }
    }

    /// Whether a branch that fetches something also saves what it has worked out from that.
    fn saves_after_fetching(&self, block: Range<usize>) -> bool {
        let saves =
            |it: usize| self.act(it) == Act::Builds && acts::writes(&self.values.outline[it]);
        self.with_callees(block).any(saves)
    }

    /// Whether all that the path does by being there is to leave some work out.
    fn only_spares_work(&self, check: &ExistenceCheck) -> bool {
        let outline = self.values.outline;
        // A program that gives the path a new value falls back on another input.
        let is_fallback = |it: usize| {
            assignment(&outline[it].text)
                .is_some_and(|(name, _)| outline[check.index].text.contains(name))
        };
        self.only_skips(check.if_there.clone())
            && check.if_missing.clone().any(|it| self.act(it) == Act::Works && !is_fallback(it))
    }

    /// A new folder for results often gets a copy of the settings, and is no cache for that.
    fn is_new_output_folder(&self, path: &Ending, check: &ExistenceCheck) -> bool {
        let if_missing = &self.values.outline[check.if_missing.clone()];
        check.if_there.is_empty()
            && is_named_output(path.name.as_ref())
            && if_missing.iter().any(|it| it.has_any(&["mkdir", "makedirs"]))
    }

    /// Whether a statement adds to a tally, or writes the file on the way to the check.
    fn leaves_nothing_to_reuse(
        &self,
        writer: usize,
        check: &ExistenceCheck,
        path: &Ending,
    ) -> bool {
        let outline = self.values.outline;
        // A program that reads its rows before it adds to them leaves out those that it has.
        let reads = |it: &Statement| calls_reader(&it.text) && !acts::appends(it);
        let is_tally =
            acts::appends(&outline[writer]) && !outline[check.if_there.clone()].iter().any(reads);
        let comes_first =
            writer < check.index && outline[writer].scope == outline[check.index].scope;
        is_tally
            || (is_document(path.name.as_ref()) && check.if_there.contains(&writer))
            || (comes_first && check.if_missing.clone().all(|it| self.act(it) == Act::Idles))
    }

    /// Whether the check looks for a checkpoint in a folder that the job saves to.
    fn is_own_checkpoint(&self, check: &ExistenceCheck, path: &Ending) -> bool {
        let name = Path::new(&path.name);
        let speaks_of_one =
            |it: &Statement| is_named_checkpoint(it.function_name().unwrap_or(&it.text));
        self.writes.has_folder_of(path)
            && !is_document(name)
            && (is_model(name)
                || is_named_checkpoint(&path.name)
                || self.values.outline.around(check.index).any(speaks_of_one))
    }

    fn act(&self, index: usize) -> Act {
        *self.acts[index].get_or_init(|| Act::of(&self.values.outline[index]))
    }

    fn only_skips(&self, mut block: Range<usize>) -> bool {
        block.all(|it| self.act(it).leaves() || self.act(it) == Act::Idles)
    }

    /// Returns how a block ends. A call of one of the programs' own functions may fail as that does.
    fn last_act(&self, block: Range<usize>) -> Act {
        let PathValues { outline, definitions, .. } = self.values;
        let last_of = |block: Range<usize>| {
            let is_last = |it: &usize| outline[*it].parent == outline[block.start].parent;
            block
                .clone()
                .rev()
                .take(MOST_CALLED)
                .find(|it| is_last(it) && self.act(*it) != Act::Idles)
        };
        let Some(last) = last_of(block) else { return Act::Other };
        let called =
            outline[last].called_names().take(1).flat_map(|it| definitions.blocks_of(outline, it));
        let fails =
            called.filter_map(last_of).any(|it| matches!(self.act(it), Act::Fails | Act::Exits));
        if fails { Act::Fails } else { self.act(last) }
    }

    /// Returns some statements, and those of the functions that they call.
    fn with_callees(&self, block: Range<usize>) -> impl Iterator<Item = usize> {
        let PathValues { outline, definitions, .. } = self.values;
        let working = block.clone().filter(|it| self.act(*it) != Act::Idles);
        let called = BTreeSet::from_iter(
            working.flat_map(|it| outline[it].called_names()).take(MOST_CALLED),
        );
        // Of many functions with one name, it is not known which one is meant.
        let blocks = called.into_iter().map(|name| definitions.blocks_of(outline, name));
        blocks.filter(|all| all.len() <= 2).flatten().flatten().take(MOST_CALLED).chain(block)
    }
}

/// Returns the folder that a statement changes to, or has Python import from.
fn folder_entered(statement: &Statement) -> Option<(Role, &str)> {
    if !statement.has_any(&["chdir(", "setwd(", "sys.path."]) {
        return None;
    }
    let call = expression::calls(&statement.text).pop()?;
    let role = match (call.receiver, call.name) {
        (_, "chdir" | "setwd") => Role::WorkingFolder,
        ("sys.path", "insert") => Role::FirstImportFolder,
        ("sys.path", "append") => Role::LaterImportFolder,
        _ => return None,
    };
    Some((role, call.arguments().pop()?.value))
}
