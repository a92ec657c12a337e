//! Finds the shared files that a job reads, so that its runs can notice a race on them.

use std::collections::BTreeSet;
use std::path::Path;

use labq_core::provenance::{JobText, PathUse, References, Role, is_cache, is_named_work};
use labq_core::shared_reads::{PathBase, SharedRead};
use labq_store::Store;

use super::{JobInProject, is_absolute};

/// These folders stand in the job's text for those that only its host knows.
const DATA_SETS: &str = "/labq-data/";
const VARIABLES: &str = "/labq-variable/";
/// The parts of the names of variables that may have another value in each run.
const VARYING: [&str; 3] = ["LABQ_", "PWD", "SLURM_"];
/// A job that reads more paths than this has a list of its samples in its text.
const MOST_PATHS: usize = 200;

pub fn find(job: &JobInProject<'_>, store: &Store) -> Vec<SharedRead> {
    let with_stand_ins = text_with_stand_ins(job, store);
    let text = with_stand_ins.as_ref().unwrap_or(&job.code.text);
    let reads = text.reads();
    let shared = reads.iter().filter_map(|it| Some((it, shared_read(job, it)?))).take(MOST_PATHS);
    let watched = shared.filter(|(template, _)| !is_meant_to_be_shared(text, template));
    watched.map(|(_, read)| read).collect()
}

/// Returns the job's text with those folders filled in, or `None` if it has use for none.
fn text_with_stand_ins(job: &JobInProject<'_>, store: &Store) -> Option<JobText> {
    let submitted = job.code.submitted;
    let mut command = job.code.text.command().to_owned();
    let References { variables, patterns, .. } = &submitted.references;
    let at_start = patterns.iter().filter_map(|it| it.strip_prefix('$')?.split('/').next());
    for name in BTreeSet::from_iter(variables.iter().map(String::as_str).chain(at_start)) {
        // Many clusters give each Slurm job a temporary folder of its own.
        let may_vary = VARYING.iter().any(|part| name.contains(part))
            || (name.contains("TMP") && job.submission.cluster().is_some());
        if let Some((_, value)) = submitted.job.all_vars().find(|(own, _)| *own == name) {
            command += &format!("\n{name}={value}");
        } else if !may_vary {
            command += &format!("\n{name}={VARIABLES}{name}");
        }
    }
    for name in &submitted.job.data {
        command = command.replace(&format!("{{data.{name}}}"), &format!("{DATA_SETS}{name}"));
    }
    (command != job.code.text.command()).then(|| job.code.files.text_of(store, command))
}

/// Whether the path is a cache, a pattern of samples, or an input that the job looks for first.
fn is_meant_to_be_shared(text: &JobText, template: &str) -> bool {
    let path = Path::new(template);
    let is_kept = path.iter().rev().take(3).any(|part| is_cache(part.as_ref()))
        || text.reused().may_make(path, path)
        || text.reused().downloads(path);
    let is_optional = |it: &PathUse| it.role == Role::OptionalInput && it.template == template;
    let may_be_input = template.contains('*') || text.path_uses().iter().any(is_optional);
    is_kept || (may_be_input && !is_named_work(path))
}

/// Splits a path at its base. It gives nothing for a path in the run's own copy, or for one with a
/// variable further on.
fn shared_read(job: &JobInProject<'_>, template: &str) -> Option<SharedRead> {
    let after = |folder: &str| {
        let rest = template.strip_prefix(folder)?;
        Some(rest.split_once('/').unwrap_or((rest, "")))
    };
    let (base, path) = if let Some((name, rest)) = after(DATA_SETS) {
        (PathBase::DataSet(name.to_owned()), rest.to_owned())
    } else if let Some((name, rest)) = after(VARIABLES) {
        (PathBase::Variable(name.to_owned()), rest.to_owned())
    } else if is_absolute(template) {
        (PathBase::Absolute, template.to_owned())
    } else {
        let path = job.resolve(template.as_ref());
        if !job.is_linked(&path) && job.submission.code.snapshot.is_some() {
            return None;
        }
        (PathBase::Code, path.to_string_lossy().into_owned())
    };
    (!path.contains(VARIABLES)).then_some(SharedRead { base, path })
}
