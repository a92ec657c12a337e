//! A results tree together with the targets that look after its runs.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use labq_core::description::Settings;
use labq_store::Tree;
use labq_store::survey::Survey;
use labq_targets::{Fetch, Local, News, Ssh, Targets};

use crate::failure::{Result, refuse};
use crate::{project, ui};

pub struct Workspace {
    pub tree: Tree,
    pub targets: Targets,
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
    pub fn open(root: &Path, settings: &Settings) -> Result<Self> {
        let person = project::person(settings);
        settings.notify.written_url().inspect(|url| labq_node::environment::configure_webhook(url));
        let targets = Targets { local: Local::new()?, ssh: Ssh::new(person.clone())? };
        Ok(Self { tree: Tree::open(root)?, targets, person, warnings: Warnings::default() })
    }

    /// For verbs that start nothing. They must work while a description has a mistake.
    pub fn around_here() -> Result<Self> {
        Self::open(&project::find_root()?, &project::user_settings().unwrap_or_default())
    }

    fn gc_lock(&self) -> Result<File> {
        let name = labq_core::short_hash(self.tree.root().as_os_str().as_encoded_bytes());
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

    pub fn survey(&self) -> Result<Survey> {
        Ok(self.survey_with_news(Fetch::Quick)?.0)
    }

    pub fn survey_with_news(&self, fetch: Fetch) -> Result<(Survey, News)> {
        let (survey, news) = self.targets.survey(&self.tree, fetch)?;
        survey.warnings.iter().for_each(|warning| self.warnings.once(warning));
        self.mention(&news);
        Ok((survey, news))
    }

    pub fn mention(&self, news: &News) {
        let silences = news.silences.iter().map(|(host, silence)| ui::silence(host, silence));
        silences
            .chain(news.warnings.iter().cloned())
            .for_each(|warning| self.warnings.once(&warning));
    }

    pub fn mention_halts(&self, news: &News, is_of_interest: impl Fn(u32) -> bool) {
        for halt in news.halts.iter().filter(|((number, _), _)| is_of_interest(*number)) {
            self.warnings.once(&format!("runs are held back: {}", ui::at_place(halt)));
        }
    }

    /// A survey on which a change can be based.
    pub fn complete_survey(&self, fetch: Fetch) -> Result<Survey> {
        let (mut survey, _) = self.survey_with_news(fetch)?;
        survey.damage.take().map_or(Ok(survey), |damage| Err(damage.into()))
    }
}
