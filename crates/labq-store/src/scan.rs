//! What `runs/` holds, whoever wrote it.

use std::collections::BTreeMap;
use std::path::Path;

use fs_err as fs;
use labq_core::UserError;
use labq_core::job::{LUDWIG_JOB, check_job_name};
use labq_core::run::{config_number, run_index};
use labq_core::value::Params;

use crate::store::{CONFIG_FILE, EARLIER_FILE};
use crate::{Error, Result, Store, files, parallel, yaml};

#[derive(Debug, Default)]
pub struct StoredJob {
    pub configs: Vec<StoredConfig>,
    pub earlier: Params,
}

#[derive(Debug)]
pub struct StoredConfig {
    pub number: u32,
    pub folder: String,
    /// `None` where the folder is empty or cannot be read.
    pub params: Option<Params>,
    pub unreadable: bool,
    /// The names of the finished runs, sorted.
    pub runs: Vec<String>,
}

pub fn read_params(path: &Path) -> Result<Params> {
    let params = yaml::read_saved(&files::read_limited(path, files::limits::PARAMETERS)?);
    Ok(params.map_err(|cause| Error::damaged(path, cause))?.without_reserved())
}

/// `is_known` says whether the ledger has a job of some name.
pub fn scan(
    store: &Store,
    is_known: impl Fn(&str) -> bool,
    warnings: &mut Vec<String>,
) -> Result<BTreeMap<String, StoredJob>> {
    check_link(&store.runs())?;
    // A folder such as `params_old` is somebody's backup, not a job.
    let is_job =
        |name: &String| is_known(name) || (check_job_name(name).is_ok() && !name.contains("param"));
    let mut names: Vec<String> = subfolders(&store.runs())?.into_iter().filter(is_job).collect();
    names.extend(subfolders(&store.trials())?);
    names.push(LUDWIG_JOB.to_owned());

    let mut jobs = BTreeMap::new();
    for name in names {
        match scan_job(&store.job_folder(&name), warnings) {
            Ok(job) if job.configs.is_empty() && job.earlier.is_empty() => {}
            Ok(job) => drop(jobs.insert(name, job)),
            // Without its numbers, a new configuration could take one that is in use.
            Err(error) if is_known(&name) => return Err(error),
            Err(error) => warnings.push(format!("skipping runs/{name}: {error}")),
        }
    }
    Ok(jobs)
}

/// Results on a disk that is not mounted must not pass for missing.
pub fn check_link(folder: &Path) -> Result<()> {
    match folder.read_link() {
        Ok(target) if !folder.exists() => Err(UserError::new(
            format!("{} is a link to {}, which is not there", folder.display(), target.display()),
            "mount that disk, or create the folder",
        )
        .into()),
        _ => Ok(()),
    }
}

fn scan_job(folder: &Path, warnings: &mut Vec<String>) -> Result<StoredJob> {
    let (mut job, mut configs) = (StoredJob::default(), Vec::new());
    for entry in files::entries(folder)? {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name == EARLIER_FILE {
            match read_params(&entry.path()) {
                Ok(earlier) => job.earlier = earlier,
                Err(error) => warnings.push(format!("skipping the earlier values: {error}")),
            }
        } else if let Some(number) = config_number(&name) {
            configs.push((number, name));
        }
    }
    configs.sort_unstable();
    for (config, warning) in parallel::map(&configs, |(n, name)| scan_config(folder, *n, name)) {
        job.configs.push(config);
        warnings.extend(warning);
    }
    Ok(job)
}

/// With a warning, if it cannot be read.
fn scan_config(job: &Path, number: u32, folder: &str) -> (StoredConfig, Option<String>) {
    let (path, folder, mut warning) = (&job.join(folder), folder.to_owned(), None);
    let mut config = StoredConfig { number, folder, params: None, unreadable: false, runs: vec![] };
    let read = subfolders(path).and_then(|names| {
        config.runs = names.into_iter().filter(|name| run_index(name).is_some()).collect();
        config.runs.sort();
        read_params(&path.join(CONFIG_FILE))
    });
    match read {
        Ok(params) => config.params = Some(params),
        Err(_) if files::entries(path).is_ok_and(|entries| entries.is_empty()) => {}
        Err(error) => {
            config.unreadable = true;
            warning = Some(format!("skipping {}, which is left as it is: {error}", config.folder));
        }
    }
    (config, warning)
}

/// The names of the folders that are not hidden, and of links to folders.
fn subfolders(folder: &Path) -> Result<Vec<String>> {
    let is_folder = |entry: &fs::DirEntry| {
        entry
            .file_type()
            .is_ok_and(|kind| kind.is_dir() || kind.is_symlink() && entry.path().is_dir())
    };
    let folders = files::entries(folder)?.into_iter().filter(is_folder);
    let names = folders.filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| !name.starts_with('.')).collect())
}
