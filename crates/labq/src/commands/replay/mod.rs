mod folders;
mod paths;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::UserError;
use labq_core::env::Vars;
use labq_core::inventory::RunRef;
use labq_core::job::Job;
use labq_core::text::first_few;
use labq_node::environment::Environment;
use labq_node::private_env::{PrivateEnvironments, Start};
use labq_node::python;
use labq_store::attempt::{Record, RunFolder};
use labq_store::project_state::ProjectState;
use labq_store::work_copy::WorkCopy;
use labq_store::{Store, files, snapshot, stand_ins, trash};

use crate::failure::{Outcome, Result, refuse};
use crate::project::{CodeSource, Project};
use crate::workspace::Workspace;
use crate::{old_state, selection, ui};
use folders::{Folders, Submitted};
use paths::PathMap;

/// These describe the machine that a run was on, and would mislead its programs on another.
const OF_ITS_HOST: [&str; 7] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "LOADEDMODULES",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "CUDA_VISIBLE_DEVICES",
];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The run, such as train.3.0
    #[arg(value_name = "RUN")]
    name: String,
    /// A new folder for the code, the output and run.sh [default: a temporary one]
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
    /// Only write the folder, and print the path of its run.sh
    #[arg(long)]
    prepare: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let project_state = Workspace::around_here()?.project_state()?;
        let runs = selection::named(&project_state, std::slice::from_ref(&self.name))?;
        let [found] = runs.as_slice() else {
            let ids = first_few(runs.iter().map(RunRef::id), 5);
            return refuse("replay takes one run", format!("name one of {ids}"));
        };
        let mut record = match project_state.attempts_of(found)?.last().map(RunFolder::read_record)
        {
            Some(Ok(record)) => record,
            Some(Err(error)) if !error.is_not_found() => return Err(error.into()),
            _ => {
                let message = format!("{} has no record, since labq has not run it", found.id());
                return refuse(message, "`labq run --dry-run` shows the commands of new runs");
            }
        };

        let (store, submitted) = (&project_state.store, submitted(&project_state, found));
        if record.target != labq_core::host::LOCAL_TARGET {
            ui::say(format_args!(
                "It ran on {}, and now gets this machine's programs.",
                record.host
            ));
            bring_home(store, &mut record, submitted.as_ref().map(|submitted| submitted.job))?;
        }
        match &record.code.snapshot {
            None => {
                ui::warn("this run worked in place, so the replay gets a copy of today's code");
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
        let resume = submitted.as_ref().and_then(|submitted| submitted.job.resume.as_ref());
        if let Some(path) = resume.and_then(|resume| resume.checkpoint.as_ref())
            && path.starts_with('/')
            && !self.prepare
        {
            return refuse(
                format!("a replay would write to the run's own checkpoint, {path}"),
                "add --prepare, and edit that copy to save elsewhere",
            );
        }
        let place = self.place()?;
        let paths = make_folders(&project_state, found, &record, submitted.as_ref(), &place)?;
        let script = write_script(&record, &paths, store.root(), &place)?;
        if self.prepare {
            ui::result(script.display())?;
            return Ok(Outcome::Success);
        }
        ui::say(ui::dim(format_args!("Running {}", script.display())));
        let status = std::process::Command::new("sh").arg(&script).status()?;
        ui::say(ui::dim(format_args!(
            "It ended with {status}; its files are in {}",
            place.display()
        )));
        Ok(if status.success() { Outcome::Success } else { Outcome::Unsuccessful })
    }

    fn place(&self) -> Result<PathBuf> {
        let Some(place) = &self.into else {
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
}

/// Fills `place`, and gives the way from the run's paths to those in there.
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
    // A description that has a mistake today must not keep an old run from being replayed.
    let here = Project::at(store.root().to_owned()).map(|p| p.data()).unwrap_or_default();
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
        labq_store::dataset::link_flat(&place.join("inputs"), &inputs)?;
        paths.add(folder, &place.join("inputs"));
    }
    Ok(paths)
}

