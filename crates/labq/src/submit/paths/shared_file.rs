//! Finds a file that all runs of a job would share, although each should have its own.

use std::path::Path;

use labq_core::provenance::{PathUse, Role, is_model, is_named_checkpoint, is_named_result};

use super::{Fault, JobInProject, is_absolute};

/// The parts of the names of parameters that change how fast a cache is made, and not what it holds.
const SPEED_WORDS: [&str; 5] = ["batch", "device", "gpu", "threads", "workers"];

const OWN_PATHS: &str = "put the values that differ between the runs into that path, or use {out}";

pub fn fault(job: &JobInProject<'_>, used: &PathUse) -> Option<Fault> {
    let (code, path) = (job.code, Path::new(&used.template));
    let is_one_for_all =
        used.is_fixed && code.has_several_runs && used.keys.is_disjoint(&code.swept);
    if !is_one_for_all || !(is_absolute(&used.template) || job.is_linked(&job.resolve(path))) {
        return None;
    }
    let name = Path::new(path.file_name()?);
    let changes_content = |it: &&String| !SPEED_WORDS.iter().any(|word| it.contains(word));
    let is_own_model = || {
        is_model(name)
            && is_named_result(name)
            && code.text.uses_of(path).reads
            && !code.text.reused().downloads(path)
    };
    let act = if let Some(swept) = used.ingredients.intersection(&code.swept).find(changes_content)
    {
        format!("use what one value of {swept} gives, in")
    } else if used.role.is_made() && is_named_checkpoint(&name.to_string_lossy()) {
        "go on from one another's".to_owned()
    } else if used.role == Role::Overwritten && is_own_model() {
        "save and load".to_owned()
    } else if used.role == Role::Overwritten && is_written_while_read(job, path) {
        return Some(Fault {
            outcome: format!("have runs write {} while others read it", used.template),
            help: format!("{OWN_PATHS}, or start one run at a time with -j 1"),
        });
    } else {
        return None;
    };
    Some(Fault {
        outcome: format!("have all of its runs {act} {}", used.template),
        help: OWN_PATHS.to_owned(),
    })
}

/// Whether runs go side by side, and each of them writes a file anew and reads it.
fn is_written_while_read(job: &JobInProject<'_>, path: &Path) -> bool {
    let (text, is_parallel) = (&job.code.text, job.submission.slots != Some(1));
    let (uses, reused) = (text.uses_of(path), text.reused());
    is_parallel
        && job.code.runs.len() > 1
        && uses.reads
        && !(uses.appends || reused.may_make(path, path) || reused.downloads(path))
}
