//! Work on a target that queues nothing: finding files, moving data and building environments.

use labq_core::code::Code;
use labq_core::config::RemoteTarget;
use labq_core::data::DatasetSpecs;
use labq_core::env::BuiltEnvs;
use labq_core::host::{HostSettings, LOCAL_TARGET};
use labq_core::job::Job;
use labq_core::submission::{Entry, PlannedRun};
use labq_node::home;
use labq_node::provision::{self, ProvisionMode, ProvisionRequest, provision};
use labq_ssh::{DataSync, PrepareRequest, ProgressSink};
use labq_store::{Error, Store, files, ledger};

use crate::failure::Result;
use crate::local_dir;
use crate::project::Project;
use crate::terminal_progress::TerminalProgress;
use crate::workspace::Workspace;

/// What is needed to work on a target for one project, with the data sets that the work uses.
pub struct TargetOps<'a> {
    pub project: &'a Project,
    pub workspace: &'a Workspace,
    pub datasets: DatasetSpecs,
    no_code: Code,
    progress_sink: TerminalProgress<'a>,
}

/// Returns the name of a target, where `None` is this machine.
pub fn name_of(target: Option<&RemoteTarget>) -> &str {
    target.map_or(LOCAL_TARGET, |target| &target.name)
}

impl<'a> TargetOps<'a> {
    pub fn new(project: &'a Project, workspace: &'a Workspace, datasets: DatasetSpecs) -> Self {
        Self {
            project,
            workspace,
            datasets,
            no_code: Code::default(),
            progress_sink: TerminalProgress::new(&workspace.warnings),
        }
    }

    /// Returns a request to prepare the target, as yet without jobs or code.
    pub fn order<'o>(&'o self, target: &'o RemoteTarget) -> Result<PrepareRequest<'o>> {
        Ok(PrepareRequest {
            target,
            jobs: &[],
            runs: &[],
            slots: None,
            number: 0,
            code: &self.no_code,
            project: &self.project.root,
            datasets: &self.datasets,
            declared: self.project.dataset_paths(),
            folder: self.remote_folder()?,
            is_on_drive: false,
            relied_on: None,
            keeps_data: false,
            progress_sink: &self.progress_sink,
        })
    }

    /// Returns the name of the project's folder on the hosts. A copy of the project gets a folder
    /// of its own, and a moved project keeps the one it had.
    fn remote_folder(&self) -> labq_store::Result<String> {
        let Workspace { store, client, .. } = self.workspace;
        for number in ledger::numbers(store)?.into_iter().rev() {
            if let Ok(Entry::Submit(submission)) = ledger::read_entry(store, number)
                && client.owns(&submission)
                && let Some(remote) = submission.remote
            {
                return Ok(remote.folder);
            }
        }
        first_remote_folder(store)
    }

    /// Does `work` on each host of the target, and returns each host's name with its result. The
    /// hosts go one after another if `in_turn` is set or they share a drive.
    pub fn for_each_host<T: Send>(
        &self,
        target: &RemoteTarget,
        in_turn: bool,
        work: impl Fn(&mut DataSync<'_>) -> labq_store::Result<T> + Sync,
    ) -> Result<Vec<(String, labq_store::Result<T>)>> {
        let Workspace { store, ssh, .. } = self.workspace;
        Ok(ssh.for_each_host(store, &self.order(target)?, in_turn || target.drive.is_some(), work))
    }

    /// Provisions this machine to run the jobs.
    pub fn provision_local(
        &self,
        jobs: &[&Job],
        runs: &[&PlannedRun],
        code: &Code,
    ) -> Result<BuiltEnvs> {
        Ok(self.provision_local_in_mode(ProvisionMode::Run, jobs, runs, code)?)
    }

    /// Provisions this machine for the jobs: creates their writable data folders and builds their
    /// environments.
    pub fn provision_local_in_mode(
        &self,
        purpose: ProvisionMode,
        jobs: &[&Job],
        runs: &[&PlannedRun],
        code: &Code,
    ) -> labq_store::Result<BuiltEnvs> {
        let project = self.project;
        let store = &self.workspace.store;
        let data = project.data();
        let writable = self.datasets.iter().filter(|(_, dataset)| dataset.writable);
        for folder in writable.filter_map(|(name, _)| data.get(name)).filter(|path| !path.exists())
        {
            fs_err::create_dir_all(folder)?;
        }
        let provision::Due { jobs, torch_of, dropped_options } =
            provision::due(jobs, runs, true, purpose);
        if jobs.is_empty() {
            return Ok(BuiltEnvs::new());
        }
        let python =
            project.named_python().transpose()?.map(|path| path.to_string_lossy().into_owned());
        let settings = HostSettings { python, ..HostSettings::default() };
        let request = ProvisionRequest {
            jobs,
            code: code.clone(),
            project: project.root.clone(),
            local_dir: local_dir::prepare(self.workspace, code)?
                .unwrap_or_else(|| store.root().to_owned()),
            store: store.root().to_owned(),
            data,
            datasets: self.datasets.clone(),
            settings,
            secrets: Default::default(),
            is_cluster: false,
            is_local: true,
            python: project.python().ok(),
            torch_of,
            dropped_options,
            purpose,
        };
        let environment = labq_node::relay::environment(&request.settings)?;
        // As on any other machine, what this one lacks is no fault of `labq.toml`.
        provision(&request, environment, &|note| self.progress_sink.say(note)).map_err(|error| {
            match error {
                Error::Refused(error) => Error::Unavailable(error),
                other => other,
            }
        })
    }
}

/// Returns the remote folder name of a project that has no remote submission yet. The name is
/// stored, so that a first upload that is cut off is found again.
pub fn first_remote_folder(store: &Store) -> labq_store::Result<String> {
    let place =
        labq_core::short_hash(format!("{} {}", home::machine_name(), store.root().display()));
    let path = store.state().join("sent").join(format!("folder-{place}"));
    if !path.exists() {
        store.create()?;
        fs_err::create_dir_all(files::parent(&path))?;
        files::real_fs().replace(&path, files::unique_token().as_bytes())?;
    }
    Ok(fs_err::read_to_string(path)?)
}
