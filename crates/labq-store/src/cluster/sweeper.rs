//! Deleting the files that a submission has no more use for, once its steps are folded.
//!
//! Clusters have quotas on the number of files. Each deletion stands alone, so a sweep can be cut off
//! anywhere, and the next one goes on from there.

use std::io;
use std::path::Path;

use labq_core::run::config_number;
use labq_core::slurm::scaling::JobArray;

use super::array_registry::{ARRAYS, place_name};
use super::run_log::{CANCELS, STEPS};
use crate::ports::Deadline;
use crate::search_log::SearchLog;
use crate::{CONFIG_FILE, Store, files};

/// One sweep of a store on a cluster.
#[derive(Debug)]
pub struct Sweeper<'a> {
    pub store: &'a Store,
    pub deadline: Deadline,
    /// Whether the deadline has come with more to delete.
    pub is_cut_short: bool,
}

impl Sweeper<'_> {
    /// Deletes a folded submission's records of runs and of workers. The ids of `live_arrays` stay.
    pub fn sweep_records(&mut self, submission: u32, live_arrays: &[&JobArray]) -> io::Result<()> {
        let folder = super::folder(self.store, submission);
        let ids: Vec<String> = live_arrays.iter().map(|array| place_name(array)).collect();
        // A worker that has only just started may be writing a draft.
        let is_in_use = |name: &str| {
            ids.iter().any(|id| id == name) || (name.starts_with('.') && !ids.is_empty())
        };
        self.empty(&folder.join(STEPS), |_| false)?;
        self.empty(&folder.join(CANCELS), |_| false)?;
        self.empty(&folder.join(ARRAYS), is_in_use)?;
        self.empty(SearchLog::of(self.store, submission).folder(), |_| false)
    }

    /// Deletes the folders of configurations whose results have all gone.
    pub fn sweep_configs(&mut self) -> io::Result<()> {
        let fs = self.store.fs();
        let is_config =
            |path: &Path| path.file_name().and_then(|name| config_number(name.to_str()?)).is_some();
        for path in [fs.paths(&self.store.runs())?, fs.paths(&self.store.trials())?].concat() {
            // Ludwig's job has its configurations at the top.
            if is_config(&path) {
                self.remove_config(&path)?;
            } else if fs.is_folder(&path) {
                for config in fs.paths(&path)?.iter().filter(|path| is_config(path)) {
                    self.remove_config(config)?;
                }
            }
        }
        Ok(())
    }

    /// A result may arrive at any moment, so the folder goes only if the disk finds it empty.
    fn remove_config(&mut self, config: &Path) -> io::Result<()> {
        let (fs, file) = (self.store.fs(), config.join(CONFIG_FILE));
        if self.is_cut_short || fs.names(config)?.iter().any(|name| name != CONFIG_FILE) {
            return Ok(());
        }
        let yaml = files::optional(fs.read(&file))?;
        fs.remove(&file)?;
        if files::optional(fs.remove_empty_folder(config)).is_err()
            && let Some(yaml) = yaml
        {
            files::optional(fs.replace(&file, &yaml))?;
        }
        self.is_cut_short = self.deadline.has_passed();
        Ok(())
    }

    /// The folder itself stays, for whoever is late and still writes there.
    fn empty(&mut self, folder: &Path, is_kept: impl Fn(&str) -> bool) -> io::Result<()> {
        let fs = self.store.fs();
        fs.drop_cached_names(folder);
        for name in fs.text_names(folder)?.iter().filter(|name| !is_kept(name)) {
            if self.is_cut_short {
                break;
            }
            files::optional(fs.remove(&folder.join(name)))?;
            self.is_cut_short = self.deadline.has_passed();
        }
        Ok(())
    }
}
