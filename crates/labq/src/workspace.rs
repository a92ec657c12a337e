//! A results tree together with the targets that look after its runs.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use labq_core::config::UserConfig;
use labq_engine::client::Client;
use labq_engine::client::{Fetch, PollReport};
use labq_node::home::Home;
use labq_node::os;
use labq_ssh::Ssh;
use labq_store::Store;
use labq_store::project_state::ProjectState;

use crate::failure::{Result, refuse};
use crate::{project, ui};

pub struct Workspace {
    pub store: Store,
    pub client: Client,
    pub ssh: Ssh,
    pub person: String,
    pub warnings: Warnings,
}

/// Shows each warning once, since a command looks again whenever another got in between.
#[derive(Debug, Default)]
pub struct Warnings {
    seen: Mutex<HashSet<String>>,
    held: Option<Mutex<Vec<String>>>,
}

impl Warnings {
    /// It shows none, and keeps them for a report.
    pub fn held() -> Self {
        Self { held: Some(Mutex::default()), ..Self::default() }
    }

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

    pub fn take_held(&self) -> Vec<String> {
        let held = self.held.iter().map(|held| held.lock().unwrap_or_else(PoisonError::into_inner));
        held.flat_map(|mut held| std::mem::take(&mut *held)).collect()
    }
}

impl Workspace {
    pub fn open(root: &Path, settings: &UserConfig) -> Result<Self> {
        let person = project::person(settings);
        settings.notify.written_url().inspect(|url| labq_node::environment::configure_webhook(url));
        let (store, ssh) = (Store::open(root)?, Ssh::new()?);
        let agent = os::agent_client(&Home::locate()?);
        let client =
            Client::new(os::ports(), store.clone(), person.clone(), agent, ssh.links.clone());
        Ok(Self { store, client, ssh, person, warnings: Warnings::default() })
    }

    /// For verbs that start nothing. They must work while a description has a mistake.
    pub fn around_here() -> Result<Self> {
        Self::open(&project::find_root()?, &project::user_settings().unwrap_or_default())
    }

    fn gc_lock(&self) -> Result<File> {
        let name = labq_core::short_hash(self.store.root().as_os_str().as_encoded_bytes());
        Ok(File::create(labq_node::home::runtime_folder()?.join(format!("{name}.gc")))?)
    }

    /// For as long as this is held, what a submission is about to use stays.
    pub fn hold_off_gc(&self) -> Result<File> {
        let lock = self.gc_lock()?;
        lock.lock_shared()?;
        Ok(lock)
    }

    pub fn hold_off_submissions(&self) -> Result<File> {
        let lock = self.gc_lock()?;
        if lock.try_lock().is_err() {
            return refuse(
                "a submission, a shell or another `gc` of this project is under way",
                "try again when it has ended",
            );
        }
        Ok(lock)
    }

    pub fn project_state(&self) -> Result<ProjectState> {
        Ok(self.poll_project_state(Fetch::Quick)?.0)
    }

    pub fn poll_project_state(&self, fetch: Fetch) -> Result<(ProjectState, PollReport)> {
        let (project_state, poll_report) = self.client.project_state(fetch)?;
        project_state.warnings.iter().for_each(|warning| self.warnings.once(warning));
        self.mention(&poll_report);
        Ok((project_state, poll_report))
    }

    pub fn mention(&self, poll_report: &PollReport) {
        let silences =
            poll_report.unreachable.iter().map(|(host, silence)| ui::silence(host, silence));
        silences
            .chain(poll_report.warnings.iter().cloned())
            .for_each(|warning| self.warnings.once(&warning));
    }

    pub fn mention_halts(&self, poll_report: &PollReport, is_of_interest: impl Fn(u32) -> bool) {
        for halt in poll_report.halts.iter().filter(|((number, _), _)| is_of_interest(*number)) {
            self.warnings.once(&format!("runs are held back: {}", ui::at_place(halt)));
        }
    }

    /// A survey on which a change can be based.
    pub fn complete_project_state(&self, fetch: Fetch) -> Result<ProjectState> {
        let (mut project_state, _) = self.poll_project_state(fetch)?;
        project_state.damage.take().map_or(Ok(project_state), |damage| Err(damage.into()))
    }
}
