//! What labq does in the user's own Python, with scripts that need only its standard library.

mod startup;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use labq_core::UserError;
use labq_core::provenance::References;
use labq_core::value::{Params, Value};
use labq_store::{Result, Store, files, snapshot};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub use startup::time_imports;

/// Stores the script that calls a job's function, and returns its path. It is a file, since process
/// pools import it again.
pub fn shim(store: &Store) -> Result<PathBuf> {
    store.keep_tool("call_job.py", include_str!("call_job.py"))
}

/// Returns a folder with nothing but the `labq` module, for runs whose Python lacks it.
pub fn package(store: &Store) -> Result<PathBuf> {
    const MODULE: &str = concat!(
        include_str!("../../../../python/labq/__init__.py"),
        include_str!("prefer_installed.py")
    );
    Ok(files::parent(&store.keep_tool("labq.py", MODULE)?).to_owned())
}

pub(crate) const LIST_PACKAGES: &str = include_str!("list_packages.py");
pub(crate) const PRELOAD: &str = include_str!("preload.py");
pub(crate) const READ_PROGRAM: &str = include_str!("read_program.py");
pub(crate) const TRACE_TORCH: &str = include_str!("trace_torch.py");
pub(crate) const READ_TORCH: &str = include_str!("read_torch.py");

/// Reads the packages from what [`LIST_PACKAGES`] prints, skipping what a start-up file has
/// printed.
pub(crate) fn read_packages(output: &str) -> Vec<String> {
    output.lines().skip_while(|line| *line != "labq-packages").skip(1).map(str::to_owned).collect()
}

/// Reads the folders of the packages from what [`LIST_PACKAGES`] prints.
pub(crate) fn read_package_folders(output: &str) -> impl Iterator<Item = &Path> {
    output.lines().filter_map(|line| line.strip_prefix("labq-package-folder ")).map(Path::new)
}

/// Reads the packages whose source is edited where it lies, from what [`LIST_PACKAGES`] prints.
pub(crate) fn read_sources(output: &str) -> BTreeMap<String, PathBuf> {
    let lines = output.lines().filter_map(|line| line.strip_prefix("labq-source "));
    let pairs = lines.filter_map(|line| line.split_once(' '));
    pairs.map(|(name, path)| (name.to_owned(), path.into())).collect()
}

/// Returns those of the sources that a job imports, itself or through another of them, each with
/// what its own text refers to.
pub(crate) fn imported_sources(
    mut sources: BTreeMap<String, PathBuf>,
    of_job: &References,
) -> Vec<(String, PathBuf, References)> {
    let mut importers = References { packages: of_job.packages.clone(), ..References::default() };
    let mut imported = Vec::new();
    while let Some(name) = sources.keys().find(|name| importers.uses_package(name)).cloned()
        && let Some(path) = sources.remove(&name)
    {
        let mut references = References::default();
        let files = snapshot::source_files(&path);
        for file in files.filter(|file| file.extension().is_some_and(|end| end == "py")) {
            references.add_file(&file, &fs_err::read_to_string(&file).unwrap_or_default());
        }
        importers.packages.extend(references.packages.iter().cloned());
        imported.push((name, path, references));
    }
    imported
}

/// Returns what [`LIST_PACKAGES`] would find in these folders, without starting a Python.
pub fn packages_in(folders: &[PathBuf]) -> Vec<String> {
    let mut versions = BTreeMap::new();
    for entry in folders.iter().flat_map(|folder| files::entries(folder).unwrap_or_default()) {
        let entry = entry.file_name().to_string_lossy().into_owned();
        if let Some(stem) = entry.strip_suffix(".dist-info").or(entry.strip_suffix(".egg-info")) {
            let (name, rest) = stem.split_once('-').unwrap_or((stem, ""));
            let version = rest.split_once("-py").map_or(rest, |(version, _)| version);
            versions.entry(name.to_lowercase().replace('_', "-")).or_insert(version.to_owned());
        }
    }
    versions.into_iter().map(|(name, version)| format!("{name}=={version}")).collect()
}

