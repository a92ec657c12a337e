//! Finds a project's folders and resources on this host, before anything is submitted. It makes
//! nothing.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use labq_core::UserError;
use labq_core::env::BuiltEnvs;
use labq_core::remote::{HostSetup, SharedFs};
use labq_store::{Result, Store, files, snapshot};

use super::login::Login;
use super::requests::{PrepareHost, PreparedHost};
use crate::data::DataRoots;
use crate::gpu::{self, GpuQuery};
use crate::machine::{self, kerberos, logind};
use crate::{activation, private_folders, sys};

/// How long a snapshot may take to appear on a shared drive.
const DRIVE_TIMEOUT: Duration = Duration::from_secs(10);

impl Login {
    pub(super) fn prepare(&mut self, request: PrepareHost) -> Result<PreparedHost> {
        let PrepareHost { host, shared_fs, folder, project_name, .. } = &request;
        let settings = &host.settings;
        let (environment, named_python) = self.activations.environment(settings)?;
        let python = named_python.or_else(|| activation::find_python(&environment));
        if request.needs_python && python.is_none() {
            let help = "name one in the target's `python`, or set it up in `activate`";
            return Err(UserError::new("there is no Python on its PATH", help).into());
        }

        // A disk may be shared between users, and a home between hosts.
        let user_folder_on =
            |key: &str, disk: &Option<String>| -> Result<Option<PathBuf>, UserError> {
                let base = disk.as_deref().map(|disk| existing_folder(key, disk)).transpose()?;
                Ok(base.map(|base| base.join(format!("labq-{}", sys::user_name()))))
            };
        let work = user_folder_on("work", &settings.work)?
            .unwrap_or_else(|| self.home.root().join("projects"));
        let local_dir = find_local_dir(&work.join(host.name()).join(folder), project_name);
        let scratch = match user_folder_on(
            "fast",
            if request.is_cluster { &None } else { &settings.fast },
        )? {
            Some(fast) => fast.join(host.name()).join(folder),
            None => local_dir.join(".labq/work"),
        };
        let drive =
            request.drive.as_deref().map(|drive| existing_folder("drive", drive)).transpose()?;
        let store =
            drive.as_ref().map_or_else(|| local_dir.clone(), |drive| drive.join(&request.on_drive));
        // The client writes into both before it asks for anything that would open them.
        for root in [&local_dir, &store] {
            if let Err(error) = Store::open(root)
                && error.is_newer()
            {
                return Err(error);
            }
        }
        let is_ludwig_drive = *shared_fs == SharedFs::HostsAndClient;
        if is_ludwig_drive && let Some(id) = &request.snapshot {
            check_same_drive(&store, id)?;
        }
        let project = if is_ludwig_drive { store.clone() } else { local_dir.clone() };

        let data_roots = DataRoots {
            project: &project,
            shared: (*shared_fs != SharedFs::None).then_some(&store),
        };
        let (data, sent) = data_roots.locate(&request.datasets, &mut self.activations)?;

        let queried =
            if request.needs_gpus { gpu::query_in_full() } else { Ok(GpuQuery::default()) };
        let (gpus, gpu_fault) = match queried {
            Ok(gpus) => (gpus, None),
            Err(fault) => (GpuQuery::default(), Some(fault)),
        };
        let capacity = machine::capacity(settings, &gpus);
        let disks = [&store, &scratch];
        let disk_fault =
            disks.iter().find_map(|path| files::real_fs().disk_obstacle(path, capacity.disk));
        let is_whole = |id: &String| snapshot::is_whole(&Store::unchecked_at(&local_dir), id);
        let has_snapshot = request.snapshot.iter().chain(&request.git).all(is_whole);
        // The store may have yet to be made.
        let drive_lacks_links = drive.as_ref().is_some_and(|drive| {
            !files::links::are_supported(if store.is_dir() { &store } else { drive })
        });
        let stdout = match drive {
            Some(drive) if is_ludwig_drive => {
                Some(drive.join(format!("stdout/{}.out", host.name())))
            }
            _ => None,
        };
        let host_setup = HostSetup {
            stdout,
            room: machine::free_resources(&gpus),
            host: host.clone(),
            store,
            local_dir,
            scratch,
            drive_lacks_links,
            project,
            python,
            data,
            sent,
            built_envs: BuiltEnvs::new(),
            capacity,
        };
        Ok(PreparedHost {
            has_snapshot,
            open_folders: private_folders::close(&host_setup, *shared_fs),
            has_driver: gpu::is_installed(),
            gpu_fault,
            warnings: logind::Policy::read().warnings(),
            disk_fault,
            free: files::space(&host_setup.store).map(|space| space.free),
            ticket_end: kerberos::ticket_end(),
            host_setup,
        })
    }
}

/// Finds the project's local folder. A project that was renamed keeps its old folder, which has its
/// data and what runs wrote there.
fn find_local_dir(parent: &Path, project_name: &str) -> PathBuf {
    let named = parent.join(project_name);
    if named.exists() {
        return named;
    }
    let last_used = |local_dir: PathBuf| {
        let modified = Store::unchecked_at(&local_dir).state().metadata().ok()?.modified().ok()?;
        Some((modified, local_dir))
    };
    let others = files::entries(parent).unwrap_or_default();
    let latest = others.iter().filter_map(|entry| last_used(entry.path())).max();
    latest.map_or(named, |(_, local_dir)| local_dir)
}

/// Checks that this host sees the client's drive. The client has just put its snapshot in the
/// store, so a host on the same drive sees it.
fn check_same_drive(store: &Path, snapshot: &str) -> Result<(), UserError> {
    let stored = snapshot::folder(&Store::unchecked_at(store), snapshot);
    let began = Instant::now();
    while !files::real_fs().exists_now(&stored) {
        if began.elapsed() > DRIVE_TIMEOUT {
            return Err(UserError::new(
                format!("its {} is not the folder that this machine writes to", store.display()),
                "check -mnt, and the target's `drive` and `local_drive`",
            ));
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}

/// Expands a folder from the settings, and fails if it is missing. A disk that is not mounted must
/// not be made anew on the one above it.
fn existing_folder(key: &str, written: &str) -> Result<PathBuf, UserError> {
    let path = machine::expand(written);
    if path.is_dir() {
        return Ok(path);
    }
    Err(UserError::new(
        format!("its `{key}`, {}, is not a folder there", path.display()),
        format!("mount it or create it, or correct the target's `{key}`"),
    ))
}
