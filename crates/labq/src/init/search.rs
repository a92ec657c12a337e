//! Looks through a project for its training script, its batch scripts and signs of uv.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use labq_store::environments::is_environment;
use labq_store::files;

use super::argparse::{self, Argument};
use super::hydra;
use labq_node::python_source::PythonText;

/// How many folders deep a script may lie, as in `src/package/train.py`.
const DEEPEST: usize = 2;
/// A folder with more entries than this holds data.
const MOST_ENTRIES: usize = 500;
const MOST_FOLDERS: usize = 200;
const SKIPPED_FOLDERS: [&str; 10] = [
    "runs",
    "data",
    "tests",
    "test",
    "docs",
    "build",
    "outputs",
    "wandb",
    "node_modules",
    "third_party",
];
const BATCH_EXTENSIONS: [&str; 7] = ["sh", "bash", "sbatch", "slurm", "job", "sub", "sl"];
const TRAINING_WORDS: [&str; 5] = ["train", "training", "pretrain", "finetune", "fit"];
const TRAINING_OPTIONS: [&str; 5] = ["lr", "learning-rate", "epochs", "num-epochs", "max-epochs"];

/// What a project holds. Paths are relative to it.
#[derive(Debug)]
pub struct Survey {
    /// The scripts that seem to train, the likeliest first.
    pub scripts: Vec<Script>,
    pub batch_scripts: Vec<PathBuf>,
    pub uses_uv: bool,
    /// The first command in `[project.scripts]`.
    pub project_command: Option<String>,
}

/// A Python program.
#[derive(Debug)]
pub struct Script {
    pub path: PathBuf,
    pub interface: Interface,
}

/// How a program takes its parameters.
#[derive(Debug)]
pub enum Interface {
    Argparse(Vec<Argument>),
    /// Hydra, with the keys of its main configuration file and their values.
    Hydra(Vec<(String, String)>),
    Unknown,
}

impl Survey {
    pub fn of(root: &Path) -> Self {
        let paths = list_files(root);
        let with_extension = |extensions: &'static [&str]| {
            let is_wanted = move |path: &&PathBuf| {
                path.extension().is_some_and(|found| extensions.iter().any(|it| found == *it))
            };
            paths.iter().filter(is_wanted)
        };
        let pyproject = files::read_script(&root.join("pyproject.toml")).unwrap_or_default();
        let uses_uv = root.join("uv.lock").is_file() || pyproject.contains("[tool.uv");

        let mut scripts: Vec<(u32, Script)> =
            with_extension(&["py"]).filter_map(|path| rated_script(root, path, uses_uv)).collect();
        scripts.sort_by_key(|(rating, _)| Reverse(*rating));
        let is_batch_script = |path: &&PathBuf| {
            files::read_script(&root.join(path))
                .is_some_and(|text| text.lines().any(|it| it.starts_with("#SBATCH")))
        };
        let mut batch_scripts: Vec<PathBuf> =
            with_extension(&BATCH_EXTENSIONS).filter(is_batch_script).cloned().collect();
        batch_scripts.sort_by_key(|path| !has_training_name(path));
        let scripts = scripts.into_iter().map(|(_, script)| script).collect();
        Self { scripts, batch_scripts, uses_uv, project_command: first_command(&pyproject) }
    }
}

/// Lists the files near the top of a project, the shallowest first.
fn list_files(root: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut folders = std::collections::VecDeque::from([PathBuf::new()]);
    for _ in 0..MOST_FOLDERS {
        let Some(folder) = folders.pop_front() else { break };
        let Ok(entries) = std::fs::read_dir(root.join(&folder)) else { continue };
        let depth = folder.iter().count();
        let limit = if depth == 0 { usize::MAX } else { MOST_ENTRIES };
        let mut entries: Vec<_> = entries.flatten().take(limit).collect();
        entries.sort_by_key(std::fs::DirEntry::file_name);
        for entry in entries {
            let Ok(name) = entry.file_name().into_string() else { continue };
            // Such a name would mean something else in a command.
            if name.starts_with(['.', '-']) || name.contains(|c: char| c.is_control() || c == '{') {
                continue;
            }
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                found.push(folder.join(name));
            } else if depth < DEEPEST
                && !SKIPPED_FOLDERS.contains(&&*name)
                && !is_environment(&entry.path())
            {
                folders.push_back(folder.join(name));
            }
        }
    }
    found
}

fn has_training_name(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    stem.split(|c: char| !c.is_alphabetic()).any(|word| TRAINING_WORDS.contains(&word))
}

/// Reads a Python file, and rates how likely it is to be the training script. Returns `None` if
/// nothing says that it is.
fn rated_script(root: &Path, path: &Path, uses_uv: bool) -> Option<(u32, Script)> {
    let stem = path.file_stem()?.to_str()?;
    if stem.starts_with("test_") {
        return None;
    }
    let text = PythonText::new(&files::read_script(&root.join(path))?);
    let interface = match hydra::keys(&text, files::parent(&root.join(path))) {
        Some(keys) => Interface::Hydra(keys),
        None => argparse::arguments(&text).map_or(Interface::Unknown, Interface::Argparse),
    };
    let is_at_top = path.iter().count() == 1;
    let is_entry = ["main", "run"].contains(&stem);
    let is_program = text.contains("__main__") || text.contains("parse_args") && is_at_top;
    let by_name = match stem {
        "train" => 8,
        _ if has_training_name(path) => 6,
        _ if is_entry => 2,
        _ => 0,
    };
    let by_content = match &interface {
        Interface::Hydra(_) => 3,
        Interface::Argparse(arguments)
            if arguments.iter().any(|it| TRAINING_OPTIONS.contains(&&*it.plain_name())) =>
        {
            3
        }
        Interface::Argparse(_) if by_name > 0 => 1,
        Interface::Unknown if by_name > 2 && (is_at_top || is_program) => 0,
        Interface::Unknown if is_entry && is_at_top && uses_uv => 0,
        _ => return None,
    };
    // A file that only defines options for another is no program.
    if by_name == 0 && !is_program && !matches!(interface, Interface::Hydra(_)) {
        return None;
    }
    Some((by_name + by_content, Script { path: path.to_owned(), interface }))
}

fn first_command(pyproject: &str) -> Option<String> {
    let after = pyproject.lines().map(str::trim).skip_while(|line| *line != "[project.scripts]");
    let table = after.skip(1).take_while(|line| !line.starts_with('['));
    let mut names = table.filter_map(|line| Some(line.split_once('=')?.0.trim().trim_matches('"')));
    names.find(|name| labq_core::template::is_name(name)).map(str::to_owned)
}
