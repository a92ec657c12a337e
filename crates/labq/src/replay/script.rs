//! Writes the `run.sh` of a replay.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::UserError;
use labq_core::env::Vars;
use labq_node::environment::Environment;
use labq_node::private_env::{PrivateEnvironments, Start};
use labq_store::attempt::{Record, RunFolder};
use labq_store::snapshot;

use super::paths::PathMap;
use crate::failure::Result;

/// Writes a script that does what the record says, with `place` for its folders.
pub fn write_script(
    record: &Record,
    paths: &PathMap,
    project: &Path,
    place: &Path,
) -> Result<PathBuf> {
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
    let id = &record.id;
    let cwd = quote(&cwd.to_string_lossy())?;
    let lines = lines.join(" \\\n  ");
    let script = place.join("run.sh");
    let git_variables = snapshot::REPOSITORY_VARIABLES.join(" ");
    fs::write(
        &script,
        format!("#!/bin/sh\n# {id}\nunset {git_variables}\ncd {cwd} &&\nexec env \\\n  {lines}\n"),
    )?;
    fs::set_permissions(&script, PermissionsExt::from_mode(0o755))?;
    Ok(script)
}

/// Whether an argument mounts the real project, which a container needs for labq's own tools.
fn is_project_mount(record: &Record, word: &str) -> bool {
    record.container.is_some() && word.ends_with(&format!("={0}:{0}", record.project.display()))
}