fn submitted<'a>(project_state: &'a ProjectState, found: &RunRef<'_>) -> Option<Submitted<'a>> {
    let (ledger_ref, submission) =
        (found.run.ledger_ref()?, project_state.submission_of(found.run)?);
    let host = found.run.progress.host.as_deref();
    let host_setup = host.and_then(|host| submission.host_setup(host));
    Some(Submitted {
        number: ledger_ref.submission,
        job: submission.job_of(ledger_ref.index)?,
        submission: submission.clone().at(host),
        local_dir: Store::elsewhere(
            host_setup.map_or(&submission.owner.store, |host_setup| &host_setup.local_dir),
        ),
    })
}

/// Takes out of a record from another machine what only that machine has.
fn bring_home(store: &Store, record: &mut Record, job: Option<&Job>) -> Result<()> {
    let is_jobs_own = |name: &str| job.is_some_and(|job| job.vars.contains_key(name));
    record.env.retain(|name, _| !OF_ITS_HOST.contains(&name.as_str()) || is_jobs_own(name));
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

/// A container needs the real project too, for labq's own tools in it.
fn is_project_mount(record: &Record, word: &str) -> bool {
    record.container.is_some() && word.ends_with(&format!("={0}:{0}", record.project.display()))
}

/// Writes a script that does what the record says, with `place` for its folders.
fn write_script(record: &Record, paths: &PathMap, project: &Path, place: &Path) -> Result<PathBuf> {
    let cwd = PathBuf::from(paths.apply(&record.cwd.to_string_lossy()));
    let quote = |text: &str| {
        let quoted = shlex::try_quote(text).map(String::from);
        quoted
            .map_err(|error| UserError::new(format!("the record is damaged: {error}"), "repair it"))
    };
    let word = |text: &str| quote(&paths.apply(text));

    fs::create_dir_all(RunFolder::on_disk(place.to_owned()).saves())?;
    if let Some(save_path) = &record.save_path {
        fs::create_dir_all(cwd.join(save_path))?;
    }
    let mut lines = Vec::new();
    if let Some(activation) = &record.activation {
        let script = format!(
            "cd \"$1\"; shift; again=(\"$@\"); set --\n{activation}\ncd \"$0\" \
             && exec env \"${{again[@]}}\""
        );
        let [cwd, work] = [&record.cwd, &record.work].map(|path| word(&path.to_string_lossy()));
        lines.push(format!("bash -l -c {} {} {}", word(&script)?, cwd?, work?));
    }
    let moved = |word: &String| {
        if is_project_mount(record, word) { word.clone() } else { paths.apply(word) }
    };
    let argv: Vec<String> = record.argv.iter().map(moved).collect();
    let mut env: Vars =
        record.env.iter().map(|(name, value)| (name.clone(), moved(value))).collect();
    env.remove("PWD");
    let mut environments = PrivateEnvironments::new(place.join("environments"));
    environments.prepare(&Start {
        argv: &argv,
        base: &Environment::own(),
        env: &env,
        project,
        work: Path::new(&paths.apply(&record.work.to_string_lossy())),
        links: &record.code.links,
        cwd: &cwd,
        has_own_packages: record.activation.is_some(),
        is_in_container: record.container.is_some(),
    })?;
    let mut argv = environments.redirect(&argv);
    env.extend(environments.vars);
    for (name, value) in &env {
        lines.push(quote(&format!("{name}={value}"))?);
    }
    if let Some(container) = &record.container
        && let Some(at) = record.argv.iter().position(|word| *word == container.image)
    {
        let option = if container.engine.has_store() { "volume" } else { "bind" };
        argv.insert(at, format!("--{option}={0}:{0}", place.display()));
    }
    lines.push(argv.iter().map(|text| quote(text)).collect::<Result<Vec<_>, _>>()?.join(" "));
    let (id, cwd, lines) = (&record.id, quote(&cwd.to_string_lossy())?, lines.join(" \\\n  "));
    let (script, of_git) = (place.join("run.sh"), snapshot::REPOSITORY_VARIABLES.join(" "));
    fs::write(
        &script,
        format!("#!/bin/sh\n# {id}\nunset {of_git}\ncd {cwd} &&\nexec env \\\n  {lines}\n"),
    )?;
    fs::set_permissions(&script, PermissionsExt::from_mode(0o755))?;
    Ok(script)
}
