//! The engine's ports, implemented on this machine's operating system.

mod agent_socket;
pub(crate) mod children;
mod supervisors;
mod used_variables;

use std::fs::File;
use std::path::{Path, PathBuf};

use labq_core::budget::FreeResources;
use labq_core::env::Vars;
use labq_core::remote::{HostSetup, SharedFs};
use labq_core::run::ProcessId;
use labq_core::submission::Submission;
use labq_core::units::Size;
use labq_engine::attempt::{Attempt, WorkFolders};
use labq_engine::notification::NotifyRequest;
use labq_engine::ports::{Lock, Machine, Ports, Pressure, Processes, Signal, TrackedFolder};
use labq_engine::submitter::Variables;
use labq_store::attempt::Record;
use labq_store::ports::System;
use labq_store::snapshot::Manifest;
use labq_store::{Result, Store};
use rustix::process::Signal as OsSignal;

use crate::agent::cron;
use crate::environment::Environment;
use crate::gpu::{self, GpuQuery};
use crate::open_folder::OpenFolder;
use crate::{home, job_env, machine, notifier, private_folders, processes, sys, work_files};
pub use agent_socket::{agent_client, agent_status, stop_agent};
pub(crate) use supervisors::ChildSupervisors;

/// Returns the ports of this machine.
pub fn ports() -> Ports {
    Ports { system: System::real(), processes: &Os, machine: &Os, work_folders: &Os }
}

#[derive(Debug)]
struct Os;

impl Processes for Os {
    fn myself(&self) -> ProcessId {
        processes::myself()
    }

    fn boot(&self) -> String {
        sys::boot().to_owned()
    }

    fn is_alive(&self, process: &ProcessId) -> bool {
        processes::is_alive(process)
    }

    fn signal(&self, process: &ProcessId, signal: Signal) {
        let signal = match signal {
            Signal::Terminate => OsSignal::TERM,
            Signal::Cancel => OsSignal::USR1,
        };
        processes::signal(process, signal);
    }

    fn signal_descendants(&self, supervisor: &ProcessId, pressure: Pressure) -> bool {
        let signals: &[OsSignal] = match pressure {
            Pressure::None => &[],
            Pressure::Ask => &[OsSignal::TERM, OsSignal::CONT],
            Pressure::Kill => &[OsSignal::KILL],
        };
        processes::signal_started_by(supervisor, signals) > 0
    }

    fn spawn_notifier(&self, request: &NotifyRequest, variables: Variables) {
        match notifier::spawn(request, &variables.into()) {
            Ok(child) => children::keep(child),
            Err(error) => log::warn!("cannot send a notification: {error}"),
        }
    }
}

impl Machine for Os {
    fn host_name(&self) -> String {
        home::machine_name()
    }

    fn track(&self, folder: &Path) -> Option<Box<dyn TrackedFolder>> {
        Some(Box::new(OpenFolder::open(folder)?))
    }

    fn user_id(&self) -> u32 {
        sys::user_id()
    }

    fn secrets(&self, names: &[String]) -> Vars {
        Environment::with_configured().pick(names)
    }

    fn variables_used(
        &self,
        names: &[String],
        submission: &Submission,
        code: &Store,
    ) -> Vec<String> {
        used_variables::among(names, submission, code)
    }

    fn free_memory(&self) -> Option<Size> {
        sys::free_memory().map(Size)
    }

    fn free_resources(&self, wants_gpus: bool) -> FreeResources {
        let gpus = if wants_gpus { gpu::query().unwrap_or_default() } else { GpuQuery::default() };
        machine::free_resources(&gpus)
    }

    fn keep_private(&self, host_setup: &HostSetup, shared_fs: SharedFs) {
        private_folders::restore(host_setup, shared_fs);
    }

    fn start_agent_at_boot(&self, is_wanted: bool) {
        let outcome = home::Home::locate().and_then(|home| cron::start_at_boot(&home, is_wanted));
        if let Err(error) = outcome {
            log::warn!("cannot edit the crontab, which starts runs again after a reboot: {error}");
        }
    }

    fn copy_binary(&self, to: &Path) -> Result<()> {
        home::copy_binary(to)
    }

    fn snapshot_manifest(&self, store: &Store, id: &str) -> Result<Manifest> {
        Manifest::of(store, id)
    }

    fn try_lock(&self, store: &Store, name: &str) -> Result<Option<Lock>> {
        let file = lock_file(store, name)?;
        Ok(if file.try_lock().is_ok() { Some(Box::new(file)) } else { None })
    }

    fn lock(&self, store: &Store, name: &str) -> Result<Lock> {
        let file = lock_file(store, name)?;
        file.lock()?;
        Ok(Box::new(file))
    }
}

fn lock_file(store: &Store, name: &str) -> Result<File> {
    Ok(File::create(home::runtime_file(&store.root().to_string_lossy(), name)?)?)
}

impl WorkFolders for Os {
    fn salvage(&self, attempt: &Attempt<'_>, record: &Record) -> Result<()> {
        work_files::salvage(attempt, record)
    }

    fn remove_container(&self, record: &Record) {
        if let Some(container) = &record.container {
            let mut environment = Environment::own();
            environment.extend(&record.env);
            job_env::remove_container(container, &environment);
        }
    }

    fn rescue_folder(&self) -> Result<PathBuf> {
        home::private_folder(home::usual_runtime_folder())
    }
}
