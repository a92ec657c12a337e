//! A results tree together with the target that looks after its runs.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::Path;

use labq_core::description::Settings;
use labq_store::Tree;
use labq_store::survey::Survey;
use labq_targets::{Local, News, Target};

use crate::failure::Result;
use crate::{project, ui};

pub struct Workspace {
    pub tree: Tree,
    pub target: Box<dyn Target>,
    warned: RefCell<HashSet<String>>,
}

impl Workspace {
    pub fn open(root: &Path, settings: Settings) -> Result<Self> {
        let target = Box::new(Local::new(settings)?);
        Ok(Self { tree: Tree::open(root)?, target, warned: RefCell::default() })
    }

    /// For verbs that start nothing. They must work while `labq.toml` has a mistake.
    pub fn around_here() -> Result<Self> {
        Self::open(&project::find_root()?, Settings::default())
    }

    pub fn survey(&self) -> Result<Survey> {
        Ok(self.survey_with_news()?.0)
    }

    pub fn survey_with_news(&self) -> Result<(Survey, News)> {
        let (survey, news) = labq_targets::survey(&*self.target, &self.tree)?;
        survey.warnings.iter().for_each(|warning| self.warn_once(warning));
        Ok((survey, news))
    }

    /// A survey on which a change can be based.
    pub fn complete_survey(&self) -> Result<Survey> {
        let mut survey = self.survey()?;
        survey.damage.take().map_or(Ok(survey), |damage| Err(damage.into()))
    }

    /// A command looks again whenever another one got in between.
    pub fn warn_once(&self, warning: &str) {
        if self.warned.borrow_mut().insert(warning.to_owned()) {
            ui::warn(warning);
        }
    }
}
