//! Moving a successful attempt into the results tree.
//!
//! It takes two steps, so that many attempts can be flushed to disk together in between.

use std::borrow::Cow;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::job::{Job, Program};
use labq_core::launch::ludwig_save_path;
use labq_core::submission::PlannedRun;
use labq_core::value::{Params, Value};

use crate::attempt::RunFolder;
use crate::ports::{Commit, Fs, Scratch};
use crate::store::CONFIG_FILE;
use crate::{Result, Store, files, scan, yaml};

/// A successful attempt on its way into the results tree.
#[derive(Debug)]
pub struct Publication {
    fs: Fs,
    attempt: PathBuf,
    destination: PathBuf,
    params: Params,
    /// The configuration's folder with its YAML, if this is the first run to finish.
    new_config: Option<Scratch>,
}

impl Publication {
    pub fn prepare(
        store: &Store,
        job: &Job,
        run: &PlannedRun,
        attempt: &RunFolder,
    ) -> Result<Self> {
        let (fs, destination) = (store.fs(), store.destination(run));
        let mut run = Cow::Borrowed(run);
        // A purge may have taken the search log.
        if run.is_undrawn {
            run.to_mut().set_drawn(attempt.read_record()?.params);
        }
        let mut new_config = None;
        if !fs.exists(&destination.with_file_name(CONFIG_FILE)) {
            let folder = fs.scratch_folder_in(&store.scratch())?;
            fs.write(&folder.path().join(CONFIG_FILE), config_yaml(store, job, &run).as_bytes())?;
            new_config = Some(folder);
        }
        Ok(Self {
            fs,
            attempt: attempt.path().to_owned(),
            destination,
            params: run.params.clone(),
            new_config,
        })
    }

    /// Flushes all that [`Self::commit`] will move, which must be on disk before that.
    pub fn flush(&self) -> io::Result<()> {
        if let Some(folder) = &self.new_config {
            self.fs.sync_all(folder.path())?;
        }
        self.fs.sync_all(&self.attempt)
    }

    /// Puts the YAML back into a configuration's folder that has lost it. That is right only in a
    /// tree that nobody but labq writes to.
    pub fn restore_config(&self) -> io::Result<()> {
        let file = self.destination.with_file_name(CONFIG_FILE);
        match &self.new_config {
            Some(new) if self.fs.exists(files::parent(&file)) && !self.fs.exists_now(&file) => {
                self.fs.replace(&file, &self.fs.read(&new.path().join(CONFIG_FILE))?)
            }
            _ => Ok(()),
        }
    }

    /// Returns the folders whose entries [`Self::commit`] changes.
    pub fn parents(&self) -> impl Iterator<Item = &Path> {
        self.destination.ancestors().skip(1).take(if self.new_config.is_some() { 3 } else { 1 })
    }

    /// Renames the attempt into the results tree.
    pub fn commit(&self) -> Result<()> {
        let config = files::parent(&self.destination);
        let job_folder = files::parent(config);
        if self.create_config(config)? == Commit::Lost {
            self.check_config(config)?;
        }
        match self.fs.move_whole(&self.attempt, &self.destination, job_folder) {
            // The result has been copied. A program on Windows keeps the original from being deleted.
            Err(error)
                if error.kind() == ErrorKind::ResourceBusy && self.fs.exists(&self.destination) =>
            {
                Ok(())
            }
            other => Ok(other?),
        }
    }

    /// Puts the configuration's folder in place, unless it exists already.
    fn create_config(&self, config: &Path) -> Result<Commit> {
        let Some(new_config) = &self.new_config else { return Ok(Commit::Lost) };
        let job_folder = files::parent(config);
        let rename = || self.fs.move_whole(new_config.path(), config, job_folder);
        let renamed = match rename() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.fs.create_dir_all(job_folder).and_then(|()| rename())
            }
            other => other,
        };
        match renamed {
            // Samba calls a rename forbidden whose place is taken.
            Err(error) if files::is_taken(&error) || self.fs.exists_now(config) => {
                // A client that sends a result here makes the folder before its YAML has arrived.
                if self.fs.text_names(config)?.iter().all(|name| name.starts_with('.')) {
                    let (from, to) =
                        (new_config.path().join(CONFIG_FILE), config.join(CONFIG_FILE));
                    self.fs.move_whole(&from, &to, config)?;
                }
                Ok(Commit::Lost)
            }
            other => Ok(other.map(|()| Commit::Won)?),
        }
    }

    /// Refuses a folder with other parameters. Something other than labq may have made the folder
    /// since its number was reserved.
    fn check_config(&self, config: &Path) -> Result<()> {
        let stored = scan::read_params(self.fs, &config.join(CONFIG_FILE))?;
        let differs = |(name, value): &(&str, &Value)| {
            stored.get(name).is_some_and(|stored| stored.identity() != value.identity())
        };
        match self.params.iter().find(differs) {
            None => Ok(()),
            Some((name, _)) => Err(UserError::new(
                format!("{} now holds a configuration with another `{name}`", config.display()),
                "`labq run` gives this one a new folder",
            )
            .into()),
        }
    }
}

fn config_yaml(store: &Store, job: &Job, run: &PlannedRun) -> String {
    let save_path = match &job.program {
        Program::Ludwig(package) => ludwig_save_path(package, run),
        _ => {
            let saves = store.destination(run).join("saves");
            saves.strip_prefix(store.root()).unwrap_or(&saves).to_string_lossy().into_owned()
        }
    };
    let mut params = run.params.clone();
    params.set("job_name", Value::None);
    params.set("param_name", Value::Str(run.folder.clone()));
    params.set("project_path", Value::Str(store.root().to_string_lossy().into_owned()));
    params.set("save_path", Value::Str(save_path));
    yaml::write(&params)
}
