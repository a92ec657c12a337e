//! Makes a job from a batch script's file.

mod files;

use std::path::Path;

use labq_advice::sbatch::ScriptContext;
use labq_advice::sbatch::import::{self, ImportedJob};
use labq_core::text::{first_few, printable};

use crate::failure::Result;
use crate::{project, script_file};

/// Returns the job for a script that would be submitted from the working folder. `root` is the
/// project's folder.
pub fn read_job(path: &Path, root: &Path, name: Option<&str>) -> Result<ImportedJob> {
    let script = script_file::read(path)?;
    let here = project::here()?;
    let full = path.canonicalize().unwrap_or_else(|_| here.join(path));
    let location = import::ScriptLocation {
        script: &full.strip_prefix(root).unwrap_or(&full).to_string_lossy(),
        folder: &here.strip_prefix(root).unwrap_or(Path::new("")).to_string_lossy(),
        spellings: &spellings(&here),
    };
    let context = ScriptContext { ask_bash: &script_file::ask_bash, ..ScriptContext::default() };
    Ok(import::job(&script, location, &files::FilesAt(root), context, name)?)
}

/// Returns the ways in which the job differs from its script.
pub fn warnings(job: &ImportedJob) -> impl Iterator<Item = String> {
    let left_out = job.left_out.iter().map(|line| format!("not carried over: {line}"));
    left_out.chain(job.cautions.iter().cloned())
}

/// Says what the job links, if it links anything.
pub fn links_note(job: &ImportedJob) -> Option<String> {
    let paths = printable(&first_few(&job.links, 8));
    (!job.links.is_empty()).then(|| {
        format!(
            "The job links {paths}, which git ignores. Runs share what is linked, and what they \
             write there stays there."
        )
    })
}

/// Returns the ways in which a script may write a folder's path, such as with `~` or `$HOME`.
fn spellings(folder: &Path) -> Vec<String> {
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    let inside = home.and_then(|home| folder.strip_prefix(home).ok());
    let short = inside
        .into_iter()
        .flat_map(|rest| ["~", "$HOME", "${HOME}"].map(|home| Path::new(home).join(rest)));
    short.chain([folder.to_owned()]).map(|path| path.to_string_lossy().into_owned()).collect()
}
