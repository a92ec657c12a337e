//! Reading what `runs/` holds, whoever wrote it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::Path;

use labq_core::UserError;
use labq_core::job::{LUDWIG_JOB, TRIAL_PREFIX, check_job_name};
use labq_core::run::{config_folders, config_number, run_index};
use labq_core::value::Params;

use crate::ports::{FileKind, Fs};
use crate::project_state::Focus;
use crate::store::{CONFIG_FILE, EARLIER_FILE};
use crate::{Error, Result, Store, files, parallel, yaml};

/// How many configurations are read at a time, and so held in memory twice.
const BATCH: usize = 4096;

/// What a job's folder holds.
#[derive(Debug, Default)]
pub struct StoredJob {
    /// The numbers and the folders of its configurations, sorted.
    pub configs: Vec<(u32, String)>,
    pub earlier: Params,
}

/// What a configuration's folder holds.
#[derive(Debug)]
pub struct StoredConfig {
    pub number: u32,
    pub folder: String,
    /// The parameters, or `None` if the folder is empty or cannot be read.
    pub params: Option<Params>,
    pub unreadable: bool,
    /// The names of the finished runs, sorted.
    pub runs: Vec<String>,
}

pub fn read_params(fs: Fs, path: &Path) -> Result<Params> {
    let params = yaml::read_saved(&fs.read_limited(path, files::limits::PARAMETERS)?);
    Ok(params.map_err(|cause| Error::damaged(path, cause))?.without_reserved())
}

/// Lists the folders of all jobs, or of those in a focus. `is_known` says whether the ledger has a
/// job of some name.
pub fn scan(
    store: &Store,
    focus: Option<&Focus>,
    is_known: impl Fn(&str) -> bool,
    warnings: &mut Vec<String>,
) -> Result<BTreeMap<String, StoredJob>> {
    let fs = store.fs();
    check_link(fs, &store.runs())?;
    // A folder such as `params_old` is somebody's backup, not a job.
    let is_job =
        |name: &String| is_known(name) || (check_job_name(name).is_ok() && !name.contains("param"));
    let mut names: Vec<String> = Vec::new();
    if let Some(focus) = focus {
        let has_folder = |name: &&String| {
            (is_job(name) || name.starts_with(TRIAL_PREFIX))
                && fs.is_folder(&store.job_folder(name))
        };
        names.extend(focus.jobs().filter(has_folder).cloned());
    } else {
        names.extend(subfolders(fs, &store.runs())?.into_iter().filter(is_job));
        names.extend(subfolders(fs, &store.trials())?);
        names.push(LUDWIG_JOB.to_owned());
    }

    let mut jobs = BTreeMap::new();
    for name in names {
        let numbers = focus.and_then(|focus| focus.configs_of(&name));
        match scan_job(fs, &store.job_folder(&name), numbers, warnings) {
            Ok(job) if job.configs.is_empty() && job.earlier.is_empty() => {}
            Ok(job) => {
                jobs.insert(name, job);
            }
            // Without its numbers, a new configuration could take one that is in use.
            Err(error) if is_known(&name) => return Err(error),
            Err(error) => warnings.push(format!("skipping runs/{name}: {error}")),
        }
    }
    Ok(jobs)
}

/// Refuses a dangling link, since results on a disk that is not mounted must not pass for missing.
pub fn check_link(fs: Fs, folder: &Path) -> Result<()> {
    match fs.read_link(folder) {
        Ok(target) if fs.metadata(folder).is_err() => Err(UserError::new(
            format!("{} is a link to {}, which is not there", folder.display(), target.display()),
            "mount that disk, or create the folder",
        )
        .into()),
        _ => Ok(()),
    }
}

fn scan_job(
    fs: Fs,
    folder: &Path,
    numbers: Option<&BTreeSet<u32>>,
    warnings: &mut Vec<String>,
) -> Result<StoredJob> {
    let mut job = StoredJob::default();
    let names = match numbers {
        Some(numbers) => look_up(fs, folder, numbers)?,
        None => fs.text_names(folder)?,
    };
    for name in names {
        if name == EARLIER_FILE {
            match read_params(fs, &folder.join(&name)) {
                Ok(earlier) => job.earlier = earlier,
                Err(error) => warnings.push(format!("skipping the earlier values: {error}")),
            }
        } else if let Some(number) = config_number(&name) {
            job.configs.push((number, name));
        }
    }
    job.configs.sort_unstable();
    Ok(job)
}

/// Returns the names in a job's folder that concern these configurations, without listing it.
fn look_up(fs: Fs, folder: &Path, numbers: &BTreeSet<u32>) -> io::Result<Vec<String>> {
    fs.drop_cached_names(folder);
    let mut names = Vec::new();
    for name in numbers.iter().flat_map(|&it| config_folders(it)).chain([EARLIER_FILE.to_owned()]) {
        if files::optional(fs.symlink_metadata(&folder.join(&name)))?.is_some() {
            names.push(name);
        }
    }
    Ok(names)
}

/// Reads the [`StoredJob::configs`] in a job's folder, each with a warning if it cannot.
pub fn read_configs(
    fs: Fs,
    job: &Path,
    configs: &[(u32, String)],
) -> impl Iterator<Item = (StoredConfig, Option<String>)> {
    let read = move |(number, name): &(u32, String)| scan_config(fs, job, *number, name);
    configs.chunks(BATCH).flat_map(move |batch| parallel::map(batch, read))
}

/// Reads a configuration's folder, and returns a warning too if it cannot.
fn scan_config(fs: Fs, job: &Path, number: u32, folder: &str) -> (StoredConfig, Option<String>) {
    let path = &job.join(folder);
    let folder = folder.to_owned();
    let mut warning = None;
    let mut config = StoredConfig { number, folder, params: None, unreadable: false, runs: vec![] };
    let read = subfolders(fs, path).and_then(|names| {
        config.runs = names.into_iter().filter(|name| run_index(name).is_some()).collect();
        config.runs.sort();
        read_params(fs, &path.join(CONFIG_FILE))
    });
    match read {
        Ok(params) => config.params = Some(params),
        Err(_) if fs.names(path).is_ok_and(|entries| entries.is_empty()) => {}
        Err(error) => {
            config.unreadable = true;
            warning = Some(format!("skipping {}, which is left as it is: {error}", config.folder));
        }
    }
    (config, warning)
}

/// Returns the names of the folders, and of the links to folders, that are not hidden.
pub fn subfolders(fs: Fs, folder: &Path) -> Result<Vec<String>> {
    let is_folder = |(name, kind): &(OsString, FileKind)| match kind {
        FileKind::Link => fs.is_folder(&folder.join(name)),
        _ => *kind == FileKind::Folder,
    };
    let listed = files::optional(fs.read_kinds(folder))?.unwrap_or_default();
    let names =
        listed.into_iter().filter(is_folder).filter_map(|(name, _)| name.into_string().ok());
    Ok(names.filter(|name| !name.starts_with('.')).collect())
}
