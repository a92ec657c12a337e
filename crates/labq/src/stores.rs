//! The stores that hold a project's runs: its own folder, and its folder on Ludwig's drive.

use std::path::{Path, PathBuf};

use labq_engine::client::{Fetch, PollReport};
use labq_store::project_state::ProjectState;

use crate::failure::{Outcome, Result};
use crate::ludwig::drive;
use crate::workspace::Workspace;
use crate::{project, selection, ui};

/// The stores of the project around the working folder.
#[derive(Debug)]
pub struct Stores {
    /// The project's own folder, unless all its runs are on the drive.
    first: PathBuf,
    /// The folder on the drive, if the project has runs in both.
    second: Option<PathBuf>,
    root: PathBuf,
}

/// A store, and the state of its runs.
pub struct OpenStore {
    pub workspace: Workspace,
    pub project_state: ProjectState,
    pub poll_report: PollReport,
    /// Whether this is the folder on the drive, and the project has runs of its own too.
    pub is_second: bool,
}

impl Stores {
    pub fn find() -> Result<Self> {
        let root = project::find_root()?;
        let first = drive::main_store(&root);
        let second = drive::used_folder(&root).filter(|on_drive| *on_drive != first);
        Ok(Self { first, second, root })
    }

    /// Returns whether the project has runs both in its own folder and on the drive.
    pub fn are_two(&self) -> bool {
        self.second.is_some()
    }

    /// Does `work` in each store that has the named runs, and returns the worst outcome. It refuses
    /// names that no store has.
    pub fn for_each(
        &self,
        names: &[String],
        work: impl FnMut(&OpenStore) -> Result<Outcome>,
    ) -> Result<Outcome> {
        self.visit(names, |workspace| workspace.poll_project_state(Fetch::Quick), work)
    }

    /// Works like [`Self::for_each`], for work that needs no other runs than the named ones.
    pub fn for_named(
        &self,
        names: &[String],
        work: impl FnMut(&OpenStore) -> Result<Outcome>,
    ) -> Result<Outcome> {
        self.visit(names, |workspace| workspace.poll_named(names), work)
    }

    fn visit(
        &self,
        names: &[String],
        poll: impl Fn(&Workspace) -> Result<(ProjectState, PollReport)>,
        mut work: impl FnMut(&OpenStore) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let (mut worst, mut refusal) = (None, None);
        for root in [&self.first].into_iter().chain(&self.second) {
            let workspace = Workspace::at(root)?;
            let (project_state, poll_report) = poll(&workspace)?;
            if self.are_two()
                && let Err(error) = selection::named(&project_state, names)
            {
                refusal = refusal.or(Some(error));
                continue;
            }
            let is_second = *root != self.first;
            match work(&OpenStore { workspace, project_state, poll_report, is_second })? {
                Outcome::Interrupted => return Ok(Outcome::Interrupted),
                Outcome::Success => worst = worst.or(Some(Outcome::Success)),
                other => worst = Some(other),
            }
        }
        match (worst, refusal) {
            (None, Some(refusal)) => Err(refusal.into()),
            (worst, _) => Ok(worst.unwrap_or(Outcome::Success)),
        }
    }

    /// Says so if a store is the one on the drive, before its runs are shown or changed.
    pub fn introduce(&self, store: &OpenStore) {
        if store.is_second || self.first != self.root {
            announce(store.workspace.store.root());
        }
    }
}

/// Says which runs a command that reads one store will show, if any are on the drive.
pub fn mention_drive() {
    match Stores::find() {
        Ok(Stores { second: Some(path), .. }) => point_to(&path),
        Ok(Stores { first, root, .. }) if first != root => announce(&first),
        _ => {}
    }
}

/// Says that there are runs on the drive, for a command that changes only the project's own folder.
pub fn mention_untouched_drive() {
    if let Some(path) = project::find_root().ok().and_then(|root| drive::used_folder(&root)) {
        point_to(&path);
    }
}

fn announce(on_drive: &Path) {
    ui::say(ui::dim(format_args!("On Ludwig's drive, in {}:", on_drive.display())));
}

fn point_to(on_drive: &Path) {
    let path = on_drive.display();
    ui::say(ui::dim(format_args!(
        "This leaves out the runs on Ludwig's drive; for those, add `-C {path}`."
    )));
}
