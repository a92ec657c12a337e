//! Prepares a folder in which a run can be repeated, without touching its results or data.

mod folders;
mod paths;
mod script;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::host::LOCAL_TARGET;
use labq_core::inventory::RunRef;
use labq_core::job::Job;
use labq_node::python;
use labq_store::attempt::{Record, RunFolder};
use labq_store::project_state::ProjectState;
use labq_store::work_copy::WorkCopy;
use labq_store::{Store, dataset, files, snapshot, stand_ins, trash};

use crate::failure::{Result, refuse};
use crate::project::{CodeSource, Project};
use crate::{old_state, ui};
use folders::{Folders, Submitted};
use paths::PathMap;

/// These describe the machine that a run was on, and would mislead its programs on another.
const HOST_VARIABLES: [&str; 7] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "LOADEDMODULES",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "CUDA_VISIBLE_DEVICES",
];

/// A run to repeat, with its record made fit for this machine.
pub struct Replay<'a> {
    project_state: &'a ProjectState,
    found: RunRef<'a>,
    record: Record,
    submitted: Option<Submitted<'a>>,
}

impl<'a> Replay<'a> {
    /// Reads the record of the run's latest attempt, and makes sure that there is code to run.
    pub fn load(project_state: &'a ProjectState, found: RunRef<'a>) -> Result<Self> {
        let mut record = match project_state.attempts_of(&found)?.last().map(RunFolder::read_record)
        {
            Some(Ok(record)) => record,
            Some(Err(error)) if !error.is_not_found() => return Err(error.into()),
            _ => {
                let message = format!("{} has no record, since labq has not run it", found.id());
                return refuse(message, "`labq run --dry-run` shows the commands of new runs");
            }
        };

        let store = &project_state.store;
        let submitted = submitted(project_state, &found);
        if let Some(submission) = project_state.submission_of(found.run) {
            record.code.links.clone_from(&submission.code.links);
        }
        if record.target != LOCAL_TARGET {
            ui::say(format_args!(
                "It ran on {}, and now gets this machine's programs.",
                record.host
            ));
            adapt_to_this_machine(
                store,
                &mut record,
                submitted.as_ref().map(|submitted| submitted.job),
            )?;
        }
        if submitted.as_ref().is_some_and(|submitted| submitted.job.spans_nodes()) {
            ui::warn("this run spanned nodes, and the replay starts only the first node's command");
            labq_core::nodes::remove_variables(&mut record.env);
        }
        match &record.code.snapshot {
            None => {
                ui::warn("this run worked in place, so the replay gets a copy of the current code");
                let project = Project::at(store.root().to_owned())?;
                let source = CodeSource { project: &project, links: Vec::new(), in_place: false };
                record.code = source.capture(store, &[])?;
            }
            Some(id) if !snapshot::folder(store, id).exists() => {
                let commit = record.code.git_commit.as_ref();
                let hint = commit.map(|commit| format!("; it was made at commit {commit}"));
                return refuse(
                    format!("the code of {} is not here: git does not carry .labq/", record.id),
                    format!("replay it in the folder where it was run{}", hint.unwrap_or_default()),
                );
            }
            Some(_) => {}
        }
        Ok(Self { project_state, found, record, submitted })
    }

    /// Returns the run's checkpoint if its path is absolute, so that a replay would write to it.
    pub fn shared_checkpoint(&self) -> Option<&str> {
        let resume = self.submitted.as_ref()?.job.resume.as_ref()?;
        resume.checkpoint.as_deref().filter(|path| path.starts_with('/'))
    }

    /// Fills `place` with the code, the data and `run.sh`. Returns the path of that script.
    pub fn write(&self, place: &Path) -> Result<PathBuf> {
        let Self { project_state, found, record, submitted } = self;
        let paths = make_folders(project_state, found, record, submitted.as_ref(), place)?;
        script::write_script(record, &paths, project_state.store.root(), place)
    }
}