/// The dictionaries of a Ludwig project's `params.py`.
#[derive(Debug, Deserialize)]
pub struct LudwigParams {
    pub defaults: Params,
    pub requests: Vec<(String, Vec<Value>)>,
    pub debug: Option<Params>,
    pub earlier: Params,
    pub notes: Vec<String>,
}

/// Executes `<package>/params.py`. What it prints, and its traceback, go to standard error.
pub fn read_params(python: &Path, root: &Path, package: &str, debug: bool) -> Result<LudwigParams> {
    let arguments = [package, if debug { "debug" } else { "grid" }];
    run_script(python, include_str!("read_params.py"), root, &arguments, Printing::Shown)
}

/// How an interpreter reaches into a project's live folder, as after `pip install -e`.
#[derive(Debug, Default, Deserialize)]
pub struct Imports {
    /// Folders of the project that it imports from, relative to the project.
    pub roots: Vec<String>,
    /// Packages whose folder has another name, each with that folder.
    pub renamed: BTreeMap<String, String>,
    /// Packages that it would import from the live folder whatever `PYTHONPATH` says.
    pub escapes: Vec<String>,
}

/// Asks an interpreter how it imports from the project at `root`.
pub fn find_imports(python: &Path, root: &Path) -> Result<Imports> {
    run_script(python, include_str!("find_imports.py"), root, &[], Printing::Hidden)
}

/// Puts a folder at the end of `PYTHONPATH`.
pub(crate) fn make_importable(env: &mut BTreeMap<String, String>, folder: &Path) {
    let before = env.remove("PYTHONPATH").filter(|before| !before.is_empty());
    let path: Vec<String> =
        before.into_iter().chain([folder.to_string_lossy().into_owned()]).collect();
    env.insert("PYTHONPATH".to_owned(), path.join(":"));
}

/// Puts the copy's folders ahead of the project's in `PYTHONPATH`.
pub(crate) fn redirect_imports(env: &mut BTreeMap<String, String>, roots: &[String], work: &Path) {
    let copies = roots.iter().map(|root| work.join(root).components().collect::<PathBuf>());
    let mut path: Vec<String> = copies.map(|copy| copy.to_string_lossy().into_owned()).collect();
    if !path.is_empty() {
        path.extend(env.remove("PYTHONPATH").filter(|rest| !rest.is_empty()));
        env.insert("PYTHONPATH".to_owned(), path.join(":"));
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ScriptOutput<T> {
    Answer(T),
    Refusal { message: String, help: String },
}

/// Whether what a script prints goes to standard error.
#[derive(Clone, Copy)]
enum Printing {
    Shown,
    Hidden,
}

/// Runs a script and returns its answer. That comes in a file, since the user's code may print
/// anything.
fn run_script<T: DeserializeOwned>(
    python: &Path,
    script: &str,
    root: &Path,
    arguments: &[&str],
    printing: Printing,
) -> Result<T> {
    let reply = tempfile::NamedTempFile::new()?;
    let output = || match printing {
        Printing::Shown => Stdio::from(std::io::stderr()),
        Printing::Hidden => Stdio::null(),
    };
    let mut command = Command::new(python);
    command.args(["-B", "-c", script]).arg(reply.path()).args(arguments).current_dir(root);
    let help = "name a Python of version 3.7 or later in LABQ_PYTHON, or activate its environment";
    let status = command.stdin(Stdio::null()).stdout(output()).stderr(output()).status();
    let status = status
        .map_err(|e| UserError::new(format!("cannot start {}: {e}", python.display()), help))?;
    match files::real_fs().read_json(reply.path()) {
        Ok(ScriptOutput::Answer(answer)) => Ok(answer),
        Ok(ScriptOutput::Refusal { message, help }) => Err(UserError::new(message, help).into()),
        Err(_) => {
            let message = format!("{} gave no answer ({status})", python.display());
            Err(UserError::new(message, help).into())
        }
    }
}
