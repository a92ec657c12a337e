//! Work on a target that queues nothing: finding files, moving data and making environments.

use labq_core::data::Supplies;
use labq_core::description::{LOCAL_TARGET, Machine, RemoteTarget};
use labq_core::env::Provisions;
use labq_core::job::Job;
use labq_core::submission::{Code, Entry};
use labq_node::provide::{self, Commission, Purpose, provide};
use labq_node::sys;
use labq_store::{Error, Tree, files, ledger};
use labq_targets::Target;
use labq_targets::ssh::{Courier, Order, Voice};

use crate::failure::Result;
use crate::project::Project;
use crate::voice::Narrator;
use crate::workspace::Workspace;

pub struct Errand<'a> {
    pub project: &'a Project,
    pub workspace: &'a Workspace,
    pub supplies: Supplies,
    no_code: Code,
    voice: Narrator<'a>,
}

pub fn name_of(target: Option<&RemoteTarget>) -> &str {
    target.map_or(LOCAL_TARGET, |target| &target.name)
}

impl<'a> Errand<'a> {
    pub fn new(project: &'a Project, workspace: &'a Workspace, supplies: Supplies) -> Self {
        Self {
            project,
            workspace,
            supplies,
            no_code: Code::default(),
            voice: Narrator::new(&workspace.warnings),
        }
    }

    /// As yet without jobs or code.
    pub fn order<'o>(&'o self, target: &'o RemoteTarget) -> Result<Order<'o>> {
        Ok(Order {
            target,
            jobs: &[],
            runs: &[],
            slots: None,
            number: 0,
            code: &self.no_code,
            project: &self.project.root,
            supplies: &self.supplies,
            declared: self.project.declared(),
            folder: self.folder()?,
            is_on_drive: false,
            voice: &self.voice,
        })
    }

    /// A copy of the project gets folders of its own on the hosts, and a moved one keeps its own.
    fn folder(&self) -> labq_store::Result<String> {
        let Workspace { tree, targets, .. } = self.workspace;
        for number in ledger::numbers(tree)?.into_iter().rev() {
            if let Ok(Entry::Submit(submission)) = ledger::read_entry(tree, number)
                && targets.ssh.owns(tree, &submission)
                && let Some(remote) = submission.remote
            {
                return Ok(remote.folder);
            }
        }
        first_folder(tree)
    }

    /// On hosts that share a drive, and where `in_turn` asks for it, they go one after another.
    pub fn visit<T: Send>(
        &self,
        target: &RemoteTarget,
        in_turn: bool,
        work: impl Fn(&mut Courier<'_>) -> labq_store::Result<T> + Sync,
    ) -> Result<Vec<(String, labq_store::Result<T>)>> {
        let Workspace { tree, targets, .. } = self.workspace;
        Ok(targets.ssh.visit(tree, &self.order(target)?, in_turn || target.drive.is_some(), work))
    }

    /// Makes this machine ready for the jobs.
    pub fn provide_here(&self, jobs: &[&Job], code: &Code) -> Result<Provisions> {
        Ok(self.provide_for(Purpose::Run, jobs, code)?)
    }

    pub fn provide_for(
        &self,
        purpose: Purpose,
        jobs: &[&Job],
        code: &Code,
    ) -> labq_store::Result<Provisions> {
        let (project, tree, data) = (self.project, &self.workspace.tree, self.project.data());
        let writable = self.supplies.iter().filter(|(_, supply)| supply.writable);
        for folder in writable.filter_map(|(name, _)| data.get(name)).filter(|path| !path.exists())
        {
            fs_err::create_dir_all(folder)?;
        }
        let (jobs, torch_of) = provide::due(jobs, true, purpose);
        if jobs.is_empty() {
            return Ok(Provisions::new());
        }
        let python =
            project.named_python().transpose()?.map(|path| path.to_string_lossy().into_owned());
        let settings = Machine { python, ..Machine::default() };
        let commission = Commission {
            jobs,
            code: code.clone(),
            project: project.root.clone(),
            depot: tree.root().to_owned(),
            tree: tree.root().to_owned(),
            data,
            supplies: self.supplies.clone(),
            settings,
            secrets: Default::default(),
            is_cluster: false,
            is_local: true,
            python: project.python().ok(),
            torch_of,
            purpose,
        };
        let environment = labq_node::relay::environment(&commission.settings)?;
        // As on any other machine, what it lacks is no fault of the description.
        provide(&commission, environment, &|note| self.voice.say(note)).map_err(|error| match error
        {
            Error::Refused(refusal) => Error::Unavailable(refusal),
            other => other,
        })
    }
}

/// Written down, so that a first upload that is cut off is found again.
fn first_folder(tree: &Tree) -> labq_store::Result<String> {
    let place = labq_core::short_hash(format!("{} {}", sys::host_name(), tree.root().display()));
    let path = tree.state().join("sent").join(format!("folder-{place}"));
    if !path.exists() {
        tree.create()?;
        fs_err::create_dir_all(files::parent(&path))?;
        files::replace(&path, files::unique_token().as_bytes())?;
    }
    Ok(fs_err::read_to_string(path)?)
}