/// Creates the replay's private folder: `into`, which must be empty, or else a temporary one.
pub fn create_folder(into: Option<&Path>) -> Result<PathBuf> {
    let Some(place) = into else {
        let mut builder = tempfile::Builder::new();
        builder.prefix("labq-replay-").permissions(PermissionsExt::from_mode(0o700));
        return Ok(builder.tempdir()?.keep());
    };
    if !files::entries(place)?.is_empty() {
        return refuse(format!("{} is not empty", place.display()), "name a new folder");
    }
    fs::create_dir_all(place)?;
    // It gets copies of data that may be private. Some drives have no modes.
    let _ = fs::set_permissions(place, PermissionsExt::from_mode(0o700));
    Ok(fs::canonicalize(place)?)
}

/// Fills `place`, and returns the map from the run's paths to those in there.
fn make_folders(
    project_state: &ProjectState,
    found: &RunRef<'_>,
    record: &Record,
    submitted: Option<&Submitted<'_>>,
    place: &Path,
) -> Result<PathMap> {
    let store = &project_state.store;
    let code = place.join("code").join(record.work.file_name().unwrap_or_default());
    if let Some(mut copy) = WorkCopy::plan(store, &record.code, store.root(), &code)? {
        copy.create()?;
        stand_ins::place(&place.join("code"), &code, store.root())?;
    }
    let mut paths = PathMap::default();
    paths.add(&record.folder, place);
    paths.add(&record.work, &code);
    // A `labq.toml` that has a mistake today must not keep an old run from being replayed.
    let here =
        Project::at(store.root().to_owned()).map(|project| project.data()).unwrap_or_default();
    let own_state = old_state::saved_by(project_state, found, &here)?;
    let mut folders = Folders { store, record, place, code: &code, own_state, paths };

    let mut sets = Vec::new();
    if let Some(submitted) = submitted {
        sets = folders.add_data(submitted, &here)?;
        let trashed = trash::contents(project_state);
        let in_trash: Vec<PathBuf> = trashed.iter().map(|run| run.folder(store)).collect();
        folders.add_after(submitted, &in_trash)?;
        if submitted.job.resume.is_some() {
            folders
                .add_resume_dirs(project_state.folder_of(found).as_ref().map(RunFolder::path))?;
        }
        folders.paths.add(&submitted.local_dir.state(), &store.state());
    }
    folders.add_links(&sets)?;
    folders.paths.add(&record.project.join(".labq"), &store.state());
    folders.paths.add(&record.project, store.root());

    let mut paths = folders.paths;
    if let Some(folder) = &record.inputs_dir {
        let inputs: Vec<String> = record.inputs.iter().map(|path| paths.apply(path)).collect();
        dataset::link_flat(&place.join("inputs"), &inputs)?;
        paths.add(folder, &place.join("inputs"));
    }
    Ok(paths)
}

fn submitted<'a>(project_state: &'a ProjectState, found: &RunRef<'_>) -> Option<Submitted<'a>> {
    let ledger_ref = found.run.ledger_ref()?;
    let submission = project_state.submission_of(found.run)?;
    let host = found.run.progress.host.as_deref();
    let host_setup = host.and_then(|host| submission.host_setup(host));
    let here = submission.local_dir.as_ref().unwrap_or(&submission.owner.store);
    Some(Submitted {
        number: ledger_ref.submission,
        job: submission.job_of(ledger_ref.index)?,
        submission: submission.clone().at(host),
        local_dir: Store::unchecked_at(host_setup.map_or(here, |host_setup| &host_setup.local_dir)),
    })
}

/// Removes from another machine's record what only that machine has, and writes labq's tools.
fn adapt_to_this_machine(store: &Store, record: &mut Record, job: Option<&Job>) -> Result<()> {
    let is_jobs_own = |name: &str| job.is_some_and(|job| job.vars.contains_key(name));
    record.env.retain(|name, _| !HOST_VARIABLES.contains(&name.as_str()) || is_jobs_own(name));
    if let Some(program) = record.argv.first_mut()
        && let path = Path::new(program)
        && path.is_absolute()
        && !path.exists()
        && let Some(name) = path.file_name()
    {
        *program = name.to_string_lossy().into_owned();
    }
    python::shim(store)?;
    python::package(store)?;
    Ok(())
}
