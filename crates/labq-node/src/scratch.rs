//! Finds a job's own files in folders that many programs use, such as `/tmp` and `~/.cache`.
//!
//! Such a folder cannot be watched as a whole, so only the paths that the job names in it are.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use globset::Glob;
use labq_core::authorship::words;
use labq_core::provenance::is_cache;

use crate::environment::Environment;
use crate::machine;

/// The folders of the system, which hold nobody's data.
const SYSTEM_FOLDERS: [&str; 15] = [
    "/bin",
    "/cvmfs",
    "/dev",
    "/etc",
    "/lib",
    "/lib64",
    "/private",
    "/proc",
    "/run",
    "/sbin",
    "/sys",
    "/usr",
    "/var/folders",
    "/var/log",
    "/var/run",
];

const TEMPORARY_FOLDERS: [&str; 3] = ["/dev/shm", "/tmp", "/var/tmp"];

/// The variables in which the system names such a folder, each with its default.
const SYSTEM_VARIABLES: [(&str, &str); 2] = [("TMPDIR", "/tmp"), ("XDG_CACHE_HOME", "~/.cache")];

/// The variables that name scratch folders, with their values.
#[derive(Debug, Clone)]
pub struct ScratchFolders(BTreeMap<String, String>);

impl ScratchFolders {
    /// Takes the system's variables from an environment, and those of `names` that qualify.
    pub fn new<'a>(environment: &Environment, names: impl Iterator<Item = &'a str>) -> Self {
        let mut folders = Self(SYSTEM_VARIABLES.map(|(it, or)| (it.into(), or.into())).into());
        for name in names.chain(SYSTEM_VARIABLES.map(|(name, _)| name)) {
            if let Some(value) = environment.get(name).and_then(|it| it.to_str()) {
                folders.offer(name, value);
            }
        }
        folders
    }

    /// Takes a variable if it names a scratch folder, and says whether it does. A temporary folder
    /// that is called a cache or data does not, since all of it is the job's.
    pub fn offer(&mut self, name: &str, value: &str) -> bool {
        let is_the_jobs_own = is_cache(name.as_ref())
            || is_cache(value.as_ref())
            || words(name).iter().any(|word| word.starts_with("data"));
        let is_scratch = (is_of_system(name) && value.starts_with('/'))
            || (is_temporary(value.as_ref()) && !is_the_jobs_own);
        if is_scratch {
            self.0.insert(name.to_owned(), value.to_owned());
        }
        is_scratch
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Expands the `~` or the variable that a pattern starts with. It gives nothing for another
    /// variable, whose folder is watched as a whole.
    pub fn expand(&self, pattern: &str) -> Option<PathBuf> {
        let Some((name, rest)) = pattern.strip_prefix('$').and_then(|it| it.split_once('/')) else {
            return Some(machine::expand(pattern));
        };
        // In a folder that the user has chosen, a bare name such as `ready` is a signal and no data.
        let may_be_data = is_of_system(name) || rest.contains('.') || is_cache(rest.as_ref());
        self.0.get(name).filter(|_| may_be_data).map(|folder| machine::expand(folder).join(rest))
    }
}

/// Returns this user's paths that match a pattern, in whose parts `*` stands for any text.
pub fn matches(pattern: &Path) -> Vec<PathBuf> {
    let mut found = vec![PathBuf::new()];
    for part in pattern {
        let Some(wild) = part.to_str().filter(|it| it.contains('*')) else {
            found.iter_mut().for_each(|path| path.push(part));
            continue;
        };
        let Ok(glob) = Glob::new(wild).map(|it| it.compile_matcher()) else { return Vec::new() };
        let entries = found.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
        found = entries.filter(|it| glob.is_match(it.file_name())).map(|it| it.path()).collect();
    }
    let user = rustix::process::geteuid().as_raw();
    found.retain(|path| path.metadata().is_ok_and(|it| it.uid() == user));
    found
}

/// Whether a path is the system's, or a folder that all programs use.
pub fn is_shared(written: &str) -> bool {
    let path = Path::new(written);
    let is_system = SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
    let is_everyones = TEMPORARY_FOLDERS.iter().chain(&["~/.cache"]).any(|it| path == *it);
    is_everyones || (is_system && !is_temporary(path))
}

/// Whether a variable says where programs, libraries or their caches are, and not where data is.
pub fn names_tools(variable: &str) -> bool {
    ["PATH", "PYTHONPATH", "LD_LIBRARY_PATH"].contains(&variable) || variable.ends_with("_HOME")
}

fn is_temporary(path: &Path) -> bool {
    TEMPORARY_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

fn is_of_system(variable: &str) -> bool {
    SYSTEM_VARIABLES.iter().any(|(name, _)| *name == variable)
}
