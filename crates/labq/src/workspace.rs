//! A project's store, together with the connections to the targets that do its runs.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use labq_core::config::UserConfig;
use labq_engine::client::{Client, Fetch, PollReport};
use labq_node::environment::configure_webhook;
use labq_node::home::{Home, runtime_folder};
use labq_node::os;
use labq_ssh::Ssh;
use labq_store::Store;
use labq_store::project_state::ProjectState;

use crate::failure::{Result, refuse};
use crate::ludwig::drive;
use crate::{project, selection, ui};

/// What a command needs to read a project's runs and to reach its targets.
pub struct Workspace {
    pub store: Store,
    pub client: Client,
    pub ssh: Ssh,
    /// The user's name in labq, from [`project::person`].
    pub person: String,
    pub warnings: Warnings,
}

/// Shows each warning once, since a command plans again whenever another command got in between.
#[derive(Debug, Default)]
pub struct Warnings {
    seen: Mutex<HashSet<String>>,
    held: Option<Mutex<Vec<String>>>,
}

impl Warnings {
    /// Returns a collector that shows no warning, and keeps them for a report.
    pub fn held() -> Self {
        Self { held: Some(Mutex::default()), ..Self::default() }
    }

    /// Shows or keeps a warning, unless it has been seen before.
    pub fn once(&self, warning: &str) {
        if self.seen.lock().unwrap_or_else(PoisonError::into_inner).insert(warning.to_owned()) {
            match &self.held {
                Some(held) => {
                    held.lock().unwrap_or_else(PoisonError::into_inner).push(warning.into())
                }
                None => ui::warn(warning),
            }
        }
    }

    /// Removes and returns the warnings that were kept.
    pub fn take_held_warnings(&self) -> Vec<String> {
        let Some(held) = &self.held else { return Vec::new() };
        let mut held = held.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::take(&mut *held)
    }
}

impl Workspace {
    pub fn open(root: &Path, settings: &UserConfig) -> Result<Self> {
        let person = project::person(settings);
        if let Some(url) = settings.notify.written_url() {
            configure_webhook(url);
        }
        let mut store = Store::open(root)?;
        if let Ok(folder) = runtime_folder() {
            store = store.with_cache(folder.join("cache"));
        }
        let ssh = Ssh::new()?;
        let agent = os::agent_client(&Home::locate()?);
        let client =
            Client::new(os::ports(), store.clone(), person.clone(), agent, ssh.links.clone());
        Ok(Self { store, client, ssh, person, warnings: Warnings::default() })
    }

    /// Opens a store for commands that start nothing. Those must work while the configuration has a
    /// mistake.
    pub fn at(root: &Path) -> Result<Self> {
        Self::open(root, &project::user_settings().unwrap_or_default())
    }

    /// Opens the project around the working folder, or its folder on Ludwig's drive if all its runs
    /// are there.
    pub fn from_current_dir() -> Result<Self> {
        Self::at(&drive::main_store(&project::find_root()?))
    }

    /// Opens the project around the working folder, and never a drive that a whole lab shares.
    pub fn of_project_folder() -> Result<Self> {
        Self::at(&project::find_root()?)
    }

    fn gc_lock(&self) -> Result<File> {
        let name = labq_core::short_hash(self.store.root().as_os_str().as_encoded_bytes());
        Ok(File::create(runtime_folder()?.join(format!("{name}.gc")))?)
    }

    /// Returns a lock that keeps `gc` from deleting what a submission is about to use.
    pub fn lock_against_gc(&self) -> Result<File> {
        let lock = self.gc_lock()?;
        lock.lock_shared()?;
        Ok(lock)
    }

    /// Returns the exclusive lock for `gc`, or refuses if another command holds the lock.
    pub fn lock_for_gc(&self) -> Result<File> {
        let lock = self.gc_lock()?;
        if lock.try_lock().is_err() {
            return refuse(
                "a submission, a shell or another `gc` of this project is under way",
                "try again when it has ended",
            );
        }
        Ok(lock)
    }

    /// Polls the targets quickly, and returns the project state.
    pub fn project_state(&self) -> Result<ProjectState> {
        Ok(self.poll_project_state(Fetch::Quick)?.0)
    }

    /// Polls the targets, shows any warnings, and returns the project state with the poll's report.
    pub fn poll_project_state(&self, fetch: Fetch) -> Result<(ProjectState, PollReport)> {
        let (project_state, poll_report) = self.client.project_state(fetch)?;
        self.warn_of(&project_state);
        self.mention(&poll_report);
        Ok((project_state, poll_report))
    }

    /// Polls the targets quickly. The state that it returns may hold nothing but the named runs.
    pub fn poll_named(&self, names: &[String]) -> Result<(ProjectState, PollReport)> {
        let focus = selection::focus(&self.store, names);
        let (mut project_state, poll_report) =
            self.client.part_of_state(Fetch::Quick, focus.as_ref())?;
        // Such a name may be a folder's, and otherwise the error suggests one of all the jobs.
        if focus.is_some() && selection::named(&project_state, names).is_err() {
            project_state = self.client.read_state(&poll_report, None)?;
        }
        self.warn_of(&project_state);
        self.mention(&poll_report);
        Ok((project_state, poll_report))
    }

    fn warn_of(&self, project_state: &ProjectState) {
        for warning in &project_state.warnings {
            self.warnings.once(warning);
        }
    }

    /// Shows the warnings of a poll, and its unreachable hosts.
    pub fn mention(&self, poll_report: &PollReport) {
        for (host, unreachable) in &poll_report.unreachable {
            self.warnings.once(&ui::unreachable_warning(host, unreachable));
        }
        for warning in &poll_report.warnings {
            self.warnings.once(warning);
        }
    }

    /// Warns of halted runs in the submissions whose numbers are of interest.
    pub fn warn_of_held_back(
        &self,
        poll_report: &PollReport,
        is_of_interest: impl Fn(u32) -> bool,
    ) {
        for halt in poll_report.held_back.iter().filter(|((number, _), _)| is_of_interest(*number))
        {
            self.warnings.once(&format!("runs are held back: {}", ui::at_place(halt)));
        }
    }

    /// Returns a project state on which a change can be based, or an error if it is damaged.
    pub fn complete_project_state(&self, fetch: Fetch) -> Result<ProjectState> {
        let (mut project_state, _) = self.poll_project_state(fetch)?;
        match project_state.damage.take() {
            Some(damage) => Err(damage.into()),
            None => Ok(project_state),
        }
    }
}
