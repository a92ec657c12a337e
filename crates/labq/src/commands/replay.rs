use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::Refusal;
use labq_core::inventory::Located;
use labq_core::text::first_few;
use labq_store::attempt::{Record, RunFolder};
use labq_store::work_copy::WorkCopy;
use labq_store::{Tree, files};

use crate::failure::{Outcome, Result, refuse};
use crate::project::{CodeSource, Project};
use crate::workspace::Workspace;
use crate::{selection, ui};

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
        let survey = Workspace::around_here()?.survey()?;
        let runs = selection::named(&survey, std::slice::from_ref(&self.name))?;
        let [found] = runs.as_slice() else {
            let ids = first_few(runs.iter().map(Located::id), 5);
            return refuse("replay takes one run", format!("name one of {ids}"));
        };
        let mut record = match survey.attempts_of(found)?.last().map(RunFolder::read_record) {
            Some(Ok(record)) => record,
            Some(Err(error)) if !error.is_not_found() => return Err(error.into()),
            _ => {
                let message = format!("{} has no record, since labq has not run it", found.id());
                return refuse(message, "`labq run --dry-run` shows the commands of new runs");
            }
        };

        if record.target != labq_core::description::LOCAL_TARGET {
            ui::warn(format_args!(
                "this run's programs and variables are those of {}, and may need editing here",
                record.host
            ));
            record.project = survey.tree.root().to_owned();
        }
        if record.code.snapshot.is_none() {
            ui::warn("this run worked in place, so the replay gets a copy of today's code");
            let project = Project::at(record.project.clone())?;
            let source = CodeSource { project: &project, links: Vec::new(), in_place: false };
            record.code = source.capture(&survey.tree, &[])?;
        }
        let place = self.place()?;
        let script = prepare(&survey.tree, &record, &place)?;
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
            return Ok(tempfile::Builder::new().prefix("labq-replay-").tempdir()?.keep());
        };
        if !files::entries(place)?.is_empty() {
            return refuse(format!("{} is not empty", place.display()), "name a new folder");
        }
        fs::create_dir_all(place)?;
        Ok(fs::canonicalize(place)?)
    }
}

/// Writes the code and a script that does what the record says, with `place` for its folders.
fn prepare(tree: &Tree, record: &Record, place: &Path) -> Result<PathBuf> {
    let root = place.join("code").join(record.work.file_name().unwrap_or_default());
    if let Some(mut copy) = WorkCopy::plan(tree, &record.code, &record.project, &root)? {
        copy.create()?;
    }
    let cwd = root.join(record.cwd.strip_prefix(&record.work).unwrap_or(Path::new("")));
    let mut moves = vec![(record.folder.as_path(), place.to_owned())];
    // What named the real project then still does.
    moves.extend((record.work != record.project).then_some((record.work.as_path(), root)));
    if let Some(folder) = &record.inputs_dir {
        labq_store::dataset::link_flat(&place.join("inputs"), &record.inputs)?;
        moves.insert(0, (folder, place.join("inputs")));
    }
    let moved = |text: &str| {
        let apply = |text: String, (from, to): &(&Path, PathBuf)| {
            text.replace(&*from.to_string_lossy(), &to.to_string_lossy())
        };
        moves.iter().fold(text.to_owned(), apply)
    };
    let word = |text: &str| {
        let quoted = shlex::try_quote(&moved(text)).map(String::from);
        quoted.map_err(|error| Refusal::new(format!("the record is damaged: {error}"), "repair it"))
    };

    fs::create_dir_all(RunFolder(place.to_owned()).saves())?;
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
    for (name, value) in record.env.iter().filter(|&(name, _)| name != "PWD") {
        lines.push(word(&format!("{name}={value}"))?);
    }
    let mut argv = record.argv.clone();
    if let Some(container) = &record.container
        && let Some(at) = argv.iter().position(|word| *word == container.image)
    {
        let option = if container.engine.has_store() { "volume" } else { "bind" };
        argv.insert(at, format!("--{option}={0}:{0}", place.display()));
    }
    lines.push(argv.iter().map(|text| word(text)).collect::<Result<Vec<_>, _>>()?.join(" "));
    let (id, cwd, lines) = (&record.id, word(&cwd.to_string_lossy())?, lines.join(" \\\n  "));
    let script = place.join("run.sh");
    fs::write(&script, format!("#!/bin/sh\n# {id}\ncd {cwd} &&\nexec env \\\n  {lines}\n"))?;
    fs::set_permissions(&script, PermissionsExt::from_mode(0o755))?;
    Ok(script)
}
